/* Finds a scale of a precomputed volume, or adds one. */
#include <inttypes.h>

#include "formats/precomputed/precomputed.h"
#include "platform/bytes.h"

tl_code tl_scale_folder(const char *key, char folder[static TL_MAX_SCALE_FOLDER], tl_error *err)
{
    if (strlen(key) + 2 > TL_MAX_SCALE_FOLDER)
        return tl_invalid(err, "The scale's key is too long");
    /* Some servers take a backslash for a slash. */
    bool outside = *key == '/' || strchr(key, '\\');
    char *end = folder;
    for (const char *at = key; *at && !outside; at += *at == '/') {
        const size_t length = strcspn(at, "/");
        if (length == 2 && tl_starts_with(at, "..")) {
            outside = end == folder;
            while (end > folder && --end > folder && end[-1] != '/') continue;
        } else if (length > (*at == '.')) {
            end = tl_put_bytes(end, at, length);
            *end++ = '/';
        }
        at += length;
    }
    *end = '\0';
    return outside ? tl_invalid(err, "The scale's key \"%s\" leads outside the volume", key)
                   : TL_OK;
}

static const char *skip_number(const char *at)
{
    at += *at == '-';
    const size_t digits = strspn(at, "0123456789");
    return digits ? at + digits : NULL;
}

const tl_alternative tl_cloudvolume_suffixes[] = {
    {.suffix = ".gz", .compressor = &tl_gzip},
#ifdef TL_WITH_NETWORK
    {.suffix = ".br", .compressor = &tl_brotli},
#else
    {.suffix = ".br"},
#endif
    {.suffix = ".zstd", .compressor = &tl_zstd}, {.suffix = ".xz", .compressor = &tl_xz},
    {.suffix = ".bz2", .compressor = &tl_bzip2}, {.suffix = NULL},
};

bool tl_is_chunk_suffix(const char *text)
{
    const tl_alternative *found = tl_alternative_of(tl_cloudvolume_suffixes, text);
    return tl_streq(text, found ? found->suffix : "");
}

bool tl_is_scale_file(const char *name)
{
    const size_t digits = strspn(name, "0123456789abcdef");
    if (digits && tl_streq(name + digits, ".shard")) return true;
    const char *at = skip_number(name);
    for (const char *separator = "-_-_-"; at && *separator; separator++)
        at = *at == *separator ? skip_number(at + 1) : NULL;
    return at && tl_is_chunk_suffix(at);
}

static bool is_in_folder(const tl_json *scale, const char *path, size_t length)
{
    char folder[TL_MAX_SCALE_FOLDER];
    const char *key = tl_json_get_str(scale, "key");
    return key && !tl_scale_folder(key, folder, NULL) && strlen(folder) == length &&
           memcmp(folder, path, length) == 0;
}

static bool owns_key(const tl_json *info, const char *key)
{
    const tl_json *scales = tl_json_get(info, "scales");
    const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
    for (size_t i = 0; i < tl_json_count(scales) && tl_is_scale_file(name); i++)
        if (is_in_folder(tl_json_at(scales, i), key, (size_t)(name - key))) return true;
    return false;
}

static bool recognizes(const tl_json *info)
{
    return tl_json_is(tl_json_get(info, "scales"), TL_JSON_ARRAY);
}

static bool has_units(const tl_json *scale, const tl_unit *units)
{
    for (size_t d = 0; d < TL_SPACE; d++) {
        double size;
        if (units[d].base &&
            (!tl_json_to_double(tl_json_at(tl_json_get(scale, "resolution"), d), &size) ||
             size != units[d].multiplier))
            return false;
    }
    return true;
}

