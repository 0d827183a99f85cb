/* Reads part of a dense chunk through a window that slides over its decoded bytes.
 *
 * The selection is halved along its outermost dimension until each piece spans few bytes and needs
 * a fair share of them. Pieces come in address order, so no block is decoded twice.
 */
#include "codec/flat.h"
#include "kv/ranges.h"

#define LARGEST_SPAN (64 * TL_MIB)
/* From a remote object, where a request costs as much as many megabytes. */
#define REMOTE_WINDOW_BYTES (16 * TL_MIB)

typedef struct reader {
    const tl_dense *codec;
    tl_stored stored;
    char *buffer;
    /* For an encoding in blocks. */
    const tl_block_ops *blocks;
    int64_t block_size, table_size;
    const char *table;
    tl_scratch encoded;
    int64_t first_block, end_block; /* The blocks that `window` holds. */
    tl_scratch window;
} reader;

/* A selection, and the decoded bytes from its first element to its last. */
typedef struct piece {
    const tl_dense *codec;
    const int64_t *strides;
    const tl_selection *selection;
    char *buffer;
    int64_t offset, size;
} piece;

tl_range tl_dense_span(const tl_selection *selection, const int64_t *strides, int element_size)
{
    tl_box box;
    tl_selection_bounds(selection, &box);
    tl_range span = {.size = element_size};
    for (int d = 0; d < box.rank; d++) {
        span.offset += box.origin[d] * strides[d];
        span.size += (box.shape[d] - 1) * strides[d];
    }
    return span;
}

bool tl_dense_is_run(const tl_selection *selection, const int64_t *strides, const tl_element_op *op,
                     int64_t span_size)
{
    return !op->run && tl_selection_matches(selection, strides) &&
           tl_selection_count(selection) * op->size == span_size;
}

int64_t tl_dense_run_count(const tl_selection *selection, const int64_t *strides, int element_size)
{
    int64_t run_bytes = element_size;
    for (int a = 0; a < selection->axis_count; a++) {
        const tl_axis *axis = &selection->axes[a];
        if (!axis->dims || axis->points || axis->count == 1 || axis->step != 1 ||
            strides[tl_axis_dim(axis)] != run_bytes)
            continue;
        run_bytes *= axis->count;
        a = -1; /* Any other axis may continue the longer run. */
    }
    return tl_selection_count(selection) / (run_bytes / element_size);
}

static piece piece_of(const tl_dense *codec, const int64_t *strides, const tl_selection *selection,
                      char *buffer)
{
    const tl_range span = tl_dense_span(selection, strides, codec->base.dtype->size);
    return (piece){.codec = codec,
                   .strides = strides,
                   .selection = selection,
                   .buffer = buffer,
                   .offset = codec->offset + span.offset,
                   .size = span.size};
}

static piece span_of(const reader *r, const tl_selection *selection)
{
    return piece_of(r->codec, r->codec->strides, selection, r->buffer);
}

static void copy_out(void *arg, const char *span)
{
    const piece *p = arg;
    tl_selection_load(p->selection, p->buffer,
                      (tl_block){.data = (char *)span,
                                 .offset = p->codec->offset - p->offset,
                                 .strides = p->strides},
                      &p->codec->op);
}

tl_code tl_dense_read_in_place(const tl_dense *codec, const int64_t *strides, tl_stored stored,
                               const tl_selection *selection, char *buffer, tl_error *err)
{
    piece p = piece_of(codec, strides, selection, buffer);
    if (!stored.data)
        return stored.object->ops->visit(stored.object, stored.offset + p.offset, p.size, copy_out,
                                         &p, err);
    copy_out(&p, stored.data + p.offset);
    return TL_OK;
}

/* Sets `*done` if the object shows an uncompressed span for less than a copy of it costs. A sparse
 * selection is cheaper still by a read for each run. */
static tl_code try_in_place(const reader *r, const tl_selection *selection, bool *done,
                            tl_error *err)
{
    piece p = span_of(r, selection);
    *done = false;
    if (r->blocks || p.size > LARGEST_SPAN ||
        tl_selection_count(selection) < p.size / r->codec->op.size / 8)
        return TL_OK;
    return tl_object_try_visit(r->stored.object, r->stored.offset + p.offset, p.size, copy_out, &p,
                               done, err);
}

