/* What the parts of the pyramid job share. */
#ifndef TL_OPS_PYRAMID_PYRAMID_H
#define TL_OPS_PYRAMID_PYRAMID_H

#include "ops/target/target.h"
#include "ops/tree.h"

enum { TL_MAX_AXES = 5, TL_MAX_LEVELS = 64 };

/* One dimension of an image. */
typedef struct tl_image_axis {
    char name;     /* 't', 'c', 'z', 'y' or 'x'. */
    tl_unit unit;  /* Of one step. Without a base, or with an empty one, it is a mere number. */
    double origin; /* Of the first element, in steps. */
} tl_image_axis;

static inline bool tl_is_space(const tl_image_axis *axis)
{
    return axis->name >= 'x';
}

typedef struct tl_level {
    const char *path;
    tl_target target;
    tl_box box;
    int64_t steps[TL_MAX_AXES];   /* By which the level before is divided. */
    int64_t factors[TL_MAX_AXES]; /* The same from the first level. */
} tl_level;

typedef struct tl_pyramid {
    tl_arena *arena;
    tl_original source;
    int rank;
    tl_image_axis axes[TL_MAX_AXES]; /* Of `source`. */
    const char *method;
    bool has_labels; /* It is a segmentation. */
    int level_count;
    tl_level *levels;
    tl_json *warnings;
    const tl_destination *place;
} tl_pyramid;

/* ---- axes.c ---- */

/* Sets the source and its axes, from an array or a multiscale image, and the options "axes" and
 * "voxel_size". */
tl_code tl_pyramid_read_source(tl_pyramid *pyramid, tl_member root, const tl_json *options,
                               tl_error *err);

/* Turns the source so that it has the axes in `order`, as far as it has them, or `with_all` even
 * those that it lacks. It starts at 0, or `with_all` at its origin. */
tl_code tl_pyramid_arrange(tl_pyramid *pyramid, const char *order, bool with_all, tl_error *err);

/* The standard name of the axis's unit, such as "micrometer", or NULL. */
const char *tl_axis_unit(const tl_image_axis *axis);

/* The size of a level's voxels along each axis, and the centre of its first one. */
const tl_json *tl_level_scale(const tl_pyramid *pyramid, const tl_level *level);
const tl_json *tl_level_translation(const tl_pyramid *pyramid, const tl_level *level, bool aligned);

/* ---- write.c ---- */

/* Fills all levels, under the job's budget. */
tl_code tl_pyramid_write(tl_job *job, tl_pyramid *pyramid, tl_error *err);

#endif
