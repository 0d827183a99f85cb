/* Decides what the disk cache may answer, and asks the server for the rest.
 *
 * Cached blocks belong to one generation, so they are never wrong. Only which generation is current
 * can be out of date: the server confirms that, unless the key's record is recent enough for the
 * tl_staleness in scope.
 */
#include "stores/remote/cache/cache.h"

#include <inttypes.h>
#include <stdio.h>

#include "kv/read_set.h"
#include "kv/staleness.h"
#include "net/auth/auth.h"
#include "platform/os.h"
#include "stores/remote/cache/parts.h"
#include "stores/remote/remote.h"
#include "json/secret.h"

/* Bounds the memory for the blocks at the ranges' edges. */
enum { RANGES_PER_ROUND = 1024 };

/* When this process last changed, or saw a change of, any key with a given start of its name. A
 * read that overlaps a write may store its record after the writer has dropped it. */
static _Atomic double changed_at[16 * 16 * 16];

static _Atomic double *change_time_of(const tl_cache_entry *e)
{
    const char *n = e->name;
    return &changed_at[(tl_hex_digit(n[0]) * 16 + tl_hex_digit(n[1])) * 16 + tl_hex_digit(n[2])];
}

tl_code tl_disk_cache_attach(tl_remote *remote, tl_error *err)
{
    tl_kv *kv = &remote->kv;
    void *state;
    TL_TRY(tl_context_state(&kv->arena, kv->context, &tl_disk_cache, kv->spec, &state, err));
    if (!*((tl_cache_folder *)state)->root) return TL_OK;
    /* A query or a header may choose the content. A secret's stand-in lasts for one process. */
    tl_builder text = {0};
    tl_builder_printf(&text, "%s %s", kv->ops->name, remote->identity);
    for (const char *const *member = TL_NAMES("headers", "host_header"); *member; member++)
        if (tl_json_get(kv->spec, *member)) tl_json_print(&text, tl_json_get(kv->spec, *member));
    remote->cache = state;
    kv->has_disk_cache = true;
    return tl_secret_reveal(&kv->arena, tl_builder_keep(&text, &kv->arena), &remote->cache_identity,
                            err);
}

/* False if the cache has no part in this call. Safe mode takes nothing that was read outside it. */
static bool find_entry(const tl_remote *remote, const char *key, tl_cache_entry *out)
{
    tl_digest digest;
    if (!remote->cache || remote->kv.safe || !tl_work_may_wait()) return false;
    const tl_bytes identity = {remote->cache_identity, (int64_t)strlen(remote->cache_identity)};
    if (tl_sha256(&identity, key, &digest, NULL)) return false;
    *out = (tl_cache_entry){.folder = remote->cache, .fd = -1};
    tl_key_of_bytes(digest.bytes, sizeof digest.bytes, out->name);
    return true;
}

static bool choose_version(tl_cache_entry *e, const tl_object *object)
{
    char text[sizeof e->name + 24];
    tl_digest digest;
    snprintf(text, sizeof text, "%s %" PRId64, e->name, object->size);
    if (object->size > INT64_MAX / 2 ||
        tl_sha256(&(tl_bytes){object->generation.bytes, object->generation.length}, text, &digest,
                  NULL))
        return false;
    memcpy(&e->version, digest.bytes, sizeof e->version);
    e->size = object->size;
    return true;
}

/* ---- Records ---- */

static void forget(tl_cache_entry *e)
{
    *change_time_of(e) = tl_os_time();
    tl_cache_drop_record(e);
}

void tl_disk_cache_forget(tl_kv *kv, const char *key)
{
    tl_cache_entry e;
    if (find_entry((tl_remote *)kv, key, &e)) forget(&e);
}

/* NULL if the server must confirm everything. The reads of a batch share their objects. */
static const tl_staleness *tolerance(const tl_kv *kv)
{
    const tl_staleness *bound = tl_staleness_current();
    const bool is_shared = tl_work_current() && tl_work_current()->batch;
    return bound && bound->since < INFINITY && !is_shared && !tl_read_set_of(kv) ? bound : NULL;
}

