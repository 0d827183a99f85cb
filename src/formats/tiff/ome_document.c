/* Finds and parses the XML of an OME-TIFF. */
#include <errno.h>
#include <stdlib.h>

#include "formats/tiff/ome.h"

/* The root's start tag within terminated text, or NULL. */
static const char *find_root(const char *text)
{
    const char *start = text + (tl_starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    if (start[strspn(start, " \t\r\n")] != '<' || !strstr(text, "openmicroscopy.org")) return NULL;
    for (const char *at = text; (at = strstr(at, "OME")); at++)
        if (strchr("<:", at[-1]) && strchr(" \t\r\n", at[3]) && at[3]) return at;
    return NULL;
}

bool tl_ome_recognizes(tl_bytes head)
{
    char text[TL_HEAD_BYTES + 1] = {0};
    memcpy(text, head.data, (size_t)tl_min(head.size, TL_HEAD_BYTES));
    return find_root(text);
}

/* Each file of a large set may have all of the XML, so only its start is looked at. */
tl_code tl_ome_identify(tl_tiff_loader *l, bool *is_ome, const char **out, tl_error *err)
{
    static const char attribute[] = "UUID=\"";
    char text[TL_HEAD_BYTES + 1] = {0};
    const tl_tiff_tag tag = tl_tiff_find_tag(&l->tiff, l->first, TIFFTAG_IMAGEDESCRIPTION);
    if (tag.count) tl_tiff_read(&l->tiff, tag.offset, tl_min(tag.count, TL_HEAD_BYTES), text);
    const char *root = find_root(text), *end = root ? strchr(root, '>') : NULL;
    const char *uuid = end ? strstr(root, attribute) : NULL;
    *is_ome = root;
    *out = NULL;
    if (uuid && uuid < end) {
        uuid += strlen(attribute);
        *out = tl_arena_text(l->arena, uuid, strcspn(uuid, "\""));
    }
    return tl_tiff_check(&l->tiff, true);
}

tl_code tl_ome_integer(const tl_xml *element, const char *name, int64_t least, int64_t *out,
                       tl_error *err)
{
    const char *text = tl_xml_attribute(element, name);
    if (!text) return TL_OK;
    char *end;
    *out = strtoll(text, &end, 10);
    if (end > text && !end[strspn(end, " ")] && *out >= least && *out <= INT32_MAX) return TL_OK;
    return tl_undecodable(err, "The OME-XML has %s as the %s of %s",
                          tl_json_show(&(tl_json){TL_JSON_STRING, 0, strlen(text), {text}}).text,
                          name, element->name);
}

static tl_code read_whole(tl_arena *arena, tl_object *file, const char **out, tl_error *err)
{
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, file->size, "The OME-XML", err));
    char *text = tl_arena_zeroed(arena, (size_t)file->size + 1);
    *out = text;
    return text ? tl_object_read(file, 0, file->size, text, err) : tl_no_memory(err);
}

/* `chain`, which may be NULL, is followed to its end if the file is a TIFF. */
static tl_code read_text(tl_arena *arena, tl_object *file, tl_tiff_chain *chain, const char **out,
                         tl_error *err)
{
    char head[TL_HEAD_BYTES];
    const int64_t size = tl_min(file->size, sizeof head);
    if (size) TL_TRY(tl_object_read(file, 0, size, head, err));
    if (tl_ome_recognizes((tl_bytes){head, size})) return read_whole(arena, file, out, err);
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, arena, file, NULL, err);
    if (!rc) rc = tl_tiff_text(arena, &l.tiff, l.first, TIFFTAG_IMAGEDESCRIPTION, out, err);
    if (!rc && chain) rc = tl_tiff_follow(&l.tiff, chain, TL_INF, &(int64_t){0}, err);
    tl_tiff_loader_end(&l);
    if (rc || (*out && find_root(*out))) return rc;
    return tl_undecodable(err, "It has no OME-XML: %s", TL_TIFF_PAGES_ADVICE);
}

/* Some writers declare UTF-8, and then spell micrometres in Latin-1. */
static const char *true_encoding(const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length)
        if (!(length = (unsigned char)text[at] < 0x80 ? 1 : tl_utf8_length(text + at, size - at)))
            return "ISO-8859-1";
    return "UTF-8";
}

static tl_code read_root(tl_arena *arena, tl_object *file, tl_tiff_chain *chain, const tl_xml **out,
                         tl_error *err)
{
    tl_arena scratch = {0};
    const char *text = "";
    tl_code rc = read_text(&scratch, file, chain, &text, err);
    const size_t size = rc ? 0 : strlen(text);
    if (!rc) rc = tl_xml_read(arena, text, size, true_encoding(text, size), out, err);
    if (rc == TL_INVALID_ARGUMENT)
        rc = tl_wrap(err, TL_FAILED_PRECONDITION, "In its OME-XML (%s)", TL_TIFF_PAGES_ADVICE);
    return tl_arena_finish(&scratch, rc, err);
}

