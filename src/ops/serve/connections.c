/* The server's thread, and its limits on connections, time and memory.
 *
 * libevent 2.1 neither counts connections nor says when one ends before its first request. So each
 * is kept here by a reference to its bufferevent, which has no callbacks once libevent is done.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/serve/http.h"
#include "ops/serve/libevent.h"
#include "platform/checked.h"
#include "platform/file.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/pipe.h"
#include "platform/socket.h"
#include "platform/thread.h"
#include "util/ref.h"

/* docs/reference/serving.md states these. */
enum { MOST_CONNECTIONS = 256, MOST_MADE_AT_ONCE = 32, MOST_HEAD_BYTES = 16384, TOKEN_BYTES = 16 };
#define MOST_UNSENT_BYTES (256 * TL_MIB)
static const double PATIENCE_SECONDS = 30, PATIENCE_WHEN_FULL = 1;
static const struct timeval TICK = {.tv_usec = 100000};

typedef struct connection {
    struct connection *next;
    struct bufferevent *socket;
    double since; /* When it began, was last asked or answered, or last took part of a reply. */
    /* While a value is waited for. `made` is NULL until its turn has come. */
    struct evhttp_request *request;
    char *key;
    tl_future *made;
    /* Of the last reply. */
    int64_t held;
    size_t unsent;
} connection;

struct tl_http_server {
    tl_refs refs; /* Futures that may still write to `wake` hold one each. */
    int wake[2];
    atomic_bool is_stopping;
    unsigned epoch;
    tl_os_thread thread;
    tl_content content;
    const char *root;
    tl_private_fd port;
    /* The thread's own. */
    struct event_base *base;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct event *on_wake, *on_tick;
    connection *connections;
    int connection_count, making;
};

static void release(tl_http_server *s)
{
    if (!tl_unref(&s->refs)) return;
    tl_os_close(s->wake[0]);
    tl_os_close(s->wake[1]);
    free(s);
}

/* A pipe that is full has woken the thread already. */
static void wake(const tl_http_server *s)
{
    tl_os_write_all(s->wake[1], "", 1, TL_OS_AT_POSITION);
}

static void note_done(tl_future *future, void *server)
{
    wake(server);
    release(server);
}

static size_t unsent_of(const connection *c)
{
    return tl_event.evbuffer_get_length(tl_event.bufferevent_get_output(c->socket));
}

static bool has_ended(const connection *c)
{
    bufferevent_event_cb callback;
    tl_event.bufferevent_getcb(c->socket, NULL, NULL, &callback, NULL);
    return !callback;
}

