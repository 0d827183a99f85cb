/* Reads and builds FlatBuffers, without generated code. A field is named by its slot, which is its
 * position in the schema's table. A union takes two: its type, and then its value. */
#ifndef TL_STORES_ICECHUNK_FLATBUFFER_H
#define TL_STORES_ICECHUNK_FLATBUFFER_H

#include "compress/compress.h"
#include "util/table.h"

/* ---- Reading (flatbuffer.c) ---- */

/* One thread's view of a buffer, which starts at a multiple of 8. Each offset is checked when it is
 * followed. A bad one reads as absent and sets `is_damaged`, so a run of reads needs one check. */
typedef struct tl_fb {
    const char *data;
    int64_t size;
    bool is_damaged;
} tl_fb;

/* `at` is 0 in one that is absent, and such a table has no fields. */
typedef struct tl_fb_table {
    uint32_t at, vtable;
    int slots;
} tl_fb_table;

typedef struct tl_fb_vector {
    uint32_t at, count;
} tl_fb_vector;

/* Notes damage unless the condition holds, and returns that. */
static inline bool tl_fb_expect(tl_fb *fb, bool condition)
{
    if (!condition) fb->is_damaged = true;
    return condition;
}

tl_code tl_fb_check(const tl_fb *fb, tl_error *err);

tl_fb_table tl_fb_root(tl_fb *fb);
tl_fb_table tl_fb_get_table(tl_fb *fb, tl_fb_table table, int slot);
tl_fb_vector tl_fb_get_vector(tl_fb *fb, tl_fb_table table, int slot, int item_size);

/* These two give NULL for a field that is absent. Text is terminated, and has no other zero. */
const void *tl_fb_get_struct(tl_fb *fb, tl_fb_table table, int slot, int size);
const char *tl_fb_get_text(tl_fb *fb, tl_fb_table table, int slot);

/* A vector of bytes, or a string. `data` is NULL if it is absent. */
tl_bytes tl_fb_get_bytes(tl_fb *fb, tl_fb_table table, int slot);

/* An unsigned number of `size` bytes, or 0. */
uint64_t tl_fb_get_number(tl_fb *fb, tl_fb_table table, int slot, int size);

/* Fills `out` from a struct that the schema requires. */
void tl_fb_need_struct(tl_fb *fb, tl_fb_table table, int slot, void *out, int size);

/* The items of a vector of offsets. The text is never NULL. */
tl_fb_table tl_fb_table_at(tl_fb *fb, tl_fb_vector vector, uint32_t index);
const char *tl_fb_text_at(tl_fb *fb, tl_fb_vector vector, uint32_t index);

/* ---- Building (flatbuffer_build.c) ---- */

/* It is filled from the end, so what a table refers to comes before the table. Zero it. A failure
 * is remembered, and reported by tl_fb_finish. */
typedef struct tl_fb_builder {
    char *data;
    size_t capacity, used;
    bool has_failed, is_too_large;
    uint32_t vtables[16]; /* Recent ones, for tables to share. */
    unsigned vtable_count;
} tl_fb_builder;

/* Something that has been built, or 0 for nothing. */
typedef uint32_t tl_fb_ref;

enum { TL_FB_MOST_SLOTS = 16 };

/* A zeroed one is absent. */
typedef struct tl_fb_field {
    tl_fb_ref ref;
    int size; /* Of a number or a struct. */
    char value[12];
} tl_fb_field;

/* Zeroed room before all the rest, or NULL. */
char *tl_fb_take(tl_fb_builder *b, size_t size, size_t alignment);

/* It moves when anything more is built. */
static inline char *tl_fb_address(const tl_fb_builder *b, size_t ref)
{
    return b->data + b->capacity - ref;
}

/* The default, 0, is left out. */
tl_fb_field tl_fb_number(uint64_t value, int size);
tl_fb_field tl_fb_struct(const void *value, int size);

/* `fields` has TL_FB_MOST_SLOTS. */
tl_fb_ref tl_fb_put_table(tl_fb_builder *b, const tl_fb_field *fields);
#define TL_FB_TABLE(b, ...) tl_fb_put_table(b, (const tl_fb_field[TL_FB_MOST_SLOTS]){__VA_ARGS__})

