/* The median and the mode of a window that is not held, from counts of its values. */
#include <math.h>

#include "kernel/convert.h"
#include "kernel/reduce.h"
#include "platform/checked.h"
#include "util/table.h"

enum { BUCKET_BITS = 16, BUCKETS = 1 << BUCKET_BITS, BATCH = 512 };

/* A real number's key sorts as the number does. Any other element's key is its hash. */
typedef struct bucket {
    int64_t count;
    uint64_t least, greatest;
} bucket;

typedef struct slot {
    int64_t count;
    uint64_t key;
} slot;

_Static_assert(BUCKETS * sizeof(bucket) <= TL_LEAST_COUNT_BYTES &&
                   2 * sizeof(slot) * BUCKETS <= TL_LEAST_COUNT_BYTES,
               "Types of 16 bits take one pass");

struct tl_counts {
    tl_reduction reduction;
    const tl_buffer *to;
    const tl_dtype *carrier; /* Of real numbers: the type from whose bits keys are made. */
    uint64_t sign;           /* The carrier's sign bit, or 0. */
    int64_t size, bytes;
    tl_scratch table;
    uint64_t first, last; /* The keys that this pass counts, or for the mode their spreads. */
    /* For the median. */
    int shift;
    int64_t below;
    /* For the mode. */
    int64_t slots, filled, text_bytes;
    tl_temporary elements; /* One for each slot, unless they are real numbers. */
    bool is_full, has_plus_zero;
};

/* ---- Keys ---- */

static bool is_float(const tl_counts *c)
{
    return c->to->dtype->kind == TL_KIND_FLOAT;
}

static uint64_t float_mask(const tl_counts *c)
{
    return 2 * c->sign - 1;
}

static void choose_carrier(tl_counts *c)
{
    const tl_dtype *dtype = c->to->dtype;
    if (dtype->kind >= TL_KIND_COMPLEX) return;
    const bool is_signed = is_float(c) || dtype->kind == TL_KIND_INT;
    c->carrier = tl_dtype_find(!is_signed        ? "uint64"
                               : !is_float(c)    ? "int64"
                               : dtype->size > 4 ? "float64"
                                                 : "float32");
    c->sign = (uint64_t)is_signed << (8 * c->carrier->size - 1);
}

typedef union batch {
    uint64_t wide[BATCH];
    uint32_t narrow[BATCH];
    double doubles[BATCH];
    float floats[BATCH];
} batch;

/* NaN has the greatest key. */
static uint64_t key_of_number(const tl_counts *c, const batch *b, int64_t i)
{
    if (!is_float(c)) return b->wide[i] ^ c->sign;
    const bool is_wide = c->carrier->size == 8;
    if (is_wide ? isnan(b->doubles[i]) : isnan(b->floats[i])) return float_mask(c);
    const uint64_t bits = is_wide ? b->wide[i] : b->narrow[i];
    return bits ^ (bits & c->sign ? float_mask(c) : c->sign);
}

static tl_code store_number(const tl_counts *c, uint64_t key, tl_error *err)
{
    uint64_t wide = key ^ (is_float(c) && !(key & c->sign) ? float_mask(c) : c->sign);
    uint32_t narrow = (uint32_t)wide;
    const tl_buffer from = tl_buffer_dense(c->carrier->size == 8 ? (void *)&wide : &narrow,
                                           c->carrier, c->to->rank, c->to->shape, TL_ORDER_C);
    return tl_buffer_convert(c->to, &from, err);
}

static const tl_string *string_at(const char *element)
{
    return *(tl_string *const *)(const void *)element;
}

/* Elements that tl_element_order calls equal have the same. */
static uint64_t key_of_other(const tl_dtype *dtype, const char *element)
{
    if (tl_dtype_is_text(dtype))
        return tl_table_hash(tl_string_data(string_at(element)),
                             tl_string_size(string_at(element)));
    if (dtype->kind != TL_KIND_COMPLEX) return tl_table_hash(element, (size_t)dtype->size);
    const tl_dtype *part = tl_dtype_part(dtype);
    double parts[2] = {tl_float_load(part, element), tl_float_load(part, element + part->size)};
    for (int i = 0; i < 2; i++)
        if (parts[i] == 0 || isnan(parts[i])) parts[i] = 0;
    return tl_table_hash(parts, sizeof parts);
}

