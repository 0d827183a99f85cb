/* Decodes one of pcodec's sequences of latents: its bins, and then its deltas. */
#include "compress/pcodec/pcodec.h"

enum { MAX_TABLE_BITS = 14, MAX_WINDOW_BITS = 24 };

/* A state of the tANS decoder: its bin, and how to find the next. */
typedef struct state {
    uint64_t lower;
    uint16_t next;
    uint8_t next_bits, offset_bits;
    uint16_t bin;
} state;

static uint64_t take_signed(tl_bit_stream *s, int bits)
{
    return tl_bits_take(s, bits) - ((uint64_t)1 << (bits - 1));
}

tl_code tl_pco_read_delta(tl_bit_stream *s, int version, tl_pco_delta *out, tl_error *err)
{
    *out = (tl_pco_delta){.order = version < 3 ? (int)tl_bits_take(s, 3) : 0};
    if (out->order) out->kind = TL_PCO_CONSECUTIVE;
    const uint64_t kind = version < 3 ? TL_PCO_NO_DELTA : tl_bits_take(s, 4);
    if (kind == TL_PCO_NO_DELTA) return TL_OK;
    if (kind == TL_PCO_CONSECUTIVE) {
        out->kind = TL_PCO_CONSECUTIVE;
        out->order = (int)tl_bits_take(s, 3);
        out->covers_secondary = tl_bits_take(s, 1);
    } else if (kind == TL_PCO_LOOKBACK) {
        out->kind = TL_PCO_LOOKBACK;
        out->window = (uint64_t)2 << tl_bits_take(s, 5);
        out->order = 1 << tl_bits_take(s, 4);
        out->covers_secondary = tl_bits_take(s, 1);
        if ((uint64_t)out->order > out->window || out->window > 1 << MAX_WINDOW_BITS)
            return tl_stage_damaged("pcodec", err);
    } else if (kind == TL_PCO_CONVOLUTION) {
        out->kind = TL_PCO_CONVOLUTION;
        out->shift = (int)tl_bits_take(s, 5);
        out->bias = take_signed(s, 64);
        out->order = 1 + (int)tl_bits_take(s, 5);
        for (int i = 0; i < out->order; i++) out->weights[i] = take_signed(s, 32);
    } else {
        return tl_undecodable(err, "The pcodec data has the unknown delta encoding %d", (int)kind);
    }
    return out->order ? TL_OK : tl_stage_damaged("pcodec", err);
}

/* A bin gets as many states as its weight, at an odd stride of about three fifths of the table. */
tl_code tl_pco_read_bins(tl_bit_stream *s, int bits, const tl_pco_delta *delta, tl_pco_latents *l,
                         tl_error *err)
{
    l->bits = bits;
    l->delta = delta;
    l->widest = 0;
    l->table_bits = (int)tl_bits_take(s, 4);
    l->bin_count = (int64_t)tl_bits_take(s, 15);
    const uint32_t size = tl_bit(l->table_bits), stride = 3 * size / 5 | 1;
    if (l->table_bits > MAX_TABLE_BITS || l->bin_count > size)
        return tl_stage_damaged("pcodec", err);
    if (!l->bin_count) return TL_OK;
    TL_TRY(
        tl_scratch_reserve(&l->table, size * (int64_t)(sizeof(state) + sizeof(uint32_t)), 0, err));
    state *states = (void *)l->table.data;
    uint32_t *counters = (void *)(states + size), placed = 0;
    for (int bin = 0; bin < l->bin_count; bin++) {
        counters[bin] = 1 + (uint32_t)tl_bits_take(s, l->table_bits);
        state own = {.lower = tl_bits_take(s, bits), .bin = (uint16_t)bin};
        own.offset_bits = (uint8_t)tl_bits_take(s, __builtin_ctz((unsigned)bits) + 1);
        if (own.offset_bits > bits || counters[bin] > size - placed)
            return tl_stage_damaged("pcodec", err);
        l->widest = (int)tl_max(l->widest, own.offset_bits);
        for (uint32_t i = 0; i < counters[bin]; i++) states[placed++ * stride & (size - 1)] = own;
    }
    if (placed < size) return tl_stage_damaged("pcodec", err);
    for (state *at = states; at < states + size; at++) {
        const uint32_t counter = counters[at->bin]++;
        at->next_bits = (uint8_t)(__builtin_clz(counter) - __builtin_clz(size));
        at->next = (uint16_t)((counter << at->next_bits) - size);
    }
    return TL_OK;
}

