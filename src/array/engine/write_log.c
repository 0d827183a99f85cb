/* The pending writes to one innermost chunk. */
#include "array/engine/write_log.h"

#include <stdlib.h>

#include "memory/buffer.h"

/* How far back a write looks for those that it hides. */
enum { RECENT = 16 };

/* A selection, without the unused room of a tl_selection, and its elements. */
struct tl_logged_write {
    const char *data; /* NULL while they are on disk. */
    tl_extent bytes;
    tl_buffer *strings; /* Only a buffer can own strings. */
    int rank, axis_count;
    bool is_solid; /* The write has every position of its box. */
    int64_t offset;
    int64_t *start, *origin, *shape;
    tl_axis axes[];
};

void tl_logged_write_destroy(tl_logged_write *logged)
{
    if (!logged) return;
    tl_extent_release(logged->bytes);
    tl_buffer_destroy(logged->strings);
    free(logged);
}

static size_t point_numbers(const tl_axis *axis)
{
    return axis->points ? (size_t)axis->count * (size_t)(tl_axis_width(axis) + 1) : 0;
}

static int64_t *put_numbers(int64_t **at, const int64_t *numbers, size_t count)
{
    *at += count;
    return memcpy(*at - count, numbers, count * sizeof *numbers);
}

static tl_logged_write *logged_write_of(const tl_selection *s)
{
    const size_t rank = (size_t)s->rank;
    size_t numbers = 3 * rank;
    for (int a = 0; a < s->axis_count; a++) numbers += point_numbers(&s->axes[a]);
    tl_logged_write *logged = malloc(sizeof *logged + (size_t)s->axis_count * sizeof(tl_axis) +
                                     numbers * sizeof(int64_t));
    if (!logged) return NULL;
    *logged = (tl_logged_write){.rank = s->rank, .axis_count = s->axis_count, .offset = s->offset};
    tl_box box;
    tl_selection moved;
    tl_selection_bounds(s, &box);
    tl_selection_copy(&moved, s);
    for (int d = 0; d < s->rank; d++) moved.start[d] -= box.origin[d];
    logged->is_solid = tl_selection_covers(&moved, box.shape);
    int64_t *at = (int64_t *)(logged->axes + s->axis_count);
    logged->start = put_numbers(&at, s->start, rank);
    logged->origin = put_numbers(&at, box.origin, rank);
    logged->shape = put_numbers(&at, box.shape, rank);
    for (int a = 0; a < s->axis_count; a++) {
        tl_axis *axis = &logged->axes[a];
        *axis = s->axes[a];
        if (axis->points) axis->points = put_numbers(&at, axis->points, point_numbers(axis));
    }
    return logged;
}

static void selection_of(const tl_logged_write *logged, tl_selection *s)
{
    s->rank = logged->rank;
    s->axis_count = logged->axis_count;
    s->offset = logged->offset;
    memcpy(s->start, logged->start, (size_t)s->rank * sizeof *s->start);
    memcpy(s->axes, logged->axes, (size_t)s->axis_count * sizeof *s->axes);
}

static tl_code copy_elements(tl_logged_write *logged, const tl_dtype *dtype,
                             const tl_packing *packing, const char *source, tl_spool *spool,
                             tl_error *err)
{
    const tl_element_op op = tl_op_copy(dtype);
    const int64_t size = tl_product(logged->axis_count, packing->shape, dtype->size);
    if (tl_dtype_is_text(dtype)) {
        TL_TRY(tl_buffer_create(dtype, logged->axis_count, packing->shape, TL_ORDER_C,
                                &logged->strings, err));
        logged->data = logged->strings->data;
        tl_selection_store(
            &packing->buffer, source,
            (tl_block){.data = logged->strings->data, .offset = 0, .strides = packing->strides},
            &op);
        return TL_OK;
    }
    tl_scratch packed = {0};
    tl_code rc = tl_scratch_reserve(&packed, size, 0, err);
    if (!rc) {
        tl_selection_store(
            &packing->buffer, source,
            (tl_block){.data = packed.data, .offset = 0, .strides = packing->strides}, &op);
        rc = tl_spool_put(spool, packed.data, size, &logged->bytes, err);
    }
    tl_scratch_release(&packed);
    if (!rc) logged->data = tl_extent_data(logged->bytes);
    return rc;
}

