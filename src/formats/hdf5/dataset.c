/* Describes an HDF5 dataset as an array, and locates its chunks. */
#include "formats/hdf5/dataset.h"

#include "array/cf/packing.h"
#include "dtype/scalar.h"
#include "formats/attributes.h"
#include "formats/hdf5/filters.h"

typedef enum layout_class { COMPACT, CONTIGUOUS, CHUNKED, VIRTUAL } layout_class;

/* Flags of a chunked layout, and of a fill value. */
enum { LEAVES_EDGES_UNFILTERED = 0x01, SINGLE_CHUNK_IS_FILTERED = 0x02 };
enum { NEVER_FILLS = 1, HAS_FILL_VALUE = 0x20 };

enum { MOST_FILTERS = 32, FIRST_NAMED_FILTER = 256 };

/* The description's `detail`. */
typedef struct dataset {
    tl_hdf5_file *file;
    const tl_hdf5_type *type; /* Of the array's elements. */
    tl_hdf5_filters filters;
    tl_codec stored; /* The type and shape of a chunk, as the filters give it. */
    /* The dataset's own extents, which netCDF's may exceed, and then those of an array type. */
    int64_t shape[TL_MAX_RANK];
    const char *fill;
    const char *padding; /* If not NULL, what lies beyond those extents is not in the chunks. */
    tl_hdf5_index *index;
    bool leaves_edges_unfiltered;
    tl_hdf5_chunk whole; /* Without an index. */
} dataset;

/* What is read on the way to it. */
typedef struct parts {
    tl_hdf5_reader *r;
    const tl_hdf5_header *header;
    tl_arena *arena; /* That of the results. */
    dataset *d;
    const tl_hdf5_type *type; /* Of the dataset, which may be an array of its elements. */
    tl_hdf5_space space;
    layout_class layout;
    tl_hdf5_chunking chunking;
    bool has_fill, fills_chunks;
} parts;

static tl_code body_of(const parts *p, tl_hdf5_message_type type, tl_hdf5_cursor *out)
{
    return tl_hdf5_message_body(p->r, tl_hdf5_header_find(p->header, type), out);
}

static tl_code read_type(parts *p)
{
    tl_hdf5_cursor c;
    TL_TRY(body_of(p, TL_HDF5_DATATYPE, &c));
    tl_hdf5_reader lasting = {.file = p->r->file, .arena = p->arena, .err = p->r->err};
    c.at = tl_arena_text(p->arena, c.at, (size_t)c.left);
    TL_TRY(tl_arena_check(p->arena, TL_OK, lasting.err));
    TL_TRY(tl_hdf5_type_parse(&lasting, &c, &p->type));
    p->d->type = p->type->rank ? p->type->base : p->type;
    return p->type->dtype ? TL_OK : tl_hdf5_unsupported(p->r, p->type->lack);
}

static tl_code read_filters(const parts *p)
{
    tl_hdf5_cursor c;
    TL_TRY(body_of(p, TL_HDF5_FILTERS, &c));
    if (!c.left) return TL_OK;
    const bool is_old = tl_hdf5_byte(&c) == 1;
    const int count = tl_hdf5_byte(&c);
    tl_hdf5_filter *list = tl_arena_array(p->arena, (size_t)count, sizeof *list);
    if (!list) return tl_no_memory(p->r->err);
    if (is_old) tl_hdf5_take(&c, 6);
    for (int i = 0; i < count; i++) {
        const int id = (int)tl_hdf5_number(&c, 2);
        const int64_t name_size = is_old || id >= FIRST_NAMED_FILTER ? tl_hdf5_number(&c, 2) : 0;
        tl_hdf5_take(&c, 2);
        const int64_t value_count = tl_hdf5_number(&c, 2);
        const tl_hdf5_cursor name = tl_hdf5_take(&c, name_size),
                             values = tl_hdf5_take(&c, 4 * value_count);
        if (is_old) tl_hdf5_take(&c, value_count % 2 * 4);
        list[i] = (tl_hdf5_filter){
            .id = id,
            .name = name_size ? tl_arena_text(p->arena, name.at, (size_t)name.left) : NULL,
            .value_count = (int)value_count,
            .values = (const void *)tl_arena_text(p->arena, values.at, (size_t)values.left)};
    }
    p->d->filters = (tl_hdf5_filters){
        .count = count, .list = list, .element_size = (int)tl_min(p->type->size, INT32_MAX)};
    TL_TRY(tl_arena_check(p->arena, TL_OK, p->r->err));
    return c.overran || count > MOST_FILTERS ? tl_hdf5_damaged(p->r, "its filters are cut short")
                                             : TL_OK;
}

