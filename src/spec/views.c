/* Specs of the `array`, `json`, `cast` and `downsample` drivers. */
#include "spec/spec.h"
#include "view/view.h"

const tl_resource_type *const tl_view_resources[] = {&tl_data_copy_concurrency, &tl_memory_limit,
                                                     NULL};
static const tl_resource_type *const no_resources[] = {NULL};

static tl_code refuse_storage_options(const tl_spec *spec, const tl_schema *schema, tl_error *err)
{
    if (!schema->codec && !schema->fill) return TL_OK;
    return tl_invalid(err, "%s not supported by the \"%s\" driver",
                      schema->codec ? "codec" : "fill_value", spec->kind->name);
}

/* ---- array ---- */

static tl_code normalize_array(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    return tl_json_require(spec->members, TL_NAMES("array"), err);
}

static tl_code constrain_array(tl_arena *arena, const tl_spec *spec, tl_schema *schema,
                               tl_error *err)
{
    int rank = schema->rank, order[TL_MAX_RANK];
    int64_t shape[TL_MAX_RANK];
    tl_dim dims[TL_MAX_RANK];
    const tl_json *leaves;
    TL_TRY(refuse_storage_options(spec, schema, err));
    TL_TRY(tl_json_in("array",
                      tl_json_array_shape(arena, tl_json_get(spec->members, "array"), schema->dtype,
                                          &rank, shape, &leaves, err),
                      err));
    for (int d = 0; d < rank; d++) {
        dims[d] = tl_dim_explicit(0, shape[d]);
        order[d] = d;
    }
    TL_TRY(tl_schema_set_domain(schema, rank, dims, err));
    return tl_schema_set_layout(schema,
                                &(tl_layout){.rank = rank,
                                             .origin = tl_constraints_hard(rank, NULL),
                                             .order = tl_constraints_order(rank, order)},
                                err);
}

static tl_code open_array(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                          tl_array **out, tl_error *err)
{
    if (!spec->schema.dtype) return tl_invalid(err, "dtype must be specified");
    TL_TRY(tl_json_in("array",
                      tl_array_from_json(tl_json_get(spec->members, "array"), &spec->schema,
                                         (tl_view_origin){spec->members, context}, out, err),
                      err));
    if (flags & (TL_READ | TL_WRITE)) (*out)->mode = flags & (TL_READ | TL_WRITE);
    return TL_OK;
}

const tl_kind tl_array_kind = {
    .name = "array",
    .members = TL_NAMES("array"),
    .defaults = "{}",
    .resources = tl_view_resources,
    .normalize = normalize_array,
    .update = tl_update_members,
    .constrain = constrain_array,
    .open = open_array,
};

/* ---- json ---- */

static const char *pointer_of(const tl_spec *spec)
{
    const char *pointer = tl_json_get_str(spec->members, "json_pointer");
    return pointer ? pointer : "";
}

static tl_code normalize_document(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    TL_TRY(tl_json_in("json_pointer", tl_check_json_pointer(pointer_of(spec), err), err));
    return tl_normalize_kvstore_member(arena, spec, false, err);
}

static tl_code constrain_document(tl_arena *arena, const tl_spec *spec, tl_schema *schema,
                                  tl_error *err)
{
    TL_TRY(refuse_storage_options(spec, schema, err));
    TL_TRY(tl_schema_set_dtype(schema, tl_dtype_find("json"), err));
    return tl_schema_set_domain(schema, 0, NULL, err);
}

static tl_code open_document(tl_arena *arena, const tl_spec *spec, tl_context *context,
                             unsigned flags, tl_array **out, tl_error *err)
{
    tl_kvstore *store;
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &store, err));
    return tl_document_create(store, pointer_of(spec), (tl_view_origin){spec->members, context},
                              flags & (TL_READ | TL_WRITE), out, err);
}

static tl_code url_of_document(tl_arena *arena, const tl_spec *spec, tl_builder *url, tl_error *err)
{
    TL_TRY(tl_kv_spec_url(tl_json_get(spec->members, "kvstore"), url, err));
    tl_builder_put(url, "|json:");
    tl_url_append(url, pointer_of(spec));
    return TL_OK;
}

