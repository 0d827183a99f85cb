/* What the parts of the `file` store share. */
#ifndef TL_STORES_FILE_FILE_H
#define TL_STORES_FILE_FILE_H

#include "kv/kv.h"
#include "memory/scratch.h"
#include "platform/file.h"
#include "platform/file_lock.h"
#include "platform/mount.h"
#include "platform/os.h"
#include "runtime/lease.h"
#include "util/log.h"

extern const tl_kv_ops tl_file_store;
extern const tl_resource_type tl_file_io_concurrency, tl_file_io_locking, tl_file_io_mode,
    tl_file_io_retries, tl_file_io_sync;

/* No key may have this name, since its lock file would be the mark of a commit. */
#define TL_MARK_STEM ".tensorlith"

enum { TL_ID_DIGITS = 16, TL_MAX_LINKS = 40, TL_CREATE_ATTEMPTS = 16 };

typedef enum tl_locking_mode {
    TL_LOCKING_OS,
    TL_LOCKING_LOCKFILE,
    TL_LOCKING_NONE,
    TL_LOCKING_NON_ATOMIC
} tl_locking_mode;

typedef struct tl_file_locking {
    tl_locking_mode mode;
    double timeout; /* Seconds, for TL_LOCKING_LOCKFILE. */
} tl_file_locking;

typedef struct tl_file_kv {
    tl_kv base;
    /* Both as they were at opening, with a final slash, so that a later chdir moves no array. */
    const char *working_folder, *home;
    const char *above; /* The folder that holds what it was opened at. */
    size_t above_length;
    atomic_bool has_checked_above; /* Its spelling. */
    bool sync, reads_directly;
    bool will_sync; /* Its files are made durable, by `sync` or else by whoever owns the stage. */
    bool is_stage;  /* Of a private output: no commit, reader or other writer comes there. */
    tl_os_mount stage_mount;
    tl_file_locking locking;
    tl_semaphore *concurrency;
    atomic_bool has_mappings;
    atomic_int spans_to_copy;        /* Before a passing mapping is tried again. */
    atomic_bool has_met_stale_mount; /* One on which open() does not revalidate. */
    atomic_bool has_met_network;     /* Any mount that is not local. */
    atomic_bool has_met_no_locks;    /* A mount that refuses locks, against its type's promise. */
    /* By the latest opens. One slow one after a quick one may be a busy machine's doing. */
    _Atomic enum { TL_UNTIMED, TL_QUICK, TL_SLOW_ONCE, TL_SLOW } speed;
} tl_file_kv;

/* The file's absolute path, with room left for a private suffix. */
typedef struct tl_path {
    char text[TL_MAX_KEY + 64];
} tl_path;
tl_code tl_file_path(const tl_file_kv *kv, const char *key, tl_path *path, tl_error *err);

/* The generation as TensorStore has it: device, inode and modification time.
 *
 * A mount of an unknown kind may number a file anew when it is renamed, or has left the kernel's
 * cache. There our writers sign the times that they set, by the last digits of the nanoseconds. No
 * two versions of a key share such a time, so its generation leaves out the inode. */
tl_generation tl_file_generation(const char *path, const tl_os_status *status);
enum { TL_SIGNATURE_PERIOD = 10000, TL_SIGNATURE = 7317 };

/* Whether a failure to reach a private file means that there is none. */
static inline bool tl_is_missing(int cause)
{
    return cause == ENOENT || cause == ENOTDIR || cause == ENAMETOOLONG;
}

/* Whether a failure means that the file system has no such call. */
static inline bool tl_is_unsupported(int cause)
{
    return cause == ENOSYS || cause == ENOTSUP || cause == ENOLCK;
}

/* ---- abilities.c ---- */

typedef struct tl_file_abilities {
    bool locks, links, renames_files;
    bool renames_folders; /* And never over one that has files. */
} tl_file_abilities;

/* Tries each in the folder of `path`, or the nearest above that exists, and leaves nothing. Whether
 * locks reach other hosts cannot be tried: tl_file_mount says that. */
tl_code tl_file_find_abilities(const char *path, tl_file_abilities *out, tl_error *err);

/* The same for a mount of an unknown kind. Any other, and a folder in which nothing can be tried,
 * is taken to have them all. */
tl_file_abilities tl_file_abilities_at(const char *path);

/* Whether a folder, named without its slash, is one that an overlay will not rename. */
bool tl_is_in_lower_layer(const char *path);

tl_code tl_fail_no_renames(tl_error *err);

