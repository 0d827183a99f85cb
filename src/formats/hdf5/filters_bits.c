/* Decodes the n-bit and scale-offset filters. Both pack numbers from the highest bit down. */
#include "formats/hdf5/filters_bits.h"

#include <math.h>

#include "compress/bit_stream.h"
#include "compress/stages.h"

static tl_code bad_parameters(const tl_compressor *self, tl_error *err)
{
    return tl_undecodable(err, "The parameters of the %s filter are damaged", self->ops->name);
}

static tl_code copy_through(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > out->size) return tl_out_of_room(self->ops->name, out, err);
    out->size = in.size;
    if (in.size) memcpy(out->data, in.data, (size_t)in.size);
    return TL_OK;
}

/* ---- n-bit. Its values describe the datatype, as a tree in which each node starts with its class
 * and its size. ---- */

enum { NBIT_IS_WHOLE = 1, NBIT_COUNT, NBIT_TYPE, MAX_DEPTH = 32 };
enum { ATOMIC = 1, ARRAY, COMPOUND, OPAQUE };

typedef struct unpacker {
    const tl_hdf5_filter *filter;
    int next; /* The value to read. */
    tl_bit_stream stream;
} unpacker;

/* Past the last it gives a number that is too large for any purpose. */
static int64_t next_value(unpacker *u)
{
    return u->next < u->filter->value_count ? u->filter->values[u->next++] : (int64_t)1 << 40;
}

static bool unpack_atomic(unpacker *u, char *to, int64_t size)
{
    const int64_t big_endian = next_value(u), precision = next_value(u), low = next_value(u);
    if (big_endian > 1 || !precision || low + precision > 8 * size) return false;
    for (int64_t high = low + precision; high > low;) {
        const int64_t byte = (high - 1) / 8, from = tl_max(low, 8 * byte);
        const uint64_t bits = tl_bits_take_high_first(&u->stream, (int)(high - from));
        to[big_endian ? size - 1 - byte : byte] = (char)(bits << from % 8);
        high = from;
    }
    return true;
}

/* Gives the size of the type, or 0 if it is invalid, exceeds `room` or runs out of bits. */
static int64_t unpack(unpacker *u, char *to, int64_t room, int depth)
{
    const int64_t class = next_value(u), size = next_value(u);
    if (!size || size > room || depth > MAX_DEPTH) return 0;
    bool valid = class == OPAQUE;
    if (class == ATOMIC) {
        valid = unpack_atomic(u, to, size);
    } else if (class == ARRAY) {
        const int base = u->next;
        for (int64_t at = 0, step; at < size; at += step) {
            u->next = base;
            if (!(step = unpack(u, to + at, size - at, depth + 1))) return 0;
        }
        valid = true;
    } else if (class == COMPOUND) {
        for (int64_t members = next_value(u); members; members--) {
            const int64_t at = next_value(u);
            if (at >= size || !unpack(u, to + at, size - at, depth + 1)) return 0;
            valid = true;
        }
    }
    for (int64_t i = 0; class == OPAQUE && i < size; i++)
        to[i] = (char)tl_bits_take_high_first(&u->stream, 8);
    return valid && !tl_bits_overran(&u->stream) ? size : 0;
}

static tl_code decode_nbit(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const tl_hdf5_filter *filter = self->detail;
    if (filter->value_count > NBIT_IS_WHOLE && filter->values[NBIT_IS_WHOLE])
        return copy_through(self, in, out, err);
    if (filter->value_count < NBIT_TYPE + 2) return bad_parameters(self, err);
    const int64_t count = filter->values[NBIT_COUNT], size = filter->values[NBIT_TYPE + 1];
    if (size != self->element_size) return bad_parameters(self, err);
    if (count * size > out->size) return tl_out_of_room("n-bit", out, err);
    out->size = count * size;
    memset(out->data, 0, (size_t)out->size);
    unpacker u = {.filter = filter, .stream.bytes = in};
    for (int64_t at = 0; at < out->size; at += size) {
        u.next = NBIT_TYPE;
        if (!unpack(&u, out->data + at, size, 0))
            return tl_bits_overran(&u.stream) ? tl_stage_damaged("n-bit", err)
                                              : bad_parameters(self, err);
    }
    return TL_OK;
}

