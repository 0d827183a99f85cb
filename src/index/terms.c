/* Turns an indexing expression into a transform from the new domain to the old, and composes it.
 *
 * The work goes through slots: one for each old dimension and each new axis, in their final order.
 * Terms claim slots, then each slot contributes zero or more dimensions to the result.
 */
#include "index/terms.h"

#include <inttypes.h>

enum { MAX_SLOTS = 2 * TL_MAX_RANK };

/* An array or a mask, as one list of positions for each old dimension that it takes. */
typedef struct positions {
    int rank;
    int64_t shape[TL_MAX_RANK];  /* As given. */
    int64_t stored[TL_MAX_RANK]; /* 1 where the values repeat. */
    int64_t count;
    int64_t *values; /* `count` for each dimension taken. */
    int end_dim;     /* Indexing on its own, it makes the dimensions just before this one. */
} positions;

typedef struct slot {
    const tl_term *term; /* NULL keeps the dimension. */
    positions *positions;
    int part;    /* Which of a mask's dimensions this is. */
    int old_dim; /* -1 for a new axis. */
    int first_dim, dim_count;
} slot;

typedef struct plan {
    tl_arena arena;
    tl_index_mode mode;
    bool numpy_rules;
    int slot_count;
    slot slots[MAX_SLOTS];
    /* The dimensions that arrays share when they broadcast together. */
    int joint_rank, joint_slot, joint_end_dim;
    int64_t joint_shape[TL_MAX_RANK];
    int rank;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
} plan;

/* The dimension that a slice leaves, and the offset and stride that map it to the old one. */
static tl_code slice_dim(tl_dim dim, const tl_term *slice, tl_dim *out, tl_map *map, tl_error *err)
{
    const int64_t step = slice->step == TL_NONE ? 1 : slice->step, sign = step < 0 ? -1 : 1;
    if (step == 0) return tl_invalid(err, "Invalid stride 0");
    if (slice->start != TL_NONE && !tl_is_finite(slice->start))
        return tl_invalid(err, "Invalid start index %" PRId64, slice->start);
    int64_t first = step > 0 ? dim.lower : dim.upper - 1,
            last = step > 0 ? dim.upper - 1 : dim.lower;
    if (slice->start != TL_NONE) first = slice->start;
    if (slice->stop != TL_NONE) last = tl_clamp(slice->stop, -TL_INF - 2, TL_INF + 2) - sign;
    const tl_dim taken =
        step > 0 ? tl_dim_explicit(first, last + 1) : tl_dim_explicit(last, first + 1);
    TL_TRY(tl_dim_check(taken, err));
    if (!tl_dim_contains(tl_dim_effective(dim), taken))
        return tl_fail(err, TL_OUT_OF_RANGE, "Slice interval %s is not contained within domain %s",
                       tl_show_dim(taken).text, tl_show_dim(dim).text);
    if (!tl_is_finite(first) && step != sign)
        return tl_invalid(err, "Slicing with a stride of %" PRId64 " requires a finite start",
                          step);
    out->lower = first / step;
    out->upper = tl_abs(last) == TL_INF
                     ? TL_NO_UPPER
                     : out->lower + tl_ceil_div(tl_dim_size(taken), tl_abs(step));
    /* Backwards, giving either end fixes both, as in TensorStore. */
    const bool open_start = slice->start == TL_NONE, open_stop = slice->stop == TL_NONE;
    out->implicit_lower =
        open_start && (step > 0 ? dim.implicit_lower : dim.implicit_upper && open_stop);
    out->implicit_upper =
        open_stop && (step > 0 ? dim.implicit_upper : dim.implicit_lower && open_start);
    out->label = dim.label;
    *map = tl_map_strided(0, first - out->lower * step, step);
    return tl_dim_check(*out, err);
}

static const char *element_at(const tl_term *term, const int64_t *position, int64_t size)
{
    int64_t offset = 0;
    for (int d = 0; d < term->rank; d++)
        offset = term->strides ? offset + position[d] * term->strides[d]
                               : offset * term->shape[d] + position[d] * size;
    return (const char *)term->data + offset;
}

