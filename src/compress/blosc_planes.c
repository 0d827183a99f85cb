/* Writes blosc frames for zstd at level 1, with settings that a trial on a sample chooses.
 *
 * Measurements have noise in their low bytes and order in their high ones, so each byte plane is a
 * stream with its own Huffman table, and zstd searches only the planes in which matches pay. Labels
 * and other values from a short list repeat as whole elements, and are not shuffled. A frame's
 * header says which it is, so c-blosc reads both, though it offers neither setting.
 */
#include <blosc.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "compress/blosc_blocks.h"
#include "kernel/shuffle.h"
#include "memory/context_pool.h"

enum { LARGEST_PLANE = ZSTD_BLOCKSIZE_MAX, LARGEST_BLOCK = 1 << 20 };
/* The input is cut into windows, of which a few make the sample. */
enum { WINDOWS = 128, SAMPLED_WINDOWS = 4, LARGEST_WINDOW = 16 << 10 };
/* Each call of zstd costs microseconds, so small inputs get no trial, and short planes no streams.
 */
enum { LARGEST_UNTRIED = 64 << 10, SHORTEST_PLANE = 1024 };

/* How hard zstd looks for matches. A `hash_log` of 0 is the level's own. */
typedef struct search {
    int min_match, hash_log;
} search;

static const search hardly_any = {.min_match = 7, .hash_log = 6}, in_planes = {.min_match = 7},
                    in_elements = {.min_match = 5};

typedef struct encoder {
    ZSTD_CCtx *context;
    int element_size;
    bool shuffles;
    int streams; /* In a block: one for each plane, or 1. */
    search searches[TL_BLOSC_MOST_PLANES];
    tl_scratch planes;
    tl_room frame; /* So far. */
    int64_t limit; /* Of the frame's size. */
} encoder;

static void free_context(void *context)
{
    ZSTD_freeCCtx(context);
}

static tl_context_pool contexts = {.destroy = free_context};

/* Compresses `in` to the room at `offset` of the frame. `*size` is that of `in` if it does not fit,
 * or gains too little to be worth decoding. */
