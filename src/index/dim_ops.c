/* Applies dimension expressions. Each operation rearranges the identity, which is then composed. */
#include <inttypes.h>

#include "index/terms.h"

/* A new domain, and how each old dimension follows from it. */
typedef struct change {
    const tl_transform *old;
    tl_dim_list *chosen;
    int rank;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
} change;

static tl_code check_count(const change *c, const tl_dim_op *op, tl_error *err)
{
    if (op->for_each ? op->count == 1 : op->count == c->chosen->count) return TL_OK;
    return tl_invalid(err, "Number of dimensions (%d) does not match number of values (%d)",
                      c->chosen->count, op->count);
}

static tl_code translate_or_stride(change *c, tl_dim_op_kind kind, int d, int64_t value,
                                   tl_error *err)
{
    tl_dim *dim = &c->dims[d];
    if (kind == TL_OP_STRIDE) {
        if (value == 0) return tl_invalid(err, "Stride must be non-zero");
        c->maps[d].stride = value;
        return tl_dim_preimage(*dim, 0, value, dim, err);
    }
    if (!tl_is_finite(value))
        return tl_fail(err, kind == TL_OP_TRANSLATE_TO ? TL_OUT_OF_RANGE : TL_INVALID_ARGUMENT,
                       "%" PRId64 " is outside the valid range of positions", value);
    if (kind == TL_OP_TRANSLATE_TO && dim->lower == TL_NO_LOWER)
        return tl_invalid(err, "Interval %s is not bounded below", tl_show_dim(*dim).text);
    const int64_t shift = kind == TL_OP_TRANSLATE_TO   ? value - dim->lower
                          : kind == TL_OP_TRANSLATE_BY ? value
                                                       : -value;
    c->maps[d].offset = -shift;
    return tl_dim_preimage(*dim, -shift, 1, dim, err);
}

static tl_code apply_values(change *c, const tl_dim_op *op, tl_error *err)
{
    TL_TRY(check_count(c, op, err));
    for (int i = 0; i < c->chosen->count; i++) {
        const int64_t value = op->values[op->for_each ? 0 : i];
        const int d = c->chosen->dims[i];
        tl_code rc = value == TL_NONE ? TL_OK : translate_or_stride(c, op->kind, d, value, err);
        if (rc) return tl_wrap(err, rc, "In dimension %d", d);
    }
    return TL_OK;
}

static void place(change *c, int old, int at)
{
    c->dims[at] = c->old->dims[old];
    c->maps[old].input_dim = at;
}

static bool has(const tl_dim_list *list, int dim)
{
    for (int i = 0; i < list->count; i++)
        if (list->dims[i] == dim) return true;
    return false;
}

static tl_code transpose(change *c, const tl_dim_op *op, tl_error *err)
{
    tl_dim_list targets = {c->chosen->count, {0}};
    if (op->count == 1 && !op->targets->label && !op->targets->is_range) {
        if (!targets.count) return TL_OK;
        TL_TRY(tl_normalize_dim(op->targets->start, c->rank - targets.count + 1, &targets.dims[0],
                                err));
        for (int i = 1; i < targets.count; i++) targets.dims[i] = targets.dims[0] + i;
    } else {
        TL_TRY(tl_dims_list(NULL, c->rank, op->targets, op->count, &targets, err));
        TL_TRY(tl_dims_check_unique(&targets, err));
    }
    if (targets.count != c->chosen->count)
        return tl_invalid(
            err, "Number of selected dimensions (%d) must equal number of target dimensions (%d)",
            c->chosen->count, targets.count);
    for (int i = 0; i < targets.count; i++) place(c, c->chosen->dims[i], targets.dims[i]);
    for (int old = 0, at = 0; old < c->rank; old++) {
        if (has(c->chosen, old)) continue;
        while (has(&targets, at)) at++;
        place(c, old, at++);
    }
    *c->chosen = targets;
    return TL_OK;
}

