/* Builds codecs from a Zarr v3 list, and fills in what the list leaves out. */
#include "codec/headed.h"
#include "formats/zarr/zarr.h"

/* The transpose that turns the order `from` into `to`. */
static const tl_json *transpose_between(tl_arena *arena, int rank, const int *from, const int *to)
{
    tl_json *options = tl_json_object(arena), *order = tl_json_array(arena);
    for (int d = 0; d < rank; d++)
        for (int source = 0; source < rank; source++)
            if (from[source] == to[d]) tl_json_push(arena, order, tl_json_int(arena, source));
    tl_json_set(arena, options, "order", order);
    return tl_zarr3_extension(arena, "transpose", options);
}

/* Filters that come before a shard are handed down to its chunks, which gives the same bytes. */
typedef struct chain {
    tl_zarr_stages stages;
    const char *sequence; /* The name of a filter that has made the elements one sequence. */
    bool reshaped;        /* The stages' form no longer has the array's dimensions. */
} chain;

static chain chain_of(const tl_dtype *dtype)
{
    return (chain){.stages = {.version = 3, .type.dtype = dtype, .form.type.dtype = dtype}};
}

static tl_code need_array(const chain *c, const char *name, tl_error *err)
{
    return c->sequence ? tl_invalid(err, "The codec \"%s\" is not supported after \"%s\"", name,
                                    c->sequence)
                       : TL_OK;
}

/* The format demands blosc's shuffle and element size, whose defaults depend on the data. */
static void complete_blosc(tl_arena *arena, const tl_compressor *stage, tl_json *options)
{
    static const char *const shuffles[] = {"noshuffle", "shuffle", "bitshuffle"};
    tl_json_set_str(arena, options, "shuffle", shuffles[stage->shuffle]);
    tl_json_set(arena, options, "typesize",
                stage->shuffle ? tl_json_int(arena, stage->element_size) : NULL);
}

static tl_code add_compressors(tl_arena *arena, const tl_json *codecs, chain *c, tl_json *complete,
                               tl_error *err);

static tl_code add_conditional(tl_arena *arena, tl_json *options, chain *c, tl_error *err)
{
    const tl_json *codecs = tl_json_get(options, "codecs");
    const int64_t count = (int64_t)tl_json_count(codecs);
    int64_t bits = tl_ceil_div(count, 8) * 8;
    TL_TRY(tl_json_member_int(options, "header_bits", count, UINT16_MAX, &bits, err));
    if (bits % 8) return tl_invalid(err, "\"header_bits\" must be a multiple of 8");
    if (tl_zarr3_parts_of(codecs).first_compressor)
        return tl_invalid(err, "Its \"codecs\" must all take bytes");
    chain inner = *c;
    inner.stages.pipeline.count = 0;
    tl_json *complete = tl_json_array(arena);
    tl_json_set(arena, options, "codecs", complete);
    TL_TRY(add_compressors(arena, codecs, &inner, complete, err));
    c->stages.type = inner.stages.type;
    tl_compressor stage;
    TL_TRY(tl_make_conditional(arena, &inner.stages.pipeline, (int)bits / 8, &stage, err));
    return tl_pipeline_push(&c->stages.pipeline, stage, err);
}

static tl_code add_stage(tl_arena *arena, const tl_json *codec, chain *c, tl_json *complete,
                         tl_error *err)
{
    const char *name = tl_json_get_str(codec, "name");
    const tl_zarr_compressor *kind = tl_zarr3_compressor(name);
    /* The list was checked, so only a failed allocation gets here. */
    if (!kind) return tl_no_memory(err);
    tl_json *options = tl_json_edit(arena, tl_zarr3_options(codec));
    if (kind->ops == &tl_shuffle && !tl_json_get(options, "elementsize"))
        tl_json_set(arena, options, "elementsize", tl_json_int(arena, c->stages.type.dtype->size));
    tl_json_set_defaults(arena, options, tl_json_literal(arena, kind->defaults));
    c->reshaped |= tl_streq(name, "reshape");
    tl_code rc = tl_streq(name, "reshape") ? tl_zarr3_reshape(options, &c->stages.form, err)
                 : tl_streq(name, "conditional")
                     ? add_conditional(arena, options, c, err)
                     : tl_zarr_add_stage(arena, kind, options, &c->stages, err);
    if (rc) return tl_wrap(err, rc, "In codec \"%s\"", name);
    if (tl_streq(name, "blosc"))
        complete_blosc(arena, &c->stages.pipeline.stages[c->stages.pipeline.count - 1], options);
    if (kind->role == TL_ON_SEQUENCE) c->sequence = name;
    tl_json_push(arena, complete, tl_zarr3_extension(arena, name, options));
    return TL_OK;
}