tl_code tl_logged_write_create(const tl_dtype *dtype, const tl_selection *selection,
                               const char *source, tl_spool *spool, tl_logged_write **out,
                               tl_error *err)
{
    tl_arena arena = {0};
    tl_packing packing;
    tl_code rc = spool ? tl_selection_pack(selection, dtype->size, &arena, &packing, err) : TL_OK;
    tl_logged_write *logged = rc ? NULL : logged_write_of(spool ? &packing.array : selection);
    if (!rc && !logged) rc = tl_no_memory(err);
    if (logged && !spool) logged->data = source;
    if (logged && spool) rc = copy_elements(logged, dtype, &packing, source, spool, err);
    tl_arena_free(&arena);
    if (rc) tl_logged_write_destroy(logged);
    *out = rc ? NULL : logged;
    return rc;
}

static tl_logged_write **writes_of(const tl_write_log *log, size_t *count)
{
    *count = log->writes.length / sizeof(tl_logged_write *);
    return (tl_logged_write **)(void *)log->writes.data;
}

static bool hides(const tl_logged_write *later, const tl_logged_write *earlier)
{
    for (int d = 0; d < later->rank; d++)
        if (earlier->origin[d] < later->origin[d] ||
            earlier->origin[d] + earlier->shape[d] > later->origin[d] + later->shape[d])
            return false;
    return later->is_solid;
}

tl_code tl_write_logs_add(tl_table *logs, const int64_t *cell, tl_logged_write *logged,
                          tl_error *err)
{
    size_t count;
    tl_entry *entry = tl_table_insert(logs, cell, (size_t)logged->rank * sizeof *cell);
    if (entry && !entry->value) entry->value = calloc(1, sizeof(tl_write_log));
    tl_write_log *log = entry ? entry->value : NULL;
    if (log) tl_builder_add(&log->writes, &logged, sizeof(tl_logged_write *));
    if (entry && !log) {
        tl_table_detach(logs, entry);
        free(entry);
    }
    if (!log || log->writes.failed) {
        tl_logged_write_destroy(logged);
        return tl_no_memory(err);
    }
    tl_logged_write **writes = writes_of(log, &count);
    size_t kept = count > RECENT ? count - RECENT : 0;
    for (size_t i = kept; i < count; i++) {
        if (writes[i] != logged && hides(logged, writes[i]))
            tl_logged_write_destroy(writes[i]);
        else
            writes[kept++] = writes[i];
    }
    log->writes.length = kept * sizeof(tl_logged_write *);
    return TL_OK;
}

const tl_write_log *tl_write_logs_find(const tl_table *logs, int rank, const int64_t *cell)
{
    const tl_entry *entry = tl_table_find(logs, cell, (size_t)rank * sizeof *cell);
    return entry ? entry->value : NULL;
}

static void free_log(void *log)
{
    size_t count;
    tl_logged_write **writes = writes_of(log, &count);
    for (size_t i = 0; i < count; i++) tl_logged_write_destroy(writes[i]);
    free(writes);
    free(log);
}

void tl_write_logs_clear(tl_table *logs)
{
    tl_table_clear(logs, free_log);
}

/* Recognises one whole write, or a run of writes that follow each other along one dimension, as
 * planes do. */
bool tl_write_log_covers(const tl_write_log *log, const int64_t *shape)
{
    size_t count;
    tl_logged_write **writes = writes_of(log, &count);
    int64_t reached[TL_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++) {
        const tl_logged_write *s = writes[i];
        int partial = 0, along = 0;
        for (int d = 0; d < s->rank; d++) {
            if (s->shape[d] == shape[d]) continue;
            partial++;
            along = d;
        }
        if (!s->is_solid || partial > 1 || (partial && s->origin[along] > reached[along])) continue;
        if (!partial) return true;
        reached[along] = tl_max(reached[along], s->origin[along] + s->shape[along]);
        if (reached[along] == shape[along]) return true;
    }
    return false;
}

static tl_code load(const tl_logged_write *logged, tl_scratch *space, const char **out,
                    tl_error *err)
{
    *out = logged->data;
    if (*out) return TL_OK;
    TL_TRY(tl_scratch_reserve(space, logged->bytes.size, 0, err));
    *out = space->data;
    return tl_extent_read(logged->bytes, 0, logged->bytes.size, space->data, err);
}

static bool reaches(const tl_logged_write *logged, const tl_box *box)
{
    for (int d = 0; d < box->rank; d++)
        if (logged->origin[d] >= box->origin[d] + box->shape[d] ||
            logged->origin[d] + logged->shape[d] <= box->origin[d])
            return false;
    return true;
}

