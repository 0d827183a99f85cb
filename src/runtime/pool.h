/* The process's one thread pool.
 *
 * It hands out as many CPU slots as there are cores. A thread that is about to wait gives up its
 * slot, and the pool starts another. Work is admitted against semaphores, so a loop over a million
 * chunks has only as many in flight as its memory budget allows.
 */
#ifndef TL_RUNTIME_POOL_H
#define TL_RUNTIME_POOL_H

#include <stdatomic.h>

#include "runtime/scope.h"
#include "util/error.h"

/* An amount that work holds while it runs: bytes, or threads. Set `limit`; the pool owns the rest.
 */
typedef struct tl_semaphore {
    int64_t limit, used;
    unsigned epoch;
    /* Tasks wait at their own memory semaphore, so that a full one holds up no other. */
    struct tl_task *first, *last;
    struct tl_semaphore *next_waiting;
} tl_semaphore;

typedef struct tl_limits {
    tl_semaphore *memory;  /* NULL: the process's shared budget. */
    tl_semaphore *compute; /* NULL: only the cores limit it. */
} tl_limits;

/* What all threads that serve one operation share. */
typedef struct tl_work {
    tl_limits limits;
    atomic_bool cancelled;
    /* Runs on a caller's thread: fail with TL_WOULD_BLOCK rather than wait. */
    bool no_wait;
    bool saw_guard;         /* While `no_wait`: tl_guard_ready has said yes. */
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
    struct tl_task *next;
    double submitted;
} tl_task;

int tl_pool_cores(void);

/* The memory budget of the calling thread's operation, in bytes. */
int64_t tl_pool_budget(void);

/* Runs the task in the background, or here if no thread can be started. */
void tl_pool_submit(tl_task *task);

/* For a thread of the pool that waits for the task: runs it here if it is still queued because no
 * more threads can be started. Otherwise the last thread could wait for ever. */
void tl_pool_rescue(tl_task *task);

/* The operation that the calling thread serves, or NULL. tl_work_enter returns the previous one. */
tl_work *tl_work_current(void);
tl_work *tl_work_enter(tl_work *work);

/* Add to the bytes that the current operation has to handle, and has handled. */
void tl_work_expect(int64_t bytes);
void tl_work_advance(int64_t bytes);

/* Fails with TL_CANCELLED once the current operation has been cancelled. */
tl_code tl_work_check(tl_error *err);

/* False when the current operation must fail with TL_WOULD_BLOCK instead of waiting. */
bool tl_work_may_wait(void);

/* Brackets a wait for the network, a lock or another thread. Brackets may nest. */
void tl_blocking_begin(void);
void tl_blocking_end(void);

/* The same for a disk, which some megabytes in flight keep busy. Once other waiters hold that much,
 * the thread keeps its CPU slot, since one more would only take more memory. */
void tl_disk_wait_begin(void);
void tl_disk_wait_end(void);

/* Sleeps without holding a CPU slot, then checks for cancellation. */
tl_code tl_work_sleep(double seconds, tl_error *err);

/* Calls `body` for each index below `count`, on this thread and on any that are free. Each call
 * holds about `cost` bytes. The first failure, or a cancellation, ends the loop. Loops may nest. */
#define TL_ALONE INT64_MAX /* As a cost: make the calls one at a time, in order. */
typedef tl_code (*tl_loop_body)(void *arg, int64_t index, tl_error *err);
tl_code tl_parallel_for(int64_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err);

#endif
