/* Follows the symbolic links inside local folders, which can join two that lie apart. */
#include "stores/file/file.h"
#include "stores/file/ops/jobs.h"

/* The path of a key, without links among its folders. */
static tl_code real_path(const tl_kvstore *store, const char *key, tl_path *out, tl_error *err)
{
    tl_arena arena = {0};
    const char *whole = tl_arena_printf(&arena, "%s%s", store->path, key);
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc) rc = tl_file_path((const tl_file_kv *)store->kv, whole, out, err);
    if (!rc) rc = tl_path_resolve(out->text, out, err);
    return tl_arena_finish(&arena, rc, err);
}

static bool is_folder(const tl_kvstore *store)
{
    return !*store->path || tl_ends_with(store->path, "/");
}

tl_code tl_file_check_inside(const tl_kvstore *store, const char *key, tl_error *err)
{
    tl_path root, path;
    if (!is_folder(store)) return TL_OK;
    TL_TRY(real_path(store, "", &root, err));
    TL_TRY(real_path(store, key, &path, err));
    return tl_starts_with(path.text, root.text)
               ? TL_OK
               : tl_fail(err, TL_FAILED_PRECONDITION,
                         "%s lies behind a link that leaves the target, so it is not overwritten",
                         tl_kv_show(store, key).text);
}

typedef struct search {
    const tl_kvstore *source, *target;
    tl_path root; /* Of the target. */
} search;

/* Each link of a chain counts, since the chain breaks if any is deleted. */
static tl_code follow_key(void *arg, const char *key, tl_error *err)
{
    const search *s = arg;
    tl_path path;
    TL_TRY(real_path(s->source, key, &path, err));
    for (int links = 0; !tl_starts_with(path.text, s->root.text); links++) {
        if (links == TL_MAX_LINKS || !tl_path_follow(&path)) return tl_work_check(err);
        TL_TRY(tl_path_resolve(path.text, &path, err));
    }
    return tl_invalid(err, "The target, %s, overlaps the source: %s is linked to it",
                      tl_kv_show(s->target, "").text, tl_kv_show(s->source, key).text);
}

tl_code tl_file_check_apart(const tl_kvstore *source, const tl_kvstore *target, tl_error *err)
{
    search s = {.source = source, .target = target};
    if (!is_folder(source) || !is_folder(target)) return TL_OK;
    TL_TRY(real_path(target, "", &s.root, err));
    return tl_kv_list(source, "", &(tl_lister){.found = follow_key, .arg = &s, .shallow = false},
                      err);
}
