/* Writes OCDBT's data files.
 *
 * Small things share a file, whoever writes them, so a commit usually costs one. A writer takes an
 * open file that nobody is using, or starts another, and so never waits.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "stores/ocdbt/parts.h"

/* After this long a remote file is looked for again before a manifest refers to it. */
static const double TRUSTED_SECONDS = 60;

typedef enum state { IN_USE, IDLE, SEALED, FAILED } state;

struct tl_ocdbt_file {
    tl_kvstore *owner; /* Keeps `db` alive. */
    tl_ocdbt *db;
    unsigned epoch;
    atomic_bool is_kept;
    /* Under the database's lock. */
    int64_t users;
    state state;
    bool is_awaited;
    tl_ocdbt_file *next_idle;
    /* For whoever has it in use. */
    tl_writer *writer;
    tl_flush flush;
    int64_t size;
    double sealed_at;
    tl_error failure;
    char path[];
};

/* `size` is the room for its path. */
static tl_code allocate(tl_ocdbt *db, size_t size, tl_ocdbt_file **out, tl_error *err)
{
    tl_ocdbt_file *file = *out = calloc(1, sizeof *file + size);
    if (!file || tl_kv_handle(&db->kv, "", &file->owner, NULL)) {
        free(file);
        *out = NULL;
        return tl_no_memory(err);
    }
    file->db = db;
    file->epoch = tl_process_epoch();
    file->users = 1;
    return TL_OK;
}

static tl_code create(tl_ocdbt *db, const char *prefix, bool may_stream, tl_ocdbt_file **out,
                      tl_error *err)
{
    const size_t size = strlen(prefix) + TL_OCDBT_NAME_DIGITS + 1;
    TL_TRY(allocate(db, size, out, err));
    tl_ocdbt_file *file = *out;
    snprintf(file->path, size, "%s%016" PRIx64 "%016" PRIx64, prefix, tl_os_random(),
             tl_os_random());
    const tl_scope *scope = tl_scope_switch(NULL);
    const tl_write_options options = {
        .flush = &file->flush, .may_stream = may_stream, .is_unconditional = true};
    tl_code rc = tl_kv_begin_write(db->data, file->path, options, &file->writer, err);
    tl_scope_switch(scope);
    rc = tl_kv_wrap(db->data, file->path, "writing", rc, err);
    if (!rc) return TL_OK;
    tl_ocdbt_file_release(file);
    *out = NULL;
    return rc;
}

/* Called with the lock. */
static void take_idle(tl_ocdbt_file *file)
{
    tl_ocdbt_file **link = &file->db->shared->idle_files;
    while (*link != file) link = &(*link)->next_idle;
    *link = file->next_idle;
    file->state = IN_USE;
}

/* Ends the writing of a file that is in use, whose outcome so far is `code`. */
static tl_code close_file(tl_ocdbt_file *file, tl_code code, tl_error *err)
{
    const tl_kvstore *data = file->db->data;
    tl_ocdbt_shared *shared = file->db->shared;
    tl_error *own = &file->failure;
    tl_generation result;
    const tl_scope *scope = tl_scope_switch(NULL);
    if (!code) code = file->writer->ops->commit(file->writer, false, NULL, &result, own);
    file->writer->ops->destroy(file->writer);
    file->writer = NULL;
    code = tl_kv_wrap(data, file->path, "writing", tl_kv_flush(data, &file->flush, code, own), own);
    tl_scope_switch(scope);
    /* Callers take that code as a reason to try again, which this file never allows. */
    own->code = code = code == TL_ABORTED ? TL_UNAVAILABLE : code;
    if (code && err) *err = *own;
    file->sealed_at = tl_os_monotonic();
    tl_ocdbt_lock(shared);
    file->state = code ? FAILED : SEALED;
    const bool is_awaited = file->is_awaited;
    tl_unlock(shared);
    if (is_awaited) tl_ocdbt_announce(shared);
    return code;
}

static tl_code add_to(tl_ocdbt_file *file, tl_bytes bytes, tl_ocdbt_location *location,
                      tl_error *err)
{
    tl_ocdbt_shared *shared = file->db->shared;
    *location = (tl_ocdbt_location){
        .path = file->path, .base_length = 0, .offset = file->size, .size = bytes.size};
    file->size += bytes.size;
    const tl_code rc =
        file->writer->ops->append(file->writer, bytes.data, bytes.size, &file->failure);
    tl_ocdbt_lock(shared);
    const bool stays_open = !rc && !file->is_awaited && file->size < file->db->file_size;
    if (stays_open) {
        file->state = IDLE;
        file->next_idle = shared->idle_files;
        shared->idle_files = file;
    }
    tl_unlock(shared);
    return stays_open ? TL_OK : close_file(file, rc, err);
}

