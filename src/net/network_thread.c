/* The event loop of a network thread. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "net/transport.h"
#include "platform/os.h"
#include "platform/thread.h"

/* The thread looks for cancellations and stalls, so that thousands of waiters need not. */
static const double CHECK_SECONDS = 0.1, IDLE_CHECK_SECONDS = 1;

static void end(tl_network_thread *self, tl_transfer *t)
{
    if (tl_log_is_on(TL_LOG_DEBUG)) t->ended = tl_os_monotonic();
    tl_connections_detach(&self->connections, t);
    tl_list_remove(&self->active, &t->link);
    tl_list_append(&self->ended, &t->link);
}

static void begin(tl_network_thread *self, tl_transfer *t, double now)
{
    tl_list_append(&self->active, &t->link);
    t->started = t->progressed_at = now;
    if (tl_transfer_is_cancelled(t))
        tl_transfer_fail(t, TL_HOPELESS, "Cancelled");
    else if (!tl_connections_attach(&self->connections, t))
        tl_transfer_fail(t, TL_HOPELESS, "libcurl refused the request, or memory ran out");
    if (t->outcome) end(self, t);
}

static void end_finished(tl_network_thread *self)
{
    int left;
    for (const CURLMsg *m; (m = tl_curl.multi_info_read(self->connections.multi, &left));) {
        char *owner;
        tl_curl.easy_getinfo(m->easy_handle, CURLINFO_PRIVATE, &owner);
        tl_transfer_conclude((tl_transfer *)owner, m->data.result);
        end(self, (tl_transfer *)owner);
    }
}

static bool has_stalled(tl_transfer *t, double now)
{
    if (t->has_progressed) t->progressed_at = now;
    t->has_progressed = false;
    if (now - t->progressed_at <= t->stall_seconds) return false;
    tl_transfer_count_sendings(t);
    return t->times_sent || now - t->progressed_at > t->stall_seconds + t->connect_seconds;
}

static void end_hopeless(tl_network_thread *self, double now)
{
    const tl_client *swept = NULL;
    for (tl_link *link = self->active.first, *next; link; link = next) {
        next = link->next;
        tl_transfer *t = tl_transfer_of(link);
        if (t->exchange->client != swept) tl_transport_drop_cancelled(t, now);
        swept = t->exchange->client;
        if (tl_transfer_is_cancelled(t))
            tl_transfer_fail(t, TL_HOPELESS, "Cancelled");
        else if (has_stalled(t, now))
            tl_transfer_fail(t, TL_STALLED, "The server stalled");
        else
            continue;
        end(self, t);
    }
}

static void work(tl_network_thread *self, tl_list assigned, const tl_os_watch *ready, int count)
{
    tl_connections *connections = &self->connections;
    for (int i = 0; i < count; i++) {
        tl_connections_serve(connections, ready[i]);
        end_finished(self);
    }
    double now = tl_os_monotonic();
    for (tl_link *link; (link = tl_list_pop(&assigned));) begin(self, tl_transfer_of(link), now);
    if (now >= connections->timer) {
        /* In case libcurl finds it early and sets none. */
        connections->timer = self->active.first ? now + CHECK_SECONDS : INFINITY;
        tl_curl.multi_socket_action(connections->multi, CURL_SOCKET_TIMEOUT, 0, &(int){0});
        end_finished(self);
    }
    if (now - self->checked_at < CHECK_SECONDS) return;
    self->checked_at = now;
    end_hopeless(self, now);
    tl_connections_expire(connections, now);
}

/* In milliseconds, or -1 for no limit. */
static int longest_wait(const tl_network_thread *self)
{
    if (!self->active.first && !self->connections.idle_groups.first) return -1;
    const double seconds = fmin(self->connections.timer - tl_os_monotonic(),
                                self->active.first ? CHECK_SECONDS : IDLE_CHECK_SECONDS);
    return (int)ceil(1e3 * fmax(seconds, 0));
}

static void *run(void *arg)
{
    tl_network_thread *self = arg;
    for (tl_os_watch ready[TL_OS_MOST_READY];;) {
        const int wait = longest_wait(self);
        const tl_list assigned = tl_transport_trade(self, wait != 0);
        const int count =
            tl_os_poller_wait(&self->connections.poller, ready, assigned.first ? 0 : wait);
        tl_libraries_enter();
        work(self, assigned, ready, count);
        tl_libraries_leave();
    }
    return NULL;
}

int tl_network_thread_start(tl_network_thread **out)
{
    tl_network_thread *self = calloc(1, sizeof *self);
    int cause = self ? tl_connections_open(&self->connections) : ENOMEM;
    if (!cause) {
        /* The thread takes no signal, so SIGPIPE goes to nobody. */
        cause = tl_os_thread_start((tl_os_thread_options){.run = run, .arg = self}, NULL);
        if (cause) tl_connections_close(&self->connections);
    }
    if (cause) free(self);
    *out = cause ? NULL : self;
    return cause;
}
