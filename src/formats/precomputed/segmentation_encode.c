/* Encodes compressed_segmentation straight from strided memory.
 *
 * Tables are sorted, so that blocks with the same labels can share one.
 */
#include <stdlib.h>

#include "formats/precomputed/segmentation.h"
#include "kernel/simd.h"

#define SPREAD 0x9e3779b97f4a7c15U
enum { FEW_LABELS = 24 };

/* A label of the block in hand. `number` counts from 1 as they are met; 0 marks a free slot. */
typedef struct label {
    uint64_t value;
    uint32_t number, slot;
} label;

typedef struct encoder {
    int size;
    tl_segmentation_blocks blocks;
    /* For the block in hand. */
    label *slots, *labels;
    int slot_bits;
    uint32_t label_count;
    uint32_t *numbers; /* Of each element's label, x fastest. */
    uint32_t *ranks;   /* For each number, its label's place in the table. */
    /* For the channel in hand: where tables start, by their hash. 0 marks a free slot. */
    uint32_t *tables;
    int table_bits;
    tl_scratch out;
    int64_t words, channel_start;
} encoder;

static uint32_t *word_at(const encoder *e, int64_t word)
{
    return (uint32_t *)(void *)e->out.data + word;
}

static tl_code reserve(encoder *e, int64_t words, tl_error *err)
{
    const int64_t size = (e->words + words) * TL_WORD;
    if (e->words + words > UINT32_MAX)
        return tl_invalid(err, "The chunk is too large for compressed_segmentation");
    if (size <= e->out.capacity) return TL_OK;
    return tl_scratch_reserve(&e->out, size + size / 2, e->words * TL_WORD, err);
}

TL_INLINE uint64_t load(size_t size, const char *from)
{
    uint32_t narrow;
    uint64_t wide;
    memcpy(size == 4 ? (void *)&narrow : &wide, from, size);
    return size == 4 ? narrow : wide;
}

static uint32_t look_further(encoder *e, uint64_t value, uint32_t slot)
{
    for (; e->slots[slot].number; slot = (slot + 1) & (tl_bit(e->slot_bits) - 1))
        if (e->slots[slot].value == value) return e->slots[slot].number;
    e->slots[slot] = e->labels[e->label_count] =
        (label){.value = value, .number = e->label_count + 1, .slot = slot};
    return ++e->label_count;
}

TL_INLINE bool is_uniform(size_t size, int64_t length, int64_t stride,
                          const tl_segmentation_blocks *b, const char *in)
{
    const uint64_t first = load(size, in);
    uint64_t differences = 0;
    for (int64_t plane = 0; plane < b->shape[2] && !differences; plane++)
        for (int64_t row = 0; row < b->shape[1]; row++) {
            const char *from = in + plane * b->strides[2] + row * b->strides[1];
            for (int64_t i = 0; i < length; i++)
                differences |= load(size, from + i * stride) ^ first;
        }
    return !differences;
}

/* Every element is looked up, since a test for a change of label would often be mispredicted. */
TL_INLINE void scan_rows(size_t size, int64_t length, int64_t stride, encoder *e, const char *in)
{
    const tl_segmentation_blocks *b = &e->blocks;
    const int shift = 64 - e->slot_bits;
    const label *slots = e->slots;
    const int64_t step = b->index_steps[0];
    e->label_count = 0;
    if (is_uniform(size, length, stride, b, in)) {
        look_further(e, load(size, in), 0);
        return;
    }
    if (tl_product(TL_SPACE, b->shape, 1) < b->volume)
        memset(e->numbers, 0, (size_t)b->volume * sizeof *e->numbers);
    for (int64_t plane = 0; plane < b->shape[2]; plane++)
        for (int64_t row = 0; row < b->shape[1]; row++) {
            const char *from = in + plane * b->strides[2] + row * b->strides[1];
            uint32_t *to = e->numbers + plane * b->index_steps[2] + row * b->index_steps[1];
            for (int64_t i = 0; i < length; i++) {
                const uint64_t value = load(size, from + i * stride);
                const uint32_t slot = (uint32_t)(value * SPREAD >> shift);
                const bool known = slots[slot].value == value && slots[slot].number;
                to[i * step] = known ? slots[slot].number : look_further(e, value, slot);
            }
        }
}

TL_INLINE void scan_as(size_t size, encoder *e, const char *in)
{
    if (e->blocks.shape[0] == 8 && e->blocks.strides[0] == (int64_t)size)
        scan_rows(size, 8, (int64_t)size, e, in);
    else
        scan_rows(size, e->blocks.shape[0], e->blocks.strides[0], e, in);
}

static int compare_labels(const void *a, const void *b)
{
    return ((const label *)a)->value < ((const label *)b)->value ? -1 : 1;
}

static void rank_labels(encoder *e)
{
    label *labels = e->labels;
    if (e->label_count > FEW_LABELS) qsort(labels, e->label_count, sizeof *labels, compare_labels);
    for (uint32_t i = 1; i < e->label_count; i++) {
        const label moved = labels[i];
        uint32_t at = i;
        for (; at > 0 && labels[at - 1].value > moved.value; at--) labels[at] = labels[at - 1];
        labels[at] = moved;
    }
    for (uint32_t i = 0; i < e->label_count; i++) {
        e->ranks[labels[i].number] = i;
        e->slots[labels[i].slot].number = 0;
    }
}

