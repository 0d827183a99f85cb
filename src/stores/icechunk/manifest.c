/* Manifests: the references of chunks. One is decompressed when it is first needed, and searched
 * where it lies, so a look-up touches only a few of its references. */
#include <stdlib.h>
#include <zstd.h>

#include "memory/context_pool.h"
#include "memory/lru.h"
#include "stores/icechunk/parts.h"

/* The slots of the tables. */
enum { ID, ARRAYS, DICTIONARY };
enum { ARRAY_NODE, ARRAY_REFS };
enum { INDEX, DATA, OFFSET, SIZE, CHUNK_FILE, LOCATION, ETAG, MODIFIED, COMPRESSED_LOCATION };

struct tl_icechunk_manifest {
    tl_kv_version base;
    const tl_icechunk *owner;
    tl_icechunk_id id;
    tl_fb fb;
    tl_fb_vector arrays; /* In the order of their nodes' ids. */
    ZSTD_DDict *dictionary;
};

static tl_lru cache = {.budget = TL_BUDGET_STORE_CACHE, .release = tl_kv_version_drop};

typedef struct cache_key {
    char bytes[sizeof(void *) + sizeof(tl_icechunk_id)];
} cache_key;

static cache_key key_of(const tl_icechunk *db, const tl_icechunk_id *id)
{
    cache_key key;
    memcpy(key.bytes, &db, sizeof(void *));
    memcpy(key.bytes + sizeof(void *), id, sizeof *id);
    return key;
}

static bool belongs_to(const void *manifest, const void *db)
{
    return ((const tl_icechunk_manifest *)manifest)->owner == db;
}

void tl_icechunk_forget_manifest(const tl_icechunk *db, const tl_icechunk_id *id)
{
    if (id)
        tl_lru_put(&cache, key_of(db, id).bytes, sizeof(cache_key), NULL, 0);
    else
        tl_lru_drop(&cache, belongs_to, db);
}

static void free_dictionary(void *dictionary)
{
    ZSTD_freeDDict(dictionary);
}

static tl_code decode(tl_icechunk_manifest *m, tl_error *err)
{
    const tl_fb_table root = tl_fb_root(&m->fb);
    const tl_bytes dictionary = tl_fb_get_bytes(&m->fb, root, DICTIONARY);
    tl_icechunk_id id;
    tl_fb_need_struct(&m->fb, root, ID, &id, sizeof id);
    m->arrays = tl_fb_get_vector(&m->fb, root, ARRAYS, 4);
    TL_TRY(tl_fb_check(&m->fb, err));
    if (tl_icechunk_id_compare(&id, &m->id))
        return tl_icechunk_damaged(err, "It holds another manifest");
    if (!dictionary.data) return TL_OK;
    m->dictionary = ZSTD_createDDict(dictionary.data, (size_t)dictionary.size);
    if (!m->dictionary) return tl_icechunk_damaged(err, "Its dictionary cannot be loaded");
    return tl_arena_adopt(&m->base.arena, m->dictionary, free_dictionary, err);
}

/* A huge manifest is charged less than it takes: decoding it for every chunk would be far worse. */
static tl_code fetch(const tl_icechunk *db, const tl_icechunk_id *id, tl_icechunk_manifest **out,
                     tl_error *err)
{
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_MANIFEST_FILE, id);
    tl_icechunk_manifest *m = malloc(sizeof *m);
    if (!m) return tl_no_memory(err);
    *m = (tl_icechunk_manifest){.base = {.refs = 1}, .owner = db, .id = *id};
    tl_code rc = tl_icechunk_read_file(db, &m->base.arena, TL_ICECHUNK_MANIFEST_FILE, path.text,
                                       &m->fb, err);
    if (!rc) rc = decode(m, err);
    if (rc)
        tl_kv_version_release(&m->base);
    else
        tl_lru_put(&cache, key_of(db, id).bytes, sizeof(cache_key), m,
                   tl_min(m->fb.size + 8 * TL_KIB, tl_budget_bytes(cache.budget) / 4));
    *out = rc ? NULL : m;
    return rc ? tl_failure(tl_kv_wrap(db->base, path.text, "reading", rc, err)) : TL_OK;
}

/* Of the threads that miss one manifest, only one reads it. */
static tl_code load(tl_icechunk *db, const tl_icechunk_id *id, tl_icechunk_manifest **out,
                    tl_error *err)
{
    const cache_key key = key_of(db, id);
    tl_latch *latch = &db->loading_manifests[id->bytes[0] % TL_COUNT(db->loading_manifests)];
    if ((*out = tl_lru_get(&cache, &key, sizeof key))) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_latch_take(latch, err));
    const tl_code rc =
        (*out = tl_lru_get(&cache, &key, sizeof key)) ? TL_OK : fetch(db, id, out, err);
    tl_latch_give(latch);
    return rc;
}

