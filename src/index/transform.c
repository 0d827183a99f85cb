/* Makes, checks and compares transforms. */
#include "index/transform.h"

#include <stdlib.h>

tl_code tl_check_rank(int rank, tl_error *err)
{
    if (rank >= 0 && rank <= TL_MAX_RANK) return TL_OK;
    return tl_invalid(err, "Rank %d is outside valid range [0, %d]", rank, TL_MAX_RANK);
}

tl_code tl_check_labels(int rank, const tl_dim *dims, tl_error *err)
{
    for (int d = 1; d < rank; d++)
        for (int before = 0; before < d && dims[d].label && *dims[d].label; before++)
            if (tl_streq(dims[before].label, dims[d].label))
                return tl_invalid(err, "Dimension label \"%s\" is not unique", dims[d].label);
    return TL_OK;
}

static size_t index_array_bytes(const tl_map *map, int input_rank)
{
    if (map->kind != TL_MAP_ARRAY) return 0;
    return (size_t)tl_min(tl_product(input_rank, map->shape, sizeof(int64_t)), (int64_t)1 << 56);
}

static void *append(char **next, const void *data, size_t size)
{
    void *copy = size ? memcpy(*next, data, size) : *next;
    *next += size;
    return copy;
}

tl_code tl_transform_build(int input_rank, const tl_dim *dims, int output_rank, const tl_map *maps,
                           tl_transform **out, tl_error *err)
{
    const size_t dim_bytes = (size_t)input_rank * sizeof *dims;
    const size_t shape_bytes = (size_t)input_rank * sizeof(int64_t);
    size_t size = sizeof **out + dim_bytes + (size_t)output_rank * sizeof *maps;
    for (int d = 0; d < input_rank; d++)
        if (dims[d].label && *dims[d].label) size += strlen(dims[d].label) + 1;
    for (int o = 0; maps && o < output_rank; o++)
        if (maps[o].kind == TL_MAP_ARRAY)
            size += shape_bytes + index_array_bytes(&maps[o], input_rank);
    tl_transform *t = *out = malloc(size);
    if (!t) return tl_no_memory(err);

    tl_map *own_maps = (tl_map *)(t + 1);
    char *next = (char *)(own_maps + output_rank);
    tl_dim *own_dims = append(&next, dims, dim_bytes);
    for (int o = 0; o < output_rank; o++) {
        tl_map *map = &own_maps[o];
        *map = maps ? maps[o] : o < input_rank ? tl_map_strided(o, 0, 1) : tl_map_constant(0);
        if (map->kind == TL_MAP_CONSTANT) map->stride = 0;
        if (map->kind != TL_MAP_ARRAY) continue;
        map->values = append(&next, map->values, index_array_bytes(map, input_rank));
        map->shape = append(&next, map->shape, shape_bytes);
    }
    for (int d = 0; d < input_rank; d++) {
        const char *label = dims[d].label;
        own_dims[d].label = label && *label ? append(&next, label, strlen(label) + 1) : "";
    }
    *t = (tl_transform){.refs = 1,
                        .input_rank = input_rank,
                        .output_rank = output_rank,
                        .dims = own_dims,
                        .maps = own_maps};
    return TL_OK;
}

static tl_code check_map(const tl_map *map, int input_rank, const tl_dim *dims, tl_error *err)
{
    if (map->kind == TL_MAP_CONSTANT) return TL_OK;
    if (map->kind == TL_MAP_STRIDED) {
        if (map->input_dim >= 0 && map->input_dim < input_rank) return TL_OK;
        return tl_invalid(err, "Input dimension %d is outside valid range [0, %d)", map->input_dim,
                          input_rank);
    }
    if (map->kind != TL_MAP_ARRAY || (input_rank && !map->shape))
        return tl_invalid(err, "The map is not valid");
    for (int d = 0; d < input_rank; d++) {
        if (map->shape[d] == 1) continue;
        if (map->shape[d] != tl_dim_size(dims[d]))
            return tl_invalid(err, "An index array of shape %s does not fit input dimension %d, %s",
                              tl_show_shape(input_rank, map->shape).text, d,
                              tl_show_dim(dims[d]).text);
        if (dims[d].implicit_lower || dims[d].implicit_upper)
            return tl_invalid(err,
                              "The index array depends on input dimension %d, which has "
                              "implicit bounds",
                              d);
    }
    return tl_dim_check(tl_map_range(map), err);
}