static tl_code fail_as_changed(tl_error *err)
{
    return tl_fail(err, TL_ABORTED, "The base changed between two passes over a large window");
}

/* ---- The median ---- */

static void add_to_bucket(tl_counts *c, uint64_t key, int64_t count)
{
    if (key < c->first) c->below += count;
    if (key < c->first || key > c->last) return;
    bucket *b = (bucket *)(void *)c->table.data + ((key - c->first) >> c->shift);
    if (!b->count || key < b->least) b->least = key;
    if (key > b->greatest) b->greatest = key;
    b->count += count;
}

/* Each pass narrows the keys to the bucket that has the median, until that has one value. */
static tl_code find_median(tl_counts *c, tl_window_reader reader, void *arg, tl_error *err)
{
    const uint64_t span = is_float(c) ? float_mask(c) : UINT64_MAX >> (64 - 8 * c->to->dtype->size);
    c->first = c->sign ? c->sign - span / 2 - 1 : 0;
    c->last = c->first + span;
    TL_TRY(tl_scratch_reserve(&c->table, BUCKETS * (int64_t)sizeof(bucket), 0, err));
    while (c->first < c->last) {
        c->shift = (int)tl_max(64 - BUCKET_BITS - __builtin_clzll(c->last - c->first), 0);
        c->below = 0;
        memset(c->table.data, 0, BUCKETS * sizeof(bucket));
        TL_TRY(reader(arg, c, err));
        const bucket *b = (bucket *)(void *)c->table.data, *end = b + BUCKETS;
        int64_t rank = (c->size - 1) / 2 - c->below;
        for (; b < end && rank >= b->count; b++) rank -= b->count;
        if (rank < 0 || b == end) return fail_as_changed(err);
        c->first = b->least;
        c->last = b->greatest;
    }
    return store_number(c, c->first, err);
}

/* ---- The mode ---- */

/* One to one, so that a range of spreads has its share of any set of keys. */
static uint64_t spread_of(uint64_t key)
{
    for (int round = 0; round < 2; round++) key = (key ^ key >> 32) * 0x9e3779b97f4a7c15u;
    return key ^ key >> 32;
}

static char *element_at(const tl_counts *c, int64_t index)
{
    return c->elements.space.data + index * c->to->dtype->size;
}

static void copy_element(const tl_dtype *dtype, char *to, const char *from)
{
    const tl_element_op copy = tl_op_copy(dtype);
    tl_walk_run(&(tl_walk){0}, to, from, &copy);
}

/* `element` is NULL for a real number. As in a sorted window, the two zeros are one value, and no
 * NaN equals another. */
static void add_to_slot(tl_counts *c, uint64_t key, int64_t count, const char *element)
{
    const tl_dtype *dtype = c->to->dtype;
    if (is_float(c) && key == c->sign) c->has_plus_zero = true;
    if (is_float(c) && key == c->sign - 1) key = c->sign;
    const uint64_t spread = spread_of(key);
    if (spread < c->first || spread > c->last || c->is_full) return;
    slot *slots = (slot *)(void *)c->table.data;
    int64_t at = (int64_t)((spread & UINT32_MAX) * (uint64_t)c->slots >> 32);
    while (slots[at].count && (slots[at].key != key ||
                               (element && tl_element_order(dtype, element, element_at(c, at)))))
        at = at + 1 < c->slots ? at + 1 : 0;
    if (!slots[at].count) {
        c->is_full = ++c->filled > c->slots * 3 / 4 || c->text_bytes > c->bytes;
        if (element) copy_element(dtype, element_at(c, at), element);
        if (element && tl_dtype_is_text(dtype))
            c->text_bytes += (int64_t)(sizeof(tl_string) + tl_string_size(string_at(element)));
    }
    const bool is_nan = is_float(c) && key == float_mask(c);
    slots[at] = (slot){.count = is_nan ? 1 : slots[at].count + count, .key = key};
}