static void follow_order(chain *c, int rank, const int64_t *shape, const int *order)
{
    if (c->reshaped) return;
    c->stages.form.rank = rank;
    for (int i = 0; i < rank; i++) c->stages.form.shape[i] = shape[order[i]];
}

/* No strides of the array can stand for it, so it is a stage. `single` lists it alone. */
static tl_code transpose_reshaped(tl_arena *arena, const tl_json *single, chain *c,
                                  tl_json *complete, tl_error *err)
{
    tl_chunk_form *form = &c->stages.form, moved = *form;
    int before[TL_MAX_RANK], order[TL_MAX_RANK];
    tl_compressor stage;
    if (tl_dtype_is_text(c->stages.type.dtype)) return need_array(c, "transpose", err);
    for (int d = 0; d < form->rank; d++) before[d] = order[d] = d;
    TL_TRY(tl_zarr3_apply_transposes(single, form->rank, order, err));
    tl_json_push(arena, complete, transpose_between(arena, form->rank, before, order));
    moved.type = c->stages.type;
    TL_TRY(tl_make_transpose(arena, &moved, order, &stage, err));
    memcpy(form->shape, moved.shape, sizeof moved.shape);
    return tl_pipeline_push(&c->stages.pipeline, stage, err);
}

/* Adds the transposes and the filters. `shape` is in the order of the array; an index has none. */
static tl_code add_front(tl_arena *arena, const tl_json *codecs, int rank, const int64_t *shape,
                         int *order, chain *c, tl_json *complete, tl_error *err)
{
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    for (size_t i = 0; i < parts.transposes + parts.filters; i++) {
        const tl_json *codec = tl_json_at(codecs, i);
        if (!tl_streq(tl_json_get_str(codec, "name"), "transpose")) {
            if (shape) follow_order(c, rank, shape, order);
            TL_TRY(add_stage(arena, codec, c, complete, err));
            continue;
        }
        int before[TL_MAX_RANK + 1];
        tl_json *single = tl_json_array(arena);
        memcpy(before, order, (size_t)rank * sizeof *order);
        tl_json_push(arena, single, codec);
        if (c->reshaped) {
            TL_TRY(transpose_reshaped(arena, single, c, complete, err));
            continue;
        }
        TL_TRY(tl_zarr3_apply_transposes(single, rank, order, err));
        if (memcmp(before, order, (size_t)rank * sizeof *order) != 0)
            TL_TRY(need_array(c, "transpose", err));
        tl_json_push(arena, complete, transpose_between(arena, rank, before, order));
    }
    return TL_OK;
}

static tl_code add_compressors(tl_arena *arena, const tl_json *codecs, chain *c, tl_json *complete,
                               tl_error *err)
{
    for (size_t i = tl_zarr3_parts_of(codecs).first_compressor; i < tl_json_count(codecs); i++)
        TL_TRY(add_stage(arena, tl_json_at(codecs, i), c, complete, err));
    return TL_OK;
}

/* Adds the serializer and all that follows it. `*big_endian` is for the pipeline's input. */
static tl_code add_bytes(tl_arena *arena, const tl_json *codecs, chain *c, bool *big_endian,
                         tl_json *complete, tl_error *err)
{
    const tl_json *given = tl_zarr3_parts_of(codecs).serializer;
    const tl_number_type type = c->stages.type;
    const bool is_text = tl_dtype_is_text(type.dtype);
    const char *name = is_text ? tl_zarr_vlen_codec(type.dtype) : "bytes";
    *big_endian = false;
    if (!is_text && tl_zarr3_compressor(tl_json_get_str(given, "name"))) {
        TL_TRY(add_stage(arena, given, c, complete, err));
        return add_compressors(arena, codecs, c, complete, err);
    }
    if (given && !tl_streq(tl_json_get_str(given, "name"), name))
        return tl_invalid(err, "The data type needs the codec \"%s\", not %s", name,
                          tl_json_show(tl_json_get(given, "name")).text);
    tl_json *options = tl_json_object(arena);
    *big_endian = tl_streq(tl_json_get_str(tl_zarr3_options(given), "endian"), "big");
    if (type.dtype->size > 1 && type.dtype->kind != TL_KIND_BYTE && !is_text)
        tl_json_set_str(arena, options, "endian", *big_endian ? "big" : "little");
    tl_json_push(arena, complete, tl_zarr3_extension(arena, name, options));
    if (is_text) c->stages.type.dtype = tl_dtype_find("uint8");
    if (*big_endian && c->stages.pipeline.count) {
        *big_endian = false;
        TL_TRY(tl_pipeline_add_filter(arena, &c->stages.pipeline, &tl_astype, type,
                                      (tl_number_type){.dtype = type.dtype, .big_endian = true},
                                      NULL, err));
    }
    return add_compressors(arena, codecs, c, complete, err);
}

