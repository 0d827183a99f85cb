/* Designs the temporary array for a source whose chunks are too unlike the pyramid's.
 *
 * Each of its shards holds whole chunks of the source, so those are read once. The chunks inside
 * are about as narrow as the pyramid's, so that any block of it is cheap to read.
 */
#include "array/transfer/copy.h"
#include "dtype/scalar.h"
#include "ops/pyramid/pyramid.h"

#define LARGEST_SHARD (64 * TL_MIB)

static const char spec_text[] =
    "{\"driver\":\"zarr3\",\"schema\":{\"codec\":{\"driver\":\"zarr3\",\"codecs\":[{\"name\":"
    "\"sharding_indexed\",\"configuration\":{\"codecs\":[{\"name\":\"zstd\",\"configuration\":{"
    "\"level\":-1,\"checksum\":true}}]}}]}}}";

/* The least divisor of `whole` that is at least `wanted`, unless that is far more. */
static int64_t divisor_from(int64_t whole, int64_t wanted)
{
    for (int64_t extent = wanted; extent < whole && extent - wanted < 65536; extent++)
        if (whole % extent == 0) return extent;
    return whole;
}

tl_code tl_pyramid_stage(const tl_pyramid *pyramid, tl_arena *arena, tl_array **out,
                         tl_description **description, tl_error *err)
{
    const tl_target *first = &pyramid->levels->target;
    const tl_array *source = first->source.array;
    const tl_grid *wanted = &first->array->driver->read_grid;
    const tl_planner blocking = {pyramid->levels->box, source->driver->dtype->size, 0,
                                 tl_min(tl_pool_budget() / 4, LARGEST_SHARD)};
    const int rank = pyramid->rank;
    tl_grid reads, shards;
    tl_grid_in_view(&source->driver->read_grid, source->transform, &reads);
    tl_plan_grid(&blocking, &reads, wanted, &shards);
    int64_t shape[TL_MAX_AXES], shard[TL_MAX_AXES], chunk[TL_MAX_AXES];
    tl_map maps[TL_MAX_AXES];
    for (int d = 0; d < rank; d++) {
        const int64_t narrow = wanted->dims[d].extent;
        shape[d] = source->transform->dims[d].upper - reads.dims[d].origin;
        shard[d] = shards.dims[d].extent;
        if (shard[d] >= shape[d]) shard[d] = tl_ceil_div(shape[d], narrow) * narrow;
        chunk[d] = divisor_from(shard[d], narrow);
        maps[d] = tl_map_strided(d, -reads.dims[d].origin, 1);
    }
    tl_spec *spec;
    const tl_kvstore *store;
    const tl_json *json = tl_json_literal(arena, spec_text);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_spec_parse(arena, json, &spec, err));
    tl_schema *schema = &spec->schema;
    const tl_open_options options = {.dtype = source->driver->dtype, .shape = shape, .rank = rank};
    TL_TRY(tl_schema_of_options(arena, &options, schema, err));
    if (first->source.stored)
        schema->fill = tl_scalar_to_json(arena, options.dtype, first->source.stored->codec->fill);
    schema->layout.rank = rank;
    schema->layout.chunks[TL_READ_CHUNK].shape = tl_constraints_hard(rank, chunk);
    schema->layout.chunks[TL_WRITE_CHUNK].shape = tl_constraints_hard(rank, shard);
    TL_TRY(tl_subfolder(arena, pyramid->place->store, tl_pyramid_stage_folder(pyramid, arena),
                        &store, err));
    const tl_chunked_request request = {tl_default_format,
                                        tl_folder_formats,
                                        spec->members,
                                        schema,
                                        store,
                                        pyramid->place->context,
                                        TL_READ | TL_WRITE | TL_ASSUME_METADATA};
    TL_TRY(tl_array_keep(arena, tl_chunked_open(&request, out, err), out, err));
    *description = tl_chunked_current((tl_chunked *)(*out)->driver);
    TL_TRY(tl_arena_adopt(arena, *description, tl_description_release, err));
    tl_transform *t;
    TL_TRY(tl_transform_keep(
        arena, tl_transform_build(rank, source->transform->dims, rank, maps, &t, err), &t, err));
    return tl_array_keep(arena, tl_array_with_transform(*out, t, out, err), out, err);
}
