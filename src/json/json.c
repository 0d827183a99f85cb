/* Reads and builds JSON values. */
#include "json/json.h"
#include "util/table.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const tl_json tl_json_null = {TL_JSON_NULL, 0, 4, {"null"}};

static bool same_text(const tl_json *value, const char *text, size_t length)
{
    return value->length == length && memcmp(value->text, text, length) == 0;
}

/* Of repeated names the last counts, as in Python and JavaScript. */
static tl_json_item *find(const tl_json *object, const char *key, size_t length)
{
    if (!tl_json_is(object, TL_JSON_OBJECT)) return NULL;
    for (size_t i = object->length; i-- > 0;)
        if (same_text(object->items[i].key, key, length)) return &object->items[i];
    return NULL;
}

const tl_json *tl_json_get(const tl_json *object, const char *key)
{
    const tl_json_item *item = find(object, key, strlen(key));
    return item ? item->value : NULL;
}

const char *tl_json_str(const tl_json *value)
{
    if (!tl_json_is(value, TL_JSON_STRING) || strlen(value->text) != value->length) return NULL;
    return value->text;
}

bool tl_json_to_double(const tl_json *value, double *out)
{
    if (!tl_json_is(value, TL_JSON_NUMBER)) return false;
    *out = tl_parse_double(value->text, NULL);
    return true;
}

static bool to_magnitude(const tl_json *value, bool *negative, uint64_t *magnitude)
{
    if (!tl_json_is(value, TL_JSON_NUMBER)) return false;
    *negative = value->text[0] == '-';
    const char *digits = value->text + *negative;
    char *end;
    errno = 0;
    *magnitude = strtoull(digits, &end, 10);
    if (*end == '\0') return errno == 0;
    double real = tl_parse_double(digits, NULL);
    if (!(real < 0x1p64) || real != floor(real)) return false;
    *magnitude = (uint64_t)real;
    return true;
}

bool tl_json_to_int(const tl_json *value, int64_t *out)
{
    bool negative;
    uint64_t magnitude;
    if (!to_magnitude(value, &negative, &magnitude)) return false;
    if (magnitude > (uint64_t)INT64_MAX + negative) return false;
    *out = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

bool tl_json_to_uint(const tl_json *value, uint64_t *out)
{
    bool negative;
    return to_magnitude(value, &negative, out) && (!negative || *out == 0);
}

static bool equal_numbers(const tl_json *a, const tl_json *b)
{
    bool a_negative, b_negative;
    uint64_t x, y;
    if (same_text(a, b->text, b->length)) return true;
    if (to_magnitude(a, &a_negative, &x) && to_magnitude(b, &b_negative, &y))
        return x == y && (a_negative == b_negative || x == 0);
    return tl_parse_double(a->text, NULL) == tl_parse_double(b->text, NULL);
}

static const tl_json *name_at(const tl_json *container, size_t index)
{
    const tl_json_item *item = &container->items[index];
    return item->key ? item->key : item->value;
}

/* Open addressing in one small array, since a tl_table of a large object would miss the processor's
 * cache several times for each name. */
typedef struct tl_json_slot {
    uint32_t hash, number; /* The position plus one, or 0 if the slot is free. */
} slot;

static uint32_t hash_of(const tl_json *name)
{
    return (uint32_t)tl_table_hash(name->text, name->length);
}

/* The slot that has the name, or the free one where it belongs, with its hash set. */
static slot *slot_of(const tl_json_index *index, const tl_json *name, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        slot *s = &index->slots[at & (index->slot_count - 1)];
        if (!s->number) s->hash = hash;
        if (!s->number || (s->hash == hash &&
                           same_text(name_at(index->of, s->number - 1), name->text, name->length)))
            return s;
    }
}

void tl_json_index_clear(tl_json_index *index)
{
    free(index->slots);
    *index = (tl_json_index){.of = index->of};
}

