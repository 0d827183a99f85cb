/* Finishes or discards a commit whose process has died.
 *
 * Each folder is dealt with by its own mark, under that mark's lock, and only files in it are
 * touched. Every step can be repeated, so recoveries may overlap or die in their turn.
 */
#include "stores/file/journal/journal.h"

#include <stdio.h>
#include <stdlib.h>

tl_code tl_staged_postdate(const char *staged, const tl_os_status *old, tl_error *err)
{
    tl_os_status status;
    int cause = tl_os_lstat(staged, &status);
    if (cause) return tl_fail_os(err, cause, "Cannot examine \"%s\"", staged);
    if (!old || status.modified > old->modified) return TL_OK;
    int fd;
    cause = tl_os_open(staged, TL_OS_READ | TL_OS_UNTRUSTED, &fd);
    if (cause) return tl_fail_os(err, cause, "Cannot open \"%s\"", staged);
    const tl_code rc =
        tl_file_advance_mtime(fd, tl_os_mount_of(staged, status.device), old, &status, err);
    tl_os_close(fd);
    return rc;
}

static tl_code apply(const char *path, uint64_t id, tl_fate fate, bool checked, tl_error *err)
{
    tl_path staged;
    tl_os_status old;
    tl_staged_path(path, id, fate, &staged);
    /* Without its staged file, another host has made the deletion, and the key may be new again. */
    if (fate == TL_ERASED) {
        int cause = tl_os_lstat(staged.text, &old);
        if (!cause) cause = tl_os_unlink(path);
        if (!cause || cause == ENOENT || cause == EISDIR) return TL_OK;
        return tl_fail_os(err, cause, "Cannot delete \"%s\"", path);
    }
    if (!checked && !tl_os_stat(path, &old)) TL_TRY(tl_staged_postdate(staged.text, &old, err));
    const int cause = tl_os_rename(staged.text, path);
    return cause ? tl_fail_os(err, cause, "Cannot replace \"%s\"", path) : TL_OK;
}

tl_code tl_staged_apply(tl_file_kv *kv, const char *path, uint64_t id, tl_fate fate, bool held,
                        tl_error *err)
{
    tl_private_fd lock = {.fd = -1};
    tl_code rc = held ? TL_OK : tl_file_lock_key(kv, path, &lock, err);
    /* Freeing the old file's blocks waits for the disk, and nothing else is left to do meanwhile.
     */
    tl_disk_wait_begin();
    if (!rc) rc = apply(path, id, fate, held, err);
    tl_disk_wait_end();
    tl_file_unlock_key(path, &lock);
    if (kv->has_mappings) tl_file_forget(path);
    return rc;
}

typedef struct rescue {
    tl_recovery *recovery;
    uint64_t id;
    /* Those that have its mark, each after the one that holds it. `cost` is 1 for those to keep. */
    tl_table folders;
    const char *folder; /* The one at hand, and what its mark says. */
    bool committed;
    bool discards; /* The commit was undecided when its lease was found to have run out. */
    bool revived;  /* Its lease had run out, but its process was only stopped. */
} rescue;

static tl_code has_mark(const rescue *r, const char *folder, bool *out, tl_error *err)
{
    tl_journal journal;
    TL_TRY(tl_journal_find(folder, &journal, NULL, err));
    *out = journal.id == r->id;
    return TL_OK;
}

static tl_code add_if_marked(rescue *r, const char *folder, bool kept, tl_error *err)
{
    bool marked;
    TL_TRY(has_mark(r, folder, &marked, err));
    if (!marked) return TL_OK;
    tl_entry *entry = tl_table_insert(&r->folders, folder, strlen(folder));
    if (!entry) return tl_no_memory(err);
    entry->cost = kept;
    return TL_OK;
}

static tl_code add_child(void *arg, const char *name, bool is_folder, tl_error *err)
{
    rescue *r = arg;
    tl_path child;
    if (!is_folder || strlen(tl_path_beside(r->folder, name, &child)) + 1 >= TL_MAX_KEY)
        return TL_OK;
    stpcpy(child.text + strlen(child.text), "/");
    return add_if_marked(r, child.text, false, err);
}

static bool lies_under(const tl_builder *tops, const char *folder)
{
    for (size_t at = 0; at < tops->length; at += strlen(tops->data + at) + 1)
        if (tl_starts_with(folder, tops->data + at + 1)) return true;
    return false;
}

/* A folder that the journal does not list was copied or moved. It is recovered with what came
 * along, and the places that the journal names are left alone. */
