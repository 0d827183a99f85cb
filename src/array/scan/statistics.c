/* Storage statistics: whether none, or all, of a selection is stored. */
#include "array/scan/scan.h"

/* Up to this many cells are looked up one by one. Beyond it, listing the keys is cheaper. */
enum { FEW_CELLS = 1024 };

typedef struct query {
    tl_scan lookups;
    const tl_selection *selection;
    bool seeks_present, seeks_absent; /* The scan ends once it has seen those. */
    bool present, absent;
} query;

static bool is_answered(const query *q)
{
    return (q->present || !q->seeks_present) && (q->absent || !q->seeks_absent);
}

static tl_code stop_if_answered(const query *q, tl_error *err)
{
    return is_answered(q) ? tl_fail(err, TL_ABORTED, "The answer is known") : TL_OK;
}

static tl_code note_absent(void *arg, const tl_scanned *found, tl_error *err)
{
    query *q = arg;
    q->absent = true;
    return stop_if_answered(q, err);
}

static tl_code note_object(void *arg, const tl_scanned *found, tl_error *err)
{
    query *q = arg;
    const tl_codec *codec = found->codec;
    if (codec->ops->scan_stored)
        TL_TRY(codec->ops->scan_stored(codec, &found->options, found->stored, found->piece,
                                       &q->present, &q->absent, err));
    else
        q->present = true;
    return stop_if_answered(q, err);
}

static tl_code note_listed(void *arg, const tl_scanned *found, tl_error *err)
{
    query *q = arg;
    tl_selection part;
    tl_selection_copy(&part, q->selection);
    if (!tl_selection_clip(&part, &found->box)) return TL_OK;
    const bool has_parts = found->codec->ops->scan_stored || tl_is_shard(found->codec);
    return has_parts ? tl_scan_cells(&q->lookups, &part, err) : note_object(q, found, err);
}

/* An absent chunk ends the lookups soon if few are stored, but only a listing finds a present one
 * as cheaply. */
static tl_code answer(query *q, unsigned asked, tl_error *err)
{
    const tl_description *description = q->lookups.description;
    bool lists = (asked & TL_NOT_STORED) && description->format->cell_of;
    for (int a = 0; a < q->selection->axis_count; a++) lists &= !q->selection->axes[a].points;
    if (lists) {
        tl_arena arena = {0};
        tl_split split;
        TL_TRY(tl_arena_finish(
            &arena, tl_split_init(&split, q->selection, &description->grid, &arena, err), err));
        lists = split.count > FEW_CELLS;
    }
    q->seeks_absent = asked & TL_FULLY_STORED;
    q->seeks_present = (asked & TL_NOT_STORED) && !lists;
    tl_code rc = is_answered(q) ? TL_OK : tl_scan_cells(&q->lookups, q->selection, err);
    if (rc == TL_ABORTED && is_answered(q)) rc = TL_OK;
    if (rc || !lists || q->present) return rc;

    tl_box bounds;
    tl_selection_bounds(q->selection, &bounds);
    tl_scan listing = q->lookups;
    listing.within = &bounds;
    listing.object = note_listed;
    q->seeks_present = true;
    rc = tl_scan_listing(&listing, err);
    return q->present ? TL_OK : rc;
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
    query q = {.lookups = {.driver = (tl_chunked *)driver,
                           .description = description,
                           .is_serial = true,
                           .object = note_object,
                           .absent = note_absent,
                           .arg = &q},
               .selection = selection};
    tl_code rc = answer(&q, *holds, err);
    if (!rc) rc = tl_recheck_array((tl_chunked *)driver, NULL, 0, err);
    tl_description_release(description);
    if (q.present) *holds &= ~(unsigned)TL_NOT_STORED;
    if (q.absent) *holds &= ~(unsigned)TL_FULLY_STORED;
    return rc;
}