static bool is_recent(const tl_kv *kv, const tl_cache_entry *e, const tl_cache_record *record)
{
    const tl_staleness *bound = tolerance(kv);
    return bound && record->confirmed >= bound->since && record->confirmed > *change_time_of(e) &&
           record->confirmed <= tl_os_time() && (!bound->layout || bound->layout == record->layout);
}

/* Both may be NULL: for no record, and for no value. */
static bool describes(const tl_cache_record *record, const tl_object *object)
{
    return record && record->size == (object ? object->size : -1) &&
           tl_generation_equal(&record->generation, tl_generation_in(object));
}

/* Records what a request that began at `time` has shown. A reader that always asks the server
 * writes no confirmations and no absences, so its reads of a warm cache dirty no page. */
static void note(const tl_kv *kv, tl_cache_entry *e, const tl_cache_record *old,
                 const tl_object *object, double time)
{
    const tl_staleness *bound = tl_staleness_current();
    const tl_cache_record record = {.size = object ? object->size : -1,
                                    .generation = *tl_generation_in(object),
                                    .modified = object ? object->modified : 0,
                                    .confirmed = time,
                                    .layout = bound ? bound->layout : 0};
    const bool is_same = describes(old, object);
    if (old && !is_same) tl_cache_drop_record(e);
    const bool is_needed = tolerance(kv) || (object && !is_same);
    const bool is_stored = is_needed && tl_cache_store_record(e, &record);
    if (old && !is_same && !is_stored) forget(e);
}

/* ---- Opening ---- */

static int64_t block_start(int64_t offset)
{
    return offset - offset % TL_CACHE_BLOCK;
}

/* Widens the first range to whole blocks, since only those are kept. */
static tl_access in_blocks(tl_access access)
{
    if (access.size <= 0 || tl_abs(tl_max(access.offset, -INT64_MAX)) > INT64_MAX / 4 ||
        (!access.offset && access.size == INT64_MAX))
        return access;
    if (access.offset < 0)
        return (tl_access){.offset = access.offset - TL_CACHE_BLOCK,
                           .size = TL_CACHE_BLOCK - access.offset};
    const int64_t start = block_start(access.offset),
                  end = access.offset + tl_min(access.size, INT64_MAX / 4);
    return (tl_access){.offset = start, .size = block_start(end + TL_CACHE_BLOCK - 1) - start};
}

/* The end of the run that starts at `offset`. */
static int64_t run_end(int64_t offset, int64_t end)
{
    return tl_min(end, (offset / TL_CACHE_SEGMENT + 1) * TL_CACHE_SEGMENT);
}

/* Keeps the whole blocks that the opening request brought. */
static void store_held(tl_cache_entry *e, const tl_remote_object *self)
{
    const int64_t held_end = self->held_offset + self->held_size,
                  end = held_end == self->base.size ? held_end : block_start(held_end);
    if (!self->held_size || held_end > self->base.size || !choose_version(e, &self->base)) return;
    for (int64_t at = block_start(self->held_offset + TL_CACHE_BLOCK - 1); at < end;
         at = run_end(at, end))
        tl_cache_store_run(e, (tl_range){.offset = at,
                                         .size = run_end(at, end) - at,
                                         .to = self->held + (at - self->held_offset)});
}

/* Opens the key on the server, with a request that has no body if `old` still holds. */
static tl_code ask(tl_kv *kv, const char *key, tl_access access, const tl_generation *known,
                   tl_cache_entry *e, const tl_cache_record *old, tl_object **out, tl_error *err)
{
    const double time = tl_os_time();
    const bool has_value = old && old->size >= 0;
    if (has_value) known = &old->generation;
    /* Where the server takes no condition on the generation, one byte shows it. */
    if (has_value && known->bytes[1] != '"' && !((tl_remote *)kv)->service->unless_parameter)
        access = (tl_access){.size = 1};
    else
        access = in_blocks(access);
    tl_cache_close(e); /* Requests in flight hold no descriptors. */
    TL_TRY(tl_remote_revalidate(kv, key, access, known, out, err));
    tl_remote_object *self = (tl_remote_object *)*out;
    if (self && !self->is_opened) { /* The server has only confirmed `known`. */
        if (!has_value) return TL_OK;
        self->base.size = old->size;
        self->base.modified = old->modified;
        self->base.revision = 1;
        self->is_opened = true;
    }
    if (self && !self->base.revision) {
        if (old) forget(e);
        return TL_OK;
    }
    note(kv, e, old, *out, time);
    if (self) store_held(e, self);
    return TL_OK;
}

