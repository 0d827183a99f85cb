/* Reads a precomputed scale from a spec or from `info`, and says what it implies. */
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "formats/precomputed/precomputed.h"

#define BLOCK_SIZE "compressed_segmentation_block_size"

static const char *const encoding_names[] = {"raw", "jpeg", "png", "compressed_segmentation", NULL};
static const tl_encoding_ops *const encodings[] = {NULL, &tl_jpeg_encoding, &tl_png_encoding,
                                                   &tl_segmentation_encoding};

/* Members that belong to one encoding, in the order of the names. */
static const char *const own_members[] = {NULL, "jpeg_quality", "png_level", BLOCK_SIZE};

/* The format ignores the case of these names. */
static tl_code parse_name(tl_arena *arena, tl_json *object, const char *key,
                          const char *const *names, int *out, tl_error *err)
{
    const char *given = tl_json_get_str(object, key);
    for (const char *const *name = names; given && *name; name++)
        if (strcasecmp(given, *name) == 0) tl_json_set_str(arena, object, key, *name);
    return tl_json_member_choice(object, key, names, out, err);
}

static tl_code parse_triple(tl_arena *arena, tl_json *object, const char *key, int64_t min,
                            int64_t max, int64_t *out, tl_error *err)
{
    const tl_json *list = tl_json_get(object, key);
    if (!list) return TL_OK;
    TL_TRY(tl_json_in(key, tl_json_need_ints(list, min, max, &(int){TL_SPACE}, out, err), err));
    tl_json_set(arena, object, key, tl_json_ints(arena, TL_SPACE, out));
    return TL_OK;
}

static tl_code parse_resolution(tl_arena *arena, const tl_json *list, tl_scale *s, tl_error *err)
{
    if (!list) return TL_OK;
    TL_TRY(tl_json_need_rank(list, &(int){TL_SPACE}, err));
    tl_json *normal = tl_json_array(arena);
    for (size_t d = 0; d < TL_SPACE; d++) {
        if (!tl_json_to_double(tl_json_at(list, d), &s->resolution[d]) ||
            !isfinite(s->resolution[d]))
            return tl_json_expected(tl_json_at(list, d), "number", err);
        tl_json_push(arena, normal, tl_json_double(arena, s->resolution[d]));
    }
    tl_json_set(arena, s->scale, "resolution", normal);
    return TL_OK;
}

static tl_code parse_level(const tl_json *scale, int64_t *level, tl_error *err)
{
    TL_TRY(tl_json_member_int(scale, "jpeg_quality", 0, 100, level, err));
    return tl_json_member_int(scale, "png_level", -1, 9, level, err);
}

static bool has_valid_level(const void *unused, const tl_json *scale)
{
    return !parse_level(scale, &(int64_t){0}, NULL);
}

static tl_code parse_encoding(tl_arena *arena, bool stored, tl_scale *s, tl_error *err)
{
    int chosen = -1;
    TL_TRY(parse_name(arena, s->scale, "encoding", encoding_names, &chosen, err));
    for (int i = 1; chosen >= 0 && encoding_names[i]; i++) {
        if (i == chosen || !tl_json_get(s->scale, own_members[i])) continue;
        if (!stored)
            return tl_invalid(err, "\"%s\" is only valid for \"%s\" encoding", own_members[i],
                              encoding_names[i]);
        tl_json_set(arena, s->scale, own_members[i], NULL);
    }
    s->encoding.ops = encodings[chosen < 0 ? 0 : chosen];
    const bool jpeg = s->encoding.ops == &tl_jpeg_encoding;
    int64_t level = jpeg ? 75 : -1;
    if (stored)
        tl_options_tolerate(arena, s->scale, (tl_options_check){.accepts = has_valid_level});
    TL_TRY(parse_level(s->scale, &level, err));
    s->encoding.level = (int)level;
    if (stored && jpeg) tl_json_set(arena, s->scale, "jpeg_quality", tl_json_int(arena, level));
    if (stored && s->encoding.ops == &tl_segmentation_encoding)
        TL_TRY(tl_json_require(s->scale, TL_NAMES(BLOCK_SIZE), err));
    return parse_triple(arena, s->scale, BLOCK_SIZE, 1, INT32_MAX, s->encoding.block, err);
}

