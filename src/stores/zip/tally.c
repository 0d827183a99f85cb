/* Finds the CRC of a stored zip entry from its pieces, which may come in any order. */
#include <stdlib.h>

#include "compress/compress.h"
#include "memory/scratch.h"
#include "platform/lock.h"
#include "stores/zip/parts.h"

#define STEP (4 * TL_MIB)

typedef struct piece {
    int64_t offset, size;
    uint32_t crc;
} piece;

static int compare_pieces(const void *first, const void *second)
{
    const piece *a = first, *b = second;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Extends `done`, whose size is where it ends, up to `end`. */
static tl_code read_gap(tl_object *stored, piece *done, int64_t end, tl_scratch *space,
                        tl_error *err)
{
    while (done->size < end) {
        const int64_t size = tl_min(end - done->size, STEP);
        TL_TRY(tl_work_check(err));
        TL_TRY(tl_scratch_reserve(space, size, 0, err));
        TL_TRY(tl_object_read(stored, done->size, size, space->data, err));
        *done = (piece){.offset = 0,
                        .size = done->size + size,
                        .crc = tl_crc32_continue(done->crc, space->data, size)};
    }
    return TL_OK;
}

static tl_code add_up(tl_object *stored, piece *pieces, size_t count, uint32_t *crc, tl_error *err)
{
    piece done = {0};
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    if (count) qsort(pieces, count, sizeof *pieces, compare_pieces);
    for (size_t i = 0; i < count && !rc; i++) {
        if (pieces[i].offset < done.size) continue;
        rc = read_gap(stored, &done, pieces[i].offset, &space, err);
        done.crc = tl_crc32_join(done.crc, pieces[i].crc, pieces[i].size);
        done.size += pieces[i].size;
    }
    if (!rc) rc = read_gap(stored, &done, stored->size, &space, err);
    tl_scratch_release(&space);
    *crc = done.crc;
    return rc;
}

enum { MOST_SHARES = 16 };

typedef struct shared_out {
    tl_object *stored;
    int64_t share; /* Bytes. */
    uint32_t crcs[MOST_SHARES];
} shared_out;

static tl_code read_share(void *arg, int64_t index, tl_error *err)
{
    shared_out *self = arg;
    piece done = {.size = index * self->share};
    tl_scratch space = {0};
    const tl_code rc = read_gap(self->stored, &done,
                                tl_min(done.size + self->share, self->stored->size), &space, err);
    tl_scratch_release(&space);
    self->crcs[index] = done.crc;
    return rc;
}

tl_code tl_zip_crc_of(tl_object *stored, uint32_t *crc, tl_error *err)
{
    shared_out self = {.stored = stored,
                       .share = tl_max(tl_ceil_div(stored->size, MOST_SHARES), STEP)};
    const int64_t count = tl_ceil_div(stored->size, self.share);
    TL_TRY(tl_parallel_for(count, STEP, read_share, &self, err));
    *crc = 0;
    for (int64_t i = 0; i < count; i++)
        *crc = tl_crc32_join(*crc, self.crcs[i], tl_min(self.share, stored->size - i * self.share));
    return TL_OK;
}

/* A piece that finds no room is only counted, and will be read again as a gap. */
static void note(tl_zip_tally *tally, const tl_range *range)
{
    const piece p = {.offset = range->offset,
                     .size = range->size,
                     .crc = tl_crc32_continue(0, range->to, range->size)};
    tl_lock(tally);
    if (tally->pieces.length + sizeof p <= TL_ZIP_TALLY_BYTES)
        tl_builder_add(&tally->pieces, &p, sizeof p);
    tally->total += range->size;
    tl_unlock(tally);
}

tl_code tl_zip_tally_add(tl_zip_tally *tally, tl_object *stored, const tl_range *ranges, int count,
                         int64_t *crc, tl_error *err)
{
    for (int i = 0; i < count; i++) note(tally, &ranges[i]);
    const bool may_wait = tl_work_may_wait();
    tl_lock(tally);
    const bool due = tally->total >= stored->size - stored->size / 16;
    const tl_builder taken = tally->pieces;
    if (due && may_wait) *tally = (tl_zip_tally){0};
    tl_unlock(tally);
    if (!due) return TL_OK;
    if (!may_wait) return TL_WOULD_BLOCK;
    uint32_t sum;
    const tl_code rc = add_up(stored, (piece *)taken.data, taken.length / sizeof(piece), &sum, err);
    free(taken.data);
    if (!rc) *crc = sum;
    return rc;
}
