/* Replaces files atomically.
 *
 * The value goes to a new private file, which is renamed over the old one under the key's lock. The
 * lock file itself stays empty: TensorStore reuses a leftover one without truncating it.
 */
#include "stores/file/journal/journal.h"

#include <stdio.h>
#include <stdlib.h>

#include "kv/later_sync.h"

typedef tl_file_writer writer;

const char tl_writing_in_bulk;

#define SECOND INT64_C(1000000000)
#define MOST_LEAD (4 * SECOND) /* Of a file's time over the clock. */
enum { MOST_SPACERS = 64 };

/* In another group, those who change between the group and the others get what both had. */
void tl_file_inherit(int fd, const char *path, const tl_os_status *old)
{
    tl_os_status own;
    const bool known = !tl_os_fstat(fd, &own);
    const bool same_group = (known && own.group == old->group) || !tl_os_set_group(fd, old->group);
    const unsigned mode = old->mode & 0777, both = mode & mode >> 3 & 7;
    const int cause = tl_os_copy_acl(path, fd, same_group ? 7 : mode & 7);
    if (cause == ENODATA)
        tl_os_fchmod(fd, same_group ? mode : (mode & 0700) | both << 3 | both);
    else if (cause)
        tl_os_fchmod(fd, mode & 0700);
    /* Only a privileged process can give a file away, and any other keeps it. */
    if (!known || own.owner != old->owner) tl_os_set_owner(fd, old->owner);
}

void tl_file_share(int fd, const char *folder)
{
    tl_os_status status;
    if (tl_os_stat(folder, &status) || status.mode & TL_OS_STICKY) return;
    status.mode = (status.mode & 0066) | 0600;
    tl_file_inherit(fd, folder, &status);
}

static void inherit(writer *self, const tl_os_status *old)
{
    if (old->kind != TL_OS_REGULAR || self->inherited == old->changed) return;
    tl_file_inherit(self->file.fd, self->target.path.text, old);
    self->inherited = old->changed;
}

/* Where times are whole seconds, a file that was written a moment ago is best succeeded by one with
 * a higher inode number: see tl_file_advance_mtime. Many file systems give out the lowest free
 * number, so nameless files, the spacers, take up those below. Returns how many there are. */
static int open_spacers(const tl_file_target *target, const tl_os_status *old, int *spacers)
{
    if (old->kind != TL_OS_REGULAR || old->modified % SECOND || !target->mount.revalidates ||
        1e-9 * (double)old->modified + 1 < tl_os_time())
        return 0;
    tl_path folder;
    tl_os_status status;
    tl_path_beside(target->path.text, ".", &folder);
    int count = 0;
    while (count < MOST_SPACERS &&
           !tl_os_open_temporary(folder.text, TL_PRIVATE_SUFFIX, &spacers[count]))
        if (tl_os_fstat(spacers[count++], &status) || status.inode > old->inode) {
            tl_os_close(spacers[--count]);
            return count;
        }
    /* The time has to move on, and the numbers can start from the lowest again. */
    while (count) tl_os_close(spacers[--count]);
    return 0;
}

/* A descriptor outlasts a change of mode, so a successor is private from its first moment. */
static tl_code create_temporary(writer *self, tl_error *err)
{
    tl_file_target *target = &self->target;
    tl_os_status old;
    TL_TRY(tl_file_learn_mount(target, err));
    const int cause = tl_os_stat(target->path.text, &old);
    if (cause && !tl_is_missing(cause)) return tl_fail_os(err, cause, "Cannot examine");
    target->is_private = old.kind == TL_OS_REGULAR;
    int spacers[MOST_SPACERS], spacer_count = open_spacers(target, &old, spacers);
    const tl_code rc = *self->temporary.text
                           ? tl_file_create(target, self->temporary.text, &self->file, err)
                           : tl_file_create_held(target,
                                                 tl_temporary_path(target->path.text,
                                                                   tl_file_new_id_on(target->mount),
                                                                   &self->temporary),
                                                 &self->file, err);
    while (spacer_count) tl_os_close(spacers[--spacer_count]);
    target->is_private = false;
    self->staged = !rc;
    if (rc == TL_ALREADY_EXISTS)
        TL_TRY(tl_file_check_spelling(target->kv, self->temporary.text, NULL, err));
    if (!rc) inherit(self, &old);
    return rc;
}

