/* Single attempts at requests, all of which one thread drives. Private to net/. */
#ifndef TL_NET_TRANSPORT_H
#define TL_NET_TRANSPORT_H

#include "net/http.h"
#include "net/libraries.h"
#include "util/log.h"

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
    tl_client *client;
    tl_request *request;
    struct curl_slist *headers;
    double connect_seconds, stall_seconds;
    bool is_redirected; /* A server chose the URL. */

    /* Results. */
    tl_outcome outcome;
    int times_sent; /* libcurl repeats a request unasked when a reused connection closes. */
    /* Only the closing of the connection ended the reply's body, so a cut would not show. */
    bool is_unframed;
    char cause[CURL_ERROR_SIZE];

    /* The transport's. */
    struct tl_transfer *next, **link; /* The second points to it while it is active. */
    struct tl_round *round;
    CURL *easy;
    double started, heard, ended;
    int64_t uploaded;
    bool is_http1, has_all_headers, in_body, cut_short;
    int64_t skip, expected, limit; /* Bytes of the body: to drop, to come (or -1), and at most. */
    bool cut_at_limit;
} tl_transfer;

/* Runs a list of transfers, linked by `next`, and waits until each has an outcome. */
tl_code tl_transport_run(tl_transfer *first, tl_error *err);

/* ---- Describing attempts without their secrets (request_log.c) ---- */

/* Why no reply came. */
const char *tl_transfer_cause(const tl_transfer *t);

/* Call the next two only if their level is on. At the level debug: an attempt that has an outcome.
 */
void tl_log_write_attempt(const tl_transfer *t);

/* At the level info: what follows from that outcome, after `pause` seconds. */
void tl_log_write_retry(const tl_transfer *t, const char *decision, int attempts, double pause);

/* ---- One transfer and libcurl (transfer.c), on the transport's thread ---- */

bool tl_transfer_configure(tl_transfer *t);
void tl_transfer_conclude(tl_transfer *t, CURLcode code);

#endif
