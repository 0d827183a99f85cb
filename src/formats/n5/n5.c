/* N5: `attributes.json`. */
#include <math.h>

#include "codec/headed.h"
#include "formats/n5/lz4_stream.h"
#include "formats/n5/n5.h"
#include "formats/zarr/zarr.h"

static const struct compression {
    const char *type;
    const tl_compressor_ops *ops;
    const char *defaults; /* JSON. */
    const char *const *options;
    const char *level; /* The option that the compressor knows as "level". */
} compressions[] = {
    {"raw", NULL, "{}", TL_NAMES("type")},
    {"blosc", &tl_blosc, "{\"blocksize\":0,\"clevel\":5,\"cname\":\"lz4\",\"shuffle\":1}",
     TL_NAMES("type", "blocksize", "clevel", "cname", "shuffle")},
    {"bzip2", &tl_bzip2, "{\"blockSize\":9}", TL_NAMES("type", "blockSize"), "blockSize"},
    {"gzip", &tl_gzip, "{\"level\":-1,\"useZlib\":false}", TL_NAMES("type", "level", "useZlib")},
    {"lz4", &tl_lz4_stream, "{\"blockSize\":65536}", TL_NAMES("type", "blockSize")},
    {"xz", &tl_xz, "{\"preset\":6}", TL_NAMES("type", "preset")},
    {"zstd", &tl_zstd, "{\"level\":0}", TL_NAMES("type", "level")},
};

static const char *const data_types[] = {"uint8", "uint16", "uint32",  "uint64",  "int8", "int16",
                                         "int32", "int64",  "float32", "float64", NULL};

/* The members, as far as they are given. */
typedef struct fields {
    int rank;
    int64_t shape[TL_MAX_RANK], block[TL_MAX_RANK];
    const tl_dtype *dtype;
    tl_pipeline pipeline;
    tl_json *normal;
} fields;

static tl_code add_stage(const struct compression *c, const tl_json *options, fields *f,
                         tl_error *err)
{
    bool zlib = false;
    TL_TRY(tl_json_member_bool(options, "useZlib", &zlib, err));
    const tl_json key = {.kind = TL_JSON_STRING, .length = strlen("level"), .text = "level"};
    tl_json_item level = {.key = &key, .value = c->level ? tl_json_get(options, c->level) : NULL};
    const tl_json renamed = {.kind = TL_JSON_OBJECT, .length = 1, .items = &level};
    return tl_pipeline_add(&f->pipeline, zlib ? &tl_zlib : c->ops, level.value ? &renamed : options,
                           f->dtype ? f->dtype->size : 1, err);
}

static bool compression_accepts(const void *compression, const tl_json *options)
{
    return !add_stage(compression, options, &(fields){0}, NULL);
}

static tl_code parse_compression(tl_arena *arena, const tl_json *json, bool stored, fields *f,
                                 tl_error *err)
{
    tl_guess guess = {.typed = tl_json_get_str(json, "type")};
    if (!guess.typed) return tl_json_expected(json, "an object with a \"type\"", err);
    for (const struct compression *c = compressions; c < compressions + TL_COUNT(compressions);
         c++) {
        tl_guess_offer(&guess, c->type);
        if (!tl_streq(c->type, guess.typed)) continue;
        if (!stored) TL_TRY(tl_json_check_members(json, c->options, err));
        tl_json *options = tl_json_object(arena);
        for (const char *const *key = c->options; *key; key++) {
            const tl_json *value = tl_json_get(json, *key);
            tl_json_set(arena, options, *key, tl_json_given(value) ? value : NULL);
        }
        if (stored && c->ops)
            tl_options_tolerate(arena, options,
                                (tl_options_check){.accepts = compression_accepts, .arg = c});
        tl_json_set_defaults(arena, options, tl_json_literal(arena, c->defaults));
        tl_json_set(arena, f->normal, "compression", options);
        return c->ops ? add_stage(c, options, f, err) : TL_OK;
    }
    return tl_invalid(err, "The compression \"%s\" is not supported%s", guess.typed,
                      tl_guess_hint(&guess).text);
}

static tl_code check_per_dimension(const tl_json *list, bool numbers, int *rank, tl_error *err)
{
    TL_TRY(tl_json_need_rank(list, rank, err));
    for (size_t d = 0; d < list->length; d++) {
        const tl_json *entry = tl_json_at(list, d);
        double number;
        if (numbers ? !tl_json_to_double(entry, &number) || !isfinite(number) : !tl_json_str(entry))
            return tl_json_expected(entry, numbers ? "number" : "string", err);
    }
    return TL_OK;
}

/* These members are only a convention, and other programs put other things in them. */
static tl_code parse_axes(tl_arena *arena, bool stored, fields *f, tl_error *err)
{
    for (const char *const *key = TL_NAMES("axes", "units", "resolution"); *key; key++) {
        const tl_json *list = tl_json_get(f->normal, *key);
        if (!list) continue;
        const tl_code rc = check_per_dimension(list, tl_streq(*key, "resolution"), &f->rank, err);
        if (!stored) TL_TRY(tl_json_in(*key, rc, err));
        if (rc) tl_json_set(arena, f->normal, *key, NULL);
    }
    return TL_OK;
}

