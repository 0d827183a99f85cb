/* Parses the options of jobs that make arrays. */
#include "ops/target/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "ops/target/format_jobs.h"
#include "spec/spec.h"

#define BLANKS " \t\r\n"

const char *tl_next_piece(tl_arena *arena, const char **rest, const char *separator)
{
    const char *start = *rest + strspn(*rest, BLANKS);
    size_t length = strcspn(start, separator);
    *rest = start[length] ? start + length + 1 : NULL;
    while (length && strchr(BLANKS, start[length - 1])) length--;
    return tl_arena_text(arena, start, length);
}

static tl_code parse_number(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    char *end;
    errno = 0;
    const long long number = strtoll(text, &end, 10);
    if (end == text || *end || errno || !tl_is_finite(number))
        return tl_invalid(err, "Expected a whole number, but received \"%s\"", text);
    *out = tl_json_int(arena, number);
    return TL_OK;
}

typedef tl_code (*value_parser)(tl_arena *, const char *text, const tl_json **out, tl_error *err);

/* "a,b" gives a list, and "x=a,y=b" an object. */
static tl_code parse_list(tl_arena *arena, const char *text, value_parser parse,
                          const tl_json **out, tl_error *err)
{
    const bool labelled = strchr(text, '=');
    tl_json *list = labelled ? tl_json_object(arena) : tl_json_array(arena);
    *out = list;
    for (const char *rest = text; rest;) {
        const char *piece = tl_next_piece(arena, &rest, ","),
                   *label = labelled ? tl_next_piece(arena, &piece, "=") : NULL;
        const tl_json *value;
        if (label && (!piece || !*label))
            return tl_invalid(err, "Give a label to every part of \"%s\", or to none", text);
        if (label && tl_json_get(list, label))
            return tl_invalid(err, "\"%s\" is given twice", label);
        if (tl_json_count(list) == TL_MAX_RANK)
            return tl_invalid(err, "An array has at most %d dimensions", TL_MAX_RANK);
        TL_TRY(parse(arena, piece + strspn(piece, BLANKS), &value, err));
        tl_json_append(arena, list, label ? tl_json_string(arena, label) : NULL, value);
    }
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code check_extent(const tl_json *value, tl_error *err)
{
    int64_t extent;
    return tl_json_to_int(value, &extent) && (extent == -1 || (extent > 0 && extent < TL_INF))
               ? TL_OK
               : tl_json_expected(value, "an extent of at least 1, or -1 for all", err);
}

/* Reads extents such as "64,64", "64" or "z=1,y=64", or the same as JSON. */
static tl_code parse_extents(tl_arena *arena, const tl_json *value, const tl_json **out,
                             tl_error *err)
{
    const char *text = tl_json_str(value);
    if (text) TL_TRY(parse_list(arena, text, parse_number, &value, err));
    *out = text && !strpbrk(text, ",=") ? tl_json_at(value, 0) : value;
    if (value->kind < TL_JSON_ARRAY) return check_extent(value, err);
    for (size_t i = 0; i < value->length; i++) TL_TRY(check_extent(tl_json_at(value, i), err));
    return TL_OK;
}

bool tl_extents_apply(const tl_json *extents, int rank, const tl_dim *dims, int64_t *out)
{
    const bool listed = tl_json_is(extents, TL_JSON_ARRAY) && extents->length == (size_t)rank;
    bool any = listed || tl_json_is(extents, TL_JSON_NUMBER);
    for (int d = 0; d < rank; d++) {
        const tl_json *extent = listed ? tl_json_at(extents, (size_t)d)
                                : tl_json_is(extents, TL_JSON_NUMBER)
                                    ? extents
                                    : tl_json_get(extents, dims[d].label);
        out[d] = 0;
        any |= tl_json_to_int(extent, &out[d]);
    }
    return any;
}

static tl_code parse_term(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    if (!strchr(text, ':')) return parse_number(arena, text, out, err);
    tl_json *slice = tl_json_array(arena);
    *out = slice;
    const char *rest = text;
    for (int i = 0; i < 3; i++) {
        const char *piece = rest ? tl_next_piece(arena, &rest, ":") : "";
        const tl_json *number = &tl_json_null;
        if (*piece) TL_TRY(parse_number(arena, piece, &number, err));
        tl_json_push(arena, slice, number);
    }
    int64_t step = 1;
    tl_json_to_int(tl_json_at(slice, 2), &step);
    return !rest && step ? TL_OK
                         : tl_invalid(err,
                                      "Expected start:stop or start:stop:step, with a step other "
                                      "than 0, but received \"%s\"",
                                      text);
}

tl_code tl_select_parse(tl_arena *arena, const char *text, const tl_json **out, tl_error *err)
{
    return parse_list(arena, text, parse_term, out, err);
}

tl_code tl_size_parse(const tl_json *value, int64_t *out, tl_error *err)
{
    static const char prefixes[] = "KMGT";
    const char *text = value->kind == TL_JSON_NUMBER ? value->text : tl_json_str(value);
    char *end = NULL;
    double size = text ? tl_parse_double(text, &end) : 0;
    const char *unit = end ? end + strspn(end, BLANKS) : "",
               *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) size *= (double)((int64_t)1 << 10 * (prefix - prefixes + 1));
    if (prefix) unit += unit[1] == 'i' ? 2 : 1;
    if ((*unit && strcasecmp(unit, "b") != 0) || !(size >= (double)TL_MIB && size < 0x1p60))
        return tl_json_expected(value, "a size of at least 1M, such as \"512M\" or \"2G\"", err);
    *out = (int64_t)size;
    return TL_OK;
}

