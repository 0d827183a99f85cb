/* Domains and transforms as TensorStore's JSON. */
#include "index/transform.h"

/* A transform spells its domain's members with the prefix "input_". */
enum { RANK, MIN, EXCLUSIVE_MAX, INCLUSIVE_MAX, SHAPE, LABELS };
static const char *const domain_keys[] = {
    "rank", "inclusive_min", "exclusive_max", "inclusive_max", "shape", "labels", NULL};
static const char *const transform_keys[] = {"input_rank",
                                             "input_inclusive_min",
                                             "input_exclusive_max",
                                             "input_inclusive_max",
                                             "input_shape",
                                             "input_labels",
                                             "output",
                                             NULL};

/* A number, "-inf" or "+inf"; in brackets if it is implicit. */
static tl_code parse_bound(const tl_json *json, int member, int64_t *value, bool *implicit,
                           tl_error *err)
{
    *implicit = tl_json_is(json, TL_JSON_ARRAY) && json->length == 1;
    if (*implicit) json = tl_json_at(json, 0);
    if (!tl_streq(tl_json_str(json), member == MIN ? "-inf" : "+inf"))
        return tl_json_need_int(json, INT64_MIN + 1, INT64_MAX - (member != SHAPE), value, err);
    *value = member == MIN     ? TL_NO_LOWER
             : member == SHAPE ? INT64_MAX
                               : TL_INF + (member == EXCLUSIVE_MAX);
    return TL_OK;
}

static tl_code parse_dim_member(const tl_json *json, int member, tl_dim *dim, tl_error *err)
{
    if (member == LABELS) {
        dim->label = tl_json_str(json);
        return dim->label ? TL_OK : tl_json_expected(json, "string", err);
    }
    if (member == MIN) return parse_bound(json, member, &dim->lower, &dim->implicit_lower, err);
    TL_TRY(parse_bound(json, member, &dim->upper, &dim->implicit_upper, err));
    if (member == INCLUSIVE_MAX) dim->upper++;
    if (member == SHAPE && dim->upper == INT64_MAX)
        dim->upper = TL_NO_UPPER;
    else if (member == SHAPE && !tl_add(dim->lower, dim->upper, &dim->upper))
        return tl_json_expected(json, "a smaller extent", err);
    return TL_OK;
}

static tl_code parse_dims(const tl_json *json, const char *const *keys, int *rank, tl_dim *dims,
                          tl_error *err)
{
    TL_TRY(tl_json_check_members(json, keys, err));
    int64_t given = -1;
    TL_TRY(tl_json_member_int(json, keys[RANK], 0, TL_MAX_RANK, &given, err));
    *rank = (int)given;
    if (!!tl_json_get(json, keys[EXCLUSIVE_MAX]) + !!tl_json_get(json, keys[INCLUSIVE_MAX]) +
            !!tl_json_get(json, keys[SHAPE]) >
        1)
        return tl_invalid(err, "At most one of \"%s\", \"%s\" and \"%s\" may be specified",
                          keys[SHAPE], keys[INCLUSIVE_MAX], keys[EXCLUSIVE_MAX]);
    for (int d = 0; d < TL_MAX_RANK; d++)
        dims[d] = tl_json_get(json, keys[SHAPE]) ? tl_dim_explicit(0, 0) : tl_dim_unknown();
    for (int member = MIN; member <= LABELS; member++) {
        const tl_json *list = tl_json_get(json, keys[member]);
        tl_code rc = list ? tl_json_need_rank(list, rank, err) : TL_OK;
        for (size_t d = 0; !rc && d < tl_json_count(list); d++)
            rc = parse_dim_member(tl_json_at(list, d), member, &dims[d], err);
        TL_TRY(tl_json_in(keys[member], rc, err));
    }
    if (*rank < 0) return tl_invalid(err, "\"%s\" or a bound must be specified", keys[RANK]);
    for (int d = 0; d < *rank; d++) TL_TRY(tl_dim_check(dims[d], err));
    return tl_check_labels(*rank, dims, err);
}

tl_code tl_domain_from_json(const tl_json *json, int *rank, tl_dim *dims, tl_error *err)
{
    return parse_dims(json, domain_keys, rank, dims, err);
}

static tl_code collect(tl_arena *arena, const tl_json *json, int rank, const int64_t *shape,
                       tl_json *leaves, tl_error *err)
{
    if (rank == 0) {
        tl_json_push(arena, leaves, json);
        return TL_OK;
    }
    if (!tl_json_is(json, TL_JSON_ARRAY) || (int64_t)json->length != shape[0])
        return tl_json_expected(json, "an array as long as its neighbours", err);
    for (size_t i = 0; i < json->length; i++)
        TL_TRY(collect(arena, tl_json_at(json, i), rank - 1, shape + 1, leaves, err));
    return TL_OK;
}

