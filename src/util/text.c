/* Text helpers. */
#include "util/text.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "platform/checked.h"
#include "platform/thread.h"

static bool reserve(tl_builder *builder, size_t more)
{
    if (builder->failed) return false;
    if (more < builder->capacity - builder->length) return true;
    size_t capacity = builder->length + more + builder->length / 2 + 64;
    char *data = realloc(builder->data, capacity);
    if (!data) {
        builder->failed = true;
        return false;
    }
    builder->data = data;
    builder->capacity = capacity;
    return true;
}

void tl_builder_add(tl_builder *builder, const void *data, size_t length)
{
    if (!reserve(builder, length)) return;
    if (length) memcpy(builder->data + builder->length, data, length);
    builder->length += length;
    builder->data[builder->length] = '\0';
}

void tl_builder_put(tl_builder *builder, const char *text)
{
    tl_builder_add(builder, text, strlen(text));
}

void tl_builder_printf(tl_builder *builder, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = (size_t)tl_max(vsnprintf(NULL, 0, format, args), 0);
    va_end(args);
    if (!reserve(builder, length)) return;
    va_start(args, format);
    vsnprintf(builder->data + builder->length, length + 1, format, args);
    va_end(args);
    builder->length += length;
}

tl_code tl_builder_finish(tl_builder *builder, char **out, tl_error *err)
{
    tl_builder_add(builder, "", 0);
    *out = builder->failed ? NULL : builder->data;
    if (!*out) free(builder->data);
    *builder = (tl_builder){0};
    return *out ? TL_OK : tl_no_memory(err);
}

const char *tl_builder_keep(tl_builder *builder, tl_arena *arena)
{
    char *text;
    if (!tl_builder_finish(builder, &text, NULL) && !tl_arena_adopt(arena, text, free, NULL))
        return text;
    arena->failed = true;
    return "";
}

int tl_compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool tl_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && memcmp(text + length - tail, suffix, tail) == 0;
}

size_t tl_utf8_length(const char *text, size_t available)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *p = (const unsigned char *)text;
    if (p[0] < 0x80) return 1;
    size_t length = p[0] >= 0xf0 ? 4 : p[0] >= 0xe0 ? 3 : 2;
    if (p[0] < 0xc0 || p[0] > 0xf4 || length > available) return 0;
    uint32_t point = p[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((p[i] & 0xc0) != 0x80) return 0;
        point = point << 6 | (p[i] & 0x3fu);
    }
    bool surrogate = point >= 0xd800 && point < 0xe000;
    return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

size_t tl_utf8_put(char *to, uint32_t point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    const size_t tail = (size_t)(point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    for (size_t i = tail; i > 0; i--, point >>= 6) to[i] = (char)(0x80 | (point & 0x3f));
    to[0] = (char)(leads[tail] | point);
    return tail + 1;
}

int tl_hex_digit(char c)
{
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 32) >= 'a' && (c | 32) <= 'f' ? (c | 32) - 'a' + 10 : -1;
}

enum { LONGEST_NAME = 63 };

static size_t edit_distance(const char *a, const char *b)
{
    int64_t row[LONGEST_NAME + 1];
    size_t width = strlen(b);
    for (size_t j = 0; j <= width; j++) row[j] = (int64_t)j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            int64_t replaced = diagonal + ((*a | 32) != (b[j - 1] | 32));
            diagonal = row[j];
            row[j] = tl_min(replaced, tl_min(row[j], row[j - 1]) + 1);
        }
    }
    return (size_t)row[width];
}

void tl_guess_offer(tl_guess *guess, const char *name)
{
    size_t length = strlen(guess->typed);
    if (length > LONGEST_NAME || strlen(name) > LONGEST_NAME) return;
    size_t distance = edit_distance(guess->typed, name);
    bool close = distance <= (length + 2) / 3 || (length > 3 && strstr(name, guess->typed));
    if (!close || (guess->best && distance >= guess->distance)) return;
    guess->best = name;
    guess->distance = distance;
}

tl_hint tl_guess_hint(const tl_guess *guess)
{
    tl_hint hint = {""};
    if (guess->best) snprintf(hint.text, sizeof hint.text, ". Did you mean \"%s\"?", guess->best);
    return hint;
}

tl_shape_text tl_show_shape(int rank, const int64_t *values)
{
    tl_shape_text out = {"{"};
    size_t at = 1;
    int d = 0;
    for (; d < rank && at < sizeof out.text - 32; d++)
        at += (size_t)snprintf(out.text + at, 24, "%s%" PRId64, d ? ", " : "", values[d]);
    snprintf(out.text + at, 8, d < rank ? ", ...}" : "}");
    return out;
}

static locale_t c_locale;

static void create_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static locale_t enter_c_locale(void)
{
    static tl_os_once once = TL_OS_ONCE_INIT;
    tl_os_call_once(&once, create_c_locale);
    return uselocale(c_locale);
}

double tl_parse_double(const char *text, char **end)
{
    locale_t previous = enter_c_locale();
    double value = strtod(text, end);
    uselocale(previous);
    return value;
}

void tl_format_double(double value, char text[static 32])
{
    locale_t previous = enter_c_locale();
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, 32, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    uselocale(previous);
}

void tl_format_rounded(double value, char text[static 32])
{
    locale_t previous = enter_c_locale();
    snprintf(text, 32, "%g", value);
    uselocale(previous);
}

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

bool tl_base64_decode(const char *text, void *data, size_t size)
{
    size_t written = 0;
    uint32_t bits = 0;
    for (int held = 0; *text && *text != '='; text++) {
        const char *digit = strchr(base64_digits, *text);
        if (!digit) return false;
        bits = bits << 6 | (uint32_t)(digit - base64_digits);
        held += 6;
        if (held < 8) continue;
        held -= 8;
        if (written == size) return false;
        ((unsigned char *)data)[written++] = (unsigned char)(bits >> held);
    }
    return written == size && text[strspn(text, "=")] == '\0';
}

void tl_base64_encode(tl_builder *builder, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    for (size_t at = 0; at < size; at += 3) {
        uint32_t bits = 0;
        char group[4] = {'=', '=', '=', '='};
        for (size_t i = 0; i < 3; i++) bits = bits << 8 | (at + i < size ? bytes[at + i] : 0u);
        for (size_t i = 0; i < 4 && at + i <= size; i++)
            group[i] = base64_digits[bits >> (18 - 6 * i) & 63];
        tl_builder_add(builder, group, sizeof group);
    }
}

const char *tl_show_time(tl_arena *arena, uint64_t time)
{
    const uint64_t second = 1000000000;
    char whole[32];
    struct tm parts;
    strftime(whole, sizeof whole, "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&(time_t){(time_t)(time / second)}, &parts));
    uint64_t fraction = time % second;
    int digits = 9;
    if (!fraction) return tl_arena_printf(arena, "%sZ", whole);
    for (; fraction % 10 == 0; fraction /= 10) digits--;
    return tl_arena_printf(arena, "%s.%0*" PRIu64 "Z", whole, digits, fraction);
}
