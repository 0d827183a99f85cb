/* Streams the arrays of a copy into one safetensors file. */
#include "formats/safetensors/safetensors.h"
#include "ops/copy/file.h"

typedef struct file {
    tl_copy *copy;
    tl_new_tensor *tensors;
    size_t count;
    tl_tensor_output output;
} file;

static tl_code check_dtype(tl_arena *arena, const tl_dtype *dtype, tl_error *err)
{
    return tl_tensor_type_of(dtype)
               ? TL_OK
               : tl_invalid(err, "safetensors has no type for %s", dtype->name);
}

static tl_code lay_out(file *f, tl_bytes *head, tl_error *err)
{
    tl_copy *c = f->copy;
    tl_arena *arena = &c->base.arena;
    if (!(f->tensors = tl_arena_array(arena, c->count, sizeof *f->tensors)))
        return tl_no_memory(err);
    for (size_t i = 0; i < c->count; i++) {
        const tl_item *item = c->items[i];
        if (item->attributes) continue;
        const tl_array *values = item->values;
        tl_new_tensor *tensor = &f->tensors[f->count++];
        *tensor = (tl_new_tensor){.index = i,
                                  .name = tl_copy_member_name(c, item),
                                  .rank = tl_array_rank(values),
                                  .shape = values->shape};
        TL_TRY(tl_item_wrap(item, tl_new_tensor_check(tensor, tl_array_dtype(values), err), err));
    }
    return tl_tensors_lay_out(arena, f->tensors, f->count,
                              tl_attributes_as_text(arena, c->items[0]->attributes), head, err);
}

static tl_code take(void *arg, tl_bytes run, tl_error *err)
{
    file *f = arg;
    return tl_copy_writing(f->copy, tl_tensor_append(&f->output, run, err), err);
}

static tl_code write_tensors(tl_copy *c, tl_sink *sink, tl_error *err)
{
    file f = {.copy = c, .output = {.sink = sink}};
    tl_bytes head;
    TL_TRY(lay_out(&f, &head, err));
    TL_TRY(tl_copy_writing(c, tl_sink_append(sink, head.data, head.size, err), err));
    for (size_t i = 0; i < f.count; i++) {
        const tl_item *item = c->items[f.tensors[i].index];
        f.output.bits = f.tensors[i].type->bits;
        TL_TRY(tl_item_wrap(item, tl_array_stream(item->values, take, &f, err), err));
        TL_TRY(tl_copy_writing(c, tl_tensor_end(&f.output, err), err));
    }
    return TL_OK;
}

const tl_file_writer tl_safetensors_writer = {
    .format = &tl_safetensors_format, .check_dtype = check_dtype, .write = write_tensors};
