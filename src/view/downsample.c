/* The `downsample` driver. Each block of the result reads whole chunks of the base and reduces
 * them. */
#include <inttypes.h>

#include "array/image/reduce.h"
#include "array/transfer/planner.h"
#include "util/limits.h"
#include "view/view.h"

#define USUAL_BLOCK (512 * TL_KIB - 1)
#define USUAL_PIECE (8 * TL_MIB)

/* Windows with more elements are reduced piece by piece. The budget has no say in that, so that it
 * cannot change the rounding of a mean. */
enum { LARGEST_HELD_WINDOW = 4096 };
/* What sorting a window takes for each element, beyond the element. */
enum { SORTING_BYTES = 16 };

/* In the order of tl_reduction. */
const char *const tl_downsample_methods[] = {"mean", "min",    "max", "median",
                                             "mode", "stride", NULL};
enum { STRIDE = TL_REDUCE_MODE + 1 };

typedef struct downsample {
    tl_driver base;
    const tl_array *source;
    int method;
    int64_t factors[TL_MAX_RANK];
    const tl_cf_packing *packing; /* See tl_array_downsample_present. */
    bool has_chunks;              /* The base does. */
} downsample;

static tl_dim downsampled(tl_dim dim, int64_t factor, int method)
{
    const bool empty = dim.lower == dim.upper;
    if (dim.lower != TL_NO_LOWER)
        dim.lower = (method == STRIDE ? tl_ceil_div : tl_floor_div)(dim.lower, factor);
    if (dim.upper != TL_NO_UPPER) dim.upper = empty ? dim.lower : tl_ceil_div(dim.upper, factor);
    return dim;
}

static tl_code check_factors(int rank, const int64_t *factors, const char *name, int *method,
                             tl_error *err)
{
    *method = tl_name_index(tl_downsample_methods, name);
    if (*method < 0)
        return tl_invalid(err,
                          "The method must be \"stride\", \"mean\", \"min\", \"max\", \"median\" "
                          "or \"mode\", not \"%s\"",
                          name ? name : "");
    for (int d = 0; d < rank; d++)
        if (factors[d] < 1 || factors[d] >= TL_INF)
            return tl_invalid(
                err, "The downsample factor for dimension %d is %" PRId64 ", but must be positive",
                d, factors[d]);
    return TL_OK;
}

static void strided_maps(int rank, const int64_t *factors, tl_map *maps)
{
    for (int d = 0; d < rank; d++) maps[d] = tl_map_strided(d, 0, factors[d]);
}

tl_code tl_downsample_schema(tl_schema *schema, int rank, const int64_t *factors, const char *name,
                             tl_error *err)
{
    int method;
    TL_TRY(check_factors(rank, factors, name, &method, err));
    TL_TRY(tl_schema_set_rank(schema, rank, err));
    if (method != STRIDE && schema->dtype &&
        !tl_reduction_exists((tl_reduction)method, schema->dtype))
        return tl_invalid(err, "Downsample method \"%s\" does not support data type \"%s\"", name,
                          schema->dtype->name);
    tl_map maps[TL_MAX_RANK];
    strided_maps(rank, factors, maps);
    for (int d = 0; d < rank; d++) {
        if (schema->has_domain)
            schema->domain[d] = downsampled(schema->domain[d], factors[d], method);
        schema->units[d].multiplier *= (double)factors[d];
    }
    const tl_layout layout = schema->layout;
    return layout.rank < 0 ? TL_OK
                           : tl_layout_of_view(&layout,
                                               &(tl_transform){.refs = 1,
                                                               .input_rank = rank,
                                                               .output_rank = rank,
                                                               .dims = NULL,
                                                               .maps = maps},
                                               &schema->layout, err);
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    const downsample *self = (downsample *)driver;
    tl_arena arena = {0};
    tl_transform *t;
    tl_code rc = tl_array_resolve(self->source, false, &arena, &t, err);
    for (int d = 0; !rc && d < driver->rank; d++) {
        dims[d] = downsampled(t->dims[d], self->factors[d], self->method);
        dims[d].label = "";
    }
    tl_arena_free(&arena);
    return rc;
}