/* ---- The layout ---- */

/* The last of the `count` extents is the size of an element. */
static tl_code take_chunk_shape(parts *p, tl_hdf5_cursor *c, int count, int size)
{
    tl_hdf5_chunking *chunking = &p->chunking;
    bool fits = count == p->space.rank + 1;
    for (int d = 0; fits && d < p->space.rank; d++) {
        chunking->shape[d] = tl_hdf5_number(c, size);
        fits = chunking->shape[d] && chunking->shape[d] < TL_HDF5_HUGE;
    }
    if (!fits || tl_hdf5_number(c, size) != p->type->size)
        return tl_hdf5_damaged(p->r, "its chunks do not fit its shape or its type");
    chunking->root.size = tl_product(p->space.rank, chunking->shape, p->type->size);
    chunking->is_filtered = p->d->filters.count;
    return TL_OK;
}

static tl_code take_indexed(parts *p, tl_hdf5_cursor *c)
{
    static const int parameter_bytes[] = {
        [TL_HDF5_FIXED_ARRAY] = 1, [TL_HDF5_EXTENSIBLE_ARRAY] = 5, [TL_HDF5_BTREE2_INDEX] = 6};
    tl_hdf5_chunking *chunking = &p->chunking;
    const int flags = tl_hdf5_byte(c), count = tl_hdf5_byte(c);
    TL_TRY(take_chunk_shape(p, c, count, tl_hdf5_byte(c)));
    const int type = tl_hdf5_byte(c);
    if (!type || type > TL_HDF5_BTREE2_INDEX)
        return tl_hdf5_unsupported(p->r, "an unknown kind of chunk index");
    chunking->type = (tl_hdf5_index_type)type;
    p->d->leaves_edges_unfiltered = flags & LEAVES_EDGES_UNFILTERED;
    if (type == TL_HDF5_SINGLE_CHUNK && (flags & SINGLE_CHUNK_IS_FILTERED)) {
        chunking->root.size = tl_hdf5_length(c);
        chunking->root.skipped = (uint32_t)tl_hdf5_bits(c, 4);
    }
    tl_hdf5_take(c, parameter_bytes[type]);
    chunking->root.address = tl_hdf5_address(c);
    return TL_OK;
}

/* Compact elements are read where they lie, in the message. */
static void take_compact(const parts *p, const tl_hdf5_message *message, tl_hdf5_cursor *c,
                         int count_size)
{
    const tl_hdf5_cursor data = tl_hdf5_take(c, tl_hdf5_number(c, count_size));
    p->d->whole = (tl_hdf5_chunk){.address = message->address + (data.at - message->body.at),
                                  .size = data.left};
}

static tl_code read_layout(parts *p)
{
    const tl_hdf5_message *message = tl_hdf5_header_find(p->header, TL_HDF5_LAYOUT);
    tl_hdf5_cursor c = message->body;
    const int version = tl_hdf5_byte(&c);
    const bool is_old = version < 3;
    int count = is_old ? tl_hdf5_byte(&c) : 0;
    const int layout = tl_hdf5_byte(&c);
    if (layout == VIRTUAL) return tl_hdf5_unsupported(p->r, "a virtual layout");
    if (!version || version > 5 || layout > VIRTUAL || message->is_shared)
        return tl_hdf5_unsupported(p->r, "an unknown kind of layout");
    p->layout = (layout_class)layout;
    if (is_old) tl_hdf5_take(&c, 5);
    if (layout == COMPACT) {
        tl_hdf5_take(&c, 4 * (int64_t)count);
        take_compact(p, message, &c, is_old ? 4 : 2);
    } else if (layout == CONTIGUOUS) {
        p->d->whole.address = tl_hdf5_address(&c);
        p->d->whole.size = is_old ? TL_HDF5_HUGE : tl_hdf5_length(&c);
    } else if (version > 3) {
        TL_TRY(take_indexed(p, &c));
    } else {
        if (!is_old) count = tl_hdf5_byte(&c);
        p->chunking.root.address = tl_hdf5_address(&c);
        TL_TRY(take_chunk_shape(p, &c, count, 4));
    }
    if (layout != CHUNKED) p->d->filters.count = 0;
    return c.overran ? tl_hdf5_damaged(p->r, "its layout is cut short") : TL_OK;
}

