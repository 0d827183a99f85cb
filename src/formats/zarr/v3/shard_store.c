/* One Zarr v3 shard as a store. A key is a cell of its grid, as big-endian 32-bit numbers. */
#include "formats/zarr/v3/shard_store.h"

#include "codec/shard/shard.h"
#include "formats/zarr/zarr.h"
#include "kv/adapter.h"

typedef struct shard_store {
    tl_kv base;
    const tl_shard *shard;
    tl_lru index_cache;
} shard_store;

static tl_kv_metrics metrics;

/* The layout is that of a shard whose chunks are single bytes. `*complete` gets its options. */
static tl_code build(tl_arena *arena, const tl_json *spec, const tl_shard **out,
                     const tl_json **complete, tl_error *err)
{
    tl_codec like = {.dtype = tl_dtype_find("uint8"), .fill = "", .rank = -1};
    int64_t ones[TL_MAX_RANK];
    TL_TRY(tl_json_require(spec, TL_NAMES("grid_shape", "index_codecs"), err));
    TL_TRY(tl_zarr_extents(spec, "grid_shape", 1, &like.rank, like.shape, err));
    for (int d = 0; d < like.rank; d++) {
        like.order[d] = d;
        ones[d] = 1;
    }
    tl_json *options = tl_json_object(arena), *given = tl_json_array(arena);
    tl_json_set(arena, options, "chunk_shape", tl_json_ints(arena, like.rank, ones));
    for (const char *const *key = TL_NAMES("index_codecs", "index_location"); *key; key++)
        tl_json_set(arena, options, *key, tl_json_get(spec, *key));
    tl_json_push(arena, given, tl_zarr3_extension(arena, "sharding_indexed", options));
    const tl_json *codecs;
    const tl_codec *codec;
    TL_TRY(
        tl_arena_check(arena, tl_zarr3_normalize_codecs(arena, given, false, &codecs, err), err));
    TL_TRY(tl_zarr3_build_codecs(arena, codecs, &like, (tl_zarr3_constraints){0}, &codec, &codecs,
                                 err));
    ((tl_shard *)codec)->allows_empty = true;
    *out = (const tl_shard *)codec;
    *complete = tl_zarr3_options(tl_json_at(codecs, 0));
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_shard *shard;
    const tl_json *options;
    TL_TRY(build(arena, spec, &shard, &options, err));
    tl_json_set(arena, spec, "index_codecs", tl_json_get(options, "index_codecs"));
    tl_json_set_str(arena, spec, "index_location", shard->index.at_start ? "start" : "end");
    return TL_OK;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    shard_store *self = (shard_store *)kv;
    self->index_cache = tl_index_cache();
    return build(&kv->arena, kv->spec, &self->shard, &(const tl_json *){NULL}, err);
}

static void destroy(tl_kv *kv)
{
    tl_lru_drop(&((shard_store *)kv)->index_cache, NULL, NULL);
}

static tl_code entry_of_key(const tl_shard *shard, const char *key, int64_t *out, tl_error *err)
{
    const int rank = shard->base.rank;
    uint32_t numbers[TL_MAX_RANK];
    int64_t cell[TL_MAX_RANK];
    bool valid = tl_key_to_bytes(key, numbers, sizeof *numbers * (size_t)rank);
    for (int d = 0; valid && d < rank; d++) {
        cell[d] = __builtin_bswap32(numbers[d]);
        valid = cell[d] < shard->cells[d];
    }
    if (!valid)
        return tl_invalid(err,
                          "Invalid key (grid_shape=%s): it must be a cell of the grid, as "
                          "big-endian 32-bit numbers",
                          tl_show_shape(rank, shard->cells).text);
    *out = tl_shard_entry_of(shard, cell);
    return TL_OK;
}

static void key_of_entry(const tl_shard *shard, int64_t entry, char *key)
{
    uint32_t numbers[TL_MAX_RANK];
    for (int d = shard->base.rank; d-- > 0; entry /= shard->cells[d])
        numbers[d] = __builtin_bswap32((uint32_t)(entry % shard->cells[d]));
    tl_key_of_bytes(numbers, sizeof *numbers * (size_t)shard->base.rank, key);
}

/* One generation of the shard. Both are NULL if it is not stored. */
typedef struct version {
    tl_object *object;
    tl_shard_index *index;
} version;

/* Whatever the outcome, call close_version afterwards. */
static tl_code open_version(shard_store *self, version *out, tl_error *err)
{
    const int64_t size = self->shard->index_size;
    const tl_access index = {
        .offset = self->shard->index.at_start ? 0 : -size, .size = size, .scattered = false};
    TL_TRY(tl_kv_open(self->base.bases[0], "", index, &out->object, err));
    if (!out->object) return TL_OK;
    return tl_shard_index_load(
        self->shard, &(tl_chunk_options){.key = "", .index_cache = &self->index_cache},
        (tl_stored){out->object, 0, out->object->size, NULL}, &out->index, err);
}

static void close_version(const version *v)
{
    tl_object_release(v->object);
    tl_shard_index_release(v->index);
}

static bool has_entry(const version *v, int64_t entry)
{
    return v->index && !tl_entry_is_absent(v->index->entries[entry]);
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    shard_store *self = (shard_store *)kv;
    version v = {0};
    int64_t entry;
    TL_TRY(entry_of_key(self->shard, key, &entry, err));
    tl_code rc = open_version(self, &v, err);
    if (!rc && has_entry(&v, entry))
        rc = tl_object_slice(v.object, (int64_t)v.index->entries[entry].offset,
                             (int64_t)v.index->entries[entry].size, out, err);
    close_version(&v);
    return rc;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    shard_store *self = (shard_store *)kv;
    version v = {0};
    tl_code rc = tl_kv_wrap(kv->bases[0], "", "reading", open_version(self, &v, err), err);
    for (int64_t i = 0; !rc && v.index && i < self->shard->entry_count; i++) {
        char key[8 * TL_MAX_RANK + 1];
        if (!has_entry(&v, i)) continue;
        key_of_entry(self->shard, i, key);
        if (tl_starts_with(key, prefix))
            rc = tl_lister_report(lister, key, (int64_t)v.index->entries[i].size, err);
    }
    close_version(&v);
    return rc;
}

