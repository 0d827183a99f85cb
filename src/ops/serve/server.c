/* Starts a server in a job, and keeps what it serves for as long as any request needs it. */
#include "tensorlith/serve.h"

#include <stdlib.h>

#include "ops/serve/http.h"
#include "ops/serve/serve.h"
#include "platform/lock.h"

struct tl_server {
    tl_refs refs; /* Of the caller, the job, and each chunk that is being made. */
    tl_future *start;
    tl_epilogue started;
    tl_arena arena; /* That of the job, once it has designed what is served. */
    const tl_served *served;
    /* Under the lock. */
    tl_http_server *http;
    bool is_stopped;
};

typedef struct job {
    tl_job base;
    const char *text;
    tl_job_operand source;
    tl_server *server;
} job;

static void release(void *server)
{
    tl_server *s = server;
    if (!tl_unref(&s->refs)) return;
    tl_arena_free(&s->arena);
    free(s);
}

static bool find(void *server, const char *key, const char **json)
{
    int64_t cell[TL_MAX_RANK];
    bool is_chunk;
    const tl_served_node *node =
        tl_served_find(((tl_server *)server)->served, key, &is_chunk, cell);
    *json = node && !is_chunk ? node->text : NULL;
    return node;
}

static tl_future *make(void *server, const char *key)
{
    tl_server *s = server;
    int64_t cell[TL_MAX_RANK];
    const tl_served_node *node = tl_served_find(s->served, key, &(bool){false}, cell);
    tl_ref(&s->refs);
    return tl_make_served_chunk(node, cell, release, s);
}

static tl_code read_options(job *j, tl_served *served, int64_t *port, tl_error *err)
{
    const tl_json *given;
    tl_json *options = tl_json_object(served->arena);
    TL_TRY(
        tl_job_options(&j->base, j->text,
                       TL_NAMES("port", "image", "axes", "voxel_size", "labels", "method", "levels",
                                "display", "select", "codec", "safe", TL_MEMBER_OPTIONS),
                       &given, err));
    for (size_t i = 0; i < given->length; i++)
        tl_json_append(served->arena, options, given->items[i].key,
                       tl_json_given(tl_json_at(given, i)) ? tl_json_at(given, i) : NULL);
    served->options = options;
    TL_TRY(tl_json_member_int(options, "port", 0, UINT16_MAX, port, err));
    TL_TRY(tl_json_member_bool(options, "image", &(bool){false}, err));
    TL_TRY(tl_json_member_bool(options, "display", &(bool){false}, err));
    return tl_wanted_parse(served->arena, options, &served->wanted, err);
}

static tl_code report(job *j, tl_future *future, const char *url, tl_error *err)
{
    const tl_served *served = j->server->served;
    tl_json *all = tl_json_object(served->arena);
    tl_json_set_str(served->arena, all, "url", url);
    tl_json_set_str(served->arena, all, "kind", served->kind);
    tl_json_set(served->arena, all, "images", served->images);
    tl_json_set(served->arena, all, "warnings", served->warnings);
    return tl_job_report(&j->base, future, all, err);
}

static tl_code start(job *j, tl_future *future, tl_http_server **http, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_served *served = tl_arena_zeroed(arena, sizeof *served);
    const tl_content content = {.find = find, .make = make, .arg = j->server};
    const char *url;
    int64_t port = 0;
    if (!served) return tl_no_memory(err);
    served->arena = arena;
    TL_TRY(tl_arena_check(arena, read_options(j, served, &port, err), err));
    TL_TRY(tl_served_design(served, &j->source, err));
    j->server->served = served;
    TL_TRY(tl_http_server_start(content, (int)port, tl_served_name, arena, &url, http, err));
    return report(j, future, url, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_server *s = j->server;
    tl_http_server *http = NULL;
    tl_code rc = tl_arena_check(&j->base.arena, start(j, future, &http, err), err);
    if (!http) return rc;
    s->arena = j->base.arena;
    j->base.arena = (tl_arena){0};
    tl_lock(s);
    const bool is_wanted = !rc && !s->is_stopped;
    if (is_wanted) s->http = http;
    tl_unlock(s);
    if (is_wanted) return TL_OK;
    tl_http_server_stop(http);
    return rc ? rc : tl_fail(err, TL_CANCELLED, "The server was stopped");
}

static void note_started(void *server, const tl_error *outcome)
{
    release(server);
}

tl_future *tl_serve_async(const tl_operand *source, const char *options, tl_context *context,
                          tl_server **out)
{
    tl_server *s = *out = calloc(1, sizeof *s);
    if (!s) return tl_future_no_memory();
    job *j = tl_job_create(sizeof *j, context);
    if (j) {
        j->server = s;
        j->text = tl_job_text(&j->base, options);
        tl_operand_keep(&j->base, source, &j->source);
    }
    s->refs = 1;
    s->start = tl_job_prepare(j ? &j->base : NULL, run);
    if (tl_future_task(s->start)) {
        tl_ref(&s->refs);
        s->started = (tl_epilogue){.run = note_started, .arg = s};
        tl_future_add_epilogue(s->start, &s->started);
    }
    return tl_future_start(tl_future_retain(s->start));
}

void tl_server_stop(tl_server *s)
{
    if (!s) return;
    tl_lock(s);
    s->is_stopped = true;
    tl_http_server *http = s->http;
    tl_unlock(s);
    tl_future_cancel(s->start);
    tl_future_release(s->start);
    tl_http_server_stop(http);
    release(s);
}
