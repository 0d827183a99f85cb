/* Keeps the copy of an NCZarr dataset one that netCDF-C opens, and a GeoZarr raster in place. */
#include "formats/zarr/conventions/geozarr.h"
#include "formats/zarr/conventions/nczarr.h"
#include "formats/zarr/ops/jobs.h"
#include "formats/zarr/zarr.h"
#include "ops/copy/copy.h"

static tl_code follow_selection(tl_arena *arena, tl_item *item, tl_error *err)
{
    tl_original *o = &item->original;
    if (!o->is_selected || !tl_nczarr_references(NULL, o->attributes)) return TL_OK;
    for (const tl_item *group = item->parent; group; group = group->parent)
        tl_nczarr_narrow_group(arena, group->attributes, group->folder, o->attributes, o->names,
                               o->array->shape);
    tl_nczarr_narrow_array(arena, o->attributes, o->names);
    if (tl_array_rank(o->array)) return TL_OK;
    tl_dim scalar = tl_dim_explicit(0, 1);
    scalar.label = TL_NCZARR_SCALAR;
    return tl_original_transform(arena, o, 1, &scalar, &(tl_map){0}, err);
}

/* Only a whole dataset that stays in Zarr v2 keeps NCZarr's records. */
static tl_code follow_copy(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const bool is_zarr2 = c->place.format == &tl_zarr2,
               is_dataset = is_zarr2 && tl_nczarr_key(c->items[0]->attributes, TL_NCZARR_ROOT);
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        if (!is_dataset)
            tl_nczarr_detach(arena, item->attributes ? item->attributes : item->original.attributes,
                             is_zarr2);
        else if (!item->attributes)
            TL_TRY(tl_item_wrap(item, follow_selection(arena, item, err), err));
    }
    return tl_arena_check(arena, TL_OK, err);
}

static void detach(tl_arena *arena, tl_json *attributes)
{
    tl_nczarr_detach(arena, attributes, false);
}

const tl_convention tl_nczarr_convention = {
    .names = tl_nczarr_names,
    .retype = tl_nczarr_set_type,
    .detach = detach,
    .follow_copy = follow_copy,
};

const tl_convention tl_geozarr_convention = {.select = tl_geozarr_select};
