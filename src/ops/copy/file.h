/* What a format implements to be the target of a copy as one file, written from start to end. */
#ifndef TL_OPS_COPY_FILE_H
#define TL_OPS_COPY_FILE_H

#include "array/transfer/copy.h"
#include "ops/copy/copy.h"

/* The format has a `short_name`, and no `create`. Unless it is a container, the copy has one item.
 */
typedef struct tl_file_writer {
    const tl_format *format;
    /* Fails if the format cannot hold the type. */
    tl_code (*check_dtype)(tl_arena *arena, const tl_dtype *dtype, tl_error *err);
    /* Appends the whole file, with the `values` of the items that are arrays. */
    tl_code (*write)(tl_copy *copy, tl_sink *sink, tl_error *err);
} tl_file_writer;

/* Names the target in the error, if `code` is one. */
static inline tl_code tl_copy_writing(const tl_copy *copy, tl_code code, tl_error *err)
{
    return tl_kv_wrap(copy->place.store, "", "writing", code, err);
}

#endif
