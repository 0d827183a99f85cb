/* The thread that drives libcurl's multi interface, and decides how many requests are in flight. */
#include "net/transport.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/file.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/pipe.h"
#include "platform/process.h"
#include "platform/thread.h"

enum { SHARED_LIMIT = 256, FIRST_WINDOW = 64, SMALL_BACKLOG = 5, SPARE_HANDLES = 64 };
static const double CHECK_SECONDS = 0.1;

/* The transfers of one call. */
typedef struct tl_round {
    _Atomic uint32_t pending;
    const tl_work *work; /* The transport watches it, so that hundreds of waiters need not. */
} tl_round;

static bool is_cancelled(const tl_transfer *t)
{
    return t->round->work && t->round->work->cancelled;
}

typedef struct transport {
    unsigned epoch;
    int doorbell[2];
    struct transport *inherited; /* The parent's, whose connections must be left alone. */
    tl_transfer *inbox;          /* Under the lock. Newest first. */

    /* The thread's own. */
    CURLM *multi;
    tl_semaphore shared;
    tl_transfer *waiting, **waiting_end, *active;
    double timer, checked;
    tl_os_watch *watched, *ready; /* The doorbell comes first. */
    size_t watched_count, watched_capacity, ready_capacity;
    int spare_count;
    CURL *spare[SPARE_HANDLES];
} transport;

static transport *_Atomic current;

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *unused)
{
    transport *self = arg;
    size_t at = 0;
    while (at < self->watched_count && self->watched[at].fd != fd) at++;
    if (what == CURL_POLL_REMOVE) {
        if (at < self->watched_count) self->watched[at] = self->watched[--self->watched_count];
        return 0;
    }
    if (at == self->watched_capacity) {
        tl_os_watch *more = realloc(self->watched, (2 * at + 64) * sizeof *more);
        if (!more) return 0; /* The transfer then stalls, and is tried again. */
        self->watched = more;
        self->watched_capacity = 2 * at + 64;
    }
    self->watched_count += at == self->watched_count;
    self->watched[at] =
        (tl_os_watch){.fd = fd,
                      .wanted = (short)((what & CURL_POLL_IN ? TL_OS_READABLE : 0) |
                                        (what & CURL_POLL_OUT ? TL_OS_WRITABLE : 0))};
    return 0;
}

static int on_timer(CURLM *multi, long milliseconds, void *arg)
{
    ((transport *)arg)->timer =
        milliseconds < 0 ? INFINITY : tl_os_monotonic() + 1e-3 * (double)milliseconds;
    return 0;
}

static tl_semaphore *semaphore_of(transport *self, tl_client *client)
{
    const bool own = client->concurrency && client->concurrency->limit;
    tl_semaphore *semaphore = own ? client->concurrency : &self->shared;
    if (semaphore->epoch != self->epoch) semaphore->used = 0;
    if (client->epoch != self->epoch) client->in_flight = 0;
    semaphore->epoch = client->epoch = self->epoch;
    if (client->window == 0) client->window = own ? (double)semaphore->limit : FIRST_WINDOW;
    return semaphore;
}

/* As in TCP: the window doubles with each round trip until the server pushes back. It then halves,
 * once for all requests that were in flight, and grows slowly. */
static void adapt(tl_client *client, const tl_transfer *t, int64_t limit)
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

/* The caller may free the transfer, and its client, from here on. */
static void hand_back(tl_transfer *t)
{
    _Atomic uint32_t *pending = &t->round->pending;
    if (--*pending == 0) tl_os_wake_all(pending);
}

static void stop(tl_transfer *t, tl_outcome outcome, const char *cause)
{
    t->outcome = outcome;
    snprintf(t->cause, sizeof t->cause, "%s", cause);
}

