/* Parses, updates and prints the members that all drivers' specs have. */
#include "spec/spec.h"

enum { MAX_MEMBERS = 48 };

tl_code tl_spec_text(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    if (!text) return tl_invalid(err, "No spec was given");
    const char *first = text + (tl_starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    first += strspn(first, " \t\r\n");
    if (*first == '{' || *first == '"') return tl_json_parse_strict(arena, text, out, err);
    *out = tl_json_string(arena, text);
    return tl_arena_check(arena, TL_OK, err);
}

/* A member has the type of its default, except for a staleness bound. */
static tl_code check_like_default(const char *key, const tl_json *value, const tl_json *usual,
                                  tl_error *err)
{
    if (tl_starts_with(key, "recheck_")) {
        if (value->kind == TL_JSON_BOOL || value->kind == TL_JSON_NUMBER ||
            tl_streq(tl_json_str(value), "open"))
            return TL_OK;
        return tl_json_expected(value, "boolean, number, or \"open\"", err);
    }
    if (usual->kind == TL_JSON_BOOL)
        return value->kind == TL_JSON_BOOL ? TL_OK : tl_json_expected(value, "boolean", err);
    return tl_json_str(value) ? TL_OK : tl_json_expected(value, "string", err);
}

tl_code tl_normalize_members(tl_arena *arena, tl_json *members, const char *const *names,
                             const tl_json *defaults, tl_resource_types resources, tl_error *err)
{
    const char *allowed[MAX_MEMBERS] = {"context"};
    int count = 1;
    for (; *names; names++) allowed[count++] = *names;
    for (size_t i = 0; i < tl_json_count(defaults); i++) {
        const char *key = allowed[count++] = tl_json_key(defaults, i);
        const tl_json *value = tl_json_get(members, key);
        if (value)
            TL_TRY(
                tl_json_in(key, check_like_default(key, value, tl_json_at(defaults, i), err), err));
        if (tl_json_equal(value, tl_json_at(defaults, i))) tl_json_set(arena, members, key, NULL);
    }
    for (; *resources; resources++) {
        const char *key = allowed[count++] = tl_resource_member(*resources);
        const tl_json *value;
        TL_TRY(tl_json_in(
            key,
            tl_resource_normalize(arena, *resources, tl_json_get(members, key), false, &value, err),
            err));
        tl_json_set(arena, members, key,
                    tl_streq(tl_json_str(value), (*resources)->name) ? NULL : value);
    }
    const tl_json *context = tl_json_get(members, "context");
    if (tl_json_given(context))
        TL_TRY(tl_json_in(
            "context", tl_context_normalize(arena, tl_all_resources, context, false, &context, err),
            err));
    tl_json_set(arena, members, "context", tl_json_count(context) ? context : NULL);
    return tl_json_check_members(members, allowed, err);
}

const tl_json *tl_kind_defaults(tl_arena *arena, const tl_kind *kind, const tl_format *format)
{
    tl_json *defaults = tl_json_edit(arena, tl_json_literal(arena, kind->defaults));
    if (format) tl_json_set_defaults(arena, defaults, tl_json_literal(arena, format->defaults));
    return defaults;
}

tl_code tl_normalize_codec_spec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                                tl_error *err)
{
    const tl_kind *kind;
    const tl_format *format;
    TL_TRY(tl_json_require(codec, TL_NAMES("driver"), err));
    TL_TRY(tl_find_kind(tl_json_get_str(codec, "driver"), &kind, &format, err));
    if (!format) return tl_invalid(err, "The \"%s\" driver has no codecs", kind->name);
    return format->normalize_codec(arena, codec, out, err);
}

tl_code tl_parse_schema(tl_arena *arena, tl_schema *into, const tl_json *json, tl_error *err)
{
    const tl_json *codec = tl_json_get(json, "codec");
    if (tl_json_given(codec)) {
        tl_json *edited = tl_json_edit(arena, json);
        TL_TRY(tl_json_in("codec", tl_normalize_codec_spec(arena, codec, &codec, err), err));
        tl_json_set(arena, edited, "codec", codec);
        json = edited;
    }
    return tl_schema_from_json(arena, into, json, err);
}

static tl_code driver_schema(tl_arena *arena, const tl_spec *spec, tl_schema *out, tl_error *err)
{
    *out = spec->schema;
    return spec->kind->constrain(arena, spec, out, err);
}

/* Records what the members imply about the data type, the rank and, when parsing, the domain. */
static tl_code settle(tl_arena *arena, tl_spec *spec, bool with_domain, tl_error *err)
{
    tl_schema implied;
    TL_TRY(driver_schema(arena, spec, &implied, err));
    spec->schema.dtype = implied.dtype;
    spec->schema.rank = implied.rank;
    if (spec->transform || !implied.has_domain || !with_domain) return TL_OK;
    return tl_transform_keep(
        arena,
        tl_transform_build(implied.rank, implied.domain, implied.rank, NULL, &spec->transform, err),
        &spec->transform, err);
}

