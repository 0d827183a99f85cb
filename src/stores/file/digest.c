/* Generations from content, for a mount on which a replaced file may show its predecessor's status.
 *
 * A writer signs the time of the file that it replaces, so only signed times are in doubt, and
 * files that other programs wrote cost nothing more. */
#include "stores/file/file.h"

#include <stdlib.h>

#include "compress/compress.h"

#define LARGEST_DIGESTED (4 * TL_MIB)

typedef struct held_file {
    tl_object base;
    char bytes[];
} held_file;

bool tl_file_has_doubtful_time(tl_os_mount mount, const tl_os_status *status)
{
    return mount.reverts_times && status->kind == TL_OS_REGULAR &&
           status->modified % TL_SIGNATURE_PERIOD == TL_SIGNATURE;
}

bool tl_file_goes_by_digest(tl_os_mount mount, const tl_os_status *status)
{
    return tl_file_has_doubtful_time(mount, status) && status->size <= LARGEST_DIGESTED;
}

static tl_code visit(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor, void *arg,
                     tl_error *err)
{
    visitor(arg, object->data + offset);
    return TL_OK;
}

static void destroy(tl_object *object)
{
    free(object);
}

static const tl_object_ops held_ops = {
    .read = tl_object_read_by_visiting, .visit = visit, .destroy = destroy};

/* Two CRCs, since values that end in their own CRC all have the same one of that kind. */
static tl_generation generation_of(uint64_t device, tl_bytes bytes)
{
    const uint64_t digest =
        (uint64_t)tl_crc32c.checksum(bytes) << 32 | tl_crc32_continue(0, bytes.data, bytes.size);
    return tl_generation_of((uint64_t[]){device, (uint64_t)bytes.size, digest}, 3);
}

tl_code tl_file_digest(int fd, const tl_os_status *status, tl_object **out, tl_error *err)
{
    const int64_t size = status->size;
    held_file *file = malloc(sizeof *file + (size_t)size + 1);
    if (!file) return tl_no_memory(err);
    int64_t done;
    tl_blocking_begin();
    const int cause = tl_os_read_all(fd, file->bytes, size + 1, 0, &done);
    tl_blocking_end();
    if (cause || done != size) {
        free(file);
        return cause && cause != ESTALE
                   ? tl_fail_os(err, cause, "Cannot read")
                   : tl_fail(err, TL_ABORTED, "The file was replaced while it was being read");
    }
    tl_count_range(tl_file_store.metrics, size);
    file->base = (tl_object){
        .refs = 1,
        .ops = &held_ops,
        .size = size,
        .generation = generation_of(status->device, (tl_bytes){.data = file->bytes, .size = size}),
        .modified = 1e-9 * (double)status->modified,
        .data = file->bytes};
    *out = &file->base;
    return TL_OK;
}

bool tl_file_digest_path(const char *path, const tl_os_status *status, tl_generation *out)
{
    int fd;
    tl_object *object = NULL;
    if (tl_os_open(path, TL_OS_READ, &fd)) return false;
    const bool is_read = !tl_file_digest(fd, status, &object, NULL);
    tl_os_close(fd);
    if (object) *out = object->generation;
    tl_object_release(object);
    return is_read;
}
