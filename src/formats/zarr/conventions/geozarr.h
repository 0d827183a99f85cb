/* The "spatial:" attributes, with which GDAL and GeoZarr place a raster on a map. */
#ifndef TL_FORMATS_ZARR_CONVENTIONS_GEOZARR_H
#define TL_FORMATS_ZARR_CONVENTIONS_GEOZARR_H

#include "json/json.h"

/* Makes them follow a selection that takes every `step`th position of a dimension from `start` on,
 * or with a `step` of 0 drops the dimension. */
void tl_geozarr_select(tl_arena *arena, tl_json *attributes, const char *dimension, int64_t start,
                       int64_t step);

#endif
