/* Decides how many transfers are in flight, and which network thread drives each.
 *
 * A transfer waits in its client's queue until the client's window has room, and the concurrency
 * limit a permit. The end of one transfer admits the next, and no caller is woken for that.
 *
 * That takes only the client's lock, since permits are counted atomically. The limit's lock is for
 * moving permits between clients: one that has less than its share and finds none free lists its
 * next transfer there as a candidate. Code that frees a permit then looks for candidates, and code
 * that lists one then looks for permits. So one sees the other. */
#include <math.h>

#include "memory/budget.h"
#include "net/transport.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"
#include "runtime/wait.h"

enum { SHARED_LIMIT = 256, FIRST_WINDOW = 64, SMALL_BACKLOG = 5, MAX_THREADS = 16 };

/* A thread moves about 1 GB/s, and a request to a cloud takes 20 ms or more, so this much in flight
 * keeps one busy. The bytes that a request counts for, however small it is, cost as much as it. */
#define THREAD_LOAD (16 * TL_MIB)
#define REQUEST_LOAD (32 * TL_KIB)
#define FIRST_GUESS_BYTES TL_MIB
static const double SWEEP_SECONDS = 0.05;

static struct {
    tl_request_limit shared;
    atomic_int thread_count;
    tl_network_thread *threads[MAX_THREADS];
} transport;

