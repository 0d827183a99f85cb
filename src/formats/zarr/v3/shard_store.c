/* One Zarr v3 shard as a store. A key is a cell of its grid, as big-endian 32-bit numbers. */
#include "formats/zarr/v3/shard_store.h"

#include "codec/shard/shard.h"
#include "codec/shard/store.h"
#include "formats/zarr/zarr.h"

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

static tl_code parse_key(const void *layout, const char *key, tl_chunk_address *out, tl_error *err)
{
    const tl_shard *shard = layout;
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
    *out = (tl_chunk_address){.id = tl_shard_id_of(shard, cell)};
    return TL_OK;
}

static void spell_key(const void *layout, uint64_t id, char key[static TL_MAX_INNER_KEY])
{
    const tl_shard *shard = layout;
    uint32_t numbers[TL_MAX_RANK];
    int64_t cell[TL_MAX_RANK];
    tl_shard_cell_of(shard, id, cell);
    for (int d = 0; d < shard->base.rank; d++) numbers[d] = __builtin_bswap32((uint32_t)cell[d]);
    tl_key_of_bytes(numbers, sizeof *numbers * (size_t)shard->base.rank, key);
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    static const tl_shard_store_ops ops = {.parse_key = parse_key,
                                           .spell_key = spell_key,
                                           .find = tl_shard_find,
                                           .list = tl_shard_list,
                                           .rewrite = tl_shard_rewrite};
    tl_shard_store *self = (tl_shard_store *)kv;
    const tl_shard *shard;
    TL_TRY(build(&kv->arena, kv->spec, &shard, &(const tl_json *){NULL}, err));
    self->ops = &ops;
    self->layout = shard;
    self->index = shard->base.ops->index(&shard->base);
    self->index_cache = tl_index_cache();
    return TL_OK;
}

const tl_kv_ops tl_zarr3_shard_store = {
    .name = "zarr3_sharding_indexed",
    .noun = "entry ",
    .size = sizeof(tl_shard_store),
    .resources = tl_adapter_resources,
    .defaults = "{}",
    .members = TL_NAMES("base", "grid_shape", "index_codecs", "index_location"),
    .normalize = normalize,
    .metrics = &metrics,
    .init = init,
    .destroy = tl_shard_store_destroy,
    .identify = tl_adapter_identify,
    .open = tl_shard_store_open,
    .list = tl_shard_store_list,
    .begin_write = tl_shard_store_begin_write,
    .flush = tl_adapter_flush,
    .binary_keys = true,
    .is_safe = true,
};
