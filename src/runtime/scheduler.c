/* Runs fibers on threads, of which one for each core computes at a time.
 *
 * A thread that holds a CPU slot takes turns between fibers that are ready to go on and new work
 * from the pool. Parking, waking and resuming lock only one of several queues, and threads that
 * fall asleep or are woken one of several lists.
 */
#include "runtime/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "memory/block.h"
#include "memory/budget.h"
#include "memory/context_pool.h"
#include "platform/checked.h"
#include "platform/fiber.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"
#include "runtime/spread.h"
#include "runtime/wait.h"

enum {
    MOST_BLOCKED_THREADS = 4096,
    MOST_YIELDED_PER_CORE = 3,
    MOST_NESTED_TURNS = 16,
    DISK_BYTES_PER_CORE = 16 << 20,
    SHARDS = 16,
    IDLE_LISTS = 64,
};
/* The last thread stays longer, and the result cache with it. */
static const double IDLE_SECONDS = 10, LAST_IDLE_SECONDS = 50;
/* A computation makes way sooner for a fiber that was woken, which may hold a lock. */
static const double SLICE_SECONDS = 0.02, SHORT_SLICE_SECONDS = 0.001;
static const double RETRY_SECONDS = 0.1; /* For starting a thread. */

enum { RUNNING, PARKED, WOKEN };

struct tl_fiber {
    tl_link link;
    tl_os_fiber context;
    tl_assignment assignment;
    atomic_int state;
    bool is_done, has_yielded;
    /* Its thread-local values, while it is on no thread. */
    tl_work *work;
    const tl_scope *scope;
};

/* Nearly first in, first out. It has several lists with a lock each, so threads seldom meet. */
typedef struct fiber_queue {
    _Alignas(TL_CACHE_LINE) atomic_int count;
    struct shard {
        _Alignas(TL_CACHE_LINE) tl_list fibers;
        atomic_bool is_filled;
    } shards[SHARDS];
} fiber_queue;

/* The time for which one piece of work has a thread. */
typedef struct turn {
    const tl_assignment *assignment; /* NULL while a task is finished. */
    tl_fiber *fiber;                 /* NULL on the thread's own stack. */
    int pins, blocking_depth, nesting;
    bool awaits_disk;
    double first_asked;
    tl_whereabouts whereabouts;
} turn;

typedef struct worker {
    tl_link link;
    bool is_idle; /* Under the lock of its idle list, as is `link`. */
    unsigned idle_list;
    _Atomic uint32_t is_called;
    tl_fiber *spare;
    unsigned source; /* Where it last found work. */
} worker;

/* The two kinds of ready fibers have a queue each, so that thousands of replies delay nothing else.
 */
enum { LOCAL, REMOTE, FRESH, SOURCES };

static struct scheduler {
    fiber_queue ready[2], unused;
    _Alignas(TL_CACHE_LINE) atomic_int running; /* CPU slots that are taken. */
    atomic_int seeking;                         /* Woken threads that have yet to look for work. */
    _Alignas(TL_CACHE_LINE) atomic_int threads, fibers, yielded;
    atomic_int waiting;     /* Threads inside tl_wait. */
    atomic_bool is_starved; /* The system has refused the last thread that was needed. */
    atomic_int disk_waiters;
    _Atomic int64_t disk_bytes; /* The memory that the disk waiters hold. */
    /* The last of the first list that has any is called first, which keeps few threads warm. */
    _Alignas(TL_CACHE_LINE) _Atomic uint64_t filled_lists; /* A bit for each. */
    atomic_uint threads_begun;
    tl_list idle[IDLE_LISTS]; /* Each under its own lock. */
} scheduler;

static _Thread_local turn *own_turn;
static _Thread_local unsigned own_shard;

/* These keep the addresses of thread-locals out of functions that park. */
__attribute__((noinline)) static turn *current_turn(void)
{
    return own_turn;
}

__attribute__((noinline)) static struct shard *next_shard(fiber_queue *queue)
{
    return &queue->shards[own_shard++ % SHARDS];
}

