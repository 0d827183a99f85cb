/* Composes transforms, and carries bounds from a transform's outputs back to its inputs. */
#include "index/transform.h"

/* The tighter of each pair of bounds, except that an explicit bound beats an implicit one. */
static tl_dim tighter(tl_dim a, tl_dim b)
{
    if (a.implicit_lower == b.implicit_lower)
        a.lower = tl_max(a.lower, b.lower);
    else if (a.implicit_lower)
        a.lower = b.lower;
    if (a.implicit_upper == b.implicit_upper)
        a.upper = tl_min(a.upper, b.upper);
    else if (a.implicit_upper)
        a.upper = b.upper;
    a.upper = tl_max(a.lower, a.upper);
    a.implicit_lower &= b.implicit_lower;
    a.implicit_upper &= b.implicit_upper;
    return a;
}

static tl_code apply_bounds(tl_dim *dim, int index, tl_dim allowed, bool empty, tl_error *err)
{
    tl_dim moved = *dim;
    if (dim->implicit_lower) moved.lower = allowed.lower;
    if (dim->implicit_upper) moved.upper = allowed.upper;
    moved.implicit_lower &= allowed.implicit_lower;
    moved.implicit_upper &= allowed.implicit_upper;
    if (moved.lower > moved.upper || (!empty && !tl_dim_contains(tl_dim_effective(allowed), moved)))
        return tl_fail(err, TL_OUT_OF_RANGE,
                       "Dimension %d covers %s, which is outside the bounds %s", index,
                       tl_show_dim(*dim).text, tl_show_dim(allowed).text);
    *dim = moved;
    return TL_OK;
}

/* The domain of `t`, given the bounds of its output space. */
static tl_code propagate(const tl_transform *t, const tl_dim *bounds, tl_dim *dims, tl_error *err)
{
    tl_dim allowed[TL_MAX_RANK];
    uint32_t constrained = 0;
    bool empty = false;
    for (int d = 0; d < t->input_rank; d++) {
        dims[d] = t->dims[d];
        allowed[d] = tl_dim_unknown();
        empty |= tl_dim_size(tl_dim_effective(dims[d])) == 0;
    }
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        tl_code rc = TL_OK;
        if (map->kind == TL_MAP_CONSTANT && !empty) {
            rc = tl_dim_check_position(tl_dim_effective(bounds[o]), map->offset, err);
        } else if (map->kind == TL_MAP_STRIDED) {
            tl_dim preimage;
            rc = tl_dim_preimage(bounds[o], map->offset, map->stride, &preimage, err);
            if (!rc) allowed[map->input_dim] = tighter(allowed[map->input_dim], preimage);
            constrained |= tl_bit(map->input_dim);
        }
        if (rc) return tl_wrap(err, rc, "In dimension %d, %s", o, tl_show_dim(bounds[o]).text);
    }
    for (int d = 0; d < t->input_rank; d++)
        if (constrained & tl_bit(d)) TL_TRY(apply_bounds(&dims[d], d, allowed[d], empty, err));
    return TL_OK;
}

static bool is_explicitly_empty(int rank, const tl_dim *dims)
{
    for (int d = 0; d < rank; d++)
        if (tl_dim_size(tl_dim_effective(dims[d])) == 0) return true;
    return false;
}

/* Narrows the values that an index array may hold to those that land in `bounds`. */
static tl_code limit_range(tl_map *map, tl_dim bounds, tl_error *err)
{
    tl_dim range;
    TL_TRY(tl_dim_preimage(tl_dim_effective(bounds), map->offset, map->stride, &range, err));
    range = tl_dim_overlap(tl_map_range(map), range);
    map->range_lower = range.lower;
    map->range_upper = range.upper;
    return TL_OK;
}

tl_code tl_transform_resolve(const tl_transform *t, const tl_dim *bounds, tl_transform **out,
                             tl_error *err)
{
    *out = NULL;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    TL_TRY(propagate(t, bounds, dims, err));
    for (int o = 0; o < t->output_rank; o++) {
        maps[o] = t->maps[o];
        if (maps[o].kind != TL_MAP_ARRAY) continue;
        TL_TRY(limit_range(&maps[o], bounds[o], err));
        if (is_explicitly_empty(t->input_rank, dims)) maps[o] = tl_map_constant(0);
    }
    return tl_transform_build(t->input_rank, dims, t->output_rank, maps, out, err);
}

typedef struct composition {
    const tl_transform *outer, *inner;
    const tl_dim *dims;
    bool empty, simplifies;
    tl_arena arena;
} composition;

static tl_code overflow(tl_error *err)
{
    return tl_invalid(err, "Integer overflow computing its offset or stride");
}

/* An index array with one value is a constant. */
static tl_code simplify_array(tl_map *map, int input_rank, tl_error *err)
{
    if (map->kind != TL_MAP_ARRAY || tl_map_inputs(map, input_rank)) return TL_OK;
    int64_t position;
    TL_TRY(tl_dim_check_position(tl_map_range(map), map->values[0], err));
    if (!tl_affine(map->offset, map->stride, map->values[0], &position)) return overflow(err);
    *map = tl_map_constant(position);
    return TL_OK;
}

