/* What jobs need to know of precomputed volumes. */
#include "formats/precomputed/precomputed.h"
#include "ops/target/target.h"

#define SCALE "scale_metadata"
#define VOLUME "multiscale_metadata"

static const tl_codec_name codec_names[] = {
    {.name = "gzip", .id = "gzip"},
    {.name = "jpeg", .id = "jpeg", .level = "jpeg_quality"},
    {.name = "png", .id = "png", .level = "png_level"},
    {.name = "compressed_segmentation", .id = "compressed_segmentation"},
    {0},
};

static tl_codec_summary summarize(tl_arena *arena, const tl_description *d)
{
    const char *encoding = tl_json_get_str(d->schema.codec, "encoding");
    return (tl_codec_summary){.id = tl_streq(encoding, "raw") ? NULL : encoding,
                              .lossy = tl_streq(encoding, "jpeg") ? encoding : NULL};
}

static tl_code spell_codec(tl_arena *arena, const char *id, tl_json *options, bool sharded,
                           tl_json *codec, tl_error *err)
{
    const bool gzip = tl_streq(id, "gzip"), raw = gzip || !id;
    if (gzip && !sharded) return tl_invalid(err, "A volume has \"gzip\" only inside shards");
    tl_json_set_str(arena, codec, "encoding", raw ? "raw" : id);
    if (raw && sharded) tl_json_set_str(arena, codec, "shard_data_encoding", gzip ? "gzip" : "raw");
    tl_json_set_defaults(arena, codec, options);
    return TL_OK;
}

/* The encodings suit only some types, and JPEG would lose more each time. Without one, `create`
 * compresses shards. */
static bool passes_on(const char *name, bool has_new_type)
{
    return !has_new_type && !tl_streq(name, "jpeg") && !tl_streq(name, "none");
}

static bool says_shards(const tl_json *spec)
{
    return tl_json_get(tl_json_get(spec, SCALE), "sharding");
}

static bool same_encoding(const tl_description *a, const tl_description *b)
{
    return tl_same_members(tl_json_get(a->metadata, SCALE), tl_json_get(b->metadata, SCALE),
                           TL_NAMES("sharding", "compressed_segmentation_block_size"));
}

static void complete(const tl_design *g)
{
    const tl_json *scale = tl_json_get(g->model, SCALE);
    tl_design_inherit(g, VOLUME, tl_json_get(g->model, VOLUME), TL_NAMES("type"));
    if (!g->given->has_units && g->target->source.is_whole)
        tl_design_inherit(g, SCALE, scale, TL_NAMES("key"));
    if (g->keeps_codec) tl_design_inherit(g, SCALE, scale, TL_NAMES("sharding"));
    /* The resolution stands for this attribute. */
    if (g->schema->has_units) tl_json_set(g->arena, g->target->attributes, "dimension_units", NULL);
}

static void prepare_image(tl_destination *place, bool has_labels)
{
    tl_destination_prefer(place, VOLUME, "type", has_labels ? "segmentation" : "image");
}

static bool has_labels(const tl_json *info)
{
    return tl_streq(tl_json_get_str(info, "type"), "segmentation");
}

static tl_image image_of_scale(const tl_json *scale)
{
    tl_image image = tl_image_of_axes("xyzc", NULL);
    for (size_t d = 0; d < TL_SPACE; d++)
        if (tl_json_to_double(tl_json_at(tl_json_get(scale, "resolution"), d),
                              &image.axes[d].unit.multiplier))
            image.axes[d].unit.base = "nm";
    return image;
}