static void enter_child(void)
{
    scheduler = (struct scheduler){0};
    own_turn = NULL;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

/* ---- Fibers ---- */

static void push(fiber_queue *queue, tl_fiber *fiber)
{
    struct shard *shard = next_shard(queue);
    tl_lock(shard);
    tl_list_append(&shard->fibers, &fiber->link);
    shard->is_filled = true;
    queue->count++;
    tl_unlock(shard);
}

/* Each call starts at a random shard, so that none is passed over for long. */
static tl_fiber *pop(fiber_queue *queue)
{
    static _Thread_local uint32_t random;
    if (!queue->count) return NULL;
    random = random * 1664525 + 1013904223;
    for (unsigned i = 0; i < SHARDS; i++) {
        struct shard *shard = &queue->shards[((random >> 24) + i) % SHARDS];
        if (!shard->is_filled) continue;
        tl_lock(shard);
        tl_link *first = tl_list_pop(&shard->fibers);
        if (first) queue->count--;
        shard->is_filled = shard->fibers.first;
        tl_unlock(shard);
        if (first) return TL_CONTAINER_OF(first, tl_fiber, link);
    }
    return NULL;
}

static void make_ready(tl_fiber *fiber)
{
    push(&scheduler.ready[fiber->assignment.work->limits.is_remote ? REMOTE : LOCAL], fiber);
}

static int ready_count(void)
{
    return scheduler.ready[LOCAL].count + scheduler.ready[REMOTE].count;
}

static void run_assignment(void *arg)
{
    tl_fiber *fiber = arg;
    tl_pool_run(&fiber->assignment);
    fiber->is_done = true;
}

static tl_fiber *take_fiber(worker *w)
{
    tl_fiber *fiber = w->spare ? w->spare : pop(&scheduler.unused);
    w->spare = NULL;
    if (fiber) return fiber;
    tl_budget_refresh();
    if (++scheduler.fibers <= TL_MOST_FIBERS) fiber = malloc(sizeof *fiber);
    if (fiber) *fiber = (tl_fiber){.context = {.run = run_assignment, .arg = fiber}};
    if (fiber && tl_os_fiber_create(&fiber->context, TL_STACK_BYTES)) return fiber;
    free(fiber);
    scheduler.fibers--;
    return NULL;
}

static void give_up_spare(worker *w)
{
    if (w->spare) push(&scheduler.unused, w->spare);
    w->spare = NULL;
}

static void free_unused_fibers(void)
{
    for (tl_fiber *fiber; (fiber = pop(&scheduler.unused)); scheduler.fibers--) {
        tl_os_fiber_destroy(&fiber->context);
        free(fiber);
    }
}

tl_fiber *tl_fiber_prepare(void)
{
    const turn *t = current_turn();
    if (!t || !t->fiber || t->pins || t->blocking_depth) return NULL;
    t->fiber->state = RUNNING;
    return t->fiber;
}

void tl_fiber_park(tl_fiber *fiber)
{
    tl_pool_count_computing(&fiber->assignment, -1);
    tl_os_fiber_leave(&fiber->context);
    tl_pool_count_computing(&fiber->assignment, 1);
}

void tl_fiber_wake(tl_fiber *fiber, tl_list *woken)
{
    if (atomic_exchange(&fiber->state, WOKEN) == PARKED) tl_list_append(woken, &fiber->link);
}

void tl_fiber_schedule(tl_list woken)
{
    if (!woken.first) return;
    for (tl_link *link; (link = tl_list_pop(&woken));)
        make_ready(TL_CONTAINER_OF(link, tl_fiber, link));
    tl_scheduler_notify(1);
}

/* ---- Turns ---- */

/* Runs the fiber until it parks or is done. True if it is done. */
static bool resume(tl_fiber *fiber)
{
    if (fiber->has_yielded) scheduler.yielded--;
    fiber->has_yielded = fiber->is_done = false;
    tl_work_enter(fiber->work);
    tl_scope_switch(fiber->scope);
    tl_os_fiber_enter(&fiber->context);
    fiber->work = tl_work_enter(NULL);
    fiber->scope = tl_scope_switch(NULL);
    if (fiber->is_done) return true;
    /* Only now that it is off its stack may another thread take it. */
    if (!atomic_compare_exchange_strong(&fiber->state, &(int){RUNNING}, PARKED)) make_ready(fiber);
    return false;
}

/* Without a fiber the work runs on the thread's own stack, and its waits hold the thread. So does
 * the finishing of a task, which calls the application. */
static void take_turn(worker *w, tl_fiber *fiber, tl_assignment assignment)
{
    turn *outer = own_turn;
    turn t = {.assignment = &assignment, .fiber = fiber, .nesting = outer ? outer->nesting + 1 : 0};
    tl_work *work = tl_work_enter(NULL);
    const tl_scope *scope = tl_scope_switch(NULL);
    own_turn = &t;
    if (!fiber) tl_pool_run(&assignment);
    if (!fiber || resume(fiber)) {
        if (fiber) give_up_spare(w);
        if (fiber) w->spare = fiber;
        t = (turn){.nesting = t.nesting};
        tl_pool_retire(&assignment);
    }
    own_turn = outer;
    tl_scope_switch(scope);
    tl_work_enter(work);
}

/* Looks at each source in rotation. New work waits while many computations share the CPU slots. */
static bool find_work(worker *w, bool tasks_only, tl_fiber **fiber, tl_assignment *out)
{
    for (int i = 0; i < SOURCES; i++) {
        w->source = (w->source + 1) % SOURCES;
        if (w->source != FRESH) {
            if (!(*fiber = pop(&scheduler.ready[w->source]))) continue;
            *out = (*fiber)->assignment;
            return true;
        }
        if (tl_pool_has_work() && scheduler.yielded <= MOST_YIELDED_PER_CORE * tl_pool_cores() &&
            tl_pool_claim(out, tasks_only)) {
            if ((*fiber = take_fiber(w))) (*fiber)->assignment = *out;
            return true;
        }
    }
    return false;
}

static bool has_work(void)
{
    return ready_count() || tl_pool_has_work();
}

const tl_assignment *tl_scheduler_assignment(void)
{
    const turn *t = current_turn();
    return t ? t->assignment : NULL;
}

bool tl_scheduler_is_crowded(void)
{
    return scheduler.running > tl_pool_cores();
}

bool tl_scheduler_buries_a_wait(void)
{
    const turn *t = current_turn();
    return t && t->nesting && !t->fiber;
}

/* Counts from when the question was first asked in this turn. */
static bool has_run_for(double seconds)
{
    turn *t = current_turn();
    if (!t) return false;
    const double now = tl_os_monotonic();
    if (t->first_asked == 0) t->first_asked = now;
    return now - t->first_asked > seconds;
}

void tl_scheduler_share_slot(void)
{
    turn *t = current_turn();
    if (t) tl_spread(&t->whereabouts);
    const int ready = ready_count();
    if (!ready && !tl_pool_has_tasks()) return;
    const double slice = ready > scheduler.yielded ? SHORT_SLICE_SECONDS : SLICE_SECONDS;
    tl_fiber *fiber = has_run_for(slice) ? tl_fiber_prepare() : NULL;
    if (!fiber) return;
    fiber->has_yielded = true;
    scheduler.yielded++;
    fiber->state = WOKEN;
    tl_os_fiber_leave(&fiber->context);
}

/* ---- Threads ---- */

static bool was_called_within(worker *w, double seconds)
{
    const double deadline = tl_os_monotonic() + seconds;
    while (!w->is_called && seconds > 0) {
        tl_os_wait(&w->is_called, 0, seconds);
        if (!w->is_called) seconds = deadline - tl_os_monotonic();
    }
    return w->is_called;
}

/* Called with the lock of the worker's list. */
static void set_idle(worker *w, bool is_idle)
{
    tl_list *list = &scheduler.idle[w->idle_list];
    const bool was_filled = list->first;
    (is_idle ? tl_list_append : tl_list_remove)(list, &w->link);
    w->is_idle = is_idle;
    if (was_filled != !!list->first) scheduler.filled_lists ^= (uint64_t)1 << w->idle_list;
}

/* Parked fibers will need a thread, and by then the system might refuse one. So the last stays. */
static bool may_end(bool was_last, bool *is_last)
{
    for (int threads = scheduler.threads;;) {
        *is_last = threads == 1;
        if (*is_last && (!was_last || scheduler.fibers)) return false;
        if (atomic_compare_exchange_weak(&scheduler.threads, &threads, threads - 1)) return true;
    }
}

/* Gives up the CPU slot, and sleeps until it is handed another. False if the thread is to end. */
static bool rest(worker *w)
{
    const tl_list *list = &scheduler.idle[w->idle_list];
    w->is_called = false;
    tl_lock(list);
    set_idle(w, true);
    tl_unlock(list);
    scheduler.running--;
    if (has_work()) tl_scheduler_notify(1);
    for (bool was_last = false;;) {
        if (was_called_within(w, was_last ? LAST_IDLE_SECONDS : IDLE_SECONDS)) return true;
        give_up_spare(w);
        free_unused_fibers();
        if (was_last) tl_block_trim();
        bool is_last = false;
        tl_lock(list);
        const bool ends = w->is_idle && may_end(was_last, &is_last);
        if (ends) set_idle(w, false);
        tl_unlock(list);
        if (ends) return false;
        if (is_last) tl_context_pool_trim();
        if (is_last) tl_block_trim_cores();
        was_last = is_last;
    }
}

/* A thread starts, and wakes, with a CPU slot, and counted as seeking. */
static void *worker_main(void *unused)
{
    worker w = {.idle_list = scheduler.threads_begun++ % IDLE_LISTS};
    do {
        tl_fiber *fiber;
        tl_assignment assignment;
        for (bool is_seeking = true;; is_seeking = false) {
            const bool found =
                !tl_scheduler_is_crowded() && find_work(&w, false, &fiber, &assignment);
            if (is_seeking) scheduler.seeking--;
            if (!found) break;
            if (has_work()) tl_scheduler_notify(2);
            take_turn(&w, fiber, assignment);
        }
    } while (rest(&w));
    return NULL;
}

static bool call_idle_thread(void)
{
    worker *w = NULL;
    for (uint64_t filled; !w && (filled = scheduler.filled_lists);) {
        const tl_list *list = &scheduler.idle[__builtin_ctzll(filled)];
        tl_lock(list);
        w = list->last ? TL_CONTAINER_OF(list->last, worker, link) : NULL;
        if (w) set_idle(w, false);
        tl_unlock(list);
    }
    if (!w) return false;
    if (scheduler.is_starved) scheduler.is_starved = false;
    w->is_called = true;
    tl_os_wake_all(&w->is_called);
    return true;
}

/* Threads that wait for the library's own work do not count, or that work might never start. */
static bool start_thread(void)
{
    const tl_os_thread_options options = {
        .run = worker_main, .stack_size = TL_STACK_BYTES, .takes_faults = true};
    const int64_t most = tl_min(tl_pool_cores() + MOST_BLOCKED_THREADS, tl_budget_threads());
    if (++scheduler.threads <= most + scheduler.waiting) {
        tl_budget_refresh();
        const bool started = !tl_os_thread_start(options, NULL);
        scheduler.is_starved = !started;
        if (started) return true;
    }
    scheduler.threads--;
    return false;
}

/* A thread that is seeking will see the new work, and wake others if there is more. */
void tl_scheduler_notify(int count)
{
    for (int running;
         count > scheduler.seeking && (running = scheduler.running) < tl_pool_cores();) {
        if (!atomic_compare_exchange_weak(&scheduler.running, &running, running + 1)) continue;
        scheduler.seeking++;
        if (call_idle_thread() || start_thread()) {
            count--;
            continue;
        }
        scheduler.seeking--;
        scheduler.running--;
        /* A thread that fell asleep meanwhile has relied on this one. */
        if (!scheduler.filled_lists) count = 0;
    }
}

void tl_scheduler_stand_in(void)
{
    tl_assignment assignment;
    while (scheduler.is_starved && !scheduler.threads && tl_pool_claim(&assignment, true)) {
        scheduler.running++;
        take_turn(NULL, NULL, assignment);
        scheduler.running--;
        if (has_work()) tl_scheduler_notify(1);
    }
}

/* ---- Waits that hold the thread ---- */

void tl_keep_thread_begin(void)
{
    turn *t = current_turn();
    if (t) t->pins++;
}

void tl_keep_thread_end(void)
{
    turn *t = current_turn();
    if (t) t->pins--;
}

static void give_up_slot(const turn *t)
{
    if (t->assignment) tl_pool_count_computing(t->assignment, -1);
    scheduler.running--;
    if (has_work()) tl_scheduler_notify(1);
}

/* The thread goes on at once, since it may hold a file lock. Another then sheds the excess slot. */
static void take_slot_back(const turn *t)
{
    scheduler.running++;
    if (t->assignment) tl_pool_count_computing(t->assignment, 1);
}

void tl_blocking_begin(void)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    turn *t = current_turn();
    if (!t || t->blocking_depth++) return;
    t->whereabouts = (tl_whereabouts){0};
    give_up_slot(t);
}

