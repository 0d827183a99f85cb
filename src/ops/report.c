/* The public, read-only face of JSON values. */
#include "tensorlith/report.h"

#include <stdlib.h>

#include "json/json.h"

typedef struct document {
    tl_json root;
    tl_arena arena;
} document;

static const tl_json *json_of(const tl_report *report)
{
    return (const tl_json *)report;
}

static const tl_report *report_of(const tl_json *json)
{
    return tl_json_given(json) ? (const tl_report *)json : NULL;
}

tl_code tl_report_parse(const char *json, tl_report **out, tl_error *err)
{
    *out = NULL;
    if (!json) return tl_invalid(err, "No text was given");
    document *d = calloc(1, sizeof *d);
    if (!d) return tl_no_memory(err);
    const tl_json *root;
    tl_code rc = tl_json_parse(&d->arena, json, strlen(json), &root, err);
    rc = tl_arena_check(&d->arena, rc, err);
    if (rc) {
        tl_report_release((tl_report *)d);
        return rc;
    }
    d->root = *root;
    *out = (tl_report *)d;
    return TL_OK;
}

void tl_report_release(tl_report *report)
{
    if (report) tl_arena_free(&((document *)report)->arena);
    free(report);
}

const tl_report *tl_report_get(const tl_report *object, const char *name)
{
    return report_of(tl_json_get(json_of(object), name));
}

size_t tl_report_count(const tl_report *report)
{
    return tl_json_count(json_of(report));
}

const tl_report *tl_report_at(const tl_report *report, size_t index)
{
    return report_of(tl_json_at(json_of(report), index));
}

const char *tl_report_name(const tl_report *report, size_t index)
{
    const tl_json *json = json_of(report);
    return tl_json_is(json, TL_JSON_OBJECT) && index < json->length ? tl_json_key(json, index)
                                                                    : NULL;
}

const char *tl_report_text(const tl_report *report)
{
    const tl_json *json = json_of(report);
    return tl_json_given(json) && json->kind < TL_JSON_ARRAY ? json->text : NULL;
}