/* A forked child has none of the threads, and leaves their connections to its parent. */
static void enter_child(void)
{
    transport.thread_count = 0;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

/* What is left to do once a client's lock has been released. */
typedef struct aftermath {
    tl_transfer *candidate;
    tl_list ended;
    unsigned sleepers; /* A bit for each thread that must be woken. */
    bool needs_thread;
} aftermath;

/* ---- Network threads ---- */

/* The size of a whole object is not known before it comes. */
static int64_t expected_bytes(const tl_client *client, const tl_request *request)
{
    if (!request->wants_part) return tl_request_body_size(request);
    return tl_headers_get(&request->headers, "range") ? request->part_size : client->usual_bytes;
}

/* Threads are filled in order, so that a light load keeps to few of them and their connections. */
static int choose_thread(aftermath *after)
{
    int lightest = 0;
    for (int i = 0, count = transport.thread_count; i < count; i++) {
        if (transport.threads[i]->load < THREAD_LOAD) return i;
        if (transport.threads[i]->load < transport.threads[lightest]->load) lightest = i;
    }
    after->needs_thread = true;
    return lightest;
}

static void dispatch(tl_transfer *t, aftermath *after)
{
    const int chosen = choose_thread(after);
    tl_network_thread *thread = transport.threads[chosen];
    t->expected_bytes = expected_bytes(t->exchange->client, t->request);
    thread->load += REQUEST_LOAD + t->expected_bytes;
    t->thread = thread;
    tl_inbox_post(&thread->inbox, &t->link);
    if (thread->is_asleep && atomic_exchange(&thread->is_asleep, false))
        after->sleepers |= 1u << chosen;
}

/* Returns 0 or an errno value. The mutex is held only inside the libraries' bracket, so no child
 * inherits it. */
static int add_thread(int count)
{
    static tl_os_mutex starting = TL_OS_MUTEX_INIT;
    tl_network_thread *thread = NULL;
    tl_libraries_enter();
    tl_os_mutex_lock(&starting);
    const int cause = transport.thread_count == count ? tl_network_thread_start(&thread) : 0;
    if (thread) {
        if (!count)
            transport.shared.setting.limit = tl_min(tl_affordable_connections(), SHARED_LIMIT);
        transport.threads[count] = thread;
        transport.thread_count = count + 1;
    }
    tl_os_mutex_unlock(&starting);
    tl_libraries_leave();
    return cause;
}

/* A caller may free its transfer once that has ended, and its exchange once all are counted. */
static void give_back(tl_list *transfers)
{
    while (transfers->first) {
        _Atomic uint32_t *counts[TL_OS_MOST_READY];
        int count = 0;
        for (; count < TL_OS_MOST_READY && transfers->first; count++) {
            tl_transfer *t = tl_transfer_of(tl_list_pop(transfers));
            counts[count] = &t->exchange->ended;
            t->has_ended = true;
            ++*counts[count];
        }
        tl_wake_each(counts, count);
    }
}

static void conclude(aftermath *after)
{
    for (int i = 0; after->sleepers >> i; i++)
        if (after->sleepers >> i & 1)
            tl_os_poller_interrupt(&transport.threads[i]->connections.poller);
    give_back(&after->ended);
    if (!after->needs_thread) return;
    const int count = transport.thread_count;
    /* If that fails, the others carry the load. */
    if (count < tl_min(tl_min(tl_pool_cores(), tl_budget_threads() / 4), MAX_THREADS))
        add_thread(count);
}

/* ---- A client's queue, under its lock ---- */

static tl_request_limit *limit_of(const tl_client *client)
{
    const bool is_own = client->concurrency && client->concurrency->setting.limit;
    return is_own ? client->concurrency : &transport.shared;
}

static bool take_permit(tl_request_limit *limit)
{
    for (int64_t taken = limit->in_flight; taken < limit->setting.limit;)
        if (atomic_compare_exchange_weak(&limit->in_flight, &taken, taken + 1)) return true;
    return false;
}

static bool is_below_share(const tl_client *client, const tl_request_limit *limit)
{
    const int contenders = limit->backlogged + !client->is_backlogged;
    return !client->in_flight || client->in_flight < limit->setting.limit / contenders;
}

static void admit(tl_client *client, aftermath *after)
{
    tl_request_limit *limit = limit_of(client);
    while (client->queue.first && !client->has_candidate &&
           (double)client->in_flight < client->window) {
        const bool has_permit = !limit->waiting && take_permit(limit);
        if (!has_permit && !is_below_share(client, limit)) break;
        tl_transfer *t = tl_transfer_of(tl_list_pop(&client->queue));
        client->in_flight++;
        client->has_candidate = !has_permit;
        if (has_permit)
            dispatch(t, after);
        else
            after->candidate = t;
    }
    const bool is_backlogged = client->queue.first || client->has_candidate;
    if (is_backlogged != client->is_backlogged) limit->backlogged += is_backlogged ? 1 : -1;
    client->is_backlogged = is_backlogged;
}

/* As in TCP: the window doubles with each round trip until the server pushes back. It then halves,
 * once for all requests that were in flight, and grows slowly. */
static void adapt_window(tl_client *client, const tl_transfer *t, int64_t limit)
{
    const int status = t->request->reply.status;
    if (status == 429 || status == 503 || t->outcome == TL_NO_CONNECTION ||
        t->outcome == TL_STALLED) {
        if (t->started < client->slowed_at) return;
        client->window = fmax(client->window / 2, 1);
        client->slowed_at = tl_os_monotonic();
    } else if (t->outcome == TL_REPLIED) {
        /* Python's http.server cannot push back. Connections beyond its backlog are dropped without
         * a word, and each then waits seconds for TCP to try again. */
        const char *server = tl_reply_header(&t->request->reply, "server");
        if (server && tl_starts_with(server, "SimpleHTTP/")) limit = tl_min(limit, SMALL_BACKLOG);
        const double step = client->slowed_at > 0 ? fmin(4 / client->window, 1) : 1;
        client->window = fmin(client->window + step, (double)limit);
    }
}

static void count_ended(const tl_transfer *t)
{
    tl_client *client = t->exchange->client;
    tl_request_limit *limit = limit_of(client);
    client->in_flight--;
    limit->in_flight--;
    t->thread->load -= REQUEST_LOAD + t->expected_bytes;
    if (t->request->wants_part && t->request->reply.status == 200)
        client->usual_bytes += (t->request->reply.size - client->usual_bytes) / 4;
    adapt_window(client, t, limit->setting.limit);
}

static void cancel(tl_transfer *t, aftermath *after)
{
    tl_transfer_fail(t, TL_HOPELESS, "Cancelled");
    tl_list_append(&after->ended, &t->link);
}

static void drop_cancelled(tl_client *client, aftermath *after)
{
    for (tl_link *link = client->queue.first, *next; link; link = next) {
        next = link->next;
        if (!tl_transfer_is_cancelled(tl_transfer_of(link))) continue;
        tl_list_remove(&client->queue, link);
        cancel(tl_transfer_of(link), after);
    }
}

/* ---- Turns between clients. The caller has a transfer that keeps the limit alive. ---- */

/* Lists the aftermath's candidate, and gives the free permits to those whose turn it is. */
static void serve_candidates(tl_request_limit *limit, aftermath *after)
{
    while (after->candidate || (limit->waiting && limit->in_flight < limit->setting.limit)) {
        tl_lock(limit);
        if (after->candidate) tl_list_append(&limit->candidates, &after->candidate->link);
        if (after->candidate) limit->waiting++;
        after->candidate = NULL;
        tl_link *next =
            limit->waiting && take_permit(limit) ? tl_list_pop(&limit->candidates) : NULL;
        if (next) limit->waiting--;
        tl_unlock(limit);
        if (!next) return;

        tl_client *client = tl_transfer_of(next)->exchange->client;
        tl_lock(client);
        client->has_candidate = false;
        dispatch(tl_transfer_of(next), after);
        admit(client, after);
        tl_unlock(client);
    }
}

/* Reaches the clients that have a queue and nothing in flight. They keep their order. */
static void sweep_candidates(tl_request_limit *limit, aftermath *after)
{
    tl_lock(limit);
    tl_list candidates = limit->candidates;
    limit->candidates = (tl_list){0};
    limit->waiting = 0;
    tl_unlock(limit);
    for (tl_link *link; (link = tl_list_pop(&candidates));) {
        tl_transfer *t = tl_transfer_of(link);
        tl_client *client = t->exchange->client;
        tl_lock(client);
        drop_cancelled(client, after);
        if (tl_transfer_is_cancelled(t)) {
            cancel(t, after);
            client->has_candidate = false;
            client->in_flight--;
            admit(client, after);
        } else {
            after->candidate = t;
        }
        tl_unlock(client);
        serve_candidates(limit, after);
    }
}

/* ---- Starting and ending ---- */

/* A forked child has none of its parent's transfers. */
static void refresh(tl_client *client)
{
    const unsigned epoch = tl_process_epoch();
    if (client->epoch == epoch) return;
    tl_request_limit *limit = limit_of(client);
    tl_lock(limit);
    if (limit->epoch != epoch) {
        limit->in_flight = 0;
        limit->backlogged = 0;
        limit->waiting = 0;
        limit->candidates = (tl_list){0};
        limit->epoch = epoch;
    }
    if (client->epoch != epoch) {
        client->arrivals.newest = NULL;
        client->combiner.calls = 0;
        client->in_flight = 0;
        client->queue = (tl_list){0};
        client->is_backlogged = client->has_candidate = false;
        client->epoch = epoch;
    }
    tl_unlock(limit);
}

typedef struct arrival {
    tl_client *client;
    aftermath after;
} arrival;

static void enqueue_arrivals(void *arg)
{
    arrival *a = arg;
    tl_client *client = a->client;
    tl_request_limit *limit = limit_of(client);
    tl_list arrivals = tl_inbox_take(&client->arrivals);
    if (!arrivals.first) return;
    tl_lock(client);
    if (client->window == 0) {
        client->window = limit == &transport.shared ? FIRST_WINDOW : (double)limit->setting.limit;
        client->usual_bytes = FIRST_GUESS_BYTES;
    }
    for (tl_link *link; (link = tl_list_pop(&arrivals));) tl_list_append(&client->queue, link);
    admit(client, &a->after);
    tl_unlock(client);
    serve_candidates(limit, &a->after);
}

/* Callers do not line up for the client's lock: they combine. */
tl_code tl_transport_start(tl_transfer *t, tl_error *err)
{
    const int cause = transport.thread_count ? 0 : add_thread(0);
    if (cause) return tl_fail_os(err, cause, "Cannot start the network thread");
    arrival a = {.client = t->exchange->client};
    refresh(a.client);
    tl_inbox_post(&a.client->arrivals, &t->link);
    tl_combine(&a.client->combiner, enqueue_arrivals, &a);
    conclude(&a.after);
    return TL_OK;
}

/* Takes the first transfers of the list, as long as they have one client. */
static void retire_run(tl_list *ended, aftermath *after)
{
    tl_client *client = tl_transfer_of(ended->first)->exchange->client;
    tl_lock(client);
    while (ended->first && tl_transfer_of(ended->first)->exchange->client == client) {
        tl_link *link = tl_list_pop(ended);
        count_ended(tl_transfer_of(link));
        tl_list_append(&after->ended, link);
    }
    admit(client, after);
    tl_unlock(client);
    serve_candidates(limit_of(client), after);
}

tl_list tl_transport_trade(tl_network_thread *thread, bool may_sleep)
{
    aftermath after = {0};
    thread->is_asleep = false;
    while (thread->ended.first) retire_run(&thread->ended, &after);
    conclude(&after);
    thread->is_asleep = may_sleep && !thread->inbox.newest;
    const tl_list assigned = tl_inbox_take(&thread->inbox);
    if (assigned.first) thread->is_asleep = false;
    return assigned;
}

/* A client that has a queue has an active transfer or a candidate, and a limit that has candidates
 * has an active transfer. So every queue is reached. */
void tl_transport_drop_cancelled(const tl_transfer *active, double now)
{
    aftermath after = {0};
    tl_client *client = active->exchange->client;
    tl_request_limit *limit = limit_of(client);
    tl_lock(client);
    if (now - client->swept_at >= SWEEP_SECONDS) {
        client->swept_at = now;
        drop_cancelled(client, &after);
        admit(client, &after);
    }
    tl_unlock(client);
    serve_candidates(limit, &after);
    if (limit->waiting && now - limit->swept_at >= SWEEP_SECONDS) {
        limit->swept_at = now;
        sweep_candidates(limit, &after);
    }
    conclude(&after);
}
