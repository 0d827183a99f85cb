/* Keeps missing values missing, and real ones real, when their type changes. */
#include "ops/target/missing.h"

#include <math.h>

#include "dtype/real.h"
#include "dtype/scalar.h"
#include "ops/target/target.h"

typedef struct marker {
    tl_real old, new;
    const char *element;
    struct marker *next;
} marker;

struct tl_missing {
    tl_arena *arena;
    const tl_dtype *to, *from;
    const char *real_fill;
    bool lossy;
    marker *markers;
    int marker_count;
    tl_real old_range[2], new_range[2];
};

static bool is_real(const tl_dtype *dtype)
{
    return dtype->kind <= TL_KIND_FLOAT;
}

static uint64_t bits_of(const tl_dtype *dtype, const char *element)
{
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    return bits & UINT64_MAX >> (64 - dtype->bits);
}

/* Adding to the bits of a number gives its neighbours, until they wrap around. */
static void step(const tl_dtype *dtype, char *to, const char *from, int steps)
{
    const uint64_t bits =
        (bits_of(dtype, from) + (uint64_t)steps) & UINT64_MAX >> (64 - dtype->bits);
    memcpy(to, &bits, (size_t)dtype->size);
}

static void store_nearest(const tl_dtype *dtype, tl_real value, char *element)
{
    if (dtype->kind == TL_KIND_FLOAT) {
        tl_float_store(dtype, value.nearest, element);
        return;
    }
    const uint64_t bits = tl_real_bits(tl_real_clamp(dtype, value));
    step(dtype, element, (const char *)&bits, 0);
}

tl_missing *tl_missing_create(tl_arena *arena, const tl_dtype *to, const tl_dtype *from,
                              const char *real_fill, bool lossy)
{
    tl_missing *m = tl_arena_zeroed(arena, sizeof *m);
    if (!m) return NULL;
    *m = (tl_missing){.arena = arena,
                      .to = to,
                      .from = from,
                      .real_fill = real_fill,
                      .lossy = lossy,
                      .old_range = {tl_real_of(-INFINITY), tl_real_of(INFINITY)},
                      .new_range = {tl_real_of(-INFINITY), tl_real_of(INFINITY)}};
    return m;
}

static void substitute(const tl_missing *m, tl_real old, char *element)
{
    const bool is_signed = m->to->kind == TL_KIND_INT;
    if (m->to->kind == TL_KIND_FLOAT) {
        store_nearest(m->to, old, element);
        if (!isfinite(tl_real_load(m->to, element).nearest))
            store_nearest(m->to, tl_real_of(NAN), element);
    } else {
        store_nearest(m->to, tl_real_of(is_signed ? -INFINITY : INFINITY), element);
    }
    /* Absent chunks are not converted, so the marker gives way to their value. */
    if (m->real_fill &&
        tl_real_equal(tl_real_load(m->from, m->real_fill), tl_real_load(m->to, element)))
        step(m->to, element, element, is_signed ? 1 : -1);
}

static const char *round_complex(const tl_missing *m, const char *old, char *element)
{
    const tl_dtype *to = tl_dtype_part(m->to), *from = tl_dtype_part(m->from);
    if (!m->lossy || m->to->kind != TL_KIND_COMPLEX || m->from->kind != TL_KIND_COMPLEX)
        return NULL;
    tl_float_store(to, tl_float_load(from, old), element);
    tl_float_store(to, tl_float_load(from, old + from->size), element + to->size);
    return element;
}

const char *tl_missing_add_marker(tl_missing *m, const char *old)
{
    char *element;
    marker *added = tl_arena_zeroed(m->arena, sizeof *added);
    if (!added || tl_scalar_create(m->arena, m->to, NULL, TL_SPELL_PLAIN, &element, NULL))
        return NULL;
    const bool is_exact = tl_convert_exactly(m->to, element, m->from, old);
    if (!is_real(m->to) || !is_real(m->from))
        return is_exact ? element : round_complex(m, old, element);
    if (!is_exact && !m->lossy) return NULL;
    if (!is_exact) substitute(m, tl_real_load(m->from, old), element);
    *added = (marker){.old = tl_real_load(m->from, old),
                      .new = tl_real_load(m->to, element),
                      .element = element,
                      .next = m->markers};
    m->markers = added;
    m->marker_count++;
    return element;
}

