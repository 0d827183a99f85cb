/* Gives each chunk of a virtual array a range of a file, or else embeds its bytes. */
#include <math.h>

#include "array/cf/packing.h"
#include "dtype/scalar.h"
#include "group/concat/concat.h"
#include "kernel/walk.h"
#include "ops/refs/refs.h"

/* Of one array. A key counts as REFERENCE_BYTES, and no chunk that small is worth a request. */
#define MOST_EMBEDDED (16 * TL_MIB)
enum { REFERENCE_BYTES = 64 };

typedef struct virtual_array {
    const tl_refs_document *document;
    tl_refs_files *files;
    tl_arena *arena;
    const char *prefix;
    tl_array *array;
    int rank;
    const tl_dtype *dtype;
    tl_joined *joined; /* NULL if it lies in one file. */
    const tl_joined_node *node;
    int axis;       /* Along which its pieces follow each other, or -1. */
    int64_t period; /* It divides the length of each. */
    size_t piece_count;
    tl_chunk_listing *pieces;
    tl_virtual_chunking chunking;
    const char *fill; /* NULL for zeros that mark nothing. */
    const tl_json *metadata;
    tl_description *description; /* Made when the first chunk is embedded. */
    int64_t embedded;
    bool is_embedded_whole;
} virtual_array;

static int64_t cells_along(const virtual_array *v, int d)
{
    return tl_ceil_div(v->array->shape[d], v->chunking.shape[d]);
}

static const char *key_of(const virtual_array *v, tl_arena *arena, const int64_t *cell)
{
    return tl_arena_printf(arena, "%s%s", v->prefix,
                           v->document->format->chunk_key(arena, v->rank, cell));
}

/* ---- The pieces ---- */

static void free_pieces(virtual_array *v)
{
    for (size_t i = 0; v->pieces && i < v->piece_count; i++) tl_arena_free(&v->pieces[i].arena);
}

static tl_code list_piece(void *arg, int64_t i, tl_error *err)
{
    const virtual_array *v = arg;
    tl_arena arena = {0};
    tl_array *piece = v->array;
    tl_code rc = v->joined ? tl_piece_open(&arena, v->joined, v->node,
                                           v->axis < 0 ? 0 : v->joined->order[i], &piece, err)
                           : TL_OK;
    if (!rc) {
        rc = tl_chunk_listing_read(piece, piece->driver->rank < v->rank ? -1 : v->axis, v->period,
                                   v->document->folder_url, &v->pieces[i], err);
        if (rc && v->joined) tl_wrap(err, rc, "In %s", tl_kv_show(piece->driver->kvstore, "").text);
    }
    return tl_arena_finish(&arena, rc, err);
}

/* A piece lacks the first dimension if its file's coordinate is a scalar. */
static tl_virtual_chunking chunking_of(const virtual_array *v, const tl_chunk_listing *piece)
{
    tl_virtual_chunking chunking = piece->chunking;
    if (piece->rank < v->rank) {
        memcpy(chunking.shape + 1, piece->chunking.shape, (size_t)piece->rank * sizeof(int64_t));
        chunking.shape[0] = 1;
    }
    return chunking;
}

static const tl_json *metadata_for(const virtual_array *v, tl_arena *arena,
                                   const tl_virtual_chunking *c)
{
    return v->document->format->metadata(arena, v->document->like, v->array, c, v->fill);
}

static tl_code check_piece(const virtual_array *v, size_t i, tl_error *err)
{
    const tl_chunk_listing *first = v->pieces, *piece = v->pieces + i;
    const tl_virtual_chunking own = chunking_of(v, piece);
    tl_arena arena = {0};
    const char *what =
        memcmp(own.shape, v->chunking.shape, (size_t)v->rank * sizeof *own.shape) ? "chunks"
        : !tl_json_equal(metadata_for(v, &arena, &own), metadata_for(v, &arena, &v->chunking))
            ? "codecs or byte order"
        : memcmp(piece->fill, first->fill, (size_t)v->dtype->size) ? "fill value"
                                                                   : NULL;
    TL_TRY(tl_arena_finish(&arena, TL_OK, err));
    if (what)
        return tl_fail(err, TL_UNIMPLEMENTED, "It differs in its %s between %s and %s", what,
                       tl_kv_show(first->file, "").text, tl_kv_show(piece->file, "").text);
    if (v->joined->edges[i] % own.shape[v->axis] == 0) return TL_OK;
    return tl_fail(err, TL_UNIMPLEMENTED, "It ends within a chunk in %s",
                   tl_kv_show(piece[-1].file, "").text);
}

