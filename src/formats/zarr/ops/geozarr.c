/* Keeps a selected part of a raster where the "spatial:" attributes of GDAL and GeoZarr put it. */
#include "formats/zarr/ops/jobs.h"
#include "ops/copy/copy.h"

#define TRANSFORM "spatial:transform"

/* The dimensions are the rows and then the columns. The transform is two rows of three numbers,
 * which multiply the column, the row and 1. */
static void follow_selection(tl_arena *arena, tl_json *attributes, const char *dimension,
                             int64_t start, int64_t step, int64_t count)
{
    const tl_json *names = tl_json_get(attributes, "spatial:dimensions"),
                  *old = tl_json_get(attributes, TRANSFORM);
    const bool is_row = tl_streq(tl_json_str(tl_json_at(names, 0)), dimension);
    if (!is_row && !tl_streq(tl_json_str(tl_json_at(names, 1)), dimension)) return;
    for (const char *const *key = TL_NAMES("spatial:bbox", "spatial:shape", TRANSFORM); *key; key++)
        tl_json_set(arena, attributes, *key, NULL);
    double numbers[6];
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        if (!step || !tl_json_to_double(tl_json_at(old, i), &numbers[i])) return;
    /* It gives the corners of pixels unless it says otherwise, and their centres stay in place. */
    const bool gives_centres =
        tl_streq(tl_json_get_str(attributes, "spatial:registration"), "node");
    const double shift = (double)start + (gives_centres ? 0 : (1 - (double)step) / 2);
    tl_json *list = tl_json_array(arena);
    for (double *row = numbers; row < numbers + TL_COUNT(numbers); row += 3) {
        row[2] += row[is_row] * shift;
        row[is_row] *= (double)step;
        for (int i = 0; i < 3; i++) tl_json_push(arena, list, tl_json_double(arena, row[i]));
    }
    tl_json_set(arena, attributes, TRANSFORM, list);
}

/* Readers of Zarr make nothing of a GeoTIFF's keys. */
static tl_code warn_of_system(tl_copy *c, tl_error *err)
{
    for (size_t i = 0; i < c->count; i++) {
        const tl_json *attributes = c->items[i]->original.attributes;
        if (tl_json_get(attributes, "geotiff:keys") && !tl_json_get(attributes, "crs"))
            tl_copy_warn(c, c->items[i],
                         "The coordinate system is kept only as \"geotiff:keys\", which other "
                         "programs do not read. Set the attribute \"crs\"");
    }
    return tl_arena_check(&c->base.arena, TL_OK, err);
}

const tl_convention tl_geozarr_convention = {.select = follow_selection,
                                             .follow_copy = warn_of_system};
