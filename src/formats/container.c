/* Spells the names of a container's members. */
#include "formats/container.h"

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
