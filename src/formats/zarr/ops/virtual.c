/* Zarr as the format in which references show the arrays of other files. */
#include <inttypes.h>

#include "formats/zarr/zarr.h"
#include "ops/refs/refs.h"

/* As in Kerchunk, every codec is a filter. */
static const tl_json *metadata(tl_arena *arena, const tl_json *like, const tl_array *array,
                               const tl_virtual_chunking *chunking, const char *fill)
{
    const int rank = array->driver->rank;
    const tl_zarr_type type = {.dtype = array->driver->dtype, .order = chunking->byte_order};
    const bool is_text = tl_dtype_is_text(type.dtype);
    tl_json *json = tl_json_edit(
        arena, tl_json_literal(arena, "{\"zarr_format\":2,\"order\":\"C\",\"compressor\":null}"));
    tl_json_set(arena, json, "shape", tl_json_ints(arena, rank, array->shape));
    tl_json_set(arena, json, "chunks", tl_json_ints(arena, rank, chunking->shape));
    tl_json_set(arena, json, "dtype",
                is_text ? tl_json_string(arena, "|O") : tl_zarr2_type_to_json(arena, type));
    tl_json_set(arena, json, "fill_value",
                fill ? tl_zarr2_fill_to_json(arena, type, fill) : &tl_json_null);
    tl_json_set(arena, json, "filters",
                is_text ? tl_zarr2_filters_for(arena, type.dtype, chunking->codecs)
                        : tl_json_or_null(chunking->codecs));
    return json;
}

static const char *chunk_key(tl_arena *arena, int rank, const int64_t *cell)
{
    tl_builder key = {0};
    tl_builder_printf(&key, "%" PRId64, rank ? *cell : 0);
    for (int d = 1; d < rank; d++) tl_builder_printf(&key, ".%" PRId64, cell[d]);
    return tl_builder_keep(&key, arena);
}

const tl_virtual_format tl_zarr2_virtual_format = {.format = &tl_zarr2,
                                                   .has_mixed_orders = true,
                                                   .fill_marks = true,
                                                   .metadata = metadata,
                                                   .chunk_key = chunk_key};

/* ---- Version 3 ---- */

/* zarr-python has all of numcodecs' own. */
static bool has_codec(const char *id)
{
    return !tl_starts_with(id, "imagecodecs_");
}

static const tl_json *codecs_of(tl_arena *arena, const tl_json *like, const tl_dtype *dtype,
                                const tl_virtual_chunking *chunking)
{
    tl_json *codecs = tl_json_array(arena), *order = tl_json_object(arena);
    tl_json_set_str(arena, order, "endian", chunking->byte_order.big_endian ? "big" : "little");
    tl_json_push(arena, codecs,
                 tl_dtype_is_text(dtype) ? tl_zarr3_parts_of(tl_json_get(like, "codecs")).serializer
                                         : tl_zarr3_extension(arena, "bytes", order));
    for (size_t i = 0; i < tl_json_count(chunking->codecs); i++) {
        tl_json *options = tl_json_edit(arena, tl_json_at(chunking->codecs, i));
        const char *name = tl_arena_printf(arena, "numcodecs.%s", tl_json_get_str(options, "id"));
        tl_json_set(arena, options, "id", NULL);
        tl_json_push(arena, codecs, tl_zarr3_extension(arena, name, options));
    }
    return codecs;
}

static const tl_json *metadata3(tl_arena *arena, const tl_json *like, const tl_array *array,
                                const tl_virtual_chunking *chunking, const char *fill)
{
    const tl_dtype *dtype = array->driver->dtype;
    tl_json *json = tl_json_edit(arena, like), *grid = tl_json_object(arena);
    tl_json_set(arena, grid, "chunk_shape",
                tl_json_ints(arena, array->driver->rank, chunking->shape));
    tl_json_set(arena, json, "chunk_grid", tl_zarr3_extension(arena, "regular", grid));
    tl_json_set(arena, json, "chunk_key_encoding", tl_zarr3_extension(arena, "default", NULL));
    tl_json_set(arena, json, "codecs", codecs_of(arena, like, dtype, chunking));
    if (fill)
        tl_json_set(arena, json, "fill_value",
                    tl_zarr3_fill_to_json(arena, tl_json_get(like, "data_type"), dtype, fill));
    return json;
}

static const char *chunk_key3(tl_arena *arena, int rank, const int64_t *cell)
{
    tl_builder key = {0};
    tl_builder_put(&key, "c");
    for (int d = 0; d < rank; d++) tl_builder_printf(&key, "/%" PRId64, cell[d]);
    return tl_builder_keep(&key, arena);
}

const tl_virtual_format tl_zarr3_virtual_format = {
    .format = &tl_zarr3, .has_codec = has_codec, .metadata = metadata3, .chunk_key = chunk_key3};
