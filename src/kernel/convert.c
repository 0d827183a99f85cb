/* A vectorised loop for each pair of C's own types, and one general loop for the rest. */
#include "kernel/convert.h"

#include <float.h>
#include <math.h>

#include "kernel/simd.h"
#include "platform/checked.h"

enum { BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, OTHER };

static int native_tag(const tl_dtype *dtype)
{
    const int step = __builtin_ctz((unsigned)dtype->size);
    if (dtype->kind == TL_KIND_BOOL) return BOOL;
    if (dtype->kind == TL_KIND_INT && dtype->bits >= 8) return I8 + step;
    if (dtype->kind == TL_KIND_UINT && dtype->bits >= 8) return U8 + step;
    return dtype->kind == TL_KIND_FLOAT && dtype->size >= 4 ? F32 + step - 2 : OTHER;
}

/* C leaves a float that is out of range undefined. These give what x86 does, on any machine. */
#define TRUNCATE_32(x) ((x) >= -0x1p31f && (x) < 0x1p31f ? (int32_t)(x) : INT32_MIN)
#define TRUNCATE_64(x) ((x) >= -0x1p63f && (x) < 0x1p63f ? (int64_t)(x) : INT64_MIN)
#define TRUNCATE_U64(x)                                                                            \
    ((x) >= 0x1p63f ? ((x) < 0x1p64f ? (uint64_t)(x) : 0) : (uint64_t)TRUNCATE_64(x))
#define AS_IS(x) (x)
#define IS_SET(x) ((x) != 0)

#define STEP(to_type, from_type, adjust, to_at, from_at)                                           \
    do {                                                                                           \
        from_type in;                                                                              \
        memcpy(&in, from + (from_at), sizeof in);                                                  \
        const to_type out = (to_type)adjust(in);                                                   \
        memcpy(to + (to_at), &out, sizeof out);                                                    \
    } while (0)

#define LINE(to_type, from_type, adjust)                                                           \
    if (line.to == sizeof(to_type) && line.from == sizeof(from_type))                              \
        for (size_t i = 0; i < (size_t)line.count; i++)                                            \
            STEP(to_type, from_type, adjust, i * sizeof(to_type), i * sizeof(from_type));          \
    else                                                                                           \
        for (int64_t i = 0; i < line.count; i++)                                                   \
            STEP(to_type, from_type, adjust, i *line.to, i *line.from);                            \
    break

/* Signed and unsigned results of one size have the same bits, unless the input is a float. */
#define FROM(name, type, to_small, to_64, to_u64, to_float)                                        \
    TL_INLINE void name##_body(const tl_element_op *op, char *restrict to,                         \
                               const char *restrict from, tl_line line)                            \
    {                                                                                              \
        switch (op->detail) {                                                                      \
        case BOOL: LINE(uint8_t, type, IS_SET);                                                    \
        case I8:                                                                                   \
        case U8: LINE(uint8_t, type, to_small);                                                    \
        case I16:                                                                                  \
        case U16: LINE(uint16_t, type, to_small);                                                  \
        case I32: LINE(uint32_t, type, to_small);                                                  \
        case U32: LINE(uint32_t, type, to_64);                                                     \
        case I64: LINE(uint64_t, type, to_64);                                                     \
        case U64: LINE(uint64_t, type, to_u64);                                                    \
        case F32: LINE(float, type, to_float);                                                     \
        default: LINE(double, type, to_float);                                                     \
        }                                                                                          \
    }                                                                                              \
    TL_VECTORISED(name, (const tl_element_op *op, char *to, const char *from, tl_line line),       \
                  (op, to, from, line))
#define FROM_INTEGER(name, type, adjust) FROM(name, type, adjust, adjust, adjust, adjust)
#define FROM_FLOAT(name, type) FROM(name, type, TRUNCATE_32, TRUNCATE_64, TRUNCATE_U64, AS_IS)

