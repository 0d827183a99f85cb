/* What stored numbers mean under the CF conventions: which are missing, and how the rest are
 * packed. */
#ifndef TL_ARRAY_CF_PACKING_H
#define TL_ARRAY_CF_PACKING_H

#include "dtype/dtype.h"

#define TL_CF_MARKER_NAMES "_FillValue", "missing_value"
#define TL_CF_RANGE_NAMES "valid_range", "valid_min", "valid_max"
#define TL_CF_PACKING_NAMES "scale_factor", "add_offset", "_Unsigned"

typedef struct tl_cf_packing {
    const tl_dtype *dtype; /* Of the stored bits, with the sign that "_Unsigned" gives them. */
    bool is_packed;
    double scale, offset; /* 1 and 0 unless it is packed. */
    /* The distinct elements that mark missing values, in a row. NaN is not among them. */
    const char *markers;
    size_t marker_count;
    /* The least and the greatest valid value, before unpacking and after. Infinite by default. */
    double stored_range[2], range[2];
} tl_cf_packing;

/* Reads the attributes, which may be NULL, of an array of bools, integers or floats. `fill` is the
 * array's fill value where that marks missing values, or NULL. The arena holds the result. A scale
 * or an offset that is no number is TL_FAILED_PRECONDITION. */
tl_code tl_cf_packing_read(tl_arena *arena, const tl_dtype *dtype, const tl_json *attributes,
                           const char *fill, tl_cf_packing *out, tl_error *err);

/* Whether every element but NaN stands for itself. */
bool tl_cf_is_plain(const tl_cf_packing *packing, const tl_dtype *stored);

/* The values of adjacent elements, with NaN for those that are missing or not valid. */
void tl_cf_unpack(const tl_cf_packing *packing, const char *elements, int64_t count, double *out);

/* The element that an attribute such as "_FillValue" spells, also as xarray does for Zarr v3; or
 * NULL if the type has none like it. The arena holds it. */
const char *tl_cf_marker(tl_arena *arena, const tl_dtype *dtype, const tl_json *attribute);

/* What netCDF stores where nothing was written, if there is no "_FillValue"; or NULL if it lacks
 * the type. The arena holds it. */
const char *tl_cf_default_fill(tl_arena *arena, const tl_dtype *dtype);

bool tl_cf_is_packed(const tl_json *attributes);

/* Many files state the valid range of packed integers in unpacked floats, against CF. */
bool tl_cf_bound_is_unpacked(const tl_dtype *dtype, const tl_json *attributes,
                             const tl_json *bound);

#endif
