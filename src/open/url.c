/* Paths and URL pipelines, such as `file:///data|zarr3:scan|cast:float32`, as JSON specs. */
#include "open/spec.h"

static size_t scheme_length(const char *text)
{
    return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.");
}

static bool is_url(const char *text)
{
    return scheme_length(text) && tl_starts_with(text + scheme_length(text), "://");
}

tl_code tl_url_to_kvstore(tl_arena *arena, const char *url, const tl_json **out, tl_error *err)
{
    if (!*url) return tl_invalid(err, "The path or URL is empty");
    tl_json *spec = tl_json_object(arena);
    const tl_kv_ops *ops = &tl_file_store;
    const char *path = url;
    *out = spec;
    if (is_url(url)) {
        if (strchr(url, '|')) return tl_invalid(err, "\"%s\" is not the URL of a kvstore", url);
        TL_TRY(tl_find_store_of_scheme(tl_arena_text(arena, url, scheme_length(url)), &ops, err));
    }
    tl_json_set_str(arena, spec, "driver", ops->name);
    if (ops->from_url) return ops->from_url(arena, url, spec, err);
    if (is_url(url)) TL_TRY(tl_url_decode(arena, url + scheme_length(url) + 3, &path, err));
    tl_json_set_str(arena, spec, "path", path);
    return TL_OK;
}

/* In a plain path a bar is part of a name, unless a driver's name follows it. */
static const char *find_pipe(tl_arena *arena, const char *url)
{
    const char *bar = strchr(url, '|');
    for (; bar && !is_url(url); bar = strchr(bar + 1, '|')) {
        const tl_kind *kind;
        const tl_format *format;
        if (!tl_find_kind(tl_arena_text(arena, bar + 1, strcspn(bar + 1, ":|")), &kind, &format,
                          NULL))
            break;
    }
    return bar;
}

static tl_json *detected(tl_arena *arena, const tl_json *kvstore)
{
    tl_json *spec = tl_json_object(arena);
    tl_json_set_str(arena, spec, "driver", "auto");
    tl_json_set(arena, spec, "kvstore", kvstore);
    return spec;
}

/* `*spec` is NULL until a step has named the array's driver. */
static tl_code add_step(tl_arena *arena, const char *step, const tl_json *kvstore, tl_json **spec,
                        tl_error *err)
{
    const char *name = tl_arena_text(arena, step, strcspn(step, ":")), *argument;
    const tl_kind *kind;
    const tl_format *format;
    TL_TRY(tl_find_kind(name, &kind, &format, err));
    TL_TRY(tl_url_decode(arena, step + strlen(name) + (step[strlen(name)] == ':'), &argument, err));
    if (!kind->url_member || (*spec && !kind->wraps_array))
        return tl_invalid(err, "\"%s\" cannot come at this place in a URL", name);
    tl_json *next = tl_json_object(arena);
    tl_json_set_str(arena, next, "driver", name);
    if (kind->wraps_array)
        tl_json_set(arena, next, "base", *spec ? *spec : detected(arena, kvstore));
    else
        tl_json_set(arena, next, "kvstore", kvstore);
    if (*argument) tl_json_set_str(arena, next, kind->url_member, argument);
    *spec = next;
    return TL_OK;
}

tl_code tl_url_to_spec(tl_arena *arena, const char *url, const tl_json **out, tl_error *err)
{
    const char *bar = find_pipe(arena, url);
    const tl_json *kvstore;
    tl_json *spec = NULL;
    TL_TRY(tl_url_to_kvstore(arena, bar ? tl_arena_text(arena, url, (size_t)(bar - url)) : url,
                             &kvstore, err));
    for (; bar; bar = strchr(bar + 1, '|'))
        TL_TRY(add_step(arena, tl_arena_text(arena, bar + 1, strcspn(bar + 1, "|")), kvstore, &spec,
                        err));
    *out = spec ? spec : detected(arena, kvstore);
    return TL_OK;
}
