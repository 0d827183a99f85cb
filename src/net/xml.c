/* The XML of S3 and Azure, read with expat into JSON values. */
#include <expat.h>
#include <limits.h>
#include <stdlib.h>

#include "net/http.h"

enum { MAX_DEPTH = 16 };

typedef struct reader {
    XML_Parser parser;
    tl_arena *arena;
    int depth;
    bool refused;
    tl_builder text;
    struct {
        const tl_json *name;
        tl_json *children;
    } open[MAX_DEPTH + 1];
} reader;

static void refuse(reader *r)
{
    r->refused = true;
    XML_StopParser(r->parser, XML_FALSE);
}

static void on_start(void *arg, const char *name, const char **attributes)
{
    reader *r = arg;
    if (r->depth == MAX_DEPTH) refuse(r);
    if (r->refused) return;
    for (; *attributes; attributes += 2)
        if (tl_streq(attributes[0], "Encoded") && tl_streq(attributes[1], "true"))
            name = tl_arena_printf(r->arena, "Encoded%s", name);
    if (!r->open[r->depth].children) r->open[r->depth].children = tl_json_object(r->arena);
    r->open[++r->depth].name = tl_json_string(r->arena, name);
    r->open[r->depth].children = NULL;
    r->text.length = 0;
}

static void on_end(void *arg, const char *name)
{
    reader *r = arg;
    if (r->arena->failed || r->text.failed) refuse(r);
    if (r->refused) return;
    const tl_json *value = r->open[r->depth].children;
    if (!value)
        value = tl_json_string(
            r->arena, tl_arena_text(r->arena, r->text.data ? r->text.data : "", r->text.length));
    tl_json_append(r->arena, r->open[r->depth - 1].children, r->open[r->depth].name, value);
    r->depth--;
}

static void on_text(void *arg, const char *text, int length)
{
    tl_builder_add(&((reader *)arg)->text, text, (size_t)length);
}

/* No service sends one, and entities would let a small reply grow. */
static void on_doctype(void *arg, const char *name, const char *system, const char *id, int subset)
{
    refuse(arg);
}

tl_code tl_xml_parse(tl_arena *arena, tl_bytes text, const tl_json **out, tl_error *err)
{
    /* S3 sends spaces first while it works on a slow request. */
    while (text.size && (unsigned char)*text.data <= ' ')
        text = (tl_bytes){text.data + 1, text.size - 1};
    reader r = {.parser = XML_ParserCreate(NULL), .arena = arena};
    *out = NULL;
    if (!r.parser) return tl_no_memory(err);
    XML_SetUserData(r.parser, &r);
    XML_SetElementHandler(r.parser, on_start, on_end);
    XML_SetCharacterDataHandler(r.parser, on_text);
    XML_SetStartDoctypeDeclHandler(r.parser, on_doctype);
    tl_code rc = TL_OK;
    if (XML_Parse(r.parser, text.data, (int)tl_min(text.size, INT_MAX), XML_TRUE) == XML_STATUS_OK)
        *out = r.open[0].children;
    else
        rc = tl_invalid(err, "Invalid XML: %s", XML_ErrorString(XML_GetErrorCode(r.parser)));
    arena->failed |= r.text.failed;
    XML_ParserFree(r.parser);
    free(r.text.data);
    return tl_arena_check(arena, rc, err);
}

const char *tl_xml_element(tl_arena *arena, const char *name, const char *text)
{
    if (!text) return "";
    tl_builder escaped = {0};
    for (; *text; text++)
        if (strchr("<>&", *text))
            tl_builder_printf(&escaped, "&#%d;", *text);
        else
            tl_builder_add(&escaped, text, 1);
    return TL_JOIN(arena, "<", name, ">", tl_builder_keep(&escaped, arena), "</", name, ">");
}
