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

/* ---- pyramid.c ---- */

/* A pyramid whose values another will store. */
typedef struct tl_blank_pyramid {
    int empty_axis; /* The stored dimension along which its levels have no extent yet, or -1. */
    /* Sees the design before the target is touched. It may refuse it, or add to its image. */
    tl_code (*designed)(void *arg, tl_pyramid *pyramid, tl_error *err);
    void *arg;
} tl_blank_pyramid;

/* As tl_pyramid_from_async, but `like` is not read and no chunk is stored. */
tl_future *tl_pyramid_blank_async(const tl_array *like, const char *target, const char *options,
                                  tl_context *context, tl_blank_pyramid blank);

/* ---- write.c ---- */

/* The least extent that is a multiple of both, or all of the dimension. */
int64_t tl_common_extent(int64_t a, int64_t b, int64_t whole);

/* Makes a dense box of a level from one of the level before, which starts with a window. */
tl_code tl_level_reduce(const char *method, const tl_cf_packing *packing, const tl_buffer *to,
                        const tl_buffer *from, const int64_t *steps, tl_error *err);

/* Fills all levels, under the job's budget. */
tl_code tl_pyramid_write(tl_job *job, tl_pyramid *pyramid, tl_error *err);

#endif
