/* Every format whose arrays are single files. A new one is a row here. */
#include "open/spec.h"

const tl_format *const tl_file_formats[] = {NULL};
