/* Finds the pickle and the storages in a file of torch.save. */
#include <inttypes.h>

#include "formats/derived.h"
#include "formats/torch/torch.h"
#include "formats/zipped/zipped.h"

static const char pickle_name[] = "/data.pkl";
/* The first pickle of the legacy layout is this number. */
static const char magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
enum { PICKLE_NAME_BYTES = sizeof pickle_name - 1, MAGIC_BYTES = sizeof magic - 1 };
enum { PROTOCOL_BYTES = 2, FRAME_BYTES = 9, LEGACY_VERSION = 1001, COUNT_BYTES = 8 };

typedef struct storage {
    tl_torch_storage id;
    int64_t offset, size; /* In the file. The offset is 0 until it is known. */
} storage;

struct tl_torch_file {
    const tl_pickled *value;
    int64_t size, pickle_size;
    tl_zipped archive;  /* Without a directory in the legacy layout. */
    const char *folder; /* In which all of the archive's entries lie. */
    bool big_endian;
    tl_table storages; /* Of the legacy layout, by their keys. */
};

static bool is_legacy(tl_bytes head)
{
    return tl_bytes_have(head, 0, "\x80", 1) &&
           (tl_bytes_have(head, PROTOCOL_BYTES, magic, MAGIC_BYTES) ||
            tl_bytes_have(head, PROTOCOL_BYTES + FRAME_BYTES, magic, MAGIC_BYTES));
}

/* PyTorch starts an archive with the pickle, and has at times with the version or a storage. */
bool tl_torch_recognizes(tl_bytes head)
{
    const tl_bytes name = tl_zipped_first_name(head);
    const char *slash = memchr(name.data, '/', (size_t)name.size);
    const tl_bytes rest = {slash, slash ? name.data + name.size - slash : 0};
    for (const char *const *known = TL_NAMES(pickle_name, "/version", "/data/0"); *known; known++)
        if (rest.size == (int64_t)strlen(*known) && tl_bytes_have(rest, 0, *known, rest.size))
            return true;
    return is_legacy(head);
}

/* ---- The zip layout ---- */

static tl_zip_entry *entry_named(const tl_torch_file *file, tl_arena *arena, const char *prefix,
                                 const char *name)
{
    return tl_zip_find(file->archive.directory,
                       tl_arena_printf(arena, "%s%s%s", file->folder, prefix, name));
}

static tl_code read_archive(tl_arena *arena, tl_object *object, tl_torch_file *file, tl_error *err)
{
    TL_TRY(tl_zipped_open(arena, object, &file->archive, err));
    const tl_zip_directory *directory = file->archive.directory;
    tl_zip_entry *pickle = NULL;
    for (tl_zip_entry *e = directory->entries; !pickle && e < directory->entries + directory->count;
         e++)
        if (tl_streq(strchr(e->name, '/'), pickle_name)) pickle = e;
    if (!pickle) return tl_undecodable(err, "The archive has no data.pkl");
    file->folder = tl_arena_text(arena, pickle->name, strlen(pickle->name) - PICKLE_NAME_BYTES + 1);
    /* PyTorch can be told to compute none. */
    file->archive.lacks_crcs = true;
    for (size_t i = 0; i < directory->count; i++)
        file->archive.lacks_crcs &= !directory->entries[i].crc;
    /* The record says "little" or "big", and the directory tells which. */
    const tl_zip_entry *order = entry_named(file, arena, "", "byteorder");
    file->big_endian = order && order->size == (int64_t)strlen("big");
    tl_cursor cursor = {0};
    TL_TRY(tl_zipped_entry(&file->archive, object, pickle, TL_ZIP_CHECK_ALL, &cursor.file, err));
    const tl_code rc = tl_pickle_read(arena, &cursor, &file->value, NULL, err);
    file->pickle_size = cursor.taken;
    tl_cursor_release(&cursor);
    tl_object_release(cursor.file);
    return rc;
}

/* ---- The legacy layout: five pickles, and then each storage after the number of its elements ----
 */

static void clear_table(void *table)
{
    tl_table_clear(table, NULL);
}

static tl_code note_storages(tl_arena *arena, const tl_pickled *ids, tl_torch_file *file,
                             tl_error *err)
{
    TL_TRY(tl_arena_adopt(arena, &file->storages, clear_table, err));
    for (size_t i = 0; i < ids->count; i++) {
        tl_torch_storage id;
        if (!tl_torch_storage_of(ids->items[i], &id)) continue;
        tl_entry *entry = tl_table_insert(&file->storages, id.key, strlen(id.key));
        if (entry && entry->value) continue;
        if (!entry || !(entry->value = tl_arena_zeroed(arena, sizeof(storage))))
            return tl_no_memory(err);
        *(storage *)entry->value =
            (storage){.id = id, .size = tl_mul_saturated(id.count, id.dtype->size)};
    }
    return TL_OK;
}

static storage *storage_named(const tl_torch_file *file, const char *key)
{
    const tl_entry *entry = key ? tl_table_find(&file->storages, key, strlen(key)) : NULL;
    return entry ? entry->value : NULL;
}

