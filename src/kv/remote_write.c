/* Collects a value for a remote store, uploads it, and finds out what became of a lost reply.
 *
 * A large value is collected in a temporary file. So memory stays bounded however many writers wait
 * for the network, the start can still be patched, and a dropped upload can begin again.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os.h"
#include "base/scratch.h"
#include "base/spill.h"
#include "kv/remote.h"

#define ALWAYS_IN_MEMORY (256 * TL_KIB)
#define PART_BYTES (8 * TL_MIB)
enum { MAX_PARTS = 10000, PARTS_AT_ONCE = 16, MAX_UPLOADS = 8 };

typedef struct writer {
    tl_writer base;
    tl_remote *remote;
    char *data;
    int64_t size, capacity;
    int fd; /* Holds the value instead of `data`, unless it is -1. */
    char key[];
} writer;

/* The capacity of all writers together. */
static _Atomic int64_t in_memory;

static tl_code store_at(writer *w, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    if (w->fd >= 0) return tl_spill_write(w->fd, offset, data, size, err);
    if (size) memcpy(w->data + offset, data, (size_t)size);
    return TL_OK;
}

static void free_memory(writer *w)
{
    free(w->data);
    in_memory -= w->capacity;
    w->data = NULL;
    w->capacity = 0;
}

static tl_code move_to_file(writer *w, tl_error *err)
{
    TL_TRY(tl_spill_open(NULL, &w->fd, err));
    const tl_code rc = store_at(w, 0, w->data, w->size, err);
    free_memory(w);
    return rc;
}

static tl_code make_room(writer *w, int64_t size, tl_error *err)
{
    if (w->fd >= 0 || size <= w->capacity) return TL_OK;
    const int64_t capacity = tl_max(size, tl_min(2 * w->capacity, TL_SINGLE_UPLOAD));
    if (size > TL_SINGLE_UPLOAD ||
        (size > ALWAYS_IN_MEMORY && in_memory + capacity - w->capacity > tl_pool_budget()))
        return move_to_file(w, err);
    char *data = realloc(w->data, (size_t)capacity);
    if (!data) return tl_no_memory(err);
    in_memory += capacity - w->capacity;
    w->data = data;
    w->capacity = capacity;
    return TL_OK;
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(make_room(w, w->size + size, err));
    TL_TRY(store_at(w, w->size, data, size, err));
    w->size += size;
    return TL_OK;
}

static tl_code append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    tl_scratch space = {0};
    tl_code rc = tl_scratch_reserve(&space, tl_min(size, 2 * PART_BYTES), 0, err);
    for (int64_t done = 0, step; done < size && !rc; done += step) {
        step = tl_min(size - done, 2 * PART_BYTES);
        rc = tl_object_read(object, offset + done, step, space.data, err);
        if (!rc) rc = append(base, space.data, step, err);
    }
    tl_scratch_release(&space);
    return rc;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    return store_at((writer *)base, 0, data, size, err);
}

void tl_change_add_condition(tl_change *change, tl_request *request)
{
    if (!change->if_equal) return;
    const char *etag = tl_generation_text(&request->arena, change->if_equal);
    tl_headers_add(&request->headers, etag ? "If-Match" : "If-None-Match", etag ? etag : "*");
}

static bool is_missing(const tl_remote *remote, const tl_reply *reply)
{
    return reply->status == 404 && remote->service->is_about_key(reply);
}

tl_code tl_change_send(tl_remote *remote, tl_change *change, tl_request *request, tl_error *err)
{
    request->arena.failed |= change->arena.failed;
    const tl_code rc = tl_http_send(&remote->client, request, 1, err);
    change->repeated |= request->repeated;
    if (!rc && change->if_equal &&
        (request->reply.status == 412 || is_missing(remote, &request->reply)))
        change->outcome = TL_CONDITION_FAILED;
    return rc;
}

tl_code tl_change_erase(tl_remote *remote, tl_change *change, tl_request *request, tl_error *err)
{
    request->method = "DELETE";
    tl_code rc = tl_change_send(remote, change, request, err);
    if (!rc && !change->outcome && !tl_succeeded(request) && !is_missing(remote, &request->reply))
        rc = tl_request_fail(request, err);
    change->result = tl_no_value;
    tl_request_release(request);
    return rc;
}

tl_code tl_change_accept(tl_change *change, const tl_request *request, const char *version,
                         tl_error *err)
{
    if (change->outcome) return TL_OK;
    if (!tl_succeeded(request)) return tl_request_fail(request, err);
    change->result = tl_generation_of_text(version ? version : "");
    if (change->result.length) return TL_OK;
    return tl_fail(err, TL_UNAVAILABLE,
                   "The server accepted the value, but named no version of it");
}

