/* The codecs of numcodecs, which are Zarr v2's, and v3's under the prefix "numcodecs.". */
#include "compress/plugin.h"
#include "formats/zarr/zarr.h"

#define NO_OPTIONS TL_NAMES("id")

const tl_zarr_compressor tl_numcodecs[] = {
    {"adler32", &tl_adler32, "{}", TL_NAMES("id", "location")},
    {"blosc", &tl_blosc, "{\"blocksize\":0,\"clevel\":5,\"cname\":\"lz4\",\"shuffle\":-1}",
     TL_NAMES("id", "blocksize", "clevel", "cname", "shuffle", "typesize")},
    {"bz2", &tl_bzip2, "{\"level\":1}", TL_NAMES("id", "level")},
    {"crc32", &tl_crc32, "{}", TL_NAMES("id", "location")},
    {"crc32c", &tl_crc32c, "{}", TL_NAMES("id", "location")},
    {"fletcher32", &tl_fletcher32, "{}", NO_OPTIONS},
    {"gzip", &tl_gzip, "{\"level\":1}", TL_NAMES("id", "level")},
    {"imagecodecs_bitshuffle", &tl_bitshuffle, "{}", TL_NAMES("id", "blocksize", "itemsize")},
    {"imagecodecs_lz4h5", &tl_blocked_lz4, "{}", TL_NAMES("id", "blocksize", "level")},
    {"imagecodecs_lzf", &tl_lzf, "{}", TL_NAMES("id", "header")},
    {"lz4", &tl_sized_lz4, "{\"acceleration\":1}", TL_NAMES("id", "acceleration")},
    {"lzma", &tl_lzma, "{}", TL_NAMES("id", "check", "filters", "format", "preset")},
    {"shuffle", &tl_shuffle, "{\"elementsize\":4}", TL_NAMES("id", "elementsize")},
    {"zlib", &tl_zlib, "{\"level\":1}", TL_NAMES("id", "level")},
    {"zstd", &tl_zstd, "{\"level\":1}", TL_NAMES("id", "level", "checksum")},

    {"astype", NULL, "{}", TL_NAMES("id", "decode_dtype", "encode_dtype"), TL_ON_ELEMENTS,
     &tl_astype, "decode_dtype", "encode_dtype"},
    {"bitround", NULL, "{}", TL_NAMES("id", "keepbits"), TL_ON_ELEMENTS, &tl_bitround},
    {"delta", NULL, "{}", TL_NAMES("id", "astype", "dtype"), TL_ON_SEQUENCE, &tl_delta, "dtype",
     "astype"},
    {"fixedscaleoffset", NULL, "{}", TL_NAMES("id", "astype", "dtype", "offset", "scale"),
     TL_ON_ELEMENTS, &tl_fixed_scale_offset, "dtype", "astype"},
    {"packbits", &tl_packbits, "{}", NO_OPTIONS, TL_ON_SEQUENCE},
    {"quantize", NULL, "{}", TL_NAMES("id", "astype", "digits", "dtype"), TL_ON_ELEMENTS,
     &tl_quantize, "dtype", "astype"},

    {"pcodec", &tl_pcodec, "{}",
     TL_NAMES("id", "delta_encoding_order", "delta_spec", "equal_pages_up_to", "level", "mode_spec",
              "paging_spec"),
     TL_TO_BYTES},
#ifdef TL_WITH_SZIP
    {"imagecodecs_szip", NULL, "{}",
     TL_NAMES("id", "bits_per_pixel", "header", "options_mask", "pixels_per_block",
              "pixels_per_scanline"),
     .make = tl_make_szip},
    {"szip", NULL, "{}", TL_NAMES("id", "mask", "pixels-per-block"), .make = tl_make_netcdf_szip},
#endif
#ifdef TL_WITH_ZFP
    {"zfpy", NULL, "{}",
     TL_NAMES("id", "compression_kwargs", "mode", "precision", "rate", "tolerance"), TL_TO_BYTES,
     .make = tl_make_zfpy},
#endif
    {NULL},
};

const tl_zarr_compressor *tl_zarr_find_codec(const tl_zarr_compressor *table, const char *name)
{
    while (table->name && !tl_streq(table->name, name)) table++;
    return table->name ? table : tl_zarr_registered_codec(name);
}

/* Takes all that NumPy does for a number: "<i4", "i4" and "int32". */
static tl_code read_type(tl_arena *arena, const tl_json *options, const char *key, int version,
                         tl_number_type *out, tl_error *err)
{
    const tl_json *json = key ? tl_json_get(options, key) : NULL;
    const char *text = tl_json_str(json);
    if (!tl_json_given(json)) return TL_OK;
    tl_zarr_type type = {.dtype = tl_dtype_find(text)};
    if (text && !strchr("<>|=", *text))
        json = tl_json_string(arena, tl_arena_printf(arena, "<%s", text));
    if (!type.dtype) TL_TRY(tl_json_in(key, tl_zarr2_type_from_json(arena, json, &type, err), err));
    /* In version 3 the "bytes" codec alone decides the byte order. */
    *out =
        (tl_number_type){.dtype = type.dtype, .big_endian = version == 2 && type.order.big_endian};
    return TL_OK;
}

static const tl_json *spell_type(tl_arena *arena, tl_number_type type)
{
    return tl_zarr2_type_to_json(
        arena, (tl_zarr_type){.dtype = type.dtype, .order.big_endian = type.big_endian});
}

/* numcodecs lets a filter of Zarr v2 take its input for another type. */
static bool reinterprets(const tl_zarr_stages *s)
{
    return s->stored && s->version == 2;
}

