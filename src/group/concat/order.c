/* Orders the parts by their coordinates, and finds those that overlap. */
#include <stdlib.h>

#include "group/concat/examine.h"

typedef struct placed {
    size_t part;
    const tl_cf_summary *coordinate;
} placed;

/* Coordinates that are no numbers have no order, but equal ones still come together. */
static int compare_coordinates(const tl_cf_summary *a, const tl_cf_summary *b)
{
    if (a->count && b->count) return tl_cf_compare(a->least, b->least);
    return (a->digest > b->digest) - (a->digest < b->digest);
}

static int compare_placed(const void *left, const void *right)
{
    const placed *a = left, *b = right;
    const int order = compare_coordinates(a->coordinate, b->coordinate);
    return order ? order : (a->part > b->part) - (a->part < b->part);
}

/* 1 or -1 if it runs from one extreme to the other, and otherwise 0. */
static int direction_of(const tl_cf_summary *c)
{
    const int direction = tl_cf_compare(c->last, c->first);
    const bool spans_all = !tl_cf_compare(direction > 0 ? c->first : c->last, c->least) &&
                           !tl_cf_compare(direction > 0 ? c->last : c->first, c->greatest);
    return spans_all ? direction : 0;
}

static tl_key_text show(const tl_joined *joined, const placed *p)
{
    return tl_kv_show(joined->parts[p->part].store, "");
}

static tl_code sort(tl_joined *j, placed *list, tl_error *err)
{
    const size_t count = j->order_count;
    const placed *directed = NULL;
    qsort(list, count, sizeof *list, compare_placed);
    for (const placed *p = list; p < list + count; p++) {
        const tl_cf_summary *own = p->coordinate, *before = p > list ? p[-1].coordinate : NULL;
        if (before && (own->count ? tl_cf_compare(own->least, before->greatest) <= 0
                                  : own->digest == before->digest))
            return tl_fail(err, TL_FAILED_PRECONDITION, "The values of \"%s\" overlap in %s and %s",
                           j->dimension, show(j, p - 1).text, show(j, p).text);
        if (directed && direction_of(own) == -direction_of(directed->coordinate))
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "The values of \"%s\" run in opposite directions in %s and %s",
                           j->dimension, show(j, directed).text, show(j, p).text);
        if (direction_of(own)) directed = p;
    }
    const bool falls = directed && direction_of(directed->coordinate) < 0;
    for (size_t i = 0; i < count && list->coordinate->count; i++)
        j->order[i] = list[falls ? count - 1 - i : i].part;
    return TL_OK;
}

tl_code tl_order_parts(tl_joined *j, const tl_cf_summary *coordinates, tl_error *err)
{
    j->order = tl_arena_array(&j->arena, j->part_count, sizeof *j->order);
    j->edges = tl_arena_zeroed(&j->arena, (j->part_count + 1) * sizeof *j->edges);
    TL_TRY(tl_arena_check(&j->arena, TL_OK, err));
    for (size_t i = 0; i < j->part_count; i++)
        if (j->parts[i].length) j->order[j->order_count++] = i;
    if (coordinates && j->order_count) {
        placed *list = malloc(j->order_count * sizeof *list);
        if (!list) return tl_no_memory(err);
        for (size_t i = 0; i < j->order_count; i++)
            list[i] = (placed){.part = j->order[i], .coordinate = &coordinates[j->order[i]]};
        const tl_code rc = sort(j, list, err);
        free(list);
        TL_TRY(rc);
    }
    for (size_t i = 0; i < j->order_count; i++)
        j->edges[i + 1] = tl_add_saturated(j->edges[i], j->parts[j->order[i]].length);
    return j->edges[j->order_count] < TL_INF
               ? TL_OK
               : tl_fail(err, TL_OUT_OF_RANGE, "Together the files are too long along \"%s\"",
                         j->dimension);
}