/* NOLINTBEGIN(bugprone-signed-char-misuse,bugprone-branch-clone) */
FROM_INTEGER(from_bool, uint8_t, IS_SET)
FROM_INTEGER(from_i8, int8_t, AS_IS)
FROM_INTEGER(from_i16, int16_t, AS_IS)
FROM_INTEGER(from_i32, int32_t, AS_IS)
FROM_INTEGER(from_i64, int64_t, AS_IS)
FROM_INTEGER(from_u8, uint8_t, AS_IS)
FROM_INTEGER(from_u16, uint16_t, AS_IS)
FROM_INTEGER(from_u32, uint32_t, AS_IS)
FROM_INTEGER(from_u64, uint64_t, AS_IS)
FROM_FLOAT(from_f32, float)
FROM_FLOAT(from_f64, double)
/* NOLINTEND(bugprone-signed-char-misuse,bugprone-branch-clone) */

static void (*const from_native[])(const tl_element_op *, char *, const char *, tl_line) = {
    from_bool, from_i8,  from_i16, from_i32, from_i64, from_u8,
    from_u16,  from_u32, from_u64, from_f32, from_f64};

/* bfloat16 is the upper half of a float32. As in the general loop, ties round to even, and a NaN
 * keeps only its sign. */
TL_INLINE uint32_t upper_half(uint32_t bits)
{
    return (bits & 0x7fffffff) > 0x7f800000 ? (bits >> 16 & 0x8000) | 0x7fc0
                                            : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

TL_INLINE uint32_t widened_half(uint32_t bits)
{
    return ((bits & 0x7fff) > 0x7f80 ? (bits & 0x8000) | 0x7fc0 : bits) << 16;
}

TL_INLINE void convert_bfloat16_body(const tl_element_op *op, char *restrict to,
                                     const char *restrict from, tl_line line)
{
    switch (op->detail) {
    case F32: LINE(uint32_t, uint16_t, widened_half);
    default: LINE(uint16_t, uint32_t, upper_half);
    }
}
TL_VECTORISED(convert_bfloat16, (const tl_element_op *op, char *to, const char *from, tl_line line),
              (op, to, from, line))

static bool is_bfloat16(const tl_dtype *dtype)
{
    return dtype->kind == TL_KIND_FLOAT && dtype->size == 2 && dtype->mini.exponent_bits == 8;
}

#define WIDENED(x) tl_minifloat_widen(format, x)
#define NARROWED(x) tl_minifloat_narrow(format, x)

TL_INLINE void widen_body(const tl_dtype *dtype, char *restrict to, const char *restrict from,
                          tl_line line)
{
    const tl_minifloat format = dtype->mini;
    switch (dtype->size) {
    case 1: LINE(double, uint8_t, WIDENED);
    default: LINE(double, uint16_t, WIDENED);
    }
}
TL_VECTORISED(widen, (const tl_dtype *dtype, char *to, const char *from, tl_line line),
              (dtype, to, from, line))

TL_INLINE void narrow_body(const tl_dtype *dtype, char *restrict to, const char *restrict from,
                           tl_line line)
{
    const tl_minifloat format = dtype->mini;
    switch (dtype->size) {
    case 1: LINE(uint8_t, double, NARROWED);
    default: LINE(uint16_t, double, NARROWED);
    }
}
TL_VECTORISED(narrow, (const tl_dtype *dtype, char *to, const char *from, tl_line line),
              (dtype, to, from, line))

static bool has_loop_for_doubles(const tl_dtype *dtype)
{
    return native_tag(dtype) != OTHER ||
           (dtype->kind == TL_KIND_FLOAT && dtype->mini.style != TL_MINI_POWER_OF_TWO);
}

/* To or from a float that is narrower than float32. */
static void convert_through_doubles(const tl_element_op *op, char *to, const char *from,
                                    tl_line line)
{
    enum { RUN = 256 };
    const tl_conversion *c = (const tl_conversion *)op;
    const int from_tag = native_tag(c->from);
    _Alignas(double) char wide[RUN * sizeof(double)];
    for (int64_t at = 0; at < line.count; at += RUN) {
        const int64_t count = tl_min(line.count - at, RUN);
        const tl_line in = {.count = count, .to = sizeof(double), .from = line.from},
                      out = {.count = count, .to = line.to, .from = sizeof(double)};
        if (from_tag == OTHER)
            widen(c->from, wide, from + at * line.from, in);
        else
            from_native[from_tag](&(tl_element_op){.detail = F64}, wide, from + at * line.from, in);
        if (op->detail == OTHER)
            narrow(c->to, to + at * line.to, wide, out);
        else
            from_f64(op, to + at * line.to, wide, out);
    }
}

static void convert_native(int to_tag, void *to, int from_tag, const void *from)
{
    from_native[from_tag](&(tl_element_op){.detail = to_tag}, to, from,
                          (tl_line){.count = 1, .to = 0, .from = 0});
}

static void convert_real(const tl_dtype *to_type, char *to, const tl_dtype *from_type,
                         const char *from)
{
    int to_tag = native_tag(to_type), from_tag = native_tag(from_type);
    double wide;
    if (from_tag == OTHER) {
        const int spare = 8 - from_type->bits;
        wide = from_type->kind == TL_KIND_FLOAT  ? tl_float_load(from_type, from)
               : from_type->kind == TL_KIND_UINT ? *from & 0xff >> spare
                                                 : (int8_t)((unsigned char)*from << spare) >> spare;
        from = (const char *)&wide;
        from_tag = F64;
    }
    if (to_tag != OTHER) {
        convert_native(to_tag, to, from_tag, from);
    } else if (to_type->kind != TL_KIND_FLOAT) {
        const int count = 1 << to_type->bits, least = to_type->kind == TL_KIND_INT ? -count / 2 : 0;
        if (from_type->kind == TL_KIND_FLOAT) {
            convert_native(F64, &wide, from_tag, from);
            *to = (char)(isnan(wide) ? 0 : (int)fmax(least, fmin(wide, least + count - 1)));
        } else {
            convert_native(I8, to, from_tag, from);
        }
        *to = (char)(*to & (count - 1));
    } else {
        double value;
        convert_native(F64, &value, from_tag, from);
        tl_float_store(to_type, value, to);
    }
}

static void convert_any(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    const tl_conversion *c = (const tl_conversion *)op;
    const tl_dtype *to_part = tl_dtype_part(c->to), *from_part = tl_dtype_part(c->from);
    for (int64_t i = 0; i < line.count; i++) {
        char *element = to + i * line.to;
        convert_real(to_part, element, from_part, from + i * line.from);
        if (to_part == c->to) continue;
        if (from_part == c->from)
            memset(element + to_part->size, 0, (size_t)to_part->size);
        else
            convert_real(to_part, element + to_part->size, from_part,
                         from + i * line.from + from_part->size);
    }
}

void tl_conversion_init(tl_conversion *conversion, const tl_dtype *to, const tl_dtype *from,
                        tl_error *err)
{
    *conversion =
        (tl_conversion){.op = tl_op_copy(to), .to = to, .from = from, .code = TL_OK, .err = err};
    if (to == from ||
        (to->kind == TL_KIND_BYTE && from->kind == to->kind && to->size == from->size))
        return;
    if (tl_dtype_is_plain_bytes(to) || tl_dtype_is_plain_bytes(from)) {
        conversion->op.run = tl_convert_fixed;
        return;
    }
    if (tl_dtype_is_text(to) || tl_dtype_is_text(from)) {
        conversion->op.run = tl_convert_text;
        return;
    }
    conversion->op.detail = native_tag(to);
    const bool native = native_tag(to) != OTHER && native_tag(from) != OTHER;
    conversion->op.run = native ? from_native[native_tag(from)]
                         : has_loop_for_doubles(to) && has_loop_for_doubles(from)
                             ? convert_through_doubles
                             : convert_any;
    if ((is_bfloat16(to) && native_tag(from) == F32) ||
        (is_bfloat16(from) && native_tag(to) == F32))
        conversion->op.run = convert_bfloat16;
}

tl_code tl_buffer_convert(const tl_buffer *to, const tl_buffer *from, tl_error *err)
{
    tl_conversion conversion;
    tl_conversion_init(&conversion, to->dtype, from->dtype, err);
    tl_walk walk = {0};
    for (int d = 0; d < to->rank; d++)
        tl_walk_add(
            &walk,
            (tl_line){.count = to->shape[d], .to = to->strides[d], .from = from->strides[d]});
    tl_walk_simplify(&walk);
    tl_walk_run(&walk, to->data, from->data, &conversion.op);
    return conversion.code;
}

bool tl_conversion_exists(const tl_dtype *to, const tl_dtype *from)
{
    bool safe;
    if (tl_dtype_is_plain_bytes(to) || tl_dtype_is_plain_bytes(from))
        return tl_fixed_conversion_exists(to, from, &safe);
    if (from->kind == TL_KIND_JSON) return to->kind != TL_KIND_COMPLEX;
    if (tl_dtype_is_text(from)) return tl_dtype_is_text(to);
    if (from->kind == TL_KIND_BOOL) return !tl_dtype_is_text(to) || to->kind == TL_KIND_JSON;
    return from->kind != TL_KIND_COMPLEX || to->kind != TL_KIND_BOOL;
}

/* Bits of precision, the exponents of the smallest step and of the largest value, and special
 * values. */
typedef struct capacity {
    int digits, min_exponent, max_exponent;
    bool infinity, zero_and_sign;
} capacity;

static capacity capacity_of(const tl_dtype *dtype)
{
    if (dtype->kind != TL_KIND_FLOAT)
        return (capacity){.digits = dtype->bits - (dtype->kind == TL_KIND_INT),
                          .min_exponent = 0,
                          .max_exponent = 0,
                          .infinity = false,
                          .zero_and_sign = true};
    if (dtype->size == 8)
        return (capacity){.digits = DBL_MANT_DIG,
                          .min_exponent = DBL_MIN_EXP - DBL_MANT_DIG,
                          .max_exponent = DBL_MAX_EXP,
                          .infinity = true,
                          .zero_and_sign = true};
    if (dtype->size == 4)
        return (capacity){.digits = FLT_MANT_DIG,
                          .min_exponent = FLT_MIN_EXP - FLT_MANT_DIG,
                          .max_exponent = FLT_MAX_EXP,
                          .infinity = true,
                          .zero_and_sign = true};
    const tl_minifloat *f = &dtype->mini;
    const bool powers = f->style == TL_MINI_POWER_OF_TWO, ieee = f->style == TL_MINI_IEEE;
    return (capacity){.digits = f->mantissa_bits + 1,
                      .min_exponent = !powers - f->bias - f->mantissa_bits,
                      .max_exponent = (1 << f->exponent_bits) - f->bias - (ieee || powers),
                      .infinity = ieee,
                      .zero_and_sign = !powers};
}

bool tl_conversion_is_safe(const tl_dtype *to, const tl_dtype *from)
{
    bool safe;
    if (to == from) return true;
    if (tl_dtype_is_plain_bytes(to) || tl_dtype_is_plain_bytes(from))
        return tl_fixed_conversion_exists(to, from, &safe) && safe;
    if (!tl_conversion_exists(to, from)) return false;
    if (!capacity_of(to).zero_and_sign) return false;
    if (from->kind == TL_KIND_BOOL) return true;
    if (tl_dtype_is_text(from)) return from->kind == TL_KIND_USTRING;
    if (tl_dtype_is_text(to)) return to->kind == TL_KIND_JSON;
    if (to->kind == TL_KIND_BOOL || (from->kind == TL_KIND_COMPLEX && to->kind != TL_KIND_COMPLEX))
        return false;
    to = tl_dtype_part(to);
    from = tl_dtype_part(from);
    const capacity room = capacity_of(to), need = capacity_of(from);
    if (room.digits < need.digits || (need.infinity && !room.infinity)) return false;
    if (from->kind != TL_KIND_FLOAT && to->kind == TL_KIND_FLOAT)
        return room.max_exponent >= from->bits;
    if (from->kind != TL_KIND_FLOAT) return from->kind == TL_KIND_UINT || to->kind != TL_KIND_UINT;
    return to->kind == TL_KIND_FLOAT && room.min_exponent <= need.min_exponent &&
           room.max_exponent >= need.max_exponent;
}
