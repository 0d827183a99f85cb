/* The filters of HDF5 and of its registered plug-ins, by their numbers. */
#include "formats/hdf5/filters.h"

#include "compress/stages.h"
#include "formats/hdf5/filters_bits.h"

/* A stage, and the options that Zarr would store for it. */
typedef struct translation {
    tl_arena *arena;
    const tl_hdf5_filter *filter;
    tl_compressor stage;
    tl_json *options; /* It has no "id" if numcodecs and imagecodecs lack the codec. */
} translation;

typedef struct known_filter {
    int id;
    const char *name;
    const tl_compressor_ops *ops;                        /* NULL if `translate` makes the stage. */
    const char *numcodecs_id;                            /* May be NULL. */
    tl_code (*translate)(translation *t, tl_error *err); /* May be NULL. */
} known_filter;

static int64_t value_or(const translation *t, int index, int64_t otherwise)
{
    return index < t->filter->value_count ? t->filter->values[index] : otherwise;
}

static void set_option(translation *t, const char *key, int64_t value)
{
    tl_json_set(t->arena, t->options, key, tl_json_int(t->arena, value));
}

static tl_code translate_deflate(translation *t, tl_error *err)
{
    set_option(t, "level", tl_min(value_or(t, 0, 1), 9));
    return TL_OK;
}

static tl_code translate_shuffle(translation *t, tl_error *err)
{
    t->stage.element_size = (int)tl_clamp(value_or(t, 0, t->stage.element_size), 1, INT32_MAX);
    t->stage.keeps_tail = true;
    set_option(t, "elementsize", t->stage.element_size);
    return TL_OK;
}

/* The stage reads the values itself. */
static tl_code keep_values(translation *t, tl_error *err)
{
    const size_t count = (size_t)t->filter->value_count;
    tl_hdf5_filter *kept = tl_arena_zeroed(t->arena, sizeof *kept);
    uint32_t *values = tl_arena_array(t->arena, count + 1, sizeof *values);
    if (!kept || !values) return tl_no_memory(err);
    if (count) memcpy(values, t->filter->values, count * sizeof *values);
    *kept = (tl_hdf5_filter){.id = t->filter->id, .value_count = (int)count, .values = values};
    t->stage.detail = kept;
    return TL_OK;
}

static tl_code translate_lzf(translation *t, tl_error *err)
{
    tl_json_set(t->arena, t->options, "header", tl_json_bool(false));
    return TL_OK;
}

/* The first two values are the plug-in's version. */
static tl_code translate_bitshuffle(translation *t, tl_error *err)
{
    const int64_t method = value_or(t, 4, TL_BITSHUFFLE_PLAIN);
    if (method != TL_BITSHUFFLE_PLAIN && method != TL_BITSHUFFLE_LZ4 &&
        method != TL_BITSHUFFLE_ZSTD)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its compressor %u is not supported",
                       (unsigned)method);
    t->stage.method = (int)method;
    set_option(t, "itemsize", value_or(t, 2, t->stage.element_size));
    set_option(t, "blocksize", value_or(t, 3, 0));
    if (method) tl_json_set(t->arena, t->options, "id", NULL);
    return tl_bitshuffle.configure(&t->stage, t->options, err);
}

#ifdef TL_WITH_SZIP
static tl_code translate_szip(translation *t, tl_error *err)
{
    const char *const *keys =
        TL_NAMES("options_mask", "pixels_per_block", "bits_per_pixel", "pixels_per_scanline");
    for (int i = 0; keys[i]; i++) set_option(t, keys[i], value_or(t, i, 0));
    return tl_make_szip(t->arena, NULL, t->options, &t->stage, err);
}
#endif

#ifdef TL_WITH_ZFP
/* The values are the plug-in's version, and then the bytes of zfp's header. */
static tl_code translate_zfp(translation *t, tl_error *err)
{
    const tl_hdf5_filter *f = t->filter;
    if (f->value_count < 2) return tl_undecodable(err, "It lacks zfp's header");
    const tl_bytes header = {.data = (const char *)(f->values + 1),
                             .size = (f->value_count - 1) * (int64_t)sizeof *f->values};
    return tl_make_zfp_from_header(t->arena, header, &t->stage, err);
}
#endif

