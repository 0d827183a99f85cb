/* Keeps a safe store of local files inside the folder at which it was opened. */
#include "kv/safe.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/file.h"

typedef struct tl_fence {
    const char *named;  /* The caller's own path, which may lead anywhere. */
    const char *folder; /* Without links: that path, or for a file, the folder that it is in. */
} tl_fence;

typedef struct local_path {
    char text[2 * TL_MAX_KEY];
} local_path;

static void spell(const tl_kv *kv, const char *key, local_path *out)
{
    const char *base = kv->ops->base_of(kv, &key);
    snprintf(out->text, sizeof out->text, "%s%s", base, key);
}

static bool drop_last_part(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || tl_streq(path, "/")) return false;
    slash[slash == path] = '\0';
    return true;
}

/* Where the path leads, as far as it exists. A link to nothing could lead anywhere. */
static tl_code resolve(char *path, char real[static TL_OS_MAX_PATH], tl_error *err)
{
    for (int cause; (cause = tl_os_realpath(path, real));) {
        tl_os_status status;
        if (!tl_os_lstat(path, &status) && status.kind == TL_OS_LINK)
            return tl_unsafe(err, "a symbolic link leads to nothing");
        if ((cause != ENOENT && cause != ENOTDIR) || !drop_last_part(path))
            return tl_fail_os(err, cause, "Cannot tell where it leads");
    }
    return TL_OK;
}

tl_code tl_kv_make_safe(const tl_kvstore *store, tl_error *err)
{
    tl_kv *kv = store->kv;
    kv->safe = true;
    for (size_t i = 0; i < kv->base_count; i++) TL_TRY(tl_kv_make_safe(kv->bases[i], err));
    if (!kv->ops->base_of) return TL_OK;
    local_path path;
    char real[TL_OS_MAX_PATH];
    tl_os_status status;
    spell(kv, store->path, &path);
    if (tl_os_stat(path.text, &status) || status.kind != TL_OS_FOLDER) drop_last_part(path.text);
    TL_TRY(tl_kv_wrap(store, "", "opening", resolve(path.text, real, err), err));
    tl_fence *fence = tl_arena_array(&kv->arena, 1, sizeof *fence);
    if (!fence) return tl_no_memory(err);
    *fence = (tl_fence){tl_arena_copy(&kv->arena, store->path),
                        tl_arena_copy(&kv->arena, real[1] ? real : "")};
    kv->fence = fence;
    return tl_arena_check(&kv->arena, TL_OK, err);
}

/* Where the folder is REPO/snapshots/REVISION or lies in that, gives the length of "REPO/". */
static size_t repository_length(const char *folder)
{
    const char *last = NULL;
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) last = at;
    return last ? (size_t)(last + 1 - folder) : 0;
}

/* In the Hub's cache, the files of a snapshot are links to REPO/blobs/NAME. Those may be links in
 * turn, to blobs/XX/HASH beside the repository. */
static bool is_cached_blob(const char *folder, const char *real)
{
    static const char blobs[] = "blobs/", digits[] = "0123456789abcdef";
    enum { HASH_DIGITS = 64 };
    size_t length = repository_length(folder);
    if (!length) return false;
    if (!strncmp(real, folder, length) && tl_starts_with(real + length, blobs))
        return !strchr(real + length + strlen(blobs), '/');
    do length--;
    while (length && folder[length - 1] != '/');
    if (!length || strncmp(real, folder, length) != 0 || !tl_starts_with(real + length, blobs))
        return false;
    const char *name = real + length + strlen(blobs);
    return strspn(name, digits) == 2 && name[2] == '/' && strspn(name + 3, digits) == HASH_DIGITS &&
           !name[3 + HASH_DIGITS];
}

tl_code tl_kv_check_fence(const tl_kv *kv, const char *key, tl_error *err)
{
    if (!kv->fence || tl_streq(key, kv->fence->named)) return TL_OK;
    local_path path;
    char real[TL_OS_MAX_PATH];
    spell(kv, key, &path);
    TL_TRY(resolve(path.text, real, err));
    const size_t length = strlen(kv->fence->folder);
    if (tl_starts_with(real, kv->fence->folder) && (!real[length] || real[length] == '/'))
        return TL_OK;
    if (is_cached_blob(kv->fence->folder, real)) return TL_OK;
    return tl_unsafe(err, "a symbolic link leads outside the location that was opened");
}
