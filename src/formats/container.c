/* What container formats share. */
#include "formats/container.h"

#include <stdlib.h>

tl_code tl_container_describe(const tl_container *container, const char *path,
                              tl_container_member *out, tl_error *err)
{
    const tl_container_ops *ops = container->format->container;
    tl_arena *arena = &out->description->arena;
    tl_code rc = ops->find(container, path, out, err);
    if (!rc && out->kind == TL_ARRAY_NODE && ops->attributes && !out->description->attributes) {
        const tl_json *attributes = NULL;
        rc = ops->attributes(container, arena, path, &attributes, err);
        if (!rc && attributes)
            out->description->attributes = tl_json_copy(arena, attributes, false);
    }
    return tl_arena_check(arena, rc, err);
}

tl_code tl_container_load(tl_description *description, tl_object *file, tl_error *err)
{
    const tl_format *format = description->format;
    tl_container container = {
        .format = format, .store = description->file, .generation = file->generation};
    tl_container_member member = {.description = description};
    const char *path = tl_tensor_name_from_json(&container.arena,
                                                tl_json_get(description->spec, format->url_member));
    tl_code rc =
        tl_arena_check(&container.arena, format->container->parse(&container, file, err), err);
    if (!rc) rc = tl_container_describe(&container, path, &member, err);
    if (!rc && (member.kind != TL_ARRAY_NODE || member.path))
        rc = tl_fail(err, TL_NOT_FOUND, "It has no %s %s", format->url_member,
                     tl_tensor_name_show(path).text);
    return tl_arena_finish(&container.arena, rc, err);
}

tl_code tl_container_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                const tl_json **out, tl_error *err)
{
    const tl_container_ops *ops = container->format->container;
    *out = tl_json_object(arena);
    return tl_arena_check(
        arena, ops->attributes ? ops->attributes(container, arena, path, out, err) : TL_OK, err);
}

tl_code tl_container_normalize_name(tl_arena *arena, const char *member, tl_json *spec,
                                    tl_error *err)
{
    const tl_json *name = tl_json_get(spec, member);
    if (name && name->kind != TL_JSON_STRING)
        return tl_json_in(member, tl_json_expected(name, "string", err), err);
    /* A URL spells a zero as C does. */
    if (name && tl_json_str(name))
        tl_json_set(arena, spec, member, tl_tensor_name_to_json(arena, name->text));
    return TL_OK;
}

/* Leaves `*out` NULL if the file is absent, or if a service denies it, as it may an absent one. */
static tl_code open_marker(tl_container *container, const char *path, tl_object **out,
                           tl_error *err)
{
    const tl_kvstore *store;
    tl_error own;
    TL_TRY(tl_arena_check(&container->arena,
                          tl_kvstore_at(&container->arena, container->store, path, &store, err),
                          err));
    const tl_code rc = tl_kv_open(store, "", TL_ACCESS_WHOLE, out, &own);
    if (rc == TL_INVALID_ARGUMENT || tl_kv_may_hide_absence(store, rc)) return TL_OK;
    if (rc && err) *err = own;
    if (*out) container->store = store;
    container->generation = *tl_generation_in(*out);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

tl_code tl_container_open_marker(tl_container *container, const char *const *names, tl_object **out,
                                 tl_error *err)
{
    const char *path = container->store->path, *slash = strrchr(path, '/'),
               *last = slash ? slash + 1 : path;
    *out = NULL;
    if (tl_name_index(names, last) >= 0) return open_marker(container, path, out, err);
    for (; *names && !*out; names++)
        TL_TRY(open_marker(
            container, tl_arena_printf(&container->arena, "%s%s%s", path, *last ? "/" : "", *names),
            out, err));
    return TL_OK;
}

tl_code tl_container_flat_tree(const tl_container *container, tl_arena *arena, const tl_json **out,
                               tl_error *err)
{
    return TL_OK;
}

static const char *name_at(const void *items, size_t size, size_t index)
{
    return *(const char *const *)((const char *)items + index * size);
}

tl_code tl_list_named(tl_arena *arena, const void *items, size_t count, size_t size,
                      tl_key_list *out, tl_error *err)
{
    const char **names = tl_arena_array(arena, count + 1, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) names[i] = name_at(items, size, i);
    *out = (tl_key_list){.count = count, .keys = names};
    return TL_OK;
}

tl_code tl_sort_named(void *items, size_t count, size_t size, tl_error *err)
{
    if (count) qsort(items, count, size, tl_compare_names);
    for (size_t i = 1; i < count; i++)
        if (tl_streq(name_at(items, size, i - 1), name_at(items, size, i)))
            return tl_undecodable(err, "Two tensors have the name %s",
                                  tl_tensor_name_show(name_at(items, size, i)).text);
    return TL_OK;
}

void *tl_find_named(const void *items, size_t count, size_t size, const char *name)
{
    return count ? bsearch((const void *)&name, items, count, size, tl_compare_names) : NULL;
}

static const char zero_spelling[] = "\xc0\x80";

const char *tl_tensor_name_from_json(tl_arena *arena, const tl_json *string)
{
    if (tl_json_str(string)) return tl_arena_text(arena, string->text, string->length);
    tl_builder name = {0};
    for (const char *at = string->text; at < string->text + string->length; at++)
        tl_builder_add(&name, *at ? at : zero_spelling, *at ? 1 : 2);
    return tl_builder_keep(&name, arena);
}

const tl_json *tl_tensor_name_to_json(tl_arena *arena, const char *name)
{
    if (!strstr(name, zero_spelling)) return tl_json_string(arena, name);
    char *text = tl_arena_array(arena, strlen(name), 1);
    size_t length = 0;
    for (; text && *name; name++) {
        const bool is_zero = tl_starts_with(name, zero_spelling);
        text[length++] = (char)(is_zero ? 0 : *name);
        name += is_zero;
    }
    return text ? tl_json_scalar(arena, TL_JSON_STRING, text, length) : NULL;
}

tl_json_text tl_tensor_name_show(const char *name)
{
    tl_arena arena = {0};
    const tl_json_text text = tl_json_show(tl_tensor_name_to_json(&arena, name));
    tl_arena_free(&arena);
    return text;
}
