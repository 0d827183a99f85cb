/* The filters of HDF5 and of its registered plug-ins, by their numbers. */
#include "formats/hdf5/filters.h"

/* A stage, and the options that Zarr would store for it. */
typedef struct translation {
    tl_arena *arena;
    const tl_hdf5_filter *filter;
    tl_compressor stage;
    tl_json *options;
} translation;

typedef struct known_filter {
    int id;
    const char *name;
    const tl_compressor_ops *ops;                        /* NULL if it is only known by name. */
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

static const known_filter known[] = {
    {1, "deflate", &tl_zlib, "zlib", translate_deflate},
    {2, "shuffle", &tl_shuffle, "shuffle", translate_shuffle},
    {3, "fletcher32", &tl_fletcher32, "fletcher32"},
    {307, "bzip2", &tl_bzip2, "bz2"},
    {32001, "blosc", &tl_blosc, "blosc"},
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
        if (!kind || !kind->ops) return refuse(arena, filter, "is not supported", err);
        if (list && !kind->numcodecs_id)
            return refuse(arena, filter, "is not in numcodecs or imagecodecs", err);
        translation t = {.arena = arena,
                         .filter = filter,
                         .stage = {.ops = kind->ops, .element_size = filters->element_size},
                         .options = tl_json_object(arena)};
        tl_json_set_str(arena, t.options, "id", kind->numcodecs_id);
        const tl_code rc = kind->translate ? kind->translate(&t, err) : TL_OK;
        if (rc) return tl_wrap(err, rc, "In the HDF5 filter %s", kind->name);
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
