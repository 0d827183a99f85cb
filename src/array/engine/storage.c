/* Finds out which chunks of a selection are stored, at a cost that follows what is stored. */
#include "array/engine/storage.h"

/* Up to this many chunks are looked up one by one. Beyond it, listing the keys is cheaper. */
enum { FEW_CHUNKS = 1024 };

typedef struct scan {
    tl_chunked *driver;
    const tl_description *description;
    const tl_selection *selection;
    bool present, absent;
    const tl_selection *piece; /* Of the cell in hand. */
} scan;

static tl_code examine_location(void *arg, const tl_location *location, bool is_spread,
                                tl_error *err)
{
    scan *c = arg;
    tl_object *object;
    bool is_gzipped;
    TL_TRY(tl_location_open(c->driver->base.kvstore, location, TL_ACCESS_NOTHING, &object,
                            &is_gzipped, err));
    const tl_chunk_options options = {.key = location->key, .index_cache = &c->driver->index_cache};
    tl_code rc = TL_OK;
    if (object && location->codec->ops->scan_stored)
        rc = location->codec->ops->scan_stored(location->codec, &options,
                                               (tl_stored){object, 0, object->size, NULL}, c->piece,
                                               &c->present, &c->absent, err);
    else
        *(object ? &c->present : &c->absent) = true;
    tl_object_release(object);
    return rc;
}

static tl_code examine(scan *c, const int64_t *cell, const tl_selection *piece, tl_error *err)
{
    c->piece = piece;
    TL_TRY(tl_visit_locations(c->driver->base.kvstore, c->description, cell, piece,
                              &(tl_location_visitor){examine_location, c, "reading", TL_ALONE},
                              err));
    return tl_work_check(err);
}

static tl_code examine_key(void *arg, const char *key, tl_error *err)
{
    scan *c = arg;
    const tl_grid *grid = &c->description->grid;
    int64_t cell[TL_MAX_RANK];
    if (!c->driver->format->cell_of(c->description, key, cell)) return TL_OK;
    tl_box box;
    for (int d = 0; d < grid->rank; d++) {
        box.origin[d] = tl_grid_cell_start(&grid->dims[d], cell[d]);
        box.shape[d] = tl_grid_cell_start(&grid->dims[d], cell[d] + 1) - box.origin[d];
    }
    tl_selection piece;
    tl_selection_copy(&piece, c->selection);
    if (!tl_selection_clip(&piece, &box)) return TL_OK;
    for (int d = 0; d < grid->rank; d++) piece.start[d] -= box.origin[d];
    TL_TRY(examine(c, cell, &piece, err));
    return c->present ? TL_ABORTED : TL_OK; /* One is enough. */
}

static tl_code run_scan(scan *c, unsigned asked, tl_arena *arena, tl_error *err)
{
    tl_split split;
    TL_TRY(tl_split_init(&split, c->selection, &c->description->grid, arena, err));
    bool by_listing = split.count > FEW_CHUNKS && c->driver->format->cell_of;
    for (int a = 0; a < c->selection->axis_count; a++) by_listing &= !c->selection->axes[a].points;
    for (int64_t i = 0; i < split.count; i++) {
        const bool seeks_present = (asked & TL_NOT_STORED) && !c->present;
        if (!((asked & TL_FULLY_STORED) && !c->absent) && (!seeks_present || by_listing)) break;
        int64_t cell[TL_MAX_RANK];
        tl_selection piece;
        tl_split_piece(&split, i, cell, &piece);
        TL_TRY(examine(c, cell, &piece, err));
    }
    if (!by_listing || c->present || !(asked & TL_NOT_STORED)) return TL_OK;
    tl_code rc =
        tl_kv_list_checked(c->driver->base.kvstore, c->description->prefix, c->driver->metadata_key,
                           &(tl_lister){.found = examine_key, .arg = c, .shallow = false}, err);
    return c->present ? TL_OK : rc;
}

static const char visitor_key;

/* Every view passes the question of what is stored on to the arrays that it is made of. */
tl_code tl_array_visit_stored(const tl_array *view, const tl_stored_visitor *visitor, tl_error *err)
{
    tl_arena arena = {0};
    tl_transform *t;
    tl_selection selection;
    tl_scope scope;
    tl_code rc = tl_array_resolve_for_io(view, &arena, &t, err);
    if (rc || tl_transform_is_empty(t)) return tl_arena_finish(&arena, rc, err);
    rc = tl_selection_of_transform(t, (int64_t[TL_MAX_RANK]){0}, &arena, &selection, err);
    tl_scope_enter(&scope, &visitor_key, (void *)visitor);
    if (!rc) rc = tl_driver_storage(view->driver, &selection, &(unsigned){TL_FULLY_STORED}, err);
    tl_scope_leave(&scope);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_chunked_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    const tl_stored_visitor *visitor = tl_scope_get(&visitor_key);
    if (visitor) return visitor->visit(visitor->arg, (tl_chunked *)driver, selection, err);
    tl_description *description = tl_chunked_current((tl_chunked *)driver);
    scan c = {.driver = (tl_chunked *)driver,
              .description = description,
              .selection = selection,
              .present = false,
              .absent = false};
    tl_arena arena = {0};
    tl_code rc = tl_arena_finish(&arena, run_scan(&c, *holds, &arena, err), err);
    if (!rc) rc = tl_recheck_array((tl_chunked *)driver, NULL, 0, err);
    tl_description_release(description);
    if (c.present) *holds &= ~(unsigned)TL_NOT_STORED;
    if (c.absent) *holds &= ~(unsigned)TL_FULLY_STORED;
    return rc;
}
