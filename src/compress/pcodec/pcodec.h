/* The parts of the pcodec decoder.
 *
 * A chunk's numbers are joined from one or two sequences of unsigned integers, its latents. Each
 * is perhaps delta-coded, and stored as entropy-coded bins with offsets into them.
 */
#ifndef TL_COMPRESS_PCODEC_PCODEC_H
#define TL_COMPRESS_PCODEC_PCODEC_H

#include "compress/bit_stream.h"
#include "compress/stages.h"

enum { TL_PCO_BATCH = 256, TL_PCO_LANES = 4, TL_PCO_MAX_WEIGHTS = 32 };

typedef struct tl_pco_delta {
    enum { TL_PCO_NO_DELTA, TL_PCO_CONSECUTIVE, TL_PCO_LOOKBACK, TL_PCO_CONVOLUTION } kind;
    int order; /* The latents that a page's header gives whole. */
    bool covers_secondary;
    uint64_t window;
    int shift;
    uint64_t bias, weights[TL_PCO_MAX_WEIGHTS]; /* In two's complement. */
} tl_pco_delta;

/* One sequence of latents. A zeroed one may be used for any number of chunks. */
typedef struct tl_pco_latents {
    int bits, table_bits, widest; /* Of a latent, a state and an offset. */
    int64_t bin_count;
    const tl_pco_delta *delta;
    uint32_t lanes[TL_PCO_LANES]; /* The states of the interleaved tANS decoders. */
    tl_scratch table, history;
    uint64_t batch[TL_PCO_BATCH];
} tl_pco_latents;

tl_code tl_pco_read_delta(tl_bit_stream *s, int version, tl_pco_delta *out, tl_error *err);

/* Reads the bins in a chunk's metadata. `delta` is borrowed. */
tl_code tl_pco_read_bins(tl_bit_stream *s, int bits, const tl_pco_delta *delta,
                         tl_pco_latents *latents, tl_error *err);

/* Reads the header of a page of `count` numbers. */
tl_code tl_pco_start_page(tl_bit_stream *s, int64_t count, tl_pco_latents *latents, tl_error *err);

/* Fills `batch` with the latents from `first` of the page's `count`. `lookbacks` are those of the
 * same batch. */
tl_code tl_pco_read_batch(tl_bit_stream *s, int64_t first, int64_t count, const uint64_t *lookbacks,
                          tl_pco_latents *latents, tl_error *err);

#endif
