/* An array from which a job makes another, with all that should carry over. */
#ifndef TL_OPS_TARGET_ORIGINAL_H
#define TL_OPS_TARGET_ORIGINAL_H

#include "array/engine/chunked.h"
#include "ops/target/format_jobs.h"

/* An arena holds all of it. A job may change the units and the attributes. */
typedef struct tl_original {
    const tl_array *array;  /* With explicit bounds. */
    tl_description *stored; /* NULL for a virtual array. */
    bool is_whole;          /* It is all of the stored array, as it is stored. */
    bool is_selected;
    tl_unit units[TL_MAX_RANK];
    const tl_image *image; /* Optional. A job may set it, and it then follows the calls below. */
    const tl_json *names;  /* Of its dimensions, even those that cannot be labels. May be NULL. */
    tl_json *attributes;   /* Without those that stand for the two above. */
    /* It is an xarray variable, so with TL_MARKED_BY_FILL its fill value marks missing values. */
    bool is_variable;
} tl_original;

tl_code tl_original_of(tl_arena *arena, const tl_array *array, tl_original *out, tl_error *err);

static inline const tl_format_jobs *tl_original_jobs(const tl_original *original)
{
    return tl_jobs_of_format(original->stored ? original->stored->format : NULL);
}

/* Whether its format says that its values are labels. */
static inline bool tl_has_labels(const tl_description *description)
{
    const tl_volume_jobs *volume = tl_jobs_of_format(description->format)->volume;
    return volume && volume->has_labels(description->stored);
}

/* Removes those of these attributes that are lists of `rank` entries. `keys` may be NULL. */
void tl_original_forget(tl_arena *arena, tl_original *original, const char *const *keys, int rank);

/* Whether its fill value marks missing values: a raster's "no data", or a variable's. */
bool tl_original_fill_is_marker(const tl_original *original);

/* Replaces it with a view that has these dimensions. `maps` has an entry for each present one. */
tl_code tl_original_transform(tl_arena *arena, tl_original *original, int rank, const tl_dim *dims,
                              const tl_map *maps, tl_error *err);

/* Takes a list of strings as its labels, or failing that as its names. */
tl_code tl_original_name(tl_arena *arena, tl_original *original, const tl_json *names,
                         tl_error *err);

/* Narrows it by the result of tl_select_parse, under NumPy's rules. Labels that it lacks are passed
 * over, as is a list that is longer than its rank. */
tl_code tl_original_select(tl_arena *arena, tl_original *original, const tl_json *selection,
                           tl_error *err);

#endif
