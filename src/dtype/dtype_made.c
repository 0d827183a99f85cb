/* Data types that have parameters. Each is made once, under its name, and kept for ever. */
#include <inttypes.h>
#include <stdlib.h>

#include "dtype/dtype.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "util/table.h"

enum { MAX_DEPTH = 16 };

typedef struct made {
    tl_dtype dtype;
    tl_arena arena; /* Holds all of it. */
} made;

/* Takes over the arena, in which the name and the fields of `dtype` lie. */
static tl_code intern(tl_arena *arena, tl_dtype dtype, const tl_dtype **out, tl_error *err)
{
    static tl_table known;
    made *fresh = tl_arena_zeroed(arena, sizeof *fresh), *found = NULL;
    if (!arena->failed) {
        dtype.bits = 8 * dtype.size;
        *fresh = (made){dtype, *arena};
        tl_lock(&known);
        tl_entry *entry = tl_table_insert(&known, dtype.name, strlen(dtype.name));
        if (entry && !entry->value) entry->value = fresh;
        if (entry) found = entry->value;
        tl_unlock(&known);
    }
    if (!found || found != fresh) tl_arena_free(arena);
    *out = found ? &found->dtype : NULL;
    return found ? TL_OK : tl_no_memory(err);
}

static tl_code too_large(tl_error *err)
{
    return tl_invalid(err, "An element must have 1 to %d bytes", TL_MAX_ELEMENT);
}

tl_code tl_dtype_sized(char letter, int64_t length, const tl_dtype **out, tl_error *err)
{
    const int64_t size = tl_mul_saturated(length, letter == 'U' ? 4 : 1);
    if (length < 1 || size > TL_MAX_ELEMENT) return too_large(err);
    if (size == 1) {
        *out = tl_dtype_find(letter == 'S' ? "char" : "byte");
        return TL_OK;
    }
    tl_arena arena = {0};
    const tl_dtype dtype = {.name = tl_arena_printf(&arena, "%c%" PRId64, letter, length),
                            .kind = letter == 'U' ? TL_KIND_UTF32 : TL_KIND_BYTE,
                            .size = (int)size,
                            .letter = letter};
    return intern(&arena, dtype, out, err);
}

const char *const tl_time_units[] = {"Y",  "M",  "W",  "D",  "h",  "m",       "s", "ms",
                                     "us", "ns", "ps", "fs", "as", "generic", NULL};

tl_code tl_dtype_time(char letter, const char *unit, int64_t multiple, const tl_dtype **out,
                      tl_error *err)
{
    const int index = tl_name_index(tl_time_units, tl_streq(unit, "\xce\xbcs") ? "us" : unit);
    if (index < 0 || multiple < 1 || multiple > INT32_MAX)
        return tl_invalid(err, "There is no unit of time %" PRId64 " \"%s\"", multiple, unit);
    tl_arena arena = {0};
    const char *name = letter == 'M' ? "datetime64" : "timedelta64";
    unit = tl_time_units[index];
    if (index == TL_GENERIC_TIME)
        multiple = 1;
    else if (multiple == 1)
        name = tl_arena_printf(&arena, "%s[%s]", name, unit);
    else
        name = tl_arena_printf(&arena, "%s[%" PRId64 "%s]", name, multiple, unit);
    const tl_dtype dtype = {.name = name,
                            .kind = TL_KIND_TIME,
                            .size = sizeof(int64_t),
                            .letter = letter,
                            .unit = index,
                            .multiple = (int)multiple};
    return intern(&arena, dtype, out, err);
}

/* Saturates. Leaves `*text` after the digits. */
static int64_t take_number(const char **text)
{
    int64_t number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text)
        number = tl_add_saturated(tl_mul_saturated(number, 10), **text - '0');
    return number;
}

tl_code tl_dtype_of_code(const char *code, const tl_dtype **out, tl_error *err)
{
    const char letter = *code, *at = code + (letter != '\0');
    const int64_t length = take_number(&at);
    *out = NULL;
    if (at <= code + 1) return TL_OK;
    if (strchr("SUV", letter) && !*at) return tl_dtype_sized(letter, length, out, err);
    if (!strchr("Mm", letter) || length != 8) return TL_OK;
    if (!*at) return tl_dtype_time(letter, "generic", 1, out, err);
    if (*at++ != '[') return TL_OK;
    const int64_t multiple = *at >= '0' && *at <= '9' ? take_number(&at) : 1;
    char unit[8] = "";
    const size_t count = strcspn(at, "]");
    if (count >= sizeof unit || !tl_streq(at + count, "]")) return TL_OK;
    memcpy(unit, at, count);
    return tl_dtype_time(letter, unit, multiple, out, err);
}

