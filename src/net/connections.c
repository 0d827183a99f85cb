/* The connections of one network thread, and the watch on their sockets.
 *
 * libcurl searches its cache of connections for each request, puts all requests to an HTTP/2 server
 * on one connection, and cannot be told to drop one. So each few transfers to an origin form a
 * *group*, which has a cache of its own: a few HTTP/1.1 connections, or one for HTTP/2. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "net/transport.h"
#include "platform/file.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/process.h"

enum { GROUP_TRANSFERS = 8, IDLE_SECONDS = 15 };

/* The value of an entry in `origins`. */
typedef struct origin {
    tl_list open_groups; /* Those that take another transfer. The last is used first. */
    int group_count;
} origin;

typedef struct tl_connection_group {
    tl_link open_link, idle_link;
    tl_entry *origin;
    CURLSH *cache;
    int transfers;
    bool is_retired; /* It takes no more transfers, and is closed when its last one ends. */
    double idle_since;
    int spare_count;
    CURL *spare[GROUP_TRANSFERS];
} group;

/* ---- Sockets ---- */

/* libcurl stops watching a connection after each reply, and starts again for the next request. The
 * poller is told of that only if something happens in between, which spares two system calls. */
typedef struct tl_socket {
    uint8_t wanted, watched; /* By libcurl, and by the poller. */
    bool is_connection;      /* Then libcurl has us close it. It has other descriptors too. */
} tl_socket;

/* Of all threads. A forked child counts those that it inherits, since they stay open. */
static _Atomic int64_t connection_count;

int64_t tl_affordable_connections(void)
{
    return tl_max(tl_os_descriptor_limit() / 4, 1);
}

/* NULL when memory runs out. */
static tl_socket *socket_at(tl_connections *self, int fd)
{
    if ((size_t)fd < self->socket_capacity) return &self->sockets[fd];
    const size_t capacity = 2 * (size_t)fd + 64;
    tl_socket *more = realloc(self->sockets, capacity * sizeof *more);
    if (!more) return NULL;
    memset(more + self->socket_capacity, 0, (capacity - self->socket_capacity) * sizeof *more);
    self->sockets = more;
    self->socket_capacity = capacity;
    return &more[fd];
}

/* If the poller refuses a socket, its transfer stalls and is tried again. */
static void update_watch(tl_connections *self, int fd)
{
    tl_socket *s = &self->sockets[fd];
    s->watched = tl_os_poller_watch(&self->poller, fd, s->watched, s->wanted) ? 0 : s->wanted;
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *unused)
{
    tl_socket *s = socket_at(arg, fd);
    if (!s) return 0;
    s->wanted =
        (what & CURL_POLL_IN ? TL_OS_READABLE : 0) | (what & CURL_POLL_OUT ? TL_OS_WRITABLE : 0);
    if (s->wanted || !s->is_connection) update_watch(arg, fd);
    return 0;
}

static int on_open(void *arg, curl_socket_t fd, curlsocktype purpose)
{
    tl_socket *s = socket_at(arg, fd);
    if (!s || tl_os_close_on_exec(fd)) return CURL_SOCKOPT_ERROR;
    *s = (tl_socket){.is_connection = true};
    connection_count++;
    return CURL_SOCKOPT_OK;
}

/* A forked child may hold the socket open, so closing it would not end the watch. */
static int on_close(void *arg, curl_socket_t fd)
{
    tl_socket *s = socket_at(arg, fd);
    if (s) {
        connection_count -= s->is_connection;
        *s = (tl_socket){.watched = s->watched};
        update_watch(arg, fd);
    }
    return tl_os_close(fd) != 0;
}

void tl_connections_serve(tl_connections *self, tl_os_watch ready)
{
    if (!self->sockets[ready.fd].wanted) {
        update_watch(self, ready.fd);
        return;
    }
    const int events = (ready.seen & ~TL_OS_WRITABLE ? CURL_CSELECT_IN : 0) |
                       (ready.seen & TL_OS_WRITABLE ? CURL_CSELECT_OUT : 0);
    tl_curl.multi_socket_action(self->multi, ready.fd, events, &(int){0});
}

static int on_timer(CURLM *multi, long milliseconds, void *arg)
{
    tl_connections *self = arg;
    self->timer = milliseconds < 0 ? INFINITY
                  : milliseconds   ? tl_os_monotonic() + 1e-3 * (double)milliseconds
                                   : 0;
    return 0;
}

int tl_connections_open(tl_connections *self)
{
    *self = (tl_connections){.timer = INFINITY};
    const int cause = tl_os_poller_open(&self->poller);
    if (cause) return cause;
    self->multi = tl_curl.multi_init();
    if (!self->multi) {
        tl_os_poller_close(&self->poller);
        return ENOMEM;
    }
    tl_curl.multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    tl_curl.multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
    tl_curl.multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    tl_curl.multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
    tl_curl.multi_setopt(self->multi, CURLMOPT_MAXCONNECTS, GROUP_TRANSFERS + 1L); /* A cache's. */
    return 0;
}

void tl_connections_close(tl_connections *self)
{
    tl_curl.multi_cleanup(self->multi);
    tl_os_poller_close(&self->poller);
}

/* ---- Groups ---- */

