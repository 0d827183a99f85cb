/* Lists parked fibers by the address that they wait on, and by their deadline. */
#include "runtime/wait.h"

#include <assert.h>
#include <math.h>

#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"
#include "runtime/scheduler.h"

enum { BUCKET_BITS = 12, HEAPS = 16 };
static const double IDLE_SECONDS = 10;

/* Lies on the stack of its fiber. */
typedef struct waiter {
    tl_link link;
    const void *word; /* NULL once it has left its bucket. */
    tl_fiber *fiber;
    double deadline;
    int place; /* In its heap, or 0. */
} waiter;

/* A waiter counts itself before it reads its word, and a waker changes the word before it reads the
 * counts. So one sees the other. */
typedef struct bucket {
    tl_list waiters; /* Under its lock. */
    atomic_int fibers, threads;
} bucket;

static bucket buckets[1 << BUCKET_BITS];

/* Under its lock. */
typedef struct heap {
    atomic_int count;
    waiter *waiters[TL_MOST_FIBERS + 1]; /* From 1 on, with the earliest deadline first. */
} heap;

/* A thread of its own wakes the fibers whose time is up. A waiter enters a heap before it reads
 * `has_thread` and `next_look`, and the thread changes those before it reads the heaps. */
static struct {
    atomic_bool has_thread; /* Changed under the lock. */
    _Atomic double next_look;
    _Atomic uint32_t changes;
    heap heaps[HEAPS];
} timers;

