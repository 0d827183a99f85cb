/* What the jobs on OCDBT databases share. */
#ifndef TL_STORES_OCDBT_OPS_JOBS_H
#define TL_STORES_OCDBT_OPS_JOBS_H

#include "ops/job.h"
#include "stores/ocdbt/parts.h"
#include "tensorlith/ocdbt.h"

typedef struct tl_ocdbt_job {
    tl_job base;
    const char *database, *options;
} tl_ocdbt_job;

tl_future *tl_ocdbt_job_start(const char *database, const char *options, tl_context *context,
                              tl_operation run);

/* The arena holds whatever these three return. */
tl_code tl_ocdbt_job_open(tl_ocdbt_job *job, tl_ocdbt **out, tl_error *err);

/* Opens the database at `path` in the store, whether or not there is one. */
tl_code tl_ocdbt_open_folder(tl_arena *arena, const tl_kvstore *store, const char *path,
                             tl_ocdbt **out, tl_error *err);

/* The latest manifest. It is TL_NOT_FOUND if there is none. */
tl_code tl_ocdbt_need_manifest(tl_arena *arena, tl_ocdbt *db, const tl_ocdbt_manifest **out,
                               tl_error *err);

/* ---- compare.c ---- */

bool tl_ocdbt_is_same_location(const tl_ocdbt_location *a, const tl_ocdbt_location *b);

/* Gets the entries of a key that differs, in the order of keys. One of them may be NULL. */
typedef tl_code (*tl_ocdbt_difference)(void *arg, const tl_ocdbt_entry *from,
                                       const tl_ocdbt_entry *to, tl_error *err);
tl_code tl_ocdbt_compare_versions(tl_ocdbt *db, const tl_ocdbt_version *from,
                                  const tl_ocdbt_version *to, const char *prefix,
                                  tl_ocdbt_difference visit, void *arg, tl_error *err);

/* ---- The parts of gc ---- */

/* A data file that is the database's own. */
typedef struct tl_ocdbt_file_usage {
    const char *path;
    int64_t size; /* -1 if it has gone since it was listed. */
    int64_t live_bytes;
    bool is_young, is_used, is_lent; /* `is_lent`: another database uses the file. */
} tl_ocdbt_file_usage;

typedef struct tl_ocdbt_scan {
    tl_arena *arena;
    tl_ocdbt *db;
    double cutoff;            /* What is younger than this time stays. */
    tl_table prefixes, files; /* `files` maps paths to tl_ocdbt_file_usage. */
} tl_ocdbt_scan;

/* scan.c */
tl_code tl_ocdbt_scan_files(tl_ocdbt_scan *scan, const tl_ocdbt_manifest *manifest, tl_error *err);

tl_ocdbt_file_usage *tl_ocdbt_scan_find(const tl_ocdbt_scan *scan, const char *path);

/* Marks the files that the versions from `first` on use. With `weigh` it counts their live bytes
 * instead, up to half of each file. */
tl_code tl_ocdbt_scan_mark(tl_ocdbt_scan *scan, const tl_ocdbt_manifest *manifest, uint64_t first,
                           bool weigh, tl_error *err);

/* Marks the files that the databases in the folders above use. */
tl_code tl_ocdbt_scan_mark_parents(tl_ocdbt_scan *scan, tl_error *err);

/* compact.c: moves what the version has in files that are mostly dead. */
tl_code tl_ocdbt_compact(const tl_ocdbt_scan *scan, const tl_ocdbt_version *version, bool dry_run,
                         int64_t *bytes_moved, tl_error *err);

#endif