tl_code tl_ocdbt_file_append(tl_ocdbt *db, tl_ocdbt_content content, tl_bytes bytes,
                             tl_ocdbt_file **out, tl_ocdbt_location *location, tl_error *err)
{
    const char *prefix = db->prefixes[content];
    tl_ocdbt_lock(db->shared);
    tl_ocdbt_file *file = db->shared->idle_files;
    while (file && !(tl_starts_with(file->path, prefix) &&
                     strlen(file->path) == strlen(prefix) + TL_OCDBT_NAME_DIGITS))
        file = file->next_idle;
    if (file) {
        take_idle(file);
        file->users++;
    }
    tl_unlock(db->shared);
    tl_detached detached;
    tl_work_detach(&detached);
    tl_code rc = file ? TL_OK : create(db, prefix, true, &file, err);
    if (!rc) rc = add_to(file, bytes, location, err);
    tl_work_reattach(&detached);
    if (rc) tl_ocdbt_file_release(file);
    *out = rc ? NULL : file;
    return rc;
}

tl_code tl_ocdbt_file_begin(tl_ocdbt *db, bool may_stream, tl_ocdbt_file **out, tl_writer **writer,
                            tl_error *err)
{
    TL_TRY(create(db, db->prefixes[TL_OCDBT_VALUES], may_stream, out, err));
    *writer = (*out)->writer;
    return TL_OK;
}

tl_code tl_ocdbt_file_finish(tl_ocdbt_file *file, tl_ocdbt_location *location, tl_error *err)
{
    location->path = file->path;
    return close_file(file, TL_OK, err);
}

/* Nothing refers to the file yet, so gc takes it once it is older than the grace period. */
static tl_code check_present(const tl_ocdbt_file *file, tl_error *err)
{
    const tl_kvstore *data = file->db->data;
    bool exists;
    if (tl_kv_is_service(data) && tl_os_monotonic() - file->sealed_at < TRUSTED_SECONDS)
        return TL_OK;
    TL_TRY(tl_kv_exists(data, file->path, &exists, err));
    if (exists) return TL_OK;
    return tl_fail(
        err, TL_FAILED_PRECONDITION,
        "The new data file %s was deleted before the commit; give gc a longer grace period",
        tl_kv_show(data, file->path).text);
}

tl_code tl_ocdbt_file_seal(tl_ocdbt_file *file, tl_error *err)
{
    tl_ocdbt_shared *shared = file->db->shared;
    if (file->epoch != tl_process_epoch())
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The write was begun before the process forked");
    tl_ocdbt_lock(shared);
    while (file->state == IN_USE) {
        file->is_awaited = true;
        tl_ocdbt_await(shared);
    }
    const state found = file->state;
    if (found == IDLE) take_idle(file);
    tl_unlock(shared);
    if (found == SEALED) return check_present(file, err);
    if (found == FAILED) {
        if (err) *err = file->failure;
        return file->failure.code;
    }
    tl_detached detached;
    tl_work_detach(&detached);
    const tl_code rc = close_file(file, TL_OK, err);
    tl_work_reattach(&detached);
    /* In the locking mode "non_atomic" it has had its name all along, for gc to see. */
    return rc ? rc : check_present(file, err);
}

tl_code tl_ocdbt_file_save(tl_ocdbt_file *file, tl_error *err)
{
    if (!file->is_kept) TL_TRY(tl_ocdbt_file_seal(file, err));
    file->is_kept = true;
    return TL_OK;
}

tl_code tl_ocdbt_file_adopt(tl_ocdbt *db, const char *path, tl_ocdbt_file **out, tl_error *err)
{
    bool exists;
    *out = NULL;
    TL_TRY(tl_kv_exists(db->data, path, &exists, err));
    if (!exists) return tl_fail(err, TL_NOT_FOUND, "The data file has been deleted");
    TL_TRY(allocate(db, strlen(path) + 1, out, err));
    memcpy((*out)->path, path, strlen(path) + 1);
    (*out)->state = SEALED;
    (*out)->sealed_at = tl_os_monotonic() - TRUSTED_SECONDS;
    (*out)->is_kept = true;
    return TL_OK;
}

void tl_ocdbt_file_keep(tl_ocdbt_file *file)
{
    file->is_kept = true;
}

void tl_ocdbt_file_retain(tl_ocdbt_file *file)
{
    tl_ocdbt_lock(file->db->shared);
    file->users++;
    tl_unlock(file->db->shared);
}

/* What a forked child inherits is still the parent's to finish or to discard. */
void tl_ocdbt_file_release(tl_ocdbt_file *file)
{
    if (!file || file->epoch != tl_process_epoch()) return;
    tl_ocdbt_lock(file->db->shared);
    const bool last = --file->users == 0;
    if (last && file->state == IDLE) take_idle(file);
    tl_unlock(file->db->shared);
    if (!last) return;
    tl_detached detached;
    tl_generation ignored;
    tl_work_detach(&detached);
    if (file->writer) file->writer->ops->destroy(file->writer);
    tl_kv_flush(file->db->data, &file->flush, TL_CANCELLED, NULL);
    if (file->state == SEALED && !file->is_kept)
        tl_kv_put(file->db->data, file->path, NULL, 0, NULL, &ignored, NULL);
    tl_work_reattach(&detached);
    tl_kvstore_release(file->owner);
    free(file);
}
