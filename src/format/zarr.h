/* What Zarr v2 and v3 have in common. */
#ifndef TL_FORMAT_ZARR_H
#define TL_FORMAT_ZARR_H

#include "format/formats.h"

/* ---- zarr.c ---- */

/* Keys are the cell's numbers after the description's prefix, joined by its separator. */
tl_code tl_zarr_place(const tl_description *description, const int64_t *cell, tl_place *out,
                      tl_error *err);
bool tl_zarr_cell_of(const tl_description *description, const char *key, int64_t *cell);
bool tl_zarr_is_chunk_key(const char *key);

const tl_json *tl_zarr_resize(tl_arena *arena, const tl_json *stored, int rank,
                              const int64_t *shape);

/* Reads an optional member that is a list of extents, each at least `min`. */
tl_code tl_zarr_extents(const tl_json *object, const char *key, int64_t min, int *rank,
                        int64_t *out, tl_error *err);

/* Adds what holds for every Zarr array whose rank is known: its grid and its dimensions start at 0,
 * and they can grow. `shape` and `labels` may be NULL. */
tl_code tl_zarr_constrain_domain(tl_schema *schema, const int64_t *shape, const tl_json *labels,
                                 tl_error *err);

/* Fails if `metadata` has a member, other than those in `except`, that the array contradicts. */
tl_code tl_zarr_match_members(tl_arena *arena, const tl_description *description,
                              const tl_json *metadata, const char *const *except, tl_error *err);

/* A compressor as one version of the format names it. */
typedef struct tl_zarr_compressor {
    const char *name;
    const tl_compressor_ops *ops;
    const char *defaults; /* JSON. */
    const char *const *options;
} tl_zarr_compressor;

/* ---- zarr3_codecs.c ---- */

/* Checks a list of codecs, and spells each as {"name", "configuration"}. For stored metadata,
 * options that cannot affect decoding are dropped; in a caller's spec they are typos. */
tl_code tl_zarr3_normalize_codecs(tl_arena *arena, const tl_json *codecs, bool stored,
                                  const tl_json **out, tl_error *err);

/* Combines two normalised lists, either of which may be NULL or lack its "bytes". */
tl_code tl_zarr3_merge_codecs(tl_arena *arena, const tl_json *a, const tl_json *b,
                              const tl_json **out, tl_error *err);

/* What a normalised list says about the layout. The chunk is left alone unless it is sharded. */
tl_code tl_zarr3_constrain_layout(const tl_json *codecs, tl_layout *layout, bool *sharded,
                                  tl_error *err);

/* ---- zarr3_chain.c ---- */

/* What is asked for where the list leaves room. Either may be NULL. */
typedef struct tl_zarr3_wishes {
    const int64_t *order, *read_chunk;
} tl_zarr3_wishes;

/* Builds the codec for chunks `like` this, and the list with every default filled in. */
tl_code tl_zarr3_build_codecs(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                              tl_zarr3_wishes wishes, const tl_codec **codec,
                              const tl_json **complete, tl_error *err);

/* ---- Shared by those two ---- */

/* A normalised list is transposes, then at most one serializer, then compressors and checksums. */
typedef struct tl_zarr3_parts {
    size_t transposes;
    const tl_json *serializer; /* "bytes" or "sharding_indexed"; NULL if it is left out. */
    size_t first_compressor;
    bool sharded;
} tl_zarr3_parts;

tl_zarr3_parts tl_zarr3_parts_of(const tl_json *codecs);
const tl_zarr_compressor *tl_zarr3_compressor(const char *name);

/* Leaves an empty configuration out. */
const tl_json *tl_zarr3_codec(tl_arena *arena, const char *name, const tl_json *configuration);

static inline const tl_json *tl_zarr3_options(const tl_json *codec)
{
    return tl_json_get(codec, "configuration");
}

/* Applies the transposes at the start of a list to `order`, which lists dimensions as stored. */
tl_code tl_zarr3_apply_transposes(const tl_json *codecs, int rank, int *order, tl_error *err);

/* Reads a shard's "chunk_shape", which follows `order`, into the array's order of dimensions. */
tl_code tl_zarr3_inner_shape(const tl_json *options, int rank, const int *order, int64_t *shape,
                             tl_error *err);

/* ---- zarr3_shorthand.c ---- */

/* Rewrites "dimensions" and "chunks" as standard members. */
tl_code tl_zarr3_expand_shorthand(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                                  tl_error *err);

#endif
