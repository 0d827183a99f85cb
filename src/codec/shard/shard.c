/* The layout of a shard, and its index. */
#include "codec/shard/shard.h"

#include <inttypes.h>
#include <stdlib.h>

#define CACHE_BYTES (64 * TL_MIB)
#define BATCH_BYTES (512 * TL_KIB)

static tl_code narrow(tl_arena *arena, const tl_codec *whole, const tl_field *field,
                      const tl_codec **out, tl_error *err)
{
    const tl_codec *inner;
    TL_TRY(whole->inner->ops->narrow(arena, whole->inner, field, &inner, err));
    tl_codec like = *inner;
    tl_index_format index = ((const tl_shard *)whole)->index;
    memcpy(like.shape, whole->shape, (size_t)whole->rank * sizeof *like.shape);
    memcpy(like.order, whole->order, (size_t)whole->rank * sizeof *like.order);
    /* The added dimensions have one cell each, so their place in the index does not matter. */
    for (int i = 0; i <= like.rank; i++)
        index.order[i] = i > whole->rank                 ? i - 1
                         : index.order[i] == whole->rank ? like.rank
                                                         : index.order[i];
    return tl_shard_codec(arena, &like, inner, &index, out, err);
}

static tl_access index_range(const tl_codec *codec)
{
    const tl_shard *shard = (const tl_shard *)codec;
    return (tl_access){shard->index.at_start ? 0 : -shard->index_size, shard->index_size};
}

tl_code tl_shard_codec(tl_arena *arena, const tl_codec *like, const tl_codec *inner,
                       const tl_index_format *index, const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = tl_shard_read,
                                     .write = tl_shard_write,
                                     .scan_stored = tl_shard_scan,
                                     .narrow = narrow,
                                     .index = index_range};
    tl_shard *shard = tl_arena_zeroed(arena, sizeof *shard);
    if (!shard) return tl_no_memory(err);
    tl_codec *base = &shard->base;
    *base = *like;
    for (int d = 0; d < base->rank; d++) {
        if (base->shape[d] % inner->shape[d])
            return tl_invalid(
                err,
                "sharding_indexed sub-chunk shape of %s does not evenly divide chunk shape of %s",
                tl_show_shape(base->rank, inner->shape).text,
                tl_show_shape(base->rank, base->shape).text);
        shard->cells[d] = base->shape[d] / inner->shape[d];
    }
    shard->entry_count = tl_product(base->rank, shard->cells, 1);
    if (shard->entry_count >
        tl_limit_value(TL_LIMIT_SHARD_INDEX_BYTES) / (int64_t)sizeof(tl_shard_entry))
        return tl_failure(tl_limit_exceeded(TL_LIMIT_SHARD_INDEX_BYTES, err,
                                            "The index of a shard of %s chunks",
                                            tl_show_shape(base->rank, shard->cells).text));
    if (!tl_pipeline_is_fixed(&index->pipeline))
        return tl_invalid(err, "The codecs of a shard's index must give it a fixed size");
    tl_grid_regular(&shard->grid, base->rank, inner->shape);
    shard->batch = tl_clamp(BATCH_BYTES / inner->bytes, 1, TL_MAX_BATCH);
    shard->index = *index;
    shard->index_size =
        tl_pipeline_bound(&index->pipeline, shard->entry_count * (int64_t)sizeof(tl_shard_entry));
    base->ops = &ops;
    base->inner = inner;
    base->leaf = inner->leaf;
    base->addressable = inner->addressable;
    base->has_checksum = inner->has_checksum;
    base->bytes = tl_product(base->rank, base->shape, base->dtype->size);
    base->working_set = tl_min(inner->working_set, TL_MAX_SCRATCH) + 3 * shard->index_size +
                        tl_min(base->bytes, 8 * tl_clamp(inner->bytes, BATCH_BYTES, 4 * TL_MIB));
    *out = base;
    return TL_OK;
}

int64_t tl_shard_entry_of(const tl_shard *shard, const int64_t *cell)
{
    int64_t entry = 0;
    for (int d = 0; d < shard->base.rank; d++) entry = entry * shard->cells[d] + cell[d];
    return entry;
}

tl_code tl_shard_wrap(const tl_shard *shard, const int64_t *cell, tl_code code, tl_error *err)
{
    if (!code || code == TL_CANCELLED) return code;
    return tl_wrap(err, code, "In chunk %s of the shard",
                   tl_show_shape(shard->base.rank, cell).text);
}

void tl_shard_index_release(void *index)
{
    if (index && tl_unref(&((tl_shard_index *)index)->refs)) free(index);
}

tl_lru tl_index_cache(void)
{
    return (tl_lru){.limit = CACHE_BYTES, .release = tl_shard_index_release};
}

static int64_t entry_bytes(const tl_shard *shard)
{
    return shard->entry_count * (int64_t)sizeof(tl_shard_entry);
}