static tl_code open_recorded(tl_kv *kv, const char *key, const tl_cache_record *record,
                             tl_object **out, tl_error *err)
{
    *out = NULL;
    if (record->size < 0) return TL_OK;
    TL_TRY(tl_remote_assume(kv, key, &record->generation, record->size, 1, out, err));
    (*out)->modified = record->modified;
    ((tl_remote_object *)*out)->is_opened = true;
    return TL_OK;
}

tl_code tl_disk_cache_revalidate(tl_kv *kv, const char *key, tl_access access,
                                 const tl_generation *known, tl_object **out, tl_error *err)
{
    tl_cache_entry e;
    tl_cache_record record;
    if (!find_entry((tl_remote *)kv, key, &e))
        return tl_remote_revalidate(kv, key, access, known, out, err);
    const tl_cache_record *old = tl_cache_load_record(&e, &record) ? &record : NULL;
    const tl_code rc = old && is_recent(kv, &e, old)
                           ? open_recorded(kv, key, old, out, err)
                           : ask(kv, key, access, known, &e, old, out, err);
    tl_cache_close(&e);
    return rc;
}

/* ---- Reading ---- */

/* The caller's share of a block that a range covers in part. */
typedef struct edge {
    const char *from;
    tl_range part;
} edge;

typedef struct reading {
    tl_cache_entry *entry;
    tl_arena arena;
    tl_range *missing; /* Runs. */
    edge *edges;
    int missing_count, edge_count;
    tl_range last_block; /* Neighbouring ranges share it. */
} reading;

static void load(reading *r, tl_range run)
{
    run = tl_cache_load_run(r->entry, run);
    if (run.size) r->missing[r->missing_count++] = run;
}

/* Whole blocks go straight to their destination, from the cache or from the server. */
static void load_range(reading *r, tl_range range)
{
    const int64_t size = r->entry->size, end = range.offset + range.size,
                  blocks_end = end == size ? end : block_start(end);
    for (int64_t at = range.offset, next; at < end; at = next) {
        const int64_t start = block_start(at);
        const bool is_whole = at == start && at < blocks_end;
        next = is_whole ? run_end(at, blocks_end) : tl_min(end, start + TL_CACHE_BLOCK);
        const tl_range part = {
            .offset = at, .size = next - at, .to = range.to + (at - range.offset)};
        if (is_whole) {
            load(r, part);
            continue;
        }
        if (!r->last_block.to || r->last_block.offset != start) {
            r->last_block = (tl_range){.offset = start,
                                       .size = tl_min(size - start, TL_CACHE_BLOCK),
                                       .to = tl_arena_array(&r->arena, TL_CACHE_BLOCK, 1)};
            if (!r->last_block.to) return;
            load(r, r->last_block);
        }
        r->edges[r->edge_count++] = (edge){.from = r->last_block.to + (at - start), .part = part};
    }
}

static bool is_same_value(const tl_object *a, const tl_object *b)
{
    return a && a->size == b->size && tl_generation_equal(&a->generation, &b->generation);
}

static tl_code changed(tl_error *err)
{
    return tl_fail(err, TL_ABORTED, "It changed while it was being read");
}

/* A value that the server holds compressed has no ranges, and looks changed to a request for one.
 * Only opening it brings its bytes. */
static tl_code fetch(tl_remote_object *self, const tl_range *runs, int count, tl_error *err)
{
    tl_code rc = tl_remote_read(&self->base, runs, count, err);
    if (rc != TL_ABORTED) return rc;
    tl_object *now;
    TL_TRY(tl_remote_revalidate(&self->remote->kv, self->key, (tl_access){.size = 1}, NULL, &now,
                                err));
    rc = is_same_value(now, &self->base) ? tl_remote_read(now, runs, count, err) : changed(err);
    tl_object_release(now);
    return rc;
}

