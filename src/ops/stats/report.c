/* Spells the results of a reduction as JSON. */
#include "dtype/scalar.h"
#include "ops/stats/stats.h"

const tl_json *tl_stats_edges(tl_arena *arena, const tl_reduction *r, const tl_buffer *histogram)
{
    const int64_t bins = histogram ? histogram->shape[histogram->rank - 1] : r->options.bins;
    tl_json *edges = tl_json_array(arena);
    for (int64_t i = 0; bins && i <= bins; i++) {
        const double edge =
            i == bins && r->options.has_range ? r->options.range[1] : tl_bin_edge(&r->binning, i);
        tl_json_push(arena, edges, tl_scalar_to_json(arena, tl_dtype_find("float64"), &edge));
    }
    return edges;
}

/* `none`, unless it is NULL, is the element to spell as null. */
static const tl_json *nested(tl_arena *arena, const tl_buffer *b, int d, const char *at,
                             const char *none)
{
    if (d == b->rank)
        return none && memcmp(at, none, (size_t)b->dtype->size) == 0
                   ? &tl_json_null
                   : tl_scalar_to_json(arena, b->dtype, at);
    tl_json *list = tl_json_array(arena);
    for (int64_t i = 0; i < b->shape[d]; i++)
        tl_json_push(arena, list, nested(arena, b, d + 1, at + i * b->strides[d], none));
    return list;
}

tl_json *tl_stats_report(tl_arena *arena, const char *name, const tl_reduction *r,
                         tl_buffer *const results[static TL_STATS], bool has_values)
{
    tl_json *entry = tl_json_object(arena), *labels = tl_json_array(arena),
            *measures = tl_json_array(arena);
    tl_buffer cells;
    tl_reduction_describe(r, TL_STAT_COUNT, &cells);
    for (int k = 0; k < r->rank; k++)
        tl_json_push(arena, labels, tl_json_string(arena, r->transform->dims[r->kept[k]].label));
    tl_json_set_str(arena, entry, "name", name);
    tl_json_set_str(arena, entry, "dtype", r->driver->dtype->name);
    tl_json_set(arena, entry, "shape", tl_json_ints(arena, cells.rank, cells.shape));
    tl_json_set(arena, entry, "labels", labels);
    tl_json_set(arena, entry, "elements", tl_json_int(arena, r->elements));
    tl_json_set(arena, entry, "measures", measures);
    for (int m = 0; m < TL_STATS; m++) {
        if (!(r->options.measures & tl_bit(m))) continue;
        const char *none = m == TL_STAT_MIN || m == TL_STAT_MAX ? r->no_extreme : NULL;
        tl_json_push(arena, measures, tl_json_string(arena, tl_measure_names[m]));
        if (has_values)
            tl_json_set(arena, entry, tl_measure_names[m],
                        nested(arena, results[m], 0, results[m]->data, none));
        else if (none)
            tl_json_set(arena, entry, "missing_value", tl_scalar_to_json(arena, r->extreme, none));
        if (m == TL_STAT_HISTOGRAM)
            tl_json_set(arena, entry, "edges", tl_stats_edges(arena, r, results[m]));
    }
    return entry;
}
