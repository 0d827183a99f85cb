/* Schedules tasks and parallel loops on threads.
 *
 * The lock is taken when a thread joins or leaves a loop, or starts or ends a wait. Items of a loop
 * are claimed with one atomic addition.
 */
#include "runtime/pool.h"

#include <assert.h>
#include <stdlib.h>

#include "memory/block.h"
#include "memory/context_pool.h"
#include "memory/result_cache.h"
#include "memory/scratch.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"

enum {
    MAX_WAITING_THREADS = 512, /* Beyond the one for each core. */
    STACK_BYTES = 2 << 20,
    THREAD_COST = 512 << 10,
    DISK_BYTES_PER_CORE = 16 << 20,
};
/* The last thread stays longer, and the result cache with it. */
static const double IDLE_SECONDS = 10, LAST_IDLE_SECONDS = 50, OVERDUE_SECONDS = 0.02;

typedef struct loop {
    struct loop *later; /* Under the lock, as is `helpers`. */
    int helpers;
    tl_work *work;
    const tl_scope *scope;
    int64_t count, cost;
    tl_loop_body body;
    void *arg;
    _Atomic int64_t next;
    _Atomic uint32_t abandoned; /* Changes when the last helper leaves. */
    atomic_bool failed;
    tl_code code;
    tl_error *err;
} loop;

/* What a thread does with one CPU slot: a task, or helping with a loop. */
typedef struct job {
    tl_task *task;
    loop *loop;
    tl_work *work;
    int64_t cost;
} job;

typedef struct worker {
    struct worker *next_idle;
    _Atomic uint32_t assigned;
    job job;
    int blocking_depth;
    bool awaits_disk; /* It gave up its CPU slot to wait for a disk. */
} worker;

static struct {
    unsigned epoch;
    int threads;
    bool starved;          /* The last job that needed a new thread did not get one. */
    worker *idle;          /* Last in, first out, which keeps few threads warm. */
    loop *loops;           /* Oldest first: outer loops have the larger items. */
    tl_semaphore *waiting; /* The semaphores that have tasks. */
    tl_semaphore budget;
    int disk_waiters;
    int64_t disk_bytes; /* The memory that the disk waiters hold. */
    /* Changed under the lock, and read without it between items. */
    atomic_int cores, running, queued;
} pool;

static _Thread_local worker *self;
static _Thread_local tl_work *current;

static void lock_pool(void)
{
    tl_lock(&pool);
    if (pool.cores && pool.epoch == tl_process_epoch()) return;
    pool.epoch = tl_process_epoch();
    pool.threads = 0;
    pool.running = 0;
    pool.queued = 0;
    pool.idle = NULL;
    pool.loops = NULL;
    pool.waiting = NULL;
    pool.disk_waiters = 0;
    pool.disk_bytes = 0;
    int cores = tl_os_core_count();
    pool.budget.limit = tl_max(256, 64 * (int64_t)cores) * TL_MIB;
    tl_memory_cores = cores;
    pool.cores = cores;
}

int tl_pool_cores(void)
{
    if (!pool.cores) {
        lock_pool();
        tl_unlock(&pool);
    }
    return pool.cores;
}

static tl_semaphore *memory_semaphore(const tl_work *work)
{
    return work && work->limits.memory ? work->limits.memory : &pool.budget;
}

int64_t tl_pool_budget(void)
{
    tl_pool_cores();
    return memory_semaphore(current)->limit;
}

static tl_semaphore *refresh(tl_semaphore *semaphore)
{
    if (semaphore->epoch == pool.epoch) return semaphore;
    semaphore->epoch = pool.epoch;
    semaphore->used = 0;
    semaphore->first = semaphore->last = NULL;
    return semaphore;
}

/* Something larger than the limit is admitted alone. */
static bool semaphore_admits(tl_semaphore *semaphore, int64_t amount)
{
    if (!semaphore) return true;
    refresh(semaphore);
    return semaphore->used == 0 || amount <= semaphore->limit - semaphore->used;
}

