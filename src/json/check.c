/* Checks that JSON values have an expected form, and says what is wrong when they do not. */
#include "json/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void tl_json_set_expected(const tl_json *value, const char *what, tl_error *err)
{
    if (value)
        tl_error_set(err, TL_INVALID_ARGUMENT, "Expected %s, but received: %s", what,
                     tl_json_show(value).text);
    else
        tl_error_set(err, TL_INVALID_ARGUMENT, "Expected %s, but member is missing", what);
}

int tl_name_index(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (tl_streq(names[i], name)) return i;
    return -1;
}

tl_code tl_json_check_members(const tl_json *object, const char *const *names, tl_error *err)
{
    if (!tl_json_is(object, TL_JSON_OBJECT)) return tl_json_expected(object, "object", err);
    for (size_t i = 0; i < object->length; i++) {
        const tl_json *key = object->items[i].key;
        if (tl_name_index(names, tl_json_str(key)) >= 0) continue;
        tl_guess guess = {.typed = key->text};
        for (int n = 0; names[n]; n++) tl_guess_offer(&guess, names[n]);
        return tl_invalid(err, "Object includes extra members: %s%s", tl_json_show(key).text,
                          tl_guess_hint(&guess).text);
    }
    return TL_OK;
}

static int compare_keys(const void *a, const void *b)
{
    const tl_json *x = ((const tl_json_item *)a)->key, *y = ((const tl_json_item *)b)->key;
    if (x->length != y->length) return x->length < y->length ? -1 : 1;
    return memcmp(x->text, y->text, x->length);
}

static tl_code reject_own_duplicates(const tl_json *object, tl_error *err)
{
    tl_json_item *items = malloc(object->length * sizeof *items);
    if (!items) return tl_no_memory(err);
    memcpy(items, object->items, object->length * sizeof *items);
    qsort(items, object->length, sizeof *items, compare_keys);
    tl_code rc = TL_OK;
    for (size_t i = 1; i < object->length && !rc; i++)
        if (compare_keys(&items[i - 1], &items[i]) == 0)
            rc = tl_invalid(err, "Member %s is given twice", tl_json_show(items[i].key).text);
    free(items);
    return rc;
}

tl_code tl_json_reject_duplicates(const tl_json *value, const char *except, tl_error *err)
{
    bool is_object = tl_json_is(value, TL_JSON_OBJECT);
    if (is_object && value->length > 1) TL_TRY(reject_own_duplicates(value, err));
    for (size_t i = 0; i < tl_json_count(value); i++)
        if (!is_object || !tl_streq(tl_json_key(value, i), except))
            TL_TRY(tl_json_reject_duplicates(tl_json_at(value, i), except, err));
    return TL_OK;
}

tl_code tl_json_need_int(const tl_json *value, int64_t min, int64_t max, int64_t *out,
                         tl_error *err)
{
    int64_t number;
    if (tl_json_to_int(value, &number) && number >= min && number <= max) {
        *out = number;
        return TL_OK;
    }
    char what[96];
    snprintf(what, sizeof what, "integer in the range [%" PRId64 ", %" PRId64 "]", min, max);
    return tl_json_expected(value, what, err);
}

tl_code tl_json_need_rank(const tl_json *value, int *rank, tl_error *err)
{
    if (!tl_json_is(value, TL_JSON_ARRAY)) return tl_json_expected(value, "array", err);
    if (value->length > TL_MAX_RANK)
        return tl_invalid(err, "Rank %zu is outside valid range [0, %d]", value->length,
                          TL_MAX_RANK);
    if (*rank >= 0 && (int)value->length != *rank)
        return tl_invalid(err, "Array has length %zu but should have length %d", value->length,
                          *rank);
    *rank = (int)value->length;
    return TL_OK;
}

tl_code tl_json_need_ints(const tl_json *value, int64_t min, int64_t max, int *rank, int64_t *out,
                          tl_error *err)
{
    TL_TRY(tl_json_need_rank(value, rank, err));
    for (int d = 0; d < *rank; d++) {
        tl_code rc = tl_json_need_int(tl_json_at(value, (size_t)d), min, max, &out[d], err);
        if (rc) return tl_wrap(err, rc, "Error parsing value at position %d", d);
    }
    return TL_OK;
}

tl_code tl_json_member_int(const tl_json *object, const char *key, int64_t min, int64_t max,
                           int64_t *out, tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    return value ? tl_json_in(key, tl_json_need_int(value, min, max, out, err), err) : TL_OK;
}

tl_code tl_json_member_bool(const tl_json *object, const char *key, bool *out, tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    if (!value) return TL_OK;
    if (value->kind != TL_JSON_BOOL)
        return tl_json_in(key, tl_json_expected(value, "boolean", err), err);
    *out = tl_json_is_true(value);
    return TL_OK;
}

tl_code tl_json_member_str(const tl_json *object, const char *key, const char **out, tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    if (!value) return TL_OK;
    const char *text = tl_json_str(value);
    if (!text) return tl_json_in(key, tl_json_expected(value, "string", err), err);
    *out = text;
    return TL_OK;
}

tl_code tl_json_member_choice(const tl_json *object, const char *key, const char *const *names,
                              int *out, tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    if (!value) return TL_OK;
    int index = tl_name_index(names, tl_json_str(value));
    if (index >= 0) {
        *out = index;
        return TL_OK;
    }
    char what[256] = "one of";
    for (int i = 0; names[i]; i++) {
        size_t at = strlen(what);
        snprintf(what + at, sizeof what - at, "%s \"%s\"", i ? "," : "", names[i]);
    }
    return tl_json_in(key, tl_json_expected(value, what, err), err);
}

tl_code tl_json_require(const tl_json *object, const char *const *names, tl_error *err)
{
    if (!tl_json_is(object, TL_JSON_OBJECT)) return tl_json_expected(object, "object", err);
    for (; *names; names++)
        if (!tl_json_get(object, *names))
            return tl_invalid(err, "Member \"%s\" is missing", *names);
    return TL_OK;
}

tl_code tl_json_merge(tl_arena *arena, tl_json *into, const tl_json *from, tl_error *err)
{
    tl_json_index index = {.of = into};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < tl_json_count(from) && !rc; i++) {
        const tl_json *key = from->items[i].key, *value = from->items[i].value;
        const tl_json *have = tl_json_lookup(&index, key);
        if (!have)
            tl_json_append(arena, into, tl_json_copy(arena, key, false), value);
        else if (!tl_json_equal(have, value))
            rc = tl_invalid(err, "Incompatible \"%s\": %s vs %s", key->text,
                            tl_json_show(have).text, tl_json_show(value).text);
    }
    tl_json_index_clear(&index);
    return rc;
}
