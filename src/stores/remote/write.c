/* Collects a value for a remote store, uploads it, and finds out whether a refused write landed.
 *
 * A large value is collected in a temporary file. So memory stays bounded however many writers wait
 * for the network, the start can still be patched, and a dropped upload can begin again.
 */
#include <stdlib.h>

#include "dtype/dtype.h"
#include "memory/scratch.h"
#include "memory/spill.h"
#include "platform/file.h"
#include "platform/os.h"
#include "stores/remote/remote.h"
#include "util/log.h"

#define ALWAYS_IN_MEMORY (256 * TL_KIB)
#define PART_BYTES (8 * TL_MIB)
enum { MAX_PARTS = 10000, PARTS_AT_ONCE = 16, MAX_UPLOADS = 8 };

typedef struct writer {
    tl_writer base;
    tl_remote *remote;
    uint64_t id; /* 0 unless the caller chose it. */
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

void tl_change_add_condition(tl_remote_change *change, tl_request *request)
{
    if (!change->if_equal) return;
    const char *etag = tl_generation_text(&request->arena, change->if_equal);
    tl_headers_add(&request->headers, etag ? "If-Match" : "If-None-Match", etag ? etag : "*");
}

static bool is_missing(const tl_remote *remote, const tl_reply *reply)
{
    return reply->status == 404 && remote->service->is_about_key(reply);
}

tl_code tl_change_send(tl_remote *remote, tl_remote_change *change, tl_request *request,
                       tl_error *err)
{
    request->arena.failed |= change->arena.failed;
    const tl_code rc = tl_http_send(&remote->client, request, 1, err);
    change->was_sent = true;
    change->repeated |= request->repeated;
    if (!rc && change->if_equal &&
        (request->reply.status == 412 || is_missing(remote, &request->reply)))
        change->outcome = TL_CONDITION_FAILED;
    return rc;
}

tl_code tl_change_erase(tl_remote *remote, tl_remote_change *change, tl_request *request,
                        tl_error *err)
{
    request->method = "DELETE";
    tl_code rc = tl_change_send(remote, change, request, err);
    if (!rc && !change->outcome && !tl_succeeded(request) && !is_missing(remote, &request->reply))
        rc = tl_request_fail(request, err);
    change->result = tl_no_value;
    tl_request_release(request);
    return rc;
}

tl_code tl_change_accept(tl_remote_change *change, const tl_request *request, const char *version,
                         tl_error *err)
{
    if (change->outcome) return TL_OK;
    if (!tl_succeeded(request)) return tl_request_fail(request, err);
    change->result = tl_generation_of_text(version ? version : "");
    if (change->result.length) return TL_OK;
    return tl_fail(err, TL_UNAVAILABLE,
                   "The server accepted the value, but named no version of it");
}

tl_code tl_change_put_parts(tl_remote *remote, tl_remote_change *change, tl_parts *parts,
                            tl_error *err)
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

/* A change, with what its writer needs to learn the outcome. */
typedef struct update {
    tl_remote_change change;
    bool erase;
    tl_lineage replaced; /* Of the object that the condition names. */
} update;

/* Learns the lineage that a conditional change replaces. If that takes a request, the request
 * checks the condition too. A deletion always asks: it leaves no id, so it can take a key that has
 * gone for its own doing only if the key was there when it began. */
static tl_code find_replaced(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    const tl_generation *expected = change->if_equal;
    if (!u->erase && (tl_generation_equal(expected, &tl_no_value) ||
                      tl_lineage_lookup(remote->identity, change->key, expected, &u->replaced)))
        return TL_OK;
    tl_remote_state now;
    TL_TRY(tl_remote_get_state(remote, change->key, &now, err));
    change->was_checked = tl_generation_equal(&now.generation, expected);
    if (!change->was_checked) change->outcome = TL_CONDITION_FAILED;
    tl_lineage_cache(remote->identity, change->key, &now.generation, &now.lineage, false);
    if (!tl_lineage_lookup(remote->identity, change->key, expected, &u->replaced))
        u->replaced = now.lineage;
    return TL_OK;
}

/* The server refused a change, which may be because it had just applied that same change. */
static tl_code resolve_refusal(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    tl_remote_state now;
    const tl_code rc = tl_remote_get_state(remote, change->key, &now, err);
    /* A writer that may not read has only the server's word. */
    if (rc == TL_PERMISSION_DENIED && !change->repeated) return TL_OK;
    change->repeated |= rc != TL_OK;
    if (rc) return rc;
    if (u->erase ? !now.lineage.count : tl_lineage_contains(&now.lineage, change->id)) {
        /* The generation of a value that has been replaced is past knowing, and matches nothing. */
        const bool is_current = u->erase || now.lineage.ids[0] == change->id;
        change->outcome = TL_CHANGED;
        change->result =
            is_current ? now.generation : tl_generation_of((uint64_t[]){change->id, 0}, 2);
        return TL_OK;
    }
    if (!change->if_equal || tl_generation_equal(&now.generation, change->if_equal)) return TL_OK;
    change->outcome = TL_CONDITION_FAILED;
    /* Other programs and unconditional writes hand on no ids. Losing to them is far more common
     * than a duplicate, so it is doubted only when a reply is known to be lost. */
    if (!change->repeated || tl_lineage_descends(&now.lineage, &u->replaced)) return TL_OK;
    return tl_fail(err, TL_ABORTED,
                   "a reply was lost, and another writer has changed the key since");
}

static tl_code send_until_settled(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    for (int attempt = 0; attempt < MAX_UPLOADS; attempt++) {
        change->outcome = TL_CHANGED;
        TL_TRY((u->erase ? remote->service->erase : remote->service->put)(remote, change, err));
        if (change->outcome && change->was_sent) TL_TRY(resolve_refusal(remote, u, err));
        if (change->outcome != TL_START_OVER) return TL_OK;
        tl_log_info("The server dropped the upload of \"%s%s\"", remote->kv.shown, change->key);
    }
    return tl_fail(err, TL_UNAVAILABLE, "The server dropped the upload %d times", MAX_UPLOADS);
}

static tl_code apply(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    const bool must_be_absent =
        change->if_equal && tl_generation_equal(change->if_equal, &tl_no_value);
    /* A generation from another kind of store cannot be the current one. */
    if (change->if_equal && !must_be_absent &&
        !tl_generation_text(&change->arena, change->if_equal))
        return TL_OK;
    if (change->if_equal) TL_TRY(find_replaced(remote, u, err));
    if (change->outcome) return TL_OK;
    if (u->erase && must_be_absent) {
        change->result = tl_no_value;
        return TL_OK;
    }
    const tl_lineage lineage =
        tl_lineage_extend(change->if_equal ? &u->replaced : NULL, change->id);
    change->id = lineage.ids[0];
    change->lineage = tl_lineage_text(&change->arena, &lineage);
    TL_TRY(send_until_settled(remote, u, err));
    if (change->outcome || u->erase) return TL_OK;
    tl_lineage_cache(remote->identity, change->key, &change->result, &lineage, true);
    tl_count(remote->kv.ops->metrics, TL_BYTES_WRITTEN, change->value.size);
    return TL_OK;
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    const writer *w = (writer *)base;
    update u = {.change = {.key = w->key,
                           .id = w->id ? w->id : tl_os_random(),
                           .value = {.data = w->data, .size = w->size, .fd = w->fd},
                           .if_equal = if_equal},
                .erase = erase};
    tl_code rc = apply(w->remote, &u, err);
    if (rc && u.change.repeated) rc = tl_wrap(err, rc, "The outcome is unknown");
    if (!rc && u.change.outcome)
        tl_log_debug("Lost a race for \"%s%s\": it is not as the writer expected",
                     w->remote->kv.shown, w->key);
    *result = rc || u.change.outcome ? (tl_generation){0} : u.change.result;
    tl_arena_free(&u.change.arena);
    return rc;
}

static void destroy(tl_writer *base)
{
    writer *w = (writer *)base;
    free_memory(w);
    tl_os_close(w->fd);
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
    if (!tl_is_utf8(key, strlen(key))) return tl_invalid(err, "Invalid key: it is not UTF-8");
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    /* There is no lock to take. A random pause keeps writers that collided from doing so again. */
    if (options->exclusive) TL_TRY(tl_work_sleep(1e-3 * (double)(tl_os_random() % 20), err));
    writer *w = malloc(sizeof *w + strlen(key) + 1);
    if (!w) return tl_no_memory(err);
    *w = (writer){{&writer_ops}, remote, .id = options->write_id, .fd = -1};
    memcpy(w->key, key, strlen(key) + 1);
    *out = &w->base;
    return TL_OK;
}
