/* zfp, through libzfp.
 *
 * The library trusts its input, and reads whole words. So a chunk is copied to a buffer with room
 * for one more block, and decoded a block at a time.
 */
#include <math.h>
#include <zfp.h>

#include "compress/stages.h"

enum { MAX_DIMS = 4, SIDE = 4, MAX_VALUES = 256, WORD = 8, HEADER_ROOM = 32 };

typedef struct settings {
    zfp_stream mode;       /* It has no stream of bits. */
    zfp_field field;       /* It has no data. */
    const tl_dtype *dtype; /* Of elements that are not of the field's type; otherwise NULL. */
    bool has_header;
} settings;

typedef union block {
    int32 int32s[MAX_VALUES];
    int64 int64s[MAX_VALUES];
    float floats[MAX_VALUES];
    double doubles[MAX_VALUES];
    char bytes[MAX_VALUES * sizeof(double)];
} block;

/* The innermost is first, and those that the field lacks are 1. */
static int64_t extent(const zfp_field *f, int d)
{
    return tl_max((int64_t)(d == 0 ? f->nx : d == 1 ? f->ny : d == 2 ? f->nz : f->nw), 1);
}

static int64_t count_of(const zfp_field *f, int64_t side)
{
    int64_t count = 1;
    for (int d = 0; d < MAX_DIMS; d++)
        count = tl_mul_saturated(count, tl_ceil_div(extent(f, d), side));
    return count;
}

/* The library's own bound fails where `maxbits` is too small for a block's exponent. */
static int64_t most_block_bytes(const settings *s)
{
    const int64_t values = (int64_t)1 << 2 * zfp_field_dimensionality(&s->field);
    return tl_max(values * ((int64_t)zfp_type_size(s->field.type) * 8 + 2) + 128, s->mode.minbits) /
               8 +
           1;
}

static int64_t bound(const tl_compressor *self, int64_t size)
{
    const settings *s = self->detail;
    const int64_t blocks = tl_mul_saturated(count_of(&s->field, SIDE), most_block_bytes(s));
    return tl_min(blocks, INT64_MAX / 4) + HEADER_ROOM;
}

static int element_size(const settings *s)
{
    return s->dtype ? s->dtype->size : (int)zfp_type_size(s->field.type);
}

/* Narrow integers take the top bits but one of an int32, around 0. */
static int32 promote_integer(const tl_dtype *dtype, const char *from)
{
    uint32_t bits = 0;
    memcpy(&bits, from, (size_t)dtype->size);
    if (dtype->kind == TL_KIND_UINT) bits ^= tl_bit(dtype->bits - 1);
    return (int32)(bits << (32 - dtype->bits)) / 2;
}

static void promote(const tl_dtype *dtype, char *to, const char *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++, from += dtype->size) {
        if (dtype->kind == TL_KIND_FLOAT)
            ((float *)(void *)to)[i] = (float)tl_float_load(dtype, from);
        else
            ((int32 *)(void *)to)[i] = promote_integer(dtype, from);
    }
}

/* Lossy coding may leave the range of the type. Wide unsigned integers are stored as signed. */
static void demote(const tl_dtype *dtype, char *to, const block *from, int first, int64_t count)
{
    for (int i = first; i < first + count; i++, to += dtype->size) {
        if (dtype->kind == TL_KIND_FLOAT) {
            tl_float_store(dtype, from->floats[i], to);
            continue;
        }
        int64_t value = dtype->size == 8 ? from->int64s[i] : from->int32s[i];
        if (dtype->size < 4) {
            const int64_t half = tl_bit(dtype->bits - 1);
            value = tl_clamp(value >> (31 - dtype->bits), -half, half - 1);
            value = (dtype->kind == TL_KIND_UINT ? value + half : value) & (2 * half - 1);
        }
        value = tl_max(value, 0);
        memcpy(to, &value, (size_t)dtype->size);
    }
}

