/* Makes the compressor options in another writer's metadata acceptable to our encoders. */
#include <strings.h>

#include "compress/compress.h"

enum { HIGHEST_LEVEL = 100 };

/* netCDF-C 4.9 stores numbers as text, and GDAL stores its creation options as they were typed. */
static const tl_json *unquoted(tl_arena *arena, const tl_json *value)
{
    static const struct {
        const char *word;
        int number;
    } words[] = {{"none", 0}, {"byte", 1}, {"bit", 2},   {"no", 0},  {"yes", 1},
                 {"off", 0},  {"on", 1},   {"false", 0}, {"true", 1}};
    if (!tl_json_str(value) && !tl_json_is(value, TL_JSON_BOOL)) return value;
    for (size_t i = 0; i < TL_COUNT(words); i++)
        if (strcasecmp(value->text, words[i].word) == 0) return tl_json_int(arena, words[i].number);
    const tl_json *number;
    return !tl_json_parse(arena, value->text, value->length, &number, NULL) &&
                   tl_json_is(number, TL_JSON_NUMBER)
               ? number
               : value;
}

typedef struct trial {
    tl_arena *arena;
    tl_options_check check;
    tl_json *options; /* The one on trial, and the one that decoding needs. */
    const char *key;
} trial;

static bool passes(const trial *t, const tl_json *value)
{
    tl_json_set(t->arena, t->options, t->key, value);
    return t->check.accepts(t->check.arg, t->options);
}

/* NULL leaves the option to its default. */
static const tl_json *nearest_accepted(const trial *t, const tl_json *value)
{
    int64_t number;
    if (passes(t, value)) return value;
    value = unquoted(t->arena, value);
    if (passes(t, value)) return value;
    if (!tl_json_to_int(value, &number)) return NULL;
    if (passes(t, tl_json_bool(number))) return tl_json_bool(number);
    for (number = tl_min(number, HIGHEST_LEVEL); number >= 0; number--)
        if (passes(t, value = tl_json_int(t->arena, number))) return value;
    return NULL;
}

void tl_options_tolerate(tl_arena *arena, tl_json *options, tl_options_check check)
{
    if (!options || check.accepts(check.arg, options)) return;
    const char *needed = check.decoder_option;
    const tl_json *kept = needed ? unquoted(arena, tl_json_get(options, needed)) : NULL;
    if (kept) tl_json_set(arena, options, needed, kept);
    if (kept && check.accepts(check.arg, options)) return;
    for (size_t i = options->length; i-- > 0;) {
        const trial t = {.arena = arena,
                         .check = check,
                         .options = tl_json_object(arena),
                         .key = tl_json_key(options, i)};
        if (tl_streq(t.key, needed)) continue;
        if (kept) tl_json_set(arena, t.options, needed, kept);
        tl_json_set(arena, options, t.key, nearest_accepted(&t, tl_json_at(options, i)));
    }
}

static bool configures(const void *ops, const tl_json *options)
{
    return !tl_pipeline_add(&(tl_pipeline){0}, ops, options, 1, NULL);
}

void tl_compressor_tolerate(tl_arena *arena, const tl_compressor_ops *ops, tl_json *options)
{
    tl_options_tolerate(arena, options,
                        (tl_options_check){.accepts = configures,
                                           .arg = ops,
                                           .decoder_option = ops->decoder_option});
}
