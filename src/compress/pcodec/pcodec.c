/* Decodes pcodec's standalone format, up to version 4: its chunks, and their modes. */
#include "compress/pcodec/pcodec.h"

#include <float.h>
#include <math.h>

enum { NEWEST_CONTAINER = 3, NEWEST_FORMAT = 4, INDEX_BITS = 32 };
enum { LOOKBACKS, PRIMARY, SECONDARY, SEQUENCES };
enum { CLASSIC, INTEGER_MULTIPLES, FLOAT_MULTIPLES, QUANTIZED_FLOATS, DICTIONARY };

typedef struct decoder {
    tl_bit_stream stream;
    int version;
    /* Of the current chunk. */
    const tl_dtype *dtype;
    uint64_t middle; /* The top bit of a latent. */
    int mode;
    uint64_t parameter; /* The base, the bits that were dropped, or the dictionary's length. */
    int64_t dictionary; /* Its position in bytes. */
    tl_pco_delta delta;
    tl_pco_latents latents[SEQUENCES];
} decoder;

/* A latent is a number's bits, changed so that it sorts as the number does: the top bit is flipped
 * in a signed number, and all bits in a negative float. Bits above the type's mean nothing. */
static uint64_t float_from_latent(int bits, uint64_t latent)
{
    return latent ^ ((uint64_t)1 << (bits - 1) | ((latent >> (bits - 1) & 1) - 1));
}

static uint64_t float_to_latent(int bits, uint64_t number)
{
    return number ^ ((uint64_t)1 << (bits - 1) | -(number >> (bits - 1) & 1));
}

static int mantissa_bits(const tl_dtype *dtype)
{
    return dtype->size == 8 ? 52 : dtype->size == 4 ? 23 : 10;
}

/* The bits of a product of the base. Its other factor counts the floats that are integers, from
 * the middle outwards; above `dense` they all are. */
static uint64_t multiply(const decoder *d, double base, uint64_t latent)
{
    const int mantissa = mantissa_bits(d->dtype);
    const uint64_t dense = (uint64_t)2 << mantissa, sign = ~latent & d->middle;
    const uint64_t steps = (sign ? ~latent : latent) & (d->middle - 1);
    uint64_t bits = 0;
    double factor = (double)(int64_t)steps;
    if (steps >= dense) {
        tl_float_store(d->dtype, (double)dense, &bits);
        bits = (bits + steps - dense) & (d->middle - 1);
        factor = tl_float_load(d->dtype, &bits);
        /* The writer's arithmetic kept the payload, and made it quiet. */
        if (isnan(factor)) return bits | sign | (uint64_t)1 << (mantissa - 1);
    }
    tl_float_store(d->dtype, (sign ? -factor : factor) * base, &bits);
    return bits;
}

/* The same, and quicker for the usual factors. */
static inline uint64_t multiply_as(const decoder *d, int bits, double base, uint64_t latent)
{
    const uint64_t middle = (uint64_t)1 << (bits - 1), sign = ~latent & middle;
    const uint64_t steps = (sign ? ~latent : latent) & (middle - 1);
    if (bits == 16 || steps >> (bits == 32 ? FLT_MANT_DIG : DBL_MANT_DIG))
        return multiply(d, base, latent);
    union {
        uint64_t bits;
        double f64;
        float f32;
    } product = {0};
    if (bits == 32)
        product.f32 = (float)(int32_t)steps * (float)base;
    else
        product.f64 = (double)(int64_t)steps * base;
    return product.bits ^ sign;
}

static inline void join_float_multiples(decoder *d, int bits, int count)
{
    uint64_t *own = d->latents[PRIMARY].batch;
    const uint64_t *ulps = d->latents[SECONDARY].batch, middle = d->middle;
    const double base = tl_float_load(d->dtype, &(uint64_t){float_from_latent(bits, d->parameter)});
    for (int i = 0; i < count; i++)
        own[i] = float_to_latent(bits, multiply_as(d, bits, base, own[i])) + ulps[i] + middle;
}

