/* Checks what a loader is given, and chooses the blocks that it reads. */
#include <inttypes.h>
#include <stdlib.h>

#include "array/transfer/planner.h"
#include "ops/loader/loader.h"
#include "ops/target/options.h"

/* It does not follow the machine's memory, because the order depends on it. */
#define USUAL_BUFFER (128 * TL_MIB)
#define LARGEST_COUNT ((int64_t)1 << 53)

enum {
    MIXED_BLOCKS = 8, /* A block grows beyond a chunk only while the buffer holds so many. */
    /* What is kept about a sample, and about one buffer of a batch. */
    SAMPLE_OVERHEAD = 64,
    BUFFER_OVERHEAD = 1280
};

typedef struct request {
    int64_t crop[TL_MAX_RANK]; /* 0 takes all of a dimension. */
    int64_t buffer_size, block_size, sample_bytes;
} request;

static tl_code parse_crop(const tl_json *crop, tl_loader_plan *p, request *r, tl_error *err)
{
    if (crop->kind != TL_JSON_ARRAY || !crop->length || crop->length >= TL_MAX_RANK)
        return tl_json_expected(crop, "a list of 1 to 31 extents", err);
    p->has_crops = true;
    p->corners.rank = (int)crop->length;
    for (size_t d = 0; d < crop->length; d++) {
        r->crop[d] = 0;
        if (tl_json_given(crop->items[d].value))
            TL_TRY(tl_json_need_int(crop->items[d].value, 1, LARGEST_COUNT, &r->crop[d], err));
    }
    return TL_OK;
}

static tl_code parse_options(const char *text, tl_loader_plan *p, request *r, tl_error *err)
{
    const tl_json *o;
    TL_TRY(tl_json_parse_strict(&p->arena, text, &o, err));
    TL_TRY(tl_json_check_members(o,
                                 TL_NAMES("batch_size", "crop", "samples", "seed", "shuffle",
                                          "drop_last", "rank", "world_size", "workers",
                                          "buffer_size", "block_size", "indices"),
                                 err));
    TL_TRY(tl_json_member_int(o, "batch_size", 1, INT32_MAX, &p->batch_size, err));
    TL_TRY(tl_json_member_int(o, "samples", 1, LARGEST_COUNT, &p->samples, err));
    TL_TRY(tl_json_member_int(o, "seed", 0, INT64_MAX, &p->seed, err));
    TL_TRY(tl_json_member_int(o, "world_size", 1, INT32_MAX, &p->world_size, err));
    TL_TRY(tl_json_member_int(o, "rank", 0, p->world_size - 1, &p->rank, err));
    TL_TRY(tl_json_member_int(o, "workers", 1, INT32_MAX, &p->workers, err));
    const tl_json *size = tl_json_get(o, "buffer_size");
    TL_TRY(tl_json_str(size)
               ? tl_json_in("buffer_size", tl_size_parse(size, &r->buffer_size, err), err)
               : tl_json_member_int(o, "buffer_size", 1, LARGEST_COUNT, &r->buffer_size, err));
    TL_TRY(tl_json_member_int(o, "block_size", 1, LARGEST_COUNT, &r->block_size, err));
    TL_TRY(tl_json_member_bool(o, "shuffle", &p->shuffles, err));
    TL_TRY(tl_json_member_bool(o, "drop_last", &p->drops_last, err));
    TL_TRY(tl_json_member_bool(o, "indices", &p->has_indices, err));
    const tl_json *crop = tl_json_get(o, "crop");
    if (crop) TL_TRY(tl_json_in("crop", parse_crop(crop, p, r, err), err));
    TL_TRY(tl_json_require(o, TL_NAMES("batch_size"), err));
    if (p->world_size > 1 && !tl_json_get(o, "rank"))
        return tl_invalid(err, "\"world_size\" needs \"rank\"");
    if (!crop && p->samples) return tl_invalid(err, "\"samples\" needs \"crop\"");
    if (crop && (r->block_size || !p->shuffles))
        return tl_invalid(err, "\"block_size\" and \"shuffle\" are for rows, not for crops");
    return TL_OK;
}