static bool admits(const tl_work *work, int64_t cost)
{
    return semaphore_admits(memory_semaphore(work), cost) &&
           semaphore_admits(work->limits.compute, 1);
}

static void count_slot(const tl_work *work, int change)
{
    pool.running += change;
    if (work->limits.compute) work->limits.compute->used += change;
}

static int64_t with_overhead(int64_t cost)
{
    return tl_min(cost, TL_MAX_SCRATCH) + THREAD_COST;
}

static void enqueue(tl_task *task, bool at_front)
{
    tl_semaphore *semaphore = refresh(memory_semaphore(&task->work));
    if (!semaphore->first) {
        semaphore->next_waiting = pool.waiting;
        pool.waiting = semaphore;
    }
    task->next = at_front ? semaphore->first : NULL;
    *(at_front || !semaphore->first ? &semaphore->first : &semaphore->last->next) = task;
    if (!task->next) semaphore->last = task;
    pool.queued++;
}

/* False if the task is not queued. */
static bool dequeue(tl_task *task)
{
    tl_semaphore *semaphore = refresh(memory_semaphore(&task->work));
    tl_task *before = NULL, **link = &semaphore->first;
    for (; *link != task; link = &before->next)
        if (!(before = *link)) return false;
    *link = task->next;
    if (!task->next) semaphore->last = before;
    pool.queued--;
    if (semaphore->first) return true;
    tl_semaphore **waiting = &pool.waiting;
    while (*waiting != semaphore) waiting = &(*waiting)->next_waiting;
    *waiting = semaphore->next_waiting;
    return true;
}

/* The task that has waited longest among those that fit. */
static tl_task *next_admitted(void)
{
    tl_task *best = NULL;
    for (const tl_semaphore *semaphore = pool.waiting; semaphore;
         semaphore = semaphore->next_waiting) {
        tl_task *task = semaphore->first;
        if (admits(&task->work, with_overhead(task->cost)) &&
            (!best || task->submitted < best->submitted))
            best = task;
    }
    return best;
}

static bool claim_task(job *out)
{
    tl_task *task = next_admitted();
    if (!task) return false;
    dequeue(task);
    *out = (job){.task = task, .work = &task->work, .cost = with_overhead(task->cost)};
    return true;
}

/* Work that is too large for its budget runs alone, but may have a light helper on each core. */
static bool admits_helper(const loop *l)
{
    const tl_semaphore *memory = refresh(memory_semaphore(l->work));
    const bool overdraws = memory->used > memory->limit && l->helpers < pool.cores - 1 &&
                           l->cost <= tl_min(memory->limit / 64, 4 * TL_MIB);
    return overdraws ? semaphore_admits(l->work->limits.compute, 1) : admits(l->work, l->cost);
}

static bool claim_loop(job *out)
{
    for (loop *l = pool.loops; l; l = l->later) {
        if (l->next >= l->count || l->helpers >= l->count - 1 || !admits_helper(l)) continue;
        l->helpers++;
        *out = (job){.loop = l, .work = l->work, .cost = l->cost};
        return true;
    }
    return false;
}

static bool claim(job *out)
{
    if (!claim_task(out) && !claim_loop(out)) return false;
    memory_semaphore(out->work)->used += out->cost;
    count_slot(out->work, 1);
    return true;
}

static void unclaim(const job *done)
{
    memory_semaphore(done->work)->used -= done->cost;
    count_slot(done->work, -1);
    if (done->loop && --done->loop->helpers == 0) {
        done->loop->abandoned++;
        tl_os_wake_all(&done->loop->abandoned);
    }
}

static void *worker_main(void *arg);

static bool start_worker(const job *first)
{
    worker *w = calloc(1, sizeof *w);
    if (!w) return false;
    w->job = *first;
    const tl_os_thread_options options = {
        .run = worker_main, .arg = w, .stack_size = STACK_BYTES, .takes_faults = true};
    const bool started = !tl_os_thread_start(options, NULL);
    if (!started) free(w);
    pool.threads += started;
    return started;
}

