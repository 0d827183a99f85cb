/* Lists where the pieces of a TIFF's pages lie. */
#include <stdlib.h>

#include "formats/tiff/tiff.h"

tl_code tl_tiff_loader_begin(tl_tiff_loader *l, tl_arena *arena, tl_object *file,
                             const tl_kvstore *store, tl_error *err)
{
    tl_referenced_file *kept = tl_arena_array(arena, 1, sizeof *kept);
    *l = (tl_tiff_loader){.arena = arena, .tiff = {.object = file}, .file = kept};
    l->chain = &l->own_chain;
    if (!kept) return tl_no_memory(err);
    *kept =
        (tl_referenced_file){.store = store, .generation = file->generation, .size = file->size};
    TL_TRY(tl_tiff_open(&l->tiff, 0, err));
    TL_TRY(tl_tiff_directory(l, 0, &l->first, err));
    return l->first ? TL_OK : tl_undecodable(err, "The TIFF is cut off: no page is whole");
}

void tl_tiff_loader_end(tl_tiff_loader *l)
{
    tl_tiff_close(&l->tiff);
    tl_tiff_chain_free(&l->own_chain);
}

static bool is_same_coding(const tl_tiff_coding *a, const tl_tiff_coding *b)
{
    return a && memcmp(&a->geometry, &b->geometry, sizeof a->geometry) == 0 &&
           a->dtype == b->dtype && a->way == b->way && a->directory == b->directory &&
           a->header.size == b->header.size &&
           (!a->header.size || memcmp(a->header.data, b->header.data, (size_t)a->header.size) == 0);
}

static tl_code find_coding(tl_tiff_loader *l, tl_error *err)
{
    tl_arena made = {0};
    tl_tiff_coding next, *kept;
    const tl_code rc = tl_tiff_coding_of(&made, &l->tiff, &next, err);
    if (!rc && !is_same_coding(l->latest, &next) &&
        (kept = tl_arena_array(l->arena, 1, sizeof *kept))) {
        if (next.header.size)
            next.header.data = tl_arena_text(l->arena, next.header.data, (size_t)next.header.size);
        *kept = next;
        l->latest = kept;
    }
    return tl_arena_finish(&made, tl_arena_check(l->arena, rc, err), err);
}

static int64_t pieces_per_page(const tl_tiff_geometry *g)
{
    return tl_mul_saturated(g->samples / g->piece_samples * tl_ceil_div(g->height, g->piece_height),
                            tl_ceil_div(g->width, g->piece_width));
}

/* Sets the page's range, and finds out how briefly its pieces can be told. */
static tl_code measure_pieces(tl_tiff_loader *l, int64_t count, tl_tiff_page *page,
                              bool *are_adjacent, bool *is_flat)
{
    const tl_tiff_geometry *g = &page->coding->geometry;
    const int64_t row = tl_tiff_row_bytes(g);
    int64_t start = TL_INF, end = 0;
    *are_adjacent = true;
    *is_flat = page->coding->way == TL_TIFF_RAW && !g->is_tiled;
    for (int64_t i = 0, y = 0; i < count; i++) {
        int no_offset, no_size;
        const uint64_t offset = TIFFGetStrileOffsetWithErr(l->tiff.handle, (uint32_t)i, &no_offset);
        const uint64_t size = TIFFGetStrileByteCountWithErr(l->tiff.handle, (uint32_t)i, &no_size);
        if (no_offset || no_size || offset >= TL_INF / 2 || size >= TL_INF / 2 || (size && !offset))
            return tl_tiff_check(&l->tiff, false);
        const int64_t raw = tl_mul_saturated(tl_min(g->piece_height, g->height - y), row);
        *is_flat &= (int64_t)size == raw || (i + 1 == count && (int64_t)size > raw);
        y = y + g->piece_height < g->height ? y + g->piece_height : 0;
        if (!size) continue;
        *are_adjacent &= !end || (int64_t)offset == end;
        start = tl_min(start, (int64_t)offset);
        end = tl_max(end, (int64_t)(offset + size));
    }
    *is_flat &= *are_adjacent;
    page->start = tl_min(start, end);
    page->size = *is_flat ? g->samples / g->piece_samples * g->height * row : end - page->start;
    return tl_tiff_check(&l->tiff, true);
}

static tl_code list_pieces(tl_tiff_loader *l, tl_tiff_page *page, tl_error *err)
{
    const int64_t count = pieces_per_page(&page->coding->geometry);
    bool are_adjacent, is_flat;
    l->pieces = tl_add_saturated(l->pieces, count);
    if (count > UINT32_MAX || l->pieces > l->file->size)
        return tl_undecodable(err,
                              "The TIFF is damaged: it claims more strips or tiles than bytes");
    TL_TRY(measure_pieces(l, count, page, &are_adjacent, &is_flat));
    if (is_flat) return TL_OK;
    const bool is_brief = are_adjacent && page->size <= UINT32_MAX;
    uint32_t *ends = is_brief ? tl_arena_array(l->arena, (size_t)count, sizeof *ends) : NULL;
    int64_t *ranges = is_brief ? NULL : tl_arena_array(l->arena, (size_t)count, 2 * sizeof *ranges);
    if (!ends && !ranges) return tl_no_memory(err);
    for (uint32_t i = 0, end = 0; i < count; i++) {
        const int64_t size = (int64_t)TIFFGetStrileByteCount(l->tiff.handle, i);
        if (ends) {
            ends[i] = end += (uint32_t)size;
            continue;
        }
        ranges[2 * (int64_t)i] = (int64_t)TIFFGetStrileOffset(l->tiff.handle, i) - page->start;
        ranges[2 * (int64_t)i + 1] = size;
    }
    page->ends = ends;
    page->ranges = ranges;
    return TL_OK;
}

