/* Index transforms inside the library. A domain is a transform whose maps are of no interest. */
#ifndef TL_INDEX_TRANSFORM_H
#define TL_INDEX_TRANSFORM_H

#include "index/interval.h"
#include "util/ref.h"
#include "json/json.h"

/* One allocation holds the struct and all that it points to. Labels are never NULL. */
struct tl_transform {
    tl_refs refs;
    int input_rank, output_rank;
    const tl_dim *dims;
    const tl_map *maps;
};

static inline tl_map tl_map_constant(int64_t offset)
{
    return (tl_map){.kind = TL_MAP_CONSTANT, .offset = offset};
}

static inline tl_map tl_map_strided(int input_dim, int64_t offset, int64_t stride)
{
    return (tl_map){.kind = TL_MAP_STRIDED,
                    .input_dim = input_dim,
                    .offset = offset,
                    .stride = stride,
                    .values = NULL,
                    .shape = NULL,
                    .range_lower = 0,
                    .range_upper = 0};
}

static inline tl_map tl_map_array(const int64_t *values, const int64_t *shape)
{
    return (tl_map){.kind = TL_MAP_ARRAY,
                    .input_dim = 0,
                    .offset = 0,
                    .stride = 1,
                    .values = values,
                    .shape = shape,
                    .range_lower = TL_NO_LOWER,
                    .range_upper = TL_NO_UPPER};
}

static inline tl_dim tl_map_range(const tl_map *map)
{
    return tl_dim_explicit(map->range_lower, map->range_upper);
}

/* tl_transform_create for parts that are known to be valid. */
tl_code tl_transform_build(int input_rank, const tl_dim *dims, int output_rank, const tl_map *maps,
                           tl_transform **out, tl_error *err);

/* The same maps over other bounds or labels. */
static inline tl_code tl_transform_with_dims(const tl_transform *t, const tl_dim *dims,
                                             tl_transform **out, tl_error *err)
{
    return tl_transform_build(t->input_rank, dims, t->output_rank, t->maps, out, err);
}

/* Gives `*transform` to the arena if `code`, the outcome of making it, is TL_OK. */
tl_code tl_transform_keep(tl_arena *arena, tl_code code, tl_transform **transform, tl_error *err);

tl_code tl_check_rank(int rank, tl_error *err);
tl_code tl_check_labels(int rank, const tl_dim *dims, tl_error *err);

void tl_transform_shape(const tl_transform *t, int64_t *shape);
bool tl_transform_is_empty(const tl_transform *t);

/* Whether output i is input i, for every i of either. */
bool tl_transform_is_identity(const tl_transform *t);

/* The input dimensions that a map's result varies with, as bits. */
uint32_t tl_map_inputs(const tl_map *map, int input_rank);

/* The result of one map at an input position that lies in the domain. */
tl_code tl_map_apply(const tl_transform *t, const tl_map *map, const int64_t *input, int64_t *out,
                     tl_error *err);

/* The same for `ray.count` positions from `input` on. The results lie `pitch` elements apart. */
typedef struct tl_ray {
    int dim;
    int64_t step, count;
} tl_ray;
tl_code tl_map_apply_along(const tl_transform *t, const tl_map *map, const int64_t *input,
                           tl_ray ray, int64_t *out, int64_t pitch, tl_error *err);

/* Steps `position` through a box in C order. False, and back at the start, after the last. */
bool tl_next_position(int rank, const int64_t *origin, const int64_t *shape, int64_t *position);

/* ---- compose.c ---- */

/* Brings `t` up to date with `bounds`, those of its output space: its implicit bounds follow them,
 * and its explicit ones must fit. */
tl_code tl_transform_resolve(const tl_transform *t, const tl_dim *bounds, tl_transform **out,
                             tl_error *err);

/* Composes with the domain of `inner` taken as it is. That must lie within the domain of `outer`.
 */
tl_code tl_transform_substitute(const tl_transform *outer, const tl_transform *inner,
                                tl_transform **out, tl_error *err);

/* ---- domain.c ---- */

/* Narrows or widens `into` by `other`. Labels stay borrowed. */
tl_code tl_domain_combine(int rank, tl_dim *into, const tl_dim *other, bool hull, tl_error *err);

/* The number of the dimension with this label. */
tl_code tl_find_label(int rank, const tl_dim *dims, const char *label, int *out, tl_error *err);

/* Combines two descriptions of one domain into `into`. Labels stay borrowed. */
tl_code tl_domain_merge(int rank, tl_dim *into, const tl_dim *other, tl_error *err);

/* Maps each position of `target` to the position of `source` that is copied to it. Dimensions pair
 * by label, else from the last; origins may differ; a source extent of 1 is repeated. */
tl_code tl_domain_align(int source_rank, const tl_dim *source, int target_rank,
                        const tl_dim *target, tl_map *maps, tl_error *err);

/* ---- transform_json.c ---- */

tl_code tl_transform_from_json(const tl_json *json, tl_transform **out, tl_error *err);
const tl_json *tl_transform_to_json(tl_arena *arena, const tl_transform *t);

/* Labels point into `json`. */
tl_code tl_domain_from_json(const tl_json *json, int *rank, tl_dim *dims, tl_error *err);
const tl_json *tl_domain_to_json(tl_arena *arena, int rank, const tl_dim *dims);

/* Finds the shape of evenly nested JSON arrays, and lists their innermost values in C order. */
tl_code tl_json_flatten(tl_arena *arena, const tl_json *json, int max_rank, int *rank,
                        int64_t *shape, const tl_json **leaves, tl_error *err);

#endif
