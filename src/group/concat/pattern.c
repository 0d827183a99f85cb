/* Finds the paths in a store that match a pattern, as a shell does, one level of folders at a time.
 */
#include <fnmatch.h>
#include <stdlib.h>

#include "group/concat/concat.h"

#define WILDCARDS "*?["

/* Links between folders can form a loop. */
enum { DEEPEST_SEARCH = 32 };

ptrdiff_t tl_pattern_start(const char *path)
{
    const char *at = strpbrk(path, WILDCARDS);
    if (!at) return -1;
    while (at > path && at[-1] != '/') at--;
    return at - path;
}

typedef struct listed {
    const struct level *level;
    tl_builder names; /* Each is terminated. */
    const char *exact;
} listed;

typedef struct level {
    const tl_kvstore *store;
    const tl_json *folders;
    const char *name; /* The pattern for this level. */
    bool wants_folders;
    listed *results; /* For each folder. */
} level;

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    listed *result = arg;
    const level *l = result->level;
    const bool is_folder = tl_ends_with(key, "/");
    char name[TL_MAX_KEY];
    const size_t length = strlen(key) - is_folder;
    if (!length || length >= sizeof name || (l->wants_folders && !is_folder)) return TL_OK;
    memcpy(name, key, length);
    name[length] = '\0';
    if (tl_streq(name, l->name))
        result->exact = l->name;
    else if (fnmatch(l->name, name, FNM_PERIOD | FNM_NOESCAPE) == 0)
        tl_builder_add(&result->names, name, length + 1);
    return result->names.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code list_folder(void *arg, int64_t index, tl_error *err)
{
    const level *l = arg;
    tl_arena arena = {0};
    const tl_kvstore *folder;
    const tl_lister lister = {
        .found = note_key, .arg = &l->results[index], .shallow = true, .is_search = true};
    l->results[index].level = l;
    tl_code rc =
        tl_kvstore_at(&arena, l->store, tl_json_at(l->folders, (size_t)index)->text, &folder, err);
    if (!rc) {
        const char *start = tl_arena_text(&arena, l->name, strcspn(l->name, WILDCARDS));
        rc = tl_kv_wrap(folder, "", "listing", tl_kv_list(folder, start, &lister, err), err);
    }
    return tl_arena_finish(&arena, rc, err);
}

/* Replaces each of `*paths`, which are folders, with its matches. A name that is the pattern itself
 * is the only one. */
static tl_code descend(tl_arena *arena, level l, tl_json **paths, tl_error *err)
{
    const size_t count = tl_json_count(*paths);
    tl_json *found = tl_json_array(arena);
    l.folders = *paths;
    if (!(l.results = tl_arena_zeroed(arena, (count + 1) * sizeof *l.results)))
        return tl_no_memory(err);
    const tl_code rc = tl_parallel_for((int64_t)count, TL_MIB, list_folder, &l, err);
    for (size_t i = 0; i < count; i++) {
        const listed *r = &l.results[i];
        const char *names = r->exact ? r->exact : r->names.data;
        const size_t size = r->exact ? strlen(r->exact) : r->names.length;
        for (size_t at = 0; !rc && at < size; at += strlen(names + at) + 1)
            tl_json_push(
                arena, found,
                tl_json_string(arena, tl_arena_printf(arena, "%s%s%s", tl_json_at(*paths, i)->text,
                                                      names + at, l.wants_folders ? "/" : "")));
        free(r->names.data);
    }
    *paths = found;
    return tl_arena_check(arena, rc, err);
}

/* Adds the folders below them at any depth. */
static tl_code add_all_below(tl_arena *arena, const tl_kvstore *store, tl_json *paths,
                             tl_error *err)
{
    tl_json *below = paths;
    for (int depth = 0; tl_json_count(below); depth++) {
        if (depth == DEEPEST_SEARCH)
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "Folders are nested more than %d deep at %s", DEEPEST_SEARCH,
                           tl_json_show(tl_json_at(below, 0)).text);
        TL_TRY(descend(arena, (level){.store = store, .name = "*", .wants_folders = true}, &below,
                       err));
        for (size_t i = 0; i < below->length; i++) tl_json_push(arena, paths, tl_json_at(below, i));
    }
    return TL_OK;
}

static int compare_naturally(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    static const char digits[] = "0123456789";
    while (*a || *b) {
        if (!strspn(a, digits) || !strspn(b, digits)) {
            if (*a != *b) return (unsigned char)*a - (unsigned char)*b;
            a++, b++;
            continue;
        }
        a += strspn(a, "0");
        b += strspn(b, "0");
        const size_t length = strspn(a, digits), other = strspn(b, digits);
        const int order = length != other ? (length < other ? -1 : 1) : strncmp(a, b, length);
        if (order) return order;
        a += length;
        b += length;
    }
    return tl_compare_names(left, right);
}

tl_code tl_expand_pattern(tl_arena *arena, const tl_kvstore *store, const char *pattern,
                          tl_key_list *out, tl_error *err)
{
    const char *rest = pattern + tl_pattern_start(pattern);
    tl_json *paths = tl_json_array(arena);
    tl_json_push(arena, paths,
                 tl_json_scalar(arena, TL_JSON_STRING, pattern, (size_t)(rest - pattern)));
    for (; *rest; rest += strspn(rest, "/")) {
        const char *name = tl_arena_text(arena, rest, strcspn(rest, "/"));
        rest += strcspn(rest, "/");
        const level l = {.store = store, .name = name, .wants_folders = *rest};
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(tl_streq(name, "**") && *rest ? add_all_below(arena, store, paths, err)
                                             : descend(arena, l, &paths, err));
    }
    const size_t count = tl_json_count(paths);
    const char **keys = tl_arena_array(arena, count + 1, sizeof *keys);
    if (!keys) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) keys[i] = tl_json_at(paths, i)->text;
    qsort(keys, count, sizeof *keys, compare_naturally);
    *out = (tl_key_list){.keys = keys};
    /* A bucket may have an object and a folder of one name. */
    for (size_t i = 0; i < count; i++)
        if (!i || !tl_streq(keys[out->count - 1], keys[i])) keys[out->count++] = keys[i];
    return TL_OK;
}
