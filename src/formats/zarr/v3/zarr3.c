/* Zarr version 3: `zarr.json`. */
#include "dtype/scalar.h"
#include "formats/zarr/consolidated.h"
#include "formats/zarr/conventions/ome.h"
#include "formats/zarr/zarr.h"

static const char *const members[] = {
    "zarr_format",          "node_type",  "shape",  "data_type",  "chunk_grid",
    "chunk_key_encoding",   "fill_value", "codecs", "attributes", "dimension_names",
    "storage_transformers", NULL};

/* The members, as far as they are given. */
typedef struct fields {
    int rank;
    int64_t shape[TL_MAX_RANK], chunk[TL_MAX_RANK];
    int64_t divisors[TL_MAX_RANK]; /* Of a rectilinear grid, whose largest chunk is `chunk`. */
    const tl_dtype *dtype;
    char *fill;
    bool rectilinear, v2_keys, slash;
    tl_json *normal;
} fields;

static tl_code check_extension(const tl_json *json, const char *option, tl_error *err)
{
    if (!tl_json_is(json, TL_JSON_OBJECT)) return TL_OK;
    TL_TRY(tl_json_check_members(json, TL_NAMES("name", "configuration", "must_understand"), err));
    const tl_json *options = tl_zarr3_options(json);
    return tl_json_given(options) ? tl_json_check_members(options, TL_NAMES(option), err) : TL_OK;
}

static const tl_json *extension(tl_arena *arena, const char *name, const char *option,
                                const tl_json *value)
{
    tl_json *options = tl_json_object(arena);
    tl_json_set(arena, options, option, value);
    return tl_zarr3_extension(arena, name, options);
}

static tl_code parse_grid(tl_arena *arena, const tl_json *json, bool stored, fields *f,
                          tl_error *err)
{
    f->rectilinear = tl_zarr3_is_rectilinear(json);
    if (f->rectilinear)
        return tl_zarr3_parse_rectilinear(json, &f->rank, f->chunk, f->divisors, err);
    if (!tl_streq(tl_json_str(tl_zarr3_name_of(json)), "regular"))
        return tl_invalid(err, "The chunk grid %s is not supported",
                          tl_json_show(tl_zarr3_name_of(json)).text);
    TL_TRY(check_extension(json, "chunk_shape", err));
    TL_TRY(tl_json_require(tl_zarr3_options(json), TL_NAMES("chunk_shape"), err));
    TL_TRY(
        tl_zarr_extents(tl_zarr3_options(json), "chunk_shape", !stored, &f->rank, f->chunk, err));
    /* zarr-python gives an empty dimension a chunk extent of 0. */
    for (int d = 0; d < f->rank; d++) {
        if (f->chunk[d] == 0 && f->shape[d] != 0)
            return tl_invalid(err, "\"chunk_shape\" has 0 for dimension %d", d);
        f->chunk[d] = tl_max(f->chunk[d], 1);
    }
    tl_json_set(arena, f->normal, "chunk_grid",
                extension(arena, "regular", "chunk_shape", tl_json_ints(arena, f->rank, f->chunk)));
    return TL_OK;
}

static tl_code parse_keys(tl_arena *arena, const tl_json *json, fields *f, tl_error *err)
{
    const char *name = tl_json_str(tl_zarr3_name_of(json));
    f->v2_keys = tl_streq(name, "v2");
    if (!f->v2_keys && !tl_streq(name, "default"))
        return tl_invalid(err, "The chunk key encoding %s is not supported",
                          tl_json_show(tl_zarr3_name_of(json)).text);
    int slash = !f->v2_keys;
    TL_TRY(check_extension(json, "separator", err));
    TL_TRY(tl_json_member_choice(tl_zarr3_options(json), "separator", TL_NAMES(".", "/"), &slash,
                                 err));
    f->slash = slash;
    const tl_json *unusual =
        f->slash == f->v2_keys ? tl_json_string(arena, slash ? "/" : ".") : NULL;
    tl_json_set(arena, f->normal, "chunk_key_encoding",
                extension(arena, name, "separator", unusual));
    return TL_OK;
}

static tl_code parse_names(const tl_json *json, fields *f, tl_error *err)
{
    TL_TRY(tl_json_need_rank(json, &f->rank, err));
    for (size_t d = 0; d < json->length; d++)
        if (tl_json_given(tl_json_at(json, d)) && !tl_json_str(tl_json_at(json, d)))
            return tl_json_expected(tl_json_at(json, d), "string or null", err);
    return TL_OK;
}

