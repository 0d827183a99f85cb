/* Reads object headers of both versions, and the messages that they share. */
#include <stdlib.h>

#include "formats/hdf5/object.h"

enum { MESSAGE_IS_SHARED = 0x02, MESSAGE_MUST_BE_KNOWN = 0x80 };
enum { TRACKS_ORDER = 0x04, HAS_THRESHOLDS = 0x10, HAS_TIMES = 0x20 };
enum { OLD_PREFIX_BYTES = 16, LONGEST_PREFIX = 34, SHARED_ID_BYTES = 8 };

typedef struct parser {
    tl_hdf5_reader *r;
    bool is_old, tracks_order;
    tl_builder messages;
    tl_table blocks;
} parser;

/* `c` is at `address`. A block may end with a gap that is too small for a message. */
static tl_code take_messages(parser *p, int64_t address, tl_hdf5_cursor c)
{
    const char *start = c.at;
    while (c.left >= (p->is_old ? 8 : p->tracks_order ? 6 : 4)) {
        const int64_t type = tl_hdf5_number(&c, 1 + p->is_old), size = tl_hdf5_number(&c, 2);
        const int flags = tl_hdf5_byte(&c);
        const int64_t order = p->tracks_order ? tl_hdf5_number(&c, 2) : 0;
        if (p->is_old) tl_hdf5_take(&c, 3);
        const tl_hdf5_cursor body = tl_hdf5_take(&c, size);
        if (c.overran) return tl_hdf5_damaged(p->r, "a message is longer than its object header");
        if (type > TL_HDF5_CACHE_IMAGE && (flags & MESSAGE_MUST_BE_KNOWN))
            return tl_hdf5_unsupported(p->r, "an unknown kind of header message");
        if (!type || type > TL_HDF5_CACHE_IMAGE) continue;
        const tl_hdf5_message message = {.type = (tl_hdf5_message_type)type,
                                         .is_shared = flags & MESSAGE_IS_SHARED,
                                         .order = order,
                                         .address = address + (body.at - start),
                                         .body = body};
        TL_TRY(tl_hdf5_charge(p->r, sizeof message));
        tl_builder_add(&p->messages, &message, sizeof message);
    }
    return p->messages.failed ? tl_no_memory(p->r->err) : TL_OK;
}

/* `size` has the signature and the checksum, if the version has those. */
static tl_code take_block(parser *p, const char *signature, int64_t address, int64_t size,
                          int64_t prefix)
{
    tl_hdf5_cursor c;
    if (p->is_old) signature = "";
    TL_TRY(tl_hdf5_visit(p->r, &p->blocks, address));
    TL_TRY(p->is_old ? tl_hdf5_read(p->r, address, size, &c)
                     : tl_hdf5_read_checked(p->r, signature, address, size - TL_HDF5_CHECKSUM, &c));
    tl_hdf5_take(&c, prefix - (int64_t)strlen(signature));
    return take_messages(p, address + prefix, c);
}

static tl_code take_first_block(parser *p, int64_t address)
{
    const tl_hdf5_file *file = p->r->file;
    const int64_t room = file->stored.size - file->base - address;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read(p->r, address, tl_clamp(room, 8, LONGEST_PREFIX), &c));
    const char *start = c.at;
    p->is_old = memcmp(tl_hdf5_take(&c, 4).at, "OHDR", 4) != 0;
    if (p->is_old ? *start != 1 : tl_hdf5_byte(&c) != 2)
        return tl_hdf5_damaged(p->r, "a link leads to no object header");
    if (p->is_old) {
        tl_hdf5_take(&c, 4);
        return take_block(p, "", address, OLD_PREFIX_BYTES + tl_hdf5_number(&c, 4),
                          OLD_PREFIX_BYTES);
    }
    const int flags = tl_hdf5_byte(&c);
    p->tracks_order = flags & TRACKS_ORDER;
    tl_hdf5_take(&c, (flags & HAS_TIMES ? 16 : 0) + (flags & HAS_THRESHOLDS ? 4 : 0));
    const int64_t size = tl_hdf5_number(&c, 1 << (flags & 3)), prefix = c.at - start;
    return take_block(p, "OHDR", address, prefix + size + TL_HDF5_CHECKSUM, prefix);
}

