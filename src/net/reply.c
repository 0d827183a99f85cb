/* Makes sense of a reply that has arrived. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "net/http.h"

const char *tl_reply_header(const tl_reply *reply, const char *name)
{
    for (size_t at = 0; at < reply->headers.length && !reply->headers.failed;) {
        const char *found = reply->headers.data + at, *value = found + strlen(found) + 1;
        if (strcasecmp(found, name) == 0) return value;
        at = (size_t)(value - reply->headers.data) + strlen(value) + 1;
    }
    return NULL;
}

const char *tl_reply_encoding(const tl_reply *reply)
{
    /* Uploaders leave all sorts in this header, such as "aws-chunked" and "utf-8". As in browsers,
     * what names no compression means none. */
    const char *value = tl_reply_header(reply, "content-encoding");
    for (const char *const *name = TL_NAMES("gzip", "deflate", "zstd", "br"); value && *name;
         name++)
        if (strcasestr(value, *name)) return *name;
    return NULL;
}

bool tl_reply_is_document(const tl_reply *reply)
{
    tl_arena arena = {0};
    const tl_json *body;
    const bool whole =
        reply->size && (!tl_xml_parse(&arena, (tl_bytes){reply->data, reply->size}, &body, NULL) ||
                        (!tl_json_parse(&arena, reply->data, (size_t)reply->size, &body, NULL) &&
                         (body->kind == TL_JSON_OBJECT || body->kind == TL_JSON_ARRAY)));
    tl_arena_free(&arena);
    return whole;
}

static tl_code replace_body(tl_reply *reply, tl_bytes body, tl_error *err)
{
    char *data = malloc((size_t)body.size + 1);
    if (!data) return tl_no_memory(err);
    if (reply->capacity) free(reply->data);
    reply->data = memcpy(data, body.data, (size_t)body.size);
    reply->capacity = body.size + 1;
    reply->size = reply->total = body.size;
    return TL_OK;
}

tl_code tl_reply_decode(tl_reply *reply, tl_error *err)
{
    const char *name = tl_reply_encoding(reply);
    if (!name || !reply->size) return TL_OK;
    const tl_compressor_ops *ops = tl_streq(name, "br")     ? &tl_brotli
                                   : tl_streq(name, "zstd") ? &tl_zstd
                                                            : &tl_gzip;
    tl_scratch space = {0};
    tl_bytes body = {reply->data, reply->size};
    tl_code rc = tl_decode_any(ops, body, INT64_MAX, TL_LIMIT_INFLATED_BYTES, &space, &body, err);
    if (!rc) rc = replace_body(reply, body, err);
    tl_scratch_release(&space);
    return rc == TL_FAILED_PRECONDITION
               ? tl_wrap(err, TL_DATA_LOSS, "Its Content-Encoding is %s", name)
               : rc;
}

/* Reads digits that are followed by `end`, and steps over both. */
static bool take_number(const char **text, char end, int64_t *out)
{
    const size_t digits = strspn(*text, "0123456789");
    if (!digits || digits > 18 || (*text)[digits] != end) return false;
    *out = strtoll(*text, NULL, 10);
    *text += digits + 1;
    return true;
}

bool tl_parse_content_range(const char *text, int64_t *offset, int64_t *size, int64_t *total)
{
    int64_t first, last, all = -1;
    if (!text || strncasecmp(text, "bytes ", 6) != 0) return false;
    text += 6;
    if (!take_number(&text, '-', &first) || !take_number(&text, '/', &last) || last < first ||
        !(tl_streq(text, "*") || (take_number(&text, 0, &all) && last < all)))
        return false;
    *offset = first;
    *size = last - first + 1;
    *total = all;
    return true;
}

int64_t tl_parse_rate_limit(const char *text)
{
    int64_t longest = 0;
    while (text && *text) {
        int64_t remaining = -1, seconds = 0;
        const char *end = text + strcspn(text, ",");
        while ((text += strcspn(text, ";,")) < end) {
            text += 1 + strspn(text + 1, " ");
            if (tl_starts_with(text, "r=")) remaining = strtoll(text + 2, NULL, 10);
            if (tl_starts_with(text, "t=")) seconds = strtoll(text + 2, NULL, 10);
        }
        if (!remaining) longest = tl_max(longest, seconds);
        text = end + (*end == ',');
    }
    return longest;
}

/* Each part says how long it is, so the boundary need not be searched for. */
bool tl_next_byte_range(tl_bytes *rest, int64_t *offset, tl_bytes *part, int64_t *total)
{
    static const char name[] = "content-range:";
    int64_t size = -1;
    for (const char *end; rest->size && (end = memchr(rest->data, '\n', (size_t)rest->size));) {
        char line[128];
        const int64_t length = end - rest->data;
        snprintf(line, sizeof line, "%.*s", (int)tl_min(length, sizeof line), rest->data);
        line[strcspn(line, "\r")] = 0;
        *rest = (tl_bytes){end + 1, rest->size - length - 1};
        if (!*line && size >= 0) {
            if (size > rest->size) return false;
            *part = (tl_bytes){rest->data, size};
            *rest = (tl_bytes){rest->data + size, rest->size - size};
            return true;
        }
        if (strncasecmp(line, name, sizeof name - 1) != 0) continue;
        const char *value = line + sizeof name - 1;
        if (!tl_parse_content_range(value + strspn(value, " "), offset, &size, total)) return false;
    }
    return false;
}