static tl_code choose(tl_arena *arena, const tl_json *info, const tl_schema *schema, tl_json *spec,
                      bool *absent, tl_error *err)
{
    tl_scale volume;
    TL_TRY(tl_multiscale_of_info(arena, info, &volume, err));
    const tl_json *scales = tl_json_get(info, "scales"),
                  *wanted = tl_json_get(spec, "scale_metadata");
    const int64_t count = (int64_t)tl_json_count(scales);
    int64_t index;
    if (tl_json_to_int(tl_json_get(spec, "scale_index"), &index)) {
        *absent = index >= count;
        return !*absent ? TL_OK
                        : tl_fail(err, TL_FAILED_PRECONDITION,
                                  "Scale %" PRId64 " does not exist, number of scales is %" PRId64,
                                  index, count);
    }
    const tl_json *key = tl_json_get(wanted, "key"), *size = tl_json_get(wanted, "resolution");
    tl_json *keys = tl_json_array(arena);
    for (index = 0; index < count; index++) {
        const tl_json *scale = tl_json_at(scales, (size_t)index);
        tl_json_push(arena, keys, tl_json_get(scale, "key"));
        if ((key && !tl_json_equal(key, tl_json_get(scale, "key"))) ||
            (size && !tl_json_equal(size, tl_json_get(scale, "resolution"))) ||
            !has_units(scale, schema->units))
            continue;
        tl_json_set(arena, spec, "scale_index", tl_json_int(arena, index));
        return TL_OK;
    }
    *absent = true;
    return tl_fail(err, TL_NOT_FOUND,
                   "No scale found matching the key, resolution or units. The volume has %s",
                   tl_json_show(keys).text);
}

static tl_code inherit(tl_arena *arena, const tl_json *info, tl_json *spec, tl_error *err)
{
    tl_scale volume;
    TL_TRY(tl_multiscale_of_info(arena, info, &volume, err));
    tl_json_set_str(arena, volume.multiscale, "data_type", volume.dtype->name);
    TL_TRY(tl_json_merge(arena, volume.multiscale, tl_json_get(spec, "multiscale_metadata"), err));
    tl_json_set(arena, spec, "multiscale_metadata", volume.multiscale);
    return TL_OK;
}

static tl_code check_vacancy(const tl_json *scales, const tl_json *spec, const tl_json *new,
                             tl_error *err)
{
    const int64_t count = (int64_t)tl_json_count(scales);
    int64_t index = count;
    tl_json_to_int(tl_json_get(spec, "scale_index"), &index);
    if (index < count)
        return tl_fail(err, TL_ALREADY_EXISTS, "Scale index %" PRId64 " already exists", index);
    if (index > count)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Scale index to create (%" PRId64 ") must equal the existing number of "
                       "scales (%" PRId64 ")",
                       index, count);
    char folder[TL_MAX_SCALE_FOLDER];
    TL_TRY(tl_scale_folder(tl_json_get_str(new, "key"), folder, err));
    const bool named = tl_json_get(tl_json_get(spec, "scale_metadata"), "key");
    for (size_t i = 0; i < tl_json_count(scales); i++) {
        const tl_json *old = tl_json_at(scales, i);
        const bool same_key = is_in_folder(old, folder, strlen(folder));
        const char *what = same_key ? "key" : "resolution";
        if (same_key || (!named && tl_json_equal(tl_json_get(old, what), tl_json_get(new, what))))
            return tl_fail(err, TL_ALREADY_EXISTS, "Scale with %s %s already exists", what,
                           tl_json_show(tl_json_get(new, what)).text);
    }
    return TL_OK;
}

static tl_code append(tl_arena *arena, const tl_json *info, tl_json *spec, const tl_json **made,
                      tl_error *err)
{
    const tl_json *old = tl_json_get(info, "scales"), *new = tl_json_get(*made, "scales");
    new = tl_json_at(new, tl_json_count(new) - 1);
    TL_TRY(check_vacancy(old, spec, new, err));
    if (info) {
        tl_scale a, b;
        TL_TRY(tl_multiscale_of_info(arena, info, &a, err));
        TL_TRY(tl_multiscale_of_info(arena, *made, &b, err));
        if (a.dtype != b.dtype || a.channels != b.channels)
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "The volume now has another data type or number of channels");
    }
    tl_json *scales = tl_json_array(arena), *joined = tl_json_edit(arena, info ? info : *made);
    for (size_t i = 0; i < tl_json_count(old); i++) tl_json_push(arena, scales, tl_json_at(old, i));
    tl_json_push(arena, scales, new);
    tl_json_set(arena, joined, "scales", scales);
    tl_json_set(arena, spec, "scale_index", tl_json_uint(arena, tl_json_count(old)));
    *made = joined;
    return TL_OK;
}

const tl_collection_ops tl_scales = {.index_member = "scale_index",
                                     .recognizes = recognizes,
                                     .choose = choose,
                                     .inherit = inherit,
                                     .append = append,
                                     .owns_key = owns_key};
