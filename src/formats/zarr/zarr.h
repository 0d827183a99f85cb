/* What Zarr v2 and v3 have in common. N5 uses the part in zarr.c too. */
#ifndef TL_FORMATS_ZARR_ZARR_H
#define TL_FORMATS_ZARR_ZARR_H

#include "array/engine/format.h"
#include "compress/stages.h"

extern const tl_format tl_zarr2, tl_zarr3;

/* ---- zarr.c ---- */

/* Keys are the cell's numbers after the description's prefix, joined by its separator. */
tl_code tl_zarr_locate(const tl_description *description, const int64_t *cell, tl_location *out,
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

/* The value of the attribute "dimension_units", or NULL if the schema has none. */
const tl_json *tl_zarr_units(tl_arena *arena, const tl_schema *schema);

/* Fails if `metadata` has a member, other than those in `except`, that the array contradicts. */
tl_code tl_zarr_match_members(tl_arena *arena, const tl_description *description,
                              const tl_json *metadata, const char *const *except, tl_error *err);

/* "vlen-utf8" and "vlen-bytes", and the types that they store. The first gives NULL for others. */
const tl_dtype *tl_zarr_vlen_type(const char *codec);
const char *tl_zarr_vlen_codec(const tl_dtype *dtype);

/* A data type as it is stored. */
typedef struct tl_zarr_type {
    const tl_dtype *dtype;
    tl_byte_order order;
} tl_zarr_type;

/* ---- numcodecs.c ---- */

typedef enum tl_zarr_role {
    TL_ON_BYTES,
    TL_ON_ELEMENTS, /* Each by itself, so it does not matter how they are ordered or cut up. */
    TL_ON_SEQUENCE, /* All the elements of a chunk in turn. */
    TL_TO_BYTES     /* The same, and it gives bytes: in version 3, a serializer. */
} tl_zarr_role;

/* A compressor, checksum or filter as one version of the format names it. */
typedef struct tl_zarr_compressor {
    const char *name;
    const tl_compressor_ops *ops;
    const char *defaults;       /* JSON. */
    const char *const *options; /* NULL for a registered codec, which takes any. */
    tl_zarr_role role;
    /* In place of `ops`; and the options that may name its two types. */
    const tl_filter_ops *filter;
    const char *decoded_key, *encoded_key;
    tl_stage_maker *make; /* In place of both. */
} tl_zarr_compressor;

/* A table ends with a row that has no name. The registered codecs follow every table. */
extern const tl_zarr_compressor tl_numcodecs[];
const tl_zarr_compressor *tl_zarr_find_codec(const tl_zarr_compressor *table, const char *name);
const tl_zarr_compressor *tl_zarr_registered_codec(const char *name);

/* The name of a codec that may change values, in a codec spec of either version; or NULL. */
const char *tl_zarr_lossy_codec(const tl_json *codec);

/* A pipeline that is being built, and the type of what it gives so far. */
typedef struct tl_zarr_stages {
    int version;
    bool stored; /* The options are those of an array that exists, not of a caller's spec. */
    tl_number_type type;
    tl_pipeline pipeline;
    tl_chunk_form form; /* Its type stays that of the array. */
} tl_zarr_stages;

/* Fills in the options that name a type. They must last as long as the pipeline. */
tl_code tl_zarr_add_stage(tl_arena *arena, const tl_zarr_compressor *c, tl_json *options,
                          tl_zarr_stages *stages, tl_error *err);

/* ---- field.c. Without "field" or "open_as_void" in the spec these change nothing. ---- */

tl_code tl_zarr_normalize_part(tl_arena *arena, tl_json *spec, tl_error *err);
bool tl_zarr_has_part(const tl_json *spec);

/* `whole` adds what parsed metadata says about the stored elements, whose `dtype` may be NULL. */
typedef tl_code (*tl_zarr_constrainer)(tl_arena *arena, const void *fields, tl_schema *schema,
                                       tl_error *err);
tl_code tl_zarr_constrain_part(tl_arena *arena, const tl_json *spec, const tl_dtype *dtype,
                               tl_zarr_constrainer whole, const void *fields, tl_schema *schema,
                               tl_error *err);

/* Turns the schema of a part into that of the stored elements, given the metadata's type and fill.
 */
tl_code tl_zarr_schema_of_whole(const tl_json *spec, const tl_dtype *dtype, const tl_json *fill,
                                tl_schema *schema, tl_error *err);

/* The functions below narrow from the stored elements to the part. */
tl_code tl_zarr_narrow_codec(tl_arena *arena, const tl_json *spec, const tl_codec **codec,
                             tl_error *err);
tl_code tl_zarr_describe_part(tl_description *description, tl_error *err);

/* ---- formats/zarr/v2/types.c ---- */

/* "|O" is left to the caller, since the filters say what it is. */
tl_code tl_zarr2_type_from_json(tl_arena *arena, const tl_json *json, tl_zarr_type *out,
                                tl_error *err);
const tl_json *tl_zarr2_type_to_json(tl_arena *arena, tl_zarr_type type);

/* Null gives the type's empty value. */
tl_code tl_zarr2_fill_from_json(tl_arena *arena, tl_zarr_type type, const tl_json *json, char **out,
                                tl_error *err);
const tl_json *tl_zarr2_fill_to_json(tl_arena *arena, tl_zarr_type type, const char *fill);

/* The stored form of a new array. If it and its model, which may be NULL, are Zarr v2 arrays of the
 * same chars or strings, it has the model's spelling of the type and the fill value. netCDF-C tells
 * chars from strings by that, and takes a fill value in base64 for text. */
const tl_json *tl_zarr2_spell_like(tl_arena *arena, const tl_description *made,
                                   const tl_description *model);

/* ---- formats/zarr/v2/codecs.c ---- */

/* The type that the first filter makes of "|O", or NULL; and the filters with such a first one. */
const tl_dtype *tl_zarr2_object_type(const tl_json *filters);
const tl_json *tl_zarr2_filters_for(tl_arena *arena, const tl_dtype *dtype, const tl_json *filters);

/* Normalises "filters" and "compressor" in place. The pipeline is complete if the type and the
 * shape of `form` are known. */
tl_code tl_zarr2_parse_codecs(tl_arena *arena, tl_json *metadata, tl_zarr_type type,
                              const tl_chunk_form *form, bool stored, tl_pipeline *out,
                              tl_error *err);

/* ---- formats/zarr/v3/types.c ---- */

tl_code tl_zarr3_type_from_json(tl_arena *arena, const tl_json *json, const tl_dtype **out,
                                tl_error *err);
tl_code tl_zarr3_type_to_json(tl_arena *arena, const tl_dtype *dtype, const tl_json **out,
                              tl_error *err);

/* The spelling depends on that of the type. */
tl_code tl_zarr3_fill_from_json(tl_arena *arena, const tl_json *type, const tl_dtype *dtype,
                                const tl_json *json, char **out, tl_error *err);
const tl_json *tl_zarr3_fill_to_json(tl_arena *arena, const tl_json *type, const tl_dtype *dtype,
                                     const char *fill);

/* ---- formats/zarr/v3/grid.c ---- */

bool tl_zarr3_is_rectilinear(const tl_json *grid);

/* Gives each dimension's largest extent, and the largest number that divides all its extents. */
tl_code tl_zarr3_parse_rectilinear(const tl_json *grid, int *rank, int64_t *largest,
                                   int64_t *divisors, tl_error *err);

/* Adds the edges to a description whose grid and codec are for the largest chunk, `like`. */
tl_code tl_zarr3_describe_rectilinear(tl_description *description, const int64_t *shape,
                                      const tl_codec *like, tl_error *err);
tl_code tl_zarr3_locate_rectilinear(const tl_description *description, const int64_t *cell,
                                    tl_location *out, tl_error *err);

/* For either kind of grid. */
const tl_json *tl_zarr3_resize(tl_arena *arena, const tl_json *stored, int rank,
                               const int64_t *shape);

/* ---- formats/zarr/v2/check.c ---- */

tl_code tl_zarr2_check_store(const tl_description *description, const tl_kvstore *store,
                             tl_error *err);

/* ---- Lists of codecs (formats/zarr/v3/codecs.c, formats/zarr/v3/merge.c) ---- */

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

/* ---- formats/zarr/v3/chain.c ---- */

/* What is asked for where the list leaves room. The arrays may be NULL. */
typedef struct tl_zarr3_constraints {
    const int64_t *order, *read_chunk;
} tl_zarr3_constraints;

/* Builds the codec for chunks `like` this, and the list with every default filled in. */
tl_code tl_zarr3_build_codecs(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                              tl_zarr3_constraints constraints, const tl_codec **codec,
                              const tl_json **complete, tl_error *err);

/* ---- Single codecs (formats/zarr/v3/codecs.c) ---- */

static inline bool tl_zarr3_is_named(const tl_json *codec, const char *name)
{
    return tl_streq(tl_json_get_str(codec, "name"), name);
}

/* A normalised list is transposes and filters, then at most one serializer, then compressors and
 * checksums. */
typedef struct tl_zarr3_parts {
    size_t transposes, filters; /* A transpose after a "reshape" counts as a filter. */
    const tl_json *serializer;  /* Such as "bytes" or "sharding_indexed"; NULL if left out. */
    size_t first_compressor;
    bool sharded;
} tl_zarr3_parts;

tl_zarr3_parts tl_zarr3_parts_of(const tl_json *codecs);
const tl_zarr_compressor *tl_zarr3_compressor(const char *name);

/* An extension point is an object with a name and a configuration, or just the name. */
static inline const tl_json *tl_zarr3_name_of(const tl_json *json)
{
    return tl_json_is(json, TL_JSON_OBJECT) ? tl_json_get(json, "name") : json;
}

/* Leaves an empty configuration out, where readers allow that. */
const tl_json *tl_zarr3_extension(tl_arena *arena, const char *name, const tl_json *configuration);

static inline const tl_json *tl_zarr3_options(const tl_json *codec)
{
    return tl_json_get(codec, "configuration");
}

/* Applies the transposes before any "reshape" to `order`, which lists dimensions as stored. */
tl_code tl_zarr3_apply_transposes(const tl_json *codecs, int rank, int *order, tl_error *err);

/* Reads a shard's "chunk_shape", which follows `order`, into the array's order of dimensions. */
tl_code tl_zarr3_inner_shape(const tl_json *options, int rank, const int *order, int64_t *shape,
                             tl_error *err);

/* ---- formats/zarr/v3/reshape.c ---- */

tl_code tl_zarr3_reshape(const tl_json *options, tl_chunk_form *form, tl_error *err);

/* ---- formats/zarr/v3/choose.c ---- */

void tl_zarr3_add_names_and_units(tl_arena *arena, const tl_schema *schema, tl_json *stored);

/* Our default for chunks of so many elements: a compressor, and a checksum in it or after it. */
const tl_json *tl_zarr3_usual_codecs(tl_arena *arena, const tl_dtype *dtype, int64_t elements);

/* The default where blosc or crc32c does not suit. */
const tl_json *tl_zarr3_checked_zstd(tl_arena *arena);

/* The shapes of the chunks that are read and written: for a regular grid, and for a rectilinear one
 * as tl_zarr3_parse_rectilinear sums it up. */
tl_code tl_zarr3_choose_chunks(const tl_schema *schema, bool shorthand, const int64_t *shape,
                               int64_t *read, int64_t *write, tl_error *err);
void tl_zarr3_choose_in_rectilinear(const tl_schema *schema, const int64_t *largest,
                                    const int64_t *divisors, int64_t *read, int64_t *write);

/* ---- formats/zarr/v3/shorthand.c ---- */

/* Rewrites "dimensions" and "chunks" as standard members. */
tl_code tl_zarr3_expand_shorthand(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                                  tl_error *err);

#endif
