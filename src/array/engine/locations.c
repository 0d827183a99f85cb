/* Finds the stored objects of a grid cell, and the innermost chunks in them. */
#include "array/engine/chunked.h"
#include "kv/safe.h"

typedef struct visit {
    const tl_kvstore *store;
    const tl_location_visitor *visitor;
    const tl_spread *spread;
} visit;

/* `code` is the outcome of finding the location. */
static tl_code finish(const visit *v, tl_location *location, tl_code code, tl_error *err)
{
    if (!code) code = v->visitor->body(v->visitor->arg, location, v->spread, err);
    tl_arena_free(&location->arena);
    return tl_kv_wrap(tl_location_store(location, v->store), location->key, v->visitor->doing, code,
                      err);
}

static tl_code visit_part(void *arg, int64_t index, tl_error *err)
{
    const visit *v = arg;
    tl_location location;
    return finish(v, &location,
                  v->spread->locate(v->spread, index, tl_location_clear(&location), err), err);
}

tl_code tl_visit_locations(const tl_kvstore *store, const tl_description *description,
                           const int64_t *cell, const tl_selection *selection,
                           const tl_location_visitor *visitor, tl_error *err)
{
    visit v = {.store = store, .visitor = visitor, .spread = NULL};
    tl_arena arena = {0};
    tl_location location;
    tl_code rc = TL_OK;
    if (description->format->spread)
        rc = description->format->spread(description, cell, selection, &arena, &v.spread, err);
    if (!rc && !v.spread)
        rc = finish(&v, &location, tl_location_of(description, cell, &location, err), err);
    else if (!rc)
        rc = v.spread->count == 1
                 ? visit_part(&v, 0, err)
                 : tl_parallel_for(v.spread->count, visitor->cost, visit_part, &v, err);
    tl_arena_free(&arena);
    return rc;
}

static tl_code locate(const tl_kvstore *store, const tl_description *description,
                      const tl_location *location, tl_object *object, tl_stored *out, tl_error *err)
{
    *out = (tl_stored){.object = object,
                       .offset = 0,
                       .size = object ? object->size : 0,
                       .data = object ? object->data : NULL};
    if (!location->is_range) return TL_OK;
    if (!object || !tl_kv_is_unchanged(store, location->key, object,
                                       tl_location_generation(location, description)))
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "It has changed since it was opened; open it again");
    if (location->offset > object->size || location->size > object->size - location->offset)
        return tl_undecodable(err, "It is truncated");
    *out = (tl_stored){.object = location->size ? object : NULL,
                       .offset = location->offset,
                       .size = location->size,
                       .data = NULL};
    return TL_OK;
}

tl_code tl_location_find(const tl_kvstore *store, const tl_description *description,
                         const tl_location *location, tl_access access, const tl_generation *known,
                         tl_found *out, tl_error *err)
{
    store = tl_location_store(location, store);
    if (known) TL_TRY(tl_kv_revalidate(store, location->key, access, known, &out->object, err));
    if (!known || (!out->object && location->alternatives))
        TL_TRY(tl_location_open(store, location, access, &out->object, &out->alternative, err));
    TL_TRY(locate(store, description, location, out->object, &out->stored, err));
    if (!out->alternative) return TL_OK;
    if (store->kv->safe)
        return tl_unsafe(err, "it is stored as a \"%s\" file", out->alternative->suffix);
    return tl_alternative_decode(location->alternatives, out->alternative, &out->stored,
                                 &out->unpacked, err);
}

void tl_found_release(tl_found *found)
{
    tl_scratch_release(&found->unpacked);
    tl_object_release(found->object);
}

bool tl_location_by_index(const tl_location *location, bool little)
{
    return !location->is_range && (location->head_size || (little && location->codec->ops->index));
}

tl_access tl_location_access(const tl_location *location, bool little)
{
    if (location->is_range) return (tl_access){.offset = location->offset, .size = location->size};
    if (location->head_size) return (tl_access){.offset = 0, .size = location->head_size};
    return tl_location_by_index(location, little) ? location->codec->ops->index(location->codec)
                                                  : TL_ACCESS_WHOLE;
}

tl_chunk_options tl_chunked_options(tl_chunked *driver, const tl_description *description,
                                    const tl_location *location)
{
    return (tl_chunk_options){.key = location->key,
                              .index_cache = &driver->index_cache,
                              .keep_fill = driver->keep_fill || description->keep_fill,
                              .fill_missing = driver->fill_missing};
}

/* An extent of 0 makes the cell its own innermost chunk. */
void tl_leaf_grid(const tl_description *description, tl_grid *grid)
{
    const tl_codec *codec = description->codec;
    grid->rank = codec->rank;
    for (int d = 0; d < codec->rank; d++)
        grid->dims[d] = (tl_grid_dim){.origin = 0,
                                      .extent = codec->inner ? codec->leaf->shape[d] : 0,
                                      .edges = NULL,
                                      .cell_count = 0};
}

void tl_select_leaves(const tl_grid *grid, int64_t *rows, int64_t count, tl_selection *out)
{
    const int rank = out->rank = grid->rank;
    out->axis_count = rank > 0;
    out->offset = rank ? 0 : *rows;
    out->axes[0] =
        (tl_axis){.count = count, .dims = (uint32_t)(((uint64_t)1 << rank) - 1), .points = rows};
    memset(out->start, 0, sizeof out->start);
    for (int64_t *row = rows; row < rows + count * (rank + 1); row += rank + 1)
        for (int d = 0; d < rank; d++) row[d] *= grid->dims[d].extent;
}

int64_t tl_leaf_number(const tl_selection *piece)
{
    const tl_axis *axis = piece->axes;
    return piece->offset + (piece->axis_count ? tl_axis_point(axis, 0)[tl_axis_width(axis)] : 0);
}
