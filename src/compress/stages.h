/* The stages of pipelines that few formats have. One without `encode` only decodes. */
#ifndef TL_COMPRESS_STAGES_H
#define TL_COMPRESS_STAGES_H

#include "compress/filters/filter.h"

/* LZF; LZ4 and bitshuffle in blocks, as HDF5's plug-ins store them; and pcodec. The options are
 * those of imagecodecs. */
extern const tl_compressor_ops tl_lzf, tl_blocked_lz4, tl_bitshuffle, tl_pcodec;

/* The `method` of tl_bitshuffle, numbered as its plug-in does. */
enum { TL_BITSHUFFLE_PLAIN = 0, TL_BITSHUFFLE_LZ4 = 2, TL_BITSHUFFLE_ZSTD = 3 };

/* The elements that reach a stage, in C order. */
typedef struct tl_chunk_form {
    tl_number_type type;
    int rank;
    int64_t shape[TL_MAX_RANK];
    int64_t array_width; /* The last extent of the whole array, or 0 if that is not known. */
} tl_chunk_form;

/* Makes a stage that depends on the form of its input. Its state lies in the arena. */
typedef tl_code tl_stage_maker(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                               tl_compressor *out, tl_error *err);

/* Zarr v3's "packbits". */
tl_stage_maker tl_make_packed_bits;

/* With TENSORLITH_SZIP: szip with the options of imagecodecs, which needs no `form`, or with those
 * of netCDF-C. */
tl_stage_maker tl_make_szip, tl_make_netcdf_szip;

/* With TENSORLITH_ZFP: Zarr v3's "zfp", and numcodecs' "zfpy", whose chunks have a header. */
tl_stage_maker tl_make_zfp, tl_make_zfpy;

/* The same for chunks without a header, whose type, shape and mode this one gives. */
tl_code tl_make_zfp_from_header(tl_arena *arena, tl_bytes header, tl_compressor *out,
                                tl_error *err);

/* Moves dimension `order[d]` of the elements to position d, and changes `form` to match. */
tl_code tl_make_transpose(tl_arena *arena, tl_chunk_form *form, const int *order,
                          tl_compressor *out, tl_error *err);

/* Puts a header before each chunk, with a bit for each stage of `inner` that the chunk passed. */
tl_code tl_make_conditional(tl_arena *arena, const tl_pipeline *inner, int header_bytes,
                            tl_compressor *out, tl_error *err);

/* The `bound` of a stage that only decodes, and that no writer lets grow by much. */
int64_t tl_stage_usual_bound(int64_t size);

/* ---- pipeline.c ---- */

/* Fails with TL_UNIMPLEMENTED if a stage only decodes. */
tl_code tl_pipeline_check_writable(const tl_pipeline *pipeline, tl_error *err);

/* Decodes to at most the room, as one compressor does. */
tl_code tl_pipeline_decode_within(const tl_pipeline *pipeline, tl_bytes in, tl_room *out,
                                  tl_error *err);

/* The error for data of this stage that cannot be decoded. */
static inline tl_code tl_stage_damaged(const char *name, tl_error *err)
{
    return tl_undecodable(err, "The %s data is damaged or cut short", name);
}

#endif
