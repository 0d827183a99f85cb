/* XML documents as trees, read with expat and held by an arena.
 *
 * A document type is refused, so no entity is expanded and nothing else is ever loaded. Every
 * function takes NULL for an element that is absent.
 */
#ifndef TL_XML_XML_H
#define TL_XML_XML_H

#include "util/text.h"

enum { TL_XML_MAX_DEPTH = 64 };

typedef struct tl_xml {
    const char *name;              /* Without the prefix of a namespace. */
    const char *const *attributes; /* Names and values in turn, and then NULL. */
    const char *text;              /* "" if it has children. */
    const struct tl_xml *child, *next;
} tl_xml;

/* Gives the root, or fails with TL_INVALID_ARGUMENT. `encoding` is NULL, or overrides the one that
 * the document declares. All text in the tree is UTF-8. */
tl_code tl_xml_read(tl_arena *arena, const char *text, size_t size, const char *encoding,
                    const tl_xml **out, tl_error *err);

/* The first child with this name; and the next sibling with the element's own. */
const tl_xml *tl_xml_child(const tl_xml *parent, const char *name);
const tl_xml *tl_xml_next(const tl_xml *element);

/* NULL if there is none. */
const char *tl_xml_attribute(const tl_xml *element, const char *name);

#endif
