/* TIFF files as pages. A piece is a strip or a tile.
 *
 * Opening lists where every piece lies and how it is coded. A read then fetches just those ranges,
 * and hands them to libtiff behind a made-up header, as a TIFF with one strip. So threads share no
 * handle, and no directory is fetched twice. A chunk is a tile, or a band of rows.
 */
#ifndef TL_FORMATS_TIFF_TIFF_H
#define TL_FORMATS_TIFF_TIFF_H

#include <tiffio.h>

#include "formats/container.h"
#include "stores/refs/refs.h"

typedef struct tl_tiff_geometry {
    int64_t height, width, samples, bits;
    int64_t piece_height, piece_width;
    int64_t piece_samples; /* All of them, or 1 where each has its own plane. */
    int64_t is_tiled;      /* Pieces at the edge are stored whole. */
} tl_tiff_geometry;

/* How a page is cut up and decoded. Pages that follow each other share one if they can. */
typedef struct tl_tiff_coding {
    tl_tiff_geometry geometry;
    const tl_dtype *dtype;
    bool big_endian;
    enum { TL_TIFF_RAW, TL_TIFF_ALONE, TL_TIFF_RENDERED } way;
    tl_bytes header; /* TL_TIFF_ALONE: what goes before a piece. */
    int compression,
        predictor;     /* TL_TIFF_ALONE: its tags, or 0 unless they are all that applies. */
    int64_t directory; /* TL_TIFF_RENDERED: libtiff needs the real file, and gives RGB. */
} tl_tiff_coding;

typedef struct tl_tiff_page {
    /* Its store is NULL if it is the array's own, and its size -1 if it does not exist. Without a
     * file the page is one that the metadata leaves out. */
    const tl_referenced_file *file;
    const tl_tiff_coding *coding; /* NULL if the file ends before the page's directory. */
    int64_t start, size;          /* The range that holds all of its pieces. */
    /* From `start`: the end of each piece, if they follow each other; or else the offset and the
     * size of each. With neither the page is *flat*: its range is just its uncompressed rows. */
    const uint32_t *ends;
    const int64_t *ranges;
} tl_tiff_page;

enum { TL_TIFF_MAX_RANK = 9 };

/* The pages that make up one array. The arena of its description holds all this. */
typedef struct tl_tiff_array {
    int64_t count, listed; /* Of its pages. Those that are not listed were cut off. */
    const tl_tiff_page *pages;
    const char *no_data;   /* GDAL's, or NULL. */
    const tl_dtype *dtype; /* Optional. Another type for the same bits. */
    /* The first `leading` dimensions number the pages, in C order. Then come y and x, which
     * `sample_dim` precedes or follows unless it is -1. */
    int rank, leading, y_dim, sample_dim;
    tl_dim dims[TL_TIFF_MAX_RANK];
    /* Set by tl_tiff_describe. */
    const tl_tiff_coding *first;
    int64_t whole; /* Pages that can be read in full. */
    bool is_flat;  /* Every page is. */
    tl_codec chunk;
    char fill[TL_MAX_SCALAR];
} tl_tiff_array;

static inline int64_t tl_tiff_row_bytes(const tl_tiff_geometry *g)
{
    return tl_ceil_div(g->piece_width * g->piece_samples * g->bits, 8);
}

static inline bool tl_tiff_is_flat(const tl_tiff_page *page)
{
    return !page->ends && !page->ranges;
}

static inline bool tl_tiff_is_whole(const tl_tiff_page *page)
{
    return page->coding && page->size <= page->file->size - page->start;
}

/* Stores a number in a made-up header, in its byte order, which is that of the real file. */
static inline void tl_tiff_put_number(char *header, int64_t at, int size, int64_t value)
{
    for (int i = 0; i < size; i++)
        header[at + (*header == 'M' ? size - 1 - i : i)] = (char)(value >> 8 * i);
}

/* ---- handle.c ---- */