static tl_code create_file(writer *self, tl_error *err)
{
    tl_file_target *target = &self->target;
    /* "non_atomic" is for file systems on which a rename is dear. It applies to new keys alone, so
     * that an old value is never lost and can be read while its successor is written. */
    if (!*self->temporary.text && target->kv->locking.mode == TL_LOCKING_NON_ATOMIC) {
        if (!target->kv->is_stage)
            TL_TRY(tl_journal_await(target->kv, target->path.text, false, err));
        tl_code rc = tl_file_create(target, target->path.text, &self->file, err);
        self->staged = self->in_place = !rc;
        if (!rc) self->temporary = target->path;
        if (rc != TL_ALREADY_EXISTS) return rc;
    }
    return create_temporary(self, err);
}

tl_code tl_file_writer_stage(writer *self, tl_error *err)
{
    if (self->staged) return TL_OK;
    const bool is_slow = tl_file_calls_begin(self->target.kv);
    const tl_code rc = create_file(self, err);
    tl_file_calls_end(is_slow);
    return rc;
}

static int64_t next_signed(int64_t time)
{
    const int64_t short_by = TL_SIGNATURE_PERIOD + TL_SIGNATURE - time % TL_SIGNATURE_PERIOD;
    return tl_add_saturated(time, short_by % TL_SIGNATURE_PERIOD);
}

/* Inodes are reused and the file system's clock is coarse, so two versions could share a
 * generation. So each has a later time than the last, or the same time and a higher inode number,
 * where those numbers are the file system's own. A writer that has to take a later second than the
 * present one waits for the clock. Where times cannot be set, the write goes ahead without. */
tl_code tl_file_advance_mtime(int fd, tl_os_mount mount, const tl_os_status *old, tl_os_status *out,
                              tl_error *err)
{
    const int64_t before = old ? old->modified : 0;
    const int64_t steps[] = {1, SECOND / 100, SECOND, 2 * SECOND};
    for (size_t i = 0; i < TL_COUNT(steps); i++) {
        const int64_t now = (int64_t)(tl_os_time() * 1e9);
        const int64_t time = tl_max(now, tl_add_saturated(before, steps[i]));
        tl_os_set_modified(fd, mount.revalidates ? time : next_signed(time));
        const int cause = tl_os_fstat(fd, out);
        if (cause) return tl_fail_os(err, cause, "Cannot examine the new file");
        if (old && out->modified == before && out->inode > old->inode && mount.revalidates) break;
        if (out->modified <= before) continue;
        if (steps[i] >= SECOND && out->modified > now + MOST_LEAD) {
            if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
            const int64_t excess = tl_min(out->modified - now - MOST_LEAD, steps[i]);
            TL_TRY(tl_work_sleep(1e-9 * (double)excess, err));
        }
        break;
    }
    return TL_OK;
}

/* Where the time has lost its signature the inode number counts, and a rename may have changed it.
 */
static tl_generation generation_after_rename(const tl_file_target *target, tl_os_status status)
{
    const char *path = target->path.text;
    if (!target->mount.revalidates && status.modified % TL_SIGNATURE_PERIOD != TL_SIGNATURE) {
        tl_os_status named;
        tl_os_revalidate_name(path);
        if (!tl_os_stat(path, &named) && named.modified == status.modified) status = named;
    }
    return tl_file_generation(path, &status);
}

