/* Turns a plane of numbers into pixels. */
#include <math.h>
#include <stdlib.h>

#include "dtype/dtype.h"
#include "ops/inspect/show.h"
#include "platform/checked.h"

/* The contrast comes from a sample, less one part in CUT_OFF at each end. */
enum { MOST_SAMPLED = 1 << 17, CUT_OFF = 200 };

static uint64_t bits_at(const tl_plane *plane, int64_t index)
{
    const size_t size = (size_t)plane->stored->dtype->size;
    const char *element = (const char *)plane->stored->data + (size_t)index * size;
    switch (size) {
    case 1: return *(const uint8_t *)element;
    case 2: return *(const uint16_t *)element;
    case 4: return *(const uint32_t *)element;
    default: return *(const uint64_t *)element;
    }
}

/* A complex number gives its magnitude. */
static double value_at(const tl_plane *plane, int64_t index)
{
    if (plane->values) return plane->values[index];
    const tl_dtype *dtype = plane->stored->dtype;
    const char *element = (const char *)plane->stored->data + index * dtype->size;
    if (dtype->kind == TL_KIND_FLOAT && dtype->size == 4) return *(const float *)element;
    if (dtype->kind == TL_KIND_FLOAT) return tl_float_load(dtype, element);
    if (dtype->kind == TL_KIND_COMPLEX) {
        const tl_dtype *part = tl_dtype_part(dtype);
        return hypot(tl_float_load(part, element), tl_float_load(part, element + part->size));
    }
    if (dtype->kind != TL_KIND_INT) return (double)bits_at(plane, index);
    const int spare = 64 - dtype->bits;
    return (double)((int64_t)(bits_at(plane, index) << spare) >> spare);
}

bool tl_looks_like_labels(const tl_plane *plane)
{
    const tl_dtype *dtype = plane->stored->dtype;
    if ((dtype->kind != TL_KIND_INT && dtype->kind != TL_KIND_UINT) || dtype->size < 2)
        return false;
    if (plane->is_packed) return false;
    if (dtype->kind == TL_KIND_UINT && dtype->size >= 4) return true;
    const int64_t width = plane->stored->shape[1];
    int64_t filled = 0, flat = 0;
    for (int64_t i = width + 1; i < plane->stored->shape[0] * width; i++) {
        const uint64_t bits = bits_at(plane, i);
        if (!bits || isnan(value_at(plane, i))) continue;
        filled++;
        flat += bits == bits_at(plane, i - 1) && bits == bits_at(plane, i - width);
    }
    return 4 * flat > 3 * filled;
}

static int compare_values(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static uint64_t scrambled(uint64_t bits)
{
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 29) * 0xd1342543de82ef95;
    return bits ^ bits >> 32;
}

tl_code tl_find_contrast(tl_arena *arena, const tl_plane *plane, tl_contrast *out, tl_error *err)
{
    const int64_t total = tl_product(3, plane->stored->shape, 1), colours = plane->stored->shape[2];
    *out = (tl_contrast){0, 255};
    if (colours > 1 && !plane->is_packed && tl_streq(plane->stored->dtype->name, "uint8"))
        return TL_OK;
    double *sample = tl_arena_array(arena, MOST_SAMPLED, sizeof *sample);
    if (!sample) return tl_no_memory(err);
    tl_contrast extremes = {INFINITY, -INFINITY};
    uint64_t seen = 0;
    for (int64_t i = 0; i < total; i++) {
        const double value = value_at(plane, i);
        if (!isfinite(value) || (colours == 4 && i % 4 == 3)) continue;
        extremes = (tl_contrast){fmin(extremes.black, value), fmax(extremes.white, value)};
        const uint64_t slot = seen < MOST_SAMPLED ? seen : scrambled(seen) % (seen + 1);
        if (slot < MOST_SAMPLED) sample[slot] = value;
        seen++;
    }
    *out = (tl_contrast){0, 1};
    if (!seen) return TL_OK;
    const size_t count = seen < MOST_SAMPLED ? seen : MOST_SAMPLED;
    qsort(sample, count, sizeof *sample, compare_values);
    *out = (tl_contrast){sample[count / CUT_OFF], sample[count - 1 - count / CUT_OFF]};
    if (out->black == out->white) *out = extremes;
    /* A plane of one value is black, unless that is positive. */
    if (out->black == out->white)
        *out = out->white > 0 ? (tl_contrast){0, out->white}
                              : (tl_contrast){out->black, out->black < 0 ? 0 : 1};
    return TL_OK;
}

static unsigned char shade(double value, tl_contrast contrast)
{
    /* Halves, because the span of two doubles may overflow. */
    const double part =
        (value / 2 - contrast.black / 2) / (contrast.white / 2 - contrast.black / 2);
    return part >= 1 ? 255 : part > 0 ? (unsigned char)lround(255 * part) : 0;
}

/* 0 is black. Any other label has one bright colour, the same in every picture. */
static void paint_label(uint64_t label, unsigned char *pixel)
{
    const uint64_t bits = scrambled(label);
    for (int c = 0; c < 3; c++) pixel[c] = label ? (unsigned char)(32 + (bits >> 16 * c) % 224) : 0;
    if (label) pixel[(bits >> 48) % 3] |= 0xc0;
}

/* What a fourth channel holds where it is opaque. */
static double opaque_in(const tl_dtype *dtype)
{
    if (dtype->kind != TL_KIND_INT && dtype->kind != TL_KIND_UINT) return 1;
    return dtype->bits == 16 && dtype->kind == TL_KIND_UINT ? 65535 : 255;
}

tl_code tl_paint(tl_arena *arena, const tl_plane *plane, tl_palette palette, tl_contrast contrast,
                 tl_picture *picture, const char **pixels, tl_error *err)
{
    const int64_t count = plane->stored->shape[0] * plane->stored->shape[1],
                  colours = plane->stored->shape[2];
    const int shades = palette == TL_GRAY ? 1 : 3;
    bool has_alpha = colours == 4;
    const bool has_floats = plane->values || plane->stored->dtype->kind >= TL_KIND_FLOAT;
    for (int64_t i = 0; has_floats && i < count * colours; i++)
        has_alpha |= isnan(value_at(plane, i)) != 0;
    *picture = (tl_picture){.height = plane->stored->shape[0],
                            .width = plane->stored->shape[1],
                            .channels = shades + has_alpha,
                            .sample_size = 1};
    unsigned char *to = tl_arena_array(arena, (size_t)count, (size_t)picture->channels);
    if (!to) return tl_no_memory(err);
    *pixels = (const char *)to;
    for (int64_t i = 0; i < count; i++, to += picture->channels) {
        int missing = 0;
        for (int c = 0; c < tl_min(colours, shades); c++) {
            const double value = value_at(plane, i * colours + c);
            missing += isnan(value) != 0;
            to[c] = shade(value, contrast);
        }
        /* A "no data" of 0 also occurs in the channels of real colours. */
        const bool is_missing = missing && (!plane->values || missing == tl_min(colours, shades));
        if (palette == TL_LABELS) paint_label(bits_at(plane, i), to);
        if (has_alpha)
            to[shades] = is_missing    ? 0
                         : colours < 4 ? 255
                                       : shade(value_at(plane, 4 * i + 3),
                                               (tl_contrast){0, opaque_in(plane->stored->dtype)});
    }
    return TL_OK;
}
