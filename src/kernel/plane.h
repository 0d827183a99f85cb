/* The two innermost dimensions of a walk, where its time goes. */
#ifndef TL_KERNEL_PLANE_H
#define TL_KERNEL_PLANE_H

#include "kernel/walk.h"

void tl_plane_run(char *to, const char *from, tl_line rows, tl_line columns,
                  const tl_element_op *op);

/* Copies the largest whole number of SIMD tiles of a plane whose columns are adjacent in `to` and
 * whose rows are adjacent in `from`. Returns the edge of a tile in elements, or 0 if it has none.
 */
int tl_transpose_tiles(char *to, const char *from, tl_line rows, tl_line columns, int size);

/* Copies all of such a plane, if one side has adjacent pixels of two to four channels. */
bool tl_transpose_channels(char *to, const char *from, tl_line rows, tl_line columns, int size);

/* As tl_plane_run, but past the cache unless that would be slower. Other cores see the elements
 * after tl_stream_end. */
void tl_plane_stream(char *to, const char *from, tl_line rows, tl_line columns,
                     const tl_element_op *op);
void tl_stream_end(void);

#endif
