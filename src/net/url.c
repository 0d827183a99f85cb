/* The text that requests are made of: URLs, headers, dates and settings. */
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "net/http.h"
#include "net/libraries.h"

void tl_headers_add(tl_headers *headers, const char *name, const char *value)
{
    if (value && headers->count++ < TL_MAX_HEADERS)
        headers->items[headers->count - 1] = (struct tl_header){name, value};
}

const char *tl_headers_get(const tl_headers *headers, const char *name)
{
    for (int i = 0; i < tl_min(headers->count, TL_MAX_HEADERS); i++)
        if (strcasecmp(headers->items[i].name, name) == 0) return headers->items[i].value;
    return NULL;
}

static bool is_among(char c, const char *others)
{
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || (c >= '0' && c <= '9') || strchr(others, c);
}

bool tl_is_name(const char *text, const char *others)
{
    for (const char *at = text; *at; at++)
        if (!is_among(*at, others)) return false;
    return *text;
}

const char *tl_join(tl_arena *arena, const char *const *texts)
{
    size_t size = 1;
    for (const char *const *text = texts; *text; text++) size += strlen(*text);
    char *joined = tl_arena_array(arena, size, 1), *end = joined;
    if (!joined) return "";
    while (*texts) end = stpcpy(end, *texts++);
    return joined;
}

const char *tl_escape(tl_arena *arena, const char *text, const char *plain)
{
    char *escaped = tl_arena_array(arena, 3 * strlen(text) + 1, 1), *to = escaped;
    if (!escaped) return "";
    for (; *text; text++) {
        const bool is_plain = is_among(*text, "-._~") || strchr(plain, *text);
        *to++ = (char)(is_plain ? *text : '%');
        for (int shift = 4; shift >= 0 && !is_plain; shift -= 4)
            *to++ = "0123456789ABCDEF"[(unsigned char)*text >> shift & 15];
    }
    *to = 0;
    return escaped;
}

const char *tl_unescape(tl_arena *arena, const char *text, size_t length, bool plus_is_space)
{
    tl_builder out = {0};
    for (size_t i = 0; i < length; i++) {
        char c = (char)(plus_is_space && text[i] == '+' ? ' ' : text[i]);
        const int high = c == '%' && length - i > 2 ? tl_hex_digit(text[i + 1]) : -1;
        const int low = high < 0 ? -1 : tl_hex_digit(text[i + 2]);
        if (low >= 0 && high + low) { /* A zero byte stays escaped, or it would end the text. */
            c = (char)(high * 16 + low);
            i += 2;
        }
        tl_builder_add(&out, &c, 1);
    }
    return tl_builder_keep(&out, arena);
}

size_t tl_origin_length(const char *url)
{
    const size_t scheme = strncasecmp(url, "https://", 8) == 0  ? 8
                          : strncasecmp(url, "http://", 7) == 0 ? 7
                                                                : 0;
    const size_t host = scheme ? strcspn(url + scheme, "/?#") : 0;
    return host ? scheme + host : 0;
}

bool tl_same_origin(const char *a, const char *b)
{
    const size_t length = tl_origin_length(a);
    return length && length == tl_origin_length(b) && strncasecmp(a, b, length) == 0;
}

tl_code tl_endpoint_parse(tl_arena *arena, const char *text, const char **out, tl_error *err)
{
    /* The text is not quoted, since it may hold a password. */
    if (!tl_origin_length(text) || !tl_is_name(text, "-._~:/[]%"))
        return tl_invalid(err, "An endpoint must be an http:// or https:// URL with no user name, "
                               "query or fragment");
    size_t length = strlen(text);
    while (text[length - 1] == '/') length--;
    *out = tl_arena_text(arena, text, length);
    return TL_OK;
}

const char *tl_environment(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value) return value;
    }
    return NULL;
}

double tl_parse_http_date(const char *text)
{
    return text && !tl_libraries_load(NULL) ? (double)tl_max(tl_curl.getdate(text, NULL), 0) : 0;
}

double tl_parse_iso_date(const char *text)
{
    struct tm date = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &date) : NULL;
    if (!rest) return 0;
    rest += strspn(rest, ".0123456789");
    if (!strptime(rest, "%z", &zone)) zone.tm_gmtoff = 0;
    return (double)(timegm(&date) - zone.tm_gmtoff);
}
