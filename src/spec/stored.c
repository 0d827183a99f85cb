/* Specs of arrays that lie in a key-value store, in a format that is named or detected. */
#include "spec/containers.h"
#include "spec/safe.h"

static const struct {
    const char *key;
    unsigned flag;
} modes[] = {{"open", TL_OPEN},
             {"create", TL_CREATE},
             {"delete_existing", TL_DELETE_EXISTING},
             {"assume_metadata", TL_ASSUME_METADATA},
             {"assume_cached_metadata", TL_ASSUME_CACHED_METADATA}};

unsigned tl_mode_from_json(const tl_json *object)
{
    unsigned flags = 0;
    for (size_t i = 0; i < TL_COUNT(modes); i++)
        if (tl_json_is_true(tl_json_get(object, modes[i].key))) flags |= modes[i].flag;
    return flags;
}

void tl_mode_to_json(tl_arena *arena, unsigned flags, tl_json *object)
{
    for (size_t i = 0; i < TL_COUNT(modes); i++)
        tl_json_set(arena, object, modes[i].key, flags & modes[i].flag ? tl_json_bool(true) : NULL);
}

tl_code tl_normalize_kvstore_member(tl_arena *arena, tl_spec *spec, bool as_folder, tl_error *err)
{
    const tl_json *given = tl_json_get(spec->members, "kvstore");
    const char *subpath = NULL;
    tl_json *kvstore = NULL;
    TL_TRY(tl_json_member_str(spec->members, "path", &subpath, err));
    if (subpath && !tl_json_given(given))
        return tl_invalid(err, "\"path\" must be specified in conjunction with \"kvstore\"");
    if (tl_json_given(given))
        TL_TRY(tl_json_in(
            "kvstore", tl_kv_spec_normalize(arena, given, subpath, as_folder, &kvstore, err), err));
    tl_json_set(arena, spec->members, "kvstore", kvstore);
    tl_json_set(arena, spec->members, "path", NULL);
    return TL_OK;
}

tl_code tl_open_kvstore_member(tl_arena *arena, const tl_spec *spec, tl_context *context,
                               tl_kvstore **out, tl_error *err)
{
    const tl_json *kvstore = tl_json_get(spec->members, "kvstore");
    return kvstore ? tl_open_store(arena, kvstore, context, out, err)
                   : tl_invalid(err, "\"kvstore\" must be specified");
}

static tl_code normalize(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    tl_json *members = spec->members;
    const unsigned mode = tl_mode_from_json(members);
    tl_mode_to_json(arena, mode & TL_CREATE ? mode : mode & ~(unsigned)TL_OPEN, members);
    TL_TRY(
        tl_normalize_kvstore_member(arena, spec, spec->format && *spec->format->metadata_key, err));
    const tl_json *pool;
    TL_TRY(tl_resource_normalize(arena, &tl_cache_pool, tl_json_get(members, "metadata_cache_pool"),
                                 false, &pool, err));
    if (spec->format && spec->format->container)
        return tl_container_normalize(arena, spec->format, members, err);
    if (!spec->format || !spec->format->normalize) return TL_OK;
    TL_TRY(spec->format->normalize(arena, members, err));
    const tl_dtype *dtype = tl_dtype_find(tl_json_get_str(members, "dtype"));
    tl_json_set(arena, members, "dtype", NULL);
    return tl_schema_set_dtype(&spec->schema, dtype, err);
}

tl_code tl_update_members(tl_arena *arena, tl_spec *spec, const tl_json *options,
                          const tl_schema *schema, tl_error *err)
{
    const tl_json *defaults = tl_kind_defaults(arena, spec->kind, spec->format),
                  *kvstore = tl_json_get(options, "kvstore");
    if (kvstore && tl_name_index(spec->kind->members, "kvstore") < 0)
        return tl_invalid(err, "\"kvstore\" not supported by the \"%s\" driver", spec->kind->name);
    if (kvstore && tl_json_get(spec->members, "kvstore"))
        return tl_invalid(err, "\"kvstore\" is already specified");
    if (kvstore) tl_json_set(arena, spec->members, "kvstore", kvstore);
    if (tl_mode_from_json(options) && tl_json_get(defaults, "create"))
        tl_mode_to_json(arena, tl_mode_from_json(options), spec->members);
    for (const char *const *key = TL_NAMES("recheck_cached_data", "recheck_cached_metadata"); *key;
         key++) {
        const tl_json *value = tl_json_get(options, *key), *usual = tl_json_get(defaults, *key);
        if (value && usual)
            tl_json_set(arena, spec->members, *key, tl_json_equal(value, usual) ? NULL : value);
    }
    TL_TRY(tl_schema_merge(arena, &spec->schema, schema, err));
    return spec->kind->normalize(arena, spec, err);
}