static void release_array(void *array)
{
    tl_array_release(array);
}

static tl_code add_source(tl_loader_plan *p, request *r, const tl_array *array, tl_error *err)
{
    tl_loader_source *s = &p->sources[p->count];
    const int rank = tl_array_rank(array);
    TL_TRY(tl_array_require(array, TL_READ, err));
    if (rank < p->corners.rank)
        return tl_invalid(err, "It has %d dimensions, but needs %d", rank, p->corners.rank);
    TL_TRY(tl_check_rank(rank + p->has_crops, err));
    for (int d = 0; d < rank; d++)
        if (!tl_is_finite(array->transform->dims[d].lower) || array->shape[d] > LARGEST_COUNT)
            return tl_invalid(err, "Dimension %d is unbounded, or too large", d);
    s->array = tl_array_retain(array);
    TL_TRY(tl_arena_adopt(&p->arena, s->array, release_array, err));
    tl_box_of_domain(array->transform, &s->sample);
    for (int d = 0; d < p->corners.rank; d++) {
        const int64_t extent = array->shape[d], first = p->sources->array->shape[d];
        if (r->crop[d] && extent != first)
            return tl_invalid(err,
                              "Dimension %d has extent %" PRId64 ", but %" PRId64 " in array 0", d,
                              extent, first);
        if (p->has_crops && extent < r->crop[d])
            return tl_invalid(err, "Dimension %d has extent %" PRId64 ", but the crop has %" PRId64,
                              d, extent, r->crop[d]);
        if (r->crop[d]) s->sample.shape[d] = r->crop[d];
        p->corners.shape[d] = r->crop[d] ? extent - r->crop[d] + 1 : 1;
    }
    s->sample_bytes = tl_product(rank, s->sample.shape, array->driver->dtype->size);
    r->sample_bytes = tl_add_saturated(r->sample_bytes, s->sample_bytes);
    if (!p->count++ || array->driver->calls_out ||
        (array->driver->limits.is_remote && !p->limits.is_remote))
        p->limits = array->driver->limits;
    return TL_OK;
}

/* Moves the origin into the cell before position 0. */
static void normalise(tl_grid_dim *dim)
{
    dim->origin -= tl_ceil_div(dim->origin, dim->extent) * dim->extent;
}

/* A source's chunks, in the positions of corners. The entries of an index array are taken to be
 * about in order, as after a split into training and test rows. */
static void chunks_of(const tl_loader_plan *p, const tl_loader_source *s, tl_grid *out)
{
    const tl_transform *t = s->array->transform;
    const tl_grid *stored = &s->array->driver->read_grid;
    tl_grid_in_view(stored, t, out);
    out->rank = p->corners.rank;
    for (int d = 0; d < out->rank; d++) {
        tl_grid_dim *dim = &out->dims[d];
        for (int o = 0; o < t->output_rank; o++)
            if (t->maps[o].kind == TL_MAP_ARRAY && t->maps[o].shape[d] > 1)
                dim->extent = tl_clamp(stored->dims[o].extent, 1, dim->extent);
        dim->origin -= s->sample.origin[d];
        normalise(dim);
    }
}

static bool cuts_chunks(const tl_loader_plan *p, const tl_grid *chunks)
{
    for (int d = 0; d < chunks->rank; d++) {
        const tl_grid_dim *block = &p->blocks.dims[d], *chunk = &chunks->dims[d];
        if (block->origin + block->extent < p->corners.shape[d] &&
            (block->extent % chunk->extent || (block->origin - chunk->origin) % chunk->extent))
            return true;
    }
    return false;
}

