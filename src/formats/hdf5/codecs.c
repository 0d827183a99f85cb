/* Codecs for the datasets whose stored bytes are not simply the array's elements. They only read.
 */
#include "codec/dense.h"
#include "formats/derived.h"
#include "formats/hdf5/dataset.h"

/* The strings of a piece are fetched ahead from this many collections of the global heap. */
enum { PREFETCHED_COLLECTIONS = 64 };

typedef struct wrapper {
    tl_codec base, leaf;
    const tl_codec *wrapped;
    /* Converting. */
    tl_hdf5_file *file;
    const tl_hdf5_type *type;
    /* Padding. */
    const void *padding;
    bool is_stored;
    int64_t edges[TL_MAX_RANK][3];
    /* External storage. */
    const tl_reference *parts;
    int64_t part_count;
} wrapper;

static wrapper *wrap(tl_arena *arena, const tl_codec_ops *ops, const tl_codec **codec)
{
    wrapper *w = tl_arena_zeroed(arena, sizeof *w);
    if (!w) return NULL;
    w->wrapped = *codec;
    w->base = **codec;
    w->leaf = *(*codec)->leaf;
    w->base.ops = w->leaf.ops = ops;
    w->base.leaf = w->leaf.leaf = (*codec)->leaf == *codec ? &w->base : &w->leaf;
    *codec = &w->base;
    return w;
}

/* One read, split over a grid. */
typedef struct reading {
    const wrapper *codec;
    const tl_chunk_options *options;
    tl_stored stored;
    char *buffer;
    tl_split split;
} reading;

static tl_code read_parts(reading *r, const tl_selection *selection, const tl_grid *grid,
                          tl_loop_body body, tl_error *err)
{
    tl_arena arena = {0};
    tl_code rc = tl_split_init(&r->split, selection, grid, &arena, err);
    if (!rc) rc = tl_parallel_for(r->split.count, r->codec->base.working_set, body, r, err);
    return tl_arena_finish(&arena, rc, err);
}

/* ---- Converting ---- */

typedef struct conversion {
    tl_element_op op;
    const tl_hdf5_type *type;
    tl_hdf5_reader reader;
    tl_code code;
    int64_t string_bytes;
    int64_t collections[PREFETCHED_COLLECTIONS];
    size_t collection_count;
} conversion;

static void convert_line(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    for (int64_t i = 0; i < line.count; i++)
        tl_hdf5_convert(((const conversion *)op)->type, to + i * line.to, from + i * line.from);
}

static void note_collections(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    conversion *c = (conversion *)op;
    for (int64_t i = 0; i < line.count && c->collection_count < PREFETCHED_COLLECTIONS; i++) {
        tl_hdf5_cursor element =
            tl_hdf5_cursor_of(c->reader.file, from + i * line.from, c->type->size);
        if (!tl_hdf5_number(&element, 4)) continue;
        /* Collections lie side by side, so one for each page will do. */
        const int64_t address = tl_hdf5_address(&element), page = c->reader.file->page_size;
        if (!c->collection_count ||
            c->collections[c->collection_count - 1] / page != address / page)
            c->collections[c->collection_count++] = address;
    }
}

static tl_code load_string(conversion *c, char *to, const char *from)
{
    tl_hdf5_reader *r = &c->reader;
    tl_bytes text;
    TL_TRY(tl_hdf5_global_heap_get(r, tl_hdf5_cursor_of(r->file, from, c->type->size), 1, &text));
    const size_t size = strnlen(text.data, (size_t)text.size);
    /* More than the file has can only come from strings that share their bytes. */
    if ((c->string_bytes += (int64_t)size) > r->file->stored.size)
        TL_TRY(tl_limit_check(TL_LIMIT_STRING_BYTES, c->string_bytes,
                              "The size of one chunk's strings", r->err));
    return tl_is_utf8(text.data, size)
               ? tl_string_assign(to, text.data, size, r->err)
               : tl_undecodable(r->err, "The chunk holds a string that is not UTF-8");
}

static void load_strings(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    conversion *c = (conversion *)op;
    for (int64_t i = 0; i < line.count && !c->code; i++)
        c->code = load_string(c, to + i * line.to, from + i * line.from);
}