tl_code tl_change_put_parts(tl_remote *remote, tl_change *change, tl_parts *parts, tl_error *err)
{
    const tl_segment value = change->value;
    const int64_t step = tl_max(PART_BYTES, tl_ceil_div(value.size, MAX_PARTS));
    const int total = (int)tl_ceil_div(value.size, step);
    tl_code rc = tl_arena_check(&change->arena, TL_OK, err);
    for (int first = 0; first < total && !rc; first += PARTS_AT_ONCE) {
        tl_request requests[PARTS_AT_ONCE];
        const int count = (int)tl_min(PARTS_AT_ONCE, total - first);
        for (int i = 0; i < count; i++) {
            const int64_t offset = (first + i) * step;
            requests[i] = (tl_request){
                "PUT", .body = {{value.data, tl_min(step, value.size - offset), offset, value.fd}}};
            parts->begin(parts, first + i + 1, &requests[i]);
        }
        rc = tl_http_send(&remote->client, requests, count, err);
        for (int i = 0; i < count; i++) {
            if (!rc && !tl_succeeded(&requests[i])) rc = tl_request_fail(&requests[i], err);
            if (!rc) parts->end(parts, first + i + 1, &requests[i].reply);
            tl_request_release(&requests[i]);
        }
    }
    return !rc && parts->manifest.failed ? tl_no_memory(err) : rc;
}

/* A change that went through fails its own condition when it is repeated. Equal content proves
 * nothing, since another writer may have computed the same, so each write carries an id. */
static tl_code find_out(tl_remote *remote, bool erase, tl_change *change, tl_error *err)
{
    tl_stamp now;
    TL_TRY(tl_remote_stamp(remote, change->key, &now, err));
    if (erase ? tl_generation_equal(&now.generation, &tl_no_value)
              : tl_streq(now.write_id, change->write_id)) {
        change->outcome = TL_CHANGED;
        change->result = now.generation;
    } else if (change->if_equal && !tl_generation_equal(&now.generation, change->if_equal)) {
        return tl_fail(err, TL_ABORTED,
                       "a reply was lost, and another writer has changed the key since");
    }
    return TL_OK;
}

static tl_code apply(tl_remote *remote, bool erase, tl_change *change, tl_error *err)
{
    for (int attempt = 0; attempt < MAX_UPLOADS; attempt++) {
        change->outcome = TL_CHANGED;
        TL_TRY((erase ? remote->service->erase : remote->service->put)(remote, change, err));
        if (change->outcome && change->repeated) TL_TRY(find_out(remote, erase, change, err));
        if (change->outcome != TL_START_OVER) return TL_OK;
    }
    return tl_fail(err, TL_UNAVAILABLE, "The server dropped the upload %d times", MAX_UPLOADS);
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    writer *w = (writer *)base;
    *result = (tl_generation){0};
    const bool must_be_absent = if_equal && tl_generation_equal(if_equal, &tl_no_value);
    if (erase && must_be_absent) {
        tl_stamp now;
        TL_TRY(tl_remote_stamp(w->remote, w->key, &now, err));
        if (tl_generation_equal(&now.generation, &tl_no_value)) *result = tl_no_value;
        return TL_OK;
    }
    char id[sizeof((tl_stamp *)0)->write_id];
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, tl_os_random(), tl_os_random());
    tl_change change = {w->key, id, {w->data, w->size, 0, w->fd}, if_equal};
    if (if_equal && !must_be_absent && !tl_generation_text(&change.arena, if_equal))
        return TL_OK; /* It is from another kind of store, so it cannot be the current one. */
    tl_code rc = apply(w->remote, erase, &change, err);
    if (rc && change.repeated) rc = tl_wrap(err, rc, "The outcome is unknown");
    if (!rc && !change.outcome) {
        *result = change.result;
        tl_count(w->remote->kv.ops->metrics, TL_BYTES_WRITTEN, erase ? 0 : w->size);
    }
    tl_arena_free(&change.arena);
    return rc;
}

static void destroy(tl_writer *base)
{
    writer *w = (writer *)base;
    free_memory(w);
    if (w->fd >= 0) close(w->fd);
    free(w);
}

static const tl_writer_ops writer_ops = {.append = append,
                                         .append_stored = append_stored,
                                         .patch_start = patch_start,
                                         .commit = commit,
                                         .destroy = destroy};

tl_code tl_remote_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_writer **out, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    if (!remote->service->put)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store is read-only", kv->ops->name);
    if (!*key) return tl_invalid(err, "Invalid key: it is empty");
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    /* There is no lock to take. A random pause keeps writers that collided from doing so again. */
    if (options->exclusive) TL_TRY(tl_work_sleep(1e-3 * (double)(tl_os_random() % 20), err));
    writer *w = malloc(sizeof *w + strlen(key) + 1);
    if (!w) return tl_no_memory(err);
    *w = (writer){{&writer_ops}, remote, .fd = -1};
    memcpy(w->key, key, strlen(key) + 1);
    *out = &w->base;
    return TL_OK;
}
