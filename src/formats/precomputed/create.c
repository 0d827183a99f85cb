/* Chooses the metadata of a new precomputed scale. */
#include "formats/precomputed/precomputed.h"

enum { USUAL_BLOCK_ELEMENTS = 512, MOST_PRESHIFT_BITS = 9, SPACE_BITS = (1 << TL_SPACE) - 1 };

const char *const tl_precomputed_types[] = {"uint8", "int8",   "uint16",  "int16", "uint32",
                                            "int32", "uint64", "float32", NULL};

static tl_code choose_shape(tl_chunking constraints, const int64_t *extents, int64_t *shape,
                            tl_error *err)
{
    tl_layout layout = {.rank = TL_VOXEL_RANK};
    layout.chunks[TL_READ_CHUNK] = constraints;
    return tl_layout_choose(&layout, TL_VOXEL_RANK, extents, shape, err);
}

static tl_code choose_block(const tl_layout *layout, const int64_t *chunk, int64_t *block,
                            tl_error *err)
{
    tl_chunking constraints = layout->chunks[TL_CODEC_CHUNK];
    if (!constraints.elements.set)
        constraints.elements = tl_constraints_hard(1, &(int64_t){USUAL_BLOCK_ELEMENTS});
    constraints.shape.set |= tl_bit(TL_CHANNEL);
    constraints.shape.integers[TL_CHANNEL] = 1;
    return choose_shape(constraints, chunk, block, err);
}

/* How far a shard of this shape is from what was asked for, or -1 if it will not do. As in
 * TensorStore, a preference for a number of elements counts neither channels nor the volume's
 * edges. */
static int64_t misfit(const tl_chunking *constraints, int bits, const int64_t *chunk,
                      const int64_t *shape, const int64_t *whole)
{
    int64_t shortfall = 0;
    for (int d = 0; d < TL_SPACE; d++) {
        if (!(constraints->shape.set & tl_bit(d))) continue;
        const int64_t wanted =
            constraints->shape.integers[d] < 0 ? whole[d] : constraints->shape.integers[d];
        if ((constraints->shape.hard & tl_bit(d)) && shape[d] != wanted) return -1;
        shortfall += shape[d] > wanted ? INT64_MAX / 4 : tl_min(wanted - shape[d], INT64_MAX / 16);
    }
    if (!constraints->elements.set) return shortfall;
    const int64_t unit = tl_product(TL_SPACE, chunk, 1), count = (int64_t)1 << tl_min(bits, 62);
    const int64_t wanted = tl_add_saturated(constraints->elements.integers[0], unit / 2) / unit;
    /* Of two that are equally near, the larger wins. */
    return tl_mul_saturated(2, tl_abs(count - wanted)) - (count > wanted);
}

/* A shard is a box if its chunks' ids differ only in their low bits. This chooses how many. */
static tl_code choose_shard_bits(const tl_chunking *constraints, const int64_t *cells,
                                 const int64_t *chunk, int *out, tl_error *err)
{
    int64_t whole[TL_SPACE], shape[TL_SPACE], best = -1;
    for (int d = 0; d < TL_SPACE; d++) whole[d] = tl_max(cells[d], 1) * chunk[d];
    const int most = tl_morton_bits(cells) <= 64 ? tl_morton_bits(cells) : 0;
    for (int bits = 0; bits <= most; bits++) {
        if (bits) tl_morton_box(cells, bits, shape);
        for (int d = 0; d < TL_SPACE; d++) shape[d] = (bits ? shape[d] : 1) * chunk[d];
        const int64_t distance = misfit(constraints, bits, chunk, shape, whole);
        if (distance < 0 || (best >= 0 && distance >= best)) continue;
        best = distance;
        *out = bits;
    }
    if (best >= 0) return TL_OK;
    return tl_invalid(err,
                      "Cannot satisfy write chunk shape constraint: a shard is a read chunk of %s "
                      "doubled along x, y and z in turn",
                      tl_show_shape(TL_SPACE, chunk).text);
}

static tl_code choose_sharding(tl_arena *arena, const tl_schema *schema, const int64_t *size,
                               const int64_t *chunk, tl_json *scale, tl_error *err)
{
    const char *wanted = tl_json_get_str(schema->codec, "shard_data_encoding"),
               *encoding = tl_json_get_str(scale, "encoding");
    const tl_json *given = tl_json_get(scale, "sharding");
    if (tl_json_given(given)) return TL_OK;
    tl_json_set(arena, scale, "sharding", NULL);
    if (given) return wanted ? tl_invalid(err, "\"shard_data_encoding\" requires sharding") : TL_OK;
    int64_t cells[TL_SPACE];
    int bits = 0;
    for (int d = 0; d < TL_SPACE; d++) cells[d] = tl_ceil_div(size[d], chunk[d]);
    TL_TRY(choose_shard_bits(&schema->layout.chunks[TL_WRITE_CHUNK], cells, chunk, &bits, err));
    if (!bits && !wanted) return TL_OK;
    const int preshift = (int)tl_min(bits, MOST_PRESHIFT_BITS);
    const bool picture = tl_streq(encoding, "jpeg") || tl_streq(encoding, "png");
    const tl_sharding sharding = {.preshift_bits = preshift,
                                  .minishard_bits = bits - preshift,
                                  .shard_bits = tl_morton_bits(cells) - bits,
                                  .gzip_index = true,
                                  .gzip_data = wanted ? tl_streq(wanted, "gzip") : !picture};
    tl_json_set(arena, scale, "sharding", tl_sharding_to_json(arena, &sharding));
    return TL_OK;
}