tl_fb_ref tl_fb_put_vector(tl_fb_builder *b, const void *items, size_t count, size_t item_size);

/* A vector of bytes that can be read as a string too. NULL gives 0. */
tl_fb_ref tl_fb_put_bytes(tl_fb_builder *b, tl_bytes bytes);
tl_fb_ref tl_fb_put_text(tl_fb_builder *b, const char *text);

/* The text that was put there. It moves when anything more is built. */
static inline const char *tl_fb_built_text(const tl_fb_builder *b, tl_fb_ref ref)
{
    return tl_fb_address(b, ref) + 4;
}

/* A vector of offsets: gather them in a zeroed list, which tl_fb_put_list frees. */
static inline void tl_fb_list_add(tl_builder *list, tl_fb_ref ref)
{
    tl_builder_add(list, &ref, sizeof ref);
}
tl_fb_ref tl_fb_put_list(tl_fb_builder *b, tl_builder *list);

/* `out` lies in the builder. Whatever the outcome, free `b->data` afterwards. */
tl_code tl_fb_finish(tl_fb_builder *b, tl_fb_ref root, const char identifier[static 4],
                     tl_bytes *out, tl_error *err);

/* ---- Copying, also of fields that are not known (flatbuffer_copy.c) ---- */

enum { TL_FB_MOST_SPANS = 16 };

typedef struct tl_fb_span {
    uint32_t at, size;
} tl_fb_span;

typedef struct tl_fb_copier {
    tl_fb_builder b;
    tl_fb from;
    bool cannot_keep; /* An unknown field would be lost, so what has been built is useless. */
    /* The spans of `from`, and those that have been built, whose `at` is a tl_fb_ref. */
    tl_fb_span old[TL_FB_MOST_SPANS], carried[TL_FB_MOST_SPANS];
    uint32_t old_count, count;
    tl_fb_ref shared[TL_FB_MOST_SPANS]; /* For each old one: the copy whose tables are in use. */
    tl_table patched;                   /* The positions of tables. */
} tl_fb_copier;

/* Call the second after the root has been built, whatever the outcome, and then tl_fb_finish. */
void tl_fb_copier_begin(tl_fb_copier *copier, tl_fb from);
void tl_fb_copier_end(tl_fb_copier *copier);

/* Copies a table of `from`. `changes` is NULL or has TL_FB_MOST_SLOTS, and each `ref` in it
 * replaces that field. A layout has a character for each known slot:
 *
 *     1 2 4 8  a number or struct of that size     i  one of 12 bytes
 *     b        bytes or a string                   B  a vector of strings
 *     H        a vector of 2-byte numbers          I  a vector of 12-byte structs
 *     t(...)   a table with that layout            T(...)  a vector of those
 *     -        a `ref` of `changes`                n  a 4-byte number of those, at most one
 */
tl_fb_ref tl_fb_copy_table(tl_fb_copier *copier, tl_fb_table table, const char *layout,
                           const tl_fb_field *changes);
#define TL_FB_CHANGES(...) ((const tl_fb_field[TL_FB_MOST_SLOTS]){__VA_ARGS__})

/* ---- FlexBuffers, which need no schema (flexbuffer.c) ---- */

/* Whatever cannot be read is a zeroed value, which is null. */
typedef struct tl_flex {
    tl_bytes buffer;
    int64_t at;
    int width;
    unsigned char packed_type;
} tl_flex;

tl_flex tl_flex_root(tl_bytes buffer);

/* The values of a map, by position or by key. */
int64_t tl_flex_count(tl_flex map);
tl_flex tl_flex_at(tl_flex map, int64_t index);
tl_flex tl_flex_get(tl_flex map, const char *key);

/* NULL, or 0, for a value of another type. */
const char *tl_flex_text(tl_flex value);
uint64_t tl_flex_unsigned(tl_flex value);

/* Appends a FlexBuffer that is `old`, which may be empty, with `value` under `key` in the map that
 * is the member `name` of its root. `value` has only objects, strings, booleans and null. */
void tl_flex_insert(tl_builder *out, tl_bytes old, const char *name, const char *key,
                    const tl_json *value);

#endif
