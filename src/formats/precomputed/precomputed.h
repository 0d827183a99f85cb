/* What the parts of the Neuroglancer precomputed format share. */
#ifndef TL_FORMATS_PRECOMPUTED_PRECOMPUTED_H
#define TL_FORMATS_PRECOMPUTED_PRECOMPUTED_H

#include "array/engine/alternatives.h"
#include "formats/precomputed/volume.h"

extern const tl_format tl_precomputed;

/* ---- spec.c ---- */

/* One scale and its volume, as far as they are given. */
typedef struct tl_scale {
    tl_json *multiscale, *scale; /* As members of a spec, in one spelling. */
    const tl_dtype *dtype;
    int64_t channels; /* 0 if unknown. */
    int64_t size[TL_SPACE], offset[TL_SPACE], chunk[TL_SPACE];
    double resolution[TL_SPACE];
    tl_encoding encoding;
    bool sharded;
    tl_sharding sharding;
} tl_scale;

tl_code tl_scale_of_spec(tl_arena *arena, const tl_json *spec, tl_scale *out, tl_error *err);

/* Of several stored chunk sizes it takes `chunk_size`, if that is among them, or else the first. */
tl_code tl_scale_of_info(tl_arena *arena, const tl_json *info, int64_t index,
                         const tl_json *chunk_size, tl_scale *out, tl_error *err);

/* Only what all scales share. */
tl_code tl_multiscale_of_info(tl_arena *arena, const tl_json *info, tl_scale *out, tl_error *err);

tl_code tl_scale_constrain(tl_arena *arena, const tl_scale *scale, tl_schema *schema,
                           tl_error *err);

/* The shape of the regions that share no shard. True if each has exactly one. */
bool tl_scale_region(const tl_scale *scale, int64_t *shape);

tl_code tl_precomputed_normalize(tl_arena *arena, tl_json *spec, tl_error *err);
tl_code tl_precomputed_normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                                       tl_error *err);

/* ---- scales.c ---- */

enum { TL_MAX_SCALE_FOLDER = TL_MAX_CHUNK_KEY - 160 }; /* Which leaves room for a chunk's name. */

/* The folder that a scale's key names: "", or a path with a final slash and without "." and "..".
 * Fails if it lies outside the volume. */
tl_code tl_scale_folder(const char *key, char folder[static TL_MAX_SCALE_FOLDER], tl_error *err);

/* What CloudVolume appends to the name of a chunk that it has compressed. */
extern const tl_alternative tl_cloudvolume_suffixes[];

/* Whether the text is empty, or one of those. */
bool tl_is_chunk_suffix(const char *text);

/* Whether this could be the name of a chunk or a shard, in any scale's folder. */
bool tl_is_scale_file(const char *name);

extern const tl_collection_ops tl_scales;

/* ---- create.c ---- */

extern const char *const tl_precomputed_types[];

tl_code tl_precomputed_create(tl_arena *arena, const tl_json *spec, const tl_schema *schema,
                              const tl_json **out, tl_error *err);

#endif