const tl_kind tl_document_kind = {
    .name = "json",
    .members = TL_NAMES("kvstore", "path"),
    .defaults = "{\"json_pointer\":\"\",\"recheck_cached_data\":\"open\"}",
    .resources = (const tl_resource_type *const[]){&tl_cache_pool, &tl_data_copy_concurrency,
                                                   &tl_memory_limit, NULL},
    .url_member = "json_pointer",
    .normalize = normalize_document,
    .update = tl_update_members,
    .constrain = constrain_document,
    .open = open_document,
    .url = url_of_document,
};

/* ---- What cast and downsample share: `spec->base` is the parsed form of the member "base". ----
 */

static tl_code parse_base(tl_arena *arena, tl_spec *spec, const tl_dtype *dtype, tl_error *err)
{
    TL_TRY(tl_json_require(spec->members, TL_NAMES("base"), err));
    const tl_json *json = tl_json_get(spec->members, "base");
    if (dtype && tl_json_is(json, TL_JSON_OBJECT) && !tl_json_get(json, "dtype")) {
        tl_json *typed = tl_json_edit(arena, json);
        tl_json_set_str(arena, typed, "dtype", dtype->name);
        json = typed;
    }
    return tl_json_in("base", tl_spec_parse(arena, json, &spec->base, err), err);
}

static tl_code update_base(tl_arena *arena, tl_spec *spec, const tl_json *options,
                           const tl_schema *schema, bool typed, tl_error *err)
{
    TL_TRY(tl_spec_apply(arena, spec->base, options, schema, err));
    tl_json *json = tl_spec_print(arena, spec->base);
    if (!typed) tl_json_set(arena, json, "dtype", NULL);
    tl_json_set(arena, spec->members, "base", json);
    return TL_OK;
}

/* ---- cast: all but the data type and the fill value is asked of the base ---- */

static tl_code update_cast(tl_arena *arena, tl_spec *spec, const tl_json *options,
                           const tl_schema *schema, tl_error *err)
{
    tl_schema passed = *schema;
    TL_TRY(tl_schema_set_dtype(&spec->schema, schema->dtype, err));
    TL_TRY(tl_schema_set_fill(&spec->schema, schema->fill, err));
    passed.dtype = NULL;
    passed.fill = NULL;
    return update_base(arena, spec, options, &passed, true, err);
}

static tl_code normalize_cast(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    const tl_schema own = spec->schema;
    spec->schema = tl_schema_empty();
    TL_TRY(parse_base(arena, spec, NULL, err));
    return update_cast(arena, spec, NULL, &own, err);
}

static tl_code constrain_cast(tl_arena *arena, const tl_spec *spec, tl_schema *schema,
                              tl_error *err)
{
    tl_schema base;
    TL_TRY(tl_spec_get_schema(arena, spec->base, &base, err));
    tl_cast_schema(arena, &base, schema->dtype);
    return tl_schema_merge(arena, schema, &base, err);
}

static tl_code open_cast(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err)
{
    tl_array *base;
    flags &= TL_READ | TL_WRITE;
    TL_TRY(tl_spec_open(arena, spec->base, context, flags, &base, err));
    TL_TRY(tl_array_cast(base, spec->schema.dtype ? spec->schema.dtype : tl_array_dtype(base), out,
                         err));
    if (((*out)->mode & flags) == flags) return TL_OK;
    tl_array_release(*out);
    return tl_invalid(err, "Cannot convert %s <-> %s", tl_array_dtype(base)->name,
                      spec->schema.dtype->name);
}

static tl_code url_of_cast(tl_arena *arena, const tl_spec *spec, tl_builder *url, tl_error *err)
{
    if (!spec->schema.dtype) return tl_invalid(err, "dtype must be specified");
    TL_TRY(tl_spec_get_url(arena, spec->base, url, err));
    tl_builder_printf(url, "|cast:%s", spec->schema.dtype->name);
    return TL_OK;
}

