/* Turns and narrows an image's arrays as a format needs them. */
#include <math.h>

#include "ops/image/source.h"
#include "ops/target/target.h"

tl_code tl_image_follow(tl_image_source *s, tl_code code)
{
    s->image = *s->original.image;
    s->original.image = NULL;
    return code;
}

tl_code tl_image_transform(tl_image_source *s, int rank, const tl_dim *dims, const tl_map *maps,
                           tl_error *err)
{
    s->original.image = &s->image;
    return tl_image_follow(s, tl_original_transform(s->arena, &s->original, rank, dims, maps, err));
}

/* The first position of a volume's axis. */
static int64_t offset_in_volume(const tl_image_source *s, const tl_image_axis *axis, int64_t lower)
{
    if (!tl_is_space(axis)) return 0;
    const double voxels = axis->position / axis->unit.multiplier, whole = round(voxels);
    if (fabs(whole - voxels) > 1e-3)
        tl_warn(s->arena, s->warnings, "The origin along %c is rounded to a whole voxel",
                axis->name);
    return lower + (int64_t)whole;
}

static void fit_to_volume(tl_image_source *s, const char *order)
{
    for (int d = 0; d < s->image.rank; d++) {
        tl_image_axis *axis = &s->image.axes[d];
        const double factor = axis->unit.base ? tl_nanometres(axis->unit.base) : 1;
        axis->name = order[d];
        axis->position = 0;
        if (tl_is_space(axis))
            axis->unit = (tl_unit){.multiplier = axis->unit.multiplier * factor, .base = "nm"};
    }
}

/* Each level will start at 0 too. */
static tl_code turn_levels(tl_image_source *s, const tl_image *old, const tl_transform *from,
                           const tl_map *maps, tl_error *err)
{
    tl_image_level *levels = tl_arena_array(s->arena, (size_t)old->level_count, sizeof *levels);
    if (!levels) return tl_no_memory(err);
    for (int i = 0; i < old->level_count; i++) {
        levels[i] = old->levels[i];
        for (int d = 0; d < old->rank; d++) {
            const double factor = old->levels[i].factors[d], lower = (double)from->dims[d].lower;
            levels[i].factors[maps[d].input_dim] = factor;
            levels[i].shifts[maps[d].input_dim] =
                old->levels[i].shifts[d] +
                (lower != 0 ? floor(lower / factor) * factor - lower : 0);
        }
    }
    s->image.levels = levels;
    s->image.level_count = old->level_count;
    return TL_OK;
}

static tl_code arrange(tl_image_source *s, const char *order, bool is_volume, tl_error *err)
{
    const tl_transform *t = s->original.array->transform;
    const tl_image old = s->image;
    tl_dim dims[TL_MAX_AXES];
    tl_map maps[TL_MAX_AXES];
    int rank = 0;
    bool unsized = false;
    for (int d = 0; d < old.rank; d++) {
        maps[d] = tl_map_constant(t->dims[d].lower);
        unsized |= tl_is_space(&old.axes[d]) && !old.axes[d].unit.base;
        if (!strchr(order, old.axes[d].name) && tl_dim_size(t->dims[d]) > 1)
            return tl_invalid(
                err,
                "The target's format has no axis %c. Use \"select\" to choose one position of it",
                old.axes[d].name);
    }
    if (unsized && is_volume)
        tl_warn(s->arena, s->warnings,
                "The size of the voxels has no unit, so it is taken as nanometres. Use "
                "\"voxel_size\" to give it");
    for (const char *name = order; *name; name++) {
        const int d = tl_image_find_axis(&old, *name);
        if (d < 0 && !is_volume) continue;
        const int64_t lower =
            is_volume && d >= 0 ? offset_in_volume(s, &old.axes[d], t->dims[d].lower) : 0;
        dims[rank] = tl_dim_explicit(lower, lower + (d < 0 ? 1 : tl_dim_size(t->dims[d])));
        dims[rank].label = is_volume && *name == 'c' ? "channel" : tl_arena_text(s->arena, name, 1);
        if (d >= 0) maps[d] = tl_map_strided(rank, t->dims[d].lower - lower, 1);
        rank++;
    }
    s->original.names = NULL;
    s->original.is_variable = false;
    TL_TRY(tl_arena_check(s->arena, TL_OK, err));
    TL_TRY(tl_image_transform(s, rank, dims, maps, err));
    /* The image describes its axes itself, perhaps in another order. */
    tl_original_forget(s->arena, &s->original,
                       TL_NAMES("dimension_units", "axes", "resolution", "units"), old.rank);
    if (s->image.channel_count)
        tl_json_set(s->arena, s->original.attributes, "channel_names", NULL);
    const tl_image_jobs *stored = tl_original_jobs(&s->original)->images;
    for (const char *const *key = stored ? stored->level_attributes : NULL; key && *key; key++)
        tl_json_set(s->arena, s->original.attributes, *key, NULL);
    if (is_volume) fit_to_volume(s, order);
    for (int d = 0; d < rank; d++)
        s->original.units[d] = s->image.axes[d].unit.base ? s->image.axes[d].unit : (tl_unit){0};
    return old.level_count && !is_volume ? turn_levels(s, &old, t, maps, err) : TL_OK;
}

