/* Reads, lists and writes single chunks of shards as the values of a store. */
#include "codec/shard/store.h"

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

static tl_code rewrite(const lookup *l, tl_bytes value, tl_sink *sink, tl_generation *result,
                       tl_error *err)
{
    /* Where a deletion could undo another writer's update, a shard stays when it is empty. */
    const tl_shard_writer writer = {
        .old = &l->file,
        .sink = sink,
        .keeps_empty = !value.data && tl_kv_erase_may_race(base_of(l), l->address.shard)};
    TL_TRY(l->store->ops->rewrite(writer, l->address.id, value, err));
    TL_TRY(tl_sink_flush(sink, err));
    return sink->writer->ops->commit(sink->writer, !tl_sink_size(sink),
                                     tl_generation_in(l->file.stored.object), result, err);
}

/* Sets `options->exclusive` if, and only if, another writer changed the shard meanwhile. */
static tl_code try_change(lookup *l, tl_bytes value, const tl_generation *if_equal,
                          tl_write_options *options, tl_generation *result, tl_error *err)
{
    tl_sink sink = {0};
    tl_code rc = tl_kv_begin_write(base_of(l), l->address.shard, *options, &sink.writer, err);
    if (!rc) rc = look_up(l, err);
    options->exclusive = false;
    const tl_object *holder = !rc && l->chunk.size >= 0 ? l->file.stored.object : NULL;
    if (!rc && (!if_equal || tl_generation_equal(if_equal, tl_generation_in(holder)))) {
        if (value.data || holder) {
            rc = rewrite(l, value, &sink, result, err);
            options->exclusive = !result->length;
        }
        if (!rc && !value.data && !options->exclusive) *result = tl_no_value;
    }
    tl_scratch_release(&sink.buffer);
    if (sink.writer) sink.writer->ops->destroy(sink.writer);
    return close_shard(l, "writing", rc, err);
}

static tl_code publish(tl_held_writer *writer, bool erase, const tl_generation *if_equal,
                       tl_generation *result, tl_error *err)
{
    lookup l = {.store = (tl_shard_store *)writer->kv};
    TL_TRY(l.store->ops->parse_key(l.store->layout, writer->key, &l.address, err));
    TL_TRY(tl_kv_check_conditions(base_of(&l), l.address.shard, err));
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
    tl_write_options options = writer->options;
    for (bool again = !rc; again; again = !rc && options.exclusive)
        rc = try_change(&l, value, if_equal, &options, result, err);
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