static tl_code parse(tl_arena *arena, const tl_json *json, bool stored, fields *f, tl_error *err)
{
    *f = (fields){.rank = -1};
    if (json)
        TL_TRY(tl_json_require(json,
                               stored ? TL_NAMES("dimensions", "blockSize", "dataType")
                                      : (const char *const[]){NULL},
                               err));
    f->normal = tl_json_edit(arena, json);
    TL_TRY(tl_zarr_extents(json, "dimensions", 0, &f->rank, f->shape, err));
    TL_TRY(tl_zarr_extents(json, "blockSize", 1, &f->rank, f->block, err));
    TL_TRY(parse_axes(arena, stored, f, err));
    int type = -1;
    TL_TRY(tl_json_member_choice(json, "dataType", data_types, &type, err));
    if (type >= 0) f->dtype = tl_dtype_find(data_types[type]);
    const tl_json *compression = tl_json_get(json, "compression"),
                  *old_name = tl_json_get(json, "compressionType");
    if (!compression && old_name) {
        tl_json *named = tl_json_object(arena);
        tl_json_set(arena, named, "type", old_name);
        compression = named;
    }
    tl_json_set(arena, f->normal, "compressionType", NULL);
    if (!compression && !stored) return TL_OK;
    return tl_json_in("compression", parse_compression(arena, compression, stored, f, err), err);
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    fields f;
    TL_TRY(tl_json_in(
        "metadata", parse(arena, tl_json_given(metadata) ? metadata : NULL, false, &f, err), err));
    tl_json_set(arena, spec, "metadata", tl_json_count(f.normal) ? f.normal : NULL);
    return TL_OK;
}

static const tl_json *codec_spec(tl_arena *arena, const fields *f)
{
    tl_json *codec = tl_json_object(arena);
    tl_json_set(arena, codec, "compression", tl_json_get(f->normal, "compression"));
    tl_json_set_str(arena, codec, "driver", tl_n5.name);
    return codec;
}

static tl_code normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err)
{
    fields f;
    TL_TRY(tl_json_check_members(codec, TL_NAMES("driver", "compression"), err));
    TL_TRY(parse(arena, codec, false, &f, err));
    *out = codec_spec(arena, &f);
    return TL_OK;
}

static tl_code constrain_units(const fields *f, tl_schema *schema, tl_error *err)
{
    const tl_json *names = tl_json_get(f->normal, "units"),
                  *sizes = tl_json_get(f->normal, "resolution");
    if (!names) return TL_OK;
    tl_unit units[TL_MAX_RANK];
    for (int d = 0; d < f->rank; d++) {
        units[d] = (tl_unit){.multiplier = 1, .base = tl_json_str(tl_json_at(names, (size_t)d))};
        if (sizes)
            tl_json_to_double(tl_json_at(sizes, (size_t)d), &units[d].multiplier);
        else if (schema->units[d].base)
            units[d].multiplier = schema->units[d].multiplier;
    }
    return tl_schema_set_units(schema, f->rank, units, err);
}

static tl_code constrain_by(tl_arena *arena, const fields *f, tl_schema *schema, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, f->rank, err));
    TL_TRY(tl_schema_set_dtype(schema, f->dtype, err));
    TL_TRY(tl_zarr_constrain_domain(schema, tl_json_get(f->normal, "dimensions") ? f->shape : NULL,
                                    tl_json_get(f->normal, "axes"), err));
    tl_layout layout = {.rank = schema->rank};
    if (layout.rank >= 0) layout.order = tl_constraints_hard(layout.rank, NULL);
    for (int d = 0; d < layout.rank; d++) layout.order.integers[d] = layout.rank - 1 - d;
    if (tl_json_get(f->normal, "blockSize"))
        layout.chunks[TL_WRITE_CHUNK].shape = layout.chunks[TL_READ_CHUNK].shape =
            tl_constraints_hard(f->rank, f->block);
    TL_TRY(tl_schema_set_layout(schema, &layout, err));
    TL_TRY(constrain_units(f, schema, err));
    return tl_schema_set_codec(arena, schema, codec_spec(arena, f), err);
}

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    fields f;
    TL_TRY(parse(arena, tl_json_get(spec, "metadata"), false, &f, err));
    return constrain_by(arena, &f, schema, err);
}

