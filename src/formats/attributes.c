/* Typed attributes, as netCDF and HDF5 have them, shown as JSON. */
#include "formats/attributes.h"

#include "dtype/scalar.h"

const tl_json *tl_attribute_number(tl_arena *arena, const tl_dtype *dtype, const void *element)
{
    _Alignas(TL_MAX_SCALAR) char aligned[TL_MAX_SCALAR];
    memcpy(aligned, element, (size_t)dtype->size);
    return dtype->kind == TL_KIND_FLOAT ? tl_json_double(arena, tl_float_load(dtype, aligned))
                                        : tl_scalar_to_json(arena, dtype, aligned);
}

const tl_json *tl_attribute_text(tl_arena *arena, const char *text, size_t size)
{
    tl_builder shown = {0};
    for (size_t at = 0; at < size;) {
        const size_t length = text[at] ? tl_utf8_length(text + at, size - at) : 1;
        if (!length) tl_builder_put(&shown, "\xef\xbf\xbd");
        if (length && text[at]) tl_builder_add(&shown, text + at, length);
        at += length + !length;
    }
    return tl_json_string(arena, tl_builder_keep(&shown, arena));
}

void tl_attribute_note_type(tl_arena *arena, tl_json *details, const char *name,
                            const tl_dtype *dtype)
{
    if (!details) return;
    tl_json *types = (tl_json *)tl_json_get(details, "attribute_types");
    if (!types) tl_json_set(arena, details, "attribute_types", types = tl_json_object(arena));
    tl_json_append(arena, types, tl_json_string(arena, name), tl_json_string(arena, dtype->name));
}
