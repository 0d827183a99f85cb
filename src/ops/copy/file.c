/* Copies to formats that are one file, written from start to end. */
#include "formats/file_formats.h"
#include "formats/safetensors/safetensors.h"
#include "ops/copy/copy.h"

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
    if (format == &tl_safetensors_format && !tl_tensor_type_of(dtype))
        return tl_invalid(err, "safetensors has no type for %s", dtype->name);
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
    return tl_checked_cast(arena, source->array, dtype, NULL, wanted->lossy ? &item->changed : NULL,
                           &item->values, err);
}

tl_code tl_copy_validate(void *copy, tl_error *err)
{
    return tl_job_source_validate(&((tl_copy *)copy)->input, TL_OK, err);
}

tl_code tl_copy_file(void *arg, tl_error *err)
{
    tl_copy *c = arg;
    for (size_t i = 0; i < c->count; i++)
        if (!c->items[i]->attributes)
            c->bytes_converted =
                tl_add_saturated(c->bytes_converted, tl_item_bytes(c->items[i], NULL));
    tl_work_expect(c->bytes_converted);
    const tl_code rc = c->place.format == &tl_safetensors_format
                           ? tl_copy_safetensors(c, err)
                           : tl_npy_write(c->items[0]->values, c->place.store, c->place.replaces,
                                          tl_copy_validate, c, err);
    return rc ? tl_job_source_validate(&c->input, rc, err) : TL_OK;
}