#define DECODE_BLOCK(type)                                                                         \
    (__typeof__(&zfp_decode_block_##type##_1)[]){                                                  \
        zfp_decode_block_##type##_1, zfp_decode_block_##type##_2, zfp_decode_block_##type##_3,     \
        zfp_decode_block_##type##_4}[dims - 1](zfp, b->type##s)

static size_t decode_block(zfp_stream *zfp, zfp_type type, unsigned dims, block *b)
{
    switch (type) {
    case zfp_type_int32: return DECODE_BLOCK(int32);
    case zfp_type_int64: return DECODE_BLOCK(int64);
    case zfp_type_float: return DECODE_BLOCK(float);
    default: return DECODE_BLOCK(double);
    }
}

/* Copies the rows of a block that lie within the chunk. */
static void place_block(const settings *s, const int64_t *shape, const int64_t *at, const block *b,
                        char *out)
{
    const int64_t size = element_size(s), width = tl_min(SIDE, shape[0] - at[0]);
    for (int w = 0; w < SIDE && at[3] + w < shape[3]; w++)
        for (int z = 0; z < SIDE && at[2] + z < shape[2]; z++)
            for (int y = 0; y < SIDE && at[1] + y < shape[1]; y++) {
                const int64_t row = ((at[3] + w) * shape[2] + at[2] + z) * shape[1] + at[1] + y;
                const int first = ((w * SIDE + z) * SIDE + y) * SIDE;
                char *to = out + (row * shape[0] + at[0]) * size;
                if (s->dtype)
                    demote(s->dtype, to, b, first, width);
                else
                    memcpy(to, b->bytes + first * size, (size_t)(width * size));
            }
}

/* A writer pads the stream to a word, of 8 or 64 bits. */
static tl_code decode_blocks(settings *s, int64_t stored_size, tl_room *out, tl_error *err)
{
    const int64_t size = tl_mul_saturated(count_of(&s->field, 1), element_size(s));
    if (size > out->size) return tl_out_of_room("zfp", out, err);
    out->size = size;
    const unsigned dims = zfp_field_dimensionality(&s->field);
    int64_t shape[MAX_DIMS], at[MAX_DIMS] = {0}, used = 0;
    for (int d = 0; d < MAX_DIMS; d++) shape[d] = extent(&s->field, d);
    for (int d = 0; d < MAX_DIMS;) {
        block b;
        decode_block(&s->mode, s->field.type, dims, &b);
        used = (int64_t)stream_rtell(s->mode.stream);
        if (used > 8 * stored_size) return tl_stage_damaged("zfp", err);
        place_block(s, shape, at, &b, out->data);
        for (d = 0; d < MAX_DIMS && (at[d] += SIDE) >= shape[d]; d++) at[d] = 0;
    }
    return stored_size - used / 8 > WORD ? tl_stage_damaged("zfp", err) : TL_OK;
}

/* The longest block is one of the largest `minbits` that a header can give. */
static tl_code open_padded(settings *s, tl_bytes in, tl_scratch *space, tl_error *err)
{
    const int64_t padding = tl_max(most_block_bytes(s), 4 * TL_KIB) + HEADER_ROOM;
    TL_TRY(tl_scratch_reserve(space, in.size + padding, 0, err));
    if (in.size) memcpy(space->data, in.data, (size_t)in.size);
    memset(space->data + in.size, 0, (size_t)padding);
    s->mode.stream = stream_open(space->data, (size_t)(in.size + padding));
    return s->mode.stream ? TL_OK : tl_no_memory(err);
}

/* A header may also claim an extent of 0, by overflow. */
static bool read_header(settings *s)
{
    return zfp_read_header(&s->mode, &s->field, ZFP_HEADER_FULL) &&
           zfp_field_dimensionality(&s->field);
}

static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    settings s = *(const settings *)self->detail;
    const zfp_type type = s.field.type;
    tl_scratch space = {0};
    tl_code rc = open_padded(&s, in, &space, err);
    if (!rc && s.has_header && (!read_header(&s) || s.field.type != type))
        rc = tl_undecodable(err, "The zfp header is damaged, or is of another data type");
    if (!rc) rc = decode_blocks(&s, in.size, out, err);
    if (s.mode.stream) stream_close(s.mode.stream);
    tl_scratch_release(&space);
    return rc;
}

/* zfp turns a block with such a value into noise, and does not say so. */
static tl_code check_values(const settings *s, tl_error *err)
{
    const zfp_type type = s->field.type;
    const bool is_lossy = s->mode.minexp >= ZFP_MIN_EXP;
    const bool is_unsigned = s->dtype && s->dtype->size >= 4;
    const int64_t count = is_lossy || is_unsigned ? count_of(&s->field, 1) : 0;
    const void *data = s->field.data;
    if (type == zfp_type_float || type == zfp_type_double) {
        bool finite = true;
        for (int64_t i = 0; i < count; i++)
            finite &= isfinite(type == zfp_type_float ? ((const float *)data)[i]
                                                      : ((const double *)data)[i]) != 0;
        return finite ? TL_OK
                      : tl_invalid(err, "Only zfp's reversible mode stores NaN and infinities, "
                                        "also as the fill value of a chunk that is not full");
    }
    if (s->mode.minexp > ZFP_MIN_EXP)
        return tl_invalid(err, "zfp cannot keep integers within a tolerance");
    const int spare = (type == zfp_type_int32 ? 32 : 0) + is_lossy;
    const int64_t most = INT64_MAX >> spare, least = is_unsigned ? 0 : -most - 1;
    for (int64_t i = 0; i < count; i++) {
        const int64_t value =
            type == zfp_type_int32 ? ((const int32 *)data)[i] : ((const int64 *)data)[i];
        if (value < least || value > most)
            return tl_invalid(err, "This mode of zfp stores only magnitudes below 2^%d",
                              63 - spare);
    }
    return TL_OK;
}

/* The library needs both sides aligned. */
static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    settings s = *(const settings *)self->detail;
    const int64_t count = count_of(&s.field, 1), room = bound(self, in.size);
    if (in.size != count * element_size(&s))
        return tl_invalid(err, "zfp must get the elements of a whole chunk");
    const int64_t input = tl_ceil_div(count * (int64_t)zfp_type_size(s.field.type), WORD) * WORD;
    tl_scratch space = {0};
    TL_TRY(tl_scratch_reserve(&space, input + room, 0, err));
    s.field.data = space.data;
    if (element_size(&s) < 4)
        promote(s.dtype, space.data, in.data, count);
    else
        memcpy(space.data, in.data, (size_t)in.size);
    tl_code rc = check_values(&s, err);
    if (!rc && !(s.mode.stream = stream_open(space.data + input, (size_t)room)))
        rc = tl_no_memory(err);
    if (!rc && s.has_header && !zfp_write_header(&s.mode, &s.field, ZFP_HEADER_FULL))
        rc = tl_invalid(err, "The chunk is too long in some dimension for zfp's header");
    if (!rc && !(out->size = (int64_t)zfp_compress(&s.mode, &s.field)))
        rc = tl_fail(err, TL_INTERNAL, "zfp failed");
    if (!rc) memcpy(out->data, space.data + input, (size_t)out->size);
    /* Some builds of the library write words of 8 bits, and others read words of 64. */
    while (!rc && out->size % WORD) out->data[out->size++] = 0;
    if (s.mode.stream) stream_close(s.mode.stream);
    tl_scratch_release(&space);
    return rc;
}