static tl_code read_companion(tl_arena *arena, const tl_ome_document *d, const tl_xml **out,
                              tl_error *err)
{
    const tl_kvstore *store;
    tl_object *file;
    TL_TRY(tl_places_find(d->places, arena, d->holder, &store, NULL, err));
    tl_code rc = tl_kv_open(store, "", (tl_access){.size = TL_HEAD_BYTES}, &file, err);
    if (!rc && !file) rc = tl_fail_os(err, ENOENT, "It cannot be opened");
    if (!rc) rc = read_root(arena, file, NULL, out, err);
    tl_object_release(file);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

static const tl_xml *first_run(const tl_xml *image)
{
    return tl_xml_child(tl_xml_child(image, "Pixels"), "TiffData");
}

/* Early writers left out the TiffData of their one image. */
static tl_code list_series(tl_arena *arena, const tl_xml *root, tl_ome_document *d, tl_error *err)
{
    const tl_xml *first = tl_xml_child(root, "Image"), *pixels = tl_xml_child(first, "Pixels");
    size_t count = 0;
    for (const tl_xml *image = first; image; image = tl_xml_next(image)) count++;
    if (!(d->series = tl_arena_array(arena, count + 1, sizeof(const tl_xml *))))
        return tl_no_memory(err);
    const bool is_implied = count == 1 && pixels && !tl_xml_child(pixels, "MetadataOnly") &&
                            !tl_xml_child(pixels, "BinData");
    for (const tl_xml *image = first; image; image = tl_xml_next(image))
        if (is_implied || first_run(image)) d->series[d->series_count++] = image;
    if (d->series_count) return TL_OK;
    return tl_undecodable(err, "Its OME-XML has no image with pixels in a TIFF: %s",
                          TL_TIFF_PAGES_ADVICE);
}

/* A file that has been renamed is known by its UUID, or as the only one that the XML names. */
static const char *find_own_name(const tl_ome_document *d, const char *name, bool is_tiff)
{
    const char *by_uuid = NULL, *only = NULL;
    bool has_several = d->holder || !is_tiff;
    for (int64_t i = 0; i < d->series_count; i++) {
        for (const tl_xml *run = first_run(d->series[i]); run; run = tl_xml_next(run)) {
            const tl_xml *uuid = tl_xml_child(run, "UUID");
            const char *given = tl_xml_attribute(uuid, "FileName");
            if (tl_streq(given, name)) return given;
            if (given && is_tiff && tl_streq(uuid->text, d->own_uuid)) by_uuid = given;
            has_several |= !given || (only && !tl_streq(only, given));
            only = given;
        }
    }
    return by_uuid ? by_uuid : has_several || d->own_uuid ? NULL : only;
}

static tl_code index_modulos(const tl_xml *root, tl_ome_document *d, tl_error *err)
{
    const tl_xml *annotation =
        tl_xml_child(tl_xml_child(root, "StructuredAnnotations"), "XMLAnnotation");
    for (; annotation; annotation = tl_xml_next(annotation)) {
        const tl_xml *modulo = tl_xml_child(tl_xml_child(annotation, "Value"), "Modulo");
        const char *id = tl_xml_attribute(annotation, "ID");
        if (!modulo || !id) continue;
        tl_entry *entry = tl_table_insert(&d->modulos, id, strlen(id));
        if (!entry) return tl_no_memory(err);
        entry->value = (void *)modulo;
    }
    return TL_OK;
}

static void clear_table(void *table)
{
    tl_table_clear(table, NULL);
}

tl_code tl_ome_read_document(tl_arena *arena, const tl_kvstore *store, tl_object *file,
                             bool is_shared, const void **out, int64_t *series_count, tl_error *err)
{
    tl_ome_document *d = tl_arena_zeroed(arena, sizeof *d);
    tl_tiff_chain *chain = tl_arena_zeroed(arena, sizeof *chain);
    const tl_xml *root;
    if (!d || !chain) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, &d->modulos, clear_table, err));
    TL_TRY(tl_arena_adopt(arena, chain, tl_tiff_chain_free, err));
    TL_TRY(tl_places_open(arena, store, NULL, &d->places, err));
    TL_TRY(read_root(arena, file, is_shared ? chain : NULL, &root, err));
    if (chain->has_ended) d->chain = chain;
    d->own_uuid = tl_xml_attribute(root, "UUID");
    d->holder = tl_xml_attribute(tl_xml_child(root, "BinaryOnly"), "MetadataFile");
    if (d->holder) TL_TRY(read_companion(arena, d, &root, err));
    TL_TRY(list_series(arena, root, d, err));
    const char *slash = strrchr(store->path, '/');
    char mark = 0;
    TL_TRY(tl_object_read(file, 0, 1, &mark, err));
    d->own_name = find_own_name(d, slash ? slash + 1 : store->path, mark == 'I' || mark == 'M');
    *out = d;
    *series_count = d->series_count;
    return index_modulos(root, d, err);
}