/* `numbers` is padded with zeros to whole words, and number 0 has rank 0. */
TL_INLINE void pack_as(int bits, const encoder *e, int64_t words, uint32_t *restrict to)
{
    const uint32_t *numbers = e->numbers, *ranks = e->ranks;
    for (int64_t w = 0; w < words; w++) {
        uint32_t word = 0;
#pragma GCC unroll 32
        for (int at = 0; at < 32; at += bits) word |= ranks[*numbers++] << at;
        to[w] = word;
    }
}

static void pack(int bits, const encoder *e, int64_t words, uint32_t *to)
{
    switch (bits) {
    case 0: break;
    case 1: pack_as(1, e, words, to); break;
    case 2: pack_as(2, e, words, to); break;
    case 4: pack_as(4, e, words, to); break;
    case 8: pack_as(8, e, words, to); break;
    case 16: pack_as(16, e, words, to); break;
    default: pack_as(32, e, words, to);
    }
}

/* Gives the offset of words that spell the table, which are added unless they are there already. */
static int64_t add_table(encoder *e)
{
    char *table = (char *)word_at(e, e->words);
    const size_t size = (size_t)e->size, bytes = e->label_count * size;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < e->label_count; i++) {
        tl_store_le32(table + i * size, (uint32_t)e->labels[i].value);
        if (size == 8) tl_store_le32(table + i * size + 4, (uint32_t)(e->labels[i].value >> 32));
        hash = (hash + e->labels[i].value + 1) * SPREAD;
    }
    const int64_t words = (int64_t)bytes / TL_WORD, mask = ((int64_t)1 << e->table_bits) - 1;
    int64_t slot = (int64_t)(hash >> (64 - e->table_bits));
    for (; e->tables[slot]; slot = (slot + 1) & mask)
        if (e->tables[slot] + words <= e->words &&
            memcmp(word_at(e, e->tables[slot]), table, bytes) == 0)
            return e->tables[slot] - e->channel_start;
    e->tables[slot] = (uint32_t)e->words;
    e->words += words;
    return e->tables[slot] - e->channel_start;
}

static tl_code encode_block(encoder *e, const char *in, tl_error *err)
{
    if (e->size == 4)
        scan_as(4, e, in);
    else
        scan_as(8, e, in);
    rank_labels(e);
    int bits = e->label_count > 1;
    while ((int64_t)1 << bits < e->label_count) bits *= 2;
    const int64_t words = tl_ceil_div(bits * e->blocks.volume, 32), indices = e->words;
    TL_TRY(reserve(e, words + 2 * (int64_t)e->label_count, err));
    pack(bits, e, words, word_at(e, indices));
    e->words += words;
    const int64_t table = add_table(e);
    if (table >> TL_TABLE_OFFSET_BITS)
        return tl_invalid(err, "The chunk has too many labels for compressed_segmentation: use "
                               "smaller chunks, or \"raw\" encoding");
    uint32_t *header = word_at(e, e->channel_start + 2 * e->blocks.header);
    header[0] = (uint32_t)table | (uint32_t)bits << TL_TABLE_OFFSET_BITS;
    header[1] = (uint32_t)(indices - e->channel_start);
    return TL_OK;
}

static tl_code encode_channels(encoder *e, const tl_voxels *in, tl_error *err)
{
    TL_TRY(reserve(e, in->shape[TL_CHANNEL], err));
    e->words = in->shape[TL_CHANNEL];
    for (int64_t c = 0; c < in->shape[TL_CHANNEL]; c++) {
        TL_TRY(reserve(e, 2 * e->blocks.count, err));
        *word_at(e, c) = (uint32_t)(e->channel_start = e->words);
        e->words += 2 * e->blocks.count;
        memset(e->tables, 0, sizeof *e->tables << e->table_bits);
        do TL_TRY(encode_block(e, in->data + c * in->strides[TL_CHANNEL] + e->blocks.offset, err));
        while (tl_blocks_next(&e->blocks));
    }
    return TL_OK;
}

/* The size, as a power of two, of a hash table that stays at most half full. */
static int bits_for(int64_t count)
{
    return 65 - __builtin_clzll((uint64_t)(count - 1) | 1);
}

static tl_code allocate(encoder *e, tl_scratch *space, tl_error *err)
{
    /* The first block is the largest. */
    const int64_t most = tl_product(TL_SPACE, e->blocks.shape, 1), padded = e->blocks.volume + 32;
    e->slot_bits = bits_for(most);
    e->table_bits = bits_for(e->blocks.count);
    const int64_t slots = (int64_t)1 << e->slot_bits;
    const int64_t zeroed = (slots + most) * (int64_t)sizeof(label) + (padded + most + 1) * TL_WORD;
    TL_TRY(tl_scratch_reserve(space, zeroed + ((int64_t)TL_WORD << e->table_bits), 0, err));
    e->slots = memset(space->data, 0, (size_t)zeroed);
    e->labels = e->slots + slots;
    e->numbers = (uint32_t *)(e->labels + most);
    e->ranks = e->numbers + padded;
    e->tables = e->ranks + most + 1;
    return TL_OK;
}

tl_code tl_segmentation_encode(const tl_voxel_codec *codec, const tl_voxels *in, tl_sink *sink,
                               tl_error *err)
{
    encoder e = {.size = codec->base.dtype->size};
    tl_scratch space = {0};
    tl_blocks_start(&e.blocks, codec, in);
    tl_code rc = allocate(&e, &space, err);
    if (!rc) rc = encode_channels(&e, in, err);
    if (!rc) rc = tl_sink_append(sink, e.out.data, e.words * TL_WORD, err);
    tl_scratch_release(&e.out);
    tl_scratch_release(&space);
    return rc;
}