/* Turns the batch of primary latents into the latents of the numbers. */
static bool join(decoder *d, int count)
{
    uint64_t *own = d->latents[PRIMARY].batch;
    const uint64_t *other = d->latents[SECONDARY].batch, p = d->parameter;
    const int size = d->dtype->size;
    if (d->mode == INTEGER_MULTIPLES) {
        for (int i = 0; i < count; i++) own[i] = own[i] * p + other[i];
    } else if (d->mode == FLOAT_MULTIPLES) {
        switch (size) {
        case 2: join_float_multiples(d, 16, count); break;
        case 4: join_float_multiples(d, 32, count); break;
        default: join_float_multiples(d, 64, count);
        }
    } else if (d->mode == QUANTIZED_FLOATS) {
        for (int i = 0; i < count; i++)
            own[i] = (own[i] << p) +
                     (own[i] >= d->middle >> p ? other[i] : tl_low_bits((int)p) - other[i]);
    } else if (d->mode == DICTIONARY) {
        for (int i = 0; i < count; i++) {
            if (own[i] >= p) return false;
            tl_bit_stream entry = {.bytes = d->stream.bytes,
                                   .position = 8 * (d->dictionary + (int64_t)own[i] * size)};
            own[i] = tl_bits_take(&entry, 8 * size);
        }
    }
    return true;
}

static inline void store_as(const decoder *d, char *restrict to, int count, int size)
{
    const uint64_t *latents = d->latents[PRIMARY].batch;
    const uint64_t flip = d->dtype->kind == TL_KIND_INT ? d->middle : 0;
    const bool is_float = d->dtype->kind == TL_KIND_FLOAT;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t number =
            is_float ? float_from_latent(8 * size, latents[i]) : latents[i] ^ flip;
        memcpy(to + i * size, &number, (size_t)size);
    }
}

static void store(const decoder *d, char *to, int count)
{
    switch (d->dtype->size) {
    case 1: store_as(d, to, count, 1); break;
    case 2: store_as(d, to, count, 2); break;
    case 4: store_as(d, to, count, 4); break;
    default: store_as(d, to, count, 8);
    }
}

static tl_code read_mode(decoder *d, tl_error *err)
{
    tl_bit_stream *s = &d->stream;
    const bool is_float = d->dtype->kind == TL_KIND_FLOAT;
    bool valid = true;
    d->mode = (int)tl_bits_take(s, 4);
    /* Version 0 gave the number 1 to a mode that no later release reads. */
    if (d->mode > DICTIONARY || (d->mode == INTEGER_MULTIPLES && !d->version))
        return tl_undecodable(err, "The pcodec data has the unknown mode %d", d->mode);
    if (d->mode == INTEGER_MULTIPLES || d->mode == FLOAT_MULTIPLES) {
        d->parameter = tl_bits_take(s, d->dtype->bits);
        valid = is_float == (d->mode == FLOAT_MULTIPLES);
    } else if (d->mode == QUANTIZED_FLOATS) {
        d->parameter = tl_bits_take(s, 8);
        valid = is_float && d->parameter <= (uint64_t)mantissa_bits(d->dtype);
    } else if (d->mode == DICTIONARY) {
        d->parameter = tl_bits_take(s, 25);
        tl_bits_align(s);
        d->dictionary = s->position / 8;
        s->position += (int64_t)d->parameter * d->dtype->bits;
    }
    return valid ? TL_OK : tl_stage_damaged("pcodec", err);
}

