/* Building and comparing text. */
#ifndef TL_UTIL_TEXT_H
#define TL_UTIL_TEXT_H

#include <string.h>

#include "util/arena.h"

/* Growing bytes, always terminated. A zeroed one is empty. A failed append is remembered and
 * reported by tl_builder_finish. */
typedef struct tl_builder {
    char *data;
    size_t length, capacity;
    bool failed;
} tl_builder;

void tl_builder_add(tl_builder *builder, const void *data, size_t length);
void tl_builder_put(tl_builder *builder, const char *text);
void tl_builder_printf(tl_builder *builder, const char *format, ...) TL_PRINTF(2);

/* Hands the text over, to be freed with free(), and empties the builder. */
tl_code tl_builder_finish(tl_builder *builder, char **out, tl_error *err);

/* Moves the text into an arena. On failure it returns "" and marks the arena. */
const char *tl_builder_keep(tl_builder *builder, tl_arena *arena);

static inline bool tl_streq(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static inline bool tl_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool tl_ends_with(const char *text, const char *suffix);

/* For qsort and bsearch over an array of `const char *`. */
int tl_compare_names(const void *a, const void *b);

/* The length of the valid UTF-8 character that starts `text`, or 0. */
size_t tl_utf8_length(const char *text, size_t available);

/* Writes one character as UTF-8, and returns its length, which is at most 4. */
size_t tl_utf8_put(char *to, uint32_t point);

/* The value of a hexadecimal digit, or -1. */
int tl_hex_digit(char c);

/* Finds the name that someone who typed `typed` most likely meant. */
typedef struct tl_guess {
    const char *typed, *best;
    size_t distance;
} tl_guess;

void tl_guess_offer(tl_guess *guess, const char *name);

/* `. Did you mean "best"?`, or "" if nothing offered was close. */
typedef struct tl_hint {
    char text[96];
} tl_hint;
tl_hint tl_guess_hint(const tl_guess *guess);

/* "{1, 2, 3}", for messages. */
typedef struct tl_shape_text {
    char text[256];
} tl_shape_text;
tl_shape_text tl_show_shape(int rank, const int64_t *values);

/* Nanoseconds since 1970, as "2025-01-01T01:23:45.678Z". */
const char *tl_show_time(tl_arena *arena, uint64_t time);

/* strtod and the shortest text that reads back as `value`, both whatever the process's locale. */
double tl_parse_double(const char *text, char **end);
void tl_format_double(double value, char text[static 32]);

/* As "%g" prints it. */
void tl_format_rounded(double value, char text[static 32]);

/* Decodes standard base64. False unless that gives exactly `size` bytes. */
bool tl_base64_decode(const char *text, void *data, size_t size);
void tl_base64_encode(tl_builder *builder, const void *data, size_t size);

#endif
