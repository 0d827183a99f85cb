/* Reads a header of unknown length from start to end, through a window. */
#include "formats/cursor.h"

#include <inttypes.h>

/* The window grows with what has been read, so that a long header takes few requests. */
#define FIRST_WINDOW (64 * TL_KIB)
#define LARGEST_WINDOW (8 * TL_MIB)

static tl_code move_window(tl_cursor *c, int64_t wanted, tl_error *err)
{
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, c->taken + wanted, "The size of its metadata",
                          err));
    TL_TRY(tl_work_check(err));
    const int64_t ahead = tl_clamp(4 * c->taken, FIRST_WINDOW, LARGEST_WINDOW),
                  size = tl_min(tl_max(wanted, ahead), tl_cursor_left(c));
    c->size = 0;
    TL_TRY(tl_scratch_reserve(&c->window, size, 0, err));
    TL_TRY(tl_object_read(c->file, c->at, size, c->window.data, err));
    c->start = c->at;
    c->size = size;
    return TL_OK;
}

tl_code tl_cursor_take(tl_cursor *c, uint64_t size, const char **out, tl_error *err)
{
    *out = "";
    if (size > (uint64_t)tl_cursor_left(c))
        return tl_fail(err, TL_DATA_LOSS,
                       "It is truncated or damaged: %" PRIu64 " bytes should follow byte %" PRId64,
                       size, c->at);
    if (!size) return TL_OK;
    if (c->at + (int64_t)size > c->start + c->size) TL_TRY(move_window(c, (int64_t)size, err));
    *out = c->window.data + (c->at - c->start);
    c->at += (int64_t)size;
    c->taken += (int64_t)size;
    return TL_OK;
}

tl_code tl_cursor_number(tl_cursor *c, int width, bool big_endian, uint64_t *out, tl_error *err)
{
    const char *bytes;
    *out = 0;
    TL_TRY(tl_cursor_take(c, (uint64_t)width, &bytes, err));
    for (int i = 0; i < width; i++)
        *out = *out << 8 | (unsigned char)bytes[big_endian ? i : width - 1 - i];
    return TL_OK;
}

void tl_cursor_release(tl_cursor *cursor)
{
    tl_scratch_release(&cursor->window);
}
