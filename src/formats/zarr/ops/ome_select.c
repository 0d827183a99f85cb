/* Makes the axes, transformations and channels of OME-Zarr images follow a copy's selection. */
#include "formats/zarr/ops/ome.h"
#include "ops/image/source.h"

/* What is taken of one axis. */
typedef struct taken {
    int64_t start, step;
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
                     .is_dropped = map->kind == TL_MAP_CONSTANT,
                     .is_channel = tl_ome_is_channel(axis),
                     .name = name ? name : ""};
        drops |= a->is_dropped;
        if (a->is_dropped) continue;
        a->start += map->stride * t->dims[map->input_dim].lower;
        a->step = map->stride;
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
static tl_code follow_omero(const selecting *s, const tl_transform *t, tl_json *ome, tl_error *err)
{
    tl_image image = {.rank = (int)s->rank};
    if (!tl_json_is(tl_json_get(ome, "omero"), TL_JSON_OBJECT) || s->rank > TL_MAX_AXES)
        return TL_OK;
    for (size_t d = 0; d < s->rank; d++)
        image.axes[d].name = (char)(s->axes[d].is_channel ? 'c' : tl_axis_named(s->axes[d].name));
    TL_TRY(tl_ome_read_channels(s->arena, ome, &image, err));
    TL_TRY(tl_image_of_view(s->arena, &image, t, &image, err));
    tl_json *omero = tl_json_edit(s->arena, image.display), *channels = tl_json_array(s->arena);
    for (size_t i = 0; i < image.channel_count; i++)
        tl_json_push(s->arena, channels, image.channels[i].rest);
    if (tl_json_get(omero, "channels")) tl_json_set(s->arena, omero, "channels", channels);
    tl_json_set(s->arena, ome, "omero", omero);
    return TL_OK;
}

/* NULL if the copy lacks it. */
static tl_item *level_of(const tl_copy *c, size_t at, const tl_json *image, size_t index)
{
    const tl_item *group = c->items[at];
    const tl_json *dataset = tl_json_at(tl_json_get(image, "datasets"), index);
    for (size_t i = at + 1; i < c->count && tl_starts_with(c->items[i]->name, group->folder); i++)
        if (tl_ome_is_level(c->items[i], group, dataset)) return c->items[i];
    return NULL;
}

/* The image that a group in IMAGE/labels belongs to, or else the group itself. */
static const tl_item *owner_of(const tl_item *group)
{
    const tl_item *list = group->parent;
    return list && list->parent && tl_ome_is_image(list->parent) &&
                   tl_streq(list->folder + strlen(list->parent->folder), "labels/")
               ? list->parent
               : group;
}

/* The first level is opened anew, since a part of a copy has only its own array. */
static tl_code find_first(tl_copy *c, const tl_item *group, const tl_array **out, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const char *path = tl_ome_level_path(group->attributes, 0);
    tl_member first = {0};
    if (path)
        TL_TRY(tl_tree_find(arena, c->root.group,
                            tl_arena_printf(arena, "%s%s", group->folder, path), &first, err));
    *out = first.array;
    return TL_OK;
}

/* tl_term_on_labels for each of the owner's `axes`, whose extents are `shape`. Metadata that cannot
 * be read says nothing against the labels' covering their image. */
static tl_code narrow_to_labels(tl_copy *c, const tl_item *labels, const tl_json *axes,
                                tl_json *selection, int64_t *shape, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_array *first;
    tl_image owner, own;
    TL_TRY(find_first(c, labels, &first, err));
    if (!first || axes->length > TL_MAX_AXES || tl_array_rank(first) > TL_MAX_AXES) return TL_OK;
    tl_code rc = tl_ome_read(arena, owner_of(labels)->attributes, (int)axes->length, &owner, err);
    if (!rc) rc = tl_ome_read(arena, labels->attributes, tl_array_rank(first), &own, err);
    if (rc) return rc == TL_INVALID_ARGUMENT ? TL_OK : rc;
    for (int o = 0; o < owner.rank; o++) {
        const char *label = tl_json_str(tl_ome_axis_name(tl_json_at(axes, (size_t)o)));
        const int d = tl_image_find_axis(&own, owner.axes[o].name);
        if (d < 0 || !label || !owner.axes[o].name) continue;
        const tl_json *term = tl_json_get(selection, label);
        TL_TRY(tl_term_on_labels(arena, &owner.axes[o], &own.axes[d], first->shape[d], &term,
                                 &shape[o], err));
        tl_json_set(arena, selection, label, term);
    }
    return TL_OK;
}

