/* Translates compressors between the spellings of the formats. */
#include "dtype/scalar.h"
#include "formats/formats.h"
#include "formats/zarr/zarr.h"
#include "ops/target/target.h"

typedef enum column { ZARR3, ZARR2, N5, COLUMNS } column;

static const struct spelling {
    const char *name, *ids[COLUMNS], *levels[COLUMNS];
} spellings[] = {
    {"zstd", {"zstd", "zstd", "zstd"}, {"level", "level", "level"}},
    {"gzip", {"gzip", "gzip", "gzip"}, {"level", "level", "level"}},
    {"blosc", {"blosc", "blosc", "blosc"}, {"clevel", "clevel", "clevel"}},
    {"lz4", {"numcodecs.lz4", "lz4", "lz4"}},
    {"bzip2", {"numcodecs.bz2", "bz2", "bzip2"}, {"level", "level", "blockSize"}},
    {"xz", {"numcodecs.lzma", "lzma", "xz"}, {"preset", "preset", "preset"}},
};

static const char *const shuffles[] = {"noshuffle", "shuffle", "bitshuffle", NULL};

static column column_of(const tl_format *format)
{
    return tl_streq(format->name, tl_zarr3.name) ? ZARR3
           : format == &tl_zarr2                 ? ZARR2
           : format == &tl_n5                    ? N5
                                                 : COLUMNS;
}

/* The codecs of the innermost chunks. */
static const tl_json *leaf_codecs(const tl_json *codec_spec)
{
    const tl_json *codecs = tl_json_get(codec_spec, "codecs");
    while (tl_zarr3_parts_of(codecs).sharded)
        codecs = tl_json_get(tl_zarr3_options(tl_zarr3_parts_of(codecs).serializer), "codecs");
    return codecs;
}

static bool is_negative(const tl_json *value)
{
    return value && value->kind == TL_JSON_NUMBER && *value->text == '-';
}

static tl_compression recognize(tl_arena *arena, column c, const char *id, const tl_json *options)
{
    for (const struct spelling *s = spellings; s < spellings + TL_COUNT(spellings); s++) {
        if (!tl_streq(id, s->ids[c])) continue;
        const tl_json *shuffle = tl_json_get(options, "shuffle"),
                      *level = s->levels[c] ? tl_json_get(options, s->levels[c]) : NULL;
        if (tl_json_str(shuffle))
            shuffle = tl_json_int(arena, tl_name_index(shuffles, shuffle->text));
        const bool usual = !tl_json_given(level) || (is_negative(level) && s != spellings);
        return (tl_compression){s->name, tl_json_get_str(options, "cname"), usual ? NULL : level,
                                is_negative(shuffle) ? NULL : shuffle,
                                tl_json_is_true(tl_json_get(options, "checksum"))};
    }
    return (tl_compression){id && !tl_streq(id, "raw") ? NULL : "none"};
}

/* Sets `*is_plain` if a chunk is its elements in C order, little-endian, then only that. */
static tl_compression compression_of(tl_arena *arena, const tl_description *d, bool *is_plain)
{
    const tl_json *codec = d->schema.codec, *options;
    const column c = column_of(d->format);
    *is_plain = false;
    if (c == COLUMNS) {
        const char *encoding = tl_json_get_str(codec, "encoding");
        return (tl_compression){encoding && !tl_streq(encoding, "raw") ? encoding : "none"};
    }
    if (c != ZARR3) {
        const char *type = tl_json_get_str(d->metadata, "dtype");
        options = tl_json_get(codec, c == N5 ? "compression" : "compressor");
        *is_plain = type && *type != '>' && !tl_json_count(tl_json_get(codec, "filters")) &&
                    tl_streq(tl_json_get_str(d->metadata, "order"), "C");
        return recognize(arena, c, tl_json_get_str(options, c == N5 ? "type" : "id"), options);
    }
    const tl_json *codecs = leaf_codecs(codec);
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    const tl_json *first = tl_json_at(codecs, parts.first_compressor);
    const char *name = tl_json_get_str(first, "name");
    *is_plain = !d->codec->inner && parts.first_compressor == 1 && tl_json_count(codecs) <= 2 &&
                tl_streq(tl_json_get_str(parts.serializer, "name"), "bytes") &&
                !tl_streq(name, "crc32c") &&
                !tl_streq(tl_json_get_str(tl_zarr3_options(parts.serializer), "endian"), "big");
    return recognize(arena, c, tl_streq(name, "crc32c") ? NULL : name, tl_zarr3_options(first));
}