static tl_code decode_to(reader *r, int64_t first, int64_t end, char *out, tl_error *err)
{
    int64_t offset, size;
    TL_TRY(r->blocks->locate(r->table, first, end, &offset, &size, err));
    const char *range;
    TL_TRY(tl_stored_get(r->stored, offset, size, &r->encoded, &range, err));
    return r->blocks->decode(r->table, first, end, offset, (tl_bytes){range, size}, out, err);
}

static tl_code decode_blocks(reader *r, const piece *p, const char **span, tl_error *err)
{
    const int64_t unit = r->block_size, first = p->offset / unit;
    const int64_t end = tl_ceil_div(p->offset + p->size, unit);
    if (first < r->first_block || end > r->end_block) {
        const int64_t kept = first < r->first_block ? 0 : tl_max(r->end_block - first, 0);
        if (kept)
            memmove(r->window.data, r->window.data + (first - r->first_block) * unit,
                    (size_t)(kept * unit));
        TL_TRY(tl_scratch_reserve(&r->window, (end - first) * unit, kept * unit, err));
        TL_TRY(decode_to(r, first + kept, end, r->window.data + kept * unit, err));
        r->first_block = first;
        r->end_block = end;
    }
    *span = r->window.data + (p->offset - r->first_block * unit);
    return TL_OK;
}

/* The axis to halve, or -1 to take the piece as it is. */
static int axis_to_halve(const reader *r, const piece *p)
{
    const tl_selection *s = p->selection;
    int64_t needed = r->codec->base.dtype->size, widest = 0;
    int chosen = -1, list = -1;
    for (int a = 0; a < s->axis_count; a++) {
        const tl_axis *axis = &s->axes[a];
        if (!axis->dims || axis->count == 1) continue;
        needed = tl_mul_saturated(needed, axis->count);
        if (axis->points) {
            list = a;
        } else if (r->codec->strides[tl_axis_dim(axis)] > widest) {
            widest = r->codec->strides[tl_axis_dim(axis)];
            chosen = a;
        }
    }
    if (!r->stored.data && r->stored.object->is_remote)
        return p->size <= REMOTE_WINDOW_BYTES ? -1 : list >= 0 ? list : chosen;
    const int64_t gap = tl_mergeable_gap(TL_COSTS_SYSTEM_CALL, needed);
    /* Points come in any order. They are worth taking apart only when they are few and far between.
     */
    if (list >= 0) {
        const bool sparse = (p->size - needed) / gap >
                            tl_dense_run_count(s, r->codec->strides, r->codec->base.dtype->size);
        return !r->blocks && (sparse || p->size > LARGEST_SPAN) ? list : -1;
    }
    if (r->blocks) return p->size > tl_max(r->block_size, TL_WINDOW_BYTES / 4) ? chosen : -1;
    if (p->size > TL_WINDOW_BYTES) return chosen;
    return chosen >= 0 && (p->size - needed) / (s->axes[chosen].count - 1) > gap ? chosen : -1;
}

static tl_code read_pieces(reader *r, const tl_selection *selection, tl_error *err)
{
    piece p = span_of(r, selection);
    if (!r->blocks && !r->stored.data &&
        tl_dense_is_run(selection, r->codec->strides, &r->codec->op, p.size))
        return tl_object_read(r->stored.object, r->stored.offset + p.offset, p.size,
                              r->buffer + selection->offset, err);
    const int axis = axis_to_halve(r, &p);
    if (axis < 0) {
        const char *span;
        TL_TRY(r->blocks ? decode_blocks(r, &p, &span, err)
                         : tl_stored_get(r->stored, p.offset, p.size, &r->window, &span, err));
        copy_out(&p, span);
        return TL_OK;
    }
    const int64_t count = selection->axes[axis].count, half = count / 2;
    tl_selection part;
    tl_selection_copy(&part, selection);
    tl_selection_narrow(&part, axis, 0, half);
    TL_TRY(read_pieces(r, &part, err));
    TL_TRY(tl_work_check(err));
    tl_selection_narrow(&part, axis, half, count - half);
    return read_pieces(r, &part, err);
}

/* A selection cut along its outermost axis. Each part has a reader of its own. */
typedef struct parting {
    const reader *reader;
    const tl_selection *selection;
    int axis;
    int64_t step;
} parting;