typedef struct reading {
    const downsample *driver;
    tl_transform *source; /* Resolved. */
    char *buffer;
    bool in_pieces;
    int64_t count_bytes; /* For a median or a mode in pieces. */
} reading;

/* The part of the base that a box of windows covers. */
static void cover(const reading *r, const tl_box *windows, tl_box *box, int64_t *skipped)
{
    box->rank = windows->rank;
    for (int d = 0; d < box->rank; d++) {
        const tl_dim dim = r->source->dims[d];
        const int64_t factor = r->driver->factors[d], first = windows->origin[d] * factor;
        box->origin[d] = tl_max(first, dim.lower);
        box->shape[d] =
            tl_min(tl_mul_saturated(windows->origin[d] + windows->shape[d], factor), dim.upper) -
            box->origin[d];
        skipped[d] = box->origin[d] - first;
    }
}

/* Makes `*in`, which the caller releases. */
static tl_code read_base(const reading *r, const tl_box *box, tl_temporary *in, tl_error *err)
{
    tl_driver *inner = r->driver->source->driver;
    TL_TRY(tl_temporary_create(in, inner->dtype, box->rank, box->shape, err));
    return tl_driver_read_box(inner, r->source, box, in->buffer.data, in->buffer.strides, err);
}

typedef struct pieces {
    const reading *reading;
    const tl_box *box;
    tl_running_reduction totals;
    tl_counts *counts; /* Or NULL for totals. */
} pieces;

static tl_code add_piece(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const pieces *p = arg;
    tl_temporary in = {0};
    tl_box piece;
    tl_selection_bounds(part, &piece);
    tl_code rc = read_base(p->reading, &piece, &in, err);
    for (int d = 0; d < piece.rank; d++) piece.origin[d] -= p->box->origin[d];
    if (!rc)
        rc = p->counts ? tl_counts_add(p->counts, &in.buffer, err)
                       : tl_running_add(&p->totals, &in.buffer, piece.origin, err);
    tl_temporary_release(&in);
    return rc;
}

/* The pieces go one at a time, so that floats are always added in the same order. */
static tl_code add_pieces(void *arg, tl_counts *counts, tl_error *err)
{
    pieces *p = arg;
    const tl_driver *inner = p->reading->driver->source->driver;
    const tl_planner planner = {.domain = *p->box,
                                .position_bytes = inner->dtype->size,
                                .usual = USUAL_PIECE,
                                .limit = tl_pool_budget() / 4};
    tl_grid chunks, grid;
    tl_selection all;
    tl_grid_in_view(&inner->read_grid, p->reading->source, &chunks);
    tl_plan_grid(&planner, &chunks, NULL, &grid);
    tl_plan_shrink(&planner, NULL, &grid);
    tl_selection_of_box(p->box, (int64_t[TL_MAX_RANK]){0}, &all);
    p->counts = counts;
    return tl_for_each_part(&all, &grid, TL_ALONE, add_piece, p, err);
}

static tl_code reduce_in_pieces(const reading *r, const tl_box *box, const int64_t *skipped,
                                const tl_buffer *out, tl_error *err)
{
    const tl_reduction reduction = (tl_reduction)r->driver->method;
    pieces p = {.reading = r,
                .box = box,
                .totals = {.reduction = reduction,
                           .to = out,
                           .shape = box->shape,
                           .factors = r->driver->factors,
                           .skipped = skipped}};
    if (r->count_bytes)
        return tl_reduce_in_passes(reduction, out, tl_product(box->rank, box->shape, 1),
                                   r->count_bytes, add_pieces, &p, err);
    TL_TRY(tl_running_begin(&p.totals, err));
    return tl_running_end(&p.totals, add_pieces(&p, NULL, err), err);
}

static tl_code reduce_at_once(const reading *r, const tl_box *box, const int64_t *skipped,
                              const tl_buffer *out, tl_error *err)
{
    const downsample *self = r->driver;
    tl_temporary in = {0};
    tl_code rc = read_base(r, box, &in, err);
    if (!rc)
        rc = tl_reduce_present((tl_reduction)self->method, out, &in.buffer, self->factors, skipped,
                               self->packing, err);
    tl_temporary_release(&in);
    return rc;
}

