/* Tells the dialects of TIFF apart, and opens their series as arrays and as members of a group. */
#include <inttypes.h>

#include "formats/tiff/stack.h"

static const tl_tiff_dialect *dialect_of(const tl_format *format)
{
    return (const tl_tiff_dialect *)format->container;
}

bool tl_tiff_needs_directory(tl_bytes head)
{
    return false;
}

/* Micro-Manager writes both of the first two descriptions. Damage is for the driver to report. */
tl_code tl_tiff_find_dialect(tl_object *file, const tl_format **format, tl_error *err)
{
    static const tl_format *const formats[] = {&tl_ome_tiff_format, &tl_imagej_format,
                                               &tl_stk_format};
    tl_arena arena = {0};
    tl_tiff_loader l;
    bool matches = false;
    tl_code rc = tl_tiff_loader_begin(&l, &arena, file, NULL, err);
    for (size_t i = 0; !rc && !matches && i < TL_COUNT(formats); i++) {
        rc = dialect_of(formats[i])->matches(&l, &matches, err);
        if (!rc) rc = tl_tiff_check(&l.tiff, true);
        if (!rc && matches) *format = formats[i];
    }
    tl_tiff_loader_end(&l);
    return tl_arena_finish(&arena, rc == TL_FAILED_PRECONDITION ? TL_OK : rc, err);
}

typedef struct series_list {
    int64_t file_size, count;
    const void *index;
} series_list;

static tl_code read_index(tl_arena *arena, const tl_format *format, const tl_kvstore *store,
                          tl_object *file, bool is_shared, series_list *out, tl_error *err)
{
    const tl_tiff_dialect *dialect = dialect_of(format);
    *out = (series_list){.file_size = file->size, .count = 1};
    return dialect->index
               ? dialect->index(arena, store, file, is_shared, &out->index, &out->count, err)
               : TL_OK;
}

static tl_code describe(tl_tiff_source source, tl_error *err)
{
    tl_description *description = source.description;
    tl_tiff_stack stack = {.array = tl_arena_zeroed(&description->arena, sizeof *stack.array),
                           .level_count = 1};
    if (!stack.array) return tl_no_memory(err);
    tl_json_to_int(tl_json_get(description->spec, "level"), &source.level);
    TL_TRY(dialect_of(description->format)->read(&source, &stack, err));
    if (source.level >= stack.level_count)
        return tl_undecodable(err, "There is no level %" PRId64 ": the image has %d", source.level,
                              stack.level_count);
    return tl_tiff_describe_stack(description, &stack, source.level, err);
}

static tl_code choose_series(const tl_json *spec, int64_t count, int64_t *out, tl_error *err)
{
    if (!tl_json_to_int(tl_json_get(spec, "series"), out) && count > 1)
        return tl_undecodable(
            err, "It has %" PRId64 " series: choose one with \"series\", or open it as a group",
            count);
    if (*out < count) return TL_OK;
    return tl_undecodable(err, "There is no series %" PRId64 ": the file has %" PRId64, *out,
                          count);
}

tl_code tl_tiff_series_load(tl_description *description, tl_object *file, tl_error *err)
{
    tl_arena arena = {0};
    series_list all;
    tl_tiff_source source = {.description = description, .store = description->file, .file = file};
    tl_code rc = read_index(&arena, description->format, source.store, file, false, &all, err);
    if (!rc) rc = choose_series(description->spec, all.count, &source.series, err);
    source.index = all.index;
    if (!rc) rc = describe(source, err);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_tiff_series_normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_json_member_int(spec, "level", 0, TL_MAX_LEVELS - 1, &(int64_t){0}, err));
    return tl_tiff_normalize_number(arena, spec, "series", err);
}

tl_code tl_tiff_series_parse(tl_container *container, tl_object *file, tl_error *err)
{
    series_list *all = container->state = tl_arena_array(&container->arena, 1, sizeof *all);
    if (!all) return tl_no_memory(err);
    return read_index(&container->arena, container->format, container->store, file, true, all, err);
}

tl_code tl_tiff_series_list(const tl_container *container, tl_arena *arena, const char *folder,
                            tl_key_list *out, tl_error *err)
{
    return tl_tiff_list_numbers(arena, ((const series_list *)container->state)->count, out, err);
}

tl_code tl_tiff_series_find(const tl_container *container, const char *path,
                            tl_container_member *out, tl_error *err)
{
    const series_list *all = container->state;
    tl_tiff_source source = {.description = out->description,
                             .store = container->store,
                             .index = all->index,
                             .series = tl_tiff_member_number(path)};
    if (source.series < 0 || source.series >= all->count) return TL_OK;
    TL_TRY(tl_tiff_reopen(container, all->file_size, &source.file, err));
    out->kind = TL_ARRAY_NODE;
    const tl_code rc = describe(source, err);
    tl_object_release(source.file);
    return rc;
}
