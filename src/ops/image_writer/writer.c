/* Takes an image's frames into a bounded queue, and ends the recording. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "kernel/convert.h"
#include "ops/image_writer/parts.h"
#include "platform/lock.h"

/* A wait looks this often whether it has been cancelled. */
static const double CANCEL_SECONDS = 0.1;

tl_image_writer *tl_image_writer_retain(tl_image_writer *w)
{
    tl_ref(&w->refs);
    return w;
}

static void discard(tl_image_writer *w)
{
    for (int i = 0; i < w->level_count; i++) {
        tl_slabs_discard(&w->levels[i]);
        tl_objects_discard(&w->levels[i]);
    }
}

/* A forked child would delete the files that its parent is writing. */
void tl_image_writer_release(tl_image_writer *w)
{
    if (!w || !tl_unref(&w->refs) || w->epoch != tl_process_epoch()) return;
    discard(w);
    for (int i = 0; i < w->level_count; i++) tl_array_release(w->levels[i].array);
    tl_arena_free(&w->arena);
    free(w);
}

typedef struct open_values {
    void **values;
    tl_code (*body)(void *arg, void *value, tl_error *err);
    void *arg;
} open_values;

static tl_code visit_value(void *arg, int64_t index, tl_error *err)
{
    const open_values *v = arg;
    return v->body(v->arg, v->values[index], err);
}

tl_code tl_for_each_open(const tl_table *table, int64_t cost,
                         tl_code (*body)(void *arg, void *value, tl_error *err), void *arg,
                         tl_error *err)
{
    open_values v = {.values = calloc(table->count + 1, sizeof(void *)), .body = body, .arg = arg};
    if (!v.values) return tl_no_memory(err);
    int64_t count = 0;
    for (const tl_entry *entry = table->oldest; entry; entry = entry->newer)
        v.values[count++] = entry->value;
    const tl_code rc = tl_parallel_for(count, cost, visit_value, &v, err);
    free((void *)v.values);
    return rc;
}

/* ---- The queue ---- */

static void note_failure(tl_image_writer *w, const tl_error *failure)
{
    tl_lock(w);
    if (!w->has_failed) w->failure = *failure;
    w->has_failed = true;
    tl_unlock(w);
}

static tl_code check_failure(const tl_image_writer *w, tl_error *err)
{
    if (!w->has_failed) return TL_OK;
    if (err) *err = w->failure;
    return tl_failure(w->failure.code);
}

typedef struct queued {
    tl_image_writer *writer;
    tl_slab *slab; /* It belongs to its level. */
    tl_epilogue epilogue;
} queued;

static tl_code store_queued(void *arg, tl_future *future, tl_error *err)
{
    const queued *q = arg;
    TL_TRY(check_failure(q->writer, err));
    return tl_slab_store(q->writer->levels, q->slab, err);
}

static void leave_to_epilogue(void *arg)
{
}

static void leave_queue(void *arg, const tl_error *outcome)
{
    tl_image_writer *w = ((queued *)arg)->writer;
    free(arg);
    if (outcome && outcome->code) note_failure(w, outcome);
    w->queued_slabs--;
    tl_wake_all(&w->queued_slabs);
    tl_image_writer_release(w);
}

static tl_code enqueue(tl_image_writer *w, tl_slab *slab, tl_error *err)
{
    queued *q = malloc(sizeof *q);
    tl_future *future =
        q ? tl_driver_future(w->levels->array->driver, store_queued, leave_to_epilogue, q)
          : tl_future_no_memory();
    if (!q || !tl_future_task(future)) {
        free(q);
        return tl_future_consume(future, err);
    }
    *q = (queued){.writer = tl_image_writer_retain(w),
                  .slab = slab,
                  .epilogue = {.run = leave_queue, .arg = q}};
    w->open_slabs--;
    w->queued_slabs++;
    tl_future_add_epilogue(future, &q->epilogue);
    tl_future_release(tl_future_start(future));
    return TL_OK;
}

/* Waits until at most so many slabs are queued. TL_WOULD_BLOCK at a monotonic time. */
static tl_code await_queue(tl_image_writer *w, int64_t most, double deadline, tl_error *err)
{
    for (uint32_t seen; (seen = w->queued_slabs) > most;) {
        const double left = deadline - tl_os_monotonic();
        if (left <= 0) return TL_WOULD_BLOCK;
        TL_TRY(tl_work_check(err));
        tl_wait(&w->queued_slabs, seen, fmin(left, CANCEL_SECONDS));
    }
    return TL_OK;
}

/* ---- Appending ---- */

static int64_t frames_per_step(const tl_image_writer *w)
{
    return tl_product(w->outer_rank - 1, w->shape + 1, 1);
}

