/* The public calls that take a spec as text and return text. */
#include <stdlib.h>

#include "spec/spec.h"

static tl_code parse_text(tl_arena *arena, const char *text, tl_spec **out, tl_error *err)
{
    const tl_json *json;
    TL_TRY(tl_spec_text(arena, text, &json, err));
    return tl_spec_parse(arena, json, out, err);
}

tl_code tl_spec_normal_form(tl_arena *arena, const char *text, bool of_kvstore, tl_json **out,
                            tl_error *err)
{
    const tl_json *json;
    tl_spec *spec;
    TL_TRY(tl_spec_text(arena, text, &json, err));
    if (of_kvstore) return tl_kv_spec_normalize(arena, json, NULL, false, out, err);
    TL_TRY(tl_spec_parse(arena, json, &spec, err));
    *out = tl_spec_print(arena, spec);
    return TL_OK;
}

tl_code tl_spec_normalize(const char *text, unsigned flags, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_json *normal = NULL;
    tl_code rc = tl_spec_normal_form(&arena, text, flags & TL_SPEC_OF_KVSTORE, &normal, err);
    const tl_json *json = normal;
    if (!rc && (flags & TL_SPEC_WITH_DEFAULTS))
        rc = tl_spec_add_defaults(&arena, json, flags & TL_SPEC_OF_KVSTORE, &json, err);
    return tl_json_deliver(&arena, rc, json, out, err);
}

static tl_code update(tl_arena *arena, tl_spec *spec, const char *text, tl_error *err)
{
    const tl_json *options;
    TL_TRY(tl_json_parse_strict(arena, text, &options, err));
    TL_TRY(
        tl_json_check_members(options,
                              TL_NAMES("open", "create", "delete_existing", "assume_metadata",
                                       "assume_cached_metadata", "minimal_spec", "kvstore",
                                       "recheck_cached_data", "recheck_cached_metadata", "schema"),
                              err));
    const tl_json *given = tl_json_get(options, "schema");
    tl_schema schema = tl_schema_empty();
    if (given && given->kind != TL_JSON_ARRAY) TL_TRY(tl_parse_schema(arena, &schema, given, err));
    for (size_t i = 0; tl_json_is(given, TL_JSON_ARRAY) && i < tl_json_count(given); i++)
        TL_TRY(tl_parse_schema(arena, &schema, tl_json_at(given, i), err));
    return tl_spec_apply(arena, spec, options, &schema, err);
}

tl_code tl_spec_update(const char *text, const char *options, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_spec *spec;
    tl_code rc = parse_text(&arena, text, &spec, err);
    if (!rc) rc = update(&arena, spec, options, err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_spec_print(&arena, spec), out, err);
}

tl_code tl_spec_schema(const char *text, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_spec *spec;
    tl_schema schema;
    tl_code rc = parse_text(&arena, text, &spec, err);
    if (!rc) rc = tl_spec_get_schema(&arena, spec, &schema, err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_schema_to_json(&arena, &schema), out, err);
}

tl_code tl_spec_url(const char *text, unsigned flags, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_builder url = {0};
    tl_json *normal;
    tl_spec *spec;
    *out = NULL;
    const bool of_kvstore = flags & TL_SPEC_OF_KVSTORE;
    tl_code rc = of_kvstore ? tl_spec_normal_form(&arena, text, true, &normal, err)
                            : parse_text(&arena, text, &spec, err);
    if (!rc && !arena.failed)
        rc = of_kvstore ? tl_kv_spec_url(normal, &url, err)
                        : tl_spec_get_url(&arena, spec, &url, err);
    rc = tl_arena_finish(&arena, rc, err);
    if (!rc) return tl_builder_finish(&url, out, err);
    free(url.data);
    return rc;
}
