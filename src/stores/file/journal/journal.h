/* What the parts of the `file` store's atomic commits share. docs/internals/journal.md has the
 * protocol.
 *
 * A commit stages each change beside its key. It then links one journal, as the mark, into every
 * folder that takes part, and takes effect by changing one byte of it. So each folder has all that
 * is needed to read or recover it, wherever it is copied or moved to.
 *
 * The path of a folder is absolute, and ends in a slash.
 */
#ifndef TL_STORES_FILE_JOURNAL_JOURNAL_H
#define TL_STORES_FILE_JOURNAL_JOURNAL_H

#include "stores/file/file.h"

#define TL_MARK TL_MARK_STEM TL_PRIVATE_SUFFIX

/* ---- journal.c: the mark, and the names of a commit's files ---- */

typedef enum tl_journal_state {
    TL_UNDECIDED = '-',
    TL_COMMITTED = 'C',
    TL_AS_ABOVE = '^' /* One of several, since links are limited: a folder above has the first. */
} tl_journal_state;

typedef struct tl_journal {
    uint64_t id; /* Of the commit. 0 if there is no mark. */
    bool committed;
    bool live;          /* A process was at work on it just before it was read. */
    bool goes_by_lease; /* Its lock need not show here, so it is live for `lease_left` seconds. */
    double lease_left;
} tl_journal;

/* A journal lists the highest of the marked folders. Each is one of these, its path, and a zero. */
enum { TL_TOP_KEPT = '=', TL_TOP_MADE = '+' };

void tl_journal_format(tl_builder *out, uint64_t id, tl_journal_state state,
                       const tl_builder *tops);

/* Sets the state of an open journal to TL_COMMITTED. Returns 0 or an errno value. */
int tl_journal_decide(int fd);

/* Reads the mark in the folder of `path`. The first is for readers, and does not tell whether it is
 * live. `tops` may be NULL; the caller frees its data. */
tl_code tl_journal_read(const char *path, tl_journal *out, tl_error *err);
tl_code tl_journal_find(const char *path, tl_journal *out, tl_builder *tops, tl_error *err);

/* What a commit does to a key. */
typedef enum tl_fate { TL_KEPT, TL_REPLACED, TL_ERASED } tl_fate;

/* The file that stages such a change to the one at `path`. */
const char *tl_staged_path(const char *path, uint64_t id, tl_fate fate, tl_path *out);

/* The reverse, for a name in a folder. The key's name is its first `*length` bytes. */
tl_fate tl_staged_parse(const char *name, uint64_t *id, size_t *length);

/* What is still staged for `path`. Of a value and a deletion, the value counts. */
tl_code tl_staged_find(const char *path, uint64_t id, tl_fate *out, tl_error *err);

/* ---- view.c: readers ---- */

/* Holds a folder still: no commit that marks it renames anything until the pin is taken out, but
 * for the one that had taken effect already. */
typedef struct tl_pin {
    tl_scope scope;
    struct tl_pin *outer;
    const char *folder;
    size_t length;
    tl_private_fd file; /* -1 if the folder is missing, or cannot be locked. */
    uint64_t through;   /* The commit that had taken effect, or 0. */
    int64_t token;      /* Unless 0, the folder has had no mark for as long as it has this. */
    bool is_plain;      /* Values under it are to be read as they lie. */
    bool is_remote;     /* Other hosts may commit here, and do not see the pin. */
    atomic_bool lost;
    uint64_t glimpsed; /* How many reads of this process had gone through a commit before it. */
    uint64_t inode;    /* The folder's, or 0 if it was missing; and its change time. */
    int64_t changed;
    /* If `is_remote`: how many values were read, and whether any lies in the folder itself. */
    atomic_int values_read;
    atomic_bool is_flat;
    _Atomic uint64_t checked[16]; /* Hashes of folders that tl_check_absence found in order. */
} tl_pin;

/* `folder` must outlive the pin. After a failure there is nothing to take out. */
tl_code tl_pin_put(tl_pin *pin, const char *folder, tl_error *err);
void tl_pin_take_out(tl_pin *pin);

/* Lets go of this operation's pins before it waits for a commit, which may be waiting for them. */
void tl_pins_yield(void);

/* Called before a value is read. Sets `*plain` if a pin of this operation makes it needless to look
 * for a mark. Within tl_isolate_all, it pins the value's folder if no pin covers that. */
tl_code tl_pin_cover(const char *path, bool *plain, tl_error *err);

/* tl_path_check_folders for a file that is absent. Under a pin its neighbours cost no more calls.
 */
tl_code tl_check_absence(const char *path, tl_error *err);

/* The commit whose staged files stand for the keys in the folder of `path`, or 0. With a pin, it is
 * never one that the pin holds up. */
tl_code tl_journal_look(const char *path, const tl_pin *pin, uint64_t *id, tl_error *err);

/* Before marking a folder, a commit waits for readers that have had to start again. Before it
 * renames, it waits for those that began before it took effect. */
tl_code tl_await_hurried_readers(const char *folder, tl_error *err);
tl_code tl_await_earlier_readers(const char *folder, uint64_t id, tl_error *err);

/* ---- recover.c ---- */

/* Gives a staged value a later time than the file that it replaces, if it has none. */
tl_code tl_staged_postdate(const char *staged, const tl_os_status *old, tl_error *err);

/* Makes a staged change to `path`, under the key's lock, which `held` says the caller has. The file
 * that stages a deletion stays, to be removed once the folder has been synced. */
tl_code tl_staged_apply(tl_file_kv *kv, const char *path, uint64_t id, tl_fate fate, bool held,
                        tl_error *err);

typedef struct tl_recovery {
    tl_file_kv *kv;
    int64_t finished, discarded, files_removed, bytes_removed, files_in_use;
    double lease_left; /* The longest of the leases that kept a file in use, in seconds. */
} tl_recovery;

/* Finishes or discards the commit with this id, which was found dead in the folder of `path`. It
 * does nothing if that mark has gone meanwhile. */
tl_code tl_journal_recover(tl_recovery *recovery, const char *path, uint64_t id, tl_error *err);

/* Recovers the commit that marks the folder of `path` if that is dead. If it is alive and changes
 * that key, waits for it. With `any`, waits until there is no mark. */
tl_code tl_journal_await(tl_file_kv *kv, const char *path, bool any, tl_error *err);

/* The mark in the folder of `path`, and what its commit has staged for that key. */
tl_code tl_journal_examine(const char *path, tl_journal *journal, tl_fate *fate, tl_error *err);

/* ---- sweep.c ---- */

/* Removes the private file `name` if it is one that its process keeps locked, and nobody does. */
tl_code tl_sweep_unlocked(tl_recovery *recovery, const char *folder, const char *name,
                          tl_error *err);

/* Removes the temporary files of dead processes from the folder of `path`, as far as it can. */
void tl_sweep_beside(tl_file_kv *kv, const char *path);

/* Removes a file, and counts it. One that has gone already is no error. */
tl_code tl_sweep_remove(tl_recovery *recovery, const char *path, tl_error *err);

/* Recovers all at or under the folder, and removes what dead processes left there. Where only a
 * lease can tell that they are dead, it waits for that to run out. */
tl_code tl_sweep(tl_recovery *recovery, const char *folder, tl_error *err);

#endif