/* Where a generation may recur, an update counts only if it held the lock while it read. */
static bool needs_lock_first(const tl_file_target *target, const tl_os_status *old)
{
    return target->options.is_retried && !target->options.exclusive &&
           tl_file_has_doubtful_time(target->mount, old) &&
           !tl_file_goes_by_digest(target->mount, old);
}

static tl_code sync_value(writer *self, tl_error *err)
{
    const int cause = tl_file_sync(self->file.fd);
    if (cause) return tl_fail_os(err, cause, "Cannot sync");
    self->is_unsynced = false;
    if (tl_scope_get(&tl_writing_in_bulk)) tl_os_uncache(self->file.fd);
    return TL_OK;
}

/* Nobody else can have met it, and another spelling of its name would have kept it from being made.
 */
static bool is_new_in_stage(const writer *self)
{
    return self->in_place && self->target.kv->is_stage;
}

/* Called with the lock. If that turns out to be lost, it sets `*lost` and changes nothing. */
static tl_code publish(writer *self, bool erase, const tl_generation *if_equal,
                       tl_generation *result, bool *lost, tl_error *err)
{
    const char *path = self->target.path.text;
    tl_os_status old = {0};
    if (!is_new_in_stage(self)) TL_TRY(tl_file_check_spelling(self->target.kv, path, NULL, err));
    int cause = is_new_in_stage(self) ? ENOENT : tl_os_stat(path, &old);
    if (cause && cause != ENOENT && cause != ENOTDIR)
        return tl_fail_os(err, cause, "Cannot examine");
    const bool folder = old.kind == TL_OS_FOLDER, exists = !cause && !folder && !self->in_place;
    tl_generation generation = exists ? tl_file_generation(path, &old) : tl_no_value;
    if (if_equal && !tl_generation_equal(if_equal, &generation)) {
        tl_log_debug("Lost a race for \"%s\": it is not as the writer expected", path);
        return TL_OK;
    }
    if (exists && if_equal && needs_lock_first(&self->target, &old)) return TL_OK;
    if (exists && self->target.mount.reverts_times &&
        !tl_file_has_doubtful_time(self->target.mount, &old))
        tl_os_set_modified_path(path, next_signed(old.modified));
    if (erase) {
        generation = tl_no_value;
        *lost = tl_file_lock_is_lost(path, &self->lock);
        if (*lost) return TL_OK;
        cause = folder ? 0 : tl_os_unlink(path);
        if (cause && cause != ENOENT) return tl_fail_os(err, cause, "Cannot delete");
    } else {
        if (exists && self->is_unsynced) TL_TRY(sync_value(self, err));
        if (exists) inherit(self, &old);
        tl_private_set_lease(&self->file, 0); /* A renewal would change the generation. */
        tl_os_status status;
        TL_TRY(tl_file_advance_mtime(self->file.fd, self->target.mount, exists ? &old : NULL,
                                     &status, err));
        cause = tl_os_check_written(self->file.fd, self->target.mount.is_local);
        if (cause) return tl_fail_os(err, cause, "Cannot write");
        *lost = tl_file_lock_is_lost(path, &self->lock);
        if (*lost) return TL_OK;
        cause = self->in_place ? 0 : tl_os_rename(self->temporary.text, path);
        if (tl_is_unsupported(cause)) return tl_fail_no_renames(err);
        if (cause) return tl_fail_os(err, cause, "Cannot replace");
        self->staged = false;
        tl_file_close_lock(&self->file);
        generation = generation_after_rename(&self->target, status);
    }
    *result = generation;
    return TL_OK;
}

static tl_code complete(writer *self, const tl_generation *if_equal, tl_error *err)
{
    const tl_file_target *target = &self->target;
    TL_TRY(tl_file_writer_stage(self, err));
    self->is_unsynced =
        target->kv->sync && !if_equal && target->mount.is_local && tl_scope_get(&tl_syncing_later);
    TL_TRY(tl_file_end_appending(self, err));
    return target->kv->sync && !self->is_unsynced ? sync_value(self, err) : TL_OK;
}

