/* What jobs do in a way of their own for one kind of store or format.
 *
 * That code lies in the subfolder ops/ of the store or format, and registry.c has a row for it.
 */
#ifndef TL_OPS_REGISTRY_H
#define TL_OPS_REGISTRY_H

#include "kv/kv.h"

/* All but `store` are optional. */
typedef struct tl_store_jobs {
    const tl_kv_ops *store;
    /* How it publishes a claimed stage, and a private one. See output/output.h. */
    const struct tl_output_ops *output, *private_output;
    /* Removes a file or a folder of an output's work folder, or with "" that folder if it is empty.
     */
    tl_code (*remove_work)(const tl_kvstore *work, const char *name, tl_error *err);

    /* These remove the half-written files that killed processes left, as far as they can: in a
     * folder, or beside the store's path. */
    void (*sweep_folder)(const tl_kvstore *store, const char *folder);
    void (*sweep_beside)(const tl_kvstore *file);
    /* For a `private_output` that stages beside its target, where no listing shows it. Removes the
     * stages of dead saves from a folder, and adds "NAME/" to `with_parts` where parts remain. */
    tl_code (*clear_saves)(const tl_kvstore *folder, tl_table *with_parts, tl_error *err);

    /* For a store that has links. The first fails if one leads from the key out of the store's
     * path, and the second if one leads from the source, of the same kind, into the target. */
    tl_code (*check_inside)(const tl_kvstore *store, const char *key, tl_error *err);
    tl_code (*check_apart)(const tl_kvstore *source, const tl_kvstore *target, tl_error *err);

    const struct tl_store_checks *checks; /* See doctor/doctor.h. */

    const struct tl_history_ops *history; /* See history/history.h. */
    const struct tl_format *only_format;  /* For a store that takes no other keys. */
} tl_store_jobs;

/* Never NULL. */
const tl_store_jobs *tl_jobs_of_store(const tl_kvstore *store);
const tl_store_jobs *tl_jobs_of_kind(const tl_kv_ops *store);

/* Lists that end with NULL. See checkpoint/checkpoint.h and copy/file.h. */
extern const struct tl_checkpoint_layout *const tl_checkpoint_layouts[];
extern const struct tl_file_writer *const tl_file_writers[];

#endif
