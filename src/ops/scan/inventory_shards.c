/* Takes shards of both kinds apart into their chunks. */
#include <inttypes.h>
#include <stdlib.h>

#include "codec/shard/shard.h"
#include "formats/precomputed/precomputed.h"
#include "ops/scan/inventory.h"

/* Neighbouring chunks are fetched together, up to this size. */
#define RUN_BYTES TL_MIB

typedef struct contents {
    const tl_inventory *inventory;
    const tl_stored_chunk *whole;
    const tl_volume *volume; /* For a hashed shard. Otherwise an id is a position in the index. */
    tl_builder values;       /* Each is a tl_shard_value. */
    tl_builder runs;         /* The int64_t number of the first value of each, and their count. */
} contents;

bool tl_is_shard(const tl_codec *codec)
{
    return codec->ops && codec->ops->read == tl_shard_read;
}

/* False if the chunk lies outside the array. */
static bool locate(const contents *c, uint64_t id, tl_stored_chunk *out)
{
    int64_t cell[TL_MAX_RANK] = {0};
    tl_box *box = &out->box;
    *out = *c->whole;
    if (c->volume) {
        tl_morton_cell(c->volume->cells, id, cell);
        out->codec = tl_volume_codec(c->volume, cell);
        out->gzipped_limit = c->volume->sharding.gzip_data ? c->volume->limit : 0;
        for (int d = 0; d < box->rank; d++)
            box->origin[d] = c->inventory->description->schema.domain[d].lower +
                             cell[d] * c->volume->codecs[0]->shape[d];
    } else {
        const tl_shard *shard = (const tl_shard *)c->whole->codec;
        out->codec = shard->base.inner;
        for (int d = box->rank; d-- > 0; id /= (uint64_t)shard->cells[d])
            box->origin[d] += (int64_t)id % shard->cells[d] * out->codec->shape[d];
    }
    memcpy(box->shape, out->codec->shape, sizeof box->shape);
    return tl_inventory_clip(c->inventory, box);
}

static tl_code visit_run(void *arg, int64_t index, tl_error *err)
{
    const contents *c = arg;
    const int64_t *run = (const int64_t *)(const void *)c->runs.data + index;
    const tl_shard_value *values = (const void *)c->values.data;
    const tl_stored whole = c->whole->stored;
    const int64_t low = values[run[0]].offset;
    int64_t high = low;
    for (int64_t i = run[0]; i < run[1]; i++)
        high = tl_max(high, values[i].offset + values[i].size);
    tl_scratch space = {0};
    const char *data = NULL;
    /* If this fails, each chunk tries for itself, and so has a failure of its own. */
    if (c->inventory->wants_bytes && (whole.data || run[1] - run[0] > 1) &&
        tl_stored_get(whole, low, high - low, &space, &data, err))
        data = NULL;
    tl_code rc = TL_OK;
    for (const tl_shard_value *v = values + run[0]; !rc && v < values + run[1]; v++) {
        tl_stored_chunk chunk;
        if (!locate(c, v->id, &chunk)) continue;
        chunk.stored = (tl_stored){whole.object, whole.offset + v->offset, v->size,
                                   data ? data + (v->offset - low) : NULL};
        rc = tl_inventory_unpack(c->inventory, &chunk, err);
    }
    tl_scratch_release(&space);
    return rc;
}

static int compare_offsets(const void *a, const void *b)
{
    const int64_t x = ((const tl_shard_value *)a)->offset, y = ((const tl_shard_value *)b)->offset;
    return (x > y) - (x < y);
}

static tl_code visit_values(contents *c, tl_error *err)
{
    const tl_codec *leaf = c->inventory->description->codec->leaf;
    tl_shard_value *values = (void *)c->values.data;
    const int64_t count = (int64_t)(c->values.length / sizeof *values);
    if (c->values.failed) return tl_no_memory(err);
    if (!count) return TL_OK;
    qsort(values, (size_t)count, sizeof *values, compare_offsets);
    const int64_t most = tl_max(RUN_BYTES / leaf->bytes, 1);
    for (int64_t i = 0, first = 0; i <= count; i++) {
        if (i && i < count && i - first < most &&
            values[i].offset + values[i].size - values[first].offset <= RUN_BYTES)
            continue;
        first = i;
        tl_builder_add(&c->runs, &first, sizeof first);
    }
    if (c->runs.failed) return tl_no_memory(err);
    const int64_t cost = RUN_BYTES + 2 * tl_min(leaf->working_set, TL_MAX_SCRATCH);
    return tl_parallel_for((int64_t)(c->runs.length / sizeof(int64_t)) - 1,
                           c->inventory->wants_bytes ? cost : TL_ALONE, visit_run, c, err);
}

