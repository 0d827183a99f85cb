/* Zarr v2 as the format in which references show the arrays of other files. */
#include <inttypes.h>

#include "formats/zarr/zarr.h"
#include "ops/refs/refs.h"

/* As in Kerchunk, every codec is a filter. */
static const tl_json *metadata(tl_arena *arena, const tl_array *array,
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

const tl_virtual_format tl_zarr2_virtual_format = {
    .format = &tl_zarr2, .metadata = metadata, .chunk_key = chunk_key};
