/* Neuroglancer's shards as a store. A key is a value's id, as a big-endian 64-bit number. */
#include <stdlib.h>

#include "codec/gzipped.h"
#include "formats/formats.h"
#include "formats/precomputed/hashed_shard.h"
#include "kv/adapter.h"

typedef struct shard_store {
    tl_kv base;
    tl_sharding sharding;
    tl_lru index_cache;
} shard_store;

/* One generation of the shard that holds an id. */
typedef struct lookup {
    shard_store *store;
    uint64_t id;
    int64_t minishard;
    char key[sizeof(tl_shard_name)];
    tl_chunk_options options;
    tl_shard_file file;
    tl_shard_value value; /* An offset of 0 means absent. */
} lookup;

static tl_kv_metrics metrics;

static tl_code parse(const tl_json *spec, tl_sharding *out, tl_error *err)
{
    const tl_json *json = tl_json_get(spec, "metadata");
    *out = (tl_sharding){0};
    return json ? tl_json_in("metadata", tl_sharding_from_json(json, false, out, err), err) : TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    tl_sharding sharding;
    TL_TRY(parse(spec, &sharding, err));
    const tl_json *json = tl_sharding_to_json(arena, &sharding);
    const bool usual = tl_json_equal(json, tl_sharding_to_json(arena, &(tl_sharding){0}));
    tl_json_set(arena, spec, "metadata", usual ? NULL : json);
    /* The base is a folder. */
    const char *path = tl_json_get_str(tl_json_get(spec, "base"), "path");
    if (!path || !*path || tl_ends_with(path, "/")) return TL_OK;
    tl_json *base = tl_json_edit(arena, tl_json_get(spec, "base"));
    tl_json_set_str(arena, base, "path", tl_arena_printf(arena, "%s/", path));
    tl_json_set(arena, spec, "base", base);
    return TL_OK;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    shard_store *self = (shard_store *)kv;
    self->index_cache = tl_index_cache();
    return parse(kv->spec, &self->sharding, err);
}

static void destroy(tl_kv *kv)
{
    tl_lru_drop(&((shard_store *)kv)->index_cache, NULL, NULL);
}

static void aim(lookup *l, shard_store *store, uint64_t shard)
{
    l->store = store;
    stpcpy(l->key, tl_shard_name_of(&store->sharding, shard).text);
    l->options = (tl_chunk_options){.key = l->key, .index_cache = &store->index_cache};
    l->file = (tl_shard_file){.sharding = &store->sharding, .options = &l->options, .object = NULL};
}

static tl_code aim_at_key(lookup *l, tl_kv *kv, const char *key, tl_error *err)
{
    shard_store *store = (shard_store *)kv;
    if (!tl_key_to_bytes(key, &l->id, sizeof l->id))
        return tl_invalid(err, "Invalid key: it must be a big-endian 64-bit number");
    l->id = __builtin_bswap64(l->id);
    const uint64_t bucket = tl_sharding_bucket(&store->sharding, l->id);
    l->minishard = tl_minishard_of(&store->sharding, bucket);
    aim(l, store, tl_shard_of(&store->sharding, bucket));
    return TL_OK;
}

/* Whatever the outcome, call close_shard afterwards. */
static tl_code open_shard(lookup *l, tl_error *err)
{
    const tl_access table = {.offset = 0,
                             .size = tl_min(tl_shard_table_size(l->file.sharding), 64 * TL_KIB),
                             .scattered = false};
    return tl_kv_open(l->store->base.bases[0], l->key, table, &l->file.object, err);
}

static tl_code close_shard(lookup *l, const char *doing, tl_code code, tl_error *err)
{
    tl_object_release(l->file.object);
    l->file.object = NULL;
    return tl_kv_wrap(l->store->base.bases[0], l->key, doing, code, err);
}

static tl_code look_up(lookup *l, tl_error *err)
{
    tl_minishard *index;
    TL_TRY(open_shard(l, err));
    TL_TRY(tl_minishard_load(&l->file, l->minishard, &index, err));
    const tl_shard_value *found = tl_minishard_find(index, l->id);
    l->value = found ? *found : (tl_shard_value){0};
    tl_minishard_release(index);
    return TL_OK;
}

static tl_code unpack(const lookup *l, tl_object **out, tl_error *err)
{
    tl_scratch space = {0};
    tl_stored value = {l->file.object, l->value.offset, l->value.size, NULL};
    tl_code rc = tl_gunzip(value, INT64_MAX, TL_LIMIT_INFLATED_BYTES, &space, &value, err);
    char *data = rc ? NULL : malloc((size_t)value.size + 1);
    if (data)
        rc = tl_object_decoded(l->file.object, memcpy(data, value.data, (size_t)value.size),
                               value.size, out, err);
    else if (!rc)
        rc = tl_no_memory(err);
    tl_scratch_release(&space);
    return rc;
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    lookup l;
    TL_TRY(aim_at_key(&l, kv, key, err));
    tl_code rc = look_up(&l, err);
    if (!rc && l.value.offset)
        rc = l.file.sharding->gzip_data
                 ? unpack(&l, out, err)
                 : tl_object_slice(l.file.object, l.value.offset, l.value.size, out, err);
    return close_shard(&l, "reading", rc, err);
}

