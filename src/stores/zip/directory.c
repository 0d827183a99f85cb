/* Finds and parses the central directory of a zip archive. */
#include <inttypes.h>
#include <stdlib.h>

#include "memory/scratch.h"
#include "stores/zip/methods.h"
#include "stores/zip/parts.h"

/* What the records at the end say. */
typedef struct ending {
    uint64_t count, size, offset;
    int64_t at; /* Of the first of them, which follows the directory. */
    bool split;
} ending;

/* The comment must reach the end, but for padding. Otherwise an archive that was cut short could
 * pass for another that it holds. */
static int64_t find_end_record(const char *tail, int64_t size)
{
    int64_t padded_from = size;
    while (padded_from && !tail[padded_from - 1]) padded_from--;
    for (int64_t at = size - TL_ZIP_END_SIZE; at >= 0; at--) {
        if (tl_load_le32(tail + at) != TL_ZIP_END) continue;
        const int64_t end = at + TL_ZIP_END_SIZE + (int64_t)tl_zip_number(tail + at + 20, 2);
        if (end >= padded_from && end <= size) return at;
    }
    return -1;
}

/* The zip64 record usually lies just before its locator, whose offset is wrong if something was put
 * in front of the archive. */
static tl_code read_wide_ending(tl_object *archive, const char *locator, ending *out, tl_error *err)
{
    const int64_t last = out->at - TL_ZIP_LOCATOR_SIZE - TL_ZIP_END64_SIZE;
    const int64_t offsets[] = {last, (int64_t)tl_zip_number(locator + 8, 8)};
    for (size_t i = 0; i < TL_COUNT(offsets); i++) {
        char record[TL_ZIP_END64_SIZE];
        if (offsets[i] < 0 || offsets[i] > last) continue;
        TL_TRY(tl_object_read(archive, offsets[i], sizeof record, record, err));
        if (tl_load_le32(record) != TL_ZIP_END64) continue;
        *out = (ending){.count = tl_zip_number(record + 32, 8),
                        .size = tl_zip_number(record + 40, 8),
                        .offset = tl_zip_number(record + 48, 8),
                        .at = offsets[i],
                        .split = tl_zip_number(record + 16, 8)};
        return TL_OK;
    }
    return tl_zip_damaged(err, "The zip archive is damaged: its zip64 end record is missing");
}

static tl_code read_ending(tl_object *archive, tl_scratch *space, ending *out, tl_error *err)
{
    const int64_t size = tl_min(archive->size, TL_ZIP_TAIL), start = archive->size - size;
    TL_TRY(tl_scratch_reserve(space, size + 1, 0, err));
    TL_TRY(tl_object_read(archive, start, size, space->data, err));
    const int64_t at = find_end_record(space->data, size);
    if (at < 0)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The file is no zip archive, or is cut short: it has no end record");
    const char *record = space->data + at;
    *out = (ending){.count = tl_zip_number(record + 10, 2),
                    .size = tl_zip_number(record + 12, 4),
                    .offset = tl_zip_number(record + 16, 4),
                    .at = start + at,
                    .split = tl_zip_number(record + 4, 4)};
    if (at >= TL_ZIP_LOCATOR_SIZE && tl_load_le32(record - TL_ZIP_LOCATOR_SIZE) == TL_ZIP_LOCATOR)
        TL_TRY(read_wide_ending(archive, record - TL_ZIP_LOCATOR_SIZE, out, err));
    if (out->split)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "The zip archive is split over several files, which is not supported");
    if (out->size > (uint64_t)out->at || out->offset > (uint64_t)out->at - out->size)
        return tl_zip_damaged(err, "The zip archive is damaged: its directory lies outside it");
    /* The count may have wrapped, so the directory's size has a say too. */
    const uint64_t entries = out->count > out->size / TL_KIB ? out->count : out->size / TL_KIB;
    return tl_limit_check(
        TL_LIMIT_ARCHIVE_ENTRIES,
        tl_min((int64_t)(entries & INT64_MAX), (int64_t)out->size / TL_ZIP_CENTRAL_SIZE),
        "The number of entries in the archive", err);
}

