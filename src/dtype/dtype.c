/* The table of built-in data types. */
#include "dtype/dtype.h"

#include "platform/checked.h"

static const tl_dtype dtypes[] = {
    {"bool", TL_KIND_BOOL, 1, 1, {0}},
    {"int2", TL_KIND_INT, 1, 2, {0}},
    {"int4", TL_KIND_INT, 1, 4, {0}},
    {"int8", TL_KIND_INT, 1, 8, {0}},
    {"int16", TL_KIND_INT, 2, 16, {0}},
    {"int32", TL_KIND_INT, 4, 32, {0}},
    {"int64", TL_KIND_INT, 8, 64, {0}},
    {"uint2", TL_KIND_UINT, 1, 2, {0}},
    {"uint4", TL_KIND_UINT, 1, 4, {0}},
    {"uint8", TL_KIND_UINT, 1, 8, {0}},
    {"uint16", TL_KIND_UINT, 2, 16, {0}},
    {"uint32", TL_KIND_UINT, 4, 32, {0}},
    {"uint64", TL_KIND_UINT, 8, 64, {0}},
    {"float4_e2m1fn", TL_KIND_FLOAT, 1, 4, {2, 1, 1, TL_MINI_FINITE}},
    {"float6_e2m3fn", TL_KIND_FLOAT, 1, 6, {2, 3, 1, TL_MINI_FINITE}},
    {"float6_e3m2fn", TL_KIND_FLOAT, 1, 6, {3, 2, 3, TL_MINI_FINITE}},
    {"float8_e3m4", TL_KIND_FLOAT, 1, 8, {3, 4, 3, TL_MINI_IEEE}},
    {"float8_e4m3", TL_KIND_FLOAT, 1, 8, {4, 3, 7, TL_MINI_IEEE}},
    {"float8_e4m3fn", TL_KIND_FLOAT, 1, 8, {4, 3, 7, TL_MINI_NAN_ALL_ONES}},
    {"float8_e4m3fnuz", TL_KIND_FLOAT, 1, 8, {4, 3, 8, TL_MINI_NAN_MINUS_ZERO}},
    {"float8_e4m3b11fnuz", TL_KIND_FLOAT, 1, 8, {4, 3, 11, TL_MINI_NAN_MINUS_ZERO}},
    {"float8_e5m2", TL_KIND_FLOAT, 1, 8, {5, 2, 15, TL_MINI_IEEE}},
    {"float8_e5m2fnuz", TL_KIND_FLOAT, 1, 8, {5, 2, 16, TL_MINI_NAN_MINUS_ZERO}},
    {"float8_e8m0fnu", TL_KIND_FLOAT, 1, 8, {8, 0, 127, TL_MINI_POWER_OF_TWO}},
    {"float16", TL_KIND_FLOAT, 2, 16, {5, 10, 15, TL_MINI_IEEE}},
    {"bfloat16", TL_KIND_FLOAT, 2, 16, {8, 7, 127, TL_MINI_IEEE}},
    {"float32", TL_KIND_FLOAT, 4, 32, {0}},
    {"float64", TL_KIND_FLOAT, 8, 64, {0}},
    {"complex64", TL_KIND_COMPLEX, 8, 64, {0}},
    {"complex128", TL_KIND_COMPLEX, 16, 128, {0}},
    {"char", TL_KIND_BYTE, 1, 8, {0}, 'S'},
    {"byte", TL_KIND_BYTE, 1, 8, {0}, 'V'},
    {"string", TL_KIND_STRING, sizeof(void *), 64, {0}},
    {"ustring", TL_KIND_USTRING, sizeof(void *), 64, {0}},
    {"json", TL_KIND_JSON, sizeof(void *), 64, {0}},
};

const tl_dtype *tl_dtype_at(size_t index)
{
    return index < TL_COUNT(dtypes) ? &dtypes[index] : NULL;
}

static const tl_dtype *built_in(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(dtypes); i++)
        if (tl_streq(dtypes[i].name, name)) return &dtypes[i];
    return NULL;
}

const tl_dtype *tl_dtype_find(const char *name)
{
    const tl_dtype *dtype = built_in(name);
    if (dtype || !name) return dtype;
    const tl_json text = {.kind = TL_JSON_STRING, .length = strlen(name), .text = name};
    return tl_dtype_make(&text, &dtype, NULL) ? NULL : dtype;
}

const char *tl_dtype_name(const tl_dtype *dtype)
{
    return dtype->name;
}

size_t tl_dtype_size(const tl_dtype *dtype)
{
    return (size_t)dtype->size;
}

tl_code tl_dtype_from_json(const tl_json *name, const tl_dtype **out, tl_error *err)
{
    tl_guess guess = {.typed = tl_json_str(name)};
    *out = built_in(guess.typed);
    if (!*out) TL_TRY(tl_dtype_make(name, out, err));
    if (*out) return TL_OK;
    for (size_t i = 0; guess.typed && i < TL_COUNT(dtypes); i++)
        tl_guess_offer(&guess, dtypes[i].name);
    return tl_invalid(err, "Unsupported data type: %s%s", tl_json_show(name).text,
                      tl_guess_hint(&guess).text);
}

const tl_dtype *tl_dtype_part(const tl_dtype *dtype)
{
    if (dtype->kind != TL_KIND_COMPLEX) return dtype;
    return tl_dtype_find(dtype->size == 8 ? "float32" : "float64");
}

double tl_float_load(const tl_dtype *dtype, const void *element)
{
    union {
        double f64;
        float f32;
        uint32_t bits;
    } value = {0};
    memcpy(&value, element, (size_t)dtype->size);
    if (dtype->size <= 2) return tl_minifloat_decode(&dtype->mini, value.bits);
    return dtype->size == 4 ? value.f32 : value.f64;
}

void tl_float_store(const tl_dtype *dtype, double value, void *element)
{
    if (dtype->size == 8) {
        memcpy(element, &value, 8);
    } else if (dtype->size == 4) {
        float narrow = (float)value;
        memcpy(element, &narrow, 4);
    } else {
        uint32_t bits = tl_minifloat_encode(&dtype->mini, value);
        memcpy(element, &bits, (size_t)dtype->size);
    }
}
