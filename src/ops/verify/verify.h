/* What the parts of the verify job share. */
#ifndef TL_OPS_VERIFY_VERIFY_H
#define TL_OPS_VERIFY_VERIFY_H

#include "array/scan/scan.h"
#include "ops/source.h"
#include "ops/verify/manifest.h"

typedef struct tl_verification {
    tl_job base;
    const char *options;
    bool record;
    tl_job_source input;
    tl_records records;
    _Atomic int64_t chunks, bytes;
    /* Under the lock. */
    tl_arena findings;
    tl_json *damaged;
} tl_verification;

/* One stored array. The scales of a volume are one each, and share a folder. */
typedef struct tl_subject {
    tl_verification *job;
    const char *name;
    tl_chunked *driver;
    const tl_description *description;
    const char *path; /* Of its store, from the root. */
    tl_key_list keys;
    _Atomic int64_t bytes_left; /* Of those that it was expected to take. */
    atomic_bool lacks_checksum;
} tl_subject;

/* ---- chunks.c ---- */

/* As opposed to a failure of the network, of permissions or of this process. */
bool tl_is_damage(const tl_error *err);

/* If the failure in `err` is damage, notes it and returns TL_OK. `box` may be NULL. */
tl_code tl_note_damage(tl_verification *job, const char *array, const char *folder, const char *key,
                       const tl_box *box, tl_error *err);

/* The name of a member's tensor, if it is a checkpoint's, and otherwise its own. */
const char *tl_reported_name(const tl_verification *job, const char *member);

/* Sorts what was noted by key and position. */
void tl_sort_damage(tl_verification *job);

void tl_subject_expect(tl_subject *subject);

/* Decodes every stored chunk, and hashes the objects if a manifest needs that. */
tl_code tl_subject_check(tl_subject *subject, tl_error *err);

/* ---- members.c ---- */

/* Notes where the consolidated metadata of the group in `folder` would mislead a reader. */
tl_code tl_check_consolidated(tl_verification *job, const char *name, const char *folder,
                              const tl_kvstore *group, const tl_format *format, tl_error *err);

/* Notes the folders that have chunks but no metadata. `groups` has the folders of all groups. */
tl_code tl_find_orphans(tl_verification *job, const tl_format *format, const tl_table *groups,
                        tl_error *err);

/* ---- keys.c ---- */

/* Hashes the keys that are left, and adds the report's three lists of them. */
tl_code tl_compare_keys(tl_verification *job, tl_json *report, bool *same, tl_error *err);

#endif
