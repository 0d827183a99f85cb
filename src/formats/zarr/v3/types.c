/* Zarr v3's data types: the core ones, the registered extensions, and those of zarr-python. */
#include <stdlib.h>

#include "dtype/scalar.h"
#include "formats/zarr/zarr.h"

static const struct {
    const char *name;
    char letter;
} parametric[] = {{"fixed_length_utf32", 'U'},
                  {"null_terminated_bytes", 'S'},
                  {"raw_bytes", 'V'},
                  {"numpy.datetime64", 'M'},
                  {"numpy.timedelta64", 'm'}};

static tl_code parse_parameters(char letter, const tl_json *options, const tl_dtype **out,
                                tl_error *err)
{
    const bool is_time = letter == 'M' || letter == 'm';
    const char *const *keys = is_time ? TL_NAMES("scale_factor", "unit") : TL_NAMES("length_bytes");
    const char *unit = "";
    int64_t number = 0;
    TL_TRY(tl_json_in("configuration", tl_json_check_members(options, keys, err), err));
    TL_TRY(tl_json_require(options, keys, err));
    TL_TRY(tl_json_member_int(options, keys[0], 1, INT32_MAX, &number, err));
    TL_TRY(tl_json_member_str(options, "unit", &unit, err));
    if (is_time) return tl_dtype_time(letter, unit, number, out, err);
    if (letter == 'U' && number % 4) return tl_invalid(err, "\"length_bytes\" is no multiple of 4");
    return tl_dtype_sized(letter, letter == 'U' ? number / 4 : number, out, err);
}

/* A field is {"name", "data_type"}, or in the older form, a pair of those. */
static tl_code parse_struct(tl_arena *arena, const tl_json *options, const tl_dtype **out,
                            tl_error *err)
{
    const tl_json *list = tl_json_get(options, "fields");
    TL_TRY(
        tl_json_in("configuration", tl_json_check_members(options, TL_NAMES("fields"), err), err));
    if (!tl_json_is(list, TL_JSON_ARRAY))
        return tl_json_expected(list, "a list of \"fields\"", err);
    tl_field *fields = tl_arena_array(arena, list->length, sizeof *fields);
    if (!fields) return tl_no_memory(err);
    for (size_t i = 0; i < list->length; i++) {
        const tl_json *entry = tl_json_at(list, i);
        const bool pair = entry->kind == TL_JSON_ARRAY;
        fields[i] = (tl_field){
            .name = tl_json_str(pair ? tl_json_at(entry, 0) : tl_json_get(entry, "name"))};
        if (!fields[i].name || tl_json_count(entry) != 2)
            return tl_json_expected(entry, "a field with a \"name\" and a \"data_type\"", err);
        TL_TRY(tl_zarr3_type_from_json(
            arena, pair ? tl_json_at(entry, 1) : tl_json_get(entry, "data_type"), &fields[i].dtype,
            err));
    }
    return tl_dtype_struct(fields, list->length, out, err);
}

static const char COMPLEX[] = "complex_";

/* NumPy has no complex numbers of narrow floats, so those are structs. */
static tl_code complex_of(const tl_dtype *part, const tl_dtype **out, tl_error *err)
{
    const tl_field fields[] = {{.name = "real", .dtype = part}, {.name = "imag", .dtype = part}};
    *out = tl_dtype_find(part->size == 4 ? "complex64" : "complex128");
    return part->size >= 4 ? TL_OK : tl_dtype_struct(fields, TL_COUNT(fields), out, err);
}

static bool is_narrow_complex(const tl_json *type, const tl_dtype *dtype)
{
    const char *name = tl_json_str(tl_zarr3_name_of(type));
    return name && tl_starts_with(name, COMPLEX) && dtype->field_count == 2;
}

tl_code tl_zarr3_type_from_json(tl_arena *arena, const tl_json *json, const tl_dtype **out,
                                tl_error *err)
{
    const tl_json *named = tl_zarr3_name_of(json), *options = tl_zarr3_options(json);
    const char *name = tl_json_str(named) ? named->text : "";
    for (size_t i = 0; i < TL_COUNT(parametric); i++)
        if (tl_streq(name, parametric[i].name))
            return parse_parameters(parametric[i].letter, options, out, err);
    if (tl_streq(name, "struct") || tl_streq(name, "structured"))
        return parse_struct(arena, options, out, err);
    const tl_dtype *part =
        tl_starts_with(name, COMPLEX) ? tl_dtype_find(name + strlen(COMPLEX)) : NULL;
    if (part && part->kind == TL_KIND_FLOAT) return complex_of(part, out, err);
    *out = tl_streq(name, "string") ? tl_dtype_find("ustring")
           : tl_streq(name, "bytes") || tl_streq(name, "variable_length_bytes")
               ? tl_dtype_find("string")
               : NULL;
    if (*out) return TL_OK;
    if (*name == 'r' && name[1] && !name[1 + strspn(name + 1, "0123456789")]) {
        const int64_t bits = strtoll(name + 1, NULL, 10);
        if (bits % 8 == 0) return tl_dtype_sized('V', bits / 8, out, err);
    }
    TL_TRY(tl_dtype_from_json(named, out, err));
    return (*out)->kind <= TL_KIND_COMPLEX
               ? TL_OK
               : tl_invalid(err, "Unsupported data type: %s", tl_json_show(named).text);
}