const char *tl_list_names(tl_arena *arena, const char *const *names, const char *last)
{
    tl_builder all = {0};
    for (const char *const *name = names; *name; name++)
        tl_builder_printf(&all, "%s%s", name == names ? "" : name[1] ? ", " : last, *name);
    return tl_builder_keep(&all, arena);
}

static tl_code choose(tl_arena *arena, const char *typed, const char *const *names, int *out,
                      tl_error *err)
{
    if ((*out = tl_name_index(names, typed)) >= 0) return TL_OK;
    tl_guess guess = {.typed = typed};
    for (const char *const *name = names; *name; name++) tl_guess_offer(&guess, *name);
    return tl_invalid(err, "\"%s\" is not one of %s%s", typed, tl_list_names(arena, names, ", "),
                      tl_guess_hint(&guess).text);
}

const tl_format *tl_written_format(size_t index)
{
    const tl_formats tables[] = {tl_folder_formats, tl_file_formats};
    for (size_t i = 0; i < TL_COUNT(tables); i++)
        for (tl_formats format = tables[i]; *format; format++)
            if ((*format)->short_name && !index--) return *format;
    return NULL;
}

/* A driver's name will do too, unless it is the start of several formats' names: whoever types it
 * may mean any version. */
static tl_code parse_format(tl_arena *arena, const char *text, const char **driver, tl_error *err)
{
    const char *names[TL_MOST_CHOICES + 1] = {0}, *meant = text;
    const tl_format *format;
    int index, versions = 0;
    for (size_t i = 0; i < TL_MOST_CHOICES && (format = tl_written_format(i)); i++) {
        names[i] = format->short_name;
        versions += tl_starts_with(names[i], text);
        if (tl_streq(format->name, text)) meant = names[i];
    }
    TL_TRY(choose(arena, versions > 1 ? text : meant, names, &index, err));
    *driver = tl_written_format((size_t)index)->name;
    return TL_OK;
}