/* The pickle has each storage's size too. If those add up to the file, none need be looked at. */
static tl_code place_storages(tl_object *object, int64_t at, const tl_pickled *keys,
                              const tl_torch_file *file, tl_error *err)
{
    for (size_t i = 0; i < tl_pickled_length(keys); i++) {
        storage *s = storage_named(file, tl_pickled_string(keys->items[i]));
        if (!s) return tl_undecodable(err, "It has a storage of an unknown kind");
        if (s->size > object->size - at - COUNT_BYTES)
            return tl_fail(err, TL_DATA_LOSS, "It is truncated, as after an incomplete download");
        s->offset = at + COUNT_BYTES;
        at = s->offset + s->size;
    }
    for (const tl_entry *e = file->storages.oldest; e && at < object->size; e = e->newer) {
        const storage *s = e->value;
        int64_t count = s->id.count;
        if (s->offset)
            TL_TRY(
                tl_object_read(object, s->offset - COUNT_BYTES, COUNT_BYTES, (char *)&count, err));
        if (count != s->id.count)
            return tl_fail(err, TL_DATA_LOSS,
                           "A storage has %" PRId64 " elements, but should have %" PRId64, count,
                           s->id.count);
    }
    return TL_OK;
}

static tl_code read_legacy(tl_arena *arena, tl_cursor *cursor, tl_torch_file *file, tl_error *err)
{
    const tl_pickled *skipped, *version, *keys, *ids;
    TL_TRY(tl_pickle_read(arena, cursor, &skipped, NULL, err));
    TL_TRY(tl_pickle_read(arena, cursor, &version, NULL, err));
    if (version->kind != TL_PICKLED_INT || version->integer != LEGACY_VERSION)
        return tl_undecodable(err, "Its version of the legacy layout is not supported");
    TL_TRY(tl_pickle_read(arena, cursor, &skipped, NULL, err)); /* About the writer's machine. */
    TL_TRY(tl_pickle_read(arena, cursor, &file->value, &ids, err));
    TL_TRY(tl_pickle_read(arena, cursor, &keys, NULL, err));
    file->pickle_size = cursor->taken;
    TL_TRY(note_storages(arena, ids, file, err));
    return place_storages(cursor->file, cursor->at, keys, file, err);
}

tl_code tl_torch_file_read(tl_arena *arena, tl_object *object, bool is_safe,
                           const tl_torch_file **out, tl_error *err)
{
    char head[PROTOCOL_BYTES + FRAME_BYTES + MAGIC_BYTES] = {0};
    tl_torch_file *file = tl_arena_zeroed(arena, sizeof *file);
    if (!(*out = file)) return tl_no_memory(err);
    file->size = object->size;
    file->archive.is_safe = is_safe;
    if (object->size >= (int64_t)sizeof head)
        TL_TRY(tl_object_read(object, 0, sizeof head, head, err));
    tl_cursor cursor = {.file = object};
    const tl_code rc = is_legacy((tl_bytes){head, sizeof head})
                           ? read_legacy(arena, &cursor, file, err)
                           : read_archive(arena, object, file, err);
    tl_cursor_release(&cursor);
    return tl_arena_check(arena, rc, err);
}

const tl_pickled *tl_torch_file_value(const tl_torch_file *file, int64_t *size)
{
    *size = file->pickle_size;
    return file->value;
}

/* ---- Tensors ---- */

/* The elements of a NumPy array, copied out of the pickle. */
typedef struct embedded {
    tl_derivation base;
    tl_object object;
    char data[];
} embedded;

static tl_code read_embedded(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    for (int i = 0; i < count; i++)
        memcpy(ranges[i].to, object->data + ranges[i].offset, (size_t)ranges[i].size);
    return TL_OK;
}

static tl_code open_embedded(const tl_derivation *base, tl_stored stored, int64_t needed,
                             tl_object **out, tl_error *err)
{
    *out = tl_object_retain(&((embedded *)base)->object);
    return TL_OK;
}

static tl_code derive_embedded(tl_description *description, tl_bytes data, int64_t file_size,
                               tl_error *err)
{
    static const tl_object_ops ops = {.read = read_embedded};
    embedded *self = tl_arena_zeroed(&description->arena, sizeof *self + (size_t)data.size);
    if (!self) return tl_no_memory(err);
    self->base.open = open_embedded;
    /* Its first reference is the description's, and is never released. */
    self->object = (tl_object){.refs = 1, .ops = &ops, .size = data.size, .data = self->data};
    memcpy(self->data, data.data, (size_t)data.size);
    return tl_plain_derive(description, &self->base, (tl_range){.size = file_size}, file_size, err);
}

tl_code tl_torch_describe(const tl_torch_file *file, const tl_torch_tensor *tensor,
                          tl_description *description, tl_error *err)
{
    tl_flat_array array = {.dtype = tensor->dtype,
                           .rank = tensor->rank,
                           .shape = tensor->shape,
                           .strides = tensor->strides,
                           .packed_bits = tensor->packed_bits,
                           .is_fortran = tensor->is_fortran,
                           .byte_order = tensor->byte_order,
                           .file_size = tensor->data.size};
    if (!tensor->storage) {
        TL_TRY(tl_plain_describe_flat(description, &array, err));
        return derive_embedded(description, tensor->data, file->size, err);
    }
    tl_zip_entry *entry = file->archive.directory
                              ? entry_named(file, &description->arena, "data/", tensor->storage)
                              : NULL;
    const storage *s = storage_named(file, tensor->storage);
    if (!entry && !(s && s->offset)) return tl_fail(err, TL_DATA_LOSS, "Its storage is missing");
    array.byte_order.big_endian = file->big_endian;
    array.file_size = entry ? entry->size : s->size;
    array.offset = tl_product(tensor->rank, tensor->shape, 1) ? tensor->offset : 0;
    TL_TRY(tl_plain_describe_flat(description, &array, err));
    if (entry) return tl_zipped_derive(description, &file->archive, entry, err);
    tl_range range = tl_plain_flat_range(description);
    range.offset += s->offset;
    tl_plain_set_flat_range(description, range, file->size);
    return TL_OK;
}
