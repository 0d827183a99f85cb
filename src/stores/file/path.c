/* Takes paths apart, and gives each place one spelling. */
#include "stores/file/file.h"

#include <inttypes.h>
#include <stdio.h>

/* A path that is cut short here is still too long for the system, and so names no other file. */
const char *tl_path_beside(const char *path, const char *name, tl_path *out)
{
    const size_t length = (size_t)(strrchr(path, '/') + 1 - path);
    memmove(out->text, path, length);
    const size_t rest = strnlen(name, sizeof out->text - length - 1);
    memcpy(out->text + length, name, rest);
    out->text[length + rest] = '\0';
    return out->text;
}

bool tl_path_up(tl_path *path)
{
    size_t length = strlen(path->text) - 1;
    while (length && path->text[length - 1] != '/') length--;
    if (length) path->text[length] = '\0';
    return length;
}

bool tl_path_follow(tl_path *path)
{
    char target[TL_MAX_KEY];
    if (tl_os_readlink(path->text, target, sizeof target)) return false;
    tl_path_beside(*target == '/' ? "/" : path->text, target + (*target == '/'), path);
    return true;
}

static tl_code descend(tl_path *at, const char *rest, int *links, tl_error *err)
{
    for (size_t length; *rest; rest += length + (rest[length] == '/')) {
        length = strcspn(rest, "/");
        if (rest[length] && length <= 2 && strspn(rest, ".") == length) {
            if (length == 2) tl_path_up(at);
            continue;
        }
        const size_t start = strlen(at->text);
        if (start + length + 1 >= TL_MAX_KEY)
            return tl_invalid(err, "The path is longer than the limit of %d bytes", TL_MAX_KEY - 1);
        memcpy(at->text + start, rest, length);
        at->text[start + length] = '\0';
        if (!rest[length]) break;
        char target[TL_MAX_KEY + 1];
        const int cause = tl_os_readlink(at->text, target, TL_MAX_KEY);
        if (cause) {
            if (cause != EINVAL && cause != EACCES && !tl_is_missing(cause))
                return tl_fail_os(err, cause, "Cannot examine \"%s\"", at->text);
            memcpy(at->text + start + length, "/", 2);
            continue;
        }
        if (++*links > TL_MAX_LINKS)
            return tl_fail_os(err, ELOOP, "Cannot follow \"%s\"", at->text);
        memcpy(target + strlen(target), "/", 2);
        at->text[*target == '/' ? 1 : start] = '\0';
        TL_TRY(descend(at, target, links, err));
    }
    return TL_OK;
}

tl_code tl_path_descend(tl_path *folder, const char *rest, tl_error *err)
{
    return descend(folder, rest, &(int){0}, err);
}

tl_code tl_path_resolve(const char *path, tl_path *out, tl_error *err)
{
    if (*path != '/')
        return tl_fail(err, TL_FAILED_PRECONDITION, "The working folder of \"%s\" is gone", path);
    tl_path at;
    memcpy(at.text, "/", 2);
    TL_TRY(tl_path_descend(&at, path, err));
    memcpy(out->text, at.text, strlen(at.text) + 1);
    return TL_OK;
}

/* Only the deepest name that exists can be the dangling link: those above it were followed. */
tl_code tl_path_check_folders(const char *path, size_t known, tl_error *err)
{
    tl_path at;
    tl_os_status status;
    stpcpy(at.text, path);
    for (char *slash;
         (slash = strrchr(at.text, '/')) && slash > at.text && slash >= at.text + known;) {
        *slash = '\0';
        int cause = tl_os_lstat(at.text, &status);
        if (tl_is_missing(cause)) continue;
        if (cause) return tl_fail_os(err, cause, "Cannot examine \"%s\"", at.text);
        if (status.kind != TL_OS_LINK || !(cause = tl_os_stat(at.text, &status))) break;
        return tl_is_missing(cause)
                   ? tl_fail(err, TL_FAILED_PRECONDITION,
                             "\"%s\" is a symbolic link to something that does not exist", at.text)
                   : tl_fail_os(err, cause, "Cannot follow \"%s\"", at.text);
    }
    return TL_OK;
}

uint64_t tl_file_parse_id(const char *digits)
{
    uint64_t id = 0;
    for (int i = 0; i < TL_ID_DIGITS; i++) {
        const int digit = tl_hex_digit(digits[i]);
        if (digit < 0 || (digits[i] >= 'A' && digits[i] <= 'F')) return 0;
        id = id << 4 | (uint64_t)digit;
    }
    return id;
}

const char *tl_temporary_path(const char *path, uint64_t id, tl_path *out)
{
    char name[32];
    snprintf(name, sizeof name, ".%016" PRIx64 TL_PRIVATE_SUFFIX, id);
    return tl_path_beside(path, name, out);
}

/* Links cannot cross from one mount of a file system to another, so those are two domains. */
tl_code tl_file_locate(tl_kv *kv, const char *key, tl_arena *arena, tl_site *out, tl_error *err)
{
    tl_path path;
    TL_TRY(tl_file_path((tl_file_kv *)kv, key, &path, err));
    TL_TRY(tl_path_resolve(path.text, &path, err));
    out->path = tl_arena_copy(arena, path.text);
    tl_path_beside(path.text, "", &path);
    tl_os_volume volume;
    for (int cause; (cause = tl_os_volume_of(path.text, &volume));)
        if ((!tl_is_missing(cause) && cause != EACCES) || !tl_path_up(&path))
            return tl_fail_os(err, cause, "Cannot examine \"%s\"", path.text);
    out->domain =
        tl_arena_printf(arena, "file system %" PRIu64 ":%" PRIu64, volume.device, volume.mount);
    return TL_OK;
}