static void choose_axes(tl_arena *arena, const tl_schema *schema, tl_json *chosen)
{
    tl_json *axes = tl_json_array(arena), *units = tl_json_array(arena),
            *sizes = tl_json_array(arena);
    bool labelled = false, measured = false;
    for (int d = 0; d < schema->rank; d++) {
        const tl_unit unit =
            schema->units[d].base ? schema->units[d] : (tl_unit){.multiplier = 1, .base = ""};
        labelled |= *schema->domain[d].label != '\0';
        measured |= schema->units[d].base != NULL;
        tl_json_push(arena, axes, tl_json_string(arena, schema->domain[d].label));
        tl_json_push(arena, units, tl_json_string(arena, unit.base));
        tl_json_push(arena, sizes, tl_json_double(arena, unit.multiplier));
    }
    tl_json_set(arena, chosen, "axes", labelled ? axes : NULL);
    tl_json_set(arena, chosen, "units", measured ? units : NULL);
    tl_json_set(arena, chosen, "resolution", measured ? sizes : NULL);
}

static tl_code create(tl_arena *arena, const tl_json *spec, const tl_schema *schema,
                      const tl_json **out, tl_error *err)
{
    if (!schema->dtype) return tl_invalid(err, "dtype must be specified");
    if (tl_name_index(data_types, schema->dtype->name) < 0)
        return tl_invalid(err, "Data type not supported by N5: %s", schema->dtype->name);
    const int rank = schema->rank;
    int64_t shape[TL_MAX_RANK], block[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) shape[d] = schema->domain[d].upper;
    TL_TRY(tl_layout_choose(&schema->layout, rank, shape, block, err));
    const tl_json *compression = tl_json_get(schema->codec, "compression");
    if (!compression)
        compression =
            tl_json_literal(arena, schema->dtype->size == 1 ? "{\"type\":\"blosc\",\"shuffle\":2}"
                                                            : "{\"type\":\"blosc\"}");
    tl_json *stored = tl_json_edit(arena, tl_json_get(spec, "metadata")),
            *chosen = tl_json_object(arena);
    tl_json_set(arena, chosen, "dimensions", tl_json_ints(arena, rank, shape));
    tl_json_set(arena, chosen, "blockSize", tl_json_ints(arena, rank, block));
    tl_json_set_str(arena, chosen, "dataType", schema->dtype->name);
    tl_json_set(arena, chosen, "compression", compression);
    choose_axes(arena, schema, chosen);
    tl_json_set_defaults(arena, stored, chosen);
    fields f;
    TL_TRY(parse(arena, stored, false, &f, err));
    *out = tl_json_copy(arena, f.normal, true);
    return TL_OK;
}

static tl_code describe(tl_description *d, tl_error *err)
{
    static const char zero[TL_MAX_SCALAR];
    fields f;
    TL_TRY(tl_arena_check(&d->arena, parse(&d->arena, d->stored, true, &f, err), err));
    TL_TRY(constrain_by(&d->arena, &f, &d->schema, err));
    d->metadata = f.normal;
    d->prefix = "";
    d->separator = '/';
    tl_grid_regular(&d->grid, f.rank, f.block);
    tl_codec like = {.dtype = f.dtype, .fill = zero, .rank = f.rank};
    memcpy(like.shape, f.block, sizeof like.shape);
    for (int i = 0; i < f.rank; i++) like.order[i] = f.rank - 1 - i;
    return tl_headed_codec(&d->arena, &like, &f.pipeline, &d->codec, err);
}

static tl_code match(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err)
{
    TL_TRY(tl_zarr_match_members(arena, description, tl_json_get(spec, "metadata"),
                                 (const char *const[]){NULL}, err));
    return tl_zarr_match_members(arena, description, codec, TL_NAMES("driver"), err);
}

static const tl_json *resize(tl_arena *arena, const tl_json *stored, int rank, const int64_t *shape)
{
    tl_json *resized = tl_json_edit(arena, stored);
    tl_json_set(arena, resized, "dimensions", tl_json_ints(arena, rank, shape));
    return resized;
}

/* Groups may have attributes of any name, so it takes two to make an array. */
static bool is_group(const tl_json *value)
{
    return tl_json_is(value, TL_JSON_OBJECT) &&
           !(tl_json_get(value, "dimensions") && tl_json_get(value, "dataType"));
}

static bool is_chunk_key(const char *key)
{
    return !key[strspn(key, "0123456789/")] && tl_zarr_is_chunk_key(key);
}

const tl_format tl_n5 = {
    .name = "n5",
    .scheme = "n5",
    .short_name = "n5",
    .suffixes = TL_NAMES(".n5"),
    .is_safe = true,
    .metadata_key = "attributes.json",
    .members = TL_NAMES("metadata"),
    .defaults = "{}",
    .changing = TL_NAMES("dimensions", "n5"),
    .group_key = "attributes.json",
    .implicit_groups = true,
    .group_metadata = "{\"n5\":\"2.0.0\"}",
    .reserved =
        TL_NAMES("dimensions", "blockSize", "dataType", "compression", "compressionType", "n5"),
    .is_group = is_group,
    .fills_with_zero = true,
    .normalize = normalize,
    .normalize_codec = normalize_codec,
    .constrain = constrain,
    .create = create,
    .describe = describe,
    .match = match,
    .resize = resize,
    .locate = tl_zarr_locate,
    .cell_of = tl_zarr_cell_of,
    .is_chunk_key = is_chunk_key,
};
