/* Many views shown where they lie, with one mapping for each file. */
#ifndef TL_ARRAY_ENGINE_MAPPED_H
#define TL_ARRAY_ENGINE_MAPPED_H

#include "kv/kv.h"
#include "tensorlith/array.h"
#include "util/table.h"

/* A zeroed one is empty. It is for one thread at a time. */
typedef struct tl_mapped_files {
    tl_table mappings; /* By device and inode. */
    /* The file of the last view stays open, since the next is likely to lie in it. */
    tl_object *object;
    const tl_kvstore *store;
    char *key;
} tl_mapped_files;

/* As tl_array_map_async. The array must be kept until tl_mapped_files_close. */
tl_code tl_array_map_among(const tl_array *array, tl_mapped_files *files, tl_buffer *out,
                           tl_error *err);

/* The first closes the open file. The second also ends all the mappings. */
void tl_mapped_files_close(tl_mapped_files *files);
void tl_unmap_files(tl_mapped_files *files);

#endif
