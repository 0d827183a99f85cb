/* Lists of Zarr v3 codecs as JSON: checking them, and what they say about the layout. */
#include "formats/zarr/zarr.h"

enum { MAX_NESTING = 8 };

static const tl_zarr_compressor compressors[] = {
    {"blosc", &tl_blosc, "{\"blocksize\":0,\"clevel\":5,\"cname\":\"lz4\"}",
     TL_NAMES("blocksize", "clevel", "cname", "shuffle", "typesize")},
    {"crc32c", &tl_crc32c, "{}", (const char *const[]){NULL}},
    {"gzip", &tl_gzip, "{\"level\":6}", TL_NAMES("level")},
    {"zstd", &tl_zstd, "{\"checksum\":false,\"level\":3}", TL_NAMES("checksum", "level")},
    {"bitround", NULL, "{}", TL_NAMES("keepbits"), TL_ON_ELEMENTS, &tl_bitround},
    {"cast_value", NULL, "{}", TL_NAMES("data_type", "out_of_range", "rounding", "scalar_map"),
     TL_ON_ELEMENTS, &tl_cast_value, NULL, "data_type"},
    {"scale_offset", NULL, "{}", TL_NAMES("offset", "scale"), TL_ON_ELEMENTS, &tl_scale_offset},
    {"packbits", NULL, "{}", TL_NAMES("first_bit", "last_bit", "padding_encoding"), TL_TO_BYTES,
     .make = tl_make_packed_bits},
#ifdef TL_WITH_ZFP
    {"zfp", NULL, "{}",
     TL_NAMES("maxbits", "maxprec", "minbits", "minexp", "mode", "precision", "rate", "tolerance"),
     TL_TO_BYTES, .make = tl_make_zfp},
#endif
    /* chain.c builds these itself. */
    {"conditional", NULL, "{}", TL_NAMES("codecs", "header_bits"), TL_ON_BYTES},
    {"n5_default", NULL, "{}", TL_NAMES("codecs"), TL_TO_BYTES},
    {"reshape", NULL, "{}", TL_NAMES("shape"), TL_ON_SEQUENCE},
    {NULL},
};

static const char NUMCODECS[] = "numcodecs.";

const tl_zarr_compressor *tl_zarr3_compressor(const char *name)
{
    return name && tl_starts_with(name, NUMCODECS)
               ? tl_zarr_find_codec(tl_numcodecs, name + strlen(NUMCODECS))
               : tl_zarr_find_codec(compressors, name);
}

const tl_json *tl_zarr3_extension(tl_arena *arena, const char *name, const tl_json *configuration)
{
    tl_json *codec = tl_json_object(arena);
    if (tl_json_count(configuration) || (name && tl_starts_with(name, NUMCODECS)))
        tl_json_set(arena, codec, "configuration", configuration);
    tl_json_set_str(arena, codec, "name", name);
    return codec;
}

tl_zarr3_parts tl_zarr3_parts_of(const tl_json *codecs)
{
    tl_zarr3_parts parts = {0};
    const tl_json *next;
    bool reshaped = false, to_bytes = false;
    while ((next = tl_json_at(codecs, parts.transposes + parts.filters))) {
        const tl_zarr_compressor *c = tl_zarr3_compressor(tl_json_get_str(next, "name"));
        to_bytes = c && c->role == TL_TO_BYTES;
        if (c ? c->role == TL_ON_BYTES || to_bytes : !tl_zarr3_is_named(next, "transpose")) break;
        reshaped |= tl_zarr3_is_named(next, "reshape");
        ++*(c || reshaped ? &parts.filters : &parts.transposes);
    }
    parts.sharded = tl_zarr3_is_named(next, "sharding_indexed");
    if (parts.sharded || to_bytes || tl_zarr3_is_named(next, "bytes") ||
        tl_zarr_vlen_type(tl_json_get_str(next, "name")))
        parts.serializer = next;
    parts.first_compressor = parts.transposes + parts.filters + (parts.serializer != NULL);
    return parts;
}