static tl_code read_index(contents *c, tl_error *err)
{
    const tl_shard *shard = (const tl_shard *)c->whole->codec;
    tl_shard_index *index;
    TL_TRY(tl_shard_index_load(shard, c->whole->options, c->whole->stored, &index, err));
    tl_code rc = TL_OK;
    for (int64_t i = 0; !rc && i < shard->entry_count; i++) {
        const tl_shard_entry entry = index->entries[i];
        const tl_shard_value value = {(uint64_t)i, (int64_t)entry.offset, (int64_t)entry.size};
        tl_stored_chunk absent;
        if (!tl_entry_is_absent(entry))
            tl_builder_add(&c->values, &value, sizeof value);
        else if (c->inventory->wants_all && locate(c, value.id, &absent))
            rc = tl_inventory_settle_absent(c->inventory, &absent, err);
    }
    tl_shard_index_release(index);
    return rc;
}

/* A reader looks for a chunk only where its id says, so any other is lost. */
static bool belongs(const contents *c, int64_t minishard, uint64_t id)
{
    const tl_volume *volume = c->volume;
    const uint64_t bucket = tl_sharding_bucket(&volume->sharding, id);
    int64_t cell[TL_SPACE];
    tl_morton_cell(volume->cells, id, cell);
    for (int d = 0; d < TL_SPACE; d++)
        if (cell[d] >= volume->cells[d]) return false;
    const char *name = c->whole->options->key + strlen(c->inventory->description->prefix);
    return tl_morton_code(volume->cells, cell) == id &&
           tl_minishard_of(&volume->sharding, bucket) == minishard &&
           tl_streq(
               name,
               tl_shard_name_of(&volume->sharding, tl_shard_of(&volume->sharding, bucket)).text);
}

static tl_code read_minishard(contents *c, const tl_shard_file *file, int64_t index, tl_error *err)
{
    tl_minishard *minishard;
    TL_TRY(tl_work_check(err));
    TL_TRY(tl_minishard_load(file, index, &minishard, err));
    tl_code rc = TL_OK;
    for (int64_t i = 0; minishard && i < minishard->count; i++) {
        const tl_shard_value *value = &minishard->values[i];
        if (belongs(c, index, value->id))
            tl_builder_add(&c->values, value, sizeof *value);
        else if (c->inventory->wants_bytes)
            rc = tl_fail(err, TL_DATA_LOSS,
                         "Minishard %" PRId64 " lists chunk %" PRIu64 ", which cannot lie there",
                         index, value->id);
    }
    tl_minishard_release(minishard);
    return rc;
}

static tl_code read_minishards(contents *c, tl_error *err)
{
    const tl_shard_file file = {&c->volume->sharding, c->whole->options, c->whole->stored.object};
    tl_scratch space = {0};
    const uint64_t *table;
    tl_code rc = tl_shard_table_load(&file, &space, &table, err);
    const int64_t count = rc ? 0 : tl_minishard_count(file.sharding);
    rc = tl_inventory_settle(c->inventory, c->whole, rc, err);
    for (int64_t i = 0; !rc && i < count; i++)
        if (table[2 * i] != table[2 * i + 1])
            rc = tl_inventory_settle(c->inventory, c->whole, read_minishard(c, &file, i, err), err);
    tl_scratch_release(&space);
    return rc;
}

/* A chunk without a codec is a hashed shard. */
tl_code tl_inventory_unpack(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                            tl_error *err)
{
    if (chunk->codec && !tl_is_shard(chunk->codec))
        return tl_inventory_settle(inventory, chunk, inventory->chunk(inventory->arg, chunk, err),
                                   err);
    contents c = {inventory, chunk, chunk->codec ? NULL : tl_hashed_volume(inventory->description)};
    tl_code rc = c.volume ? read_minishards(&c, err)
                          : tl_inventory_settle(inventory, chunk, read_index(&c, err), err);
    if (!rc) rc = visit_values(&c, err);
    free(c.values.data);
    free(c.runs.data);
    return rc;
}
