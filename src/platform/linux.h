/* What the Linux files of this folder share. */
#ifndef TL_PLATFORM_LINUX_H
#define TL_PLATFORM_LINUX_H

#include "tensorlith/common.h"

/* Reads the start of a file of /proc or /sys, and ends it with a zero. False if it has nothing. */
bool tl_linux_read_text(const char *path, char *text, size_t size);

/* The least that the process's cgroups allow, or INT64_MAX. /proc and /sys are looked for under
 * `root`, which is "" but in tests. */
int64_t tl_linux_cgroup_cores(const char *root);
int64_t tl_linux_cgroup_memory(const char *root);

#endif
