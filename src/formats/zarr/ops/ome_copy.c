/* Keeps OME-Zarr images true to their metadata when a copy changes their format. */
#include <math.h>

#include "formats/zarr/ops/ome.h"
#include "formats/zarr/zarr.h"

bool tl_ome_is_level(const tl_item *item, const tl_item *group, const tl_json *dataset)
{
    return !item->attributes && tl_starts_with(item->name, group->folder) &&
           tl_streq(item->name + strlen(group->folder), tl_json_get_str(dataset, "path"));
}

static tl_code name_axes(tl_arena *arena, tl_item *item, const tl_item *group, tl_error *err)
{
    const tl_json *axes = tl_json_get(tl_ome_image(group->attributes), "axes"),
                  *datasets = tl_json_get(tl_ome_image(group->attributes), "datasets");
    for (size_t i = 0; i < tl_json_count(datasets) && !item->original.names; i++) {
        if (!tl_ome_is_level(item, group, tl_json_at(datasets, i))) continue;
        tl_json *names = tl_json_array(arena);
        for (size_t d = 0; d < tl_json_count(axes); d++)
            tl_json_push(arena, names, tl_ome_axis_name(tl_json_at(axes, d)));
        TL_TRY(tl_original_name(arena, &item->original,
                                axes ? names : tl_json_literal(arena, TL_OME_IMPLIED_AXES), err));
    }
    return TL_OK;
}

static bool is_version(const tl_item *group, const char *version)
{
    for (; group; group = group->parent) {
        const tl_json *ome = tl_ome_of(group->attributes);
        const tl_json *parts[] = {ome == group->attributes ? NULL : ome,
                                  tl_ome_image(group->attributes), tl_json_get(ome, "plate"),
                                  tl_json_get(ome, "well")};
        for (size_t i = 0; i < TL_COUNT(parts); i++)
            if (tl_json_get(parts[i], "version"))
                return tl_streq(tl_json_get_str(parts[i], "version"), version);
    }
    return false;
}

/* A volume has an offset in voxels. OME-Zarr places the centre of the first, which at a coarse
 * level lies further in. */
static tl_code place_level(tl_copy *c, tl_item *item, const tl_json *image, const tl_json *dataset,
                           tl_error *err)
{
    const tl_transform *t = item->original.array->transform;
    const tl_json *finest = tl_json_at(tl_json_get(image, "datasets"), 0);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    bool rounded = false;
    for (int d = 0; d < t->input_rank; d++) {
        const char *label = t->dims[d].label,
                   *unit =
                       tl_json_get_str(tl_json_at(tl_json_get(image, "axes"), (size_t)d), "unit");
        double scale = 1, translation = 0, first_scale = 1, offset = 0;
        tl_ome_transform(dataset, (size_t)d, &scale, &translation);
        tl_ome_transform(image, (size_t)d, &scale, &translation);
        tl_ome_transform(finest, (size_t)d, &first_scale, &(double){0});
        tl_ome_transform(image, (size_t)d, &first_scale, &(double){0});
        if (tl_name_index(TL_NAMES("x", "y", "z"), label) >= 0) {
            const double centred = (translation - (scale - first_scale) / 2) / scale;
            offset = round(centred);
            if (!(scale > 0 && fabs(offset) < 1e15))
                return tl_invalid(err, "The scale or the translation of \"%s\" is not valid",
                                  label);
            rounded |= fabs(centred - offset) > 1e-3 && fabs(translation / scale - offset) > 1e-3;
            item->original.units[d] =
                (tl_unit){.multiplier = scale, .base = tl_nanometres(unit) > 0 ? unit : "nm"};
        }
        dims[d] = tl_dim_explicit((int64_t)offset, (int64_t)offset + tl_dim_size(t->dims[d]));
        dims[d].label = label;
        maps[d] = tl_map_strided(d, t->dims[d].lower - (int64_t)offset, 1);
    }
    if (rounded) tl_copy_warn(c, item, "The translation is rounded to whole voxels");
    return tl_original_transform(&c->base.arena, &item->original, t->input_rank, dims, maps, err);
}

static tl_code make_volume(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_item *root = c->items[0];
    const tl_json *image = tl_ome_image(root->attributes),
                  *datasets = tl_json_get(image, "datasets");
    if (root->original.stored) return TL_OK;
    if (!tl_ome_is_image(root))
        return tl_invalid(err, "Of groups, only an OME-Zarr image can become a volume");
    size_t kept = 1;
    for (size_t i = 0; i < datasets->length; i++) {
        size_t at = kept;
        while (at < c->count && !tl_ome_is_level(c->items[at], root, tl_json_at(datasets, i))) at++;
        if (at == c->count && c->part) continue;
        if (at == c->count)
            return tl_fail(err, TL_NOT_FOUND, "The image has no array for its level %s",
                           tl_json_show(tl_json_get(tl_json_at(datasets, i), "path")).text);
        tl_item *level = c->items[at];
        c->items[at] = c->items[kept];
        c->items[kept++] = level;
        TL_TRY(
            tl_item_wrap(level, place_level(c, level, image, tl_json_at(datasets, i), err), err));
    }
    for (size_t i = kept; i < c->count; i++)
        if (!c->items[i]->attributes)
            tl_copy_warn(c, c->items[i], "It is no level of the image, so it is left out");
    c->count = kept;
    c->place.jobs->images->prepare(&c->place, tl_ome_is_segmentation(root->attributes));
    tl_ome_convert(arena, root->attributes, TL_OME_0_4);
    tl_json_set(arena, root->attributes, "multiscales", NULL);
    return TL_OK;
}

/* Gives the levels of images their axes, and the metadata the form that the target needs. For a
 * volume, this leaves only the root and the levels, in their order. */
static tl_code begin_copy(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    for (size_t i = 0; i < c->count; i++)
        for (const tl_item *group = c->items[i]->parent; group; group = group->parent)
            TL_TRY(name_axes(arena, c->items[i], group, err));
    if (c->place.jobs->volume) return make_volume(c, err);
    /* Members first, since they may take their version from a group around them. */
    for (size_t i = c->count; i-- > 0;) {
        tl_item *item = c->items[i];
        const bool nested = tl_json_get(item->attributes, "ome");
        if (item->attributes && c->place.format == &tl_zarr3 && !nested && is_version(item, "0.4"))
            tl_ome_convert(arena, item->attributes, TL_OME_0_5);
        if (c->place.format != &tl_zarr2 || !nested || !is_version(item, "0.5")) continue;
        tl_ome_convert(arena, item->attributes, TL_OME_0_4);
        tl_zarr2_jobs.images->prepare(&c->place, false);
    }
    return TL_OK;
}

const tl_convention tl_ome_convention = {.begin_copy = begin_copy,
                                         .follow_copy = tl_ome_follow_selection};
