/* Nodes of OCDBT's B+tree, from bytes and to bytes. They are stored column by column. */
#include <stdlib.h>

#include "platform/bytes.h"
#include "stores/ocdbt/format.h"

static const char magic[] = "\x0c\xdb\x20\xde";

/* The columns that follow the keys in an interior node. */
enum { FILE_ID, OFFSET, SIZE, KEYS, TREE_BYTES, VALUE_BYTES, CHILD_COLUMNS };

typedef struct decoder {
    tl_arena *arena;
    tl_ocdbt_cursor in;
    tl_ocdbt_paths paths;
    tl_ocdbt_entry *items;
    uint64_t count;
    int64_t memory;
} decoder;

/* Counts the memory of all keys before any is made. */
static tl_code charge_keys(decoder *d, tl_bytes prefix, tl_ocdbt_cursor shared_lengths,
                           tl_ocdbt_cursor own_lengths, tl_error *err)
{
    for (uint64_t i = 0, length = 0; i < d->count; i++) {
        const uint64_t shared = i ? tl_ocdbt_take(&shared_lengths, TL_VARINT) : 0;
        if (shared > length)
            return tl_ocdbt_damaged(err, "A key shares more than the one before has");
        length = shared + tl_ocdbt_take(&own_lengths, TL_VARINT);
        TL_TRY(tl_ocdbt_charge(&d->memory, (uint64_t)prefix.size + length, 1, err));
    }
    return tl_ocdbt_charge(&d->memory, d->count, sizeof *d->items + 16, err);
}

static tl_code take_keys(decoder *d, tl_bytes prefix, bool of_children, tl_error *err)
{
    tl_ocdbt_cursor shared_lengths = tl_ocdbt_column(&d->in, d->count - 1, TL_VARINT);
    tl_ocdbt_cursor own_lengths = tl_ocdbt_column(&d->in, d->count, TL_VARINT);
    tl_ocdbt_cursor prefix_lengths = tl_ocdbt_column(&d->in, of_children ? d->count : 0, TL_VARINT);
    const char *text = tl_ocdbt_take_texts(&d->in, own_lengths, d->count);
    if (d->in.failed) return tl_ocdbt_expect_end(&d->in, err);
    TL_TRY(charge_keys(d, prefix, shared_lengths, own_lengths, err));
    d->items = tl_arena_array(d->arena, d->count, sizeof *d->items);
    if (!d->items) return tl_no_memory(err);
    tl_bytes previous = prefix;
    for (uint64_t i = 0; i < d->count; i++) {
        const uint64_t shared = i ? tl_ocdbt_take(&shared_lengths, TL_VARINT) : 0,
                       own = tl_ocdbt_take(&own_lengths, TL_VARINT),
                       passed_on = of_children ? tl_ocdbt_take(&prefix_lengths, TL_VARINT) : 0;
        if (passed_on > shared + own)
            return tl_ocdbt_damaged(err, "The prefix of a key is longer than the key");
        const size_t kept = (size_t)prefix.size + shared;

        char *key = tl_arena_zeroed(d->arena, kept + own + 1);
        if (!key) return tl_no_memory(err);
        memcpy(tl_put_bytes(key, previous.data, kept), text, own);
        d->items[i] = (tl_ocdbt_entry){{key, (int64_t)(kept + own)}};
        if (of_children) d->items[i].prefix_length = prefix.size + (int64_t)passed_on;
        if (i && tl_ocdbt_compare(previous, d->items[i].key) >= 0)
            return tl_ocdbt_damaged(err, "Its keys are out of order");
        previous = d->items[i].key;
        text += own;
    }
    return TL_OK;
}

static tl_code take_values(decoder *d, tl_error *err)
{
    tl_ocdbt_cursor sizes = tl_ocdbt_column(&d->in, d->count, TL_VARINT), kinds = d->in;
    uint64_t outside = 0;
    for (uint64_t i = 0; i < d->count; i++) {
        const uint64_t kind = tl_ocdbt_take(&d->in, TL_VARINT);
        if (kind > 1) return tl_ocdbt_damaged(err, "A value is of no known kind");
        outside += kind;
    }
    tl_ocdbt_cursor ids = tl_ocdbt_column(&d->in, outside, TL_VARINT);
    tl_ocdbt_cursor offsets = tl_ocdbt_column(&d->in, outside, TL_VARINT);
    if (d->in.failed) return tl_ocdbt_expect_end(&d->in, err);
    const size_t total = (size_t)(d->in.end - d->in.at);
    const char *data = tl_arena_text(d->arena, d->in.at, total);
    if (d->arena->failed) return tl_no_memory(err);
    d->memory += (int64_t)total;
    for (tl_ocdbt_entry *e = d->items; e < d->items + d->count && !d->in.failed; e++) {
        const tl_ocdbt_cursor length = sizes;
        const uint64_t size = tl_ocdbt_take(&sizes, TL_VARINT);
        if (tl_ocdbt_take(&kinds, TL_VARINT)) {
            TL_TRY(tl_ocdbt_make_location(&d->paths, tl_ocdbt_take(&ids, TL_VARINT),
                                          tl_ocdbt_take(&offsets, TL_VARINT), size, &e->location,
                                          err));
        } else {
            e->data = data + total - (d->in.end - tl_ocdbt_take_texts(&d->in, length, 1));
            e->location.size = (int64_t)size;
        }
    }
    return tl_ocdbt_expect_end(&d->in, err);
}

