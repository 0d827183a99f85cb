/* Reads fractal heaps, which hold links and attributes where there are many, and shared messages.
 */
#include <stdlib.h>

#include "formats/hdf5/object.h"

enum { CHECKS_DIRECT_BLOCKS = 0x02, HUGE_OBJECT_TREE = 1 };
enum { MANAGED, HUGE_OBJECT, TINY_OBJECT };

/* A direct block, which holds the heap's bytes from `offset` on, or a huge object with that id. */
typedef struct piece {
    int64_t offset;
    int64_t address, size;
    const char *data;
} piece;

typedef struct pieces {
    tl_builder list;
    size_t count;
} pieces;

struct tl_hdf5_fractal_heap {
    int64_t id_size, width, first_size, largest_direct;
    int offset_size, length_size; /* In an id. */
    bool has_checksums;
    pieces blocks, huge; /* Sorted. */
};

static piece *pieces_in(const pieces *p)
{
    return (void *)p->list.data;
}

static tl_code add_piece(tl_hdf5_reader *r, pieces *to, piece p)
{
    TL_TRY(tl_hdf5_charge(r, sizeof p));
    tl_builder_add(&to->list, &p, sizeof p);
    if (to->list.failed) return tl_no_memory(r->err);
    to->count++;
    return TL_OK;
}

static int compare_pieces(const void *a, const void *b)
{
    const int64_t x = ((const piece *)a)->offset, y = ((const piece *)b)->offset;
    return (x > y) - (x < y);
}

/* The last that starts at or before `offset`, or NULL. */
static const piece *piece_at(const pieces *p, int64_t offset)
{
    size_t low = 0, high = p->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (pieces_in(p)[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &pieces_in(p)[low - 1] : NULL;
}

static int64_t prefix_size(const tl_hdf5_reader *r, const tl_hdf5_fractal_heap *heap)
{
    return 5 + r->file->address_size + heap->offset_size;
}

/* Adds the direct blocks under an indirect one. Its first two rows have blocks of the same size,
 * and each further row doubles that. */
static tl_code take_indirect(tl_hdf5_reader *r, tl_hdf5_fractal_heap *heap, tl_table *seen,
                             piece block, int64_t rows)
{
    const int first_row_bits = tl_hdf5_log2(heap->first_size) + tl_hdf5_log2(heap->width);
    if (rows < 1 || first_row_bits + rows > 60)
        return tl_hdf5_damaged(r, "a fractal heap has an impossible number of rows");
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_visit(r, seen, block.address));
    TL_TRY(tl_hdf5_read_checked(r, "FHIB", block.address,
                                prefix_size(r, heap) + rows * heap->width * r->file->address_size,
                                &c));
    tl_hdf5_take(&c, prefix_size(r, heap) - 4);
    for (int64_t i = 0; i < rows * heap->width; i++, block.offset += block.size) {
        block.size = heap->first_size << tl_max(i / heap->width - 1, 0);
        if ((block.address = tl_hdf5_address(&c)) < 0) continue;
        TL_TRY(block.size <= heap->largest_direct
                   ? add_piece(r, &heap->blocks, block)
                   : take_indirect(r, heap, seen, block,
                                   tl_hdf5_log2(block.size) - first_row_bits + 1));
    }
    return TL_OK;
}

/* The checksum lies inside the block, and counts as zero. */
static tl_code read_direct(tl_hdf5_reader *r, const tl_hdf5_fractal_heap *heap, piece *block)
{
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(r, "FHDB", block->address, block->size, &c));
    block->data = c.at - 4;
    tl_hdf5_take(&c, prefix_size(r, heap) - 4);
    char *place = (char *)c.at;
    const uint32_t checksum = (uint32_t)tl_hdf5_bits(&c, TL_HDF5_CHECKSUM);
    if (c.overran) return tl_hdf5_damaged(r, "a fractal heap's block is too small");
    if (!heap->has_checksums) return TL_OK;
    tl_store_le32(place, 0);
    return tl_hdf5_verify(r, block->address, (tl_bytes){block->data, block->size}, checksum);
}

static tl_code take_huge(tl_hdf5_reader *r, void *heap, tl_hdf5_cursor record)
{
    piece p = {.address = tl_hdf5_address(&record)};
    p.size = tl_hdf5_length(&record);
    p.offset = tl_hdf5_length(&record);
    return add_piece(r, &((tl_hdf5_fractal_heap *)heap)->huge, p);
}

/* An id that is long enough has the address and length of a huge object, and needs no tree. */
static bool has_long_ids(const tl_hdf5_reader *r, const tl_hdf5_fractal_heap *heap)
{
    return heap->id_size > r->file->address_size + r->file->length_size;
}