static tl_code compress(const encoder *e, search how, tl_bytes in, int64_t offset, int64_t *size,
                        tl_error *err)
{
    ZSTD_CCtx_reset(e->context, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(e->context, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(e->context, ZSTD_c_minMatch, how.min_match);
    ZSTD_CCtx_setParameter(e->context, ZSTD_c_hashLog, how.hash_log);
    const size_t made = ZSTD_compress2(e->context, e->frame.data + offset,
                                       (size_t)(e->limit - offset), in.data, (size_t)in.size);
    if (ZSTD_isError(made) && ZSTD_getErrorCode(made) != ZSTD_error_dstSize_tooSmall)
        return tl_fail(err, TL_RESOURCE_EXHAUSTED, "zstd failed: %s", ZSTD_getErrorName(made));
    *size = made < (size_t)(in.size - in.size / 64) ? (int64_t)made : in.size;
    return TL_OK;
}

/* Gathers windows from all over the input, but none of one value, such as padding or background.
 * Returns their size. */
static int64_t take_sample(tl_bytes in, int element_size, int64_t window, char *sample)
{
    const int64_t spacing = in.size / element_size / WINDOWS, step = WINDOWS / SAMPLED_WINDOWS;
    int64_t size = 0;
    for (int64_t turn = 0; turn < step; turn++)
        for (int64_t w = (turn + step / 2) % step; w < WINDOWS; w += step) {
            const char *from = in.data + w * spacing * element_size;
            if (tl_all_equal(from, window / element_size, from, element_size)) continue;
            memcpy(sample + size, from, (size_t)window);
            if ((size += window) == SAMPLED_WINDOWS * window) return size;
        }
    return size;
}

/* The search is left out where it saves less than a 32nd, and the shuffle where that saves an
 * eighth: planes are faster, and a short sample favours the single stream. */
static tl_code choose_by_trial(encoder *e, tl_bytes in, tl_error *err)
{
    const int size = e->element_size;
    const int64_t window = tl_min(in.size / WINDOWS, LARGEST_WINDOW) / size * size;
    TL_TRY(tl_scratch_reserve(&e->planes, 2 * window * SAMPLED_WINDOWS, 0, err));
    char *elements = e->planes.data + SAMPLED_WINDOWS * window;
    const tl_bytes sample = {elements, take_sample(in, size, window, elements)};
    const int64_t count = sample.size / size;
    int64_t as_planes = 0, as_elements = 0;
    tl_shuffle_bytes(e->planes.data, sample.data, count, size);
    for (int k = 0; k < size; k++) {
        const tl_bytes plane = {e->planes.data + k * count, count};
        const search thorough = size > 1 ? in_planes : in_elements;
        int64_t without = 0, with = 0;
        if (count) TL_TRY(compress(e, hardly_any, plane, 0, &without, err));
        if (count) TL_TRY(compress(e, thorough, plane, 0, &with, err));
        e->searches[k] = with <= without - without / 32 ? thorough : hardly_any;
        as_planes += tl_min(with, without);
    }
    if (size > 1 && count) TL_TRY(compress(e, in_elements, sample, 0, &as_elements, err));
    e->shuffles = size > 1 && as_elements > as_planes - as_planes / 8;
    e->streams = e->shuffles ? size : 1;
    if (size > 1 && !e->shuffles) e->searches[0] = in_elements;
    return TL_OK;
}

/* Labels come in runs, so most of them equal the next. */
static void choose_by_runs(encoder *e, tl_bytes in)
{
    enum { PAIRS = 32 };
    const int size = e->element_size;
    const int64_t count = in.size / size;
    int equal = 0;
    for (int64_t i = 0; i < PAIRS; i++) {
        const char *element = in.data + (i * count / PAIRS + i) % (count - 1) * size;
        equal += memcmp(element, element + size, (size_t)size) == 0;
    }
    e->shuffles = size > 1 && equal < PAIRS * 3 / 4;
    e->streams = e->shuffles && count >= SHORTEST_PLANE ? size : 1;
    for (int k = 0; k < e->streams; k++) e->searches[k] = e->shuffles ? in_planes : in_elements;
}

/* A stream as long as its input is the input itself. The frame's size may pass its limit. */
static tl_code add_stream(encoder *e, search how, tl_bytes in, tl_error *err)
{
    const int64_t offset = e->frame.size + TL_BLOSC_LENGTH_BYTES;
    int64_t size = in.size;
    if (offset < e->limit) TL_TRY(compress(e, how, in, offset, &size, err));
    e->frame.size = offset + size;
    if (e->frame.size > e->limit) return TL_OK;
    tl_store_le32(e->frame.data + offset - TL_BLOSC_LENGTH_BYTES, (uint32_t)size);
    if (size == in.size) memcpy(e->frame.data + offset, in.data, (size_t)size);
    return TL_OK;
}

static tl_code add_block(encoder *e, tl_bytes block, int streams, tl_error *err)
{
    const int64_t size = block.size / streams;
    if (e->shuffles) {
        TL_TRY(tl_scratch_reserve(&e->planes, block.size, 0, err));
        tl_shuffle_bytes(e->planes.data, block.data, block.size / e->element_size, e->element_size);
        block.data = e->planes.data;
    }
    for (int k = 0; k < streams; k++)
        TL_TRY(add_stream(e, e->searches[k], (tl_bytes){block.data + k * size, size}, err));
    return TL_OK;
}

static void add_header(const encoder *e, int64_t decoded_size, int64_t block_size)
{
    const int flags =
        (e->shuffles ? BLOSC_DOSHUFFLE : 0) | (e->streams > 1 ? 0 : TL_BLOSC_NOT_SPLIT);
    const unsigned char start[] = {BLOSC_VERSION_FORMAT, BLOSC_ZSTD_VERSION_FORMAT,
                                   (unsigned char)(BLOSC_ZSTD_FORMAT << 5 | flags),
                                   (unsigned char)e->element_size};
    const int64_t sizes[] = {decoded_size, block_size, e->frame.size};
    memcpy(e->frame.data, start, sizeof start);
    for (size_t i = 0; i < TL_COUNT(sizes); i++)
        tl_store_le32(e->frame.data + sizeof start + 4 * i, (uint32_t)sizes[i]);
}

/* A short last block cannot be split, so the blocks are cut to leave it only a few elements. */
static tl_code write_frame(encoder *e, tl_bytes in, tl_error *err)
{
    const int size = e->element_size;
    const int64_t count = in.size / size,
                  most = tl_min(e->streams > 1 ? LARGEST_PLANE : count, LARGEST_BLOCK / size),
                  unit = count / tl_ceil_div(count, most) * size,
                  blocks = tl_ceil_div(in.size, unit);
    e->frame.size = TL_BLOCK_HEADER + 4 * blocks;
    for (int64_t b = 0; b < blocks && e->frame.size <= e->limit; b++) {
        const tl_bytes block = {in.data + b * unit, tl_min(unit, in.size - b * unit)};
        tl_store_le32(e->frame.data + TL_BLOCK_HEADER + 4 * b, (uint32_t)e->frame.size);
        TL_TRY(add_block(e, block, block.size == unit ? e->streams : 1, err));
    }
    add_header(e, in.size, unit);
    return TL_OK;
}

tl_code tl_blosc_encode_planes(tl_bytes in, int element_size, tl_room *out, bool *done,
                               tl_error *err)
{
    *done = element_size <= TL_BLOSC_MOST_PLANES && in.size % element_size == 0 &&
            in.size >= TL_BLOSC_SMALLEST_PLANE;
    if (!*done) return TL_OK;
    encoder e = {.context = tl_context_pool_take(&contexts),
                 .element_size = element_size,
                 .frame = {out->data, 0},
                 .limit = in.size + BLOSC_MAX_OVERHEAD};
    if (!e.context) e.context = ZSTD_createCCtx();
    if (!e.context) return tl_no_memory(err);
    tl_code rc = TL_OK;
    if (in.size > LARGEST_UNTRIED)
        rc = choose_by_trial(&e, in, err);
    else
        choose_by_runs(&e, in);
    if (!rc) rc = write_frame(&e, in, err);
    tl_scratch_release(&e.planes);
    tl_context_pool_give(&contexts, e.context);
    /* Level 0 stores the input. */
    if (!rc && e.frame.size > e.limit)
        e.frame.size = blosc_compress_ctx(0, BLOSC_SHUFFLE, (size_t)element_size, (size_t)in.size,
                                          in.data, out->data, (size_t)e.limit, "zstd", 0, 1);
    *done = !rc && e.frame.size > 0;
    if (*done) *out = e.frame;
    return rc;
}