static tl_code parse_bounds(tl_arena *arena, tl_scale *s, tl_error *err)
{
    if (!tl_json_get(s->scale, "size"))
        return tl_json_get(s->scale, "voxel_offset")
                   ? tl_invalid(err, "\"voxel_offset\" cannot be specified without \"size\"")
                   : TL_OK;
    TL_TRY(parse_triple(arena, s->scale, "size", 0, TL_INF - 1, s->size, err));
    TL_TRY(parse_triple(arena, s->scale, "voxel_offset", 1 - TL_INF, TL_INF - 1, s->offset, err));
    tl_json_set(arena, s->scale, "voxel_offset", tl_json_ints(arena, TL_SPACE, s->offset));
    for (int d = 0; d < TL_SPACE; d++)
        if (s->offset[d] + s->size[d] >= TL_INF)
            return tl_invalid(err, "\"voxel_offset\" plus \"size\" is too large in dimension %d",
                              d);
    return TL_OK;
}

/* The members that are in `names`. In a caller's spec others are typos, and in `info` null is as
 * good as nothing. */
static tl_code take_members(tl_arena *arena, const tl_json *json, const char *const *names,
                            bool stored, tl_json **out, tl_error *err)
{
    *out = tl_json_object(arena);
    if (!stored && tl_json_given(json)) TL_TRY(tl_json_check_members(json, names, err));
    for (; *names; names++)
        if (!stored || tl_json_given(tl_json_get(json, *names)))
            tl_json_set(arena, *out, *names, tl_json_get(json, *names));
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code parse_scale(tl_arena *arena, const tl_json *json, bool stored, tl_scale *s,
                           tl_error *err)
{
    TL_TRY(take_members(arena, json,
                        TL_NAMES("chunk_size", BLOCK_SIZE, "encoding", "jpeg_quality", "key",
                                 "png_level", "resolution", "sharding", "size", "voxel_offset"),
                        stored, &s->scale, err));
    if (stored)
        TL_TRY(tl_json_require(
            s->scale, TL_NAMES("key", "size", "resolution", "chunk_size", "encoding"), err));
    const char *key;
    TL_TRY(tl_json_member_str(s->scale, "key", &key, err));
    TL_TRY(parse_bounds(arena, s, err));
    TL_TRY(parse_triple(arena, s->scale, "chunk_size", 1, INT32_MAX, s->chunk, err));
    TL_TRY(tl_json_in("resolution",
                      parse_resolution(arena, tl_json_get(s->scale, "resolution"), s, err), err));
    TL_TRY(parse_encoding(arena, stored, s, err));
    const tl_json *sharding = tl_json_get(s->scale, "sharding");
    s->sharded = tl_json_given(sharding);
    if (s->sharded)
        TL_TRY(tl_json_in("sharding", tl_sharding_from_json(sharding, stored, &s->sharding, err),
                          err));
    if (s->sharded || stored)
        tl_json_set(arena, s->scale, "sharding",
                    s->sharded ? tl_sharding_to_json(arena, &s->sharding) : &tl_json_null);
    return TL_OK;
}

static tl_code parse_multiscale(tl_arena *arena, const tl_json *json, bool stored, tl_scale *s,
                                tl_error *err)
{
    *s = (tl_scale){0};
    TL_TRY(take_members(arena, json, TL_NAMES("data_type", "num_channels", "type"), stored,
                        &s->multiscale, err));
    int type = -1;
    const char *kind;
    TL_TRY(tl_json_member_str(s->multiscale, "type", &kind, err));
    TL_TRY(parse_name(arena, s->multiscale, "data_type", tl_precomputed_types, &type, err));
    if (type >= 0) s->dtype = tl_dtype_find(tl_precomputed_types[type]);
    if (stored) TL_TRY(tl_json_require(s->multiscale, TL_NAMES("data_type", "num_channels"), err));
    /* Specs have the type as "dtype". */
    tl_json_set(arena, s->multiscale, "data_type", NULL);
    return tl_json_member_int(s->multiscale, "num_channels", 1, INT32_MAX, &s->channels, err);
}

tl_code tl_scale_of_spec(tl_arena *arena, const tl_json *spec, tl_scale *out, tl_error *err)
{
    const char *key = "multiscale_metadata";
    TL_TRY(tl_json_in(key, parse_multiscale(arena, tl_json_get(spec, key), false, out, err), err));
    key = "scale_metadata";
    return tl_json_in(key, parse_scale(arena, tl_json_get(spec, key), false, out, err), err);
}

tl_code tl_multiscale_of_info(tl_arena *arena, const tl_json *info, tl_scale *out, tl_error *err)
{
    int type;
    TL_TRY(tl_json_member_choice(info, "@type", TL_NAMES("neuroglancer_multiscale_volume"), &type,
                                 err));
    TL_TRY(tl_json_require(info, TL_NAMES("scales"), err));
    if (!tl_json_is(tl_json_get(info, "scales"), TL_JSON_ARRAY))
        return tl_json_in("scales", tl_json_expected(tl_json_get(info, "scales"), "array", err),
                          err);
    return parse_multiscale(arena, info, true, out, err);
}

tl_code tl_scale_of_info(tl_arena *arena, const tl_json *info, int64_t index,
                         const tl_json *chunk_size, tl_scale *out, tl_error *err)
{
    TL_TRY(tl_multiscale_of_info(arena, info, out, err));
    const tl_json *stored = tl_json_at(tl_json_get(info, "scales"), (size_t)index),
                  *sizes = tl_json_get(stored, "chunk_sizes"), *chosen = tl_json_at(sizes, 0);
    for (size_t i = 1; i < tl_json_count(sizes); i++)
        if (tl_json_equal(tl_json_at(sizes, i), chunk_size)) chosen = chunk_size;
    tl_code rc = tl_json_require(stored, TL_NAMES("chunk_sizes"), err);
    if (!rc) {
        tl_json *scale = tl_json_edit(arena, stored);
        tl_json_set(arena, scale, "chunk_size", chosen);
        rc = parse_scale(arena, scale, true, out, err);
    }
    if (!rc && out->sharded && tl_json_count(sizes) > 1)
        rc = tl_invalid(err, "A sharded scale cannot have several \"chunk_sizes\"");
    return rc ? tl_wrap(err, rc, "In scale %" PRId64, index) : TL_OK;
}

tl_code tl_precomputed_normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    tl_scale s;
    int64_t index;
    TL_TRY(tl_json_member_int(spec, "scale_index", 0, INT32_MAX, &index, err));
    TL_TRY(tl_scale_of_spec(arena, spec, &s, err));
    if (s.dtype) tl_json_set_str(arena, spec, "dtype", s.dtype->name);
    tl_json_set(arena, spec, "multiscale_metadata",
                tl_json_count(s.multiscale) ? s.multiscale : NULL);
    tl_json_set(arena, spec, "scale_metadata", tl_json_count(s.scale) ? s.scale : NULL);
    return TL_OK;
}