static void drop(const connection *c)
{
    tl_event.bufferevent_trigger_event(c->socket, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
}

/* Answers the request with what was made, or else gives up on it. */
static void end_request(tl_http_server *s, connection *c)
{
    if (c->made && tl_future_wait(c->made, 0)) {
        c->held = tl_request_finish(c->request, c->made);
    } else {
        if (c->made) tl_future_cancel(c->made);
        tl_request_refuse(c->request, HTTP_SERVUNAVAIL, "The request was given up");
    }
    s->making -= c->made != NULL;
    tl_future_release(c->made);
    free(c->key);
    *c = (connection){.next = c->next,
                      .socket = c->socket,
                      .since = tl_os_monotonic(),
                      .held = c->held,
                      .unsent = unsent_of(c)};
}

static void forget_ended(tl_http_server *s)
{
    for (connection **link = &s->connections, *c; (c = *link);) {
        if (!has_ended(c)) {
            link = &c->next;
            continue;
        }
        if (c->request) end_request(s, c);
        *link = c->next;
        s->connection_count--;
        tl_event.bufferevent_decref(c->socket);
        free(c);
    }
}

/* Drops those who have been slowest to take their replies. */
static void bound_unsent(tl_http_server *s)
{
    for (;;) {
        const connection *slowest = NULL;
        int64_t total = 0;
        for (const connection *c = s->connections; c; c = c->next) {
            if (!c->held || has_ended(c) || !unsent_of(c)) continue;
            total += c->held;
            if (!slowest || c->since < slowest->since) slowest = c;
        }
        if (!slowest || total <= MOST_UNSENT_BYTES || total == slowest->held) return;
        drop(slowest);
    }
}

/* Answers what is done, and starts what has waited longest. */
static void advance(tl_http_server *s)
{
    for (connection *c = s->connections; c; c = c->next)
        if (c->made && tl_future_wait(c->made, 0)) end_request(s, c);
    bound_unsent(s);
    while (s->making < MOST_MADE_AT_ONCE) {
        connection *first = NULL;
        for (connection *c = s->connections; c; c = c->next)
            if (c->request && !c->made && (!first || c->since <= first->since)) first = c;
        if (!first) return;
        first->made = s->content.make(s->content.arg, first->key);
        s->making++;
        tl_ref(&s->refs);
        /* Without the notice, the next tick finds it done. */
        if (tl_future_notify(first->made, note_done, s, NULL)) tl_unref(&s->refs);
    }
}

static void on_wake(evutil_socket_t fd, short what, void *server)
{
    tl_http_server *s = server;
    char bytes[256];
    tl_os_read(fd, bytes, sizeof bytes, TL_OS_AT_POSITION, &(int64_t){0});
    if (s->is_stopping)
        tl_event.event_base_loopbreak(s->base);
    else
        advance(s);
}

static void keep_ticking(const tl_http_server *s)
{
    if (!tl_event.event_pending(s->on_tick, EV_TIMEOUT, NULL))
        tl_event.event_add(s->on_tick, &TICK);
}

/* A viewer that has moved on closes the connections of the chunks that it no longer wants. */
static void check_on(tl_http_server *s, connection *c, double now, double patience)
{
    if (c->request) {
        if (now - c->since > PATIENCE_WHEN_FULL &&
            tl_os_peer_has_left(tl_event.bufferevent_getfd(c->socket)))
            end_request(s, c);
        return;
    }
    if (unsent_of(c) < c->unsent) c->since = now;
    c->unsent = unsent_of(c);
    if (now - c->since > patience) drop(c);
}

static void on_tick(evutil_socket_t fd, short what, void *server)
{
    tl_http_server *s = server;
    forget_ended(s);
    const double now = tl_os_monotonic(), patience = s->connection_count < MOST_CONNECTIONS
                                                         ? PATIENCE_SECONDS
                                                         : PATIENCE_WHEN_FULL;
    for (connection *c = s->connections; c; c = c->next) check_on(s, c, now, patience);
    advance(s);
    forget_ended(s);
    if (s->connection_count < MOST_CONNECTIONS) tl_event.evconnlistener_enable(s->listener);
    if (s->connections) keep_ticking(s);
}

static _Thread_local tl_http_server *own_server;

/* Descriptors or memory have run out. The callback's argument is libevent's own. */
static void on_failed_accept(struct evconnlistener *listener, void *unused)
{
    tl_event.evconnlistener_disable(listener);
    keep_ticking(own_server);
}

/* With NULL, libevent makes a bufferevent itself, and on_request refuses what comes through it. */
static struct bufferevent *on_accept(struct event_base *base, void *server)
{
    tl_http_server *s = server;
    forget_ended(s);
    connection *c = calloc(1, sizeof *c);
    if (!c || !(c->socket = tl_event.bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE))) {
        free(c);
        return NULL;
    }
    tl_event.bufferevent_incref(c->socket);
    /* Requests that are sent ahead of their turn wait in the system's buffers, not in ours. */
    tl_event.bufferevent_setwatermark(c->socket, EV_READ, 0, (size_t)2 * MOST_HEAD_BYTES);
    tl_event.bufferevent_set_max_single_write(c->socket, (size_t)TL_MIB);
    c->since = tl_os_monotonic();
    c->next = s->connections;
    s->connections = c;
    if (++s->connection_count >= MOST_CONNECTIONS) tl_event.evconnlistener_disable(s->listener);
    keep_ticking(s);
    return c->socket;
}

static void on_request(struct evhttp_request *request, void *server)
{
    tl_http_server *s = server;
    const struct bufferevent *socket =
        tl_event.evhttp_connection_get_bufferevent(tl_event.evhttp_request_get_connection(request));
    connection *c = s->connections;
    while (c && c->socket != socket) c = c->next;
    if (!c) {
        tl_request_refuse(request, HTTP_SERVUNAVAIL, "Out of memory");
        return;
    }
    c->since = tl_os_monotonic();
    c->key = tl_request_route(request, s->root, s->content);
    c->unsent = unsent_of(c);
    c->held = (int64_t)c->unsent;
    if (c->key) c->request = request;
    advance(s);
}

static void *run(void *server)
{
    own_server = server;
    tl_event.event_base_dispatch(own_server->base);
    return NULL;
}

static void shut(tl_http_server *s)
{
    for (connection *c = s->connections; c; c = c->next)
        if (c->request) end_request(s, c);
    if (s->http) tl_event.evhttp_free(s->http);
    forget_ended(s);
    if (s->on_wake) tl_event.event_free(s->on_wake);
    if (s->on_tick) tl_event.event_free(s->on_tick);
    if (s->base) tl_event.event_base_free(s->base);
    tl_private_close(&s->port);
    release(s);
}

