/* OME-TIFF. Its XML describes series, and says which directory of which file has each plane.
 *
 * The XML is the first directory's description, or lies in a file that this names.
 */
#ifndef TL_FORMATS_TIFF_OME_H
#define TL_FORMATS_TIFF_OME_H

#include "formats/tiff/stack.h"
#include "stores/refs/places.h"
#include "xml/xml.h"

/* What the series of a file share. Threads may use it at once. */
typedef struct tl_ome_document {
    int64_t series_count;
    const tl_xml **series; /* The Image elements that have pixels in TIFFs. */
    tl_table modulos;      /* The Modulo elements, by the ID of their annotation. */
    const char *holder;    /* The name of the file that has the XML, unless that is the open one. */
    const char *own_name;  /* What the XML calls the open file. May be NULL. */
    const char *own_uuid;  /* May be NULL. */
    tl_tiff_chain *chain;  /* Of the open file, to its end. May be NULL. */
    const tl_places *places;
} tl_ome_document;

/* ---- ome_document.c ---- */

/* Whether text starts as OME-XML does. */
bool tl_ome_recognizes(tl_bytes head);

/* The UUID in a TIFF's own XML. Sets `*out` to NULL if it has none, and `*is_ome` if it has XML. */
tl_code tl_ome_identify(tl_tiff_loader *loader, bool *is_ome, const char **out, tl_error *err);

/* The `index` of the dialect. */
tl_code tl_ome_read_document(tl_arena *arena, const tl_kvstore *store, tl_object *file,
                             bool is_shared, const void **out, int64_t *series_count,
                             tl_error *err);

/* Reads an attribute that is at least `least`. Without one it leaves `*out` alone. */
tl_code tl_ome_integer(const tl_xml *element, const char *name, int64_t least, int64_t *out,
                       tl_error *err);

/* ---- ome_planes.c ---- */

/* Lists the pages of one level, and the shapes of all. `order` names the axes that number the
 * planes, the fastest first, and `sizes` has their extents. */
tl_code tl_ome_load_planes(const tl_tiff_source *source, const tl_xml *pixels, const char *order,
                           const int64_t sizes[static 3], tl_tiff_stack *stack, tl_error *err);

#endif
