/* NumPy's .npy files. */
#include "formats/npy/npy.h"

#include <inttypes.h>

#include "formats/zarr/zarr.h"

typedef struct contents {
    tl_codec whole;
    tl_byte_order order;
} contents;

static bool holds_objects(const tl_json *descr)
{
    for (size_t i = 0; i < tl_json_count(descr); i++)
        if (holds_objects(tl_json_at(tl_json_at(descr, i), 1))) return true;
    return tl_json_str(descr) && strchr(descr->text, 'O');
}

static tl_code parse(tl_arena *arena, const tl_json *header, contents *c, tl_error *err)
{
    const tl_json *descr = tl_json_get(header, "descr");
    tl_zarr_type type;
    int rank = -1;
    int64_t shape[TL_MAX_RANK];
    bool fortran_order = false;
    TL_TRY(tl_json_require(header, TL_NAMES("descr", "fortran_order", "shape"), err));
    if (holds_objects(descr))
        return tl_undecodable(err, "It holds pickled Python objects, which are never loaded");
    /* Zarr v2 took its spelling of types from NumPy. */
    TL_TRY(tl_zarr2_type_from_json(arena, descr, &type, err));
    TL_TRY(tl_json_member_bool(header, "fortran_order", &fortran_order, err));
    TL_TRY(tl_json_in(
        "shape", tl_json_need_ints(tl_json_get(header, "shape"), 0, TL_INF - 1, &rank, shape, err),
        err));
    c->whole = tl_plain_chunk(type.dtype, rank);
    c->order = type.order;
    for (int d = 0; d < rank; d++) {
        c->whole.shape[d] = shape[d];
        if (fortran_order) c->whole.order[d] = rank - 1 - d;
    }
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
    const tl_code rc = parse(arena, *out, &c, err);
    if (rc)
        return rc == TL_INVALID_ARGUMENT ? tl_wrap(err, TL_FAILED_PRECONDITION, "In its header")
                                         : rc;
    const int64_t size = tl_product(c.whole.rank, c.whole.shape, c.whole.dtype->size);
    tl_json *header = tl_json_edit(arena, *out);
    tl_plain_set_int(arena, header, "offset", offset);
    tl_plain_set_int(arena, header, "size", size);
    tl_plain_set_int(arena, header, "file_size", file->size);
    *out = header;
    if (size <= file->size - offset) return TL_OK;
    return tl_undecodable(err, "It is truncated: %" PRId64 " bytes are too few for a shape of %s",
                          file->size, tl_show_shape(c.whole.rank, c.whole.shape).text);
}

static tl_code describe(tl_description *description, tl_error *err)
{
    contents c;
    TL_TRY(parse(&description->arena, description->stored, &c, err));
    return tl_plain_describe_flat(description, &c.whole, c.order, 0, err);
}

const tl_format tl_npy_format = {
    .name = "npy",
    .scheme = "npy",
    .short_name = "npy",
    .suffixes = TL_NAMES(".npy"),
    .is_safe = true,
    .metadata_key = "",
    .members = (const char *const[]){NULL},
    .defaults = "{}",
    .changing = TL_NAMES("file_size"),
    .recognizes = recognizes,
    .load = load,
    .normalize_codec = tl_plain_no_codec,
    .constrain = tl_plain_constrain,
    .describe = describe,
    .locate = tl_plain_locate_flat,
};