static tl_code take_children(decoder *d, tl_error *err)
{
    tl_ocdbt_cursor columns[CHILD_COLUMNS];
    for (int c = 0; c < CHILD_COLUMNS; c++)
        columns[c] = tl_ocdbt_column(&d->in, d->count, TL_VARINT);
    TL_TRY(tl_ocdbt_expect_end(&d->in, err));
    for (tl_ocdbt_entry *e = d->items; e < d->items + d->count; e++) {
        uint64_t row[CHILD_COLUMNS];
        for (int c = 0; c < CHILD_COLUMNS; c++) row[c] = tl_ocdbt_take(&columns[c], TL_VARINT);
        TL_TRY(tl_ocdbt_make_location(&d->paths, row[FILE_ID], row[OFFSET], row[SIZE], &e->location,
                                      err));
        e->totals = (tl_ocdbt_totals){
            .keys = row[KEYS], .tree_bytes = row[TREE_BYTES], .value_bytes = row[VALUE_BYTES]};
    }
    return TL_OK;
}

static tl_code decode(decoder *d, const tl_ocdbt_location *from, tl_bytes prefix,
                      tl_ocdbt_entries *out, tl_error *err)
{
    const int height = (int)tl_ocdbt_take(&d->in, 1);
    TL_TRY(tl_ocdbt_take_paths(d->arena, &d->in, from, &d->paths, &d->memory, err));
    d->count = tl_ocdbt_take(&d->in, TL_VARINT);
    if (!d->count) return tl_ocdbt_damaged(err, "It has no entries");
    TL_TRY(take_keys(d, prefix, height, err));
    *out = (tl_ocdbt_entries){.height = height, .count = d->count, .items = d->items};
    return height ? take_children(d, err) : take_values(d, err);
}

tl_code tl_ocdbt_decode_node(tl_arena *arena, tl_bytes stored, const tl_ocdbt_location *from,
                             tl_bytes prefix, tl_ocdbt_entries *out, int64_t *memory, tl_error *err)
{
    tl_scratch space = {0};
    decoder d = {.arena = arena};
    tl_code rc = tl_ocdbt_unwrap(stored, magic, &space, &d.in, err);
    if (!rc) rc = decode(&d, from, prefix, out, err);
    tl_scratch_release(&space);
    *memory = d.memory;
    return rc;
}

static void put_size(tl_builder *body, int64_t size)
{
    tl_ocdbt_put(body, (uint64_t)size, TL_VARINT);
}

/* Where the part of a key that is written out starts. */
static int64_t own_start(tl_ocdbt_entries node, size_t index, int64_t prefix_length)
{
    return index ? tl_ocdbt_common_length(node.items[index - 1].key, node.items[index].key)
                 : prefix_length;
}

static void put_keys(tl_builder *body, tl_ocdbt_entries node, int64_t prefix_length)
{
    for (size_t i = 1; i < node.count; i++)
        put_size(body, own_start(node, i, prefix_length) - prefix_length);
    for (size_t i = 0; i < node.count; i++)
        put_size(body, node.items[i].key.size - own_start(node, i, prefix_length));
    for (size_t i = 0; node.height && i < node.count; i++)
        put_size(body, node.items[i].prefix_length - prefix_length);
    for (size_t i = 0; i < node.count; i++) {
        const int64_t start = own_start(node, i, prefix_length);
        const tl_bytes key = node.items[i].key;
        tl_builder_add(body, key.data + start, (size_t)(key.size - start));
    }
}

static void put_locations(tl_builder *body, tl_ocdbt_entries node, const tl_ocdbt_paths *paths)
{
    const tl_ocdbt_entry *end = node.items + node.count, *e;
    for (e = node.items; e < end; e++)
        if (e->location.path) tl_ocdbt_put(body, tl_ocdbt_path_id(paths, &e->location), TL_VARINT);
    for (e = node.items; e < end; e++)
        if (e->location.path) put_size(body, e->location.offset);
}

static void put_values(tl_builder *body, tl_ocdbt_entries node, const tl_ocdbt_paths *paths)
{
    const tl_ocdbt_entry *end = node.items + node.count, *e;
    for (e = node.items; e < end; e++) put_size(body, e->location.size);
    for (e = node.items; e < end; e++) put_size(body, e->location.path != NULL);
    put_locations(body, node, paths);
    for (e = node.items; e < end; e++)
        if (!e->location.path) tl_builder_add(body, e->data, (size_t)e->location.size);
}

static void put_children(tl_builder *body, tl_ocdbt_entries node, const tl_ocdbt_paths *paths)
{
    const tl_ocdbt_entry *end = node.items + node.count, *e;
    put_locations(body, node, paths);
    for (e = node.items; e < end; e++) put_size(body, e->location.size);
    for (e = node.items; e < end; e++) tl_ocdbt_put(body, e->totals.keys, TL_VARINT);
    for (e = node.items; e < end; e++) tl_ocdbt_put(body, e->totals.tree_bytes, TL_VARINT);
    for (e = node.items; e < end; e++) tl_ocdbt_put(body, e->totals.value_bytes, TL_VARINT);
}

tl_code tl_ocdbt_encode_node(const tl_ocdbt_config *config, tl_ocdbt_entries node,
                             int64_t prefix_length, tl_builder *out, tl_error *err)
{
    tl_builder body = {0};
    tl_ocdbt_paths paths = {0, malloc(node.count * sizeof *paths.items)};
    if (!paths.items) return tl_no_memory(err);
    for (size_t i = 0; i < node.count; i++)
        if (node.items[i].location.path) paths.items[paths.count++] = node.items[i].location;
    tl_ocdbt_put(&body, (uint64_t)node.height, 1);
    tl_ocdbt_put_paths(&body, &paths);
    tl_ocdbt_put(&body, node.count, TL_VARINT);
    put_keys(&body, node, prefix_length);
    (node.height ? put_children : put_values)(&body, node, &paths);
    free(paths.items);
    return tl_ocdbt_wrap(config, magic, &body, out, err);
}