/* Lists the codecs of all formats, each once. `*has_levels` is set if `typed` has levels in any. */
static void list_codecs(const char *typed, const char **names, bool *has_levels)
{
    const char *const others[] = {"none", "raw", "keep"};
    size_t count = 0;
    for (const tl_format_jobs *const *jobs = tl_all_format_jobs; *jobs; jobs++)
        for (const tl_codec_name *row = (*jobs)->codec_names; row->name; row++) {
            *has_levels |= row->level && tl_streq(row->name, typed);
            if (count < TL_MOST_CHOICES - TL_COUNT(others) && tl_name_index(names, row->name) < 0)
                names[count++] = row->name;
        }
    memcpy(names + count, others, sizeof others);
}

static tl_code parse_codec(tl_arena *arena, const tl_json *value, tl_wanted *out, tl_error *err)
{
    const char *rest = tl_json_str(value);
    if (rest && *rest == '{') TL_TRY(tl_json_parse_strict(arena, rest, &value, err));
    if (tl_json_is(value, TL_JSON_OBJECT)) {
        out->codec = value;
        return TL_OK;
    }
    if (!rest) return tl_json_expected(value, "the name of a codec, or a codec spec", err);
    int index;
    tl_compression *c = &out->compression;
    const char *names[TL_MOST_CHOICES + 1] = {0}, *typed = tl_next_piece(arena, &rest, ":");
    bool has_levels = false;
    list_codecs(typed, names, &has_levels);
    TL_TRY(choose(arena, typed, names, &index, err));
    c->name = tl_streq(names[index], "raw") ? "none" : names[index];
    c->checksum = tl_streq(c->name, "zstd");
    if (rest && tl_streq(c->name, "blosc") && isalpha((unsigned char)*rest))
        c->inner = tl_next_piece(arena, &rest, ":");
    if (rest && !has_levels) return tl_invalid(err, "\"%s\" has no levels", c->name);
    return rest ? parse_number(arena, rest, &c->level, err) : TL_OK;
}

static tl_code parse_option(tl_arena *arena, const char *key, const tl_json *value, tl_wanted *out,
                            tl_error *err)
{
    const char *text = tl_json_str(value);
    if (tl_streq(key, "shards") && tl_streq(text, "none")) {
        out->unsharded = true;
        return TL_OK;
    }
    if (tl_streq(key, "shards")) return parse_extents(arena, value, &out->shards, err);
    if (tl_streq(key, "chunks")) return parse_extents(arena, value, &out->chunks, err);
    if (tl_streq(key, "codec")) return parse_codec(arena, value, out, err);
    if (tl_streq(key, "dtype")) return tl_dtype_from_json(value, &out->dtype, err);
    if (tl_streq(key, "memory")) return tl_size_parse(value, &out->memory, err);
    if (tl_streq(key, "overwrite") || tl_streq(key, "lossy")) {
        *(tl_streq(key, "lossy") ? &out->lossy : &out->overwrite) = tl_json_is_true(value);
        return value->kind == TL_JSON_BOOL ? TL_OK : tl_json_expected(value, "boolean", err);
    }
    if (tl_name_index(TL_NAMES("format", "select", "temporary", "message"), key) < 0) return TL_OK;
    if (!text) return tl_json_expected(value, "string", err);
    if (tl_streq(key, "format")) return parse_format(arena, text, &out->driver, err);
    if (tl_streq(key, "select")) return tl_select_parse(arena, out->select = text, &value, err);
    *(tl_streq(key, "message") ? &out->message : &out->temporary) = text;
    return TL_OK;
}

tl_code tl_wanted_parse(tl_arena *arena, const tl_json *options, tl_wanted *out, tl_error *err)
{
    *out = (tl_wanted){0};
    for (size_t i = 0; i < tl_json_count(options); i++) {
        const char *key = tl_json_key(options, i);
        const tl_json *value = tl_json_at(options, i);
        const tl_code rc = tl_json_given(value) ? parse_option(arena, key, value, out, err) : TL_OK;
        if (rc) return tl_arena_check(arena, tl_wrap(err, rc, "In the option \"%s\"", key), err);
    }
    return tl_arena_check(arena, TL_OK, err);
}
