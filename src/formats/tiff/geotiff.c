/* Turns the tags of a GeoTIFF into the attributes of Zarr's "spatial" and "proj" conventions. */
#include "formats/tiff/geotiff.h"

#include <math.h>

#include "formats/attributes.h"
#include "formats/tiff/tiff.h"

enum { SCALE_TAG = 33550, TIE_POINTS_TAG = 33922, MATRIX_TAG = 34264 };
enum { KEYS_TAG = 34735, NUMBERS_TAG = 34736, TEXT_TAG = 34737 };
enum { MODEL_KEY = 1024, RASTER_KEY = 1025, GEOGRAPHIC_KEY = 2048, PROJECTED_KEY = 3072 };
enum { VERTICAL_KEY = 4096, PROJECTED_MODEL = 1, PIXEL_IS_POINT = 2 };
enum { MOST_KEYS = 256, LONGEST_KEY = 4096 };

static const char conventions[] =
    "[{\"name\":\"spatial\",\"uuid\":\"689b58e2-cf7b-45e0-9fff-9cfc0883d6b4\"},"
    "{\"name\":\"proj\",\"uuid\":\"f17cb550-5864-4468-aeb7-f3180cfb622f\"}]";

const tl_json *tl_geo_key(const tl_json *keys, int id)
{
    char name[16];
    snprintf(name, sizeof name, "%d", id);
    return tl_json_get(keys, name);
}

double tl_geo_number(const tl_json *keys, int id, double otherwise)
{
    double value;
    return tl_json_to_double(tl_geo_key(keys, id), &value) ? value : otherwise;
}

static const tl_json *numbers_of(tl_arena *arena, tl_tiff *tiff, tl_tiff_tag tag, int64_t first,
                                 int64_t count)
{
    tl_json *list = tl_json_array(arena);
    for (int64_t i = first; i < tl_min(first + count, tag.count); i++) {
        const double value = tl_tiff_value(tiff, tag, i);
        tl_json_push(arena, list, isfinite(value) ? tl_json_double(arena, value) : &tl_json_null);
    }
    return list;
}

/* After a header of four numbers each key has four: its own, the tag that has its values or 0,
 * their count, and the first one's index or else the value. */
static const tl_json *read_keys(tl_arena *arena, tl_tiff *tiff, int64_t directory, tl_tiff_tag list)
{
    const tl_tiff_tag numbers = tl_tiff_find_tag(tiff, directory, NUMBERS_TAG),
                      text = tl_tiff_find_tag(tiff, directory, TEXT_TAG);
    tl_json *keys = tl_json_object(arena);
    const int64_t count =
        tl_min(tl_min(tl_tiff_integer(tiff, list, 3), list.count / 4 - 1), MOST_KEYS);
    for (int64_t at = 4; at <= 4 * count; at += 4) {
        const int64_t place = tl_tiff_integer(tiff, list, at + 1),
                      length = tl_min(tl_tiff_integer(tiff, list, at + 2), LONGEST_KEY),
                      first = tl_tiff_integer(tiff, list, at + 3);
        const tl_json *value = place ? NULL : tl_json_int(arena, first);
        char bytes[LONGEST_KEY];
        if (place == NUMBERS_TAG || place == KEYS_TAG)
            value = numbers_of(arena, tiff, place == KEYS_TAG ? list : numbers, first, length);
        if (tl_json_count(value) == 1) value = tl_json_at(value, 0);
        if (place == TEXT_TAG && length && length <= text.count - first &&
            tl_tiff_read(tiff, text.offset + first, length, bytes))
            value = tl_attribute_text(arena, bytes, (size_t)length - (bytes[length - 1] == '|'));
        tl_json_set(arena, keys, tl_arena_printf(arena, "%d", (int)tl_tiff_integer(tiff, list, at)),
                    value);
    }
    return keys;
}

/* From a column and a row to x and y, at the corners of pixels. Like GDAL, it takes north to be up
 * whatever the sign of a scale. */
