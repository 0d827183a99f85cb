/* Reads, lists and writes single chunks of shards as the values of a store. */
#include "codec/shard/store.h"
#include "kv/update.h"

#include <stdlib.h>

/* One generation of the shard that holds a chunk. */
typedef struct lookup {
    tl_shard_store *store;
    tl_chunk_address address;
    tl_chunk_options options;
    tl_shard_file file;
    tl_inner_chunk chunk;
} lookup;

static const tl_kvstore *base_of(const lookup *l)
{
    return l->store->base.bases[0];
}

/* Whatever the outcome, call close_shard afterwards. */
static tl_code open_shard(lookup *l, tl_error *err)
{
    l->options = (tl_chunk_options){.key = l->address.shard, .index_cache = &l->store->index_cache};
    l->file = (tl_shard_file){.layout = l->store->layout, .options = &l->options};
    tl_stored *stored = &l->file.stored;
    TL_TRY(tl_kv_open(base_of(l), l->address.shard, l->store->index, &stored->object, err));
    if (stored->object) stored->size = stored->object->size;
    return TL_OK;
}

/* Where the base is the only shard, the name of a key already says which file it is in. */
static tl_code close_shard(lookup *l, const char *doing, tl_code code, tl_error *err)
{
    tl_object_release(l->file.stored.object);
    l->file.stored.object = NULL;
    return *l->address.shard ? tl_kv_wrap(base_of(l), l->address.shard, doing, code, err) : code;
}

static tl_code look_up(lookup *l, tl_error *err)
{
    TL_TRY(open_shard(l, err));
    return l->store->ops->find(&l->file, l->address.id, &l->chunk, err);
}

static tl_code decode_value(const lookup *l, tl_object **out, tl_error *err)
{
    tl_scratch space = {0};
    tl_stored value = tl_inner_stored(l->file.stored, l->chunk);
    tl_code rc = tl_stored_decompress(&value, l->store->pipeline->stages[0].ops, INT64_MAX,
                                      TL_LIMIT_INFLATED_BYTES, &space, err);
    char *data = rc ? NULL : malloc((size_t)value.size + 1);
    if (data)
        rc = tl_object_decoded(value.object, memcpy(data, value.data, (size_t)value.size),
                               value.size, out, err);
    else if (!rc)
        rc = tl_no_memory(err);
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_shard_store_open(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                            tl_error *err)
{
    lookup l = {.store = (tl_shard_store *)kv};
    TL_TRY(l.store->ops->parse_key(l.store->layout, key, &l.address, err));
    tl_code rc = look_up(&l, err);
    if (!rc && l.chunk.size >= 0)
        rc = l.store->pipeline
                 ? decode_value(&l, out, err)
                 : tl_object_slice(l.file.stored.object, l.chunk.offset, l.chunk.size, out, err);
    return close_shard(&l, "reading", rc, err);
}

typedef struct listing {
    tl_shard_store *store;
    const char *prefix;
    const tl_lister *lister;
} listing;

static tl_code list_chunk(void *arg, tl_inner_chunk chunk, tl_error *err)
{
    const listing *all = arg;
    char key[TL_MAX_INNER_KEY];
    if (chunk.size < 0) return TL_OK;
    all->store->ops->spell_key(all->store->layout, chunk.id, key);
    if (!tl_starts_with(key, all->prefix)) return TL_OK;
    return tl_lister_report(all->lister, key, all->store->pipeline ? -1 : chunk.size, err);
}

static tl_code list_shard(void *arg, const char *key, tl_error *err)
{
    lookup l = {.store = ((listing *)arg)->store};
    const tl_shard_store_ops *ops = l.store->ops;
    if (ops->is_shard && !ops->is_shard(l.store->layout, key)) return TL_OK;
    stpcpy(l.address.shard, key);
    tl_code rc = open_shard(&l, err);
    if (!rc && l.file.stored.object)
        rc = ops->list(&l.file, &(tl_inner_lister){.found = list_chunk, .arg = arg}, err);
    return close_shard(&l, "listing", rc, err);
}

tl_code tl_shard_store_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    listing all = {.store = (tl_shard_store *)kv, .prefix = prefix, .lister = lister};
    if (!all.store->ops->is_shard)
        return tl_kv_wrap(kv->bases[0], "", "reading", list_shard(&all, "", err), err);
    return tl_kv_list(kv->bases[0], "",
                      &(tl_lister){.found = list_shard, .arg = &all, .shallow = true}, err);
}

