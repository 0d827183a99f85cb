/* Pipelines between arrays and a device. Each block has a fiber that reads and then copies, or
 * copies and then writes. One that waits for its copy makes room for the next, so they overlap. */
#include <stdlib.h>

#include "array/transfer/planner.h"
#include "kernel/convert.h"
#include "memory/buffer.h"
#include "ops/device/device.h"
#include "view/view.h"

/* Smaller than a pinned buffer, which leaves room to end a block where its chunks do. */
#define USUAL_BLOCK (4 * TL_MIB)

/* The elements of a box, where the buffer starts at `origin`. */
static tl_buffer part_of(const tl_buffer *buffer, const int64_t *origin, const tl_box *box)
{
    tl_buffer part = *buffer;
    for (int d = 0; d < part.rank; d++) {
        part.data = (char *)part.data + (box->origin[d] - origin[d]) * part.strides[d];
        part.shape[d] = box->shape[d];
    }
    return part;
}

/* ---- To the device ---- */

typedef struct uploading {
    tl_device *device;
    tl_driver *driver;
    const tl_transform *t;
    const tl_buffer *target;
    tl_planner planner;
    tl_grid chunks;
    tl_builder starts; /* For each block, the elements before it. */
} uploading;

static tl_code upload_block(void *arg, int64_t index, tl_error *err)
{
    const uploading *u = arg;
    tl_box box;
    tl_plan_next_in_order(&u->planner, &u->chunks, ((int64_t *)(void *)u->starts.data)[index],
                          &box);
    const tl_buffer part = part_of(u->target, u->planner.domain.origin, &box);
    tl_device_stream *stream;
    TL_TRY(tl_device_take(u->device, &stream, err));
    tl_code rc = tl_driver_read_box(u->driver, u->t, &box, stream->pinned, part.strides, err);
    if (!rc) rc = tl_device_upload(u->device, stream, part.data, tl_buffer_bytes(&part), err);
    tl_device_give(u->device, stream);
    return rc;
}

tl_code tl_device_read(tl_device *device, tl_driver *driver, const tl_transform *t,
                       const tl_buffer *target, tl_error *err)
{
    const tl_buffer dense =
        tl_buffer_dense(target->data, target->dtype, target->rank, target->shape, TL_ORDER_C);
    for (int d = 0; d < dense.rank; d++)
        if (dense.shape[d] > 1 && dense.strides[d] != target->strides[d])
            return tl_invalid(err, "A target on a device must be dense, in C order");
    if (tl_dtype_holds_strings(dense.dtype) || dense.dtype->size > TL_PINNED_BYTES)
        return tl_invalid(err, "A device cannot hold the type %s", dense.dtype->name);
    uploading u = {.device = device,
                   .driver = driver,
                   .t = t,
                   .target = &dense,
                   .planner = {.position_bytes = dense.dtype->size,
                               .usual = USUAL_BLOCK,
                               .limit = TL_PINNED_BYTES}};
    tl_box_of_domain(t, &u.planner.domain);
    tl_grid_in_view(&driver->read_grid, t, &u.chunks);
    for (int64_t done = 0, all = tl_product(dense.rank, dense.shape, 1); done < all;) {
        tl_box box;
        tl_builder_add(&u.starts, &done, sizeof done);
        tl_plan_next_in_order(&u.planner, &u.chunks, done, &box);
        done += tl_product(box.rank, box.shape, 1);
    }
    const tl_code rc = u.starts.failed
                           ? tl_no_memory(err)
                           : tl_parallel_for((int64_t)(u.starts.length / sizeof(int64_t)),
                                             driver->working_set, upload_block, &u, err);
    free(u.starts.data);
    return rc;
}

/* ---- From the device ---- */

typedef struct fetching {
    tl_device *device;
    const tl_buffer *to, *from;
    int dim;
    int64_t step;
} fetching;

static tl_code fetch_slice(void *arg, int64_t index, tl_error *err)
{
    const fetching *f = arg;
    tl_buffer sides[] = {*f->to, *f->from};
    for (tl_buffer *side = sides; side < sides + 2; side++) {
        side->data = (char *)side->data + index * f->step * side->strides[f->dim];
        side->shape[f->dim] = tl_min(f->step, side->shape[f->dim] - index * f->step);
    }
    return tl_device_fetch(f->device, &sides[0], &sides[1], err);
}