/* Gives one waiting job to a thread. */
static bool dispatch_one(void)
{
    job next;
    if (!claim(&next)) return false;
    worker *w = pool.idle;
    pool.starved = false;
    if (w) {
        pool.idle = w->next_idle;
        w->job = next;
        w->assigned = 1;
        tl_os_wake_all(&w->assigned);
    } else if (pool.threads >= pool.cores + MAX_WAITING_THREADS || !start_worker(&next)) {
        pool.starved = true;
        unclaim(&next);
        if (next.task) enqueue(next.task, true);
        return false;
    }
    return true;
}

static void dispatch_and_unlock(void)
{
    while (pool.running < pool.cores && dispatch_one()) continue;
    tl_unlock(&pool);
}

/* Long loops must not starve tasks, so one that has waited a while starts without a free CPU slot.
 */
static void start_overdue_task(void)
{
    static _Thread_local double looked;
    double now = tl_os_monotonic();
    if (now - looked < OVERDUE_SECONDS) return;
    looked = now;
    lock_pool();
    const tl_task *task = next_admitted();
    if (task && now - task->submitted > OVERDUE_SECONDS && pool.running < 4 * pool.cores)
        dispatch_one();
    tl_unlock(&pool);
}

/* A helper leaves when its CPU slot is wanted. The loop's owner stays, so the loop always advances.
 */
static void run_items(loop *l, bool helper)
{
    tl_error err;
    for (int64_t index; (index = l->next++) < l->count;) {
        tl_code rc = tl_work_check(&err);
        if (!rc) rc = l->body(l->arg, index, &err);
        if (rc) {
            l->next = l->count;
            if (atomic_exchange(&l->failed, true)) return;
            l->code = rc;
            if (l->err) *l->err = err;
            return;
        }
        if (helper && (pool.queued || pool.running > pool.cores)) return;
        if (pool.queued) start_overdue_task();
    }
}

static void run_job(const job *j)
{
    tl_work *previous = tl_work_enter(j->work);
    const tl_scope *outer = tl_scope_switch(j->task ? NULL : j->loop->scope);
    if (j->task)
        j->task->run(j->task);
    else
        run_items(j->loop, true);
    tl_scope_switch(outer);
    tl_work_enter(previous);
}

/* Called with the lock, and returns without it. False when the thread has been idle for long. */
static bool await_job(worker *w)
{
    if (pool.running < pool.cores && claim(&w->job)) {
        dispatch_and_unlock();
        return true;
    }
    w->assigned = 0;
    w->next_idle = pool.idle;
    pool.idle = w;
    /* Among many threads, this one may not be called again soon. */
    const bool crowded = pool.threads > 2 * pool.cores;
    tl_unlock(&pool);
    if (crowded) tl_scratch_share();
    tl_os_wait(&w->assigned, 0, IDLE_SECONDS);
    if (w->assigned) return true;
    tl_scratch_trim();
    lock_pool();
    if (!w->assigned && pool.threads == 1) {
        tl_unlock(&pool);
        tl_context_pool_trim();
        tl_os_wait(&w->assigned, 0, LAST_IDLE_SECONDS);
        if (!w->assigned) tl_result_cache_trim();
        lock_pool();
    }
    bool assigned = w->assigned;
    if (!assigned) {
        worker **link = &pool.idle;
        while (*link != w) link = &(*link)->next_idle;
        *link = w->next_idle;
        pool.threads--;
    }
    tl_unlock(&pool);
    return assigned;
}

static void *worker_main(void *arg)
{
    worker *w = arg;
    do {
        self = w;
        run_job(&w->job);
        self = NULL;
        lock_pool();
        unclaim(&w->job);
        if (w->job.task) {
            /* Callbacks run now and may wait, so work that is left must not depend on this thread.
             */
            dispatch_and_unlock();
            w->job.task->finish(w->job.task);
            lock_pool();
        }
    } while (await_job(w));
    free(w);
    return NULL;
}

static void unlock_and_run_here(tl_task *task, bool stranded)
{
    stranded = stranded && dequeue(task);
    tl_unlock(&pool);
    if (!stranded) return;
    run_job(&(job){.task = task, .work = &task->work});
    task->finish(task);
}

