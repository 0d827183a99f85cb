/* What the formats of single files share. */
#include "formats/file.h"

#include <inttypes.h>

tl_code tl_plain_no_codec(tl_arena *arena, const tl_json *codec, const tl_json **out, tl_error *err)
{
    return tl_invalid(err, "The \"%s\" driver has no codecs", tl_json_get_str(codec, "driver"));
}

tl_code tl_plain_constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    return schema->fill ? tl_invalid(err, "fill_value not supported by a plain file") : TL_OK;
}

tl_code tl_plain_describe(tl_description *description, const tl_json *header, const tl_codec *like,
                          const int64_t *shape, tl_error *err)
{
    tl_dim dims[TL_MAX_RANK];
    for (int d = 0; d < like->rank; d++) dims[d] = tl_dim_explicit(0, shape[d]);
    description->metadata = description->stored = header;
    description->prefix = "";
    tl_grid_regular(&description->grid, like->rank, like->shape);
    TL_TRY(tl_schema_set_dtype(&description->schema, like->dtype, err));
    return tl_schema_set_domain(&description->schema, like->rank, dims, err);
}

tl_code tl_as_damage(tl_code code, const char *where, tl_error *err)
{
    return code == TL_INVALID_ARGUMENT ? tl_wrap(err, TL_FAILED_PRECONDITION, "%s", where) : code;
}

tl_code tl_check_utf8(const tl_json *string, tl_error *err)
{
    if (string->kind == TL_JSON_STRING && tl_is_utf8(string->text, string->length)) return TL_OK;
    return tl_json_expected(string, "string of valid UTF-8", err);
}

const char *tl_sniff_impostor(const tl_kvstore *store)
{
    char head[64];
    tl_object *file;
    tl_error ignored;
    if (tl_kv_open(store, "", (tl_access){.size = sizeof head}, &file, &ignored) || !file)
        return NULL;
    const int64_t have = tl_min(file->size, sizeof head);
    const bool read = have && !tl_object_read(file, 0, have, head, &ignored);
    tl_object_release(file);
    if (!have) return "It is empty, as after an incomplete download";
    return read ? tl_impostor((tl_bytes){head, have}) : NULL;
}

typedef struct flat_range {
    int64_t offset, size, file_size;
} flat_range;

tl_code tl_plain_describe_flat(tl_description *description, const tl_flat_array *array,
                               tl_error *err)
{
    tl_arena *arena = &description->arena;
    const int rank = array->rank;
    if (rank < 0 || rank > TL_MAX_RANK) return tl_undecodable(err, "It has %d dimensions", rank);
    tl_codec whole = tl_plain_chunk(array->dtype, rank);
    for (int d = 0; d < rank; d++) {
        if (array->shape[d] < 0 || array->shape[d] >= TL_INF)
            return tl_undecodable(err, "It has an extent of %" PRId64, array->shape[d]);
        whole.shape[d] = array->shape[d];
        if (array->is_fortran) whole.order[d] = rank - 1 - d;
    }
    int64_t size = array->packed_bits
                       ? tl_ceil_div(tl_product(rank, whole.shape, array->packed_bits), 8)
                       : tl_product(rank, whole.shape, array->dtype->size);
    const int64_t record_size = size ? array->record_size : 0;
    if (record_size)
        size = tl_add_saturated(tl_mul_saturated(*whole.shape - 1, record_size),
                                tl_product(rank - 1, whole.shape + 1, array->dtype->size));
    if (array->strides && size) {
        if (size == INT64_MAX) return tl_undecodable(err, "It has too many elements");
        size = array->dtype->size;
        for (int d = 0; d < rank; d++)
            size = tl_add_saturated(size, tl_mul_saturated(whole.shape[d] - 1, array->strides[d]));
    }
    if (array->offset < 0 || size > array->file_size - array->offset)
        return tl_undecodable(err,
                              "It is truncated: %" PRId64 " bytes are too few for a shape of %s",
                              array->file_size, tl_show_shape(rank, whole.shape).text);
    flat_range *range = tl_arena_array(arena, 1, sizeof *range);
    if (!range) return tl_no_memory(err);
    *range = (flat_range){.offset = array->offset, .size = size, .file_size = array->file_size};
    description->detail = range;

    tl_json *header = tl_json_edit(arena, array->header);
    if (!array->header) tl_json_set_str(arena, header, "dtype", array->dtype->name);
    tl_json_set(arena, header, "shape", tl_json_ints(arena, rank, whole.shape));
    tl_plain_set_int(arena, header, "offset", range->offset);
    tl_plain_set_int(arena, header, "size", range->size);
    tl_plain_set_int(arena, header, "file_size", range->file_size);
    TL_TRY(array->strides ? tl_strided_codec(arena, &whole, array->byte_order, array->strides,
                                             &description->codec, err)
                          : tl_flat_codec(arena, &whole, array->byte_order, array->packed_bits,
                                          record_size, &description->codec, err));
    TL_TRY(tl_plain_describe(description, header, description->codec, whole.shape, err));
    const tl_layout layout = {.rank = rank,
                              .order = tl_constraints_order(rank, description->codec->order)};
    return tl_schema_set_layout(&description->schema, &layout, err);
}