/* ---- Scale-offset. A chunk starts with the bits of each number and the least of them. ---- */

enum { METHOD, FACTOR, COUNT, IS_FLOAT, SIZE, IS_SIGNED, IS_BIG_ENDIAN, HAS_FILL, FILL };
enum { DECIMAL_SCALING = 0, HEADER = 21, MINIMUM_AT = 5 };

typedef struct scaling {
    int size;
    bool is_float;
    uint64_t minimum; /* The bits of an element. */
    double power;
} scaling;

/* Floats are restored in their own precision, as libhdf5 does. */
static uint64_t restore(const scaling *s, uint64_t stored)
{
    if (!s->is_float) return stored + s->minimum;
    union {
        uint64_t bits;
        double f64;
        float f32;
    } value = {.bits = s->minimum};
    if (s->size == 4)
        value.f32 += (float)(int32_t)stored / (float)s->power;
    else
        value.f64 += (double)(int64_t)stored / s->power;
    return value.bits;
}

static bool scaling_is_valid(const tl_hdf5_filter *filter)
{
    const uint32_t *v = filter->values;
    if (filter->value_count < FILL || !v[SIZE] || v[SIZE] > 8 || 8 % v[SIZE]) return false;
    if (v[HAS_FILL] && filter->value_count < FILL + 1 + (v[SIZE] == 8)) return false;
    return !v[IS_FLOAT] || (v[METHOD] == DECIMAL_SCALING && v[SIZE] >= 4);
}

/* With a fill value, all ones stand for it. Numbers that need every bit are stored as they were in
 * the writer's memory. */
static tl_code decode_scaled(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const tl_hdf5_filter *filter = self->detail;
    const uint32_t *v = filter->values;
    if (!scaling_is_valid(filter)) return bad_parameters(self, err);
    if (!v[IS_FLOAT] && v[FACTOR] == 8 * v[SIZE]) return copy_through(self, in, out, err);
    scaling s = {.size = (int)v[SIZE], .is_float = v[IS_FLOAT]};
    s.power = s.size == 4 ? powf(10, (float)(int32_t)v[FACTOR]) : pow(10, (int32_t)v[FACTOR]);
    const int64_t count = v[COUNT], width = in.size < HEADER ? INT32_MAX : tl_load_le32(in.data);
    if (width > 8 * (int64_t)s.size || count * width > 8 * (in.size - HEADER))
        return tl_stage_damaged("scale-offset", err);
    if (count * s.size > out->size) return tl_out_of_room("scale-offset", out, err);
    out->size = count * s.size;
    memcpy(&s.minimum, in.data + MINIMUM_AT,
           (size_t)tl_min((unsigned char)in.data[MINIMUM_AT - 1], 8));
    uint64_t fill = 0;
    if (v[HAS_FILL]) memcpy(&fill, v + FILL, (size_t)s.size);

    tl_bit_stream stream = {.bytes = in, .position = 8 * (int64_t)HEADER};
    const bool is_whole = width == 8 * (int64_t)s.size;
    for (char *to = out->data; to < out->data + out->size; to += s.size) {
        uint64_t bits = is_whole ? tl_bits_take(&stream, (int)width)
                                 : tl_bits_take_high_first(&stream, (int)width);
        if (!is_whole)
            bits = v[HAS_FILL] && bits == tl_low_bits((int)width) ? fill : restore(&s, bits);
        if (v[IS_BIG_ENDIAN]) bits = __builtin_bswap64(bits) >> (64 - 8 * s.size);
        memcpy(to, &bits, (size_t)s.size);
    }
    return TL_OK;
}

/* Neither has a best ratio: a chunk of equal numbers takes no bits, and a type may be all padding.
 */
const tl_compressor_ops tl_hdf5_nbit = {.name = "n-bit",
                                        .bound = tl_stage_usual_bound,
                                        .decode_for = decode_nbit,
                                        .best_ratio = INT32_MAX};
const tl_compressor_ops tl_hdf5_scale_offset = {.name = "scale-offset",
                                                .bound = tl_stage_usual_bound,
                                                .decode_for = decode_scaled,
                                                .best_ratio = INT32_MAX};
