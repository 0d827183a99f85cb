/* Walks a TIFF's directories, and lists the pieces of the pages that make up the array. */
#include "formats/file.h"

#ifdef TL_WITH_IMAGES

#include <inttypes.h>
#include <stdlib.h>

#include "formats/tiff/tiff.h"
#include "runtime/pool.h"

typedef struct loader {
    tl_arena *arena;
    tl_tiff tiff;
    tl_json *header, *codings;
    tl_tiff_geometry geometry;
    const tl_dtype *dtype;
    tl_tiff_coding coding; /* The last of `codings`. */
    int64_t pages;
    tl_builder pieces;
} loader;

static const tl_json *packed(tl_arena *arena, const void *data, size_t size)
{
    tl_builder text = {0};
    tl_base64_encode(&text, data, size);
    return tl_json_string(arena, tl_builder_keep(&text, arena));
}

static tl_code add_coding(loader *l, tl_error *err)
{
    const tl_tiff_coding *last = &l->coding;
    tl_tiff_coding next;
    TL_TRY(tl_tiff_coding_of(l->arena, &l->tiff, &l->geometry, &next, err));
    const size_t size = (size_t)next.header.size;
    if (l->pages && next.way == last->way && next.directory == last->directory &&
        next.header.size == last->header.size &&
        (!size || memcmp(next.header.data, last->header.data, size) == 0))
        return TL_OK;
    l->coding = next;
    tl_json *json = tl_json_object(l->arena);
    tl_plain_set_int(l->arena, json, "way", next.way);
    tl_plain_set_int(l->arena, json, "directory", next.directory);
    tl_plain_set_int(l->arena, json, "header_size", next.header.size);
    tl_json_set(l->arena, json, "header", packed(l->arena, next.header.data, size));
    tl_json_push(l->arena, l->codings, json);
    return tl_arena_check(l->arena, TL_OK, err);
}

/* Lists the current directory's pieces as a page, moved by `shift` bytes. */
static tl_code add_pieces(loader *l, int64_t shift, tl_error *err)
{
    TIFF *handle = l->tiff.handle;
    const int64_t count = tl_tiff_pieces_per_page(&l->geometry), file_size = l->tiff.object->size;
    if (count > UINT32_MAX || count > file_size / ++l->pages)
        return tl_undecodable(err,
                              "The TIFF is damaged: it claims more strips or tiles than bytes");
    for (uint32_t i = 0; i < count; i++) {
        int no_offset, no_size;
        const uint64_t offset = TIFFGetStrileOffsetWithErr(handle, i, &no_offset);
        const uint64_t size = TIFFGetStrileByteCountWithErr(handle, i, &no_size);
        TL_TRY(tl_tiff_check(&l->tiff, !no_offset && !no_size && offset < TL_INF && size < TL_INF &&
                                           (offset || !size)));
        const tl_tiff_piece piece = {size ? (int64_t)offset + shift : 0, (int64_t)size,
                                     (int64_t)tl_json_count(l->codings) - 1};
        tl_builder_add(&l->pieces, &piece, sizeof piece);
    }
    return l->pieces.failed ? tl_no_memory(err) : TL_OK;
}

/* GDAL leaves out the pieces that hold nothing but this value. */
static const char *no_data_of(const tl_tiff *tiff)
{
    const TIFFField *field = TIFFFindField(tiff->handle, TIFFTAG_GDAL_NODATA, TIFF_ASCII);
    const char *text = NULL;
    if (field && TIFFFieldPassCount(field))
        TIFFGetField(tiff->handle, TIFFTAG_GDAL_NODATA, &(uint32_t){0}, &text);
    else if (field)
        TIFFGetField(tiff->handle, TIFFTAG_GDAL_NODATA, &text);
    return text;
}

static int64_t number_after(const char *text, const char *name)
{
    const char *at = strstr(text, name);
    return at ? strtoll(at + strlen(name), NULL, 10) : 1;
}

/* ImageJ and OME-TIFF say how many channels and frames there are. OME counts samples as channels.
 */
static void note_hyperstack(loader *l, int64_t samples)
{
    const char *text;
    if (!TIFFGetField(l->tiff.handle, TIFFTAG_IMAGEDESCRIPTION, &text)) return;
    const bool is_imagej = tl_starts_with(text, "ImageJ=");
    if (!is_imagej && !strstr(text, "openmicroscopy.org")) return;
    const int64_t channels = is_imagej ? number_after(text, "\nchannels=")
                                       : number_after(text, " SizeC=\"") / samples,
                  frames = number_after(text, is_imagej ? "\nframes=" : " SizeT=\"");
    if (channels > 1) tl_plain_set_int(l->arena, l->header, "channels", channels);
    if (frames > 1) tl_plain_set_int(l->arena, l->header, "frames", frames);
}

static tl_code add_page(loader *l, int64_t shift, tl_error *err)
{
    tl_tiff_geometry geometry;
    const tl_dtype *dtype;
    TL_TRY(tl_tiff_geometry_of(&l->tiff, &geometry, &dtype, err));
    if (l->pages && (dtype != l->dtype || memcmp(&geometry, &l->geometry, sizeof geometry) != 0))
        return tl_undecodable(err,
                              "The pages of the TIFF differ in size, type or layout: choose one "
                              "with \"page\"");
    if (!l->pages) tl_json_set_str(l->arena, l->header, "no_data", no_data_of(&l->tiff));
    if (!l->pages) note_hyperstack(l, geometry.samples);
    l->geometry = geometry;
    l->dtype = dtype;
    TL_TRY(add_coding(l, err));
    return add_pieces(l, shift, err);
}

