/* What viewers need of an image: a type that graphics cards have. */
#include "ops/serve/serve.h"

tl_code tl_display_dtype(const tl_image *image, const tl_dtype **out, tl_error *err)
{
    const tl_dtype *dtype = image->dtype;
    if (dtype->kind == TL_KIND_COMPLEX)
        return tl_invalid(err, "Viewers do not show complex numbers");
    const char *name = dtype->kind == TL_KIND_FLOAT ? "float32"
                       : dtype->size == 8           ? image->is_segmentation ? "uint64" : "float32"
                       : dtype->size > 1            ? dtype->name
                       : dtype->kind == TL_KIND_INT ? "int8"
                                                    : "uint8";
    *out = tl_dtype_find(name);
    return TL_OK;
}