tl_code tl_field_from_json(tl_arena *arena, const tl_json *entry, tl_field *out, tl_error *err)
{
    const tl_json *shape = tl_json_at(entry, 2);
    int64_t extents[TL_MAX_RANK];
    *out = (tl_field){.name = tl_json_str(tl_json_at(entry, 0)), .rank = shape ? -1 : 0};
    if (!tl_json_is(entry, TL_JSON_ARRAY) || !out->name || entry->length < 2 || entry->length > 3)
        return tl_json_expected(entry, "a field as [name, type] or [name, type, shape]", err);
    if (!shape) return TL_OK;
    TL_TRY(tl_json_need_ints(shape, 1, TL_MAX_ELEMENT, &out->rank, extents, err));
    int64_t *kept = tl_arena_array(arena, (size_t)out->rank + 1, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    out->shape = memcpy(kept, extents, (size_t)out->rank * sizeof *kept);
    return TL_OK;
}

const tl_json *tl_field_to_json(tl_arena *arena, const tl_field *field, const tl_json *type)
{
    tl_json *entry = tl_json_array(arena);
    tl_json_push(arena, entry, tl_json_string(arena, field->name));
    tl_json_push(arena, entry, type);
    if (field->rank) tl_json_push(arena, entry, tl_json_ints(arena, field->rank, field->shape));
    return entry;
}

static const tl_json *name_as_json(tl_arena *arena, const tl_dtype *dtype)
{
    if (dtype->kind != TL_KIND_STRUCT) return tl_json_string(arena, dtype->name);
    tl_json *list = tl_json_array(arena);
    for (const tl_field *f = dtype->fields; f < dtype->fields + dtype->field_count; f++)
        tl_json_push(arena, list, tl_field_to_json(arena, f, name_as_json(arena, f->dtype)));
    return list;
}

static tl_code add_field(tl_arena *arena, tl_table *names, tl_dtype *dtype, tl_field *field,
                         tl_error *err)
{
    /* NumPy lists padding as fields without a name, and numbers those when it reads them back. */
    field->name = *field->name ? tl_arena_copy(arena, field->name)
                               : tl_arena_printf(arena, "f%d", dtype->field_count);
    int64_t *shape = tl_arena_array(arena, (size_t)field->rank + 1, sizeof *shape);
    const tl_entry *seen = tl_table_insert(names, field->name, strlen(field->name));
    if (!shape || !seen) return tl_no_memory(err);
    if (names->count != (size_t)++dtype->field_count)
        return tl_invalid(err, "Two fields have the name \"%s\"", field->name);
    if (tl_dtype_is_text(field->dtype))
        return tl_invalid(err, "The field \"%s\" has no fixed size", field->name);
    for (int d = 0; d < field->rank; d++) shape[d] = field->shape[d];
    const int64_t size = tl_product(field->rank, shape, field->dtype->size);
    if (size > TL_MAX_ELEMENT - dtype->size) return too_large(err);
    field->shape = shape;
    field->offset = dtype->size;
    field->size = (int)size;
    dtype->size += field->size;
    dtype->depth = (int)tl_max(dtype->depth, field->dtype->depth + 1);
    return dtype->depth > MAX_DEPTH
               ? tl_invalid(err, "Structs are nested deeper than the limit of %d", MAX_DEPTH)
               : TL_OK;
}

tl_code tl_dtype_struct(const tl_field *fields, size_t count, const tl_dtype **out, tl_error *err)
{
    if (count == 0) return tl_invalid(err, "A struct needs at least one field");
    tl_arena arena = {0}, scratch = {0};
    tl_table names = {0};
    tl_field *own = tl_arena_array(&arena, count, sizeof *own);
    tl_dtype dtype = {.kind = TL_KIND_STRUCT, .fields = own};
    tl_code rc = own ? TL_OK : tl_no_memory(err);
    for (size_t i = 0; own && i < count && !rc; i++) {
        own[i] = fields[i];
        rc = add_field(&arena, &names, &dtype, &own[i], err);
    }
    tl_table_clear(&names, NULL);
    tl_builder name = {0};
    if (!rc) tl_json_print(&name, name_as_json(&scratch, &dtype));
    dtype.name = tl_builder_keep(&name, &arena);
    rc = tl_arena_finish(&scratch, rc, err);
    return rc ? tl_arena_finish(&arena, rc, err) : intern(&arena, dtype, out, err);
}

static tl_code struct_of_list(tl_arena *arena, const tl_json *list, const tl_dtype **out,
                              tl_error *err)
{
    tl_field *fields = tl_arena_array(arena, list->length + 1, sizeof *fields);
    if (!fields) return tl_no_memory(err);
    for (size_t i = 0; i < list->length; i++) {
        const tl_json *entry = tl_json_at(list, i), *type = tl_json_at(entry, 1);
        TL_TRY(tl_field_from_json(arena, entry, &fields[i], err));
        TL_TRY(tl_dtype_from_json(type, &fields[i].dtype, err));
    }
    return tl_dtype_struct(fields, list->length, out, err);
}

tl_code tl_dtype_make(const tl_json *name, const tl_dtype **out, tl_error *err)
{
    const char *text = tl_json_str(name);
    tl_arena arena = {0};
    tl_code rc = TL_OK;
    *out = NULL;
    if (text && *text == '[')
        rc = tl_json_parse(&arena, text, strlen(text), &name, err);
    else if (text && tl_starts_with(text, "datetime64"))
        text = tl_arena_printf(&arena, "M8%s", text + strlen("datetime64"));
    else if (text && tl_starts_with(text, "timedelta64"))
        text = tl_arena_printf(&arena, "m8%s", text + strlen("timedelta64"));
    if (!rc && tl_json_is(name, TL_JSON_ARRAY))
        rc = struct_of_list(&arena, name, out, err);
    else if (!rc && text)
        rc = tl_dtype_of_code(text, out, err);
    return tl_arena_finish(&arena, rc, err);
}
