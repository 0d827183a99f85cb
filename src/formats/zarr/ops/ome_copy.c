/* Keeps OME-Zarr images true to their metadata when a copy changes their format. */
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

/* Gives the levels of images their axes, and the metadata the form that the target needs. */
static tl_code begin_copy(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    for (size_t i = 0; i < c->count; i++)
        for (const tl_item *group = c->items[i]->parent; group; group = group->parent)
            TL_TRY(name_axes(arena, c->items[i], group, err));
    if (c->converts_image) return TL_OK;
    TL_TRY(tl_ome_spread_selection(c, err));
    /* Members first, since they may take their version from a group around them. */
    for (size_t i = c->count; i-- > 0;) {
        tl_item *item = c->items[i];
        const bool nested = tl_json_get(item->attributes, "ome");
        if (item->attributes && c->place.format == &tl_zarr3 &&
            (is_version(item, "0.5") || (!nested && is_version(item, "0.4"))))
            tl_ome_convert(arena, item->attributes, TL_OME_0_5);
        if (c->place.format != &tl_zarr2 || !nested || !is_version(item, "0.5")) continue;
        tl_ome_convert(arena, item->attributes, TL_OME_0_4);
        tl_zarr2_jobs.images->prepare(&c->place, false);
    }
    return TL_OK;
}

const tl_convention tl_ome_convention = {.begin_copy = begin_copy,
                                         .follow_copy = tl_ome_follow_selection};
