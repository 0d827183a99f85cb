/* Publishes a commit: marks its folders, checks its conditions, decides, and renames. */
#include "stores/file/journal/commit.h"

#include <stdlib.h>

/* A file can have only so many links, so a very large commit has several journals. The first keeps
 * some for the highest folders, which have none above to defer to. */
enum { LINKS_PER_JOURNAL = 32000 };

typedef struct journal_file {
    struct journal_file *earlier;
    tl_private_fd file;
    tl_path name; /* Temporary at first, and then its first mark. */
    int links;
    bool is_temporary;
} journal_file;

typedef struct attempt {
    tl_file_commit *commit;
    tl_staged_file **changes;
    tl_folder **folders;
    size_t folder_count;
    journal_file *journal; /* The latest. */
} attempt;

static tl_code for_folders(attempt *a, tl_loop_body body, tl_error *err)
{
    return tl_parallel_for((int64_t)a->folder_count, 0, body, a, err);
}

static tl_code for_changes(attempt *a, tl_loop_body body, tl_error *err)
{
    return tl_parallel_for((int64_t)a->commit->change_count, 0, body, a, err);
}

static bool is_top(const tl_folder *folder)
{
    return !folder->parent || !folder->parent->is_wanted;
}

static tl_code write_journal(const attempt *a, const journal_file *journal, tl_error *err)
{
    tl_builder tops = {0}, text = {0};
    for (size_t i = 0; i < a->folder_count; i++) {
        const tl_folder *folder = a->folders[i];
        if (!is_top(folder)) continue;
        tl_builder_printf(&tops, "%c", folder->is_new ? TL_TOP_MADE : TL_TOP_KEPT);
        tl_builder_add(&tops, folder->path, strlen(folder->path) + 1);
    }
    tl_journal_format(&text, a->commit->id, journal->earlier ? TL_AS_ABOVE : TL_UNDECIDED, &tops);
    tl_code rc =
        text.failed ? tl_no_memory(err)
                    : tl_file_write_all(journal->file.fd, text.data, (int64_t)text.length, -1, err);
    free(tops.data);
    free(text.data);
    /* Before it has the name of a mark, or a power cut could leave a damaged one. */
    const int cause = !rc && a->commit->sync ? tl_file_sync(journal->file.fd) : 0;
    return cause ? tl_fail_os(err, cause, "Cannot sync") : rc;
}

/* All users of a folder have to read its mark, and its writers to recover it. But the marks are one
 * file, so those of folders with different users keep the committer's umask. */
static void share_journal(const attempt *a, const journal_file *journal)
{
    const tl_folder *top = NULL;
    tl_os_status first = {0}, status;
    for (size_t i = 0; i < a->folder_count; i++) {
        if (!is_top(a->folders[i])) continue;
        if (tl_os_stat(a->folders[i]->path, &status)) return;
        if (!top) first = status;
        if (status.group != first.group || (status.mode ^ first.mode) & (TL_OS_STICKY | 0066))
            return;
        top = a->folders[i];
    }
    if (top) tl_file_share(journal->file.fd, top->path);
}

static tl_code add_journal(attempt *a, const tl_folder *folder, tl_error *err)
{
    journal_file *journal = malloc(sizeof *journal);
    if (!journal) return tl_no_memory(err);
    *journal = (journal_file){.earlier = a->journal, .file = {.fd = -1}};
    a->journal = journal;
    tl_file_target target = {.kv = a->commit->kv};
    tl_temporary_path(folder->path, tl_file_new_id_on(a->commit->mount), &target.path);
    journal->name = target.path;
    tl_code rc = tl_file_create_held(&target, journal->name.text, &journal->file, err);
    journal->is_temporary = !rc;
    const int cause = rc ? 0 : tl_os_probe_lock(journal->file.fd, 0, 0);
    if (cause)
        rc = cause == EIO ? tl_fail_os(err, cause, "Cannot lock")
                          : tl_commit_fail_lack("locks", err);
    if (!rc) share_journal(a, journal);
    if (!rc) rc = write_journal(a, journal, err);
    return rc ? tl_wrap(err, rc, "Error writing the journal in \"%s\"", folder->path) : TL_OK;
}

/* A mark keeps other commits out. All mark in one order, so none waits for one that waits for it.
 */