static tl_list *open_groups_beside(const group *g)
{
    return &((origin *)g->origin->value)->open_groups;
}

static void forget_if_unused(tl_connections *self, tl_entry *entry)
{
    if (entry->value && ((origin *)entry->value)->group_count) return;
    tl_table_detach(&self->origins, entry);
    free(entry->value);
    free(entry);
}

/* The group has no transfers, and is in no list. */
static void close_group(tl_connections *self, group *g)
{
    while (g->spare_count) tl_curl.easy_cleanup(g->spare[--g->spare_count]);
    tl_curl.share_cleanup(g->cache);
    ((origin *)g->origin->value)->group_count--;
    forget_if_unused(self, g->origin);
    free(g);
}

static void close_idle_group(tl_connections *self, group *g)
{
    tl_list_remove(&self->idle_groups, &g->idle_link);
    tl_list_remove(open_groups_beside(g), &g->open_link);
    close_group(self, g);
}

void tl_connections_expire(tl_connections *self, double now)
{
    if (!self->idle_groups.first) return;
    const int64_t most = tl_affordable_connections();
    while (self->idle_groups.first) {
        group *oldest = TL_CONTAINER_OF(self->idle_groups.first, group, idle_link);
        if (now - oldest->idle_since < IDLE_SECONDS && connection_count <= most) break;
        close_idle_group(self, oldest);
    }
}

/* Adds an idle group. */
static bool add_group(tl_connections *self, const char *url, size_t length)
{
    tl_connections_expire(self, tl_os_monotonic());
    tl_entry *entry = tl_table_insert(&self->origins, url, length);
    if (!entry) return false;
    if (!entry->value) entry->value = calloc(1, sizeof(origin));
    group *g = entry->value ? calloc(1, sizeof *g) : NULL;
    if (!g) {
        forget_if_unused(self, entry);
        return false;
    }
    ((origin *)entry->value)->group_count++;
    g->origin = entry;
    g->cache = tl_curl.share_init();
    if (!g->cache || tl_curl.share_setopt(g->cache, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT)) {
        close_group(self, g);
        return false;
    }
    tl_list_append(open_groups_beside(g), &g->open_link);
    tl_list_append(&self->idle_groups, &g->idle_link);
    return true;
}

static group *open_group_for(const tl_connections *self, const char *url, size_t length)
{
    const tl_entry *entry = tl_table_find(&self->origins, url, length);
    tl_link *link = entry ? ((origin *)entry->value)->open_groups.last : NULL;
    return link ? TL_CONTAINER_OF(link, group, open_link) : NULL;
}

bool tl_connections_attach(tl_connections *self, tl_transfer *t)
{
    const char *url = t->request->url;
    const size_t length = tl_origin_length(url);
    group *g = open_group_for(self, url, length);
    if (!g && add_group(self, url, length)) g = open_group_for(self, url, length);
    if (!g) return false;
    t->group = g;
    if (!g->transfers++) tl_list_remove(&self->idle_groups, &g->idle_link);
    if (g->transfers == GROUP_TRANSFERS) tl_list_remove(open_groups_beside(g), &g->open_link);

    const bool is_new = !g->spare_count;
    CURL *easy = t->easy = is_new ? tl_curl.easy_init() : g->spare[--g->spare_count];
    if (!easy) return false;
    if (is_new) tl_curl.easy_setopt(easy, CURLOPT_SHARE, g->cache); /* It outlasts a reset. */
    tl_curl.easy_setopt(easy, CURLOPT_MAXAGE_CONN, (long)IDLE_SECONDS);
    tl_curl.easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_open);
    tl_curl.easy_setopt(easy, CURLOPT_SOCKOPTDATA, self);
    tl_curl.easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close);
    tl_curl.easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, self);
    return tl_transfer_configure(t) && !tl_curl.multi_add_handle(self->multi, easy);
}

/* What silenced one connection, such as a NAT that forgot it, may have met the idle ones too. */
static void close_idle_groups_beside(tl_connections *self, const group *stalled)
{
    for (tl_link *link = open_groups_beside(stalled)->first, *next; link; link = next) {
        next = link->next;
        group *g = TL_CONTAINER_OF(link, group, open_link);
        if (!g->transfers) close_idle_group(self, g);
    }
}

void tl_connections_detach(tl_connections *self, tl_transfer *t)
{
    group *g = t->group;
    if (!g) return;
    if (t->easy) {
        tl_transfer_count_sendings(t);
        tl_curl.multi_remove_handle(self->multi, t->easy);
        tl_curl.easy_reset(t->easy);
        g->spare[g->spare_count++] = t->easy;
    }
    if (!g->is_retired && g->transfers < GROUP_TRANSFERS)
        tl_list_remove(open_groups_beside(g), &g->open_link);
    g->transfers--;
    if (t->outcome == TL_STALLED) {
        g->is_retired = true;
        close_idle_groups_beside(self, g);
    }
    if (!g->is_retired) tl_list_append(open_groups_beside(g), &g->open_link);
    if (g->transfers) return;
    if (g->is_retired) {
        close_group(self, g);
    } else {
        g->idle_since = tl_os_monotonic();
        tl_list_append(&self->idle_groups, &g->idle_link);
    }
}