/* A libtiff handle that reads an object, or else memory. Zero it, and set one of them. */
typedef struct tl_tiff {
    tl_object *object;
    tl_bytes memory;
    bool is_decoding; /* Set it to make errors of the warnings about damaged pixels. */
    TIFF *handle;
    int64_t position, allowance;
    /* Small reads are served from these, the latest first. Directories often share values. */
    struct tl_tiff_window {
        int64_t start, size;
        tl_scratch bytes;
    } windows[4];
    int64_t room;
    char header[16]; /* If it starts with a letter: what libtiff is shown in place of the real one.
                      */
    tl_code code;    /* The first failure. */
    tl_error *err;
    char last_error[200]; /* Of libtiff, which may have got past it. */
} tl_tiff;

/* Reads the header, but no directory. libtiff may allocate `room` bytes at once, and more for a
 * large file. Whatever the outcome, close it afterwards. */
tl_code tl_tiff_open(tl_tiff *tiff, int64_t room, tl_error *err);
void tl_tiff_close(tl_tiff *tiff);

/* Makes the directory at this offset of the object the current one. It replaces `handle`. */
tl_code tl_tiff_enter(tl_tiff *tiff, int64_t directory);

/* The outcome of a call of libtiff, which may have reported a failure without returning one. */
tl_code tl_tiff_check(const tl_tiff *tiff, bool succeeded);

/* A tag of 16 bits in the current directory. */
int tl_tiff_short(const tl_tiff *tiff, uint32_t tag, uint16_t otherwise);

/* False if the object has no such range, or if the read fails, which tl_tiff_check then reports. */
bool tl_tiff_read(tl_tiff *tiff, int64_t offset, int64_t size, void *to);

/* ---- directory.c: without libtiff, whose versions differ in how they give private tags ---- */

/* An unsigned number in the file's byte order, or 0 if it cannot be read. It stops at TL_INF. */
int64_t tl_tiff_number(tl_tiff *tiff, int64_t offset, int size);

typedef struct tl_tiff_tag {
    int type;
    int64_t count, offset; /* Of its values. The count is 0 unless they all lie in the file. */
} tl_tiff_tag;

tl_tiff_tag tl_tiff_find_tag(tl_tiff *tiff, int64_t directory, int id);

/* A value of an unsigned type, a fraction or a float. NaN if there is no such value. */
double tl_tiff_value(tl_tiff *tiff, tl_tiff_tag tag, int64_t index);

/* The same as an integer, or 0. */
int64_t tl_tiff_integer(tl_tiff *tiff, tl_tiff_tag tag, int64_t index);

/* Sets `*out` to NULL if the directory has no such tag. */
tl_code tl_tiff_text(tl_arena *arena, tl_tiff *tiff, int64_t directory, int id, const char **out,
                     tl_error *err);

/* The list of a file's directories, as far as it has been followed. It starts zeroed. */
typedef struct tl_tiff_chain {
    int64_t count;
    tl_builder offsets;
    tl_table seen;
    bool has_ended;
    int64_t broken_link; /* If not 0, it ends with this link to a directory that is not there. */
} tl_tiff_chain;

/* Sets `*out` to the offset of a directory, or to 0 if there are not that many. */
tl_code tl_tiff_follow(tl_tiff *tiff, tl_tiff_chain *chain, int64_t index, int64_t *out,
                       tl_error *err);
void tl_tiff_chain_free(void *chain);

/* ---- page.c ---- */

/* Of libtiff's current directory. */
tl_code tl_tiff_coding_of(tl_arena *arena, tl_tiff *tiff, tl_tiff_coding *out, tl_error *err);

/* Fits a copy of a coding's header to one piece. */
void tl_tiff_fit_header(char *header, int64_t rows, int64_t size);

/* ---- load.c ---- */

/* One file, while its pages are listed. */
typedef struct tl_tiff_loader {
    tl_arena *arena; /* For the pages. */
    tl_tiff tiff;
    const tl_referenced_file *file;
    tl_tiff_chain *chain, own_chain; /* It may be given a chain that has ended. */
    int64_t first;                   /* The offset of the first directory. */
    const tl_tiff_coding *latest;
    int64_t pieces;
} tl_tiff_loader;

/* `store` is NULL for the array's own file. Whatever the outcome, end it afterwards. */
tl_code tl_tiff_loader_begin(tl_tiff_loader *loader, tl_arena *arena, tl_object *file,
                             const tl_kvstore *store, tl_error *err);