static tl_json *codec_spec(tl_arena *arena, const tl_scale *s)
{
    tl_json *codec = tl_json_object(arena);
    tl_json_set_str(arena, codec, "driver", tl_precomputed.name);
    for (const char *const *key = TL_NAMES("encoding", "jpeg_quality", "png_level"); *key; key++)
        tl_json_set(arena, codec, *key, tl_json_get(s->scale, *key));
    tl_json_set(arena, codec, "shard_data_encoding",
                tl_json_get(tl_json_get(s->scale, "sharding"), "data_encoding"));
    return codec;
}

tl_code tl_precomputed_normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                                       tl_error *err)
{
    const char *key = "shard_data_encoding";
    int choice;
    TL_TRY(tl_json_check_members(
        codec, TL_NAMES("driver", "encoding", "jpeg_quality", "png_level", key), err));
    TL_TRY(tl_json_member_choice(codec, key, TL_NAMES("raw", "gzip"), &choice, err));
    tl_scale s = {.scale = tl_json_edit(arena, codec)};
    TL_TRY(parse_encoding(arena, false, &s, err));
    tl_json *normal = codec_spec(arena, &s);
    tl_json_set(arena, normal, key, tl_json_get(codec, key));
    *out = normal;
    return TL_OK;
}

bool tl_scale_region(const tl_scale *s, int64_t *shape)
{
    int64_t cells[TL_SPACE];
    for (int d = 0; d < TL_SPACE; d++) cells[d] = tl_ceil_div(s->size[d], s->chunk[d]);
    const int bits = tl_morton_bits(cells),
              within = s->sharding.preshift_bits + s->sharding.minishard_bits;
    const bool boxes = !s->sharding.murmur && within + s->sharding.shard_bits >= bits && bits <= 64;
    if (boxes) tl_morton_box(cells, within, shape);
    for (int d = 0; d < TL_SPACE; d++)
        shape[d] = s->chunk[d] * (boxes ? shape[d] : tl_max(cells[d], 1));
    return boxes;
}