/* ---- concurrency.c ---- */

/* Brackets calls to the file system. Where that is slow they give up their CPU slot, so that many
 * are in flight. The second takes what the first returned. */
bool tl_file_calls_begin(const tl_file_kv *kv);
void tl_file_calls_end(bool is_slow);

/* TL_WOULD_BLOCK for an inline attempt, unless the file system is known to be quick. */
tl_code tl_file_check_inline(const tl_file_kv *kv);

/* tl_os_open, which also notes whether the file system is slow. */
int tl_file_open_timed(tl_file_kv *kv, const char *path, int flags, int *fd);

/* tl_os_lstat, for a name that is seldom there and that many ask for at once. On a slow file system
 * they share a call that began after they came. */
int tl_file_probe(const char *path, tl_os_status *out);

/* Brackets a transfer, to keep to `file_io_concurrency` where that was set. */
tl_code tl_file_io_begin(const tl_file_kv *kv, tl_error *err);
void tl_file_io_end(const tl_file_kv *kv);

/* ---- path.c. The path of a folder ends in a slash. ---- */

/* The path of `name` in the folder that holds `path`, or that `path` is. Returns `out->text`. */
const char *tl_path_beside(const char *path, const char *name, tl_path *out);

/* Goes from a resolved folder to the one above. False at the root. */
bool tl_path_up(tl_path *path);

/* Goes from a link to what it names. False if it is none. */
bool tl_path_follow(tl_path *path);

/* Resolves links and dots in the parts that a slash follows, as far as they exist. The second adds
 * to a folder that is resolved already. */
tl_code tl_path_resolve(const char *path, tl_path *out, tl_error *err);
tl_code tl_path_descend(tl_path *folder, const char *rest, tl_error *err);

/* For a path that led to nothing: fails if that is because a folder on the way is a dangling link.
 * The first `known` bytes are a folder that exists, or none. */
tl_code tl_path_check_folders(const char *path, size_t known, tl_error *err);

/* Ids make private names unique. None is 0, which parsing gives for anything but their digits. */
uint64_t tl_file_parse_id(const char *digits);

/* A private file beside `path`, which its process keeps locked. */
const char *tl_temporary_path(const char *path, uint64_t id, tl_path *out);

tl_code tl_file_locate(tl_kv *kv, const char *key, tl_arena *arena, tl_site *out, tl_error *err);

/* ---- spelling.c ---- */

/* Fails if the file system takes a name in `path` for another that is there. The folders should
 * exist by now, since another writer may be making them. A reader, which has opened the file, gives
 * `is_absent`. That is set if the key counts as having no value after all. */
tl_code tl_file_check_spelling(tl_file_kv *kv, const char *path, bool *is_absent, tl_error *err);

/* Fails if the file system may take the key's name for that of a private file. */
tl_code tl_file_check_unreserved(const char *path, tl_error *err);

/* Sets `above`. */
void tl_file_note_root(tl_file_kv *kv, const char *key);

/* ---- read.c ---- */

tl_code tl_file_open(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err);

/* The change time, or 0 while the file could still change again without moving that. */
int64_t tl_file_revision(const tl_os_status *status);

tl_code tl_file_shrank(tl_error *err);

/* ---- mapping.c ---- */

/* An object with the status of `like`, for a mapping that is kept under `path`. NULL if the file is
 * not fit for that. The second finds such an object, while the file is unchanged. */
tl_object *tl_file_map(tl_file_kv *kv, const char *path, int fd, const tl_object *like);
tl_object *tl_file_find_mapping(const char *path);

/* As `try_visit` of tl_object_ops. */
tl_code tl_file_try_visit(tl_file_kv *kv, int fd, tl_range range, tl_visitor visitor, void *arg,
                          bool *done, tl_error *err);

/* Drops the cached mapping of one file, or all that a store made. */
void tl_file_forget(const char *path);
void tl_file_forget_all(const tl_file_kv *kv);

/* ---- digest.c ---- */

/* Whether the file's time may be that of an earlier version, and whether it is then small enough
 * for its content to give its generation. */
bool tl_file_has_doubtful_time(tl_os_mount mount, const tl_os_status *status);
bool tl_file_goes_by_digest(tl_os_mount mount, const tl_os_status *status);

/* Reads such a file whole, into an object that needs no descriptor. */
tl_code tl_file_digest(int fd, const tl_os_status *status, tl_object **out, tl_error *err);

/* False if the file cannot be read. */
bool tl_file_digest_path(const char *path, const tl_os_status *status, tl_generation *out);