/* The voxels of all scales start at position 0, and an image is placed by the first scale's. */
static tl_code read_image(tl_arena *arena, const tl_description *description, tl_image *out,
                          tl_error *err)
{
    const tl_json *scales = tl_json_get(description->stored, "scales");
    const tl_image first = image_of_scale(tl_json_at(scales, 0));
    const int count = (int)tl_min((int64_t)tl_json_count(scales), TL_MAX_LEVELS);
    int64_t own = 0;
    tl_json_to_int(tl_json_get(description->spec, "scale_index"), &own);
    *out = image_of_scale(tl_json_at(scales, (size_t)own));
    out->is_segmentation = has_labels(description->stored);
    for (int d = 0; d < TL_SPACE; d++)
        out->axes[d].position = out->axes[d].counted =
            (out->axes[d].unit.multiplier - first.axes[d].unit.multiplier) / 2;
    if (own) return TL_OK;
    tl_image_level *levels = tl_arena_zeroed(arena, (size_t)count * sizeof *levels);
    if (!levels) return tl_no_memory(err);
    for (int i = 0; i < count; i++) {
        const tl_image scale = image_of_scale(tl_json_at(scales, (size_t)i));
        tl_json *spec = tl_json_object(arena);
        tl_json_set(arena, spec, "scale_index", tl_json_int(arena, i));
        tl_json_set(arena, spec, SCALE, tl_json_object(arena));
        levels[i].spec = spec;
        for (int d = 0; d < out->rank; d++) {
            levels[i].factors[d] = scale.axes[d].unit.multiplier / first.axes[d].unit.multiplier;
            levels[i].shifts[d] = (levels[i].factors[d] - 1) / 2;
        }
    }
    out->levels = levels;
    out->level_count = count;
    return TL_OK;
}

/* Whether the volume has a scale that agrees with `wanted` in its key, or lacking one, in its
 * resolution. */
static bool has_scale(const tl_json *info, const tl_json *wanted)
{
    const tl_json *scales = tl_json_get(info, "scales");
    const char *member = tl_json_get(wanted, "key") ? "key" : "resolution";
    for (size_t i = 0; i < tl_json_count(scales); i++)
        if (tl_json_equal(tl_json_get(tl_json_at(scales, i), member), tl_json_get(wanted, member)))
            return true;
    return false;
}

static tl_code folder_of(tl_arena *arena, const char *key, const char **out, tl_error *err)
{
    char folder[TL_MAX_SCALE_FOLDER];
    TL_TRY(tl_scale_folder(key, folder, err));
    *out = tl_arena_copy(arena, folder);
    return tl_arena_check(arena, TL_OK, err);
}

static bool chooses_scale(const tl_json *spec)
{
    return tl_json_get(spec, "scale_index") || tl_json_get(spec, SCALE);
}

static const tl_json *named_scale(const tl_json *spec)
{
    const tl_json *scale = tl_json_get(spec, SCALE);
    return tl_json_get(scale, "key") || tl_json_get(scale, "resolution") ? scale : NULL;
}

static const char *codec_for_labels(const tl_json *spec, const tl_dtype *dtype)
{
    const bool fits = dtype->kind == TL_KIND_UINT && dtype->size >= 4;
    return fits && !tl_json_get(tl_json_get(spec, SCALE), "encoding") ? "compressed_segmentation"
                                                                      : NULL;
}

static const tl_volume_jobs volume = {
    .scales_member = "scales",
    .name_member = "key",
    .extras = TL_NAMES("mesh", "skeletons", "segment_properties"),
    .has_labels = has_labels,
    .has_scale = has_scale,
    .folder_of = folder_of,
    .chooses_scale = chooses_scale,
    .named_scale = named_scale,
    .codec_for_labels = codec_for_labels,
};

const tl_format_jobs tl_precomputed_jobs = {
    .format = &tl_precomputed,
    .title = "precomputed",
    .has_shards = true,
    .codec_names = codec_names,
    .codec_members = TL_NAMES("encoding", "shard_data_encoding"),
    .summarize = summarize,
    .spell_codec = spell_codec,
    .passes_on = passes_on,
    .says_shards = says_shards,
    .same_encoding = same_encoding,
    .complete = complete,
    .images = &(const tl_image_jobs){.name = "precomputed",
                                     .axes = "xyzc",
                                     .prepare = prepare_image,
                                     .read_array = read_image},
    .volume = &volume,
};
