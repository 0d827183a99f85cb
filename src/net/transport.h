/* Single attempts at requests, and the threads that drive them. Private to net/.
 *
 * A transfer waits for its turn (admission.c), goes to a network thread (network_thread.c), and is
 * given a connection there (connections.c). libcurl then sends it (transfer.c). */
#ifndef TL_NET_TRANSPORT_H
#define TL_NET_TRANSPORT_H

#include "net/http.h"
#include "net/libraries.h"
#include "platform/poller.h"
#include "util/log.h"
#include "util/table.h"

typedef enum tl_outcome {
    TL_REPLIED,
    TL_UNREACHABLE,   /* Refused, or no such host. Nothing was sent. */
    TL_NO_CONNECTION, /* Connecting took too long. Nothing was sent. */
    TL_BROKEN,
    TL_STALLED,
    TL_TOO_LONG, /* The body, for the limit on a chunk. */
    TL_HOPELESS  /* Another try would fare no better. */
} tl_outcome;

typedef struct tl_transfer {
    /* Set by the caller. */
    tl_exchange *exchange;
    tl_request *request;
    struct curl_slist *headers;
    double connect_seconds, stall_seconds;
    bool is_redirected; /* A server chose the URL. */

    /* Results, which are the caller's once `has_ended` is true. */
    atomic_bool has_ended;
    tl_outcome outcome;
    int times_sent; /* libcurl repeats a request unasked when a reused connection closes. */
    /* Only the closing of the connection ended the reply's body, so a cut would not show. */
    bool is_unframed;
    char cause[CURL_ERROR_SIZE];

    /* The transport's. */
    tl_link link; /* In its client's queue, and then in one list or another of its thread. */
    struct tl_network_thread *thread;
    struct tl_connection_group *group;
    CURL *easy;
    double started, progressed_at, ended;
    int64_t expected_bytes; /* To be sent and received, as guessed beforehand. */
    int64_t uploaded;
    bool has_progressed;     /* Since the last check for stalls. */
    bool announces_sendings; /* This libcurl calls back each time that it sends the request. */
    bool is_http1, has_all_headers, in_body, cut_short;
    int64_t skip, expected, limit; /* Bytes of the body: to drop, to come (or -1), and at most. */
    bool cut_at_limit;
} tl_transfer;

static inline tl_transfer *tl_transfer_of(tl_link *link)
{
    return TL_CONTAINER_OF(link, tl_transfer, link);
}

static inline bool tl_transfer_is_cancelled(const tl_transfer *t)
{
    return t->exchange->is_abandoned || (t->exchange->work && t->exchange->work->cancelled);
}

/* ---- Connections (connections.c), each used by one thread ---- */

typedef struct tl_connections {
    CURLM *multi;
    tl_os_poller poller;
    double timer;              /* When libcurl wants to be called, whatever the sockets do. */
    struct tl_socket *sockets; /* By descriptor. */
    size_t socket_capacity;
    tl_table origins;
    tl_list idle_groups; /* The one that has been idle longest is first. */
} tl_connections;

/* Returns 0 or an errno value. */
int tl_connections_open(tl_connections *connections);
void tl_connections_close(tl_connections *connections); /* Only before the first transfer. */

/* Hands the transfer to libcurl. Detach it even if that fails. */
bool tl_connections_attach(tl_connections *connections, tl_transfer *t);
void tl_connections_detach(tl_connections *connections, tl_transfer *t);

/* Lets libcurl work on a socket that is ready. */
void tl_connections_serve(tl_connections *connections, tl_os_watch ready);

/* Closes those that have been idle for long, or that take too many descriptors. */
void tl_connections_expire(tl_connections *connections, double now);

/* How many the process may keep. Most descriptors must be left to the application. */
int64_t tl_affordable_connections(void);

/* ---- Network threads (network_thread.c) ---- */

typedef struct tl_network_thread {
    /* Admission's. */
    tl_inbox inbox;
    _Atomic int64_t load; /* The expected bytes of its transfers. */
    atomic_bool is_asleep;

    /* The thread's own. */
    tl_connections connections;
    tl_list active, ended;
    double checked_at;
} tl_network_thread;

/* Call it inside the libraries' bracket. The thread never ends. Returns 0 or an errno value. */
int tl_network_thread_start(tl_network_thread **out);

/* ---- Admission (admission.c) ---- */

/* Returns at once. When the transfer has an outcome, its exchange's `ended` grows. */
tl_code tl_transport_start(tl_transfer *t, tl_error *err);

/* For a network thread: gives its ended transfers back to their callers, and takes those that it
 * has been assigned. If there are none and it `may_sleep`, the next one interrupts its poller. */
tl_list tl_transport_trade(tl_network_thread *thread, bool may_sleep);

/* Gives back the cancelled transfers that wait for the same limit as the active one. */
void tl_transport_drop_cancelled(const tl_transfer *active, double now);

/* ---- One transfer and libcurl (transfer.c), on a network thread ---- */

bool tl_transfer_configure(tl_transfer *t);
void tl_transfer_conclude(tl_transfer *t, CURLcode code);

/* Gives it an outcome other than a reply. */
void tl_transfer_fail(tl_transfer *t, tl_outcome outcome, const char *cause);

/* Brings `times_sent` up to date. */
void tl_transfer_count_sendings(tl_transfer *t);

/* ---- Describing attempts without their secrets (request_log.c) ---- */

/* Why no reply came. */
const char *tl_transfer_cause(const tl_transfer *t);

/* Call the next two only if their level is on. At the level debug: an attempt that has an outcome.
 */
void tl_log_write_attempt(const tl_transfer *t);

/* At the level info: what follows from that outcome, after `pause` seconds. */
void tl_log_write_retry(const tl_transfer *t, const char *decision, int attempts, double pause);

#endif
