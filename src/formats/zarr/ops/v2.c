/* What jobs need to know of Zarr v2. */
#include "formats/zarr/ops/ome.h"
#include "formats/zarr/zarr.h"

static const tl_codec_name codec_names[] = {
    {.name = "zstd", .id = "zstd", .level = "level"},
    {.name = "gzip", .id = "gzip", .level = "level"},
    {.name = "blosc", .id = "blosc", .level = "clevel"},
    {.name = "lz4", .id = "lz4"},
    {.name = "bzip2", .id = "bz2", .level = "level"},
    {.name = "xz", .id = "lzma", .level = "preset"},
    {0},
};

static tl_codec_summary summarize(tl_arena *arena, const tl_description *d)
{
    const tl_json *codec = d->schema.codec, *options = tl_json_get(codec, "compressor");
    const char *type = tl_json_get_str(d->metadata, "dtype");
    return (tl_codec_summary){
        .id = tl_json_get_str(options, "id"),
        .options = options,
        .is_plain = type && *type != '>' && !tl_json_count(tl_json_get(codec, "filters")) &&
                    tl_streq(tl_json_get_str(d->metadata, "order"), "C") &&
                    !tl_zarr_has_part(d->spec),
        .lossy = tl_zarr_lossy_codec(codec),
    };
}

static tl_code spell_codec(tl_arena *arena, const char *id, tl_json *options, bool sharded,
                           tl_json *codec, tl_error *err)
{
    tl_json_set_str(arena, options, "id", id);
    tl_json_set(arena, options, "checksum", NULL);
    tl_json_set(arena, codec, "compressor", id ? options : &tl_json_null);
    return TL_OK;
}

static bool same_encoding(const tl_description *a, const tl_description *b)
{
    return !tl_zarr_has_part(a->spec) &&
           tl_same_members(a->metadata, b->metadata, TL_NAMES("dtype", "order"));
}

/* The metadata has no place for units and names, so attributes stand for them. */
static void complete(const tl_design *g)
{
    const tl_original *source = &g->target->source;
    tl_json *attributes = g->target->attributes;
    if (g->schema->has_units && !tl_json_get(attributes, "dimension_units"))
        tl_json_set(g->arena, attributes, "dimension_units", tl_zarr_units(g->arena, g->schema));
    g->schema->has_units = false;
    memset(g->schema->units, 0, sizeof g->schema->units);

    const tl_json *labels = tl_design_labels(g), *names = source->names;
    const size_t count = tl_json_count(labels);
    if (count == (size_t)g->schema->rank && (count || source->is_variable)) names = labels;
    if (names)
        tl_json_set(g->arena, attributes, tl_zarr2.labels_attribute, names);
    else if (count)
        tl_warn(g->arena, g->target->warnings, "The names of the dimensions are lost");
    tl_design_inherit(g, "metadata", g->model,
                      TL_NAMES("dimension_separator", "order", g->keeps_codec ? "dtype" : NULL));
}

static void prepare_image(tl_destination *place, bool has_labels)
{
    tl_destination_prefer(place, "metadata", "dimension_separator", "/");
}

const tl_format_jobs tl_zarr2_jobs = {
    .format = &tl_zarr2,
    .title = "Zarr v2",
    .marking = TL_MARKED_BY_FILL,
    .codec_names = codec_names,
    .codec_members = TL_NAMES("compressor"),
    .summarize = summarize,
    .spell_codec = spell_codec,
    .other_version = &tl_zarr3,
    .same_encoding = same_encoding,
    .complete = complete,
    .spell_like = tl_zarr2_spell_like,
    .images = &(const tl_image_jobs){.name = "ome-0.4",
                                     .axes = "tczyx",
                                     .is_ome = true,
                                     .version = TL_OME_0_4,
                                     .suffixes = TL_NAMES(".ome.zarr/"),
                                     .prepare = prepare_image},
};