/* Counts the positions that a mask selects, and lists them if `p` has room. */
static int64_t scan_mask(const tl_term *term, positions *p)
{
    int64_t origin[TL_MAX_RANK] = {0}, position[TL_MAX_RANK] = {0}, found = 0;
    if (tl_product(term->rank, term->shape, 1) == 0) return 0;
    if (!term->rank) return *element_at(term, position, 1) != 0;
    const int last = term->rank - 1;
    const int64_t width = term->shape[last], step = term->strides ? term->strides[last] : 1;
    do {
        const char *row = element_at(term, position, 1);
        const int64_t first = found;
        if (!p->values) {
            for (int64_t i = 0; i < width; i++) found += row[i * step] != 0;
            continue;
        }
        /* Each position is written, and stays only if it is selected. That spares a branch. */
        int64_t *columns = p->values + last * p->count;
        for (int64_t i = 0, count = p->count; i < width && found < count; i++) {
            columns[found] = i;
            found += row[i * step] != 0;
        }
        for (int d = 0; d < last; d++)
            for (int64_t k = first; k < found; k++) p->values[d * p->count + k] = position[d];
    } while (tl_next_position(last, origin, term->shape, position));
    return found;
}

static tl_code load_positions(tl_arena *arena, const tl_term *term, positions **out, tl_error *err)
{
    positions *p = *out = tl_arena_zeroed(arena, sizeof *p);
    if (!p) return tl_no_memory(err);
    const bool mask = term->kind == TL_TERM_MASK;
    p->rank = mask ? 1 : term->rank;
    for (int d = 0; d < p->rank; d++) {
        p->stored[d] = p->shape[d] = mask ? scan_mask(term, p) : term->shape[d];
        if (!mask && term->strides && term->strides[d] == 0) p->stored[d] = tl_min(p->shape[d], 1);
    }
    p->count = tl_product(p->rank, p->stored, 1);
    p->values =
        tl_arena_array(arena, (size_t)p->count, sizeof(int64_t) * (mask ? (size_t)term->rank : 1));
    if (!p->values) return tl_no_memory(err);
    if (mask) scan_mask(term, p);
    int64_t origin[TL_MAX_RANK] = {0}, position[TL_MAX_RANK] = {0};
    const int outer = p->rank ? p->rank - 1 : 0;
    const int64_t width = p->rank ? p->stored[outer] : 1;
    const int64_t step =
        p->rank && term->strides && !mask ? term->strides[outer] : (int64_t)sizeof(int64_t);
    for (int64_t at = 0; !mask && at < p->count; at += width) {
        const char *row = element_at(term, position, sizeof(int64_t));
        for (int64_t i = 0; i < width; i++)
            memcpy(&p->values[at + i], row + i * step, sizeof(int64_t));
        tl_next_position(outer, origin, p->stored, position);
    }
    return TL_OK;
}

