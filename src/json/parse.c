/* Parses JSON text. docs/internals/architecture.md says why no library does this for us. */
#include "json/json.h"

#include "platform/checked.h"
#include "util/limits.h"

typedef struct parser {
    tl_arena *arena;
    const char *start, *at, *end;
    tl_error *err;
} parser;

static tl_code fail(const parser *p, const char *problem)
{
    size_t line = 1, column = 1;
    for (const char *c = p->start; c < p->at; c++) {
        column = *c == '\n' ? 1 : column + 1;
        line += *c == '\n';
    }
    return tl_invalid(p->err, "Invalid JSON at line %zu, column %zu: %s%s", line, column, problem,
                      p->at == p->end ? ", but the text ends" : "");
}

static char peek(const parser *p)
{
    return (char)(p->at < p->end ? *p->at : '\0');
}

static inline bool take(parser *p, const char *word)
{
    if (peek(p) != *word) return false;
    size_t length = strlen(word);
    if ((size_t)(p->end - p->at) < length || memcmp(p->at, word, length) != 0) return false;
    p->at += length;
    return true;
}

static void skip_space(parser *p)
{
    for (char c; (c = peek(p)) == ' ' || c == '\n' || c == '\r' || c == '\t';) p->at++;
}

static bool take_digits(parser *p)
{
    const char *first = p->at;
    while (peek(p) >= '0' && peek(p) <= '9') p->at++;
    return p->at > first;
}

static tl_code parse_number(parser *p, const tl_json **out)
{
    const char *first = p->at;
    if (!take(p, "NaN") && !take(p, "Infinity") && !take(p, "-Infinity")) {
        take(p, "-");
        if (!take(p, "0") && !take_digits(p)) return fail(p, "expected a value");
        if (take(p, ".") && !take_digits(p)) return fail(p, "expected a digit");
        if (take(p, "e") || take(p, "E")) {
            if (!take(p, "+")) take(p, "-");
            if (!take_digits(p)) return fail(p, "expected a digit");
        }
    }
    *out = tl_json_scalar(p->arena, TL_JSON_NUMBER, first, (size_t)(p->at - first));
    return *out ? TL_OK : tl_no_memory(p->err);
}

static bool take_hex4(parser *p, uint32_t *value)
{
    *value = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        int digit = tl_hex_digit(peek(p));
        if (digit < 0) return false;
        *value = *value << 4 | (uint32_t)digit;
    }
    return true;
}

/* A lone surrogate that stands for no byte of a path takes three bytes, as a character would. */
static tl_code parse_escape(parser *p, char **to, bool *has_surrogates, bool *would_pair)
{
    static const char names[] = "\"\\/bfnrt", values[] = "\"\\/\b\f\n\r\t";
    const char *name = peek(p) ? strchr(names, peek(p)) : NULL;
    if (name) {
        *(*to)++ = values[name - names];
        p->at++;
        return TL_OK;
    }
    uint32_t point, low;
    if (!take(p, "u") || !take_hex4(p, &point)) return fail(p, "invalid escape in a string");
    const char *after = p->at;
    if (point >> 10 == 0x36 && take(p, "\\u") && take_hex4(p, &low) && low >> 10 == 0x37)
        point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
    else
        p->at = after;
    *has_surrogates |= point >= 0xd800 && point <= 0xdfff;
    /* A stray byte is printed as a low surrogate, which would pair with a lone high one. */
    *would_pair |=
        point >> 10 == 0x36 && p->at < p->end && !tl_utf8_length(p->at, (size_t)(p->end - p->at));
    if (point >= 0xdc80 && point <= 0xdcff)
        *(*to)++ = (char)(point & 0xff);
    else
        *to += tl_utf8_put(*to, point);
    return TL_OK;
}

