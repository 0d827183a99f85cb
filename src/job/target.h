/* Works out the array that a copy makes. */
#ifndef TL_JOB_TARGET_H
#define TL_JOB_TARGET_H

#include "open/spec.h"

/* A source. `stored` and `attributes` are NULL for a virtual one. */
typedef struct tl_original {
    const tl_array *array;
    tl_description *stored;
    const tl_json *attributes;
} tl_original;

/* Names the target's format, and the archive around it, where only its path implies them. */
tl_code tl_target_resolve(tl_arena *arena, const tl_original *source, tl_spec **target,
                          tl_error *err);

/* Completes the spec of a new array with all that it does not say. If its format has fixed
 * dimensions, this replaces `source->array` with a view that has them. */
tl_code tl_target_complete(tl_arena *arena, tl_original *source, tl_spec *target, tl_error *err);

#endif
