/* Builds a FlatBuffer, aligned as verifiers require. */
#include <stdlib.h>

#include "stores/icechunk/flatbuffer.h"

static char *address_of(const tl_fb_builder *b, size_t ref)
{
    return b->data + b->capacity - ref;
}

/* Nothing is built that could not be read back. */
static bool grow(tl_fb_builder *b, size_t needed)
{
    const size_t most = (size_t)tl_min(tl_limit_value(TL_LIMIT_METADATA_BYTES), INT32_MAX) & ~7ul;
    const size_t capacity = (size_t)tl_min((int64_t)(2 * needed + 1024) & ~7, (int64_t)most);
    b->is_too_large = needed > most;
    char *data = b->is_too_large ? NULL : malloc(capacity);
    b->has_failed = !data;
    if (!data) return false;
    if (b->used) memcpy(data + capacity - b->used, address_of(b, b->used), b->used);
    free(b->data);
    b->data = data;
    b->capacity = capacity;
    return true;
}

/* Zeroed room before all the rest, or NULL. */
static char *take(tl_fb_builder *b, size_t size, size_t alignment)
{
    const size_t needed = (b->used + size + alignment - 1) & ~(alignment - 1);
    if (b->has_failed || ((needed > b->capacity || !b->data) && !grow(b, needed))) return NULL;
    char *room = memset(address_of(b, needed), 0, needed - b->used);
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
        if ((*out = b->vtables[i]) >= *vtable && !memcmp(address_of(b, *out), vtable, *vtable))
            return true;
    char *room = take(b, *vtable, 2);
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
    char *table = take(b, vtable[1] - 4u, alignment) ? take(b, 4, 4) : NULL;
    tl_fb_ref self = (tl_fb_ref)b->used, shared;
    if (!table) return 0;
    for (int i = 0; i < slots; i++)
        if (fields[i].ref)
            tl_store_le32(table + vtable[2 + i], self - vtable[2 + i] - fields[i].ref);
        else
            memcpy(table + vtable[2 + i], fields[i].value, (size_t)fields[i].size);
    if (!put_vtable(b, vtable, &shared)) return 0;
    tl_store_le32(address_of(b, self), shared - self);
    return self;
}

static tl_fb_ref put_counted(tl_fb_builder *b, const void *items, size_t count, size_t size,
                             size_t padding, size_t alignment)
{
    char *room = take(b, size + padding, alignment);
    if (room && size) memcpy(room, items, size);
    if (!(room = take(b, 4, 4))) return 0;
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
        char *item = address_of(b, self - at);
        tl_store_le32(item, self - at - tl_load_le32(item));
    }
    free(list->data);
    *list = (tl_builder){0};
    return self;
}

static tl_fb_ref copy_items(tl_fb_builder *b, tl_fb *from, tl_fb_vector items, const char *kind)
{
    tl_builder list = {0};
    for (uint32_t i = 0; i < items.count && !b->has_failed && !from->is_damaged; i++)
        tl_fb_list_add(&list,
                       *kind == 'B'
                           ? tl_fb_put_text(b, tl_fb_text_at(from, items, i))
                           : tl_fb_copy_table(b, from, tl_fb_table_at(from, items, i), kind + 2));
    return tl_fb_put_list(b, &list);
}

static tl_fb_ref copy_referenced(tl_fb_builder *b, tl_fb *from, tl_fb_table table, int slot,
                                 const char *kind)
{
    if (*kind == 'b') return tl_fb_put_bytes(b, tl_fb_get_bytes(from, table, slot));
    if (*kind == 't')
        return tl_fb_copy_table(b, from, tl_fb_get_table(from, table, slot), kind + 2);
    const int size = *kind == 'H' ? 2 : *kind == 'I' ? 12 : 4;
    const tl_fb_vector items = tl_fb_get_vector(from, table, slot, size);
    if (!items.at) return 0;
    return size == 4 ? copy_items(b, from, items, kind)
                     : tl_fb_put_vector(b, from->data + items.at, items.count, (size_t)size);
}

static const char *next_kind(const char *kind)
{
    if (*++kind != '(') return kind;
    for (kind++; *kind != ')';) kind = next_kind(kind);
    return kind + 1;
}

void tl_fb_copy_fields(tl_fb_builder *b, tl_fb *from, tl_fb_table table, const char *layout,
                       tl_fb_field *fields)
{
    int slot = 0;
    memset(fields, 0, TL_FB_MOST_SLOTS * sizeof *fields);
    for (const char *kind = layout; *kind && *kind != ')'; kind = next_kind(kind), slot++) {
        const int size = *kind == 'i' ? 12 : *kind >= '1' && *kind <= '8' ? *kind - '0' : 0;
        const void *value = size ? tl_fb_get_struct(from, table, slot, size) : NULL;
        if (value) fields[slot] = tl_fb_struct(value, size);
        if (!size && *kind != '-') fields[slot].ref = copy_referenced(b, from, table, slot, kind);
    }
    for (; slot < table.slots && !b->has_met_unknown; slot++)
        b->has_met_unknown = tl_fb_get_struct(from, table, slot, 0);
}

tl_fb_ref tl_fb_copy_table(tl_fb_builder *b, tl_fb *from, tl_fb_table table, const char *layout)
{
    tl_fb_field fields[TL_FB_MOST_SLOTS];
    if (!table.at) return 0;
    tl_fb_copy_fields(b, from, table, layout, fields);
    return tl_fb_put_table(b, fields);
}

tl_code tl_fb_finish(tl_fb_builder *b, tl_fb_ref root, const char identifier[static 4],
                     tl_bytes *out, tl_error *err)
{
    char *start = take(b, 8, 8);
    if (b->is_too_large)
        return tl_failure(tl_limit_exceeded(TL_LIMIT_METADATA_BYTES, err, "Its size"));
    if (!start) return tl_no_memory(err);
    tl_store_le32(start, (uint32_t)b->used - root);
    memcpy(start + 4, identifier, 4);
    *out = (tl_bytes){start, (int64_t)b->used};
    return TL_OK;
}
