/* Holds a value in memory, or refers to a stored one, until it grows too large for that. */
#include "kv/spilling.h"

#include <stdlib.h>

#include "kv/adapter.h"

/* Gets ready for `size` more bytes, or for a change to those that are there. */
static tl_code make_room(tl_spilling_writer *w, int64_t size, tl_error *err)
{
    tl_object *shared = w->shared;
    w->shared = NULL;
    tl_code rc = shared ? tl_append_by_reading(&w->base, shared, 0, shared->size, err) : TL_OK;
    tl_object_release(shared);
    if (rc || w->stream || size <= w->most_held - w->size) return rc;
    TL_TRY(w->ops->begin_stream(w, tl_add_saturated(w->size, size), err));
    tl_writer_hold(w->stream, w->head_size);
    if (w->size) rc = w->stream->ops->append(w->stream, w->held.data, w->size, err);
    free(w->held.data);
    w->held = (tl_builder){0};
    return w->ops->blame(w, rc, err);
}

tl_code tl_spilling_append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_spilling_writer *w = (tl_spilling_writer *)base;
    TL_TRY(make_room(w, size, err));
    tl_count(w->ops->store->metrics, TL_BYTES_WRITTEN, size);
    w->size += size;
    if (w->stream) return w->ops->blame(w, w->stream->ops->append(w->stream, data, size, err), err);
    tl_builder_add(&w->held, data, (size_t)size);
    return w->held.failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_spilling_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                                  tl_error *err)
{
    tl_spilling_writer *w = (tl_spilling_writer *)base;
    if (w->size || w->shared || size != object->size || !w->ops->can_share(w, object))
        return tl_append_by_reading(base, object, offset, size, err);
    w->shared = tl_object_retain(object);
    return TL_OK;
}

tl_code tl_spilling_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_spilling_writer *w = (tl_spilling_writer *)base;
    TL_TRY(make_room(w, 0, err));
    if (w->stream)
        return w->ops->blame(w, w->stream->ops->patch_start(w->stream, data, size, err), err);
    if (size) memcpy(w->held.data, data, (size_t)size);
    return TL_OK;
}

void tl_spilling_hold(tl_writer *base, int64_t size)
{
    tl_spilling_writer *w = (tl_spilling_writer *)base;
    if (!w->size && !w->shared) w->head_size = size;
}

void tl_spilling_free(tl_spilling_writer *w)
{
    tl_object_release(w->shared);
    free(w->held.data);
    free(w);
}