static tl_code list_pieces(virtual_array *v, tl_error *err)
{
    if (tl_dtype_is_text(v->dtype))
        return tl_fail(err, TL_UNIMPLEMENTED, "Its elements vary in length");
    if (v->node && !v->node->is_as_stored)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "The files differ in its type, packing, missing values or units of time");
    v->piece_count = v->axis < 0 ? 1 : v->joined->order_count;
    for (size_t i = 1; v->axis >= 0 && i <= v->piece_count; i++)
        v->period = (int64_t)tl_common_span(v->period, v->joined->edges[i]);
    if (!(v->pieces = tl_arena_zeroed(v->arena, v->piece_count * sizeof *v->pieces)))
        return tl_no_memory(err);
    TL_TRY(tl_for_each_member(v->piece_count, 0, list_piece, v, err));
    v->chunking = chunking_of(v, v->pieces);
    if (v->chunking.byte_order.fields && !v->document->format->has_mixed_orders)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its fields differ in their byte order");
    for (size_t i = 0; v->document->format->has_codec && i < tl_json_count(v->chunking.codecs);
         i++) {
        const char *id = tl_json_get_str(tl_json_at(v->chunking.codecs, i), "id");
        if (!v->document->format->has_codec(id))
            return tl_fail(err, TL_UNIMPLEMENTED, "Other readers lack its codec \"%s\"", id);
    }
    for (size_t i = 1; i < v->piece_count; i++) TL_TRY(check_piece(v, i, err));
    return TL_OK;
}

/* ---- Embedded chunks ---- */

static tl_code spend(virtual_array *v, int64_t bytes, tl_error *err)
{
    if ((v->embedded = tl_add_saturated(v->embedded, bytes)) <= MOST_EMBEDDED) return TL_OK;
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "Too many of its chunks are cut short, skip a filter, or are absent with a "
                   "fill value that marks nothing");
}

/* The reference that embeds a chunk whose first elements, a box of this shape, are at `data`. */
static tl_code encode(virtual_array *v, const tl_box *box, const char *data, const int64_t *strides,
                      const tl_json **out, tl_error *err)
{
    if (!v->description &&
        tl_description_create(v->document->format->format, v->metadata, NULL, &v->description, err))
        return tl_wrap(err, TL_UNIMPLEMENTED, "A chunk of it has to be encoded anew");
    tl_arena *arena = v->document->arena, scratch = {0};
    tl_box within = *box;
    memset(within.origin, 0, sizeof within.origin);
    tl_selection selection;
    tl_selection_of_box(&within, strides, &selection);
    tl_sink sink = {0};
    const tl_code rc = tl_codec_write(
        v->description->codec, &(tl_chunk_options){.key = "", .keep_fill = true}, NULL,
        &(tl_edit){.selection = &selection, .source = &(tl_source){.data = data}}, &sink, err);
    const tl_json *text =
        rc ? NULL : tl_bytes_to_base64(&scratch, sink.buffer.data, (size_t)sink.buffered);
    *out = text ? tl_json_string(arena, tl_arena_printf(&scratch, "base64:%s", text->text)) : NULL;
    tl_scratch_release(&sink.buffer);
    return tl_arena_check(arena, tl_arena_finish(&scratch, rc, err), err);
}

static tl_code add_embedded(virtual_array *v, const int64_t *cell, const tl_json *value,
                            tl_error *err)
{
    tl_arena *arena = v->document->arena, scratch = {0};
    tl_json_append(arena, v->document->refs, tl_json_string(arena, key_of(v, &scratch, cell)),
                   value);
    return tl_arena_finish(&scratch,
                           spend(v, (int64_t)value->length * 3 / 4 + REFERENCE_BYTES, err), err);
}

static tl_code embed_cell(virtual_array *v, const int64_t *cell, tl_error *err)
{
    tl_box box = {.rank = v->rank};
    for (int d = 0; d < v->rank; d++) {
        box.origin[d] = cell[d] * v->chunking.shape[d];
        box.shape[d] = tl_min(v->chunking.shape[d], v->array->shape[d] - box.origin[d]);
    }
    tl_buffer *values;
    const tl_json *value;
    TL_TRY(tl_buffer_create(v->dtype, v->rank, box.shape, TL_ORDER_C, &values, err));
    tl_code rc = tl_driver_read_box(v->array->driver, v->array->transform, &box, values->data,
                                    values->strides, err);
    if (!rc) rc = encode(v, &box, values->data, values->strides, &value, err);
    tl_buffer_destroy(values);
    return rc ? rc : add_embedded(v, cell, value, err);
}

