/* The chunk engine's view of an array's metadata. */
#include "array/engine/chunked.h"

#include <stdlib.h>

#include "codec/dense.h"

/* Decoding more than this is worth another thread. Far less is, if the caller goes on to start more
 * reads, since those can then use all cores. */
#define QUICK_DECODED_BYTES TL_MIB
#define PIPELINED_DECODED_BYTES (16 * TL_KIB)
enum { QUICK_CHUNKS = 32, QUICK_ROWS = 1024 };

static tl_description *allocate(const tl_format *format, const tl_json *spec)
{
    tl_description *d = calloc(1, sizeof *d);
    if (!d) return NULL;
    d->refs = 1;
    d->format = format;
    d->spec = tl_json_copy(&d->arena, spec, false);
    d->schema = tl_schema_empty();
    return d;
}

tl_code tl_description_blank(tl_arena *arena, const tl_format *format, const tl_json *spec,
                             tl_description **out, tl_error *err)
{
    *out = allocate(format, spec);
    return *out ? tl_arena_adopt(arena, *out, tl_description_release, err) : tl_no_memory(err);
}

tl_code tl_description_create(const tl_format *format, const tl_json *stored, const tl_json *spec,
                              tl_description **out, tl_error *err)
{
    tl_description *d = *out = allocate(format, spec);
    if (!d) return tl_no_memory(err);
    d->stored = tl_json_copy(&d->arena, stored, false);
    tl_code rc =
        tl_arena_check(&d->arena, tl_json_reject_duplicates(stored, "attributes", err), err);
    if (!rc) rc = tl_arena_check(&d->arena, format->describe(d, err), err);
    if (!rc) return TL_OK;
    tl_description_release(d);
    *out = NULL;
    return rc;
}

void tl_description_release(void *description)
{
    tl_description *d = description;
    if (!d || !tl_unref(&d->refs)) return;
    tl_arena_free(&d->arena);
    free(d);
}

bool tl_is_same_array(const tl_description *a, const tl_description *b)
{
    if (a->schema.dtype != b->schema.dtype || a->schema.rank != b->schema.rank) return false;
    for (size_t i = 0; i < tl_json_count(a->metadata); i++) {
        const char *key = tl_json_key(a->metadata, i);
        if (a->format->reserved && tl_name_index(a->format->reserved, key) < 0) continue;
        if (tl_name_index(a->format->changing, key) < 0 &&
            !tl_json_equal(tl_json_at(a->metadata, i), tl_json_get(b->metadata, key)))
            return false;
    }
    return true;
}

/* `found` is NULL if there is no metadata. */
static tl_code check_same_array(tl_chunked *driver, const tl_description *found, tl_error *err)
{
    const tl_kvstore *store = driver->base.kvstore;
    const char *key = driver->metadata_key;
    if (!found)
        return tl_fail(err, TL_NOT_FOUND, "Metadata at %s does not exist",
                       tl_kv_show(store, key).text);
    tl_description *known = tl_chunked_current(driver);
    const bool same = tl_is_same_array(known, found);
    tl_description_release(known);
    if (same) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The metadata at %s now describes another array; open it again",
                   tl_kv_show(store, key).text);
}

tl_code tl_chunked_describe(tl_chunked *driver, tl_arena *arena, const tl_json *stored,
                            tl_description **out, tl_error *err)
{
    if (!stored) return check_same_array(driver, NULL, err);
    tl_code rc = tl_description_create(driver->format, stored, driver->spec, out, err);
    TL_TRY(tl_kv_wrap(driver->base.kvstore, driver->metadata_key, "reading",
                      rc == TL_INVALID_ARGUMENT ? TL_FAILED_PRECONDITION : rc, err));
    TL_TRY(tl_arena_adopt(arena, *out, tl_description_release, err));
    return check_same_array(driver, *out, err);
}

tl_code tl_chunked_reload(tl_chunked *driver, tl_arena *arena, tl_description **out,
                          tl_generation *generation, tl_error *err)
{
    const tl_kvstore *store = driver->base.kvstore;
    const tl_json *stored;
    TL_TRY(tl_chunked_join(driver, false, err));
    if (driver->format->load) {
        TL_TRY(tl_description_load(arena, store, driver->format, driver->spec, out, err));
        return check_same_array(driver, *out, err);
    }
    TL_TRY(tl_kv_get_json(arena, store, driver->metadata_key, &stored, generation, err));
    return tl_chunked_describe(driver, arena, stored, out, err);
}

static void copy_bounds(const tl_description *description, tl_dim *dims)
{
    for (int d = 0; d < description->schema.rank; d++) {
        dims[d] = description->schema.domain[d];
        dims[d].label = "";
    }
}

static tl_code get_bounds(tl_driver *base, tl_dim *dims, tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)base;
    TL_TRY(tl_chunked_refresh(driver, err));
    tl_description *description = tl_chunked_current(driver);
    copy_bounds(description, dims);
    tl_description_release(description);
    return TL_OK;
}

