/* Chooses how many levels an image gets, and which axes each of them halves. */
#include <math.h>

#include "array/image/image.h"

/* Beside axes that have lengths, one that has none counts as the shortest of them. */
static double voxel_length(const tl_image *image, int d)
{
    double shortest = INFINITY;
    for (int other = 0; other < image->rank; other++) {
        const tl_unit unit = image->axes[other].unit;
        const double length = unit.multiplier * tl_nanometres(unit.base);
        if (length > 0 && other == d) return length;
        if (length > 0 && tl_is_space(&image->axes[other])) shortest = fmin(shortest, length);
    }
    return isfinite(shortest) ? shortest : image->axes[d].unit.multiplier;
}

/* False if no axis is left to halve. */
static bool halve(const tl_image *image, const tl_image_level *before, tl_image_level *level)
{
    const bool strides = tl_streq(image->method, "stride");
    double lengths[TL_MAX_AXES], shortest = INFINITY;
    *level = *before;
    for (int d = 0; d < image->rank; d++) {
        const int64_t lower = before->origin[d], upper = lower + before->shape[d];
        /* The positions -1 and 0 never fall into one window. */
        const bool divisible = tl_is_space(&image->axes[d]) && upper - lower > 1 &&
                               (strides || lower != -1 || upper != 1);
        lengths[d] = divisible ? voxel_length(image, d) * before->factors[d] : INFINITY;
        shortest = fmin(shortest, lengths[d]);
    }
    for (int d = 0; d < image->rank; d++) {
        const int64_t step = level->steps[d] = lengths[d] < shortest * M_SQRT2 ? 2 : 1,
                      lower = before->origin[d];
        level->factors[d] *= (double)step;
        level->shifts[d] = strides ? 0 : (level->factors[d] - 1) / 2;
        level->origin[d] = (strides ? tl_ceil_div : tl_floor_div)(lower, step);
        level->shape[d] = tl_ceil_div(lower + before->shape[d], step) - level->origin[d];
    }
    return isfinite(shortest);
}

static bool fits_in_chunk(const tl_image *image, const tl_image_level *level, const int64_t *chunk)
{
    double ratio = 1;
    for (int d = 0; d < image->rank; d++)
        if (tl_is_space(&image->axes[d]))
            ratio *= (double)level->shape[d] /
                     (double)tl_max(tl_min(chunk[d], image->levels->shape[d]), 1);
    return ratio <= 1;
}

tl_code tl_image_plan_levels(tl_arena *arena, tl_image *image, const tl_box *domain,
                             const int64_t *chunk, int most, const char *method, tl_error *err)
{
    tl_image_level *level = tl_arena_zeroed(arena, TL_MAX_LEVELS * sizeof *level);
    if (!level) return tl_no_memory(err);
    for (int d = 0; d < image->rank; d++) {
        level->origin[d] = domain->origin[d];
        level->shape[d] = domain->shape[d];
        level->factors[d] = 1;
        level->steps[d] = 1;
    }
    image->levels = level;
    image->method = method;
    for (image->level_count = 0;; level++) {
        level->path = tl_arena_printf(arena, "%d", image->level_count++);
        if (image->level_count == TL_MAX_LEVELS ||
            (most ? image->level_count >= most : fits_in_chunk(image, level, chunk)) ||
            !halve(image, level, level + 1))
            return tl_arena_check(arena, TL_OK, err);
    }
}
