/* Specs of key-value stores. */
#include "open/spec.h"

enum { MAX_NAMES = 24 };

static const char *join_path(tl_arena *arena, const char *path, const char *more)
{
    const bool needs_slash = *path && !tl_ends_with(path, "/");
    if (*path) more += *more == '/';
    return tl_arena_printf(arena, "%s%s%s", path, needs_slash ? "/" : "", more);
}

tl_code tl_kv_spec_normalize(tl_arena *arena, const tl_json *json, const char *subpath,
                             bool as_folder, tl_json **out, tl_error *err)
{
    if (tl_json_str(json)) TL_TRY(tl_url_to_kvstore(arena, json->text, &json, err));
    const char *driver = NULL, *path = "";
    const tl_kv_ops *ops;
    TL_TRY(tl_json_require(json, TL_NAMES("driver"), err));
    TL_TRY(tl_json_member_str(json, "driver", &driver, err));
    TL_TRY(tl_find_store(driver, &ops, err));
    tl_json *spec = *out = tl_json_edit(arena, json);
    const char *names[MAX_NAMES] = {"driver", "path"};
    for (int i = 0; ops->members && ops->members[i]; i++) names[2 + i] = ops->members[i];
    TL_TRY(tl_normalize_members(arena, spec, names, tl_json_literal(arena, ops->defaults),
                                ops->resources, err));
    if (ops->normalize) TL_TRY(ops->normalize(arena, spec, err));
    TL_TRY(tl_json_member_str(spec, "path", &path, err));
    if (subpath) path = join_path(arena, path, subpath);
    if (as_folder) path = join_path(arena, path, "");
    tl_json_set_str(arena, spec, "path", *path ? path : NULL);
    return TL_OK;
}

tl_code tl_kv_spec_open(tl_arena *arena, const tl_json *normal, tl_context *context,
                        tl_kvstore **out, tl_error *err)
{
    const tl_kv_ops *ops;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_find_store(tl_json_get_str(normal, "driver"), &ops, err));
    TL_TRY(tl_context_of_spec(arena, normal, context, &context, err));
    TL_TRY(tl_kvstore_create(ops, normal, context, out, err));
    tl_code rc = tl_kvstore_keep(arena, *out, err);
    tl_kvstore_release(*out);
    return rc;
}

tl_code tl_kv_spec_url(const tl_json *normal, tl_builder *url, tl_error *err)
{
    if (!normal) return tl_invalid(err, "The spec has no \"kvstore\"");
    const tl_kv_ops *ops;
    TL_TRY(tl_find_store(tl_json_get_str(normal, "driver"), &ops, err));
    if (ops->to_url) return ops->to_url(normal, url, err);
    const char *path = tl_json_get_str(normal, "path");
    tl_builder_printf(url, "%s://", tl_json_get_str(normal, "driver"));
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

tl_code tl_kvstore_open(const char *text, tl_context *context, tl_kvstore **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    tl_json *normal;
    tl_kvstore *store;
    tl_code rc = tl_spec_text(&arena, text, &json, err);
    if (!rc) rc = tl_kv_spec_normalize(&arena, json, NULL, false, &normal, err);
    if (!rc) rc = tl_kv_spec_open(&arena, normal, context, &store, err);
    rc = tl_arena_check(&arena, rc, err);
    *out = rc ? NULL : tl_kvstore_retain(store);
    tl_arena_free(&arena);
    return rc;
}
