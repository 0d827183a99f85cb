/* Decodes stored chunks only to find damage. */
#include "array/scan/scan.h"
#include "memory/buffer.h"

/* An uncompressed chunk is read in pieces of this size, however large it is. */
#define PIECE_BYTES (8 * TL_MIB)

/* Reads a box that counts from the chunk's start, into memory that has the chunk's own order. */
static tl_code decode_box(const tl_scanned *chunk, tl_stored stored, const tl_box *box,
                          tl_error *err)
{
    const tl_codec *codec = chunk->codec;
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK];
    tl_temporary space;
    tl_selection selection;
    for (int i = 0; i < box->rank; i++) shape[i] = box->shape[codec->order[i]];
    TL_TRY(tl_temporary_create(&space, codec->dtype, box->rank, shape, err));
    for (int i = 0; i < box->rank; i++) strides[codec->order[i]] = space.buffer.strides[i];
    tl_selection_of_box(box, strides, &selection);
    const tl_code rc =
        codec->ops->read(codec, &chunk->options, stored, &selection, space.buffer.data, err);
    tl_temporary_release(&space);
    return rc;
}

static tl_code decode(const tl_scanned *chunk, tl_stored stored, tl_box box, tl_error *err)
{
    const tl_codec *codec = chunk->codec;
    if (!codec->addressable || tl_product(box.rank, box.shape, codec->dtype->size) <= PIECE_BYTES)
        return decode_box(chunk, stored, &box, err);
    int i = 0;
    while (i < box.rank && box.shape[codec->order[i]] == 1) i++;
    if (i == box.rank) return decode_box(chunk, stored, &box, err);
    const int d = codec->order[i];
    const int64_t extent = box.shape[d];
    box.shape[d] = extent / 2;
    TL_TRY(decode(chunk, stored, box, err));
    TL_TRY(tl_work_check(err));
    box.origin[d] += extent / 2;
    box.shape[d] = extent - extent / 2;
    return decode(chunk, stored, box, err);
}

tl_code tl_scanned_decode(const tl_scanned *chunk, tl_error *err)
{
    tl_box box = chunk->box;
    tl_stored stored = chunk->stored;
    tl_scratch unpacked = {0};
    memset(box.origin, 0, sizeof box.origin);
    tl_code rc = TL_OK;
    if (chunk->alternative)
        rc =
            tl_alternative_decode(chunk->alternatives, chunk->alternative, &stored, &unpacked, err);
    if (!rc) rc = decode(chunk, stored, box, err);
    tl_scratch_release(&unpacked);
    return rc;
}

/* Reading any element checks the length. */
static tl_code check_chunk(void *arg, const tl_scanned *chunk, tl_error *err)
{
    tl_scanned needed = *chunk;
    if (chunk->codec->addressable && !chunk->codec->has_checksum)
        for (int d = 0; d < needed.box.rank; d++) needed.box.shape[d] = 1;
    return tl_scanned_decode(&needed, err);
}

tl_code tl_stored_object_check(tl_chunked *driver, const tl_description *description,
                               const int64_t *cell, const tl_location *location, tl_stored stored,
                               tl_error *err)
{
    const tl_scan scan = {
        .driver = driver, .description = description, .depth = TL_SCAN_BYTES, .chunk = check_chunk};
    tl_scanned found = {.options = tl_chunked_options(driver, description, location),
                        .codec = location->codec,
                        .stored = stored};
    tl_grid_cell_box(&description->grid, cell, &found.box);
    return tl_scan_clip(&scan, &found.box) ? tl_scan_chunks(&scan, &found, err) : TL_OK;
}
