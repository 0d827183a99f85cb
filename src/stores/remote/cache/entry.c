/* Reads and writes the records and blocks in the disk cache's files. */
#include <math.h>

#include "compress/compress.h"
#include "stores/remote/cache/parts.h"

enum { BLOCKS_PER_SEGMENT = TL_CACHE_SEGMENT / TL_CACHE_BLOCK, PAGE = 4096 };

static const char magic[] = "TLCACHE" TL_CACHE_VERSION;
enum { MAGIC_BYTES = 8 };

typedef struct stored_header {
    char magic[MAGIC_BYTES];
    int64_t size;
    double modified, confirmed;
    uint32_t layout;
    tl_generation generation;
    char name_start[8];
    uint32_t checksum; /* Of all before it. */
} stored_header;
_Static_assert(sizeof(stored_header) == TL_CACHE_HEADER &&
                   offsetof(stored_header, checksum) == TL_CACHE_HEADER - 4,
               "The header has no padding");

static uint32_t checksum_of(const stored_header *h)
{
    return tl_crc32c.checksum((tl_bytes){(const char *)h, offsetof(stored_header, checksum)});
}

bool tl_cache_decode_record(const char *name, const char *header, tl_cache_record *out)
{
    stored_header h;
    memcpy(&h, header, sizeof h);
    *out = (tl_cache_record){.size = h.size,
                             .generation = h.generation,
                             .modified = h.modified,
                             .confirmed = h.confirmed,
                             .layout = h.layout};
    return h.checksum == checksum_of(&h) && !memcmp(h.magic, magic, MAGIC_BYTES) &&
           !memcmp(h.name_start, name, sizeof h.name_start) && h.size >= -1 &&
           h.size <= INT64_MAX / 2 && isfinite(h.modified) && isfinite(h.confirmed) &&
           h.generation.length && h.generation.length <= sizeof h.generation.bytes;
}

void tl_cache_encode_record(const char *name, const tl_cache_record *record, char *header)
{
    stored_header h = {.size = record->size,
                       .modified = record->modified,
                       .confirmed = record->confirmed,
                       .layout = record->layout,
                       .generation.length = record->generation.length};
    memcpy(h.magic, magic, MAGIC_BYTES);
    memcpy(h.generation.bytes, record->generation.bytes, record->generation.length);
    memcpy(h.name_start, name, sizeof h.name_start);
    h.checksum = checksum_of(&h);
    memcpy(header, &h, sizeof h);
}

static void close_file(tl_cache_entry *e)
{
    tl_os_close(e->fd);
    e->fd = -1;
}

void tl_cache_close(tl_cache_entry *e)
{
    close_file(e);
    if (e->written) tl_cache_charge(e->folder, e->written);
    e->written = 0;
}

static bool get(const tl_cache_entry *e, void *data, int64_t size, int64_t offset)
{
    int64_t done;
    tl_disk_wait_begin();
    const int failure = tl_os_read_all(e->fd, data, size, offset, &done);
    tl_disk_wait_end();
    return !failure && done == size;
}

static bool put(tl_cache_entry *e, const void *data, int64_t size, int64_t offset)
{
    tl_disk_wait_begin();
    const int failure = tl_os_write_all(e->fd, data, size, offset);
    tl_disk_wait_end();
    e->written += (tl_ceil_div(offset + size, PAGE) - offset / PAGE) * PAGE;
    if (failure) tl_cache_complain(e->folder, failure);
    return !failure;
}

static bool select_file(tl_cache_entry *e, int64_t segment, bool writing)
{
    if (e->fd >= 0 && e->segment == segment && e->is_writing == writing) return true;
    tl_cache_close(e);
    e->segment = segment;
    e->is_writing = writing;
    e->fd = tl_cache_open_file(e->folder, e->name, segment, writing);
    return e->fd >= 0 && (!writing || !segment || put(e, magic, MAGIC_BYTES, 0));
}

bool tl_cache_load_record(tl_cache_entry *e, tl_cache_record *out)
{
    char header[TL_CACHE_HEADER];
    return select_file(e, 0, false) && get(e, header, sizeof header, 0) &&
           tl_cache_decode_record(e->name, header, out);
}

bool tl_cache_store_record(tl_cache_entry *e, const tl_cache_record *record)
{
    char header[TL_CACHE_HEADER];
    tl_cache_encode_record(e->name, record, header);
    return select_file(e, 0, true) && put(e, header, sizeof header, 0);
}

void tl_cache_drop_record(tl_cache_entry *e)
{
    if (select_file(e, 0, false)) tl_os_unlink(tl_cache_path_of(e->folder, e->name, 0).text);
    close_file(e);
}

/* Where a run lies in its file. */
typedef struct placement {
    int64_t segment, blocks, checks_at, data_at;
} placement;

static placement place(const tl_cache_entry *e, tl_range run)
{
    const int64_t within = run.offset % TL_CACHE_SEGMENT,
                  segment_size = tl_min(e->size - (run.offset - within), TL_CACHE_SEGMENT);
    return (placement){.segment = run.offset / TL_CACHE_SEGMENT,
                       .blocks = tl_ceil_div(run.size, TL_CACHE_BLOCK),
                       .checks_at = TL_CACHE_HEADER + 8 * (within / TL_CACHE_BLOCK),
                       .data_at = TL_CACHE_HEADER + 8 * tl_ceil_div(segment_size, TL_CACHE_BLOCK) +
                                  within};
}

static uint64_t check_of(const tl_cache_entry *e, tl_range run, int64_t block)
{
    const int64_t at = block * TL_CACHE_BLOCK;
    const uint64_t position = (uint64_t)(run.offset + at) / TL_CACHE_BLOCK;
    return e->version ^ position << 32 ^
           tl_crc32c.checksum((tl_bytes){run.to + at, tl_min(run.size - at, TL_CACHE_BLOCK)});
}

tl_range tl_cache_load_run(tl_cache_entry *e, tl_range run)
{
    const placement p = place(e, run);
    uint64_t checks[BLOCKS_PER_SEGMENT];
    if (!select_file(e, p.segment, false) || !get(e, checks, 8 * p.blocks, p.checks_at) ||
        !get(e, run.to, run.size, p.data_at))
        return run;
    int64_t first = 0, end = p.blocks;
    while (first < end && checks[first] == check_of(e, run, first)) first++;
    while (first < end && checks[end - 1] == check_of(e, run, end - 1)) end--;
    const int64_t start = tl_min(first * TL_CACHE_BLOCK, run.size);
    return (tl_range){.offset = run.offset + start,
                      .size = tl_min(end * TL_CACHE_BLOCK, run.size) - start,
                      .to = run.to + start};
}

void tl_cache_store_run(tl_cache_entry *e, tl_range run)
{
    const placement p = place(e, run);
    uint64_t checks[BLOCKS_PER_SEGMENT];
    if (!select_file(e, p.segment, true)) return;
    for (int64_t i = 0; i < p.blocks; i++) checks[i] = check_of(e, run, i);
    if (put(e, run.to, run.size, p.data_at)) put(e, checks, 8 * p.blocks, p.checks_at);
}
