/* Walks a TIFF's directories, and lists the pieces of the pages that make up the array. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/tiff/tiff.h"
#include "runtime/pool.h"

typedef struct loader {
    tl_arena *arena;
    tl_tiff tiff;
    tl_tiff_array *array;
} loader;

/* Pages that are coded alike share one header. */
static tl_code add_coding(loader *l, tl_error *err)
{
    tl_tiff_array *a = l->array;
    tl_arena made = {0};
    tl_tiff_coding next;
    const tl_code rc = tl_tiff_coding_of(&made, &l->tiff, &a->geometry, &next, err);
    if (!rc && next.header.size) {
        const tl_bytes last = a->pages ? tl_tiff_coding_at(a, a->pages)->header : (tl_bytes){0};
        const size_t size = (size_t)next.header.size;
        next.header.data =
            last.size == next.header.size && memcmp(last.data, next.header.data, size) == 0
                ? last.data
                : tl_arena_text(l->arena, next.header.data, size);
    }
    TL_TRY(tl_arena_finish(&made, tl_arena_check(l->arena, rc, err), err));
    a->is_flat &= next.way == TL_TIFF_RAW && !a->geometry.is_tiled;
    tl_builder_add(&a->codings, &next, sizeof next);
    return a->codings.failed ? tl_no_memory(err) : TL_OK;
}

/* Lists the current directory's pieces as a page, moved by `shift` bytes. */
static tl_code add_pieces(loader *l, int64_t shift, tl_error *err)
{
    TIFF *handle = l->tiff.handle;
    tl_tiff_array *a = l->array;
    const tl_tiff_geometry *g = &a->geometry;
    const int64_t count = tl_tiff_pieces_per_page(g), row = tl_tiff_row_bytes(g);
    if (count > UINT32_MAX || count > l->tiff.object->size / ++a->pages)
        return tl_undecodable(err,
                              "The TIFF is damaged: it claims more strips or tiles than bytes");
    uint64_t previous = 0;
    for (int64_t i = 0, y = 0; i < count; i++) {
        int no_offset, no_size;
        const uint64_t offset = TIFFGetStrileOffsetWithErr(handle, (uint32_t)i, &no_offset);
        const uint64_t size = TIFFGetStrileByteCountWithErr(handle, (uint32_t)i, &no_size);
        TL_TRY(tl_tiff_check(&l->tiff, !no_offset && !no_size && offset < TL_INF && size < TL_INF &&
                                           (offset || !size)));
        TL_TRY(tl_reference_table_add(&a->pieces, size ? (int64_t)offset + shift : 0, (int64_t)size,
                                      err));
        if (!a->is_flat) continue;
        a->is_flat = (int64_t)size / row >= tl_min(g->piece_height, g->height - y) &&
                     (!y || (int64_t)(offset - previous) == g->piece_height * row);
        previous = offset;
        y = y + g->piece_height < g->height ? y + g->piece_height : 0;
    }
    return TL_OK;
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
    l->array->channels =
        is_imagej ? number_after(text, "\nchannels=") : number_after(text, " SizeC=\"") / samples;
    l->array->frames = number_after(text, is_imagej ? "\nframes=" : " SizeT=\"");
}

static tl_code add_page(loader *l, int64_t shift, tl_error *err)
{
    tl_tiff_array *a = l->array;
    tl_tiff_geometry geometry;
    const tl_dtype *dtype;
    TL_TRY(tl_tiff_geometry_of(&l->tiff, &geometry, &dtype, err));
    if (a->pages && (dtype != a->dtype || memcmp(&geometry, &a->geometry, sizeof geometry) != 0))
        return tl_undecodable(err,
                              "The pages of the TIFF differ in size, type or layout: choose one "
                              "with \"page\"");
    if (!a->pages) {
        const char *no_data = no_data_of(&l->tiff);
        a->no_data = no_data ? tl_arena_copy(l->arena, no_data) : NULL;
        a->big_endian = TIFFIsBigEndian(l->tiff.handle);
        a->geometry = geometry;
        a->dtype = dtype;
        note_hyperstack(l, geometry.samples);
    }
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

static tl_code add_pages(loader *l, int64_t page, int64_t directory, tl_error *err)
{
    int64_t count, page_bytes;
    TL_TRY(tl_tiff_open(&l->tiff, 0, err));
    if (directory) {
        TL_TRY(tl_tiff_check(&l->tiff, TIFFSetSubDirectory(l->tiff.handle, (uint64_t)directory)));
        return add_page(l, 0, err);
    }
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
    return l->array->pages
               ? TL_OK
               : tl_undecodable(err, "The TIFF has only overviews: choose one with \"page\"");
}

static void free_array(void *arg)
{
    tl_tiff_array *array = arg;
    free(array->pieces.runs.data);
    free(array->codings.data);
}

tl_code tl_tiff_load(tl_arena *arena, tl_object *file, int64_t page, int64_t directory,
                     tl_tiff_array **out, tl_error *err)
{
    if (!(*out = tl_arena_zeroed(arena, sizeof **out))) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, *out, free_array, err));
    (*out)->is_flat = true;
    loader l = {.arena = arena, .tiff = {.object = file}, .array = *out};
    const tl_code rc = add_pages(&l, page, directory, err);
    tl_tiff_close(&l.tiff);
    return rc;
}

static tl_code walk_directories(loader *l, tl_builder *directories, tl_error *err)
{
    int64_t count, page_bytes;
    TL_TRY(tl_tiff_open(&l->tiff, 0, err));
    TL_TRY(next_directory(l, err));
    TL_TRY(find_hidden_pages(l, &count, &page_bytes, err));
    for (int64_t page = 1;; page++) {
        const int64_t at = count > 1 ? 0 : (int64_t)TIFFCurrentDirOffset(l->tiff.handle);
        tl_builder_add(directories, &at, sizeof at);
        if (directories->failed) return tl_no_memory(err);
        if (page < count) continue;
        if (TIFFLastDirectory(l->tiff.handle)) return TL_OK;
        TL_TRY(next_directory(l, err));
    }
}

tl_code tl_tiff_find_pages(tl_object *file, tl_builder *directories, tl_error *err)
{
    tl_arena arena = {0};
    loader l = {.arena = &arena, .tiff = {.object = file}};
    const tl_code rc = walk_directories(&l, directories, err);
    tl_tiff_close(&l.tiff);
    return tl_arena_finish(&arena, rc, err);
}
