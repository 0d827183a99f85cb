/* Spells a coordinate reference system that a GeoTIFF defines for itself, as PROJ reads it. */
#include <math.h>

#include "formats/tiff/geotiff.h"
#include "platform/checked.h"

enum { MODEL = 1024, CITATION = 1026, GEOGRAPHIC = 2048, DATUM = 2050, MERIDIAN = 2051 };
enum { ANGLE_UNIT = 2054, MAJOR_AXIS = 2057, MINOR_AXIS, FLATTENING, MERIDIAN_AT = 2061, SHIFT };
enum { PROJECTED_CITATION = 3073, PROJECTION, METHOD, LENGTH_UNIT, LENGTH_UNIT_SIZE };
enum { PARALLEL_1 = 3078, PARALLEL_2 };
enum { GEOGRAPHIC_MODEL = 2, GREENWICH = 8901, METRE = 9001, FOOT, SURVEY_FOOT, DEGREE = 9102 };
enum { MERCATOR = 7, CONIC_OF_ONE_PARALLEL = 9, POLAR = 15, NORTH_UTM = 16000, SOUTH_UTM = 16100 };

/* PROJ's names, by the number of the method. */
static const char *const methods[] = {
    [1] = "tmerc", [7] = "merc",   [8] = "lcc",    [9] = "lcc",    [10] = "laea",   [11] = "aea",
    [12] = "aeqd", [13] = "eqdc",  [14] = "stere", [15] = "stere", [16] = "sterea", [17] = "eqc",
    [18] = "cass", [19] = "gnom",  [20] = "mill",  [21] = "ortho", [22] = "poly",   [23] = "robin",
    [24] = "sinu", [25] = "vandg", [28] = "cea"};

/* Writers differ in which origin they give: the natural one, the false one or the centre. */
typedef int key_choice[4];
static const key_choice longitude = {3080, 3084, 3088, 3095}, latitude = {3081, 3085, 3089},
                        easting = {3082, 3086, 3090}, northing = {3083, 3087, 3091},
                        scale = {3092, 3093};

static double first_of(const tl_json *keys, const key_choice choice, double otherwise)
{
    for (int i = 4; i-- > 0;) otherwise = tl_geo_number(keys, choice[i], otherwise);
    return otherwise;
}

/* NaN is left out. */
static void add(tl_builder *out, const char *prefix, double value)
{
    char text[32];
    if (!isfinite(value)) return;
    tl_format_double(value, text);
    tl_builder_printf(out, "%s%s", prefix, text);
}

/* A PROJ string can name few datums, and another's ellipsoid alone would move the raster. */
static bool add_datum(tl_builder *out, const tl_json *keys)
{
    const double system = tl_geo_number(keys, GEOGRAPHIC, TL_GEO_USER_DEFINED),
                 datum = system < TL_GEO_USER_DEFINED ? system + 2000
                                                      : tl_geo_number(keys, DATUM, system);
    const char *name = datum == 6326   ? "WGS84"
                       : datum == 6269 ? "NAD83"
                       : datum == 6267 ? "NAD27"
                                       : NULL;
    const tl_json *shift = tl_geo_key(keys, SHIFT);
    if (tl_geo_number(keys, MERIDIAN_AT, 0) != 0 ||
        tl_geo_number(keys, ANGLE_UNIT, DEGREE) != DEGREE ||
        (!tl_geo_key(keys, MERIDIAN_AT) && tl_geo_number(keys, MERIDIAN, GREENWICH) != GREENWICH))
        return false;
    if (name) {
        tl_builder_printf(out, " +datum=%s", name);
        return true;
    }
    const double major = tl_geo_number(keys, MAJOR_AXIS, 0),
                 flattening = tl_geo_number(keys, FLATTENING, 0);
    add(out, " +a=", major);
    add(out, flattening > 0 ? " +rf=" : " +b=",
        flattening > 0 ? flattening : tl_geo_number(keys, MINOR_AXIS, major));
    for (size_t i = 0; i < tl_json_count(shift); i++) {
        double value = 0;
        tl_json_to_double(tl_json_at(shift, i), &value);
        add(out, i ? "," : " +towgs84=", value);
    }
    return major > 0 && (datum == TL_GEO_USER_DEFINED || shift);
}

static void add_parameters(tl_builder *out, const tl_json *keys, int method, double metres)
{
    const double origin = first_of(keys, latitude, 0), factor = first_of(keys, scale, NAN),
                 parallel = tl_geo_number(keys, PARALLEL_1, NAN);
    const bool is_conic = tl_name_index(TL_NAMES("lcc", "aea", "eqdc"), methods[method]) >= 0;
    /* A polar projection gives the latitude at which it is true in place of its pole's. */
    const bool is_true_elsewhere = method == POLAR && fabs(origin) != 90;
    add(out, " +lat_0=", method == POLAR ? copysign(90, origin) : origin);
    add(out, " +lon_0=", first_of(keys, longitude, 0));
    add(out, is_conic ? " +lat_1=" : " +lat_ts=",
        is_true_elsewhere || method == CONIC_OF_ONE_PARALLEL ? origin : parallel);
    add(out, " +lat_2=", tl_geo_number(keys, PARALLEL_2, NAN));
    if (!is_true_elsewhere && (method != MERCATOR || isnan(parallel))) add(out, " +k_0=", factor);
    add(out, " +x_0=", first_of(keys, easting, 0) * metres);
    add(out, " +y_0=", first_of(keys, northing, 0) * metres);
}

static bool add_projection(tl_builder *out, const tl_json *keys)
{
    const double unit = tl_geo_number(keys, LENGTH_UNIT, METRE),
                 code = tl_geo_number(keys, PROJECTION, 0), method = tl_geo_number(keys, METHOD, 0);
    const double metres = unit == METRE         ? 1
                          : unit == FOOT        ? 0.3048
                          : unit == SURVEY_FOOT ? 1200.0 / 3937
                                                : tl_geo_number(keys, LENGTH_UNIT_SIZE, 0);
    const double zone = code - (code > SOUTH_UTM ? SOUTH_UTM : NORTH_UTM);
    const int known = (int)TL_COUNT(methods);
    if (tl_geo_number(keys, MODEL, 0) == GEOGRAPHIC_MODEL) {
        tl_builder_put(out, "+proj=longlat");
        return true;
    }
    if (zone >= 1 && zone <= 60) {
        tl_builder_printf(out, "+proj=utm +zone=%d%s", (int)zone,
                          code > SOUTH_UTM ? " +south" : "");
    } else {
        if (!(method >= 0 && method < known) || !methods[(int)method]) return false;
        tl_builder_printf(out, "+proj=%s", methods[(int)method]);
        add_parameters(out, keys, (int)method, metres);
    }
    add(out, " +to_meter=", metres);
    return metres > 0;
}

const char *tl_geo_spell_system(tl_arena *arena, const tl_json *keys)
{
    static const char mark[] = "ESRI PE String = ";
    const int citations[] = {PROJECTED_CITATION, GEOGRAPHIC + 1, CITATION};
    for (size_t i = 0; i < TL_COUNT(citations); i++) {
        const char *text = tl_json_str(tl_geo_key(keys, citations[i]));
        const char *wkt = text ? strstr(text, mark) : NULL;
        if (wkt) return tl_arena_text(arena, wkt + strlen(mark), strcspn(wkt + strlen(mark), "|"));
    }
    tl_builder out = {0};
    const bool is_known = add_projection(&out, keys) && add_datum(&out, keys);
    const char *text = tl_builder_keep(&out, arena);
    return is_known ? text : NULL;
}
