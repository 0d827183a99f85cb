/* What the parts of the jobs' code for OME-Zarr share. */
#ifndef TL_FORMATS_ZARR_OPS_OME_H
#define TL_FORMATS_ZARR_OPS_OME_H

#include "formats/zarr/conventions/ome.h"
#include "formats/zarr/ops/jobs.h"
#include "ops/copy/copy.h"

/* JSON. Before version 0.3 images did not name their axes, which were always these. */
#define TL_OME_IMPLIED_AXES "[\"t\",\"c\",\"z\",\"y\",\"x\"]"

static inline bool tl_ome_is_image(const tl_item *group)
{
    return tl_json_count(tl_json_get(tl_ome_image(group->attributes), "datasets"));
}

/* ---- ome_copy.c ---- */

bool tl_ome_is_level(const tl_item *item, const tl_item *group, const tl_json *dataset);

/* ---- ome_select.c ---- */

/* Gives each level, also of a label image, the selection that covers what the copy's takes of its
 * image's first level. */
tl_code tl_ome_spread_selection(tl_copy *copy, tl_error *err);

/* Call it once the items are narrowed. */
tl_code tl_ome_follow_selection(tl_copy *copy, tl_error *err);

#endif