static tl_code decode_chunk(decoder *d, char *to, int64_t count, tl_error *err)
{
    static const tl_pco_delta no_delta = {.kind = TL_PCO_NO_DELTA};
    tl_bit_stream *s = &d->stream;
    TL_TRY(read_mode(d, err));
    TL_TRY(tl_pco_read_delta(s, d->version, &d->delta, err));
    const int first = d->delta.kind == TL_PCO_LOOKBACK ? LOOKBACKS : PRIMARY;
    const int end = d->mode == CLASSIC || d->mode == DICTIONARY ? SECONDARY : SEQUENCES;
    for (int k = first; k < end; k++) {
        const bool has_delta = k == PRIMARY || (k == SECONDARY && d->delta.covers_secondary);
        const int bits = k == LOOKBACKS || d->mode == DICTIONARY ? INDEX_BITS : d->dtype->bits;
        TL_TRY(tl_pco_read_bins(s, bits, has_delta ? &d->delta : &no_delta, &d->latents[k], err));
    }
    tl_bits_align(s);
    for (int k = first; k < end; k++) TL_TRY(tl_pco_start_page(s, count, &d->latents[k], err));
    tl_bits_align(s);
    for (int64_t at = 0; at < count; at += TL_PCO_BATCH) {
        const int size = (int)tl_min(count - at, TL_PCO_BATCH);
        for (int k = first; k < end; k++)
            TL_TRY(tl_pco_read_batch(s, at, count - (k == LOOKBACKS ? d->delta.order : 0),
                                     d->latents[LOOKBACKS].batch, &d->latents[k], err));
        if (tl_bits_overran(s) || !join(d, size)) return tl_stage_damaged("pcodec", err);
        store(d, to + at * d->dtype->size, size);
    }
    tl_bits_align(s);
    return TL_OK;
}

/* The first two releases had no version of the container, and that of the format in its place. */
static tl_code read_header(decoder *d, tl_error *err)
{
    tl_bit_stream *s = &d->stream;
    if (tl_bits_take(s, 32) != tl_load_le32("pco!")) return tl_stage_damaged("pcodec", err);
    const int container = d->version = (int)tl_bits_take(s, 8);
    if (container >= 2) {
        if (container >= 3) s->position += 8; /* The type, which each chunk repeats. */
        const int hint_bits = 1 + (int)tl_bits_take(s, 6);
        s->position += hint_bits;
        tl_bits_align(s);
        d->version = (int)tl_bits_take(s, 8);
    }
    if (d->version >= 4) s->position += 8; /* A minor version only adds to what is known. */
    return container > NEWEST_CONTAINER || d->version > NEWEST_FORMAT
               ? tl_undecodable(err, "The pcodec data is damaged, or of a newer version than %d",
                                NEWEST_FORMAT)
               : TL_OK;
}

static tl_code decode_chunks(decoder *d, tl_room *out, tl_error *err)
{
    static const char *const types[] = {"uint32",  "uint64",  "int32",  "int64",
                                        "float32", "float64", "uint16", "int16",
                                        "float16", "uint8",   "int8"};
    int64_t made = 0;
    TL_TRY(read_header(d, err));
    for (uint64_t type; (type = tl_bits_take(&d->stream, 8));) {
        if (type > TL_COUNT(types)) return tl_stage_damaged("pcodec", err);
        d->dtype = tl_dtype_find(types[type - 1]);
        d->middle = (uint64_t)1 << (d->dtype->bits - 1);
        const int64_t count = 1 + (int64_t)tl_bits_take(&d->stream, 24);
        if (count * d->dtype->size > out->size - made) return tl_out_of_room("pcodec", out, err);
        TL_TRY(decode_chunk(d, out->data + made, count, err));
        made += count * d->dtype->size;
    }
    if (tl_bits_overran(&d->stream)) return tl_stage_damaged("pcodec", err);
    out->size = made;
    return TL_OK;
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    decoder d = {.stream.bytes = in};
    const tl_code rc = decode_chunks(&d, out, err);
    for (int k = 0; k < SEQUENCES; k++) {
        tl_scratch_release(&d.latents[k].table);
        tl_scratch_release(&d.latents[k].history);
    }
    return rc;
}

/* A mode that suits the data badly stores two sequences, and small pages each have their bins. */
static int64_t bound(int64_t size)
{
    return 4 * size;
}

/* A chunk of 2^24 equal numbers takes a few bytes. */
const tl_compressor_ops tl_pcodec = {
    .name = "pcodec", .bound = bound, .decode = decode, .best_ratio = 1 << 24};