static tl_code constrain_layout(const tl_scale *s, tl_schema *schema, tl_error *err)
{
    tl_layout layout = {.rank = TL_VOXEL_RANK,
                        .order = tl_constraints_order(TL_VOXEL_RANK, (int[]){3, 2, 1, 0})};
    tl_constraints *read = &layout.chunks[TL_READ_CHUNK].shape,
                   *write = &layout.chunks[TL_WRITE_CHUNK].shape;
    const bool chunked = s->chunk[0], sized = tl_json_get(s->scale, "size");
    int64_t region[TL_SPACE] = {s->chunk[0], s->chunk[1], s->chunk[2]};
    if (chunked && sized && s->sharded) tl_scale_region(s, region);
    for (int d = 0; d < TL_VOXEL_RANK; d++) {
        const tl_dim dim = schema->domain[d];
        if (dim.lower != TL_NO_LOWER) tl_constraints_demand(&layout.origin, d, dim.lower);
        if (s->encoding.block[0])
            tl_constraints_demand(&layout.chunks[TL_CODEC_CHUNK].shape, d,
                                  d < TL_SPACE ? s->encoding.block[d] : 1);
        if (d == TL_CHANNEL ? dim.upper == TL_NO_UPPER || !dim.upper : !chunked) continue;
        tl_constraints_demand(read, d, d < TL_SPACE ? s->chunk[d] : dim.upper);
        if (d == TL_CHANNEL || (tl_json_get(s->scale, "sharding") && (sized || !s->sharded)))
            tl_constraints_demand(write, d, d < TL_SPACE ? region[d] : dim.upper);
    }
    return tl_schema_set_layout(schema, &layout, err);
}

tl_code tl_scale_constrain(tl_arena *arena, const tl_scale *s, tl_schema *schema, tl_error *err)
{
    static const char *const labels[] = {"x", "y", "z", "channel"};
    tl_dim dims[TL_VOXEL_RANK];
    tl_unit units[TL_VOXEL_RANK] = {{0}};
    for (int d = 0; d < TL_SPACE; d++) {
        dims[d] = tl_json_get(s->scale, "size")
                      ? tl_dim_explicit(s->offset[d], s->offset[d] + s->size[d])
                      : tl_dim_unknown();
        units[d] = (tl_unit){s->resolution[d], "nm"};
    }
    dims[TL_CHANNEL] = (tl_dim){.lower = 0,
                                .upper = s->channels ? s->channels : TL_NO_UPPER,
                                .implicit_lower = false,
                                .implicit_upper = !s->channels};
    for (int d = 0; d < TL_VOXEL_RANK; d++) dims[d].label = labels[d];
    TL_TRY(tl_schema_set_dtype(schema, s->dtype, err));
    TL_TRY(tl_schema_set_domain(schema, TL_VOXEL_RANK, dims, err));
    if (tl_json_get(s->scale, "resolution"))
        TL_TRY(tl_schema_set_units(schema, TL_VOXEL_RANK, units, err));
    TL_TRY(constrain_layout(s, schema, err));
    return tl_schema_set_codec(arena, schema, codec_spec(arena, s), err);
}