static const known_filter known[] = {
    {1, "deflate", &tl_zlib, "zlib", translate_deflate},
    {2, "shuffle", &tl_shuffle, "shuffle", translate_shuffle},
    {3, "fletcher32", &tl_fletcher32, "fletcher32"},
#ifdef TL_WITH_SZIP
    {4, "szip", NULL, "imagecodecs_szip", translate_szip},
#endif
    {5, "n-bit", &tl_hdf5_nbit, NULL, keep_values},
    {6, "scale-offset", &tl_hdf5_scale_offset, NULL, keep_values},
    {307, "bzip2", &tl_bzip2, "bz2"},
    {32000, "lzf", &tl_lzf, "imagecodecs_lzf", translate_lzf},
    {32001, "blosc", &tl_blosc, "blosc"},
    {32004, "lz4", &tl_blocked_lz4, "imagecodecs_lz4h5"},
    {32008, "bitshuffle", &tl_bitshuffle, "imagecodecs_bitshuffle", translate_bitshuffle},
#ifdef TL_WITH_ZFP
    {32013, "zfp", NULL, NULL, translate_zfp},
#endif
    {32015, "zstd", &tl_zstd, "zstd"},
};

static const known_filter *find(int id)
{
    for (size_t i = 0; i < TL_COUNT(known); i++)
        if (known[i].id == id) return &known[i];
    return NULL;
}

static const char *name_of(const tl_hdf5_filter *filter)
{
    const known_filter *kind = find(filter->id);
    return kind ? kind->name : filter->name && *filter->name ? filter->name : "unnamed";
}

static tl_code refuse(tl_arena *arena, const tl_hdf5_filter *filter, const char *why, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED, "The HDF5 filter %d (%s) %s", filter->id,
                   tl_json_show(tl_json_string(arena, name_of(filter))).text, why);
}

/* `list` may be NULL. */
static tl_code translate_all(tl_arena *arena, const tl_hdf5_filters *filters, uint32_t skipped,
                             tl_pipeline *pipeline, tl_json *list, tl_error *err)
{
    pipeline->count = 0;
    for (int i = 0; i < filters->count; i++) {
        if (i < 32 && skipped & tl_bit(i)) continue;
        const tl_hdf5_filter *filter = &filters->list[i];
        const known_filter *kind = find(filter->id);
        if (!kind) return refuse(arena, filter, "is not supported", err);
        translation t = {.arena = arena,
                         .filter = filter,
                         .stage = {.ops = kind->ops, .element_size = filters->element_size},
                         .options = tl_json_object(arena)};
        tl_json_set_str(arena, t.options, "id", kind->numcodecs_id);
        const tl_code rc = kind->translate ? kind->translate(&t, err) : TL_OK;
        if (rc) return tl_wrap(err, rc, "In the HDF5 filter %s", kind->name);
        if (list && !tl_json_get(t.options, "id"))
            return refuse(arena, filter, "is not in numcodecs or imagecodecs", err);
        TL_TRY(tl_pipeline_push(pipeline, t.stage, err));
        if (list) tl_json_push(arena, list, t.options);
    }
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_hdf5_pipeline(tl_arena *arena, const tl_hdf5_filters *filters, uint32_t skipped,
                         tl_pipeline *out, tl_error *err)
{
    return translate_all(arena, filters, skipped, out, NULL, err);
}

tl_code tl_hdf5_filters_to_numcodecs(tl_arena *arena, const tl_hdf5_filters *filters,
                                     uint32_t skipped, const tl_json **out, tl_error *err)
{
    tl_json *list = tl_json_array(arena);
    *out = list;
    return list ? translate_all(arena, filters, skipped, &(tl_pipeline){0}, list, err)
                : tl_no_memory(err);
}

const tl_json *tl_hdf5_filter_names(tl_arena *arena, const tl_hdf5_filters *filters)
{
    tl_json *names = tl_json_array(arena);
    for (int i = 0; i < filters->count; i++)
        tl_json_push(arena, names, tl_json_string(arena, name_of(&filters->list[i])));
    return names;
}
