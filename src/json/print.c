/* Prints JSON values as compact text. */
#include "json/json.h"

#include <stdio.h>
#include <stdlib.h>

/* The bytes at `at` that are printed as they are: one character, or none. */
static size_t plain_length(const char *at, const char *end, bool is_escaped)
{
    const unsigned char c = (unsigned char)*at;
    if (c >= 0x80) return tl_utf8_length(at, (size_t)(end - at));
    return is_escaped || (c >= 0x20 && c != '"' && c != '\\');
}

static void print_string(tl_builder *builder, const tl_json *value)
{
    const bool is_escaped = value->capacity;
    const char *at = is_escaped ? value->text + value->length + 1 : value->text;
    const char *const end = at + (is_escaped ? value->capacity : value->length);
    tl_builder_put(builder, "\"");
    while (at < end) {
        const char *plain = at;
        for (size_t step; at < end && (step = plain_length(at, end, is_escaped));) at += step;
        tl_builder_add(builder, plain, (size_t)(at - plain));
        if (at == end) break;
        const unsigned char c = (unsigned char)*at++;
        if (c == '\n')
            tl_builder_put(builder, "\\n");
        else
            tl_builder_printf(builder, c >= 0x80 ? "\\udc%02x" : c < 0x20 ? "\\u%04x" : "\\%c", c);
    }
    tl_builder_put(builder, "\"");
}

void tl_json_print(tl_builder *builder, const tl_json *value)
{
    if (!value) value = &tl_json_null;
    if (value->kind == TL_JSON_STRING) {
        print_string(builder, value);
    } else if (value->kind < TL_JSON_ARRAY) {
        tl_builder_add(builder, value->text, value->length);
    } else {
        bool is_object = value->kind == TL_JSON_OBJECT;
        tl_builder_put(builder, is_object ? "{" : "[");
        for (size_t i = 0; i < value->length; i++) {
            if (i) tl_builder_put(builder, ",");
            if (is_object) {
                print_string(builder, value->items[i].key);
                tl_builder_put(builder, ":");
            }
            tl_json_print(builder, value->items[i].value);
        }
        tl_builder_put(builder, is_object ? "}" : "]");
    }
}

const char *tl_json_spell(tl_arena *arena, const tl_json *value)
{
    tl_builder text = {0};
    tl_json_print(&text, value);
    return tl_builder_keep(&text, arena);
}

tl_code tl_json_deliver(tl_arena *arena, tl_code code, const tl_json *value, char **out,
                        tl_error *err)
{
    tl_builder builder = {0};
    *out = NULL;
    if (!code && !arena->failed) tl_json_print(&builder, value);
    TL_TRY(tl_arena_finish(arena, code, err));
    return tl_builder_finish(&builder, out, err);
}

tl_json_text tl_json_show(const tl_json *value)
{
    tl_json_text out = {"nothing"};
    if (!value) return out;
    tl_builder builder = {0};
    tl_json_print(&builder, value);
    snprintf(out.text, sizeof out.text, "%.150s%s", builder.data ? builder.data : "",
             builder.length > 150 ? "..." : "");
    free(builder.data);
    return out;
}
