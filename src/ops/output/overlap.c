/* Tells whether two paths lead to the same keys. */
#include "ops/output/destination.h"

enum { MOST_PARENTS = 512 };

static bool path_holds(const char *outer, const char *inner)
{
    const size_t length = strlen(outer) - tl_ends_with(outer, "/");
    return !*outer || (strncmp(outer, inner, length) == 0 && strchr("/", inner[length]));
}

/* The nearest folder on the way to `path` that exists. */
static tl_code existing_part(tl_arena *arena, tl_kv *kv, const char *path, const char **out,
                             tl_error *err)
{
    for (*out = path; **out && !kv->ops->identify(kv, *out, arena);) {
        size_t length = strlen(*out);
        while (length && path[length - 1] == '/') length--;
        const size_t end = length;
        while (length && path[length - 1] != '/') length--;
        if (end - length == 2 && tl_starts_with(path + length, ".."))
            return tl_invalid(err, "\"%s\" leads back out of a folder that does not exist", path);
        *out = tl_arena_text(arena, path, length);
    }
    return TL_OK;
}

/* Links and mounts give a folder many spellings, so the system is asked for each parent. */
static tl_code folder_holds(tl_arena *arena, const tl_kvstore *outer, const tl_kvstore *inner,
                            bool *out, tl_error *err)
{
    tl_kv *kv = inner->kv;
    const char *wanted = kv->ops->identify(outer->kv, outer->path, arena), *path, *last = NULL;
    TL_TRY(existing_part(arena, kv, inner->path, &path, err));
    if (*path && !tl_ends_with(path, "/")) {
        const char *folder = tl_arena_printf(arena, "%s/", path), *slash = strrchr(path, '/');
        *out = tl_streq(wanted, kv->ops->identify(kv, path, arena));
        path = kv->ops->identify(kv, folder, arena)
                   ? folder
                   : tl_arena_text(arena, path, slash ? (size_t)(slash + 1 - path) : 0);
    }
    for (int level = 0; wanted && !*out && level < MOST_PARENTS; level++) {
        const char *found = kv->ops->identify(kv, path, arena);
        if (!found || tl_streq(found, last)) break;
        *out = tl_streq(found, wanted);
        last = found;
        path = tl_arena_printf(arena, "%s../", path);
    }
    return TL_OK;
}

static tl_code holds(tl_arena *arena, const tl_kvstore *outer, const tl_kvstore *inner, bool *out,
                     tl_error *err)
{
    tl_kv *a = outer->kv, *b = inner->kv;
    *out = false;
    /* An archive is written as a whole, so in it all paths are one. */
    if (a->ops == b->ops && a->ops->identify && !a->ops->archive) {
        if (a->ops->base_of && !a->base_count) return folder_holds(arena, outer, inner, out, err);
        if (tl_streq(a->ops->identify(a, "", arena), b->ops->identify(b, "", arena))) {
            *out = path_holds(outer->path, inner->path);
            return TL_OK;
        }
    }
    for (size_t i = 0; i < a->base_count && !*out; i++)
        TL_TRY(holds(arena, a->bases[i], inner, out, err));
    for (size_t i = 0; i < b->base_count && !*out; i++)
        TL_TRY(holds(arena, outer, b->bases[i], out, err));
    return TL_OK;
}

tl_code tl_store_holds(const tl_kvstore *outer, const tl_kvstore *inner, bool *out, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, holds(&arena, outer, inner, out, err), err);
}

tl_code tl_stores_overlap(const tl_kvstore *a, const tl_kvstore *b, bool *out, tl_error *err)
{
    TL_TRY(tl_store_holds(a, b, out, err));
    return *out ? TL_OK : tl_store_holds(b, a, out, err);
}

tl_code tl_check_no_links_into(const tl_kvstore *source, const tl_kvstore *target, tl_error *err)
{
    const tl_store_jobs *jobs = tl_jobs_of_store(target);
    for (size_t i = 0; i < source->kv->base_count; i++)
        TL_TRY(tl_check_no_links_into(source->kv->bases[i], target, err));
    return jobs->check_apart && source->kv->ops == target->kv->ops
               ? jobs->check_apart(source, target, err)
               : TL_OK;
}
