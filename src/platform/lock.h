/* Locks that survive fork().
 *
 * Objects own no mutex. Each address maps to one of a fixed set, the stripes, all of which are
 * taken around a fork, so a child never inherits a held lock or a half-made change. Two addresses
 * may share a mutex: never hold two, and never wait or call unknown code while holding one. Debug
 * builds assert the first two rules.
 */
#ifndef TL_PLATFORM_LOCK_H
#define TL_PLATFORM_LOCK_H

#include <stdbool.h>

void tl_lock(const void *object);
void tl_unlock(const void *object);

#ifndef NDEBUG
/* For assertions: whether the calling thread is between tl_lock and tl_unlock. */
bool tl_holds_lock(void);
#endif

/* Changes in the child at each fork. State that counts work in flight records it, and starts afresh
 * when it differs, since the threads that did that work are gone. */
unsigned tl_process_epoch(void);

/* Has a forked child call `reset`, which may only clear memory. Call it from a constructor: a fork
 * that another thread has begun would leave it out. */
void tl_os_at_fork(void (*reset)(void));

/* A descriptor that a forked child closes, so that it does not keep its parent's file lock. */
typedef struct tl_private_fd {
    int fd;
    bool is_visited;  /* By tl_private_visit_leased, so it must stay open. */
    bool has_flag;    /* For the file store's locks. False when the file is opened. */
    double leased_at; /* Seconds since 1970, or 0. See runtime/lease.h. */
    struct tl_private_fd *previous, *next;
} tl_private_fd;

/* Like tl_os_open. */
int tl_private_open(tl_private_fd *file, const char *path, int flags);

/* The same for a descriptor that is open. A child that was made before this call has it too. */
void tl_private_adopt(tl_private_fd *file, int fd);

/* Does nothing if it is closed already. Returns 0 or an errno value. */
int tl_private_close(tl_private_fd *file);

/* With 0 it ends the lease, and no visit is under way when it returns. */
void tl_private_set_lease(tl_private_fd *file, double time);

/* For one thread at a time. Calls `visit` for each leased file, and returns whether there is any.
 */
bool tl_private_visit_leased(void (*visit)(int fd));

#endif
