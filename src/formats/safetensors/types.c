/* How safetensors spells types. */
#include "formats/safetensors/safetensors.h"

static const tl_tensor_type types[] = {
    {"BOOL", "bool", 8},
    {"U8", "uint8", 8},
    {"I8", "int8", 8},
    {"U16", "uint16", 16},
    {"I16", "int16", 16},
    {"U32", "uint32", 32},
    {"I32", "int32", 32},
    {"U64", "uint64", 64},
    {"I64", "int64", 64},
    {"F4", "float4_e2m1fn", 4},
    {"F6_E2M3", "float6_e2m3fn", 6},
    {"F6_E3M2", "float6_e3m2fn", 6},
    {"F8_E4M3", "float8_e4m3fn", 8},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 8},
    {"F8_E5M2", "float8_e5m2", 8},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 8},
    {"F8_E8M0", "float8_e8m0fnu", 8},
    {"F16", "float16", 16},
    {"BF16", "bfloat16", 16},
    {"F32", "float32", 32},
    {"F64", "float64", 64},
    {"C64", "complex64", 64},
};

const tl_tensor_type *tl_tensor_type_named(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(types); i++)
        if (tl_streq(types[i].name, name)) return &types[i];
    return NULL;
}

const tl_tensor_type *tl_tensor_type_of(const tl_dtype *dtype)
{
    for (size_t i = 0; i < TL_COUNT(types); i++)
        if (tl_streq(types[i].dtype, dtype->name)) return &types[i];
    return NULL;
}

tl_code tl_tensor_size(const tl_tensor_type *type, int rank, const int64_t *shape, int64_t *out,
                       tl_error *err)
{
    int64_t bits = 1;
    for (int d = 0; d <= rank; d++)
        if (!tl_mul(bits, d < rank ? shape[d] : type->bits, &bits))
            return tl_invalid(err, "The size of shape %s overflows",
                              tl_show_shape(rank, shape).text);
    *out = bits / 8;
    return bits % 8 ? tl_invalid(err, "Elements of %d bits in a shape of %s end inside a byte",
                                 type->bits, tl_show_shape(rank, shape).text)
                    : TL_OK;
}
