/* What container formats share. */
#include "formats/container.h"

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