static tl_code reduce_part(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const reading *r = arg;
    const downsample *self = r->driver;
    const tl_dtype *dtype = self->base.dtype;
    tl_box windows, box;
    int64_t skipped[TL_MAX_RANK];
    tl_selection_bounds(part, &windows);
    cover(r, &windows, &box, skipped);
    for (int d = 0; d < box.rank; d++)
        if (box.shape[d] <= 0 ||
            tl_ceil_div(box.shape[d] + skipped[d], self->factors[d]) != windows.shape[d])
            return tl_fail(err, TL_OUT_OF_RANGE, "Dimension %d of the base shrank during the read",
                           d);
    tl_temporary out;
    TL_TRY(tl_temporary_create(&out, dtype, windows.rank, windows.shape, err));
    const tl_code rc =
        (r->in_pieces ? reduce_in_pieces : reduce_at_once)(r, &box, skipped, &out.buffer, err);
    if (!rc) {
        tl_selection local;
        tl_selection_copy(&local, part);
        for (int d = 0; d < windows.rank; d++) local.start[d] -= windows.origin[d];
        const tl_element_op op = tl_op_copy(dtype);
        tl_selection_load(
            &local, r->buffer,
            (tl_block){.data = out.buffer.data, .offset = 0, .strides = out.buffer.strides}, &op);
    }
    tl_temporary_release(&out);
    return rc;
}

/* Plans blocks of windows, and returns the bytes that one holds. They have whole chunks of the base
 * where that fits the budget. They grow only where no chunk is then read without need. */
static int64_t plan_blocks(reading *r, const tl_selection *selection, tl_grid *blocks)
{
    const downsample *self = r->driver;
    const int size = self->base.dtype->size;
    tl_planner planner = {.position_bytes = size, .limit = tl_pool_budget() / 4};
    tl_selection_bounds(selection, &planner.domain);
    for (int d = 0; d < self->base.rank; d++)
        planner.position_bytes *= (double)tl_min(self->factors[d], tl_dim_size(r->source->dims[d]));
    if (!self->has_chunks || tl_selection_covers(selection, planner.domain.shape))
        planner.usual = USUAL_BLOCK;
    tl_plan_grid(&planner, &self->base.read_grid, NULL, blocks);
    const double window = planner.position_bytes / (double)tl_max(size, 1);
    const int64_t room =
        tl_max(tl_min(planner.limit, tl_limit_value(TL_LIMIT_CHUNK_BYTES)), TL_LEAST_COUNT_BYTES);
    if (self->method > TL_REDUCE_MAX && window * (size + SORTING_BYTES) > (double)room) {
        r->in_pieces = true;
        r->count_bytes = room;
        for (int d = 0; d < blocks->rank; d++) blocks->dims[d].extent = 1;
        return room + tl_min(USUAL_PIECE, planner.limit);
    }
    r->in_pieces = self->method <= TL_REDUCE_MAX && window > LARGEST_HELD_WINDOW;
    int64_t piece_bytes = 0;
    if (r->in_pieces) {
        /* Only totals are held, so a block need not get narrower than a chunk. */
        tl_grid chunks;
        tl_grid_in_view(&self->source->driver->read_grid, r->source, &chunks);
        for (int d = 0; d < chunks.rank; d++)
            chunks.dims[d].extent = tl_ceil_div(chunks.dims[d].extent, self->factors[d]);
        tl_plan_shrink(&planner, &chunks, blocks);
        piece_bytes = tl_min(tl_block_bytes(&planner, blocks), tl_min(USUAL_PIECE, planner.limit));
        planner.position_bytes = (double)size + 2 * sizeof(tl_total);
    }
    tl_plan_shrink(&planner, NULL, blocks);
    return piece_bytes + tl_block_bytes(&planner, blocks);
}

