/* The values of an OCDBT database as objects. One that lies in a data file opens that for each
 * read, so it holds no descriptor. */
#include <isa-l/crc64.h>
#include <stdlib.h>

#include "kv/adapter.h"
#include "kv/ranges.h"
#include "kv/staleness.h"
#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

/* Readers make room for a whole value first, so a larger size is checked against its file. */
#define MOST_TRUSTED (64 * TL_MIB)

typedef struct value {
    tl_object base;
    tl_kvstore *owner;
    tl_ocdbt_location location;
    tl_object file; /* Under its lock: what a remote data file was like, once it has been opened. */
    char text[];    /* The path, or the value itself. */
} value;

/* Equal generations mean equal content: the same bytes in a leaf, or the same location. */
tl_generation tl_ocdbt_generation(const tl_ocdbt_entry *entry)
{
    if (!entry) return tl_no_value;
    const tl_ocdbt_location *location = &entry->location;
    const void *text = location->path ? location->path : entry->data;
    const uint64_t length = location->path ? strlen(location->path) : (uint64_t)location->size;
    return tl_generation_of((uint64_t[]){crc64_ecma_refl(0, text, length),
                                         crc64_jones_refl(0, text, length),
                                         (uint64_t)location->size, (uint64_t)location->offset},
                            location->path ? 4 : 3);
}

static const tl_ocdbt *database_of(const value *v)
{
    return (const tl_ocdbt *)v->owner->kv;
}

static tl_code open_file(value *v, tl_access access, tl_object **out, tl_error *err)
{
    const tl_kvstore *data = database_of(v)->data;
    if (!tl_kv_is_service(data))
        return tl_ocdbt_open_location(data, &v->location, access, out, err);
    tl_lock(v);
    const tl_object like = {
        .size = v->file.size, .generation = v->file.generation, .revision = v->file.revision};
    tl_unlock(v);
    if (like.revision && !(tl_work_current() && tl_work_current()->batch))
        return tl_kv_assume(data, v->location.path, &like, out, err);
    TL_TRY(tl_ocdbt_open_location(data, &v->location, access, out, err));
    tl_lock(v);
    v->file.size = (*out)->size;
    v->file.generation = (*out)->generation;
    v->file.revision = (*out)->revision;
    tl_unlock(v);
    return TL_OK;
}

static tl_code read_from_file(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    value *v = (value *)base;
    tl_object *file = NULL, *slice = NULL;
    if (!count) return TL_OK;
    tl_access access = tl_first_access(ranges, count);
    access.offset += v->location.offset;
    tl_code rc = open_file(v, access, &file, err);
    if (!rc) rc = tl_object_slice(file, v->location.offset, v->location.size, &slice, err);
    tl_scope immutable;
    tl_staleness_enter_immutable(&immutable, tl_staleness_current());
    if (!rc) rc = slice->ops->read(slice, ranges, count, err);
    tl_scope_leave(&immutable);
    for (int i = 0; i < count && !rc; i++) tl_count_range(tl_ocdbt_store.metrics, ranges[i].size);
    tl_object_release(slice);
    tl_object_release(file);
    return tl_ocdbt_wrap_error(database_of(v)->data, "value", &v->location, rc, err);
}

static tl_code visit_inline(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                            void *arg, tl_error *err)
{
    tl_count_range(tl_ocdbt_store.metrics, size);
    visitor(arg, ((value *)base)->text + offset);
    return TL_OK;
}

static void destroy(tl_object *base)
{
    tl_kvstore_release(((value *)base)->owner);
    free(base);
}

static const tl_object_ops in_file = {.read = read_from_file, .visit = NULL, .destroy = destroy},
                           in_leaf = {tl_object_read_by_visiting, visit_inline, destroy};

tl_code tl_ocdbt_value_open(tl_ocdbt *db, const tl_ocdbt_entry *entry, tl_object **out,
                            tl_error *err)
{
    const char *path = entry->location.path;
    const size_t size = path ? strlen(path) + 1 : (size_t)entry->location.size;
    if (path && entry->location.size > MOST_TRUSTED) {
        tl_object *file;
        const tl_code rc =
            tl_ocdbt_open_location(db->data, &entry->location, TL_ACCESS_NOTHING, &file, err);
        tl_object_release(file);
        if (rc)
            return tl_failure(tl_ocdbt_wrap_error(db->data, "value", &entry->location, rc, err));
    }
    value *v = calloc(1, sizeof *v + size);
    if (!v || tl_kv_handle(&db->kv, "", &v->owner, NULL)) {
        free(v);
        return tl_no_memory(err);
    }
    v->base = (tl_object){.refs = 1,
                          .ops = path ? &in_file : &in_leaf,
                          .size = entry->location.size,
                          .generation = tl_ocdbt_generation(entry),
                          .revision = 1,
                          .is_remote = path && tl_kv_reaches_remote(db->data->kv)};
    v->location = entry->location;
    memcpy(v->text, path ? path : entry->data, size);
    if (path) v->location.path = v->text;
    *out = &v->base;
    return TL_OK;
}

/* The files of an old version are not shared, since gc may be about to delete them. Nor does a
 * database whose manifest lies elsewhere use another's files: the other's gc could not find it. */
bool tl_ocdbt_can_share(const tl_ocdbt *db, const tl_object *object, tl_arena *arena,
                        tl_ocdbt_location *out)
{
    if (object->ops != &in_file) return false;
    const value *v = (const value *)object;
    const tl_ocdbt *source = database_of(v);
    if (source->is_old || !tl_streq(source->site.domain, db->site.domain) ||
        !tl_starts_with(source->site.path, db->site.path))
        return false;
    const char *below = source->site.path + strlen(db->site.path);
    if (*below ? *below == '/' || strstr(below, "..") || db->is_split
               : !tl_streq(source->versioned.domain, db->versioned.domain))
        return false;
    *out = v->location;
    out->path = tl_arena_printf(arena, "%s%s", below, v->location.path);
    out->base_length += (int64_t)strlen(below);
    return !arena->failed && strlen(db->data->path) + strlen(out->path) < TL_MAX_KEY;
}