/* A new value for one entry, or its deletion. */
typedef struct change {
    shard_store *store;
    const tl_held_writer *writer;
    int64_t entry;
    bool erase;
    const tl_generation *if_equal;
} change;

/* The old entries keep their order, and the new one follows them. False if none is left. */
static bool lay_out(const change *c, const version *old, tl_shard_index *index)
{
    const tl_shard *shard = c->store->shard;
    uint64_t offset = shard->index.at_start ? (uint64_t)shard->index_size : 0;
    bool any = !c->erase;
    for (int64_t i = 0; i < shard->entry_count; i++) {
        if (i == c->entry || !has_entry(old, i)) continue;
        index->entries[i] = (tl_shard_entry){offset, old->index->entries[i].size};
        offset += index->entries[i].size;
        any = true;
    }
    if (!c->erase) index->entries[c->entry] = (tl_shard_entry){offset, c->writer->value.length};
    return any;
}

static tl_code append_values(const change *c, const version *old, tl_writer *out, tl_error *err)
{
    int64_t start = 0, end = 0; /* Of a run of neighbours. */
    for (int64_t i = 0; i < c->store->shard->entry_count; i++) {
        if (i == c->entry || !has_entry(old, i)) continue;
        const tl_shard_entry e = old->index->entries[i];
        if ((int64_t)e.offset != end) {
            if (end > start)
                TL_TRY(out->ops->append_stored(out, old->object, start, end - start, err));
            start = (int64_t)e.offset;
        }
        end = (int64_t)(e.offset + e.size);
    }
    if (end > start) TL_TRY(out->ops->append_stored(out, old->object, start, end - start, err));
    const tl_builder *value = &c->writer->value;
    if (c->erase || !value->length) return TL_OK;
    return out->ops->append(out, value->data, (int64_t)value->length, err);
}

static tl_code rewrite(const change *c, const version *old, tl_writer *out, tl_generation *result,
                       tl_error *err)
{
    const tl_shard *shard = c->store->shard;
    tl_shard_index *index;
    tl_scratch encoded = {0};
    TL_TRY(tl_shard_index_create(shard, &index, err));
    /* Where a deletion could undo another writer's update, a shard stays when it is empty. */
    const bool any = lay_out(c, old, index) || tl_kv_erase_may_race(c->store->base.bases[0], ""),
               at_start = shard->index.at_start;
    tl_code rc = tl_scratch_reserve(&encoded, shard->index_size, 0, err);
    if (!rc) rc = tl_shard_index_encode(shard, index, encoded.data, err);
    if (!rc && any && at_start) rc = out->ops->append(out, encoded.data, shard->index_size, err);
    if (!rc) rc = append_values(c, old, out, err);
    if (!rc && any && !at_start) rc = out->ops->append(out, encoded.data, shard->index_size, err);
    tl_scratch_release(&encoded);
    tl_shard_index_release(index);
    if (rc) return rc;
    return out->ops->commit(out, !any, old->object ? &old->object->generation : &tl_no_value,
                            result, err);
}

/* Sets `*lost` if another writer changed the shard meanwhile. */
static tl_code attempt(const change *c, bool *lost, tl_generation *result, tl_error *err)
{
    tl_write_options options = c->writer->options;
    options.exclusive = *lost;
    version old = {0};
    tl_writer *out;
    TL_TRY(tl_kv_begin_write(c->store->base.bases[0], "", options, &out, err));
    tl_code rc = open_version(c->store, &old, err);
    const bool present = has_entry(&old, c->entry);
    const bool allowed =
        !rc && (!c->if_equal ||
                tl_generation_equal(c->if_equal, present ? &old.object->generation : &tl_no_value));
    const bool needed = allowed && (present || !c->erase);
    if (needed) rc = rewrite(c, &old, out, result, err);
    *lost = needed && !rc && !result->length;
    if (allowed && !rc && !*lost && c->erase) *result = tl_no_value;
    out->ops->destroy(out);
    close_version(&old);
    return rc;
}

static tl_code publish(tl_held_writer *writer, bool erase, const tl_generation *if_equal,
                       tl_generation *result, tl_error *err)
{
    change c = {.store = (shard_store *)writer->kv,
                .writer = writer,
                .entry = 0,
                .erase = erase,
                .if_equal = if_equal};
    bool lost = false;
    TL_TRY(entry_of_key(c.store->shard, writer->key, &c.entry, err));
    TL_TRY(tl_kv_check_conditions(c.store->base.bases[0], "", err));
    do TL_TRY(attempt(&c, &lost, result, err));
    while (lost);
    return TL_OK;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    return tl_held_writer_create(kv, key, options, publish, out, err);
}

const tl_kv_ops tl_zarr3_shard_store = {
    .name = "zarr3_sharding_indexed",
    .noun = "entry ",
    .size = sizeof(shard_store),
    .resources = tl_adapter_resources,
    .defaults = "{}",
    .members = TL_NAMES("base", "grid_shape", "index_codecs", "index_location"),
    .normalize = normalize,
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .identify = tl_adapter_identify,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
    .flush = tl_adapter_flush,
    .binary_keys = true,
};