tl_code tl_transform_create(int input_rank, const tl_dim *dims, int output_rank, const tl_map *maps,
                            tl_transform **out, tl_error *err)
{
    *out = NULL;
    TL_TRY(tl_check_rank(input_rank, err));
    TL_TRY(tl_check_rank(output_rank, err));
    TL_TRY(tl_check_labels(input_rank, dims, err));
    bool empty = false;
    for (int d = 0; d < input_rank; d++) {
        tl_code rc = tl_dim_check(dims[d], err);
        if (rc) return tl_wrap(err, rc, "In dimension %d", d);
        empty |= tl_dim_size(tl_dim_effective(dims[d])) == 0;
    }
    tl_map simple[TL_MAX_RANK];
    for (int o = 0; maps && o < output_rank; o++) {
        tl_code rc = check_map(&maps[o], input_rank, dims, err);
        if (rc) return tl_wrap(err, rc, "In output dimension %d", o);
        simple[o] = maps[o].stride ? maps[o] : tl_map_constant(maps[o].offset);
        if (empty && maps[o].kind == TL_MAP_ARRAY) simple[o] = tl_map_constant(0);
    }
    return tl_transform_build(input_rank, dims, output_rank, maps ? simple : NULL, out, err);
}

tl_transform *tl_transform_retain(const tl_transform *transform)
{
    tl_transform *shared = (tl_transform *)transform;
    tl_ref(&shared->refs);
    return shared;
}

void tl_transform_release(tl_transform *transform)
{
    if (transform && tl_unref(&transform->refs)) free(transform);
}

static void release_kept(void *transform)
{
    tl_transform_release(transform);
}

tl_code tl_transform_keep(tl_arena *arena, tl_code code, tl_transform **transform, tl_error *err)
{
    return code ? code : tl_arena_adopt(arena, *transform, release_kept, err);
}

int tl_transform_input_rank(const tl_transform *transform)
{
    return transform->input_rank;
}

int tl_transform_output_rank(const tl_transform *transform)
{
    return transform->output_rank;
}

const tl_dim *tl_transform_dims(const tl_transform *transform)
{
    return transform->dims;
}

const tl_map *tl_transform_maps(const tl_transform *transform)
{
    return transform->maps;
}

void tl_transform_shape(const tl_transform *t, int64_t *shape)
{
    for (int d = 0; d < t->input_rank; d++) shape[d] = tl_dim_size(t->dims[d]);
}

bool tl_transform_is_empty(const tl_transform *t)
{
    for (int d = 0; d < t->input_rank; d++)
        if (tl_dim_size(t->dims[d]) == 0) return true;
    return false;
}

bool tl_transform_is_identity(const tl_transform *t)
{
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        if (map->kind != TL_MAP_STRIDED || map->input_dim != o || map->offset || map->stride != 1)
            return false;
    }
    return t->input_rank == t->output_rank;
}

uint32_t tl_map_inputs(const tl_map *map, int input_rank)
{
    if (map->kind == TL_MAP_STRIDED) return tl_bit(map->input_dim);
    uint32_t inputs = 0;
    for (int d = 0; map->kind == TL_MAP_ARRAY && d < input_rank; d++)
        if (map->shape[d] != 1) inputs |= tl_bit(d);
    return inputs;
}

static const int64_t *array_entry(const tl_transform *t, const tl_map *map, const int64_t *input)
{
    int64_t at = 0;
    for (int d = 0; d < t->input_rank; d++)
        if (map->shape[d] != 1) at = at * map->shape[d] + input[d] - t->dims[d].lower;
    return &map->values[at];
}

