/* Reads the cache that huggingface_hub keeps. A repository's folder has:
 *
 *   refs/REVISION          the commit that a branch or tag had when it was last downloaded
 *   snapshots/COMMIT/KEY   the files that were downloaded, mostly as links to blobs
 *   blobs/HASH             their content, which commits share
 *   .no_exist/COMMIT/KEY   a mark for each file that was asked for in vain
 *   trees/COMMIT.json      all the files of a commit, downloaded or not
 *
 * Only the refs can be out of date, so only offline mode reads them.
 */
#include <stdio.h>
#include <strings.h>

#include "net/auth/search.h"
#include "platform/file.h"
#include "runtime/wait.h"
#include "stores/remote/hf/hf.h"
#include "util/log.h"

#define MAX_TREE_BYTES (256 * TL_MIB)

const char *tl_hf_home(tl_arena *arena)
{
    const char *home = tl_environment(TL_NAMES("HF_HOME")),
               *caches = tl_environment(TL_NAMES("XDG_CACHE_HOME"));
    return home ? home : TL_JOIN(arena, caches ? caches : "~/.cache", "/huggingface");
}

bool tl_hf_flag(const char *const *names)
{
    const char *value = tl_environment(names);
    for (const char *const *yes = TL_NAMES("1", "on", "yes", "true"); value && *yes; yes++)
        if (strcasecmp(value, *yes) == 0) return true;
    return false;
}

/* All zeros if there is nothing. A cache is often on a network file system. */
static tl_os_status status_of(const char *path)
{
    tl_os_status status;
    tl_blocking_begin();
    tl_os_stat(path, &status);
    tl_blocking_end();
    return status;
}

static const char *repository_folder(const tl_hf *self, tl_arena *arena)
{
    const char *root = tl_environment(TL_NAMES("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"));
    tl_builder path = {0};
    tl_builder_printf(
        &path, "%s/%ss--",
        tl_expand_home(arena, root ? root : TL_JOIN(arena, tl_hf_home(arena), "/hub")), self->type);
    for (const char *at = self->repo; *at; at++)
        tl_builder_add(&path, *at == '/' ? "--" : at, *at == '/' ? 2 : 1);
    return tl_builder_keep(&path, arena);
}

tl_code tl_hf_cache_attach(tl_hf *self, const char *revision, bool is_usual, tl_error *err)
{
    tl_arena *arena = &self->remote.kv.arena;
    tl_hf_cache *cache = &self->cache;
    const char *folder = repository_folder(self, arena), *shown = self->remote.kv.shown;
    cache->is_offline = tl_hf_flag(TL_NAMES("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    if (cache->is_offline && !is_usual)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Offline mode (HF_HUB_OFFLINE) reads the Hugging Face cache, which is not "
                       "for the spec's endpoint %s; name that in HF_ENDPOINT, or go online",
                       self->remote.client.base);
    if (is_usual && status_of(folder).kind == TL_OS_FOLDER) cache->folder = folder;
    const char *commit = revision;
    if (cache->is_offline && !tl_hf_is_hash(commit, TL_COMMIT_DIGITS)) {
        const char *ref = TL_JOIN(arena, folder, "/refs/", revision);
        if (!tl_kv_refuse_dots(revision, NULL) && status_of(ref).kind == TL_OS_REGULAR)
            TL_TRY(tl_read_text_file(arena, ref, true, &commit, err));
    }
    if (cache->folder && tl_hf_is_hash(commit, TL_COMMIT_DIGITS) &&
        status_of(TL_JOIN(arena, folder, "/snapshots/", commit)).kind == TL_OS_FOLDER) {
        memcpy(self->commit, commit, TL_COMMIT_DIGITS);
        self->pinned = self->names_commits = true;
    }
    if (cache->is_offline && !self->pinned)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Offline mode (HF_HUB_OFFLINE) is on, and \"%s\" does not have the revision "
                       "\"%s\" of %s; download it, or go online",
                       folder, revision, shown);
    if (cache->is_offline)
        tl_log_info("Offline mode: %s is the commit %s in \"%s\"", shown, commit, folder);
    else if (cache->folder)
        tl_log_info("Files of %s that \"%s\" has are read from there", shown, folder);
    return TL_OK;
}

typedef char path_text[TL_OS_MAX_PATH];

/* False if the cache has no say on the key, or a file system would take it for another. */
static bool path_in(const tl_hf *self, const char *part, const char *key, path_text path)
{
    return self->cache.folder && tl_hf_is_pinned(self) && *key != '/' && !strstr(key, "//") &&
           !tl_kv_refuse_dots(key, NULL) &&
           snprintf(path, TL_OS_MAX_PATH, "%s/%s/%s/%s", self->cache.folder, part, self->commit,
                    key) < TL_OS_MAX_PATH;
}

/* Returns the size of the file at `path`, or -1. A commit that was never downloaded shares the
 * blobs of the files that it has not changed. */
