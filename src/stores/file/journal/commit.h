/* An atomic commit on files, as the parts that stage it and publish it share it. */
#ifndef TL_STORES_FILE_JOURNAL_COMMIT_H
#define TL_STORES_FILE_JOURNAL_COMMIT_H

#include "kv/commit.h"
#include "platform/thread.h"
#include "stores/file/journal/journal.h"

/* A folder on the way to a key that is written. */
typedef struct tl_folder {
    const char *path; /* Resolved. */
    struct tl_folder *parent;
    int depth;
    tl_os_volume volume;
    bool is_new;      /* It was missing when the commit first looked. */
    bool is_usable;   /* We may put files in it, and link them to the others. */
    bool is_wanted;   /* It lies between a store's path and a key, or holds an array or a group. */
    bool has_changes; /* Of its own files. */
    bool may_empty;   /* It lies between a store's path and a key that is deleted. */
    bool has_owner;   /* The file that shows the commit to be alive. */
    bool has_mark;
} tl_folder;

typedef struct tl_staged_file {
    tl_change *change;
    struct tl_staged_file *next;
    tl_folder *folder; /* NULL until it is first written. */
    tl_fate fate;      /* Of the file that is staged. */
    bool is_conditional;
    uint8_t expected_length;
    char expected[3 * sizeof(uint64_t) + 8]; /* The generation. A longer one matches no file. */
    tl_private_fd lock;
} tl_staged_file;

typedef struct tl_file_commit {
    tl_commit base;
    uint64_t id; /* Chosen when the first folder is entered, as is `mount`. */
    tl_os_mount mount;
    unsigned epoch;
    tl_file_kv *kv; /* Of the first store. */
    bool sync;      /* Any of the stores asks for it. */
    bool published;
    bool abandoned; /* It has taken effect, or may have, and its files are left for recovery. */

    /* Its own, since it is held over system calls. A forked child never takes it. */
    tl_os_mutex mutex;
    tl_arena arena;
    tl_table folders; /* By each spelling of their paths. */
    tl_staged_file *changes;
    size_t change_count;
    tl_private_fd owner;
    const tl_folder *owner_home;
} tl_file_commit;

static inline tl_file_kv *tl_staged_kv(const tl_staged_file *staged)
{
    return (tl_file_kv *)staged->change->store->kv;
}

/* ---- folders.c. The caller has the mutex, or the commit to itself. ---- */

/* Finds the folder of a key that is to be written, and makes sure that what is staged there will be
 * seen to be alive. The first `root_length` bytes of `path` are the store's. */
tl_code tl_commit_enter(tl_file_commit *commit, const char *path, size_t root_length,
                        tl_folder **out, tl_error *err);

/* Notes that a key that was entered is deleted. */
void tl_commit_note_erasure(tl_file_commit *commit, const char *path, size_t root_length);

/* The folders to mark, in the order in which all commits mark them. The caller frees the list. */
tl_code tl_commit_plan(tl_file_commit *commit, tl_folder ***out, size_t *count, tl_error *err);

/* Removes the owner's files, and the folders that the commit made or emptied and that are empty. */
void tl_commit_leave(tl_file_commit *commit);

/* Reports that a link into the folder failed. */
tl_code tl_commit_fail_link(const tl_folder *folder, int cause, tl_error *err);

/* For a file system that has none of `what`. */
tl_code tl_commit_fail_lack(const char *what, tl_error *err);

/* ---- check.c ---- */

/* Compares the conditions with the files, and sets `conflicted`. With `locked`, which is for when
 * the folders are marked, writers of the keys that change are kept out or waited for. `*blocker`
 * gets a change whose key another live commit is changing, if there is one. */
tl_code tl_commit_check(tl_file_commit *commit, tl_staged_file **changes, bool locked,
                        bool *conflicted, const tl_staged_file **blocker, tl_error *err);

/* Gives back the key's lock, if tl_commit_check kept it. */
void tl_staged_unlock(tl_staged_file *staged, const char *path);

/* ---- publish.c ---- */

tl_code tl_commit_publish(tl_commit *commit, bool *done, tl_error *err);

#endif