/* Early writers left the fill value null. */
static tl_code parse_fill(tl_arena *arena, const tl_json *json, bool stored, fields *f,
                          tl_error *err)
{
    if (!f->dtype) return TL_OK;
    const tl_json *type = tl_json_get(f->normal, "data_type");
    TL_TRY(tl_zarr3_fill_from_json(arena, type, f->dtype,
                                   !stored || tl_json_given(json) ? json : NULL, &f->fill, err));
    tl_json_set(arena, f->normal, "fill_value",
                tl_zarr3_fill_to_json(arena, type, f->dtype, f->fill));
    return TL_OK;
}

static tl_code parse_member(tl_arena *arena, const char *key, const tl_json *value, bool stored,
                            fields *f, tl_error *err)
{
    int64_t version;
    tl_json_set(arena, f->normal, key, value);
    if (tl_streq(key, "zarr_format")) return tl_json_need_int(value, 3, 3, &version, err);
    if (tl_streq(key, "node_type"))
        return tl_streq(tl_json_str(value), "array") ? TL_OK
                                                     : tl_json_expected(value, "\"array\"", err);
    if (tl_streq(key, "shape"))
        return tl_json_need_ints(value, 0, TL_INF - 1, &f->rank, f->shape, err);
    if (tl_streq(key, "chunk_grid")) return parse_grid(arena, value, stored, f, err);
    if (tl_streq(key, "chunk_key_encoding")) return parse_keys(arena, value, f, err);
    if (tl_streq(key, "fill_value")) return parse_fill(arena, value, stored, f, err);
    if (tl_streq(key, "data_type")) {
        TL_TRY(tl_zarr3_type_from_json(arena, value, &f->dtype, err));
        if (!tl_dtype_is_plain_bytes(f->dtype))
            tl_json_set(arena, f->normal, key, tl_zarr3_name_of(value));
        return TL_OK;
    }
    if (tl_streq(key, "codecs")) {
        TL_TRY(tl_zarr3_normalize_codecs(arena, value, stored, &value, err));
        tl_json_set(arena, f->normal, key, value);
        return TL_OK;
    }
    if (tl_streq(key, "dimension_names") && tl_json_given(value)) return parse_names(value, f, err);
    if (tl_streq(key, "attributes") && tl_json_given(value) && value->kind != TL_JSON_OBJECT)
        return tl_json_expected(value, "object", err);
    if (tl_streq(key, "storage_transformers") && tl_json_count(value))
        return tl_invalid(err, "The storage transformer %s is not supported",
                          tl_json_show(tl_zarr3_name_of(tl_json_at(value, 0))).text);
    if (!tl_json_count(value)) tl_json_set(arena, f->normal, key, NULL);
    return TL_OK;
}

/* An unknown object is an extension, which may change what the chunks mean unless it says
 * otherwise. Writers' private notes, and plain values, cannot. */
static tl_code check_unknown(tl_arena *arena, const tl_json *json, bool stored, fields *f,
                             tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(json); i++) {
        tl_guess guess = {.typed = tl_json_key(json, i)};
        const tl_json *value = tl_json_at(json, i), *must = tl_json_get(value, "must_understand");
        if (tl_name_index(members, guess.typed) >= 0) continue;
        if (tl_json_is_false(must)) {
            tl_json_append(arena, f->normal, json->items[i].key, value);
            continue;
        }
        if (stored && !must && (value->kind != TL_JSON_OBJECT || *guess.typed == '_')) continue;
        for (const char *const *key = members; *key; key++) tl_guess_offer(&guess, *key);
        return tl_invalid(
            err, "Unsupported metadata field \"%s\" is not marked {\"must_understand\": false}%s",
            guess.typed, tl_guess_hint(&guess).text);
    }
    return TL_OK;
}

