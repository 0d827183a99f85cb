/* Relates one domain to another. */
#include <stdio.h>

#include "index/transform.h"

static bool merge_bound(int64_t *bound, bool *implicit, int64_t other, bool other_implicit,
                        int64_t infinite)
{
    if (other == infinite && other_implicit) return true;
    if (*bound == infinite && *implicit) *bound = other;
    *implicit &= other_implicit;
    return *bound == other;
}

tl_code tl_domain_merge(int rank, tl_dim *into, const tl_dim *other, tl_error *err)
{
    for (int d = 0; d < rank; d++) {
        tl_dim a = into[d], b = other[d];
        if (!*a.label) a.label = b.label;
        if ((*b.label && !tl_streq(a.label, b.label)) ||
            !merge_bound(&a.lower, &a.implicit_lower, b.lower, b.implicit_lower, TL_NO_LOWER) ||
            !merge_bound(&a.upper, &a.implicit_upper, b.upper, b.implicit_upper, TL_NO_UPPER) ||
            a.lower > a.upper)
            return tl_invalid(err, "Mismatch in dimension %d: %s vs %s", d,
                              tl_show_dim(into[d]).text, tl_show_dim(b).text);
        into[d] = a;
    }
    return tl_check_labels(rank, into, err);
}

static bool has_labels(int rank, const tl_dim *dims)
{
    for (int d = 0; d < rank; d++)
        if (*dims[d].label) return true;
    return false;
}

tl_code tl_domain_align(int source_rank, const tl_dim *source, int target_rank,
                        const tl_dim *target, tl_map *maps, tl_error *err)
{
    const bool by_label = has_labels(source_rank, source) && has_labels(target_rank, target);
    int unpaired = target_rank;
    for (int s = source_rank; s-- > 0;) {
        int t = target_rank - 1;
        if (by_label && *source[s].label) {
            while (t >= 0 && !tl_streq(target[t].label, source[s].label)) t--;
        } else {
            for (t = unpaired - 1; by_label && t >= 0 && *target[t].label;) t--;
            unpaired = t < 0 ? 0 : t;
        }
        if (t >= 0 && tl_dim_size(source[s]) == tl_dim_size(target[t]))
            maps[s] = tl_map_strided(t, source[s].lower - target[t].lower, 1);
        else if (tl_dim_size(source[s]) == 1)
            maps[s] = tl_map_constant(source[s].lower);
        else if (t < 0)
            return tl_invalid(err,
                              "Error aligning dimensions: unmatched source dimension %d %s does "
                              "not have a size of 1",
                              s, tl_show_dim(source[s]).text);
        else
            return tl_invalid(err,
                              "Error aligning dimensions: source dimension %d %s mismatch with "
                              "target dimension %d %s",
                              s, tl_show_dim(source[s]).text, t, tl_show_dim(target[t]).text);
    }
    return TL_OK;
}

tl_code tl_find_label(int rank, const tl_dim *dims, const char *label, int *out, tl_error *err)
{
    if (!*label) return tl_invalid(err, "Dimension cannot be specified by empty label");
    char known[256] = "";
    for (int d = 0; d < rank; d++) {
        *out = d;
        if (tl_streq(dims[d].label, label)) return TL_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s\"%s\"", d ? ", " : "",
                 dims[d].label);
    }
    return tl_invalid(err, "Label \"%s\" does not match one of {%s}", label, known);
}

/* The bound that wins keeps its flag. Where they are equal, an explicit one wins. */
static void combine_bound(int64_t *bound, bool *implicit, int64_t other, bool other_implicit,
                          bool take_larger)
{
    if (*bound == other) {
        *implicit &= other_implicit;
    } else if ((other > *bound) == take_larger) {
        *bound = other;
        *implicit = other_implicit;
    }
}

tl_code tl_domain_combine(int rank, tl_dim *into, const tl_dim *other, bool hull, tl_error *err)
{
    for (int d = 0; d < rank; d++) {
        const tl_dim before = into[d], b = other[d];
        tl_dim *a = &into[d];
        if (!*a->label) a->label = b.label;
        if (*b.label && !tl_streq(a->label, b.label))
            return tl_invalid(err, "Mismatch in dimension %d: the labels \"%s\" and \"%s\" differ",
                              d, a->label, b.label);
        combine_bound(&a->lower, &a->implicit_lower, b.lower, b.implicit_lower, !hull);
        combine_bound(&a->upper, &a->implicit_upper, b.upper, b.implicit_upper, hull);
        a->upper = tl_max(a->lower, a->upper);
        if (!hull || (tl_dim_size(before) && tl_dim_size(b))) continue;
        a->lower = (tl_dim_size(before) ? before : b).lower;
        a->upper = (tl_dim_size(before) ? before : b).upper;
    }
    return tl_check_labels(rank, into, err);
}

static tl_code combine(const tl_transform *a, const tl_transform *b, bool hull, tl_transform **out,
                       tl_error *err)
{
    tl_dim dims[TL_MAX_RANK];
    *out = NULL;
    if (a->input_rank != b->input_rank)
        return tl_invalid(err, "Ranks do not match: %d vs %d", a->input_rank, b->input_rank);
    for (int d = 0; d < a->input_rank; d++) dims[d] = a->dims[d];
    TL_TRY(tl_domain_combine(a->input_rank, dims, b->dims, hull, err));
    return tl_transform_build(a->input_rank, dims, a->input_rank, NULL, out, err);
}

tl_code tl_domain_intersect(const tl_transform *a, const tl_transform *b, tl_transform **out,
                            tl_error *err)
{
    return combine(a, b, false, out, err);
}

tl_code tl_domain_hull(const tl_transform *a, const tl_transform *b, tl_transform **out,
                       tl_error *err)
{
    return combine(a, b, true, out, err);
}

tl_code tl_transform_slice(const tl_transform *t, const tl_transform *domain, tl_transform **out,
                           tl_error *err)
{
    const int rank = t->input_rank;
    const bool by_label = has_labels(rank, t->dims) && has_labels(domain->input_rank, domain->dims);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    *out = NULL;
    for (int d = 0; d < rank; d++) {
        dims[d] = t->dims[d];
        maps[d] = tl_map_strided(d, 0, 1);
    }
    for (int i = 0, next = 0, d; i < domain->input_rank || (!by_label && i < rank); i++) {
        const bool named = by_label && *domain->dims[i].label;
        if (!named && domain->input_rank != rank)
            return tl_invalid(
                err,
                "Rank of index domain (%d) must match rank of slice target (%d) when a "
                "dimension is unlabeled",
                domain->input_rank, rank);
        const tl_dim part = domain->dims[i];
        while (!named && by_label && next < rank && *t->dims[next].label) next++;
        if (named)
            TL_TRY(tl_find_label(rank, t->dims, part.label, &d, err));
        else if ((d = next++) >= rank)
            return tl_invalid(
                err, "The index domain has more unlabeled dimensions than the slice target");
        if (!tl_dim_contains(tl_dim_effective(dims[d]), part))
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "Cannot slice target dimension %d %s with index domain dimension %d %s",
                           d, tl_show_dim(dims[d]).text, i, tl_show_dim(part).text);
        dims[d] = (tl_dim){.lower = part.lower,
                           .upper = part.upper,
                           .implicit_lower = false,
                           .implicit_upper = false,
                           .label = *dims[d].label ? dims[d].label : part.label};
    }
    return tl_transform_substitute(
        t,
        &(tl_transform){
            .refs = 1, .input_rank = rank, .output_rank = rank, .dims = dims, .maps = maps},
        out, err);
}
