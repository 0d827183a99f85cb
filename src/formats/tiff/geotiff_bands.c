/* Reads what the numbers of a raster's bands stand for, from the XML that GDAL keeps in a tag. */
#include <math.h>
#include <stdlib.h>

#include "formats/tiff/tiff.h"
#include "xml/xml.h"

enum { METADATA_TAG = 42112 };

/* The items with one role give a number for each band. If all are equal, the attribute is CF's, and
 * otherwise a list, as in rioxarray. */
typedef struct role {
    const char *name, *of_all, *of_each;
    double usual;
} role;

static const role roles[] = {{"scale", "scale_factor", "scales", 1},
                             {"offset", "add_offset", "offsets", 0}};

/* Returns whether the bands differ. */
static bool read_numbers(const tl_xml *root, const role *r, int64_t bands, double *out)
{
    for (int64_t i = 0; i < bands; i++) out[i] = r->usual;
    for (const tl_xml *item = tl_xml_child(root, "Item"); item; item = tl_xml_next(item)) {
        const char *sample = tl_xml_attribute(item, "sample");
        if (!sample || !tl_streq(tl_xml_attribute(item, "role"), r->name)) continue;
        const int64_t band = strtoll(sample, NULL, 10);
        const double number = tl_parse_double(item->text, NULL);
        if (band >= 0 && band < bands && isfinite(number)) out[band] = number;
    }
    for (int64_t i = 1; i < bands; i++)
        if (out[i] != out[0]) return true;
    return false;
}

/* Half a packing in CF's terms would unpack to wrong values, so both roles have the same form. */
static tl_code add_packing(tl_arena *arena, tl_arena *scratch, const tl_xml *root, int64_t bands,
                           tl_json *attributes, tl_error *err)
{
    double *numbers[TL_COUNT(roles)];
    bool differ = false;
    for (size_t i = 0; i < TL_COUNT(roles); i++) {
        numbers[i] = tl_arena_array(scratch, (size_t)bands, sizeof(double));
        if (!numbers[i]) return tl_no_memory(err);
        differ |= read_numbers(root, &roles[i], bands, numbers[i]);
    }
    for (size_t i = 0; i < TL_COUNT(roles); i++) {
        tl_json *list = differ ? tl_json_array(arena) : NULL;
        for (int64_t band = 0; differ && band < bands; band++)
            tl_json_push(arena, list, tl_json_double(arena, numbers[i][band]));
        if (differ)
            tl_json_set(arena, attributes, roles[i].of_each, list);
        else if (*numbers[i] != roles[i].usual)
            tl_json_set(arena, attributes, roles[i].of_all, tl_json_double(arena, *numbers[i]));
    }
    return TL_OK;
}

/* Like GDAL, it passes over XML that is damaged. */
tl_code tl_geotiff_add_packing(tl_arena *arena, tl_tiff *tiff, int64_t directory, int64_t bands,
                               const tl_json **attributes, tl_error *err)
{
    tl_arena scratch = {0};
    const tl_xml *root = NULL;
    const char *text;
    tl_code rc = tl_tiff_text(&scratch, tiff, directory, METADATA_TAG, &text, err);
    if (!rc && text) rc = tl_xml_read(&scratch, text, strlen(text), NULL, &root, err);
    if (!rc && root) {
        tl_json *all = *attributes ? tl_json_edit(arena, *attributes) : tl_json_object(arena);
        rc = tl_arena_check(arena, add_packing(arena, &scratch, root, bands, all, err), err);
        if (tl_json_count(all)) *attributes = all;
    }
    return tl_arena_finish(&scratch, rc == TL_INVALID_ARGUMENT ? TL_OK : rc, err);
}
