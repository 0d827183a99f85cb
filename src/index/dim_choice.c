/* Turns labels, numbers and ranges into a list of dimensions. */
#include <inttypes.h>

#include "index/terms.h"

tl_code tl_normalize_dim(int64_t number, int rank, int *out, tl_error *err)
{
    if (number < -rank || number >= rank)
        return tl_invalid(err, "Dimension index %" PRId64 " is outside valid range [%d, %d)",
                          number, -rank, rank);
    *out = (int)(number < 0 ? number + rank : number);
    return TL_OK;
}

static tl_code append(tl_dim_list *list, int dim, tl_error *err)
{
    if (list->count == (int)TL_COUNT(list->dims))
        return tl_invalid(err, "Too many dimensions are specified");
    list->dims[list->count++] = dim;
    return TL_OK;
}

static int64_t step_of(const tl_dim_spec *range)
{
    return range->step == TL_NONE ? 1 : tl_clamp(range->step, -1024, 1024);
}

static tl_code append_range(const tl_dim_spec *range, int rank, tl_dim_list *list, tl_error *err)
{
    const int64_t step = step_of(range);
    if (step == 0) return tl_invalid(err, "step must not be 0");
    int start = step > 0 ? 0 : rank - 1;
    int64_t stop = step > 0 ? rank : -1;
    if (range->start != TL_NONE) TL_TRY(tl_normalize_dim(range->start, rank, &start, err));
    if (range->stop != TL_NONE) {
        if (range->stop < -rank - 1 || range->stop > rank)
            return tl_invalid(
                err, "Dimension exclusive stop index %" PRId64 " is outside valid range [%d, %d]",
                range->stop, -rank - 1, rank);
        stop = range->stop < 0 ? range->stop + rank : range->stop;
        if (step > 0 ? stop < start : stop > start)
            return tl_invalid(err, "%d:%" PRId64 ":%" PRId64 " is not a valid range", start, stop,
                              step);
    }
    for (int64_t d = start; step > 0 ? d < stop : d > stop; d += step)
        TL_TRY(append(list, (int)d, err));
    return TL_OK;
}

tl_code tl_dims_list(const tl_transform *t, int rank, const tl_dim_spec *specs, int count,
                     tl_dim_list *out, tl_error *err)
{
    out->count = 0;
    for (const tl_dim_spec *spec = specs; spec < specs + count; spec++) {
        int dim;
        if (spec->label) {
            if (!t) return tl_invalid(err, "These dimensions cannot be specified by label");
            TL_TRY(tl_find_label(t->input_rank, t->dims, spec->label, &dim, err));
            TL_TRY(append(out, rank == t->input_rank ? dim : -1 - dim, err));
        } else if (spec->is_range) {
            TL_TRY(append_range(spec, rank, out, err));
        } else {
            TL_TRY(tl_normalize_dim(spec->start, rank, &dim, err));
            TL_TRY(append(out, dim, err));
        }
    }
    return TL_OK;
}

tl_code tl_dims_check_unique(const tl_dim_list *list, tl_error *err)
{
    for (int i = 1; i < list->count; i++)
        for (int before = 0; before < i; before++)
            if (list->dims[before] == list->dims[i])
                return tl_invalid(err, "Dimension %d specified more than once", list->dims[i]);
    return TL_OK;
}

tl_code tl_dims_count_new(const tl_dim_spec *specs, int count, int *out, tl_error *err)
{
    int64_t total = 0;
    for (const tl_dim_spec *spec = specs; spec < specs + count && total <= TL_MAX_RANK; spec++) {
        if (spec->label) return tl_invalid(err, "New dimensions cannot be specified by label");
        if (!spec->is_range) {
            total++;
            continue;
        }
        /* The length must not depend on the rank, so both ends count from the same side. */
        const int64_t step = step_of(spec);
        const int64_t start = spec->start != TL_NONE ? tl_clamp(spec->start, -1024, 1024)
                              : step > 0             ? 0
                                                     : -1;
        const int64_t stop = spec->stop != TL_NONE ? tl_clamp(spec->stop, -1024, 1024)
                             : step > 0            ? 0
                                                   : -1;
        const bool from_end = spec->stop != TL_NONE ? stop < 0 : step > 0;
        if (step == 0 || (start < 0) != from_end || (step > 0 ? stop < start : stop > start))
            return tl_invalid(err, "This range is not a valid specification for new dimensions");
        total += tl_ceil_div(stop - start, step);
    }
    *out = (int)total;
    return TL_OK;
}

tl_code tl_transform_find_dims(const tl_transform *t, const tl_dim_spec *specs, int spec_count,
                               int *numbers, int *count, tl_error *err)
{
    tl_dim_list list;
    TL_TRY(tl_dims_list(t, t->input_rank, specs, spec_count, &list, err));
    TL_TRY(tl_dims_check_unique(&list, err));
    *count = list.count;
    memcpy(numbers, list.dims, (size_t)list.count * sizeof *numbers);
    return TL_OK;
}