const tl_kind tl_cast_kind = {
    .name = "cast",
    .members = TL_NAMES("base"),
    .defaults = "{}",
    .resources = no_resources,
    .url_member = "dtype",
    .wraps_array = true,
    .normalize = normalize_cast,
    .update = update_cast,
    .constrain = constrain_cast,
    .open = open_cast,
    .url = url_of_cast,
};

/* ---- downsample: the data type, the fill value and the codec are asked of the base ---- */

static tl_code get_factors(const tl_spec *spec, int *rank, int64_t *factors, const char **method,
                           tl_error *err)
{
    *rank = -1;
    TL_TRY(
        tl_json_require(spec->members, TL_NAMES("downsample_factors", "downsample_method"), err));
    TL_TRY(tl_json_member_str(spec->members, "downsample_method", method, err));
    return tl_json_in("downsample_factors",
                      tl_json_need_ints(tl_json_get(spec->members, "downsample_factors"), 1,
                                        TL_INF - 1, rank, factors, err),
                      err);
}

static tl_code update_downsample(tl_arena *arena, tl_spec *spec, const tl_json *options,
                                 const tl_schema *schema, tl_error *err)
{
    tl_schema passed = tl_schema_empty(), kept = *schema;
    passed.dtype = schema->dtype;
    passed.fill = schema->fill;
    passed.codec = schema->codec;
    kept.fill = kept.codec = NULL;
    TL_TRY(tl_schema_merge(arena, &spec->schema, &kept, err));
    return update_base(arena, spec, options, &passed, false, err);
}

static tl_code normalize_downsample(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    const tl_schema own = spec->schema;
    spec->schema = tl_schema_empty();
    TL_TRY(parse_base(arena, spec, own.dtype, err));
    return update_downsample(arena, spec, NULL, &own, err);
}

static tl_code constrain_downsample(tl_arena *arena, const tl_spec *spec, tl_schema *schema,
                                    tl_error *err)
{
    int rank;
    int64_t factors[TL_MAX_RANK];
    const char *method = NULL;
    tl_schema base;
    TL_TRY(get_factors(spec, &rank, factors, &method, err));
    TL_TRY(tl_spec_get_schema(arena, spec->base, &base, err));
    TL_TRY(tl_downsample_schema(&base, rank, factors, method, err));
    return tl_schema_merge(arena, schema, &base, err);
}

static tl_code open_downsample(tl_arena *arena, const tl_spec *spec, tl_context *context,
                               unsigned flags, tl_array **out, tl_error *err)
{
    int rank;
    int64_t factors[TL_MAX_RANK];
    const char *method = NULL;
    tl_array *base;
    tl_schema opened;
    if (flags & TL_WRITE) return tl_invalid(err, "only reading is supported");
    TL_TRY(get_factors(spec, &rank, factors, &method, err));
    TL_TRY(tl_spec_open(arena, spec->base, context, TL_READ, &base, err));
    TL_TRY(tl_merge_rank(&rank, tl_array_rank(base), err));
    TL_TRY(tl_array_downsample(base, factors, method, out, err));
    tl_code rc = tl_array_get_schema(*out, arena, &opened, err);
    if (!rc) rc = tl_schema_merge(arena, &opened, &spec->schema, err);
    if (rc) tl_array_release(*out);
    return rc;
}

const tl_kind tl_downsample_kind = {
    .name = "downsample",
    .members = TL_NAMES("base", "downsample_factors", "downsample_method"),
    .defaults = "{}",
    .resources = no_resources,
    .normalize = normalize_downsample,
    .update = update_downsample,
    .constrain = constrain_downsample,
    .open = open_downsample,
};

/* ---- virtual_chunked has no spec, but takes the same options ---- */

tl_code tl_array_virtual(const tl_chunk_functions *functions, const tl_open_options *options,
                         tl_array **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_schema schema = tl_schema_empty();
    *out = NULL;
    tl_code rc = tl_arena_check(
        &arena, options ? tl_schema_of_options(&arena, options, &schema, err) : TL_OK, err);
    if (!rc)
        rc = tl_virtual_create(functions, &schema, out, err);
    else if (functions->release)
        functions->release(functions->user);
    tl_arena_free(&arena);
    return rc;
}
