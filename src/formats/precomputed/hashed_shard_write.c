/* Writes one of Neuroglancer's shards as a stream: each minishard's values by rising id, then its
 * index. Values that stay are copied without being decoded, so a shard need never fit in memory. */
#include "formats/precomputed/hashed_shard.h"

static int64_t table_size(const tl_hashed_writer *w)
{
    return tl_shard_table_size(w->sharding);
}

static tl_inner_chunk *values_of(const tl_hashed_writer *w)
{
    return (tl_inner_chunk *)(void *)w->values.data;
}

static tl_code open_minishard(tl_hashed_writer *w, int64_t minishard, tl_error *err)
{
    tl_index_release(w->old_values);
    w->old_values = NULL;
    w->minishard = minishard;
    w->next_old = w->count = 0;
    const bool has_old = w->old_table && minishard < tl_minishard_count(w->sharding) &&
                         w->old_table[2 * minishard] != w->old_table[2 * minishard + 1];
    return has_old ? tl_minishard_load(w->base.old, minishard, &w->old_values, err) : TL_OK;
}

/* Makes room for the table, before the first value. */
static tl_code start_shard(tl_hashed_writer *w, tl_error *err)
{
    if (tl_sink_size(w->base.sink)) return TL_OK;
    tl_writer_hold(w->base.sink->writer, table_size(w));
    return tl_sink_append(w->base.sink, w->table.data, table_size(w), err);
}

/* Records a value whose bytes come next. */
static tl_code add_entry(tl_hashed_writer *w, tl_inner_chunk value, tl_error *err)
{
    TL_TRY(start_shard(w, err));
    const int64_t entry = sizeof(tl_inner_chunk), used = w->count * entry;
    if (used + entry > w->values.capacity)
        TL_TRY(tl_scratch_reserve(&w->values, 2 * used + entry, used, err));
    value.offset = tl_shard_writer_position(&w->base);
    values_of(w)[w->count++] = value;
    return TL_OK;
}

/* Carries over the old values up to `id`, without that one itself; or all if it is NULL. */
static tl_code carry_over(tl_hashed_writer *w, const uint64_t *id, tl_error *err)
{
    for (; w->old_values && w->next_old < w->old_values->count; w->next_old++) {
        const tl_inner_chunk old = w->old_values->values[w->next_old];
        if (id && old.id > *id) break;
        if (id && old.id == *id) continue;
        TL_TRY(add_entry(w, old, err));
        TL_TRY(tl_shard_writer_copy(&w->base, old, err));
    }
    return tl_shard_writer_flush(&w->base, err);
}

static tl_code write_index(tl_hashed_writer *w, tl_scratch *space, tl_error *err)
{
    const int64_t count = w->count, size = 3 * count * (int64_t)sizeof(uint64_t);
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    uint64_t *rows = (uint64_t *)(void *)space->data;
    tl_inner_chunk before = {.id = 0, .offset = table_size(w), .size = 0};
    for (int64_t i = 0; i < count; before = values_of(w)[i++]) {
        const tl_inner_chunk value = values_of(w)[i];
        rows[i] = value.id - before.id;
        rows[count + i] = (uint64_t)(value.offset - before.offset - before.size);
        rows[2 * count + i] = (uint64_t)value.size;
    }
    int64_t *ends = (int64_t *)(void *)w->table.data + 2 * w->minishard;
    ends[0] = tl_sink_size(w->base.sink) - table_size(w);
    TL_TRY(tl_sink_encode(w->base.sink, tl_shard_pipeline(w->sharding->gzip_index),
                          (tl_bytes){space->data, size}, err));
    ends[1] = tl_sink_size(w->base.sink) - table_size(w);
    return TL_OK;
}

static tl_code advance(tl_hashed_writer *w, int64_t minishard, tl_error *err)
{
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    while (!rc && w->minishard < minishard) {
        rc = carry_over(w, NULL, err);
        if (!rc && w->count) rc = write_index(w, &space, err);
        if (!rc) rc = open_minishard(w, w->minishard + 1, err);
    }
    tl_scratch_release(&space);
    return rc;
}

static tl_code put(tl_shard_writer *base, const tl_inner_chunk *chunks, int64_t count,
                   tl_bytes data, tl_error *err)
{
    tl_hashed_writer *w = (tl_hashed_writer *)base;
    for (const tl_inner_chunk *c = chunks; c < chunks + count; c++) {
        const uint64_t bucket = tl_sharding_bucket(w->sharding, c->id);
        TL_TRY(advance(w, tl_minishard_of(w->sharding, bucket), err));
        TL_TRY(carry_over(w, &c->id, err));
        if (c->size < 0) continue;
        TL_TRY(add_entry(w, *c, err));
        TL_TRY(tl_sink_append(base->sink, data.data + c->offset, c->size, err));
    }
    return TL_OK;
}

tl_code tl_hashed_writer_begin(tl_hashed_writer *w, tl_shard_writer base, tl_error *err)
{
    *w = (tl_hashed_writer){.base = base, .sharding = base.old->layout};
    w->base.put = put;
    TL_TRY(tl_limit_check(TL_LIMIT_SHARD_INDEX_BYTES, table_size(w),
                          "The table that \"minishard_bits\" asks for", err));
    if (base.old->stored.object)
        TL_TRY(tl_shard_table_load(base.old, &w->old_table_space, &w->old_table, err));
    TL_TRY(tl_scratch_reserve(&w->table, table_size(w), 0, err));
    memset(w->table.data, 0, (size_t)table_size(w));
    return open_minishard(w, 0, err);
}

tl_code tl_hashed_writer_end(tl_hashed_writer *w, tl_code code, tl_error *err)
{
    tl_shard_writer_release(&w->base);
    if (!code) code = advance(w, tl_minishard_count(w->sharding), err);
    if (!code && w->base.keeps_empty) code = start_shard(w, err);
    if (!code && tl_sink_size(w->base.sink))
        code = tl_sink_patch(w->base.sink, 0, w->table.data, table_size(w), err);
    tl_index_release(w->old_values);
    tl_scratch_release(&w->values);
    tl_scratch_release(&w->table);
    tl_scratch_release(&w->old_table_space);
    return code;
}

tl_code tl_hashed_rewrite(tl_shard_writer base, uint64_t id, tl_bytes value, tl_error *err)
{
    const tl_inner_chunk chunk = {.id = id, .size = value.data ? value.size : -1};
    tl_hashed_writer w;
    tl_code rc = tl_hashed_writer_begin(&w, base, err);
    if (!rc) rc = put(&w.base, &chunk, 1, value, err);
    return tl_hashed_writer_end(&w, rc, err);
}