typedef struct listing {
    shard_store *store;
    const char *prefix;
    const tl_lister *lister;
} listing;

static tl_code list_minishard(const listing *all, const lookup *l, int64_t minishard, tl_error *err)
{
    tl_minishard *index;
    tl_code rc = tl_minishard_load(&l->file, minishard, &index, err);
    for (int64_t i = 0; !rc && index && i < index->count; i++) {
        const uint64_t id = __builtin_bswap64(index->values[i].id);
        char key[2 * sizeof id + 1];
        tl_key_of_bytes(&id, sizeof id, key);
        const int64_t size = l->file.sharding->gzip_data ? -1 : index->values[i].size;
        if (tl_starts_with(key, all->prefix)) rc = tl_lister_report(all->lister, key, size, err);
    }
    tl_minishard_release(index);
    return rc;
}

static tl_code list_shard(void *arg, const char *name, tl_error *err)
{
    const listing *all = arg;
    const tl_sharding *sharding = &all->store->sharding;
    uint64_t shard;
    if (!tl_shard_named(sharding, name, &shard)) return TL_OK;
    lookup l;
    tl_scratch space = {0};
    const uint64_t *table = NULL;
    aim(&l, all->store, shard);
    tl_code rc = open_shard(&l, err);
    if (!rc && l.file.object) rc = tl_shard_table_load(&l.file, &space, &table, err);
    for (int64_t m = 0; !rc && table && m < tl_minishard_count(sharding); m++)
        if (table[2 * m] != table[2 * m + 1]) rc = list_minishard(all, &l, m, err);
    tl_scratch_release(&space);
    return close_shard(&l, "listing", rc, err);
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    listing all = {(shard_store *)kv, prefix, lister};
    return tl_kv_list(kv->bases[0], "",
                      &(tl_lister){.found = list_shard, .arg = &all, .shallow = true}, err);
}

static tl_code rewrite(const lookup *l, tl_bytes value, tl_sink *sink, tl_generation *result,
                       tl_error *err)
{
    tl_shard_writer writer;
    tl_code rc = tl_shard_writer_begin(&writer, &l->file, sink, err);
    if (!rc) rc = tl_shard_writer_put(&writer, l->id, value, err);
    TL_TRY(tl_shard_writer_finish(&writer, rc, err));
    /* Where a deletion could undo another writer's update, a shard stays when it is empty. */
    if (!tl_sink_size(sink) && tl_kv_erase_may_race(l->store->base.bases[0], l->key))
        for (int64_t m = 0; m < tl_minishard_count(l->file.sharding); m++)
            TL_TRY(tl_sink_append(sink, (const char *)(uint64_t[2]){0}, sizeof(uint64_t[2]), err));
    TL_TRY(tl_sink_flush(sink, err));
    return sink->writer->ops->commit(sink->writer, !tl_sink_size(sink),
                                     l->file.object ? &l->file.object->generation : &tl_no_value,
                                     result, err);
}

/* Sets `options->exclusive` if, and only if, another writer changed the shard meanwhile. */
static tl_code try_change(lookup *l, tl_bytes value, const tl_generation *if_equal,
                          tl_write_options *options, tl_generation *result, tl_error *err)
{
    tl_sink sink = {0};
    tl_code rc = tl_kv_begin_write(l->store->base.bases[0], l->key, *options, &sink.writer, err);
    if (!rc) rc = look_up(l, err);
    options->exclusive = false;
    const tl_generation *now =
        !rc && l->file.object && l->value.offset ? &l->file.object->generation : &tl_no_value;
    if (!rc && (!if_equal || tl_generation_equal(if_equal, now))) {
        if (value.data || l->value.offset) {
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
    lookup l;
    TL_TRY(aim_at_key(&l, writer->kv, writer->key, err));
    TL_TRY(tl_kv_check_conditions(l.store->base.bases[0], l.key, err));
    tl_bytes value = {0};
    if (!erase)
        value =
            (tl_bytes){writer->value.data ? writer->value.data : "", (int64_t)writer->value.length};
    tl_sink packed = {0};
    tl_code rc = TL_OK;
    if (!erase && l.file.sharding->gzip_data) {
        rc = tl_sink_append_gzipped(&packed, value, err);
        value = (tl_bytes){packed.buffer.data, packed.buffered};
    }
    tl_write_options options = writer->options;
    for (bool again = !rc; again; again = !rc && options.exclusive)
        rc = try_change(&l, value, if_equal, &options, result, err);
    tl_scratch_release(&packed.buffer);
    return rc;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    return tl_held_writer_create(kv, key, options, publish, out, err);
}

const tl_kv_ops tl_precomputed_shard_store = {
    .name = "neuroglancer_uint64_sharded",
    .noun = "chunk ",
    .members = TL_NAMES("base", "metadata"),
    .defaults = "{}",
    .resources = tl_adapter_resources,
    .binary_keys = true,
    .size = sizeof(shard_store),
    .metrics = &metrics,
    .normalize = normalize,
    .init = init,
    .destroy = destroy,
    .identify = tl_adapter_identify,
    .open = open_value,
    .begin_write = begin_write,
    .flush = tl_adapter_flush,
    .list = list,
};
