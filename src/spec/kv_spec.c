/* Specs of key-value stores. */
#include "spec/spec.h"

enum { MAX_NAMES = 24 };

static const char *join_path(tl_arena *arena, const char *path, const char *more)
{
    const bool needs_slash = *path && !tl_ends_with(path, "/");
    if (*path) more += *more == '/';
    return tl_arena_printf(arena, "%s%s%s", path, needs_slash ? "/" : "", more);
}

static bool has_member(const tl_kv_ops *ops, const char *name)
{
    return ops->members && tl_name_index(ops->members, name) >= 0;
}

static tl_code normalize_nested(tl_arena *arena, tl_json *holder, const char *key, bool as_folder,
                                tl_error *err)
{
    tl_json *nested = NULL;
    TL_TRY(tl_json_require(holder, TL_NAMES(key), err));
    TL_TRY(tl_json_in(
        key, tl_kv_spec_normalize(arena, tl_json_get(holder, key), NULL, as_folder, &nested, err),
        err));
    tl_json_set(arena, holder, key, nested);
    return TL_OK;
}

static tl_code normalize_layers(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *given = tl_json_get(spec, "layers");
    if (!tl_json_is(given, TL_JSON_ARRAY)) return tl_json_expected(given, "array", err);
    tl_json *layers = tl_json_array(arena);
    for (size_t i = 0; i < given->length; i++) {
        const tl_json *layer = tl_json_at(given, i);
        if (layer->kind != TL_JSON_OBJECT) return tl_json_expected(layer, "object", err);
        tl_json *normal = tl_json_edit(arena, layer);
        tl_code rc = normalize_nested(arena, normal, "base", false, err);
        if (rc) return tl_wrap(err, rc, "Error parsing value at position %zu", i);
        tl_json_push(arena, layers, normal);
    }
    tl_json_set(arena, spec, "layers", layers);
    return TL_OK;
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
    if (has_member(ops, "base")) TL_TRY(normalize_nested(arena, spec, "base", ops->markers, err));
    if (tl_json_get(spec, "manifest")) TL_TRY(normalize_nested(arena, spec, "manifest", true, err));
    if (has_member(ops, "layers")) {
        TL_TRY(tl_json_require(spec, TL_NAMES("layers"), err));
        TL_TRY(tl_json_in("layers", normalize_layers(arena, spec, err), err));
    }
    if (ops->normalize) TL_TRY(ops->normalize(arena, spec, err));
    const tl_json *bytes = ops->binary_keys ? tl_json_get(spec, "path") : NULL;
    if (bytes && bytes->kind == TL_JSON_STRING && bytes->length && !subpath && !as_folder)
        return TL_OK;
    TL_TRY(tl_json_member_str(spec, "path", &path, err));
    if (subpath) path = join_path(arena, path, subpath);
    if (as_folder) path = join_path(arena, path, "");
    tl_json_set_str(arena, spec, "path", *path ? path : NULL);
    return TL_OK;
}

/* The specs of an adapter's bases, in turn. OCDBT may keep its manifest in a second one. */
static const tl_json *base_at(const tl_json *spec, size_t index)
{
    const tl_json *layers = tl_json_get(spec, "layers");
    if (layers) return tl_json_get(tl_json_at(layers, index), "base");
    return index > 1 ? NULL : tl_json_get(spec, index ? "manifest" : "base");
}

/* Opens a spec in which "context" is ignored at every level. */
static tl_code open_tree(tl_arena *arena, const tl_json *spec, tl_context *context,
                         tl_kvstore **out, tl_error *err)
{
    const tl_kv_ops *ops;
    size_t count = 0;
    while (base_at(spec, count)) count++;
    tl_kvstore **bases = count ? tl_arena_array(arena, count, sizeof(tl_kvstore *)) : NULL;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_find_store(tl_json_get_str(spec, "driver"), &ops, err));
    for (size_t i = 0; i < count; i++)
        TL_TRY(open_tree(arena, base_at(spec, i), context, &bases[i], err));
    TL_TRY(tl_kvstore_create_over(ops, spec, context, (const tl_kvstore *const *)bases, count, out,
                                  err));
    tl_code rc = tl_kvstore_keep(arena, *out, err);
    tl_kvstore_release(*out);
    return rc;
}

tl_code tl_kv_spec_open(tl_arena *arena, const tl_json *normal, tl_context *context,
                        tl_kvstore **out, tl_error *err)
{
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (tl_json_get(normal, "base") || tl_json_get(normal, "layers"))
        TL_TRY(tl_kv_spec_gather(arena, normal, context, &normal, &context, err));
    else
        TL_TRY(tl_context_of_spec(arena, normal, context, &context, err));
    return open_tree(arena, normal, context, out, err);
}

tl_code tl_kv_spec_url(const tl_json *normal, tl_builder *url, tl_error *err)
{
    if (!normal) return tl_invalid(err, "The spec has no \"kvstore\"");
    const tl_kv_ops *ops;
    TL_TRY(tl_find_store(tl_json_get_str(normal, "driver"), &ops, err));
    const tl_json *base = tl_json_get(normal, "base");
    if (base) TL_TRY(tl_kv_spec_url(base, url, err));
    if (base || has_member(ops, "layers")) return tl_url_append_step(ops, normal, url, err);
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
    tl_kvstore *store = NULL;
    tl_code rc = tl_spec_text(&arena, text, &json, err);
    if (!rc) rc = tl_kv_spec_normalize(&arena, json, NULL, false, &normal, err);
    if (!rc) rc = tl_kv_spec_open(&arena, normal, context, &store, err);
    rc = tl_arena_check(&arena, rc, err);
    *out = rc ? NULL : tl_kvstore_retain(store);
    tl_arena_free(&arena);
    return rc;
}
