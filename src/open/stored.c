/* Specs of arrays that lie in a key-value store, in a format that is named or detected. */
#include <errno.h>

#include "array/chunked.h"
#include "open/spec.h"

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
    return kvstore ? tl_kv_spec_open(arena, kvstore, context, out, err)
                   : tl_invalid(err, "\"kvstore\" must be specified");
}

static tl_code normalize(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    tl_json *members = spec->members;
    const unsigned mode = tl_mode_from_json(members);
    tl_mode_to_json(arena, mode & TL_CREATE ? mode : mode & ~(unsigned)TL_OPEN, members);
    TL_TRY(tl_normalize_kvstore_member(arena, spec, spec->format, err));
    const tl_json *pool;
    TL_TRY(tl_resource_normalize(arena, &tl_cache_pool, tl_json_get(members, "metadata_cache_pool"),
                                 false, &pool, err));
    if (!spec->format) return TL_OK;
    const tl_json *metadata = tl_json_get(members, "metadata"),
                  *separator = tl_json_get(members, "key_encoding");
    if (!tl_json_given(metadata)) metadata = NULL;
    if (separator &&
        (!metadata || metadata->kind == TL_JSON_OBJECT)) { /* The old name of a member of v2. */
        tl_json *merged = tl_json_object(arena);
        tl_json_set(arena, merged, "dimension_separator", separator);
        TL_TRY(tl_json_merge(arena, merged, metadata, err));
        tl_json_set(arena, members, "key_encoding", NULL);
        metadata = merged;
    }
    TL_TRY(tl_json_in("metadata", spec->format->normalize(arena, metadata, &metadata, err), err));
    tl_json_set(arena, members, "metadata", tl_json_count(metadata) ? metadata : NULL);
    return TL_OK;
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
    if (tl_json_is_true(tl_json_get(options, "minimal_spec")))
        tl_json_set(arena, spec->members, "metadata", NULL);
    return tl_update_members(arena, spec, options, schema, err);
}

static tl_code constrain(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err)
{
    return spec->format ? tl_chunked_schema(arena, spec->format,
                                            tl_json_get(spec->members, "metadata"), schema, err)
                        : TL_OK;
}

static unsigned flags_of(const tl_spec *spec, unsigned flags)
{
    flags |= tl_mode_from_json(spec->members);
    if (!(flags & (TL_READ | TL_WRITE))) flags |= TL_READ | TL_WRITE;
    return flags & (TL_CREATE | TL_DELETE_EXISTING) ? flags : flags | TL_OPEN;
}

static tl_code open_stored(tl_arena *arena, const tl_spec *spec, tl_context *context,
                           unsigned flags, tl_array **out, tl_error *err)
{
    tl_kvstore *store;
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &store, err));
    const tl_chunked_request request = {spec->format,         tl_all_formats, spec->members,
                                        &spec->schema,        store,          context,
                                        flags_of(spec, flags)};
    return tl_chunked_open(&request, out, err);
}

/* People also name the metadata file itself. Returns the folder, and the format if that tells it.
 */
static const char *folder_of(tl_arena *arena, const char *path, const tl_format **named)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (tl_formats format = tl_all_formats; (*named = *format); format++)
        if (tl_streq(name, (*format)->metadata_key))
            return tl_arena_text(arena, path, (size_t)(name - path));
    return *name ? tl_arena_printf(arena, "%s/", path) : path;
}

static tl_code fail_to_detect(const tl_kvstore *given, const tl_kvstore *folder, tl_error *err)
{
    bool is_file = false;
    if (*given->path && !tl_ends_with(given->path, "/")) tl_kv_exists(given, "", &is_file, NULL);
    tl_error_set(err, TL_FAILED_PRECONDITION, "Failed to detect format for %s: %s",
                 tl_kv_show(is_file ? given : folder, "").text,
                 is_file ? "it is a file of no known array format" : "there is no array there");
    if (err && !is_file) err->os_error = ENOENT;
    return TL_FAILED_PRECONDITION;
}

static tl_code open_detected(tl_arena *arena, const tl_spec *spec, tl_context *context,
                             unsigned flags, tl_array **out, tl_error *err)
{
    tl_kvstore *given, *folder;
    tl_survey found = {0};
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &given, err));
    const char *path = folder_of(arena, given->path, &found.format);
    TL_TRY(tl_kvstore_with_path(given, path, &folder, err));
    const bool creating = flags_of(spec, flags) & TL_CREATE;
    tl_code rc = found.format ? TL_OK : tl_survey_path(folder, tl_all_formats, &found, err);
    if (!rc && found.is_group)
        rc = tl_fail_group(folder, tl_all_formats,
                           creating ? TL_ALREADY_EXISTS : TL_FAILED_PRECONDITION, err);
    if (!rc && !found.format && !creating) rc = fail_to_detect(given, folder, err);
    tl_kvstore_release(folder);
    if (rc) return rc;

    const char *driver = tl_json_get_str(spec->schema.codec, "driver");
    if (!driver || !creating) driver = (found.format ? found.format : tl_all_formats[0])->name;
    tl_json *json = tl_spec_print(arena, spec),
            *kvstore = tl_json_edit(arena, tl_json_get(json, "kvstore"));
    tl_json_set_str(arena, kvstore, "path", path);
    tl_json_set(arena, json, "kvstore", kvstore);
    tl_json_set_str(arena, json, "driver", driver);
    tl_json_set(arena, json, "transform", NULL);
    tl_spec *named;
    TL_TRY(tl_spec_parse(arena, json, &named, err));
    return open_stored(arena, named, context, flags, out, err);
}

static tl_code url(tl_arena *arena, const tl_spec *spec, tl_builder *out, tl_error *err)
{
    if (tl_json_get(spec->members, "metadata_key"))
        return tl_invalid(err, "zarr2 URL syntax not supported with non-default metadata_key");
    TL_TRY(tl_kv_spec_url(tl_json_get(spec->members, "kvstore"), out, err));
    tl_builder_printf(out, "|%s:", spec->format ? spec->format->scheme : spec->kind->name);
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

static const char *const members[] = {"kvstore",      "path", "metadata", "metadata_cache_pool",
                                      "key_encoding", NULL};
static const char defaults[] =
    "{\"assume_cached_metadata\":false,\"assume_metadata\":false,\"create\":false,\"delete_"
    "existing\":false,"
    "\"fill_missing_data_reads\":true,\"open\":false,\"recheck_cached_data\":true,"
    "\"recheck_cached_metadata\":\"open\",\"store_data_equal_to_fill_value\":false}";
static const tl_resource_type *const resources[] = {&tl_cache_pool, &tl_data_copy_concurrency,
                                                    &tl_memory_limit, NULL};

const tl_kind tl_stored_kind = STORED_KIND("stored", open_stored);
const tl_kind tl_auto_kind = STORED_KIND("auto", open_detected);
