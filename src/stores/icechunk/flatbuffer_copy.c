/* Copies the tables of a FlatBuffer into a new one, with the fields that their layouts lack.
 *
 * Nothing tells whether such a field is a number or an offset, nor where the things end that it
 * may lead to. So it never moves within the buffer that brought it, which is carried whole, as a
 * *span* of the new one. Offsets are relative, so both readings stay true. A table that has one is
 *
 *  - used where it lies, in a span that all such tables share, if at most its numbers change; or
 *  - built anew just before a span of its own, into which its vtable reaches for those fields.
 *
 * A directory after the identifier lists the spans. The next copy carries only those, and not the
 * buffer around them, so that copies of copies do not grow. Other readers never see it.
 */
#include "stores/icechunk/flatbuffer.h"

#define MAGIC "tl-spans"
enum { HEAD_BYTES = 8 };

typedef struct directory {
    char magic[8];
    uint32_t buffer_size, count; /* The spans follow. */
} directory;

static bool read_directory(tl_fb_copier *c)
{
    const tl_fb *from = &c->from;
    directory d;
    if (from->size < HEAD_BYTES + (int64_t)sizeof d) return false;
    memcpy(&d, from->data + HEAD_BYTES, sizeof d);
    const size_t size = d.count * sizeof *c->old;
    if (memcmp(d.magic, MAGIC, sizeof d.magic) != 0 || d.buffer_size != from->size ||
        d.count > TL_FB_MOST_SPANS || HEAD_BYTES + sizeof d + size > d.buffer_size)
        return false;
    memcpy(c->old, from->data + HEAD_BYTES + sizeof d, size);
    for (const tl_fb_span *span = c->old; span < c->old + d.count; span++)
        if (span->at % 8 || (int64_t)span->at + span->size > from->size) return false;
    c->old_count = d.count;
    return true;
}

void tl_fb_copier_begin(tl_fb_copier *c, tl_fb from)
{
    *c = (tl_fb_copier){.from = from, .old_count = 1};
    if (!read_directory(c)) c->old[0] = (tl_fb_span){.size = (uint32_t)from.size};
}

void tl_fb_copier_end(tl_fb_copier *c)
{
    const size_t size = c->count * sizeof *c->carried;
    char *room = c->count ? tl_fb_take(&c->b, sizeof(directory) + size, 8) : NULL;
    directory d = {.buffer_size = (uint32_t)c->b.used + HEAD_BYTES, .count = c->count};
    tl_table_clear(&c->patched, NULL);
    if (!room) return;
    for (uint32_t i = 0; i < c->count; i++) c->carried[i].at = d.buffer_size - c->carried[i].at;
    memcpy(d.magic, MAGIC, sizeof d.magic);
    memcpy(room, &d, sizeof d);
    memcpy(room + sizeof d, c->carried, size);
}

/* ---- Spans ---- */

/* The old span that has these bytes, or NULL. */
static const tl_fb_span *span_of(const tl_fb_copier *c, int64_t at, int64_t size)
{
    for (const tl_fb_span *span = c->old; span < c->old + c->old_count; span++)
        if (at >= span->at && at + size <= (int64_t)span->at + span->size) return span;
    return NULL;
}

static tl_fb_ref give_up(tl_fb_copier *c)
{
    c->cannot_keep = true;
    return 0;
}

static tl_fb_ref carry(tl_fb_copier *c, const tl_fb_span *span)
{
    if (c->count == TL_FB_MOST_SPANS) return give_up(c);
    char *room = tl_fb_take(&c->b, span->size, 8);
    if (!room) return 0;
    memcpy(room, c->from.data + span->at, span->size);
    c->carried[c->count++] = (tl_fb_span){.at = (tl_fb_ref)c->b.used, .size = span->size};
    return (tl_fb_ref)c->b.used;
}

/* The position of a field, or 0. */
static int64_t position_of(tl_fb_copier *c, tl_fb_table table, int slot, int size)
{
    const char *field = tl_fb_get_struct(&c->from, table, slot, size);
    return field ? field - c->from.data : 0;
}

/* A table that two lists share is patched for only one of them. */
static bool is_first_patch(tl_fb_copier *c, tl_fb_table table)
{
    const size_t known = c->patched.count;
    c->b.has_failed |= !tl_table_insert(&c->patched, &table.at, sizeof table.at);
    return c->patched.count > known;
}

/* Gives 0 if the changes do not fit in the table. `number` is the slot of its "n", or -1. */
static tl_fb_ref keep_in_place(tl_fb_copier *c, tl_fb_table table, int number,
                               const tl_fb_field *changes)
{
    const tl_fb_span *span = span_of(c, table.at, 4);
    const int64_t at = number < 0 ? 0 : position_of(c, table, number, 4);
    for (int slot = 0; slot < TL_FB_MOST_SLOTS; slot++)
        if (changes[slot].ref || (changes[slot].size && !at)) return 0;
    if (!span || (at && (span_of(c, at, 4) != span || !is_first_patch(c, table)))) return 0;
    tl_fb_ref *shared = &c->shared[span - c->old];
    if (!*shared && !(*shared = carry(c, span))) return 0;
    if (at) memcpy(tl_fb_address(&c->b, *shared) + (at - span->at), changes[number].value, 4);
    return *shared - (table.at - span->at);
}

