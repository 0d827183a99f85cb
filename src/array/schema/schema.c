/* Merges schemas, and carries them through index transforms. */
#include "array/schema/schema.h"

#include "dtype/scalar.h"

const tl_schema tl_any_schema = {.rank = -1, .layout.rank = -1};

tl_code tl_schema_set_rank(tl_schema *schema, int rank, tl_error *err)
{
    return tl_merge_rank(&schema->rank, rank, err);
}

tl_code tl_schema_set_dtype(tl_schema *schema, const tl_dtype *dtype, tl_error *err)
{
    if (!schema->dtype) schema->dtype = dtype;
    if (!dtype || dtype == schema->dtype) return TL_OK;
    return tl_invalid(err, "Specified dtype (%s) does not match existing value (%s)", dtype->name,
                      schema->dtype->name);
}

tl_code tl_schema_set_domain(tl_schema *schema, int rank, const tl_dim *dims, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, rank, err));
    for (int d = 0; !schema->has_domain && d < rank; d++) schema->domain[d] = tl_dim_unknown();
    schema->has_domain = true;
    tl_code rc = tl_domain_merge(rank, schema->domain, dims, err);
    return rc ? tl_wrap(err, rc, "Cannot merge index domains") : TL_OK;
}

tl_code tl_schema_set_layout(tl_schema *schema, const tl_layout *layout, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, layout->rank, err));
    return tl_layout_merge(&schema->layout, layout, err);
}

tl_code tl_json_unify(tl_arena *arena, const tl_json *a, const tl_json *b, const tl_json **out,
                      tl_error *err)
{
    *out = a ? a : b;
    if (!a || !b || tl_json_equal(a, b)) return TL_OK;
    const bool objects = a->kind == TL_JSON_OBJECT && b->kind == TL_JSON_OBJECT;
    if (!objects &&
        (a->kind != TL_JSON_ARRAY || b->kind != TL_JSON_ARRAY || a->length != b->length))
        return tl_invalid(err, "%s vs %s", tl_json_show(a).text, tl_json_show(b).text);
    tl_json *both = objects ? tl_json_object(arena) : tl_json_array(arena);
    tl_json_index in_b = {.of = b};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < a->length; i++) {
        const tl_json_item *item = &a->items[i];
        const tl_json *other = objects ? tl_json_lookup(&in_b, item->key)
                                       : b->items[item - a->items].value,
                      *entry;
        rc = tl_json_unify(arena, item->value, other, &entry, err);
        tl_json_append(arena, both, item->key, entry);
        if (rc && objects)
            rc = tl_wrap(err, rc, "Incompatible \"%s\"", item->key->text);
        else if (rc && item->value->kind != TL_JSON_OBJECT)
            rc = tl_invalid(err, "%s vs %s", tl_json_show(a).text, tl_json_show(b).text);
    }
    tl_json_index_clear(&in_b);
    if (objects) tl_json_set_defaults(arena, both, b);
    *out = both;
    return rc;
}

tl_code tl_schema_set_codec(tl_arena *arena, tl_schema *schema, const tl_json *codec, tl_error *err)
{
    tl_code rc = tl_json_unify(arena, schema->codec, codec, &schema->codec, err);
    return rc ? tl_wrap(err, rc, "Cannot merge codec specs") : TL_OK;
}

static const tl_json *unnested(const tl_json *fill)
{
    while (tl_json_is(fill, TL_JSON_ARRAY) && fill->length == 1) fill = tl_json_at(fill, 0);
    return fill;
}

tl_code tl_schema_fill_element(const tl_json *fill, const tl_dtype *dtype, void *element,
                               tl_error *err)
{
    tl_code rc = tl_scalar_from_json(dtype, unnested(fill), element, err);
    return rc ? tl_wrap(err, rc, "Invalid fill_value") : TL_OK;
}

tl_code tl_schema_fill_create(tl_arena *arena, const tl_json *fill, const tl_dtype *dtype,
                              char **out, tl_error *err)
{
    tl_code rc = tl_scalar_create(arena, dtype, unnested(fill), TL_SPELL_PLAIN, out, err);
    return rc ? tl_wrap(err, rc, "Invalid fill_value") : TL_OK;
}

tl_code tl_schema_set_fill(tl_schema *schema, const tl_json *fill, tl_error *err)
{
    if (!schema->fill) schema->fill = fill;
    if (!fill || tl_json_equal(fill, schema->fill)) return TL_OK;
    tl_arena arena = {0};
    char *a, *b;
    const tl_dtype *dtype = schema->dtype;
    const bool same = dtype && !tl_schema_fill_create(&arena, fill, dtype, &a, NULL) &&
                      !tl_schema_fill_create(&arena, schema->fill, dtype, &b, NULL) &&
                      tl_scalar_equal(dtype, a, b);
    TL_TRY(tl_arena_finish(&arena, TL_OK, err));
    if (same) return TL_OK;
    return tl_invalid(err, "Specified fill_value (%s) does not match existing value (%s)",
                      tl_json_show(fill).text, tl_json_show(schema->fill).text);
}

