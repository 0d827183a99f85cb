/* The keys in which a GeoTIFF describes its coordinate reference system. */
#ifndef TL_FORMATS_TIFF_GEOTIFF_H
#define TL_FORMATS_TIFF_GEOTIFF_H

#include "json/json.h"

enum { TL_GEO_USER_DEFINED = 32767 };

/* `keys` is an object with a number, a list of numbers or text under the number of each key. */
const tl_json *tl_geo_key(const tl_json *keys, int id);
double tl_geo_number(const tl_json *keys, int id, double otherwise);

/* A PROJ string or WKT for a system that has no EPSG code. NULL if it is not a known kind. */
const char *tl_geo_spell_system(tl_arena *arena, const tl_json *keys);

#endif
