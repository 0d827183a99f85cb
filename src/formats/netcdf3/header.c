/* Parses the header of a netCDF-3 file, whose length shows only once it has been read. */
#include "formats/netcdf3/header.h"

#include <inttypes.h>
#include <stdlib.h>

#include "formats/attributes.h"

enum { DIMENSION_TAG = 10, VARIABLE_TAG = 11, ATTRIBUTE_TAG = 12 };

/* A remote header that outgrows the first request seldom needs a third. */
#define REMOTE_READ_BYTES (256 * TL_KIB)

typedef struct parser {
    tl_arena *arena;
    tl_object *file;
    tl_cdf_header *header;
    char *bytes; /* The start of the file. It moves as it grows. */
    int64_t held, at;
    int count_width;
    int64_t dimension_count;
    tl_cdf_dimension *dimensions;
} parser;

bool tl_cdf_recognizes(tl_bytes head)
{
    return tl_bytes_have(head, 0, "CDF\1", 4) || tl_bytes_have(head, 0, "CDF\2", 4) ||
           tl_bytes_have(head, 0, "CDF\5", 4);
}

static int64_t padded(int64_t size)
{
    return tl_add_saturated(size, -size & 3);
}

/* Makes sure that the next `size` bytes are held. */
static tl_code need(parser *p, int64_t size, tl_error *err)
{
    if (size <= p->held - p->at) return TL_OK;
    if (size > p->file->size - p->at)
        return tl_undecodable(err, "It is truncated or damaged: it ends within its netCDF header");
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, p->at + size, "The netCDF header", err));
    const int64_t least = p->held && p->file->is_remote ? REMOTE_READ_BYTES : TL_HEAD_BYTES;
    const int64_t end = tl_min(tl_max(tl_max(p->at + size, 2 * p->held), least), p->file->size);
    char *bytes = realloc(p->bytes, (size_t)end);
    if (!bytes) return tl_no_memory(err);
    p->bytes = bytes;
    TL_TRY(tl_object_read(p->file, p->held, end - p->held, bytes + p->held, err));
    p->held = end;
    return TL_OK;
}

/* Passes `size` bytes and their padding, and tells where they start. */
static tl_code take_bytes(parser *p, int64_t size, int64_t *offset, tl_error *err)
{
    TL_TRY(need(p, padded(size), err));
    *offset = p->at;
    p->at += padded(size);
    return TL_OK;
}

static tl_code take_bits(parser *p, int width, uint64_t *out, tl_error *err)
{
    int64_t offset;
    TL_TRY(take_bytes(p, width, &offset, err));
    *out = 0;
    for (int i = 0; i < width; i++) *out = *out << 8 | (unsigned char)p->bytes[offset + i];
    return TL_OK;
}

static tl_code damaged(const parser *p, const char *what, tl_error *err)
{
    return tl_undecodable(err, "Its netCDF header is damaged: there is %s before byte %" PRId64,
                          what, p->at);
}

static tl_code take_number(parser *p, int width, int64_t *out, tl_error *err)
{
    uint64_t bits;
    TL_TRY(take_bits(p, width, &bits, err));
    *out = (int64_t)bits;
    return bits < TL_INF ? TL_OK : damaged(p, "an impossible size", err);
}

static tl_code take_name(parser *p, const char **out, tl_error *err)
{
    int64_t length, offset;
    TL_TRY(take_number(p, p->count_width, &length, err));
    TL_TRY(take_bytes(p, length, &offset, err));
    *out = tl_json_str(tl_attribute_text(p->arena, p->bytes + offset, (size_t)length));
    if (!*out || p->arena->failed) return tl_no_memory(err);
    return **out ? TL_OK : damaged(p, "an empty name", err);
}

static tl_code take_type(parser *p, const tl_dtype **out, tl_error *err)
{
    static const char *const names[] = {"int8",  "char",   "int16",  "int32", "float32", "float64",
                                        "uint8", "uint16", "uint32", "int64", "uint64"};
    uint64_t code;
    TL_TRY(take_bits(p, 4, &code, err));
    if (code - 1 >= TL_COUNT(names)) return damaged(p, "an unknown type", err);
    *out = tl_dtype_find(names[code - 1]);
    return TL_OK;
}

/* Reads a count, and allocates that many items. Each takes at least `stored_size` bytes of the
 * header, which bounds the memory. */
static tl_code take_count(parser *p, int64_t stored_size, size_t item_size, int64_t *count,
                          void **items, tl_error *err)
{
    TL_TRY(take_number(p, p->count_width, count, err));
    TL_TRY(need(p, tl_mul_saturated(*count, stored_size), err));
    *items = tl_arena_array(p->arena, (size_t)*count + 1, item_size);
    return *items ? TL_OK : tl_no_memory(err);
}

static tl_code take_list(parser *p, uint64_t tag, size_t item_size, int64_t *count, void **items,
                         tl_error *err)
{
    const int64_t least_size = tag == DIMENSION_TAG ? 12 : tag == ATTRIBUTE_TAG ? 16 : 32;
    uint64_t found;
    TL_TRY(take_bits(p, 4, &found, err));
    if (found && found != tag) return damaged(p, "a list of the wrong kind", err);
    TL_TRY(take_count(p, least_size, item_size, count, items, err));
    return found || !*count ? TL_OK : damaged(p, "a list without a tag", err);
}