static tl_code update(tl_arena *arena, tl_spec *spec, const tl_json *options,
                      const tl_schema *schema, tl_error *err)
{
    const tl_collection_ops *collection = spec->format ? spec->format->collection : NULL;
    const bool minimal = tl_json_is_true(tl_json_get(options, "minimal_spec"));
    if (minimal) tl_json_set(arena, spec->members, "metadata", NULL);
    /* Without an index, the other members are what chooses the array. */
    if (minimal && collection && tl_json_get(spec->members, collection->index_member))
        for (const char *const *key = spec->format->members; *key; key++)
            if (!tl_streq(*key, collection->index_member))
                tl_json_set(arena, spec->members, *key, NULL);
    return tl_update_members(arena, spec, options, schema, err);
}

static tl_code constrain(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err)
{
    return spec->format ? tl_chunked_schema(arena, spec->format, spec->members, schema, err)
                        : TL_OK;
}

unsigned tl_open_flags(const tl_spec *spec, unsigned flags)
{
    flags |= tl_mode_from_json(spec->members);
    const bool read_only = spec->format && !spec->format->create;
    if (!(flags & (TL_READ | TL_WRITE))) flags |= read_only ? TL_READ : TL_READ | TL_WRITE;
    return flags & (TL_CREATE | TL_DELETE_EXISTING) ? flags : flags | TL_OPEN;
}

static tl_code open_stored(tl_arena *arena, const tl_spec *spec, tl_context *context,
                           unsigned flags, tl_array **out, tl_error *err)
{
    tl_kvstore *store;
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &store, err));
    const tl_chunked_request request = {.format = spec->format,
                                        .formats = tl_folder_formats,
                                        .spec = spec->members,
                                        .schema = &spec->schema,
                                        .kvstore = store,
                                        .context = context,
                                        .flags = tl_open_flags(spec, flags)};
    TL_TRY(
        (spec->format->container ? tl_open_contained : tl_open_chunked)(arena, &request, out, err));
    tl_array_retain(*out);
    return TL_OK;
}

static tl_code open_auto(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err)
{
    return tl_open_detected(arena, spec, context, flags | TL_OWN_DEFAULTS, out, err);
}

static tl_code url(tl_arena *arena, const tl_spec *spec, tl_builder *out, tl_error *err)
{
    if (tl_json_get(spec->members, "metadata_key"))
        return tl_invalid(err, "%s URL syntax not supported with non-default metadata_key",
                          spec->format ? spec->format->scheme : spec->kind->name);
    const tl_collection_ops *collection = spec->format ? spec->format->collection : NULL;
    int64_t index = 0;
    if (collection) tl_json_to_int(tl_json_get(spec->members, collection->index_member), &index);
    if (index)
        return tl_invalid(err, "%s URL syntax not supported with non-zero %s", spec->format->scheme,
                          collection->index_member);
    const tl_json *argument = spec->format && spec->format->url_member
                                  ? tl_json_get(spec->members, spec->format->url_member)
                                  : NULL;
    if (argument && !argument->length)
        return tl_invalid(err, "%s URL syntax not supported with an empty \"%s\"",
                          spec->format->scheme, spec->format->url_member);
    TL_TRY(tl_kv_spec_url(tl_json_get(spec->members, "kvstore"), out, err));
    tl_builder_printf(out, "|%s:", spec->format ? spec->format->scheme : spec->kind->name);
    if (argument) tl_url_append(out, tl_tensor_name_from_json(arena, argument));
    return TL_OK;
}

#define STORED_KIND(kind_name, open_function)                                                      \
    {                                                                                              \
        .name = (kind_name),                                                                       \
        .members = members,                                                                        \
        .defaults = defaults,                                                                      \
        .resources = resources,                                                                    \
        .url_member = "path",                                                                      \
        .normalize = normalize,                                                                    \
        .update = update,                                                                          \
        .constrain = constrain,                                                                    \
        .open = (open_function),                                                                   \
        .url = url,                                                                                \
    }

static const char *const members[] = {"kvstore", "path", "metadata_cache_pool",
                                      "replace_edge_chunks", NULL};
static const char defaults[] =
    "{\"assume_cached_metadata\":false,\"assume_metadata\":false,\"create\":false,\"delete_"
    "existing\":false,"
    "\"fill_missing_data_reads\":true,\"open\":false,\"recheck_cached_data\":true,"
    "\"recheck_cached_metadata\":\"open\",\"store_data_equal_to_fill_value\":false}";
static const tl_resource_type *const resources[] = {&tl_cache_pool, &tl_data_copy_concurrency,
                                                    &tl_memory_limit, NULL};

const tl_kind tl_stored_kind = STORED_KIND("stored", open_stored);
const tl_kind tl_auto_kind = STORED_KIND("auto", open_auto);
