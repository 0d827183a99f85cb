/* Finds the stored objects of a grid cell. */
#include "array/chunked.h"

typedef struct visit {
    const tl_kvstore *store;
    const tl_place_visitor *visitor;
    const tl_spread *spread;
} visit;

/* `code` is the outcome of finding the place. */
static tl_code finish(const visit *v, tl_place *place, tl_code code, tl_error *err)
{
    if (!code) code = v->visitor->body(v->visitor->arg, place, v->spread, err);
    tl_arena_free(&place->arena);
    return tl_kv_wrap(v->store, place->key, v->visitor->doing, code, err);
}

static tl_code visit_part(void *arg, int64_t index, tl_error *err)
{
    const visit *v = arg;
    tl_place place;
    return finish(v, &place, v->spread->place(v->spread, index, tl_place_clear(&place), err), err);
}

tl_code tl_visit_places(const tl_kvstore *store, const tl_description *description,
                        const int64_t *cell, const tl_selection *selection,
                        const tl_place_visitor *visitor, tl_error *err)
{
    visit v = {store, visitor, NULL};
    tl_arena arena = {0};
    tl_place place;
    tl_code rc = TL_OK;
    if (description->format->spread)
        rc = description->format->spread(description, cell, selection, &arena, &v.spread, err);
    if (!rc && !v.spread)
        rc = finish(&v, &place, tl_place_of(description, cell, &place, err), err);
    else if (!rc)
        rc = v.spread->count == 1
                 ? visit_part(&v, 0, err)
                 : tl_parallel_for(v.spread->count, visitor->cost, visit_part, &v, err);
    tl_arena_free(&arena);
    return rc;
}

tl_gzipped_key tl_gzipped_key_of(const tl_place *place)
{
    tl_gzipped_key key;
    stpcpy(stpcpy(key.text, place->key), ".gz");
    return key;
}

/* A writer stores the plain chunk before it deletes the other, so if both seem absent that may have
 * happened in between. */
tl_code tl_place_open(const tl_kvstore *store, const tl_place *place, tl_access access,
                      tl_object **out, bool *is_gzipped, tl_error *err)
{
    *is_gzipped = false;
    TL_TRY(tl_kv_open(store, place->key, access, out, err));
    if (*out || !place->gzipped_limit) return TL_OK;
    const tl_access whole = access.size ? TL_ACCESS_WHOLE : access;
    TL_TRY(tl_kv_open(store, tl_gzipped_key_of(place).text, whole, out, err));
    *is_gzipped = *out;
    return *out ? TL_OK : tl_kv_open(store, place->key, access, out, err);
}
