/* Reads arrays from the entries of a zip archive. */
#include "formats/zipped/zipped.h"

#include "formats/derived.h"
#include "kv/safe.h"

tl_bytes tl_zipped_first_name(tl_bytes head)
{
    if (head.size < TL_ZIP_LOCAL_SIZE || tl_load_le32(head.data) != TL_ZIP_LOCAL)
        return (tl_bytes){"", 0};
    const int64_t length = (int64_t)tl_zip_number(head.data + 26, 2);
    return (tl_bytes){head.data + TL_ZIP_LOCAL_SIZE, tl_min(length, head.size - TL_ZIP_LOCAL_SIZE)};
}

static void release_directory(void *directory)
{
    tl_zip_directory_release(directory);
}

tl_code tl_zipped_open(tl_arena *arena, tl_object *file, tl_zipped *archive, tl_error *err)
{
    TL_TRY(tl_zip_directory_read(file, &archive->directory, err));
    return tl_arena_adopt(arena, archive->directory, release_directory, err);
}

static tl_code check_safety(const tl_zipped *archive, const tl_zip_entry *entry, tl_error *err)
{
    return archive->is_safe && entry->method ? tl_unsafe(err, "the zip entry is compressed")
                                             : TL_OK;
}

tl_code tl_zipped_entry(const tl_zipped *archive, tl_object *file, tl_zip_entry *entry,
                        tl_zip_checking checking, tl_object **out, tl_error *err)
{
    *out = NULL;
    TL_TRY(check_safety(archive, entry, err));
    return tl_zip_entry_open(file, archive->directory, entry,
                             archive->lacks_crcs ? TL_ZIP_CHECK_NONE : checking, out, err);
}

typedef struct unzipping {
    tl_derivation base;
    tl_zipped archive;
    tl_zip_entry *entry;
} unzipping;

/* A read of nearly all of the entry checks it along the way, so it need not be read beforehand. */
static tl_code open_entry(const tl_derivation *base, tl_stored stored, int64_t needed,
                          tl_object **out, tl_error *err)
{
    const unzipping *self = (const unzipping *)base;
    const int64_t size = self->entry->size;
    return tl_zipped_entry(&self->archive, stored.object, self->entry,
                           needed >= size - size / 32 ? TL_ZIP_CHECK_NO_PART : TL_ZIP_CHECK_CHEAP,
                           out, err);
}

tl_code tl_zipped_derive(tl_description *description, const tl_zipped *archive, tl_zip_entry *entry,
                         tl_error *err)
{
    const int64_t file_size = archive->directory->archive_size;
    TL_TRY(check_safety(archive, entry, err));
    TL_TRY(tl_zip_entry_check(archive->directory, entry, err));
    unzipping *self = tl_arena_array(&description->arena, 1, sizeof *self);
    if (!self) return tl_no_memory(err);
    *self = (unzipping){.base = {.open = open_entry, .has_checksum = !archive->lacks_crcs},
                        .archive = *archive,
                        .entry = entry};
    tl_ref(&archive->directory->refs);
    TL_TRY(tl_arena_adopt(&description->arena, archive->directory, release_directory, err));
    return tl_plain_derive(description, &self->base, (tl_range){.size = file_size}, file_size, err);
}
