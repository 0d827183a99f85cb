/* Shows quantized blocks as the bytes of their float32 values. */
#include <stdlib.h>

#include "formats/derived.h"
#include "formats/gguf/gguf.h"

typedef struct dequantizing {
    tl_derivation base;
    const tl_gguf_type *type;
} dequantizing;

typedef struct values {
    tl_object base;
    const tl_gguf_type *type;
    tl_stored blocks;
} values;

/* `blocks` starts with the one that has the range's first byte. */
static void fill_range(const tl_gguf_type *type, const unsigned char *blocks, tl_range range)
{
    const int64_t whole = type->elements * (int64_t)sizeof(float);
    float part[TL_GGUF_LONGEST_BLOCK];
    for (int64_t skip = range.offset % whole; range.size; skip = 0, blocks += type->bytes) {
        const int64_t size = tl_min(whole - skip, range.size);
        const bool is_direct = size == whole && (uintptr_t)range.to % sizeof(float) == 0;
        type->dequantize(blocks, is_direct ? (float *)(void *)range.to : part);
        if (!is_direct) memcpy(range.to, (const char *)part + skip, (size_t)size);
        range.to += size;
        range.size -= size;
    }
}

/* The blocks that hold a range of values. */
static tl_range blocks_of(const values *self, const tl_range *range)
{
    const int64_t whole = self->type->elements * (int64_t)sizeof(float),
                  first = range->offset / whole;
    return (tl_range){.offset = self->blocks.offset + first * self->type->bytes,
                      .size = (tl_ceil_div(range->offset + range->size, whole) - first) *
                              self->type->bytes};
}

static tl_code read_values(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    const values *self = (values *)object;
    int64_t total = count * (int64_t)sizeof *ranges;
    for (int i = 0; i < count; i++) total += blocks_of(self, &ranges[i]).size;
    tl_scratch space = {0};
    TL_TRY(tl_scratch_reserve(&space, total, 0, err));
    tl_range *stored = (void *)space.data;
    char *next = (char *)(stored + count);
    for (int i = 0; i < count; next += stored[i++].size) {
        stored[i] = blocks_of(self, &ranges[i]);
        stored[i].to = next;
    }
    const tl_code rc = self->blocks.object->ops->read(self->blocks.object, stored, count, err);
    for (int i = 0; i < count && !rc; i++)
        fill_range(self->type, (unsigned char *)stored[i].to, ranges[i]);
    tl_scratch_release(&space);
    return rc;
}

static void destroy_values(tl_object *object)
{
    free(object);
}

static tl_code open_values(const tl_derivation *base, tl_stored stored, int64_t needed,
                           tl_object **out, tl_error *err)
{
    static const tl_object_ops ops = {.read = read_values, .destroy = destroy_values};
    const tl_gguf_type *type = ((const dequantizing *)base)->type;
    values *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    *self = (values){
        .base = {.refs = 1,
                 .ops = &ops,
                 .size = stored.size / type->bytes * type->elements * (int64_t)sizeof(float),
                 .is_remote = stored.object->is_remote,
                 .takes_one_range = stored.object->takes_one_range},
        .type = type,
        .blocks = stored};
    *out = &self->base;
    return TL_OK;
}

tl_code tl_gguf_derive(tl_description *description, const tl_gguf_type *type, tl_range blocks,
                       int64_t file_size, tl_error *err)
{
    dequantizing *self = tl_arena_array(&description->arena, 1, sizeof *self);
    if (!self) return tl_no_memory(err);
    *self = (dequantizing){.base = {.open = open_values}, .type = type};
    return tl_plain_derive(description, &self->base, blocks, file_size, err);
}
