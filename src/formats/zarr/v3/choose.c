/* Turns what a schema asks of a new Zarr v3 array into metadata. */
#include "formats/zarr/zarr.h"

void tl_zarr3_add_names_and_units(tl_arena *arena, const tl_schema *schema, tl_json *stored)
{
    tl_json *names = tl_json_array(arena),
            *attributes = tl_json_edit(arena, tl_json_get(stored, "attributes"));
    for (int d = 0; d < schema->rank; d++) {
        const char *label = schema->domain[d].label;
        tl_json_push(arena, names, *label ? tl_json_string(arena, label) : &tl_json_null);
        if (*label) tl_json_set(arena, stored, "dimension_names", names);
    }
    if (!tl_json_get(attributes, "dimension_units"))
        tl_json_set(arena, attributes, "dimension_units", tl_zarr_units(arena, schema));
    if (tl_json_count(attributes)) tl_json_set(arena, stored, "attributes", attributes);
}

/* Codecs that have no shard get one only if the layout cannot do without. */
tl_code tl_zarr3_choose_chunks(const tl_schema *schema, bool shorthand, const int64_t *shape,
                               int64_t *read, int64_t *write, tl_error *err)
{
    const tl_json *codecs = tl_json_get(schema->codec, "codecs");
    if ((!codecs && !shorthand) || tl_zarr3_parts_of(codecs).sharded ||
        tl_layout_choose(&schema->layout, schema->rank, shape, write, NULL))
        return tl_layout_choose_both(&schema->layout, schema->rank, shape, read, write, err);
    memcpy(read, write, (size_t)schema->rank * sizeof *read);
    return TL_OK;
}

void tl_zarr3_choose_in_rectilinear(const tl_schema *schema, const int64_t *largest,
                                    const int64_t *divisors, int64_t *read, int64_t *write)
{
    const tl_constraints *asked = &schema->layout.chunks[TL_READ_CHUNK].shape;
    const bool sharded =
        asked->hard || tl_zarr3_parts_of(tl_json_get(schema->codec, "codecs")).sharded;
    for (int d = 0; d < schema->rank; d++) {
        write[d] = largest[d];
        read[d] = !sharded                                            ? write[d]
                  : asked->hard & tl_bit(d) && asked->integers[d] > 0 ? asked->integers[d]
                                                                      : divisors[d];
    }
}

const tl_json *tl_zarr3_checked_zstd(tl_arena *arena)
{
    return tl_json_literal(
        arena, "[{\"name\":\"zstd\",\"configuration\":{\"checksum\":true,\"level\":3}}]");
}

/* Blosc is the one standard codec that shuffles, but it takes no chunk of 2 GiB, and has no planes
 * for wide elements. bench/defaults.py measures the choice. */
const tl_json *tl_zarr3_usual_codecs(tl_arena *arena, const tl_dtype *dtype, int64_t elements)
{
    if (tl_dtype_is_text(dtype) || dtype->size > TL_MAX_SCALAR ||
        tl_mul_saturated(elements, dtype->size) > TL_GIB)
        return tl_zarr3_checked_zstd(arena);
    return tl_json_literal(
        arena, tl_arena_printf(arena,
                               "[{\"name\":\"blosc\",\"configuration\":{\"cname\":\"zstd\","
                               "\"clevel\":1,\"shuffle\":\"shuffle\",\"typesize\":%d,"
                               "\"blocksize\":0}},{\"name\":\"crc32c\"}]",
                               dtype->size));
}