bool tl_zip_is_key(const char *name)
{
    for (const char *part = name;; part++) {
        const size_t length = strcspn(part, "/\\");
        if (!length || (length == 2 && tl_starts_with(part, ".."))) return false;
        part += length;
        if (!*part) return true;
    }
}

/* NULL for an entry that is no key. Some writers start names with "./", and some on Windows
 * separate their parts with backslashes. */
static const char *key_of(tl_arena *arena, const char *name, size_t length, bool from_unix)
{
    if (length >= TL_MAX_KEY || memchr(name, 0, length)) return NULL;
    char *key = tl_arena_zeroed(arena, length + 1);
    if (!key) return NULL;
    for (size_t i = 0; i < length; i++)
        key[i] = (char)(name[i] == '\\' && !from_unix ? '/' : name[i]);
    while (tl_starts_with(key, "./")) key += 2;
    return tl_zip_is_key(key) ? key : NULL;
}

/* Those of the three numbers that are all ones come, in this order, from the zip64 field. */
static void widen(const char *extra, size_t size, uint64_t numbers[static 3])
{
    for (size_t length; size >= 4; extra += 4 + length, size -= 4 + length) {
        length = tl_zip_number(extra + 2, 2);
        if (length > size - 4) return;
        if (tl_zip_number(extra, 2) != TL_ZIP_WIDE_FIELD) continue;
        for (size_t i = 0, used = 0; i < 3 && used + 8 <= length; i++) {
            if (numbers[i] != UINT32_MAX) continue;
            numbers[i] = tl_zip_number(extra + 4 + used, 8);
            used += 8;
        }
        return;
    }
}

/* The record is known to be complete. `shift` is the size of what precedes the archive. */
static tl_code add_entry(tl_zip_directory *d, const char *record, int64_t shift, tl_error *err)
{
    const char *name = record + TL_ZIP_CENTRAL_SIZE;
    const size_t name_length = tl_zip_number(record + 28, 2);
    const bool from_unix = record[5] == TL_ZIP_UNIX;
    uint64_t numbers[] = {tl_load_le32(record + 24), tl_load_le32(record + 20),
                          tl_load_le32(record + 42)};
    widen(name + name_length, tl_zip_number(record + 30, 2), numbers);
    const char *key = key_of(&d->arena, name, name_length, from_unix);
    if (!key) return tl_arena_check(&d->arena, TL_OK, err);
    /* Numbers that are too large stay so, and fail when the entry is opened. */
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        if (numbers[i] > INT64_MAX / 4) numbers[i] = INT64_MAX / 4;
    d->entries[d->count] = (tl_zip_entry){
        .name = key,
        .header = tl_add_saturated((int64_t)numbers[2], shift),
        .stored_size = (int64_t)numbers[1],
        .size = (int64_t)numbers[0],
        .start = (int64_t)d->count, /* For now, to sort by. */
        .found_crc = -1,
        .crc = tl_load_le32(record + 16),
        .name_crc = tl_crc32_continue(0, name, (int64_t)name_length),
        .method = (uint16_t)tl_zip_number(record + 10, 2),
        .encrypted = record[8] & 1,
        .is_link = from_unix && (tl_zip_number(record + 40, 2) & TL_ZIP_KIND_BITS) == TL_ZIP_LINK,
    };
    d->count++;
    return TL_OK;
}

static int compare_entries(const void *first, const void *second)
{
    const tl_zip_entry *a = first, *b = second;
    const int order = strcmp(a->name, b->name);
    return order ? order : (a->start > b->start) - (a->start < b->start);
}

