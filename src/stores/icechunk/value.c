/* The values of a repository as objects. One that lies in a file opens that for each read, so it
 * holds no descriptor. */
#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>

#include "kv/adapter.h"
#include "kv/ranges.h"
#include "kv/staleness.h"
#include "stores/icechunk/parts.h"

/* Readers make room for a whole value first, so a larger size is checked against its file. */
#define MOST_TRUSTED (64 * TL_MIB)
/* Smaller chunks that share a file are read from one mapping of it. */
#define MOST_MAPPED (64 * TL_KIB)

typedef struct value {
    tl_object base;
    tl_kvstore *owner;
    tl_icechunk_ref ref;
    char room[];
} value;

static tl_code find_chunk(tl_icechunk_cursor *cursor, const uint32_t *index,
                          tl_icechunk_ref_taker take, void *arg, tl_error *err)
{
    const uint32_t at = tl_icechunk_cursor_seek(cursor, index, cursor->rank);
    tl_icechunk_location room;
    tl_icechunk_ref ref = {0};
    if (at < cursor->refs.count &&
        !tl_icechunk_index_compare(tl_icechunk_cursor_index(cursor, at), index, cursor->rank))
        TL_TRY(tl_icechunk_cursor_ref(cursor, at, &room, &ref, err));
    return cursor->fb.is_damaged ? TL_OK : take(arg, &ref, err);
}

tl_code tl_icechunk_look_up(tl_icechunk *db, const tl_icechunk_snapshot *snapshot, const char *key,
                            tl_icechunk_ref_taker take, void *arg, tl_error *err)
{
    tl_icechunk_key parsed;
    const tl_icechunk_node *node =
        tl_icechunk_key_parse(key, &parsed)
            ? tl_icechunk_find_node(snapshot->nodes, snapshot->node_count, key, parsed.path_length)
            : NULL;
    if (node && !parsed.is_chunk)
        return take(arg,
                    &(tl_icechunk_ref){.kind = TL_ICECHUNK_INLINE,
                                       .size = node->metadata.size,
                                       .data = node->metadata.data},
                    err);
    const tl_icechunk_split *split =
        node && node->rank == parsed.rank ? tl_icechunk_find_split(node, parsed.index) : NULL;
    if (!split) return take(arg, &(tl_icechunk_ref){0}, err);
    tl_icechunk_cursor cursor;
    tl_code rc = tl_icechunk_cursor_open(db, node, split, &cursor, err);
    if (!rc) rc = find_chunk(&cursor, parsed.index, take, arg, err);
    return tl_icechunk_cursor_close(&cursor, rc, err);
}

static void digest(uint64_t sums[static 2], const void *data, size_t size)
{
    sums[0] = crc64_ecma_refl(sums[0], data, size);
    sums[1] = crc64_jones_refl(sums[1], data, size);
}

tl_generation tl_icechunk_generation(const tl_icechunk_ref *ref)
{
    uint64_t numbers[] = {0, 0, (uint64_t)ref->offset, (uint64_t)ref->size,
                          (uint64_t)ref->modified << 8 | ref->kind};
    if (!ref->kind) return tl_no_value;
    if (ref->kind == TL_ICECHUNK_NATIVE) memcpy(numbers, &ref->file, sizeof ref->file);
    if (ref->kind == TL_ICECHUNK_INLINE) digest(numbers, ref->data, (size_t)ref->size);
    if (ref->location) digest(numbers, ref->location, strlen(ref->location) + 1);
    if (ref->etag) digest(numbers, ref->etag, strlen(ref->etag));
    return tl_generation_of(numbers, TL_COUNT(numbers));
}

size_t tl_icechunk_ref_room(const tl_icechunk_ref *ref)
{
    if (ref->kind == TL_ICECHUNK_INLINE) return (size_t)ref->size;
    return (ref->location ? strlen(ref->location) + 1 : 0) +
           (ref->etag ? strlen(ref->etag) + 1 : 0);
}

void tl_icechunk_ref_move(tl_icechunk_ref *ref, char *room)
{
    const size_t first = ref->location ? strlen(ref->location) + 1 : 0;
    if (ref->kind == TL_ICECHUNK_INLINE)
        ref->data = ref->size ? memcpy(room, ref->data, (size_t)ref->size) : room;
    if (ref->location) ref->location = memcpy(room, ref->location, first);
    if (ref->etag) ref->etag = memcpy(room + first, ref->etag, strlen(ref->etag) + 1);
}

