/* Locks on files, which other processes see. They are for what tl_os_open has opened, and on every
 * platform they exclude other descriptors of this process too. */
#ifndef TL_PLATFORM_FILE_LOCK_H
#define TL_PLATFORM_FILE_LOCK_H

#include "tensorlith/common.h"

typedef enum tl_lock_kind { TL_LOCK_SHARED, TL_LOCK_EXCLUSIVE, TL_LOCK_NONE } tl_lock_kind;

/* Sets the whole-file lock that belongs to this open file, without waiting. Returns 0, EAGAIN if
 * someone else holds it, or another errno value. */
int tl_os_lock(int fd, tl_lock_kind kind);

/* Takes a shared lock on one byte of a file or a folder. TL_LOCK_NONE gives it back. Returns 0 or
 * an errno value. */
int tl_os_share_byte(int fd, int64_t offset);

/* Whether another open file has any lock on these bytes, where a length of 0 is all that follow. It
 * needs no permission to write. Returns EAGAIN if so, 0 if not, or another errno value. */
int tl_os_probe_lock(int fd, int64_t offset, int64_t length);

#endif
