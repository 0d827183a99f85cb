/* JSON values, allocated in an arena and not changed once they are shared.
 *
 * NULL stands for an absent value, and every function accepts it. Numbers keep their text and
 * objects their order, so a document is rewritten without loss. Constructors return NULL and mark
 * the arena when memory runs out; check with tl_arena_check before trusting what was built.
 *
 * A string holds any bytes, as a path does. In text, a byte that is not part of a UTF-8 character
 * is a lone surrogate from \udc80 to \udcff, as in Python's os.fsdecode.
 */
#ifndef TL_JSON_JSON_H
#define TL_JSON_JSON_H

#include "util/text.h"

typedef enum tl_json_kind {
    TL_JSON_NULL,
    TL_JSON_BOOL,
    TL_JSON_NUMBER,
    TL_JSON_STRING,
    TL_JSON_ARRAY,
    TL_JSON_OBJECT
} tl_json_kind;

typedef struct tl_json tl_json;

typedef struct tl_json_item {
    const tl_json *key; /* NULL in an array. */
    const tl_json *value;
} tl_json_item;

struct tl_json {
    tl_json_kind kind;
    /* The room in `items`. In a string that was parsed with lone surrogates, the length of its
     * spelling, which lies behind the terminator because others give the same bytes. */
    uint32_t capacity;
    size_t length; /* Bytes of `text`, or entries of `items`. */
    union {
        const char *text; /* Terminated. A string's content, or any other scalar's spelling. */
        tl_json_item *items;
    };
};

enum { TL_JSON_MAX_DEPTH = 128 };

/* ---- Text (parse.c, print.c) ---- */

/* Beyond the standard, takes a byte-order mark and bare NaN, Infinity and -Infinity. Repeated
 * member names are kept; tl_json_reject_duplicates reports them. */
tl_code tl_json_parse(tl_arena *arena, const char *text, size_t length, const tl_json **out,
                      tl_error *err);

/* Parses text that a caller wrote, where a repeated member is an error. NULL text gives NULL. */
tl_code tl_json_parse_strict(tl_arena *arena, const char *text, const tl_json **out, tl_error *err);

/* Parses a constant of our own. */
const tl_json *tl_json_literal(tl_arena *arena, const char *text);

/* Appends compact text. */
void tl_json_print(tl_builder *builder, const tl_json *value);

/* The same text, held by the arena. */
const char *tl_json_spell(tl_arena *arena, const tl_json *value);

/* Ends a public call whose outcome so far is `code`: prints `value` for the caller to free, and
 * frees the arena in which it was built. */
tl_code tl_json_deliver(tl_arena *arena, tl_code code, const tl_json *value, char **out,
                        tl_error *err);

/* The start of a value's text, for messages. */
typedef struct tl_json_text {
    char text[160];
} tl_json_text;
tl_json_text tl_json_show(const tl_json *value);

/* ---- Reading (json.c) ---- */

static inline bool tl_json_is(const tl_json *value, tl_json_kind kind)
{
    return value && value->kind == kind;
}

/* Present and not null. */
static inline bool tl_json_given(const tl_json *value)
{
    return value && value->kind != TL_JSON_NULL;
}

static inline bool tl_json_is_true(const tl_json *value)
{
    return tl_json_is(value, TL_JSON_BOOL) && value->text[0] == 't';
}

static inline bool tl_json_is_false(const tl_json *value)
{
    return tl_json_is(value, TL_JSON_BOOL) && value->text[0] == 'f';
}

/* Entries of an array or object; 0 for anything else. */
static inline size_t tl_json_count(const tl_json *value)
{
    return value && value->kind >= TL_JSON_ARRAY ? value->length : 0;
}

static inline const tl_json *tl_json_at(const tl_json *value, size_t index)
{
    return index < tl_json_count(value) ? value->items[index].value : NULL;
}

static inline const char *tl_json_key(const tl_json *object, size_t index)
{
    return object->items[index].key->text;
}

const tl_json *tl_json_get(const tl_json *object, const char *key);

/* For many look-ups in one object, or in one array of names, which may grow meanwhile. Set `of`,
 * which may be NULL, zero the rest, and end with tl_json_index_clear. */
typedef struct tl_json_index {
    const tl_json *of;
    struct tl_json_slot *slots; /* A hash table of the first `indexed` positions. */
    size_t slot_count, indexed;
} tl_json_index;

/* The member with this name, which is a string and may hold zero bytes; or NULL. */
const tl_json *tl_json_lookup(tl_json_index *index, const tl_json *name);

void tl_json_index_clear(tl_json_index *index);

/* A string's text. NULL for other values, and for strings that hold a zero byte. */
const char *tl_json_str(const tl_json *value);

static inline const char *tl_json_get_str(const tl_json *object, const char *key)
{
    return tl_json_str(tl_json_get(object, key));
}

/* False unless the value is a number that the type holds exactly; 3.0 and 1e3 are integers. */
bool tl_json_to_int(const tl_json *value, int64_t *out);
bool tl_json_to_uint(const tl_json *value, uint64_t *out);
bool tl_json_to_double(const tl_json *value, double *out);

