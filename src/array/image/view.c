/* Makes an image's geometry and channels follow an index transform. */
#include "array/image/image.h"

enum { MOST_CHANNELS = 1 << 16 };

/* The one dimension along which a map varies, or -1. */
static int dimension_of(const tl_transform *t, const tl_map *map)
{
    if (map->kind == TL_MAP_STRIDED) return map->input_dim;
    int found = -1;
    for (int d = 0; map->kind != TL_MAP_CONSTANT && d < t->input_rank; d++) {
        if (map->shape[d] == 1) continue;
        if (found >= 0) return -1;
        found = d;
    }
    return found;
}

/* The base's position for the `i`th of that dimension. */
static int64_t position_at(const tl_transform *t, const tl_map *map, int64_t i)
{
    if (map->kind == TL_MAP_CONSTANT) return map->offset;
    return map->offset +
           map->stride *
               (map->kind == TL_MAP_STRIDED ? t->dims[map->input_dim].lower + i : map->values[i]);
}

/* No image has a negative step, so a reversed axis is a mirror image in the same place. */
static tl_image_axis follow_axis(tl_image_axis axis, const tl_transform *t, const tl_map *map)
{
    if (axis.name == 'c' || map->kind != TL_MAP_STRIDED)
        return (tl_image_axis){.name = axis.name, .unit.multiplier = 1};
    const tl_dim dim = t->dims[map->input_dim];
    const double stride = (double)map->stride,
                 zero = (double)map->offset +
                        (stride < 0 ? stride * (double)(dim.lower + dim.upper - 1) : 0);
    tl_axis_shift(&axis, zero);
    axis.unit.multiplier *= (double)tl_abs(map->stride);
    return axis;
}

static tl_code follow_channels(tl_arena *arena, int64_t origin, const tl_transform *t,
                               const tl_map *map, tl_image *image, tl_error *err)
{
    const int d = dimension_of(t, map);
    const size_t known = image->channel_count, count = d < 0 ? 1 : (size_t)tl_dim_size(t->dims[d]);
    image->channel_count = 0;
    if (!known || count > MOST_CHANNELS) return TL_OK;
    for (int other = 0; d < 0 && map->kind != TL_MAP_CONSTANT && other < t->input_rank; other++)
        if (map->shape[other] != 1) return TL_OK;
    tl_image_channel *chosen = tl_arena_array(arena, count + 1, sizeof *chosen);
    if (!chosen) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const uint64_t at = (uint64_t)(position_at(t, map, (int64_t)i) - origin);
        chosen[i] = at < known ? image->channels[at] : (tl_image_channel){0};
    }
    image->channels = chosen;
    image->channel_count = count;
    return TL_OK;
}

/* Keeps the plane or the time with which viewers start, as near as the view has it. */
static const tl_json *follow_default(tl_arena *arena, const tl_json *display,
                                     const tl_image_axis *axis, const tl_transform *t,
                                     const tl_map *map)
{
    const char *key = axis->name == 'z' ? "defaultZ" : axis->name == 't' ? "defaultT" : NULL;
    const tl_json *old = tl_json_get(display, "rdefs");
    int64_t position, index = 0;
    if (!key || !tl_json_to_int(tl_json_get(old, key), &position)) return display;
    position = tl_add_saturated(position, axis->origin);
    if (map->kind == TL_MAP_STRIDED && map->stride > 0 && position > position_at(t, map, 0))
        index = tl_min(tl_add_saturated(position, -position_at(t, map, 0)) / map->stride,
                       tl_dim_size(t->dims[map->input_dim]) - 1);
    tl_json *defaults = tl_json_edit(arena, old), *changed = tl_json_edit(arena, display);
    tl_json_set(arena, defaults, key, tl_json_int(arena, tl_max(index, 0)));
    tl_json_set(arena, changed, "rdefs", defaults);
    return changed;
}

tl_code tl_image_of_view(tl_arena *arena, const tl_image *base, const tl_transform *t,
                         tl_image *out, tl_error *err)
{
    tl_image view = *base;
    view.rank = t->input_rank;
    view.level_count = 0;
    for (int d = 0; d < view.rank; d++) view.axes[d] = (tl_image_axis){.unit.multiplier = 1};
    for (int s = 0; s < base->rank; s++) {
        const tl_map *map = &t->maps[s];
        const int d = dimension_of(t, map);
        if (d >= 0) view.axes[d] = follow_axis(base->axes[s], t, map);
        if (base->axes[s].name == 'c')
            TL_TRY(follow_channels(arena, base->axes[s].origin, t, map, &view, err));
        view.display = follow_default(arena, view.display, &base->axes[s], t, map);
    }
    for (int d = 0; d < view.rank; d++) view.axes[d].origin = t->dims[d].lower;
    *out = view;
    return tl_arena_check(arena, TL_OK, err);
}