static tl_code convert(const wrapper *codec, const tl_selection *selection, char *buffer,
                       tl_block block, tl_error *err)
{
    tl_arena arena = {0};
    const bool is_text = tl_dtype_is_text(codec->base.dtype);
    conversion c = {.op = {.run = is_text ? note_collections : convert_line,
                           .size = codec->base.dtype->size,
                           .dtype = codec->base.dtype},
                    .type = codec->type,
                    .reader = {.file = codec->file, .arena = &arena, .err = err}};
    tl_selection_load(selection, buffer, block, &c.op);
    if (!is_text) return TL_OK;
    c.code = tl_hdf5_prefetch(&c.reader, c.collections, c.collection_count, sizeof *c.collections);
    c.op.run = load_strings;
    tl_selection_load(selection, buffer, block, &c.op);
    return tl_arena_finish(&arena, tl_hdf5_reader_finish(&c.reader, c.code), err);
}

/* Reads the stored elements in the box around a part, and converts those that are selected. */
static tl_code convert_part(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    const tl_codec *wrapped = r->codec->wrapped;
    int64_t cell[TL_MAX_RANK];
    tl_selection part, whole;
    tl_box box;
    tl_scratch stored = {0};
    tl_split_part(&r->split, index, cell, &part);
    tl_selection_bounds(&part, &box);
    TL_TRY(tl_scratch_reserve_chunk(&stored, tl_product(box.rank, box.shape, wrapped->dtype->size),
                                    err));
    const tl_buffer dense =
        tl_buffer_dense(stored.data, wrapped->dtype, box.rank, box.shape, TL_ORDER_C);
    tl_block block = {.data = stored.data, .strides = dense.strides};
    for (int d = 0; d < box.rank; d++) block.offset -= box.origin[d] * dense.strides[d];
    tl_selection_of_box(&box, dense.strides, &whole);
    tl_code rc = wrapped->ops->read(wrapped, r->options, r->stored, &whole, stored.data, err);
    if (!rc) rc = convert(r->codec, &part, r->buffer, block, err);
    tl_scratch_release(&stored);
    return rc;
}

static tl_code read_converting(const tl_codec *base, const tl_chunk_options *options,
                               tl_stored stored, const tl_selection *selection, char *buffer,
                               tl_error *err)
{
    reading r = {
        .codec = (const wrapper *)base, .options = options, .stored = stored, .buffer = buffer};
    const tl_dense *dense = tl_dense_of(r.codec->wrapped);
    tl_grid grid;
    if (dense) TL_TRY(tl_dense_check_size(dense, stored.size, err));
    tl_grid_regular(&grid, base->rank, base->leaf->shape);
    return read_parts(&r, selection, &grid, convert_part, err);
}

tl_code tl_hdf5_converting_codec(tl_arena *arena, tl_hdf5_file *file, const tl_hdf5_type *type,
                                 const void *fill, const tl_codec **codec, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_converting,
                                     .is_scattered = tl_codec_never_scattered};
    wrapper *w = wrap(arena, &ops, codec);
    if (!w) return tl_no_memory(err);
    w->file = file;
    w->type = type;
    tl_codec *both[] = {&w->base, &w->leaf};
    for (int i = 0; i < 2; i++) {
        both[i]->working_set = tl_add_saturated(both[i]->working_set, w->wrapped->leaf->bytes);
        both[i]->dtype = type->dtype;
        both[i]->fill = fill;
        both[i]->bytes = tl_product(both[i]->rank, both[i]->shape, type->dtype->size);
    }
    return TL_OK;
}

/* ---- Padding ---- */

static tl_code pad_part(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    const wrapper *w = r->codec;
    int64_t cell[TL_MAX_RANK];
    tl_selection part;
    tl_split_part(&r->split, index, cell, &part);
    bool is_valid = true;
    for (int d = 0; d < part.rank; d++) is_valid &= !cell[d] && w->edges[d][1];
    if (is_valid)
        return w->is_stored
                   ? w->wrapped->ops->read(w->wrapped, r->options, r->stored, &part, r->buffer, err)
                   : tl_codec_read_absent(w->wrapped, r->options, &part, r->buffer, err);
    tl_selection_fill(&part, r->buffer, w->padding, w->base.dtype);
    return TL_OK;
}