/* The slots of a batch of names are fetched together. */
static void index_names(tl_json_index *index, size_t count)
{
    enum { BATCH = 16 };
    while (index->indexed < count) {
        uint32_t hashes[BATCH];
        size_t batch = 0;
        for (; batch < BATCH && index->indexed + batch < count; batch++) {
            hashes[batch] = hash_of(name_at(index->of, index->indexed + batch));
            __builtin_prefetch(&index->slots[hashes[batch] & (index->slot_count - 1)]);
        }
        for (size_t i = 0; i < batch; i++) {
            slot *s = slot_of(index, name_at(index->of, index->indexed), hashes[i]);
            s->number = (uint32_t)++index->indexed;
        }
    }
}

/* What is little is searched in order, as is anything if memory is short. */
const tl_json *tl_json_lookup(tl_json_index *index, const tl_json *name)
{
    enum { FEW_MEMBERS = 32 };
    const size_t count = tl_json_count(index->of);
    if (count > FEW_MEMBERS && 2 * count > index->slot_count) {
        tl_json_index_clear(index);
        for (index->slot_count = FEW_MEMBERS; index->slot_count < 2 * count;)
            index->slot_count *= 2;
        index->slots = calloc(index->slot_count, sizeof(slot));
    }
    if (!index->slots) {
        for (size_t i = count; i-- > 0;)
            if (same_text(name_at(index->of, i), name->text, name->length))
                return tl_json_at(index->of, i);
        return NULL;
    }
    index_names(index, count);
    const uint32_t number = slot_of(index, name, hash_of(name))->number;
    return number ? tl_json_at(index->of, number - 1) : NULL;
}

bool tl_json_equal(const tl_json *a, const tl_json *b)
{
    if (a == b) return true;
    if (!a || !b || a->kind != b->kind) return false;
    if (a->kind == TL_JSON_NUMBER) return equal_numbers(a, b);
    if (a->kind < TL_JSON_ARRAY) return same_text(a, b->text, b->length);
    if (a->length != b->length) return false;
    tl_json_index index = {.of = b};
    bool equal = true;
    for (size_t i = 0; equal && i < a->length; i++) {
        const tl_json *key = a->items[i].key;
        const bool is_in_place = !key || same_text(b->items[i].key, key->text, key->length);
        equal = tl_json_equal(a->items[i].value,
                              is_in_place ? b->items[i].value : tl_json_lookup(&index, key));
    }
    tl_json_index_clear(&index);
    return equal;
}

const tl_json *tl_json_bool(bool value)
{
    static const tl_json values[] = {{TL_JSON_BOOL, 0, 5, {"false"}},
                                     {TL_JSON_BOOL, 0, 4, {"true"}}};
    return &values[value];
}

const tl_json *tl_json_spelled(tl_arena *arena, const tl_json *scalar, const char *spelling,
                               uint32_t spelling_length)
{
    const size_t length = scalar->length;
    tl_json *value = tl_arena_array(arena, 1, sizeof *value + length + 1 + spelling_length);
    if (!value) return NULL;
    char *copy = (char *)(value + 1);
    if (length) memcpy(copy, scalar->text, length);
    copy[length] = '\0';
    if (spelling_length) memcpy(copy + length + 1, spelling, spelling_length);
    *value = (tl_json){
        .kind = scalar->kind, .capacity = spelling_length, .length = length, .text = copy};
    return value;
}

const tl_json *tl_json_scalar(tl_arena *arena, tl_json_kind kind, const char *text, size_t length)
{
    return tl_json_spelled(arena, &(tl_json){.kind = kind, .length = length, .text = text}, NULL,
                           0);
}

static const tl_json *number(tl_arena *arena, const char *text)
{
    return tl_json_scalar(arena, TL_JSON_NUMBER, text, strlen(text));
}

const tl_json *tl_json_int(tl_arena *arena, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    return number(arena, text);
}

const tl_json *tl_json_uint(tl_arena *arena, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return number(arena, text);
}