/* Numbers compare by value, and objects whatever their order. */
bool tl_json_equal(const tl_json *a, const tl_json *b);

/* ---- Building (json.c) ---- */

extern const tl_json tl_json_null;

/* For a member that must be there even if it has no value. */
static inline const tl_json *tl_json_or_null(const tl_json *value)
{
    return value ? value : &tl_json_null;
}
const tl_json *tl_json_bool(bool value);
const tl_json *tl_json_int(tl_arena *arena, int64_t value);
const tl_json *tl_json_uint(tl_arena *arena, uint64_t value);
const tl_json *tl_json_double(tl_arena *arena, double value);
const tl_json *tl_json_string(tl_arena *arena, const char *text);
const tl_json *tl_json_scalar(tl_arena *arena, tl_json_kind kind, const char *text, size_t length);
const tl_json *tl_json_ints(tl_arena *arena, int count, const int64_t *values);
tl_json *tl_json_array(tl_arena *arena);
tl_json *tl_json_object(tl_arena *arena);

/* A new object with the members of `object`, which may be NULL. The values are shared. */
tl_json *tl_json_edit(tl_arena *arena, const tl_json *object);

/* A copy of a scalar that is printed as `spelling`, if that has a length. */
const tl_json *tl_json_spelled(tl_arena *arena, const tl_json *scalar, const char *spelling,
                               uint32_t spelling_length);

/* A copy that shares nothing with `value`. With `sorted`, members are in the order of their names.
 */
const tl_json *tl_json_copy(tl_arena *arena, const tl_json *value, bool sorted);

/* Appends an entry. `key` is NULL for an array. A NULL value is left out. */
void tl_json_append(tl_arena *arena, tl_json *container, const tl_json *key, const tl_json *value);

static inline void tl_json_push(tl_arena *arena, tl_json *array, const tl_json *value)
{
    tl_json_append(arena, array, NULL, value);
}

/* Adds or replaces a member, or removes it if `value` is NULL. */
void tl_json_set(tl_arena *arena, tl_json *object, const char *key, const tl_json *value);

static inline void tl_json_set_str(tl_arena *arena, tl_json *object, const char *key,
                                   const char *text)
{
    tl_json_set(arena, object, key, text ? tl_json_string(arena, text) : NULL);
}

/* Gives `object` each member of `defaults` that it lacks. */
void tl_json_set_defaults(tl_arena *arena, tl_json *object, const tl_json *defaults);

/* ---- Validating (check.c). Failures are TL_INVALID_ARGUMENT. ---- */

/* Fails with `Expected <what>, but received: <value>`. */
void tl_json_set_expected(const tl_json *value, const char *what, tl_error *err);
#define tl_json_expected(value, what, err)                                                         \
    (tl_json_set_expected(value, what, err), tl_failure(TL_INVALID_ARGUMENT))

/* If `code` is a failure, adds the member's name to the error. Returns `code`. */
static inline tl_code tl_json_in(const char *key, tl_code code, tl_error *err)
{
    return code ? tl_wrap(err, code, "Error parsing object member \"%s\"", key) : TL_OK;
}

/* Requires an object whose members are all in `names`, a list that ends with NULL. Suggests the
 * name that was probably meant. */
tl_code tl_json_check_members(const tl_json *object, const char *const *names, tl_error *err);
#define TL_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The position of `name` in such a list, or -1. */
int tl_name_index(const char *const *names, const char *name);

/* Fails if an object, at any depth but not below a member called `except`, repeats a name. */
tl_code tl_json_reject_duplicates(const tl_json *value, const char *except, tl_error *err);

tl_code tl_json_need_int(const tl_json *value, int64_t min, int64_t max, int64_t *out,
                         tl_error *err);

/* An array of up to TL_MAX_RANK integers. Sets `*rank` if it is negative, else requires it. */
tl_code tl_json_need_ints(const tl_json *value, int64_t min, int64_t max, int *rank, int64_t *out,
                          tl_error *err);

/* The same rule for the length of any array that has an entry per dimension. */
tl_code tl_json_need_rank(const tl_json *value, int *rank, tl_error *err);

/* These read an optional member, and leave `*out` alone if it is absent. A choice is reported as
 * its position in `names`. */
tl_code tl_json_member_int(const tl_json *object, const char *key, int64_t min, int64_t max,
                           int64_t *out, tl_error *err);
tl_code tl_json_member_bool(const tl_json *object, const char *key, bool *out, tl_error *err);
tl_code tl_json_member_str(const tl_json *object, const char *key, const char **out, tl_error *err);
tl_code tl_json_member_choice(const tl_json *object, const char *key, const char *const *names,
                              int *out, tl_error *err);

/* Fails unless each of `names` is present. */
tl_code tl_json_require(const tl_json *object, const char *const *names, tl_error *err);

/* Adds the members of `from` to `into`. Where both have one, the values must be equal. */
tl_code tl_json_merge(tl_arena *arena, tl_json *into, const tl_json *from, tl_error *err);

#endif
