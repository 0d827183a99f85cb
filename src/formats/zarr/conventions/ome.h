/* OME-Zarr: attributes that make a group a multiscale image, a plate or a well. */
#ifndef TL_FORMATS_ZARR_CONVENTIONS_OME_H
#define TL_FORMATS_ZARR_CONVENTIONS_OME_H

#include "array/engine/format.h"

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

/* For tl_format.follow_resize. */
tl_code tl_ome_follow_resize(const tl_kvstore *store, const tl_description *old,
                             const int64_t *shape, tl_error *err);

#endif