static tl_code choose_chunks(tl_arena *arena, const tl_schema *schema, const int64_t *size,
                             tl_json *scale, tl_error *err)
{
    const tl_layout *layout = &schema->layout;
    int64_t chunk[TL_MAX_RANK], block[TL_MAX_RANK];
    tl_chunking constraints = layout->chunks[TL_READ_CHUNK];
    /* Unless there is another constraint, a chunk that is written is one that is read. */
    if (!(constraints.shape.set & SPACE_BITS) && !constraints.elements.set &&
        (layout->chunks[TL_WRITE_CHUNK].shape.set & SPACE_BITS) == SPACE_BITS)
        constraints.shape = layout->chunks[TL_WRITE_CHUNK].shape;
    TL_TRY(choose_shape(constraints, size, chunk, err));
    tl_json *sizes = tl_json_array(arena);
    tl_json_push(arena, sizes, tl_json_ints(arena, TL_SPACE, chunk));
    tl_json_set(arena, scale, "chunk_size", NULL);
    tl_json_set(arena, scale, "chunk_sizes", sizes);
    if (tl_streq(tl_json_get_str(scale, "encoding"), "compressed_segmentation")) {
        TL_TRY(choose_block(layout, chunk, block, err));
        tl_json_set(arena, scale, "compressed_segmentation_block_size",
                    tl_json_ints(arena, TL_SPACE, block));
    } else if (layout->chunks[TL_CODEC_CHUNK].shape.hard) {
        return tl_invalid(err, "codec_chunk_shape needs \"compressed_segmentation\" encoding");
    }
    return choose_sharding(arena, schema, size, chunk, scale, err);
}

static tl_code choose_resolution(tl_arena *arena, const tl_schema *schema, tl_json *scale,
                                 tl_error *err)
{
    char parts[TL_SPACE][32];
    tl_json *resolution = tl_json_array(arena);
    for (int d = 0; d < TL_VOXEL_RANK; d++) {
        const tl_unit unit = schema->units[d];
        if (unit.base && (d == TL_CHANNEL || !tl_streq(unit.base, "nm")))
            return tl_invalid(err, "Invalid dimension units: x, y and z must be in \"nm\", and the "
                                   "channel has none");
        if (d == TL_CHANNEL) break;
        tl_json_push(arena, resolution, tl_json_double(arena, unit.base ? unit.multiplier : 1));
        tl_format_rounded(unit.base ? unit.multiplier : 1, parts[d]);
    }
    tl_json_set(arena, scale, "resolution", resolution);
    if (!tl_json_get(scale, "key"))
        tl_json_set_str(arena, scale, "key",
                        tl_arena_printf(arena, "%s_%s_%s", parts[0], parts[1], parts[2]));
    return TL_OK;
}

tl_code tl_precomputed_create(tl_arena *arena, const tl_json *spec, const tl_schema *schema,
                              const tl_json **out, tl_error *err)
{
    const tl_dtype *dtype = schema->dtype;
    if (!dtype) return tl_invalid(err, "dtype must be specified");
    if (tl_name_index(tl_precomputed_types, dtype->name) < 0)
        return tl_invalid(err, "Data type not supported by precomputed volumes: %s", dtype->name);
    tl_scale s;
    TL_TRY(tl_scale_of_spec(arena, spec, &s, err));
    int64_t size[TL_VOXEL_RANK], offset[TL_VOXEL_RANK];
    for (int d = 0; d < TL_VOXEL_RANK; d++) {
        offset[d] = schema->domain[d].lower;
        size[d] = tl_dim_size(schema->domain[d]);
    }
    tl_json *scale = s.scale, *info = s.multiscale, *scales = tl_json_array(arena);
    tl_json_set(arena, scale, "size", tl_json_ints(arena, TL_SPACE, size));
    tl_json_set(arena, scale, "voxel_offset", tl_json_ints(arena, TL_SPACE, offset));
    for (const char *const *key = TL_NAMES("encoding", "jpeg_quality", "png_level"); *key; key++)
        tl_json_set(arena, scale, *key, tl_json_get(schema->codec, *key));
    const char *usual = tl_streq(tl_json_get_str(scale, "encoding"), "jpeg")
                            ? "{\"jpeg_quality\":75}"
                        : s.encoding.block[0] ? "{\"encoding\":\"compressed_segmentation\"}"
                                              : "{\"encoding\":\"raw\"}";
    tl_json_set_defaults(arena, scale, tl_json_literal(arena, usual));
    TL_TRY(choose_resolution(arena, schema, scale, err));
    TL_TRY(choose_chunks(arena, schema, size, scale, err));
    tl_json_push(arena, scales, scale);
    tl_json_set_str(arena, info, "@type", "neuroglancer_multiscale_volume");
    tl_json_set_str(arena, info, "data_type", dtype->name);
    tl_json_set(arena, info, "num_channels", tl_json_int(arena, size[TL_CHANNEL]));
    tl_json_set(arena, info, "scales", scales);
    if (!tl_json_get(info, "type"))
        tl_json_set_str(arena, info, "type",
                        dtype->kind == TL_KIND_UINT && dtype->size >= 4 ? "segmentation" : "image");
    *out = tl_json_copy(arena, info, true);
    return TL_OK;
}