static tl_code find_slab(tl_image_writer *w, const int64_t *position, double deadline,
                         tl_slab **out, tl_error *err)
{
    TL_TRY(tl_slab_at(w, w->levels, position, false, out, err));
    if (*out) return TL_OK;
    TL_TRY(await_queue(w, w->most_slabs - w->open_slabs - 1, deadline, err));
    TL_TRY(tl_slab_at(w, w->levels, position, true, out, err));
    w->open_slabs++;
    return TL_OK;
}

static tl_code take_frame(tl_image_writer *w, const tl_buffer *frame, double deadline,
                          tl_error *err)
{
    int64_t position[TL_MAX_AXES] = {0}, number = w->frames;
    for (int d = w->outer_rank; d-- > 0; number /= w->shape[d])
        position[w->stored_as[d]] = number % w->shape[d];
    tl_slab *slab;
    TL_TRY(find_slab(w, position, deadline, &slab, err));
    TL_TRY(check_failure(w, err));
    tl_buffer to = *frame;
    to.data = tl_slab_element(slab, position);
    to.dtype = w->dtype;
    for (int d = 0; d < to.rank; d++)
        to.strides[d] = slab->values.buffer.strides[w->stored_as[w->outer_rank + d]];
    TL_TRY(tl_buffer_convert(&to, frame, err));
    w->frames++;
    if (!tl_slab_fill(slab, tl_product(to.rank, to.shape, 1))) return TL_OK;
    tl_error failure;
    if (enqueue(w, slab, &failure)) note_failure(w, &failure);
    return check_failure(w, err);
}

/* The buffer has been checked. */
static tl_code take_frames(tl_image_writer *w, const tl_buffer *frames, double deadline,
                           int64_t *taken, tl_error *err)
{
    tl_buffer frame = {.dtype = frames->dtype, .rank = w->rank - w->outer_rank};
    const int outer = frames->rank - frame.rank;
    const int64_t count = tl_product(outer, frames->shape, 1),
                  room = w->shape[0] * frames_per_step(w) - w->frames;
    if (count - *taken > room)
        return tl_fail(err, TL_OUT_OF_RANGE,
                       "The image has room for %" PRId64 " more frames, but %" PRId64 " were given",
                       room, count - *taken);
    for (int d = 0; d < frame.rank; d++) {
        frame.shape[d] = frames->shape[outer + d];
        frame.strides[d] = frames->strides[outer + d];
    }
    for (const int64_t first = *taken; *taken < count; ++*taken) {
        if (*taken > first && isfinite(deadline) && tl_os_monotonic() > deadline)
            return TL_WOULD_BLOCK;
        int64_t offset = 0, number = *taken;
        for (int d = outer; d-- > 0; number /= frames->shape[d])
            offset += number % frames->shape[d] * frames->strides[d];
        frame.data = (char *)frames->data + offset;
        const tl_code rc = take_frame(w, &frame, deadline, err);
        if (rc == TL_WOULD_BLOCK) return rc;
        if (rc) return tl_wrap(err, rc, "After %" PRId64 " frames of the recording", w->frames);
    }
    return TL_OK;
}

static tl_code check_frames(const tl_image_writer *w, const tl_buffer *frames, tl_error *err)
{
    const int frame_rank = w->rank - w->outer_rank;
    if (!frames) return tl_invalid(err, "There are no frames");
    TL_TRY(tl_buffer_check(frames, err));
    TL_TRY(tl_check_conversion(w->dtype, frames->dtype, err));
    bool fits = frames->rank >= frame_rank && frames->rank <= w->rank;
    for (int d = frames->rank > frame_rank; fits && d < frames->rank; d++)
        fits = frames->shape[d] == w->shape[w->rank - frames->rank + d];
    if (fits) return TL_OK;
    return tl_invalid(err,
                      "The data has the shape %s, but a frame has %s, and a step along the first "
                      "axis %s",
                      tl_show_shape(frames->rank, frames->shape).text,
                      tl_show_shape(frame_rank, w->shape + w->outer_rank).text,
                      tl_show_shape(w->rank - 1, w->shape + 1).text);
}

static tl_code check_process(const tl_image_writer *w, tl_error *err)
{
    return w->epoch == tl_process_epoch()
               ? TL_OK
               : tl_fail(err, TL_FAILED_PRECONDITION, "The writer belongs to the parent process");
}

static tl_code fail_closed(tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION, "The writer is closed");
}

tl_code tl_image_writer_append_for(tl_image_writer *w, const tl_buffer *frames, double seconds,
                                   int64_t *taken, bool *is_done, tl_error *err)
{
    const double deadline = seconds < 0 ? INFINITY : tl_os_monotonic() + seconds;
    *is_done = false;
    TL_TRY(check_process(w, err));
    TL_TRY(check_frames(w, frames, err));
    if (*taken < 0) return tl_invalid(err, "The count of frames that were taken is negative");
    TL_TRY(tl_latch_take(&w->turn, err));
    tl_code rc = w->is_closed ? fail_closed(err) : check_failure(w, err);
    if (!rc) rc = take_frames(w, frames, deadline, taken, err);
    tl_latch_give(&w->turn);
    *is_done = !rc;
    return rc == TL_WOULD_BLOCK ? TL_OK : rc;
}