static tl_code parse_string(parser *p, const tl_json **out)
{
    if (!take(p, "\"")) return fail(p, "expected a name in double quotes");
    size_t length = 0, available = (size_t)(p->end - p->at);
    while (length < available && p->at[length] != '"') length += p->at[length] == '\\' ? 2 : 1;
    if (length >= available) return fail(p, "this string never ends");
    tl_json *value = tl_arena_array(p->arena, 1, sizeof *value + length + 1);
    if (!value) return tl_no_memory(p->err);
    char *text = (char *)(value + 1), *to = text;
    const char *const spelling = p->at;
    bool has_surrogates = false, would_pair = false;
    for (const char *close = p->at + length; p->at < close;) {
        if ((unsigned char)*p->at < 0x20) return fail(p, "control character in a string");
        const char c = *p->at++;
        if (c == '\\')
            TL_TRY(parse_escape(p, &to, &has_surrogates, &would_pair));
        else
            *to++ = c;
    }
    p->at++;
    *to = '\0';
    *value = (tl_json){.kind = TL_JSON_STRING, .length = (size_t)(to - text), .text = text};
    *out = has_surrogates && !would_pair && length <= UINT32_MAX
               ? tl_json_spelled(p->arena, value, spelling, (uint32_t)length)
               : value;
    return *out ? TL_OK : tl_no_memory(p->err);
}

static tl_code parse_value(parser *p, int depth, const tl_json **out);

static tl_code parse_container(parser *p, int depth, bool is_object, const tl_json **out)
{
    if (depth >= TL_JSON_MAX_DEPTH) return fail(p, "nested deeper than the limit of 128 levels");
    const char *close = is_object ? "}" : "]";
    tl_json *container = is_object ? tl_json_object(p->arena) : tl_json_array(p->arena);
    *out = container;
    skip_space(p);
    if (take(p, close)) return TL_OK;
    do {
        const tl_json *key = NULL, *value;
        if (is_object) {
            skip_space(p);
            TL_TRY(parse_string(p, &key));
            skip_space(p);
            if (!take(p, ":")) return fail(p, "expected ':'");
        }
        TL_TRY(parse_value(p, depth + 1, &value));
        tl_json_append(p->arena, container, key, value);
        skip_space(p);
    } while (take(p, ","));
    if (take(p, close)) return TL_OK;
    return fail(p, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
}

static tl_code parse_value(parser *p, int depth, const tl_json **out)
{
    skip_space(p);
    char first = peek(p);
    if (first == '"') return parse_string(p, out);
    if (take(p, "{") || take(p, "[")) return parse_container(p, depth, first == '{', out);
    if (take(p, "null"))
        *out = &tl_json_null;
    else if (take(p, "true") || take(p, "false"))
        *out = tl_json_bool(first == 't');
    else
        return parse_number(p, out);
    return TL_OK;
}

/* A value takes some 80 bytes of memory and may take 2 of text, so their number has a limit too. */
static tl_code check_size(const char *text, size_t length, tl_error *err)
{
    enum { BYTES_PER_VALUE = 32 };
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, (int64_t)length, "The JSON's size", err));
    const size_t most = (size_t)tl_limit_value(TL_LIMIT_METADATA_BYTES) / BYTES_PER_VALUE;
    size_t values = 0;
    bool quoted = false;
    for (size_t i = 0; length > most && i < length && values <= most; i++) {
        const char c = text[i];
        if (c == '\\') i++;
        quoted ^= c == '"';
        values += !quoted && (c == ',' || c == '[' || c == '{');
    }
    if (values <= most) return TL_OK;
    return tl_failure(tl_limit_exceeded(TL_LIMIT_METADATA_BYTES, err,
                                        "The JSON, with over %zu values at %d bytes each,", most,
                                        BYTES_PER_VALUE));
}

tl_code tl_json_parse(tl_arena *arena, const char *text, size_t length, const tl_json **out,
                      tl_error *err)
{
    *out = NULL;
    TL_TRY(check_size(text, length, err));
    parser p = {.arena = arena, .start = text, .at = text, .end = text + length, .err = err};
    if (take(&p, "\xff\xfe") || take(&p, "\xfe\xff"))
        return tl_invalid(err, "Invalid JSON: the text is UTF-16; save it as UTF-8");
    take(&p, "\xef\xbb\xbf");
    const tl_json *value = NULL;
    TL_TRY(tl_arena_check(arena, parse_value(&p, 0, &value), err));
    skip_space(&p);
    if (p.at != p.end) return fail(&p, "unexpected text after the value");
    *out = value;
    return TL_OK;
}

tl_code tl_json_parse_strict(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    *out = NULL;
    if (!text) return TL_OK;
    TL_TRY(tl_json_parse(arena, text, strlen(text), out, err));
    return tl_json_reject_duplicates(*out, NULL, err);
}

const tl_json *tl_json_literal(tl_arena *arena, const char *text)
{
    const tl_json *value;
    return tl_json_parse(arena, text, strlen(text), &value, NULL) ? NULL : value;
}