static tl_code parse(tl_arena *arena, const tl_json *json, bool stored, fields *f, tl_error *err)
{
    *f = (fields){.rank = -1, .slash = true, .normal = tl_json_object(arena)};
    if (!json) return TL_OK;
    if (json->kind != TL_JSON_OBJECT) return tl_json_expected(json, "object", err);
    /* GDAL 3.10 leaves "codecs" out of an uncompressed array. */
    if (stored)
        TL_TRY(tl_json_require(json,
                               TL_NAMES("zarr_format", "node_type", "shape", "data_type",
                                        "chunk_grid", "chunk_key_encoding", "fill_value"),
                               err));
    else
        TL_TRY(tl_zarr3_expand_shorthand(arena, json, &json, err));
    for (const char *const *key = members; *key; key++)
        if (tl_json_get(json, *key))
            TL_TRY(tl_json_in(
                *key, parse_member(arena, *key, tl_json_get(json, *key), stored, f, err), err));
    return check_unknown(arena, json, stored, f, err);
}

static tl_code normalize_metadata(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                                  tl_error *err)
{
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    if (tl_json_count(f.normal)) tl_json_set_str(arena, f.normal, "node_type", "array");
    /* The shorthand stays, because it also stands for a default data type. */
    tl_json_set(arena, f.normal, "dimensions", tl_json_get(metadata, "dimensions"));
    *out = f.normal;
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    if (!tl_json_given(metadata)) metadata = NULL;
    TL_TRY(tl_json_in("metadata", normalize_metadata(arena, metadata, &metadata, err), err));
    tl_json_set(arena, spec, "metadata", tl_json_count(metadata) ? metadata : NULL);
    return tl_zarr_normalize_part(arena, spec, err);
}

static const tl_json *codec_spec(tl_arena *arena, const tl_json *codecs)
{
    tl_json *codec = tl_json_object(arena);
    tl_json_set(arena, codec, "codecs", codecs);
    tl_json_set_str(arena, codec, "driver", tl_zarr3.name);
    return codec;
}

static tl_code normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err)
{
    TL_TRY(tl_json_check_members(codec, TL_NAMES("driver", "codecs"), err));
    const tl_json *codecs = tl_json_get(codec, "codecs");
    if (codecs)
        TL_TRY(tl_json_in("codecs", tl_zarr3_normalize_codecs(arena, codecs, false, &codecs, err),
                          err));
    *out = codec_spec(arena, codecs);
    return TL_OK;
}

/* Attributes are anyone's, so units that do not parse are passed over. */
static tl_code constrain_units(tl_arena *arena, const fields *f, tl_schema *schema, tl_error *err)
{
    const tl_json *units = tl_json_get(tl_json_get(f->normal, "attributes"), "dimension_units");
    tl_schema found = tl_schema_empty();
    found.rank = schema->rank;
    if (!units || tl_schema_units_from_json(arena, &found, units, NULL)) return TL_OK;
    return tl_schema_set_units(schema, found.rank, found.units, err);
}

static tl_code constrain_by(tl_arena *arena, const void *parsed, tl_schema *schema, tl_error *err)
{
    const fields *f = parsed;
    TL_TRY(tl_schema_set_rank(schema, f->rank, err));
    TL_TRY(tl_schema_set_dtype(schema, f->dtype, err));
    TL_TRY(constrain_units(arena, f, schema, err));
    TL_TRY(tl_zarr_constrain_domain(schema, tl_json_get(f->normal, "shape") ? f->shape : NULL,
                                    tl_json_get(f->normal, "dimension_names"), err));
    TL_TRY(tl_schema_set_fill(schema,
                              f->fill ? tl_scalar_spell(arena, f->dtype, f->fill, TL_SPELL_PLAIN)
                                      : tl_json_get(f->normal, "fill_value"),
                              err));
    const tl_json *codecs;
    TL_TRY(tl_zarr3_merge_codecs(arena, tl_json_get(f->normal, "codecs"),
                                 tl_json_get(schema->codec, "codecs"), &codecs, err));
    schema->codec = codec_spec(arena, codecs);
    tl_layout layout = {.rank = schema->rank};
    bool sharded = false;
    if (layout.rank >= 0) TL_TRY(tl_zarr3_constrain_layout(codecs, &layout, &sharded, err));
    if (tl_json_get(f->normal, "chunk_grid") && !f->rectilinear) {
        layout.chunks[TL_WRITE_CHUNK].shape = tl_constraints_hard(f->rank, f->chunk);
        if (!sharded && tl_zarr3_parts_of(codecs).serializer)
            layout.chunks[TL_READ_CHUNK].shape = tl_constraints_hard(f->rank, f->chunk);
    }
    return tl_schema_set_layout(schema, &layout, err);
}

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    return tl_zarr_constrain_part(arena, spec, f.dtype, constrain_by, &f, schema, err);
}

