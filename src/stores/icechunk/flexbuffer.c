/* Reads and extends a FlexBuffer, which is how a repository keeps its configuration.
 * A value's type says how wide the items are of what it points back to. */
#include <stdlib.h>

#include "stores/icechunk/flatbuffer.h"

enum { SIGNED = 1, UNSIGNED, FLOAT, KEY, STRING, MAP = 9, BOOLEAN = 26 };

/* 0 outside the buffer, which no offset may be. */
static uint64_t load(tl_bytes buffer, int64_t at, int width)
{
    uint64_t value = 0;
    if (at >= 0 && width > 0 && width <= 8 && at <= buffer.size - width)
        memcpy(&value, buffer.data + at, (size_t)width);
    return value;
}

/* Where the offset at this position leads, or -1. */
static int64_t follow(tl_bytes buffer, int64_t at, int width)
{
    const uint64_t offset = load(buffer, at, width);
    return offset && at > 0 && offset <= (uint64_t)at ? at - (int64_t)offset : -1;
}

static const char *text_at(tl_bytes buffer, int64_t at)
{
    return at >= 0 && memchr(buffer.data + at, 0, (size_t)(buffer.size - at)) ? buffer.data + at
                                                                              : NULL;
}

static int64_t target_of(tl_flex value, int type)
{
    return value.packed_type >> 2 == type ? follow(value.buffer, value.at, value.width) : -1;
}

static int item_width(tl_flex value)
{
    return 1 << (value.packed_type & 3);
}

tl_flex tl_flex_root(tl_bytes buffer)
{
    const int width = (int)load(buffer, buffer.size - 1, 1);
    return (tl_flex){.buffer = buffer,
                     .at = buffer.size - 2 - width,
                     .width = width,
                     .packed_type = (unsigned char)load(buffer, buffer.size - 2, 1)};
}

int64_t tl_flex_count(tl_flex map)
{
    const int width = item_width(map);
    const int64_t start = target_of(map, MAP);
    const uint64_t count = load(map.buffer, start - width, width);
    return count <= (uint64_t)((map.buffer.size - start) / (width + 1)) ? (int64_t)count : 0;
}

tl_flex tl_flex_at(tl_flex map, int64_t index)
{
    const int width = item_width(map);
    const int64_t start = target_of(map, MAP), types = start + tl_flex_count(map) * width;
    return (tl_flex){.buffer = map.buffer,
                     .at = start + index * width,
                     .width = width,
                     .packed_type = (unsigned char)load(map.buffer, types + index, 1)};
}

/* Before a map's count lie the offset of its sorted keys and their width. Gives -1 if it is bad. */
static int64_t key_position(tl_flex map, int64_t index)
{
    const int64_t width = item_width(map), start = target_of(map, MAP);
    const int64_t keys = follow(map.buffer, start - 3 * width, (int)width);
    const int key_width = (int)(load(map.buffer, start - 2 * width, (int)width) & 15);
    return keys < 0 ? -1 : follow(map.buffer, keys + index * key_width, key_width);
}

tl_flex tl_flex_get(tl_flex map, const char *key)
{
    for (int64_t low = 0, end = tl_flex_count(map); low < end;) {
        const int64_t middle = (low + end) / 2, at = key_position(map, middle);
        if (at < 0) break;
        const size_t room = (size_t)(map.buffer.size - at);
        const int order = strncmp(map.buffer.data + at, key, room);
        if (!order && room > strlen(key)) return tl_flex_at(map, middle);
        if (order < 0)
            low = middle + 1;
        else
            end = middle;
    }
    return (tl_flex){0};
}

const char *tl_flex_text(tl_flex value)
{
    return text_at(value.buffer, target_of(value, STRING));
}

uint64_t tl_flex_unsigned(tl_flex value)
{
    return value.packed_type >> 2 == UNSIGNED ? load(value.buffer, value.at, value.width) : 0;
}

/* ---- Extending. Offsets point back, so new maps after the old bytes can refer to all in those. */

enum { WIDTH = 8, WIDTH_BITS = 3 }; /* Of all that is added. */

typedef struct member {
    const char *name; /* First, for tl_compare_names. */
    uint64_t key;     /* The position of its name. */
    uint64_t value;   /* A position, or the value itself. */
    unsigned char packed_type;
} member;