static tl_code blame_file(const value *v, tl_code code, tl_error *err)
{
    if (!code || v->ref.kind != TL_ICECHUNK_NATIVE) return code;
    return tl_kv_wrap(((tl_icechunk *)v->owner->kv)->base,
                      tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, &v->ref.file).text, "reading",
                      code, err);
}

/* Gives the value's own range of its file. `access` is relative to that. */
static tl_code open_range(const value *v, tl_access access, tl_object **out, tl_error *err)
{
    tl_icechunk *db = (tl_icechunk *)v->owner->kv;
    const tl_icechunk_ref *ref = &v->ref;
    tl_object *file;
    *out = NULL;
    if (ref->kind == TL_ICECHUNK_VIRTUAL) return tl_icechunk_follow(db, ref, access, out, err);
    access.offset += ref->offset;
    access.scattered = ref->offset && access.size <= MOST_MAPPED && !v->base.is_remote;
    TL_TRY(tl_icechunk_open_file(db, tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, &ref->file).text,
                                 access, &file, err));
    const tl_code rc =
        ref->offset + ref->size <= file->size
            ? tl_object_slice(file, ref->offset, ref->size, out, err)
            : tl_icechunk_damaged(err, "It has %" PRId64 " bytes, but a chunk ends at %" PRId64,
                                  file->size, ref->offset + ref->size);
    tl_object_release(file);
    return rc;
}

static tl_code read_from_file(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    const value *v = (value *)base;
    tl_object *range;
    if (!count) return TL_OK;
    tl_code rc = open_range(v, tl_first_access(ranges, count), &range, err);
    tl_scope immutable;
    tl_staleness_enter_immutable(&immutable, tl_staleness_current());
    if (!rc) rc = range->ops->read(range, ranges, count, err);
    tl_scope_leave(&immutable);
    tl_object_release(range);
    for (int i = 0; i < count && !rc; i++)
        tl_count_range(tl_icechunk_store.metrics, ranges[i].size);
    return blame_file(v, rc, err);
}

static tl_code visit_inline(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                            void *arg, tl_error *err)
{
    tl_count_range(tl_icechunk_store.metrics, size);
    visitor(arg, ((value *)base)->ref.data + offset);
    return TL_OK;
}

static void destroy(tl_object *base)
{
    tl_kvstore_release(((value *)base)->owner);
    free(base);
}

static const tl_object_ops in_file = {.read = read_from_file, .destroy = destroy},
                           in_manifest = {.read = tl_object_read_by_visiting,
                                          .visit = visit_inline,
                                          .destroy = destroy};

static bool is_remote(const tl_icechunk *db, const tl_icechunk_ref *ref)
{
    if (ref->kind == TL_ICECHUNK_VIRTUAL) return !tl_starts_with(ref->location, "file:");
    return ref->kind == TL_ICECHUNK_NATIVE && tl_kv_reaches_remote(db->base->kv);
}

tl_code tl_icechunk_value_open(tl_icechunk *db, const tl_icechunk_ref *ref, tl_object **out,
                               tl_error *err)
{
    *out = NULL;
    if (!ref->kind) return TL_OK;
    const bool is_inline = ref->kind == TL_ICECHUNK_INLINE;
    value *v = malloc(sizeof *v + tl_icechunk_ref_room(ref));
    if (!v || tl_kv_handle(&db->kv, "", &v->owner, NULL)) {
        free(v);
        return tl_no_memory(err);
    }
    v->base =
        (tl_object){.refs = 1,
                    .ops = is_inline ? &in_manifest : &in_file,
                    .size = ref->size,
                    .generation = tl_icechunk_generation(ref),
                    .revision = ref->kind != TL_ICECHUNK_VIRTUAL || ref->etag || ref->modified,
                    .is_remote = is_remote(db, ref)};
    v->ref = *ref;
    tl_icechunk_ref_move(&v->ref, v->room);
    tl_object *range = NULL;
    const tl_code rc = is_inline || ref->size <= MOST_TRUSTED
                           ? TL_OK
                           : blame_file(v, open_range(v, TL_ACCESS_NOTHING, &range, err), err);
    tl_object_release(range);
    if (rc)
        destroy(&v->base);
    else
        *out = &v->base;
    return rc;
}

const tl_icechunk_ref *tl_icechunk_shared_ref(const tl_icechunk *db, const tl_object *object)
{
    const value *v = (const value *)object;
    return object->ops == &in_file &&
                   tl_streq(((tl_icechunk *)v->owner->kv)->identity, db->identity)
               ? &v->ref
               : NULL;
}
