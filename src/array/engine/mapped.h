/* Many views shown where they lie, with one mapping for each file. */
#ifndef TL_ARRAY_ENGINE_MAPPED_H
#define TL_ARRAY_ENGINE_MAPPED_H

#include "tensorlith/array.h"
#include "util/table.h"

/* As tl_array_map_async. `files` has the mappings, starts empty, and is for one thread at a time.
 */
tl_code tl_array_map_among(const tl_array *array, tl_table *files, tl_buffer *out, tl_error *err);

/* Ends all the mappings. */
void tl_unmap_files(tl_table *files);

#endif