static tl_code diagonal(change *c, tl_error *err)
{
    TL_TRY(tl_check_rank(c->rank - c->chosen->count + 1, err));
    tl_dim common = tl_dim_unknown();
    c->rank = 1;
    for (int old = 0; old < c->old->input_rank; old++) {
        if (!has(c->chosen, old)) place(c, old, c->rank++);
    }
    for (int i = 0; i < c->chosen->count; i++) {
        const tl_dim dim = c->old->dims[c->chosen->dims[i]];
        common = tl_dim_overlap(common, dim);
        common.implicit_lower &= dim.implicit_lower;
        common.implicit_upper &= dim.implicit_upper;
        c->maps[c->chosen->dims[i]].input_dim = 0;
    }
    c->dims[0] = common;
    *c->chosen = (tl_dim_list){1, {0}};
    return TL_OK;
}

static tl_code label(change *c, const tl_dim_op *op, tl_error *err)
{
    TL_TRY(check_count(c, op, err));
    for (int i = 0; i < c->chosen->count; i++)
        c->dims[c->chosen->dims[i]].label = op->labels[op->for_each ? 0 : i];
    return tl_check_labels(c->rank, c->dims, err);
}

static tl_code mark_bounds(change *c, const tl_dim_op *op, tl_error *err)
{
    if (op->count != 2)
        return tl_invalid(err, "Marking bounds takes two values, not %d", op->count);
    for (int i = 0; i < c->chosen->count; i++) {
        const int d = c->chosen->dims[i];
        tl_dim *dim = &c->dims[d];
        if (op->values[0] != TL_NONE) dim->implicit_lower = op->values[0];
        if (op->values[1] != TL_NONE) dim->implicit_upper = op->values[1];
        for (int o = 0; (dim->implicit_lower || dim->implicit_upper) && o < c->old->output_rank;
             o++)
            if (c->old->maps[o].kind == TL_MAP_ARRAY && c->old->maps[o].shape[d] != 1)
                return tl_invalid(
                    err,
                    "Cannot mark input dimension %d as having implicit bounds because it indexes "
                    "the index array map for output dimension %d",
                    d, o);
    }
    return TL_OK;
}

static tl_code rearrange(const tl_transform *t, const tl_dim_op *op, tl_dim_list *chosen,
                         tl_transform **out, tl_error *err)
{
    change c = {.old = t, .chosen = chosen, .rank = t->input_rank};
    for (int d = 0; d < c.rank; d++) {
        c.dims[d] = t->dims[d];
        c.maps[d] = tl_map_strided(d, 0, 1);
    }
    switch (op->kind) {
    case TL_OP_TRANSLATE_TO:
    case TL_OP_TRANSLATE_BY:
    case TL_OP_TRANSLATE_BACKWARD_BY:
    case TL_OP_STRIDE: TL_TRY(apply_values(&c, op, err)); break;
    case TL_OP_TRANSPOSE: TL_TRY(transpose(&c, op, err)); break;
    case TL_OP_DIAGONAL: TL_TRY(diagonal(&c, err)); break;
    case TL_OP_LABEL: TL_TRY(label(&c, op, err)); break;
    case TL_OP_MARK_BOUNDS_IMPLICIT: TL_TRY(mark_bounds(&c, op, err)); break;
    default: return tl_invalid(err, "Unknown operation %d", (int)op->kind);
    }
    return tl_transform_substitute(t,
                                   &(tl_transform){.refs = 1,
                                                   .input_rank = c.rank,
                                                   .output_rank = t->input_rank,
                                                   .dims = c.dims,
                                                   .maps = c.maps},
                                   out, err);
}

static int count_new_axes(const tl_dim_op *op)
{
    int count = 0;
    for (int i = 0; op->kind == TL_OP_INDEX && i < op->count; i++)
        count += op->terms[i].kind == TL_TERM_NEW_AXIS;
    return count;
}

