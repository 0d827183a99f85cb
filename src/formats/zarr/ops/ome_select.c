/* Makes the axes, transformations and channels of OME-Zarr images follow a copy's selection. */
#include "formats/zarr/ops/ome.h"

/* What is taken of one axis. */
typedef struct taken {
    int64_t start, step, count;
    bool is_dropped, is_channel;
    const char *name;
} taken;

typedef struct selecting {
    tl_arena *arena;
    size_t rank;
    taken axes[TL_MAX_RANK];
} selecting;

static tl_code read_selection(selecting *s, const tl_json *axes, const tl_transform *t,
                              tl_error *err)
{
    int spaces = 0;
    bool drops = false;
    s->rank = (size_t)t->output_rank;
    if (tl_json_count(axes) != s->rank)
        return tl_invalid(err, "The image does not name the axes of its levels");
    for (size_t d = 0; d < s->rank; d++) {
        const tl_json *axis = tl_json_at(axes, d);
        const tl_map *map = &t->maps[d];
        const char *name = tl_json_str(tl_ome_axis_name(axis));
        taken *a = &s->axes[d];
        *a = (taken){.start = map->offset,
                     .step = 1,
                     .count = 1,
                     .is_dropped = map->kind == TL_MAP_CONSTANT,
                     .is_channel = tl_ome_is_channel(axis),
                     .name = name ? name : ""};
        drops |= a->is_dropped;
        if (a->is_dropped) continue;
        a->start += map->stride * t->dims[map->input_dim].lower;
        a->step = map->stride;
        a->count = tl_dim_size(t->dims[map->input_dim]);
        if (a->step < 0 && !a->is_channel)
            return tl_invalid(err, "OME-Zarr has no reversed axis, such as \"%s\" would be",
                              a->name);
        spaces += tl_streq(tl_json_get_str(axis, "type"), "space") ||
                  tl_name_index(TL_NAMES("x", "y", "z"), a->name) >= 0;
    }
    return drops && spaces < 2 ? tl_invalid(err, "An OME-Zarr image needs two axes of space")
                               : TL_OK;
}

static const tl_json *without_dropped(const selecting *s, const tl_json *list)
{
    tl_json *kept = tl_json_array(s->arena);
    for (size_t d = 0; d < s->rank; d++)
        if (!s->axes[d].is_dropped) tl_json_push(s->arena, kept, tl_json_at(list, d));
    return kept;
}

static const tl_json *transformation(const selecting *s, const char *type, const double *numbers)
{
    tl_json *list = tl_json_array(s->arena);
    for (size_t d = 0; d < s->rank; d++)
        tl_json_push(s->arena, list, tl_json_double(s->arena, numbers[d]));
    return tl_ome_transformation(s->arena, type, without_dropped(s, list));
}

/* A level's transformations start from positions in its array. Those of the image come after. */
static tl_code follow_transformations(const selecting *s, tl_json *owner, bool is_level,
                                      tl_error *err)
{
    const tl_json *old = tl_json_get(owner, "coordinateTransformations");
    double scale[TL_MAX_RANK], translation[TL_MAX_RANK];
    bool translates = false;
    if (!tl_json_count(old)) return TL_OK;
    TL_TRY(tl_ome_check_transformations(owner, s->rank, err));
    for (size_t i = 0; i < old->length; i++)
        translates |= tl_streq(tl_json_get_str(tl_json_at(old, i), "type"), "translation");
    for (size_t d = 0; d < s->rank; d++) {
        const taken *a = &s->axes[d];
        const bool moves = is_level && !a->is_channel && !a->is_dropped;
        scale[d] = moves ? (double)a->step : 1;
        translation[d] = moves ? (double)a->start : 0;
        translates |= translation[d] != 0;
        tl_ome_transform(owner, d, &scale[d], &translation[d]);
    }
    tl_json *list = tl_json_array(s->arena);
    tl_json_push(s->arena, list, transformation(s, "scale", scale));
    if (translates) tl_json_push(s->arena, list, transformation(s, "translation", translation));
    tl_json_set(s->arena, owner, "coordinateTransformations", list);
    return TL_OK;
}