/* Takes "zstd", {"name": "zstd", "configuration": {...}}, and numcodecs' {"id": "zstd", ...}. */
static tl_code take_apart(tl_arena *arena, const tl_json *codec, const char **name,
                          tl_json **options, tl_error *err)
{
    const tl_json *given = tl_zarr3_options(codec);
    *name = tl_json_str(codec);
    if (!*name && !tl_json_get(codec, "name") && (*name = tl_json_get_str(codec, "id"))) {
        given = codec;
    } else if (!*name) {
        TL_TRY(tl_json_check_members(codec, TL_NAMES("name", "configuration", "must_understand"),
                                     err));
        TL_TRY(tl_json_require(codec, TL_NAMES("name"), err));
        TL_TRY(tl_json_member_str(codec, "name", name, err));
    }
    if (tl_json_given(given) && given->kind != TL_JSON_OBJECT)
        return tl_json_in("configuration", tl_json_expected(given, "object", err), err);
    *options = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(given); i++)
        if (tl_json_given(tl_json_at(given, i)))
            tl_json_append(arena, *options, given->items[i].key, tl_json_at(given, i));
    if (given == codec || tl_starts_with(*name, NUMCODECS))
        tl_json_set(arena, *options, "id", NULL);
    return TL_OK;
}

static tl_code normalize_compressor(tl_arena *arena, const tl_zarr_compressor *c, tl_json *options,
                                    bool stored, tl_error *err)
{
    if (!c->options) return TL_OK;
    /* A filter is checked once its type is known. Any of its options may change what it gives. */
    if (!c->ops || c->ops == &tl_packbits) return tl_json_check_members(options, c->options, err);
    for (size_t i = tl_json_count(options); stored && i-- > 0;) {
        if (tl_name_index(c->options, tl_json_key(options, i)) >= 0) continue;
        const size_t count = options->length;
        tl_json_set(arena, options, tl_json_key(options, i), NULL);
        if (options->length == count) break; /* Its name has a zero, and is refused next. */
    }
    TL_TRY(tl_json_check_members(options, c->options, err));
    if (stored) tl_compressor_tolerate(arena, c->ops, options);
    TL_TRY(tl_pipeline_add(&(tl_pipeline){0}, c->ops, options, 1, err));
    static const char *const shuffles[] = {NULL, "noshuffle", "shuffle", "bitshuffle"};
    int64_t shuffle;
    if (c == tl_zarr3_compressor("blosc") &&
        tl_json_to_int(tl_json_get(options, "shuffle"), &shuffle))
        tl_json_set_str(arena, options, "shuffle", shuffles[shuffle + 1]);
    return TL_OK;
}

static tl_code normalize_list(tl_arena *arena, const tl_json *codecs, bool stored, int depth,
                              const tl_json **out, tl_error *err);

static tl_code normalize_shard(tl_arena *arena, tl_json *options, bool stored, int depth,
                               tl_error *err)
{
    int rank = -1, location;
    int64_t shape[TL_MAX_RANK];
    if (depth == MAX_NESTING)
        return tl_invalid(err, "Shards are nested deeper than the limit of %d", MAX_NESTING);
    TL_TRY(tl_json_check_members(
        options, TL_NAMES("chunk_shape", "codecs", "index_codecs", "index_location"), err));
    if (stored)
        TL_TRY(tl_json_require(options, TL_NAMES("chunk_shape", "codecs", "index_codecs"), err));
    TL_TRY(tl_zarr_extents(options, "chunk_shape", 1, &rank, shape, err));
    TL_TRY(
        tl_json_member_choice(options, "index_location", TL_NAMES("start", "end"), &location, err));
    for (const char *const *key = TL_NAMES("codecs", "index_codecs"); *key; key++) {
        const tl_json *list = tl_json_get(options, *key);
        if (list)
            TL_TRY(
                tl_json_in(*key, normalize_list(arena, list, stored, depth + 1, &list, err), err));
        tl_json_set(arena, options, *key, list);
    }
    return TL_OK;
}