static tl_code read_heap(tl_hdf5_reader *r, int64_t address, tl_hdf5_fractal_heap *heap,
                         tl_table *seen)
{
    const int64_t address_size = r->file->address_size, length_size = r->file->length_size;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(r, "FRHP", address, 9, &c));
    tl_hdf5_take(&c, 1);
    heap->id_size = tl_hdf5_number(&c, 2);
    if (tl_hdf5_number(&c, 2)) return tl_hdf5_unsupported(r, "a group whose links are compressed");
    TL_TRY(tl_hdf5_read_checked(r, "FRHP", address, 22 + 3 * address_size + 12 * length_size, &c));
    tl_hdf5_take(&c, 5);
    heap->has_checksums = tl_hdf5_byte(&c) & CHECKS_DIRECT_BLOCKS;
    const int64_t largest_managed = tl_hdf5_number(&c, 4);
    tl_hdf5_length(&c);
    const int64_t huge_tree = tl_hdf5_address(&c);
    tl_hdf5_take(&c, address_size + 9 * length_size);
    heap->width = tl_hdf5_number(&c, 2);
    heap->first_size = tl_hdf5_length(&c);
    heap->largest_direct = tl_hdf5_length(&c);
    heap->offset_size = (int)tl_ceil_div(tl_hdf5_number(&c, 2), 8);
    heap->length_size = (int)tl_min(tl_ceil_div(tl_hdf5_log2(heap->largest_direct), 8),
                                    tl_hdf5_width_of(largest_managed));
    tl_hdf5_take(&c, 2);
    const piece root = {.address = tl_hdf5_address(&c), .size = heap->first_size};
    const int64_t rows = tl_hdf5_number(&c, 2);
    if (!tl_hdf5_is_power_of_two(heap->width) || !tl_hdf5_is_power_of_two(heap->first_size) ||
        heap->largest_direct < heap->first_size)
        return tl_hdf5_damaged(r, "a fractal heap has an impossible header");
    if (root.address >= 0)
        TL_TRY(rows ? take_indirect(r, heap, seen, root, rows) : add_piece(r, &heap->blocks, root));
    piece *blocks = pieces_in(&heap->blocks);
    if (blocks) TL_TRY(tl_hdf5_prefetch(r, &blocks->address, heap->blocks.count, sizeof *blocks));
    for (size_t i = 0; blocks && i < heap->blocks.count; i++) {
        TL_TRY(tl_hdf5_visit(r, seen, blocks[i].address));
        TL_TRY(read_direct(r, heap, &blocks[i]));
    }
    if (huge_tree < 0 || has_long_ids(r, heap)) return TL_OK;
    TL_TRY(tl_hdf5_btree2_walk(r, huge_tree, HUGE_OBJECT_TREE, take_huge, heap));
    if (heap->huge.count)
        qsort(pieces_in(&heap->huge), heap->huge.count, sizeof(piece), compare_pieces);
    return TL_OK;
}

static void free_pieces(void *arg)
{
    const tl_hdf5_fractal_heap *heap = arg;
    free(heap->blocks.list.data);
    free(heap->huge.list.data);
}

tl_code tl_hdf5_fractal_heap_read(tl_hdf5_reader *r, int64_t address,
                                  const tl_hdf5_fractal_heap **out)
{
    tl_hdf5_fractal_heap *heap;
    tl_table seen = {0};
    TL_TRY(tl_hdf5_allocate(r, 1, sizeof *heap, (void *)&heap));
    TL_TRY(tl_arena_adopt(r->arena, heap, free_pieces, r->err));
    const tl_code rc = read_heap(r, address, heap, &seen);
    tl_table_clear(&seen, NULL);
    *out = heap;
    return rc;
}

tl_code tl_hdf5_fractal_heap_get(tl_hdf5_reader *r, const tl_hdf5_fractal_heap *heap,
                                 tl_hdf5_cursor id, tl_hdf5_cursor *out)
{
    const int flags = tl_hdf5_byte(&id), kind = flags >> 4;
    if (kind == HUGE_OBJECT && has_long_ids(r, heap)) {
        const int64_t address = tl_hdf5_address(&id);
        return tl_hdf5_read(r, address, tl_hdf5_length(&id), out);
    }
    if (kind == HUGE_OBJECT) {
        const int64_t number = tl_hdf5_number(&id, (int)tl_min(heap->id_size - 1, 8));
        const piece *p = piece_at(&heap->huge, number);
        if (p && p->offset == number) return tl_hdf5_read(r, p->address, p->size, out);
    } else if (kind == TINY_OBJECT) {
        *out = tl_hdf5_take(&id, (flags & 15) + 1);
        if (!id.overran) return TL_OK;
    } else if (kind == MANAGED) {
        const int64_t offset = tl_hdf5_number(&id, heap->offset_size);
        const piece *p = piece_at(&heap->blocks, offset);
        tl_hdf5_cursor block = tl_hdf5_cursor_of(r->file, p ? p->data : "", p ? p->size : 0);
        tl_hdf5_take(&block, p ? offset - p->offset : -1);
        *out = tl_hdf5_take(&block, tl_hdf5_number(&id, heap->length_size));
        if (!block.overran && !id.overran) return tl_hdf5_charge(r, out->left);
    }
    return tl_hdf5_damaged(r, "an object is missing from its fractal heap");
}
