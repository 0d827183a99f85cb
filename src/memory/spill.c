/* Makes, writes and reads temporary files. */
#include "memory/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/checked.h"

tl_code tl_spill_open(const char *folder, int *fd, tl_error *err)
{
    const char *chosen = getenv("TMPDIR");
    if (chosen && !*chosen) chosen = NULL;
    const char *const folders[] = {folder, chosen ? chosen : "/var/tmp", chosen ? NULL : "/tmp"};
    for (size_t i = 0; i < TL_COUNT(folders); i++) {
        char path[PATH_MAX];
        if (!folders[i]) continue;
        const int suffix = (int)sizeof ".__lock" - 1;
        snprintf(path, sizeof path, "%s/.tensorlith-XXXXXX.__lock", folders[i]);
        *fd = mkostemps(path, suffix, O_CLOEXEC);
        if (*fd < 0) continue;
        unlink(path);
        return TL_OK;
    }
    return tl_fail_os(err, errno, "Cannot make a temporary file; see TMPDIR");
}

static tl_code transfer(int fd, bool writing, int64_t offset, char *data, int64_t size,
                        tl_error *err)
{
    for (int64_t at = 0; at < size;) {
        const size_t part = (size_t)tl_min(size - at, TL_GIB);
        const ssize_t done = writing ? pwrite(fd, data + at, part, offset + at)
                                     : pread(fd, data + at, part, offset + at);
        if (done > 0)
            at += done;
        else if (done == 0 || errno != EINTR)
            return tl_fail_os(err, done ? errno : EIO, "Cannot %s a temporary file; see TMPDIR",
                              writing ? "write" : "read");
    }
    return TL_OK;
}

tl_code tl_spill_write(int fd, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    return transfer(fd, true, offset, (char *)data, size, err);
}

tl_code tl_spill_read(int fd, int64_t offset, char *data, int64_t size, tl_error *err)
{
    return transfer(fd, false, offset, data, size, err);
}
