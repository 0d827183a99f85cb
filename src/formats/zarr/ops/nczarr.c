/* Keeps the copy of an NCZarr dataset one that netCDF-C opens. */
#include "formats/zarr/conventions/nczarr.h"
#include "formats/zarr/ops/jobs.h"
#include "formats/zarr/zarr.h"
#include "ops/copy/copy.h"

/* Drops dimensions from the array's record, and gives the others their new lengths in its groups.
 */
static tl_code follow_selection(tl_arena *arena, tl_item *item, tl_error *err)
{
    tl_original *o = &item->original;
    const tl_json *references = tl_nczarr_references(NULL, o->attributes);
    if (!o->is_selected || !references) return TL_OK;
    tl_json *kept = tl_json_array(arena);
    for (size_t d = 0; d < references->length; d++) {
        const tl_json *reference = tl_json_at(references, d);
        const char *name = tl_nczarr_name_in(reference);
        const size_t next = tl_json_count(kept);
        const bool remains = tl_streq(name, tl_json_str(tl_json_at(o->names, next)));
        if (remains) tl_json_push(arena, kept, reference);
        for (const tl_item *group = item->parent; group; group = group->parent)
            if (tl_streq(tl_json_str(reference),
                         tl_arena_printf(arena, "/%s%s", group->folder, name)))
                tl_nczarr_set_length(arena, group->attributes, name,
                                     remains ? o->array->shape[next] : -1);
    }
    if (tl_json_count(kept) < references->length)
        tl_nczarr_set_references(arena, o->attributes, kept);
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
