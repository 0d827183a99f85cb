/* Admits tasks, and helpers of parallel loops, against their semaphores.
 *
 * The lock is for work that queues at a semaphore. A task that finds none there is admitted,
 * started and retired without it. Code
 * without the lock changes a semaphore's use and then looks for a queue; code with it lists a queue
 * and then looks at the use. So one sees the other.
 *
 * A queue is served in batches: when half the admitted tasks have been taken, or a part of a full
 * budget has been freed. Tasks that come meanwhile wait in an inbox. Those who do need the lock for
 * a task do not line up for it: they combine.
 */
#include "runtime/pool.h"

#include <stdlib.h>

#include "memory/budget.h"
#include "memory/scratch.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/process.h"
#include "runtime/loop.h"
#include "runtime/ring.h"
#include "runtime/scheduler.h"
#include "util/combiner.h"

enum {
    MOST_CORES = 1024,
    /* The width is how many pieces of work one semaphore admits, beyond one for each core. Each is
     * charged that share of the usual budget, on top of its own cost. */
    USUAL_WIDTH = 512,
    MOST_WIDTH = 16384,
    USUAL_BUDGET = 256 << 20,
    AWAITED_LANE = 0, /* For the tasks that someone waits for. */
    BATCHES_PER_BUDGET = 16,
    MOST_LOOPS_COMPARED = 256,
    RELIEF_BYTES_PER_SECOND = 32 << 20,
};
static const double STALL_SECONDS = 0.25, RELIEF_POLL_SECONDS = 0.05;

typedef struct tl_waiting_work queue;

static struct pool {
    tl_list semaphores;      /* Those with waiting work, the next to be served first. */
    tl_list urgent;          /* Tasks that start whatever their semaphores say. */
    tl_semaphore budgets[2]; /* The second is for remote work. */
    uint64_t serial;
    tl_inbox arrivals; /* Tasks on the way to their lanes. */
    tl_combiner combiner;
    /* Changed under the lock, and read without it. */
    atomic_bool has_tasks, has_work; /* That could be admitted now. */
    atomic_uint openings;            /* How often `has_tasks` or an `is_full` has become false. */
    atomic_int tasks, loops;         /* The tasks include the arrivals. */
    /* Tasks that hold their semaphores and wait for a thread. There is at most one for each core,
     * so the order of the queues still decides. */
    tl_ring admitted;
} pool;

static tl_list arriving; /* Stands for the lane of such a task. */

static atomic_int cores, local_width = USUAL_WIDTH, remote_width = USUAL_WIDTH;

/* ---- The size of the pool ---- */

static int width_for(const tl_work *work)
{
    return work->limits.is_remote ? remote_width : local_width;
}

/* Under a limit on the address space, there is no room for the stacks of the whole width. */
static int most_holders(const tl_work *work)
{
    return (int)tl_clamp(tl_budget_bytes(TL_BUDGET_STACKS) / TL_STACK_BYTES, 8,
                         cores + width_for(work));
}

static void lock_pool(void)
{
    tl_lock(&pool);
    if (!cores) {
        const char *setting = getenv("TENSORLITH_CORES");
        const int64_t wanted = setting ? strtoll(setting, NULL, 10) : 0;
        /* A write may have three files open, and macOS allows a process 256. */
        const int64_t descriptors = tl_os_descriptor_limit();
        local_width = descriptors < 2 * USUAL_WIDTH ? (int)(descriptors / 8) : USUAL_WIDTH;
        tl_budget_refresh();
        cores = tl_budget_cores = (int)tl_min(wanted > 0 ? wanted : tl_os_core_count(), MOST_CORES);
    }
}