tl_code tl_hdf5_header_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_header *out)
{
    parser p = {.r = r};
    tl_code rc = take_first_block(&p, address);
    for (size_t at = 0; !rc && at < p.messages.length; at += sizeof(tl_hdf5_message)) {
        tl_hdf5_message message = *(const tl_hdf5_message *)(const void *)(p.messages.data + at);
        if (message.type != TL_HDF5_CONTINUATION) continue;
        const int64_t next = tl_hdf5_address(&message.body);
        rc = take_block(&p, "OCHK", next, tl_hdf5_length(&message.body), p.is_old ? 0 : 4);
    }
    tl_table_clear(&p.blocks, NULL);
    *out = (tl_hdf5_header){.address = address,
                            .tracks_order = p.tracks_order,
                            .count = p.messages.length / sizeof(tl_hdf5_message),
                            .messages = (const void *)p.messages.data};
    TL_TRY(tl_arena_adopt(r->arena, p.messages.data, free, r->err));
    return rc;
}

const tl_hdf5_message *tl_hdf5_header_find(const tl_hdf5_header *header, tl_hdf5_message_type type)
{
    for (size_t i = 0; i < header->count; i++)
        if (header->messages[i].type == type) return &header->messages[i];
    return NULL;
}

/* ---- Shared messages ---- */

/* The body of a message that another header has in place. */
static tl_code find_unshared(tl_hdf5_reader *r, int64_t address, tl_hdf5_message_type type,
                             tl_hdf5_cursor *out)
{
    tl_hdf5_header header;
    TL_TRY(tl_hdf5_header_read(r, address, &header));
    const tl_hdf5_message *message = tl_hdf5_header_find(&header, type);
    if (!message || message->is_shared) return tl_hdf5_damaged(r, "a shared message is missing");
    *out = message->body;
    return TL_OK;
}

/* Reads the heap that has the file's shared messages of one type. */
static tl_code make_shared_heap(tl_hdf5_reader *r, const void *arg, tl_arena *keep,
                                const void **out)
{
    const tl_hdf5_message_type type = *(const tl_hdf5_message_type *)arg;
    const int flag = 1 << (type == TL_HDF5_OLD_FILL_VALUE ? TL_HDF5_FILL_VALUE : type);
    const int64_t entry_size = 14 + 2 * r->file->address_size;
    tl_hdf5_cursor c;
    TL_TRY(find_unshared(r, r->file->extension, TL_HDF5_SHARED_TABLE, &c));
    tl_hdf5_take(&c, 1);
    const int64_t table = tl_hdf5_address(&c);
    TL_TRY(tl_hdf5_read_checked(r, "SMTB", table, 4 + tl_hdf5_byte(&c) * entry_size, &c));
    while (c.left) {
        tl_hdf5_cursor entry = tl_hdf5_take(&c, entry_size);
        tl_hdf5_take(&entry, 2);
        if (!(tl_hdf5_number(&entry, 2) & flag)) continue;
        tl_hdf5_take(&entry, 10 + r->file->address_size);
        tl_arena *own = r->arena;
        const tl_hdf5_fractal_heap *heap = NULL;
        r->arena = keep;
        const tl_code rc = tl_hdf5_fractal_heap_read(r, tl_hdf5_address(&entry), &heap);
        r->arena = own;
        *out = heap;
        return rc;
    }
    return tl_hdf5_damaged(r, "a shared message is missing");
}

tl_code tl_hdf5_shared_get(tl_hdf5_reader *r, tl_hdf5_message_type type, tl_hdf5_cursor id,
                           tl_hdf5_cursor *out)
{
    const void *heap;
    TL_TRY(tl_hdf5_memo(r, "shared", type, make_shared_heap, &type, &heap));
    return tl_hdf5_fractal_heap_get(r, heap, id, out);
}

tl_code tl_hdf5_message_body(tl_hdf5_reader *r, const tl_hdf5_message *message, tl_hdf5_cursor *out)
{
    tl_hdf5_cursor c = *out = message ? message->body : tl_hdf5_cursor_of(r->file, "", 0);
    if (!message || !message->is_shared) return TL_OK;
    const int version = tl_hdf5_byte(&c);
    const bool is_in_heap = tl_hdf5_byte(&c) == 1 && version == 3;
    if (version == 1) tl_hdf5_take(&c, 6 + r->file->length_size);
    if (!is_in_heap) return find_unshared(r, tl_hdf5_address(&c), message->type, out);
    return tl_hdf5_shared_get(r, message->type, tl_hdf5_take(&c, SHARED_ID_BYTES), out);
}
