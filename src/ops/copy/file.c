/* Copies to formats that are one file, written from start to end. */
#include "ops/copy/file.h"

#include "formats/container.h"
#include "ops/registry.h"

/* A format that jobs write and that has no `create` has one. */
static const tl_file_writer *writer_of(const tl_copy *c)
{
    const tl_file_writer *const *writer = tl_file_writers;
    while ((*writer)->format != c->place.format) writer++;
    return *writer;
}

const tl_json *tl_copy_member_name(tl_copy *c, const tl_item *item)
{
    const char *member = c->place.format->url_member;
    const tl_description *source = item->original.stored;
    const tl_json *given = tl_json_get(c->place.spec, member),
                  *own = source ? tl_json_get(source->spec, member) : NULL;
    if (item->parent)
        return tl_tensor_name_to_json(&c->base.arena, item->tensor ? item->tensor : item->name);
    return given ? given : own ? own : tl_json_string(&c->base.arena, "data");
}

tl_json *tl_attributes_as_text(tl_arena *arena, const tl_json *attributes)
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

tl_code tl_copy_design_file(tl_copy *c, tl_item *item, const tl_wanted *wanted, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_format *format = c->place.format;
    const tl_original *source = &item->original;
    const tl_dtype *dtype = wanted->dtype;
    tl_spec *spec;
    if (wanted->chunks || wanted->shards || wanted->codec ||
        (wanted->compression.name && !tl_streq(wanted->compression.name, "none")))
        return tl_invalid(err, "The \"%s\" driver has no chunks, shards or codec", format->name);
    TL_TRY(tl_spec_parse(arena, c->place.spec, &spec, err));
    TL_TRY(tl_schema_set_dtype(&spec->schema, dtype, err));
    dtype = spec->schema.dtype ? spec->schema.dtype : source->array->driver->dtype;
    TL_TRY(writer_of(c)->check_dtype(arena, dtype, err));
    bool has_names = tl_json_count(source->names), has_units = false;
    for (int d = 0; d < tl_array_rank(source->array); d++) {
        has_names |= *source->array->transform->dims[d].label != '\0';
        has_units |= source->units[d].base != NULL;
    }
    tl_json *warnings = tl_json_array(arena);
    tl_warn_of_attributes(arena, format, source->attributes, warnings);
    if (tl_original_marks_by_fill(arena, source))
        tl_warn(arena, warnings, "The fill value no longer marks missing values");
    if (has_names) tl_warn(arena, warnings, "The names of the dimensions are lost");
    if (has_units) tl_warn(arena, warnings, "The units are lost");
    for (size_t i = 0; i < tl_json_count(warnings); i++)
        tl_copy_warn(c, item, tl_json_at(warnings, i)->text);
    return tl_item_cast(arena, item, source->array, dtype, wanted->lossy, err);
}

/* The file appears only if the source is unchanged, and the target still as it was examined. */
static tl_code write_file(tl_copy *c, tl_sink *sink, tl_flush *flush, tl_error *err)
{
    const tl_destination *place = &c->place;
    tl_generation result = {0};
    const tl_write_options options = {
        .flush = flush, .may_stream = true, .condition = &place->root};
    tl_code rc = tl_kv_begin_write(place->store, "", options, &sink->writer, err);
    TL_TRY(tl_copy_writing(c, rc, err));
    TL_TRY(writer_of(c)->write(c, sink, err));
    TL_TRY(tl_job_source_validate(&c->input, TL_OK, err));
    rc = tl_sink_flush(sink, err);
    if (!rc) rc = sink->writer->ops->commit(sink->writer, false, &place->root, &result, err);
    if (!rc && !result.length)
        rc = tl_fail(err, place->replaces ? TL_ABORTED : TL_ALREADY_EXISTS,
                     "Another writer has stored it meanwhile");
    return tl_copy_writing(c, rc, err);
}

void tl_copy_expect_file(tl_copy *c)
{
    for (size_t i = 0; i < c->count; i++)
        if (!c->items[i]->attributes)
            c->bytes_converted =
                tl_add_saturated(c->bytes_converted, tl_item_bytes(c->items[i], NULL));
    tl_work_expect(c->bytes_converted);
}

tl_code tl_copy_file(void *arg, tl_error *err)
{
    tl_copy *c = arg;
    tl_copy_expect_file(c);
    tl_sink sink = {0};
    tl_flush flush = {0};
    tl_code rc = write_file(c, &sink, &flush, err);
    if (sink.writer) sink.writer->ops->destroy(sink.writer);
    tl_scratch_release(&sink.buffer);
    rc = tl_kv_flush(c->place.store, &flush, rc, err);
    return rc ? tl_job_source_validate(&c->input, rc, err) : TL_OK;
}