static tl_code empty_slots(tl_counts *c, tl_error *err)
{
    c->filled = c->text_bytes = 0;
    c->is_full = false;
    TL_TRY(tl_scratch_reserve(&c->table, c->slots * (int64_t)sizeof(slot), 0, err));
    memset(c->table.data, 0, (size_t)c->slots * sizeof(slot));
    tl_temporary_release(&c->elements);
    return c->carrier ? TL_OK : tl_temporary_create(&c->elements, c->to->dtype, 1, &c->slots, err);
}

/* The best element that is no real number goes straight to the result. */
static void update_best(const tl_counts *c, slot *best)
{
    const slot *slots = (slot *)(void *)c->table.data;
    for (int64_t i = 0; i < c->slots; i++) {
        if (!slots[i].count || slots[i].count < best->count) continue;
        if (slots[i].count == best->count &&
            (c->carrier ? slots[i].key > best->key
                        : tl_element_order(c->to->dtype, element_at(c, i), c->to->data) > 0))
            continue;
        *best = slots[i];
        if (!c->carrier) copy_element(c->to->dtype, c->to->data, element_at(c, i));
    }
}

/* Each pass counts one range of spreads. If the table fills up, it starts again with half. */
static tl_code find_mode(tl_counts *c, tl_window_reader reader, void *arg, tl_error *err)
{
    const int size = c->to->dtype->size;
    const int64_t most_values = tl_min(c->size, size <= 2 ? 1 << 8 * size : INT32_MAX);
    const int64_t slot_bytes = (int64_t)sizeof(slot) + (c->carrier ? 0 : size);
    c->slots = tl_max(tl_min(c->bytes / slot_bytes, 2 * most_values), 4);
    slot best = {0};
    for (uint64_t span = UINT64_MAX;;) {
        c->last = c->first + span;
        TL_TRY(empty_slots(c, err));
        const tl_code rc = reader(arg, c, err);
        if (c->is_full && span) {
            span /= 2;
            continue;
        }
        if (rc) return rc;
        update_best(c, &best);
        if (c->last == UINT64_MAX) break;
        c->first = c->last + 1;
    }
    if (!best.count) return fail_as_changed(err);
    if (is_float(c) && best.key == c->sign && !c->has_plus_zero) best.key--;
    return c->carrier ? store_number(c, best.key, err) : TL_OK;
}

/* ---- Passes ---- */

static tl_code add_numbers(tl_counts *c, char *data, int64_t count, tl_error *err)
{
    batch b;
    const tl_buffer from = tl_buffer_dense(data, c->to->dtype, 1, &count, TL_ORDER_C),
                    to = tl_buffer_dense(&b, c->carrier, 1, &count, TL_ORDER_C);
    TL_TRY(tl_buffer_convert(&to, &from, err));
    for (int64_t i = 0, run; i < count; i += run) {
        const uint64_t key = key_of_number(c, &b, i);
        for (run = 1; i + run < count && key_of_number(c, &b, i + run) == key;) run++;
        if (c->reduction == TL_REDUCE_MEDIAN)
            add_to_bucket(c, key, run);
        else
            add_to_slot(c, key, run, NULL);
    }
    return TL_OK;
}

tl_code tl_counts_add(tl_counts *c, const tl_buffer *piece, tl_error *err)
{
    const int64_t count = tl_product(piece->rank, piece->shape, 1);
    for (int64_t i = 0; i < count && !c->is_full; i += c->carrier ? BATCH : 1) {
        char *element = (char *)piece->data + i * piece->dtype->size;
        if (c->carrier)
            TL_TRY(add_numbers(c, element, tl_min(count - i, BATCH), err));
        else
            add_to_slot(c, key_of_other(piece->dtype, element), 1, element);
    }
    return c->is_full ? tl_fail(err, TL_RESOURCE_EXHAUSTED,
                                "A window has too many values with one hash to find its mode")
                      : TL_OK;
}

tl_code tl_reduce_in_passes(tl_reduction reduction, const tl_buffer *to, int64_t size,
                            int64_t bytes, tl_window_reader reader, void *arg, tl_error *err)
{
    tl_counts c = {.reduction = reduction, .to = to, .size = size, .bytes = bytes};
    choose_carrier(&c);
    const tl_code rc =
        (reduction == TL_REDUCE_MEDIAN ? find_median : find_mode)(&c, reader, arg, err);
    tl_temporary_release(&c.elements);
    tl_scratch_release(&c.table);
    return rc;
}