static tl_code find_folders(rescue *r, const char *start, const tl_builder *tops, tl_error *err)
{
    tl_path top, above;
    TL_TRY(tl_path_resolve(start, &top, err));
    above = top;
    for (bool marked = true; marked && tl_path_up(&above);) {
        TL_TRY(has_mark(r, above.text, &marked, err));
        if (marked) top = above;
    }
    TL_TRY(add_if_marked(r, top.text, true, err));
    for (size_t at = lies_under(tops, top.text) ? 0 : tops->length; at < tops->length;
         at += strlen(tops->data + at) + 1) {
        TL_TRY(tl_path_resolve(tops->data + at + 1, &above, err));
        if (tl_streq(above.text, tops->data + at + 1))
            TL_TRY(add_if_marked(r, above.text, tops->data[at] == TL_TOP_KEPT, err));
    }
    for (const tl_entry *entry = r->folders.oldest; entry; entry = entry->newer) {
        r->folder = entry->key;
        TL_TRY(tl_file_scan(entry->key, add_child, r, err));
    }
    return TL_OK;
}

/* Leaves `lock->fd` at -1 once the folder no longer has this commit's mark, or that has revived. */
static tl_code lock_mark(rescue *r, const char *folder, tl_private_fd *lock, tl_error *err)
{
    tl_path mark;
    tl_path_beside(folder, TL_MARK, &mark);
    for (tl_file_wait wait = {.what = "the lock", .path = mark.text};;) {
        const int cause = tl_file_try_lock(mark.text, TL_OS_READ | TL_OS_WRITE, lock);
        tl_journal journal;
        const tl_code rc = tl_journal_find(folder, &journal, NULL, err);
        r->revived = !rc && journal.id == r->id && r->discards &&
                     (journal.lease_left > 0 || journal.committed);
        if (rc || journal.id != r->id || r->revived) {
            tl_file_close_lock(lock);
            return rc;
        }
        r->folder = folder;
        r->committed = journal.committed;
        if (!cause) return TL_OK;
        if (cause != EAGAIN && cause != ENOENT)
            return tl_fail_os(err, cause, "Cannot lock \"%s\"", mark.text);
        TL_TRY(tl_file_pause(&wait, err));
    }
}

static tl_code sync_folder(const rescue *r, tl_error *err)
{
    return r->recovery->kv->sync ? tl_file_sync_folder(r->folder, err) : TL_OK;
}

/* The decision may not have reached the disk, nor the earlier readers their end. A mark that
 * defers to one above is set only after that. */
static tl_code prepare(rescue *r, int mark, tl_error *err)
{
    if (!r->committed) return TL_OK;
    int cause = tl_journal_decide(mark);
    if (!cause && r->recovery->kv->sync) cause = tl_file_sync(mark);
    if (cause) return tl_fail_os(err, cause, "Cannot sync the journal in \"%s\"", r->folder);
    return tl_await_earlier_readers(r->folder, r->id, err);
}

static tl_code publish_file(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const rescue *r = arg;
    uint64_t id;
    size_t length;
    const tl_fate fate = tl_staged_parse(name, &id, &length);
    if (!fate || id != r->id || is_folder) return TL_OK;
    tl_path path;
    tl_path_beside(r->folder, name, &path);
    path.text[tl_min((int64_t)(strlen(r->folder) + length), TL_MAX_KEY)] = '\0';
    tl_fate seen; /* By readers. */
    TL_TRY(tl_staged_find(path.text, id, &seen, err));
    if (seen != fate) return TL_OK;
    /* A deletion that the value hides would count once the value has been renamed. */
    tl_path hidden;
    const int cause =
        fate == TL_REPLACED ? tl_os_unlink(tl_staged_path(path.text, id, TL_ERASED, &hidden)) : 0;
    if (cause && !tl_is_missing(cause) && cause != EISDIR)
        return tl_fail_os(err, cause, "Cannot remove \"%s\"", hidden.text);
    return tl_staged_apply(r->recovery->kv, path.text, id, fate, false, err);
}

static tl_code publish(rescue *r, int mark, tl_error *err)
{
    if (!r->committed) return TL_OK;
    TL_TRY(tl_file_scan(r->folder, publish_file, r, err));
    return sync_folder(r, err);
}

static tl_code clear_staged(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const rescue *r = arg;
    uint64_t id;
    size_t length;
    tl_path path;
    if (is_folder || !tl_staged_parse(name, &id, &length) || id != r->id) return TL_OK;
    tl_path_beside(r->folder, name, &path);
    return tl_sweep_remove(r->recovery, path.text, err);
}

