/* Atomic commits: changes to many keys that a store publishes all at once, or not at all. */
#ifndef TL_KV_COMMIT_H
#define TL_KV_COMMIT_H

#include "compress/compress.h"
#include "kv/kv.h"

/* For messages: what to do where a store has no atomic commits. The registry defines it. */
extern const char tl_atomic_store_advice[];

/* One key's part in a commit. The caller owns it, and keeps it in place until the commit is
 * destroyed. No two changes of one commit are for the same value. */
typedef struct tl_change {
    const tl_kvstore *store; /* One of those that the commit began with. */
    const char *key;         /* With the store's path. It has passed `check_key`. */
    bool conflicted;         /* Set by `publish`. */
    void *staged;            /* NULL at first. The commit's own, which frees it when destroyed. */
} tl_change;

/* Each implementation extends it. */
struct tl_commit {
    const struct tl_commit_ops *ops;
    const char
        *message; /* Optional, and the caller's. For a store that keeps one with a version. */
    /* Optional, for a store that keeps its versions. It is called, on any thread, once the version
     * that the commit would follow has been read. False refuses the commit, with no change marked.
     */
    bool (*guard)(void *arg);
    void *guard_arg;
    /* Among those of a tl_flush, which has one for each store. */
    tl_commit *next;
    const tl_kv *flushed;
};

/* The first two may be called from many threads at once, for different changes. Either replaces
 * what the change held before. There may be millions of changes, and more bytes than fit in memory,
 * so a staged change holds no descriptor and little memory. */
typedef struct tl_commit_ops {
    /* The writer's `commit` only stages the value, or the deletion, with its condition. It sets
     * `result` to some generation that is not empty. */
    tl_code (*begin_write)(tl_commit *commit, tl_change *change, tl_writer **out, tl_error *err);
    /* The key is not written, but must still have this generation. */
    tl_code (*require)(tl_commit *commit, tl_change *change, const tl_generation *generation,
                       tl_error *err);
    /* If every condition holds, publishes durably and sets `*done`. If not, nothing shows, and
     * `conflicted` is set on at least one change and cleared on the others: the caller may stage
     * those anew and call this again. After an error, whose text says so if the commit has taken
     * effect or may have, only `destroy` is left. */
    tl_code (*publish)(tl_commit *commit, bool *done, tl_error *err);
    /* Discards what was not published. */
    void (*destroy)(tl_commit *commit);
    /* For a store that has `read_prepared`, in place of `publish`: makes the values durable, and
     * appends bytes from which any process can stage the same changes. */
    tl_code (*prepare)(tl_commit *commit, tl_builder *out, tl_error *err);

    /* The rest is for a store that keeps its versions, and for a change that stages a value. There
     * `begin_write` leaves the change alone until its writer commits. `open` reads the value. */
    tl_code (*open)(tl_commit *commit, tl_change *change, tl_object **out, tl_error *err);
    /* Makes the value durable, and appends bytes with which another commit can stage it. */
    tl_code (*save)(tl_commit *commit, tl_change *change, tl_builder *out, tl_error *err);
    /* Does that, on no condition, and on one thread at a time. `saved` is terminated. It is
     * TL_NOT_FOUND if the value has been deleted since, as garbage. */
    tl_code (*load)(tl_commit *commit, tl_change *change, tl_bytes saved, tl_error *err);
} tl_commit_ops;

/* The flush's commit for this store, which `begin` starts if there is none. */
tl_code tl_flush_join(tl_flush *flush, tl_kv *kv,
                      tl_code (*begin)(tl_kv *kv, tl_commit **out, tl_error *err), tl_commit **out,
                      tl_error *err);

#endif
