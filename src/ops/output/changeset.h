/* A store whose writes become the changes of one atomic commit to an output's target. */
#ifndef TL_OPS_OUTPUT_CHANGESET_H
#define TL_OPS_OUTPUT_CHANGESET_H

#include "kv/commit.h"
#include "ops/output/output.h"
#include "runtime/latch.h"

/* What reads of it see, and so what the conditions of writes are about. */
typedef enum tl_changeset_view {
    TL_SHOWS_NOTHING,
    TL_SHOWS_CHANGES, /* This and the next need a commit that has `open`. */
    TL_SHOWS_RESULT   /* The changes, and behind them all keys of the target's store. */
} tl_changeset_view;

typedef enum tl_changeset_state { TL_UNCHANGED, TL_STORED, TL_ERASED } tl_changeset_state;

typedef struct tl_changeset_key {
    tl_change change;
    tl_latch latch;           /* Held while the change is staged or read. It guards the next two. */
    uint64_t serial;          /* Of the last write, and so its generation. */
    tl_generation *condition; /* NULL, or what the commit requires of a key around the target. */
    _Atomic tl_changeset_state state;
    /* Under the store's lock. */
    bool is_unsaved;
    struct tl_changeset_key *next_unsaved;
} tl_changeset_key;

typedef struct tl_changeset {
    tl_kv base;
    const tl_output *output;
    const tl_kvstore *store; /* At the target's path. */
    tl_commit *commit;
    tl_changeset_view view;
    _Atomic uint64_t serial;
    /* Under the lock. */
    tl_table keys; /* With the path. */
    tl_key_index index;
    tl_changeset_key *unsaved; /* Those that have changed since draft.c took this list. */
    /* For draft.c: the numbers of this run of the job, and of the next list that it saves. */
    uint64_t run, next_list;
} tl_changeset;

/* Makes one the output's `own`. The second fits tl_output_ops. */
tl_code tl_changeset_begin(tl_output *output, tl_changeset_view view, tl_error *err);
void tl_changeset_end(tl_output *output);

/* Finds or adds the entry of a key, which has the path. NULL if memory has run out. */
tl_changeset_key *tl_changeset_find(tl_changeset *changeset, const char *key);

void tl_changeset_note_unsaved(tl_changeset *changeset, tl_changeset_key *key);

/* Gives a key of the target a value, or with NULL deletes it. */
tl_code tl_changeset_put(const tl_output *output, const char *key, tl_object *value, tl_error *err);

#endif
