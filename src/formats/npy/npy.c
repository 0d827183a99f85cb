/* NumPy's .npy files. */
#include "formats/npy/npy.h"

#include "formats/zarr/zarr.h"

static bool holds_objects(const tl_json *descr)
{
    for (size_t i = 0; i < tl_json_count(descr); i++)
        if (holds_objects(tl_json_at(tl_json_at(descr, i), 1))) return true;
    return tl_json_str(descr) && strchr(descr->text, 'O');
}

/* `shape` has room for any rank. */
static tl_code parse(tl_arena *arena, tl_flat_array *array, int64_t *shape, tl_error *err)
{
    const tl_json *header = array->header, *descr = tl_json_get(header, "descr");
    tl_zarr_type type;
    TL_TRY(tl_json_reject_duplicates(header, NULL, err));
    TL_TRY(tl_json_require(header, TL_NAMES("descr", "fortran_order", "shape"), err));
    if (holds_objects(descr))
        return tl_undecodable(err, "It holds pickled Python objects, which are never loaded");
    /* Zarr v2 took its spelling of types from NumPy. */
    TL_TRY(tl_zarr2_type_from_json(arena, descr, &type, err));
    array->dtype = type.dtype;
    array->byte_order = type.order;
    TL_TRY(tl_json_member_bool(header, "fortran_order", &array->is_fortran, err));
    return tl_json_in(
        "shape",
        tl_json_need_ints(tl_json_get(header, "shape"), 0, TL_INF - 1, &array->rank, shape, err),
        err);
}

static bool recognizes(tl_bytes head)
{
    return tl_bytes_have(head, 0, TL_NPY_MAGIC, TL_NPY_MAGIC_BYTES);
}

static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    int64_t shape[TL_MAX_RANK];
    tl_flat_array array = {.rank = -1, .shape = shape, .file_size = file->size};
    TL_TRY(tl_npy_read_header(&description->arena, file, &array.header, &array.offset, err));
    const tl_code rc = parse(&description->arena, &array, shape, err);
    if (rc == TL_INVALID_ARGUMENT) return tl_wrap(err, TL_FAILED_PRECONDITION, "In its header");
    return rc ? rc : tl_plain_describe_flat(description, &array, err);
}

const tl_format tl_npy_format = {
    TL_FILE_FORMAT("npy"),
    .members = (const char *const[]){NULL},
    .defaults = "{}",
    .short_name = "npy",
    .suffixes = TL_NAMES(".npy"),
    .is_safe = true,
    .recognizes = recognizes,
    .load = load,
    .constrain = tl_plain_constrain,
    .locate = tl_plain_locate_flat,
};