static void enter_child(void)
{
    for (bucket *b = buckets; b < buckets + TL_COUNT(buckets); b++)
        if (b->fibers || b->threads) *b = (bucket){0};
    for (heap *h = timers.heaps; h < timers.heaps + HEAPS; h++)
        if (h->count) h->count = 0;
    timers.has_thread = false;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

static bucket *bucket_of(const void *word)
{
    return &buckets[(uintptr_t)word * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

/* ---- Deadlines ---- */

static heap *heap_of(const waiter *w)
{
    return &timers.heaps[(size_t)(bucket_of(w) - buckets) % HEAPS];
}

static void put(heap *h, waiter *w, int place)
{
    h->waiters[place] = w;
    w->place = place;
}

/* Fills the hole at `place`, and moves the waiter up or down from there. */
static void settle(heap *h, waiter *w, int place)
{
    waiter **all = h->waiters;
    const int count = h->count;
    for (; place > 1 && w->deadline < all[place / 2]->deadline; place /= 2)
        put(h, all[place / 2], place);
    for (int child; (child = 2 * place) <= count; place = child) {
        child += child < count && all[child + 1]->deadline < all[child]->deadline;
        if (all[child]->deadline >= w->deadline) break;
        put(h, all[child], place);
    }
    put(h, w, place);
}

static void leave_heap(heap *h, waiter *w)
{
    waiter *last = h->waiters[h->count--];
    if (last != w) settle(h, last, w->place);
    w->place = 0;
}

static void remove_timer(waiter *w)
{
    heap *h = heap_of(w);
    tl_lock(h);
    if (w->place) leave_heap(h, w);
    tl_unlock(h);
}

/* Returns the earliest deadline that is left. */
static double wake_due(double now)
{
    tl_list woken = {0};
    double earliest = INFINITY;
    for (heap *h = timers.heaps; h < timers.heaps + HEAPS; h++) {
        if (!h->count) continue;
        tl_lock(h);
        while (h->count && h->waiters[1]->deadline <= now) {
            tl_fiber *fiber = h->waiters[1]->fiber;
            leave_heap(h, h->waiters[1]);
            tl_fiber_wake(fiber, &woken);
        }
        if (h->count) earliest = fmin(earliest, h->waiters[1]->deadline);
        tl_unlock(h);
    }
    tl_fiber_schedule(woken);
    return earliest;
}

static bool stop_if_unneeded(void)
{
    bool is_needed = false;
    tl_lock(&timers);
    timers.has_thread = false;
    for (const heap *h = timers.heaps; h < timers.heaps + HEAPS; h++) is_needed |= h->count > 0;
    timers.has_thread = is_needed;
    tl_unlock(&timers);
    return !is_needed;
}

static void *keep_time(void *unused)
{
    for (double last_needed = tl_os_monotonic();;) {
        const uint32_t changes = timers.changes;
        timers.next_look = INFINITY;
        const double now = tl_os_monotonic(), earliest = wake_due(now);
        const double next_look = fmin(earliest, now + IDLE_SECONDS);
        timers.next_look = next_look;
        if (isfinite(earliest)) last_needed = now;
        if (now - last_needed >= IDLE_SECONDS && stop_if_unneeded()) return NULL;
        tl_os_wait(&timers.changes, changes, next_look - now);
    }
}

static bool has_time_keeper(void)
{
    if (timers.has_thread) return true;
    tl_lock(&timers);
    const bool has_thread =
        timers.has_thread || !tl_os_thread_start((tl_os_thread_options){.run = keep_time}, NULL);
    timers.has_thread = has_thread;
    tl_unlock(&timers);
    return has_thread;
}

/* False if the thread cannot be started. */
static bool add_timer(waiter *w, double seconds)
{
    heap *h = heap_of(w);
    w->deadline = tl_os_monotonic() + seconds;
    tl_lock(h);
    settle(h, w, ++h->count);
    tl_unlock(h);
    if (!has_time_keeper()) {
        remove_timer(w);
        return false;
    }
    if (w->deadline >= timers.next_look) return true;
    timers.next_look = w->deadline;
    timers.changes++;
    tl_os_wake_all(&timers.changes);
    return true;
}

/* ---- Waiting and waking ---- */

static void unlist(bucket *b, waiter *w)
{
    tl_list_remove(&b->waiters, &w->link);
    w->word = NULL;
    b->fibers--;
}

/* False if this code cannot wait without its thread. */
static bool park(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    waiter w = {.word = word, .fiber = tl_fiber_prepare()};
    if (!w.fiber || (seconds >= 0 && !add_timer(&w, seconds))) return false;
    bucket *b = bucket_of(word);
    tl_lock(b);
    b->fibers++;
    tl_list_append(&b->waiters, &w.link);
    const bool waits = *word == expected;
    if (!waits) unlist(b, &w);
    tl_unlock(b);
    if (waits) tl_fiber_park(w.fiber);
    if (seconds < 0) return true;
    tl_lock(b);
    if (w.word) unlist(b, &w);
    tl_unlock(b);
    remove_timer(&w);
    return true;
}

void tl_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    if (park(word, expected, seconds)) return;
    bucket *b = bucket_of(word);
    b->threads++;
    tl_scheduler_block(word, expected, seconds);
    b->threads--;
}

static void end_waits(_Atomic uint32_t *word, tl_list *woken)
{
    assert(!tl_holds_lock() && "waking takes stripe locks");
    bucket *b = bucket_of(word);
    if (b->threads) tl_os_wake_all(word);
    if (!b->fibers) return;
    tl_lock(b);
    for (tl_link *link = b->waiters.first, *next; link; link = next) {
        next = link->next;
        waiter *w = TL_CONTAINER_OF(link, waiter, link);
        if (w->word != word) continue;
        unlist(b, w);
        tl_fiber_wake(w->fiber, woken);
    }
    tl_unlock(b);
}

void tl_wake_each(_Atomic uint32_t *const *words, int count)
{
    tl_list woken = {0};
    for (int i = 0; i < count; i++) end_waits(words[i], &woken);
    tl_fiber_schedule(woken);
}

void tl_wake_all(_Atomic uint32_t *word)
{
    tl_wake_each(&word, 1);
}

tl_code tl_work_sleep(double seconds, tl_error *err)
{
    _Atomic uint32_t never = 0;
    const double deadline = tl_os_monotonic() + seconds;
    do tl_wait(&never, 0, seconds);
    while ((seconds = deadline - tl_os_monotonic()) > 0);
    return tl_work_check(err);
}