static tl_code take_port(tl_http_server *s, int *port, tl_error *err)
{
    int fd;
    const int cause = tl_os_listen_locally(port, &fd);
    if (cause == EADDRINUSE) return tl_fail(err, TL_ALREADY_EXISTS, "Port %d is in use", *port);
    if (cause) return tl_fail_os(err, cause, "Cannot listen on port %d", *port);
    tl_private_adopt(&s->port, fd);
    return TL_OK;
}

/* libevent ends the process if it finds no descriptors for a new base, of which it takes three. */
static tl_code check_descriptors(tl_error *err)
{
    int ends[2][2], made = 0, cause = 0;
    while (made < 2 && !(cause = tl_os_pipe(ends[made], false))) made++;
    for (int i = 0; i < 2 * made; i++) tl_os_close(ends[i / 2][i % 2]);
    return cause ? tl_fail_os(err, cause, "Cannot start the server") : TL_OK;
}

static bool connect_events(tl_http_server *s)
{
    if (!(s->base = tl_event.event_base_new()) || !(s->http = tl_event.evhttp_new(s->base)) ||
        !(s->on_tick = tl_event.event_new(s->base, -1, 0, on_tick, s)) ||
        !(s->on_wake = tl_event.event_new(s->base, s->wake[0], EV_READ | EV_PERSIST, on_wake, s)) ||
        tl_event.event_add(s->on_wake, NULL) ||
        !(s->listener = tl_event.evconnlistener_new(s->base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0,
                                                    s->port.fd)))
        return false;
    if (!tl_event.evhttp_bind_listener(s->http, s->listener)) {
        tl_event.evconnlistener_free(s->listener);
        return false;
    }
    tl_event.evconnlistener_set_error_cb(s->listener, on_failed_accept);
    tl_event.evhttp_set_bevcb(s->http, on_accept, s);
    tl_event.evhttp_set_gencb(s->http, on_request, s);
    tl_event.evhttp_set_max_headers_size(s->http, MOST_HEAD_BYTES);
    tl_event.evhttp_set_max_body_size(s->http, 0);
    tl_event.evhttp_set_allowed_methods(s->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD |
                                                     EVHTTP_REQ_OPTIONS | EVHTTP_REQ_PUT |
                                                     EVHTTP_REQ_POST | EVHTTP_REQ_DELETE);
    return true;
}

static tl_code choose_root(tl_http_server *s, tl_arena *arena, const char *name, tl_error *err)
{
    unsigned char token[TOKEN_BYTES];
    char digits[2 * TOKEN_BYTES + 1];
    const int cause = tl_os_secret(token, sizeof token);
    if (cause) return tl_fail_os(err, cause, "Cannot make the server's token");
    for (size_t i = 0; i < TOKEN_BYTES; i++) snprintf(digits + 2 * i, 3, "%02x", token[i]);
    s->root = tl_arena_printf(arena, "/%s/%s/", digits, name);
    return TL_OK;
}

static tl_code begin(tl_http_server *s, int port, const char *name, tl_arena *arena,
                     const char **url, tl_error *err)
{
    TL_TRY(choose_root(s, arena, name, err));
    TL_TRY(take_port(s, &port, err));
    *url = tl_arena_printf(arena, "http://127.0.0.1:%d%s", port, s->root);
    TL_TRY(tl_arena_check(arena, check_descriptors(err), err));
    if (!connect_events(s)) return tl_no_memory(err);
    const int cause = tl_os_thread_start((tl_os_thread_options){.run = run, .arg = s}, &s->thread);
    return cause ? tl_fail_os(err, cause, "Cannot start the server's thread") : TL_OK;
}

tl_code tl_http_server_start(tl_content content, int port, const char *name, tl_arena *arena,
                             const char **url, tl_http_server **out, tl_error *err)
{
    *out = NULL;
    TL_TRY(tl_libevent_load(err));
    tl_http_server *s = malloc(sizeof *s);
    if (!s) return tl_no_memory(err);
    *s =
        (tl_http_server){.refs = 1, .epoch = tl_process_epoch(), .content = content, .port.fd = -1};
    const int cause = tl_os_pipe(s->wake, false);
    if (cause) {
        free(s);
        return tl_fail_os(err, cause, "Cannot start the server");
    }
    const tl_code rc = begin(s, port, name, arena, url, err);
    if (rc)
        shut(s);
    else
        *out = s;
    return rc;
}

/* A child shares the parent's sockets and their poller, so it must not touch them. */
void tl_http_server_stop(tl_http_server *s)
{
    if (!s || s->epoch != tl_process_epoch()) return;
    s->is_stopping = true;
    wake(s);
    tl_os_thread_join(s->thread);
    shut(s);
}