/* Builds a table of `fields`, and of the old table's slots from `unknown` on. */
static tl_fb_ref put_before_span(tl_fb_copier *c, tl_fb_table old, int unknown,
                                 const tl_fb_field *fields)
{
    tl_fb_builder *b = &c->b;
    const tl_fb_span *span = span_of(c, position_of(c, old, unknown, 1), 1);
    const tl_fb_ref start = span ? carry(c, span) : give_up(c),
                    self = start ? tl_fb_put_table(b, fields) : 0;
    const uint16_t size = (uint16_t)(4 + 2 * old.slots);
    uint16_t *vtable = self ? (void *)tl_fb_take(b, size, 2) : NULL, known_size, old_extent;
    if (!vtable) return 0;
    const char *known = tl_fb_address(b, self + tl_load_le32(tl_fb_address(b, self)));
    const int64_t shift = (int64_t)self - start - span->at; /* To an offset in the new table. */
    memcpy(&known_size, known, sizeof known_size);
    memcpy(&old_extent, c->from.data + old.vtable + 2, sizeof old_extent);
    memcpy(vtable, known, known_size);
    vtable[0] = size;
    const int64_t end = tl_min((int64_t)old.at + old_extent, (int64_t)span->at + span->size);
    vtable[1] = (uint16_t)tl_clamp(end + shift, vtable[1], UINT16_MAX);
    for (int slot = unknown; slot < old.slots; slot++) {
        const int64_t at = position_of(c, old, slot, 1);
        if (at && (span_of(c, at, 1) != span || at + shift > UINT16_MAX)) return give_up(c);
        if (at) vtable[2 + slot] = (uint16_t)(at + shift);
    }
    tl_store_le32(tl_fb_address(b, self), (uint32_t)b->used - self);
    return self;
}

/* ---- Known fields ---- */

static tl_fb_ref copy_items(tl_fb_copier *c, tl_fb_vector items, const char *kind)
{
    tl_fb *from = &c->from;
    tl_builder list = {0};
    for (uint32_t i = 0; i < items.count && !c->b.has_failed && !from->is_damaged; i++)
        tl_fb_list_add(&list, *kind == 'B' ? tl_fb_put_text(&c->b, tl_fb_text_at(from, items, i))
                                           : tl_fb_copy_table(c, tl_fb_table_at(from, items, i),
                                                              kind + 2, NULL));
    return tl_fb_put_list(&c->b, &list);
}

static tl_fb_ref copy_referenced(tl_fb_copier *c, tl_fb_table table, int slot, const char *kind)
{
    tl_fb *from = &c->from;
    if (*kind == 'b') return tl_fb_put_bytes(&c->b, tl_fb_get_bytes(from, table, slot));
    if (*kind == 't')
        return tl_fb_copy_table(c, tl_fb_get_table(from, table, slot), kind + 2, NULL);
    const int size = *kind == 'H' ? 2 : *kind == 'I' ? 12 : 4;
    const tl_fb_vector items = tl_fb_get_vector(from, table, slot, size);
    if (!items.at) return 0;
    return size == 4 ? copy_items(c, items, kind)
                     : tl_fb_put_vector(&c->b, from->data + items.at, items.count, (size_t)size);
}

static tl_fb_field copy_field(tl_fb_copier *c, tl_fb_table table, int slot, const char *kind)
{
    const int size = *kind == 'i' ? 12 : *kind >= '1' && *kind <= '8' ? *kind - '0' : 0;
    if (!size) return (tl_fb_field){.ref = copy_referenced(c, table, slot, kind)};
    const void *value = tl_fb_get_struct(&c->from, table, slot, size);
    return value ? tl_fb_struct(value, size) : (tl_fb_field){0};
}

static const char *next_kind(const char *kind)
{
    if (*++kind != '(') return kind;
    for (kind++; *kind != ')';) kind = next_kind(kind);
    return kind + 1;
}

tl_fb_ref tl_fb_copy_table(tl_fb_copier *c, tl_fb_table table, const char *layout,
                           const tl_fb_field *changes)
{
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {0};
    int known = 0, number = -1;
    if (!table.at || c->cannot_keep) return 0;
    if (changes) memcpy(fields, changes, sizeof fields);
    for (const char *kind = layout; *kind && *kind != ')'; kind = next_kind(kind), known++)
        if (*kind == 'n') number = known;
    int unknown = known;
    while (unknown < table.slots && !position_of(c, table, unknown, 1)) unknown++;
    const bool has_unknown = unknown < table.slots;
    const tl_fb_ref kept = has_unknown ? keep_in_place(c, table, number, fields) : 0;
    if (kept) return kept;
    const char *kind = layout;
    for (int slot = 0; slot < known; slot++, kind = next_kind(kind))
        if (!fields[slot].ref && *kind != '-' && *kind != 'n')
            fields[slot] = copy_field(c, table, slot, kind);
    return has_unknown ? put_before_span(c, table, unknown, fields)
                       : tl_fb_put_table(&c->b, fields);
}
