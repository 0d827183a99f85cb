/* Copies between planes and pixels of a few channels, which are too narrow for a transposing tile.
 */
#include "kernel/plane.h"

#include "kernel/simd.h"

typedef struct channels {
    int count, size;
    int64_t pixels, plane_stride;
    bool joins; /* From planes to pixels. */
} channels;

TL_INLINE void move_of(int count, int size, char *restrict to, const char *restrict from,
                       channels c)
{
    if (c.joins)
        for (int64_t i = 0; i < c.pixels; i++)
            for (int k = 0; k < count; k++)
                memcpy(to + (i * count + k) * size, from + k * c.plane_stride + i * size,
                       (size_t)size);
    else
        for (int k = 0; k < count; k++)
            for (int64_t i = 0; i < c.pixels; i++)
                memcpy(to + k * c.plane_stride + i * size, from + (i * count + k) * size,
                       (size_t)size);
}

TL_INLINE void move_sized(int count, char *to, const char *from, channels c)
{
    switch (c.size) {
    case 1: move_of(count, 1, to, from, c); break;
    case 2: move_of(count, 2, to, from, c); break;
    default: move_of(count, 4, to, from, c);
    }
}

TL_INLINE void move_channels_body(char *to, const char *from, channels c)
{
    switch (c.count) {
    case 2: move_sized(2, to, from, c); break;
    case 3: move_sized(3, to, from, c); break;
    default: move_sized(4, to, from, c);
    }
}
TL_VECTORISED(move_channels, (char *to, const char *from, channels c), (to, from, c))

bool tl_transpose_channels(char *to, const char *from, tl_line rows, tl_line columns, int size)
{
    enum { MOST_CHANNELS = 4 };
    const bool joins = columns.count <= MOST_CHANNELS && rows.to == columns.count * size,
               splits = rows.count <= MOST_CHANNELS && columns.from == rows.count * size;
    if (rows.count < 2 || columns.count < 2) return false;
    if ((!joins && !splits) || (size != 1 && size != 2 && size != 4)) return false;
    move_channels(to, from,
                  (channels){.count = (int)(joins ? columns.count : rows.count),
                             .size = size,
                             .pixels = joins ? rows.count : columns.count,
                             .plane_stride = joins ? columns.from : rows.to,
                             .joins = joins});
    return true;
}