static bool filter_accepts(const void *arg, const tl_json *options)
{
    tl_filter filter = *(const tl_filter *)arg;
    return !filter.ops->configure(NULL, &filter, options, NULL);
}

/* Where the stored precision makes no sense, writes keep all of it. */
static void tolerate_precision(tl_arena *arena, const tl_filter *filter, tl_json *options)
{
    const char *key = filter->ops->precision_option;
    const tl_options_check check = {.accepts = filter_accepts, .arg = filter};
    tl_json *own = tl_json_object(arena);
    tl_json_set(arena, own, key, tl_json_get(options, key));
    tl_options_tolerate(arena, own, check);
    if (!tl_json_count(own)) tl_json_set(arena, own, key, tl_json_int(arena, INT32_MAX));
    tl_options_tolerate(arena, own, check);
    tl_json_set(arena, options, key, tl_json_get(own, key));
}

static tl_code add_filter(tl_arena *arena, const tl_zarr_compressor *c, tl_json *options,
                          tl_zarr_stages *s, tl_error *err)
{
    tl_number_type decoded = s->type, encoded;
    TL_TRY(read_type(arena, options, c->decoded_key, s->version, &decoded, err));
    encoded = decoded;
    TL_TRY(read_type(arena, options, c->encoded_key, s->version, &encoded, err));
    if (c->encoded_key && !tl_streq(c->encoded_key, "astype"))
        TL_TRY(tl_json_require(options, TL_NAMES(c->encoded_key), err));
    /* numcodecs takes the bytes for whatever type it is told, which only delta undoes. */
    const bool harmless = c->filter == &tl_delta && decoded.dtype->kind != TL_KIND_FLOAT &&
                          s->type.dtype->size % decoded.dtype->size == 0;
    if (!reinterprets(s) && !harmless &&
        (decoded.dtype != s->type.dtype || decoded.big_endian != s->type.big_endian))
        return tl_invalid(err, "\"%s\" must be the type of its input, %s", c->decoded_key,
                          tl_json_show(spell_type(arena, s->type)).text);
    if (c->decoded_key && !tl_json_given(tl_json_get(options, c->decoded_key)))
        tl_json_set(arena, options, c->decoded_key, spell_type(arena, decoded));
    s->type = encoded;
    if (s->stored && c->filter->precision_option)
        tolerate_precision(
            arena, &(tl_filter){.ops = c->filter, .decoded = decoded, .encoded = encoded}, options);
    return tl_pipeline_add_filter(arena, &s->pipeline, c->filter, decoded, encoded, options, err);
}

tl_code tl_zarr_add_stage(tl_arena *arena, const tl_zarr_compressor *c, tl_json *options,
                          tl_zarr_stages *s, tl_error *err)
{
    if (c->filter) return add_filter(arena, c, options, s, err);
    const tl_dtype *input = s->type.dtype;
    if (c->ops == &tl_packbits && input->kind != TL_KIND_BOOL && !reinterprets(s))
        return tl_invalid(err, "packbits does not take the type %s", input->name);
    tl_chunk_form form = s->form;
    if (c->role == TL_TO_BYTES) form.type = s->type;
    s->type = (tl_number_type){.dtype = tl_dtype_find("uint8")};
    if (c->make) {
        tl_compressor made;
        TL_TRY(c->make(arena, &form, options, &made, err));
        return tl_pipeline_push(&s->pipeline, made, err);
    }
    if (!c->options)
        return tl_pipeline_add_plugin(arena, &s->pipeline, c->ops, options, s->stored, err);
    TL_TRY(tl_pipeline_add(&s->pipeline, c->ops, options, input->size, err));
    /* netCDF-C 4.9 shuffles after it has appended the checksum, as HDF5 does. */
    tl_compressor *added = &s->pipeline.stages[s->pipeline.count - 1];
    added->keeps_tail = s->pipeline.count > 1 && added[-1].ops == &tl_fletcher32;
    return TL_OK;
}

/* Whether a codec that is lossless with some options has others. */
static bool has_lossy_options(const char *name, const tl_json *options)
{
    const bool is_zfpy = tl_streq(name, "zfpy") || tl_streq(name, "numcodecs.zfpy");
    double value;
    for (const char *const *key = TL_NAMES("precision", "rate", "tolerance"); *key; key++)
        if (is_zfpy && tl_json_to_double(tl_json_get(options, *key), &value) && value >= 0)
            return true;
    if (tl_streq(name, "zfp")) return !tl_streq(tl_json_get_str(options, "mode"), "reversible");
    return tl_streq(name, "packbits") &&
           (tl_json_get(options, "first_bit") || tl_json_get(options, "last_bit"));
}

const char *tl_zarr_lossy_codec(const tl_json *codec)
{
    const char *id = tl_json_get_str(codec, "id"), *name = tl_json_get_str(codec, "name");
    if (has_lossy_options(id, codec)) return id;
    if (has_lossy_options(name, tl_zarr3_options(codec))) return name;
    const char *text = tl_json_str(codec);
    if (text && tl_starts_with(text, "numcodecs.")) text += strlen("numcodecs.");
    if (text && tl_name_index(TL_NAMES("jpeg", "astype", "bitround", "cast_value",
                                       "fixedscaleoffset", "quantize", "scale_offset"),
                              text) >= 0)
        return text;
    text = NULL;
    for (size_t i = 0; i < tl_json_count(codec) && !text; i++)
        text = tl_zarr_lossy_codec(tl_json_at(codec, i));
    return text;
}
