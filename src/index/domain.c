/* Relates one domain to another. */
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