void tl_pool_submit(tl_task *task)
{
    task->submitted = tl_os_monotonic();
    lock_pool();
    enqueue(task, false);
    while (pool.running < pool.cores && dispatch_one()) continue;
    unlock_and_run_here(task, pool.threads == 0);
}

void tl_pool_rescue(tl_task *task)
{
    if (!self || !pool.queued) return;
    lock_pool();
    unlock_and_run_here(task, pool.starved);
}

tl_work *tl_work_current(void)
{
    return current;
}

tl_work *tl_work_enter(tl_work *work)
{
    tl_work *previous = current;
    current = work;
    return previous;
}

void tl_work_expect(int64_t bytes)
{
    if (current) current->expected += bytes;
}

void tl_work_advance(int64_t bytes)
{
    if (current) current->advanced += bytes;
}

tl_code tl_work_check(tl_error *err)
{
    if (current && current->cancelled) return tl_fail(err, TL_CANCELLED, "Cancelled");
    return TL_OK;
}

bool tl_work_may_wait(void)
{
    return !current || !current->no_wait;
}

void tl_blocking_begin(void)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    if (!self || self->blocking_depth++) return;
    lock_pool();
    count_slot(self->job.work, -1);
    dispatch_and_unlock();
}

/* The thread resumes at once, since it may hold a file lock. Helpers then shed the excess slot. */
void tl_blocking_end(void)
{
    assert(!self || self->blocking_depth > 0);
    if (!self || --self->blocking_depth) return;
    lock_pool();
    count_slot(self->job.work, 1);
    tl_unlock(&pool);
}

void tl_disk_wait_begin(void)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    if (!self || self->blocking_depth++) return;
    lock_pool();
    self->awaits_disk =
        pool.disk_waiters < pool.cores ||
        pool.disk_bytes + self->job.cost <= (int64_t)pool.cores * DISK_BYTES_PER_CORE;
    if (self->awaits_disk) {
        pool.disk_waiters++;
        pool.disk_bytes += self->job.cost;
        count_slot(self->job.work, -1);
    }
    dispatch_and_unlock();
}

void tl_disk_wait_end(void)
{
    assert(!self || self->blocking_depth > 0);
    if (!self || --self->blocking_depth || !self->awaits_disk) return;
    lock_pool();
    pool.disk_waiters--;
    pool.disk_bytes -= self->job.cost;
    count_slot(self->job.work, 1);
    tl_unlock(&pool);
}

tl_code tl_work_sleep(double seconds, tl_error *err)
{
    _Atomic uint32_t never = 0;
    tl_blocking_begin();
    tl_os_wait(&never, 0, seconds);
    tl_blocking_end();
    return tl_work_check(err);
}

static void open_loop(loop *l)
{
    lock_pool();
    loop **link = &pool.loops;
    while (*link) link = &(*link)->later;
    *link = l;
    dispatch_and_unlock();
}

static void close_loop(loop *l)
{
    lock_pool();
    loop **link = &pool.loops;
    while (*link && *link != l) link = &(*link)->later;
    *link = l->later;
    while (l->helpers) {
        uint32_t seen = l->abandoned;
        tl_unlock(&pool);
        tl_blocking_begin();
        tl_os_wait(&l->abandoned, seen, -1);
        tl_blocking_end();
        lock_pool();
    }
    tl_unlock(&pool);
}

tl_code tl_parallel_for(int64_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    if (count <= 1 || cost == TL_ALONE || !current || current->no_wait) {
        for (int64_t index = 0; index < count; index++) {
            TL_TRY(tl_work_check(err));
            TL_TRY(body(arg, index, err));
        }
        return TL_OK;
    }
    loop l = {.work = current,
              .scope = tl_scope_current(),
              .count = count,
              .cost = with_overhead(cost),
              .body = body,
              .arg = arg,
              .err = err};
    open_loop(&l);
    run_items(&l, false);
    close_loop(&l);
    return l.code;
}
