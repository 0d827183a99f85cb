/* Every format whose arrays are folders, in the order of detection. A new one is a row here. */
#include "formats/formats.h"
#include "spec/spec.h"

/* Tools that convert v2 to v3 leave both in place, and then the newer counts. */
const tl_format *const tl_folder_formats[] = {&tl_zarr3, &tl_zarr2, &tl_n5, &tl_precomputed, NULL};
