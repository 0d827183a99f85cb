/* Waiting. The pool's work runs on fibers, which wait here without a thread or a CPU slot, and may
 * go on on another thread. */
#ifndef TL_RUNTIME_WAIT_H
#define TL_RUNTIME_WAIT_H

#include <stdatomic.h>

#include "util/error.h"

/* Waits while `*word == expected`, for at most `seconds` (negative: no limit). It may return early,
 * so call it in a loop. No stripe lock or mutex may be held; a latch may. */
void tl_wait(_Atomic uint32_t *word, uint32_t expected, double seconds);

/* Ends the waits on `word`, once it has been changed. Any thread may call it, but not under a
 * stripe lock. It does not read the word, which a waiter may therefore have freed already. */
void tl_wake_all(_Atomic uint32_t *word);

/* The same for several words. A thread is then called once for all their waiters. */
void tl_wake_each(_Atomic uint32_t *const *words, int count);

/* Sleeps, then checks for cancellation. */
tl_code tl_work_sleep(double seconds, tl_error *err);

/* Brackets a call of the application's code, which may have locks and thread-local values of its
 * own. Waits in between hold the thread. Brackets may nest. */
void tl_keep_thread_begin(void);
void tl_keep_thread_end(void);

/* The same for a call that may block where the library cannot see it: in the system, or in the
 * application. Meanwhile another thread gets the CPU slot. */
void tl_blocking_begin(void);
void tl_blocking_end(void);
bool tl_blocking_has_begun(void);

/* The same for one call to a local disk, which some megabytes in flight keep busy. Once other
 * waiters hold that much, the thread keeps its slot, since one more would only take more memory. */
void tl_disk_wait_begin(void);
void tl_disk_wait_end(void);

#endif
