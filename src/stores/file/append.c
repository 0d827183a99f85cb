/* Gets a new file's bytes on their way to the disk, so that its sync has little left to wait for.
 *
 * Writes in bulk go past the page cache, by way of an aligned buffer. That costs less than a page
 * that is zeroed, filled and written back, and pushes nothing else out.
 */
#include "stores/file/file.h"

typedef tl_file_writer writer;

/* Writeback takes whole steps while a file grows, and leaves a small rest to the sync. */
#define WRITEBACK_STEP (4 * TL_MIB)
#define LEAST_EARLY (256 * TL_KIB)
#define DIRECT_BYTES (2 * TL_MIB)

tl_code tl_file_write_all(int fd, const char *data, int64_t size, int64_t offset, tl_error *err)
{
    const int cause = tl_os_write_all(fd, data, size, offset);
    return cause ? tl_fail_os(err, cause, "Cannot write") : TL_OK;
}

static tl_code write_all(writer *self, const char *data, int64_t size, int64_t offset,
                         tl_error *err)
{
    TL_TRY(tl_file_writer_stage(self, err));
    TL_TRY(tl_file_io_begin(self->target.kv, err));
    const bool is_slow = tl_file_calls_begin(self->target.kv);
    const tl_code rc = tl_file_write_all(self->file.fd, data, size, offset, err);
    tl_file_calls_end(is_slow);
    tl_file_io_end(self->target.kv);
    return rc;
}

static void start_writeback(writer *self, int64_t end)
{
    if (!self->target.kv->will_sync || end - self->sent < LEAST_EARLY) return;
    tl_disk_wait_begin();
    tl_os_start_sync(self->file.fd, self->sent, end - self->sent);
    tl_disk_wait_end();
    self->sent = end;
}

static void note_written(writer *self, int64_t size)
{
    self->written += size;
    start_writeback(self, self->written - self->written % WRITEBACK_STEP);
}

static tl_code append_cached(writer *self, const char *data, int64_t size, tl_error *err)
{
    if (size) TL_TRY(write_all(self, data, size, TL_OS_AT_POSITION, err));
    note_written(self, size);
    return TL_OK;
}

static char *aligned_buffer(const writer *self)
{
    return self->buffer.data + -(uintptr_t)self->buffer.data % TL_OS_DIRECT_UNIT;
}

/* Only the last may leave the file's size unaligned. What a direct write leaves is for a plain one
 * to get past or to report. */
static tl_code empty_buffer(writer *self, tl_error *err)
{
    const int64_t size = self->buffered;
    if (!size) return TL_OK;
    TL_TRY(tl_file_io_begin(self->target.kv, err));
    tl_disk_wait_begin();
    const int64_t done =
        tl_os_write_direct(self->file.fd, aligned_buffer(self), size - size % TL_OS_DIRECT_UNIT);
    tl_disk_wait_end();
    tl_file_io_end(self->target.kv);
    self->buffered = 0;
    self->sent = self->written += done;
    self->is_direct = done == size;
    return append_cached(self, aligned_buffer(self) + done, size - done, err);
}

static tl_code stop_direct(writer *self, tl_error *err)
{
    const tl_code rc = empty_buffer(self, err);
    self->is_direct = false;
    tl_scratch_release(&self->buffer);
    return rc;
}

tl_code tl_file_append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *self = (writer *)base;
    tl_count(tl_file_store.metrics, TL_BYTES_WRITTEN, size);
    TL_TRY(tl_file_writer_stage(self, err));
    if (self->is_direct && !self->buffer.data)
        self->is_direct = size >= LEAST_EARLY && self->target.mount.is_local &&
                          !tl_scratch_reserve(&self->buffer, DIRECT_BYTES, 0, NULL);
    for (int64_t step; size && self->is_direct; data += step, size -= step) {
        const int64_t head = aligned_buffer(self) - self->buffer.data,
                      room = DIRECT_BYTES - (head ? TL_OS_DIRECT_UNIT : 0);
        step = tl_min(size, room - self->buffered);
        memcpy(aligned_buffer(self) + self->buffered, data, (size_t)step);
        if ((self->buffered += step) == room) TL_TRY(empty_buffer(self, err));
    }
    return append_cached(self, data, size, err);
}

tl_code tl_file_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    TL_TRY(stop_direct((writer *)base, err));
    return write_all((writer *)base, data, size, 0, err);
}

/* The kernel copies, or shares the blocks, where it can. Any failure is left for plain reads and
 * writes to get past or to report. */
tl_code tl_file_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                              tl_error *err)
{
    writer *self = (writer *)base;
    TL_TRY(tl_file_writer_stage(self, err));
    TL_TRY(stop_direct(self, err));
    tl_scratch buffer = {0};
    tl_code rc = TL_OK;
    for (int64_t done = 0; size && !rc; offset += done, size -= done) {
        done = buffer.data ? 0
                           : tl_os_copy_range(tl_object_descriptor(object), offset, self->file.fd,
                                              (size_t)tl_min(size, 64 * TL_MIB));
        rc = tl_work_check(err);
        tl_count(tl_file_store.metrics, TL_BYTES_WRITTEN, tl_max(done, 0));
        note_written(self, tl_max(done, 0));
        if (done > 0) continue;
        done = tl_min(size, TL_MIB / 2);
        if (!rc) rc = tl_scratch_reserve(&buffer, done, 0, err);
        if (!rc) rc = tl_object_read(object, offset, done, buffer.data, err);
        if (!rc) rc = tl_file_append(base, buffer.data, done, err);
    }
    tl_scratch_release(&buffer);
    return rc;
}

tl_code tl_file_end_appending(writer *self, tl_error *err)
{
    TL_TRY(stop_direct(self, err));
    if (!self->target.kv->sync || self->is_unsynced) start_writeback(self, self->written);
    return TL_OK;
}
