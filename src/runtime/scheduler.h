/* Runs the pool's work on fibers, and the fibers on threads. Private to runtime/. */
#ifndef TL_RUNTIME_SCHEDULER_H
#define TL_RUNTIME_SCHEDULER_H

#include "runtime/pool.h"

enum { TL_STACK_BYTES = 2 << 20, TL_MOST_FIBERS = 24576 };

/* Work that has been admitted: a task, or helping with a loop. */
typedef struct tl_assignment {
    tl_task *task;
    struct tl_loop *loop;
    tl_work *work;
    tl_semaphore *memory;
    int64_t cost;
    bool has_pass;
} tl_assignment;

/* ---- What the scheduler asks of pool.c ---- */

/* Whether a claim of a task, or of anything, would succeed. They take no lock. */
bool tl_pool_has_tasks(void);
bool tl_pool_has_work(void);
bool tl_pool_claim(tl_assignment *out, bool tasks_only);
void tl_pool_run(const tl_assignment *assignment);

/* Gives back what the assignment held, and finishes its task. */
void tl_pool_retire(const tl_assignment *assignment);

/* Counts the assignment out of its limit on threads with -1, and in again with 1. */
void tl_pool_count_computing(const tl_assignment *assignment, int change);

/* ---- scheduler.c ---- */

/* There is new work: wakes up to `count` threads, if CPU slots are free. */
void tl_scheduler_notify(int count);

/* If the pool has no thread, and none could be started, runs its tasks on this one. */
void tl_scheduler_stand_in(void);

/* What the calling code is part of, or NULL outside the pool. */
const tl_assignment *tl_scheduler_assignment(void);

/* For a long computation, between two steps: lets other work have the CPU slot, if that is due. */
void tl_scheduler_share_slot(void);

/* More threads compute than there are CPU slots. */
bool tl_scheduler_is_crowded(void);

/* The system has refused both a stack and a thread, so this work runs on top of other work that
 * waits. To wait for the application here might be to wait for what lies below. */
bool tl_scheduler_buries_a_wait(void);

/* Waits as tl_wait does, but holds the thread. */
void tl_scheduler_block(_Atomic uint32_t *word, uint32_t expected, double seconds);

/* Parking takes three steps. tl_fiber_prepare gives the calling fiber, or NULL if it may not leave
 * its thread. The fiber then lists itself where wakers will find it, and calls tl_fiber_park. */
typedef struct tl_fiber tl_fiber;
tl_fiber *tl_fiber_prepare(void);
void tl_fiber_park(tl_fiber *fiber);

/* Waking takes two. The first is for under the lock of such a list. It adds the fiber to `woken`
 * unless that will go on anyway. The second follows once the lock is given back. */
void tl_fiber_wake(tl_fiber *fiber, tl_list *woken);
void tl_fiber_schedule(tl_list woken);

#endif
