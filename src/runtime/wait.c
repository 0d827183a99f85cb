/* Lists parked fibers by the address that they wait on, and by their deadline. */
#include "runtime/wait.h"

#include <assert.h>

#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"
#include "runtime/scheduler.h"

enum { BUCKET_BITS = 12 };
static const double IDLE_SECONDS = 10;

/* Lies on the stack of its fiber. */
typedef struct waiter {
    tl_link link;
    const void *word; /* NULL once it has left its bucket. */
    tl_fiber *fiber;
    double deadline;
    int place; /* In the heap, or 0. */
} waiter;

/* A waiter counts itself before it reads its word, and a waker changes the word before it reads the
 * counts. So one sees the other. */
typedef struct bucket {
    tl_list waiters; /* Under its lock. */
    atomic_int fibers, threads;
} bucket;

static bucket buckets[1 << BUCKET_BITS];

/* Under its lock. A thread of its own wakes the fibers whose time is up. */
static struct {
    waiter *heap[TL_MOST_FIBERS + 1]; /* From 1 on, with the earliest deadline first. */
    int count;
    bool has_thread;
    double next_look;
    _Atomic uint32_t changes;
} timers;

static void enter_child(void)
{
    for (bucket *b = buckets; b < buckets + TL_COUNT(buckets); b++)
        if (b->fibers || b->threads) *b = (bucket){0};
    timers.count = 0;
    timers.has_thread = false;
}

static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

static bucket *bucket_of(const void *word)
{
    return &buckets[(uintptr_t)word * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

/* ---- Deadlines ---- */

static void put(waiter *w, int place)
{
    timers.heap[place] = w;
    w->place = place;
}

/* Fills the hole at `place`, and moves the waiter up or down from there. */
static void settle(waiter *w, int place)
{
    waiter **heap = timers.heap;
    for (; place > 1 && w->deadline < heap[place / 2]->deadline; place /= 2)
        put(heap[place / 2], place);
    for (int child; (child = 2 * place) <= timers.count; place = child) {
        child += child < timers.count && heap[child + 1]->deadline < heap[child]->deadline;
        if (heap[child]->deadline >= w->deadline) break;
        put(heap[child], place);
    }
    put(w, place);
}

static void remove_timer(waiter *w)
{
    waiter *last = timers.heap[timers.count--];
    if (last != w) settle(last, w->place);
    w->place = 0;
}

static void *keep_time(void *unused)
{
    for (bool was_idle = false;;) {
        tl_list woken = {0};
        const double now = tl_os_monotonic();
        tl_lock(&timers);
        const bool is_idle = !timers.count, ends = is_idle && was_idle && now >= timers.next_look;
        while (timers.count && timers.heap[1]->deadline <= now) {
            tl_fiber *fiber = timers.heap[1]->fiber;
            remove_timer(timers.heap[1]);
            tl_fiber_wake(fiber, &woken);
        }
        const double next_look = timers.count ? timers.heap[1]->deadline : now + IDLE_SECONDS;
        const uint32_t changes = timers.changes;
        timers.next_look = next_look;
        timers.has_thread = !ends;
        tl_unlock(&timers);
        if (ends) return NULL;
        tl_fiber_schedule(woken);
        tl_os_wait(&timers.changes, changes, next_look - now);
        was_idle = is_idle;
    }
}

/* False if the thread cannot be started. */
static bool add_timer(waiter *w, double seconds)
{
    w->deadline = tl_os_monotonic() + seconds;
    tl_lock(&timers);
    if (!timers.has_thread)
        timers.has_thread = !tl_os_thread_start((tl_os_thread_options){.run = keep_time}, NULL);
    const bool added = timers.has_thread, is_sooner = added && w->deadline < timers.next_look;
    if (added) settle(w, ++timers.count);
    if (is_sooner) timers.next_look = w->deadline;
    timers.changes += is_sooner;
    tl_unlock(&timers);
    if (is_sooner) tl_os_wake_all(&timers.changes);
    return added;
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
    tl_lock(&timers);
    if (w.place) remove_timer(&w);
    tl_unlock(&timers);
    return true;
}

void tl_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    static tl_os_once once = TL_OS_ONCE_INIT;
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    tl_os_call_once(&once, prepare_for_forks);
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
