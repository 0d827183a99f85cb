/* The typed values of futures.
 *
 * Each getter waits for the future and lends its value, which lives as long as the future does. It
 * returns NULL and fills in `err` if the work failed, or with TL_INVALID_ARGUMENT if the value is
 * of another type or there is none. For results that are yours to keep, see blocking.h.
 */
#ifndef TENSORLITH_RESULT_H
#define TENSORLITH_RESULT_H

#include "tensorlith/checkpoint.h"
#include "tensorlith/group.h"

/* Retain these two to keep them. */
TL_API tl_array *tl_future_array(tl_future *future, tl_error *err);
TL_API tl_group *tl_future_group(tl_future *future, tl_error *err);

TL_API const tl_buffer *tl_future_buffer(tl_future *future, tl_error *err);
TL_API const tl_checkpoint *tl_future_checkpoint(tl_future *future, tl_error *err);
TL_API const tl_key_list *tl_future_key_list(tl_future *future, tl_error *err);
TL_API const tl_member *tl_future_member(tl_future *future, tl_error *err);

/* Of a read or a write of a key. */
TL_API const tl_value *tl_future_kv_value(tl_future *future, tl_error *err);

/* Attributes, or the report of a job. */
TL_API const char *tl_future_text(tl_future *future, tl_error *err);

/* Of tl_array_storage_async. */
TL_API const unsigned *tl_future_flags(tl_future *future, tl_error *err);

#endif