tl_code tl_schema_set_units(tl_schema *schema, int rank, const tl_unit *units, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, rank, err));
    schema->has_units = true;
    for (int d = 0; d < rank; d++) {
        tl_unit *have = &schema->units[d];
        if (!have->base) *have = units[d];
        if (units[d].base &&
            (have->multiplier != units[d].multiplier || !tl_streq(have->base, units[d].base)))
            return tl_invalid(err, "Cannot merge units for dimension %d: %g %s vs %g %s", d,
                              have->multiplier, have->base, units[d].multiplier, units[d].base);
    }
    return TL_OK;
}

tl_code tl_schema_merge(tl_arena *arena, tl_schema *into, const tl_schema *other, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(into, other->rank, err));
    TL_TRY(tl_schema_set_dtype(into, other->dtype, err));
    if (other->has_domain) TL_TRY(tl_schema_set_domain(into, other->rank, other->domain, err));
    TL_TRY(tl_schema_set_layout(into, &other->layout, err));
    TL_TRY(tl_schema_set_codec(arena, into, other->codec, err));
    TL_TRY(tl_schema_set_fill(into, other->fill, err));
    return other->has_units ? tl_schema_set_units(into, other->rank, other->units, err) : TL_OK;
}

static tl_code start_transformed(const tl_schema *from, int from_rank, int to_rank, tl_schema *out,
                                 tl_error *err)
{
    if (from->rank >= 0 && from->rank != from_rank)
        return tl_invalid(err, "Rank %d does not match the transform's rank of %d", from->rank,
                          from_rank);
    *out = tl_schema_empty();
    out->rank = to_rank;
    out->dtype = from->dtype;
    out->codec = from->codec;
    out->fill = from->fill;
    out->has_units = from->has_units;
    return TL_OK;
}

/* An input dimension has a unit if all the outputs that follow it agree on one. */
static void units_of_view(const tl_schema *base, const tl_transform *t, tl_unit *units)
{
    uint32_t seen = 0;
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        if (map->kind != TL_MAP_STRIDED || !base->units[o].base) continue;
        tl_unit unit = {base->units[o].multiplier * (double)tl_abs(map->stride),
                        base->units[o].base};
        tl_unit *have = &units[map->input_dim];
        if (!(seen & tl_bit(map->input_dim)))
            *have = unit;
        else if (have->multiplier != unit.multiplier || !tl_streq(have->base, unit.base))
            *have = (tl_unit){0};
        seen |= tl_bit(map->input_dim);
    }
}

tl_code tl_schema_of_view(tl_arena *arena, const tl_schema *base, const tl_transform *t,
                          tl_schema *out, tl_error *err)
{
    TL_TRY(start_transformed(base, t->output_rank, t->input_rank, out, err));
    tl_transform *resolved = (tl_transform *)t;
    if (base->has_domain)
        TL_TRY(tl_transform_keep(arena, tl_transform_resolve(t, base->domain, &resolved, err),
                                 &resolved, err));
    TL_TRY(tl_schema_set_domain(out, t->input_rank, resolved->dims, err));
    if (base->layout.rank >= 0)
        TL_TRY(tl_layout_of_view(&base->layout, t, &out->layout, err));
    else
        out->layout = base->layout;
    units_of_view(base, t, out->units);
    return TL_OK;
}

/* A view's bounds say something about its base only where they are implicit, and so follow it. */
static tl_code domain_of_base(const tl_schema *view, const tl_transform *t, tl_schema *out,
                              tl_error *err)
{
    tl_dim merged[TL_MAX_RANK], dims[TL_MAX_RANK];
    for (int d = 0; d < t->input_rank; d++) merged[d] = t->dims[d];
    TL_TRY(tl_domain_merge(t->input_rank, merged, view->domain, err));
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        dims[o] = tl_dim_unknown();
        if (tl_sole_input(t, o) < 0 || tl_abs(map->stride) != 1) continue;
        tl_dim dim = view->domain[map->input_dim];
        if (!t->dims[map->input_dim].implicit_lower)
            dim = (tl_dim){.lower = TL_NO_LOWER,
                           .upper = dim.upper,
                           .implicit_lower = true,
                           .implicit_upper = dim.implicit_upper,
                           .label = dim.label};
        if (!t->dims[map->input_dim].implicit_upper)
            dim = (tl_dim){.lower = dim.lower,
                           .upper = TL_NO_UPPER,
                           .implicit_lower = dim.implicit_lower,
                           .implicit_upper = true,
                           .label = dim.label};
        TL_TRY(tl_dim_image(dim, map->offset, map->stride, &dims[o], err));
    }
    return tl_schema_set_domain(out, t->output_rank, dims, err);
}

tl_code tl_schema_of_base(const tl_schema *view, const tl_transform *t, tl_schema *out,
                          tl_error *err)
{
    TL_TRY(start_transformed(view, t->input_rank, t->output_rank, out, err));
    if (view->has_domain) TL_TRY(domain_of_base(view, t, out, err));
    if (view->layout.rank >= 0)
        TL_TRY(tl_layout_of_base(&view->layout, t, &out->layout, err));
    else
        out->layout = view->layout;
    uint32_t used = 0;
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        if (map->kind != TL_MAP_STRIDED) continue;
        used |= tl_bit(map->input_dim);
        out->units[o] = view->units[map->input_dim];
        out->units[o].multiplier /= (double)tl_abs(map->stride);
    }
    for (int d = 0; d < t->input_rank; d++)
        if (view->units[d].base && !(used & tl_bit(d)))
            return tl_invalid(
                err, "No output dimension corresponds to input dimension %d, which has a unit", d);
    return TL_OK;
}
