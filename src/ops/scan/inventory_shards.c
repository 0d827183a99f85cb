/* Takes shards of both kinds apart into their chunks. */
#include <stdlib.h>

#include "ops/scan/inventory.h"

/* Neighbouring chunks are fetched together, up to this size. */
#define RUN_BYTES TL_MIB

typedef struct contents {
    const tl_inventory *inventory;
    const tl_stored_chunk *whole;
    const tl_codec *shard;
    tl_builder values; /* Each is a tl_inner_chunk. */
    tl_builder runs;   /* The int64_t number of the first value of each, and their count. */
} contents;

bool tl_is_shard(const tl_codec *codec)
{
    return codec->ops->list_inner;
}

/* False if the chunk lies outside the array. */
static bool locate(const contents *c, uint64_t id, tl_stored_chunk *out)
{
    tl_box *box = &out->box;
    *out = *c->whole;
    out->codec = c->shard->ops->locate_inner(c->shard, id, box->origin);
    memcpy(box->shape, out->codec->shape, sizeof box->shape);
    return tl_inventory_clip(c->inventory, box);
}

static tl_code visit_run(void *arg, int64_t index, tl_error *err)
{
    const contents *c = arg;
    const int64_t *run = (const int64_t *)(const void *)c->runs.data + index;
    const tl_inner_chunk *values = (const void *)c->values.data;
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
    for (const tl_inner_chunk *v = values + run[0]; !rc && v < values + run[1]; v++) {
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
    const int64_t x = ((const tl_inner_chunk *)a)->offset, y = ((const tl_inner_chunk *)b)->offset;
    return (x > y) - (x < y);
}

static tl_code visit_values(contents *c, tl_error *err)
{
    const tl_codec *leaf = c->inventory->description->codec->leaf;
    tl_inner_chunk *values = (void *)c->values.data;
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

static tl_code note_chunk(void *arg, tl_inner_chunk chunk, tl_error *err)
{
    contents *c = arg;
    tl_stored_chunk absent;
    if (chunk.size >= 0)
        tl_builder_add(&c->values, &chunk, sizeof chunk);
    else if (c->inventory->wants_all && locate(c, chunk.id, &absent))
        return tl_inventory_settle_absent(c->inventory, &absent, err);
    return TL_OK;
}

static tl_code note_damage(void *arg, tl_error *err)
{
    const contents *c = arg;
    return tl_inventory_settle(c->inventory, c->whole, err->code, err);
}

/* A chunk without a codec is a hashed shard. */
tl_code tl_inventory_unpack(const tl_inventory *inventory, const tl_stored_chunk *chunk,
                            tl_error *err)
{
    if (chunk->codec && !tl_is_shard(chunk->codec))
        return tl_inventory_settle(inventory, chunk, inventory->chunk(inventory->arg, chunk, err),
                                   err);
    contents c = {inventory, chunk, chunk->codec ? chunk->codec : inventory->description->codec};
    const tl_inner_lister lister = {.found = note_chunk,
                                    .damaged = note_damage,
                                    .checks_ids = inventory->wants_bytes,
                                    .arg = &c};
    tl_code rc = c.shard->ops->list_inner(c.shard, chunk->options, chunk->stored, &lister, err);
    rc = tl_inventory_settle(inventory, chunk, rc, err);
    if (!rc) rc = visit_values(&c, err);
    free(c.values.data);
    free(c.runs.data);
    return rc;
}