static tl_code broadcast_jointly(plan *p, const positions *with, tl_error *err)
{
    int64_t shape[TL_MAX_RANK];
    const int rank = with->rank > p->joint_rank ? with->rank : p->joint_rank;
    for (int back = 1; back <= rank; back++) {
        int64_t a = back <= p->joint_rank ? p->joint_shape[p->joint_rank - back] : 1;
        int64_t b = back <= with->rank ? with->shape[with->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return tl_invalid(err, "Incompatible index array shapes: %s vs %s",
                              tl_show_shape(with->rank, with->shape).text,
                              tl_show_shape(p->joint_rank, p->joint_shape).text);
        shape[rank - back] = a == 1 ? b : a;
    }
    p->joint_rank = rank;
    memcpy(p->joint_shape, shape, (size_t)rank * sizeof *shape);
    return TL_OK;
}

static bool is_array(const tl_term *term)
{
    return term && (term->kind == TL_TERM_ARRAY || term->kind == TL_TERM_MASK);
}

/* A mask of rank 0 takes no dimension. In a plain expression it still marks a place, so it gets a
 * slot as a new axis does. */
static bool adds_slot(const tl_term *term, bool plain)
{
    return term->kind == TL_TERM_NEW_AXIS ||
           (plain && term->kind == TL_TERM_MASK && term->rank == 0);
}

static int slots_taken(const tl_term *term, bool plain)
{
    if (term->kind == TL_TERM_ELLIPSIS) return 0;
    return term->kind == TL_TERM_MASK && !adds_slot(term, plain) ? term->rank : 1;
}

/* Lays out the slots, and finds how many of them an ellipsis stands for. */
static tl_code count_slots(plan *p, int rank, const tl_term *terms, int count,
                           const tl_dim_list *chosen, int *ellipsis_size, tl_error *err)
{
    int added = 0, taken = 0, ellipses = 0;
    for (int i = 0; i < count && taken <= 2 * MAX_SLOTS; i++) {
        if (is_array(&terms[i])) TL_TRY(tl_check_rank(terms[i].rank, err));
        for (int d = 0; is_array(&terms[i]) && d < terms[i].rank; d++)
            if (terms[i].shape[d] < 0)
                return tl_invalid(err, "An index array has a negative extent");
        added += adds_slot(&terms[i], !chosen);
        taken += slots_taken(&terms[i], !chosen);
        ellipses += terms[i].kind == TL_TERM_ELLIPSIS;
    }
    if (ellipses > 1) return tl_invalid(err, "An index can only have a single ellipsis (`...`)");
    p->slot_count = rank + added;
    if (p->slot_count > MAX_SLOTS) return tl_check_rank(p->slot_count, err);
    *ellipsis_size = (chosen ? chosen->count : p->slot_count) - taken;
    if (chosen && (*ellipsis_size < 0 || (*ellipsis_size > 0 && !ellipses)))
        return tl_invalid(err,
                          "Indexing expression requires %d dimensions but selection has %d "
                          "dimensions",
                          taken, chosen->count);
    if (*ellipsis_size < 0)
        return tl_invalid(err,
                          "Indexing expression requires %d dimensions, and cannot be applied to "
                          "a domain of rank %d",
                          taken - added, rank);
    memset(p->slots, 0, (size_t)p->slot_count * sizeof *p->slots);
    return TL_OK;
}

static tl_code claim_slots(plan *p, const tl_term *terms, int count, const tl_dim_list *chosen,
                           int ellipsis_size, tl_error *err)
{
    int next = 0, arrays = 0;
    bool interrupted = false, in_place = p->mode == TL_INDEX_DEFAULT;
    for (const tl_term *term = terms; term < terms + count; term++) {
        positions *loaded = NULL;
        int taken = slots_taken(term, !chosen), first = next;
        if (term->kind == TL_TERM_ELLIPSIS) next += ellipsis_size;
        if (is_array(term)) TL_TRY(load_positions(&p->arena, term, &loaded, err));
        for (int part = 0; part < taken; part++, next++) {
            int s = chosen ? chosen->dims[next] : next;
            p->slots[s] = (slot){.term = term,
                                 .positions = loaded,
                                 .part = part,
                                 .old_dim = adds_slot(term, !chosen) ? -1 : 0,
                                 .first_dim = 0,
                                 .dim_count = 0};
        }
        const bool joins =
            term->kind == TL_TERM_INDEX && p->numpy_rules && p->mode == TL_INDEX_DEFAULT;
        if (!loaded && !joins) {
            interrupted |= arrays && term->kind != TL_TERM_INDEX;
        } else if (p->mode == TL_INDEX_OUTER) {
            if (!taken)
                return tl_invalid(err, "Zero-rank bool array incompatible with outer indexing of a "
                                       "dimension selection");
        } else {
            if (loaded) TL_TRY(broadcast_jointly(p, loaded, err));
            if (interrupted || !taken) in_place = false;
            if (!arrays++) p->joint_slot = chosen && taken ? chosen->dims[first] : first;
        }
    }
    if (!in_place || !arrays) p->joint_slot = -1;
    for (int s = 0, old = 0; s < p->slot_count; s++)
        if (p->slots[s].old_dim == 0) p->slots[s].old_dim = old++;
    return TL_OK;
}

static tl_code add_dim(plan *p, tl_dim dim, tl_error *err)
{
    TL_TRY(tl_check_rank(p->rank + 1, err));
    p->dims[p->rank++] = dim;
    return TL_OK;
}

static tl_code add_array_dims(plan *p, int rank, const int64_t *shape, int *end_dim, tl_error *err)
{
    for (int d = 0; d < rank; d++) TL_TRY(add_dim(p, tl_dim_explicit(0, shape[d]), err));
    *end_dim = p->rank;
    return TL_OK;
}

/* A slice in coordinates, for one under NumPy's rules. */
static tl_term clamped_slice(tl_dim dim, const tl_term *slice)
{
    const int64_t step = slice->step == TL_NONE ? 1 : slice->step;
    if (step == 0) return *slice;
    int64_t first;
    const int64_t count = tl_numpy_slice(dim, slice->start, slice->stop, step, &first);
    if (count == 0) return tl_slice(dim.lower, dim.lower, 1);
    if (count == 1) return tl_slice(first, first + 1, 1);
    return tl_slice(first, first + (count - 1) * step + (step < 0 ? -1 : 1), step);
}

/* Turns the numbers of a slot under NumPy's rules into coordinates: those of an array or a mask in
 * place, and those of other terms in `term`. */
static tl_code to_coordinates(tl_dim dim, const slot *s, tl_term *term, tl_error *err)
{
    if (!tl_is_finite(dim.lower))
        return tl_invalid(err, "Dimension %d has no start to count from", s->old_dim);
    if (term->kind == TL_TERM_MASK && term->shape[s->part] != tl_dim_size(dim))
        return tl_invalid(err, "boolean index of shape %s did not match axis %d with size %" PRId64,
                          tl_show_shape(term->rank, term->shape).text, s->old_dim,
                          tl_dim_size(dim));
    const positions *list = s->positions;
    if (list)
        return tl_numpy_positions(dim, s->old_dim, list->values + s->part * list->count,
                                  list->count, err);
    if (term->kind == TL_TERM_INDEX)
        return tl_numpy_positions(dim, s->old_dim, &term->start, 1, err);
    *term = clamped_slice(dim, term);
    return TL_OK;
}

static tl_code add_slot_dims(plan *p, const tl_transform *t, const slot *s, tl_error *err)
{
    const tl_term whole = tl_slice(TL_NONE, TL_NONE, 1), *term = s->term ? s->term : &whole;
    tl_term converted;
    if (p->numpy_rules && s->term && s->old_dim >= 0) {
        converted = *term;
        TL_TRY(to_coordinates(t->dims[s->old_dim], s, &converted, err));
        term = &converted;
    }
    if (term->kind == TL_TERM_NEW_AXIS)
        return add_dim(p,
                       (tl_dim){.lower = 0,
                                .upper = 1,
                                .implicit_lower = true,
                                .implicit_upper = true,
                                .label = ""},
                       err);
    if (s->positions) {
        positions *list = s->positions;
        if (p->mode != TL_INDEX_OUTER || s->part) return TL_OK;
        return add_array_dims(p, list->rank, list->shape, &list->end_dim, err);
    }
    tl_map *map = &p->maps[s->old_dim];
    if (term->kind == TL_TERM_INDEX) {
        *map = tl_map_constant(term->start);
        return TL_OK;
    }
    tl_dim dim;
    tl_code rc = slice_dim(t->dims[s->old_dim], term, &dim, map, err);
    if (rc) return tl_wrap(err, rc, "Computing interval slice for dimension %d", s->old_dim);
    map->input_dim = p->rank;
    return add_dim(p, dim, err);
}

static tl_code map_positions(plan *p, const slot *s, tl_error *err)
{
    const positions *list = s->positions;
    int64_t *shape = tl_arena_array(&p->arena, TL_MAX_RANK, sizeof *shape);
    if (!shape) return tl_no_memory(err);
    int end = p->mode == TL_INDEX_OUTER ? list->end_dim : p->joint_end_dim;
    for (int d = 0, first = end - list->rank; d < p->rank; d++)
        shape[d] = d >= first && d < end ? list->stored[d - first] : 1;
    p->maps[s->old_dim] = tl_map_array(list->values + s->part * list->count, shape);
    return TL_OK;
}

static tl_code lay_out(plan *p, const tl_transform *t, tl_error *err)
{
    for (int i = -1; i < p->slot_count; i++) {
        if (i == p->joint_slot)
            TL_TRY(add_array_dims(p, p->joint_rank, p->joint_shape, &p->joint_end_dim, err));
        if (i < 0) continue;
        slot *s = &p->slots[i];
        s->first_dim = p->rank;
        TL_TRY(add_slot_dims(p, t, s, err));
        s->dim_count = p->rank - s->first_dim;
    }
    for (const slot *s = p->slots; s < p->slots + p->slot_count; s++)
        if (s->positions && s->old_dim >= 0) TL_TRY(map_positions(p, s, err));
    return TL_OK;
}

static void append_dims(tl_dim_list *list, int first, int count)
{
    for (int d = first; d < first + count; d++) list->dims[list->count++] = d;
}

static void report_dims(const plan *p, tl_dim_list *chosen)
{
    tl_dim_list result = {0};
    if (p->joint_slot < 0) append_dims(&result, p->joint_end_dim - p->joint_rank, p->joint_rank);
    for (int i = 0; i < chosen->count; i++) {
        const int s = chosen->dims[i];
        if (s == p->joint_slot)
            append_dims(&result, p->joint_end_dim - p->joint_rank, p->joint_rank);
        append_dims(&result, p->slots[s].first_dim, p->slots[s].dim_count);
    }
    *chosen = result;
}

static tl_code apply(const tl_transform *t, const tl_term *terms, int count, tl_index_mode mode,
                     bool numpy_rules, tl_dim_list *chosen, tl_transform **out, tl_error *err)
{
    *out = NULL;
    plan p;
    p.arena = (tl_arena){0};
    p.mode = mode;
    p.numpy_rules = numpy_rules;
    p.rank = p.joint_rank = p.joint_end_dim = 0;
    int ellipsis_size = 0;
    tl_code rc = count_slots(&p, t->input_rank, terms, count, chosen, &ellipsis_size, err);
    if (!rc) rc = claim_slots(&p, terms, count, chosen, ellipsis_size, err);
    if (!rc) rc = lay_out(&p, t, err);
    if (!rc)
        rc = tl_transform_compose(t,
                                  &(tl_transform){.refs = 1,
                                                  .input_rank = p.rank,
                                                  .output_rank = t->input_rank,
                                                  .dims = p.dims,
                                                  .maps = p.maps},
                                  out, err);
    if (!rc && chosen) report_dims(&p, chosen);
    tl_arena_free(&p.arena);
    return rc;
}

tl_code tl_terms_apply(const tl_transform *t, const tl_term *terms, int count, tl_index_mode mode,
                       tl_dim_list *chosen, tl_transform **out, tl_error *err)
{
    return apply(t, terms, count, mode, false, chosen, out, err);
}

tl_code tl_transform_index_numpy(const tl_transform *transform, const tl_term *terms, int count,
                                 tl_index_mode mode, tl_transform **out, tl_error *err)
{
    return apply(transform, terms, count, mode, true, NULL, out, err);
}

tl_code tl_transform_index(const tl_transform *transform, const tl_term *terms, int count,
                           tl_index_mode mode, tl_transform **out, tl_error *err)
{
    return tl_terms_apply(transform, terms, count, mode, NULL, out, err);
}
