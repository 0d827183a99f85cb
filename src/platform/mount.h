/* What the file system under a path promises. */
#ifndef TL_PLATFORM_MOUNT_H
#define TL_PLATFORM_MOUNT_H

#include "tensorlith/common.h"

/* What links and renames cannot cross. */
typedef struct tl_os_volume {
    uint64_t device, mount;
} tl_os_volume;

/* Returns 0 or an errno value. */
int tl_os_volume_of(const char *path, tl_os_volume *out);

/* What a mounted file system promises. One that is not known promises nothing. */
typedef struct tl_os_mount {
    bool is_local;     /* Only this kernel changes it, so stat() and mappings are never stale. */
    bool shares_locks; /* A lock on a file shows wherever the file does. */
    bool revalidates;  /* fstat() after open() shows what other hosts had written by then. */
    /* A file that is renamed over an open one may take on the old one's time and inode number. */
    bool reverts_times;
} tl_os_mount;

/* For a path that exists, and whose status has this `device`. It seldom needs a system call. */
tl_os_mount tl_os_mount_of(const char *path, uint64_t device);

/* True if the folder is known to tell apart any two names whose bytes differ. */
bool tl_os_has_exact_names(const char *folder);

/* Whether `path` exists, and is on an overlay, which may refuse to rename its lower folders. */
bool tl_os_is_on_overlay(const char *path);

/* Bring up to date what a network file system has cached: an open file's attributes, or which file
 * a name leads to and its attributes. */
void tl_os_revalidate_file(int fd);
void tl_os_revalidate_name(const char *path);

#endif