/* A block of zeros takes one bit. */
static tl_code make(tl_arena *arena, const settings *s, tl_compressor *out, tl_error *err)
{
    static const tl_compressor_ops ops = {.name = "zfp",
                                          .bound_for = bound,
                                          .encode = encode,
                                          .decode_for = decode,
                                          .best_ratio = 8 * sizeof(block)};
    settings *kept = tl_arena_zeroed(arena, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    *kept = *s;
    *out = (tl_compressor){.ops = &ops, .detail = kept};
    return TL_OK;
}

/* Dimensions beyond the fourth are joined with it. */
static tl_code describe_field(const tl_chunk_form *form, settings *s, tl_error *err)
{
    const tl_dtype *dtype = form->type.dtype;
    const bool is_float = dtype->kind == TL_KIND_FLOAT;
    const bool is_signed = dtype->kind == TL_KIND_INT || dtype->kind == TL_KIND_TIME;
    if (dtype->size < 4 || (!is_float && !is_signed)) s->dtype = dtype;
    if ((!is_float && !is_signed && dtype->kind != TL_KIND_UINT) || (s->has_header && s->dtype))
        return tl_invalid(err, "zfp does not take the type %s", dtype->name);
    if (form->type.big_endian) return tl_invalid(err, "zfp does not take big-endian elements");
    s->field.type = is_float ? (dtype->size == 8 ? zfp_type_double : zfp_type_float)
                             : (dtype->size == 8 ? zfp_type_int64 : zfp_type_int32);
    size_t *extents[] = {&s->field.nx, &s->field.ny, &s->field.nz, &s->field.nw};
    s->field.nx = 1;
    for (int d = 0; d < form->rank && d < MAX_DIMS; d++)
        *extents[d] = (size_t)(d == MAX_DIMS - 1 ? tl_product(form->rank - d, form->shape, 1)
                                                 : form->shape[form->rank - 1 - d]);
    return TL_OK;
}

typedef enum lossy_mode { RATE, PRECISION, ACCURACY } lossy_mode;
static const char *const lossy_options[] = {"rate", "precision", "tolerance"};

/* A block takes 4^`dims` times the rate. */
static tl_code set_lossy(settings *s, lossy_mode mode, const tl_json *options, unsigned dims,
                         tl_error *err)
{
    const char *key = lossy_options[mode];
    const double most = mode == RATE        ? (double)ZFP_MAX_BITS / (1 << 2 * dims)
                        : mode == PRECISION ? UINT32_MAX
                                            : HUGE_VAL;
    double value;
    TL_TRY(tl_json_require(options, TL_NAMES(key), err));
    if (!tl_json_to_double(tl_json_get(options, key), &value) || !(value >= 0 && value < most))
        return tl_invalid(err, "\"%s\" must be a number from 0 to below %g", key, most);
    if (mode == RATE) zfp_stream_set_rate(&s->mode, value, s->field.type, dims, zfp_false);
    if (mode == PRECISION) zfp_stream_set_precision(&s->mode, (unsigned)value);
    if (mode == ACCURACY) zfp_stream_set_accuracy(&s->mode, value);
    return s->mode.maxbits ? TL_OK : tl_invalid(err, "\"rate\" leaves a block no bits");
}

static tl_code set_expert(settings *s, const tl_json *options, tl_error *err)
{
    int64_t least = 0, most = 0, precision = 0, exponent = 0;
    TL_TRY(tl_json_require(options, TL_NAMES("minbits", "maxbits", "maxprec", "minexp"), err));
    TL_TRY(tl_json_member_int(options, "minbits", 0, ZFP_MAX_BITS, &least, err));
    TL_TRY(tl_json_member_int(options, "maxbits", tl_max(least, 1), UINT32_MAX, &most, err));
    TL_TRY(tl_json_member_int(options, "maxprec", 1, ZFP_MAX_PREC, &precision, err));
    TL_TRY(tl_json_member_int(options, "minexp", INT16_MIN, INT16_MAX, &exponent, err));
    zfp_stream_set_params(&s->mode, (unsigned)least, (unsigned)most, (unsigned)precision,
                          (int)exponent);
    return TL_OK;
}

tl_code tl_make_zfp(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                    tl_compressor *out, tl_error *err)
{
    enum { EXPERT = ACCURACY + 1, REVERSIBLE };
    settings s = {0};
    int mode = REVERSIBLE;
    if (form->rank > MAX_DIMS)
        return tl_invalid(err, "zfp takes at most %d dimensions: put \"reshape\" before it",
                          MAX_DIMS);
    TL_TRY(describe_field(form, &s, err));
    TL_TRY(tl_json_require(options, TL_NAMES("mode"), err));
    TL_TRY(tl_json_member_choice(
        options, "mode",
        TL_NAMES("fixed_rate", "fixed_precision", "fixed_accuracy", "expert", "reversible"), &mode,
        err));
    zfp_stream_set_reversible(&s.mode);
    if (mode == EXPERT) TL_TRY(set_expert(&s, options, err));
    /* zarrs, which defined the codec, gives a block the bits of three dimensions at any rank. */
    if (mode < EXPERT) TL_TRY(set_lossy(&s, (lossy_mode)mode, options, 3, err));
    return make(arena, &s, out, err);
}

/* The mode is libzfp's number, and an option that is negative or absent makes it reversible. */
tl_code tl_make_zfpy(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                     tl_compressor *out, tl_error *err)
{
    settings s = {.has_header = true};
    int64_t number = zfp_mode_fixed_accuracy;
    double value;
    TL_TRY(describe_field(form, &s, err));
    TL_TRY(tl_json_member_int(options, "mode", zfp_mode_fixed_rate, zfp_mode_reversible, &number,
                              err));
    const lossy_mode mode = (lossy_mode)(number - zfp_mode_fixed_rate);
    const tl_json *given = mode <= ACCURACY ? tl_json_get(options, lossy_options[mode]) : NULL;
    zfp_stream_set_reversible(&s.mode);
    if (tl_json_given(given) && !(tl_json_to_double(given, &value) && value < 0))
        TL_TRY(set_lossy(&s, mode, options, zfp_field_dimensionality(&s.field), err));
    return make(arena, &s, out, err);
}

tl_code tl_make_zfp_from_header(tl_arena *arena, tl_bytes header, tl_compressor *out, tl_error *err)
{
    settings s = {0};
    uint64_t words[HEADER_ROOM / WORD] = {0};
    memcpy(words, header.data, (size_t)tl_min(header.size, sizeof words));
    if (!(s.mode.stream = stream_open(words, sizeof words))) return tl_no_memory(err);
    const bool valid = read_header(&s) && (int64_t)stream_rtell(s.mode.stream) <= 8 * header.size;
    stream_close(s.mode.stream);
    s.mode.stream = NULL;
    return valid ? make(arena, &s, out, err)
                 : tl_undecodable(err, "The zfp header is damaged, or is a big-endian machine's");
}
