/* Nameless files for what does not fit in memory. They vanish when they are closed. */
#ifndef TL_MEMORY_SPILL_H
#define TL_MEMORY_SPILL_H

#include "util/error.h"

/* Makes one in `folder`, or if that is NULL or has no room for us, in TMPDIR. Without TMPDIR,
 * /var/tmp comes before /tmp, which is often memory. */
tl_code tl_spill_open(const char *folder, int *fd, tl_error *err);

tl_code tl_spill_write(int fd, int64_t offset, const char *data, int64_t size, tl_error *err);
tl_code tl_spill_read(int fd, int64_t offset, char *data, int64_t size, tl_error *err);

#endif
