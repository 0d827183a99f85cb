/* Spells stores as URLs. */
#include <stdlib.h>

#include "kv/kv.h"

tl_code tl_url_decode(tl_arena *arena, const char *text, const char **out, tl_error *err)
{
    if (strpbrk(text, "?#"))
        return tl_invalid(
            err, "A query or fragment is not supported in \"%s\"; write ? as %%3F and # as %%23",
            text);
    char *decoded = tl_arena_zeroed(arena, strlen(text) + 1), *to = decoded;
    if (!decoded) return tl_no_memory(err);
    for (const char *at = text; *at; at++, to++) {
        *to = *at;
        if (*at != '%' || tl_hex_digit(at[1]) < 0 || tl_hex_digit(at[2]) < 0) continue;
        *to = (char)(tl_hex_digit(at[1]) * 16 + tl_hex_digit(at[2]));
        if (!*to) return tl_invalid(err, "\"%s\" holds a zero byte", text);
        at += 2;
    }
    *out = decoded;
    return TL_OK;
}

void tl_url_append(tl_builder *url, const char *text)
{
    for (; *text; text++) {
        bool plain = ((*text | 32) >= 'a' && (*text | 32) <= 'z') ||
                     (*text >= '0' && *text <= '9') || strchr("-_.!~*'():&=+$,;/", *text);
        if (plain)
            tl_builder_add(url, text, 1);
        else
            tl_builder_printf(url, "%%%02X", (unsigned char)*text);
    }
}

tl_code tl_url_append_step(const tl_kv_ops *ops, const tl_json *spec, tl_builder *url,
                           tl_error *err)
{
    if (!ops->schemes) return tl_fail(err, TL_UNIMPLEMENTED, "URL representation not supported");
    tl_builder_put(url, "|");
    if (ops->to_url) return ops->to_url(spec, url, err);
    const char *path = tl_json_get_str(spec, "path");
    tl_builder_printf(url, "%s:", ops->schemes[0]);
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

static tl_code append_url(tl_arena *arena, const tl_kvstore *store, tl_builder *url, tl_error *err)
{
    const tl_kv_ops *ops = store->kv->ops;
    const tl_kvstore *base = tl_kvstore_base(store);
    const tl_json *spec = tl_kvstore_to_json(arena, store);
    const char *path = store->path;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (base) TL_TRY(append_url(arena, base, url, err));
    if (base || tl_json_get(spec, "layers")) return tl_url_append_step(ops, spec, url, err);
    if (ops->to_url) return ops->to_url(spec, url, err);
    tl_builder_printf(url, "%s://", ops->name);
    if (ops->base_of) tl_url_append(url, ops->base_of(store->kv, &path));
    tl_url_append(url, path);
    return TL_OK;
}

tl_code tl_kvstore_url(const tl_kvstore *store, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_builder url = {0};
    tl_code rc = tl_arena_finish(&arena, append_url(&arena, store, &url, err), err);
    if (!rc) return tl_builder_finish(&url, out, err);
    free(url.data);
    *out = NULL;
    return rc;
}
