/* Runs filters over a chunk, and defines those of numcodecs. Each step rounds as NumPy's does. */
#include <math.h>

#include "compress/filters/filter.h"
#include "kernel/convert.h"
#include "kernel/plane.h"

static const tl_dtype *float64(void)
{
    return tl_dtype_find("float64");
}

static bool is_integer(const tl_dtype *dtype)
{
    return dtype->kind == TL_KIND_INT || dtype->kind == TL_KIND_UINT;
}

void tl_convert_numbers(const tl_dtype *to_type, void *to, const tl_dtype *from_type,
                        const void *from, int count)
{
    tl_conversion conversion;
    tl_conversion_init(&conversion, to_type, from_type, NULL);
    tl_plane_run(to, from, (tl_line){.count = 1},
                 (tl_line){.count = count, .to = to_type->size, .from = from_type->size},
                 &conversion.op);
}

/* The nearest value that a float type has. */
static double round_to(const tl_dtype *dtype, double value)
{
    if (dtype->size >= 4) return dtype->size == 8 ? value : (float)value;
    return tl_minifloat_decode(&dtype->mini, tl_minifloat_encode(&dtype->mini, value));
}

/* ---- The stage ---- */

static void swap_numbers(const tl_dtype *dtype, char *to, const char *from, int count)
{
    const tl_element_op op = tl_op_store(dtype, true);
    tl_plane_run(to, from, (tl_line){.count = 1},
                 (tl_line){.count = count, .to = dtype->size, .from = dtype->size}, &op);
}

static tl_code apply(const tl_filter *filter, bool encoding, tl_bytes in, tl_room *out,
                     tl_error *err)
{
    const tl_number_type from = encoding ? filter->decoded : filter->encoded,
                         to = encoding ? filter->encoded : filter->decoded;
    const int64_t count = in.size / from.dtype->size;
    if (in.size % from.dtype->size)
        return tl_undecodable(err, "The data for %s ends within a %s", filter->ops->name,
                              from.dtype->name);
    if (count * to.dtype->size > out->size) return tl_out_of_room(filter->ops->name, out, err);
    char swapped[2][TL_FILTER_RUN * TL_MAX_SCALAR];
    tl_filter_run run = {
        .filter = filter, .encoding = encoding, .to_type = to.dtype, .from_type = from.dtype};
    for (int64_t at = 0; at < count; at += TL_FILTER_RUN) {
        char *target = out->data + at * to.dtype->size;
        const char *source = in.data + at * from.dtype->size;
        run.count = (int)tl_min(count - at, TL_FILTER_RUN);
        run.is_first = at == 0;
        run.from = from.big_endian ? swapped[0] : source;
        run.to = to.big_endian ? swapped[1] : target;
        if (from.big_endian) swap_numbers(from.dtype, swapped[0], source, run.count);
        tl_code rc = filter->ops->run(&run, err);
        if (rc)
            return tl_wrap(err, encoding ? rc : TL_FAILED_PRECONDITION, "In %s", filter->ops->name);
        if (to.big_endian) swap_numbers(to.dtype, target, swapped[1], run.count);
    }
    out->size = count * to.dtype->size;
    return TL_OK;
}

static int64_t encoded_size(const tl_compressor *self, int64_t size)
{
    const tl_filter *filter = self->detail;
    return tl_min(tl_mul_saturated(size / filter->decoded.dtype->size, filter->encoded.dtype->size),
                  INT64_MAX / 4);
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    return apply(self->detail, true, in, out, err);
}

static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    return apply(self->detail, false, in, out, err);
}

tl_code tl_pipeline_add_filter(tl_arena *arena, tl_pipeline *pipeline, const tl_filter_ops *ops,
                               tl_number_type decoded, tl_number_type encoded,
                               const tl_json *options, tl_error *err)
{
    static const tl_compressor_ops stage = {.name = "filter",
                                            .encode = encode,
                                            .bound_for = encoded_size,
                                            .decode_for = decode,
                                            .best_ratio = TL_MAX_SCALAR};
    tl_filter *filter = tl_arena_zeroed(arena, sizeof *filter);
    if (!filter) return tl_no_memory(err);
    *filter = (tl_filter){.ops = ops, .decoded = decoded, .encoded = encoded};
    for (int i = 0; i < 2; i++) {
        const tl_dtype **dtype = i ? &filter->encoded.dtype : &filter->decoded.dtype;
        const bool counts = ops == &tl_delta || decoded.dtype == encoded.dtype;
        if ((*dtype)->kind == TL_KIND_TIME && counts) *dtype = tl_dtype_find("int64");
        const bool real = is_integer(*dtype) || (*dtype)->kind == TL_KIND_FLOAT;
        if (ops == &tl_astype ? (*dtype)->kind > TL_KIND_COMPLEX : !real)
            return tl_invalid(err, "%s does not take the type %s", ops->name, (*dtype)->name);
    }
    if (ops->configure) TL_TRY(ops->configure(arena, filter, options, err));
    return tl_pipeline_push(pipeline,
                            (tl_compressor){.ops = &stage,
                                            .output_element_size = encoded.dtype->size,
                                            .detail = filter},
                            err);
}

