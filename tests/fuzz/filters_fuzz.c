/* The parameters and the chunks of HDF5's filters, which a file's checksums would shield.
 *
 * The input is words of 32 bits: the filter, the bytes of an element and of a chunk, the number of
 * values, and those. The stored chunk follows.
 */
#include "fuzz.h"

#include <stdlib.h>

#include "formats/hdf5/filters.h"

enum { ID, ELEMENT_SIZE, CHUNK_SIZE, VALUE_COUNT, VALUES, MAX_WORDS = 64 };

static void run(tl_arena *arena, const char *data, size_t size)
{
    uint32_t words[MAX_WORDS] = {0};
    memcpy(words, data, size < sizeof words ? size : sizeof words);
    const size_t count = words[VALUE_COUNT] % (MAX_WORDS - VALUES), head = 4 * (VALUES + count);
    if (size < head) return;
    const tl_hdf5_filter filter = {
        .id = (int)(words[ID] & 0xffff), .value_count = (int)count, .values = words + VALUES};
    const tl_hdf5_filters filters = {
        .count = 1, .list = &filter, .element_size = (int)tl_max(words[ELEMENT_SIZE] & 0xff, 1)};
    const int64_t decoded = tl_max(words[CHUNK_SIZE] & 0xffff, 1);
    tl_pipeline pipeline;
    tl_error err = {0};
    char *out = malloc((size_t)decoded);
    const char *result;
    tl_code rc = tl_hdf5_pipeline(arena, &filters, 0, &pipeline, &err);
    if (!rc && out)
        rc = tl_pipeline_decode(&pipeline, (tl_bytes){data + head, (int64_t)(size - head)}, out,
                                decoded, &result, &err);
    REQUIRE(!rc || *err.message);
    free(out);
}

const struct fuzzer fuzzer = {run};
