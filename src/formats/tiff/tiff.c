/* A TIFF as an array of (page,) y, x and sample. It is also a container of its pages. */
#include <inttypes.h>

#include "formats/tiff/stack.h"

/* ImageJ, and tifffile when told to truncate, describe only the first of many pages. */
static int64_t claimed_pages(tl_arena *arena, const char *text, const tl_tiff_geometry *g)
{
    const tl_json *json;
    int64_t shape[TL_MAX_RANK];
    int rank = -1;
    if (!text || *text != '{') {
        const double images = tl_imagej_number(text, "images", 1);
        return images > 1 && images < 0x1p53 ? (int64_t)images : 1;
    }
    if (tl_json_parse(arena, text, strlen(text), &json, NULL) ||
        !tl_json_is_true(tl_json_get(json, "truncated")) ||
        tl_json_need_ints(tl_json_get(json, "shape"), 1, TL_INF, &rank, shape, NULL))
        return 1;
    return tl_product(rank, shape, 1) / g->height / g->width / g->samples;
}

/* Pages that have no directories of their own. Its length is 0 if the file has none. */
typedef struct run {
    tl_tiff_page first;
    int64_t claimed, length;
} run;

static tl_code find_run_by(tl_tiff_loader *l, tl_arena *arena, run *out, tl_error *err)
{
    const char *text;
    bool has_run;
    if ((out->claimed = tl_stk_planes(l)) > 1) {
        TL_TRY(tl_tiff_load_page(l, l->first, &out->first, err));
        return tl_stk_measure(l, &out->first, &out->length, err);
    }
    TL_TRY(tl_tiff_text(arena, &l->tiff, l->first, TIFFTAG_IMAGEDESCRIPTION, &text, err));
    if (!text || !(strstr(text, "\nimages=") || strstr(text, "\"truncated\""))) return TL_OK;
    TL_TRY(tl_tiff_load_page(l, l->first, &out->first, err));
    out->claimed = claimed_pages(arena, text, &out->first.coding->geometry);
    TL_TRY(tl_tiff_has_run(l, &out->first, out->claimed, &has_run, err));
    if (has_run) out->length = tl_tiff_run_length(l, &out->first, out->claimed);
    return TL_OK;
}

static tl_code find_run(tl_tiff_loader *l, run *out, tl_error *err)
{
    tl_arena arena = {0};
    *out = (run){0};
    return tl_arena_finish(&arena, find_run_by(l, &arena, out, err), err);
}

static tl_code fail_cut_off(const tl_tiff_array *a, tl_error *err)
{
    int64_t whole = 0;
    while (whole < a->listed && tl_tiff_is_whole(&a->pages[whole])) whole++;
    if (!whole) return tl_undecodable(err, "The TIFF is cut off: no page is whole");
    return tl_undecodable(err,
                          "The TIFF is cut off after %" PRId64 " whole page%s. To read up to "
                          "there, give the \"tiff\" driver \"pages\": %" PRId64,
                          whole, whole > 1 ? "s" : "", whole);
}

static tl_code no_such_page(int64_t page, int64_t count, bool is_cut, tl_error *err)
{
    return tl_undecodable(err, "There is no page %" PRId64 ": the TIFF %s %" PRId64, page,
                          is_cut ? "is cut off after" : "has", count);
}

static tl_code load_one(tl_tiff_loader *l, int64_t directory, tl_tiff_array *a, tl_error *err)
{
    tl_tiff_page *page = tl_arena_array(l->arena, 1, sizeof *page);
    if (!page) return tl_no_memory(err);
    a->pages = page;
    a->count = a->listed = 1;
    return tl_tiff_load_page(l, directory, page, err);
}

/* `*directory` becomes that of the page. */
static tl_code load_chosen(tl_tiff_loader *l, run r, int64_t page, int64_t *directory,
                           tl_tiff_array *a, tl_error *err)
{
    a->count = 1;
    if (r.length) {
        if (page >= r.length) return no_such_page(page, r.length, r.length < r.claimed, err);
        r.first.start += page * r.first.size;
        return tl_tiff_load_run(l->arena, r.first, 1, a, err);
    }
    TL_TRY(tl_tiff_directory(l, page, directory, err));
    return *directory ? load_one(l, *directory, a, err)
                      : no_such_page(page, l->chain->count, l->chain->broken_link, err);
}

