/* The XML of S3 and Azure, as JSON values. */
#include "xml/xml.h"

#include "net/http.h"

/* An object of the element and those that follow it. */
static const tl_json *object_of(tl_arena *arena, const tl_xml *element)
{
    tl_json *object = tl_json_object(arena);
    for (; element && object; element = element->next) {
        const bool is_encoded = tl_streq(tl_xml_attribute(element, "Encoded"), "true");
        const char *name =
            is_encoded ? tl_arena_printf(arena, "Encoded%s", element->name) : element->name;
        const tl_json *key = tl_json_string(arena, name),
                      *value = element->child ? object_of(arena, element->child)
                                              : tl_json_string(arena, element->text);
        if (key) tl_json_append(arena, object, key, value);
    }
    return object;
}

tl_code tl_xml_parse(tl_arena *arena, tl_bytes text, const tl_json **out, tl_error *err)
{
    tl_arena scratch = {0};
    const tl_xml *root;
    const tl_code rc = tl_xml_read(&scratch, text.data, (size_t)text.size, NULL, &root, err);
    const tl_json *object = rc ? NULL : object_of(arena, root);
    arena->failed |= scratch.failed;
    tl_arena_free(&scratch);
    *out = arena->failed ? NULL : object;
    return tl_arena_check(arena, rc, err);
}

const char *tl_xml_element(tl_arena *arena, const char *name, const char *text)
{
    if (!text) return "";
    tl_builder escaped = {0};
    for (; *text; text++)
        if (strchr("<>&", *text))
            tl_builder_printf(&escaped, "&#%d;", *text);
        else
            tl_builder_add(&escaped, text, 1);
    return TL_JOIN(arena, "<", name, ">", tl_builder_keep(&escaped, arena), "</", name, ">");
}
