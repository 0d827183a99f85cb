/* Builds codecs from a Zarr v3 list, and fills in what the list leaves out. */
#include "format/zarr.h"

/* The transpose that turns the order `from` into `to`. */
static const tl_json *transpose_between(tl_arena *arena, int rank, const int *from, const int *to)
{
    tl_json *options = tl_json_object(arena), *order = tl_json_array(arena);
    for (int d = 0; d < rank; d++)
        for (int source = 0; source < rank; source++)
            if (from[source] == to[d]) tl_json_push(arena, order, tl_json_int(arena, source));
    tl_json_set(arena, options, "order", order);
    return tl_zarr3_codec(arena, "transpose", options);
}

static tl_code add_transposes(tl_arena *arena, const tl_json *codecs, int rank, int *order,
                              tl_json *complete, tl_error *err)
{
    for (size_t i = 0; i < tl_zarr3_parts_of(codecs).transposes; i++) {
        int before[TL_MAX_RANK + 1];
        tl_json *single = tl_json_array(arena);
        memcpy(before, order, (size_t)rank * sizeof *order);
        tl_json_push(arena, single, tl_json_at(codecs, i));
        TL_TRY(tl_zarr3_apply_transposes(single, rank, order, err));
        tl_json_push(arena, complete, transpose_between(arena, rank, before, order));
    }
    return TL_OK;
}

/* The format demands blosc's shuffle and element size, whose defaults depend on the data. */
static void complete_blosc(tl_arena *arena, const tl_compressor *stage, tl_json *options)
{
    static const char *const shuffles[] = {"noshuffle", "shuffle", "bitshuffle"};
    tl_json_set_str(arena, options, "shuffle", shuffles[stage->shuffle]);
    tl_json_set(arena, options, "typesize",
                stage->shuffle ? tl_json_int(arena, stage->element_size) : NULL);
}

/* Adds "bytes" and all that follows it. */
static tl_code add_bytes(tl_arena *arena, const tl_json *codecs, int element_size, bool *big_endian,
                         tl_pipeline *pipeline, tl_json *complete, tl_error *err)
{
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    tl_json *options = tl_json_object(arena);
    *big_endian = tl_streq(tl_json_get_str(tl_zarr3_options(parts.serializer), "endian"), "big");
    if (element_size > 1) tl_json_set_str(arena, options, "endian", *big_endian ? "big" : "little");
    tl_json_push(arena, complete, tl_zarr3_codec(arena, "bytes", options));
    for (size_t i = parts.first_compressor; i < tl_json_count(codecs); i++) {
        const tl_zarr_compressor *c =
            tl_zarr3_compressor(tl_json_get_str(tl_json_at(codecs, i), "name"));
        if (!c)
            return tl_no_memory(
                err); /* The list was checked, so only a failed allocation gets here. */
        options = tl_json_edit(arena, tl_zarr3_options(tl_json_at(codecs, i)));
        tl_json_set_defaults(arena, options, tl_json_literal(arena, c->defaults));
        TL_TRY(tl_pipeline_add(pipeline, c->ops, options, element_size, err));
        if (c->ops == &tl_blosc)
            complete_blosc(arena, &pipeline->stages[pipeline->count - 1], options);
        tl_json_push(arena, complete, tl_zarr3_codec(arena, c->name, options));
    }
    return TL_OK;
}

static tl_code build_index(tl_arena *arena, const tl_codec *like, tl_json *options,
                           tl_index_format *index, tl_error *err)
{
    const tl_json *codecs = tl_json_get(options, "index_codecs");
    if (!codecs) codecs = tl_json_literal(arena, "[{\"name\":\"crc32c\"}]");
    if (tl_zarr3_parts_of(codecs).sharded)
        return tl_invalid(err, "A shard's index cannot itself be sharded");
    *index = (tl_index_format){.at_start =
                                   tl_streq(tl_json_get_str(options, "index_location"), "start")};

    memcpy(index->order, like->order, sizeof like->order);
    index->order[like->rank] = like->rank;
    tl_json *complete = tl_json_array(arena);
    tl_json_set(arena, options, "index_codecs", complete);
    TL_TRY(add_transposes(arena, codecs, like->rank + 1, index->order, complete, err));
    return add_bytes(arena, codecs, sizeof(uint64_t), &index->big_endian, &index->pipeline,
                     complete, err);
}

static tl_code build_shard(tl_arena *arena, const tl_json *given, const tl_codec *like,
                           tl_zarr3_wishes wishes, const tl_codec **codec, tl_json *complete,
                           tl_error *err)
{
    tl_json *options = tl_json_edit(arena, given);
    tl_codec inner_like = *like;
    if (wishes.read_chunk)
        memcpy(inner_like.shape, wishes.read_chunk, (size_t)like->rank * sizeof *like->shape);
    TL_TRY(tl_zarr3_inner_shape(options, like->rank, like->order, inner_like.shape, err));
    int64_t stored_shape[TL_MAX_RANK];
    for (int i = 0; i < like->rank; i++) stored_shape[i] = inner_like.shape[like->order[i]];
    tl_json_set(arena, options, "chunk_shape", tl_json_ints(arena, like->rank, stored_shape));

    const tl_codec *inner;
    const tl_json *inner_list;
    tl_index_format index;
    TL_TRY(tl_zarr3_build_codecs(arena, tl_json_get(options, "codecs"), &inner_like, wishes, &inner,
                                 &inner_list, err));
    tl_json_set(arena, options, "codecs", inner_list);
    TL_TRY(tl_json_in("index_codecs", build_index(arena, like, options, &index, err), err));
    /* Early readers refuse this member, so a new array has it only where it must. */
    if (!index.at_start)
        tl_json_set_str(arena, options, "index_location", wishes.read_chunk ? NULL : "end");
    tl_json_push(arena, complete, tl_zarr3_codec(arena, "sharding_indexed", options));
    return tl_shard_codec(arena, like, inner, &index, codec, err);
}

tl_code tl_zarr3_build_codecs(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                              tl_zarr3_wishes wishes, const tl_codec **codec,
                              const tl_json **complete, tl_error *err)
{
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    const size_t shape_bytes = (size_t)like->rank * sizeof *like->shape;
    tl_json *list = tl_json_array(arena);
    *complete = list;
    if (!parts.sharded && wishes.read_chunk &&
        memcmp(wishes.read_chunk, like->shape, shape_bytes) != 0) {
        tl_json *options = tl_json_object(arena);
        tl_json_set(arena, options, "codecs", codecs);
        return build_shard(arena, options, like, wishes, codec, list, err);
    }
    tl_codec own = *like;
    TL_TRY(add_transposes(arena, codecs, own.rank, own.order, list, err));
    if (parts.sharded)
        return build_shard(arena, tl_zarr3_options(parts.serializer), &own, wishes, codec, list,
                           err);
    int order[TL_MAX_RANK];
    for (int d = 0; d < own.rank; d++)
        order[d] = wishes.order ? (int)wishes.order[d] : own.order[d];
    if (memcmp(order, own.order, (size_t)own.rank * sizeof *order) != 0) {
        tl_json_push(arena, list, transpose_between(arena, own.rank, own.order, order));
        memcpy(own.order, order, (size_t)own.rank * sizeof *order);
    }
    bool big_endian;
    tl_pipeline pipeline = {0};
    TL_TRY(add_bytes(arena, codecs, own.dtype->size, &big_endian, &pipeline, list, err));
    return tl_dense_codec(arena, &own, big_endian, &pipeline, codec, err);
}