tl_code tl_plain_locate_flat(const tl_description *description, const int64_t *cell,
                             tl_location *out, tl_error *err)
{
    const flat_range *range = description->detail;
    out->is_range = true;
    out->offset = range->offset;
    out->size = range->size;
    out->object_size = range->file_size;
    out->codec = description->codec;
    return TL_OK;
}

tl_range tl_plain_flat_range(const tl_description *description)
{
    const flat_range *range = description->detail;
    return (tl_range){.offset = range->offset, .size = range->size};
}

void tl_plain_set_flat_range(tl_description *description, tl_range range, int64_t file_size)
{
    *(flat_range *)description->detail =
        (flat_range){.offset = range.offset, .size = range.size, .file_size = file_size};
}

/* Of two factors, the smaller is sought only this far. */
enum { LARGEST_TRIED = 1 << 14 };

static double misfit(int64_t extent, int64_t wanted)
{
    return (double)tl_max(extent, wanted) / (double)tl_min(extent, wanted);
}

int64_t tl_divisor_near(int64_t number, int64_t wanted)
{
    int64_t best = number;
    for (int64_t low = 1; low <= tl_min(number / low, LARGEST_TRIED) && number > wanted; low++) {
        if (number % low) continue;
        if (misfit(low, wanted) < misfit(best, wanted)) best = low;
        if (misfit(number / low, wanted) < misfit(best, wanted)) best = number / low;
    }
    return best;
}

tl_codec tl_plain_chunk(const tl_dtype *dtype, int rank)
{
    static const char zero[TL_MAX_SCALAR];
    tl_codec like = {.dtype = dtype, .fill = zero, .rank = rank};
    for (int d = 0; d < rank; d++) like.order[d] = d;
    return like;
}

void tl_plain_codec(tl_codec *codec, const tl_codec_ops *ops, int64_t *strides)
{
    codec->ops = ops;
    codec->leaf = codec;
    codec->bytes = codec->dtype->size;
    for (int d = codec->rank; d-- > 0;) {
        strides[d] = codec->bytes;
        codec->bytes = tl_mul_saturated(codec->bytes, codec->shape[d]);
    }
    codec->working_set = tl_mul_saturated(codec->bytes, 2);
}

char *tl_plain_verbatim(const tl_codec *codec, const int64_t *strides,
                        const tl_selection *selection, char *buffer)
{
    return tl_selection_covers(selection, codec->shape) && tl_selection_matches(selection, strides)
               ? buffer + selection->offset
               : NULL;
}

const int64_t *tl_keep_extents(tl_arena *arena, int rank, const int64_t *numbers)
{
    int64_t *kept = tl_arena_array(arena, (size_t)rank + 1, sizeof *kept);
    return kept ? memcpy(kept, numbers, (size_t)rank * sizeof *kept) : NULL;
}