static tl_code build_index(tl_arena *arena, const tl_codec *like, tl_json *options,
                           tl_index_format *index, tl_error *err)
{
    const tl_json *codecs = tl_json_get(options, "index_codecs");
    if (!codecs) codecs = tl_json_literal(arena, "[{\"name\":\"crc32c\"}]");
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    if (parts.sharded) return tl_invalid(err, "A shard's index cannot itself be sharded");
    if (parts.serializer && !tl_zarr3_is_named(parts.serializer, "bytes"))
        return tl_invalid(err, "A shard's index needs the codec \"bytes\"");
    *index = (tl_index_format){.at_start =
                                   tl_streq(tl_json_get_str(options, "index_location"), "start")};

    memcpy(index->order, like->order, sizeof like->order);
    index->order[like->rank] = like->rank;
    tl_json *complete = tl_json_array(arena);
    tl_json_set(arena, options, "index_codecs", complete);
    chain c = chain_of(tl_dtype_find("uint64"));
    TL_TRY(add_front(arena, codecs, like->rank + 1, NULL, index->order, &c, complete, err));
    if (c.reshaped) return tl_invalid(err, "A shard's index cannot be reshaped");
    TL_TRY(add_bytes(arena, codecs, &c, &index->big_endian, complete, err));
    index->pipeline = c.stages.pipeline;
    return TL_OK;
}

static tl_code build(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                     tl_zarr3_constraints constraints, chain *c, const tl_codec **codec,
                     tl_json *list, tl_error *err);

static tl_code build_shard(tl_arena *arena, const tl_json *given, const tl_codec *like,
                           tl_zarr3_constraints constraints, chain *c, const tl_codec **codec,
                           tl_json *complete, tl_error *err)
{
    TL_TRY(need_array(c, "sharding_indexed", err));
    tl_json *options = tl_json_edit(arena, given);
    tl_codec inner_like = *like;
    if (constraints.read_chunk)
        memcpy(inner_like.shape, constraints.read_chunk, (size_t)like->rank * sizeof *like->shape);
    TL_TRY(tl_zarr3_inner_shape(options, like->rank, like->order, inner_like.shape, err));
    int64_t stored_shape[TL_MAX_RANK];
    for (int i = 0; i < like->rank; i++) stored_shape[i] = inner_like.shape[like->order[i]];
    tl_json_set(arena, options, "chunk_shape", tl_json_ints(arena, like->rank, stored_shape));

    const tl_codec *inner;
    tl_json *inner_list = tl_json_array(arena);
    tl_index_format index = {0};
    TL_TRY(build(arena, tl_json_get(options, "codecs"), &inner_like, constraints, c, &inner,
                 inner_list, err));
    tl_json_set(arena, options, "codecs", inner_list);
    TL_TRY(tl_json_in("index_codecs", build_index(arena, like, options, &index, err), err));
    /* Early readers refuse this member, so a new array has it only where it must. */
    if (!index.at_start)
        tl_json_set_str(arena, options, "index_location", constraints.read_chunk ? NULL : "end");
    tl_json_push(arena, complete, tl_zarr3_extension(arena, "sharding_indexed", options));
    return tl_shard_codec(arena, like, inner, &index, codec, err);
}

/* Adds the transpose that a preferred order needs, if any. */
static tl_code add_transpose(tl_arena *arena, const int64_t *preferred, const chain *c,
                             tl_codec *own, tl_json *list, tl_error *err)
{
    int order[TL_MAX_RANK];
    for (int d = 0; d < own->rank; d++) order[d] = preferred ? (int)preferred[d] : own->order[d];
    if (memcmp(order, own->order, (size_t)own->rank * sizeof *order) == 0) return TL_OK;
    tl_json_push(arena, list, transpose_between(arena, own->rank, own->order, order));
    memcpy(own->order, order, (size_t)own->rank * sizeof *order);
    return need_array(c, "transpose", err);
}

