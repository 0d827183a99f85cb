/* Calls that wait. Each does what its namesake with "_async" does, and has the same contract.
 *
 * What comes through `out` is yours to release once, and is NULL after a failure. Pass a NULL `out`
 * to discard it. Opening, reading, writing, copying and committing have their blocking forms beside
 * the asynchronous ones.
 */
#ifndef TENSORLITH_BLOCKING_H
#define TENSORLITH_BLOCKING_H

#include "tensorlith/checkpoint.h"
#include "tensorlith/group.h"
#include "tensorlith/listing.h"
#include "tensorlith/report.h"

/* ---- Any call ----
 *
 * Like tl_array_await, these wait for a future and release it, whatever the outcome. A value of
 * another type is TL_INVALID_ARGUMENT. They are the blocking form of the jobs:
 *
 *     tl_report_await(tl_copy_async("a.n5", "a.zarr", NULL, NULL), &report, &err)
 */

/* Discards any value. */
TL_API tl_code tl_await(tl_future *future, tl_error *err);

/* Free the text with tl_free. */
TL_API tl_code tl_text_await(tl_future *future, char **out, tl_error *err);

/* The same text, parsed. */
TL_API tl_code tl_report_await(tl_future *future, tl_report **out, tl_error *err);

/* ---- Arrays ---- */

/* Free the buffer with tl_buffer_destroy. */
TL_API tl_code tl_array_read_new(const tl_array *array, tl_order order, tl_buffer **out,
                                 tl_error *err);
TL_API tl_code tl_array_resize(const tl_array *array, const int64_t *lower, const int64_t *upper,
                               unsigned flags, tl_array **out, tl_error *err);
TL_API tl_code tl_array_append(const tl_array *array, const tl_buffer *source, int axis,
                               tl_array **out, tl_error *err);

/* `*holds` is 0 after a failure. */
TL_API tl_code tl_array_storage(const tl_array *array, unsigned query, unsigned *holds,
                                tl_error *err);
TL_API tl_code tl_array_attributes(const tl_array *array, char **out, tl_error *err);
TL_API tl_code tl_array_update_attributes(const tl_array *array, const char *set,
                                          const char *remove, char **out, tl_error *err);

/* ---- Groups ---- */

TL_API tl_code tl_group_list(const tl_group *group, tl_key_list **out, tl_error *err);

/* Release both handles in `*out`. At least one is NULL. */
TL_API tl_code tl_group_find(const tl_group *group, const char *name, tl_member *out,
                             tl_error *err);
TL_API tl_code tl_group_create_array(const tl_group *group, const char *name, const char *spec,
                                     const tl_open_options *options, tl_array **out, tl_error *err);
TL_API tl_code tl_group_create_group(const tl_group *group, const char *name, tl_group **out,
                                     tl_error *err);
TL_API tl_code tl_group_attributes(const tl_group *group, const char *name, char **out,
                                   tl_error *err);
TL_API tl_code tl_group_update_attributes(const tl_group *group, const char *set,
                                          const char *remove, char **out, tl_error *err);
TL_API tl_code tl_group_consolidate(const tl_group *group, tl_error *err);

/* ---- Stores ---- */

TL_API tl_code tl_kvstore_read(const tl_kvstore *store, const char *key, int64_t start, int64_t end,
                               const tl_generation *if_not_equal, tl_value **out, tl_error *err);

/* A failed condition shows in `*out`. If that is discarded, it is TL_ABORTED instead. */
TL_API tl_code tl_kvstore_write(const tl_kvstore *store, const char *key, const void *data,
                                size_t size, const tl_generation *if_equal, tl_value **out,
                                tl_error *err);
TL_API tl_code tl_kvstore_list(const tl_kvstore *store, const char *first, const char *end,
                               tl_key_list **out, tl_error *err);
TL_API tl_code tl_kvstore_list_pages(const tl_kvstore *store, const tl_list_options *options,
                                     tl_list_sink sink, void *user, tl_error *err);
TL_API tl_code tl_kvstore_delete_range(const tl_kvstore *store, const char *first, const char *end,
                                       tl_error *err);
TL_API tl_code tl_kvstore_copy_range(const tl_kvstore *source, const char *first, const char *end,
                                     const tl_kvstore *target, tl_error *err);

/* ---- Checkpoints ---- */

TL_API tl_code tl_save(const tl_named_tensor *tensors, size_t count, const char *path,
                       const char *options, tl_context *context, tl_error *err);
TL_API tl_code tl_load(const char *path, const char *options, tl_context *context,
                       tl_checkpoint **out, tl_error *err);
TL_API tl_code tl_checkpoint_open(const char *path, const char *options, tl_context *context,
                                  tl_checkpoint **out, tl_error *err);
TL_API tl_code tl_checkpoint_read(const tl_checkpoint *checkpoint, tl_array *const *views,
                                  const tl_buffer *targets, size_t count, tl_error *err);

/* ---- Releasing what these calls gave. A future's value is the future's to release. ---- */

TL_API void tl_value_release(tl_value *value);
TL_API void tl_key_list_release(tl_key_list *list);
TL_API void tl_checkpoint_release(tl_checkpoint *checkpoint);

#endif