static tl_code spell_for_volume(tl_arena *arena, tl_compression c, bool sharded, tl_json *spec,
                                tl_error *err)
{
    const bool gzip = tl_streq(c.name, "gzip"), raw = gzip || tl_streq(c.name, "none");
    if (gzip && !sharded) return tl_invalid(err, "A volume has \"gzip\" only inside shards");
    if (!raw && tl_name_index(TL_NAMES("jpeg", "png", "compressed_segmentation"), c.name) < 0)
        return tl_invalid(err,
                          "A volume has no codec \"%s\", only none, gzip, jpeg, png and "
                          "compressed_segmentation",
                          c.name);
    tl_json_set_str(arena, spec, "encoding", raw ? "raw" : c.name);
    if (raw && sharded) tl_json_set_str(arena, spec, "shard_data_encoding", gzip ? "gzip" : "raw");
    if (!raw)
        tl_json_set(arena, spec, tl_streq(c.name, "png") ? "png_level" : "jpeg_quality", c.level);
    return TL_OK;
}

static const tl_json *list_of(tl_arena *arena, const tl_json *entry)
{
    tl_json *list = tl_json_array(arena);
    tl_json_push(arena, list, entry);
    return list;
}

static tl_code spell(tl_arena *arena, const tl_format *format, tl_compression c, bool sharded,
                     tl_json *spec, tl_error *err)
{
    const column at = column_of(format);
    const struct spelling *s = NULL;
    if (at == COLUMNS) return spell_for_volume(arena, c, sharded, spec, err);
    for (size_t i = 0; i < TL_COUNT(spellings); i++)
        if (tl_streq(c.name, spellings[i].name)) s = &spellings[i];
    if (!s && !tl_streq(c.name, "none"))
        return tl_invalid(err, "The \"%s\" driver has no codec \"%s\"", format->name, c.name);
    tl_json *options = tl_json_object(arena);
    int64_t shuffle;
    if (at != ZARR3)
        tl_json_set_str(arena, options, at == N5 ? "type" : "id", s ? s->ids[at] : "raw");
    if (s && s->levels[at]) tl_json_set(arena, options, s->levels[at], c.level);
    tl_json_set_str(arena, options, "cname", c.inner);
    if (tl_json_to_int(c.shuffle, &shuffle) && shuffle < 3)
        tl_json_set(arena, options, "shuffle",
                    at == ZARR3 ? tl_json_string(arena, shuffles[shuffle]) : c.shuffle);
    if (c.checksum && at == ZARR3) tl_json_set(arena, options, "checksum", tl_json_bool(true));
    if (at == N5) tl_json_set(arena, spec, "compression", options);
    if (at == ZARR2) tl_json_set(arena, spec, "compressor", s ? options : &tl_json_null);
    if (at != ZARR3) return TL_OK;
    const tl_json *codecs =
        list_of(arena, s ? tl_zarr3_extension(arena, s->ids[at], options) : NULL);
    tl_json *shard = tl_json_object(arena);
    tl_json_set(arena, shard, "codecs", codecs);
    tl_json_set(arena, spec, "codecs",
                sharded ? list_of(arena, tl_zarr3_extension(arena, "sharding_indexed", shard))
                        : codecs);
    return TL_OK;
}

static bool ends_with_crc(const tl_description *d)
{
    const tl_json *codecs = leaf_codecs(d->schema.codec);
    return tl_streq(tl_json_get_str(tl_json_at(codecs, tl_json_count(codecs) - 1), "name"),
                    "crc32c");
}