/* Its own list must reverse the dimensions and store big-endian bytes. */
static tl_code build_headed(tl_arena *arena, const tl_json *codecs, tl_codec *own, chain *c,
                            const tl_codec **codec, tl_json *list, tl_error *err)
{
    const tl_zarr3_parts outer = tl_zarr3_parts_of(codecs);
    const tl_json *given = tl_json_get(tl_zarr3_options(outer.serializer), "codecs");
    const tl_zarr3_parts parts = tl_zarr3_parts_of(given);
    if (outer.filters || c->stages.pipeline.count || outer.first_compressor < codecs->length ||
        tl_dtype_is_text(own->dtype))
        return tl_invalid(err,
                          "\"n5_default\" takes no text, and no codec but transposes beside it");
    const tl_codec before = *own;
    tl_json *options = tl_json_object(arena), *inner = tl_json_array(arena);
    bool valid = !parts.filters && tl_zarr3_is_named(parts.serializer, "bytes"), big_endian = false;
    if (valid) TL_TRY(add_front(arena, given, own->rank, own->shape, own->order, c, inner, err));
    if (valid) TL_TRY(add_bytes(arena, given, c, &big_endian, inner, err));
    for (int d = 0; d < own->rank; d++) valid &= own->order[d] == before.order[own->rank - 1 - d];
    if (!valid || (!big_endian && own->dtype->size > 1))
        return tl_invalid(err, "The codecs of \"n5_default\" must start with a \"transpose\" that "
                               "reverses the dimensions, and big-endian \"bytes\"");
    tl_json_set(arena, options, "codecs", inner);
    tl_json_push(arena, list, tl_zarr3_extension(arena, "n5_default", options));
    return tl_headed_codec(arena, own, &c->stages.pipeline, codec, err);
}

static tl_code build(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                     tl_zarr3_constraints constraints, chain *c, const tl_codec **codec,
                     tl_json *list, tl_error *err)
{
    const tl_zarr3_parts parts = tl_zarr3_parts_of(codecs);
    const size_t shape_bytes = (size_t)like->rank * sizeof *like->shape;
    if (!parts.sharded && constraints.read_chunk &&
        memcmp(constraints.read_chunk, like->shape, shape_bytes) != 0) {
        tl_json *options = tl_json_object(arena);
        tl_json_set(arena, options, "codecs", codecs);
        return build_shard(arena, options, like, constraints, c, codec, list, err);
    }
    tl_codec own = *like;
    const bool is_headed = tl_zarr3_is_named(parts.serializer, "n5_default");
    if (!parts.sharded && !parts.transposes && !is_headed)
        TL_TRY(add_transpose(arena, constraints.order, c, &own, list, err));
    TL_TRY(add_front(arena, codecs, own.rank, own.shape, own.order, c, list, err));
    if (is_headed) return build_headed(arena, codecs, &own, c, codec, list, err);
    const tl_pipeline *pipeline = &c->stages.pipeline;
    if (parts.sharded) {
        TL_TRY(build_shard(arena, tl_zarr3_options(parts.serializer), &own, constraints, c, codec,
                           list, err));
        *c = chain_of(tl_dtype_find("uint8"));
        TL_TRY(add_compressors(arena, codecs, c, list, err));
        return pipeline->count ? tl_enclosed_codec(arena, *codec, pipeline, codec, err) : TL_OK;
    }
    bool big_endian;
    TL_TRY(add_transpose(arena, constraints.order, c, &own, list, err));
    follow_order(c, own.rank, own.shape, own.order);
    TL_TRY(add_bytes(arena, codecs, c, &big_endian, list, err));
    if (!c->stages.stored) TL_TRY(tl_pipeline_check_writable(pipeline, err));
    return tl_dtype_is_text(own.dtype)
               ? tl_strings_codec(arena, &own, pipeline, codec, err)
               : tl_dense_codec(arena, &own, big_endian, pipeline, codec, err);
}

tl_code tl_zarr3_build_codecs(tl_arena *arena, const tl_json *codecs, const tl_codec *like,
                              tl_zarr3_constraints constraints, const tl_codec **codec,
                              const tl_json **complete, tl_error *err)
{
    chain c = chain_of(like->dtype);
    c.stages.stored = !constraints.read_chunk;
    tl_json *list = tl_json_array(arena);
    *complete = list;
    return build(arena, codecs, like, constraints, &c, codec, list, err);
}