static tl_code spread_over(tl_copy *c, size_t at, const tl_json *given, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_item *owner = owner_of(c->items[at]);
    const tl_json *axes = tl_json_get(tl_ome_image(owner->attributes), "axes"),
                  *images = tl_json_get(tl_ome_of(c->items[at]->attributes), "multiscales");
    const tl_array *first;
    int64_t shape[TL_MAX_RANK];
    tl_json *selection = tl_json_edit(arena, given);
    if (!axes) axes = tl_json_literal(arena, TL_OME_IMPLIED_AXES);
    TL_TRY(find_first(c, owner, &first, err));
    if (!first || tl_json_count(axes) != (size_t)tl_array_rank(first)) return TL_OK;
    memcpy(shape, first->shape, axes->length * sizeof *shape);
    if (owner != c->items[at])
        TL_TRY(tl_item_wrap(c->items[at],
                            narrow_to_labels(c, c->items[at], axes, selection, shape, err), err));
    for (size_t m = 0; m < tl_json_count(images); m++) {
        const tl_json *image = tl_json_at(images, m);
        for (size_t i = 0; i < tl_json_count(tl_json_get(image, "datasets")); i++) {
            tl_item *level = level_of(c, at, image, i);
            if (!level) continue;
            const tl_array *array = level->original.array;
            tl_json *own = tl_json_edit(arena, selection);
            for (int d = 0; d < tl_array_rank(array); d++)
                for (size_t o = 0; o < axes->length; o++) {
                    const char *label = array->transform->dims[d].label;
                    if (!tl_streq(label, tl_json_str(tl_ome_axis_name(tl_json_at(axes, o)))))
                        continue;
                    tl_json_set(arena, own, label,
                                tl_term_on_level(arena, tl_json_get(selection, label), shape[o],
                                                 array->shape[d]));
                }
            level->selection = own;
        }
    }
    return TL_OK;
}

tl_code tl_ome_spread_selection(tl_copy *c, tl_error *err)
{
    const tl_json *selection = NULL;
    if (c->wanted.select)
        TL_TRY(tl_select_parse(&c->base.arena, c->wanted.select, &selection, err));
    for (size_t i = 0; i < c->count && tl_json_is(selection, TL_JSON_OBJECT); i++)
        if (tl_ome_is_image(c->items[i])) TL_TRY(spread_over(c, i, selection, err));
    return TL_OK;
}

/* Leaves `*first` NULL if no level is narrowed. A level that the copy lacks follows the one before.
 */
static tl_code follow_image(const tl_copy *c, size_t at, selecting *s, tl_json *image,
                            const tl_item **first, tl_error *err)
{
    const tl_json *axes = tl_json_get(image, "axes"), *old = tl_json_get(image, "datasets");
    for (size_t i = 0; i < tl_json_count(old) && !*first; i++) {
        const tl_item *level = level_of(c, at, image, i);
        if (level && level->original.is_selected) *first = level;
    }
    if (!*first) return TL_OK;
    const tl_transform *t = (*first)->original.array->transform;
    const tl_json *names =
        !axes && t->input_rank == 5 ? tl_json_literal(s->arena, TL_OME_IMPLIED_AXES) : axes;
    tl_json *datasets = tl_json_array(s->arena);
    for (size_t i = 0; i < old->length; i++) {
        const tl_item *level = level_of(c, at, image, i);
        tl_json *dataset = tl_json_edit(s->arena, tl_json_at(old, i));
        if (level) t = level->original.array->transform;
        TL_TRY(read_selection(s, names, t, err));
        TL_TRY(follow_transformations(s, dataset, true, err));
        tl_json_push(s->arena, datasets, dataset);
    }
    if (axes) tl_json_set(s->arena, image, "axes", without_dropped(s, axes));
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
        const tl_item *first = NULL;
        tl_json *image = tl_json_is(tl_json_at(old, i), TL_JSON_OBJECT)
                             ? tl_json_edit(arena, tl_json_at(old, i))
                             : NULL;
        selecting s = {.arena = arena};
        if (image) TL_TRY(follow_image(c, at, &s, image, &first, err));
        tl_json_push(arena, images, first ? image : tl_json_at(old, i));
        if (first && !i) TL_TRY(follow_omero(&s, first->original.array->transform, ome, err));
    }
    tl_json_set(arena, ome, "multiscales", images);
    if (nested) tl_json_set(arena, attributes, "ome", ome);
    return TL_OK;
}

tl_code tl_ome_follow_selection(tl_copy *c, tl_error *err)
{
    for (size_t i = 0; i < c->count && c->wanted.select && !c->converts_image; i++) {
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
