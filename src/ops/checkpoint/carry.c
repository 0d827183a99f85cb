/* Links other people's files from the old checkpoint's folder into the new one. */
#include "ops/checkpoint/carry.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "ops/checkpoint/folders.h"
#include "stores/file/file.h"

typedef struct pass {
    tl_carrying *carrying;
    const char *from, *to;
    bool changed;
} pass;

/* A folder is the checkpoint's if its metadata is, and so are the private files in it. */
static bool is_own(const tl_output *output, const char *key)
{
    if (!*key) return true;
    if (!tl_ends_with(key, "/") && !tl_ends_with(key, TL_PRIVATE_SUFFIX))
        return output->was_own(output->old, key);
    const char *slash = strrchr(key, '/');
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
    struct stat status, there;
    tl_path to;
    if (is_own(output, key)) return TL_OK;
    if (lstat(path, &status)) return errno == ENOENT ? TL_OK : cannot_keep(path, errno, err);
    if (snprintf(to.text, sizeof to.text, "%s%s", p->to, key) >= TL_MAX_KEY)
        return cannot_keep(path, ENAMETOOLONG, err);
    tl_entry *entry = tl_table_insert(&p->carrying->seen, key, strlen(key));
    if (!entry) return tl_no_memory(err);
    const ino_t *before = entry->value;
    if (before && *before == status.st_ino) return TL_OK;
    ino_t *inode = entry->value = tl_arena_array(output->arena, 1, sizeof *inode);
    if (!inode) return tl_no_memory(err);
    *inode = status.st_ino;
    p->changed = true;
    TL_TRY(tl_folder_prepare(to.text, strlen(p->to), err));
    if (S_ISDIR(status.st_mode)) {
        chmod(to.text, status.st_mode & 07777);
        return TL_OK;
    }
    if (!before) {
        if (link(path, to.text) == 0 || errno == ENOENT) return TL_OK;
        return errno == EEXIST ? tl_output_fail_in_the_way(output, key, err)
                               : cannot_keep(path, errno, err);
    }
    /* It has been replaced in the old folder. A replacement in the new one is later still. */
    if (lstat(to.text, &there) == 0 && there.st_ino != *before) return TL_OK;
    return rename(path, to.text) ? cannot_keep(path, errno, err) : TL_OK;
}

tl_code tl_carry(tl_carrying *carrying, const char *from, const char *to, bool *changed,
                 tl_error *err)
{
    pass p = {carrying, from, to};
    const tl_code rc = tl_folder_walk(from, carry_one, &p, err);
    *changed = p.changed;
    return rc;
}