static void choose_metadata(virtual_array *v)
{
    v->metadata = tl_json_copy(v->arena, metadata_for(v, v->arena, &v->chunking), false);
}

static int64_t decoded_bytes(const virtual_array *v)
{
    return tl_product(v->rank, v->array->shape, v->dtype->size);
}

/* As one chunk. */
static tl_code embed_whole(virtual_array *v, tl_error *err)
{
    const bool is_tiny = decoded_bytes(v) <= REFERENCE_BYTES;
    v->chunking = (tl_virtual_chunking){
        .codecs = is_tiny ? NULL : tl_json_literal(v->arena, "[{\"id\":\"zlib\",\"level\":6}]")};
    for (int d = 0; d < v->rank; d++) v->chunking.shape[d] = tl_max(v->array->shape[d], 1);
    v->is_embedded_whole = true;
    v->embedded = -MOST_EMBEDDED; /* Noise grows a little when it is compressed. */
    choose_metadata(v);
    return decoded_bytes(v) ? embed_cell(v, (int64_t[TL_MAX_RANK]){0}, err) : TL_OK;
}

/* ---- Referenced chunks ---- */

static tl_code address_of(const virtual_array *v, const tl_chunk_listing *piece,
                          const tl_json **out, tl_error *err)
{
    const tl_refs_document *document = v->document;
    const tl_key_text shown = tl_kv_show(piece->file, "");
    const char *path = piece->file->path, *folder = v->files->folder;
    const bool is_below = tl_starts_with(path, folder);
    if (document->folder_url && !is_below)
        return tl_invalid(err, "%s lies outside the folder that \"url\" stands for", shown.text);
    TL_TRY(tl_refs_address(document, piece->file, is_below ? path + strlen(folder) : "", out, err));
    tl_entry *entry = tl_table_insert(&v->files->addresses, (*out)->text, (*out)->length);
    if (!entry) return tl_no_memory(err);
    if (entry->value)
        return tl_json_equal(((tl_refs_file *)entry->value)->stamp, piece->stamp)
                   ? TL_OK
                   : tl_fail(err, TL_ABORTED,
                             "%s has changed meanwhile, or shares its address with another file",
                             shown.text);
    tl_refs_file *file = tl_arena_zeroed(document->arena, sizeof *file);
    if (!file) return tl_no_memory(err);
    TL_TRY(tl_kvstore_keep(document->arena, piece->file, err));
    *file = (tl_refs_file){.store = piece->file,
                           .stamp = tl_json_copy(document->arena, piece->stamp, false)};
    entry->value = file;
    tl_json_append(document->arena, document->stamps, *out, file->stamp);
    return TL_OK;
}

/* False for a chunk beyond the piece's bounds, which is left over from a larger array. */
static bool cell_in_array(const virtual_array *v, size_t piece, const int64_t *row, int64_t *cell)
{
    const int rank = v->pieces[piece].rank;
    cell[0] = 0;
    memcpy(cell + v->rank - rank, row, (size_t)rank * sizeof *cell);
    for (int d = 0; d < v->rank; d++)
        if (cell[d] >= cells_along(v, d)) return false;
    if (v->axis < 0) return true;
    const int64_t extent = v->chunking.shape[v->axis], *edges = v->joined->edges + piece;
    cell[v->axis] += edges[0] / extent;
    return cell[v->axis] < tl_ceil_div(edges[1], extent);
}

static tl_code add_piece(virtual_array *v, size_t i, tl_table *stored, tl_error *err)
{
    const tl_chunk_listing *piece = v->pieces + i;
    const tl_json *address;
    TL_TRY(address_of(v, piece, &address, err));
    for (int64_t n = 0; n < piece->count; n++) {
        const int64_t *row = piece->rows + n * (piece->rank + 2), *range = row + piece->rank;
        int64_t cell[TL_MAX_RANK];
        if (!cell_in_array(v, i, row, cell)) continue;
        if (stored && !tl_table_insert(stored, cell, (size_t)v->rank * sizeof *cell))
            return tl_no_memory(err);
        if (range[1] < 0)
            TL_TRY(embed_cell(v, cell, err));
        else
            tl_refs_add_range(v->document, key_of(v, v->arena, cell), address, range[0], range[1]);
    }
    return tl_arena_check(v->document->arena, tl_work_check(err), err);
}