static tl_code read_round(tl_remote_object *self, tl_cache_entry *e, const tl_range *ranges,
                          int count, bool *has_fetched, tl_error *err)
{
    reading r = {.entry = e};
    size_t most_runs = 0;
    for (int i = 0; i < count; i++) most_runs += 4 + (size_t)(ranges[i].size / TL_CACHE_SEGMENT);
    r.missing = tl_arena_array(&r.arena, most_runs, sizeof *r.missing);
    r.edges = tl_arena_array(&r.arena, 2 * (size_t)count, sizeof *r.edges);
    for (int i = 0; i < count && !r.arena.failed; i++) load_range(&r, ranges[i]);
    tl_code rc = tl_arena_check(&r.arena, tl_work_check(err), err);
    if (!rc && r.missing_count) {
        tl_cache_close(e);
        *has_fetched = true;
        rc = fetch(self, r.missing, r.missing_count, err);
    }
    for (int i = 0; !rc && i < r.missing_count; i++) tl_cache_store_run(e, r.missing[i]);
    for (int i = 0; !rc && i < r.edge_count; i++)
        memcpy(r.edges[i].part.to, r.edges[i].from, (size_t)r.edges[i].part.size);
    return tl_arena_finish(&r.arena, rc, err);
}

static tl_code read_blocks(tl_remote_object *self, tl_cache_entry *e, const tl_range *ranges,
                           int count, bool *has_fetched, tl_error *err)
{
    if (!self->base.revision || !choose_version(e, &self->base))
        return tl_remote_read(&self->base, ranges, count, err);
    tl_code rc = TL_OK;
    for (int done = 0; done < count && !rc; done += RANGES_PER_ROUND)
        rc = read_round(self, e, ranges + done, (int)tl_min(count - done, RANGES_PER_ROUND),
                        has_fetched, err);
    if (rc == TL_ABORTED) forget(e);
    return rc;
}

/* The read of an assumed object must fail if the key has changed. With a record that agrees, any
 * request for missing blocks shows that. Otherwise the key is opened. */
static tl_code read_assumed(tl_remote_object *self, tl_cache_entry *e, const tl_range *ranges,
                            int count, tl_error *err)
{
    tl_kv *kv = &self->remote->kv;
    tl_cache_record record;
    const tl_cache_record *old = tl_cache_load_record(e, &record) ? &record : NULL;
    const bool agrees = describes(old, &self->base);
    const double time = tl_os_time();
    bool has_fetched = false;
    tl_object *now = NULL;
    tl_code rc =
        agrees ? open_recorded(kv, self->key, old, &now, err)
               : ask(kv, self->key, (tl_access){.offset = ranges->offset, .size = ranges->size},
                     NULL, e, old, &now, err);
    if (!rc && !is_same_value(now, &self->base)) rc = changed(err);
    if (!rc) rc = read_blocks((tl_remote_object *)now, e, ranges, count, &has_fetched, err);
    if (!rc && has_fetched && agrees) note(kv, e, old, now, time);
    tl_object_release(now);
    if (rc || !agrees || has_fetched || is_recent(kv, e, old)) return rc;
    TL_TRY(ask(kv, self->key, TL_ACCESS_NOTHING, NULL, e, old, &now, err));
    rc = is_same_value(now, &self->base) ? TL_OK : changed(err);
    tl_object_release(now);
    return rc;
}

static bool is_held(const tl_remote_object *self, const tl_range *ranges, int count)
{
    for (const tl_range *r = ranges; r < ranges + count; r++)
        if (r->size && (r->offset < self->held_offset ||
                        r->offset + r->size > self->held_offset + self->held_size))
            return false;
    return true;
}

/* Of a server that names no versions, nothing is cached. */
static bool is_named(const tl_generation *generation)
{
    tl_arena arena = {0};
    const bool has_text = generation->bytes[0] || tl_generation_text(&arena, generation);
    tl_arena_free(&arena);
    return has_text;
}

tl_code tl_disk_cache_read(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    tl_remote_object *self = (tl_remote_object *)object;
    tl_cache_entry e;
    if (!self->remote->cache || is_held(self, ranges, count) || !is_named(&object->generation) ||
        !find_entry(self->remote, self->key, &e))
        return tl_remote_read(object, ranges, count, err);
    const tl_code rc = self->is_opened ? read_blocks(self, &e, ranges, count, &(bool){false}, err)
                                       : read_assumed(self, &e, ranges, count, err);
    tl_cache_close(&e);
    return rc;
}
