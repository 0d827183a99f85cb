/* The codec of a tensor that is stored in pieces. Their edges make a grid, each cell of which lies
 * in one piece. */
#include <stdlib.h>

#include "formats/dcp/dcp.h"
#include "formats/derived.h"
#include "kv/adapter.h"
#include "util/order.h"

/* Pieces whose edges do not line up cut each other into cells. */
enum { MOST_CELLS_A_PIECE = 64 };
/* The header of a piece of this size is kept if only a part of the piece is read. That spares
 * checking all of it again for the next part. */
#define LARGE_PIECE TL_MIB

typedef struct piece {
    tl_dcp_piece place;
    tl_description *_Atomic kept;
} piece;

typedef struct pieced {
    tl_codec base;
    const tl_kvstore *folder;
    const char *name;
    const tl_format *format;
    size_t count;
    piece *pieces;
    tl_grid grid;
    piece **of_cell; /* In C order. */
} pieced;

tl_code tl_dcp_open_piece(const tl_kvstore *folder, const tl_dcp_piece *place, tl_object **out,
                          tl_error *err)
{
    tl_object *file;
    *out = NULL;
    /* A small piece comes whole with the request that opens a remote file. */
    const tl_access access = {.offset = place->offset, .size = tl_min(place->size, 64 * TL_KIB)};
    TL_TRY(tl_kv_open(folder, place->file, access, &file, err));
    const tl_code rc = !file ? tl_fail(err, TL_DATA_LOSS, "It is missing")
                       : place->offset + place->size > file->size
                           ? tl_fail(err, TL_DATA_LOSS, "It is truncated")
                           : tl_object_slice(file, place->offset, place->size, out, err);
    tl_object_release(file);
    return rc;
}

/* The arena holds the description. */
static tl_code describe_piece(const pieced *codec, const piece *p, tl_object *object,
                              tl_arena *arena, tl_description **out, tl_error *err)
{
    const tl_torch_file *file;
    tl_torch_tensor tensor = {0};
    tl_builder all = {0};
    TL_TRY(tl_torch_file_read(arena, object, codec->folder->kv->safe, &file, err));
    const tl_code rc =
        tl_torch_tree(arena, file, p->place.value_name ? p->place.value_name : codec->name, &all,
                      &(const tl_json *){NULL}, err);
    for (size_t i = 0; i < all.length / sizeof tensor && !tl_streq(tensor.name, codec->name); i++)
        memcpy(&tensor, all.data + i * sizeof tensor, sizeof tensor);
    free(all.data);
    if (rc) return rc;
    if (!tensor.shape || !tl_streq(tensor.name, codec->name) || tensor.dtype != codec->base.dtype ||
        tensor.rank != codec->base.rank ||
        memcmp(tensor.shape, p->place.shape, (size_t)tensor.rank * sizeof *tensor.shape) != 0)
        return tl_fail(err, TL_DATA_LOSS, "A piece is not the tensor that the metadata says it is");
    TL_TRY(tl_description_blank(arena, codec->format, NULL, out, err));
    (*out)->generation = object->generation;
    return tl_arena_check(&(*out)->arena, tl_torch_describe(file, &tensor, *out, err), err);
}

typedef struct reading {
    const pieced *codec;
    const tl_chunk_options *options;
    char *buffer;
    tl_split split;
} reading;

static tl_code read_opened(const reading *r, piece *p, tl_object *object,
                           const tl_selection *selection, tl_arena *arena, tl_error *err)
{
    tl_description *d = p->kept, *none = NULL;
    if (d && !tl_kv_is_unchanged(r->codec->folder, p->place.file, object, &d->generation))
        return tl_undecodable(err, "It has changed since it was opened; open it again");
    if (!d) TL_TRY(describe_piece(r->codec, p, object, arena, &d, err));
    if (p->place.size >= LARGE_PIECE && !tl_selection_covers(selection, p->place.shape) &&
        atomic_compare_exchange_strong(&p->kept, &none, d))
        tl_ref(&d->refs);
    const tl_range range = tl_plain_flat_range(d);
    const tl_stored stored = {.object = object, .offset = range.offset, .size = range.size};
    return d->codec->ops->read(d->codec, r->options, stored, selection, r->buffer, err);
}

static size_t cell_number(const tl_grid *grid, const int64_t *cell)
{
    int64_t number = 0;
    for (int d = 0; d < grid->rank; d++) number = number * grid->dims[d].cell_count + cell[d];
    return (size_t)number;
}

static tl_code read_cell(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    int64_t cell[TL_MAX_RANK];
    tl_selection part;
    tl_split_part(&r->split, index, cell, &part);
    piece *p = r->codec->of_cell[cell_number(&r->codec->grid, cell)];
    for (int d = 0; d < part.rank; d++) part.start[d] -= p->place.origin[d];
    tl_arena arena = {0};
    tl_object *object;
    tl_code rc = tl_dcp_open_piece(r->codec->folder, &p->place, &object, err);
    if (!rc) rc = read_opened(r, p, object, &part, &arena, err);
    tl_object_release(object);
    rc = tl_arena_finish(&arena, rc, err);
    return rc == TL_WOULD_BLOCK ? rc
                                : tl_kv_wrap(r->codec->folder, p->place.file, "reading", rc, err);
}