/* The positions of the base's driver that start the selected windows. */
static tl_code first_elements(const reading *r, const tl_selection *selection, tl_arena *arena,
                              tl_selection *out, tl_error *err)
{
    const int rank = selection->rank;
    tl_map maps[TL_MAX_RANK];
    tl_selection strided;
    strided_maps(rank, r->driver->factors, maps);
    TL_TRY(tl_selection_map(
        selection,
        &(tl_transform){
            .refs = 1, .input_rank = rank, .output_rank = rank, .dims = NULL, .maps = maps},
        arena, &strided, err));
    return tl_selection_map(&strided, r->source, arena, out, err);
}

static tl_code read_resolved(reading *r, const tl_selection *selection, tl_arena *arena,
                             tl_error *err)
{
    tl_driver *inner = r->driver->source->driver;
    TL_TRY(tl_array_resolve(r->driver->source, true, arena, &r->source, err));
    if (r->driver->method == STRIDE) {
        tl_selection mapped;
        TL_TRY(first_elements(r, selection, arena, &mapped, err));
        return inner->ops->read(inner, &mapped, r->buffer, err);
    }
    tl_grid blocks;
    const int64_t bytes = plan_blocks(r, selection, &blocks);
    return tl_for_each_part(selection, &blocks, tl_add_saturated(bytes, inner->working_set),
                            reduce_part, r, err);
}

static tl_code read_blocks(tl_driver *driver, const tl_selection *selection, char *buffer,
                           tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(
        &arena,
        read_resolved(&(reading){.driver = (downsample *)driver, .buffer = buffer}, selection,
                      &arena, err),
        err);
}

static tl_code read_downsampled(tl_driver *driver, const tl_selection *selection, char *buffer,
                                tl_error *err)
{
    return tl_view_read_isolated(driver, read_blocks, selection, buffer, err);
}