static tl_code mark(attempt *a, tl_folder *folder, tl_error *err)
{
    tl_path path;
    tl_path_beside(folder->path, TL_MARK, &path);
    journal_file *journal = a->journal;
    while (is_top(folder) && journal->earlier) journal = journal->earlier;
    for (bool full = !is_top(folder) && journal->links >= LINKS_PER_JOURNAL;;) {
        TL_TRY(tl_work_check(err));
        if (full) {
            TL_TRY(add_journal(a, folder, err));
            journal = a->journal;
        }
        TL_TRY(tl_await_hurried_readers(folder->path, err));
        const int cause = tl_os_link(journal->name.text, path.text);
        if (!cause) break;
        full = cause == EMLINK && !is_top(folder) && !journal->is_temporary;
        if (cause == EEXIST) {
            TL_TRY(tl_journal_await(a->commit->kv, folder->path, true, err));
        } else if (!full) {
            /* A folder that is gone had nothing staged in it; if it had, the check will say so. */
            const bool gone = cause == ENOENT && tl_os_check_exists(folder->path);
            return gone ? TL_OK : tl_commit_fail_link(folder, cause, err);
        }
    }
    folder->has_mark = true;
    journal->links++;
    if (!journal->is_temporary) return TL_OK;
    const int cause = tl_os_unlink(journal->name.text);
    if (cause) return tl_fail_os(err, cause, "Cannot remove \"%s\"", journal->name.text);
    journal->name = path;
    journal->is_temporary = false;
    return TL_OK;
}

static tl_code sync_marked(void *arg, int64_t index, tl_error *err)
{
    const tl_folder *folder = ((attempt *)arg)->folders[index];
    if (is_top(folder) && folder->parent && (folder->is_new || folder->has_owner))
        TL_TRY(tl_file_sync_folder(folder->parent->path, err));
    return tl_file_sync_folder(folder->path, err);
}

/* The first journal decides. The others follow before anything is renamed. */
static tl_code decide(tl_file_commit *c, const journal_file *journal, tl_error *err)
{
    if (journal->earlier) TL_TRY(decide(c, journal->earlier, err));
    int cause = tl_journal_decide(journal->file.fd);
    c->abandoned |= !cause;
    if (!cause && c->sync) cause = tl_file_sync(journal->file.fd);
    return cause ? tl_fail_os(err, cause, "Cannot write \"%s\"", journal->name.text) : TL_OK;
}

static tl_code apply(void *arg, int64_t index, tl_error *err)
{
    const attempt *a = arg;
    tl_staged_file *staged = a->changes[index];
    if (!staged->fate) return TL_OK;
    tl_path path;
    TL_TRY(tl_file_path(tl_staged_kv(staged), staged->change->key, &path, err));
    TL_TRY(tl_staged_apply(tl_staged_kv(staged), path.text, a->commit->id, staged->fate,
                           staged->lock.fd >= 0, err));
    tl_staged_unlock(staged, path.text);
    if (staged->fate == TL_REPLACED) staged->fate = TL_KEPT;
    return TL_OK;
}

static tl_code sync_changed(void *arg, int64_t index, tl_error *err)
{
    const tl_folder *folder = ((attempt *)arg)->folders[index];
    return folder->has_changes ? tl_file_sync_folder(folder->path, err) : TL_OK;
}

/* Other programs would see half of the commit, so this is not cancelled. */
static tl_code finish(attempt *a, tl_error *err)
{
    tl_work *work = tl_work_current();
    tl_work shielded = {.limits = work ? work->limits : (tl_limits){0}};
    tl_work_enter(work ? &shielded : NULL);
    tl_code rc = for_changes(a, apply, err);
    if (!rc && a->commit->sync) rc = for_folders(a, sync_changed, err);
    tl_work_enter(work);
    return rc;
}

/* Whether this process may have been stopped for so long that another host recovered the commit. */
static bool may_be_superseded(const attempt *a)
{
    const journal_file *first = a->journal;
    while (first && first->earlier) first = first->earlier;
    return first && tl_lease_may_have_lapsed(&first->file);
}

static tl_code check_mark(const attempt *a, const tl_folder *folder, tl_error *err)
{
    tl_journal journal;
    TL_TRY(tl_journal_find(folder->path, &journal, NULL, err));
    return journal.id == a->commit->id
               ? TL_OK
               : tl_fail(
                     err, TL_DEADLINE_EXCEEDED,
                     "The commit stood still for so long that another host discarded it in \"%s\"",
                     folder->path);
}

/* A recovery that holds the mark's lock finishes with the folder; a later one sees the renewal. */
static tl_code confirm_mark(void *arg, int64_t index, tl_error *err)
{
    const attempt *a = arg;
    const tl_folder *folder = a->folders[index];
    tl_path mark;
    tl_private_fd lock;
    if (!folder->has_mark) return TL_OK;
    TL_TRY(
        tl_file_lock_mark(a->commit->kv, tl_path_beside(folder->path, TL_MARK, &mark), &lock, err));
    const tl_code rc = check_mark(a, folder, err);
    tl_file_unlock_key(mark.text, &lock);
    return rc;
}