/* Keeps the first line, without what a terminal would act on. */
static void copy_printable(char *to, size_t capacity, const char *text)
{
    if (!text) return;
    snprintf(to, capacity, "%.*s", (int)strcspn(text, "\r\n"), text);
    for (; *to; to++)
        if ((unsigned char)*to < ' ' || *to == 0x7f) *to = ' ';
}

/* Only the code and the message are used: other members repeat the request, credentials and all. */
tl_complaint tl_reply_complaint(const tl_reply *reply)
{
    tl_arena arena = {0};
    const tl_json *body = NULL, *error;
    const char *code = tl_reply_header(reply, "x-error-code"),
               *message = tl_reply_header(reply, "x-error-message");
    if (!tl_xml_parse(&arena, (tl_bytes){reply->data, reply->size}, &body, NULL)) {
        error = tl_json_get(body, "Error");
        if (!error) error = tl_json_get(tl_json_at(body, 0), "Error");
        code = tl_json_get_str(error, "Code");
        message = tl_json_get_str(error, "Message");
    } else if (!code && reply->size &&
               !tl_json_parse(&arena, reply->data, (size_t)reply->size, &body, NULL)) {
        error = tl_json_get(body, "error");
        code = tl_json_str(error);
        message =
            code ? tl_json_get_str(body, "error_description") : tl_json_get_str(error, "message");
    } else if (!message && reply->size && tl_reply_header(reply, "x-guploader-uploadid")) {
        message = tl_arena_text(&arena, reply->data, (size_t)reply->size); /* GCS downloads. */
    }
    tl_complaint complaint = {"", ""};
    copy_printable(complaint.code, sizeof complaint.code,
                   code ? code : tl_reply_header(reply, "x-ms-error-code"));
    copy_printable(complaint.message, sizeof complaint.message, message);
    tl_arena_free(&arena);
    return complaint;
}

bool tl_reply_is_checksum_mismatch(const tl_reply *reply)
{
    if (reply->status != 400) return false;
    const tl_complaint c = tl_reply_complaint(reply);
    return tl_name_index(TL_NAMES("BadDigest", "XAmzContentChecksumMismatch", "Md5Mismatch"),
                         c.code) >= 0 ||
           strstr(c.message, "doesn't match"); /* GCS and Azurite have no code for it. */
}

static tl_code code_of_status(int status)
{
    switch (status) {
    case 400:
    case 411: return TL_INVALID_ARGUMENT;
    case 401:
    case 403:
    case 407: return TL_PERMISSION_DENIED;
    case 404:
    case 410: return TL_NOT_FOUND;
    case 412:
    case 413: return TL_FAILED_PRECONDITION;
    case 416: return TL_OUT_OF_RANGE;
    case 405:
    case 501: return TL_UNIMPLEMENTED;
    case 200: /* The failure came after the reply had begun. */
    case 408:
    case 429: return TL_UNAVAILABLE;
    default: return status >= 500 ? TL_UNAVAILABLE : TL_UNKNOWN;
    }
}

tl_code tl_request_fail(const tl_request *request, tl_error *err)
{
    const tl_complaint c = tl_reply_complaint(&request->reply);
    const int status = request->reply.status;
    const tl_code code =
        tl_fail(err, code_of_status(status), "HTTP %d from %.*s%s%s%s%s", status,
                (int)tl_min((int64_t)strcspn(request->url, "?"), 300), request->url,
                *c.code ? ": " : "", c.code, *c.message ? ": " : "", c.message);
    /* Some servers answer a stranger with 400, and some hide what is private behind 404. */
    const bool refused = status >= 400 && status <= 404;
    return refused && request->withheld ? tl_wrap(err, code, "%s", request->withheld) : code;
}

tl_code tl_request_unreadable(const tl_request *request, tl_error *err)
{
    return tl_fail(err, TL_UNAVAILABLE, "The reply from %.*s is not what this service sends",
                   (int)tl_origin_length(request->url), request->url);
}

tl_code tl_request_json(tl_request *request, const tl_json **out, tl_error *err)
{
    tl_reply *reply = &request->reply;
    if (!tl_succeeded(request)) return tl_request_fail(request, err);
    TL_TRY(tl_reply_decode(reply, err));
    if (reply->size && !tl_json_parse(&request->arena, reply->data, (size_t)reply->size, out, NULL))
        return TL_OK;
    return tl_arena_check(&request->arena, tl_request_unreadable(request, err), err);
}

tl_code tl_request_xml(tl_request *request, const char *root, const tl_json **out, tl_error *err)
{
    tl_reply *reply = &request->reply;
    if (!tl_succeeded(request)) return tl_request_fail(request, err);
    TL_TRY(tl_reply_decode(reply, err));
    tl_xml_parse(&request->arena, (tl_bytes){reply->data, reply->size}, out, NULL);
    if (tl_json_get(*out, "Error")) return tl_request_fail(request, err);
    *out = tl_json_get(*out, root);
    return *out ? TL_OK : tl_arena_check(&request->arena, tl_request_unreadable(request, err), err);
}