/* For a codec that holds a list of others. */
static tl_code normalize_inner(tl_arena *arena, tl_json *options, bool stored, int depth,
                               tl_error *err)
{
    const tl_json *list = tl_json_get(options, "codecs");
    if (depth == MAX_NESTING)
        return tl_invalid(err, "Codecs are nested deeper than the limit of %d", MAX_NESTING);
    TL_TRY(tl_json_require(options, TL_NAMES("codecs"), err));
    TL_TRY(tl_json_in("codecs", normalize_list(arena, list, stored, depth + 1, &list, err), err));
    tl_json_set(arena, options, "codecs", list);
    return TL_OK;
}

static tl_code normalize_options(tl_arena *arena, const char *name, tl_json *options, bool stored,
                                 int depth, tl_error *err)
{
    int choice;
    if (tl_streq(name, "conditional") || tl_streq(name, "n5_default"))
        TL_TRY(normalize_inner(arena, options, stored, depth, err));
    if (tl_zarr3_compressor(name))
        return normalize_compressor(arena, tl_zarr3_compressor(name), options, stored, err);
    if (tl_streq(name, "sharding_indexed"))
        return normalize_shard(arena, options, stored, depth, err);
    if (tl_zarr_vlen_type(name))
        return tl_json_check_members(options, (const char *const[]){NULL}, err);
    if (tl_streq(name, "bytes")) {
        TL_TRY(tl_json_check_members(options, TL_NAMES("endian"), err));
        return tl_json_member_choice(options, "endian", TL_NAMES("little", "big"), &choice, err);
    }
    if (tl_streq(name, "transpose")) {
        TL_TRY(tl_json_check_members(options, TL_NAMES("order"), err));
        TL_TRY(tl_json_require(options, TL_NAMES("order"), err));
        if (tl_json_is(tl_json_get(options, "order"), TL_JSON_ARRAY)) return TL_OK;
        return tl_json_member_choice(options, "order", TL_NAMES("C", "F"), &choice, err);
    }
    tl_guess guess = {.typed = name};
    for (const char *const *known =
             TL_NAMES("bytes", "transpose", "sharding_indexed", "vlen-bytes", "vlen-utf8");
         *known; known++)
        tl_guess_offer(&guess, *known);
    for (const tl_zarr_compressor *c = compressors; c->name; c++) tl_guess_offer(&guess, c->name);
    for (const tl_zarr_compressor *c = tl_numcodecs; c->name; c++)
        tl_guess_offer(&guess, tl_arena_printf(arena, "%s%s", NUMCODECS, c->name));
    return tl_invalid(err, "This codec is not supported%s", tl_guess_hint(&guess).text);
}

static tl_code normalize_list(tl_arena *arena, const tl_json *codecs, bool stored, int depth,
                              const tl_json **out, tl_error *err)
{
    if (!tl_json_is(codecs, TL_JSON_ARRAY))
        return tl_json_expected(codecs, "a list of codecs", err);
    tl_json *list = tl_json_array(arena);
    for (size_t i = 0; i < codecs->length; i++) {
        const char *name;
        tl_json *options;
        TL_TRY(take_apart(arena, tl_json_at(codecs, i), &name, &options, err));
        /* A caller may leave the prefix out. In a file such a name may mean another codec. */
        const bool by_id = tl_streq(tl_json_get_str(tl_json_at(codecs, i), "id"), "packbits");
        if (!stored && (by_id || !tl_zarr3_compressor(name)) &&
            tl_zarr_find_codec(tl_numcodecs, name))
            name = tl_arena_printf(arena, "%s%s", NUMCODECS, name);
        /* The name in drafts of the format, which GDAL 3.8 stored. */
        if (stored && tl_streq(name, "endian")) name = "bytes";
        tl_code rc = normalize_options(arena, name, options, stored, depth, err);
        if (rc) return tl_wrap(err, rc, "In codec \"%s\"", name);
        tl_json_push(arena, list, tl_zarr3_extension(arena, name, options));
    }
    const tl_zarr3_parts parts = tl_zarr3_parts_of(list);
    for (size_t i = parts.first_compressor; i < tl_json_count(list); i++) {
        const char *name = tl_json_get_str(tl_json_at(list, i), "name");
        const tl_zarr_compressor *c = tl_zarr3_compressor(name);
        if (!c || c->role != TL_ON_BYTES)
            return tl_invalid(err,
                              "The codec \"%s\" is out of order: transposes and filters come "
                              "first, then \"bytes\" or "
                              "\"sharding_indexed\", then compressors",
                              name);
    }
    *out = list;
    return TL_OK;
}

