/* Turns a Kerchunk document into sorted references, expanding its templates and generators. */
#include "stores/kerchunk/index.h"

#include <stdlib.h>

#include "stores/kerchunk/template.h"
#include "tensorlith/index.h"

#define BASE64_MARK "base64:"

typedef struct reader {
    tl_arena *arena;
    tl_kerchunk_index *index;
    tl_builder entries;
    tl_template_scope scope;
    tl_json_index stamps;
    /* The last address that was met, as it is written. Runs of references share one. */
    const char *last_address;
    tl_kerchunk_file *last_file;
} reader;

static tl_code add_entry(reader *r, const char *key, tl_kerchunk_entry entry, tl_error *err)
{
    entry.key = tl_arena_copy(r->arena, key);
    entry.position = r->entries.length / sizeof entry;
    tl_builder_add(&r->entries, &entry, sizeof entry);
    if (r->entries.failed) return tl_no_memory(err);
    return tl_arena_check(r->arena, entry.position % 4096 ? TL_OK : tl_work_check(err), err);
}

static tl_code file_at(reader *r, const char *address, tl_kerchunk_file **out, tl_error *err)
{
    const tl_json name = {.kind = TL_JSON_STRING, .length = strlen(address), .text = address};
    if (!name.length || name.length >= TL_MAX_KEY)
        return tl_undecodable(err, "Its address is empty or too long");
    tl_entry *entry = tl_table_insert(&r->index->files, address, name.length);
    if (!entry) return tl_no_memory(err);
    if ((*out = entry->value)) return TL_OK;
    if (!(*out = entry->value = tl_arena_zeroed(r->arena, sizeof **out))) return tl_no_memory(err);
    const tl_json *stamp = tl_json_lookup(&r->stamps, &name);
    (*out)->address = entry->key;
    (*out)->stamp = stamp ? tl_json_copy(r->arena, stamp, false) : NULL;
    return TL_OK;
}

/* As in fsspec, braces are ordinary characters in a document that has no templates. */
static tl_code take_address(reader *r, const char *address, tl_error *err)
{
    if (tl_streq(address, r->last_address)) return TL_OK;
    tl_arena scratch = {0};
    r->last_address = address;
    tl_code rc = tl_json_count(r->scope.templates.of) && strstr(address, "{{")
                     ? tl_template_render(&r->scope, &scratch, address, &address, err)
                     : TL_OK;
    if (!rc) rc = file_at(r, address, &r->last_file, err);
    return tl_arena_finish(&scratch, rc, err);
}

static tl_code decode_base64(reader *r, const char *text, tl_kerchunk_entry *out, tl_error *err)
{
    const size_t size = strcspn(text, "=") * 3 / 4;
    char *data = tl_arena_array(r->arena, size + 1, 1);
    if (!data) return tl_no_memory(err);
    *out = (tl_kerchunk_entry){.data = data, .size = (int64_t)size};
    return tl_base64_decode(text, data, size) ? TL_OK : tl_undecodable(err, "It is no base64");
}

static tl_code add_reference(reader *r, const char *key, const tl_json *value, tl_error *err)
{
    tl_kerchunk_entry entry = {.size = TL_WHOLE_FILE};
    const char *address = tl_json_str(tl_json_at(value, 0));
    if (value->kind == TL_JSON_OBJECT) {
        entry.data = tl_json_spell(r->arena, value);
        entry.size = (int64_t)strlen(entry.data);
    } else if (value->kind == TL_JSON_STRING && tl_starts_with(value->text, BASE64_MARK)) {
        TL_TRY(decode_base64(r, value->text + strlen(BASE64_MARK), &entry, err));
    } else if (value->kind == TL_JSON_STRING) {
        entry.data = tl_arena_text(r->arena, value->text, value->length);
        entry.size = (int64_t)value->length;
    } else if (address && (value->length == 1 || value->length == 3)) {
        TL_TRY(take_address(r, address, err));
        entry.file = r->last_file;
    } else {
        return tl_json_expected(value, "data, [address] or [address, offset, size]", err);
    }
    if (entry.file && value->length == 3) {
        TL_TRY(tl_json_need_int(tl_json_at(value, 1), 0, TL_INF, &entry.offset, err));
        TL_TRY(tl_json_need_int(tl_json_at(value, 2), 0, TL_INF, &entry.size, err));
    }
    return add_entry(r, key, entry, err);
}

