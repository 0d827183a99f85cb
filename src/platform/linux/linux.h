/* What the files of this folder share. */
#ifndef TL_PLATFORM_LINUX_LINUX_H
#define TL_PLATFORM_LINUX_LINUX_H

#include "platform/mount.h"

/* Reads the start of a file of /proc or /sys, and ends it with a zero. False if it has nothing. */
bool tl_linux_read_text(const char *path, char *text, size_t size);

/* For a type as statfs gives it, and options between commas, or NULL if those are not known. */
tl_os_mount tl_linux_classify_mount(uint32_t type, const char *options);

/* The least that the process's cgroups allow, or INT64_MAX. /proc and /sys are looked for under
 * `root`, which is "" but in tests. */
int64_t tl_linux_cgroup_cores(const char *root);
int64_t tl_linux_cgroup_memory(const char *root);

#endif
