/* Reads the tags of a TIFF directory, and follows the chain of directories. */
#include <math.h>
#include <stdlib.h>

#include "formats/tiff/tiff.h"
#include "runtime/pool.h"

static uint64_t read_bits(tl_tiff *tiff, int64_t offset, int size)
{
    uint64_t value = 0;
    if (!tl_tiff_read(tiff, offset, size, &value)) return 0;
    return TIFFIsBigEndian(tiff->handle) ? __builtin_bswap64(value) >> (64 - 8 * size) : value;
}

int64_t tl_tiff_number(tl_tiff *tiff, int64_t offset, int size)
{
    const uint64_t value = read_bits(tiff, offset, size);
    return value < TL_INF ? (int64_t)value : TL_INF;
}

/* The size of an offset, and of the count in an entry. */
static int word_of(const tl_tiff *tiff)
{
    return TIFFIsBigTIFF(tiff->handle) ? 8 : 4;
}

/* A directory's entries lie from `first` up to `end`, where the link to the next one is. */
typedef struct entry_list {
    int64_t first, end, step;
} entry_list;

/* It is empty unless it lies in the file. */
static entry_list entries_of(tl_tiff *tiff, int64_t directory)
{
    const int word = word_of(tiff), count_size = word == 8 ? 8 : 2;
    const int64_t count = tl_tiff_number(tiff, directory, count_size);
    entry_list list = {.first = directory + count_size, .step = 4 + 2 * word};
    const bool fits = count <= UINT16_MAX && count * list.step <= tiff->object->size - list.first;
    list.end = list.first + (fits ? count * list.step : 0);
    return list;
}

static tl_tiff_tag tag_at(tl_tiff *tiff, int64_t entry)
{
    const int word = word_of(tiff);
    tl_tiff_tag tag = {.type = (int)tl_tiff_number(tiff, entry + 2, 2),
                       .count = tl_tiff_number(tiff, entry + 4, word),
                       .offset = entry + 4 + word};
    const int64_t size = tl_mul_saturated(tag.count, TIFFDataWidth((TIFFDataType)tag.type));
    if (size > word) tag.offset = tl_tiff_number(tiff, tag.offset, word);
    if (!size || size > tiff->object->size - tag.offset) tag.count = 0;
    return tag;
}

tl_tiff_tag tl_tiff_find_tag(tl_tiff *tiff, int64_t directory, int id)
{
    const entry_list list = entries_of(tiff, directory);
    for (int64_t entry = list.first; entry < list.end; entry += list.step)
        if (tl_tiff_number(tiff, entry, 2) == id) return tag_at(tiff, entry);
    return (tl_tiff_tag){0};
}

double tl_tiff_value(tl_tiff *tiff, tl_tiff_tag tag, int64_t index)
{
    if (index >= tag.count) return NAN;
    const int size = TIFFDataWidth((TIFFDataType)tag.type);
    const int64_t at = tag.offset + index * size;
    if (tag.type == TIFF_RATIONAL) {
        const uint64_t divisor = read_bits(tiff, at + 4, 4);
        return divisor ? (double)read_bits(tiff, at, 4) / (double)divisor : NAN;
    }
    const union {
        uint64_t bits;
        float single;
        double twice;
    } value = {read_bits(tiff, at, size)};
    return tag.type == TIFF_DOUBLE  ? value.twice
           : tag.type == TIFF_FLOAT ? value.single
                                    : (double)value.bits;
}

int64_t tl_tiff_integer(tl_tiff *tiff, tl_tiff_tag tag, int64_t index)
{
    const double value = tl_tiff_value(tiff, tag, index);
    return value >= 0 && value < 0x1p53 ? (int64_t)value : 0;
}

tl_code tl_tiff_text(tl_arena *arena, tl_tiff *tiff, int64_t directory, int id, const char **out,
                     tl_error *err)
{
    const tl_tiff_tag tag = tl_tiff_find_tag(tiff, directory, id);
    *out = NULL;
    if (!tag.count) return tl_tiff_check(tiff, true);
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, tag.count, "The text of a TIFF tag", err));
    char *text = tl_arena_zeroed(arena, (size_t)tag.count + 1);
    if (!text) return tl_no_memory(err);
    *out = text;
    return tl_tiff_check(tiff, tl_tiff_read(tiff, tag.offset, tag.count, text));
}

/* A writer may stop after a directory, and before the tables that say where its pieces are. */
static bool is_complete(tl_tiff *tiff, entry_list list)
{
    const int word = word_of(tiff);
    for (int64_t entry = list.first; entry < list.end; entry += list.step) {
        const int64_t id = tl_tiff_number(tiff, entry, 2);
        if ((id == TIFFTAG_STRIPOFFSETS || id == TIFFTAG_STRIPBYTECOUNTS ||
             id == TIFFTAG_TILEOFFSETS || id == TIFFTAG_TILEBYTECOUNTS) &&
            !tag_at(tiff, entry).count && tl_tiff_number(tiff, entry + 4, word))
            return false;
    }
    return list.end > list.first;
}

static int64_t offset_at(const tl_tiff_chain *chain, int64_t index)
{
    return ((const int64_t *)chain->offsets.data)[index];
}

static tl_code extend(tl_tiff *tiff, tl_tiff_chain *chain, tl_error *err)
{
    const int word = word_of(tiff);
    const int64_t link =
        chain->count ? entries_of(tiff, offset_at(chain, chain->count - 1)).end : word;
    const int64_t next = tl_tiff_number(tiff, link, word);
    chain->has_ended = !next || !is_complete(tiff, entries_of(tiff, next));
    chain->broken_link = chain->has_ended ? next : 0;
    /* Some writers of single pictures leave out the link. */
    if (chain->count > 1 && link + word > tiff->object->size)
        chain->broken_link = tiff->object->size;
    TL_TRY(tl_tiff_check(tiff, true));
    if (chain->has_ended) return TL_OK;
    tl_entry *seen = tl_table_insert(&chain->seen, &next, sizeof next);
    tl_builder_add(&chain->offsets, &next, sizeof next);
    if (!seen || chain->offsets.failed) return tl_no_memory(err);
    if (seen->value) return tl_undecodable(err, "The TIFF is damaged: its directories form a loop");
    seen->value = seen;
    chain->count++;
    return tl_work_check(err);
}

tl_code tl_tiff_follow(tl_tiff *tiff, tl_tiff_chain *chain, int64_t index, int64_t *out,
                       tl_error *err)
{
    while (index >= chain->count && !chain->has_ended) TL_TRY(extend(tiff, chain, err));
    *out = index < chain->count ? offset_at(chain, index) : 0;
    return TL_OK;
}

void tl_tiff_chain_free(void *arg)
{
    tl_tiff_chain *chain = arg;
    free(chain->offsets.data);
    tl_table_clear(&chain->seen, NULL);
}
