/* NumPy's .npy files, cut into slabs that each lie in one range of the file. */
#include "format/npy.h"

#include <inttypes.h>

#include "format/zarr.h"

/* Fortran order is mostly read into C order, and transposing wants whole cache lines. */
enum { CACHE_LINE = 64 };
#define THICKEST_SLAB (32 * TL_MIB)

typedef struct contents {
    tl_codec slab;
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK];
    int64_t offset, bytes;
    tl_byte_order order;
} contents;

static bool holds_objects(const tl_json *descr)
{
    for (size_t i = 0; i < tl_json_count(descr); i++)
        if (holds_objects(tl_json_at(tl_json_at(descr, i), 1))) return true;
    return tl_json_str(descr) && strchr(descr->text, 'O');
}

static void cut_into_slabs(contents *c, bool fortran_order)
{
    tl_codec *slab = &c->slab;
    int64_t limit = TL_SLAB_BYTES;
    c->bytes = slab->dtype->size;
    for (int i = slab->rank; i-- > 0;) {
        const int d = slab->order[i] = fortran_order ? slab->rank - 1 - i : i;
        c->strides[d] = c->bytes;
        c->bytes = tl_mul_saturated(c->bytes, c->shape[d]);
    }
    if (fortran_order && slab->rank)
        limit =
            tl_clamp(tl_mul_saturated(c->strides[slab->rank - 1] / slab->dtype->size, CACHE_LINE),
                     limit, THICKEST_SLAB);
    for (int d = 0; d < slab->rank; d++)
        slab->shape[d] = c->bytes ? tl_clamp(limit / c->strides[d], 1, c->shape[d]) : 1;
}

static tl_code parse(tl_arena *arena, const tl_json *header, contents *c, tl_error *err)
{
    const tl_json *descr = tl_json_get(header, "descr");
    tl_zarr_type type;
    int rank = -1;
    bool fortran_order = false;
    TL_TRY(tl_json_require(header, TL_NAMES("descr", "fortran_order", "shape"), err));
    if (holds_objects(descr))
        return tl_undecodable(err, "It holds pickled Python objects, which are never loaded");
    /* Zarr v2 took its spelling of types from NumPy. */
    TL_TRY(tl_zarr2_type_from_json(arena, descr, &type, err));
    TL_TRY(tl_json_member_bool(header, "fortran_order", &fortran_order, err));
    TL_TRY(tl_json_in(
        "shape",
        tl_json_need_ints(tl_json_get(header, "shape"), 0, TL_INF - 1, &rank, c->shape, err), err));
    c->offset = tl_plain_int(header, "offset");
    c->slab = tl_plain_chunk(type.dtype, rank);
    c->order = type.order;
    cut_into_slabs(c, fortran_order);
    return TL_OK;
}

static bool recognizes(tl_bytes head)
{
    return tl_bytes_have(head, 0, TL_NPY_MAGIC, TL_NPY_MAGIC_BYTES);
}

static tl_code load(tl_arena *arena, tl_object *file, const tl_json *spec, const tl_json **out,
                    tl_error *err)
{
    int64_t offset;
    contents c;
    TL_TRY(tl_npy_read_header(arena, file, out, &offset, err));
    tl_json *header = tl_json_edit(arena, *out);
    tl_plain_set_int(arena, header, "offset", offset);
    *out = header;
    const tl_code rc = parse(arena, header, &c, err);
    if (rc)
        return rc == TL_INVALID_ARGUMENT ? tl_wrap(err, TL_FAILED_PRECONDITION, "In its header")
                                         : rc;
    if (c.bytes <= file->size - offset) return TL_OK;
    return tl_undecodable(err, "It is truncated: %" PRId64 " bytes are too few for a shape of %s",
                          file->size, tl_show_shape(c.slab.rank, c.shape).text);
}

static tl_code describe(tl_description *description, tl_error *err)
{
    tl_arena *arena = &description->arena;
    contents *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    description->detail = c;
    TL_TRY(parse(arena, description->stored, c, err));
    c->slab.fill = tl_arena_zeroed(arena, (size_t)c->slab.dtype->size);
    if (!c->slab.fill) return tl_no_memory(err);
    TL_TRY(tl_plain_describe(description, &c->slab, c->shape, err));
    const tl_layout layout = {c->slab.rank, .order = tl_wishes_order(c->slab.rank, c->slab.order)};
    TL_TRY(tl_schema_set_layout(&description->schema, &layout, err));
    return tl_dense_codec_in(arena, &c->slab, c->order, &(tl_pipeline){0}, &description->codec,
                             err);
}

static tl_code place(const tl_description *description, const int64_t *cell, tl_place *out,
                     tl_error *err)
{
    const contents *c = description->detail;
    tl_codec slab = c->slab;
    out->is_range = true;
    out->offset = c->offset;
    for (int d = 0; d < slab.rank; d++) {
        const int64_t start = cell[d] * slab.shape[d];
        out->offset += start * c->strides[d];
        slab.shape[d] = tl_min(slab.shape[d], c->shape[d] - start);
    }
    out->size = tl_product(slab.rank, slab.shape, slab.dtype->size);
    out->codec = description->codec;
    if (out->size == out->codec->bytes) return TL_OK;
    return tl_dense_codec_in(&out->arena, &slab, c->order, &(tl_pipeline){0}, &out->codec, err);
}

const tl_format tl_npy_format = {
    .name = "npy",
    .scheme = "npy",
    .metadata_key = "",
    .members = (const char *const[]){NULL},
    .defaults = "{}",
    .changing = (const char *const[]){NULL},
    .recognizes = recognizes,
    .load = load,
    .normalize_codec = tl_plain_no_codec,
    .constrain = tl_plain_constrain,
    .describe = describe,
    .place = place,
};