/* Lengthens blocks of rows until they hold whole chunks of this grid too, or else are as long. */
static void widen_rows(tl_grid_dim *block, const tl_grid_dim *chunk, int64_t most)
{
    const int64_t common = tl_mul_saturated(block->extent /
                                                tl_common_divisor(block->extent, chunk->extent),
                                            chunk->extent),
                  longer = tl_ceil_div(tl_min(chunk->extent, most), block->extent) * block->extent;
    block->extent = common <= most ? common : longer;
}

/* The other sources, such as labels, often have many more rows in a chunk. */
static void fit_other_sources(tl_loader_plan *p, const request *r, const tl_loader_source *largest)
{
    int64_t room = r->buffer_size / 2;
    for (tl_loader_source *s = p->sources; s < p->sources + p->count; s++) {
        tl_grid chunks;
        chunks_of(p, s, &chunks);
        if (s == largest || !cuts_chunks(p, &chunks)) continue;
        const int64_t bytes =
            tl_product(s->sample.rank, s->array->shape, s->array->driver->dtype->size);
        s->is_resident = bytes <= room;
        if (s->is_resident)
            room -= bytes;
        else if (!r->block_size)
            widen_rows(p->blocks.dims, chunks.dims, tl_max(p->capacity / MIXED_BLOCKS, 1));
    }
}

static void plan_rows(tl_loader_plan *p, const request *r, const tl_loader_source *largest)
{
    tl_grid_dim *dim = p->blocks.dims;
    p->samples = p->corner_count;
    if (r->block_size) dim->extent = r->block_size;
    /* A chunk that the buffer cannot hold is cut anyway, so finely enough to be mixed. */
    if (tl_min(dim->extent, p->samples) > p->capacity)
        dim->extent = tl_max(p->capacity / MIXED_BLOCKS, 1);
    fit_other_sources(p, r, largest);
}

/* A crop reaches into the next block's chunks, and large blocks make that rare. */
static void plan_crops(tl_loader_plan *p, const request *r, const tl_loader_source *largest)
{
    const tl_grid chunks = p->blocks;
    double tiles = 1, crop_size = 1, touched = 1, stored = 1;
    for (int d = 0; d < chunks.rank; d++) {
        if (!r->crop[d]) continue;
        const int64_t extent = largest->array->shape[d], chunk = chunks.dims[d].extent;
        const double count = (double)tl_ceil_div(extent - chunks.dims[d].origin, chunk),
                     reach = 1 + (double)(r->crop[d] - 1) / (double)chunk;
        tiles *= (double)tl_ceil_div(extent, r->crop[d]);
        crop_size *= (double)r->crop[d];
        touched *= reach < count ? reach : count;
        stored *= count;
    }
    if (!p->samples) p->samples = tiles < (double)LARGEST_COUNT ? (int64_t)tiles : LARGEST_COUNT;
    p->is_sparse = (double)p->samples * touched <= stored;
    const double density = (double)p->samples / (double)p->corner_count;
    const tl_planner planner = {.domain = p->corners,
                                .position_bytes =
                                    (double)tl_max(r->sample_bytes, 1) *
                                    (density > 1 / crop_size ? density : 1 / crop_size),
                                .usual = r->buffer_size / MIXED_BLOCKS,
                                .limit = r->buffer_size,
                                .grows_evenly = true};
    tl_plan_grid(&planner, &chunks, NULL, &p->blocks);
    tl_plan_shrink(&planner, NULL, &p->blocks);
}

static int64_t blocks_along(const tl_loader_plan *p, int d)
{
    return tl_ceil_div(p->corners.shape[d] - p->blocks.dims[d].origin, p->blocks.dims[d].extent);
}