static tl_code rewrite(const lookup *l, tl_bytes value, tl_sink *sink, tl_update *update,
                       tl_error *err)
{
    TL_TRY(tl_update_writer(update, &sink->writer, err));
    /* Where a deletion could undo another writer's update, a shard stays when it is empty. */
    const tl_shard_writer writer = {
        .old = &l->file,
        .sink = sink,
        .keeps_empty = !value.data && tl_kv_erase_may_race(base_of(l), l->address.shard)};
    TL_TRY(l->store->ops->rewrite(writer, l->address.id, value, err));
    TL_TRY(tl_sink_flush(sink, err));
    return tl_update_commit(update, !tl_sink_size(sink), tl_generation_in(l->file.stored.object),
                            err);
}

typedef struct change {
    lookup *lookup;
    tl_bytes value; /* Without data, a deletion. */
    const tl_generation *if_equal;
    tl_generation condition; /* Of the shard's write. */
} change;

static tl_code try_change(void *arg, tl_update *update, tl_error *err)
{
    change *c = arg;
    lookup *l = c->lookup;
    tl_sink sink = {0};
    tl_code rc = look_up(l, err);
    c->condition = *tl_generation_in(l->file.stored.object);
    const tl_object *holder = !rc && l->chunk.size >= 0 ? l->file.stored.object : NULL;
    if (!rc && (!c->if_equal || tl_generation_equal(c->if_equal, tl_generation_in(holder)))) {
        const bool is_needed = c->value.data || holder;
        if (is_needed) rc = rewrite(l, c->value, &sink, update, err);
        if (!c->value.data && (!is_needed || update->result.length)) update->result = tl_no_value;
    }
    tl_scratch_release(&sink.buffer);
    return close_shard(l, "writing", rc, err);
}

static tl_code publish(tl_held_writer *writer, bool erase, const tl_generation *if_equal,
                       tl_generation *result, tl_error *err)
{
    lookup l = {.store = (tl_shard_store *)writer->kv};
    TL_TRY(l.store->ops->parse_key(l.store->layout, writer->key, &l.address, err));
    tl_bytes value = {0};
    if (!erase)
        value =
            (tl_bytes){writer->value.data ? writer->value.data : "", (int64_t)writer->value.length};
    tl_sink encoded = {0};
    tl_code rc = TL_OK;
    if (!erase && l.store->pipeline) {
        rc = tl_sink_encode(&encoded, l.store->pipeline, value, err);
        value = (tl_bytes){encoded.buffer.data, encoded.buffered};
    }
    tl_update update = {.store = base_of(&l),
                        .key = l.address.shard,
                        .options = writer->options,
                        .needs_conditions = true};
    change c = {.lookup = &l, .value = value, .if_equal = if_equal};
    update.options.may_stream = true;
    update.options.condition = &c.condition;
    if (!rc) rc = tl_kv_update(&update, try_change, &c, err);
    if (!rc) *result = update.result;
    tl_scratch_release(&encoded.buffer);
    return rc;
}

tl_code tl_shard_store_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                   tl_writer **out, tl_error *err)
{
    return tl_held_writer_create(kv, key, options, publish, out, err);
}

void tl_shard_store_destroy(tl_kv *kv)
{
    tl_lru_drop(&((tl_shard_store *)kv)->index_cache, NULL, NULL);
}