/* `wanted` is a number of pages, or 0 for all. */
static tl_code load_all(tl_tiff_loader *l, run r, int64_t wanted, tl_tiff_array *a, tl_error *err)
{
    TL_TRY(r.length ? tl_tiff_load_run(l->arena, r.first, r.length, a, err)
                    : tl_tiff_load_chain(l, wanted ? wanted : TL_INF, a, err));
    const bool is_cut = r.length ? r.length < r.claimed : l->chain->broken_link != 0;
    if (!a->listed && l->chain->count > 1)
        return tl_undecodable(err, "The TIFF has only overviews: choose one with \"page\"");
    if (!a->listed) TL_TRY(load_one(l, l->first, a, err));
    if (is_cut && (!wanted || wanted > a->listed)) return fail_cut_off(a, err);
    if (wanted > a->listed) return no_such_page(wanted - 1, a->listed, false, err);
    a->count = a->listed = wanted ? wanted : a->listed;
    return TL_OK;
}

/* The extent of an axis in the JSON with which tifffile describes an array, or 1. */
static double shaped_extent(const tl_json *shaped, char axis)
{
    const char *axes = tl_json_get_str(shaped, "axes"), *at = axes ? strchr(axes, axis) : NULL;
    double extent = 1;
    /* What follows the rows is no page. */
    if (at && strchr(at, 'Y'))
        tl_json_to_double(tl_json_at(tl_json_get(shaped, "shape"), (size_t)(at - axes)), &extent);
    return extent;
}

/* What the pages of a stack of ImageJ, OME or tifffile interleave. OME counts samples as channels.
 */
static tl_code note_hyperstack(tl_description *description, tl_tiff_loader *l, tl_error *err)
{
    const tl_tiff_array *a = description->detail;
    tl_arena *arena = &description->arena, scratch = {0};
    tl_json *stack = tl_json_object(arena);
    const char *text = NULL;
    description->stored = stack;
    tl_plain_set_int(arena, stack, "pages", a->count);
    const tl_json *shaped = NULL;
    const tl_code rc = a->count > 1 ? tl_tiff_text(&scratch, &l->tiff, l->first,
                                                   TIFFTAG_IMAGEDESCRIPTION, &text, err)
                                    : TL_OK;
    if (!rc && text && tl_starts_with(text, "{\"shape\"") &&
        tl_json_parse(&scratch, text, strlen(text), &shaped, NULL))
        shaped = NULL;
    const bool is_ome = !rc && text && strstr(text, "openmicroscopy.org");
    for (int i = 0; !rc && i < 2; i++) {
        const char *key = i ? "frames" : "channels";
        const char *size = is_ome ? strstr(text, i ? " SizeT=\"" : " SizeC=\"") : NULL;
        const double count = size ? tl_parse_double(strchr(size, '"') + 1, NULL) /
                                        (double)(i ? 1 : a->first->geometry.samples)
                             : shaped ? shaped_extent(shaped, i ? 'T' : 'C')
                                      : tl_imagej_number(text, key, 1);
        if (count >= 2 && count < 0x1p53) tl_plain_set_int(arena, stack, key, (int64_t)count);
    }
    return tl_arena_finish(&scratch, rc, err);
}

static tl_code describe_pages(tl_description *description, tl_tiff_loader *l, int64_t page,
                              bool may_have_run, tl_error *err)
{
    tl_arena *arena = &description->arena;
    tl_tiff_array *a = tl_arena_zeroed(arena, sizeof *a);
    int64_t directory = l->first, wanted = 0;
    if (!a) return tl_no_memory(err);
    tl_json_to_int(tl_json_get(description->spec, "pages"), &wanted);
    run r = {0};
    if (may_have_run) TL_TRY(find_run(l, &r, err));
    TL_TRY(page < 0 ? load_all(l, r, wanted, a, err) : load_chosen(l, r, page, &directory, a, err));
    TL_TRY(tl_tiff_text(arena, &l->tiff, directory, TIFFTAG_GDAL_NODATA, &a->no_data, err));
    TL_TRY(tl_geotiff_attributes(arena, &l->tiff, directory, &description->attributes, err));

    const tl_tiff_geometry *g = &a->pages->coding->geometry;
    TL_TRY(tl_geotiff_add_packing(arena, &l->tiff, directory, g->samples, &description->attributes,
                                  err));
    const int64_t shape[] = {a->count, g->height, g->width, g->samples};
    static const char *const labels[] = {"page", "y", "x", "band"};
    a->y_dim = a->leading = a->count > 1;
    a->rank = a->leading + 3;
    a->sample_dim = a->rank - 1;
    for (int d = 0; d < a->rank; d++) {
        a->dims[d] = tl_dim_explicit(0, shape[d + !a->leading]);
        if (description->attributes) a->dims[d].label = labels[d + !a->leading];
    }
    TL_TRY(tl_tiff_describe(description, a, "choose one with \"page\"", err));
    return note_hyperstack(description, l, err);
}

