/* Takes a scanned object apart into its innermost chunks. */
#include <stdlib.h>

#include "array/scan/scan.h"

/* Neighbouring chunks are fetched together, up to this size. */
#define RUN_BYTES TL_MIB

bool tl_scan_clip(const tl_scan *scan, tl_box *box)
{
    bool is_inside = true;
    for (int d = 0; d < box->rank; d++) {
        const int64_t upper = scan->description->schema.domain[d].upper;
        box->shape[d] = tl_max(tl_min(box->shape[d], upper - box->origin[d]), 0);
        is_inside &= box->shape[d] > 0;
    }
    if (scan->within) return is_inside && tl_box_intersects(box, scan->within);
    /* An object beyond the bounds takes room, but holds no chunk of the array. */
    return is_inside || scan->depth < TL_SCAN_CHUNKS;
}

tl_code tl_scan_settle(const tl_scan *scan, const tl_scanned *found, tl_code code, tl_error *err)
{
    if (!code || !scan->failed) return code;
    err->code = code;
    return scan->failed(scan->arg, found, err);
}

typedef struct shard {
    const tl_scan *scan;
    const tl_scanned *whole;
    tl_builder chunks; /* Each is a tl_inner_chunk that is stored. */
    tl_builder runs;   /* The int64_t number of the first chunk of each, and then their count. */
} shard;

/* False if the scan passes over the chunk. */
static bool locate(const shard *s, uint64_t id, tl_scanned *out)
{
    const tl_codec *codec = s->whole->codec;
    *out = *s->whole;
    out->codec = codec->ops->locate_inner(codec, id, out->box.origin);
    memcpy(out->box.shape, out->codec->shape, sizeof out->box.shape);
    return tl_scan_clip(s->scan, &out->box);
}

static tl_code note_chunk(void *arg, tl_inner_chunk chunk, tl_error *err)
{
    shard *s = arg;
    tl_scanned absent;
    if (chunk.size >= 0)
        tl_builder_add(&s->chunks, &chunk, sizeof chunk);
    else if (s->scan->absent && locate(s, chunk.id, &absent))
        return tl_scan_settle(s->scan, &absent, s->scan->absent(s->scan->arg, &absent, err), err);
    return TL_OK;
}

static tl_code note_damage(void *arg, tl_error *err)
{
    const shard *s = arg;
    return tl_scan_settle(s->scan, s->whole, err->code, err);
}

static tl_code visit_run(void *arg, int64_t index, tl_error *err)
{
    const shard *s = arg;
    const int64_t *run = (const int64_t *)(const void *)s->runs.data + index;
    const tl_inner_chunk *chunks = (const void *)s->chunks.data;
    const tl_stored whole = s->whole->stored;
    const int64_t low = chunks[run[0]].offset;
    int64_t high = low;
    for (int64_t i = run[0]; i < run[1]; i++)
        high = tl_max(high, chunks[i].offset + chunks[i].size);
    tl_scratch space = {0};
    const char *data = NULL;
    /* If this fails, each chunk tries for itself, and so has a failure of its own. */
    if (s->scan->depth == TL_SCAN_BYTES && (whole.data || run[1] - run[0] > 1) &&
        tl_stored_get(whole, low, high - low, &space, &data, err))
        data = NULL;
    tl_code rc = TL_OK;
    for (const tl_inner_chunk *c = chunks + run[0]; !rc && c < chunks + run[1]; c++) {
        tl_scanned found;
        if (!locate(s, c->id, &found)) continue;
        found.stored = (tl_stored){.object = whole.object,
                                   .offset = whole.offset + c->offset,
                                   .size = c->size,
                                   .data = data ? data + (c->offset - low) : NULL};
        rc = tl_scan_chunks(s->scan, &found, err);
    }
    tl_scratch_release(&space);
    return rc;
}

static int compare_offsets(const void *a, const void *b)
{
    const int64_t x = ((const tl_inner_chunk *)a)->offset, y = ((const tl_inner_chunk *)b)->offset;
    return (x > y) - (x < y);
}

static tl_code visit_runs(shard *s, tl_error *err)
{
    const tl_codec *leaf = s->whole->codec->leaf;
    tl_inner_chunk *chunks = (void *)s->chunks.data;
    const int64_t count = (int64_t)(s->chunks.length / sizeof *chunks);
    if (s->chunks.failed) return tl_no_memory(err);
    if (!count) return TL_OK;
    qsort(chunks, (size_t)count, sizeof *chunks, compare_offsets);
    const int64_t most = tl_max(RUN_BYTES / leaf->bytes, 1);
    for (int64_t i = 0, first = 0; i <= count; i++) {
        if (i && i < count && i - first < most &&
            chunks[i].offset + chunks[i].size - chunks[first].offset <= RUN_BYTES)
            continue;
        first = i;
        tl_builder_add(&s->runs, &first, sizeof first);
    }
    if (s->runs.failed) return tl_no_memory(err);
    const int64_t cost = s->scan->depth == TL_SCAN_BYTES && !s->scan->is_serial
                             ? RUN_BYTES + 2 * tl_min(leaf->working_set, TL_MAX_SCRATCH)
                             : TL_ALONE;
    return tl_parallel_for((int64_t)(s->runs.length / sizeof(int64_t)) - 1, cost, visit_run, s,
                           err);
}

tl_code tl_scan_chunks(const tl_scan *scan, const tl_scanned *found, tl_error *err)
{
    const tl_codec *codec = found->codec;
    if (!tl_is_shard(codec))
        return tl_scan_settle(scan, found, scan->chunk(scan->arg, found, err), err);
    shard s = {.scan = scan, .whole = found};
    const tl_inner_lister lister = {.found = note_chunk,
                                    .damaged = note_damage,
                                    .checks_ids = scan->depth == TL_SCAN_BYTES,
                                    .arg = &s};
    tl_code rc = codec->ops->list_inner(codec, &found->options, found->stored, &lister, err);
    rc = tl_scan_settle(scan, found, rc, err);
    if (!rc) rc = visit_runs(&s, err);
    free(s.chunks.data);
    free(s.runs.data);
    return rc;
}
