/* Opens an array, a view or a multiscale group as an image. These calls wait: make them in a job.
 */
#ifndef TL_OPS_IMAGE_SOURCE_H
#define TL_OPS_IMAGE_SOURCE_H

#include "array/cf/packing.h"
#include "array/image/image.h"
#include "ops/target/original.h"

/* An arena holds all of it. */
typedef struct tl_image_source {
    tl_arena *arena;
    tl_json *warnings;                 /* Sentences on what was assumed or lost. */
    tl_member root;                    /* What was opened. */
    tl_original original;              /* The full-size array. */
    const tl_array *opened;            /* The same as it was opened, */
    char opened_axes[TL_MAX_AXES + 1]; /* and the names of its axes. */
    tl_image image; /* Of `original`. Every axis has a name, and two or three are space. */
    /* From tl_image_choose_method, for tl_array_downsample_present. */
    const char *method;
    const tl_cf_packing *packing; /* NULL unless values may be missing. */
} tl_image_source;

/* ---- source.c ---- */

/* `options` may be NULL, or have "axes" and "voxel_size" as for a pyramid. Fails with
 * TL_INVALID_ARGUMENT, and the reason, for what is no image or has axes that cannot be told. */
tl_code tl_image_open(tl_arena *arena, tl_member root, const tl_json *options, tl_json *warnings,
                      tl_image_source *out, tl_error *err);

/* Reads the image that a group with these attributes is, without its labels. It has no levels if
 * the group is none. `first` gets the first of them. */
tl_code tl_image_of_group(tl_arena *arena, const tl_group *group, const tl_json *attributes,
                          tl_image *out, tl_member *first, tl_error *err);

/* Whether a group with these attributes is a file whose arrays are images, each of its own. */
tl_code tl_is_series(tl_arena *arena, const tl_group *group, const tl_json *attributes, bool *out,
                     tl_error *err);

/* What an array's file, or the group around it, says of it as an image. That has the rank 0 if
 * they say nothing. Views are followed to the array under them. */
tl_code tl_image_of_array(tl_arena *arena, const tl_array *array, tl_image *out, tl_error *err);

/* The attributes of the group `up` folders above the store's, or NULL if none can be read there.
 * `*below` gets the path from that group to the store, without the last slash. */
tl_code tl_attributes_above(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                            int up, const tl_json **out, const char **below, tl_error *err);

/* The attributes of an image's group, or with `level` those that the level needs, in a format. */
static inline const tl_json *tl_image_attributes(tl_arena *arena, const tl_image_jobs *jobs,
                                                 const tl_image *image, const tl_image_level *level)
{
    if (jobs->attributes) return jobs->attributes(arena, image, level);
    return jobs->is_ome && !level ? tl_ome_attributes(arena, image, jobs->version) : NULL;
}

/* ---- axes.c ---- */

/* The last step of tl_image_open. */
tl_code tl_image_name_axes(tl_image_source *source, const tl_json *options, tl_error *err);

/* ---- method.c ---- */

/* Follows the options "labels" and "method", as for a pyramid. `options` may be NULL. */
tl_code tl_image_choose_method(tl_image_source *source, const tl_json *options, tl_error *err);

/* ---- windows.c ---- */

/* Gives the image channels if it has none, and a window to each that lacks one, from a sample of
 * `level`, which has the axes of the source's array and starts at 0. */
tl_code tl_image_find_windows(tl_image_source *source, const tl_array *level, tl_error *err);

/* ---- select.c ---- */

/* The term of a selection that takes from a smaller level, or from a label image, what `term` takes
 * from a dimension of extent `full`. The other has `extent` voxels. */
const tl_json *tl_term_on_level(tl_arena *arena, const tl_json *term, int64_t full, int64_t extent);

/* Labels may cover only a part of their image. Along an axis where they do, this turns a term for
 * the image's `*full` voxels into one for their own `extent`, which replaces `*full`. */
tl_code tl_term_on_labels(tl_arena *arena, const tl_image_axis *owner, const tl_image_axis *own,
                          int64_t extent, const tl_json **term, int64_t *full, tl_error *err);

/* Turns an option that speaks of the source's dimensions into an object from the names of axes. */
tl_code tl_image_by_axis(tl_arena *arena, const tl_image_source *source, const char *option,
                         const tl_json **value, tl_error *err);

/* Narrows the array and its image by such an object, which has the positions of an image `full`
 * with this shape. That may be the source's own, or the one that it has the labels of. `first` is
 * the source, or the image of which it is a smaller level. */
tl_code tl_image_select(tl_image_source *source, const tl_image_source *first,
                        const tl_json *selection, const tl_image *full, const int64_t *shape,
                        tl_error *err);

/* ---- arrange.c ---- */

/* Takes the image back from the array, which a call with this outcome has changed. */
tl_code tl_image_follow(tl_image_source *source, tl_code code);

/* tl_original_transform for the array and its image, which keeps its labels but no levels. */
tl_code tl_image_transform(tl_image_source *source, int rank, const tl_dim *dims,
                           const tl_map *maps, tl_error *err);

/* Turns the array and its image so that the axes that it has are in the order t, c, z, y, x, are
 * labelled so, and start at 0, as OME-Zarr needs. The image keeps its stored levels. */
tl_code tl_image_arrange(tl_image_source *source, tl_error *err);

/* The same for any format. A volume has all its axes, whole offsets and lengths in nanometres. */
tl_code tl_image_arrange_for(tl_image_source *source, const tl_format_jobs *jobs, tl_error *err);

/* One of the image's `level_count` stored levels, as it is stored. */
tl_code tl_image_find_level(const tl_image_source *source, int level, const tl_array **out,
                            tl_error *err);

/* After tl_image_arrange: the same, turned likewise. */
tl_code tl_image_open_level(const tl_image_source *source, int level, const tl_array **out,
                            tl_error *err);

#endif