typedef struct page_list {
    int64_t file_size, count;
    tl_tiff_chain chain;
    bool has_run;
} page_list;

/* `known` may be NULL. */
static tl_code describe(tl_description *description, tl_object *file, int64_t page,
                        page_list *known, tl_error *err)
{
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, &description->arena, file, NULL, err);
    if (known) l.chain = &known->chain;
    if (!rc) rc = describe_pages(description, &l, page, !known || known->has_run, err);
    tl_tiff_loader_end(&l);
    return rc;
}

static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    int64_t page = -1;
    tl_json_to_int(tl_json_get(description->spec, "page"), &page);
    return describe(description, file, page, NULL, err);
}

static bool recognizes(tl_bytes head)
{
    for (const char *mark = "II*\0II+\0MM\0*MM\0+"; *mark; mark += 4)
        if (tl_bytes_have(head, 0, mark, 4)) return true;
    return false;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    if (tl_json_get(spec, "page") && tl_json_get(spec, "pages"))
        return tl_invalid(err, "Give \"page\" or \"pages\", but not both");
    TL_TRY(tl_json_member_int(spec, "pages", 1, TL_INF, &(int64_t){0}, err));
    return tl_tiff_normalize_number(arena, spec, "page", err);
}

/* A job would take a group of the pages that are left for the whole recording. */
static tl_code count_pages(tl_tiff_loader *l, page_list *pages, tl_error *err)
{
    run r;
    TL_TRY(tl_tiff_directory(l, TL_INF, &(int64_t){0}, err));
    TL_TRY(find_run(l, &r, err));
    pages->has_run = r.length;
    pages->count = r.length ? r.length : pages->chain.count;
    return r.length || pages->chain.broken_link ? load_all(l, r, 0, &(tl_tiff_array){0}, err)
                                                : TL_OK;
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    page_list *pages = container->state = tl_arena_zeroed(&container->arena, sizeof *pages);
    if (!pages) return tl_no_memory(err);
    pages->file_size = file->size;
    TL_TRY(tl_arena_adopt(&container->arena, &pages->chain, tl_tiff_chain_free, err));
    tl_arena arena = {0};
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, &arena, file, NULL, err);
    l.chain = &pages->chain;
    if (!rc) rc = count_pages(&l, pages, err);
    tl_tiff_loader_end(&l);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    return tl_tiff_list_numbers(arena, ((const page_list *)container->state)->count, out, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    page_list *pages = container->state;
    const int64_t page = tl_tiff_member_number(path);
    if (page < 0 || page >= pages->count) return TL_OK;
    tl_object *file;
    TL_TRY(tl_tiff_reopen(container, pages->file_size, &file, err));
    out->kind = TL_ARRAY_NODE;
    const tl_code rc = describe(out->description, file, page, pages, err);
    tl_object_release(file);
    return rc;
}

static const tl_container_ops container = {.noun = "TIFF",
                                           .is_array = true,
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .list_chunks = tl_tiff_list_pieces};

const tl_format tl_tiff_format = {
    TL_FILE_FORMAT("tiff"),
    .url_member = "page",
    .members = TL_NAMES("page", "pages"),
    .defaults = "{}",
    .suffixes = TL_NAMES(".tif", ".tiff"),
    .is_picture = true,
    .container = &container,
    .recognizes = recognizes,
    .refine = tl_tiff_find_dialect,
    .load = load,
    .normalize = normalize,
    .constrain = tl_plain_constrain,
    .locate = tl_tiff_locate,
};
