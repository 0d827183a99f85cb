/* Every format whose arrays are single files. A new one is a row here. */
#include "format/file_formats.h"

#include "open/spec.h"

const tl_format *const tl_file_formats[] = {&tl_npy_format, NULL};
