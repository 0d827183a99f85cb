/* Finds where in its file each chunk of a stored array lies. */
#include <stdlib.h>

#include "array/engine/chunked.h"
#include "ops/refs/refs.h"
#include "stores/refs/refs.h"

typedef struct collector {
    tl_chunk_lister base;
    tl_builder rows;
    int rank;
    int64_t file_size;
} collector;

static tl_code collect(tl_chunk_lister *base, const int64_t *cell, int64_t offset, int64_t size,
                       tl_error *err)
{
    collector *self = (collector *)base;
    if (offset < 0 || size > self->file_size - offset)
        return tl_undecodable(err, "A chunk lies past the end of the file");
    tl_builder_add(&self->rows, cell, (size_t)self->rank * sizeof *cell);
    tl_builder_add(&self->rows, (int64_t[]){offset, size}, 2 * sizeof *cell);
    return self->rows.failed ? tl_no_memory(err) : tl_work_check(err);
}

static tl_code obstacle(const char *reason, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED, "%s", reason);
}

/* Each chunk is one run of bytes, so the dimensions outside one that is cut have extent 1. */
static int64_t cut_flat(const tl_flat *flat, int axis, int64_t period, int64_t *chunk)
{
    int64_t size = flat->base.dtype->size;
    bool is_cut = false;
    for (int d = flat->base.rank; d-- > 0; size *= chunk[d]) {
        const int64_t extent = d == axis ? period : flat->base.shape[d];
        is_cut |= !d && flat->gap;
        chunk[d] = is_cut ? 1 : tl_divisor_near(extent, tl_max(TL_SLAB_BYTES / size, 1));
        is_cut |= d == axis || chunk[d] < extent;
    }
    return size;
}

static tl_code list_flat(const tl_description *description, int axis, int64_t period, collector *c,
                         tl_error *err)
{
    const tl_flat *flat = tl_flat_of(description->codec);
    const int64_t *shape = flat->base.shape;
    int64_t *chunk = c->base.shape, cell[TL_MAX_RANK] = {0};
    if (flat->is_irregular) return obstacle("It is a strided view of other elements", err);
    if (flat->bits) return obstacle("Its elements are packed into bits", err);
    for (int d = 0; d < c->rank; d++)
        if (flat->base.order[d] != d) return obstacle("It is in column-major order", err);
    tl_location whole;
    const tl_code rc = tl_location_of(description, cell, &whole, err);
    const bool is_plain = !rc && whole.is_range && whole.codec == description->codec;
    tl_arena_free(&whole.arena);
    if (!is_plain) return rc ? rc : obstacle("Its elements are not one range of the file", err);
    c->base.byte_order = flat->slab->byte_order;
    const int64_t size = cut_flat(flat, axis, period, chunk);
    for (int d = 0; whole.size && d >= 0;) {
        int64_t offset = whole.offset;
        for (d = 0; d < c->rank; d++) offset += cell[d] * chunk[d] * flat->strides[d];
        TL_TRY(collect(&c->base, cell, offset, size, err));
        while (--d >= 0 && ++cell[d] * chunk[d] >= shape[d]) cell[d] = 0;
    }
    return TL_OK;
}

/* numcodecs shuffles only whole elements, and netCDF puts a checksum of four bytes before that. */
static tl_code check_codecs(const tl_json *codecs, int element_size, tl_error *err)
{
    int64_t unit = element_size;
    for (size_t i = 0; i < tl_json_count(codecs); i++) {
        const tl_json *codec = tl_json_at(codecs, i);
        const char *id = tl_json_get_str(codec, "id");
        int64_t size = 1;
        tl_json_to_int(tl_json_get(codec, "elementsize"), &size);
        if (unit % size) return obstacle("Its shuffle filter is given a part of an element", err);
        if (!tl_streq(id, "shuffle"))
            unit = tl_streq(id, "fletcher32") ? tl_min(unit & -unit, 4) : 1;
    }
    return TL_OK;
}

static tl_code list_in(const tl_description *description, tl_object *file, int axis, int64_t period,
                       collector *c, tl_error *err)
{
    const tl_container_ops *ops = description->format->container;
    c->file_size = file->size;
    if (tl_flat_of(description->codec)) return list_flat(description, axis, period, c, err);
    if (!ops || !ops->list_chunks) return obstacle("Its format has no chunks to refer to", err);
    memcpy(c->base.shape, description->codec->shape, (size_t)c->rank * sizeof *c->base.shape);
    TL_TRY(ops->list_chunks(description, file, &c->base, err));
    return check_codecs(c->base.codecs, description->codec->dtype->size, err);
}

tl_code tl_chunk_listing_read(const tl_array *array, int axis, int64_t period, bool is_moved,
                              tl_chunk_listing *out, tl_error *err)
{
    tl_arena *arena = &out->arena;
    const tl_driver *driver = array->driver;
    if (driver->ops != &tl_chunked_ops || !tl_transform_is_identity(array->transform))
        return obstacle("It is a view", err);
    tl_description *description = tl_chunked_current((tl_chunked *)driver);
    TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
    if (!description->format->load) return obstacle("It does not lie in one file", err);
    TL_TRY(tl_kvstore_at(arena, driver->kvstore, driver->kvstore->path, &out->file, err));
    tl_object *file;
    TL_TRY(tl_kv_open(out->file, "", (tl_access){.size = 1}, &file, err));
    collector c = {.base = {.arena = arena, .shape = out->chunking.shape, .found = collect},
                   .rank = driver->rank};
    tl_code rc = tl_file_check_unchanged(out->file, file, &description->generation,
                                         file ? file->size : 0, err);
    if (!rc) out->stamp = tl_file_stamp(arena, out->file, file, is_moved);
    if (!rc) rc = list_in(description, file, axis, period, &c, err);
    tl_object_release(file);
    TL_TRY(tl_arena_adopt(arena, c.rows.data, free, err));
    out->rank = c.rank;
    out->chunking.byte_order = c.base.byte_order;
    out->chunking.codecs = tl_json_count(c.base.codecs) ? c.base.codecs : NULL;
    out->fill = description->codec->fill;
    out->rows = (const int64_t *)c.rows.data;
    out->count = (int64_t)(c.rows.length / sizeof *out->rows) / (c.rank + 2);
    return tl_arena_check(arena, rc, err);
}
