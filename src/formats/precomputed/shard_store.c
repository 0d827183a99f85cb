/* Neuroglancer's shards as a store. A key is a value's id, as a big-endian 64-bit number. */
#include "codec/shard/store.h"
#include "formats/precomputed/hashed_shard.h"

typedef struct shard_store {
    tl_shard_store base;
    tl_sharding sharding;
} shard_store;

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

static tl_code parse_key(const void *layout, const char *key, tl_chunk_address *out, tl_error *err)
{
    if (!tl_key_to_bytes(key, &out->id, sizeof out->id))
        return tl_invalid(err, "Invalid key: it must be a big-endian 64-bit number");
    out->id = __builtin_bswap64(out->id);
    const uint64_t shard = tl_shard_of(layout, tl_sharding_bucket(layout, out->id));
    stpcpy(out->shard, tl_shard_name_of(layout, shard).text);
    return TL_OK;
}

static void spell_key(const void *layout, uint64_t id, char key[static TL_MAX_INNER_KEY])
{
    id = __builtin_bswap64(id);
    tl_key_of_bytes(&id, sizeof id, key);
}

static bool is_shard(const void *layout, const char *key)
{
    return tl_shard_named(layout, key, &(uint64_t){0});
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    static const tl_shard_store_ops ops = {.parse_key = parse_key,
                                           .spell_key = spell_key,
                                           .is_shard = is_shard,
                                           .find = tl_hashed_find,
                                           .list = tl_hashed_list,
                                           .rewrite = tl_hashed_rewrite};
    shard_store *self = (shard_store *)kv;
    TL_TRY(parse(kv->spec, &self->sharding, err));
    self->base.ops = &ops;
    self->base.layout = &self->sharding;
    self->base.index = (tl_access){.size = tl_shard_head_size(&self->sharding)};
    self->base.pipeline = self->sharding.gzip_data ? tl_shard_pipeline(true) : NULL;
    self->base.index_cache = tl_index_cache();
    return TL_OK;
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
    .destroy = tl_shard_store_destroy,
    .identify = tl_adapter_identify,
    .open = tl_shard_store_open,
    .begin_write = tl_shard_store_begin_write,
    .flush = tl_adapter_flush,
    .list = tl_shard_store_list,
};