static tl_code embed_absent(virtual_array *v, const tl_table *stored, tl_error *err)
{
    int64_t cell[TL_MAX_RANK] = {0};
    tl_box whole = {.rank = v->rank};
    const tl_json *value = NULL;
    memcpy(whole.shape, v->chunking.shape, sizeof whole.shape);
    for (int d = 0; d >= 0;) {
        if (!tl_table_find(stored, cell, (size_t)v->rank * sizeof *cell)) {
            if (!value)
                TL_TRY(encode(v, &whole, v->pieces->fill, (int64_t[TL_MAX_RANK]){0}, &value, err));
            TL_TRY(add_embedded(v, cell, value, err));
        }
        for (d = v->rank - 1; d >= 0 && ++cell[d] == cells_along(v, d);) cell[d--] = 0;
    }
    return TL_OK;
}

/* Whether readers would give an absent chunk the value that it has in the files. */
static bool settle_fill(virtual_array *v)
{
    const char *own = v->pieces->fill;
    if (!v->document->format->fill_marks) v->fill = own;
    if (v->fill) return v->fill == own || tl_scalar_equal(v->dtype, v->fill, own);
    if (v->dtype->kind != TL_KIND_FLOAT || !isnan(tl_float_load(v->dtype, own)))
        return tl_all_equal(own, v->dtype->size, "", 1);
    v->fill = own;
    return true;
}

static tl_code add_pieces(virtual_array *v, tl_error *err)
{
    tl_table cells = {0}, *stored = settle_fill(v) ? NULL : &cells;
    tl_code rc = TL_OK;
    choose_metadata(v);
    for (size_t i = 0; !rc && i < v->piece_count; i++) rc = add_piece(v, i, stored, err);
    if (!rc && stored) rc = embed_absent(v, stored, err);
    tl_table_clear(&cells, NULL);
    return rc;
}

/* Readers fetch a coordinate as they open a dataset. */
static bool is_coordinate(const virtual_array *v)
{
    if (v->rank != 1) return false;
    const char *folder = tl_arena_printf(v->arena, "/%s/", v->array->transform->dims[0].label);
    return tl_ends_with(tl_arena_printf(v->arena, "/%s", v->prefix), folder);
}

static tl_code add_chunks(virtual_array *v, tl_error *err)
{
    const bool fits = decoded_bytes(v) <= MOST_EMBEDDED;
    if (decoded_bytes(v) <= REFERENCE_BYTES || (fits && is_coordinate(v)))
        return embed_whole(v, err);
    const size_t before = v->document->refs->length;
    tl_code rc = list_pieces(v, err);
    if (!rc && fits && tl_product(v->rank, v->chunking.shape, v->dtype->size) <= REFERENCE_BYTES)
        return embed_whole(v, err);
    if (!rc) rc = add_pieces(v, err);
    if (rc != TL_UNIMPLEMENTED) return rc;
    if (!fits)
        return tl_wrap(err, rc, "No references can give its values, and it is too large to embed");
    v->document->refs->length = before;
    tl_description_release(v->description);
    v->description = NULL;
    return embed_whole(v, err);
}

tl_code tl_refs_add_chunks(const tl_refs_document *document, tl_refs_files *files, tl_arena *arena,
                           const char *prefix, tl_array *array, tl_json *attributes,
                           tl_virtual_design *out, tl_error *err)
{
    const tl_member member = {.array = array};
    virtual_array v = {.document = document,
                       .files = files,
                       .arena = arena,
                       .prefix = prefix,
                       .array = array,
                       .rank = array->driver->rank,
                       .dtype = array->driver->dtype,
                       .joined = tl_member_joined(member)};
    v.node = v.joined ? tl_member_joined_node(member) : NULL;
    v.axis = v.node ? v.node->axis : -1;
    if (v.dtype->kind <= TL_KIND_FLOAT && document->format->fill_marks)
        v.fill = tl_cf_marker(arena, v.dtype, tl_json_get(attributes, "_FillValue"));
    if (v.fill) tl_json_set(arena, attributes, "_FillValue", NULL);
    const tl_code rc = add_chunks(&v, err);
    *out = (tl_virtual_design){
        .metadata = v.metadata, .chunking = v.chunking, .has_ranges = !v.is_embedded_whole};
    tl_description_release(v.description);
    free_pieces(&v);
    return rc;
}
