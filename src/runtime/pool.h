/* The process's one pool of work: tasks, and parallel loops within them.
 *
 * Work is admitted against semaphores, so a loop over a million chunks has only as many in flight
 * as its memory budget allows. As many pieces compute at once as there are cores. One that waits
 * (see runtime/wait.h) makes room for the next.
 */
#ifndef TL_RUNTIME_POOL_H
#define TL_RUNTIME_POOL_H

#include "runtime/scope.h"
#include "runtime/wait.h"
#include "util/list.h"

enum { TL_TASK_LANES = 8 };

/* An amount that work holds while it runs: bytes, or threads. Set `limit`; the pool owns the rest.
 */
typedef struct tl_semaphore {
    int64_t limit;
    _Atomic int64_t used;
    atomic_uint epoch;
    /* Work waits at its own memory semaphore, so that a full one holds up no other. */
    struct tl_waiting_work {
        tl_link link; /* Among the semaphores that have any. */
        atomic_bool is_listed;
        tl_list lanes[TL_TASK_LANES], loops;
        int next_lane;
        atomic_int holders, tasks;
        /* The next task lacks memory. It is looked at again when the holders or their use have
         * fallen to these. */
        atomic_bool is_full;
        atomic_int low_holders;
        _Atomic int64_t low_use;
        /* See tl_pool_relieve. */
        int passes;
        atomic_bool is_stalled;
        double next_pass;
    } queue;
} tl_semaphore;

typedef struct tl_limits {
    tl_semaphore *memory;  /* NULL: the process's shared budget. */
    tl_semaphore *compute; /* NULL: only the cores limit it. */
    /* The work mostly waits for a network. It has a shared budget of its own, and as much of it may
     * be under way as tl_pool_expect_requests says. */
    bool is_remote;
} tl_limits;

/* What all fibers that serve one operation share. */
typedef struct tl_work {
    tl_limits limits;
    atomic_bool cancelled;
    /* Runs on a caller's thread: fail with TL_WOULD_BLOCK rather than wait. */
    bool no_wait;
    bool is_pipelined;      /* While `no_wait`: the caller has not waited for its last such work. */
    bool saw_guard;         /* While `no_wait`: tl_guard_ready has said yes. */
    int helpers;            /* The pool's count of those that help with its loops. */
    struct tl_batch *batch; /* The read batch, joined at the monotonic time `joined_at`. */
    double joined_at;
    tl_scope scope;                     /* The scope to start in, unless its key is NULL. */
    _Atomic int64_t expected, advanced; /* See tl_future_progress. */
} tl_work;

typedef struct tl_task {
    /* `run` does the work under the semaphores. `finish` follows once they are released. */
    void (*run)(struct tl_task *);
    void (*finish)(struct tl_task *);
    tl_work work;
    int64_t cost; /* Bytes that `run` holds. */
    /* Such as its array. Tasks of one origin start in order, and take turns with those of others.
     */
    const void *origin;
    /* The pool's. */
    tl_link link;
    tl_list *_Atomic lane; /* NULL unless it is queued. */
    uint64_t serial;
    int64_t charged; /* To its memory semaphore, once it is admitted. */
    bool has_pass;   /* It was let in beyond the limit; see tl_pool_relieve. */
} tl_task;

/* Those that the process may use, or what TENSORLITH_CORES says. */
int tl_pool_cores(void);

/* The memory budget of the current operation, in bytes. */
int64_t tl_pool_budget(void);

/* Lets enough remote work be under way, from now on, to keep this many requests in flight. */
void tl_pool_expect_requests(int64_t count);

/* Runs the task in the background, or here if no thread can be started. */
void tl_pool_submit(tl_task *task);

/* For code that is about to wait for the task: moves it up, if it is still queued. It starts even
 * beyond its budget if the waiter holds part of that. */
void tl_pool_hurry(tl_task *task);

/* For work that waits for a future, which may in turn need the budget that this work holds. Once
 * nothing has left that budget for a while, it slowly lets the newest tasks in beyond the limit.
 * Returns the seconds after which to call it again, or -1. */
double tl_pool_relieve(void);

/* ---- loop.c ---- */

/* Calls `body` for each index below `count`, here and on any cores that are free. Each call holds
 * about `cost` bytes. The first failure, or a cancellation, ends the loop. Loops may nest. */
#define TL_ALONE INT64_MAX /* As a cost: make the calls one at a time, in order. */
typedef tl_code (*tl_loop_body)(void *arg, int64_t index, tl_error *err);
tl_code tl_parallel_for(int64_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err);

/* ---- work.c ---- */

/* The operation that the calling code serves, or NULL. tl_work_enter returns the previous one. */
tl_work *tl_work_current(void);
tl_work *tl_work_enter(tl_work *work);

/* Work that others depend on is detached from its operation: nothing cancels it, and it is in no
 * transaction. */
typedef struct tl_detached {
    tl_work own, *work;
    const tl_scope *scope;
} tl_detached;
void tl_work_detach(tl_detached *detached);
void tl_work_reattach(const tl_detached *detached);

/* Add to the bytes that the current operation has to handle, and has handled. */
void tl_work_expect(int64_t bytes);
void tl_work_advance(int64_t bytes);

/* Fails with TL_CANCELLED once the current operation has been cancelled. */
tl_code tl_work_check(tl_error *err);

/* False when the current operation must fail with TL_WOULD_BLOCK instead of waiting. */
bool tl_work_may_wait(void);

#endif