static tl_code apply_terms(const tl_transform *t, const tl_dim_op *op, tl_dim_list *chosen,
                           tl_transform **out, tl_error *err)
{
    if (!op->for_each || op->count != 1 || op->terms->kind > TL_TERM_NEW_AXIS)
        return tl_terms_apply(t, op->terms, op->count, op->mode, chosen, out, err);
    tl_term terms[TL_COUNT(chosen->dims)];
    for (int i = 0; i < chosen->count; i++) terms[i] = op->terms[0];
    return tl_terms_apply(t, terms, chosen->count, op->mode, chosen, out, err);
}

/* Which of the chosen entries a new axis takes, as bits. */
static uint64_t entries_of_new_axes(const tl_dim_op *op, int chosen_count)
{
    if (op->for_each) return UINT64_MAX;
    int taken = 0, ellipsis = 0, next = 0;
    uint64_t entries = 0;
    for (int pass = 0; pass < 2; pass++, ellipsis = chosen_count - taken)
        for (const tl_term *term = op->terms; term < op->terms + op->count && next < 64; term++) {
            const int width = term->kind == TL_TERM_MASK ? (int)tl_clamp(term->rank, 0, 64)
                                                         : term->kind != TL_TERM_ELLIPSIS;
            if (pass && term->kind == TL_TERM_NEW_AXIS) entries |= (uint64_t)1 << next;
            *(pass ? &next : &taken) +=
                pass && term->kind == TL_TERM_ELLIPSIS ? (int)tl_max(ellipsis, 0) : width;
        }
    return entries;
}

/* With new axes, numbers count in the space that has them, while labels name old dimensions. */
static tl_code choose(const tl_transform *t, const tl_dim_spec *specs, int count,
                      const tl_dim_op *first, tl_dim_list *chosen, tl_error *err)
{
    int added = first ? count_new_axes(first) : 0;
    if (added && first->for_each) TL_TRY(tl_dims_count_new(specs, count, &added, err));
    if (t->input_rank + added > 2 * TL_MAX_RANK) return tl_check_rank(t->input_rank + added, err);
    TL_TRY(tl_dims_list(t, t->input_rank + added, specs, count, chosen, err));
    const uint64_t entries = added ? entries_of_new_axes(first, chosen->count) : 0;
    tl_dim_list fresh = {0};
    for (int i = 0; i < chosen->count; i++) {
        if (!(entries >> i & 1)) continue;
        if (chosen->dims[i] < 0)
            return tl_invalid(err, "Dimensions specified by label cannot be used with newaxis");
        fresh.dims[fresh.count++] = chosen->dims[i];
    }
    for (int i = 0; i < chosen->count; i++) {
        int slot = -1;
        for (int old = chosen->dims[i]; old < 0; old += !has(&fresh, slot)) slot++;
        if (slot >= 0) chosen->dims[i] = slot;
    }
    return tl_dims_check_unique(chosen, err);
}

tl_code tl_transform_apply(const tl_transform *transform, const tl_dim_spec *dims, int dim_count,
                           const tl_dim_op *ops, int op_count, tl_transform **out, tl_error *err)
{
    tl_dim_list chosen;
    *out = NULL;
    TL_TRY(choose(transform, dims, dim_count, op_count ? ops : NULL, &chosen, err));
    tl_transform *t = tl_transform_retain(transform);
    tl_code rc = TL_OK;
    for (int i = 0; i < op_count && !rc; i++) {
        tl_transform *next = NULL;
        if (i > 0 && count_new_axes(&ops[i]))
            rc = tl_invalid(err, "newaxis (`None`) not valid in chained indexing operations");
        else
            rc = (ops[i].kind == TL_OP_INDEX ? apply_terms : rearrange)(t, &ops[i], &chosen, &next,
                                                                        err);
        tl_transform_release(t);
        t = next;
    }
    *out = t;
    return rc;
}