tl_code tl_icechunk_cursor_open(tl_icechunk *db, const tl_icechunk_node *node,
                                const tl_icechunk_split *split, tl_icechunk_cursor *out,
                                tl_error *err)
{
    *out = (tl_icechunk_cursor){.db = db, .rank = node->rank};
    if (node->rank > TL_MAX_RANK)
        return tl_fail(err, TL_UNIMPLEMENTED, "An array has more than %d dimensions", TL_MAX_RANK);
    TL_TRY(load(db, &split->manifest, &out->manifest, err));
    const tl_fb_vector arrays = out->manifest->arrays;
    out->fb = out->manifest->fb;
    for (uint32_t low = 0, end = arrays.count; low < end && !out->refs.at;) {
        const uint32_t middle = low + (end - low) / 2;
        const tl_fb_table array = tl_fb_table_at(&out->fb, arrays, middle);
        tl_icechunk_node_id id;
        tl_fb_need_struct(&out->fb, array, ARRAY_NODE, &id, sizeof id);
        const int order = memcmp(&id, &node->id, sizeof id);
        if (!order) out->refs = tl_fb_get_vector(&out->fb, array, ARRAY_REFS, 4);
        if (order < 0)
            low = middle + 1;
        else
            end = middle;
    }
    tl_fb_expect(&out->fb, out->refs.at);
    return TL_OK;
}

static tl_code blame(const tl_icechunk_cursor *cursor, tl_code code, tl_error *err)
{
    return tl_kv_wrap(cursor->db->base,
                      tl_icechunk_path_of(TL_ICECHUNK_MANIFEST_FILE, &cursor->manifest->id).text,
                      "reading", code, err);
}

tl_code tl_icechunk_cursor_close(tl_icechunk_cursor *cursor, tl_code code, tl_error *err)
{
    if (!cursor->manifest) return code;
    if (!code && cursor->fb.is_damaged) code = blame(cursor, tl_fb_check(&cursor->fb, err), err);
    tl_kv_version_release(&cursor->manifest->base);
    cursor->manifest = NULL;
    return code;
}

const uint32_t *tl_icechunk_cursor_index(tl_icechunk_cursor *cursor, uint32_t position)
{
    static const uint32_t zeros[TL_MAX_RANK];
    tl_fb *fb = &cursor->fb;
    const tl_fb_vector index =
        tl_fb_get_vector(fb, tl_fb_table_at(fb, cursor->refs, position), INDEX, 4);
    const bool fits = index.at && (index.count == (uint32_t)cursor->rank || !cursor->rank);
    return tl_fb_expect(fb, fits) ? (const void *)(fb->data + index.at) : zeros;
}

const uint32_t *tl_icechunk_cursor_next(tl_icechunk_cursor *cursor, uint32_t position,
                                        const uint32_t **previous)
{
    const uint32_t *index = tl_icechunk_cursor_index(cursor, position);
    tl_fb_expect(&cursor->fb,
                 !*previous || tl_icechunk_index_compare(*previous, index, cursor->rank) < 0);
    return *previous = index;
}

int tl_icechunk_index_compare(const uint32_t *a, const uint32_t *b, int rank)
{
    for (int d = 0; d < rank; d++)
        if (a[d] != b[d]) return a[d] < b[d] ? -1 : 1;
    return 0;
}

uint32_t tl_icechunk_cursor_seek(tl_icechunk_cursor *cursor, const uint32_t *index, int rank)
{
    uint32_t first = 0;
    for (uint32_t count = cursor->refs.count, half; count; count = half) {
        half = count / 2;
        const uint32_t *found = tl_icechunk_cursor_index(cursor, first + half);
        if (tl_icechunk_index_compare(found, index, rank) < 0) first += count - half;
    }
    return first;
}

tl_icechunk_ref tl_icechunk_ref_decode(tl_fb *fb, tl_fb_table table)
{
    const tl_icechunk_id *file = tl_fb_get_struct(fb, table, CHUNK_FILE, sizeof *file);
    const tl_bytes data = tl_fb_get_bytes(fb, table, DATA);
    const uint64_t offset = tl_fb_get_number(fb, table, OFFSET, 8),
                   size = tl_fb_get_number(fb, table, SIZE, 8);
    if (!tl_fb_expect(fb, (offset | size) < INT64_MAX / 2)) return (tl_icechunk_ref){0};
    tl_icechunk_ref ref = {.offset = (int64_t)offset, .size = (int64_t)size};
    if (file) {
        ref.kind = TL_ICECHUNK_NATIVE;
        ref.file = *file;
    } else if (data.data) {
        ref = (tl_icechunk_ref){.kind = TL_ICECHUNK_INLINE, .size = data.size, .data = data.data};
    } else {
        ref.kind = TL_ICECHUNK_VIRTUAL;
        ref.location = tl_fb_get_text(fb, table, LOCATION);
        ref.etag = tl_fb_get_text(fb, table, ETAG);
        ref.modified = (uint32_t)tl_fb_get_number(fb, table, MODIFIED, 4);
    }
    return ref;
}