static tl_code read_padding(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                            const tl_selection *selection, char *buffer, tl_error *err)
{
    reading r = {
        .codec = (const wrapper *)base, .options = options, .stored = stored, .buffer = buffer};
    tl_grid grid;
    tl_grid_regular(&grid, base->rank, base->shape);
    for (int d = 0; d < base->rank; d++) {
        const int64_t *edges = r.codec->edges[d];
        if (edges[1] && edges[1] < edges[2])
            grid.dims[d] = (tl_grid_dim){.extent = edges[2], .edges = edges, .cell_count = 2};
    }
    return read_parts(&r, selection, &grid, pad_part, err);
}

tl_code tl_hdf5_padding_codec(tl_arena *arena, const int64_t *valid, const void *padding,
                              bool is_stored, const tl_codec **codec, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_padding,
                                     .is_scattered = tl_codec_never_scattered};
    wrapper *w = wrap(arena, &ops, codec);
    if (!w) return tl_no_memory(err);
    w->padding = padding;
    w->is_stored = is_stored;
    for (int d = 0; d < w->base.rank; d++) {
        w->edges[d][1] = tl_clamp(valid[d], 0, w->base.shape[d]);
        w->edges[d][2] = w->base.shape[d];
    }
    return TL_OK;
}

/* ---- External storage ---- */

/* The parts as one object. It lives on the stack. */
typedef struct joined {
    tl_object base;
    const wrapper *codec;
} joined;

/* Reads what the ranges have of the part that starts at `start`. */
static tl_code read_part(const tl_reference *part, int64_t start, const tl_range *ranges, int count,
                         tl_range *shares, tl_error *err)
{
    int found = 0;
    for (const tl_range *range = ranges; range < ranges + count; range++) {
        const int64_t first = tl_max(range->offset, start),
                      end = tl_min(range->offset + range->size, start + part->size);
        if (first < end)
            shares[found++] = (tl_range){.offset = first - start,
                                         .size = end - first,
                                         .to = range->to + (first - range->offset)};
    }
    if (!found) return TL_OK;
    tl_object *object;
    TL_TRY(tl_reference_open(part, (tl_access){.offset = shares->offset, .size = shares->size},
                             &object, err));
    const tl_code rc = object->ops->read(object, shares, found, err);
    tl_object_release(object);
    return rc;
}

static tl_code read_joined(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    const wrapper *w = ((joined *)object)->codec;
    tl_scratch shares = {0};
    tl_code rc = tl_scratch_reserve(&shares, count * (int64_t)sizeof *ranges, 0, err);
    for (int64_t i = 0, start = 0; !rc && i < w->part_count; start += w->parts[i++].size)
        rc = read_part(&w->parts[i], start, ranges, count, (void *)shares.data, err);
    tl_scratch_release(&shares);
    return rc;
}

static tl_code read_external(const tl_codec *base, const tl_chunk_options *options,
                             tl_stored stored, const tl_selection *selection, char *buffer,
                             tl_error *err)
{
    static const tl_object_ops ops = {.read = read_joined};
    const wrapper *w = (const wrapper *)base;
    joined all = {.base = {.refs = 1,
                           .ops = &ops,
                           .size = w->wrapped->bytes,
                           .is_remote = stored.object->is_remote,
                           .takes_one_range = stored.object->takes_one_range},
                  .codec = w};
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    return w->wrapped->ops->read(w->wrapped, options,
                                 (tl_stored){.object = &all.base, .size = all.base.size}, selection,
                                 buffer, err);
}

tl_code tl_hdf5_external_codec(tl_arena *arena, const tl_reference *parts, int64_t count,
                               const tl_codec **codec, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_external,
                                     .is_scattered = tl_codec_never_scattered};
    wrapper *w = wrap(arena, &ops, codec);
    if (!w) return tl_no_memory(err);
    w->parts = parts;
    w->part_count = count;
    return TL_OK;
}