static tl_code add_references(reader *r, const tl_json *references, tl_error *err)
{
    if (!tl_json_is(references, TL_JSON_OBJECT)) return tl_json_expected(references, "object", err);
    for (size_t i = 0; i < references->length; i++) {
        const tl_json *key = references->items[i].key;
        const tl_code rc = tl_json_str(key)
                               ? add_reference(r, key->text, tl_json_at(references, i), err)
                               : tl_undecodable(err, "Its key has a zero");
        if (rc) return tl_wrap(err, rc, "In the reference %s", tl_json_show(key).text);
    }
    return TL_OK;
}

/* The values of one of a generator's variables: a list, or else a range. */
typedef struct dimension {
    const tl_json *list;
    int64_t start, step, count;
} dimension;

static tl_code read_dimension(const tl_json *json, dimension *out, tl_error *err)
{
    *out = (dimension){.list = json, .step = 1, .count = (int64_t)tl_json_count(json)};
    if (json->kind == TL_JSON_ARRAY) return TL_OK;
    const int64_t most = TL_INF / 2;
    int64_t stop = 0;
    TL_TRY(tl_json_require(json, TL_NAMES("stop"), err));
    TL_TRY(tl_json_member_int(json, "start", -most, most, &out->start, err));
    TL_TRY(tl_json_member_int(json, "stop", -most, most, &stop, err));
    TL_TRY(tl_json_member_int(json, "step", -most, most, &out->step, err));
    if (!out->step) return tl_undecodable(err, "A step is 0");
    out->list = NULL;
    out->count = tl_max(tl_ceil_div(stop - out->start, out->step), 0);
    return TL_OK;
}

static tl_code render_member(reader *r, tl_arena *scratch, const tl_json *generator,
                             const char *name, const char **out, tl_error *err)
{
    const tl_json *value = tl_json_get(generator, name);
    if (!tl_json_str(value) && !tl_json_is(value, TL_JSON_NUMBER))
        return tl_json_in(name, tl_json_expected(value, "string", err), err);
    return tl_template_render(&r->scope, scratch, value->text, out, err);
}

static tl_code render_number(reader *r, tl_arena *scratch, const tl_json *generator,
                             const char *name, int64_t *out, tl_error *err)
{
    const char *text;
    const tl_json *number;
    TL_TRY(render_member(r, scratch, generator, name, &text, err));
    TL_TRY(tl_json_in(name, tl_json_parse(scratch, text, strlen(text), &number, err), err));
    return tl_json_in(name, tl_json_need_int(number, 0, TL_INF, out, err), err);
}

static tl_code generate_one(reader *r, tl_arena *scratch, const tl_json *generator, tl_error *err)
{
    tl_kerchunk_entry entry = {.size = TL_WHOLE_FILE};
    const char *key, *address;
    TL_TRY(render_member(r, scratch, generator, "key", &key, err));
    TL_TRY(render_member(r, scratch, generator, "url", &address, err));
    TL_TRY(file_at(r, address, &entry.file, err));
    if (tl_json_get(generator, "offset") || tl_json_get(generator, "length")) {
        TL_TRY(render_number(r, scratch, generator, "offset", &entry.offset, err));
        TL_TRY(render_number(r, scratch, generator, "length", &entry.size, err));
    }
    return add_entry(r, key, entry, err);
}

