/* Writes one of Neuroglancer's shards as a stream: each minishard's values by rising id, then its
 * index. Values that stay are copied without being decoded, so a shard need never fit in memory. */
#include "codec/gzipped.h"
#include "formats/precomputed/hashed_shard.h"

static int64_t table_size(const tl_shard_writer *w)
{
    return tl_shard_table_size(w->old->sharding);
}

static tl_shard_value *values_of(const tl_shard_writer *w)
{
    return (tl_shard_value *)(void *)w->values.data;
}

static tl_code open_minishard(tl_shard_writer *w, int64_t minishard, tl_error *err)
{
    tl_minishard_release(w->old_values);
    w->old_values = NULL;
    w->minishard = minishard;
    w->next_old = w->count = 0;
    const bool has_old = w->old_table && minishard < tl_minishard_count(w->old->sharding) &&
                         w->old_table[2 * minishard] != w->old_table[2 * minishard + 1];
    return has_old ? tl_minishard_load(w->old, minishard, &w->old_values, err) : TL_OK;
}

tl_code tl_shard_writer_begin(tl_shard_writer *w, const tl_shard_file *old, tl_sink *sink,
                              tl_error *err)
{
    *w = (tl_shard_writer){.old = old, .sink = sink};
    TL_TRY(tl_limit_check(TL_LIMIT_SHARD_INDEX_BYTES, table_size(w),
                          "The table that \"minishard_bits\" asks for", err));
    if (old->object) TL_TRY(tl_shard_table_load(old, &w->old_table_space, &w->old_table, err));
    TL_TRY(tl_scratch_reserve(&w->table, table_size(w), 0, err));
    memset(w->table.data, 0, (size_t)table_size(w));
    return open_minishard(w, 0, err);
}

static tl_code flush_run(tl_shard_writer *w, tl_error *err)
{
    const tl_stored run = w->run;
    w->run = (tl_stored){0};
    return tl_sink_append_stored(w->sink, run, err);
}

/* Records a value whose bytes come next. The first makes room for the table. */
static tl_code note(tl_shard_writer *w, uint64_t id, int64_t size, tl_error *err)
{
    if (!tl_sink_size(w->sink)) TL_TRY(tl_sink_append(w->sink, w->table.data, table_size(w), err));
    const int64_t entry = sizeof(tl_shard_value), used = w->count * entry;
    if (used + entry > w->values.capacity)
        TL_TRY(tl_scratch_reserve(&w->values, 2 * used + entry, used, err));
    values_of(w)[w->count++] = (tl_shard_value){id, tl_sink_size(w->sink) + w->run.size, size};
    return TL_OK;
}

/* Carries over the old values up to `id`, without that one itself; or all if it is NULL. */
static tl_code carry_over(tl_shard_writer *w, const uint64_t *id, tl_error *err)
{
    for (; w->old_values && w->next_old < w->old_values->count; w->next_old++) {
        const tl_shard_value old = w->old_values->values[w->next_old];
        if (id && old.id > *id) break;
        if (id && old.id == *id) continue;
        if (old.offset != w->run.offset + w->run.size) {
            TL_TRY(flush_run(w, err));
            w->run = (tl_stored){w->old->object, old.offset, 0, NULL};
        }
        TL_TRY(note(w, old.id, old.size, err));
        w->run.size += old.size;
    }
    return flush_run(w, err);
}

static tl_code write_index(tl_shard_writer *w, tl_scratch *space, tl_error *err)
{
    const int64_t count = w->count, size = 3 * count * (int64_t)sizeof(uint64_t);
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    uint64_t *rows = (uint64_t *)(void *)space->data;
    tl_shard_value before = {.id = 0, .offset = table_size(w), .size = 0};
    for (int64_t i = 0; i < count; before = values_of(w)[i++]) {
        const tl_shard_value value = values_of(w)[i];
        rows[i] = value.id - before.id;
        rows[count + i] = (uint64_t)(value.offset - before.offset - before.size);
        rows[2 * count + i] = (uint64_t)value.size;
    }
    int64_t *ends = (int64_t *)(void *)w->table.data + 2 * w->minishard;
    ends[0] = tl_sink_size(w->sink) - table_size(w);
    TL_TRY(w->old->sharding->gzip_index
               ? tl_sink_append_gzipped(w->sink, (tl_bytes){space->data, size}, err)
               : tl_sink_append(w->sink, space->data, size, err));
    ends[1] = tl_sink_size(w->sink) - table_size(w);
    return TL_OK;
}

static tl_code advance(tl_shard_writer *w, int64_t minishard, tl_error *err)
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

tl_code tl_shard_writer_put(tl_shard_writer *w, uint64_t id, tl_bytes value, tl_error *err)
{
    const tl_sharding *sharding = w->old->sharding;
    TL_TRY(advance(w, tl_minishard_of(sharding, tl_sharding_bucket(sharding, id)), err));
    TL_TRY(carry_over(w, &id, err));
    if (!value.data) return TL_OK;
    TL_TRY(note(w, id, value.size, err));
    return tl_sink_append(w->sink, value.data, value.size, err);
}

tl_code tl_shard_writer_finish(tl_shard_writer *w, tl_code code, tl_error *err)
{
    if (!code) code = advance(w, tl_minishard_count(w->old->sharding), err);
    if (!code && tl_sink_size(w->sink))
        code = tl_sink_patch(w->sink, 0, w->table.data, table_size(w), err);
    tl_minishard_release(w->old_values);
    tl_scratch_release(&w->values);
    tl_scratch_release(&w->table);
    tl_scratch_release(&w->old_table_space);
    return code;
}