static int64_t cost_of_block(const tl_loader_plan *p, const tl_loader_source *s)
{
    int64_t bytes = s->array->driver->dtype->size;
    for (int d = 0; d < s->sample.rank; d++) {
        const int64_t more =
            d < p->corners.rank ? tl_min(p->blocks.dims[d].extent, p->corners.shape[d]) - 1 : 0;
        bytes = tl_mul_saturated(bytes, s->sample.shape[d] + tl_max(more, 0));
    }
    return tl_add_saturated(p->is_sparse ? 0 : bytes, s->array->driver->working_set);
}

static tl_code plan_blocks(tl_loader_plan *p, const request *r, tl_error *err)
{
    const tl_loader_source *largest = p->sources;
    for (const tl_loader_source *s = p->sources; s < p->sources + p->count; s++)
        if (s->sample_bytes > largest->sample_bytes) largest = s;
    p->corner_count = tl_product(p->corners.rank, p->corners.shape, 1);
    if (p->corner_count == INT64_MAX || r->sample_bytes > LARGEST_COUNT)
        return tl_invalid(err, "The arrays are too large");
    const int64_t overhead = (int64_t)(p->count + 1) * BUFFER_OVERHEAD / p->batch_size;
    p->capacity =
        tl_max(r->buffer_size / tl_max(r->sample_bytes + overhead, SAMPLE_OVERHEAD), p->batch_size);
    chunks_of(p, largest, &p->blocks);
    (p->has_crops ? plan_crops : plan_rows)(p, r, largest);
    p->block_count = 1;
    for (int d = 0; d < p->corners.rank; d++) {
        normalise(&p->blocks.dims[d]);
        p->block_count *= blocks_along(p, d);
    }
    if (p->is_sparse) p->block_count = p->samples;
    for (const tl_loader_source *s = p->sources; s < p->sources + p->count; s++)
        p->cost = tl_max(p->cost, cost_of_block(p, s));
    return TL_OK;
}

void tl_loader_block_box(const tl_loader_plan *p, int64_t block, tl_box *box)
{
    box->rank = p->corners.rank;
    for (int d = box->rank; d-- > 0;) {
        const tl_grid_dim *dim = &p->blocks.dims[d];
        const int64_t count = blocks_along(p, d), start = dim->origin + block % count * dim->extent;
        box->origin[d] = p->is_sparse ? 0 : tl_max(start, 0);
        box->shape[d] = p->is_sparse
                            ? p->corners.shape[d]
                            : tl_min(start + dim->extent, p->corners.shape[d]) - box->origin[d];
        block /= count;
    }
}

static tl_code make_plan(tl_loader_plan *p, const tl_array *const *arrays, size_t count,
                         const char *options, tl_error *err)
{
    request r = {.crop = {1}, .buffer_size = USUAL_BUFFER};
    tl_code rc = parse_options(options ? options : "{}", p, &r, err);
    if (rc) return tl_wrap(err, rc, "In the options");
    if (!count) return tl_invalid(err, "At least one array is needed");
    p->sources = tl_arena_zeroed(&p->arena, count * sizeof *p->sources);
    if (!p->sources) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        rc = add_source(p, &r, arrays[i], err);
        if (rc) return tl_wrap(err, rc, "Array %zu", i);
    }
    return plan_blocks(p, &r, err);
}

tl_code tl_loader_plan_create(const tl_array *const *arrays, size_t count, const char *options,
                              tl_loader_plan **out, tl_error *err)
{
    tl_loader_plan *p = malloc(sizeof *p);
    *out = NULL;
    if (!p) return tl_no_memory(err);
    *p = (tl_loader_plan){
        .refs = 1, .world_size = 1, .workers = 1, .shuffles = true, .corners.rank = 1};
    const tl_code rc = tl_arena_check(&p->arena, make_plan(p, arrays, count, options, err), err);
    if (rc)
        tl_loader_plan_release(p);
    else
        *out = p;
    return rc;
}

void tl_loader_plan_release(tl_loader_plan *plan)
{
    if (!plan || !tl_unref(&plan->refs)) return;
    tl_arena_free(&plan->arena);
    free(plan);
}
