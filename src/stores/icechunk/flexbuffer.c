/* Reads maps, strings and numbers from a FlexBuffer, which is how a repository keeps its
 * configuration. A value's type says how wide the items are of what it points back to. */
#include "stores/icechunk/flatbuffer.h"

enum { UNSIGNED = 2, STRING = 5, MAP = 9 };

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
    return offset && offset <= (uint64_t)at ? at - (int64_t)offset : -1;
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

/* Before a map's count lie the offset of its sorted keys and their width. */
tl_flex tl_flex_get(tl_flex map, const char *key)
{
    const int64_t width = item_width(map), start = target_of(map, MAP);
    const int64_t keys = follow(map.buffer, start - 3 * width, (int)width);
    const int key_width = (int)(load(map.buffer, start - 2 * width, (int)width) & 15);
    for (int64_t low = 0, end = keys < 0 ? 0 : tl_flex_count(map); low < end;) {
        const int64_t middle = (low + end) / 2,
                      at = follow(map.buffer, keys + middle * key_width, key_width);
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
