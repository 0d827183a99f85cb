/* What jobs need to know of N5. */
#include "formats/n5/n5.h"
#include "ops/target/target.h"

extern const tl_image_jobs tl_n5_images;

static const tl_codec_name codec_names[] = {
    {.name = "zstd", .id = "zstd", .level = "level"},
    {.name = "gzip", .id = "gzip", .level = "level"},
    {.name = "blosc", .id = "blosc", .level = "clevel"},
    {.name = "lz4", .id = "lz4"},
    {.name = "bzip2", .id = "bzip2", .level = "blockSize"},
    {.name = "xz", .id = "xz", .level = "preset"},
    {0},
};

static tl_codec_summary summarize(tl_arena *arena, const tl_description *d)
{
    const tl_json *options = tl_json_get(d->schema.codec, "compression");
    const char *type = tl_json_get_str(options, "type");
    return (tl_codec_summary){.id = tl_streq(type, "raw") ? NULL : type, .options = options};
}

static tl_code spell_codec(tl_arena *arena, const char *id, tl_json *options, bool sharded,
                           tl_json *codec, tl_error *err)
{
    tl_json_set_str(arena, options, "type", id ? id : "raw");
    tl_json_set(arena, options, "checksum", NULL);
    tl_json_set(arena, codec, "compression", options);
    return TL_OK;
}

static void complete(const tl_design *g)
{
    if (tl_json_count(g->target->source.names) && !tl_json_count(tl_design_labels(g)))
        tl_warn(g->arena, g->target->warnings, "The names of the dimensions are lost");
}

const tl_format_jobs tl_n5_jobs = {
    .format = &tl_n5,
    .title = "N5",
    .codec_names = codec_names,
    .codec_members = TL_NAMES("compression"),
    .summarize = summarize,
    .spell_codec = spell_codec,
    .label_attributes = TL_NAMES("axes"),
    .unit_attributes = TL_NAMES("units", "resolution"),
    .images = &tl_n5_images,
    .complete = complete,
};