void tl_tiff_loader_end(tl_tiff_loader *loader);

static inline tl_code tl_tiff_directory(tl_tiff_loader *loader, int64_t index, int64_t *out,
                                        tl_error *err)
{
    return tl_tiff_follow(&loader->tiff, loader->chain, index, out, err);
}

tl_code tl_tiff_load_page(tl_tiff_loader *loader, int64_t directory, tl_tiff_page *out,
                          tl_error *err);

/* A *run* is a first page and others that have no directory, whose pixels follow its own. Gives how
 * many of `count` the file has room for, or 0 if that page cannot start a run. */
int64_t tl_tiff_run_length(const tl_tiff_loader *loader, const tl_tiff_page *first, int64_t count);

/* Lists `length` pages of a run. */
tl_code tl_tiff_load_run(tl_arena *arena, tl_tiff_page first, int64_t length, tl_tiff_array *array,
                         tl_error *err);

/* Whether the file has the one directory that goes with a run of `count` pages, or else was
 * cut off before the directories that follow them. */
tl_code tl_tiff_has_run(tl_tiff_loader *loader, const tl_tiff_page *first, int64_t count, bool *out,
                        tl_error *err);

/* Lists the pages of the chain, up to `most`, other than overviews and masks. */
tl_code tl_tiff_load_chain(tl_tiff_loader *loader, int64_t most, tl_tiff_array *array,
                           tl_error *err);

/* Where a piece lies in the page's file. A size of 0 says that it is left out. */
tl_reference tl_tiff_piece(const tl_tiff_page *page, int64_t plane, int64_t row, int64_t column);

/* ---- array.c ---- */

/* The first that has a directory, or NULL. */
const tl_tiff_page *tl_tiff_first_page(const tl_tiff_array *array);

/* Fills in a description. `advice` ends the error for pages that differ. */
tl_code tl_tiff_describe(tl_description *description, tl_tiff_array *array, const char *advice,
                         tl_error *err);

tl_code tl_tiff_locate(const tl_description *description, const int64_t *cell, tl_location *out,
                       tl_error *err);

/* ---- pieces.c ---- */

/* The `list_chunks` of the containers. */
tl_code tl_tiff_list_pieces(const tl_description *description, tl_object *file,
                            tl_chunk_lister *lister, tl_error *err);

/* ---- codec.c ---- */

/* A chunk of a page: `rows` from `y` on, of one column of pieces in one plane. */
typedef struct tl_tiff_band {
    const tl_tiff_page *page;
    int64_t plane, y, rows, column;
    int y_dim;
} tl_tiff_band;

tl_code tl_tiff_codec(tl_arena *arena, const tl_codec *like, tl_tiff_band band,
                      const tl_codec **out, tl_error *err);

/* ---- decode.c ---- */

/* Decodes pieces of one page in turn. Zero it, set the first two, and end it afterwards. */
typedef struct tl_tiff_decoder {
    const tl_tiff_coding *coding;
    tl_object *file;
    tl_tiff tiff;
    int64_t open_rows; /* The height of the pieces that `tiff` can go on with, or 0. */
    tl_scratch memory, packed;
} tl_tiff_decoder;

/* Decodes the piece whose first pixel is at (`y`, `x`). `to` has room for a piece of full height.
 */
tl_code tl_tiff_decode(tl_tiff_decoder *decoder, tl_room stored, int64_t y, int64_t x, char *to,
                       tl_error *err);
void tl_tiff_decoder_end(tl_tiff_decoder *decoder);

/* ---- geotiff.c ---- */

/* The attributes that place a directory's raster on the earth. NULL if it has no such tags. */
tl_code tl_geotiff_attributes(tl_arena *arena, tl_tiff *tiff, int64_t directory,
                              const tl_json **out, tl_error *err);

/* ---- geotiff_bands.c ---- */

/* Adds the scales and offsets of its bands to those, which may be NULL. */
tl_code tl_geotiff_add_packing(tl_arena *arena, tl_tiff *tiff, int64_t directory, int64_t bands,
                               const tl_json **attributes, tl_error *err);

#endif
