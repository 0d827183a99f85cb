/* TIFF files. A piece is a strip or a tile.
 *
 * Opening lists where every piece lies and how it is coded. A read then fetches just that range,
 * and hands it to libtiff behind a made-up header, as a TIFF with one strip. So threads share no
 * handle, and no directory is fetched twice.
 */
#ifndef TL_FORMATS_TIFF_TIFF_H
#define TL_FORMATS_TIFF_TIFF_H

#include <tiffio.h>

#include "formats/container.h"
#include "stores/refs/refs.h"

/* What the pages of one array have in common. */
typedef struct tl_tiff_geometry {
    int64_t height, width, samples, bits;
    int64_t piece_height, piece_width;
    int64_t piece_samples; /* All of them, or 1 where each has its own plane. */
    int64_t is_tiled;      /* Pieces at the edge are stored whole. */
} tl_tiff_geometry;

/* How a page's pieces are decoded. */
typedef struct tl_tiff_coding {
    enum { TL_TIFF_RAW, TL_TIFF_ALONE, TL_TIFF_RENDERED } way;
    tl_bytes header; /* TL_TIFF_ALONE: what goes before a piece. */
    int compression,
        predictor;     /* TL_TIFF_ALONE: its tags, or 0 unless they are all that applies. */
    int64_t directory; /* TL_TIFF_RENDERED: libtiff needs the real file, and gives RGB. */
} tl_tiff_coding;

/* The pages that make up one array. The arena of its description holds all this. */
typedef struct tl_tiff_array {
    tl_tiff_geometry geometry;
    const tl_dtype *dtype;
    int64_t pages;
    tl_reference_table pieces; /* By page, plane, row and column. */
    tl_builder codings;        /* A tl_tiff_coding for each page that has a directory. */
    bool big_endian;
    /* Every plane is uncompressed and in one range, so it is cut up whatever its strips are. */
    bool is_flat;
    const char *no_data;      /* GDAL's, or NULL. */
    int64_t channels, frames; /* Of a hyperstack, or else at most 1. */
    tl_codec chunk;
    char fill[TL_MAX_SCALAR];
} tl_tiff_array;

static inline const tl_tiff_coding *tl_tiff_coding_at(const tl_tiff_array *array, int64_t page)
{
    const int64_t count = (int64_t)(array->codings.length / sizeof(tl_tiff_coding));
    return (const tl_tiff_coding *)array->codings.data + tl_min(page, count - 1);
}

static inline int64_t tl_tiff_pieces_per_page(const tl_tiff_geometry *g)
{
    return tl_mul_saturated(g->samples / g->piece_samples * tl_ceil_div(g->height, g->piece_height),
                            tl_ceil_div(g->width, g->piece_width));
}

static inline int64_t tl_tiff_row_bytes(const tl_tiff_geometry *g)
{
    return tl_ceil_div(g->piece_width * g->piece_samples * g->bits, 8);
}

/* ---- handle.c ---- */

/* A libtiff handle that reads an object, or else memory. Zero it, and set one of them. */
typedef struct tl_tiff {
    tl_object *object;
    tl_bytes memory;
    bool is_decoding; /* Set it to make errors of the warnings about damaged pixels. */
    TIFF *handle;
    int64_t position, allowance;
    tl_scratch window; /* Small reads are served from here. */
    int64_t window_start, window_size;
    tl_code code; /* The first failure. */
    tl_error *err;
    char last_error[200]; /* Of libtiff, which may have got past it. */
} tl_tiff;

/* Reads the header, but no directory. libtiff may allocate `room` bytes at once, and more for a
 * large file. Whatever the outcome, close it afterwards. */
tl_code tl_tiff_open(tl_tiff *tiff, int64_t room, tl_error *err);
void tl_tiff_close(tl_tiff *tiff);

/* The outcome of a call of libtiff, which may have reported a failure without returning one. */
tl_code tl_tiff_check(const tl_tiff *tiff, bool succeeded);

/* A tag of 16 bits in the current directory. */
int tl_tiff_short(const tl_tiff *tiff, uint32_t tag, uint16_t otherwise);

/* ---- page.c: the current directory ---- */

tl_code tl_tiff_geometry_of(const tl_tiff *tiff, tl_tiff_geometry *out, const tl_dtype **dtype,
                            tl_error *err);
tl_code tl_tiff_coding_of(tl_arena *arena, const tl_tiff *tiff, const tl_tiff_geometry *g,
                          tl_tiff_coding *out, tl_error *err);

/* Fits a copy of a coding's header to one piece. */
void tl_tiff_fit_header(char *header, int64_t rows, int64_t size);

/* ---- load.c ---- */

/* Lists one page, or all if `page` is negative. `directory` is where that of the page lies, or 0 if
 * it is to be sought. */
tl_code tl_tiff_load(tl_arena *arena, tl_object *file, int64_t page, int64_t directory,
                     tl_tiff_array **out, tl_error *err);

/* Appends such a `directory` for each page, as an int64_t. */
tl_code tl_tiff_find_pages(tl_object *file, tl_builder *directories, tl_error *err);

/* ---- pieces.c ---- */

/* The `list_chunks` of the container. */
tl_code tl_tiff_list_pieces(const tl_description *description, tl_object *file,
                            tl_chunk_lister *lister, tl_error *err);

/* ---- codec.c ---- */

/* For the piece whose first pixel is at (`y`, `x`). It borrows `g` and `coding`. */
tl_code tl_tiff_codec(tl_arena *arena, const tl_codec *like, const tl_tiff_geometry *g,
                      const tl_tiff_coding *coding, int64_t y, int64_t x, const tl_codec **out,
                      tl_error *err);

#endif