static void retire(transport *self, tl_transfer *t)
{
    *t->link = t->next;
    if (t->next) t->next->link = t->link;
    tl_semaphore *semaphore = semaphore_of(self, t->client);
    semaphore->used--;
    t->client->in_flight--;
    if (tl_log_is_on(TL_LOG_DEBUG)) t->ended = tl_os_monotonic();
    adapt(t->client, t, semaphore->limit);
    if (t->easy) {
        tl_curl.multi_remove_handle(self->multi, t->easy);
        tl_curl.easy_reset(t->easy);
        if (self->spare_count < SPARE_HANDLES)
            self->spare[self->spare_count++] = t->easy;
        else
            tl_curl.easy_cleanup(t->easy);
    }
    hand_back(t);
}

static void start(transport *self, tl_transfer *t)
{
    semaphore_of(self, t->client)->used++;
    t->client->in_flight++;
    t->next = self->active;
    if (t->next) t->next->link = &t->next;
    t->link = &self->active;
    self->active = t;
    t->started = t->heard = tl_os_monotonic();
    t->easy = self->spare_count ? self->spare[--self->spare_count] : tl_curl.easy_init();
    if (t->easy && tl_transfer_configure(t) && !tl_curl.multi_add_handle(self->multi, t->easy))
        return;
    stop(t, TL_HOPELESS, "libcurl refused the request; it must be version 7.80 or later");
    retire(self, t);
}

static void admit(transport *self)
{
    tl_lock(&current);
    tl_transfer *newest = self->inbox;
    self->inbox = NULL;
    tl_unlock(&current);
    for (tl_transfer *t; (t = newest);) {
        newest = t->next;
        t->next = *self->waiting_end;
        *self->waiting_end = t;
    }
    tl_transfer **link = &self->waiting;
    for (tl_transfer *t; (t = *link);) {
        const tl_semaphore *semaphore = semaphore_of(self, t->client);
        if (is_cancelled(t)) {
            *link = t->next;
            hand_back(t);
        } else if (semaphore->used < semaphore->limit &&
                   (double)t->client->in_flight < t->client->window) {
            *link = t->next;
            start(self, t);
        } else {
            link = &t->next;
        }
    }
    self->waiting_end = link;
}

static void drop_hopeless(transport *self, double now)
{
    self->checked = now;
    for (tl_transfer *t = self->active, *next; t; t = next) {
        next = t->next;
        if (is_cancelled(t))
            stop(t, TL_HOPELESS, "Cancelled");
        else if (now - t->heard > t->stall_seconds + (t->times_sent ? 0 : t->connect_seconds))
            stop(t, TL_STALLED, "The server stalled");
        else
            continue;
        retire(self, t);
    }
}

static void collect(transport *self)
{
    int left;
    for (const CURLMsg *message; (message = tl_curl.multi_info_read(self->multi, &left));) {
        char *owner;
        tl_curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
        tl_transfer_conclude((tl_transfer *)owner, message->data.result);
        retire(self, (tl_transfer *)owner);
    }
}

/* Works on a copy of the watch list, which libcurl changes as it goes. Returns the copy's length.
 */
static size_t await_sockets(transport *self)
{
    if (self->ready_capacity < self->watched_capacity) {
        tl_os_watch *more = realloc(self->ready, self->watched_capacity * sizeof *more);
        if (more) self->ready = more;
        if (more) self->ready_capacity = self->watched_capacity;
    }
    const size_t count =
        (size_t)tl_min((int64_t)self->watched_count, (int64_t)self->ready_capacity);
    if (count) memcpy(self->ready, self->watched, count * sizeof *self->ready);
    const double seconds = fmin(self->timer - tl_os_monotonic(),
                                self->active || self->waiting || !count ? CHECK_SECONDS : 3600);
    return tl_os_poll(self->ready, count, (int)ceil(1e3 * fmax(seconds, 0))) ? count : 0;
}

