/* Spares a comparison of two versions of one array the chunks that they share. */
#include "array/engine/chunked.h"
#include "ops/diff/diff.h"
#include "ops/history/history.h"
#include "ops/scan/regions.h"

static const tl_json *without_attributes(tl_arena *arena, const tl_description *description)
{
    tl_json *metadata = tl_json_edit(arena, description->metadata);
    const char *member = description->format->attributes_member;
    if (member) tl_json_set(arena, metadata, member, NULL);
    return metadata;
}

tl_code tl_diff_match_versions(tl_arena *arena, tl_driver *const *drivers,
                               tl_transform *const *maps, const tl_description **out, tl_error *err)
{
    const char *places[2];
    tl_description *both[2];
    *out = NULL;
    for (int side = 0; side < 2; side++) {
        const tl_kvstore *store = drivers[side]->kvstore;
        tl_site site;
        if (drivers[side]->ops != &tl_chunked_ops || !tl_history_of(store)) return TL_OK;
        const tl_kv *kv = store->kv;
        TL_TRY(tl_kv_locate(kv->bases[kv->base_count - 1], arena, &site, err));
        places[side] = tl_arena_printf(arena, "%s %s|%s:%s", site.domain, site.path, kv->ops->name,
                                       store->path);
        both[side] = tl_chunked_current((tl_chunked *)drivers[side]);
        TL_TRY(tl_arena_adopt(arena, both[side], tl_description_release, err));
    }
    const tl_format *format = both[0]->format;
    if (tl_streq(places[0], places[1]) && format == both[1]->format && format->cell_of &&
        !format->collection && tl_transform_equal(maps[0], maps[1]) &&
        tl_json_equal(tl_json_or_null(tl_json_get(both[0]->spec, "field")),
                      tl_json_or_null(tl_json_get(both[1]->spec, "field"))) &&
        tl_json_equal(without_attributes(arena, both[0]), without_attributes(arena, both[1])))
        *out = both[0];
    return tl_arena_check(arena, TL_OK, err);
}

typedef struct choice {
    tl_blocks *blocks;
    const tl_driver *driver;
    const tl_transform *map;
    const tl_description *description;
} choice;

static tl_code choose_chunk(void *arg, const char *key, tl_key_change change, tl_error *err)
{
    const choice *c = arg;
    int64_t cell[TL_MAX_RANK];
    tl_box box;
    key += strlen(c->driver->kvstore->path);
    if (!c->description->format->cell_of(c->description, key, cell)) return TL_OK;
    tl_grid_cell_box(&c->description->grid, cell, &box);
    return tl_box_preimage(c->map, &box) ? tl_blocks_choose_box(c->blocks, &box, err) : TL_OK;
}

tl_code tl_diff_choose_changed(tl_blocks *blocks, tl_driver *const *drivers,
                               const tl_transform *map, const tl_description *description,
                               tl_error *err)
{
    choice c = {.blocks = blocks, .driver = drivers[0], .map = map, .description = description};
    return tl_history_of(drivers[0]->kvstore)
        ->compare(drivers[0]->kvstore, drivers[1]->kvstore, choose_chunk, &c, err);
}
