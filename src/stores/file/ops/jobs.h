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

#endif
