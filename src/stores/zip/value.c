/* Holds a value until it can join a new archive, which takes one at a time. */

#include <stdlib.h>

#include "memory/scratch.h"
#include "memory/spill.h"
#include "stores/file/file.h"
#include "stores/zip/parts.h"

#define MOST_HELD (4 * TL_MIB)

/* Beside a local archive there is known to be room, whereas /tmp may be memory. */
static tl_code open_spool(tl_zip_value *self, tl_error *err)
{
    const tl_kvstore *file = self->file;
    tl_path path;
    if (file->kv->ops != &tl_file_store) return tl_spill_open(NULL, &self->spool, err);
    TL_TRY(tl_file_path((tl_file_kv *)file->kv, file->path, &path, err));
    *strrchr(path.text, '/') = '\0';
    return tl_spill_open(path.text, &self->spool, err);
}

/* Keeps the head, and sends all that follows it. */
static tl_code stream(tl_zip_value *self, const char *data, int64_t size, tl_error *err)
{
    const int64_t missing = tl_clamp(self->head_size - self->size, 0, size);
    if (missing) tl_builder_add(&self->held, data, (size_t)missing);
    if (self->held.failed) return tl_no_memory(err);
    self->size += missing;
    tl_count(tl_zip_store.metrics, TL_BYTES_WRITTEN, size);
    if (missing == size) return TL_OK;
    if (!self->streamed) {
        const int64_t rest = self->size - self->head_size;
        self->size = self->head_size;
        TL_TRY(tl_zip_builder_stream(self, rest ? self->held.data + self->size : "", rest, err));
    }
    return tl_zip_builder_stream(self, data + missing, size - missing, err);
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_zip_value *self = (tl_zip_value *)base;
    if (self->may_stream && size > MOST_HELD - self->size) return stream(self, data, size, err);
    if (self->spool < 0 && size > MOST_HELD - self->size) {
        TL_TRY(open_spool(self, err));
        TL_TRY(tl_spill_write(self->spool, 0, self->held.data, self->size, err));
        free(self->held.data);
        self->held = (tl_builder){0};
    }
    if (self->spool < 0)
        tl_builder_add(&self->held, data, (size_t)size);
    else
        TL_TRY(tl_spill_write(self->spool, self->size, data, size, err));
    if (self->held.failed) return tl_no_memory(err);
    self->size += size;
    tl_count(tl_zip_store.metrics, TL_BYTES_WRITTEN, size);
    return TL_OK;
}

static void hold(tl_writer *base, int64_t size)
{
    tl_zip_value *self = (tl_zip_value *)base;
    if (!self->size) self->head_size = size;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_zip_value *self = (tl_zip_value *)base;
    if (self->spool >= 0) return tl_spill_write(self->spool, 0, data, size, err);
    if (self->streamed && size > self->head_size)
        return tl_fail(err, TL_INTERNAL, "The bytes to be patched are in the archive already");
    memcpy(self->held.data, data, (size_t)size);
    return TL_OK;
}

tl_code tl_zip_value_replay(const tl_zip_value *value,
                            tl_code (*take)(void *, const char *, int64_t, tl_error *), void *arg,
                            tl_error *err)
{
    if (value->spool < 0)
        return value->size ? take(arg, value->held.data, value->size, err) : TL_OK;
    tl_scratch buffer = {0};
    tl_code rc = tl_scratch_reserve(&buffer, TL_MIB, 0, err);
    for (int64_t at = 0; at < value->size && !rc; at += TL_MIB) {
        const tl_range piece = {
            .offset = at, .size = tl_min(value->size - at, TL_MIB), .to = buffer.data};
        rc = tl_work_check(err);
        if (!rc) rc = tl_spill_read(value->spool, at, piece.to, piece.size, err);
        if (!rc) rc = take(arg, piece.to, piece.size, err);
    }
    tl_scratch_release(&buffer);
    return rc;
}

static void destroy(tl_writer *base)
{
    tl_zip_value *self = (tl_zip_value *)base;
    tl_zip_builder_abandon(self);
    tl_os_close(self->spool);
    tl_zip_builder_release(self->builder);
    free(self->held.data);
    free(self);
}

tl_code tl_zip_value_create(tl_zip_builder *builder, const tl_kvstore *file, const char *key,
                            const tl_write_options *options, tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = append,
                                      .append_stored = tl_append_by_reading,
                                      .patch_start = patch_start,
                                      .commit = tl_zip_builder_commit,
                                      .destroy = destroy,
                                      .hold = hold};
    tl_zip_value *self = malloc(sizeof *self + strlen(key) + 1);
    if (!self) return tl_no_memory(err);
    tl_ref((tl_refs *)builder);
    *self =
        (tl_zip_value){.base = {&ops},
                       .builder = builder,
                       .file = file,
                       .spool = -1,
                       .may_stream = options->may_stream && tl_zip_builder_takes_streams(builder)};
    memcpy(self->key, key, strlen(key) + 1);
    *out = &self->base;
    return TL_OK;
}
