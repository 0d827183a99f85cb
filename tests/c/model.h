/* A stored int32 array of rank 3, beside plain memory that holds what it should. */
#ifndef TL_TESTS_MODEL_H
#define TL_TESTS_MODEL_H

#include "support.h"

enum { FILL = 7 };

/* Pieces of metadata. A layout is the members that say how chunks are cut and encoded. */
#define BYTES "{'name':'bytes','configuration':{'endian':'little'}}"
#define BIG_ENDIAN_BYTES "{'name':'bytes','configuration':{'endian':'big'}}"
#define ZSTD "{'name':'zstd','configuration':{'level':1}}"
#define GZIP "{'name':'gzip','configuration':{'level':1}}"
#define CRC32C "{'name':'crc32c'}"
#define BLOSC                                                                                      \
    "{'name':'blosc','configuration':{'cname':'zstd','clevel':1,'shuffle':'shuffle',"              \
    "'typesize':4,'blocksize':16384}}"
#define TRANSPOSE(order) "{'name':'transpose','configuration':{'order':[" order "]}}"
#define SHARD(shape, location, codecs)                                                             \
    "{'name':'sharding_indexed','configuration':{'chunk_shape':[" shape "],"                       \
    "'index_location':'" location "','index_codecs':[" BYTES "," CRC32C "],'codecs':[" codecs      \
    "]}}"
#define V3(shape, codecs)                                                                          \
    "'data_type':'int32','chunk_grid':{'name':'regular','configuration':{'chunk_shape':[" shape    \
    "]}},'codecs':[" codecs "]"
#define V2(shape, members) "'chunks':[" shape "]," members

#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})

typedef struct model {
    tl_array *array;
    int64_t shape[3];
    int32_t *values;
} model;

typedef struct region {
    int64_t start[3], count[3], step[3];
} region;

/* Specs of stores: a new one in memory, and one in the test's folder that does not sync. */
#define IN_MEMORY "{'driver':'memory'}"
const char *on_disk(const char *name);

const char *array_spec(const char *kvstore, const char *layout, const int64_t *shape);

/* Has the test's end release the handle. */
tl_array *keep_array(tl_array *array);

model model_create(const char *kvstore, const char *layout, const int64_t *shape);
model model_from_spec(const char *spec, const int64_t *shape);

region box_region(const int64_t *start, const int64_t *count);
region whole_region(const model *m);
region random_region(const model *m);
int64_t region_size(region r);
tl_array *region_view(const tl_array *array, region r);
tl_buffer region_buffer(region r, int32_t *values);

/* The model's element for the region's i-th position in C order. */
int32_t *model_at(const model *m, region r, int64_t i);

/* Changes the model alone, and returns the new values for the caller to write. */
tl_buffer model_change(model *m, region r);

/* Changes both. */
void model_write(model *m, region r);

/* Reads, and requires what the model holds. */
void model_check(const model *m, region r);

/* After a write of `before` to `m` that failed: each chunk holds all of one or all of the other. */
void model_check_old_or_new(const model *m, const int32_t *before, const int64_t *chunk);

int32_t *model_snapshot(const model *m);

#endif