static void enter_child(void)
{
    pool = (struct pool){0};
    cores = 0;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

int tl_pool_cores(void)
{
    if (!cores) {
        lock_pool();
        tl_unlock(&pool);
    }
    return cores;
}

/* A quarter more, since some of the work is between two requests. */
void tl_pool_expect_requests(int64_t count)
{
    const int width = (int)tl_min(tl_min(count, MOST_WIDTH) * 5 / 4, MOST_WIDTH);
    lock_pool();
    if (width > remote_width) remote_width = width;
    tl_unlock(&pool);
}

/* ---- Semaphores ---- */

static tl_semaphore *memory_of(const tl_work *work)
{
    return work && work->limits.memory ? work->limits.memory
                                       : &pool.budgets[work && work->limits.is_remote];
}

/* The shared budgets follow the limits of the process, which may change. */
static int64_t budget_of(const tl_work *work)
{
    return work && work->limits.memory ? work->limits.memory->limit
                                       : tl_budget_bytes(TL_BUDGET_WORK);
}

int64_t tl_pool_budget(void)
{
    tl_pool_cores();
    return budget_of(tl_work_current());
}

/* A forked child has none of its parent's work. */
static tl_semaphore *refresh(tl_semaphore *semaphore)
{
    if (semaphore->epoch == tl_process_epoch()) return semaphore;
    semaphore->used = 0;
    semaphore->queue = (queue){0};
    semaphore->epoch = tl_process_epoch();
    return semaphore;
}

static int64_t with_overhead(const tl_work *work, int64_t cost)
{
    return tl_min(cost, TL_MAX_SCRATCH) + USUAL_BUDGET / width_for(work);
}

static bool may_compute(const tl_work *work)
{
    tl_semaphore *compute = work->limits.compute;
    return !compute || refresh(compute)->used < compute->limit;
}

/* Something larger than the limit is admitted alone. */
static bool fits_beside(int64_t used, int holders, const tl_work *work, int64_t cost)
{
    return used == 0 || (cost <= budget_of(work) - used && holders < most_holders(work));
}

static bool fits(const tl_semaphore *memory, const tl_work *work, int64_t cost)
{
    return fits_beside(memory->used, memory->queue.holders, work, cost);
}

/* Only a pass or a limit on threads needs the lock. */
static void hold(const tl_assignment *a, int change)
{
    a->memory->used += change * a->cost;
    a->memory->queue.holders += change;
    if (a->has_pass) a->memory->queue.passes -= change;
    if (a->work->limits.compute) refresh(a->work->limits.compute)->used += change;
    if (a->loop) a->work->helpers += change;
}

static void update_listing(tl_semaphore *memory)
{
    queue *q = &memory->queue;
    const bool has_any = q->tasks || q->loops.first;
    if (has_any && !q->is_listed) tl_list_append(&pool.semaphores, &q->link);
    if (!has_any && q->is_listed) tl_list_remove(&pool.semaphores, &q->link);
    if (q->is_listed != has_any) q->is_listed = has_any;
    if (!q->tasks) q->passes = 0;
}

static void mark_full(tl_semaphore *memory)
{
    queue *q = &memory->queue;
    const int64_t used = memory->used;
    const int holders = q->holders;
    q->low_use = used - used / BATCHES_PER_BUDGET;
    q->low_holders = holders - holders / BATCHES_PER_BUDGET;
    q->is_full = true;
}

static bool has_room_for_batch(const tl_semaphore *memory)
{
    const queue *q = &memory->queue;
    return !q->is_full || q->holders <= q->low_holders || memory->used <= q->low_use;
}

/* Clears a flag that lets tasks wait among the arrivals. */
static void reopen(atomic_bool *flag)
{
    if (!*flag) return;
    *flag = false;
    pool.openings++;
}

/* ---- What starts next ---- */

static tl_task *task_at(tl_link *link)
{
    return TL_CONTAINER_OF(link, tl_task, link);
}

static void enqueue(tl_task *task, tl_list *lane)
{
    tl_list_append(lane, &task->link);
    task->lane = lane;
    if (lane == &pool.urgent) return;
    memory_of(&task->work)->queue.tasks++;
    update_listing(memory_of(&task->work));
}

static void enqueue_arrivals(void)
{
    tl_list arrivals = tl_inbox_take(&pool.arrivals);
    for (tl_link *link; (link = tl_list_pop(&arrivals));) {
        tl_task *task = task_at(link);
        const uint64_t hash = (uintptr_t)task->origin * 0x9e3779b97f4a7c15u >> 32;
        queue *q = &refresh(memory_of(&task->work))->queue;
        task->serial = ++pool.serial;
        enqueue(task, &q->lanes[1 + hash % (TL_TASK_LANES - 1)]);
    }
}

static void dequeue(tl_task *task)
{
    tl_list *lane = atomic_exchange(&task->lane, NULL);
    tl_list_remove(lane, &task->link);
    if (lane == &pool.urgent) return;
    reopen(&memory_of(&task->work)->queue.is_full);
    memory_of(&task->work)->queue.tasks--;
    update_listing(memory_of(&task->work));
}

static void unlist_loop(tl_loop *l)
{
    if (!l->is_listed) return;
    l->is_listed = false;
    tl_list_remove(&l->memory->queue.loops, &l->link);
    pool.loops--;
}

static tl_assignment assign(tl_task *task)
{
    return (tl_assignment){.task = task,
                           .work = &task->work,
                           .memory = memory_of(&task->work),
                           .cost = with_overhead(&task->work, task->cost)};
}

static tl_task *newest_task(const queue *q)
{
    tl_task *newest = NULL;
    for (int i = 0; i < TL_TASK_LANES; i++) {
        tl_task *last = q->lanes[i].last ? task_at(q->lanes[i].last) : NULL;
        if (last && (!newest || last->serial > newest->serial)) newest = last;
    }
    return newest;
}

/* The lanes take turns. A task that lacks memory keeps its turn, or small ones would starve it. */
static bool choose_task(tl_semaphore *memory, tl_assignment *out)
{
    queue *q = &memory->queue;
    for (int i = 0; q->tasks && i < TL_TASK_LANES; i++) {
        tl_link *first = q->lanes[(q->next_lane + i) % TL_TASK_LANES].first;
        if (!first || !may_compute(&task_at(first)->work)) continue;
        *out = assign(task_at(first));
        if (fits(memory, out->work, out->cost)) return true;
        if (!q->passes) {
            mark_full(memory);
            return false;
        }
        *out = assign(newest_task(q));
        out->has_pass = true;
        return true;
    }
    reopen(&q->is_full);
    return false;
}

/* Work that is too large for its budget runs alone, but may have a light helper on each core. */
static bool admits_helper(const tl_loop *l)
{
    const tl_semaphore *memory = l->memory;
    const int64_t limit = budget_of(l->work);
    const bool overdraws = memory->used > limit && (int)l->helpers < cores - 1 &&
                           l->cost <= tl_min(limit / 64, 4 * TL_MIB);
    return l->helpers < l->count - 1 && may_compute(l->work) &&
           (overdraws || fits(memory, l->work, l->cost));
}

/* The operation with the fewest helpers gets the next, for its oldest loop: outer loops have the
 * larger items. With `any`, the first that is found will do. */
static bool choose_loop(tl_semaphore *memory, bool any, tl_assignment *out)
{
    tl_loop *best = NULL;
    tl_link *link = memory->queue.loops.first, *next;
    for (int compared = 0; link && compared < MOST_LOOPS_COMPARED; link = next) {
        next = link->next;
        tl_loop *l = TL_CONTAINER_OF(link, tl_loop, link);
        if (l->next >= l->count) {
            unlist_loop(l);
            continue;
        }
        compared++;
        if ((best && l->work->helpers >= best->work->helpers) || !admits_helper(l)) continue;
        best = l;
        if (any || !l->work->helpers) break;
    }
    if (!best) return false;
    *out = (tl_assignment){.loop = best, .work = best->work, .memory = memory, .cost = best->cost};
    return true;
}

typedef enum choice { NEXT_TASK, NEXT_LOOP, ANY_LOOP } choice;

static bool choose(choice what, tl_assignment *out)
{
    if (what == NEXT_TASK && pool.urgent.first) {
        *out = assign(task_at(pool.urgent.first));
        return true;
    }
    for (tl_link *link = pool.semaphores.first, *next; link; link = next) {
        next = link->next;
        tl_semaphore *memory = TL_CONTAINER_OF(link, tl_semaphore, queue.link);
        if (what == NEXT_TASK ? choose_task(memory, out)
                              : choose_loop(memory, what == ANY_LOOP, out))
            return true;
        update_listing(memory);
    }
    return false;
}

/* ---- Admitted tasks ---- */

/* The task may then end at once, and its semaphores with it. */
static void fill_slot(const tl_assignment *a)
{
    a->task->charged = a->cost;
    a->task->has_pass = a->has_pass;
    tl_ring_put(&pool.admitted, a->task);
}

static bool take_admitted(tl_assignment *out)
{
    tl_task *task = tl_ring_take(&pool.admitted);
    if (!task) return false;
    *out = assign(task);
    out->cost = task->charged;
    out->has_pass = task->has_pass;
    return true;
}

/* After a failure the caller must take the lock, since others may have seen the charge. */
static bool admit_without_lock(tl_task *task)
{
    const tl_assignment a = assign(task);
    queue *q = &a.memory->queue;
    if (a.work->limits.compute || a.memory->epoch != tl_process_epoch() || pool.combiner.calls ||
        q->is_listed || pool.has_tasks || !tl_ring_reserve(&pool.admitted, cores))
        return false;
    const int64_t used = atomic_fetch_add(&a.memory->used, a.cost);
    const int holders = q->holders++;
    if (!q->is_listed && fits_beside(used, holders, a.work, a.cost)) {
        fill_slot(&a);
        return true;
    }
    hold(&a, -1);
    tl_ring_cancel(&pool.admitted);
    return false;
}

/* ---- Starting and ending ---- */

static void admit(const tl_assignment *a)
{
    queue *q = &a->memory->queue;
    hold(a, 1);
    if (q->is_listed) tl_list_remove(&pool.semaphores, &q->link);
    if (q->is_listed) tl_list_append(&pool.semaphores, &q->link);
    if (a->loop) {
        a->loop->helpers++;
        return;
    }
    if (a->task->lane != &pool.urgent && !a->has_pass)
        q->next_lane = (int)(a->task->lane - q->lanes + 1) % TL_TASK_LANES;
    dequeue(a->task);
    pool.tasks--;
    fill_slot(a);
}

/* True if a task is left that lacks only a slot. Tasks that end or come while `has_tasks` or
 * `is_full` is true may not take the lock, so all is looked at again after an opening. */
static bool admit_tasks(void)
{
    for (tl_assignment a;;) {
        const unsigned openings = pool.openings;
        enqueue_arrivals();
        if (!choose(NEXT_TASK, &a)) {
            reopen(&pool.has_tasks);
            if (pool.openings == openings) return false;
        } else if (tl_ring_reserve(&pool.admitted, cores)) {
            admit(&a);
        } else {
            return true;
        }
    }
}

static void unlock_pool(void)
{
    tl_assignment unused;
    const bool has_tasks = admit_tasks();
    const bool has_work = has_tasks || choose(ANY_LOOP, &unused);
    if (pool.has_work != has_work) pool.has_work = has_work;
    if (pool.has_tasks != has_tasks) pool.has_tasks = has_tasks;
    tl_unlock(&pool);
}

static void unlock_and_notify(int threads)
{
    unlock_pool();
    if (tl_pool_has_work()) tl_scheduler_notify(threads);
}

static void serve(void *unused)
{
    lock_pool();
    unlock_pool();
}

/* Has all admitted that can be. A caller that is about to claim work needs no thread woken. */
static void review_queues(bool claims_next)
{
    const int threads = tl_combine(&pool.combiner, serve, NULL) - claims_next;
    if (threads > 0 && tl_pool_has_work()) tl_scheduler_notify(threads);
}

bool tl_pool_has_tasks(void)
{
    return pool.has_tasks || pool.admitted.count;
}

bool tl_pool_has_work(void)
{
    return pool.has_work || pool.admitted.count;
}

bool tl_pool_claim(tl_assignment *out, bool tasks_only)
{
    if (take_admitted(out)) {
        /* Refilled early, the ring does not run dry, which would send all threads to the lock. */
        if (pool.has_tasks && pool.admitted.count < tl_min(cores, TL_RING_SLOTS) / 2)
            review_queues(true);
        return true;
    }
    if (!pool.has_work) return false;
    lock_pool();
    admit_tasks();
    const bool is_task = take_admitted(out);
    const bool is_helper = !is_task && !tasks_only && choose(NEXT_LOOP, out);
    if (is_helper) admit(out);
    unlock_pool();
    return is_task || is_helper;
}

void tl_pool_run(const tl_assignment *a)
{
    tl_work_enter(a->work);
    tl_scope_switch(a->task ? NULL : a->loop->scope);
    if (a->task)
        a->task->run(a->task);
    else
        tl_loop_help(a->loop);
    tl_scope_switch(NULL);
    tl_work_enter(NULL);
}

void tl_pool_retire(const tl_assignment *a)
{
    queue *q = &a->memory->queue;
    const bool is_plain = a->task && !a->has_pass && !a->work->limits.compute;
    bool was_last = false;
    _Atomic uint32_t *helpers = a->loop ? &a->loop->helpers : NULL;
    if (q->is_stalled) q->is_stalled = false;
    if (is_plain) {
        hold(a, -1);
        if (q->is_listed && !pool.has_tasks && has_room_for_batch(a->memory)) review_queues(true);
    } else {
        lock_pool();
        hold(a, -1);
        update_listing(a->memory);
        /* A loop that is still listed stays until its owner has had the lock. Another may go at
         * once. */
        was_last = helpers && --*helpers == 0;
        unlock_pool();
    }
    if (was_last) tl_wake_all(helpers);
    if (a->task) a->task->finish(a->task);
}

void tl_pool_count_computing(const tl_assignment *a, int change)
{
    if (!a->work->limits.compute) return;
    lock_pool();
    a->work->limits.compute->used += change;
    unlock_and_notify(1);
}

/* Once it is posted, the task may end, and its semaphore with it. So that is read first. */
static void queue_task(tl_task *task)
{
    const tl_semaphore *memory = memory_of(&task->work);
    const unsigned openings = pool.openings;
    const bool joins_batch =
        pool.has_tasks || (memory->epoch == tl_process_epoch() && memory->queue.is_full);
    pool.tasks++;
    task->lane = &arriving;
    tl_inbox_post(&pool.arrivals, &task->link);
    if (!joins_batch || pool.openings != openings)
        review_queues(false);
    else if (tl_pool_has_work())
        tl_scheduler_notify(1);
}

void tl_pool_submit(tl_task *task)
{
    if (admit_without_lock(task))
        tl_scheduler_notify(1);
    else
        queue_task(task);
    tl_scheduler_stand_in();
}

void tl_pool_hurry(tl_task *task)
{
    const tl_assignment *waiter = tl_scheduler_assignment();
    if (!task->lane || (!waiter && pool.tasks <= 1)) return;
    lock_pool();
    enqueue_arrivals();
    if (task->lane && task->lane != &pool.urgent && task->lane != &arriving) {
        tl_semaphore *memory = memory_of(&task->work);
        const tl_assignment a = assign(task);
        const bool is_stuck = waiter && waiter->memory == memory && !fits(memory, a.work, a.cost);
        tl_list *lane = is_stuck ? &pool.urgent : &memory->queue.lanes[AWAITED_LANE];
        if (task->lane != lane) {
            dequeue(task);
            enqueue(task, lane);
        }
    }
    unlock_and_notify(1);
}

double tl_pool_relieve(void)
{
    const tl_assignment *waiter = tl_scheduler_assignment();
    if (!waiter) return -1;
    queue *q = &waiter->memory->queue;
    if (!q->tasks) return RELIEF_POLL_SECONDS;
    const double now = tl_os_monotonic();
    lock_pool();
    enqueue_arrivals();
    if (!q->is_stalled) {
        q->is_stalled = true;
        q->next_pass = now + STALL_SECONDS;
    } else if (q->tasks && now >= q->next_pass) {
        q->passes = 1;
        q->next_pass = now + (double)assign(newest_task(q)).cost / RELIEF_BYTES_PER_SECOND;
    }
    unlock_and_notify(1);
    return RELIEF_POLL_SECONDS;
}

/* ---- Loops that want helpers ---- */

int tl_pool_open_loops(void)
{
    return pool.loops;
}

void tl_pool_open_loop(tl_loop *l)
{
    lock_pool();
    l->memory = refresh(memory_of(l->work));
    l->cost = with_overhead(l->work, l->cost);
    tl_list_append(&l->memory->queue.loops, &l->link);
    l->is_listed = true;
    pool.loops++;
    update_listing(l->memory);
    unlock_and_notify(l->count > 2 ? 2 : 1);
}

void tl_pool_close_loop(tl_loop *l)
{
    lock_pool();
    unlist_loop(l);
    update_listing(l->memory);
    unlock_and_notify(1);
    for (uint32_t helpers; (helpers = l->helpers);) tl_wait(&l->helpers, helpers, -1);
}