/* ---- astype ---- */

static tl_code run_astype(tl_filter_run *r, tl_error *err)
{
    tl_convert_numbers(r->to_type, r->to, r->from_type, r->from, r->count);
    return TL_OK;
}

const tl_filter_ops tl_astype = {.name = "astype", .configure = NULL, .run = run_astype};

/* ---- delta ---- */

/* A difference that is stored wrongly would spoil every number after it. */
static tl_code check_differences(const tl_filter_run *r, const char *wanted, tl_error *err)
{
    uint64_t back[TL_FILTER_RUN];
    tl_convert_numbers(r->from_type, back, r->to_type, r->to, r->count);
    return memcmp(back, wanted, (size_t)r->count * (size_t)r->from_type->size) == 0
               ? TL_OK
               : tl_invalid(err, "A difference between neighbours does not fit in %s",
                            r->to_type->name);
}

static tl_code delta_of_integers(tl_filter_run *r, tl_error *err)
{
    const tl_dtype *wide = tl_dtype_find("int64");
    uint64_t values[TL_FILTER_RUN], narrow[TL_FILTER_RUN], last = r->last_integer;
    tl_convert_numbers(wide, values, r->from_type, r->from, r->count);
    for (int i = 0; i < r->count; i++) {
        const uint64_t value = values[i];
        values[i] = r->encoding ? value - last : value + last;
        last = r->encoding ? value : values[i];
    }
    r->last_integer = last;
    if (!r->encoding || r->to_type == r->from_type) {
        tl_convert_numbers(r->to_type, r->to, wide, values, r->count);
        return TL_OK;
    }
    tl_convert_numbers(r->from_type, narrow, wide, values, r->count);
    tl_convert_numbers(r->to_type, r->to, r->from_type, narrow, r->count);
    return check_differences(r, (const char *)narrow, err);
}

static tl_code run_delta(tl_filter_run *r, tl_error *err)
{
    const tl_dtype *decoded = r->filter->decoded.dtype, *encoded = r->filter->encoded.dtype;
    if (is_integer(decoded) && (r->encoding || is_integer(encoded)))
        return delta_of_integers(r, err);
    /* Sums are taken in the type that holds both. */
    const tl_dtype *precision = r->encoding || tl_conversion_is_safe(decoded, encoded) ? decoded
                                : tl_conversion_is_safe(encoded, decoded)              ? encoded
                                                                                       : float64();
    double values[TL_FILTER_RUN], last = r->last_real;
    tl_convert_numbers(float64(), values, r->from_type, r->from, r->count);
    for (int i = 0; i < r->count; i++) {
        const double value = values[i];
        if (i || !r->is_first)
            values[i] = round_to(precision, r->encoding ? value - last : value + last);
        last = r->encoding ? value : values[i];
    }
    r->last_real = last;
    tl_convert_numbers(r->to_type, r->to, float64(), values, r->count);
    return TL_OK;
}

const tl_filter_ops tl_delta = {.name = "delta", .configure = NULL, .run = run_delta};

/* ---- fixedscaleoffset ---- */

void tl_scale_numbers(const tl_filter_run *r, const tl_dtype *precision, bool to_integers)
{
    const double offset = round_to(precision, r->filter->offset),
                 scale = round_to(precision, r->filter->scale);
    double values[TL_FILTER_RUN];
    tl_convert_numbers(float64(), values, r->from_type, r->from, r->count);
    for (int i = 0; i < r->count; i++) {
        const double x = values[i];
        values[i] = round_to(precision, r->encoding ? round_to(precision, x - offset) * scale
                                                    : round_to(precision, x / scale) + offset);
        if (to_integers) values[i] = rint(values[i]);
    }
    tl_convert_numbers(r->to_type, r->to, float64(), values, r->count);
}

