/* Every format whose arrays are single files. A new one is a row here. */
#include "formats/safetensors/safetensors.h"

#include "spec/spec.h"

const tl_format *const tl_file_formats[] = {
    &tl_npy_format, &tl_safetensors_format,
#ifdef TL_WITH_IMAGES
    &tl_bmp_format, &tl_jpeg_format,        &tl_png_format, &tl_tiff_format, &tl_webp_format,
#endif
    NULL,
};