/* `block` has room for all of each write that reaches `box`. */
static tl_code replay(const tl_write_log *log, const tl_dtype *dtype, const tl_box *box,
                      tl_block block, tl_error *err)
{
    const tl_element_op op = tl_op_copy(dtype);
    size_t count;
    tl_logged_write **writes = writes_of(log, &count);
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < count && !rc; i++) {
        const char *data;
        tl_selection selection;
        if (!reaches(writes[i], box)) continue;
        selection_of(writes[i], &selection);
        rc = load(writes[i], &space, &data, err);
        if (!rc) tl_selection_store(&selection, data, block, &op);
    }
    tl_scratch_release(&space);
    return rc;
}

static void box_of(int rank, const int64_t *shape, tl_box *box)
{
    *box = (tl_box){.rank = rank};
    memcpy(box->shape, shape, (size_t)rank * sizeof *shape);
}

tl_code tl_write_log_apply(const tl_write_log *log, const tl_buffer *chunk, tl_error *err)
{
    tl_box box;
    box_of(chunk->rank, chunk->shape, &box);
    return replay(log, chunk->dtype, &box,
                  (tl_block){.data = chunk->data, .offset = 0, .strides = chunk->strides}, err);
}

/* Two selections meet in dense memory, of which only the selected parts are touched. */
tl_code tl_write_log_overlay(const tl_write_log *log, const tl_dtype *dtype,
                             const tl_selection *selection, char *buffer, tl_error *err)
{
    size_t count;
    tl_logged_write **writes = writes_of(log, &count);
    tl_box box, hull;
    bool reached = false;
    tl_selection_bounds(selection, &box);
    hull = box;
    for (size_t i = 0; i < count; i++) {
        const tl_logged_write *s = writes[i];
        if (!reaches(s, &box)) continue;
        reached = true;
        for (int d = 0; d < box.rank; d++) {
            const int64_t end = tl_max(hull.origin[d] + hull.shape[d], s->origin[d] + s->shape[d]);
            hull.origin[d] = tl_min(hull.origin[d], s->origin[d]);
            hull.shape[d] = end - hull.origin[d];
        }
    }
    if (!reached) return TL_OK;
    tl_temporary dense;
    TL_TRY(tl_temporary_create(&dense, dtype, hull.rank, hull.shape, err));
    const tl_element_op op = tl_op_copy(dtype);
    tl_block block = {.data = dense.buffer.data, .offset = 0, .strides = dense.buffer.strides};
    for (int d = 0; d < hull.rank; d++) block.offset -= hull.origin[d] * block.strides[d];
    tl_selection_store(selection, buffer, block, &op);
    const tl_code rc = replay(log, dtype, &box, block, err);
    if (!rc) tl_selection_load(selection, buffer, block, &op);
    tl_temporary_release(&dense);
    return rc;
}

static tl_code write_one(const tl_logged_write *logged, const tl_codec *codec,
                         const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                         tl_error *err)
{
    tl_scratch space = {0};
    tl_source source = {0};
    tl_selection selection;
    selection_of(logged, &selection);
    tl_code rc = load(logged, &space, &source.data, err);
    if (!rc)
        rc = codec->ops->write(codec, options, tl_codec_is_replaced(codec, &selection) ? NULL : old,
                               &(tl_edit){.selection = &selection, .source = &source}, sink, err);
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_write_log_encode(const tl_write_log *log, const tl_codec *codec,
                            const tl_chunk_options *options, const tl_stored *old, tl_sink *sink,
                            tl_error *err)
{
    size_t count;
    tl_logged_write **writes = writes_of(log, &count);
    if (count == 1) return write_one(writes[0], codec, options, old, sink, err);
    tl_temporary dense;
    tl_box box;
    tl_selection whole;
    box_of(codec->rank, codec->shape, &box);
    TL_TRY(tl_temporary_create(&dense, codec->dtype, box.rank, box.shape, err));
    char *data = dense.buffer.data;
    tl_selection_of_box(&box, dense.buffer.strides, &whole);
    tl_chunk_options filling = *options;
    filling.fill_missing = true;
    tl_code rc = tl_write_log_covers(log, codec->shape) ? TL_OK
                 : old ? codec->ops->read(codec, &filling, *old, &whole, data, err)
                       : tl_codec_read_absent(codec, &filling, &whole, data, err);
    if (!rc) rc = tl_write_log_apply(log, &dense.buffer, err);
    if (!rc)
        rc = codec->ops->write(
            codec, options, codec->is_field ? old : NULL,
            &(tl_edit){.selection = &whole, .source = &(tl_source){.data = data}}, sink, err);
    tl_temporary_release(&dense);
    return rc;
}