tl_code tl_image_writer_append(tl_image_writer *w, const tl_buffer *frames, tl_error *err)
{
    return tl_image_writer_append_for(w, frames, -1, &(int64_t){0}, &(bool){false}, err);
}

/* ---- Closing ---- */

typedef struct closing {
    tl_job base;
    tl_image_writer *writer;
} closing;

static tl_code complete_step(tl_image_writer *w, tl_error *err)
{
    tl_buffer blank = {.data = (void *)w->levels->description->codec->fill,
                       .dtype = w->dtype,
                       .rank = w->rank - w->outer_rank};
    memcpy(blank.shape, w->shape + w->outer_rank, (size_t)blank.rank * sizeof *blank.shape);
    while (w->frames % frames_per_step(w)) TL_TRY(take_frame(w, &blank, INFINITY, err));
    return TL_OK;
}

static tl_code finish_level(void *arg, int64_t index, tl_error *err)
{
    const tl_image_writer *w = arg;
    return tl_objects_finish(w, &w->levels[index], err);
}

static tl_code store_rest(void *arg, tl_error *err)
{
    tl_image_writer *w = arg;
    const int first = tl_first_axis(w);
    int64_t extent = w->frames / frames_per_step(w);
    for (int i = 0; i < w->level_count; i++)
        w->levels[i].shape[first] = extent = tl_ceil_div(extent, w->levels[i].steps[first]);
    for (int i = 0; i < w->level_count; i++) TL_TRY(tl_slabs_finish(&w->levels[i], err));
    return tl_parallel_for(w->level_count, 0, finish_level, w, err);
}

static const tl_json *report(tl_arena *arena, const tl_image_writer *w, int64_t appended)
{
    tl_json *all = tl_json_object(arena), *levels = tl_json_array(arena),
            *warnings = tl_json_array(arena);
    for (const tl_writer_level *level = w->levels; level < w->levels + w->level_count; level++) {
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "shape", tl_json_ints(arena, w->rank, level->shape));
        tl_json_push(arena, levels, entry);
    }
    const int64_t steps = w->frames / frames_per_step(w);
    if (!w->grows && steps < w->shape[0])
        tl_warn(arena, warnings, "The first axis ends after %" PRId64 " of its %" PRId64 " steps",
                steps, w->shape[0]);
    if (appended < w->frames)
        tl_warn(arena, warnings,
                "The last step along the first axis lacks %" PRId64 " of its %" PRId64
                " frames, which are the fill value",
                w->frames - appended, frames_per_step(w));
    tl_json_set(arena, all, "frames", tl_json_int(arena, appended));
    tl_json_set(arena, all, "levels", levels);
    tl_json_set(arena, all, "warnings", warnings);
    return all;
}

/* Whatever the outcome, no task is left, and no open file or slab. */
static tl_code run_close(void *arg, tl_future *future, tl_error *err)
{
    closing *c = arg;
    tl_image_writer *w = c->writer;
    const tl_driver *driver = w->levels->array->driver;
    TL_TRY(tl_latch_take(&w->turn, err));
    const int64_t appended = w->frames;
    if (complete_step(w, err)) note_failure(w, err);
    for (uint32_t seen; (seen = w->queued_slabs);) tl_wait(&w->queued_slabs, seen, -1);
    tl_job_choose_budget(&c->base, driver->limits, false, 0);
    tl_code rc = check_failure(w, err);
    if (!rc) rc = tl_job_run_in_budget(&c->base, driver->working_set, store_rest, w, err);
    discard(w);
    tl_latch_give(&w->turn);
    return rc ? rc : tl_job_report(&c->base, future, report(&c->base.arena, w, appended), err);
}

void tl_image_writer_drop(void *writer)
{
    tl_image_writer_release(writer);
}

tl_future *tl_image_writer_close_async(tl_image_writer *w)
{
    tl_error err;
    if (check_process(w, &err)) return tl_future_failed(&err);
    closing *c = tl_job_create(sizeof *c, NULL);
    if (!c) return tl_future_no_memory();
    c->writer = tl_image_writer_retain(w);
    tl_arena_adopt(&c->base.arena, w, tl_image_writer_drop, NULL);
    tl_future *future = tl_job_prepare(&c->base, run_close);
    if (tl_future_task(future) && atomic_exchange(&w->is_closed, true) && fail_closed(&err))
        tl_future_refuse(future, &err);
    return tl_future_start(future);
}

tl_code tl_image_writer_close(tl_image_writer *w, tl_error *err)
{
    return tl_future_consume(tl_image_writer_close_async(w), err);
}