tl_code tl_zarr3_normalize_codecs(tl_arena *arena, const tl_json *codecs, bool stored,
                                  const tl_json **out, tl_error *err)
{
    return normalize_list(arena, codecs, stored, 0, out, err);
}

tl_code tl_zarr3_apply_transposes(const tl_json *codecs, int rank, int *order, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(codecs); i++) {
        if (tl_zarr3_is_named(tl_json_at(codecs, i), "reshape")) break;
        if (!tl_zarr3_is_named(tl_json_at(codecs, i), "transpose")) continue;
        const tl_json *given = tl_json_get(tl_zarr3_options(tl_json_at(codecs, i)), "order");
        int before[TL_MAX_RANK + 1];
        uint64_t seen = 0;
        memcpy(before, order, (size_t)rank * sizeof *order);
        bool valid = tl_json_str(given) || tl_json_count(given) == (size_t)rank;
        for (int d = 0; valid && d < rank; d++) {
            int64_t from = tl_streq(tl_json_str(given), "F") ? rank - 1 - d : d;
            if (!tl_json_str(given) && !tl_json_to_int(tl_json_at(given, (size_t)d), &from))
                from = -1;
            valid = from >= 0 && from < rank && !(seen >> from & 1);
            if (!valid) break;
            seen |= (uint64_t)1 << from;
            order[d] = before[from];
        }
        if (!valid)
            return tl_invalid(err, "The transpose order %s is not a permutation of %d dimensions",
                              tl_json_show(given).text, rank);
    }
    return TL_OK;
}

tl_code tl_zarr3_inner_shape(const tl_json *options, int rank, const int *order, int64_t *shape,
                             tl_error *err)
{
    int64_t stored[TL_MAX_RANK];
    if (!tl_json_get(options, "chunk_shape")) return TL_OK;
    TL_TRY(tl_zarr_extents(options, "chunk_shape", 1, &rank, stored, err));
    for (int i = 0; i < rank; i++) shape[order[i]] = stored[i];
    return TL_OK;
}

tl_code tl_zarr3_constrain_layout(const tl_json *codecs, tl_layout *layout, bool *sharded,
                                  tl_error *err)
{
    int order[TL_MAX_RANK];
    int64_t shape[TL_MAX_RANK];
    for (int d = 0; d < layout->rank; d++) order[d] = d;
    *sharded = tl_zarr3_parts_of(codecs).sharded;
    while (codecs) {
        const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
        const tl_json *options = tl_zarr3_options(parts.serializer);
        TL_TRY(tl_zarr3_apply_transposes(codecs, layout->rank, order, err));
        if (tl_zarr3_is_named(parts.serializer, "n5_default"))
            TL_TRY(tl_zarr3_apply_transposes(tl_json_get(options, "codecs"), layout->rank, order,
                                             err));
        if (!parts.sharded) break;
        TL_TRY(tl_zarr3_inner_shape(options, layout->rank, order, shape, err));
        layout->chunks[TL_READ_CHUNK].shape = tl_json_get(options, "chunk_shape")
                                                  ? tl_constraints_hard(layout->rank, shape)
                                                  : (tl_constraints){0};
        codecs = tl_json_get(options, "codecs");
    }
    if (tl_zarr3_parts_of(codecs).serializer)
        layout->order = tl_constraints_order(layout->rank, order);
    return TL_OK;
}
