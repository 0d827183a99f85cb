/* Reads local heaps, which hold names, and the global heap, which holds values of any length. */
#include <stdlib.h>

#include "formats/hdf5/object.h"

/* What a reader keeps of the global heap, beyond the last collection. */
#define KEPT_BYTES (16 * TL_MIB)

tl_code tl_hdf5_local_heap_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_cursor *out)
{
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(r, "HEAP", address,
                               8 + 2 * r->file->length_size + r->file->address_size, &c));
    tl_hdf5_take(&c, 4);
    const int64_t size = tl_hdf5_length(&c);
    tl_hdf5_length(&c);
    return tl_hdf5_read(r, tl_hdf5_address(&c), size, out);
}

tl_code tl_hdf5_local_heap_text(const tl_hdf5_reader *r, tl_hdf5_cursor heap, int64_t offset,
                                const char **out)
{
    tl_hdf5_take(&heap, offset);
    *out = tl_hdf5_text(&heap, false);
    return heap.overran ? tl_hdf5_damaged(r, "a name lies outside its heap") : TL_OK;
}

/* One allocation: the objects by their index, and then their bytes. */
typedef struct collection {
    int64_t count;
    tl_bytes objects[];
} collection;

/* False at the free space, or at the end. An object that overruns is left out. */
static bool next_object(tl_hdf5_cursor *c, int64_t *index, tl_bytes *object)
{
    tl_hdf5_cursor prefix = tl_hdf5_take(c, tl_hdf5_padded(8 + c->file->length_size));
    *index = tl_hdf5_number(&prefix, 2);
    tl_hdf5_take(&prefix, 6);
    *object = (tl_bytes){c->at, tl_hdf5_length(&prefix)};
    const bool fits = object->size <= c->left;
    tl_hdf5_take(c, tl_hdf5_padded(object->size));
    return *index && fits;
}

/* Sets the value of an entry whose key is the collection's address. */
static tl_code read_collection(tl_hdf5_reader *r, void *arg)
{
    tl_entry *entry = arg;
    int64_t address;
    memcpy(&address, entry->key, sizeof address);
    const int64_t prefix = tl_hdf5_padded(8 + r->file->length_size);
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(r, "GCOL", address, prefix, &c));
    tl_hdf5_take(&c, 4);
    TL_TRY(tl_hdf5_read(r, address + prefix, tl_hdf5_length(&c) - prefix, &c));
    int64_t count = 0, index;
    tl_bytes object;
    for (tl_hdf5_cursor all = c; next_object(&all, &index, &object);)
        count = tl_max(count, index + 1);
    const size_t size = sizeof(collection) + (size_t)count * sizeof object + (size_t)c.left;
    collection *made = entry->value = calloc(1, size);
    if (!made) return tl_no_memory(r->err);
    made->count = count;
    c.at = memcpy(made->objects + count, c.at, (size_t)c.left);
    while (next_object(&c, &index, &object)) made->objects[index] = object;
    r->collection_bytes += (int64_t)size;
    return TL_OK;
}

static tl_code find_collection(tl_hdf5_reader *r, int64_t address, const collection **out)
{
    tl_entry *entry = tl_table_find(&r->collections, &address, sizeof address);
    if (entry && (*out = entry->value)) return TL_OK;
    if (r->collection_bytes > KEPT_BYTES) {
        tl_table_clear(&r->collections, free);
        r->collection_bytes = 0;
    }
    if (!(entry = tl_table_insert(&r->collections, &address, sizeof address)))
        return tl_no_memory(r->err);
    TL_TRY(tl_hdf5_briefly(r, read_collection, entry));
    *out = entry->value;
    return TL_OK;
}

tl_code tl_hdf5_global_heap_get(tl_hdf5_reader *r, tl_hdf5_cursor element, int64_t item_size,
                                tl_bytes *out)
{
    const int64_t size = tl_mul_saturated(tl_hdf5_number(&element, 4), item_size),
                  address = tl_hdf5_address(&element), index = tl_hdf5_number(&element, 4);
    const collection *found;
    *out = (tl_bytes){"", 0};
    if (!size || !address) return TL_OK;
    TL_TRY(find_collection(r, address, &found));
    if (index >= found->count || found->objects[index].size < size)
        return tl_hdf5_damaged(r, "a value is missing from the global heap");
    *out = (tl_bytes){found->objects[index].data, size};
    return TL_OK;
}