static int64_t find_file(const tl_hf *self, const char *key, const tl_hf_blob *blob, path_text path)
{
    if (!path_in(self, "snapshots", key, path)) return -1;
    tl_os_status status = status_of(path);
    if (!status.kind && *blob->hash &&
        snprintf(path, TL_OS_MAX_PATH, "%s/blobs/%s", self->cache.folder, blob->hash) <
            TL_OS_MAX_PATH)
        status = status_of(path);
    return status.kind == TL_OS_REGULAR && (!*blob->hash || status.size == blob->size) ? status.size
                                                                                       : -1;
}

int64_t tl_hf_cache_size(const tl_hf *self, const char *key, const tl_hf_blob *blob)
{
    path_text path;
    return find_file(self, key, blob, path);
}

static bool read_file(const char *path, const tl_range *ranges, int count)
{
    int fd;
    tl_blocking_begin();
    bool is_read = !tl_os_open(path, TL_OS_READ | TL_OS_NO_WAIT, &fd);
    for (const tl_range *r = ranges; r < ranges + count && is_read; r++) {
        int64_t done;
        is_read = !tl_os_read_all(fd, r->to, r->size, r->offset, &done) && done == r->size;
    }
    tl_os_close(fd);
    tl_blocking_end();
    return is_read;
}

bool tl_hf_cache_read(const tl_hf *self, const char *key, const tl_hf_blob *blob, int64_t size,
                      const tl_range *ranges, int count)
{
    path_text path;
    return find_file(self, key, blob, path) == size && read_file(path, ranges, count);
}

/* The member "files" of the commit's list. NULL if it is missing, damaged or of a later format. */
static const tl_json *read_tree(const tl_hf *self, tl_arena *arena)
{
    const char *path = TL_JOIN(arena, self->cache.folder, "/trees/", self->commit, ".json");
    const int64_t size = status_of(path).size;
    char *text = size && size <= MAX_TREE_BYTES ? tl_arena_array(arena, (size_t)size, 1) : NULL;
    const tl_json *root;
    int64_t version;
    if (!text || !read_file(path, &(tl_range){.size = size, .to = text}, 1) ||
        tl_json_parse(arena, text, (size_t)size, &root, NULL) ||
        !tl_json_to_int(tl_json_get(root, "format_version"), &version) || version != 1)
        return NULL;
    return tl_json_get(root, "files");
}

static bool add_file(tl_table *tree, const char *key, const tl_json *about)
{
    tl_entry *entry = tl_table_insert(tree, key, strlen(key));
    if (entry && !entry->value) entry->value = calloc(1, sizeof(tl_object));
    tl_object *file = entry ? entry->value : NULL;
    return file && tl_json_to_int(tl_json_get(about, "size"), &file->size) && file->size >= 0;
}

static tl_code load_tree(tl_hf *self, tl_error *err)
{
    tl_hf_cache *cache = &self->cache;
    if (cache->has_looked_for_tree) return TL_OK;
    TL_TRY(tl_latch_take(&cache->loading, err));
    if (!cache->has_looked_for_tree) {
        tl_arena arena = {0};
        tl_table tree = {0};
        const tl_json *files = read_tree(self, &arena);
        bool is_whole = tl_json_is(files, TL_JSON_OBJECT);
        for (size_t i = 0; is_whole && i < tl_json_count(files); i++)
            is_whole = add_file(&tree, tl_json_key(files, i), tl_json_at(files, i));
        if (!is_whole) tl_table_clear(&tree, free);
        tl_arena_free(&arena);
        cache->tree = tree;
        cache->has_tree = is_whole;
        cache->has_looked_for_tree = true;
    }
    tl_latch_give(&cache->loading);
    return TL_OK;
}

tl_code tl_hf_cache_rules_out(tl_hf *self, const char *key, bool *is_absent, tl_error *err)
{
    path_text path;
    *is_absent = false;
    if (!path_in(self, ".no_exist", key, path)) return TL_OK;
    TL_TRY(load_tree(self, err));
    if (self->cache.has_tree) {
        *is_absent = !tl_table_find(&self->cache.tree, key, strlen(key));
        return TL_OK;
    }
    *is_absent = status_of(path).kind == TL_OS_REGULAR;
    if (*is_absent || !path_in(self, "snapshots", key, path)) return TL_OK;
    /* The name of a folder is no file, and nothing lies under the name of a file. */
    tl_os_status status;
    *is_absent = tl_os_stat(path, &status) == ENOTDIR || status.kind == TL_OS_FOLDER;
    return TL_OK;
}

tl_code tl_hf_cache_list(tl_hf *self, const char *prefix, const tl_lister *lister, bool *is_done,
                         tl_error *err)
{
    *is_done = false;
    if (!self->cache.folder || !tl_hf_is_pinned(self)) return TL_OK;
    TL_TRY(load_tree(self, err));
    *is_done = self->cache.has_tree;
    if (*is_done)
        return tl_values_list(&self->cache, &self->cache.tree, &self->cache.index, prefix, lister,
                              err);
    /* A snapshot has only the files that were asked for, so its folder is no listing. */
    return self->cache.is_offline
               ? tl_fail(err, TL_UNIMPLEMENTED,
                         "Offline mode (HF_HUB_OFFLINE) is on, and \"%s\" has no list of the files "
                         "of %s; run `hf download` for it, or go online",
                         self->cache.folder, self->remote.kv.shown)
               : TL_OK;
}