static tl_code generate(reader *r, const tl_json *generator, tl_error *err)
{
    const tl_json *named = tl_json_get(generator, "dimensions");
    dimension dimensions[TL_MAX_RANK];
    int64_t count = 1;
    if (!tl_json_is(named, TL_JSON_OBJECT) || named->length > TL_MAX_RANK)
        return tl_json_expected(named, "an object of a few dimensions", err);
    for (size_t d = 0; d < named->length; d++) {
        TL_TRY(read_dimension(tl_json_at(named, d), &dimensions[d], err));
        count = tl_mul_saturated(count, dimensions[d].count);
    }
    const size_t cost = sizeof(tl_kerchunk_entry) * (1 + named->length);
    r->scope.spent = tl_add_saturated(r->scope.spent, tl_mul_saturated(count, (int64_t)cost));
    TL_TRY(
        tl_limit_check(TL_LIMIT_METADATA_BYTES, r->scope.spent, "The generated references", err));
    for (int64_t i = 0; i < count; i++) {
        tl_arena scratch = {0};
        tl_json *variables = tl_json_object(&scratch);
        int64_t left = i;
        for (size_t d = named->length; d-- > 0; left /= dimensions[d].count) {
            const dimension *v = &dimensions[d];
            const int64_t at = left % v->count;
            tl_json_append(&scratch, variables, named->items[d].key,
                           v->list ? tl_json_at(v->list, (size_t)at)
                                   : tl_json_int(&scratch, v->start + at * v->step));
        }
        r->scope.variables = variables;
        TL_TRY(tl_arena_finish(&scratch, generate_one(r, &scratch, generator, err), err));
    }
    return TL_OK;
}

static tl_code read_document(reader *r, const tl_json *document, tl_error *err)
{
    const tl_json *version = tl_json_get(document, "version");
    if (!version) return add_references(r, document, err);
    int64_t number;
    if (!tl_json_to_int(version, &number) || number != 1)
        return tl_undecodable(err, "Its \"version\" is %s, not 1", tl_json_show(version).text);
    const tl_json *references = tl_json_get(document, "refs"),
                  *generators = tl_json_get(document, "gen"),
                  *templates = tl_json_get(document, "templates"),
                  *stamps = tl_json_get(document, TL_STAMPS_MEMBER);
    r->scope.templates.of = tl_json_is(templates, TL_JSON_OBJECT) ? templates : NULL;
    r->stamps.of = tl_json_is(stamps, TL_JSON_OBJECT) ? stamps : NULL;
    if (references || !generators)
        TL_TRY(tl_json_in("refs", add_references(r, references, err), err));
    for (size_t i = 0; i < tl_json_count(generators); i++)
        TL_TRY(tl_json_in("gen", generate(r, tl_json_at(generators, i), err), err));
    return TL_OK;
}

static int compare_entries(const void *a, const void *b)
{
    const tl_kerchunk_entry *x = a, *y = b;
    const int order = strcmp(x->key, y->key);
    return order ? order : (x->position > y->position) - (x->position < y->position);
}

static void free_index(void *arg)
{
    tl_kerchunk_index *index = arg;
    free(index->entries);
    tl_table_clear(&index->files, NULL);
}

tl_code tl_kerchunk_index_read(tl_arena *arena, const tl_json *document, tl_kerchunk_index *out,
                               tl_error *err)
{
    TL_TRY(tl_arena_adopt(arena, out, free_index, err));
    reader r = {.arena = arena, .index = out};
    const tl_code rc = read_document(&r, document, err);
    tl_json_index_clear(&r.scope.templates);
    tl_json_index_clear(&r.stamps);
    tl_kerchunk_entry *entries = out->entries = (tl_kerchunk_entry *)r.entries.data;
    const size_t count = r.entries.length / sizeof *entries;
    if (rc || !count) return rc == TL_INVALID_ARGUMENT ? TL_FAILED_PRECONDITION : rc;
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || !tl_streq(entries[i].key, entries[i + 1].key))
            entries[out->count++] = entries[i];
    return TL_OK;
}