/* Gives the ranges of other files that hold the `size` bytes of the elements. */
static tl_code read_external(const parts *p, tl_hdf5_cursor c, int64_t size, const tl_codec **codec)
{
    tl_hdf5_reader *r = p->r;
    tl_hdf5_cursor names;
    tl_hdf5_take(&c, 6);
    const int64_t listed = tl_min(tl_hdf5_number(&c, 2), c.left);
    tl_reference *ranges = tl_arena_array(p->arena, (size_t)listed, sizeof *ranges);
    TL_TRY(tl_hdf5_local_heap_read(r, tl_hdf5_address(&c), &names));
    int64_t count = 0;
    for (; size && count < listed; size -= ranges[count++].size) {
        tl_referenced_file *file = tl_arena_array(p->arena, 1, sizeof *file);
        const char *name;
        tl_object *object;
        if (!ranges || !file) return tl_no_memory(r->err);
        TL_TRY(tl_hdf5_local_heap_text(r, names, tl_hdf5_length(&c), &name));
        ranges[count] = (tl_reference){.file = file, .offset = tl_hdf5_length(&c)};
        ranges[count].size = tl_min(tl_hdf5_length(&c), size);
        if (c.overran) break;
        TL_TRY(tl_hdf5_open_beside(r->file->stored.store, p->arena, name, TL_ACCESS_NOTHING, file,
                                   &object, r->err));
        tl_object_release(object);
        if (ranges[count].offset + ranges[count].size > file->size)
            return tl_undecodable(r->err, "Its elements lie in %s, which is truncated",
                                  tl_kv_show(file->store, "").text);
    }
    return size ? tl_hdf5_damaged(r, "its external files are too few")
                : tl_hdf5_external_codec(p->arena, ranges, count, codec, r->err);
}

/* ---- Fill values ---- */

static tl_code read_fill(parts *p)
{
    tl_hdf5_reader *r = p->r;
    const tl_hdf5_type *type = p->d->type;
    tl_hdf5_cursor c;
    bool is_given = true;
    TL_TRY(body_of(p, TL_HDF5_FILL_VALUE, &c));
    p->fills_chunks = true;
    if (c.left) {
        const int version = tl_hdf5_byte(&c), flags = tl_hdf5_byte(&c);
        p->fills_chunks = (version < 3 ? tl_hdf5_byte(&c) : flags >> 2 & 3) != NEVER_FILLS;
        is_given = version < 3 ? tl_hdf5_byte(&c) : flags & HAS_FILL_VALUE;
    } else {
        TL_TRY(body_of(p, TL_HDF5_OLD_FILL_VALUE, &c));
    }
    const int64_t size = is_given ? tl_hdf5_optional(&c, 4) : 0;
    const tl_hdf5_cursor value = tl_hdf5_take(&c, tl_max(size, 0));
    p->has_fill = size > 0;
    if (p->has_fill && value.left != p->type->size)
        return tl_hdf5_damaged(r, "its fill value does not fit its type");
    if (p->has_fill && !tl_all_equal(value.at, size / type->size, value.at, (int)type->size))
        return tl_hdf5_unsupported(r, "a fill value that varies within an array type");
    const tl_json *text = NULL;
    if (p->has_fill && tl_dtype_is_text(type->dtype)) {
        tl_bytes bytes;
        TL_TRY(tl_hdf5_global_heap_get(r, value, 1, &bytes));
        text = tl_attribute_text(r->arena, bytes.data, strnlen(bytes.data, (size_t)bytes.size));
    }
    char *fill;
    TL_TRY(tl_scalar_create(p->arena, type->dtype, text, TL_SPELL_PLAIN, &fill, r->err));
    p->d->fill = fill;
    if (tl_dtype_is_text(type->dtype)) return TL_OK;
    memset(fill, 0, (size_t)type->dtype->size);
    if (p->has_fill) tl_hdf5_convert(type, fill, value.at);
    return TL_OK;
}

