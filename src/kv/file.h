/* What the parts of the `file` store share. */
#ifndef TL_KV_FILE_H
#define TL_KV_FILE_H

#include <sys/stat.h>

#include "base/lock.h"
#include "base/os.h"
#include "kv/kv.h"

/* Ends the name of every file that is not a value. TensorStore hides the same names. */
#define TL_PRIVATE_SUFFIX ".__lock"

typedef struct tl_file_locking {
    enum { TL_LOCKING_OS, TL_LOCKING_LOCKFILE, TL_LOCKING_NONE, TL_LOCKING_NON_ATOMIC } mode;
    double timeout; /* Seconds, for TL_LOCKING_LOCKFILE. */
} tl_file_locking;

typedef struct tl_file_kv {
    tl_kv base;
    /* Both as they were at opening, with a final slash, so that a later chdir moves no array. */
    const char *working_folder, *home;
    bool sync;
    tl_file_locking locking;
    tl_gate *concurrency;
    atomic_bool has_mappings;
} tl_file_kv;

/* The file's absolute path, with room left for a private suffix. */
typedef struct tl_path {
    char text[TL_MAX_KEY + 64];
} tl_path;
tl_code tl_file_path(const tl_file_kv *kv, const char *key, tl_path *path, tl_error *err);

/* The generation as TensorStore has it: device, inode and modification time. */
tl_generation tl_file_generation(const struct stat *status);

static inline int64_t tl_nanoseconds(struct timespec time)
{
    return tl_add_saturated(tl_mul_saturated(time.tv_sec, 1000000000), time.tv_nsec);
}

/* Brackets a transfer, to keep to `file_io_concurrency` where that was set. */
tl_code tl_file_io_begin(const tl_file_kv *kv, tl_error *err);
void tl_file_io_end(const tl_file_kv *kv);

/* ---- file_read.c ---- */

tl_code tl_file_open(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err);

/* The object's descriptor, or -1 if it is a mapping or from another store. */
int tl_file_descriptor(const tl_object *object);

/* Drops the cached mapping of one file, or all that a store made. */
void tl_file_forget(const char *path);
void tl_file_forget_all(const tl_file_kv *kv);

/* ---- file_list.c ---- */

tl_code tl_file_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);

/* ---- file_write.c ---- */

tl_code tl_file_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                            tl_writer **out, tl_error *err);

/* ---- file_folders.c ---- */

/* A file that is being written, as the folder functions need it. */
typedef struct tl_file_target {
    tl_file_kv *kv;
    tl_write_options options; /* `root_length` counts in `path`. */
    tl_path path;
} tl_file_target;

/* Opens a file beside the target, first making the folders that are missing. */
tl_code tl_file_create(tl_file_target *target, const char *path, int flags, tl_private_fd *file,
                       tl_error *err);

/* Notes that the target's name changed, so that the next flush syncs its folders. */
tl_code tl_file_note_change(tl_file_target *target, tl_error *err);

/* Removes the target's folders, up to the store's path, as far as they are empty. */
void tl_file_tidy(const tl_file_target *target);

tl_code tl_file_flush(tl_kv *kv, tl_flush *flush, tl_error *err);

/* fsync, without holding a turn. Returns 0 or an errno value. */
int tl_file_sync(int fd);

/* ---- file_lock.c ---- */

/* Takes the target's lock file in the store's locking mode, and leaves `lock->fd` at -1 in the
 * modes that have none. Giving it back removes the file. */
tl_code tl_file_lock(tl_file_target *target, tl_private_fd *lock, tl_error *err);
void tl_file_unlock(const tl_file_target *target, tl_private_fd *lock);

tl_code tl_file_isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads,
                        void *arg, tl_error *err);

#endif
