/* Writes text so that a terminal shows it rather than obeys it. */
#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <unistd.h>
#include <wchar.h>

#include "cli.h"

/* The length of the valid UTF-8 character at `at`, or 0. */
static int decode(const unsigned char *at, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = *at;
    if (*at < 0x80) return 1;
    const int length = (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0) + 1;
    if (length == 1 || *at > 0xf4) return 0;
    *point &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if (at[i] >> 6 != 2) return 0;
        *point = *point << 6 | (at[i] & 0x3fU);
    }
    return *point < least[length] || *point > 0x10ffff || *point >> 11 == 0x1b ? 0 : length;
}

/* Controls, and characters that are invisible, break lines or change the direction of writing. */
static bool is_unsafe(uint32_t point)
{
    static const uint32_t ranges[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0xad, 0xad},
                                         {0x61c, 0x61c},   {0x180e, 0x180e}, {0x200b, 0x200b},
                                         {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2060, 0x206f},
                                         {0xfeff, 0xfeff}, {0xfff9, 0xffff}, {0xe0000, 0xe007f}};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges && point >= ranges[i][0]; i++)
        if (point <= ranges[i][1]) return true;
    return false;
}

/* Loading a locale takes longer than most commands do, so it waits until it is needed. */
static int columns_of(uint32_t point)
{
    static locale_t unicode;
    if (point < 0x300) return 1;
    if (!unicode) unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    const locale_t previous = uselocale(unicode);
    const int columns = wcwidth((wchar_t)point);
    uselocale(previous);
    return columns < 0 ? 1 : columns;
}

/* In JSON, a byte that is no UTF-8 is spelled as Python's os.fsdecode does. */
static int spell(uint32_t point, bool is_valid, escaping how, char text[static 16])
{
    if (!is_valid) return snprintf(text, 16, how == AS_JSON ? "\\udc%02x" : "\\x%02x", point);
    if (point < 0x10000) return snprintf(text, 16, "\\u%04x", point);
    return snprintf(text, 16, "\\u%04x\\u%04x", (0xd7c0 + (point >> 10)) & 0xffff,
                    0xdc00 + (point & 0x3ff));
}

int put_escaped(FILE *stream, const char *text, escaping how)
{
    size_t columns = 0;
    const unsigned char *at = (const unsigned char *)text, *plain = at;
    for (;;) {
        uint32_t point;
        const int length = decode(at, &point);
        if (length && (!is_unsafe(point) || (how != AS_NAME && (*at == '\n' || *at == '\t')))) {
            columns += how == AS_NAME ? (size_t)columns_of(point) : 0;
            at += length;
            continue;
        }
        if (stream) fwrite(plain, 1, (size_t)(at - plain), stream);
        if (!*at) return (int)columns;
        char escape[16];
        columns += (size_t)spell(length ? point : *at, length, how, escape);
        if (stream) fputs(escape, stream);
        plain = at += length ? length : 1;
    }
}

int say(FILE *stream, const char *format, ...)
{
    va_list arguments;
    char *text;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        fputs("tensorlith: Out of memory\n", stderr);
        _exit(EXHAUSTED);
    }
    const char *const end = strchr(format, '\0'), *breaks = end;
    while (breaks > format && breaks[-1] == '\n') breaks--;
    text[length - (end - breaks)] = '\0';
    const int columns = put_escaped(stream, text, AS_NAME);
    if (stream) fputs(breaks, stream);
    free(text);
    return columns;
}

void put_quoted(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fprintf(stream, *at < 0x20 ? "\\u%04x" : *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    fputc('"', stream);
}

phrase size_phrase(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++) bytes /= 1024;
    phrase p;
    snprintf(p.text, sizeof p.text, "%.*g %s", bytes < 999.5 ? 3 : 4, bytes,
             !unit && bytes == 1 ? "byte" : units[unit]);
    return p;
}

phrase count_phrase(double count, const char *noun)
{
    phrase p;
    snprintf(p.text, sizeof p.text, "%.0f %s%s", count, noun, count == 1 ? "" : "s");
    return p;
}

phrase list_phrase(const tl_report *list, const char *separator)
{
    phrase p = {""};
    for (size_t i = 0, at = 0; i < tl_report_count(list); i++) {
        const char *text = tl_report_text(tl_report_at(list, i));
        at += (size_t)snprintf(p.text + at, sizeof p.text - at, "%s%s", i ? separator : "",
                               text && *text ? text : "-");
        if (at < sizeof p.text) continue;
        memcpy(p.text + sizeof p.text - 4, "...", 4);
        break;
    }
    return p;
}

phrase shape_phrase(const tl_report *shape)
{
    return tl_report_count(shape) ? list_phrase(shape, " x ") : (phrase){"scalar"};
}

const char *text_in(const tl_report *report, const char *name)
{
    const char *text = tl_report_text(tl_report_get(report, name));
    return text ? text : "";
}

double number_in(const tl_report *report, const char *name)
{
    return strtod(text_in(report, name), NULL);
}

bool is_true_in(const tl_report *report, const char *name)
{
    return strcmp(text_in(report, name), "true") == 0;
}

int output_failure(void)
{
    static int first;
    if ((fflush(stdout) || ferror(stdout)) && !first) first = errno ? errno : EIO;
    return first;
}

bool is_attended(const call *c)
{
    return !c->quiet && isatty(STDERR_FILENO);
}

int put_value(FILE *stream, const tl_report *value, int most_columns)
{
    const size_t count = tl_report_count(value);
    const char *text = value ? tl_report_text(value) : "null";
    if (text) {
        size_t length = strnlen(text, most_columns > 24 ? (size_t)most_columns : 24);
        while ((text[length] & 0xc0) == 0x80 && length) length--;
        return say(stream, "%.*s%s", (int)length, text, text[length] ? "..." : "");
    }
    const bool is_object = tl_report_name(value, 0);
    int columns = say(stream, is_object ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i) columns += say(stream, ", ");
        if (columns >= most_columns) {
            columns += say(stream, "...");
            break;
        }
        if (is_object) columns += say(stream, "%.64s: ", tl_report_name(value, i));
        columns += put_value(stream, tl_report_at(value, i), most_columns - columns);
    }
    return columns + say(stream, is_object ? "}" : "]");
}