static void *drive(void *arg)
{
    transport *self = arg;
    for (int running;;) {
        const size_t count = await_sockets(self);
        char rings[64];
        if (count && self->ready[0].seen &&
            tl_os_read(self->doorbell[0], rings, sizeof rings, TL_OS_AT_POSITION, &(int64_t){0}))
            continue;
        tl_libraries_enter();
        for (size_t i = 1; i < count; i++) {
            const short events = self->ready[i].seen;
            if (!events) continue;
            tl_curl.multi_socket_action(self->multi, self->ready[i].fd,
                                        (events & ~TL_OS_WRITABLE ? CURL_CSELECT_IN : 0) |
                                            (events & TL_OS_WRITABLE ? CURL_CSELECT_OUT : 0),
                                        &running);
            collect(self);
        }
        admit(self);
        const double now = tl_os_monotonic();
        if (now >= self->timer) {
            self->timer = now + CHECK_SECONDS; /* In case libcurl finds it early and sets none. */
            if (!self->active) self->timer = INFINITY;
            tl_curl.multi_socket_action(self->multi, CURL_SOCKET_TIMEOUT, 0, &running);
        }
        collect(self);
        if (now - self->checked >= CHECK_SECONDS) drop_hopeless(self, now);
        admit(self);
        tl_libraries_leave();
    }
    return NULL;
}

/* Each connection is a descriptor, and most of those must be left to the application. */
static int64_t affordable_connections(void)
{
    return tl_max(tl_min(tl_os_descriptor_limit() / 4, SHARED_LIMIT), 1);
}

/* Returns 0 or an errno value. */
static int launch(transport *self)
{
    self->epoch = tl_process_epoch();
    self->shared.limit = affordable_connections();
    self->waiting_end = &self->waiting;
    self->timer = INFINITY;
    int cause = tl_os_pipe(self->doorbell, false);
    if (cause) return cause;
    on_socket(NULL, self->doorbell[0], CURL_POLL_IN, self, NULL);
    self->multi = tl_curl.multi_init();
    cause = ENOMEM;
    if (self->multi && self->watched) {
        tl_curl.multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
        tl_curl.multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
        tl_curl.multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, on_timer);
        tl_curl.multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
        tl_curl.multi_setopt(self->multi, CURLMOPT_MAXCONNECTS, (long)self->shared.limit + 16);
        /* The thread takes no signal, so SIGPIPE goes to nobody. */
        cause = tl_os_thread_start((tl_os_thread_options){.run = drive, .arg = self}, NULL);
        if (!cause) return 0;
    }
    tl_curl.multi_cleanup(self->multi);
    free(self->watched);
    tl_os_close(self->doorbell[0]);
    tl_os_close(self->doorbell[1]);
    return cause;
}

/* The lock is only ever held inside the libraries' bracket, so no child inherits it. */
static int ensure_running(void)
{
    static tl_os_mutex launching = TL_OS_MUTEX_INIT;
    if (current && current->epoch == tl_process_epoch()) return 0;
    int cause = 0;
    tl_libraries_enter();
    tl_os_mutex_lock(&launching);
    if (!current || current->epoch != tl_process_epoch()) {
        transport *fresh = calloc(1, sizeof *fresh);
        if (fresh) fresh->inherited = current;
        cause = fresh ? launch(fresh) : ENOMEM;
        if (cause)
            free(fresh);
        else
            current = fresh;
    }
    tl_os_mutex_unlock(&launching);
    tl_libraries_leave();
    return cause;
}

tl_code tl_transport_run(tl_transfer *first, tl_error *err)
{
    const int cause = ensure_running();
    if (cause) return tl_fail_os(err, cause, "Cannot start the network thread");
    transport *self = current;
    tl_round round = {0, tl_work_current()};
    tl_lock(&current);
    const bool rung = self->inbox;
    for (tl_transfer *t; (t = first);) {
        first = t->next;
        round.pending++;
        t->round = &round;
        t->next = self->inbox;
        self->inbox = t;
    }
    tl_unlock(&current);
    if (!rung) tl_os_write_all(self->doorbell[1], "", 1, TL_OS_AT_POSITION);
    tl_blocking_begin();
    for (uint32_t pending; (pending = round.pending);) tl_os_wait(&round.pending, pending, -1);
    tl_blocking_end();
    return tl_work_check(err);
}
