/* Finds the finished blocks of a copy whose objects have gone from the target since.
 *
 * An object that holds only the fill value is never stored, so one that is absent need not be lost.
 * The count in the records tells whether any is. */
#include "array/scan/scan.h"
#include "ops/copy/copy.h"

typedef struct audit {
    tl_copy *copy;
    const tl_item *item;
    const tl_copy_pass *pass; /* Its last. */
    int64_t count;
    tl_table *cells; /* Optional. Gets the cells of the objects that are counted. */
} audit;

/* The index in the pass of the block that has the cell, or -1 unless that is done. */
static int64_t finished_block(const audit *a, const int64_t *cell)
{
    const tl_copy_pass *pass = a->pass;
    const tl_array *array = a->item->values;
    const int rank = tl_array_rank(array);
    int64_t at[TL_MAX_RANK], index = 0;
    for (int d = 0; d < rank; d++) {
        const int64_t start =
            tl_grid_cell_start(&a->item->target.description->grid.dims[d], cell[d]) -
            array->transform->dims[d].lower;
        if (start < 0 || start >= array->shape[d]) return -1;
        at[d] = start / pass->block[d];
        if (!pass->hulls) index = index * tl_ceil_div(array->shape[d], pass->block[d]) + at[d];
    }
    for (int64_t low = 0, high = pass->count; pass->hulls;) {
        if (low == high) return -1;
        const int64_t *hull = pass->hulls[index = low + (high - low) / 2];
        int d = 0;
        while (d < rank && hull[d] / pass->block[d] == at[d]) d++;
        if (d >= rank) break;
        if (hull[d] / pass->block[d] < at[d])
            low = index + 1;
        else
            high = index;
    }
    return tl_copy_is_done(a->copy, pass->first + index, 1) ? index : -1;
}

static tl_code count_object(void *arg, const tl_scanned *found, tl_error *err)
{
    audit *a = arg;
    if (finished_block(a, found->cell) < 0) return TL_OK;
    a->count++;
    const size_t size = (size_t)found->box.rank * sizeof *found->cell;
    return !a->cells || tl_table_insert(a->cells, found->cell, size) ? TL_OK : tl_no_memory(err);
}

static tl_code list_target(audit *a, tl_error *err)
{
    tl_scan scan = {.driver = (tl_chunked *)a->item->target.array->driver,
                    .description = a->item->target.description,
                    .is_serial = true,
                    .object = count_object,
                    .arg = a,
                    .lacks_metadata = true};
    return tl_scan_listing(&scan, err);
}

static audit audit_of(tl_copy *c, const tl_item *item)
{
    return (audit){.copy = c, .item = item, .pass = &item->passes[item->pass_count - 1]};
}

tl_code tl_copy_count_objects(tl_copy *c, const tl_item *item, int64_t *count, tl_error *err)
{
    audit a = audit_of(c, item);
    TL_TRY(list_target(&a, err));
    *count += a.count;
    return TL_OK;
}

/* Marks the finished blocks that lack the object of a cell which the box touches. */
static tl_code mark_box(const audit *a, const tl_box *box, bool *lost, tl_error *err)
{
    const tl_grid *grid = &a->item->target.description->grid;
    int64_t first[TL_MAX_RANK], counts[TL_MAX_RANK], cell[TL_MAX_RANK];
    for (int d = 0; d < box->rank; d++) {
        const int64_t start = box->origin[d] + a->item->values->transform->dims[d].lower;
        cell[d] = first[d] = tl_grid_cell_of(&grid->dims[d], start);
        counts[d] = tl_grid_cell_of(&grid->dims[d], start + box->shape[d] - 1) + 1 - first[d];
    }
    do {
        if (tl_table_find(a->cells, cell, (size_t)box->rank * sizeof *cell)) continue;
        const int64_t index = finished_block(a, cell);
        if (index >= 0) lost[index] = true;
    } while (tl_next_position(box->rank, first, counts, cell));
    return tl_work_check(err);
}

static tl_code mark_all(const audit *a, bool *lost, tl_error *err)
{
    tl_box box;
    for (size_t at = 0; a->item->is_sparse && tl_copy_next_stored(a->item, &at, &box);)
        TL_TRY(mark_box(a, &box, lost, err));
    for (int64_t i = 0; !a->item->is_sparse && i < a->pass->count; i++) {
        if (!tl_copy_is_done(a->copy, a->pass->first + i, 1)) continue;
        tl_pass_box(a->pass, i, &box);
        TL_TRY(mark_box(a, &box, lost, err));
    }
    return TL_OK;
}

tl_code tl_copy_find_lost(tl_copy *c, const tl_item *item, bool *lost, tl_error *err)
{
    tl_table cells = {0};
    audit a = audit_of(c, item);
    a.cells = &cells;
    tl_code rc = list_target(&a, err);
    /* Where several objects share a cell, those that are left do not vouch for it. */
    if (!rc && a.count > (int64_t)cells.count) tl_table_clear(&cells, NULL);
    if (!rc) rc = mark_all(&a, lost, err);
    tl_table_clear(&cells, NULL);
    return rc;
}