tl_code tl_json_flatten(tl_arena *arena, const tl_json *json, int max_rank, int *rank,
                        int64_t *shape, const tl_json **leaves, tl_error *err)
{
    *rank = 0;
    for (const tl_json *level = json; tl_json_is(level, TL_JSON_ARRAY) && *rank < max_rank;
         level = tl_json_at(level, 0))
        shape[(*rank)++] = (int64_t)level->length;
    tl_json *list = tl_json_array(arena);
    *leaves = list;
    return tl_arena_check(arena, collect(arena, json, *rank, shape, list, err), err);
}

static tl_code parse_index_array(tl_arena *arena, const tl_json *json, int input_rank, tl_map *map,
                                 tl_error *err)
{
    int rank;
    const tl_json *leaves;
    int64_t *shape = tl_arena_array(arena, TL_MAX_RANK, sizeof *shape);
    if (!shape) return tl_no_memory(err);
    TL_TRY(tl_json_flatten(arena, json, TL_MAX_RANK, &rank, shape, &leaves, err));
    if (rank != input_rank)
        return tl_invalid(err, "The index array has rank %d but must have rank %d", rank,
                          input_rank);
    int64_t *values = tl_arena_array(arena, leaves->length, sizeof *values);
    if (!values) return tl_no_memory(err);
    for (size_t i = 0; i < leaves->length; i++)
        TL_TRY(tl_json_need_int(tl_json_at(leaves, i), INT64_MIN, INT64_MAX, &values[i], err));
    *map = tl_map_array(values, shape);
    return TL_OK;
}

static tl_code parse_range(const tl_json *json, tl_map *map, tl_error *err)
{
    bool implicit;
    if (!tl_json_is(json, TL_JSON_ARRAY) || json->length != 2 || map->kind != TL_MAP_ARRAY)
        return tl_json_expected(json, "[first, last], beside an \"index_array\"", err);
    TL_TRY(parse_bound(tl_json_at(json, 0), MIN, &map->range_lower, &implicit, err));
    TL_TRY(parse_bound(tl_json_at(json, 1), INCLUSIVE_MAX, &map->range_upper, &implicit, err));
    map->range_upper++;
    return TL_OK;
}

static tl_code parse_map(tl_arena *arena, const tl_json *json, int input_rank, tl_map *map,
                         tl_error *err)
{
    TL_TRY(tl_json_check_members(
        json, TL_NAMES("offset", "stride", "input_dimension", "index_array", "index_array_bounds"),
        err));
    const tl_json *array = tl_json_get(json, "index_array");
    const tl_json *range = tl_json_get(json, "index_array_bounds");
    int64_t input_dim = -1;
    TL_TRY(tl_json_member_int(json, "input_dimension", 0, TL_MAX_RANK, &input_dim, err));
    if (input_dim >= 0 && array)
        return tl_invalid(
            err, "At most one of \"input_dimension\" and \"index_array\" may be specified");
    if (input_dim < 0 && !array && tl_json_get(json, "stride"))
        return tl_invalid(err, "\"stride\" needs \"input_dimension\" or \"index_array\"");
    *map = input_dim >= 0 ? tl_map_strided((int)input_dim, 0, 1) : tl_map_constant(0);
    if (array)
        TL_TRY(
            tl_json_in("index_array", parse_index_array(arena, array, input_rank, map, err), err));
    if (range) TL_TRY(tl_json_in("index_array_bounds", parse_range(range, map, err), err));
    TL_TRY(tl_json_member_int(json, "offset", INT64_MIN, INT64_MAX, &map->offset, err));
    return tl_json_member_int(json, "stride", INT64_MIN, INT64_MAX, &map->stride, err);
}

tl_code tl_transform_from_json(const tl_json *json, tl_transform **out, tl_error *err)
{
    *out = NULL;
    int rank, output_rank = -1;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    TL_TRY(parse_dims(json, transform_keys, &rank, dims, err));
    const tl_json *output = tl_json_get(json, "output");
    if (!output) return tl_transform_build(rank, dims, rank, NULL, out, err);
    tl_arena arena = {0};
    tl_code rc = tl_json_need_rank(output, &output_rank, err);
    for (int o = 0; !rc && o < output_rank; o++)
        rc = parse_map(&arena, tl_json_at(output, (size_t)o), rank, &maps[o], err);
    rc = tl_json_in("output", rc, err);
    if (!rc) rc = tl_transform_create(rank, dims, output_rank, maps, out, err);
    tl_arena_free(&arena);
    return rc;
}

