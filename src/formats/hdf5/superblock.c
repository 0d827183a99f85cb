/* Opens an HDF5 file by its superblock, and the files that it names. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/container.h"
#include "formats/hdf5/object.h"
#include "kv/safe.h"
#include "stores/refs/places.h"

static const char signature[] = "\x89HDF\r\n\x1a\n";
enum { SIGNATURE_BYTES = 8, LARGEST_SUPERBLOCK = 100 };

/* A user block has 512 bytes, or that times a power of two. */
static int64_t next_base(int64_t base)
{
    return base ? 2 * base : 512;
}

bool tl_hdf5_recognizes(tl_bytes head)
{
    for (int64_t base = 0; base < head.size; base = next_base(base))
        if (tl_bytes_have(head, base, signature, SIGNATURE_BYTES)) return true;
    return false;
}

static tl_code find_base(tl_hdf5_reader *r)
{
    const int64_t size = r->file->stored.size;
    tl_hdf5_cursor c;
    for (int64_t base = 0; base <= size - SIGNATURE_BYTES; base = next_base(base)) {
        TL_TRY(tl_hdf5_read(r, base, SIGNATURE_BYTES, &c));
        if (memcmp(c.at, signature, SIGNATURE_BYTES) != 0) continue;
        r->file->base = base;
        return TL_OK;
    }
    TL_TRY(tl_hdf5_read(r, 0, tl_min(size, TL_HEAD_BYTES), &c));
    const char *other = tl_impostor((tl_bytes){c.at, c.left});
    return tl_undecodable(r->err, "%s", other ? other : "It is no HDF5 or netCDF-4 file");
}

static tl_code read_superblock(tl_hdf5_reader *r)
{
    tl_hdf5_file *file = r->file;
    const int64_t room = file->stored.size - file->base;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read(r, 0, tl_min(room, LARGEST_SUPERBLOCK), &c));
    const char *start = tl_hdf5_take(&c, SIGNATURE_BYTES).at;
    const int version = tl_hdf5_byte(&c);
    if (version > 3) return tl_hdf5_unsupported(r, "a superblock of a later version than 3");
    if (version < 2) tl_hdf5_take(&c, 4);
    file->address_size = tl_hdf5_byte(&c);
    file->length_size = tl_hdf5_byte(&c);
    tl_hdf5_take(&c, version >= 2 ? 1 : version ? 13 : 9);
    if (c.overran) return tl_undecodable(r->err, "It is truncated");
    if (!tl_hdf5_is_power_of_two(file->address_size) || file->address_size > 8 ||
        !tl_hdf5_is_power_of_two(file->length_size) || file->length_size > 8)
        return tl_hdf5_unsupported(r, "addresses or lengths of an unusual size");
    /* The end is counted as if the user block still had the size that is recorded. */
    const int64_t recorded_base = tl_hdf5_address(&c), extension = tl_hdf5_address(&c),
                  needed = tl_hdf5_address(&c) - recorded_base;
    if (version < 2) tl_hdf5_take(&c, file->address_size + file->length_size);
    file->root = tl_hdf5_address(&c);
    file->extension = version < 2 ? TL_HDF5_NOWHERE : extension;
    const tl_bytes covered = {start, c.at - start};
    const uint32_t checksum = (uint32_t)tl_hdf5_bits(&c, TL_HDF5_CHECKSUM);
    if (c.overran) return tl_undecodable(r->err, "It is truncated");
    if (version >= 2) TL_TRY(tl_hdf5_verify(r, 0, covered, checksum));
    if (needed > room)
        return tl_undecodable(r->err, "It is truncated: it has %" PRId64 " of %" PRId64 " bytes",
                              file->stored.size, file->base + needed);
    if (file->extension < 0) return TL_OK;
    tl_hdf5_header header;
    TL_TRY(tl_hdf5_header_read(r, file->extension, &header));
    return tl_hdf5_header_find(&header, TL_HDF5_CACHE_IMAGE)
               ? tl_hdf5_unsupported(r, "a metadata cache image")
               : TL_OK;
}

tl_code tl_hdf5_file_open(tl_arena *arena, const tl_kvstore *store, tl_object *object,
                          tl_hdf5_file **out, tl_error *err)
{
    tl_hdf5_file *file = *out = malloc(sizeof *file);
    if (!file) return tl_no_memory(err);
    *file = (tl_hdf5_file){
        .refs = 1,
        .stored = {.store = store, .generation = object->generation, .size = object->size},
        .page_size = object->is_remote ? 64 * TL_KIB : 4 * TL_KIB};
    TL_TRY(tl_arena_adopt(arena, file, tl_hdf5_file_release, err));
    TL_TRY(tl_kvstore_keep(&file->arena, store, err));
    tl_arena scratch = {0};
    tl_hdf5_reader r = {
        .file = file, .arena = &scratch, .err = err, .object = tl_object_retain(object)};
    /* The object has its head now, and later it would cost a request. */
    const int64_t head = object->is_remote ? tl_min(object->size, TL_HDF5_HEAD_BYTES) : 0;
    tl_code rc = tl_hdf5_read(&r, 0, head, &(tl_hdf5_cursor){0});
    if (!rc) rc = find_base(&r);
    if (!rc) rc = read_superblock(&r);
    return tl_arena_finish(&scratch, tl_hdf5_reader_finish(&r, rc), err);
}

tl_code tl_hdf5_open_beside(const tl_kvstore *own, tl_arena *arena, const char *name,
                            tl_access access, tl_referenced_file *out, tl_object **object,
                            tl_error *err)
{
    const tl_kvstore *store;
    const tl_places *places;
    if (own->kv->safe)
        return tl_unsafe(err, "it refers to another file, %s", tl_tensor_name_show(name).text);
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_places_open(arena, own, NULL, &places, err));
    TL_TRY(tl_arena_check(arena, tl_places_find(places, arena, name, &store, NULL, err), err));
    TL_TRY(tl_kv_wrap(store, "", "reading", tl_kv_open(store, "", access, object, err), err));
    if (!*object)
        return tl_fail(err, TL_NOT_FOUND, "It refers to %s, which does not exist",
                       tl_kv_show(store, "").text);
    *out = (tl_referenced_file){
        .store = store, .generation = (*object)->generation, .size = (*object)->size};
    return TL_OK;
}
