/* Paths and URL pipelines, such as `file:///data|auto:|cast:float32`, as JSON specs. */
#include "spec/spec.h"

enum { MAX_STEPS = 32 };

static size_t scheme_length(const char *text)
{
    return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.");
}

static bool is_url(const char *text)
{
    return scheme_length(text) && tl_starts_with(text + scheme_length(text), "://");
}

static tl_code parse_root(tl_arena *arena, const char *url, const tl_json **out, tl_error *err)
{
    if (!*url) return tl_invalid(err, "The path or URL is empty");
    tl_json *spec = tl_json_object(arena);
    const tl_kv_ops *ops = tl_root_stores[0];
    const char *path = url;
    *out = spec;
    if (is_url(url))
        TL_TRY(tl_find_store_of_scheme(tl_arena_text(arena, url, scheme_length(url)), &ops, err));
    tl_json_set_str(arena, spec, "driver", ops->name);
    if (ops->from_url) return ops->from_url(arena, url, spec, err);
    if (is_url(url)) TL_TRY(tl_url_decode(arena, url + scheme_length(url) + 3, &path, err));
    tl_json_set_str(arena, spec, "path", path);
    return TL_OK;
}

static const char *name_of_step(tl_arena *arena, const char *step)
{
    return tl_arena_text(arena, step, strcspn(step, ":|"));
}

static tl_code argument_of_step(tl_arena *arena, const char *step, const char **out, tl_error *err)
{
    const char *rest = step + strcspn(step, ":");
    return tl_url_decode(arena, rest + (*rest == ':'), out, err);
}

/* In a plain path a bar is part of a name, unless the name of an adapter follows it, or where an
 * array is meant, of a driver. */
static const char *find_pipe(tl_arena *arena, const char *url, bool of_array)
{
    const char *bar = strchr(url, '|');
    for (; bar && !is_url(url); bar = strchr(bar + 1, '|')) {
        const char *name = name_of_step(arena, bar + 1);
        const tl_kind *kind;
        const tl_format *format;
        if (tl_find_adapter_of_scheme(name)) break;
        if (of_array && !tl_find_kind(name, &kind, &format, NULL)) break;
    }
    return bar;
}

static tl_code add_adapter(tl_arena *arena, const tl_kv_ops *ops, const char *step,
                           const tl_json **kvstore, tl_error *err)
{
    const char *path;
    tl_json *spec = tl_json_object(arena);
    tl_json_set_str(arena, spec, "driver", ops->name);
    tl_json_set(arena, spec, "base", *kvstore);
    *kvstore = spec;
    if (ops->from_url) return ops->from_url(arena, step, spec, err);
    TL_TRY(argument_of_step(arena, step, &path, err));
    tl_json_set_str(arena, spec, "path", path);
    return TL_OK;
}

/* Takes the root and the adapters after it. `*rest` is the bar before the next step, or NULL. */
static tl_code parse_store(tl_arena *arena, const char *url, bool of_array, const tl_json **out,
                           const char **rest, tl_error *err)
{
    const char *bar = find_pipe(arena, url, of_array);
    int steps = 0;
    for (const char *at = bar; at; at = strchr(at + 1, '|'))
        if (++steps > MAX_STEPS)
            return tl_invalid(err, "The URL has more than the limit of %d steps", MAX_STEPS);
    TL_TRY(parse_root(arena, bar ? tl_arena_text(arena, url, (size_t)(bar - url)) : url, out, err));
    for (; bar; bar = strchr(bar + 1, '|')) {
        const tl_kv_ops *ops = tl_find_adapter_of_scheme(name_of_step(arena, bar + 1));
        if (!ops) break;
        TL_TRY(add_adapter(arena, ops, tl_arena_text(arena, bar + 1, strcspn(bar + 1, "|")), out,
                           err));
    }
    *rest = bar;
    return TL_OK;
}

tl_code tl_url_to_kvstore(tl_arena *arena, const char *url, const tl_json **out, tl_error *err)
{
    const char *rest;
    TL_TRY(parse_store(arena, url, false, out, &rest, err));
    /* Only the end is quoted, since the start may hold a password. */
    return rest ? tl_invalid(err, "\"...%s\" is not the URL of a kvstore", rest) : TL_OK;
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
    const char *name = name_of_step(arena, step), *argument;
    const tl_kind *kind;
    const tl_format *format;
    if (tl_find_adapter_of_scheme(name))
        return tl_invalid(err, "\"%s\" cannot come after an array in a URL", name);
    TL_TRY(tl_find_kind(name, &kind, &format, err));
    TL_TRY(argument_of_step(arena, step, &argument, err));
    if (!kind->url_member || (*spec && !kind->wraps_array))
        return tl_invalid(err, "\"%s\" cannot come at this place in a URL", name);
    tl_json *next = tl_json_object(arena);
    tl_json_set_str(arena, next, "driver", name);
    if (kind->wraps_array)
        tl_json_set(arena, next, "base", *spec ? *spec : detected(arena, kvstore));
    else
        tl_json_set(arena, next, "kvstore", kvstore);
    const char *member = format && format->url_member ? format->url_member : kind->url_member;
    if (*argument) tl_json_set_str(arena, next, member, argument);
    *spec = next;
    return TL_OK;
}

tl_code tl_url_to_spec(tl_arena *arena, const char *url, const tl_json **out, tl_error *err)
{
    const char *bar;
    const tl_json *kvstore;
    tl_json *spec = NULL;
    TL_TRY(parse_store(arena, url, true, &kvstore, &bar, err));
    for (; bar; bar = strchr(bar + 1, '|'))
        TL_TRY(add_step(arena, tl_arena_text(arena, bar + 1, strcspn(bar + 1, "|")), kvstore, &spec,
                        err));
    *out = spec ? spec : detected(arena, kvstore);
    return TL_OK;
}