static void free_decoder(void *context)
{
    ZSTD_freeDCtx(context);
}

static tl_code expand_location(tl_icechunk_cursor *cursor, tl_bytes stored,
                               tl_icechunk_location *out, tl_error *err)
{
    static tl_context_pool decoders = {.destroy = free_decoder};
    if (!tl_fb_expect(&cursor->fb, stored.data && cursor->manifest->dictionary)) return TL_OK;
    ZSTD_DCtx *context = tl_context_pool_take(&decoders);
    if (!context && !(context = ZSTD_createDCtx())) return tl_no_memory(err);
    const size_t size =
        ZSTD_decompress_usingDDict(context, out->text, sizeof out->text - 1, stored.data,
                                   (size_t)stored.size, cursor->manifest->dictionary);
    tl_context_pool_give(&decoders, context);
    if (tl_fb_expect(&cursor->fb, !ZSTD_isError(size) && !memchr(out->text, 0, size)))
        out->text[size] = '\0';
    return TL_OK;
}

tl_code tl_icechunk_cursor_ref(tl_icechunk_cursor *cursor, uint32_t position,
                               tl_icechunk_location *room, tl_icechunk_ref *out, tl_error *err)
{
    tl_fb *fb = &cursor->fb;
    const tl_fb_table table = tl_fb_table_at(fb, cursor->refs, position);
    *out = tl_icechunk_ref_decode(fb, table);
    if (out->kind == TL_ICECHUNK_VIRTUAL && !out->location) {
        const tl_bytes stored = tl_fb_get_bytes(fb, table, COMPRESSED_LOCATION);
        tl_fb_expect(fb, stored.data);
        if (room) TL_TRY(expand_location(cursor, stored, room, err));
        out->location = room ? room->text : "";
    }
    return fb->is_damaged ? tl_failure(blame(cursor, tl_fb_check(fb, err), err)) : TL_OK;
}

/* ---- Writing ---- */

static tl_fb_ref put_shared_text(tl_fb_builder *b, const char *text, tl_fb_ref *last)
{
    if (!text) return 0;
    if (!*last || !tl_streq(tl_fb_built_text(b, *last), text)) *last = tl_fb_put_text(b, text);
    return *last;
}

tl_fb_ref tl_icechunk_ref_encode(tl_icechunk_ref_writer *writer, const uint32_t *index, int rank,
                                 const tl_icechunk_ref *ref)
{
    tl_fb_builder *b = &writer->builder;
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {
        [INDEX] = {.ref = tl_fb_put_vector(b, index, (size_t)rank, sizeof *index)}};
    if (ref->kind == TL_ICECHUNK_INLINE) {
        fields[DATA].ref = tl_fb_put_vector(b, ref->data, (size_t)ref->size, 1);
        return tl_fb_put_table(b, fields);
    }
    fields[OFFSET] = tl_fb_number((uint64_t)ref->offset, 8);
    fields[SIZE] = tl_fb_number((uint64_t)ref->size, 8);
    if (ref->kind == TL_ICECHUNK_NATIVE)
        fields[CHUNK_FILE] = tl_fb_struct(&ref->file, sizeof ref->file);
    fields[LOCATION].ref = put_shared_text(b, ref->location, &writer->location);
    fields[ETAG].ref = put_shared_text(b, ref->etag, &writer->etag);
    fields[MODIFIED] = tl_fb_number(ref->modified, 4);
    return tl_fb_put_table(b, fields);
}

tl_code tl_icechunk_manifest_encode(tl_icechunk_ref_writer *writer, tl_builder *refs,
                                    const tl_icechunk_id *id, const tl_icechunk_node *node,
                                    tl_room *out, tl_error *err)
{
    tl_fb_builder *b = &writer->builder;
    tl_builder arrays = {0};
    tl_fb_list_add(&arrays, TL_FB_TABLE(b, [ARRAY_NODE] = tl_fb_struct(&node->id, sizeof node->id),
                                        [ARRAY_REFS] = {.ref = tl_fb_put_list(b, refs)}));
    const tl_fb_ref root = TL_FB_TABLE(
        b, [ID] = tl_fb_struct(id, sizeof *id), [ARRAYS] = {.ref = tl_fb_put_list(b, &arrays)});
    return tl_icechunk_wrap(b, root, TL_ICECHUNK_MANIFEST_FILE, out, err);
}
