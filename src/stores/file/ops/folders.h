/* Whole local folders. Paths are absolute, and those of folders end in a slash. Links are never
 * followed. */
#ifndef TL_STORES_FILE_OPS_FOLDERS_H
#define TL_STORES_FILE_OPS_FOLDERS_H

#include "util/error.h"

/* Calls `visit` for all that is in the folder, a folder after its content, and last for the folder
 * itself. One that does not exist is empty. */
typedef tl_code (*tl_path_visitor)(void *arg, const char *path, tl_error *err);
tl_code tl_folder_walk(const char *folder, tl_path_visitor visit, void *arg, tl_error *err);

/* A file or an empty folder, and a folder with all in it. Read-only folders are no obstacle.
 * On NFS and FUSE, a file that is open stays under a hidden name, and so do the folders above. */
tl_code tl_path_remove(const char *path, tl_error *err);
tl_code tl_folder_remove(const char *folder, tl_error *err);

/* Makes the folders that lead to `path`, apart from those in its first `known` bytes. */
tl_code tl_folder_prepare(const char *path, size_t known, tl_error *err);

/* Makes one file or folder durable, or a folder and all that is in it. */
tl_code tl_path_sync(const char *path, tl_error *err);
tl_code tl_folder_sync_all(const char *folder, tl_error *err);

#endif