static bool is_beyond(tl_real value, tl_real bound, bool is_upper)
{
    return is_upper ? tl_real_less(bound, value) : tl_real_less(value, bound);
}

static bool is_outside(tl_real value, const tl_real *range)
{
    return isnan(value.nearest) || tl_real_less(value, range[0]) || tl_real_less(range[1], value);
}

/* Values that are converted exactly stay on their side of a bound that is rounded inwards. */
const char *tl_missing_add_bound(tl_missing *m, const char *bound, bool is_upper)
{
    if (!is_real(m->to) || !is_real(m->from) || isnan(tl_real_load(m->from, bound).nearest))
        return NULL;
    char *element = tl_arena_zeroed(m->arena, TL_MAX_SCALAR), other[TL_MAX_SCALAR];
    if (!element) return NULL;
    const tl_real old = tl_real_load(m->from, bound);
    store_nearest(m->to, old, element);
    const tl_real nearest = tl_real_load(m->to, element);
    /* The bits of a negative float grow downwards. */
    const bool is_reversed = m->to->kind == TL_KIND_FLOAT && signbit(nearest.nearest);
    step(m->to, other, element, is_upper == is_reversed ? 1 : -1);
    const tl_real inner = tl_real_load(m->to, other);
    if (!m->lossy && is_beyond(nearest, old, is_upper) && !isnan(inner.nearest) &&
        !is_beyond(inner, old, is_upper))
        memcpy(element, other, (size_t)m->to->size);
    m->old_range[is_upper] = old;
    m->new_range[is_upper] = tl_real_load(m->to, element);
    return element;
}

bool tl_missing_is_at_risk(const tl_missing *m)
{
    bool found = isfinite(m->old_range[0].nearest) || isfinite(m->old_range[1].nearest);
    for (const marker *k = m->markers; k; k = k->next)
        found |= !isnan(k->old.nearest) || !isnan(k->new.nearest);
    return found && m->lossy;
}

static bool is_missing_now(const tl_missing *m, const char *element)
{
    const tl_real value = tl_real_load(m->to, element);
    for (const marker *k = m->markers; k; k = k->next)
        if (tl_real_equal(value, k->new)) return true;
    return is_outside(value, m->new_range);
}

/* Moves an element to the neighbour nearest to `old` that is missing, or is not. */
static bool move_aside(const tl_missing *m, char *element, tl_real old, bool missing)
{
    char start[TL_MAX_SCALAR], other[TL_MAX_SCALAR];
    tl_real best = tl_real_of(NAN);
    memcpy(start, element, (size_t)m->to->size);
    const tl_real from = isfinite(old.nearest) ? old : tl_real_load(m->to, start);
    for (int steps = -m->marker_count - 1; steps <= m->marker_count + 1; steps++) {
        step(m->to, other, start, steps);
        const tl_real distance = tl_real_distance(tl_real_load(m->to, other), from);
        if (is_missing_now(m, other) != missing || isnan(distance.nearest)) continue;
        if (!isnan(best.nearest) && !tl_real_less(distance, best)) continue;
        best = distance;
        memcpy(element, other, (size_t)m->to->size);
    }
    return !isnan(best.nearest);
}

tl_code tl_missing_correct(const tl_missing *m, char *converted, const char *elements,
                           int64_t count, int64_t *changed, tl_error *err)
{
    for (int64_t i = 0; i < count; i++) {
        char *element = converted + i * m->to->size;
        const tl_real old = tl_real_load(m->from, elements + i * m->from->size);
        const marker *k = m->markers;
        while (k && !tl_real_same(k->old, old)) k = k->next;
        const bool was_missing = k || is_outside(old, m->old_range);
        if (!k && was_missing == is_missing_now(m, element)) continue;
        if (!k && was_missing) k = m->markers;
        *changed +=
            (!k || !tl_real_same(k->new, old)) && tl_real_same(tl_real_load(m->to, element), old);
        if (k)
            memcpy(element, k->element, (size_t)m->to->size);
        else if (!move_aside(m, element, old, was_missing))
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "The value %g is %s, but as %s it would be %s. Choose a wider type",
                           old.nearest, was_missing ? "missing" : "real", m->to->name,
                           was_missing ? "real" : "missing");
    }
    return TL_OK;
}
