/* Describes attempts at requests for the log. Only what is known to hold no secret is shown. */
#include <inttypes.h>
#include <stdio.h>

#include "net/transport.h"
#include "platform/bytes.h"

typedef struct description {
    char text[800];
    size_t length;
} description;

static void add(description *d, const char *text, size_t length)
{
    const size_t room = sizeof d->text - 1 - d->length;
    if (length > room) length = room;
    memcpy(d->text + d->length, text, length);
    d->length += length;
    d->text[d->length] = 0;
}

static void put(description *d, const char *text)
{
    add(d, text, strlen(text));
}

/* Even the name of an unknown parameter may be a token. */
static void add_query(description *d, const char *query)
{
    const char *const *known = TL_NAMES("comp=", "delete=", "delimiter=", "list-type=", "name=",
                                        "partNumber=", "prefix=", "uploads=", "versioning=");
    const char *separator = "?";
    bool has_hidden = false;
    for (size_t length; *query == '?' || *query == '&'; query += length) {
        length = strcspn(++query, "&#;?");
        const char *const *name = known;
        while (*name && !tl_starts_with(query, *name)) name++;
        has_hidden |= !*name;
        if (!*name) continue;
        put(d, separator);
        add(d, query, length);
        separator = "&";
    }
    if (!has_hidden && !*query) return;
    put(d, separator);
    put(d, "...");
}

/* A path that a server chose may be signed, and that of a credentials service may be the key. */
static void add_url(description *d, const tl_transfer *t)
{
    const tl_request *request = t->request;
    const char *url = request->url, *path = url + tl_origin_length(url);
    const char *host = strchr(url, '/') + 2, *at = tl_find_last(host, '@', (size_t)(path - host));
    add(d, url, (size_t)(host - url));
    if (at) host = at + 1;
    add(d, host, (size_t)(path - host));
    if (t->is_redirected || request->is_confidential) {
        put(d, "/...");
        return;
    }
    const size_t length = strcspn(path, "?#");
    add(d, path, length);
    add_query(d, path + length);
}

/* libcurl quotes the whole URL of a proxy that it cannot use, password and all. */
const char *tl_transfer_cause(const tl_transfer *t)
{
    if (t->outcome == TL_TOO_LONG) return "The reply is too long";
    if (!strchr(t->cause, '@')) return t->cause;
    return strstr(t->cause, "proxy") ? "The proxy's URL is invalid" : "The URL is invalid";
}

/* A server's own words may quote the credentials that it refused. */
static void add_outcome(description *d, const tl_transfer *t)
{
    if (t->outcome != TL_REPLIED) {
        put(d, tl_transfer_cause(t));
        return;
    }
    const tl_reply *reply = &t->request->reply;
    char status[32];
    snprintf(status, sizeof status, "HTTP %d", reply->status);
    put(d, status);
    if (reply->status < 300) return;
    const tl_complaint complaint = tl_reply_complaint(reply);
    if (tl_name_index(TL_NAMES("AccessDenied", "AuthenticationFailed", "BadDigest",
                               "ConditionalRequestConflict", "ExpiredToken", "InternalError",
                               "InvalidAccessKeyId", "NoSuchBucket", "PermanentRedirect",
                               "RequestTimeTooSkewed", "RequestTimeout", "ServerBusy",
                               "SignatureDoesNotMatch", "SlowDown"),
                      complaint.code) < 0)
        return;
    put(d, " ");
    put(d, complaint.code);
}

static description describe(const tl_transfer *t)
{
    const tl_request *request = t->request;
    const char *range = tl_headers_get(&request->headers, "range");
    description d = {0};
    put(&d, request->method ? request->method : "GET");
    put(&d, " ");
    add_url(&d, t);
    if (range) {
        const size_t first = strcspn(range, ",");
        put(&d, " ");
        add(&d, range, first);
        if (range[first]) put(&d, ",...");
    }
    put(&d, ": ");
    add_outcome(&d, t);
    return d;
}

void tl_log_write_attempt(const tl_transfer *t)
{
    tl_log_debug("%s (sent %" PRId64 " B, received %" PRId64 " B, %.0f ms)", describe(t).text,
                 t->uploaded, t->request->reply.size,
                 t->ended > 0 ? 1000 * (t->ended - t->started) : 0);
}

void tl_log_write_retry(const tl_transfer *t, const char *decision, int attempts, double pause)
{
    if (pause > 0)
        tl_log_info("%s after attempt %d, in %.0f ms: %s", decision, attempts, 1000 * pause,
                    describe(t).text);
    else
        tl_log_info("%s after attempt %d: %s", decision, attempts, describe(t).text);
}