static tl_code take_effect(attempt *a, tl_error *err)
{
    tl_file_commit *c = a->commit;
    if (c->sync) TL_TRY(for_folders(a, sync_marked, err));
    TL_TRY(tl_work_check(err));
    if (may_be_superseded(a)) {
        for (const journal_file *j = a->journal; j; j = j->earlier) tl_lease_renew(j->file.fd);
        TL_TRY(for_folders(a, confirm_mark, err));
    }
    tl_code rc = decide(c, a->journal, err);
    if (rc && !c->abandoned) return rc;
    const char *verb = rc ? "may have" : "has";
    for (size_t i = 0; i < a->folder_count && !rc; i++)
        rc = tl_await_earlier_readers(a->folders[i]->path, c->id, err);
    if (!rc) rc = finish(a, err);
    if (rc)
        return tl_wrap(err, rc,
                       "The commit %s taken effect, and the next writer or `tensorlith recover` "
                       "will complete it",
                       verb);
    c->abandoned = false;
    c->published = true;
    return TL_OK;
}

/* Gives back all that the attempt holds. The marks of an abandoned commit stay. */
static tl_code release(attempt *a, tl_code code, tl_error *err)
{
    tl_file_commit *c = a->commit;
    tl_path path, file;
    for (size_t i = 0; i < c->change_count; i++) {
        tl_staged_file *staged = a->changes[i];
        const bool spent = c->published && staged->fate;
        if ((staged->lock.fd < 0 && !spent) ||
            tl_file_path(tl_staged_kv(staged), staged->change->key, &path, NULL))
            continue;
        tl_staged_unlock(staged, path.text);
        if (spent && !tl_os_unlink(tl_staged_path(path.text, c->id, staged->fate, &file)))
            staged->fate = TL_KEPT;
    }
    for (size_t i = a->folder_count; i-- && !c->abandoned;) {
        tl_folder *folder = a->folders[i];
        if (folder->has_mark && may_be_superseded(a) &&
            check_mark(a, folder, NULL) == TL_DEADLINE_EXCEEDED)
            folder->has_mark = false;
        const int cause =
            folder->has_mark ? tl_os_unlink(tl_path_beside(folder->path, TL_MARK, &path)) : 0;
        if (cause && !code && !c->published)
            code = tl_fail_os(err, cause, "Cannot remove \"%s\"", path.text);
        folder->has_mark = false;
    }
    for (journal_file *journal; (journal = a->journal); free(journal)) {
        a->journal = journal->earlier;
        if (journal->is_temporary) tl_os_unlink(journal->name.text);
        tl_file_close_lock(&journal->file);
    }
    return code;
}

/* Conditions are looked at once before anything is marked, since that costs little. */
static tl_code try_once(attempt *a, bool *conflicted, const tl_staged_file **blocker, tl_error *err)
{
    tl_file_commit *c = a->commit;
    TL_TRY(tl_commit_check(c, a->changes, false, conflicted, blocker, err));
    if (*conflicted || *blocker || !a->folder_count) return TL_OK;
    TL_TRY(add_journal(a, c->owner_home, err));
    for (size_t i = 0; i < a->folder_count; i++) TL_TRY(mark(a, a->folders[i], err));
    TL_TRY(tl_commit_check(c, a->changes, true, conflicted, blocker, err));
    return *conflicted || *blocker ? TL_OK : take_effect(a, err);
}

/* Two commits may have blocked each other. Chance decides which goes first. */
static tl_code give_way(const tl_staged_file *blocker, int round, tl_error *err)
{
    tl_path path;
    TL_TRY(tl_file_path(tl_staged_kv(blocker), blocker->change->key, &path, err));
    tl_log_debug("An atomic commit gives way to another at \"%s\"", path.text);
    TL_TRY(tl_journal_await(tl_staged_kv(blocker), path.text, false, err));
    return tl_work_sleep(1e-6 * (double)(tl_os_random() % (50u << round)), err);
}

tl_code tl_commit_publish(tl_commit *base, bool *done, tl_error *err)
{
    tl_file_commit *c = (tl_file_commit *)base;
    *done = false;
    attempt a = {.commit = c, .changes = calloc(c->change_count + 1, sizeof(tl_staged_file *))};
    if (!a.changes) return tl_no_memory(err);
    bool writes = false, conflicted = false;
    size_t index = c->change_count;
    for (tl_staged_file *staged = c->changes; staged; staged = staged->next) {
        a.changes[--index] = staged;
        writes |= staged->fate != TL_KEPT;
    }
    tl_code rc = writes ? tl_commit_plan(c, &a.folders, &a.folder_count, err) : TL_OK;
    for (int round = 0; !rc; round += round < 10) {
        const tl_staged_file *blocker = NULL;
        rc = release(&a, try_once(&a, &conflicted, &blocker, err), err);
        if (rc || conflicted || !blocker) break;
        rc = give_way(blocker, round, err);
    }
    *done = !rc && !conflicted;
    free(a.changes);
    free(a.folders);
    return rc;
}