tl_code tl_target_codec(tl_arena *arena, const tl_format *format, const tl_original *original,
                        const tl_wanted *wanted, bool same_chunks, bool sharded,
                        const tl_json **out, bool *is_kept, tl_error *err)
{
    const tl_description *stored = original->stored;
    const bool keep = tl_streq(wanted->compression.name, "keep"),
               chosen = !keep && wanted->compression.name,
               same_format = stored && tl_streq(stored->format->name, format->name);
    bool is_plain;
    tl_compression old = stored ? compression_of(arena, stored, &is_plain) : (tl_compression){0},
                   c = chosen ? wanted->compression : old;
    tl_json *spec = tl_json_edit(arena, wanted->codec);
    if (!tl_json_get(spec, "driver")) tl_json_set_str(arena, spec, "driver", format->name);
    *out = NULL;
    if (wanted->codec) return tl_normalize_codec_spec(arena, spec, out, err);
    const bool inherits = keep || (same_format && format != &tl_zarr3),
               protected = same_format && tl_streq(old.name, "zstd") &&
                           (old.checksum || ends_with_crc(stored));
    *is_kept = !chosen && same_format && same_chunks && (inherits || protected);
    if (*is_kept) {
        *out = stored->schema.codec;
        return TL_OK;
    }
    if (keep && !c.name) return tl_invalid(err, "The source's codec cannot be kept");
    /* A volume's encodings suit only some types, and JPEG would lose more each time. */
    const bool unfit = format->collection &&
                       (wanted->dtype || tl_streq(c.name, "jpeg") || tl_streq(c.name, "none"));
    if (!chosen && !keep && (!inherits || !c.name || unfit)) {
        if (format != &tl_zarr3) return TL_OK;
        c = (tl_compression){"zstd", .checksum = true};
    }
    TL_TRY(tl_arena_check(arena, spell(arena, format, c, sharded, spec, err), err));
    const tl_code rc = tl_normalize_codec_spec(arena, spec, out, err);
    return rc ? tl_wrap(err, rc, "In the option \"codec\"") : TL_OK;
}

static bool same_members(const tl_json *a, const tl_json *b, const char *const *keys)
{
    for (; *keys; keys++) {
        const tl_json *x = tl_json_get(a, *keys), *y = tl_json_get(b, *keys);
        if ((x || y) && !tl_json_equal(x, y)) return false;
    }
    return true;
}

static bool same_chunks(const tl_description *a, const tl_description *b)
{
    const tl_codec *x = a->codec, *y = b->codec;
    if (x->dtype != y->dtype || x->rank != y->rank || x->is_field || !a->format->create ||
        tl_json_is_true(tl_json_get(a->spec, "open_as_void")) || tl_json_get(a->spec, "field") ||
        !tl_scalar_equal(x->dtype, x->fill, y->fill))
        return false;
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] != y->shape[d] || x->leaf->shape[d] != y->leaf->shape[d] ||
            a->grid.dims[d].edges || b->grid.dims[d].edges ||
            a->grid.dims[d].origin != b->grid.dims[d].origin)
            return false;
    return true;
}

bool tl_same_encoding(tl_arena *arena, const tl_description *a, const tl_description *b)
{
    if (!same_chunks(a, b)) return false;
    if (a->format == b->format)
        return tl_json_equal(a->schema.codec, b->schema.codec) &&
               same_members(a->metadata, b->metadata, TL_NAMES("dtype", "order")) &&
               same_members(tl_json_get(a->metadata, "scale_metadata"),
                            tl_json_get(b->metadata, "scale_metadata"),
                            TL_NAMES("sharding", "compressed_segmentation_block_size"));
    bool plain_a, plain_b;
    const tl_compression x = compression_of(arena, a, &plain_a),
                         y = compression_of(arena, b, &plain_b);
    return plain_a && plain_b && a->codec->dtype->kind <= TL_KIND_COMPLEX &&
           tl_streq(x.name, y.name) && !tl_streq(x.name, "xz") && x.checksum == y.checksum &&
           (x.inner == y.inner || tl_streq(x.inner, y.inner)) &&
           (x.level == y.level || tl_json_equal(x.level, y.level));
}

const char *tl_lossy_codec(const tl_json *codec)
{
    const char *text = tl_json_str(codec);
    if (text && tl_starts_with(text, "numcodecs.")) text += strlen("numcodecs.");
    if (text && tl_name_index(TL_NAMES("jpeg", "astype", "bitround", "cast_value",
                                       "fixedscaleoffset", "quantize", "scale_offset"),
                              text) >= 0)
        return text;
    text = NULL;
    for (size_t i = 0; i < tl_json_count(codec) && !text; i++)
        text = tl_lossy_codec(tl_json_at(codec, i));
    return text;
}
