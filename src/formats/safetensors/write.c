/* Lays out a safetensors file, and streams elements into it. */
#include <stdlib.h>

#include "formats/safetensors/safetensors.h"
#include "kernel/bits.h"

enum { ALIGNMENT = 8 };

tl_code tl_new_tensor_check(tl_new_tensor *tensor, const tl_dtype *dtype, tl_error *err)
{
    tensor->type = tl_tensor_type_of(dtype);
    if (tl_streq(tl_json_str(tensor->name), TL_SAFETENSORS_METADATA))
        return tl_invalid(err, "safetensors reserves that name");
    if (!tensor->type)
        return tl_invalid(err, "safetensors has no type for %s; Zarr has", dtype->name);
    return tl_tensor_size(tensor->type, tensor->rank, tensor->shape, &tensor->size, err);
}

/* Wider types come first, which aligns every tensor without a gap. */
static int by_width(const void *a, const void *b)
{
    const tl_new_tensor *x = a, *y = b;
    return x->type->bits != y->type->bits ? y->type->bits - x->type->bits
                                          : (x->index > y->index) - (x->index < y->index);
}

tl_code tl_tensors_lay_out(tl_arena *arena, tl_new_tensor *tensors, size_t count,
                           const tl_json *metadata, tl_bytes *head, tl_error *err)
{
    tl_json *header = tl_json_object(arena);
    if (tl_json_count(metadata)) tl_json_set(arena, header, TL_SAFETENSORS_METADATA, metadata);
    qsort(tensors, count, sizeof *tensors, by_width);
    int64_t range[2] = {0};
    for (const tl_new_tensor *t = tensors; t < tensors + count; t++) {
        range[0] = range[1];
        if (!tl_add(range[0], t->size, &range[1])) return tl_invalid(err, "It is too large");
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "dtype", t->type->name);
        tl_json_set(arena, entry, "shape", tl_json_ints(arena, t->rank, t->shape));
        tl_json_set(arena, entry, "data_offsets", tl_json_ints(arena, 2, range));
        tl_json_append(arena, header, t->name, entry);
    }
    uint64_t size = 0;
    tl_builder text = {0};
    tl_builder_add(&text, &size, sizeof size);
    tl_json_print(&text, header);
    while (!text.failed && text.length % ALIGNMENT) tl_builder_put(&text, " ");
    size = text.length - sizeof size;
    if (!text.failed) memcpy(text.data, &size, sizeof size);
    head->size = (int64_t)text.length;
    head->data = tl_builder_keep(&text, arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (size > TL_SAFETENSORS_MAX_HEADER)
        return tl_invalid(err, "The header is over the format's limit of 100 MB");
    return TL_OK;
}

tl_code tl_tensor_end(tl_tensor_output *out, tl_error *err)
{
    const int64_t count = out->waiting;
    if (!count) return TL_OK;
    out->waiting = 0;
    tl_pack_bits(out->bits, out->elements, out->elements, count);
    return tl_sink_append(out->sink, out->elements, count * out->bits / 8, err);
}

tl_code tl_tensor_append(tl_tensor_output *out, tl_bytes run, tl_error *err)
{
    const int64_t room = sizeof out->elements;
    if (out->bits >= 8) return tl_sink_append(out->sink, run.data, run.size, err);
    for (int64_t at = 0, count; at < run.size; at += count) {
        count = tl_min(run.size - at, room - out->waiting);
        memcpy(out->elements + out->waiting, run.data + at, (size_t)count);
        out->waiting += count;
        if (out->waiting == room) TL_TRY(tl_tensor_end(out, err));
    }
    return TL_OK;
}
