/* Finds the format of what lies at a path. */
#include <errno.h>

#include "array/chunked.h"
#include "open/spec.h"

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

tl_code tl_open_detected(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err)
{
    tl_kvstore *given, *folder;
    tl_survey found = {0};
    TL_TRY(tl_open_kvstore_member(arena, spec, context, &given, err));
    const char *path = folder_of(arena, given->path, &found.format);
    TL_TRY(tl_kvstore_with_path(given, path, &folder, err));
    const bool creating = tl_open_flags(spec, flags) & TL_CREATE;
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
    return tl_stored_kind.open(arena, named, context, flags, out, err);
}
