/* Begins a commit, and stages its changes in files beside their keys. */
#include "stores/file/journal/commit.h"

#include <stdlib.h>

#include "platform/thread.h"

static tl_code unstage(const tl_file_commit *c, tl_staged_file *staged, tl_error *err)
{
    if (!staged->fate) return TL_OK;
    tl_path path, file;
    TL_TRY(tl_file_path(tl_staged_kv(staged), staged->change->key, &path, err));
    const int cause = tl_os_unlink(tl_staged_path(path.text, c->id, staged->fate, &file));
    if (cause && cause != ENOENT) return tl_fail_os(err, cause, "Cannot remove \"%s\"", file.text);
    staged->fate = TL_KEPT;
    return TL_OK;
}

/* Gives the change a record that asks for nothing. */
static tl_code reset(tl_file_commit *c, tl_change *change, tl_error *err)
{
    tl_staged_file *staged = change->staged;
    if (staged) {
        staged->is_conditional = false;
        return unstage(c, staged, err);
    }
    tl_os_mutex_lock(&c->mutex);
    staged = change->staged = tl_arena_zeroed(&c->arena, sizeof *staged);
    if (staged) {
        *staged = (tl_staged_file){.change = change, .next = c->changes, .lock.fd = -1};
        c->changes = staged;
        c->change_count++;
    }
    tl_os_mutex_unlock(&c->mutex);
    return staged ? TL_OK : tl_no_memory(err);
}

static void expect(tl_staged_file *staged, const tl_generation *generation)
{
    staged->is_conditional = generation;
    if (!generation) return;
    staged->expected_length =
        generation->length <= sizeof staged->expected ? generation->length : 0;
    memcpy(staged->expected, generation->bytes, staged->expected_length);
}

static tl_code require(tl_commit *base, tl_change *change, const tl_generation *generation,
                       tl_error *err)
{
    TL_TRY(reset((tl_file_commit *)base, change, err));
    expect(change->staged, generation);
    return TL_OK;
}

typedef struct stager {
    tl_file_writer base;
    tl_file_commit *commit;
    tl_staged_file *staged;
} stager;

/* A plain write hands the old file's cached pages on to the next value. Without this a commit would
 * hold both versions of all its keys, and push other files out of the cache. */
static void uncache_old(const tl_file_writer *writer)
{
    if (tl_os_position(writer->file.fd) < 64 * TL_KIB) return;
    int fd;
    if (tl_os_open(writer->target.path.text, TL_OS_READ | TL_OS_UNTRUSTED, &fd)) return;
    tl_os_uncache(fd);
    tl_os_close(fd);
}

/* The value is synced through the descriptor that wrote it, since only that is sure to hear of a
 * failure. The caller's other threads go on meanwhile. */
static tl_code seal(stager *self, tl_generation *result, tl_error *err)
{
    tl_file_writer *writer = &self->base;
    TL_TRY(tl_file_writer_stage(writer, err));
    tl_os_status status;
    TL_TRY(tl_file_advance_mtime(writer->file.fd, writer->target.mount, NULL, &status, err));
    *result = tl_file_generation(writer->temporary.text, &status);
    if (self->commit->sync) uncache_old(writer);
    int cause = self->commit->sync ? tl_file_sync(writer->file.fd) : 0;
    if (!cause) cause = tl_private_close(&writer->file);
    return cause && cause != EINTR ? tl_fail_os(err, cause, "Cannot write") : TL_OK;
}

static tl_code stage_erasure(stager *self, tl_error *err)
{
    tl_file_commit *c = self->commit;
    tl_file_target *target = &self->base.target;
    tl_path path;
    tl_private_fd file;
    TL_TRY(tl_file_create(target, tl_staged_path(target->path.text, c->id, TL_ERASED, &path), &file,
                          err));
    tl_private_close(&file);
    tl_os_mutex_lock(&c->mutex);
    tl_commit_note_erasure(c, target->path.text, target->options.root_length);
    tl_os_mutex_unlock(&c->mutex);
    return TL_OK;
}

static tl_code stage(tl_writer *base, bool erase, const tl_generation *if_equal,
                     tl_generation *result, tl_error *err)
{
    stager *self = (stager *)base;
    *result = tl_no_value;
    TL_TRY(erase ? stage_erasure(self, err) : seal(self, result, err));
    if (!erase) self->base.staged = false; /* The file is the commit's now. */
    self->staged->fate = erase ? TL_ERASED : TL_REPLACED;
    expect(self->staged, if_equal);
    /* Under two spellings, one folder would wait for its own mark. */
    return tl_file_check_spelling(self->base.target.kv, self->base.target.path.text, NULL, err);
}

static tl_code begin_write(tl_commit *base, tl_change *change, tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = tl_file_append,
                                      .append_stored = tl_file_append_stored,
                                      .patch_start = tl_file_patch_start,
                                      .commit = stage,
                                      .destroy = tl_file_writer_destroy};
    tl_file_commit *c = (tl_file_commit *)base;
    *out = NULL;
    TL_TRY(reset(c, change, err));
    tl_count(tl_file_store.metrics, TL_WRITES, 1);
    stager *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_file_target *target = &self->base.target;
    const tl_write_options options = {.root_length = strlen(change->store->path)};
    tl_code rc =
        tl_file_writer_init(&self->base, &ops, change->store->kv, change->key, &options, err);
    self->commit = c;
    self->staged = change->staged;
    if (!rc) {
        tl_os_mutex_lock(&c->mutex);
        tl_keep_thread_begin();
        rc = tl_commit_enter(c, target->path.text, target->options.root_length,
                             &self->staged->folder, err);
        tl_keep_thread_end();
        tl_os_mutex_unlock(&c->mutex);
    }
    if (!rc) {
        tl_staged_path(target->path.text, c->id, TL_REPLACED, &self->base.temporary);
        target->mount = c->mount;
        target->knows_mount = true;
    }
    if (rc) tl_file_writer_destroy(&self->base.base);
    *out = rc ? NULL : &self->base.base;
    return rc;
}

static void destroy(tl_commit *base)
{
    tl_file_commit *c = (tl_file_commit *)base;
    if (c->epoch != tl_process_epoch()) return; /* Its files and its state are the parent's. */
    for (tl_staged_file *staged = c->changes; staged; staged = staged->next) {
        if (!c->abandoned) unstage(c, staged, NULL);
        staged->change->staged = NULL;
    }
    /* NFS keeps an open file that is removed under another name, and so its folder. */
    tl_file_close_lock(&c->owner);
    if (!c->abandoned) tl_commit_leave(c);
    tl_os_mutex_destroy(&c->mutex);
    tl_table_clear(&c->folders, NULL);
    tl_arena_free(&c->arena);
    free(c);
}

tl_code tl_file_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                             tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = begin_write,
                                      .require = require,
                                      .publish = tl_commit_publish,
                                      .destroy = destroy};
    tl_file_commit *c = malloc(sizeof *c);
    *out = (tl_commit *)c;
    if (!c) return tl_no_memory(err);
    *c = (tl_file_commit){.base = {&ops}, .epoch = tl_process_epoch(), .owner.fd = -1};
    tl_os_mutex_init(&c->mutex);
    for (size_t i = count; i--;) {
        c->kv = (tl_file_kv *)stores[i]->kv;
        c->sync |= c->kv->sync;
    }
    return TL_OK;
}