/* How viewers show each channel, and the plane and the time with which they start. */
static const tl_json *follow_omero(const selecting *s, const tl_json *old)
{
    if (!tl_json_is(old, TL_JSON_OBJECT)) return old;
    const tl_json *channels = tl_json_get(old, "channels");
    tl_json *omero = tl_json_edit(s->arena, old);
    for (const taken *a = s->axes; a < s->axes + s->rank; a++) {
        if (a->is_channel && tl_json_is(channels, TL_JSON_ARRAY)) {
            tl_json *list = tl_json_array(s->arena);
            for (int64_t i = 0; i < tl_min(a->count, (int64_t)channels->length); i++)
                tl_json_push(s->arena, list,
                             tl_json_at(channels, (size_t)(a->start + i * a->step)));
            tl_json_set(s->arena, omero, "channels", list);
        }
        const char *key = tl_streq(a->name, "z")   ? "defaultZ"
                          : tl_streq(a->name, "t") ? "defaultT"
                                                   : NULL;
        int64_t position;
        if (!key || !tl_json_to_int(tl_json_get(tl_json_get(omero, "rdefs"), key), &position))
            continue;
        tl_json *defaults = tl_json_edit(s->arena, tl_json_get(omero, "rdefs"));
        position = (tl_max(position, a->start) - a->start) / a->step;
        tl_json_set(s->arena, defaults, key,
                    tl_json_int(s->arena, tl_max(tl_min(position, a->count - 1), 0)));
        tl_json_set(s->arena, omero, "rdefs", defaults);
    }
    return omero;
}

/* All levels have the same extent along an axis that is selected from, so one speaks for all. */
static const tl_item *selected_level(const tl_copy *c, size_t at, const tl_json *datasets)
{
    const tl_item *group = c->items[at];
    for (size_t i = at + 1; i < c->count && tl_starts_with(c->items[i]->name, group->folder); i++)
        for (size_t k = 0; c->items[i]->original.is_selected && k < tl_json_count(datasets); k++)
            if (tl_ome_is_level(c->items[i], group, tl_json_at(datasets, k))) return c->items[i];
    return NULL;
}

static tl_code follow_image(selecting *s, const tl_item *level, tl_json *image, tl_error *err)
{
    const tl_json *axes = tl_json_get(image, "axes"), *old = tl_json_get(image, "datasets");
    const tl_transform *t = level->original.array->transform;
    const bool is_implied = !axes && t->input_rank == 5;
    TL_TRY(read_selection(s, is_implied ? tl_json_literal(s->arena, TL_OME_IMPLIED_AXES) : axes, t,
                          err));
    if (axes) tl_json_set(s->arena, image, "axes", without_dropped(s, axes));
    tl_json *datasets = tl_json_array(s->arena);
    for (size_t i = 0; i < old->length; i++) {
        tl_json *dataset = tl_json_edit(s->arena, tl_json_at(old, i));
        TL_TRY(follow_transformations(s, dataset, true, err));
        tl_json_push(s->arena, datasets, dataset);
    }
    tl_json_set(s->arena, image, "datasets", datasets);
    return follow_transformations(s, image, false, err);
}

static tl_code follow_group(tl_copy *c, size_t at, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_json *attributes = c->items[at]->attributes;
    const tl_json *nested = tl_json_get(attributes, "ome");
    tl_json *ome = nested ? tl_json_edit(arena, nested) : attributes,
            *images = tl_json_array(arena);
    const tl_json *old = tl_json_get(ome, "multiscales");
    for (size_t i = 0; i < tl_json_count(old); i++) {
        const tl_item *level = selected_level(c, at, tl_json_get(tl_json_at(old, i), "datasets"));
        tl_json *image = level ? tl_json_edit(arena, tl_json_at(old, i)) : NULL;
        selecting s = {.arena = arena};
        tl_json_push(arena, images, image ? image : tl_json_at(old, i));
        if (!image) continue;
        TL_TRY(follow_image(&s, level, image, err));
        if (!i) tl_json_set(arena, ome, "omero", follow_omero(&s, tl_json_get(ome, "omero")));
    }
    tl_json_set(arena, ome, "multiscales", images);
    if (nested) tl_json_set(arena, attributes, "ome", ome);
    return TL_OK;
}

tl_code tl_ome_follow_selection(tl_copy *c, tl_error *err)
{
    for (size_t i = 0; i < c->count && c->wanted.select; i++) {
        if (!tl_ome_is_image(c->items[i])) continue;
        const tl_code rc = tl_arena_check(&c->base.arena, follow_group(c, i, err), err);
        if (rc)
            return tl_item_wrap(c->items[i],
                                tl_wrap(err, rc,
                                        "The image cannot follow \"select\", so select from one of "
                                        "its levels"),
                                err);
    }
    return TL_OK;
}