static tl_code compose_strided(composition *c, const tl_map *map, tl_map *out, tl_error *err)
{
    *out = c->inner->maps[map->input_dim];
    if (out->kind == TL_MAP_ARRAY && c->empty) *out = tl_map_constant(0);
    if (out->kind == TL_MAP_ARRAY) {
        TL_TRY(limit_range(out, c->outer->dims[map->input_dim], err));
        TL_TRY(simplify_array(out, c->inner->input_rank, err));
    }
    if (!tl_affine(map->offset, map->stride, out->offset, &out->offset) ||
        !tl_mul(map->stride, out->stride, &out->stride))
        return overflow(err);
    return TL_OK;
}

/* Looks up the outer index array at every position that the inner transform produces. */
static tl_code gather(const composition *c, const tl_map *map, const int64_t *shape,
                      int64_t *values, tl_error *err)
{
    const tl_transform *outer = c->outer, *inner = c->inner;
    int64_t origin[TL_MAX_RANK], position[TL_MAX_RANK];
    for (int d = 0; d < inner->input_rank; d++) position[d] = origin[d] = c->dims[d].lower;
    do {
        int64_t at = 0, middle;
        for (int m = 0; m < outer->input_rank; m++) {
            if (map->shape[m] == 1) continue;
            TL_TRY(tl_map_apply(inner, &inner->maps[m], position, &middle, err));
            TL_TRY(tl_dim_check_position(outer->dims[m], middle, err));
            at = at * map->shape[m] + middle - outer->dims[m].lower;
        }
        *values++ = map->values[at];
    } while (tl_next_position(inner->input_rank, origin, shape, position));
    return TL_OK;
}

static tl_code compose_array(composition *c, const tl_map *map, tl_map *out, tl_error *err)
{
    const int rank = c->inner->input_rank;
    *out = c->empty ? tl_map_constant(0) : *map;
    if (c->empty) return TL_OK;
    uint32_t inputs = 0;
    for (int m = 0; m < c->outer->input_rank; m++)
        if (map->shape[m] != 1) inputs |= tl_map_inputs(&c->inner->maps[m], rank);
    int64_t *shape = tl_arena_array(&c->arena, (size_t)rank, sizeof *shape);
    if (!shape) return tl_no_memory(err);
    for (int d = 0; d < rank; d++) shape[d] = inputs & tl_bit(d) ? tl_dim_size(c->dims[d]) : 1;
    int64_t count = tl_product(rank, shape, 1);
    int64_t *values = tl_arena_array(&c->arena, (size_t)count, sizeof *values);
    if (!values) return tl_no_memory(err);
    TL_TRY(gather(c, map, shape, values, err));
    out->values = values;
    out->shape = shape;
    return c->simplifies ? simplify_array(out, rank, err) : TL_OK;
}

static tl_code compose_over(const tl_transform *outer, const tl_transform *inner,
                            const tl_dim *dims, bool simplifies, tl_transform **out, tl_error *err)
{
    composition c = {.outer = outer,
                     .inner = inner,
                     .dims = dims,
                     .empty = is_explicitly_empty(inner->input_rank, dims),
                     .simplifies = simplifies,
                     .arena = {0}};
    tl_map maps[TL_MAX_RANK];
    tl_code rc = TL_OK;
    for (int o = 0; o < outer->output_rank && !rc; o++) {
        maps[o] = outer->maps[o];
        if (maps[o].kind == TL_MAP_CONSTANT) continue;
        rc = (maps[o].kind == TL_MAP_ARRAY ? compose_array : compose_strided)(&c, &outer->maps[o],
                                                                              &maps[o], err);
        if (rc) rc = tl_wrap(err, rc, "In output dimension %d", o);
    }
    if (!rc) rc = tl_transform_build(inner->input_rank, dims, outer->output_rank, maps, out, err);
    tl_arena_free(&c.arena);
    return rc;
}

tl_code tl_transform_substitute(const tl_transform *outer, const tl_transform *inner,
                                tl_transform **out, tl_error *err)
{
    *out = NULL;
    return compose_over(outer, inner, inner->dims, false, out, err);
}

tl_code tl_transform_compose(const tl_transform *outer, const tl_transform *inner,
                             tl_transform **out, tl_error *err)
{
    *out = NULL;
    if (inner->output_rank != outer->input_rank)
        return tl_invalid(
            err, "Rank %d -> %d transform cannot be composed with rank %d -> %d transform",
            outer->input_rank, outer->output_rank, inner->input_rank, inner->output_rank);
    tl_dim dims[TL_MAX_RANK];
    TL_TRY(propagate(inner, outer->dims, dims, err));
    return compose_over(outer, inner, dims, true, out, err);
}