static tl_code clear_unlocked(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const rescue *r = arg;
    uint64_t id;
    size_t length;
    if (is_folder || tl_staged_parse(name, &id, &length)) return TL_OK;
    const tl_recovery before = *r->recovery; /* A sweep will come to files in use itself. */
    const tl_code rc = tl_sweep_unlocked(r->recovery, r->folder, name, err);
    r->recovery->files_in_use = before.files_in_use;
    r->recovery->lease_left = before.lease_left;
    return rc;
}

static tl_code clear(rescue *r, int mark, tl_error *err)
{
    tl_path path;
    TL_TRY(tl_file_scan(r->folder, clear_staged, r, err));
    /* The commit's own file has one lock for all folders, which another recovery may hold. */
    TL_TRY(tl_sweep_remove(r->recovery, tl_temporary_path(r->folder, r->id, &path), err));
    const int cause = tl_os_unlink(tl_path_beside(r->folder, TL_MARK, &path));
    if (cause) return tl_fail_os(err, cause, "Cannot remove \"%s\"", path.text);
    /* The journal may still have the name that it was made under, which our lock would protect. */
    tl_os_lock(mark, TL_LOCK_NONE);
    return tl_file_scan(r->folder, clear_unlocked, r, err);
}

/* Calls `step` for each folder that still has the mark. */
static tl_code for_each_folder(rescue *r, bool downwards,
                               tl_code (*step)(rescue *, int mark, tl_error *), tl_error *err)
{
    for (const tl_entry *entry = downwards ? r->folders.oldest : r->folders.newest;
         entry && !r->revived; entry = downwards ? entry->newer : entry->older) {
        tl_path mark;
        tl_private_fd across_hosts, lock;
        tl_path_beside(entry->key, TL_MARK, &mark);
        TL_TRY(tl_file_lock_mark(r->recovery->kv, mark.text, &across_hosts, err));
        tl_code rc = lock_mark(r, entry->key, &lock, err);
        if (!rc && lock.fd >= 0) rc = step(r, lock.fd, err);
        tl_file_close_lock(&lock);
        tl_file_unlock_key(mark.text, &across_hosts);
        if (rc) return rc;
    }
    return TL_OK;
}

tl_code tl_journal_recover(tl_recovery *recovery, const char *path, uint64_t id, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    rescue r = {.recovery = recovery, .id = id};
    tl_path start;
    tl_builder tops = {0};
    tl_journal journal;
    tl_code rc = tl_journal_find(tl_path_beside(path, "", &start), &journal, &tops, err);
    if (rc || journal.id != id || journal.live) goto done;
    r.discards = journal.goes_by_lease && !journal.committed;
    rc = find_folders(&r, start.text, &tops, err);
    if (!rc) rc = for_each_folder(&r, true, prepare, err);
    if (!rc) rc = for_each_folder(&r, true, publish, err);
    if (!rc) rc = for_each_folder(&r, false, clear, err);
    if (r.revived) goto done;
    for (const tl_entry *entry = r.folders.newest; entry && !rc; entry = entry->older)
        if (!entry->cost) tl_os_rmdir(entry->key);
    if (!rc)
        tl_log_info("%s the atomic commit that was interrupted in \"%s\"",
                    journal.committed ? "Finished" : "Discarded", start.text);
    if (!rc) ++*(journal.committed ? &recovery->finished : &recovery->discarded);
    if (rc && rc != TL_CANCELLED)
        rc = tl_wrap(err, rc, "Cannot recover the atomic commit that was interrupted in \"%s\"",
                     start.text);
done:
    free(tops.data);
    tl_table_clear(&r.folders, NULL);
    return rc;
}

tl_code tl_journal_examine(const char *path, tl_journal *journal, tl_fate *fate, tl_error *err)
{
    *fate = TL_KEPT;
    TL_TRY(tl_journal_find(path, journal, NULL, err));
    return journal->id && !tl_ends_with(path, "/") ? tl_staged_find(path, journal->id, fate, err)
                                                   : TL_OK;
}

/* A dead commit is left to its owner where we lack the permission, unless it changes the key. */
tl_code tl_journal_await(tl_file_kv *kv, const char *path, bool any, tl_error *err)
{
    for (tl_file_wait wait = {.what = "an atomic commit at", .path = path};;) {
        tl_journal journal;
        tl_fate fate;
        TL_TRY(tl_journal_examine(path, &journal, &fate, err));
        if (!journal.id || (journal.live && !fate && !any)) return TL_OK;
        if (journal.live) {
            TL_TRY(tl_file_pause(&wait, err));
            continue;
        }
        const tl_code rc = tl_journal_recover(&(tl_recovery){.kv = kv}, path, journal.id, err);
        if (rc) return rc == TL_PERMISSION_DENIED && !fate && !any ? TL_OK : rc;
    }
}