/* Sets "data_type" and "fill_value". */
static tl_code choose_type(tl_arena *arena, const tl_schema *schema, fields *f, tl_error *err)
{
    const tl_json *type = tl_json_get(f->normal, "data_type");
    if (!(f->dtype = schema->dtype)) return tl_invalid(err, "dtype must be specified");
    if (!type) TL_TRY(tl_zarr3_type_to_json(arena, f->dtype, &type, err));
    if (!f->fill) TL_TRY(tl_schema_fill_create(arena, schema->fill, f->dtype, &f->fill, err));
    tl_json_set(arena, f->normal, "data_type", type);
    tl_json_set(arena, f->normal, "fill_value",
                tl_zarr3_fill_to_json(arena, type, f->dtype, f->fill));
    return TL_OK;
}

static tl_code create(tl_arena *arena, const tl_json *spec, const tl_schema *asked,
                      const tl_json **out, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    const bool shorthand = tl_json_get(metadata, "dimensions");
    tl_schema whole = *asked, *schema = &whole;
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    TL_TRY(
        tl_zarr_schema_of_whole(spec, f.dtype, tl_json_get(metadata, "fill_value"), schema, err));
    if (!schema->dtype && shorthand) schema->dtype = tl_dtype_find("float32");
    TL_TRY(choose_type(arena, schema, &f, err));
    tl_codec like = {.dtype = f.dtype, .fill = f.fill, .rank = schema->rank};
    int64_t shape[TL_MAX_RANK], read[TL_MAX_RANK];
    for (int d = 0; d < like.rank; d++) {
        shape[d] = schema->domain[d].upper;
        like.order[d] = d;
    }
    if (f.rectilinear)
        tl_zarr3_choose_in_rectilinear(schema, f.chunk, f.divisors, read, like.shape);
    else
        TL_TRY(tl_zarr3_choose_chunks(schema, shorthand, shape, read, like.shape, err));
    const tl_zarr3_constraints constraints = {
        .order = schema->layout.order.set ? schema->layout.order.integers : NULL,
        .read_chunk = read};
    const tl_codec *codec;
    const tl_json *codecs;
    const tl_json *given = tl_json_get(schema->codec, "codecs");
    if (!given && schema->wants_checksums)
        given = tl_zarr3_usual_codecs(arena, f.dtype, tl_product(like.rank, read, 1));
    TL_TRY(tl_zarr3_build_codecs(arena, given, &like, constraints, &codec, &codecs, err));

    tl_json *stored = f.normal;
    tl_json_set(arena, stored, "shape", tl_json_ints(arena, like.rank, shape));
    if (!f.rectilinear)
        tl_json_set(
            arena, stored, "chunk_grid",
            extension(arena, "regular", "chunk_shape", tl_json_ints(arena, like.rank, like.shape)));
    tl_json_set(arena, stored, "codecs", codecs);
    tl_zarr3_add_names_and_units(arena, schema, stored);
    tl_json_set_defaults(arena, stored,
                         tl_json_literal(arena, "{\"chunk_key_encoding\":{\"name\":\"default\"},"
                                                "\"node_type\":\"array\",\"zarr_format\":3}"));
    /* The order of a user's attributes is theirs. */
    const tl_json *attributes = tl_json_get(stored, "attributes");
    stored = tl_json_edit(arena, tl_json_copy(arena, stored, true));
    tl_json_set(arena, stored, "attributes", attributes);
    *out = stored;
    return TL_OK;
}

static const tl_format rectilinear_format;

