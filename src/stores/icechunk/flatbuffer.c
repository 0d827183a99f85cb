/* Follows the offsets of a FlatBuffer, none of which is trusted. */
#include "stores/icechunk/flatbuffer.h"

tl_code tl_fb_check(const tl_fb *fb, tl_error *err)
{
    return fb->is_damaged ? tl_fail(err, TL_DATA_LOSS, "Its FlatBuffer is damaged") : TL_OK;
}

static bool holds(tl_fb *fb, int64_t at, int64_t size)
{
    return tl_fb_expect(fb, at >= 0 && at <= INT32_MAX && size <= fb->size - at);
}

static int load_le16(const char *from)
{
    uint16_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Where the offset at a checked position leads: to 4 aligned bytes, or else to 0. */
static uint32_t follow(tl_fb *fb, uint32_t from)
{
    const int64_t to = (int64_t)from + tl_load_le32(fb->data + from);
    return tl_fb_expect(fb, to > from && to % 4 == 0) && holds(fb, to, 4) ? (uint32_t)to : 0;
}

static tl_fb_table table_from(tl_fb *fb, uint32_t at)
{
    if (!at) return (tl_fb_table){0};
    const int64_t vtable = (int64_t)at - (int32_t)tl_load_le32(fb->data + at);
    if (!holds(fb, vtable, 4)) return (tl_fb_table){0};
    const int size = load_le16(fb->data + vtable);
    if (!tl_fb_expect(fb, size >= 4) || !holds(fb, vtable, size)) return (tl_fb_table){0};
    return (tl_fb_table){.at = at, .vtable = (uint32_t)vtable, .slots = (size - 4) / 2};
}

static tl_fb_vector vector_from(tl_fb *fb, uint32_t at, int item_size)
{
    const uint32_t count = at ? tl_load_le32(fb->data + at) : 0;
    if (!at || !holds(fb, (int64_t)at + 4, (int64_t)count * item_size)) return (tl_fb_vector){0};
    return (tl_fb_vector){.at = at + 4, .count = count};
}

static const char *text_from(tl_fb *fb, uint32_t at)
{
    const tl_fb_vector text = vector_from(fb, at, 1);
    if (!text.at || !holds(fb, text.at, (int64_t)text.count + 1)) return NULL;
    const char *start = fb->data + text.at;
    return tl_fb_expect(fb, memchr(start, 0, text.count + 1) == start + text.count) ? start : NULL;
}

/* The position of a field, or 0. */
static uint32_t find_field(tl_fb *fb, tl_fb_table table, int slot, int size)
{
    if (slot >= table.slots) return 0;
    const int64_t offset = load_le16(fb->data + table.vtable + 4 + 2 * (size_t)slot);
    return offset && holds(fb, table.at + offset, size) ? (uint32_t)(table.at + offset) : 0;
}

static uint32_t follow_field(tl_fb *fb, tl_fb_table table, int slot)
{
    const uint32_t at = find_field(fb, table, slot, 4);
    return at ? follow(fb, at) : 0;
}

tl_fb_table tl_fb_root(tl_fb *fb)
{
    return table_from(fb, holds(fb, 0, 4) ? follow(fb, 0) : 0);
}

tl_fb_table tl_fb_get_table(tl_fb *fb, tl_fb_table table, int slot)
{
    return table_from(fb, follow_field(fb, table, slot));
}

tl_fb_vector tl_fb_get_vector(tl_fb *fb, tl_fb_table table, int slot, int item_size)
{
    return vector_from(fb, follow_field(fb, table, slot), item_size);
}

const void *tl_fb_get_struct(tl_fb *fb, tl_fb_table table, int slot, int size)
{
    const uint32_t at = find_field(fb, table, slot, size);
    return at ? fb->data + at : NULL;
}

const char *tl_fb_get_text(tl_fb *fb, tl_fb_table table, int slot)
{
    return text_from(fb, follow_field(fb, table, slot));
}

tl_bytes tl_fb_get_bytes(tl_fb *fb, tl_fb_table table, int slot)
{
    const tl_fb_vector bytes = tl_fb_get_vector(fb, table, slot, 1);
    return (tl_bytes){bytes.at ? fb->data + bytes.at : NULL, bytes.count};
}

uint64_t tl_fb_get_number(tl_fb *fb, tl_fb_table table, int slot, int size)
{
    const void *found = tl_fb_get_struct(fb, table, slot, size);
    uint64_t value = 0;
    if (found) memcpy(&value, found, (size_t)size);
    return value;
}

void tl_fb_need_struct(tl_fb *fb, tl_fb_table table, int slot, void *out, int size)
{
    const void *found = tl_fb_get_struct(fb, table, slot, size);
    memset(out, 0, (size_t)size);
    if (tl_fb_expect(fb, found)) memcpy(out, found, (size_t)size);
}

tl_fb_table tl_fb_table_at(tl_fb *fb, tl_fb_vector vector, uint32_t index)
{
    return table_from(fb, follow(fb, vector.at + 4 * index));
}

const char *tl_fb_text_at(tl_fb *fb, tl_fb_vector vector, uint32_t index)
{
    const char *text = text_from(fb, follow(fb, vector.at + 4 * index));
    return text ? text : "";
}
