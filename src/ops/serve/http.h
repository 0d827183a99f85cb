/* A read-only HTTP server on 127.0.0.1: one thread, which runs libevent and never waits for data.
 */
#ifndef TL_OPS_SERVE_HTTP_H
#define TL_OPS_SERVE_HTTP_H

#include "runtime/future.h"
#include "util/text.h"

/* What is served. Both are called on the server's thread, and must not wait. */
typedef struct tl_content {
    /* Whether there is such a key. `*json` is its value, or NULL if that has to be made. */
    bool (*find)(void *arg, const char *key, const char **json);
    /* The future's value starts with a tl_body. */
    tl_future *(*make)(void *arg, const char *key);
    void *arg;
} tl_content;

typedef struct tl_body {
    const char *data;
    int64_t size;
} tl_body;

typedef struct tl_http_server tl_http_server;

/* ---- connections.c ---- */

/* Serves the keys under a URL with a random token, which ends in `name` and a slash. `port` may be
 * 0. The content must last until the server has been stopped. */
tl_code tl_http_server_start(tl_content content, int port, const char *name, tl_arena *arena,
                             const char **url, tl_http_server **out, tl_error *err);

/* Cancels what is being made. In a forked child it does nothing. */
void tl_http_server_stop(tl_http_server *server);

/* ---- requests.c ---- */

struct evhttp_request;

/* Answers the request and returns NULL, unless it is for a key whose value has to be made: free
 * that. `root` is the path of the URL. */
char *tl_request_route(struct evhttp_request *request, const char *root, tl_content content);

/* Answers with the outcome of tl_content.make, which is done. Returns the bytes that stay in memory
 * until the reply is sent. */
int64_t tl_request_finish(struct evhttp_request *request, tl_future *made);

void tl_request_refuse(struct evhttp_request *request, int status, const char *why);

/* Narrows the body to what the header Range, which may be NULL, asks for. Returns 206, or 416, or
 * 200 if the header is to be ignored. */
int tl_apply_range(const char *header, tl_body *body);

#endif