tl_code tl_tiff_load_page(tl_tiff_loader *l, int64_t directory, tl_tiff_page *out, tl_error *err)
{
    TL_TRY(tl_tiff_enter(&l->tiff, directory));
    TL_TRY(find_coding(l, err));
    *out = (tl_tiff_page){.file = l->file, .coding = l->latest};
    return list_pieces(l, out, err);
}

tl_reference tl_tiff_piece(const tl_tiff_page *page, int64_t plane, int64_t row, int64_t column)
{
    const tl_tiff_geometry *g = &page->coding->geometry;
    if (tl_tiff_is_flat(page)) {
        const int64_t y = row * g->piece_height, bytes = tl_tiff_row_bytes(g);
        return (tl_reference){.offset = page->start + (plane * g->height + y) * bytes,
                              .size = tl_min(g->piece_height, g->height - y) * bytes};
    }
    row += plane * tl_ceil_div(g->height, g->piece_height);
    const int64_t i = row * tl_ceil_div(g->width, g->piece_width) + column;
    if (page->ranges)
        return (tl_reference){.offset = page->start + page->ranges[2 * i],
                              .size = page->ranges[2 * i + 1]};
    const int64_t before = i ? page->ends[i - 1] : 0;
    return (tl_reference){.offset = page->start + before, .size = page->ends[i] - before};
}

static bool can_lead_run(const tl_tiff_page *page)
{
    const tl_tiff_coding *c = page->coding;
    return page->size && !page->ranges && !c->geometry.is_tiled &&
           (c->way == TL_TIFF_RAW || c->compression == COMPRESSION_NONE);
}

/* Programs that extract one page often keep the description that promised more. What they write is
 * compressed, or has its directory last, or has no room for a second page. */
tl_code tl_tiff_has_run(tl_tiff_loader *l, const tl_tiff_page *first, int64_t count, bool *out,
                        tl_error *err)
{
    int64_t second;
    *out = false;
    if (count < 2 || !can_lead_run(first) || l->first > first->start) return TL_OK;
    TL_TRY(tl_tiff_directory(l, 1, &second, err));
    const int64_t link = second ? second : l->chain->broken_link;
    if (link && (link - first->start) / first->size < count) return TL_OK;
    TL_TRY(tl_tiff_directory(l, count - 1, &second, err));
    *out = link ? l->chain->broken_link : (l->file->size - first->start) / first->size >= 2;
    return TL_OK;
}

int64_t tl_tiff_run_length(const tl_tiff_loader *l, const tl_tiff_page *first, int64_t count)
{
    const int64_t end = l->first > first->start ? l->first : l->file->size;
    return can_lead_run(first) ? tl_clamp((end - first->start) / first->size, 1, count) : 0;
}

tl_code tl_tiff_load_run(tl_arena *arena, tl_tiff_page first, int64_t length, tl_tiff_array *array,
                         tl_error *err)
{
    tl_tiff_page *pages = tl_arena_array(arena, (size_t)length, sizeof *pages);
    if (!pages) return tl_no_memory(err);
    for (int64_t i = 0; i < length; i++, first.start += first.size) pages[i] = first;
    array->pages = pages;
    array->listed = length;
    return TL_OK;
}

/* Overviews, thumbnails and masks accompany a picture. */
static bool is_companion(tl_tiff *tiff, int64_t directory)
{
    return tl_tiff_integer(tiff, tl_tiff_find_tag(tiff, directory, TIFFTAG_SUBFILETYPE), 0) &
           (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK);
}

static tl_code add_pages(tl_tiff_loader *l, int64_t most, tl_builder *pages, tl_error *err)
{
    for (int64_t i = 0, directory; (int64_t)(pages->length / sizeof(tl_tiff_page)) < most; i++) {
        tl_tiff_page page;
        TL_TRY(tl_tiff_directory(l, i, &directory, err));
        if (!directory) break;
        if (is_companion(&l->tiff, directory)) continue;
        TL_TRY(tl_tiff_load_page(l, directory, &page, err));
        tl_builder_add(pages, &page, sizeof page);
        if (pages->failed) return tl_no_memory(err);
    }
    return TL_OK;
}

tl_code tl_tiff_load_chain(tl_tiff_loader *l, int64_t most, tl_tiff_array *array, tl_error *err)
{
    tl_builder pages = {0};
    const tl_code rc = add_pages(l, most, &pages, err);
    array->pages = (const tl_tiff_page *)pages.data;
    array->listed = (int64_t)(pages.length / sizeof *array->pages);
    TL_TRY(tl_arena_adopt(l->arena, pages.data, free, err));
    return rc;
}
