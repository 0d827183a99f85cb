/* The steps from an array to a picture. */
#ifndef TL_OPS_INSPECT_SHOW_H
#define TL_OPS_INSPECT_SHOW_H

#include "compress/images/image.h"
#include "tensorlith/array.h"
#include "json/json.h"

/* In the order of the option's names. */
typedef enum tl_palette { TL_GRAY, TL_RGB, TL_LABELS, TL_ANY_PALETTE } tl_palette;

/* ---- show_plane.c ---- */

/* The dimensions that span a picture. Each is -1 if there is none. */
typedef struct tl_plane_dims {
    int rows, columns, colours;
} tl_plane_dims;

tl_code tl_plane_choose(const tl_array *array, tl_palette palette, tl_plane_dims *out,
                        tl_error *err);

/* The extent of the longer side. */
int64_t tl_plane_side(const tl_array *array, tl_plane_dims dims);

/* Reads every `step`-th row and column into a buffer of rows, columns and colours, which the arena
 * holds. Adds an entry for each dimension to `described`. */
tl_code tl_plane_read(tl_arena *arena, const tl_array *array, tl_plane_dims dims, int64_t step,
                      tl_buffer **out, tl_json *described, tl_error *err);

/* ---- show_paint.c ---- */

typedef struct tl_plane {
    tl_buffer *stored;
    const double *values; /* With NaN for the missing ones. NULL if they are the stored numbers. */
    bool is_packed;
} tl_plane;

typedef struct tl_contrast {
    double black, white;
} tl_contrast;

bool tl_looks_like_labels(const tl_plane *plane);
tl_code tl_find_contrast(tl_arena *arena, const tl_plane *plane, tl_contrast *out, tl_error *err);

/* The arena holds the pixels. */
tl_code tl_paint(tl_arena *arena, const tl_plane *plane, tl_palette palette, tl_contrast contrast,
                 tl_picture *picture, const char **pixels, tl_error *err);

#endif