static bool read_transform(tl_tiff *tiff, int64_t directory, const tl_json *keys, double *t)
{
    const tl_tiff_tag scale = tl_tiff_find_tag(tiff, directory, SCALE_TAG),
                      ties = tl_tiff_find_tag(tiff, directory, TIE_POINTS_TAG),
                      matrix = tl_tiff_find_tag(tiff, directory, MATRIX_TAG);
    t[0] = tl_tiff_value(tiff, scale, 0);
    t[4] = -fabs(tl_tiff_value(tiff, scale, 1));
    t[1] = t[3] = 0;
    t[2] = tl_tiff_value(tiff, ties, 3) - tl_tiff_value(tiff, ties, 0) * t[0];
    t[5] = tl_tiff_value(tiff, ties, 4) - tl_tiff_value(tiff, ties, 1) * t[4];
    const bool has_scale = t[0] != 0 && t[4] != 0 && isfinite(t[2] + t[5]);
    static const int places[] = {0, 1, 3, 4, 5, 7};
    for (int i = 0; !has_scale && i < 6; i++) t[i] = tl_tiff_value(tiff, matrix, places[i]);
    if (tl_geo_number(keys, RASTER_KEY, 0) == PIXEL_IS_POINT) {
        t[2] -= (t[0] + t[1]) / 2;
        t[5] -= (t[3] + t[4]) / 2;
    }
    return isfinite(t[0] + t[1] + t[2] + t[3] + t[4] + t[5]);
}

/* 0 unless the key is an EPSG code. */
static int code_of(const tl_json *keys, int id)
{
    const double code = tl_geo_number(keys, id, 0);
    return code > 0 && code < TL_GEO_USER_DEFINED ? (int)code : 0;
}

/* Only from version 1.1 on does a vertical system count. The conventions have no attribute for
 * two codes or for a PROJ string, so those go where rioxarray looks next. */
static void add_system(tl_arena *arena, const tl_json *keys, bool has_heights, tl_json *attributes)
{
    const bool is_projected =
        tl_geo_key(keys, PROJECTED_KEY) || tl_geo_number(keys, MODEL_KEY, 0) == PROJECTED_MODEL;
    const int code = code_of(keys, is_projected ? PROJECTED_KEY : GEOGRAPHIC_KEY),
              vertical = has_heights ? code_of(keys, VERTICAL_KEY) : 0;
    /* A geographic system with heights of its own has a code among those of such systems. */
    const bool is_three_dimensional = !is_projected && vertical >= 4000 && vertical < 5000;
    if (code && (!vertical || is_three_dimensional))
        tl_json_set_str(arena, attributes, "proj:code",
                        tl_arena_printf(arena, "EPSG:%d", vertical ? vertical : code));
    else
        tl_json_set_str(arena, attributes, "crs",
                        code ? tl_arena_printf(arena, "EPSG:%d+%d", code, vertical)
                             : tl_geo_spell_system(arena, keys));
    if (!code && tl_json_count(keys)) tl_json_set(arena, attributes, "geotiff:keys", keys);
}

tl_code tl_geotiff_attributes(tl_arena *arena, tl_tiff *tiff, int64_t directory,
                              const tl_json **out, tl_error *err)
{
    const tl_tiff_tag list = tl_tiff_find_tag(tiff, directory, KEYS_TAG),
                      ties = tl_tiff_find_tag(tiff, directory, TIE_POINTS_TAG);
    const tl_json *keys = read_keys(arena, tiff, directory, list);
    double t[6];
    const bool has_transform = read_transform(tiff, directory, keys, t);
    *out = NULL;
    if (!has_transform && !list.count && !ties.count) return tl_tiff_check(tiff, true);
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, ties.count * 64, "The list of tie points", err));
    tl_json *attributes = tl_json_object(arena), *transform = tl_json_array(arena);
    add_system(arena, keys, tl_tiff_integer(tiff, list, 2) > 0, attributes);
    tl_json *declared = tl_json_array(arena);
    for (size_t i = 0; i < 1 + (size_t)!!tl_json_get(attributes, "proj:code"); i++)
        tl_json_push(arena, declared, tl_json_at(tl_json_literal(arena, conventions), i));
    tl_json_set(arena, attributes, "zarr_conventions", declared);
    tl_json_set(arena, attributes, "spatial:dimensions", tl_json_literal(arena, "[\"y\",\"x\"]"));
    for (int i = 0; has_transform && i < 6; i++)
        tl_json_push(arena, transform, tl_json_double(arena, t[i]));
    if (has_transform)
        tl_json_set(arena, attributes, "spatial:transform", transform);
    else if (ties.count)
        tl_json_set(arena, attributes, "geotiff:tie_points",
                    numbers_of(arena, tiff, ties, 0, ties.count));
    *out = attributes;
    return tl_arena_check(arena, tl_tiff_check(tiff, true), err);
}
