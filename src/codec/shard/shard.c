/* The layout of a shard that has an entry for each cell of a grid, and its index. */
#include "codec/shard/shard.h"

#include <inttypes.h>
#include <stdlib.h>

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
    return (tl_access){.offset = shard->index.at_start ? 0 : -shard->index_size,
                       .size = shard->index_size};
}

static tl_code list_inner(const tl_codec *codec, const tl_chunk_options *options, tl_stored stored,
                          const tl_inner_lister *lister, tl_error *err)
{
    return tl_shard_list(&(tl_shard_file){.layout = codec, .options = options, .stored = stored},
                         lister, err);
}

static const tl_codec *locate_inner(const tl_codec *codec, uint64_t id, int64_t *origin)
{
    int64_t cell[TL_MAX_RANK];
    tl_shard_cell_of((const tl_shard *)codec, id, cell);
    for (int d = 0; d < codec->rank; d++) origin[d] += cell[d] * codec->inner->shape[d];
    return codec->inner;
}

tl_code tl_shard_codec(tl_arena *arena, const tl_codec *like, const tl_codec *inner,
                       const tl_index_format *index, const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = tl_shard_read,
                                     .write = tl_shard_write,
                                     .scan_stored = tl_shard_scan,
                                     .list_inner = list_inner,
                                     .locate_inner = locate_inner,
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
    shard->index = *index;
    shard->index_size =
        tl_pipeline_bound(&index->pipeline, shard->entry_count * (int64_t)sizeof(tl_shard_entry));
    base->ops = &ops;
    tl_shard_codec_init(base, inner, 3 * shard->index_size);
    *out = base;
    return TL_OK;
}

uint64_t tl_shard_id_of(const tl_shard *shard, const int64_t *cell)
{
    int64_t id = 0;
    for (int d = 0; d < shard->base.rank; d++) id = id * shard->cells[d] + cell[d];
    return (uint64_t)id;
}

void tl_shard_cell_of(const tl_shard *shard, uint64_t id, int64_t *cell)
{
    for (int d = shard->base.rank; d-- > 0; id /= (uint64_t)shard->cells[d])
        cell[d] = (int64_t)id % shard->cells[d];
}

static int64_t entry_bytes(const tl_shard *shard)
{
    return shard->entry_count * (int64_t)sizeof(tl_shard_entry);
}

tl_code tl_shard_index_create(const tl_shard *shard, tl_shard_index **out, tl_error *err)
{
    *out = malloc(sizeof **out + (size_t)entry_bytes(shard));
    if (!*out) return tl_no_memory(err);
    (*out)->base.refs = 1;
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
        tl_walk_add(&walk, storing ? (tl_line){.count = count, .to = stride, .from = ours[d]}
                                   : (tl_line){.count = count, .to = ours[d], .from = stride});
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
    const int64_t first = shard->index.at_start ? shard->index_size : 0;
    const int64_t end = first + size - shard->index_size, smallest = !shard->allows_empty;
    for (int64_t i = 0; i < shard->entry_count; i++) {
        const tl_shard_entry e = index->entries[i];
        if ((e.offset == -1 && e.size == -1) ||
            (e.offset >= first && e.size >= smallest && e.size <= end - e.offset))
            continue;
        return tl_fail(err, TL_DATA_LOSS,
                       "Entry %" PRId64 " claims %" PRIu64 " bytes at offset %" PRIu64
                       ", in a shard of %" PRId64 " bytes",
                       i, (uint64_t)e.size, (uint64_t)e.offset, size);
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
    tl_index_release(*out);
    *out = NULL;
    return rc == TL_DATA_LOSS
               ? tl_wrap(err, rc, "The shard's index is damaged, or the shard is truncated")
               : rc;
}

tl_code tl_shard_index_load(const tl_shard_file *file, tl_shard_index **out, tl_error *err)
{
    const tl_shard *shard = file->layout;
    *out = file->stored.object ? tl_index_cache_get(file, shard->entry_count) : NULL;
    if (*out || !file->stored.object) return TL_OK;
    TL_TRY(read_index(shard, file->stored, out, err));
    tl_index_cache_put(file, shard->entry_count, &(*out)->base, entry_bytes(shard));
    return TL_OK;
}

tl_code tl_shard_find(const tl_shard_file *file, uint64_t id, tl_inner_chunk *out, tl_error *err)
{
    tl_shard_index *index;
    TL_TRY(tl_shard_index_load(file, &index, err));
    *out = tl_shard_index_find(index, id);
    tl_index_release(index);
    return TL_OK;
}

tl_code tl_shard_list(const tl_shard_file *file, const tl_inner_lister *lister, tl_error *err)
{
    const tl_shard *shard = file->layout;
    tl_shard_index *index;
    tl_code rc = tl_shard_index_load(file, &index, err);
    for (uint64_t id = 0; !rc && id < (uint64_t)shard->entry_count; id++)
        rc = lister->found(lister->arg, tl_shard_index_find(index, id), err);
    tl_index_release(index);
    return rc;
}
