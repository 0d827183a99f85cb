/* Checks who is asking and for what, and words the replies. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "ops/serve/http.h"
#include "ops/serve/libevent.h"
#include "platform/checked.h"

static void add_header(struct evhttp_request *request, const char *name, const char *value)
{
    tl_event.evhttp_add_header(tl_event.evhttp_request_get_output_headers(request), name, value);
}

static const char *header_of(struct evhttp_request *request, const char *name)
{
    return tl_event.evhttp_find_header(tl_event.evhttp_request_get_input_headers(request), name);
}

static void release_owner(const void *data, size_t size, void *future)
{
    tl_future_release(future);
}

static int attach(struct evhttp_request *request, tl_body body, tl_future *owner)
{
    struct evbuffer *output = tl_event.evhttp_request_get_output_buffer(request);
    if (!owner) return tl_event.evbuffer_add(output, body.data, (size_t)body.size);
    const int failed = tl_event.evbuffer_add_reference(output, body.data, (size_t)body.size,
                                                       release_owner, tl_future_retain(owner));
    if (failed) tl_future_release(owner);
    return failed;
}

/* The body is copied, unless a future owns it. */
static void reply(struct evhttp_request *request, int status, const char *type, tl_body body,
                  tl_future *owner)
{
    if (body.size && tl_event.evhttp_request_get_command(request) != EVHTTP_REQ_HEAD &&
        attach(request, body, owner)) {
        status = HTTP_SERVUNAVAIL;
        body.size = 0;
    }
    char length[24];
    snprintf(length, sizeof length, "%" PRId64, body.size);
    add_header(request, "Content-Length", length);
    add_header(request, "Content-Type", type);
    add_header(request, "X-Content-Type-Options", "nosniff");
    add_header(request, "Cache-Control", "no-store");
    tl_event.evhttp_send_reply(request, status, NULL, NULL);
}

void tl_request_refuse(struct evhttp_request *request, int status, const char *why)
{
    reply(request, status, "text/plain; charset=utf-8", (tl_body){why, (int64_t)strlen(why)}, NULL);
}

/* Returns -1 if there are no digits. A number that is too large is the largest. */
static int64_t take_number(const char **at)
{
    int64_t number = -1;
    for (; **at >= '0' && **at <= '9'; ++*at)
        number = tl_add_saturated(tl_mul_saturated(tl_max(number, 0), 10), **at - '0');
    return number;
}

int tl_apply_range(const char *header, tl_body *body)
{
    static const char unit[] = "bytes=";
    if (!header || strncasecmp(header, unit, strlen(unit)) != 0) return 200;
    const char *at = header + strlen(unit);
    const int64_t first = take_number(&at);
    if (*at++ != '-') return 200;
    const int64_t last = take_number(&at);
    if (*at || (last < 0 ? first < 0 : last < first)) return 200;
    const int64_t start = first < 0 ? tl_max(body->size - last, 0) : first,
                  end = first < 0 || last < 0 || last >= body->size ? body->size : last + 1;
    if (start >= end) return 416;
    *body = (tl_body){body->data + start, end - start};
    return 206;
}

static void reply_with_value(struct evhttp_request *request, const char *type, tl_body whole,
                             tl_future *owner)
{
    tl_body part = whole;
    const int status = tl_apply_range(header_of(request, "Range"), &part);
    const int64_t start = status == 206 ? part.data - whole.data : 0;
    char range[80];
    if (status == 416)
        snprintf(range, sizeof range, "bytes */%" PRId64, whole.size);
    else
        snprintf(range, sizeof range, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, start,
                 start + part.size - 1, whole.size);
    if (status != 200) add_header(request, "Content-Range", range);
    add_header(request, "Accept-Ranges", "bytes");
    reply(request, status, type, status == 416 ? (tl_body){0} : part, owner);
}

/* No failure is a 404, which clients would take for a chunk of the fill value. */
int64_t tl_request_finish(struct evhttp_request *request, tl_future *made)
{
    tl_error err;
    if (tl_future_result(made, &err)) {
        tl_request_refuse(request, HTTP_INTERNAL, err.message);
        return 0;
    }
    const tl_body body = *(const tl_body *)tl_future_value(made);
    reply_with_value(request, "application/octet-stream", body, made);
    return body.size;
}

/* Any other name is that of a site which has had it resolve to this machine. The port is not
 * checked, since a tunnel may change it. */
static bool names_this_machine(const char *host)
{
    return host && (tl_streq(host, "127.0.0.1") || tl_streq(host, "[::1]") ||
                    strcasecmp(host, "localhost") == 0);
}

/* What follows `root`, whose last slash may be left out, or NULL. The time that it takes does not
 * tell how much of the token was right. */
static const char *below(const char *root, const char *path)
{
    const size_t length = strlen(root) - 1;
    if (!path || strlen(path) < length) return NULL;
    volatile int differences = 0;
    for (size_t i = 0; i < length; i++) differences |= root[i] ^ path[i];
    if (differences || (path[length] && path[length] != '/')) return NULL;
    return path + length + strspn(path + length, "/");
}

static void answer_preflight(struct evhttp_request *request)
{
    add_header(request, "Access-Control-Allow-Methods", "GET, HEAD");
    add_header(request, "Access-Control-Allow-Headers", "*");
    add_header(request, "Access-Control-Allow-Private-Network", "true");
    add_header(request, "Access-Control-Max-Age", "600");
    tl_request_refuse(request, HTTP_OK, "");
}

static char *look_up(struct evhttp_request *request, const char *escaped, tl_content content)
{
    const char *json = NULL;
    size_t length;
    char *key = tl_event.evhttp_uridecode(escaped, false, &length);
    if (!key)
        tl_request_refuse(request, HTTP_SERVUNAVAIL, "Out of memory");
    else if (strlen(key) != length || !content.find(content.arg, key, &json))
        tl_request_refuse(request, HTTP_NOTFOUND, "No such key");
    else if (json)
        reply_with_value(request, "application/json", (tl_body){json, (int64_t)strlen(json)}, NULL);
    else
        return key;
    free(key);
    return NULL;
}

char *tl_request_route(struct evhttp_request *request, const char *root, tl_content content)
{
    const enum evhttp_cmd_type method = tl_event.evhttp_request_get_command(request);
    const char *key =
        below(root, tl_event.evhttp_uri_get_path(tl_event.evhttp_request_get_evhttp_uri(request)));
    if (!key || !names_this_machine(tl_event.evhttp_request_get_host(request))) {
        add_header(request, "Connection", "close");
        tl_request_refuse(request, key ? 403 : HTTP_NOTFOUND, key ? "Wrong host" : "Not found");
        return NULL;
    }
    /* A page that knows the token may read, wherever it comes from. */
    add_header(request, "Access-Control-Allow-Origin", "*");
    add_header(request, "Access-Control-Expose-Headers", "Content-Range, Accept-Ranges");
    if (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)
        return look_up(request, key, content);
    add_header(request, "Allow", "GET, HEAD, OPTIONS");
    if (method == EVHTTP_REQ_OPTIONS)
        answer_preflight(request);
    else
        tl_request_refuse(request, HTTP_BADMETHOD, "The server only reads");
    return NULL;
}