/* What netCDF gives beyond the end of a variable that has no fill value of its own. */
static tl_code choose_padding(const parts *p)
{
    const char *usual = tl_cf_default_fill(p->arena, p->d->type->dtype);
    if (!p->fills_chunks) p->d->padding = p->d->fill;
    if (!p->has_fill && usual) p->d->padding = usual;
    return tl_arena_check(p->arena, TL_OK, p->r->err);
}

/* ---- Codecs ---- */

static tl_byte_order stored_order(const dataset *d)
{
    return d->type->is_exact ? d->type->order : (tl_byte_order){0};
}

static tl_code add_conversion(tl_arena *arena, const dataset *d, const tl_codec **codec,
                              tl_error *err)
{
    return d->type->is_exact
               ? TL_OK
               : tl_hdf5_converting_codec(arena, d->file, d->type, d->fill, codec, err);
}

static tl_code chunk_codec(tl_arena *arena, const dataset *d, uint32_t skipped,
                           const tl_codec **out, tl_error *err)
{
    tl_pipeline pipeline;
    TL_TRY(tl_hdf5_pipeline(arena, &d->filters, skipped, &pipeline, err));
    TL_TRY(tl_dense_codec_in(arena, &d->stored, stored_order(d), &pipeline, out, err));
    return add_conversion(arena, d, out, err);
}

/* For a chunk whose bytes are not in the file. Reading it still checks that the file is unchanged.
 */
static const tl_hdf5_chunk placeholder = {.size = 1};

static tl_code whole_codec(const parts *p, const tl_codec **out)
{
    tl_hdf5_reader *r = p->r;
    dataset *d = p->d;
    const int64_t size = tl_product(d->stored.rank, d->shape, d->type->size);
    tl_hdf5_cursor external;
    if (size >= TL_HDF5_HUGE) return tl_hdf5_unsupported(r, "over 2^60 bytes without chunks");
    TL_TRY(body_of(p, TL_HDF5_EXTERNAL_FILES, &external));
    TL_TRY(tl_flat_codec(p->arena, &d->stored, stored_order(d), 0, 0, out, r->err));
    ((tl_codec *)*out)->fill = ((tl_codec *)(*out)->leaf)->fill = d->stored.fill;
    if (external.left && size) {
        TL_TRY(read_external(p, external, size, out));
        d->whole = placeholder;
    } else if (d->whole.address < 0 || !size) {
        d->whole = (tl_hdf5_chunk){0};
    } else {
        if (d->whole.size < size) return tl_hdf5_damaged(r, "it has too few bytes for its shape");
        d->whole.size = size;
        TL_TRY(tl_hdf5_check_range(r, d->whole.address, size));
    }
    return add_conversion(p->arena, d, out, r->err);
}

static tl_code make_codec(const parts *p, const tl_codec **out)
{
    dataset *d = p->d;
    tl_error *err = p->r->err;
    const int own = p->space.rank, rank = own + p->type->rank;
    if (rank > TL_MAX_RANK) return tl_hdf5_unsupported(p->r, "over 32 dimensions");
    d->stored = tl_plain_chunk(d->type->dtype, rank);
    d->stored.fill = d->fill;
    if (!d->type->is_exact) {
        TL_TRY(tl_dtype_sized('V', d->type->size, &d->stored.dtype, err));
        if (!(d->stored.fill = tl_arena_zeroed(p->arena, (size_t)d->type->size)))
            return tl_no_memory(err);
    }
    for (int i = 0; i < rank; i++) {
        d->shape[i] = i < own ? p->space.shape[i] : p->type->shape[i - own];
        d->stored.shape[i] = i < own && p->layout == CHUNKED ? p->chunking.shape[i] : d->shape[i];
    }
    if (p->layout != CHUNKED) return whole_codec(p, out);
    TL_TRY(chunk_codec(p->arena, d, 0, out, err));
    return tl_hdf5_index_create(p->r, p->arena, &p->space, &p->chunking, &d->index);
}

