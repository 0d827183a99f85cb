/* Chooses the chunks of a served array, and makes one when it is asked for. */
#include <math.h>
#include <stdlib.h>

#include "ops/serve/http.h"
#include "ops/serve/serve.h"

/* A chunk has about USUAL elements. One that is computed has fewer, so that it takes no more than
 * MOST_READ stored ones, unless that would leave it less than FEWEST. */
enum { USUAL = 1 << 18, FEWEST = 1 << 12, MOST_READ = 1 << 25, MOST_BYTES = 16 << 20 };

static int longest(int rank, const int64_t *chunk)
{
    int found = 0;
    for (int d = 1; d < rank; d++)
        if (chunk[d] > chunk[found]) found = d;
    return found;
}

/* The dimension to double, or -1. Stored chunks are joined within a plane first, and otherwise a
 * chunk becomes a cube. */
static int to_double(const tl_array *array, uint32_t single, bool is_chunked, const int64_t *chunk)
{
    const int rank = tl_array_rank(array);
    int found = -1;
    for (int d = rank - 1; d >= 0; d--) {
        if (found >= 0 && d < rank - (is_chunked ? 2 : 3)) break;
        if (!(single & tl_bit(d)) && chunk[d] < array->shape[d] &&
            (found < 0 || chunk[d] < chunk[found]))
            found = d;
    }
    return found;
}

/* Returns whether the array has chunks. Extents that it leaves open are 1. */
static bool start_from_stored(const tl_array *array, int64_t *chunk)
{
    tl_arena arena = {0};
    tl_schema schema;
    const bool is_known = !tl_array_get_schema(array, &arena, &schema, NULL);
    const tl_constraints *read = &schema.layout.chunks[TL_READ_CHUNK].shape;
    bool is_chunked = false;
    for (int d = 0; d < tl_array_rank(array); d++) {
        const bool is_set = is_known && read->set & tl_bit(d) && read->integers[d] > 0;
        chunk[d] = is_set ? tl_clamp(read->integers[d], 1, tl_max(array->shape[d], 1)) : 1;
        is_chunked |= is_set;
    }
    tl_arena_free(&arena);
    return is_chunked;
}

void tl_choose_served_chunk(const tl_array *array, uint32_t single, double cost, int64_t *chunk)
{
    const int rank = tl_array_rank(array);
    const int64_t size = array->driver->dtype->size,
                  usual = tl_min(tl_clamp((int64_t)(MOST_READ / cost), FEWEST, USUAL),
                                 MOST_BYTES / tl_max(size, 1)),
                  most = cost > 1 ? usual : MOST_BYTES / tl_max(size, 1);
    const bool is_chunked = start_from_stored(array, chunk);
    for (int d = 0; d < rank; d++)
        if (single & tl_bit(d)) chunk[d] = 1;
    /* One that is too large is mostly a whole array without compression, so any part is as cheap.
     */
    const int64_t limit = tl_max(tl_product(rank, chunk, 1) > most ? usual : most, 1);
    while (tl_product(rank, chunk, 1) > limit) {
        const int d = longest(rank, chunk);
        chunk[d] = tl_ceil_div(chunk[d], 2);
    }
    for (int d; tl_product(rank, chunk, 2) <= usual &&
                (d = to_double(array, single, is_chunked, chunk)) >= 0;)
        chunk[d] = tl_min(2 * chunk[d], array->shape[d]);
}

typedef struct request {
    const tl_served_node *node;
    tl_box box;
    void (*release)(void *owner);
    void *owner;
} request;

typedef struct encoded {
    tl_body body;
    tl_sink sink;
} encoded;

static void free_encoded(void *value)
{
    tl_scratch_release(&((encoded *)value)->sink.buffer);
    free(value);
}

static tl_code encode(const tl_codec *codec, const tl_buffer *elements, tl_future *future,
                      tl_error *err)
{
    tl_box box = {.rank = elements->rank};
    tl_selection selection;
    memcpy(box.shape, elements->shape, sizeof box.shape);
    tl_selection_of_box(&box, elements->strides, &selection);
    const tl_edit edit = {.selection = &selection, .source = &(tl_source){.data = elements->data}};
    encoded *made = calloc(1, sizeof *made);
    if (!made) return tl_no_memory(err);
    const tl_code rc = codec->ops->write(codec, &(tl_chunk_options){.key = "", .keep_fill = true},
                                         NULL, &edit, &made->sink, err);
    made->body = (tl_body){made->sink.buffer.data, made->sink.buffered};
    if (rc)
        free_encoded(made);
    else
        tl_future_set_value(future, TL_RESULT_NONE, made, free_encoded);
    return rc;
}

static tl_code make(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    const tl_array *array = r->node->array;
    tl_buffer *elements;
    TL_TRY(tl_buffer_create(array->driver->dtype, r->box.rank, r->box.shape, TL_ORDER_C, &elements,
                            err));
    tl_code rc = tl_driver_read_box(array->driver, array->transform, &r->box, elements->data,
                                    elements->strides, err);
    if (!rc) rc = encode(r->node->description->codec, elements, future, err);
    tl_buffer_destroy(elements);
    return rc;
}

static void free_request(void *arg)
{
    request *r = arg;
    r->release(r->owner);
    free(r);
}

tl_future *tl_make_served_chunk(const tl_served_node *node, const int64_t *cell,
                                void (*release)(void *owner), void *owner)
{
    const tl_codec *codec = node->description->codec;
    request *r = malloc(sizeof *r);
    if (!r) {
        release(owner);
        return tl_future_no_memory();
    }
    *r = (request){.node = node, .box.rank = codec->rank, .release = release, .owner = owner};
    for (int d = 0; d < codec->rank; d++) {
        r->box.origin[d] = cell[d] * codec->shape[d];
        r->box.shape[d] = tl_min(codec->shape[d], node->array->shape[d] - r->box.origin[d]);
    }
    return tl_future_start(tl_driver_future(node->array->driver, make, free_request, r));
}