static tl_code configure_scale(tl_arena *arena, tl_filter *self, const tl_json *options,
                               tl_error *err)
{
    if (tl_json_to_double(tl_json_get(options, "offset"), &self->offset) &&
        tl_json_to_double(tl_json_get(options, "scale"), &self->scale) && isfinite(self->offset) &&
        isnormal(self->scale))
        return TL_OK;
    return tl_json_expected(options, "numbers \"offset\" and \"scale\", the second not 0", err);
}

static tl_code run_scale(tl_filter_run *r, tl_error *err)
{
    tl_scale_numbers(r, is_integer(r->from_type) ? float64() : r->from_type, r->encoding);
    return TL_OK;
}

const tl_filter_ops tl_fixed_scale_offset = {
    .name = "fixedscaleoffset", .configure = configure_scale, .run = run_scale};

/* ---- quantize and bitround ---- */

static tl_code need_floats(const tl_filter *self, const tl_json *options, const char *key, int min,
                           int max, int64_t *out, tl_error *err)
{
    if (is_integer(self->decoded.dtype) || is_integer(self->encoded.dtype))
        return tl_invalid(err, "%s takes only floating-point types", self->ops->name);
    TL_TRY(tl_json_require(options, TL_NAMES(key), err));
    return tl_json_member_int(options, key, min, max, out, err);
}

static tl_code configure_quantize(tl_arena *arena, tl_filter *self, const tl_json *options,
                                  tl_error *err)
{
    int64_t digits = 0;
    TL_TRY(need_floats(self, options, "digits", -300, 300, &digits, err));
    self->scale = exp2(ceil((double)digits * log2(10)));
    return TL_OK;
}

static tl_code run_quantize(tl_filter_run *r, tl_error *err)
{
    if (!r->encoding) return run_astype(r, err);
    double values[TL_FILTER_RUN];
    tl_convert_numbers(float64(), values, r->from_type, r->from, r->count);
    for (int i = 0; i < r->count; i++) {
        /* A number so large that scaling overflows has no fraction to lose. */
        const double scaled = values[i] * r->filter->scale;
        if (isfinite(scaled)) values[i] = rint(scaled) / r->filter->scale;
    }
    tl_convert_numbers(r->to_type, r->to, float64(), values, r->count);
    return TL_OK;
}

const tl_filter_ops tl_quantize = {.name = "quantize",
                                   .configure = configure_quantize,
                                   .run = run_quantize,
                                   .precision_option = "digits"};

static tl_code configure_bitround(tl_arena *arena, tl_filter *self, const tl_json *options,
                                  tl_error *err)
{
    const tl_dtype *dtype = self->decoded.dtype;
    const int mantissa = dtype->size == 8 ? 52 : dtype->size == 4 ? 23 : dtype->mini.mantissa_bits;
    int64_t kept = 0;
    TL_TRY(need_floats(self, options, "keepbits", 0, mantissa, &kept, err));
    self->bits = mantissa - (int)kept;
    return TL_OK;
}

/* To nearest, ties to even. A NaN is left alone, since rounding might make it a number. */
static tl_code run_bitround(tl_filter_run *r, tl_error *err)
{
    const int dropped = r->filter->bits, size = r->from_type->size;
    if (!r->encoding || !dropped) return run_astype(r, err);
    const tl_dtype *wide = tl_dtype_find("uint64"), *own = tl_dtype_find(size == 8   ? "uint64"
                                                                         : size == 4 ? "uint32"
                                                                         : size == 2 ? "uint16"
                                                                                     : "uint8");
    const uint64_t step = (uint64_t)1 << dropped;
    uint64_t bits[TL_FILTER_RUN];
    double values[TL_FILTER_RUN];
    tl_convert_numbers(wide, bits, own, r->from, r->count);
    tl_convert_numbers(float64(), values, r->from_type, r->from, r->count);
    for (int i = 0; i < r->count; i++)
        if (!isnan(values[i]))
            bits[i] = (bits[i] + step / 2 - 1 + (bits[i] >> dropped & 1)) & -step;
    tl_convert_numbers(own, r->to, wide, bits, r->count);
    return TL_OK;
}

const tl_filter_ops tl_bitround = {.name = "bitround",
                                   .configure = configure_bitround,
                                   .run = run_bitround,
                                   .precision_option = "keepbits"};