/* ---- list.c ---- */

tl_code tl_file_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);

/* Whether it is a name under which NFS or FUSE keeps a file that was removed while it was open. */
bool tl_is_removed_name(const char *name);

/* Calls `found` for all that is in one folder, private or not. A link is never a folder here.
 * `found` may delete and rename in the folder. */
typedef tl_code (*tl_scanner)(void *arg, const char *name, bool is_folder, tl_error *err);
tl_code tl_file_scan(const char *path, tl_scanner found, void *arg, tl_error *err);

/* ---- folders.c ---- */

/* A file that is being written, as the folder functions need it. */
typedef struct tl_file_target {
    tl_file_kv *kv;
    tl_write_options options; /* `root_length` counts in `path`. `flush` may be NULL. */
    tl_path path;
    bool is_private; /* The next file that is created is for its owner alone. */
    bool knows_mount;
    tl_os_mount mount; /* Of its folder, after tl_file_learn_mount. */
} tl_file_target;

/* Sets all but the path, which is too large to clear for each write. */
static inline void tl_file_target_init(tl_file_target *target, tl_file_kv *kv,
                                       const tl_write_options *options)
{
    target->kv = kv;
    target->options = *options;
    target->is_private = target->knows_mount = false;
}

/* Creates a file beside the target, first making the folders that are missing. */
tl_code tl_file_create(tl_file_target *target, const char *path, tl_private_fd *file,
                       tl_error *err);

tl_code tl_file_make_folders(tl_file_target *target, tl_error *err);

/* Notes that the target's name changed, so that the next flush syncs its folders. */
tl_code tl_file_note_change(tl_file_target *target, tl_error *err);

/* Notes that the target's own file is left to the flush of tl_syncing_later. */
tl_code tl_file_note_unsynced(tl_file_target *target, tl_error *err);

/* Removes the target's folders, up to the store's path, as far as they are empty. */
void tl_file_tidy(const tl_file_target *target);

tl_code tl_file_flush(tl_kv *kv, tl_flush *flush, tl_error *err);

/* fsync, without holding a CPU slot. Returns 0 or an errno value. */
int tl_file_sync(int fd);
int tl_file_sync_path(const char *path, int open_flags);
tl_code tl_file_sync_folder(const char *path, tl_error *err);

/* ---- lease.c ---- */

/* The mount of the folder of `path`, or of the nearest folder above that exists. */
tl_code tl_file_mount(const char *path, tl_os_mount *out, tl_error *err);
tl_code tl_file_learn_mount(tl_file_target *target, tl_error *err);

/* tl_os_revalidate_name, where the mount needs it. */
tl_code tl_file_revalidate(const char *path, tl_error *err);

/* On a mount that does not share locks, a new id says so. Then even the server knows that only the
 * lease of a file with that id tells whether its holder lives. */
uint64_t tl_file_new_id(void);
uint64_t tl_file_new_id_on(tl_os_mount mount);
uint64_t tl_id_as_leased(uint64_t id);
bool tl_id_is_leased(uint64_t id);

static inline bool tl_goes_by_lease(const char *path, const tl_os_status *status, uint64_t id)
{
    return tl_id_is_leased(id) || !tl_os_mount_of(path, status->device).shares_locks;
}

/* Seconds until a file's lease runs out, or 0 if it has. They may make a file beside it for a
 * moment, so they are not for readers. The second gives TL_NO_FILE if there is none. */
enum { TL_NO_FILE = -1 };
#define TL_LEASE_UNKNOWN 1e-3 /* A file that cannot be examined counts as held for now. */
double tl_file_lease_left(const char *path, const tl_os_status *status);
double tl_file_lease_of(const char *path);

/* ---- lock.c ---- */

/* Takes the target's lock file in the store's locking mode, and leaves `lock->fd` at -1 in the
 * modes that have none. It waits for, or recovers, a commit that changes the key; tl_file_lock_key
 * is for that commit, and does not. Giving the lock back removes the file. */
tl_code tl_file_lock(tl_file_target *target, tl_private_fd *lock, tl_error *err);
tl_code tl_file_lock_key(tl_file_kv *kv, const char *path, tl_private_fd *lock, tl_error *err);
void tl_file_unlock_key(const char *path, tl_private_fd *lock);

static inline void tl_file_unlock(const tl_file_target *target, tl_private_fd *lock)
{
    tl_file_unlock_key(target->path.text, lock);
}