static bool is_inline(const member *m)
{
    return m->packed_type >> 2 < KEY || m->packed_type >> 2 == BOOLEAN;
}

static void put_number(tl_builder *out, uint64_t number)
{
    tl_builder_add(out, &(uint64_t){0}, -out->length % WIDTH);
    tl_builder_add(out, &number, WIDTH);
}

static void put_value(tl_builder *out, const member *m)
{
    put_number(out, is_inline(m) ? m->value : out->length - m->value);
}

/* Frees the list of members. */
static member put_map(tl_builder *out, tl_builder *list)
{
    member *members = (member *)list->data;
    const size_t count = list->length / sizeof *members;
    out->failed |= list->failed;
    if (count) qsort(members, count, sizeof *members, tl_compare_names);
    put_number(out, count);
    for (size_t i = 0; i < count; i++) put_number(out, out->length - members[i].key);
    put_number(out, count * WIDTH);
    put_number(out, WIDTH);
    put_number(out, count);
    const member map = {.value = out->length, .packed_type = MAP << 2 | WIDTH_BITS};
    for (size_t i = 0; i < count; i++) put_value(out, &members[i]);
    for (size_t i = 0; i < count; i++) tl_builder_add(out, &members[i].packed_type, 1);
    free(members);
    return map;
}

static void add_member(tl_builder *out, tl_builder *list, const char *name, member m)
{
    m.name = name;
    m.key = out->length;
    tl_builder_add(out, name, strlen(name) + 1);
    tl_builder_add(list, &m, sizeof m);
}

static member put_json(tl_builder *out, const tl_json *json)
{
    tl_builder list = {0};
    if (json->kind == TL_JSON_STRING) {
        put_number(out, json->length);
        const member text = {.value = out->length, .packed_type = STRING << 2 | WIDTH_BITS};
        tl_builder_add(out, json->text, json->length + 1);
        return text;
    }
    if (json->kind != TL_JSON_OBJECT)
        return (member){.value = tl_json_is_true(json),
                        .packed_type =
                            (json->kind == TL_JSON_BOOL ? BOOLEAN << 2 : 0) | WIDTH_BITS};
    for (size_t i = 0; i < json->length; i++)
        add_member(out, &list, tl_json_key(json, i), put_json(out, tl_json_at(json, i)));
    return put_map(out, &list);
}

/* A number is widened. */
static member member_of(tl_flex old)
{
    member m = {.value = load(old.buffer, old.at, old.width), .packed_type = old.packed_type};
    const int spare = 64 - 8 * old.width;
    float narrow;
    memcpy(&narrow, &m.value, sizeof narrow);
    if (m.packed_type >> 2 == SIGNED) m.value = (uint64_t)((int64_t)(m.value << spare) >> spare);
    if (m.packed_type >> 2 == FLOAT && spare) memcpy(&m.value, &(double){narrow}, sizeof m.value);
    if (is_inline(&m))
        m.packed_type |= WIDTH_BITS;
    else
        m.value = (uint64_t)old.at - m.value;
    return m;
}

static member put_with(tl_builder *out, tl_flex map, const char *name, member added)
{
    tl_builder list = {0};
    for (int64_t i = 0; i < tl_flex_count(map); i++) {
        member m = member_of(tl_flex_at(map, i));
        m.key = (uint64_t)key_position(map, i);
        m.name = text_at(map.buffer, (int64_t)m.key);
        if (m.name && !tl_streq(m.name, name)) tl_builder_add(&list, &m, sizeof m);
    }
    add_member(out, &list, name, added);
    return put_map(out, &list);
}

void tl_flex_insert(tl_builder *out, tl_bytes old, const char *name, const char *key,
                    const tl_json *value)
{
    const tl_flex root = tl_flex_root(old);
    if (old.size) tl_builder_add(out, old.data, (size_t)old.size);
    const member inner = put_with(out, tl_flex_get(root, name), key, put_json(out, value)),
                 outer = put_with(out, root, name, inner);
    tl_builder_add(out, &(uint64_t){0}, -out->length % WIDTH);
    put_value(out, &outer);
    tl_builder_add(out, (unsigned char[]){outer.packed_type, WIDTH}, 2);
}