/* One copy takes all bytes from the first element to the last, and the gaps are dropped here. */
tl_code tl_device_fetch(tl_device *device, const tl_buffer *to, const tl_buffer *from,
                        tl_error *err)
{
    fetching f = {.device = device, .to = to, .from = from, .dim = -1};
    int64_t span = from->dtype->size;
    if (tl_dtype_holds_strings(from->dtype) || span > USUAL_BLOCK)
        return tl_invalid(err, "A device cannot hold the type %s", from->dtype->name);
    for (int d = 0; d < from->rank; d++) {
        if (from->shape[d] == 1) continue;
        if (from->strides[d] < 0) return tl_invalid(err, "A stride on a device is negative");
        span = tl_add_saturated(span, tl_mul_saturated(from->shape[d] - 1, from->strides[d]));
        if (f.dim < 0 || from->strides[d] > from->strides[f.dim]) f.dim = d;
    }
    if (span > USUAL_BLOCK) {
        f.step = tl_clamp(USUAL_BLOCK / from->strides[f.dim], 1, from->shape[f.dim] - 1);
        return tl_parallel_for(tl_ceil_div(from->shape[f.dim], f.step), 0, fetch_slice, &f, err);
    }
    tl_device_stream *stream;
    TL_TRY(tl_device_take(device, &stream, err));
    tl_buffer pinned = *from;
    pinned.data = stream->pinned;
    tl_code rc = tl_device_download(device, stream, from->data, span, err);
    if (!rc) rc = tl_buffer_convert(to, &pinned, err);
    tl_device_give(device, stream);
    return rc;
}

/* `out` is to be released even after a failure. */
static tl_code fetch_new(tl_device *device, const tl_buffer *from, tl_temporary *out, tl_error *err)
{
    TL_TRY(tl_temporary_create(out, from->dtype, from->rank, from->shape, err));
    return tl_device_fetch(device, &out->buffer, from, err);
}

typedef struct writing {
    tl_device *device;
    tl_driver *driver;
    const tl_box *box;
    const tl_buffer *source;
} writing;

static tl_code write_object(void *arg, const int64_t *cell, const tl_selection *share,
                            tl_error *err)
{
    const writing *w = arg;
    tl_box box;
    tl_selection_bounds(share, &box);
    const tl_buffer part = part_of(w->source, w->box->origin, &box);
    tl_temporary host;
    tl_code rc = fetch_new(w->device, &part, &host, err);
    if (!rc) {
        tl_selection selection;
        tl_selection_of_box(&box, host.buffer.strides, &selection);
        rc = w->driver->ops->write(w->driver, &selection, &(tl_source){.data = host.buffer.data},
                                   err);
    }
    tl_temporary_release(&host);
    return rc;
}

tl_code tl_device_write(tl_device *device, tl_driver *driver, const tl_box *box,
                        const tl_buffer *source, tl_error *err)
{
    const tl_planner planner = {.domain = *box, .position_bytes = source->dtype->size};
    writing w = {.device = device, .driver = driver, .box = box, .source = source};
    tl_selection all;
    tl_selection_of_box(box, source->strides, &all);
    return tl_for_each_part(&all, &driver->write_grid,
                            tl_block_bytes(&planner, &driver->write_grid), write_object, &w, err);
}

typedef struct streaming {
    tl_device *device;
    tl_part_taker take;
    void *arg;
    tl_buffer next;             /* Its `data` is NULL after the last part. */
    tl_temporary ready, coming; /* `ready` is empty before the first. */
} streaming;

static tl_code fetch_or_take(void *arg, int64_t index, tl_error *err)
{
    streaming *s = arg;
    if (!index) return s->next.data ? fetch_new(s->device, &s->next, &s->coming, err) : TL_OK;
    return s->ready.space.data ? s->take(s->arg, &s->ready.buffer, err) : TL_OK;
}

tl_code tl_device_stream_out(tl_device *device, const tl_buffer *source, tl_part_taker take,
                             void *arg, tl_error *err)
{
    tl_planner planner = {.domain.rank = source->rank,
                          .position_bytes = source->dtype->size,
                          .usual = 2 * USUAL_BLOCK,
                          .limit = 2 * USUAL_BLOCK};
    tl_grid elements = {.rank = source->rank};
    for (int d = 0; d < source->rank; d++) {
        planner.domain.shape[d] = source->shape[d];
        elements.dims[d].extent = 1;
    }
    streaming s = {.device = device, .take = take, .arg = arg};
    const int64_t all = tl_product(source->rank, source->shape, 1);
    tl_code rc = TL_OK;
    for (int64_t done = 0; !rc && (done < all || s.ready.space.data);) {
        s.next.data = NULL;
        if (done < all) {
            tl_box box;
            tl_plan_next_in_order(&planner, &elements, done, &box);
            s.next = part_of(source, planner.domain.origin, &box);
            done += tl_product(box.rank, box.shape, 1);
        }
        rc = tl_parallel_for(2, 0, fetch_or_take, &s, err);
        tl_temporary_release(&s.ready);
        s.ready = s.coming;
        s.coming = (tl_temporary){0};
    }
    tl_temporary_release(&s.ready);
    return rc;
}