static tl_code borrow_description(tl_chunked *driver, tl_arena *arena, tl_description **out,
                                  tl_error *err)
{
    *out = tl_chunked_current(driver);
    return tl_arena_adopt(arena, *out, tl_description_release, err);
}

static tl_code get_schema(tl_driver *base, tl_arena *arena, tl_schema *out, tl_error *err)
{
    tl_description *description;
    TL_TRY(borrow_description((tl_chunked *)base, arena, &description, err));
    *out = description->schema;
    return TL_OK;
}

static tl_code get_spec(tl_driver *base, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)base;
    tl_arena *arena = writer->arena;
    tl_description *description;
    TL_TRY(borrow_description(driver, arena, &description, err));
    /* Implicit bounds are brought up to date, unless that leaves the view outside the array. */
    tl_transform *resolved;
    tl_dim bounds[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    copy_bounds(description, bounds);
    for (int d = 0; d < base->rank; d++) maps[d] = tl_map_strided(d, 0, 1);
    const tl_transform whole = {.refs = 1,
                                .input_rank = base->rank,
                                .output_rank = base->rank,
                                .dims = bounds,
                                .maps = maps};
    tl_code rc =
        tl_transform_keep(arena, tl_transform_compose(&whole, *t, &resolved, err), &resolved, err);
    if (rc == TL_RESOURCE_EXHAUSTED) return rc;
    if (!rc) *t = resolved;
    tl_json *spec = *out = tl_json_edit(arena, driver->spec),
            *kvstore = tl_kvstore_to_json(arena, base->kvstore);
    tl_json_set_str(arena, spec, "driver", driver->format->name);
    tl_json_set_str(arena, spec, "dtype", base->dtype->name);
    tl_json_set(arena, spec, "kvstore", kvstore);
    const tl_json *metadata = description->metadata;
    const bool shown = (!writer->minimal || driver->assume_metadata) && !driver->format->load;
    if (!driver->format->collection) tl_json_set(arena, spec, "metadata", shown ? metadata : NULL);
    for (size_t i = 0; driver->format->collection && i < tl_json_count(metadata); i++)
        tl_json_set(arena, spec, tl_json_key(metadata, i), shown ? tl_json_at(metadata, i) : NULL);
    TL_TRY(writer->bind(writer, spec, false, driver->context, err));
    return writer->bind(writer, kvstore, true, base->kvstore->kv->context, err);
}

/* At most so many cells of the grid hold a selected element. */
static int64_t count_cells(const tl_grid *grid, const tl_selection *selection, const tl_box *bounds)
{
    int64_t count = 1;
    for (const tl_axis *axis = selection->axes; axis < selection->axes + selection->axis_count;
         axis++) {
        int64_t cells = 1;
        for (uint32_t dims = axis->dims; dims; dims &= dims - 1) {
            const int d = __builtin_ctz(dims);
            const int64_t first = bounds->origin[d], last = first + bounds->shape[d] - 1;
            cells = tl_mul_saturated(cells, tl_grid_cell_of(&grid->dims[d], last) -
                                                tl_grid_cell_of(&grid->dims[d], first) + 1);
        }
        count = tl_mul_saturated(count, tl_min(cells, axis->count));
    }
    return count;
}

/* An uncompressed object costs a copy or a call for each row, however many chunks those lie in. */
static bool is_quick(tl_driver *base, const tl_selection *selection)
{
    const tl_chunked *driver = (tl_chunked *)base;
    tl_box box;
    tl_selection_bounds(selection, &box);
    const int64_t chunks = count_cells(&base->read_grid, selection, &box);
    const tl_work *work = tl_work_current();
    const int64_t most = work && work->is_pipelined ? PIPELINED_DECODED_BYTES : QUICK_DECODED_BYTES;
    if (chunks <= QUICK_CHUNKS) return chunks * driver->decoded_per_chunk <= most;
    int64_t last_only[TL_MAX_RANK] = {0};
    last_only[base->rank - 1] = 1;
    return !driver->decoded_per_chunk &&
           count_cells(&base->write_grid, selection, &box) <= QUICK_CHUNKS &&
           chunks <= QUICK_ROWS && tl_dense_run_count(selection, last_only, 1) <= QUICK_ROWS;
}

static void destroy(tl_driver *base)
{
    tl_chunked *driver = (tl_chunked *)base;
    tl_lru_drop(&driver->index_cache, NULL, NULL);
    tl_description_release(driver->description);
}

const tl_driver_ops tl_chunked_ops = {
    .bounds = get_bounds,
    .read = tl_chunked_read,
    .write = tl_chunked_write,
    .schema = get_schema,
    .spec = get_spec,
    .is_quick = is_quick,
    .resize = tl_chunked_resize,
    .storage = tl_chunked_storage,
    .destroy = destroy,
};
