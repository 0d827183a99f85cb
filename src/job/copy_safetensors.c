/* Streams the arrays of a copy into one safetensors file. */
#include "array/copy.h"
#include "format/safetensors.h"
#include "job/copy.h"
#include "kernel/bits.h"

enum { ALIGNMENT = 8, WIDEST_BITS = 64, PACKED_AT_ONCE = 4096 };

typedef struct file {
    tl_copy *copy;
    const tl_item **order;
    size_t count;
    tl_sink sink;
    /* Of a packed type: the elements that wait to fill whole bytes. */
    int bits;
    int64_t held;
    char elements[PACKED_AT_ONCE];
} file;

static const tl_tensor_type *type_of(const tl_item *item)
{
    return tl_tensor_type_of(item->values->driver->dtype);
}

const tl_json *tl_copy_tensor_name(tl_copy *c, const tl_item *item)
{
    const tl_json *given = tl_json_get(c->place.spec, "tensor"),
                  *own = item->original.stored ? tl_json_get(item->original.stored->spec, "tensor")
                                               : NULL;
    if (item->parent) return tl_tensor_name_to_json(&c->base.arena, item->name);
    return given ? given : own ? own : tl_json_string(&c->base.arena, "data");
}

/* The format keeps only text, so other values become their JSON. */
static void add_metadata(tl_arena *arena, const tl_json *attributes, tl_json *header)
{
    tl_json *metadata = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(attributes); i++) {
        const tl_json *value = tl_json_at(attributes, i);
        tl_builder text = {0};
        if (value->kind != TL_JSON_STRING) {
            tl_json_print(&text, value);
            value = tl_json_string(arena, tl_builder_keep(&text, arena));
        }
        tl_json_append(arena, metadata, attributes->items[i].key, value);
    }
    if (tl_json_count(metadata)) tl_json_set(arena, header, TL_SAFETENSORS_METADATA, metadata);
}

static tl_code add_tensor(file *f, const tl_item *item, int64_t *offset, tl_json *header,
                          tl_error *err)
{
    tl_arena *arena = &f->copy->base.arena;
    const int rank = tl_array_rank(item->values);
    const tl_json *name = tl_copy_tensor_name(f->copy, item);
    int64_t range[2] = {*offset};
    if (tl_streq(tl_json_str(name), TL_SAFETENSORS_METADATA))
        return tl_invalid(err, "safetensors reserves that name");
    TL_TRY(tl_tensor_size(type_of(item), rank, item->values->shape, &range[1], err));
    if (!tl_add(range[0], range[1], &range[1])) return tl_invalid(err, "It is too large");
    tl_json *entry = tl_json_object(arena);
    tl_json_set_str(arena, entry, "dtype", type_of(item)->name);
    tl_json_set(arena, entry, "shape", tl_json_ints(arena, rank, item->values->shape));
    tl_json_set(arena, entry, "data_offsets", tl_json_ints(arena, 2, range));
    tl_json_append(arena, header, name, entry);
    *offset = range[1];
    f->order[f->count++] = item;
    return TL_OK;
}

/* With the widest types first, every tensor is aligned. */
static tl_code lay_out(file *f, tl_bytes *out, tl_error *err)
{
    tl_copy *c = f->copy;
    tl_arena *arena = &c->base.arena;
    tl_json *header = tl_json_object(arena);
    tl_builder text = {0};
    int64_t offset = 0;
    if (!(f->order = tl_arena_array(arena, c->count, sizeof(tl_item *)))) return tl_no_memory(err);
    add_metadata(arena, c->items[0]->attributes, header);
    for (int bits = WIDEST_BITS; bits > 0; bits -= 2)
        for (size_t i = 0; i < c->count; i++) {
            const tl_item *item = c->items[i];
            if (!item->attributes && type_of(item)->bits == bits)
                TL_TRY(tl_item_wrap(item, add_tensor(f, item, &offset, header, err), err));
        }
    tl_builder_add(&text, &(uint64_t){0}, sizeof(uint64_t));
    tl_json_print(&text, header);
    while (!text.failed && text.length % ALIGNMENT) tl_builder_put(&text, " ");
    const uint64_t size = text.length - sizeof size;
    if (!text.failed) memcpy(text.data, &size, sizeof size);
    out->size = (int64_t)text.length;
    out->data = tl_builder_keep(&text, arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return size <= TL_SAFETENSORS_MAX_HEADER
               ? TL_OK
               : tl_invalid(err, "There are too many tensors for one file");
}

static tl_code append(file *f, const char *data, int64_t size, tl_error *err)
{
    return tl_kv_wrap(f->copy->place.store, "", "writing",
                      tl_sink_append(&f->sink, data, size, err), err);
}

static tl_code pack(file *f, tl_error *err)
{
    const int64_t count = f->held;
    f->held = 0;
    tl_pack_bits(f->bits, f->elements, f->elements, count);
    return append(f, f->elements, count * f->bits / 8, err);
}

static tl_code take(void *arg, tl_bytes run, tl_error *err)
{
    file *f = arg;
    if (f->bits >= 8) return append(f, run.data, run.size, err);
    for (int64_t i = 0; i < run.size; i++) {
        f->elements[f->held++] = run.data[i];
        if (f->held == PACKED_AT_ONCE) TL_TRY(pack(f, err));
    }
    return TL_OK;
}

static tl_code write_file(file *f, tl_flush *flush, tl_error *err)
{
    const tl_destination *place = &f->copy->place;
    tl_bytes header;
    tl_generation result = {0};
    TL_TRY(lay_out(f, &header, err));
    tl_code rc = tl_kv_begin_write(place->store, "", (tl_write_options){.flush = flush},
                                   &f->sink.writer, err);
    TL_TRY(tl_kv_wrap(place->store, "", "writing", rc, err));
    TL_TRY(append(f, header.data, header.size, err));
    for (size_t i = 0; i < f->count; i++) {
        f->bits = type_of(f->order[i])->bits;
        TL_TRY(tl_item_wrap(f->order[i], tl_array_stream(f->order[i]->values, take, f, err), err));
        if (f->held) TL_TRY(pack(f, err));
    }
    rc = tl_sink_flush(&f->sink, err);
    if (!rc)
        rc = f->sink.writer->ops->commit(f->sink.writer, false,
                                         place->replaces ? NULL : &tl_no_value, &result, err);
    if (!rc && !result.length) rc = tl_fail(err, TL_ALREADY_EXISTS, "It has been made meanwhile");
    return tl_kv_wrap(place->store, "", "writing", rc, err);
}

tl_code tl_copy_safetensors(tl_copy *c, tl_error *err)
{
    file f = {c};
    tl_flush flush = {0};
    const tl_code rc = write_file(&f, &flush, err);
    if (f.sink.writer) f.sink.writer->ops->destroy(f.sink.writer);
    tl_scratch_release(&f.sink.buffer);
    return tl_kv_flush(c->place.store, &flush, rc, err);
}
