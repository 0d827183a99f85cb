/* Missing values across a change of type.
 *
 * A value is missing if it is NaN, equals a marker, or lies outside the valid range. Markers and
 * bounds are converted first, and the values then so that each stays missing, or stays real.
 */
#ifndef TL_OPS_TARGET_MISSING_H
#define TL_OPS_TARGET_MISSING_H

#include "dtype/dtype.h"

typedef struct tl_missing tl_missing;

/* The arena holds it. `real_fill`, which may be NULL, is an element that is no marker, and that
 * absent chunks hold. Without `lossy` the caller refuses every value that would change. */
tl_missing *tl_missing_create(tl_arena *arena, const tl_dtype *to, const tl_dtype *from,
                              const char *real_fill, bool lossy);

/* Adds a marker, and gives the one that stands for it in the new type, or NULL if none does. One
 * that the type cannot hold is rounded, or becomes NaN, the least signed or the greatest unsigned
 * integer. Without `lossy` it has no successor: no value can be equal to it. */
const char *tl_missing_add_marker(tl_missing *missing, const char *marker);

/* The same for the lower or the upper end of the valid range. */
const char *tl_missing_add_bound(tl_missing *missing, const char *bound, bool is_upper);

/* Whether converting values to the nearest could change which of them are missing. */
bool tl_missing_is_at_risk(const tl_missing *missing);

/* Corrects values that were converted to the nearest. A missing one becomes a marker, and a real
 * one that became missing the nearest that is not. Adds to `*changed` those that only this changes.
 */
tl_code tl_missing_correct(const tl_missing *missing, char *converted, const char *elements,
                           int64_t count, int64_t *changed, tl_error *err);

#endif
