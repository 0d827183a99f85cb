/* The shorthand {"dimensions": {"x": 1000, ...}, "chunks": {"x": 64, ...}} in a caller's metadata.
 */
#include "formats/zarr/zarr.h"

/* Chunk extents by name, where one that is left out spans its dimension; or simply a list. */
static tl_code chunk_shape(tl_arena *arena, const tl_json *chunks, const tl_json *dimensions,
                           const tl_json **out, tl_error *err)
{
    *out = chunks;
    if (tl_json_is(chunks, TL_JSON_ARRAY)) return TL_OK;
    if (!dimensions) return tl_json_expected(chunks, "a list, or \"dimensions\" beside it", err);
    const char *names[TL_MAX_RANK + 1] = {0};
    tl_json *shape = tl_json_array(arena);
    for (size_t d = 0; d < dimensions->length; d++) {
        names[d] = tl_json_key(dimensions, d);
        int64_t whole = 1;
        tl_json_to_int(tl_json_at(dimensions, d), &whole);
        const tl_json *extent = tl_json_get(chunks, names[d]);
        tl_json_push(arena, shape, extent ? extent : tl_json_int(arena, tl_max(whole, 1)));
    }
    *out = shape;
    return tl_json_check_members(chunks, names, err);
}

tl_code tl_zarr3_expand_shorthand(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                                  tl_error *err)
{
    const tl_json *dimensions = tl_json_get(metadata, "dimensions"),
                  *chunks = tl_json_get(metadata, "chunks");
    tl_json *standard = tl_json_edit(arena, metadata), *implied = tl_json_object(arena);
    *out = standard;
    tl_json_set(arena, standard, "dimensions", NULL);
    tl_json_set(arena, standard, "chunks", NULL);
    if (dimensions) {
        if (dimensions->kind != TL_JSON_OBJECT || dimensions->length > TL_MAX_RANK)
            return tl_json_in(
                "dimensions",
                tl_json_expected(dimensions, "an object of up to 32 names and extents", err), err);
        tl_json *shape = tl_json_array(arena), *names = tl_json_array(arena);
        for (size_t d = 0; d < dimensions->length; d++) {
            int64_t extent;
            TL_TRY(tl_json_in("dimensions",
                              tl_json_member_int(dimensions, tl_json_key(dimensions, d), 0,
                                                 TL_INF - 1, &extent, err),
                              err));
            tl_json_push(arena, names, dimensions->items[d].key);
            tl_json_push(arena, shape, tl_json_at(dimensions, d));
        }
        tl_json_set(arena, implied, "shape", shape);
        tl_json_set(arena, implied, "dimension_names", names);
    }
    if (chunks) {
        TL_TRY(tl_json_in("chunks", chunk_shape(arena, chunks, dimensions, &chunks, err), err));
        tl_json *options = tl_json_object(arena);
        tl_json_set(arena, options, "chunk_shape", chunks);
        tl_json_set(arena, implied, "chunk_grid", tl_zarr3_extension(arena, "regular", options));
    }
    return tl_json_merge(arena, standard, implied, err);
}