const tl_json *tl_json_double(tl_arena *arena, double value)
{
    if (isnan(value)) return number(arena, "NaN");
    if (isinf(value)) return number(arena, value < 0 ? "-Infinity" : "Infinity");
    char text[36];
    tl_format_double(value, text);
    if (!strpbrk(text, ".e")) memcpy(text + strlen(text), ".0", 3);
    return number(arena, text);
}

const tl_json *tl_json_string(tl_arena *arena, const char *text)
{
    return tl_json_scalar(arena, TL_JSON_STRING, text, strlen(text));
}

const tl_json *tl_json_ints(tl_arena *arena, int count, const int64_t *values)
{
    tl_json *array = tl_json_array(arena);
    for (int i = 0; i < count; i++) tl_json_push(arena, array, tl_json_int(arena, values[i]));
    return array;
}

static tl_json *container(tl_arena *arena, tl_json_kind kind)
{
    tl_json *value = tl_arena_zeroed(arena, sizeof *value);
    if (value) value->kind = kind;
    return value;
}

tl_json *tl_json_array(tl_arena *arena)
{
    return container(arena, TL_JSON_ARRAY);
}

tl_json *tl_json_object(tl_arena *arena)
{
    return container(arena, TL_JSON_OBJECT);
}

void tl_json_append(tl_arena *arena, tl_json *container, const tl_json *key, const tl_json *value)
{
    if (!container || !value || (container->kind == TL_JSON_OBJECT && !key)) return;
    if (container->length == container->capacity) {
        size_t capacity = container->length ? 2 * container->length : 4;
        tl_json_item *items =
            tl_arena_array(arena, capacity <= UINT32_MAX ? capacity : SIZE_MAX, sizeof *items);
        if (!items) return;
        if (container->length) memcpy(items, container->items, container->length * sizeof *items);
        container->items = items;
        container->capacity = (uint32_t)capacity;
    }
    container->items[container->length++] = (tl_json_item){key, value};
}

tl_json *tl_json_edit(tl_arena *arena, const tl_json *object)
{
    tl_json *copy = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(object); i++)
        tl_json_append(arena, copy, object->items[i].key, object->items[i].value);
    return copy;
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const tl_json_item *)a)->key->text, ((const tl_json_item *)b)->key->text);
}

const tl_json *tl_json_copy(tl_arena *arena, const tl_json *value, bool sorted)
{
    if (!value) return NULL;
    if (value->kind < TL_JSON_ARRAY)
        return tl_json_spelled(arena, value, value->text + value->length + 1, value->capacity);
    tl_json *copy = container(arena, value->kind);
    for (size_t i = 0; i < value->length; i++)
        tl_json_append(arena, copy, tl_json_copy(arena, value->items[i].key, false),
                       tl_json_copy(arena, value->items[i].value, sorted));
    if (sorted && tl_json_is(copy, TL_JSON_OBJECT) && copy->length)
        qsort(copy->items, copy->length, sizeof *copy->items, by_key);
    return copy;
}

void tl_json_set(tl_arena *arena, tl_json *object, const char *key, const tl_json *value)
{
    tl_json_item *item = find(object, key, strlen(key));
    if (item && value) {
        item->value = value;
    } else if (item) {
        const tl_json_item *end = object->items + --object->length;
        memmove(item, item + 1, (size_t)(end - item) * sizeof *item);
    } else if (value) {
        tl_json_append(arena, object, tl_json_string(arena, key), value);
    }
}

void tl_json_set_defaults(tl_arena *arena, tl_json *object, const tl_json *defaults)
{
    tl_json_index index = {.of = object};
    for (size_t i = 0; i < tl_json_count(defaults); i++)
        if (!tl_json_lookup(&index, defaults->items[i].key))
            tl_json_append(arena, object, defaults->items[i].key, defaults->items[i].value);
    tl_json_index_clear(&index);
}
