/* Makes, writes and reads temporary files. */
#include "memory/spill.h"

#include <errno.h>
#include <stdlib.h>

#include "platform/checked.h"
#include "platform/file.h"

tl_code tl_spill_open(const char *folder, int *fd, tl_error *err)
{
    const char *chosen = getenv("TMPDIR");
    if (chosen && !*chosen) chosen = NULL;
    const char *const folders[] = {folder, chosen ? chosen : "/var/tmp", chosen ? NULL : "/tmp"};
    int cause = 0;
    for (size_t i = 0; i < TL_COUNT(folders); i++)
        if (folders[i] && !(cause = tl_os_open_temporary(folders[i], ".__lock", fd))) return TL_OK;
    return tl_fail_os(err, cause, "Cannot make a temporary file; see TMPDIR");
}

tl_code tl_spill_write(int fd, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    const int cause = tl_os_write_all(fd, data, size, offset);
    return cause ? tl_fail_os(err, cause, "Cannot write a temporary file; see TMPDIR") : TL_OK;
}

tl_code tl_spill_read(int fd, int64_t offset, char *data, int64_t size, tl_error *err)
{
    int64_t done;
    const int cause = tl_os_read_all(fd, data, size, offset, &done);
    if (done >= size) return TL_OK;
    return tl_fail_os(err, cause ? cause : EIO, "Cannot read a temporary file; see TMPDIR");
}
