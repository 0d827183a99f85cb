/* An image as the attributes of a group, in OME-NGFF 0.4 and 0.5. */
#ifndef TL_ARRAY_IMAGE_OME_H
#define TL_ARRAY_IMAGE_OME_H

#include "array/image/image.h"

/* Version 0.4 goes with Zarr v2, and 0.5 with v3. */
typedef enum tl_ome_version { TL_OME_0_4, TL_OME_0_5 } tl_ome_version;

/* Version 0.5 keeps all of a group's metadata in the attribute "ome". */
static inline const tl_json *tl_ome_of(const tl_json *attributes)
{
    const tl_json *nested = tl_json_get(attributes, "ome");
    return nested ? nested : attributes;
}

/* The first of the group's images, or NULL. */
static inline const tl_json *tl_ome_image(const tl_json *attributes)
{
    return tl_json_at(tl_json_get(tl_ome_of(attributes), "multiscales"), 0);
}

/* An axis is an object, or before version 0.4 just its name. */
static inline const tl_json *tl_ome_axis_name(const tl_json *axis)
{
    return tl_json_str(axis) ? axis : tl_json_get(axis, "name");
}

static inline bool tl_ome_is_channel(const tl_json *axis)
{
    return tl_streq(tl_json_str(axis), "c") || tl_streq(tl_json_get_str(axis, "type"), "channel");
}

/* NULL after the last level, and for a group that is no image. */
static inline const char *tl_ome_level_path(const tl_json *attributes, size_t index)
{
    return tl_json_get_str(tl_json_at(tl_json_get(tl_ome_image(attributes), "datasets"), index),
                           "path");
}

static inline bool tl_ome_is_segmentation(const tl_json *attributes)
{
    return tl_json_given(tl_json_get(tl_ome_of(attributes), "image-label"));
}

/* ---- ome_read.c. The `owner` of transformations is an image or one of its levels. ---- */

/* Reads an image of any version, whose first level has this rank. Its levels end before the first
 * later one that is not valid. */
tl_code tl_ome_read(tl_arena *arena, const tl_json *attributes, int rank, tl_image *out,
                    tl_error *err);

/* Only the channels and the display. */
tl_code tl_ome_read_channels(tl_arena *arena, const tl_json *attributes, tl_image *image,
                             tl_error *err);

/* Fails unless they are scales and translations with a number for each axis. */
tl_code tl_ome_check_transformations(const tl_json *owner, size_t rank, tl_error *err);

/* Applies them to the scale and the translation of one axis. */
void tl_ome_transform(const tl_json *owner, size_t axis, double *scale, double *translation);

/* ---- ome_version.c ---- */

/* Whether a group is a plate, a well or a series of images. */
bool tl_ome_is_collection(const tl_json *attributes);

/* If `from` are an image's attributes, adds those that are not the specification's to `to`. */
void tl_ome_add_others(tl_arena *arena, tl_json *to, const tl_json *from);

/* Gives a group's attributes the form of this version. Other attributes stay. */
void tl_ome_convert(tl_arena *arena, tl_json *attributes, tl_ome_version version);

/* ---- ome_write.c ---- */

/* One of type "scale" or "translation". */
const tl_json *tl_ome_transformation(tl_arena *arena, const char *type, const tl_json *numbers);

/* The value of "omero", without a version. */
const tl_json *tl_ome_channels(tl_arena *arena, const tl_image *image);

/* The image has levels with paths, and named axes in the order t, c, z, y, x. In version 0.5 each
 * level's array must have those letters as the names of its dimensions. */
const tl_json *tl_ome_attributes(tl_arena *arena, const tl_image *image, tl_ome_version version);

/* Those of a group whose members "0", "1", ... are images. */
const tl_json *tl_ome_series_attributes(tl_arena *arena, tl_ome_version version);

/* Those of the group "labels", which has label images with these names. */
const tl_json *tl_ome_labels_attributes(tl_arena *arena, const tl_json *names,
                                        tl_ome_version version);

#endif