tl_code tl_map_apply(const tl_transform *t, const tl_map *map, const int64_t *input, int64_t *out,
                     tl_error *err)
{
    int64_t value = map->kind == TL_MAP_STRIDED ? input[map->input_dim] : 0;
    if (map->kind == TL_MAP_ARRAY) {
        value = *array_entry(t, map, input);
        tl_code rc = tl_dim_check_position(tl_map_range(map), value, err);
        if (rc)
            return tl_wrap(err, rc, "In the index array for dimension %d", (int)(map - t->maps));
    }
    if (tl_affine(map->offset, map->stride, value, out)) return TL_OK;
    return tl_invalid(err, "Integer overflow computing output dimension %d", (int)(map - t->maps));
}

tl_code tl_map_apply_along(const tl_transform *t, const tl_map *map, const int64_t *input,
                           tl_ray ray, int64_t *out, int64_t pitch, tl_error *err)
{
    int64_t i = 0, position[TL_MAX_RANK];
    if (map->kind == TL_MAP_ARRAY) {
        const int64_t *values = array_entry(t, map, input);
        const int64_t offset = map->offset, stride = map->stride;
        const int64_t later = tl_product(t->input_rank - ray.dim - 1, map->shape + ray.dim + 1, 1);
        const int64_t step = map->shape[ray.dim] == 1 ? 0 : ray.step * later;
        const tl_dim range = tl_map_range(map);
        for (int64_t result; i < ray.count && tl_dim_has(range, values[i * step]) &&
                             tl_affine(offset, stride, values[i * step], &result);
             i++)
            out[i * pitch] = result;
    }
    memcpy(position, input, (size_t)t->input_rank * sizeof *position);
    for (; i < ray.count; i++) {
        position[ray.dim] = input[ray.dim] + i * ray.step;
        TL_TRY(tl_map_apply(t, map, position, &out[i * pitch], err));
    }
    return TL_OK;
}

tl_code tl_transform_map(const tl_transform *t, const int64_t *input, int64_t *output,
                         tl_error *err)
{
    for (int d = 0; d < t->input_rank; d++) {
        tl_code rc = tl_dim_check_position(tl_dim_effective(t->dims[d]), input[d], err);
        if (rc) return tl_wrap(err, rc, "In input dimension %d", d);
    }
    for (int o = 0; o < t->output_rank; o++)
        TL_TRY(tl_map_apply(t, &t->maps[o], input, &output[o], err));
    return TL_OK;
}

bool tl_next_position(int rank, const int64_t *origin, const int64_t *shape, int64_t *position)
{
    for (int d = rank; d-- > 0;) {
        if (++position[d] < origin[d] + shape[d]) return true;
        position[d] = origin[d];
    }
    return false;
}

static bool equal_arrays(const tl_transform *a, const tl_transform *b, int output)
{
    const tl_map *x = &a->maps[output], *y = &b->maps[output];
    if (x->range_lower != y->range_lower || x->range_upper != y->range_upper) return false;
    int64_t origin[TL_MAX_RANK], shape[TL_MAX_RANK], position[TL_MAX_RANK];
    for (int d = 0; d < a->input_rank; d++) {
        position[d] = origin[d] = a->dims[d].lower;
        shape[d] = tl_max(x->shape[d], y->shape[d]);
    }
    do {
        if (*array_entry(a, x, position) != *array_entry(b, y, position)) return false;
    } while (tl_next_position(a->input_rank, origin, shape, position));
    return true;
}

bool tl_transform_equal(const tl_transform *a, const tl_transform *b)
{
    if (a->input_rank != b->input_rank || a->output_rank != b->output_rank) return false;
    for (int d = 0; d < a->input_rank; d++) {
        const tl_dim *x = &a->dims[d], *y = &b->dims[d];
        if (x->lower != y->lower || x->upper != y->upper ||
            x->implicit_lower != y->implicit_lower || x->implicit_upper != y->implicit_upper ||
            !tl_streq(x->label, y->label))
            return false;
    }
    for (int o = 0; o < a->output_rank; o++) {
        const tl_map *x = &a->maps[o], *y = &b->maps[o];
        if (x->kind != y->kind || x->offset != y->offset || x->stride != y->stride) return false;
        if (x->kind == TL_MAP_STRIDED && x->input_dim != y->input_dim) return false;
        if (x->kind == TL_MAP_ARRAY && !equal_arrays(a, b, o)) return false;
    }
    return true;
}