static tl_code describe(tl_description *d, tl_error *err)
{
    tl_arena *arena = &d->arena;
    fields *f = tl_arena_zeroed(arena, sizeof *f);
    if (!f) return tl_no_memory(err);
    TL_TRY(parse(arena, d->stored, true, f, err));
    tl_codec like = {.dtype = f->dtype, .fill = f->fill, .rank = f->rank};
    for (int i = 0; i < f->rank; i++) {
        like.shape[i] = f->chunk[i];
        like.order[i] = i;
    }
    const tl_json *codecs = tl_json_get(f->normal, "codecs");
    const tl_zarr3_constraints constraints = {0};
    TL_TRY(tl_json_in(
        "codecs", tl_zarr3_build_codecs(arena, codecs, &like, constraints, &d->codec, &codecs, err),
        err));
    tl_json_set(arena, f->normal, "codecs", codecs);
    d->metadata = f->normal;
    /* GDAL, whose rasters have this attribute, keeps its "no data" in the fill value. */
    d->fill_is_marker = tl_json_get(tl_json_get(f->normal, "attributes"), "_CRS") &&
                        tl_json_given(tl_json_get(d->stored, "fill_value"));
    d->prefix = f->v2_keys ? "" : "c";
    d->separator = f->slash ? '/' : '.';
    tl_grid_regular(&d->grid, f->rank, f->chunk);
    if (f->rectilinear) {
        d->format = &rectilinear_format;
        TL_TRY(
            tl_json_in("chunk_grid", tl_zarr3_describe_rectilinear(d, f->shape, &like, err), err));
    }
    TL_TRY(constrain_by(arena, f, &d->schema, err));
    return tl_zarr_describe_part(d, err);
}

static tl_code match(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    /* One type may have several spellings, and its fill value follows the stored one. */
    const tl_json *type = tl_json_get(description->metadata, "data_type");
    const tl_dtype *asked = f.dtype;
    TL_TRY(tl_zarr3_type_from_json(arena, type, &f.dtype, err));
    if (!asked || asked == f.dtype) tl_json_set(arena, f.normal, "data_type", type);
    if (tl_json_get(f.normal, "fill_value"))
        TL_TRY(parse_fill(arena, tl_json_get(f.normal, "fill_value"), false, &f, err));
    TL_TRY(tl_zarr_match_members(arena, description, f.normal, TL_NAMES("codecs"), err));
    const tl_json *keys = tl_json_get(f.normal, "chunk_key_encoding");
    if (keys && f.slash != (description->separator == '/'))
        return tl_invalid(err, "Expected \"chunk_key_encoding\" of %s but the separator is '%c'",
                          tl_json_show(keys).text, description->separator);
    const tl_json *have = tl_json_get(description->metadata, "codecs"), *both;
    TL_TRY(tl_zarr3_merge_codecs(arena, have, tl_json_get(f.normal, "codecs"), &both, err));
    return tl_zarr3_merge_codecs(arena, have, tl_json_get(codec, "codecs"), &both, err);
}

static bool is_group(const tl_json *value)
{
    return tl_streq(tl_json_get_str(value, "node_type"), "group");
}

#define FORMAT(locate_function, ...)                                                               \
    {                                                                                              \
        .name = "zarr3",                                                                           \
        .scheme = "zarr3",                                                                         \
        .short_name = "zarr3",                                                                     \
        .suffixes = TL_NAMES(".zarr", ".ozx"),                                                     \
        .is_safe = true,                                                                           \
        .metadata_key = "zarr.json",                                                               \
        .members = TL_NAMES("metadata", "field", "open_as_void"),                                  \
        .changing = TL_NAMES("attributes", "dimension_names", __VA_ARGS__),                        \
        .group_key = "zarr.json",                                                                  \
        .consolidated_key = "zarr.json",                                                           \
        .consolidation = &tl_zarr_consolidation,                                                   \
        .group_metadata = "{\"attributes\":{},\"node_type\":\"group\",\"zarr_format\":3}",         \
        .attributes_member = "attributes",                                                         \
        .defaults = "{}",                                                                          \
        .normalize = normalize,                                                                    \
        .normalize_codec = normalize_codec,                                                        \
        .constrain = constrain,                                                                    \
        .create = create,                                                                          \
        .describe = describe,                                                                      \
        .match = match,                                                                            \
        .resize = tl_zarr3_resize,                                                                 \
        .follow_resize = tl_ome_follow_resize,                                                     \
        .is_group = is_group,                                                                      \
        .locate = (locate_function),                                                               \
        .cell_of = tl_zarr_cell_of,                                                                \
        .is_chunk_key = tl_zarr_is_chunk_key,                                                      \
    }

const tl_format tl_zarr3 = FORMAT(tl_zarr_locate, "shape");

/* Only descriptions have this one. A resize adds to their grid. */
static const tl_format rectilinear_format =
    FORMAT(tl_zarr3_locate_rectilinear, "shape", "chunk_grid");
