/* Reads a header of unknown length from start to end, through a window. */
#ifndef TL_FORMATS_CURSOR_H
#define TL_FORMATS_CURSOR_H

#include "codec/codec.h"

/* Set `file` and `at`, zero the rest, and end with tl_cursor_release. */
typedef struct tl_cursor {
    tl_object *file;
    int64_t at;
    int64_t taken;       /* In all. It stays within the limit on metadata. */
    int64_t start, size; /* Of the part of the file that the window has. */
    tl_scratch window;
} tl_cursor;

static inline int64_t tl_cursor_left(const tl_cursor *cursor)
{
    return cursor->file->size - cursor->at;
}

/* Points at the next bytes, until the next call. Fails if the file has too few. */
tl_code tl_cursor_take(tl_cursor *cursor, uint64_t size, const char **out, tl_error *err);

/* An unsigned number of up to 8 bytes. */
tl_code tl_cursor_number(tl_cursor *cursor, int width, bool big_endian, uint64_t *out,
                         tl_error *err);

void tl_cursor_release(tl_cursor *cursor);

#endif
