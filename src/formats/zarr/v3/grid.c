/* Zarr v3's rectilinear grid, in which each dimension lists the extents of its chunks.
 *
 * A dimension is one extent for all its chunks, or a list of extents and [extent, count] runs.
 */
#include <inttypes.h>

#include "formats/zarr/zarr.h"

/* A run only claims its count, and each chunk of an uneven dimension takes memory. */
enum { MAX_EDGES = 1 << 22 };

typedef struct summary {
    int64_t count, total, largest, divisor;
    bool even;
} summary;

static bool read_run(const tl_json *entry, int64_t *extent, int64_t *count)
{
    const bool is_run = tl_json_is(entry, TL_JSON_ARRAY) && entry->length == 2;
    *count = 1;
    return tl_json_to_int(is_run ? tl_json_at(entry, 0) : entry, extent) &&
           (!is_run || tl_json_to_int(tl_json_at(entry, 1), count)) && *extent > 0 && *count > 0;
}

static tl_code summarize(const tl_json *dimension, summary *s, tl_error *err)
{
    *s = (summary){.even = true};
    if (!tl_json_is(dimension, TL_JSON_ARRAY)) {
        TL_TRY(tl_json_need_int(dimension, 1, TL_INF - 1, &s->largest, err));
        s->divisor = s->largest;
        s->total = TL_INF;
        return TL_OK;
    }
    for (size_t i = 0; i < dimension->length; i++) {
        int64_t extent, count;
        if (!read_run(tl_json_at(dimension, i), &extent, &count))
            return tl_json_expected(tl_json_at(dimension, i),
                                    "a positive extent, or [extent, count]", err);
        s->total = tl_add_saturated(s->total, tl_mul_saturated(extent, count));
        if (s->total >= TL_INF) return tl_invalid(err, "The chunks' extents add up to too much");
        s->even &= i == 0 || extent == s->largest;
        s->count += count;
        s->largest = tl_max(s->largest, extent);
        s->divisor = tl_common_divisor(s->divisor, extent);
    }
    return TL_OK;
}

static const tl_json *dimensions_of(const tl_json *grid)
{
    return tl_json_get(tl_zarr3_options(grid), "chunk_shapes");
}

bool tl_zarr3_is_rectilinear(const tl_json *grid)
{
    return tl_streq(tl_json_get_str(grid, "name"), "rectilinear");
}

tl_code tl_zarr3_parse_rectilinear(const tl_json *grid, int *rank, int64_t *largest,
                                   int64_t *divisors, tl_error *err)
{
    const tl_json *options = tl_zarr3_options(grid);
    int kind;
    TL_TRY(tl_json_check_members(grid, TL_NAMES("name", "configuration", "must_understand"), err));
    TL_TRY(tl_json_check_members(options, TL_NAMES("kind", "chunk_shapes"), err));
    TL_TRY(tl_json_require(options, TL_NAMES("kind", "chunk_shapes"), err));
    TL_TRY(tl_json_member_choice(options, "kind", TL_NAMES("inline"), &kind, err));
    TL_TRY(tl_json_in("chunk_shapes", tl_json_need_rank(dimensions_of(grid), rank, err), err));
    for (int d = 0; d < *rank; d++) {
        summary s;
        TL_TRY(tl_json_in("chunk_shapes",
                          summarize(tl_json_at(dimensions_of(grid), (size_t)d), &s, err), err));
        largest[d] = tl_max(s.largest, 1);
        divisors[d] = tl_max(s.divisor, 1);
    }
    return TL_OK;
}

/* One more cell runs to infinity, so that the edges enclose a view that a resize has left behind.
 */
static tl_code list_edges(tl_arena *arena, const tl_json *dimension, int64_t count,
                          tl_grid_dim *out, tl_error *err)
{
    int64_t *edges = tl_arena_array(arena, (size_t)count + 2, sizeof *edges);
    if (!edges) return tl_no_memory(err);
    out->edges = edges;
    out->cell_count = count + 1;
    *edges = 0;
    for (size_t i = 0; i < dimension->length; i++) {
        int64_t extent = 0;
        for (read_run(tl_json_at(dimension, i), &extent, &count); count > 0; count--, edges++)
            edges[1] = edges[0] + extent;
    }
    edges[1] = TL_INF;
    return TL_OK;
}