static tl_code take_attributes(parser *p, tl_cdf_attributes *out, tl_error *err)
{
    void *items;
    TL_TRY(take_list(p, ATTRIBUTE_TAG, sizeof *out->items, &out->count, &items, err));
    out->items = items;
    for (tl_cdf_attribute *a = items; a < out->items + out->count; a++) {
        TL_TRY(take_name(p, &a->name, err));
        TL_TRY(take_type(p, &a->dtype, err));
        TL_TRY(take_number(p, p->count_width, &a->count, err));
        TL_TRY(take_bytes(p, tl_mul_saturated(a->count, a->dtype->size), &a->offset, err));
    }
    return TL_OK;
}

/* `*unlimited` is left alone if there is no such dimension. */
static tl_code take_dimensions(parser *p, tl_cdf_dimension **unlimited, tl_error *err)
{
    void *items;
    TL_TRY(take_list(p, DIMENSION_TAG, sizeof *p->dimensions, &p->dimension_count, &items, err));
    p->dimensions = items;
    for (tl_cdf_dimension *d = items; d < p->dimensions + p->dimension_count; d++) {
        TL_TRY(take_name(p, &d->name, err));
        TL_TRY(take_number(p, p->count_width, &d->length, err));
        d->is_unlimited = !d->length;
        if (d->is_unlimited && *unlimited) return damaged(p, "a second unlimited dimension", err);
        if (d->is_unlimited) *unlimited = d;
    }
    return TL_OK;
}

static tl_code take_variable(parser *p, tl_cdf_variable *v, tl_error *err)
{
    void *items;
    TL_TRY(take_name(p, &v->name, err));
    TL_TRY(take_count(p, p->count_width, sizeof(void *), &v->rank, &items, err));
    v->dimensions = (const tl_cdf_dimension **)items;
    for (int64_t d = 0, id; d < v->rank; d++) {
        TL_TRY(take_number(p, p->count_width, &id, err));
        if (id >= p->dimension_count) return damaged(p, "an unknown dimension", err);
        v->dimensions[d] = &p->dimensions[id];
        if (d && v->dimensions[d]->is_unlimited)
            return damaged(p, "an unlimited dimension that is not the first", err);
    }
    TL_TRY(take_attributes(p, &v->attributes, err));
    TL_TRY(take_type(p, &v->dtype, err));
    /* The stored size is redundant, and too narrow for a large variable. */
    TL_TRY(take_bits(p, p->count_width, &(uint64_t){0}, err));
    return take_number(p, p->header->version == 1 ? 4 : 8, &v->offset, err);
}

static tl_code take_variables(parser *p, tl_error *err)
{
    tl_cdf_header *h = p->header;
    int64_t count;
    void *items;
    TL_TRY(take_list(p, VARIABLE_TAG, sizeof *h->variables, &count, &items, err));
    h->variables = items;
    h->variable_count = (size_t)count;
    for (int64_t i = 0; i < count; i++) {
        h->variables[i].position = i;
        TL_TRY(take_variable(p, &h->variables[i], err));
    }
    qsort(items, h->variable_count, sizeof *h->variables, tl_compare_names);
    for (int64_t i = 1; i < count; i++)
        if (tl_streq(h->variables[i - 1].name, h->variables[i].name))
            return damaged(p, "a second variable with one name", err);
    return TL_OK;
}

/* Sets the size of a record, and returns how many whole ones the file has room for. */
static int64_t measure_records(tl_cdf_header *h)
{
    int64_t variables = 0, slice = 0, first_end = 0;
    for (const tl_cdf_variable *v = h->variables; v < h->variables + h->variable_count; v++) {
        if (!tl_cdf_has_records(v)) continue;
        slice = v->dtype->size;
        for (int64_t d = 1; d < v->rank; d++)
            slice = tl_mul_saturated(slice, v->dimensions[d]->length);
        h->record_size = tl_add_saturated(h->record_size, padded(slice));
        first_end = tl_max(first_end, tl_add_saturated(v->offset, slice));
        variables++;
    }
    /* The records of a file's only record variable are not padded. */
    if (variables == 1) h->record_size = slice;
    return variables && first_end <= h->file_size ? (h->file_size - first_end) / h->record_size + 1
                                                  : 0;
}

static tl_code parse(parser *p, tl_error *err)
{
    tl_cdf_header *h = p->header;
    tl_cdf_dimension *unlimited = NULL;
    uint64_t records;
    if (h->file_size >= 4) TL_TRY(take_bits(p, 4, &(uint64_t){0}, err));
    if (!tl_cdf_recognizes((tl_bytes){p->bytes, p->held}))
        return tl_undecodable(err, "It is no netCDF-3 file");
    h->version = (unsigned char)p->bytes[3];
    p->count_width = h->version == 5 ? 8 : 4;
    TL_TRY(take_bits(p, p->count_width, &records, err));
    const bool is_streamed = records == (h->version == 5 ? UINT64_MAX : UINT32_MAX);
    if (!is_streamed && records >= TL_INF) return damaged(p, "an impossible size", err);
    TL_TRY(take_dimensions(p, &unlimited, err));
    TL_TRY(take_attributes(p, &h->attributes, err));
    TL_TRY(take_variables(p, err));
    for (size_t i = 0; i < h->variable_count; i++)
        if (h->variables[i].offset < p->at) return damaged(p, "a variable that starts", err);
    const int64_t room = measure_records(h);
    if (unlimited) unlimited->length = is_streamed ? room : (int64_t)records;
    h->unlimited = unlimited;
    return TL_OK;
}

tl_code tl_cdf_read_header(tl_arena *arena, tl_object *file, tl_cdf_header *out, tl_error *err)
{
    *out = (tl_cdf_header){.file_size = file->size};
    parser p = {.arena = arena, .file = file, .header = out};
    const tl_code rc = parse(&p, err);
    out->bytes = p.bytes;
    TL_TRY(tl_arena_adopt(arena, p.bytes, free, err));
    return rc;
}
