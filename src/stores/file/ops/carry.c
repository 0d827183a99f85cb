/* Links other people's files from the old checkpoint's folder into the new one. */
#include "stores/file/ops/carry.h"

#include <errno.h>
#include <stdio.h>

#include "stores/file/file.h"
#include "stores/file/ops/folders.h"

typedef struct pass {
    tl_carrying *carrying;
    const char *from, *to;
    bool changed;
} pass;

/* A folder is the checkpoint's if its metadata is, and so are the private files in it. */
static bool is_own(const tl_output *output, const char *key)
{
    const char *slash = strrchr(key, '/');
    if (!*key || tl_is_removed_name(slash ? slash + 1 : key)) return true;
    if (!tl_ends_with(key, "/") && !tl_ends_with(key, TL_PRIVATE_SUFFIX))
        return output->was_own(output->old, key);
    if (!slash) return true;
    tl_path metadata;
    snprintf(metadata.text, sizeof metadata.text, "%.*s/%s", (int)(slash - key), key, output->root);
    return output->was_own(output->old, metadata.text);
}

static tl_code cannot_keep(const char *path, int cause, tl_error *err)
{
    return tl_fail_os(err, cause, "Cannot keep \"%s\", which is no part of the checkpoint", path);
}

static tl_code carry_one(void *arg, const char *path, tl_error *err)
{
    pass *p = arg;
    const tl_output *output = p->carrying->output;
    const char *key = path + strlen(p->from);
    tl_os_status status, there;
    tl_path to;
    if (is_own(output, key)) return TL_OK;
    int cause = tl_os_lstat(path, &status);
    if (cause) return cause == ENOENT ? TL_OK : cannot_keep(path, cause, err);
    if (snprintf(to.text, sizeof to.text, "%s%s", p->to, key) >= TL_MAX_KEY)
        return cannot_keep(path, ENAMETOOLONG, err);
    tl_entry *entry = tl_table_insert(&p->carrying->seen, key, strlen(key));
    if (!entry) return tl_no_memory(err);
    const uint64_t *before = entry->value;
    if (before && *before == status.inode) return TL_OK;
    uint64_t *inode = entry->value = tl_arena_array(output->arena, 1, sizeof *inode);
    if (!inode) return tl_no_memory(err);
    *inode = status.inode;
    p->changed = true;
    TL_TRY(tl_folder_prepare(to.text, strlen(p->to), err));
    if (status.kind == TL_OS_FOLDER) {
        tl_os_chmod(to.text, status.mode);
        return TL_OK;
    }
    if (!before) {
        cause = tl_os_link(path, to.text);
        if (!cause || cause == ENOENT) return TL_OK;
        return cause == EEXIST ? tl_output_fail_in_the_way(output, key, err)
                               : cannot_keep(path, cause, err);
    }
    /* It has been replaced in the old folder. A replacement in the new one is later still. */
    if (tl_os_lstat(to.text, &there) == 0 && there.inode != *before) return TL_OK;
    cause = tl_os_rename(path, to.text);
    return cause ? cannot_keep(path, cause, err) : TL_OK;
}

static tl_code refuse_foreign(void *arg, const char *path, tl_error *err)
{
    const pass *p = arg;
    if (tl_ends_with(path, "/") || is_own(p->carrying->output, path + strlen(p->from)))
        return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The file system has no hard links, by which to keep \"%s\", which is no part "
                   "of the checkpoint; move it away, or save to a new place",
                   path);
}

tl_code tl_carry_refuse(const tl_output *output, const char *from, tl_error *err)
{
    tl_carrying carrying = {.output = output};
    return tl_folder_walk(from, refuse_foreign, &(pass){.carrying = &carrying, .from = from}, err);
}

tl_code tl_carry(tl_carrying *carrying, const char *from, const char *to, bool *changed,
                 tl_error *err)
{
    pass p = {.carrying = carrying, .from = from, .to = to};
    const tl_code rc = tl_folder_walk(from, carry_one, &p, err);
    *changed = p.changed;
    return rc;
}
