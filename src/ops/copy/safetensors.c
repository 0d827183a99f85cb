/* Streams the arrays of a copy into one safetensors file. */
#include "formats/safetensors/safetensors.h"
#include "array/transfer/copy.h"
#include "ops/copy/copy.h"

typedef struct file {
    tl_copy *copy;
    tl_new_tensor *tensors;
    size_t count;
    tl_tensor_output output;
} file;

const tl_json *tl_copy_tensor_name(tl_copy *c, const tl_item *item)
{
    const tl_json *given = tl_json_get(c->place.spec, "tensor"),
                  *own = item->original.stored ? tl_json_get(item->original.stored->spec, "tensor")
                                               : NULL;
    if (item->parent)
        return tl_tensor_name_to_json(&c->base.arena, item->tensor ? item->tensor : item->name);
    return given ? given : own ? own : tl_json_string(&c->base.arena, "data");
}

/* The format keeps only text, so other values become their JSON. */
static const tl_json *metadata_of(tl_arena *arena, const tl_json *attributes)
{
    tl_json *metadata = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(attributes); i++) {
        const tl_json *value = tl_json_at(attributes, i);
        if (value->kind != TL_JSON_STRING)
            value = tl_json_string(arena, tl_json_spell(arena, value));
        tl_json_append(arena, metadata, attributes->items[i].key, value);
    }
    return metadata;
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
        *tensor =
            (tl_new_tensor){i, tl_copy_tensor_name(c, item), tl_array_rank(values), values->shape};
        TL_TRY(tl_item_wrap(item, tl_new_tensor_check(tensor, tl_array_dtype(values), err), err));
    }
    return tl_tensors_lay_out(arena, f->tensors, f->count,
                              metadata_of(arena, c->items[0]->attributes), head, err);
}

static tl_code writing(const file *f, tl_code code, tl_error *err)
{
    return tl_kv_wrap(f->copy->place.store, "", "writing", code, err);
}

static tl_code take(void *arg, tl_bytes run, tl_error *err)
{
    file *f = arg;
    return writing(f, tl_tensor_append(&f->output, run, err), err);
}

static tl_code write_file(file *f, tl_flush *flush, tl_error *err)
{
    const tl_destination *place = &f->copy->place;
    tl_sink *sink = &f->output.sink;
    tl_bytes head;
    tl_generation result = {0};
    TL_TRY(lay_out(f, &head, err));
    tl_code rc =
        tl_kv_begin_write(place->store, "", (tl_write_options){.flush = flush}, &sink->writer, err);
    if (!rc) rc = tl_sink_append(sink, head.data, head.size, err);
    TL_TRY(writing(f, rc, err));
    for (size_t i = 0; i < f->count; i++) {
        const tl_item *item = f->copy->items[f->tensors[i].index];
        f->output.bits = f->tensors[i].type->bits;
        TL_TRY(tl_item_wrap(item, tl_array_stream(item->values, take, f, err), err));
        TL_TRY(writing(f, tl_tensor_end(&f->output, err), err));
    }
    TL_TRY(tl_copy_validate(f->copy, err));
    rc = tl_sink_flush(sink, err);
    if (!rc) rc = sink->writer->ops->commit(sink->writer, false, &place->root, &result, err);
    if (!rc && !result.length)
        rc = tl_fail(err, place->replaces ? TL_ABORTED : TL_ALREADY_EXISTS,
                     "Another writer has stored it meanwhile");
    return writing(f, rc, err);
}

tl_code tl_copy_safetensors(tl_copy *c, tl_error *err)
{
    file f = {c};
    tl_sink *sink = &f.output.sink;
    tl_flush flush = {0};
    const tl_code rc = write_file(&f, &flush, err);
    if (sink->writer) sink->writer->ops->destroy(sink->writer);
    tl_scratch_release(&sink->buffer);
    return tl_kv_flush(c->place.store, &flush, rc, err);
}
