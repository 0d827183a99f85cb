/* Builds a tree from expat's events, and looks things up in it. */
#include "xml/xml.h"

#include <expat.h>
#include <limits.h>
#include <stdlib.h>

typedef struct reader {
    XML_Parser parser;
    tl_arena *arena;
    const char *refusal;
    tl_builder text;
    int depth;
    /* The open elements below a stand-in for the document, and then the last one's latest child. */
    tl_xml *path[TL_XML_MAX_DEPTH + 2];
} reader;

static void refuse(reader *r, const char *reason)
{
    r->refusal = reason;
    XML_StopParser(r->parser, XML_FALSE);
}

static const char *const *keep_attributes(tl_arena *arena, const char **given)
{
    size_t count = 0;
    while (given[count]) count++;
    const char **kept = tl_arena_zeroed(arena, (count + 1) * sizeof *kept);
    for (size_t i = 0; kept && i < count; i++) kept[i] = tl_arena_copy(arena, given[i]);
    return kept;
}

static void on_start(void *arg, const char *name, const char **attributes)
{
    reader *r = arg;
    tl_xml *element = tl_arena_array(r->arena, 1, sizeof *element);
    if (!element || r->depth == TL_XML_MAX_DEPTH) refuse(r, "its elements are nested too deeply");
    if (!element || r->refusal) return;
    const char *colon = strchr(name, ':');
    *element = (tl_xml){.name = tl_arena_copy(r->arena, colon ? colon + 1 : name),
                        .attributes = keep_attributes(r->arena, attributes),
                        .text = ""};
    tl_xml *parent = r->path[r->depth++], *before = r->path[r->depth];
    *(before ? &before->next : &parent->child) = element;
    r->path[r->depth] = element;
    r->path[r->depth + 1] = NULL;
    r->text.length = 0;
}

static void on_end(void *arg, const char *name)
{
    reader *r = arg;
    if (r->refusal) return;
    tl_xml *element = r->path[r->depth--];
    if (!element->child && r->text.length)
        element->text = tl_arena_text(r->arena, r->text.data, r->text.length);
}

static void on_text(void *arg, const char *text, int length)
{
    tl_builder_add(&((reader *)arg)->text, text, (size_t)length);
}

static void on_doctype(void *arg, const char *name, const char *system, const char *id, int subset)
{
    refuse(arg, "it has a DOCTYPE, which could define entities or name other files");
}

tl_code tl_xml_read(tl_arena *arena, const char *text, size_t size, const char *encoding,
                    const tl_xml **out, tl_error *err)
{
    /* S3 sends spaces first while it works on a slow request. */
    for (; size && (unsigned char)*text <= ' '; size--) text++;
    tl_xml document = {0};
    reader r = {.parser = XML_ParserCreate(encoding), .arena = arena, .path = {&document}};
    *out = NULL;
    if (!r.parser) return tl_no_memory(err);
    XML_SetUserData(r.parser, &r);
    XML_SetElementHandler(r.parser, on_start, on_end);
    XML_SetCharacterDataHandler(r.parser, on_text);
    XML_SetStartDoctypeDeclHandler(r.parser, on_doctype);
    tl_code rc = TL_OK;
    if (XML_Parse(r.parser, text, size < INT_MAX ? (int)size : INT_MAX, XML_TRUE) != XML_STATUS_OK)
        rc = tl_invalid(err, "Invalid XML: %s",
                        r.refusal ? r.refusal : XML_ErrorString(XML_GetErrorCode(r.parser)));
    arena->failed |= r.text.failed || XML_GetErrorCode(r.parser) == XML_ERROR_NO_MEMORY;
    XML_ParserFree(r.parser);
    free(r.text.data);
    TL_TRY(tl_arena_check(arena, rc, err));
    *out = document.child;
    return TL_OK;
}

static const tl_xml *first_named(const tl_xml *element, const char *name)
{
    while (element && !tl_streq(element->name, name)) element = element->next;
    return element;
}

const tl_xml *tl_xml_child(const tl_xml *parent, const char *name)
{
    return parent ? first_named(parent->child, name) : NULL;
}

const tl_xml *tl_xml_next(const tl_xml *element)
{
    return element ? first_named(element->next, element->name) : NULL;
}

const char *tl_xml_attribute(const tl_xml *element, const char *name)
{
    for (const char *const *pair = element ? element->attributes : NULL; pair && *pair; pair += 2)
        if (tl_streq(*pair, name)) return pair[1];
    return NULL;
}