static const tl_json *bound_to_json(tl_arena *arena, int64_t value, int64_t infinite, bool implicit)
{
    const tl_json *json = value != infinite ? tl_json_int(arena, value)
                                            : tl_json_string(arena, value < 0 ? "-inf" : "+inf");
    if (!implicit) return json;
    tl_json *brackets = tl_json_array(arena);
    tl_json_push(arena, brackets, json);
    return brackets;
}

static tl_json *dims_to_json(tl_arena *arena, const char *const *keys, int rank, const tl_dim *dims)
{
    tl_json *json = tl_json_object(arena), *lower = tl_json_array(arena);
    tl_json *upper = tl_json_array(arena), *labels = tl_json_array(arena);
    for (int d = 0; d < rank; d++) {
        const tl_dim dim = dims[d];
        tl_json_push(arena, lower,
                     bound_to_json(arena, dim.lower, TL_NO_LOWER, dim.implicit_lower));
        tl_json_push(arena, upper,
                     bound_to_json(arena, dim.upper, TL_NO_UPPER, dim.implicit_upper));
        tl_json_push(arena, labels, tl_json_string(arena, dim.label));
        if (dim.lower != TL_NO_LOWER || !dim.implicit_lower)
            tl_json_set(arena, json, keys[MIN], lower);
        if (dim.upper != TL_NO_UPPER || !dim.implicit_upper)
            tl_json_set(arena, json, keys[EXCLUSIVE_MAX], upper);
        if (*dim.label) tl_json_set(arena, json, keys[LABELS], labels);
    }
    if (!tl_json_count(json)) tl_json_set(arena, json, keys[RANK], tl_json_int(arena, rank));
    return json;
}

const tl_json *tl_domain_to_json(tl_arena *arena, int rank, const tl_dim *dims)
{
    return dims_to_json(arena, domain_keys, rank, dims);
}

static const tl_json *nest(tl_arena *arena, int rank, const int64_t *shape, const int64_t **values)
{
    if (rank == 0) return tl_json_int(arena, *(*values)++);
    tl_json *array = tl_json_array(arena);
    for (int64_t i = 0; i < shape[0]; i++)
        tl_json_push(arena, array, nest(arena, rank - 1, shape + 1, values));
    return array;
}

static const tl_json *map_to_json(tl_arena *arena, const tl_map *map, int input_rank)
{
    tl_json *json = tl_json_object(arena);
    if (map->offset) tl_json_set(arena, json, "offset", tl_json_int(arena, map->offset));
    if (map->kind == TL_MAP_CONSTANT) return json;
    if (map->stride != 1) tl_json_set(arena, json, "stride", tl_json_int(arena, map->stride));
    if (map->kind == TL_MAP_STRIDED) {
        tl_json_set(arena, json, "input_dimension", tl_json_int(arena, map->input_dim));
        return json;
    }
    const int64_t *end = map->values, *value = map->values;
    tl_json_set(arena, json, "index_array", nest(arena, input_rank, map->shape, &end));
    /* The range says something only if a value lies outside it. */
    while (value < end && tl_dim_has(tl_map_range(map), *value)) value++;
    if (value == end) return json;
    tl_json *range = tl_json_array(arena);
    tl_json_push(arena, range, bound_to_json(arena, map->range_lower, -TL_INF, false));
    tl_json_push(arena, range, bound_to_json(arena, map->range_upper - 1, TL_INF, false));
    tl_json_set(arena, json, "index_array_bounds", range);
    return json;
}

const tl_json *tl_transform_to_json(tl_arena *arena, const tl_transform *t)
{
    tl_json *json = dims_to_json(arena, transform_keys, t->input_rank, t->dims);
    if (tl_transform_is_identity(t)) return json;
    tl_json *output = tl_json_array(arena);
    for (int o = 0; o < t->output_rank; o++)
        tl_json_push(arena, output, map_to_json(arena, &t->maps[o], t->input_rank));
    tl_json_set(arena, json, "output", output);
    return json;
}

tl_code tl_transform_parse(const char *text, tl_transform **out, tl_error *err)
{
    *out = NULL;
    tl_arena arena = {0};
    const tl_json *json;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_transform_from_json(json, out, err);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_domain_parse(const char *text, tl_transform **out, tl_error *err)
{
    *out = NULL;
    tl_arena arena = {0};
    const tl_json *json;
    int rank;
    tl_dim dims[TL_MAX_RANK];
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_domain_from_json(json, &rank, dims, err);
    if (!rc) rc = tl_transform_build(rank, dims, rank, NULL, out, err);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_transform_json(const tl_transform *transform, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json = tl_transform_to_json(&arena, transform);
    return tl_json_deliver(&arena, TL_OK, json, out, err);
}

tl_code tl_domain_json(const tl_transform *domain, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json = tl_domain_to_json(&arena, domain->input_rank, domain->dims);
    return tl_json_deliver(&arena, TL_OK, json, out, err);
}