static tl_code read_part(void *arg, int64_t index, tl_error *err)
{
    const parting *p = arg;
    reader r = *p->reader;
    tl_selection part;
    tl_selection_copy(&part, p->selection);
    if (p->axis >= 0)
        tl_selection_narrow(&part, p->axis, index * p->step,
                            tl_min(p->step, part.axes[p->axis].count - index * p->step));
    bool done;
    tl_code rc = try_in_place(&r, &part, &done, err);
    if (!rc && !done) rc = read_pieces(&r, &part, err);
    tl_scratch_release(&r.encoded);
    tl_scratch_release(&r.window);
    return rc;
}

static tl_code read_parts(const reader *r, const tl_selection *selection, tl_error *err)
{
    parting p = {.reader = r, .selection = selection, .axis = -1};
    const int64_t part_bytes = tl_max(TL_PART_BYTES, 8 * r->block_size);
    if (r->codec->base.bytes < 2 * part_bytes || (!r->stored.data && r->stored.object->is_remote))
        return read_part(&p, 0, err);
    const piece whole = span_of(r, selection);
    const int axis = axis_to_halve(r, &whole);
    if (axis < 0 || selection->axes[axis].points) return read_part(&p, 0, err);
    const int64_t count = selection->axes[axis].count;
    p.axis = axis;
    p.step = tl_ceil_div(count, tl_max(whole.size / part_bytes, 1));
    return tl_parallel_for(tl_ceil_div(count, p.step), 2 * tl_max(r->block_size, TL_WINDOW_BYTES),
                           read_part, &p, err);
}

/* Reads the table of blocks. Leaves `r->blocks` NULL if the chunk cannot be taken apart. */
static tl_code open_blocks(reader *r, const tl_block_ops *blocks, tl_scratch *space, tl_error *err)
{
    const int64_t head = tl_min(r->stored.size, TL_KIB);
    if (head < TL_BLOCK_HEADER) return TL_OK;
    TL_TRY(tl_stored_get(r->stored, 0, head, space, &r->table, err));
    if (!blocks->inspect(r->table, r->stored.size, r->codec->base.bytes, &r->block_size,
                         &r->table_size))
        return TL_OK;
    TL_TRY(tl_chunk_check(r->block_size, err));
    r->blocks = blocks;
    return r->table_size > head ? tl_stored_get(r->stored, 0, r->table_size, space, &r->table, err)
                                : TL_OK;
}

/* A transposing copy needs whole cache lines of both sides, which thin pieces would not give it. */
static bool runs_across(const tl_dense *codec, const tl_selection *s)
{
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++)
        if (!axis->points && axis->dims && axis->count > 1 &&
            tl_abs(axis->stride) == codec->op.size)
            return codec->strides[tl_axis_dim(axis)] * 64 > TL_WINDOW_BYTES * codec->op.size;
    return false;
}

tl_code tl_dense_read_partly(const tl_dense *codec, tl_stored stored, const tl_selection *selection,
                             char *buffer, bool *done, tl_error *err)
{
    reader r = {.codec = codec, .stored = stored, .buffer = buffer};
    const tl_pipeline *pipeline = &codec->pipeline;
    const int64_t bytes = codec->base.bytes;
    *done = pipeline->count == 0;
    if (*done && (stored.data || stored.object->ops->visit))
        return tl_dense_read_in_place(codec, codec->strides, stored, selection, buffer, err);
    const bool most = tl_selection_count(selection) > bytes / codec->op.size / 2;
    if (most && bytes <= LARGEST_SPAN && runs_across(codec, selection)) {
        return *done ? try_in_place(&r, selection, done, err) : TL_OK;
    }
    /* A checksum covers the whole chunk, so a pipeline that has one never gets here. */
    const bool is_remote = !stored.data && stored.object->is_remote;
    const tl_block_ops *blocks =
        pipeline->count == 1 && !is_remote ? pipeline->stages[0].ops->blocks : NULL;
    tl_scratch table = {0};
    tl_code rc = blocks && bytes > TL_WINDOW_BYTES ? open_blocks(&r, blocks, &table, err) : TL_OK;
    *done |= r.blocks != NULL;
    if (!rc && *done) rc = read_parts(&r, selection, err);
    tl_scratch_release(&table);
    return rc;
}