tl_code tl_zarr3_type_to_json(tl_arena *arena, const tl_dtype *dtype, const tl_json **out,
                              tl_error *err)
{
    if (dtype->kind == TL_KIND_JSON) return tl_invalid(err, "Unsupported data type: \"json\"");
    *out = tl_json_string(arena, dtype->kind == TL_KIND_USTRING  ? "string"
                                 : dtype->kind == TL_KIND_STRING ? "variable_length_bytes"
                                                                 : dtype->name);
    if (!tl_dtype_is_plain_bytes(dtype)) return TL_OK;
    tl_json *options = tl_json_object(arena), *fields = tl_json_array(arena);
    const char *name = "struct";
    for (size_t i = 0; i < TL_COUNT(parametric); i++)
        if (dtype->letter == parametric[i].letter) name = parametric[i].name;
    for (int i = 0; i < dtype->field_count; i++) {
        const tl_field *f = &dtype->fields[i];
        tl_json *field = tl_json_object(arena);
        if (f->rank)
            return tl_invalid(err, "The field \"%s\" has a shape, which only Zarr v2 can store",
                              f->name);
        TL_TRY(tl_zarr3_type_to_json(arena, f->dtype, out, err));
        tl_json_set_str(arena, field, "name", f->name);
        tl_json_set(arena, field, "data_type", *out);
        tl_json_push(arena, fields, field);
    }
    if (dtype->kind == TL_KIND_STRUCT) {
        tl_json_set(arena, options, "fields", fields);
    } else if (dtype->kind == TL_KIND_TIME) {
        tl_json_set_str(arena, options, "unit", tl_time_units[dtype->unit]);
        tl_json_set(arena, options, "scale_factor", tl_json_int(arena, dtype->multiple));
    } else {
        tl_json_set(arena, options, "length_bytes", tl_json_int(arena, dtype->size));
    }
    *out = tl_zarr3_extension(arena, name, options);
    return TL_OK;
}

tl_code tl_zarr3_fill_from_json(tl_arena *arena, const tl_json *type, const tl_dtype *dtype,
                                const tl_json *json, char **out, tl_error *err)
{
    if (is_narrow_complex(type, dtype) && tl_json_is(json, TL_JSON_ARRAY)) {
        if (json->length != 2) return tl_json_expected(json, "a real and an imaginary part", err);
        tl_json *parts = tl_json_object(arena);
        for (size_t i = 0; i < 2; i++)
            tl_json_set(arena, parts, dtype->fields[i].name, tl_json_at(json, i));
        json = parts;
    }
    return tl_scalar_create(arena, dtype, json, TL_SPELL_BASE64, out, err);
}

const tl_json *tl_zarr3_fill_to_json(tl_arena *arena, const tl_json *type, const tl_dtype *dtype,
                                     const char *fill)
{
    const char *name = tl_json_str(tl_zarr3_name_of(type));
    if (tl_streq(name, "structured")) return tl_bytes_to_base64(arena, fill, (size_t)dtype->size);
    if (is_narrow_complex(type, dtype)) {
        tl_json *parts = tl_json_array(arena);
        for (const tl_field *f = dtype->fields; f < dtype->fields + 2; f++)
            tl_json_push(arena, parts, tl_scalar_to_json(arena, f->dtype, fill + f->offset));
        return parts;
    }
    /* A list takes far more memory than its bytes, and a tiny file can name a huge type. */
    if (dtype->letter != 'V' || tl_streq(name, "raw_bytes") || dtype->size > 4 * TL_KIB)
        return tl_scalar_spell(arena, dtype, fill, TL_SPELL_BASE64);
    tl_json *bytes = tl_json_array(arena);
    for (int i = 0; i < dtype->size; i++)
        tl_json_push(arena, bytes, tl_json_int(arena, (unsigned char)fill[i]));
    return bytes;
}