/* ---- The description ---- */

/* Labels must differ, so an array that has one dimension twice gets its label once. */
static tl_code set_schema(const parts *p, const tl_hdf5_dimension *dimensions, const int64_t *shape,
                          tl_description *description)
{
    const tl_codec *codec = description->codec;
    const int rank = codec->rank;
    tl_schema *schema = &description->schema;
    tl_dim dims[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        dims[d] = tl_dim_explicit(0, shape[d]);
        if (d < p->space.rank) dims[d].label = tl_arena_copy(p->arena, dimensions[d].name);
        if (tl_check_labels(d + 1, dims, NULL)) dims[d].label = "";
    }
    TL_TRY(tl_schema_set_domain(schema, rank, dims, p->r->err));
    tl_layout layout = {.rank = rank, .order = tl_constraints_order(rank, codec->order)};
    if (p->layout == CHUNKED) {
        layout.origin = tl_constraints_hard(rank, NULL);
        layout.chunks[TL_WRITE_CHUNK].shape = layout.chunks[TL_READ_CHUNK].shape =
            tl_constraints_hard(rank, codec->shape);
    }
    schema->fill = tl_scalar_spell(p->arena, codec->dtype, codec->fill, TL_SPELL_PLAIN);
    const char *usual = tl_cf_default_fill(p->arena, codec->dtype);
    description->has_netcdf_fill =
        usual && codec->fill && tl_scalar_equal(codec->dtype, usual, codec->fill);
    return tl_schema_set_layout(schema, &layout, p->r->err);
}

tl_code tl_hdf5_describe(tl_hdf5_reader *r, const tl_hdf5_node *node, const tl_hdf5_object *object,
                         tl_description *description)
{
    static const char *const layouts[] = {"compact", "contiguous", "chunked"};
    tl_arena *arena = &description->arena;
    dataset *d = tl_arena_zeroed(arena, sizeof *d);
    if (!d) return tl_no_memory(r->err);
    description->detail = d;
    tl_ref(&r->file->refs);
    TL_TRY(tl_arena_adopt(arena, d->file = r->file, tl_hdf5_file_release, r->err));
    parts p = {.r = r, .header = &object->header, .arena = arena, .d = d};
    tl_hdf5_dimension dimensions[TL_MAX_RANK];
    TL_TRY(read_type(&p));
    TL_TRY(tl_hdf5_space_of(r, p.header, &p.space));
    TL_TRY(read_filters(&p));
    TL_TRY(read_layout(&p));
    TL_TRY(read_fill(&p));
    TL_TRY(make_codec(&p, &description->codec));
    TL_TRY(tl_hdf5_dimensions_of(r, node, object, &p.space, dimensions));

    const tl_codec *codec = description->codec;
    int64_t shape[TL_MAX_RANK];
    for (int i = 0; i < codec->rank; i++)
        shape[i] = d->index && i < p.space.rank ? dimensions[i].length : d->shape[i];
    if (memcmp(shape, d->shape, (size_t)codec->rank * sizeof *shape) != 0)
        TL_TRY(choose_padding(&p));
    tl_json *metadata = tl_json_object(arena);
    tl_json_set_str(arena, metadata, "dtype", codec->dtype->name);
    tl_json_set(arena, metadata, "shape", tl_json_ints(arena, codec->rank, shape));
    tl_json_set_str(arena, metadata, "layout", layouts[p.layout]);
    if (d->index) {
        tl_json_set(arena, metadata, "chunks", tl_json_ints(arena, codec->rank, codec->shape));
        tl_json_set(arena, metadata, "filters", tl_hdf5_filter_names(arena, &d->filters));
    }
    tl_json_set(arena, metadata, "enum", d->type->names);
    TL_TRY(tl_plain_describe(description, metadata, codec, shape, r->err));
    return set_schema(&p, dimensions, shape, description);
}

