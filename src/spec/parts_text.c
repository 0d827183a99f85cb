/* The public calls on the parts of a spec, as text: schemas, layouts, codecs and units. */
#include "spec/spec.h"

static tl_code parse_list(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    TL_TRY(tl_json_parse_strict(arena, text, out, err));
    return tl_json_is(*out, TL_JSON_ARRAY) ? TL_OK : tl_json_expected(*out, "array", err);
}

/* A fill value that is an array must broadcast to the domain. */
static tl_code check_fill(tl_arena *arena, const tl_schema *schema, tl_error *err)
{
    int rank;
    int64_t shape[TL_MAX_RANK];
    const tl_json *leaves;
    if (!schema->fill || (schema->dtype && schema->dtype->kind >= TL_KIND_COMPLEX)) return TL_OK;
    TL_TRY(tl_json_flatten(arena, schema->fill, TL_MAX_RANK, &rank, shape, &leaves, err));
    for (int i = 0, d = schema->rank - rank; schema->rank >= 0 && i < rank; i++, d++)
        if (shape[i] != 1 && (d < 0 || (schema->has_domain && tl_dim_is_finite(schema->domain[d]) &&
                                        tl_dim_size(schema->domain[d]) != shape[i])))
            return tl_invalid(
                err, "Invalid fill_value: an array of shape %s does not broadcast to the domain",
                tl_show_shape(rank, shape).text);
    return TL_OK;
}

tl_code tl_schema_combine(const char *text, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_schema schema = tl_schema_empty();
    const tl_json *list;
    tl_code rc = parse_list(&arena, text, &list, err);
    for (size_t i = 0; !rc && i < list->length; i++)
        rc = tl_parse_schema(&arena, &schema, tl_json_at(list, i), err);
    if (!rc) rc = check_fill(&arena, &schema, err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_schema_to_json(&arena, &schema), out, err);
}

tl_code tl_layout_combine(const char *text, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_layout layout = {.rank = -1};
    const tl_json *list;
    tl_code rc = parse_list(&arena, text, &list, err);
    for (size_t i = 0; !rc && i < list->length; i++)
        rc = tl_layout_from_json(&layout, tl_json_at(list, i), err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_layout_to_json(&arena, &layout), out, err);
}

tl_code tl_schema_transform(const char *text, const tl_transform *transform, char **out,
                            tl_error *err)
{
    tl_arena arena = {0};
    tl_schema base = tl_schema_empty(), view;
    const tl_json *json;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_parse_schema(&arena, &base, json, err);
    if (!rc) rc = tl_schema_of_view(&arena, &base, transform, &view, err);
    if (!rc) view.has_domain = base.has_domain;
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_schema_to_json(&arena, &view), out, err);
}

tl_code tl_codec_normalize(const char *text, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_normalize_codec_spec(&arena, json, &json, err);
    return tl_json_deliver(&arena, rc, json, out, err);
}

tl_code tl_unit_normalize(const char *text, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    tl_unit unit;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_unit_from_json(&arena, json, &unit, err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_unit_to_json(&arena, unit), out, err);
}