tl_code tl_zarr3_describe_rectilinear(tl_description *description, const int64_t *shape,
                                      const tl_codec *like, tl_error *err)
{
    const tl_json *dimensions = dimensions_of(tl_json_get(description->metadata, "chunk_grid"));
    tl_codec *kept = tl_arena_array(&description->arena, 1, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    *kept = *like;
    description->detail = kept;
    tl_codec least = *like;
    int64_t budget = MAX_EDGES;
    for (int d = 0; d < like->rank; d++) {
        const tl_json *dimension = tl_json_at(dimensions, (size_t)d);
        summary s;
        TL_TRY(summarize(dimension, &s, err));
        if (s.total < shape[d])
            return tl_invalid(err,
                              "The chunks of dimension %d cover only %" PRId64 " of its %" PRId64,
                              d, s.total, shape[d]);
        least.shape[d] = tl_max(s.divisor, 1);
        if (s.even) continue;
        if ((budget -= s.count) < 0)
            return tl_invalid(err, "The grid lists more than the limit of %d uneven chunks",
                              MAX_EDGES);
        TL_TRY(
            list_edges(&description->arena, dimension, s.count, &description->grid.dims[d], err));
    }
    /* The chunks of a shard must divide every extent, not only the largest. */
    const tl_json *codecs = tl_json_get(description->metadata, "codecs");
    const tl_codec *codec;
    return tl_zarr3_build_codecs(&description->arena, codecs, &least, (tl_zarr3_constraints){0},
                                 &codec, &codecs, err);
}

tl_code tl_zarr3_locate_rectilinear(const tl_description *description, const int64_t *cell,
                                    tl_location *out, tl_error *err)
{
    tl_codec like = *(const tl_codec *)description->detail;
    bool largest = true;
    TL_TRY(tl_zarr_locate(description, cell, out, err));
    for (int d = 0; d < like.rank; d++) {
        const tl_grid_dim *dim = &description->grid.dims[d];
        if (!dim->edges) continue;
        if (cell[d] == dim->cell_count - 1)
            return tl_fail(err, TL_OUT_OF_RANGE, "The position lies beyond the array's chunks");
        like.shape[d] = dim->edges[cell[d] + 1] - dim->edges[cell[d]];
        largest &= like.shape[d] == dim->extent;
    }
    if (largest) return TL_OK;
    const tl_json *codecs = tl_json_get(description->metadata, "codecs");
    tl_code rc = tl_zarr3_build_codecs(&out->arena, codecs, &like, (tl_zarr3_constraints){0},
                                       &out->codec, &codecs, err);
    if (!rc) rc = tl_zarr_narrow_codec(&out->arena, description->spec, &out->codec, err);
    return tl_arena_check(&out->arena, rc, err);
}

static bool has_shards(const tl_json *codecs)
{
    for (size_t i = 0; i < tl_json_count(codecs); i++)
        if (tl_streq(tl_json_get_str(tl_json_at(codecs, i), "name"), "sharding_indexed"))
            return true;
    return false;
}

/* What is added becomes one chunk, as in zarr-python, unless that would be the largest so far. */
static const tl_json *grown(tl_arena *arena, const tl_json *dimension, int64_t extent, bool sharded)
{
    summary s;
    if (summarize(dimension, &s, NULL) || s.total >= extent) return dimension;
    tl_json *list = tl_json_array(arena);
    for (size_t i = 0; i < dimension->length; i++)
        tl_json_push(arena, list, tl_json_at(dimension, i));
    int64_t rest = extent - s.total;
    if (s.largest && rest > s.largest) {
        const int64_t count = rest / s.largest;
        tl_json_push(arena, list,
                     count > 1 ? tl_json_ints(arena, 2, (int64_t[]){s.largest, count})
                               : tl_json_int(arena, s.largest));
        rest %= s.largest;
    }
    /* A shard holds whole chunks, and so does any multiple of what divides all shards. */
    if (sharded && s.divisor) rest = tl_ceil_div(rest, s.divisor) * s.divisor;
    if (rest) tl_json_push(arena, list, tl_json_int(arena, rest));
    return list;
}

const tl_json *tl_zarr3_resize(tl_arena *arena, const tl_json *stored, int rank,
                               const int64_t *shape)
{
    const tl_json *grid = tl_json_get(stored, "chunk_grid");
    if (!tl_zarr3_is_rectilinear(grid)) return tl_zarr_resize(arena, stored, rank, shape);
    tl_json *resized = tl_json_edit(arena, tl_zarr_resize(arena, stored, rank, shape)),
            *new_grid = tl_json_edit(arena, grid),
            *options = tl_json_edit(arena, tl_zarr3_options(grid)),
            *dimensions = tl_json_array(arena);
    for (size_t d = 0; d < tl_json_count(dimensions_of(grid)); d++)
        tl_json_push(arena, dimensions,
                     grown(arena, tl_json_at(dimensions_of(grid), d), shape[d],
                           has_shards(tl_json_get(stored, "codecs"))));
    tl_json_set(arena, options, "chunk_shapes", dimensions);
    tl_json_set(arena, new_grid, "configuration", options);
    tl_json_set(arena, resized, "chunk_grid", new_grid);
    return resized;
}
