/* What jobs do in a way of their own on local files. See tl_store_jobs for the functions. */
#ifndef TL_STORES_FILE_OPS_JOBS_H
#define TL_STORES_FILE_OPS_JOBS_H

#include "ops/output/output.h"
#include "ops/registry.h"

extern const tl_store_jobs tl_file_jobs;

/* rename.c and swap.c */
extern const tl_output_ops tl_renaming_output, tl_swapping_output;
tl_code tl_file_remove_work(const tl_kvstore *work, const char *name, tl_error *err);

/* doctor.c */
extern const struct tl_store_checks tl_file_checks;

/* links.c */
tl_code tl_file_check_inside(const tl_kvstore *store, const char *key, tl_error *err);
tl_code tl_file_check_apart(const tl_kvstore *source, const tl_kvstore *target, tl_error *err);

/* ---- swap.c and dead_saves.c ---- */

/* For a checkpoint NAME, these follow ".NAME" in the names of its side folder and its lock's key.
 */
#define TL_SAVING_SUFFIX ".saving" TL_PRIVATE_SUFFIX
#define TL_SAVE_LOCK_SUFFIX ".save"

/* Takes the lock of a private output, and removes the stages of earlier saves. */
tl_code tl_swap_take_over(tl_output *output, tl_error *err);

tl_code tl_file_clear_saves(const tl_kvstore *folder, tl_table *with_parts, tl_error *err);

/* The same in the folder at `path` of the store, and in all below it. It counts what it removes. */
struct tl_recovery;
tl_code tl_file_recover_saves(const tl_kvstore *store, const char *path, struct tl_recovery *done,
                              tl_error *err);

#endif