void tl_blocking_end(void)
{
    turn *t = current_turn();
    assert(!t || t->blocking_depth > 0);
    if (t && !--t->blocking_depth) take_slot_back(t);
}

bool tl_blocking_has_begun(void)
{
    const turn *t = current_turn();
    return t && t->blocking_depth;
}

void tl_disk_wait_begin(void)
{
    turn *t = current_turn();
    if (!t || !t->assignment) return;
    t->pins++;
    const int cores = tl_pool_cores();
    if (t->blocking_depth ||
        (scheduler.disk_waiters >= cores &&
         scheduler.disk_bytes + t->assignment->cost > (int64_t)cores * DISK_BYTES_PER_CORE))
        return;
    t->awaits_disk = true;
    scheduler.disk_waiters++;
    scheduler.disk_bytes += t->assignment->cost;
    tl_blocking_begin();
}

void tl_disk_wait_end(void)
{
    turn *t = current_turn();
    if (!t || !t->assignment) return;
    t->pins--;
    if (!t->awaits_disk) return;
    t->awaits_disk = false;
    scheduler.disk_waiters--;
    scheduler.disk_bytes -= t->assignment->cost;
    tl_blocking_end();
}

/* When the system refuses another thread, what this one waits for might never run. */
static bool work_while_starved(const turn *t)
{
    if (!scheduler.is_starved || t->nesting >= MOST_NESTED_TURNS) return false;
    if (!scheduler.threads) {
        tl_scheduler_stand_in();
        return false;
    }
    worker w = {0};
    tl_fiber *fiber;
    tl_assignment assignment;
    if (scheduler.seeking || !find_work(&w, true, &fiber, &assignment)) return false;
    scheduler.running++;
    take_turn(&w, fiber, assignment);
    scheduler.running--;
    give_up_spare(&w);
    return true;
}

void tl_scheduler_block(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    const turn *t = current_turn();
    if (!t) {
        tl_os_wait(word, expected, seconds);
        return;
    }
    scheduler.waiting++;
    const bool has_slot = !t->blocking_depth;
    tl_blocking_begin();
    if (!has_slot && has_work()) tl_scheduler_notify(1);
    if (*word == expected && !work_while_starved(t))
        tl_os_wait(word, expected,
                   seconds >= 0 && seconds < RETRY_SECONDS ? seconds : RETRY_SECONDS);
    tl_blocking_end();
    scheduler.waiting--;
}
