/* Decides how many transfers are in flight, and which network thread drives each.
 *
 * A transfer waits in its client's queue until both the client's window and the concurrency limit
 * have room. The end of one transfer admits the next, and no caller is woken for that. */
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

/* Its lock also guards all limits, and the transport's members of all clients. */
static struct {
    unsigned epoch;
    tl_request_limit shared;
    int thread_count;
    bool needs_thread;
    tl_network_thread *threads[MAX_THREADS];
} transport;

/* Transfers that are to start, or have ended. One thread at a time deals with all of them. */
static tl_inbox changes;
static tl_combiner combiner;
static atomic_bool has_threads;

static void enter_child(void)
{
    changes.newest = NULL;
    combiner.calls = 0;
    has_threads = false;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    tl_os_at_fork(enter_child);
}

/* A forked child has none of the threads, and leaves their connections to its parent. */
static void lock_transport(void)
{
    tl_lock(&transport);
    if (transport.epoch == tl_process_epoch()) return;
    transport.epoch = tl_process_epoch();
    transport.thread_count = 0;
}

static tl_request_limit *limit_of(tl_client *client)
{
    const bool is_own = client->concurrency && client->concurrency->setting.limit;
    tl_request_limit *limit = is_own ? client->concurrency : &transport.shared;
    if (limit->epoch != transport.epoch)
        *limit = (tl_request_limit){.setting = limit->setting, .epoch = transport.epoch};
    if (client->epoch != transport.epoch) {
        client->epoch = transport.epoch;
        client->in_flight = 0;
        client->queue = (tl_list){0};
    }
    if (client->window == 0) {
        client->window = is_own ? (double)limit->setting.limit : FIRST_WINDOW;
        client->usual_bytes = FIRST_GUESS_BYTES;
    }
    return limit;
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

/* The size of a whole object is not known before it comes. */
static int64_t expected_bytes(const tl_client *client, const tl_request *request)
{
    if (!request->wants_part) return tl_request_body_size(request);
    return tl_headers_get(&request->headers, "range") ? request->part_size : client->usual_bytes;
}

/* Threads are filled in order, so that a light load keeps to few of them and their connections. */
static int choose_thread(void)
{
    int lightest = 0;
    for (int i = 0; i < transport.thread_count; i++) {
        if (transport.threads[i]->load < THREAD_LOAD) return i;
        if (transport.threads[i]->load < transport.threads[lightest]->load) lightest = i;
    }
    transport.needs_thread = true;
    return lightest;
}

/* Returns a bit for each thread that must be woken. Clients take turns. */
static unsigned admit(tl_request_limit *limit)
{
    unsigned sleepers = 0;
    for (tl_link *link = limit->clients.first; link && limit->in_flight < limit->setting.limit;) {
        tl_client *client = TL_CONTAINER_OF(link, tl_client, link);
        link = link->next;
        if ((double)client->in_flight >= client->window) continue;
        tl_transfer *t = tl_transfer_of(tl_list_pop(&client->queue));
        tl_list_remove(&limit->clients, &client->link);
        if (client->queue.first) tl_list_append(&limit->clients, &client->link);
        if (client->queue.first && !link) link = &client->link;
        client->in_flight++;
        limit->in_flight++;

        const int chosen = choose_thread();
        tl_network_thread *thread = transport.threads[chosen];
        t->expected_bytes = expected_bytes(client, t->request);
        thread->load += REQUEST_LOAD + t->expected_bytes;
        t->thread = thread;
        tl_inbox_post(&thread->inbox, &t->link);
        if (thread->is_asleep && atomic_exchange(&thread->is_asleep, false))
            sleepers |= 1u << chosen;
    }
    return sleepers;
}

/* Returns 0 or an errno value. The mutex is held only inside the libraries' bracket, so no child
 * inherits it. */
static int add_thread(int count)
{
    static tl_os_mutex starting = TL_OS_MUTEX_INIT;
    tl_network_thread *thread = NULL;
    tl_libraries_enter();
    tl_os_mutex_lock(&starting);
    lock_transport();
    const bool is_due = transport.thread_count == count;
    tl_unlock(&transport);
    const int cause = is_due ? tl_network_thread_start(&thread) : 0;
    if (thread) {
        const int64_t shared = tl_min(tl_affordable_connections(), SHARED_LIMIT);
        lock_transport();
        transport.shared.setting.limit = shared;
        transport.threads[transport.thread_count++] = thread;
        has_threads = true;
        tl_unlock(&transport);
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

/* What is left to do for the thread that has served, while another may serve already. */
typedef struct aftermath {
    unsigned sleepers;
    tl_list ended;
    int thread_count;
    bool needs_thread;
} aftermath;

static void count_ended(const tl_transfer *t, tl_request_limit *limit)
{
    tl_client *client = t->exchange->client;
    client->in_flight--;
    limit->in_flight--;
    t->thread->load -= REQUEST_LOAD + t->expected_bytes;
    if (t->request->wants_part && t->request->reply.status == 200)
        client->usual_bytes += (t->request->reply.size - client->usual_bytes) / 4;
    adapt_window(client, t, limit->setting.limit);
}

static void serve(void *arg)
{
    aftermath *after = arg;
    tl_list changed = tl_inbox_take(&changes);
    if (!changed.first) return;
    lock_transport();
    for (tl_link *link; (link = tl_list_pop(&changed));) {
        const tl_transfer *t = tl_transfer_of(link);
        tl_client *client = t->exchange->client;
        tl_request_limit *limit = limit_of(client);
        if (t->thread)
            count_ended(t, limit);
        else if (!client->queue.first)
            tl_list_append(&limit->clients, &client->link);
        tl_list_append(t->thread ? &after->ended : &client->queue, link);
        after->sleepers |= admit(limit);
    }
    after->thread_count = transport.thread_count;
    after->needs_thread |= transport.needs_thread;
    transport.needs_thread = false;
    tl_unlock(&transport);
}

static void process_changes(void)
{
    aftermath after = {0};
    tl_combine(&combiner, serve, &after);
    for (int i = 0; after.sleepers >> i; i++)
        if (after.sleepers >> i & 1)
            tl_os_poller_interrupt(&transport.threads[i]->connections.poller);
    give_back(&after.ended);
    /* If that fails, the others carry the load. */
    if (after.needs_thread &&
        after.thread_count < tl_min(tl_min(tl_pool_cores(), tl_budget_threads() / 4), MAX_THREADS))
        add_thread(after.thread_count);
}

tl_code tl_transport_start(tl_transfer *t, tl_error *err)
{
    const int cause = has_threads ? 0 : add_thread(0);
    if (cause) return tl_fail_os(err, cause, "Cannot start the network thread");
    t->thread = NULL;
    tl_inbox_post(&changes, &t->link);
    process_changes();
    return TL_OK;
}

tl_list tl_transport_trade(tl_network_thread *thread, bool may_sleep)
{
    thread->is_asleep = false;
    if (thread->ended.first) {
        for (tl_link *link; (link = tl_list_pop(&thread->ended));) tl_inbox_post(&changes, link);
        process_changes();
    }
    thread->is_asleep = may_sleep && !thread->inbox.newest;
    const tl_list assigned = tl_inbox_take(&thread->inbox);
    if (assigned.first) thread->is_asleep = false;
    return assigned;
}

static void take_cancelled(tl_client *client, tl_list *cancelled)
{
    for (tl_link *link = client->queue.first, *next; link; link = next) {
        next = link->next;
        if (!tl_transfer_is_cancelled(tl_transfer_of(link))) continue;
        tl_transfer_fail(tl_transfer_of(link), TL_HOPELESS, "Cancelled");
        tl_list_remove(&client->queue, link);
        tl_list_append(cancelled, link);
    }
}

/* A limit that has a queue has an active transfer too, so every queue is reached. */
void tl_transport_drop_cancelled(const tl_transfer *active, double now)
{
    tl_list cancelled = {0};
    lock_transport();
    tl_request_limit *limit = limit_of(active->exchange->client);
    const bool is_due = now - limit->swept_at >= SWEEP_SECONDS;
    if (is_due) limit->swept_at = now;
    for (tl_link *link = limit->clients.first, *next; link && is_due; link = next) {
        next = link->next;
        tl_client *client = TL_CONTAINER_OF(link, tl_client, link);
        take_cancelled(client, &cancelled);
        if (!client->queue.first) tl_list_remove(&limit->clients, link);
    }
    tl_unlock(&transport);
    give_back(&cancelled);
}
