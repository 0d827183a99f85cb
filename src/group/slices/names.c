/* Finds the files of a volume of slices, and checks that none is missing. */
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "group/concat/concat.h"
#include "group/slices/slices.h"

static const char digits[] = "0123456789";

static bool is_picture_name(const char *path)
{
    const char *suffix = strrchr(path, '.');
    for (tl_formats f = tl_file_formats; suffix && *f; f++)
        for (const char *const *own = (*f)->suffixes; (*f)->is_picture && *own; own++)
            if (strcasecmp(suffix, *own) == 0) return true;
    return false;
}

tl_code tl_find_slices(tl_arena *arena, const tl_kvstore *store, tl_key_list *out, tl_error *err)
{
    const char *path = store->path;
    const bool has_slash = !*path || tl_ends_with(path, "/");
    bool is_folder = has_slash || tl_pattern_start(path) < 0;
    tl_key_list all;
    *out = (tl_key_list){0};
    if (!is_folder) TL_TRY(tl_expand_pattern(arena, store, path, &all, err));
    /* The name of a folder may have brackets too. */
    is_folder = is_folder || (all.count == 1 && tl_streq(all.keys[0], path));
    if (is_folder)
        TL_TRY(tl_expand_pattern(
            arena, store, tl_arena_printf(arena, "%s%s*", path, has_slash ? "" : "/"), &all, err));
    const char **keys = tl_arena_array(arena, all.count + 1, sizeof *keys);
    if (!(out->keys = keys)) return tl_no_memory(err);
    for (size_t i = 0; i < all.count; i++)
        if (is_picture_name(all.keys[i])) keys[out->count++] = all.keys[i];
    if (is_folder && out->count == 1) out->count = 0;
    return TL_OK;
}

/* The length of what comes before the first number or character in which they differ. */
static size_t common_start(const char *a, const char *b)
{
    size_t length = 0;
    while (a[length] && a[length] == b[length]) length++;
    while (length && strchr(digits, a[length - 1])) length--;
    return length;
}

static bool differ_only_in_numbers(const char *a, const char *b)
{
    while (*a || *b) {
        const size_t left = strspn(a, digits), right = strspn(b, digits);
        if (!left != !right || (!left && *a != *b)) return false;
        a += left ? left : 1;
        b += right ? right : 1;
    }
    return true;
}

static tl_json_text show(const char *path, size_t from)
{
    while (from && path[from - 1] != '/') from--;
    return tl_json_show(&(tl_json){TL_JSON_STRING, 0, strlen(path + from), {path + from}});
}

static tl_code check_pair(const char *a, const char *b, size_t start, tl_error *err)
{
    const size_t own = common_start(a, b), shown = own < start ? own : start;
    if (!differ_only_in_numbers(a, b) || own != start)
        return tl_undecodable(err,
                              "%s and %s are not numbered alike. Choose one series with a pattern",
                              show(a, shown).text, show(b, shown).text);
    const uint64_t before = strtoull(a + start, NULL, 10), after = strtoull(b + start, NULL, 10);
    if (before == after)
        return tl_undecodable(err, "%s and %s have the same number", show(a, start).text,
                              show(b, start).text);
    if (after == before + 1) return TL_OK;
    return tl_undecodable(err, "Number %" PRIu64 " is missing between %s and %s", before + 1,
                          show(a, start).text, show(b, start).text);
}

tl_code tl_check_slice_numbers(const tl_kvstore *store, tl_key_list paths, tl_error *err)
{
    const size_t start = paths.count > 1 ? common_start(paths.keys[0], paths.keys[1]) : 0;
    tl_code rc = TL_OK;
    for (size_t i = 1; !rc && i < paths.count; i++)
        rc = check_pair(paths.keys[i - 1], paths.keys[i], start, err);
    return rc ? tl_wrap(err, rc, "In the slices of %s", tl_kv_show(store, "").text) : TL_OK;
}

const char *tl_slice_axis(tl_key_list paths)
{
    const char *path = paths.keys[0];
    size_t end = paths.count > 1 ? common_start(path, paths.keys[1]) : 0;
    if (end && strchr("_- ", path[end - 1])) end--;
    size_t start = end;
    while (start && (path[start - 1] | 0x20) >= 'a' && (path[start - 1] | 0x20) <= 'z') start--;
    for (const char *const *word = TL_NAMES("t", "tp", "time", "c", "ch", "channel"); *word; word++)
        if (strlen(*word) == end - start && strncasecmp(path + start, *word, end - start) == 0)
            return **word == 't' ? "t" : "c";
    return "z";
}