/* Locks a mark as if it were a key, in any mode. That keeps apart those who recover its folder. */
tl_code tl_file_lock_mark(tl_file_kv *kv, const char *mark, tl_private_fd *lock, tl_error *err);

/* Whether another host has broken the key's lock, as it may once this process has been stopped for
 * the length of a lease. For a lock that was taken a moment ago it makes no system call. */
bool tl_file_lock_is_lost(const char *path, const tl_private_fd *lock);

/* Removes the key's lock files if their holder is dead. If a lease protects them, `*left` gets its
 * seconds. */
tl_code tl_file_clear_lock(tl_file_kv *kv, const char *path, double *left, tl_error *err);

/* False if the key surely has no lock file. */
bool tl_file_has_lock(const char *path);

/* Makes a new private file, leases it, and locks it where that can be done, so that no sweep
 * removes it. */
tl_code tl_file_create_held(tl_file_target *target, const char *path, tl_private_fd *file,
                            tl_error *err);

/* Opens and locks a file that exists, with a shared lock if `flags` is TL_OS_READ. Returns 0,
 * EAGAIN if it is held, or another errno value. */
int tl_file_try_lock(const char *path, int flags, tl_private_fd *lock);

/* How many descriptors all commits together may keep for locks, and likewise all readers. */
int64_t tl_file_most_locks(void);

/* Does nothing if it is closed already. */
void tl_file_close_lock(tl_private_fd *lock);

typedef struct tl_file_wait {
    const char *what, *path; /* For the log. */
    int rounds;
    tl_log_wait log;
} tl_file_wait;

/* Sleeps between two looks at a lock, longer with each round. */
tl_code tl_file_pause(tl_file_wait *wait, tl_error *err);

/* ---- write.c ---- */

tl_code tl_file_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                            tl_writer **out, tl_error *err);

/* The rest is shared with the writers of commits, which extend this. */
typedef struct tl_file_writer {
    tl_writer base;
    tl_file_target target;
    tl_private_fd lock, file;
    bool staged;       /* `temporary` exists. */
    bool is_unsynced;  /* It will take its name before it is synced, unless that is taken. */
    bool in_place;     /* `temporary` is the target itself. */
    int64_t inherited; /* The change time of the file whose permissions `temporary` has, or 0. */
    int64_t written, sent; /* Bytes in the file, and those that the disk has been given. */
    bool is_direct;        /* What is appended waits in `buffer`, and goes past the page cache. */
    tl_scratch buffer;
    int64_t buffered;
    tl_path temporary; /* A commit names it beforehand. */
} tl_file_writer;

/* Whatever the outcome, the writer can be destroyed afterwards, which frees it. */
tl_code tl_file_writer_init(tl_file_writer *self, const tl_writer_ops *ops, tl_kv *kv,
                            const char *key, const tl_write_options *options, tl_error *err);
void tl_file_writer_destroy(tl_writer *base);

/* Makes `temporary`, unless that has been done. */
tl_code tl_file_writer_stage(tl_file_writer *self, tl_error *err);

/* Gives an open file the mode, access control list, group and owner of the file at `path`, whose
 * status is `old`. Where the system refuses some of that, nobody gains access by it. */
void tl_file_inherit(int fd, const char *path, const tl_os_status *old);

/* Lets those who may read or change a folder do the same to an open file that holds no value. In a
 * sticky folder, whose users may not change each other's files, it does nothing. */
void tl_file_share(int fd, const char *folder);

/* Gives a new file a generation that comes after that of `old`, unless that is NULL, and sets
 * `*out` to its status. Where times are coarse it may wait. */
tl_code tl_file_advance_mtime(int fd, tl_os_mount mount, const tl_os_status *old, tl_os_status *out,
                              tl_error *err);

/* ---- append.c ---- */

tl_code tl_file_append(tl_writer *base, const char *data, int64_t size, tl_error *err);
tl_code tl_file_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                              tl_error *err);
tl_code tl_file_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err);

/* TL_OS_AT_POSITION appends. */
tl_code tl_file_write_all(int fd, const char *data, int64_t size, int64_t offset, tl_error *err);

/* Writes what is still buffered. */
tl_code tl_file_end_appending(tl_file_writer *self, tl_error *err);

/* ---- Atomic commits (see stores/file/journal/journal.h) ---- */

tl_code tl_file_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                             tl_error *err);
tl_code tl_file_isolate(tl_kv *kv, const char *prefix, _Atomic int64_t *seen, tl_step reads,
                        void *arg, tl_error *err);

#endif
