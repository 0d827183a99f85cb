/* Read, merge, commit on a condition: the one loop for changes that must not undo other writers'.
 */
#ifndef TL_KV_UPDATE_H
#define TL_KV_UPDATE_H

#include "kv/kv.h"

/* The caller sets the first group of members, and zeroes the rest. */
typedef struct tl_update {
    const tl_kvstore *store;
    const char *key;
    tl_write_options options; /* Without a flush, each commit is durable on return. */
    bool needs_conditions;    /* Start with tl_kv_check_conditions. */
    /* Making the change twice does no harm, so TL_ABORTED leads to another attempt. That code means
     * that the old value changed while it was read, or that a commit's outcome is unknown. */
    bool is_repeatable;
    /* The attempt begins its own writes, so no lock is taken for it. Unless it commits through the
     * update, it reports a failed condition with tl_update_lost. */
    bool writes_itself;
    bool is_named_by_caller; /* The caller adds the key to every error, so the loop does not. */

    /* For an attempt. */
    tl_arena arena;       /* Freed after each. It keeps what was read open until the commit. */
    int losses;           /* Of the attempts before this one. */
    bool again;           /* Set it to get another attempt, though this one has not lost. */
    tl_generation result; /* Of its commit. The length is 0 unless that has succeeded. */

    tl_writer *writer; /* With `writes_itself` it may be set to a writer, which is taken over. */

    /* The loop's own. */
    tl_flush flush;
    bool has_lost;
    tl_generation refused; /* The condition of the latest attempt that lost. */
    int refusals;          /* How often in a row it was that same one. */
} tl_update;

/* Reads the key, and commits at most once. Without a commit there is nothing to change. */
typedef tl_code (*tl_update_attempt)(void *arg, tl_update *update, tl_error *err);

/* Repeats `attempt` while its condition fails. After a loss the key is locked before the next
 * attempt reads it, where the store has locks; elsewhere writers that keep losing back off.
 *
 * It always ends. A store that keeps refusing the generation that it gives to readers cannot do
 * conditions, which is TL_FAILED_PRECONDITION. Losing thousands of races is TL_UNAVAILABLE. The
 * loop's own errors name the key, and those of an attempt are passed on as they are. */
tl_code tl_kv_update(tl_update *update, tl_update_attempt attempt, void *arg, tl_error *err);

/* The writer of the attempt, which the update owns. The errors of these two do not name the key. */
tl_code tl_update_writer(tl_update *update, tl_writer **out, tl_error *err);

/* Commits that writer, and sets `result`. `if_equal` may be NULL. */
tl_code tl_update_commit(tl_update *update, bool erase, const tl_generation *if_equal,
                         tl_error *err);

/* Both steps for JSON, as in tl_kv_put_json. */
tl_code tl_update_put_json(tl_update *update, const tl_json *value, const tl_generation *if_equal,
                           tl_error *err);

/* Notes that the attempt's condition has failed. `expected` is NULL if it was not one generation.
 */
void tl_update_lost(tl_update *update, const tl_generation *expected);

#endif