tl_code tl_image_arrange(tl_image_source *s, tl_error *err)
{
    return arrange(s, "tczyx", false, err);
}

tl_code tl_image_arrange_for(tl_image_source *s, const tl_format_jobs *jobs, tl_error *err)
{
    return arrange(s, jobs->images->axes, jobs->volume, err);
}

tl_code tl_image_find_level(const tl_image_source *s, int index, const tl_array **out,
                            tl_error *err)
{
    const tl_image_level *level = &s->image.levels[index];
    tl_member member = {0};
    *out = s->opened;
    if (!index) return TL_OK;
    if (s->root.group) {
        TL_TRY(tl_tree_find(s->arena, s->root.group, level->path, &member, err));
    } else {
        const tl_chunked *driver = (const tl_chunked *)s->opened->driver;
        const tl_schema schema = tl_schema_empty();
        tl_json *spec = tl_json_edit(s->arena, level->spec);
        tl_json_set_defaults(s->arena, spec, driver->spec);
        const tl_chunked_request request = {
            .format = driver->format,
            .formats = tl_folder_formats,
            .spec = spec,
            .schema = &schema,
            .kvstore = driver->base.kvstore,
            .context = driver->context,
            .flags = TL_READ | TL_OPEN,
            .stored = driver->format->collection ? s->original.stored->stored : NULL};
        TL_TRY(tl_arena_check(s->arena, TL_OK, err));
        TL_TRY(tl_array_keep(s->arena, tl_chunked_open(&request, &member.array, err), &member.array,
                             err));
    }
    if (!(*out = member.array))
        return tl_fail(err, TL_NOT_FOUND, "The image has no array for its level \"%s\"",
                       level->path);
    if (tl_array_rank(*out) == tl_array_rank(s->opened)) return TL_OK;
    return tl_invalid(err, "Level %d of the image does not have the axes of the first", index);
}

tl_code tl_image_open_level(const tl_image_source *s, int index, const tl_array **out,
                            tl_error *err)
{
    const tl_array *array;
    *out = s->original.array;
    if (!index) return TL_OK;
    TL_TRY(tl_image_find_level(s, index, &array, err));
    tl_image_source level = {.arena = s->arena,
                             .warnings = tl_json_array(s->arena),
                             .image = tl_image_of_axes(s->opened_axes, NULL)};
    TL_TRY(tl_original_of(s->arena, array, &level.original, err));
    TL_TRY(tl_image_arrange(&level, err));
    *out = level.original.array;
    return TL_OK;
}
