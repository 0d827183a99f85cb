/* Builds a FlatBuffer, aligned as verifiers require. */
#include <stdlib.h>

#include "stores/icechunk/flatbuffer.h"

/* Nothing is built that could not be read back. */
static bool grow(tl_fb_builder *b, size_t needed)
{
    const size_t most = (size_t)tl_min(tl_limit_value(TL_LIMIT_METADATA_BYTES), INT32_MAX) & ~7ul;
    const size_t capacity = (size_t)tl_min((int64_t)(2 * needed + 1024) & ~7, (int64_t)most);
    b->is_too_large = needed > most;
    char *data = b->is_too_large ? NULL : malloc(capacity);
    b->has_failed = !data;
    if (!data) return false;
    if (b->used) memcpy(data + capacity - b->used, tl_fb_address(b, b->used), b->used);
    free(b->data);
    b->data = data;
    b->capacity = capacity;
    return true;
}

char *tl_fb_take(tl_fb_builder *b, size_t size, size_t alignment)
{
    const size_t needed = (b->used + size + alignment - 1) & ~(alignment - 1);
    if (b->has_failed || ((needed > b->capacity || !b->data) && !grow(b, needed))) return NULL;
    char *room = memset(tl_fb_address(b, needed), 0, needed - b->used);
    b->used = needed;
    return room;
}

tl_fb_field tl_fb_struct(const void *value, int size)
{
    tl_fb_field field = {.size = size};
    memcpy(field.value, value, (size_t)size);
    return field;
}

tl_fb_field tl_fb_number(uint64_t value, int size)
{
    return tl_fb_struct(&value, value ? size : 0);
}

static bool put_vtable(tl_fb_builder *b, const uint16_t *vtable, tl_fb_ref *out)
{
    for (size_t i = 0; i < TL_COUNT(b->vtables); i++)
        if ((*out = b->vtables[i]) >= *vtable && !memcmp(tl_fb_address(b, *out), vtable, *vtable))
            return true;
    char *room = tl_fb_take(b, *vtable, 2);
    if (room) memcpy(room, vtable, *vtable);
    *out = b->vtables[b->vtable_count++ % TL_COUNT(b->vtables)] = (tl_fb_ref)b->used;
    return room;
}

/* A table has its 8-byte fields first, then those that need 4 bytes, and so on. */
tl_fb_ref tl_fb_put_table(tl_fb_builder *b, const tl_fb_field *fields)
{
    uint16_t vtable[2 + TL_FB_MOST_SLOTS] = {4, 4};
    int slots = TL_FB_MOST_SLOTS;
    size_t alignment = 4;
    while (slots && !fields[slots - 1].ref && !fields[slots - 1].size) slots--;
    for (int unit = 8; unit; unit /= 2)
        for (int i = 0; i < slots; i++) {
            const int size = fields[i].ref ? 4 : fields[i].size;
            if ((size & -size) != unit) continue;
            if (unit == 8) alignment = 8;
            vtable[2 + i] = vtable[1];
            vtable[1] = (uint16_t)(vtable[1] + size);
        }
    vtable[0] = (uint16_t)(4 + 2 * slots);
    char *table = tl_fb_take(b, vtable[1] - 4u, alignment) ? tl_fb_take(b, 4, 4) : NULL;
    tl_fb_ref self = (tl_fb_ref)b->used, shared;
    if (!table) return 0;
    for (int i = 0; i < slots; i++)
        if (fields[i].ref)
            tl_store_le32(table + vtable[2 + i], self - vtable[2 + i] - fields[i].ref);
        else
            memcpy(table + vtable[2 + i], fields[i].value, (size_t)fields[i].size);
    if (!put_vtable(b, vtable, &shared)) return 0;
    tl_store_le32(tl_fb_address(b, self), shared - self);
    return self;
}

static tl_fb_ref put_counted(tl_fb_builder *b, const void *items, size_t count, size_t size,
                             size_t padding, size_t alignment)
{
    char *room = tl_fb_take(b, size + padding, alignment);
    if (room && size) memcpy(room, items, size);
    if (!(room = tl_fb_take(b, 4, 4))) return 0;
    tl_store_le32(room, (uint32_t)count);
    return (tl_fb_ref)b->used;
}

tl_fb_ref tl_fb_put_vector(tl_fb_builder *b, const void *items, size_t count, size_t item_size)
{
    return put_counted(b, items, count, count * item_size, 0, item_size % 8 ? 4 : 8);
}

tl_fb_ref tl_fb_put_bytes(tl_fb_builder *b, tl_bytes bytes)
{
    const size_t size = (size_t)bytes.size;
    return bytes.data ? put_counted(b, bytes.data, size, size, 1, 4) : 0;
}

tl_fb_ref tl_fb_put_text(tl_fb_builder *b, const char *text)
{
    return tl_fb_put_bytes(b, (tl_bytes){text, text ? (int64_t)strlen(text) : 0});
}

tl_fb_ref tl_fb_put_list(tl_fb_builder *b, tl_builder *list)
{
    b->has_failed |= list->failed;
    const tl_fb_ref self = tl_fb_put_vector(b, list->data, list->length / 4, 4);
    for (uint32_t at = 4; self && at <= list->length; at += 4) {
        char *item = tl_fb_address(b, self - at);
        tl_store_le32(item, self - at - tl_load_le32(item));
    }
    free(list->data);
    *list = (tl_builder){0};
    return self;
}

tl_code tl_fb_finish(tl_fb_builder *b, tl_fb_ref root, const char identifier[static 4],
                     tl_bytes *out, tl_error *err)
{
    char *start = tl_fb_take(b, 8, 8);
    if (b->is_too_large)
        return tl_failure(tl_limit_exceeded(TL_LIMIT_METADATA_BYTES, err, "Its size"));
    if (!start) return tl_no_memory(err);
    tl_store_le32(start, (uint32_t)b->used - root);
    memcpy(start + 4, identifier, 4);
    *out = (tl_bytes){start, (int64_t)b->used};
    return TL_OK;
}
