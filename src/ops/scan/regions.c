/* Lists the chunks of the stored arrays under a view, and maps them back to its positions. */
#include "ops/scan/regions.h"

#include <math.h>

#include "array/scan/scan.h"
#include "dtype/scalar.h"
#include "kernel/convert.h"

/* Listing an array's keys does not pay for a view of a small part of it. */
enum { FEW_READS = 4, SMALL_PART = 1024 };

/* One driver on the way down from the view. The last three are as for a tl_input_visitor. */
typedef struct level {
    const struct level *outer;
    const tl_region_sink *sink;
    tl_arena *arena;
    tl_driver *driver;
    const tl_transform *t;
    const int64_t *factors;
    bool averages;
} level;

bool tl_box_preimage(const tl_transform *t, tl_box *box)
{
    tl_dim dims[TL_MAX_RANK], found;
    for (int d = 0; d < t->input_rank; d++) dims[d] = t->dims[d];
    for (int o = 0; o < t->output_rank; o++) {
        const tl_map *map = &t->maps[o];
        const tl_dim range =
            tl_dim_explicit(box->origin[o], tl_min(box->origin[o] + box->shape[o], TL_INF));
        if (map->kind == TL_MAP_STRIDED && map->stride &&
            !tl_dim_preimage(range, map->offset, map->stride, &found, NULL))
            dims[map->input_dim] = tl_dim_overlap(dims[map->input_dim], found);
    }
    box->rank = t->input_rank;
    for (int d = 0; d < box->rank; d++) {
        box->origin[d] = dims[d].lower;
        if ((box->shape[d] = tl_dim_size(dims[d])) <= 0) return false;
    }
    return true;
}

/* `box` is in the positions of the level's driver. */
static tl_code add_box(const level *l, tl_box box, tl_error *err)
{
    const tl_region_sink *sink = l->sink;
    for (; l; l = l->outer) {
        if (!tl_box_preimage(l->t, &box)) return TL_OK;
        for (int d = 0; l->factors && d < box.rank; d++) {
            const int64_t end = tl_ceil_div(box.origin[d] + box.shape[d], l->factors[d]);
            box.origin[d] = tl_floor_div(box.origin[d], l->factors[d]);
            box.shape[d] = end - box.origin[d];
        }
    }
    return sink->add(sink->arg, &box, err);
}

static tl_code add_chunk(void *arg, const tl_scanned *chunk, tl_error *err)
{
    return add_box(arg, chunk->box, err);
}

static const char *converted(tl_arena *arena, const tl_dtype *to, const tl_dtype *from,
                             const char *element)
{
    char *out;
    if (to == from) return element;
    return tl_scalar_create(arena, to, NULL, TL_SPELL_PLAIN, &out, NULL) ||
                   tl_buffer_convert(&(tl_buffer){.data = out, .dtype = to},
                                     &(tl_buffer){.data = (char *)element, .dtype = from}, NULL)
               ? NULL
               : out;
}

/* A sum of floats is rounded. A driver without a store of its own may mix arrays whose fill values
 * differ, and become equal only in a later cast. */
static bool survives_mean(const level *l, const char *element)
{
    const tl_dtype *dtype = l->driver->dtype;
    int zeros = 0;
    while (zeros < dtype->size && !element[zeros]) zeros++;
    if (zeros == dtype->size) return true;
    if (!l->driver->kvstore || dtype->kind > TL_KIND_FLOAT) return false;
    if (dtype->kind < TL_KIND_FLOAT) return true;
    const char *wide = converted(l->arena, tl_dtype_find("float64"), dtype, element);
    double number = 0;
    if (wide) memcpy(&number, wide, sizeof number);
    return isnan(number);
}

static bool is_background(const level *l, const char *element)
{
    for (; element && l->outer; l = l->outer) {
        if (l->averages && !survives_mean(l, element)) return false;
        element = converted(l->arena, l->outer->driver->dtype, l->driver->dtype, element);
    }
    return element && l->sink->is_background(l->sink->arg, element);
}

static bool is_worth_listing(const level *l, const tl_description *description, const tl_box *reach)
{
    const int64_t reads =
        l->sink->reads && !l->outer ? l->sink->reads : tl_scan_cell_count(description, reach);
    return reads > FEW_READS &&
           (reads > SMALL_PART || tl_scan_cell_count(description, NULL) <= reads * SMALL_PART);
}

static tl_code scan_stored(level *l, const tl_box *reach, tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)l->driver;
    tl_description *description = tl_chunked_current(driver);
    TL_TRY(tl_arena_adopt(l->arena, description, tl_description_release, err));
    const tl_format *format = description->format;
    if (!format->cell_of || !driver->fill_missing || description->codec->fill_strides ||
        !is_worth_listing(l, description, reach) || !is_background(l, description->codec->fill))
        return add_box(l, *reach, err);
    tl_scan chunks = {.driver = driver,
                      .description = description,
                      .depth = TL_SCAN_CHUNKS,
                      .within = reach,
                      .most_keys = l->sink->most_keys,
                      .chunk = add_chunk,
                      .arg = l};
    const tl_code rc = tl_scan_listing(&chunks, err);
    if (tl_listing_was_refused(rc)) return add_box(l, *reach, err);
    return !rc && format->check_store ? format->check_store(description, driver->base.kvstore, err)
                                      : rc;
}

static tl_code scan(level *l, tl_error *err);

static tl_code scan_input(void *arg, tl_driver *input, const tl_transform *t,
                          const int64_t *factors, bool averages, tl_error *err)
{
    const level *outer = arg;
    return scan(&(level){.outer = outer,
                         .sink = outer->sink,
                         .arena = outer->arena,
                         .driver = input,
                         .t = t,
                         .factors = factors,
                         .averages = averages},
                err);
}

static tl_code scan(level *l, tl_error *err)
{
    tl_box reach;
    bool is_strided = true;
    if (tl_transform_is_empty(l->t)) return TL_OK;
    tl_transform_reach(l->t, &reach);
    for (int o = 0; o < l->t->output_rank; o++)
        is_strided &= l->t->maps[o].kind != TL_MAP_ARRAY && tl_is_finite(l->t->maps[o].offset);
    if (is_strided && l->driver->ops == &tl_chunked_ops) return scan_stored(l, &reach, err);
    if (!is_strided || !l->driver->ops->inputs) return add_box(l, reach, err);
    const tl_code rc = l->driver->ops->inputs(
        l->driver, &reach, &(tl_input_visitor){.visit = scan_input, .arg = l}, err);
    /* A stride may step over a gap or a broken layer. If it does not, the read reports that. */
    return rc && rc != TL_CANCELLED && rc != TL_RESOURCE_EXHAUSTED ? add_box(l, reach, err) : rc;
}

tl_code tl_scan_regions(tl_driver *driver, const tl_transform *t, const tl_region_sink *sink,
                        tl_error *err)
{
    tl_arena arena = {0};
    level root = {.sink = sink, .arena = &arena, .driver = driver, .t = t};
    return tl_arena_finish(&arena, scan(&root, err), err);
}