/* ImageJ, and tifffile when told to truncate, describe only the first of many pages. The others
 * follow its pixels. Gives 1 for any other file. */
static int64_t claimed_pages(loader *l)
{
    const char *text;
    if (!TIFFLastDirectory(l->tiff.handle) ||
        !TIFFGetField(l->tiff.handle, TIFFTAG_IMAGEDESCRIPTION, &text))
        return 1;
    const char *images = tl_starts_with(text, "ImageJ=") ? strstr(text, "\nimages=") : NULL;
    if (images) return strtoll(images + strlen("\nimages="), NULL, 10);
    const tl_json *json;
    tl_tiff_geometry g;
    int64_t shape[TL_MAX_RANK];
    int rank = -1;
    if (*text != '{' || tl_json_parse(l->arena, text, strlen(text), &json, NULL) ||
        !tl_json_is_true(tl_json_get(json, "truncated")) ||
        tl_json_need_ints(tl_json_get(json, "shape"), 1, TL_INF, &rank, shape, NULL) ||
        tl_tiff_geometry_of(&l->tiff, &g, &(const tl_dtype *){NULL}, NULL))
        return 1;
    return tl_product(rank, shape, 1) / g.height / g.width / g.samples;
}

static tl_code no_such_page(int64_t page, int64_t count, tl_error *err)
{
    return tl_undecodable(err, "There is no page %" PRId64 ": the TIFF has %" PRId64, page, count);
}

/* Programs that extract one page often keep the description. What they write is compressed, or has
 * no room for a second page. */
static tl_code find_hidden_pages(loader *l, int64_t *count, int64_t *page_bytes, tl_error *err)
{
    TIFF *handle = l->tiff.handle;
    *count = claimed_pages(l);
    *page_bytes = 0;
    bool contiguous =
        *count > 1 && !TIFFIsTiled(handle) &&
        tl_tiff_short(&l->tiff, TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_NONE;
    const uint64_t start = TIFFGetStrileOffset(handle, 0), size = (uint64_t)l->tiff.object->size;
    uint64_t end = start;
    for (uint32_t i = 0; contiguous && i < TIFFNumberOfStrips(handle); i++) {
        const uint64_t bytes = TIFFGetStrileByteCount(handle, i);
        contiguous =
            TIFFGetStrileOffset(handle, i) == end && end <= size && bytes && bytes <= size - end;
        end += bytes;
    }
    const uint64_t directory = TIFFCurrentDirOffset(handle);
    if (!contiguous || end == start || (size - start) / (end - start) < 2 || directory > start) {
        *count = 1;
        return TL_OK;
    }
    *page_bytes = (int64_t)(end - start);
    if (*count <= (int64_t)(size - start) / *page_bytes) return TL_OK;
    return tl_undecodable(err, "The TIFF is truncated: it has no room for its %" PRId64 " images",
                          *count);
}

/* Overviews, thumbnails and masks accompany a picture. */
static bool is_companion(const tl_tiff *tiff)
{
    uint32_t type = 0;
    TIFFGetField(tiff->handle, TIFFTAG_SUBFILETYPE, &type);
    return type & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK);
}

static tl_code next_directory(loader *l, tl_error *err)
{
    TL_TRY(tl_work_check(err));
    return tl_tiff_check(&l->tiff, TIFFReadDirectory(l->tiff.handle));
}

/* A negative `page` asks for all. */
static tl_code add_pages(loader *l, int64_t page, tl_error *err)
{
    int64_t count, page_bytes;
    TL_TRY(tl_tiff_open(&l->tiff, 0, err));
    TL_TRY(next_directory(l, err));
    TL_TRY(find_hidden_pages(l, &count, &page_bytes, err));
    if (count > 1) {
        if (page >= count) return no_such_page(page, count, err);
        TL_TRY(add_page(l, tl_max(page, 0) * page_bytes, err));
        for (int64_t i = 1; page < 0 && i < count; i++) TL_TRY(add_pieces(l, i * page_bytes, err));
        return TL_OK;
    }
    for (;; count++) {
        const bool last = TIFFLastDirectory(l->tiff.handle);
        if (page == count - 1) return add_page(l, 0, err);
        if (page < 0 && (!is_companion(&l->tiff) || (last && count == 1)))
            TL_TRY(add_page(l, 0, err));
        if (last) break;
        TL_TRY(next_directory(l, err));
    }
    if (page >= 0) return no_such_page(page, count, err);
    return l->pages ? TL_OK
                    : tl_undecodable(err, "The TIFF has only overviews: choose one with \"page\"");
}

tl_code tl_tiff_load(tl_arena *arena, tl_object *file, const tl_json *spec, const tl_json **out,
                     tl_error *err)
{
    loader l = {arena, {.object = file}, tl_json_object(arena), tl_json_array(arena)};
    const tl_code rc =
        add_pages(&l, tl_json_get(spec, "page") ? tl_plain_int(spec, "page") : -1, err);
    if (!rc) {
        tl_json_set_str(arena, l.header, "dtype", l.dtype->name);
        tl_json_set(arena, l.header, "big_endian", tl_json_bool(TIFFIsBigEndian(l.tiff.handle)));
        tl_plain_set_int(arena, l.header, "pages", l.pages);
        tl_json_set(arena, l.header, "geometry", packed(arena, &l.geometry, sizeof l.geometry));
        tl_json_set(arena, l.header, "codings", l.codings);
        /* There may be millions, which as JSON numbers would take ten times the memory. */
        tl_json_set(arena, l.header, "pieces", packed(arena, l.pieces.data, l.pieces.length));
    }
    free(l.pieces.data);
    tl_tiff_close(&l.tiff);
    *out = l.header;
    return rc;
}

#endif
