/* What the parts of the pyramid job share. */
#ifndef TL_OPS_PYRAMID_PYRAMID_H
#define TL_OPS_PYRAMID_PYRAMID_H

#include "ops/image/source.h"
#include "ops/target/target.h"

typedef struct tl_level {
    tl_target target;
    tl_box box;
    const int64_t *steps;         /* By which the level before is divided. */
    int64_t factors[TL_MAX_AXES]; /* The same from the first level. */
} tl_level;

/* Of one image. The arena of its source holds all of it. */
typedef struct tl_pyramid {
    tl_image_source source; /* Once it is designed, its image is the new one. */
    const tl_destination *place;
    const char *folder; /* In that. It is "" or ends in a slash. */
    int level_count;
    tl_level *levels;
    const tl_json *info; /* Of a volume. */
} tl_pyramid;

/* ---- design.c ---- */

/* Designs `most` levels, or with 0 as many as are useful. */
tl_code tl_pyramid_design(tl_pyramid *pyramid, tl_wanted wanted, int most, tl_error *err);

/* ---- write.c ---- */

/* Fills all levels, under the job's budget. */
tl_code tl_pyramid_write(tl_job *job, tl_pyramid *pyramid, tl_error *err);

/* ---- windows.c ---- */

/* Gives channels that have no window the range of their values in the last level, which is full. */
tl_code tl_pyramid_find_windows(tl_pyramid *pyramid, tl_error *err);

#endif
