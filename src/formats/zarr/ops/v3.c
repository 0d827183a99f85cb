/* What jobs need to know of Zarr v3. */
#include <math.h>

#include "dtype/scalar.h"
#include "formats/zarr/ops/ome.h"
#include "formats/zarr/zarr.h"

static const tl_codec_name codec_names[] = {
    {.name = "zstd", .id = "zstd", .level = "level"},
    {.name = "gzip", .id = "gzip", .level = "level"},
    {.name = "blosc", .id = "blosc", .level = "clevel"},
    {.name = "lz4", .id = "numcodecs.lz4"},
    {.name = "bzip2", .id = "numcodecs.bz2", .level = "level"},
    {.name = "xz", .id = "numcodecs.lzma", .level = "preset"},
    {0},
};

static const char *const shuffles[] = {"noshuffle", "shuffle", "bitshuffle", NULL};

/* The codecs of the innermost chunks. */
static const tl_json *leaf_codecs(const tl_json *codec_spec)
{
    const tl_json *codecs = tl_json_get(codec_spec, "codecs");
    while (tl_zarr3_parts_of(codecs).sharded)
        codecs = tl_json_get(tl_zarr3_options(tl_zarr3_parts_of(codecs).serializer), "codecs");
    return codecs;
}

static tl_codec_summary summarize(tl_arena *arena, const tl_description *d)
{
    const tl_json *codecs = leaf_codecs(d->schema.codec);
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    const bool packs = tl_zarr3_compressor(tl_json_get_str(parts.serializer, "name"));
    const tl_json *first = packs ? parts.serializer : tl_json_at(codecs, parts.first_compressor);
    const bool only_checks = tl_zarr3_is_named(first, "crc32c");
    tl_json *options = tl_json_edit(arena, tl_zarr3_options(first));
    const char *shuffle = tl_json_get_str(options, "shuffle"),
               *endian = tl_json_get_str(tl_zarr3_options(parts.serializer), "endian");
    if (shuffle)
        tl_json_set(arena, options, "shuffle",
                    tl_json_int(arena, tl_name_index(shuffles, shuffle)));
    return (tl_codec_summary){
        .id = only_checks ? NULL : tl_json_get_str(first, "name"),
        .options = options,
        .is_plain = !d->codec->inner && parts.first_compressor == 1 && tl_json_count(codecs) <= 2 &&
                    tl_zarr3_is_named(parts.serializer, "bytes") && !only_checks &&
                    !tl_streq(endian, "big") && !tl_zarr_has_part(d->spec),
        .has_checksum = tl_zarr3_is_named(tl_json_at(codecs, tl_json_count(codecs) - 1), "crc32c"),
        .lossy = tl_zarr_lossy_codec(d->schema.codec),
    };
}

static tl_json *list_of(tl_arena *arena, const char *name, const tl_json *options)
{
    tl_json *list = tl_json_array(arena);
    if (name) tl_json_push(arena, list, tl_zarr3_extension(arena, name, options));
    return list;
}

static void set_codecs(tl_arena *arena, const tl_json *codecs, bool sharded, tl_json *codec)
{
    tl_json *inner = sharded ? tl_json_object(arena) : codec;
    tl_json_set(arena, inner, "codecs", codecs);
    if (sharded) tl_json_set(arena, codec, "codecs", list_of(arena, "sharding_indexed", inner));
}

static tl_code spell_codec(tl_arena *arena, const char *id, tl_json *options, bool sharded,
                           tl_json *codec, tl_error *err)
{
    int64_t shuffle;
    if (tl_json_to_int(tl_json_get(options, "shuffle"), &shuffle))
        tl_json_set_str(arena, options, "shuffle", shuffles[shuffle]);
    set_codecs(arena, list_of(arena, id, options), sharded, codec);
    return TL_OK;
}

static bool is_raster(const tl_json *attributes)
{
    return tl_json_get(attributes, "_CRS") || tl_json_get(attributes, "spatial:transform");
}

/* GDAL 3.12 has no crc32c. */
static void spell_usual_codec(tl_arena *arena, const tl_new_chunks *chunks,
                              const tl_json *attributes, tl_json *codec)
{
    set_codecs(arena,
               is_raster(attributes)
                   ? tl_zarr3_checked_zstd(arena)
                   : tl_zarr3_usual_codecs(arena, chunks->dtype, chunks->elements),
               chunks->are_sharded, codec);
}

static bool same_encoding(const tl_description *a, const tl_description *b)
{
    return !tl_zarr_has_part(a->spec);
}

/* Every array has a fill value, which GDAL takes for "no data" even if the original had none. */
static void choose_raster_fill(const tl_design *g)
{
    const tl_target *t = g->target;
    const tl_json *old = t->source.stored ? t->source.stored->stored : NULL;
    if ((g->schema->fill && !tl_json_is(tl_json_get(old, "fill_value"), TL_JSON_NULL)) ||
        !is_raster(t->attributes))
        return;
    const tl_dtype *dtype = g->schema->dtype;
    char *nan;
    if (dtype->kind == TL_KIND_FLOAT &&
        !tl_scalar_create(g->arena, dtype, tl_json_double(g->arena, NAN), TL_SPELL_PLAIN, &nan,
                          NULL))
        g->schema->fill = tl_scalar_spell(g->arena, dtype, nan, TL_SPELL_PLAIN);
    else
        tl_warn(g->arena, t->warnings, "Zarr v3 needs a fill value, which GDAL takes for no data");
}

static void complete(const tl_design *g)
{
    const tl_target *t = g->target;
    tl_json *from = tl_json_object(g->arena);
    choose_raster_fill(g);
    if (tl_json_count(t->attributes)) tl_json_set(g->arena, from, "attributes", t->attributes);
    if (tl_json_count(t->source.names))
        tl_json_set(g->arena, from, "dimension_names", t->source.names);
    tl_design_inherit(g, "metadata", from, TL_NAMES("attributes", "dimension_names"));
    tl_design_inherit(g, "metadata", g->model, TL_NAMES("chunk_key_encoding"));
}

extern const struct tl_virtual_format tl_zarr3_virtual_format;

const tl_format_jobs tl_zarr3_jobs = {
    .format = &tl_zarr3,
    .title = "Zarr v3",
    .has_shards = true,
    .marking = TL_MARKED_IN_BASE64,
    .codec_names = codec_names,
    .codec_members = TL_NAMES("codecs"),
    .summarize = summarize,
    .spell_codec = spell_codec,
    .other_version = &tl_zarr2,
    .spell_usual_codec = spell_usual_codec,
    .same_encoding = same_encoding,
    .names_member = "dimension_names",
    .complete = complete,
    .temporary_spec =
        "{\"driver\":\"zarr3\",\"metadata\":{\"chunk_key_encoding\":{\"name\":\"v2\"},\"codecs\":[{"
        "\"name\":\"blosc\",\"configuration\":{\"cname\":\"lz4\",\"clevel\":1}},\"crc32c\"]}}",
    .virtual_format = &tl_zarr3_virtual_format,
    .images =
        &(const tl_image_jobs){.name = "ome-0.5",
                               .axes = "tczyx",
                               .is_ome = true,
                               .version = TL_OME_0_5,
                               .suffixes = TL_NAMES(".ome.zarr/", ".ozx"),
                               .archive_comment = "{\"ome\":{\"version\":\"0.5\",\"zipFile\":{"
                                                  "\"centralDirectory\":{\"jsonFirst\":true}}}}"},
};
