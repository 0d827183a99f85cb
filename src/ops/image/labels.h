/* The label images of an OME-Zarr image, which lie in IMAGE/labels/NAME. The attributes of the
 * group IMAGE/labels list them, and readers find no others. */
#ifndef TL_OPS_IMAGE_LABELS_H
#define TL_OPS_IMAGE_LABELS_H

#include "ops/image/source.h"
#include "ops/output/destination.h"

/* The names in an image's list, or NULL. */
tl_code tl_labels_of(tl_arena *arena, const tl_group *image, const tl_json **out, tl_error *err);

/* Keeps stored labels over their image, which has this shape: along each axis of the image's extent
 * where they do not say where they lie, and along each whose step an option has replaced. */
void tl_labels_cover(tl_image_source *s, const tl_image *owner, const int64_t *shape);

/* Places new labels that have no position: over the image's level that has their extents, or else
 * by the size of their voxels from where the image starts. Fails if they have neither. `growing` is
 * a dimension whose extent is not known yet, or -1. */
tl_code tl_labels_place(tl_image_source *s, const tl_image *owner, const int64_t *shape,
                        int growing, tl_error *err);

/* The image around a destination that is IMAGE/labels/NAME. */
typedef struct tl_labels_owner {
    const tl_format *format; /* NULL if there is none. */
    const tl_json *attributes;
    const tl_kvstore *store;
    const char *name; /* NAME. */
} tl_labels_owner;

tl_code tl_labels_find_owner(const tl_destination *place, tl_labels_owner *out, tl_error *err);

/* Fails if there is one, and the destination has another format or a slash in its NAME. */
tl_code tl_labels_check_owner(const tl_destination *place, const tl_labels_owner *owner,
                              tl_error *err);

/* Adds the label image, once it is published, to the list. Others may do so at the same time. */
tl_code tl_labels_register(const tl_destination *place, const tl_labels_owner *owner,
                           tl_error *err);

/* Fails if an examined destination has label images that the job would delete and not make anew.
 * In a service it is tl_destination_claim that fails. */
tl_code tl_labels_protect(tl_destination *place, tl_error *err);

#endif