tl_code tl_shard_index_create(const tl_shard *shard, tl_shard_index **out, tl_error *err)
{
    *out = malloc(sizeof **out + (size_t)entry_bytes(shard));
    if (!*out) return tl_no_memory(err);
    (*out)->refs = 1;
    memset((*out)->entries, 0xff, (size_t)entry_bytes(shard));
    return TL_OK;
}

/* Copies between the index as we hold it and as it is stored, in either direction. */
static void convert(const tl_shard *shard, char *to, const char *from, bool storing)
{
    const int rank = shard->base.rank;
    int64_t ours[TL_MAX_RANK + 1], stride = sizeof(uint64_t);
    for (int d = rank; d >= 0; d--) {
        ours[d] = stride;
        stride *= d == rank ? 2 : shard->cells[d];
    }
    tl_walk walk = {0};
    stride = sizeof(uint64_t);
    for (int i = rank; i >= 0; i--) {
        const int d = shard->index.order[i];
        const int64_t count = d == rank ? 2 : shard->cells[d];
        tl_walk_add(&walk, storing ? (tl_line){count, stride, ours[d]}
                                   : (tl_line){count, ours[d], stride});
        stride *= count;
    }
    tl_walk_simplify(&walk);
    const tl_element_op op = tl_op_store(tl_dtype_find("uint64"), shard->index.big_endian);
    tl_walk_run(&walk, to, from, &op);
}

tl_code tl_shard_index_encode(const tl_shard *shard, const tl_shard_index *index, char *out,
                              tl_error *err)
{
    convert(shard, out, (const char *)index->entries, true);
    return tl_pipeline_encode(&shard->index.pipeline, (tl_bytes){out, entry_bytes(shard)},
                              &(tl_room){out, shard->index_size}, err);
}

static tl_code check_entries(const tl_shard *shard, const tl_shard_index *index, int64_t size,
                             tl_error *err)
{
    const uint64_t first = shard->index.at_start ? (uint64_t)shard->index_size : 0;
    const uint64_t end = first + (uint64_t)(size - shard->index_size);
    for (int64_t i = 0; i < shard->entry_count; i++) {
        const tl_shard_entry e = index->entries[i];
        if (tl_entry_is_absent(e) || (e.offset >= first && e.offset <= end &&
                                      (e.size || shard->allows_empty) && e.size <= end - e.offset))
            continue;
        return tl_fail(err, TL_DATA_LOSS,
                       "Entry %" PRId64 " claims %" PRIu64 " bytes at offset %" PRIu64
                       ", in a shard of %" PRId64 " bytes",
                       i, e.size, e.offset, size);
    }
    return TL_OK;
}

static tl_code read_index(const tl_shard *shard, tl_stored stored, tl_shard_index **out,
                          tl_error *err)
{
    const int64_t size = shard->index_size;
    if (stored.size < size)
        return tl_fail(err, TL_DATA_LOSS,
                       "The shard is truncated: it holds %" PRId64 " bytes, but its "
                       "index alone needs %" PRId64,
                       stored.size, size);
    tl_scratch space = {0};
    const char *bytes;
    tl_code rc = tl_stored_get(stored, shard->index.at_start ? 0 : stored.size - size, size, &space,
                               &bytes, err);
    if (!rc)
        rc = tl_pipeline_decode(&shard->index.pipeline, (tl_bytes){bytes, size}, NULL,
                                entry_bytes(shard), &bytes, err);
    if (!rc) rc = tl_shard_index_create(shard, out, err);
    if (!rc) convert(shard, (char *)(*out)->entries, bytes, false);
    if (!rc) rc = check_entries(shard, *out, stored.size, err);
    tl_scratch_release(&space);
    if (!rc) return TL_OK;
    tl_shard_index_release(*out);
    *out = NULL;
    return rc == TL_DATA_LOSS
               ? tl_wrap(err, rc, "The shard's index is damaged, or the shard is truncated")
               : rc;
}

tl_code tl_shard_index_load(const tl_shard *shard, const tl_chunk_options *options,
                            tl_stored stored, tl_shard_index **out, tl_error *err)
{
    *out = NULL;
    const tl_object *object = stored.object;
    if (!object->revision) return read_index(shard, stored, out, err);
    /* The index of a changed shard takes the place of the old one. */
    const int64_t numbers[] = {stored.offset, stored.size == object->size ? -1 : stored.size,
                               shard->entry_count};
    char key[sizeof numbers + TL_MAX_KEY];
    const size_t length =
        (size_t)(stpcpy(mempcpy(key, numbers, sizeof numbers), options->key) - key);
    *out = tl_lru_get(options->index_cache, key, length);
    if (*out && tl_validator_matches(object, &(*out)->validator)) return TL_OK;
    tl_shard_index_release(*out);
    *out = NULL;
    TL_TRY(read_index(shard, stored, out, err));
    (*out)->validator = tl_validator_of(object);
    tl_lru_put(options->index_cache, key, length, *out,
               entry_bytes(shard) + (int64_t)(length + sizeof **out) + 128);
    return TL_OK;
}