/* The history has the moments of consecutive deltas, and otherwise every latent of the page. */
tl_code tl_pco_start_page(tl_bit_stream *s, int64_t count, tl_pco_latents *l, tl_error *err)
{
    const int order = l->delta->order;
    const int64_t kept = tl_max(order, l->delta->kind > TL_PCO_CONSECUTIVE ? count : 1);
    TL_TRY(tl_scratch_reserve(&l->history, kept * (int64_t)sizeof(uint64_t), 0, err));
    uint64_t *history = (void *)l->history.data;
    for (int i = 0; i < order; i++) history[i] = tl_bits_take(s, l->bits);
    for (int i = 0; i < TL_PCO_LANES; i++) l->lanes[i] = (uint32_t)tl_bits_take(s, l->table_bits);
    return TL_OK;
}

/* Four symbols take no more bits than one word holds. */
static void read_bins(tl_bit_stream *stream, int count, tl_pco_latents *l, uint8_t *restrict widths)
{
    const state *states = (const void *)l->table.data;
    tl_bit_stream s = *stream;
    uint32_t lanes[TL_PCO_LANES];
    memcpy(lanes, l->lanes, sizeof lanes);
    for (int i = 0; i < count; i += TL_PCO_LANES) {
        uint64_t word = tl_bits_word(&s) >> (s.position & 7);
        for (int k = 0; k < TL_PCO_LANES && i + k < count; k++) {
            const state at = states[lanes[k]];
            l->batch[i + k] = at.lower;
            widths[i + k] = at.offset_bits;
            lanes[k] = at.next + ((uint32_t)word & (tl_bit(at.next_bits) - 1));
            word >>= at.next_bits;
            s.position += at.next_bits;
        }
    }
    memcpy(l->lanes, lanes, sizeof lanes);
    *stream = s;
}

/* The bins of a batch all come before its offsets. */
static void read_stored(tl_bit_stream *stream, int count, tl_pco_latents *l)
{
    const state *only = (const void *)l->table.data;
    uint8_t widths[TL_PCO_BATCH];
    if (l->bin_count > 1) {
        read_bins(stream, count, l, widths);
    } else if (count) {
        const uint64_t lower = only->lower;
        for (int i = 0; i < count; i++) l->batch[i] = lower;
        memset(widths, only->offset_bits, sizeof widths);
    }
    tl_bit_stream s = *stream;
    if (l->widest > TL_BITS_AT_ONCE)
        for (int i = 0; i < count; i++) l->batch[i] += tl_bits_take(&s, widths[i]);
    else if (l->widest)
        for (int i = 0; i < count; i++) l->batch[i] += tl_bits_take_few(&s, widths[i]);
    *stream = s;
}

static void sum_deltas(uint64_t *moments, int order, uint64_t *batch, int count)
{
    while (order--) {
        uint64_t sum = moments[order];
        for (int i = 0; i < count; i++) {
            const uint64_t delta = batch[i];
            batch[i] = sum;
            sum += delta;
        }
        moments[order] = sum;
    }
}

static uint64_t convolve(const tl_pco_delta *delta, const uint64_t *before)
{
    uint64_t sum = delta->bias;
    for (int i = 0; i < delta->order; i++) sum += delta->weights[i] * before[i];
    return (int64_t)sum < 0 ? 0 : sum >> delta->shift;
}

/* The stored latents run ahead of the batch by the order of the deltas, and so end sooner. */
tl_code tl_pco_read_batch(tl_bit_stream *s, int64_t first, int64_t count, const uint64_t *lookbacks,
                          tl_pco_latents *l, tl_error *err)
{
    const tl_pco_delta *delta = l->delta;
    const int wanted = (int)tl_clamp(count - first, 0, TL_PCO_BATCH),
              stored = (int)tl_clamp(count - first - delta->order, 0, TL_PCO_BATCH);
    const uint64_t mask = tl_low_bits(l->bits), middle = mask / 2 + 1;
    uint64_t *history = (void *)l->history.data;
    if (stored && !l->bin_count) return tl_stage_damaged("pcodec", err);
    read_stored(s, stored, l);
    if (delta->kind)
        for (int i = 0; i < stored; i++) l->batch[i] += middle;
    if (delta->kind == TL_PCO_CONSECUTIVE) sum_deltas(history, delta->order, l->batch, wanted);
    if (delta->kind > TL_PCO_CONSECUTIVE) {
        for (int i = 0; i < stored; i++) {
            const uint64_t at = (uint64_t)(first + delta->order + i), back = lookbacks[i];
            uint64_t predicted = 0;
            if (delta->kind == TL_PCO_CONVOLUTION)
                predicted = convolve(delta, history + first + i);
            else if (back - 1 >= delta->window)
                return tl_stage_damaged("pcodec", err);
            else if (back <= at)
                predicted = history[at - back];
            history[at] = (l->batch[i] + predicted) & mask;
        }
        memcpy(l->batch, history + first, (size_t)wanted * sizeof *history);
    }
    for (int i = 0; i < wanted; i++) l->batch[i] &= mask;
    return TL_OK;
}