static tl_code replace(writer *self, bool erase, const tl_generation *if_equal,
                       tl_generation *result, tl_error *err)
{
    tl_file_target *target = &self->target;
    tl_os_status status;
    result->length = 0;
    if (erase && self->lock.fd < 0) {
        TL_TRY(tl_journal_await(target->kv, target->path.text, false, err));
        TL_TRY(tl_file_learn_mount(target, err));
        if (!target->mount.is_local) tl_os_revalidate_name(target->path.text);
    }
    int cause = erase ? tl_os_lstat(target->path.text, &status) : 0;
    if (cause == ENOENT || cause == ENOTDIR) {
        /* Nothing to delete, so no folder or lock file is made for it. */
        TL_TRY(tl_path_check_folders(target->path.text, 0, err));
        if (!if_equal || tl_generation_equal(if_equal, &tl_no_value)) *result = tl_no_value;
        return TL_OK;
    }
    if (!erase) TL_TRY(complete(self, if_equal, err));
    /* After a cancellation the caller may have changed the source, so nothing more is published. */
    TL_TRY(tl_work_check(err));
    tl_code rc = TL_OK;
    for (bool lost = true; lost && !rc;) {
        lost = false;
        if (self->lock.fd < 0 && !is_new_in_stage(self))
            TL_TRY(tl_file_lock(target, &self->lock, err));
        rc = publish(self, erase, if_equal, result, &lost, err);
        tl_file_unlock(target, &self->lock);
    }
    if (rc || !result->length) return rc;
    if (target->kv->has_mappings) tl_file_forget(target->path.text);
    if (erase && target->options.tidy) tl_file_tidy(target);
    if (self->is_unsynced) TL_TRY(tl_file_note_unsynced(target, err));
    return tl_file_note_change(target, err);
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    writer *self = (writer *)base;
    const bool is_slow = tl_file_calls_begin(self->target.kv);
    const tl_code rc = replace(self, erase, if_equal, result, err);
    tl_file_calls_end(is_slow);
    return rc;
}

void tl_file_writer_destroy(tl_writer *base)
{
    writer *self = (writer *)base;
    tl_scratch_release(&self->buffer);
    tl_private_close(&self->file);
    if (self->staged) tl_os_unlink(self->temporary.text);
    tl_file_unlock(&self->target, &self->lock);
    free(self);
}

tl_code tl_file_writer_init(writer *self, const tl_writer_ops *ops, tl_kv *kv, const char *key,
                            const tl_write_options *options, tl_error *err)
{
    self->base.ops = ops;
    self->lock.fd = self->file.fd = -1;
    self->staged = self->in_place = self->is_direct = self->is_unsynced = false;
    self->inherited = self->written = self->sent = self->buffered = 0;
    self->buffer = (tl_scratch){0};
    *self->temporary.text = '\0';
    tl_file_target *target = &self->target;
    tl_file_target_init(target, (tl_file_kv *)kv, options);
    target->mount = target->kv->stage_mount;
    target->knows_mount = target->kv->is_stage;
    TL_TRY(tl_file_path(target->kv, key, &target->path, err));
    target->options.root_length += strlen(target->path.text) - strlen(key);
    return tl_file_check_unreserved(target->path.text, err);
}

tl_code tl_file_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                            tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = tl_file_append,
                                      .append_stored = tl_file_append_stored,
                                      .patch_start = tl_file_patch_start,
                                      .commit = commit,
                                      .destroy = tl_file_writer_destroy};
    writer *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_code rc = tl_file_writer_init(self, &ops, kv, key, options, err);
    self->is_direct = self->target.kv->will_sync && tl_scope_get(&tl_writing_in_bulk);
    if (!rc && options->exclusive) rc = tl_file_lock(&self->target, &self->lock, err);
    if (rc) tl_file_writer_destroy(&self->base);
    *out = rc ? NULL : &self->base;
    return rc;
}