static tl_code scan_stored(reading *r, const tl_selection *selection, unsigned *holds,
                           tl_arena *arena, tl_error *err)
{
    tl_selection covered, mapped;
    TL_TRY(tl_array_resolve(r->driver->source, true, arena, &r->source, err));
    if (r->driver->method == STRIDE) {
        TL_TRY(first_elements(r, selection, arena, &mapped, err));
    } else {
        tl_box windows, box;
        int64_t skipped[TL_MAX_RANK];
        tl_selection_bounds(selection, &windows);
        cover(r, &windows, &box, skipped);
        tl_selection_of_box(&box, (int64_t[TL_MAX_RANK]){0}, &covered);
        TL_TRY(tl_selection_map(&covered, r->source, arena, &mapped, err));
    }
    return tl_driver_storage(r->driver->source->driver, &mapped, holds, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(
        &arena,
        scan_stored(&(reading){.driver = (downsample *)driver}, selection, holds, &arena, err),
        err);
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    const downsample *self = (downsample *)driver;
    TL_TRY(tl_array_get_schema(self->source, arena, out, err));
    return tl_downsample_schema(out, driver->rank, self->factors,
                                tl_downsample_methods[self->method], err);
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    const downsample *self = (downsample *)driver;
    tl_arena *arena = writer->arena;
    tl_json *base;
    TL_TRY(tl_array_write_spec(self->source, writer, &base, err));
    TL_TRY(tl_view_begin_spec(driver, (tl_view_origin){0}, writer, out, err));
    tl_json_set(arena, base, "dtype", NULL);
    tl_json_set(arena, *out, "base", base);
    tl_json_set(arena, *out, "downsample_factors",
                tl_json_ints(arena, driver->rank, self->factors));
    tl_json_set_str(arena, *out, "downsample_method", tl_downsample_methods[self->method]);
    return TL_OK;
}

static tl_code get_base(const tl_array *view, tl_array **out, tl_error *err)
{
    *out = tl_array_retain(((downsample *)view->driver)->source);
    return TL_OK;
}

const int64_t *tl_array_downsample_factors(const tl_array *array)
{
    return array->driver->ops->base == get_base ? ((downsample *)array->driver)->factors : NULL;
}

static bool shares_with(const tl_driver *driver, const tl_driver *other)
{
    return tl_drivers_share(((const downsample *)driver)->source->driver, other);
}

static tl_code rebuild(const tl_array *view, const tl_rebuilder *r, tl_array **out, tl_error *err)
{
    const downsample *self = (const downsample *)view->driver;
    tl_array *source;
    TL_TRY(r->replace(r->arg, self->source, &source, err));
    return tl_array_downsample(source, self->factors, tl_downsample_methods[self->method], out,
                               err);
}

static tl_code visit_inputs(tl_driver *driver, const tl_box *windows,
                            const tl_input_visitor *visitor, tl_error *err)
{
    const downsample *self = (downsample *)driver;
    tl_arena arena = {0};
    reading r = {.driver = self};
    tl_box box;
    tl_code rc = tl_array_resolve(self->source, true, &arena, &r.source, err);
    if (!rc) {
        cover(&r, windows, &box, (int64_t[TL_MAX_RANK]){0});
        rc = tl_view_visit_input(self->source->driver, r.source, &box, self->factors,
                                 self->method == TL_REDUCE_MEAN, visitor, err);
    }
    return tl_arena_finish(&arena, rc, err);
}

/* The smallest blocks of windows whose edges are also edges of the base's chunks, where there are
 * any. */
static void align_grid(downsample *self)
{
    tl_grid *grid = &self->base.read_grid;
    const tl_driver *inner = self->source->driver;
    tl_grid_in_view(&inner->read_grid, self->source->transform, grid);
    for (int o = 0; o < inner->rank; o++) self->has_chunks |= inner->read_grid.dims[o].extent > 0;
    for (int d = 0; d < grid->rank; d++) {
        tl_grid_dim *dim = &grid->dims[d];
        const int64_t factor = self->factors[d], common = tl_common_divisor(dim->extent, factor);
        int64_t origin = dim->origin - tl_floor_div(dim->origin, dim->extent) * dim->extent;
        for (int tries = 0;
             tries < 64 && origin % factor && origin % common == 0 && origin < TL_INF / 2; tries++)
            origin += dim->extent;
        *dim = (tl_grid_dim){.origin = tl_ceil_div(origin, factor),
                             .extent = dim->extent / common,
                             .edges = NULL,
                             .cell_count = 0};
    }
    self->base.write_grid.rank = grid->rank;
}

tl_code tl_array_downsample(const tl_array *base, const int64_t *factors, const char *method,
                            tl_array **out, tl_error *err)
{
    static const tl_driver_ops ops = {.bounds = get_bounds,
                                      .read = read_downsampled,
                                      .write = NULL,
                                      .schema = get_schema,
                                      .spec = get_spec,
                                      .storage = get_storage,
                                      .base = get_base,
                                      .shares_with = shares_with,
                                      .rebuild = rebuild,
                                      .inputs = visit_inputs};
    const int rank = tl_array_rank(base);
    tl_schema schema = tl_schema_empty();
    *out = NULL;
    schema.dtype = tl_array_dtype(base);
    if (!(base->mode & TL_READ)) return tl_invalid(err, "Cannot downsample write-only TensorStore");
    TL_TRY(tl_schema_set_domain(&schema, rank, base->transform->dims, err));
    TL_TRY(tl_downsample_schema(&schema, rank, factors, method, err));
    downsample *self = tl_driver_create(&ops, "downsample", sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_driver *driver = &self->base;
    self->source = base;
    self->method = tl_name_index(tl_downsample_methods, method);
    for (int d = 0; d < rank; d++) self->factors[d] = factors[d];
    driver->dtype = schema.dtype;
    driver->rank = rank;
    driver->moves_positions = true;
    align_grid(self);
    return tl_array_bind(tl_view_finish(driver, tl_view_adopt_base(driver, base, err),
                                        schema.domain, TL_READ, out, err),
                         out, base->transaction);
}

tl_code tl_array_downsample_present(const tl_array *base, const int64_t *factors,
                                    const char *method, const tl_cf_packing *packing,
                                    tl_array **out, tl_error *err)
{
    TL_TRY(tl_array_downsample(base, factors, method, out, err));
    ((downsample *)(*out)->driver)->packing = packing;
    return TL_OK;
}