tl_code tl_hdf5_add_details(tl_hdf5_reader *r, const tl_hdf5_node *node,
                            const tl_hdf5_object *object, tl_arena *arena, tl_json *details)
{
    dataset d = {0};
    parts p = {.r = r, .header = &object->header, .arena = arena, .d = &d};
    tl_hdf5_dimension dimensions[TL_MAX_RANK];
    const tl_json *filters;
    TL_TRY(read_type(&p));
    TL_TRY(tl_hdf5_space_of(r, p.header, &p.space));
    TL_TRY(read_filters(&p));
    TL_TRY(tl_hdf5_dimensions_of(r, node, object, &p.space, dimensions));
    tl_json *names = tl_json_array(arena);
    for (int i = 0; i < p.space.rank + p.type->rank; i++)
        tl_json_push(arena, names,
                     tl_json_string(arena, i < p.space.rank ? dimensions[i].name : ""));
    tl_json_set(arena, details, "dimensions", names);
    tl_json_set(arena, details, "enum", d.type->names);
    if (!tl_hdf5_filters_to_numcodecs(arena, &d.filters, 0, &filters, r->err))
        tl_json_set(arena, details, "filters", filters);
    return TL_OK;
}

/* ---- Chunks ---- */

/* Sets the extents of the cell's part of the dataset, and says whether that is all of it. */
static bool is_interior(const dataset *d, const int64_t *cell, int64_t *valid)
{
    bool is_whole = true;
    for (int i = 0; i < d->stored.rank; i++) {
        valid[i] = d->shape[i] - cell[i] * d->stored.shape[i];
        is_whole &= valid[i] >= d->stored.shape[i];
    }
    return is_whole;
}

static uint32_t skipped_by(const dataset *d, const int64_t *cell, tl_hdf5_chunk chunk)
{
    int64_t valid[TL_MAX_RANK];
    const uint32_t all = (uint32_t)(((uint64_t)1 << d->filters.count) - 1);
    return d->leaves_edges_unfiltered && !is_interior(d, cell, valid) ? all : chunk.skipped & all;
}

tl_code tl_hdf5_locate(const tl_description *description, const int64_t *cell, tl_location *out,
                       tl_error *err)
{
    const dataset *d = description->detail;
    tl_hdf5_chunk chunk = d->whole;
    int64_t valid[TL_MAX_RANK];
    out->codec = description->codec;
    if (d->index) TL_TRY(tl_hdf5_index_find(d->index, cell, &chunk, err));
    const uint32_t skipped = skipped_by(d, cell, chunk);
    if (skipped) TL_TRY(chunk_codec(&out->arena, d, skipped, &out->codec, err));
    if (d->padding && !is_interior(d, cell, valid)) {
        TL_TRY(tl_hdf5_padding_codec(&out->arena, valid, d->padding, chunk.size, &out->codec, err));
        if (!chunk.size) chunk = placeholder;
    }
    out->is_range = true;
    out->offset = d->file->base + chunk.address;
    out->size = chunk.size;
    out->object_size = d->file->stored.size;
    return TL_OK;
}

typedef struct listing {
    const dataset *d;
    tl_chunk_lister *lister;
} listing;

static tl_code report(void *arg, const int64_t *cell, tl_hdf5_chunk chunk, tl_error *err)
{
    const listing *l = arg;
    return l->lister->found(l->lister, cell, l->d->file->base + chunk.address,
                            skipped_by(l->d, cell, chunk) ? -1 : chunk.size, err);
}

tl_code tl_hdf5_list_chunks(const tl_description *description, tl_object *file,
                            tl_chunk_lister *lister, tl_error *err)
{
    const dataset *d = description->detail;
    const char *obstacle = !d->type->is_exact ? "Its elements are stored with padding"
                           : d->padding       ? "It is shorter than its unlimited dimension"
                           : !d->index && !tl_flat_of(description->codec)
                               ? "Its elements lie in external files"
                               : NULL;
    if (obstacle) return tl_fail(err, TL_UNIMPLEMENTED, "%s", obstacle);
    listing l = {.d = d, .lister = lister};
    lister->byte_order = d->type->order;
    TL_TRY(tl_hdf5_filters_to_numcodecs(lister->arena, &d->filters, 0, &lister->codecs, err));
    if (d->index) return tl_hdf5_index_list(d->index, report, &l, err);
    return d->whole.size ? report(&l, (int64_t[TL_MAX_RANK]){0}, d->whole, err) : TL_OK;
}