/* A program that changes a value appends another entry with its name, so the last one counts. */
static void sort_entries(tl_zip_directory *d)
{
    size_t kept = 0;
    qsort(d->entries, d->count, sizeof *d->entries, compare_entries);
    for (size_t i = 0; i < d->count; i++) {
        if (i + 1 < d->count && tl_streq(d->entries[i].name, d->entries[i + 1].name)) continue;
        d->entries[kept] = d->entries[i];
        d->entries[kept++].start = 0;
    }
    d->count = kept;
}

static tl_code parse(tl_zip_directory *d, const ending *end, const char *record, tl_error *err)
{
    d->entries = tl_arena_array(&d->arena, end->size / TL_ZIP_CENTRAL_SIZE + 1, sizeof *d->entries);
    if (!d->entries) return tl_no_memory(err);
    uint64_t count = 0, left = end->size;
    for (; left >= TL_ZIP_CENTRAL_SIZE && tl_load_le32(record) == TL_ZIP_CENTRAL; count++) {
        const uint64_t size = TL_ZIP_CENTRAL_SIZE + tl_zip_number(record + 28, 2) +
                              tl_zip_number(record + 30, 2) + tl_zip_number(record + 32, 2);
        if (size > left) break;
        TL_TRY(tl_limit_check(TL_LIMIT_ARCHIVE_ENTRIES, (int64_t)count + 1,
                              "The number of entries in the archive", err));
        TL_TRY(add_entry(d, record, d->start - (int64_t)end->offset, err));
        record += size;
        left -= size;
    }
    /* Writers that lack zip64 let the count wrap, or stop it at its limit. */
    if (left || (count != end->count && (uint16_t)count != end->count &&
                 (end->count != UINT16_MAX || count < UINT16_MAX)))
        return tl_zip_damaged(err,
                              "The zip archive is damaged: its directory has %" PRIu64
                              " sound entries, but should have %" PRIu64,
                              count, end->count);
    sort_entries(d);
    return TL_OK;
}

static tl_code fill(tl_zip_directory *d, tl_object *archive, tl_scratch *space, tl_error *err)
{
    ending end;
    TL_TRY(read_ending(archive, space, &end, err));
    const int64_t size = (int64_t)end.size, tail = tl_max(archive->size - TL_ZIP_TAIL, 0);
    d->start = end.at - size;
    if (d->start >= tail) return parse(d, &end, space->data + (d->start - tail), err);
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    TL_TRY(tl_object_read(archive, d->start, size, space->data, err));
    return parse(d, &end, space->data, err);
}

tl_code tl_zip_directory_read(tl_object *archive, tl_zip_directory **out, tl_error *err)
{
    tl_zip_directory *d = *out = malloc(sizeof *d);
    if (!d) return tl_no_memory(err);
    *d = (tl_zip_directory){.refs = 1,
                            .generation = archive->generation,
                            .revision = archive->revision,
                            .archive_size = archive->size,
                            .decoded = tl_zip_decoded_cache()};
    tl_scratch space = {0};
    tl_code rc = fill(d, archive, &space, err);
    tl_scratch_release(&space);
    if (!rc) return TL_OK;
    tl_zip_directory_release(d);
    *out = NULL;
    return rc;
}

void tl_zip_directory_release(tl_zip_directory *directory)
{
    if (!directory || !tl_unref(&directory->refs)) return;
    tl_lru_drop(&directory->decoded, NULL, NULL);
    tl_arena_free(&directory->arena);
    free(directory);
}

size_t tl_zip_lower_bound(const tl_zip_directory *directory, const char *name)
{
    size_t low = 0, high = directory->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(directory->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

tl_zip_entry *tl_zip_find(const tl_zip_directory *directory, const char *key)
{
    const size_t at = tl_zip_lower_bound(directory, key);
    tl_zip_entry *entry = &directory->entries[at];
    return at < directory->count && tl_streq(entry->name, key) ? entry : NULL;
}