static tl_code read_pieces(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                           const tl_selection *selection, char *buffer, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    reading r = {.codec = (const pieced *)base, .options = options, .buffer = buffer};
    tl_arena arena = {0};
    tl_code rc = tl_split_init(&r.split, selection, &r.codec->grid, &arena, err);
    if (!rc) rc = tl_parallel_for(r.split.count, base->working_set, read_cell, &r, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code find_edges(tl_arena *arena, const pieced *codec, int d, tl_grid_dim *out,
                          tl_error *err)
{
    const int64_t extent = codec->base.shape[d];
    int64_t *edges = tl_arena_array(arena, 2 * codec->count + 2, sizeof *edges);
    size_t count = 0;
    if (!edges) return tl_no_memory(err);
    edges[count++] = 0;
    edges[count++] = extent;
    for (const piece *p = codec->pieces; p < codec->pieces + codec->count; p++) {
        edges[count++] = p->place.origin[d];
        edges[count++] = p->place.origin[d] + p->place.shape[d];
        if (edges[count - 1] > extent)
            return tl_undecodable(err, "A piece lies outside the tensor");
    }
    qsort(edges, count, sizeof *edges, tl_compare_int64);
    *out = (tl_grid_dim){.edges = edges};
    for (size_t i = 1; i < count; i++)
        if (edges[i] != edges[out->cell_count]) edges[++out->cell_count] = edges[i];
    return TL_OK;
}

/* Gives the piece its cells, and counts them. */
static tl_code claim_cells(pieced *codec, piece *p, int64_t *claimed, tl_error *err)
{
    const tl_grid *grid = &codec->grid;
    int64_t first[TL_MAX_RANK], counts[TL_MAX_RANK], cell[TL_MAX_RANK];
    for (int d = 0; d < grid->rank; d++) {
        const int64_t last = p->place.origin[d] + p->place.shape[d] - 1;
        cell[d] = first[d] = tl_grid_cell_of(&grid->dims[d], p->place.origin[d]);
        counts[d] = tl_grid_cell_of(&grid->dims[d], last) + 1 - first[d];
    }
    do {
        piece **owner = &codec->of_cell[cell_number(grid, cell)];
        if (*owner) return tl_undecodable(err, "Its pieces overlap");
        *owner = p;
        ++*claimed;
    } while (tl_next_position(grid->rank, first, counts, cell));
    return TL_OK;
}

static tl_code lay_out(tl_arena *arena, pieced *codec, tl_error *err)
{
    int64_t cells = 1, claimed = 0;
    codec->grid.rank = codec->base.rank;
    for (int d = 0; d < codec->base.rank; d++) {
        TL_TRY(find_edges(arena, codec, d, &codec->grid.dims[d], err));
        cells = tl_mul_saturated(cells, codec->grid.dims[d].cell_count);
    }
    if (codec->count && cells / MOST_CELLS_A_PIECE > (int64_t)codec->count)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its pieces are too far from forming a grid");
    if (!(codec->of_cell = (piece **)tl_arena_zeroed(arena, (size_t)cells * sizeof(piece *))))
        return tl_no_memory(err);
    for (size_t i = 0; i < codec->count; i++)
        TL_TRY(claim_cells(codec, &codec->pieces[i], &claimed, err));
    return claimed == cells ? TL_OK : tl_fail(err, TL_DATA_LOSS, "Its pieces leave a gap");
}

static void release_kept(void *arg)
{
    const pieced *codec = arg;
    for (size_t i = 0; i < codec->count; i++)
        if (codec->pieces[i].kept) tl_description_release(codec->pieces[i].kept);
}

tl_code tl_dcp_describe(const tl_kvstore *folder, const tl_dcp_entry *entry, int64_t metadata_size,
                        tl_description *description, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_pieces, .is_scattered = tl_codec_never_scattered};
    tl_arena *arena = &description->arena;
    const int64_t bytes = tl_product(entry->rank, entry->shape, entry->dtype->size);
    const tl_flat_array whole = {
        .dtype = entry->dtype, .rank = entry->rank, .shape = entry->shape, .file_size = bytes};
    if (bytes == INT64_MAX) return tl_undecodable(err, "It has too many elements");
    TL_TRY(tl_plain_describe_flat(description, &whole, err));
    if (!bytes) return TL_OK;
    pieced *codec = tl_arena_zeroed(arena, sizeof *codec);
    piece *pieces = tl_arena_zeroed(arena, (entry->count + 1) * sizeof *pieces);
    if (!codec || !pieces) return tl_no_memory(err);
    *codec = (pieced){.base = tl_codec_like_flat(description->codec, &ops),
                      .folder = folder,
                      .name = tl_arena_copy(arena, entry->name),
                      .format = description->format,
                      .count = entry->count,
                      .pieces = pieces};
    codec->base.has_checksum = true;
    for (size_t i = 0; i < entry->count; i++) {
        tl_dcp_piece *place = &pieces[i].place;
        *place = entry->pieces[i];
        place->file = tl_arena_copy(arena, place->file);
        if (place->value_name) place->value_name = tl_arena_copy(arena, place->value_name);
        place->origin = tl_keep_extents(arena, entry->rank, place->origin);
        place->shape = tl_keep_extents(arena, entry->rank, place->shape);
    }
    TL_TRY(tl_arena_check(arena, tl_kvstore_keep(arena, folder, err), err));
    TL_TRY(tl_arena_adopt(arena, codec, release_kept, err));
    TL_TRY(lay_out(arena, codec, err));
    description->codec = &codec->base;
    tl_plain_set_flat_range(description, (tl_range){.size = metadata_size}, metadata_size);
    return TL_OK;
}