static tl_code parse_common(tl_arena *arena, const tl_json *json, tl_spec *spec, tl_error *err)
{
    const tl_json *schema = tl_json_get(json, "schema"),
                  *transform = tl_json_get(json, "transform");
    tl_json *inline_schema = tl_json_object(arena);
    int64_t rank = -1;
    tl_json_set(arena, inline_schema, "dtype", tl_json_get(json, "dtype"));
    TL_TRY(tl_schema_from_json(arena, &spec->schema, inline_schema, err));
    if (schema)
        TL_TRY(tl_json_in("schema", tl_parse_schema(arena, &spec->schema, schema, err), err));
    TL_TRY(tl_json_member_int(json, "rank", 0, TL_MAX_RANK, &rank, err));
    if (!tl_json_given(transform)) return tl_schema_set_rank(&spec->schema, (int)rank, err);
    spec->has_own_transform = true;
    tl_code rc = tl_transform_keep(arena, tl_transform_from_json(transform, &spec->transform, err),
                                   &spec->transform, err);
    if (!rc) rc = tl_merge_rank(&(int){(int)rank}, spec->transform->input_rank, err);
    if (!rc) rc = tl_schema_set_rank(&spec->schema, spec->transform->output_rank, err);
    return tl_json_in("transform", rc, err);
}

tl_code tl_spec_parse(tl_arena *arena, const tl_json *json, tl_spec **out, tl_error *err)
{
    if (tl_json_str(json)) TL_TRY(tl_url_to_spec(arena, json->text, &json, err));
    tl_spec *spec = *out = tl_arena_zeroed(arena, sizeof *spec);
    if (!spec) return tl_no_memory(err);
    const char *driver = NULL,
               *names[MAX_MEMBERS] = {"driver", "dtype", "rank", "schema", "transform"};
    const int common = 5;
    TL_TRY(tl_json_require(json, TL_NAMES("driver"), err));
    TL_TRY(tl_json_member_str(json, "driver", &driver, err));
    TL_TRY(tl_find_kind(driver, &spec->kind, &spec->format, err));
    int count = common;
    for (const char *const *name = spec->kind->members; *name; name++) names[count++] = *name;
    for (const char *const *name = spec->format ? spec->format->members : NULL; name && *name;
         name++)
        names[count++] = *name;
    spec->schema = tl_schema_empty();
    spec->members = tl_json_edit(arena, json);
    TL_TRY(tl_normalize_members(arena, spec->members, names,
                                tl_kind_defaults(arena, spec->kind, spec->format),
                                spec->kind->resources, err));
    for (int i = 0; i < common; i++) tl_json_set(arena, spec->members, names[i], NULL);
    TL_TRY(parse_common(arena, json, spec, err));
    TL_TRY(spec->kind->normalize(arena, spec, err));
    return tl_arena_check(arena, settle(arena, spec, true, err), err);
}

tl_json *tl_spec_print(tl_arena *arena, const tl_spec *spec)
{
    tl_json *json = tl_json_edit(arena, spec->members),
            *schema = tl_schema_to_json(arena, &spec->schema);
    tl_json_set_str(arena, json, "driver", spec->format ? spec->format->name : spec->kind->name);
    tl_json_set(arena, json, "dtype", tl_json_get(schema, "dtype"));
    if (spec->transform)
        tl_json_set(arena, json, "transform", tl_transform_to_json(arena, spec->transform));
    else
        tl_json_set(arena, json, "rank", tl_json_get(schema, "rank"));
    tl_json_set(arena, schema, "dtype", NULL);
    tl_json_set(arena, schema, "rank", NULL);
    if (tl_json_count(schema)) tl_json_set(arena, json, "schema", schema);
    return json;
}

tl_code tl_spec_apply(tl_arena *arena, tl_spec *spec, const tl_json *options,
                      const tl_schema *schema, tl_error *err)
{
    tl_schema own = schema ? *schema : tl_schema_empty();
    if (schema && spec->transform) TL_TRY(tl_schema_of_base(schema, spec->transform, &own, err));
    TL_TRY(spec->kind->update(arena, spec, options, &own, err));
    /* Labels that arrive after the transform was made still belong to the view. */
    if (schema && schema->has_domain && spec->transform) {
        tl_dim dims[TL_MAX_RANK];
        for (int d = 0; d < schema->rank; d++) {
            dims[d] = spec->transform->dims[d];
            if (!*dims[d].label) dims[d].label = schema->domain[d].label;
        }
        TL_TRY(tl_transform_keep(
            arena, tl_transform_with_dims(spec->transform, dims, &spec->transform, err),
            &spec->transform, err));
    }
    return tl_arena_check(arena, settle(arena, spec, false, err), err);
}

tl_code tl_spec_get_schema(tl_arena *arena, const tl_spec *spec, tl_schema *out, tl_error *err)
{
    tl_schema own;
    TL_TRY(driver_schema(arena, spec, spec->transform ? &own : out, err));
    return spec->transform ? tl_schema_of_view(arena, &own, spec->transform, out, err) : TL_OK;
}

tl_code tl_spec_get_url(tl_arena *arena, const tl_spec *spec, tl_builder *url, tl_error *err)
{
    if (!spec->kind->url) return tl_fail(err, TL_UNIMPLEMENTED, "URL representation not supported");
    return spec->kind->url(arena, spec, url, err);
}
