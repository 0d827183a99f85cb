/* Finds chunks in any of HDF5's indexes.
 *
 * Each is held as one kind of tree, whose keys number the cells of the grid. A node is a decoded
 * block of the index, and is read by the first lookup that reaches it. So the lookups of one read,
 * which run side by side, fetch the blocks of each level together.
 */
#include <stdlib.h>

#include "formats/hdf5/dataset.h"

enum { CHUNK_BTREE1 = 1, CHUNK_BTREE2 = 10, FILTERED_CHUNK_BTREE2 = 11 };

/* What an entry leads to. */
typedef enum target {
    CHUNK,
    BTREE1_NODE,
    BTREE2_HEADER,
    BTREE2_NODE,
    FIXED_HEADER,
    EXTENSIBLE_HEADER,
    SUPER_BLOCK,
    DATA_BLOCK,
    PAGE
} target;

typedef struct entry {
    int64_t address; /* First, for tl_hdf5_prefetch. */
    int64_t key;     /* Of a chunk, or the least in a block. */
    int64_t size;    /* The bytes of a chunk, or the records or elements in a block. */
    struct node *_Atomic child;
    tl_latch latch; /* Held by the lookup that reads the child. */
    uint32_t skipped;
    target target;
    int level; /* Of a B-tree's node, or the number of a super block. */
} entry;

typedef struct node {
    int64_t count;
    entry entries[]; /* By key. */
} node;

struct tl_hdf5_index {
    tl_hdf5_file *file;
    tl_hdf5_chunking chunking;
    int rank, order[TL_MAX_RANK]; /* The dimensions, from the largest stride down. */
    int64_t grid[TL_MAX_RANK], strides[TL_MAX_RANK], key_count;
    entry root;
    _Atomic int64_t bytes;
    /* From the index's header, which is read before any other block. */
    tl_hdf5_btree2 tree;
    int64_t element_size, page_elements, fewest_elements;
    int offset_size;
};

/* The making of one node, whose keys lie from that of its entry up to `end`. */
typedef struct loader {
    tl_hdf5_reader *r;
    tl_hdf5_index *index;
    const entry *from;
    int64_t end, last_key;
    tl_builder node;
} loader;

static tl_code impossible(const loader *l)
{
    return tl_hdf5_damaged(l->r, "a chunk index is out of order, or does not fit its dataset");
}

static tl_code add(loader *l, entry e)
{
    if (e.key < l->last_key || e.key > l->end) return impossible(l);
    l->last_key = e.key + (e.target == CHUNK);
    if (e.address < 0) return TL_OK;
    if (e.target == CHUNK && (!e.size || e.key == l->end)) return impossible(l);
    TL_TRY(tl_limit_check(TL_LIMIT_SHARD_INDEX_BYTES, l->index->bytes + (int64_t)l->node.length,
                          "The size of a chunk index", l->r->err));
    tl_builder_add(&l->node, &e, sizeof e);
    return TL_OK;
}

/* ---- B-trees ---- */

/* Takes a chunk's coordinates. Those beyond the grid, as a dataset that shrank may have, get the
 * key just after the cells that precede them, which the strides leave free. */
static tl_code take_key(const loader *l, tl_hdf5_cursor *c, bool counts_elements, int64_t *key,
                        bool *is_inside)
{
    const tl_hdf5_index *index = l->index;
    *key = 0;
    *is_inside = true;
    for (int d = 0; d < index->rank; d++) {
        const int64_t unit = counts_elements ? index->chunking.shape[d] : 1,
                      start = tl_hdf5_number(c, 8), cell = tl_min(start / unit, index->grid[d]);
        if (start % unit) return impossible(l);
        if (*is_inside) *key += cell * index->strides[d];
        *is_inside &= cell < index->grid[d];
    }
    return TL_OK;
}

static tl_code load_btree1_node(loader *l)
{
    tl_hdf5_btree1_node n;
    TL_TRY(tl_hdf5_btree1_read(l->r, l->from->address, CHUNK_BTREE1, l->from->level,
                               16 + 8 * (int64_t)l->index->rank, &n));
    for (int64_t i = 0; i < n.count; i++) {
        entry e = {.target = n.level ? BTREE1_NODE : CHUNK,
                   .level = n.level - 1,
                   .size = tl_hdf5_number(&n.entries, 4)};
        bool is_inside;
        e.skipped = (uint32_t)tl_hdf5_bits(&n.entries, 4);
        TL_TRY(take_key(l, &n.entries, true, &e.key, &is_inside));
        tl_hdf5_take(&n.entries, 8);
        if ((e.address = tl_hdf5_address(&n.entries)) < 0) return impossible(l);
        if (n.level || is_inside) TL_TRY(add(l, e));
    }
    return TL_OK;
}

/* Takes the `size` bytes that give a chunk's address, and with filters its size and mask. */
static tl_code take_chunk(const loader *l, tl_hdf5_cursor *c, int64_t size, entry *out)
{
    const tl_hdf5_chunking *chunking = &l->index->chunking;
    const int64_t rest = size - c->file->address_size;
    *out = (entry){.address = tl_hdf5_address(c), .size = chunking->root.size};
    if (chunking->is_filtered ? rest <= 4 || rest > 12 : rest) return impossible(l);
    if (!rest) return TL_OK;
    out->size = tl_hdf5_number(c, (int)rest - 4);
    out->skipped = (uint32_t)tl_hdf5_bits(c, 4);
    return TL_OK;
}

static tl_code load_btree2_node(loader *l, int depth, tl_hdf5_btree2_child at)
{
    const tl_hdf5_btree2 *tree = &l->index->tree;
    tl_hdf5_cursor records;
    tl_hdf5_btree2_child *children;
    TL_TRY(tl_hdf5_btree2_read(l->r, tree, depth, at, &records, &children));
    for (int64_t i = 0;; i++) {
        if (children)
            TL_TRY(add(l, (entry){.address = children[i].address,
                                  .key = l->last_key,
                                  .size = children[i].count,
                                  .target = BTREE2_NODE,
                                  .level = depth - 1}));
        if (i == at.count) return TL_OK;
        entry e;
        bool is_inside;
        TL_TRY(take_chunk(l, &records, tree->record_size - 8 * (int64_t)l->index->rank, &e));
        TL_TRY(take_key(l, &records, false, &e.key, &is_inside));
        if (is_inside) TL_TRY(add(l, e));
        l->last_key = tl_max(l->last_key, e.key);
    }
}

static tl_code load_btree2_header(loader *l)
{
    tl_hdf5_btree2 *tree = &l->index->tree;
    const int type = l->index->chunking.is_filtered ? FILTERED_CHUNK_BTREE2 : CHUNK_BTREE2;
    TL_TRY(tl_hdf5_btree2_open(l->r, l->from->address, type, tree));
    return tree->root.address < 0 ? TL_OK : load_btree2_node(l, tree->depth, tree->root);
}

/* ---- Fixed and extensible arrays ---- */

static tl_code take_elements(loader *l, tl_hdf5_cursor *c, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        entry e;
        TL_TRY(take_chunk(l, c, l->index->element_size, &e));
        e.key = l->from->key + i;
        TL_TRY(add(l, e));
    }
    return TL_OK;
}

/* A block starts with its signature, version, client, the header's address, and `extra` bytes. */
static int64_t prefix_size(const loader *l, int64_t extra)
{
    return 6 + l->r->file->address_size + extra;
}

static tl_code read_block(const loader *l, const char *signature, int64_t address, int64_t extra,
                          int64_t size, tl_hdf5_cursor *out)
{
    const int64_t prefix = prefix_size(l, extra);
    TL_TRY(tl_hdf5_read_checked(l->r, signature, address, tl_add_saturated(prefix, size), out));
    tl_hdf5_take(out, prefix - 4);
    return TL_OK;
}

/* Adds those pages of a data block that have been written. `block` has the address of its first. */
static tl_code add_pages(loader *l, entry block, const char *bitmap, int64_t first_bit)
{
    const int64_t per_page = l->index->page_elements,
                  page_size = per_page * l->index->element_size + TL_HDF5_CHECKSUM;
    TL_TRY(tl_hdf5_check_range(l->r, block.address, 0));
    for (int64_t i = 0, bit = first_bit; i * per_page < block.size; i++, bit++)
        if (bitmap[bit / 8] & 0x80 >> bit % 8)
            TL_TRY(add(l, (entry){.address = tl_add_saturated(block.address,
                                                              tl_mul_saturated(i, page_size)),
                                  .key = block.key + i * per_page,
                                  .size = tl_min(per_page, block.size - i * per_page),
                                  .target = PAGE}));
    return TL_OK;
}

static tl_code load_fixed_header(loader *l)
{
    tl_hdf5_index *index = l->index;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_checked(l->r, "FAHD", l->from->address,
                                8 + index->file->length_size + index->file->address_size, &c));
    tl_hdf5_take(&c, 2);
    index->element_size = tl_hdf5_byte(&c);
    const int page_bits = tl_hdf5_byte(&c);
    const int64_t count = tl_hdf5_length(&c), address = tl_hdf5_address(&c);
    if (page_bits > 32 || count != index->key_count) return impossible(l);
    if (address < 0) return TL_OK;
    index->page_elements = (int64_t)1 << page_bits;
    if (count <= index->page_elements) {
        TL_TRY(read_block(l, "FADB", address, 0, count * index->element_size, &c));
        return take_elements(l, &c, count);
    }
    const int64_t bitmap = tl_ceil_div(tl_ceil_div(count, index->page_elements), 8);
    TL_TRY(read_block(l, "FADB", address, 0, bitmap, &c));
    return add_pages(
        l, (entry){.address = address + prefix_size(l, bitmap) + TL_HDF5_CHECKSUM, .size = count},
        c.at, 0);
}

/* From one super block to the next, the number and the size of its data blocks double in turn. */
static int64_t blocks_in(int super_block)
{
    return (int64_t)1 << super_block / 2;
}

static int64_t block_elements(const tl_hdf5_index *index, int super_block)
{
    return index->fewest_elements << (super_block + 1) / 2;
}

/* Takes the addresses of a super block's data blocks. Paged ones need `bitmap`. */
static tl_code take_data_blocks(loader *l, tl_hdf5_cursor *c, int super_block, int64_t key,
                                const char *bitmap)
{
    const tl_hdf5_index *index = l->index;
    const int64_t count = block_elements(index, super_block), pages = count / index->page_elements;
    if (pages > 1 && !bitmap) return impossible(l);
    for (int64_t i = 0; i < blocks_in(super_block); i++, key += count) {
        entry e = {.address = tl_hdf5_address(c), .key = key, .size = count, .target = DATA_BLOCK};
        if (e.address < 0) continue;
        if (pages > 1) e.address += prefix_size(l, index->offset_size) + TL_HDF5_CHECKSUM;
        TL_TRY(pages > 1 ? add_pages(l, e, bitmap, i * pages) : add(l, e));
    }
    return TL_OK;
}

static tl_code load_super_block(loader *l)
{
    const tl_hdf5_index *index = l->index;
    const int number = l->from->level;
    const int64_t pages = block_elements(index, number) / index->page_elements,
                  bitmaps = pages > 1 ? blocks_in(number) * tl_ceil_div(pages, 8) : 0;
    tl_hdf5_cursor c;
    TL_TRY(read_block(l, "EASB", l->from->address, index->offset_size,
                      bitmaps + blocks_in(number) * index->file->address_size, &c));
    const char *bitmap = tl_hdf5_take(&c, bitmaps).at;
    return take_data_blocks(l, &c, number, l->from->key, bitmap);
}

/* The index block has the first elements, and then stands in for the first super blocks. */
static tl_code load_extensible_header(loader *l)
{
    tl_hdf5_index *index = l->index;
    const int64_t address_size = index->file->address_size,
                  statistics = 6 * (int64_t)index->file->length_size;
    tl_hdf5_cursor c;
    TL_TRY(
        tl_hdf5_read_checked(l->r, "EAHD", l->from->address, 12 + statistics + address_size, &c));
    tl_hdf5_take(&c, 2);
    index->element_size = tl_hdf5_byte(&c);
    const int key_bits = tl_hdf5_byte(&c), own_elements = tl_hdf5_byte(&c);
    index->fewest_elements = tl_hdf5_byte(&c);
    const int64_t fewest_blocks = tl_hdf5_byte(&c);
    const int page_bits = tl_hdf5_byte(&c), own_supers = 2 * tl_hdf5_log2(fewest_blocks),
              supers = 1 + key_bits - tl_hdf5_log2(index->fewest_elements);
    tl_hdf5_take(&c, statistics);
    const int64_t address = tl_hdf5_address(&c);
    if (key_bits > 56 || page_bits > 32 || supers < own_supers ||
        !tl_hdf5_is_power_of_two(fewest_blocks) || !tl_hdf5_is_power_of_two(index->fewest_elements))
        return impossible(l);
    if (address < 0) return TL_OK;
    index->page_elements = (int64_t)1 << page_bits;
    index->offset_size = (key_bits + 7) / 8;
    TL_TRY(read_block(l, "EAIB", address, 0,
                      own_elements * index->element_size +
                          (2 * (fewest_blocks - 1) + supers - own_supers) * address_size,
                      &c));
    TL_TRY(take_elements(l, &c, own_elements));
    int64_t key = own_elements;
    for (int i = 0; i < supers; key += blocks_in(i) * block_elements(index, i), i++)
        TL_TRY(i < own_supers ? take_data_blocks(l, &c, i, key, NULL)
                              : add(l, (entry){.address = tl_hdf5_address(&c),
                                               .key = key,
                                               .target = SUPER_BLOCK,
                                               .level = i}));
    return TL_OK;
}

/* ---- The tree ---- */

static tl_code load(loader *l)
{
    const entry *e = l->from;
    tl_hdf5_cursor c;
    switch (e->target) {
    case BTREE1_NODE: return load_btree1_node(l);
    case BTREE2_HEADER: return load_btree2_header(l);
    case BTREE2_NODE:
        return load_btree2_node(l, e->level, (tl_hdf5_btree2_child){e->address, e->size});
    case FIXED_HEADER: return load_fixed_header(l);
    case EXTENSIBLE_HEADER: return load_extensible_header(l);
    case SUPER_BLOCK: return load_super_block(l);
    default: break;
    }
    const int64_t size = e->size * l->index->element_size;
    TL_TRY(e->target == PAGE ? tl_hdf5_read_checked(l->r, "", e->address, size, &c)
                             : read_block(l, "EADB", e->address, l->index->offset_size, size, &c));
    return take_elements(l, &c, e->size);
}

/* The keys under the entry are less than `end`. */
static tl_code child_of(tl_hdf5_index *index, entry *e, int64_t end, node **out, tl_error *err)
{
    if ((*out = e->child)) return TL_OK;
    TL_TRY(tl_latch_take(&e->latch, err));
    tl_code rc = TL_OK;
    if (!(*out = e->child)) {
        tl_arena arena = {0};
        tl_hdf5_reader r = {.file = index->file, .arena = &arena, .err = err};
        loader l = {.r = &r, .index = index, .from = e, .end = end, .last_key = e->key};
        tl_builder_add(&l.node, &(node){0}, sizeof(node));
        rc = tl_arena_finish(&arena, tl_hdf5_reader_finish(&r, load(&l)), err);
        node *made = rc || l.node.failed ? NULL : realloc(l.node.data, l.node.length);
        if (made) {
            made->count = (int64_t)((l.node.length - sizeof(node)) / sizeof(entry));
            index->bytes += (int64_t)l.node.length;
            e->child = *out = made;
        } else {
            free(l.node.data);
            if (!rc) rc = tl_no_memory(err);
        }
    }
    tl_latch_give(&e->latch);
    return rc;
}

static void free_children(void *arg)
{
    node *n = ((entry *)arg)->child;
    for (int64_t i = 0; n && i < n->count; i++) free_children(&n->entries[i]);
    free(n);
}

tl_code tl_hdf5_index_create(tl_hdf5_reader *r, tl_arena *arena, const tl_hdf5_space *space,
                             const tl_hdf5_chunking *chunking, tl_hdf5_index **out)
{
    static const target roots[] = {[TL_HDF5_BTREE1_INDEX] = BTREE1_NODE,
                                   [TL_HDF5_FIXED_ARRAY] = FIXED_HEADER,
                                   [TL_HDF5_EXTENSIBLE_ARRAY] = EXTENSIBLE_HEADER,
                                   [TL_HDF5_BTREE2_INDEX] = BTREE2_HEADER};
    const tl_hdf5_index_type type = chunking->type;
    tl_hdf5_index *index = *out = tl_arena_array(arena, 1, sizeof *index);
    if (!index) return tl_no_memory(r->err);
    *index = (tl_hdf5_index){.file = r->file,
                             .chunking = *chunking,
                             .rank = space->rank,
                             .key_count = 1,
                             .root = {.address = chunking->root.address,
                                      .size = chunking->root.size,
                                      .skipped = chunking->root.skipped,
                                      .target = roots[type],
                                      .level = -1}};
    /* Arrays number the cells of the largest grid, with the unlimited dimension first. */
    const bool is_tree = type == TL_HDF5_BTREE1_INDEX || type == TL_HDF5_BTREE2_INDEX;
    int unlimited = 0;
    for (int d = 0; d < space->rank; d++) {
        index->grid[d] = tl_ceil_div(space->shape[d], chunking->shape[d]);
        index->order[d] = d;
        if (is_tree || space->most[d] >= 0) continue;
        memmove(index->order + 1, index->order, (size_t)d * sizeof *index->order);
        index->order[0] = d;
        unlimited++;
    }
    for (int i = space->rank; i-- > 0;) {
        const int d = index->order[i];
        const int64_t cells = is_tree || space->most[d] < 0
                                  ? index->grid[d] + 1
                                  : tl_ceil_div(space->most[d], chunking->shape[d]);
        index->strides[d] = index->key_count;
        index->key_count = tl_mul_saturated(index->key_count, cells);
    }
    if (index->key_count >= TL_HDF5_HUGE) return tl_hdf5_unsupported(r, "over 2^60 chunks");
    if (unlimited != (type == TL_HDF5_EXTENSIBLE_ARRAY) ||
        (type == TL_HDF5_SINGLE_CHUNK && index->key_count > 1))
        return tl_hdf5_damaged(r, "a chunk index does not fit its dataset");
    if (type == TL_HDF5_IMPLICIT_INDEX && chunking->root.address >= 0)
        TL_TRY(tl_hdf5_check_range(r, chunking->root.address,
                                   tl_mul_saturated(index->key_count, chunking->root.size)));
    return tl_arena_adopt(arena, &index->root, free_children, r->err);
}

static tl_code chunk_at(const tl_hdf5_index *index, const entry *e, tl_hdf5_chunk *out,
                        tl_error *err)
{
    *out = (tl_hdf5_chunk){.address = e->address, .size = e->size, .skipped = e->skipped};
    return tl_hdf5_check_range(&(tl_hdf5_reader){.file = index->file, .err = err}, e->address,
                               e->size ? e->size : -1);
}

/* Without an index, the chunks follow each other. */
static entry unindexed(const tl_hdf5_index *index, int64_t key)
{
    const entry *first = &index->root;
    return (entry){.address = first->address + key * first->size,
                   .key = key,
                   .size = first->size,
                   .skipped = first->skipped};
}

tl_code tl_hdf5_index_find(tl_hdf5_index *index, const int64_t *cell, tl_hdf5_chunk *out,
                           tl_error *err)
{
    int64_t key = 0, end = INT64_MAX;
    entry *e = &index->root;
    *out = (tl_hdf5_chunk){0};
    for (int d = 0; d < index->rank; d++) {
        if (cell[d] >= index->grid[d]) return TL_OK;
        key += cell[d] * index->strides[d];
    }
    if (e->address < 0) return TL_OK;
    if (e->target == CHUNK) {
        const entry computed = unindexed(index, key);
        return chunk_at(index, &computed, out, err);
    }
    while (e->target != CHUNK) {
        node *n;
        TL_TRY(child_of(index, e, end, &n, err));
        int64_t low = 0;
        for (int64_t high = n->count; low < high;) {
            const int64_t middle = low + (high - low) / 2;
            if (n->entries[middle].key <= key)
                low = middle + 1;
            else
                high = middle;
        }
        if (!low) return TL_OK;
        if (low < n->count) end = n->entries[low].key;
        e = &n->entries[low - 1];
    }
    return e->key == key ? chunk_at(index, e, out, err) : TL_OK;
}

typedef struct listing {
    tl_hdf5_index *index;
    tl_hdf5_chunk_visitor visit;
    void *arg;
} listing;

static tl_code list_chunk(const listing *l, const entry *e, tl_error *err)
{
    const tl_hdf5_index *index = l->index;
    int64_t cell[TL_MAX_RANK] = {0}, rest = e->key;
    for (int i = 0; i < index->rank; i++) {
        const int d = index->order[i];
        if (!index->strides[d] || (cell[d] = rest / index->strides[d]) >= index->grid[d])
            return TL_OK;
        rest %= index->strides[d];
    }
    tl_hdf5_chunk chunk;
    TL_TRY(chunk_at(index, e, &chunk, err));
    return l->visit(l->arg, cell, chunk, err);
}

/* A node, whose keys are less than `end`. */
typedef struct branch {
    tl_hdf5_index *index;
    node *node;
    int64_t end;
} branch;

static int64_t end_of(const branch *b, int64_t i)
{
    return i + 1 < b->node->count ? b->node->entries[i + 1].key : b->end;
}

static tl_code load_branch(void *arg, int64_t i, tl_error *err)
{
    const branch *b = arg;
    entry *e = &b->node->entries[i];
    node *child;
    return e->target == CHUNK || e->key == end_of(b, i)
               ? TL_OK
               : child_of(b->index, e, end_of(b, i), &child, err);
}

static tl_code list_below(const listing *l, entry *e, int64_t end, tl_error *err)
{
    if (e->target == CHUNK) return list_chunk(l, e, err);
    branch b = {.index = l->index, .end = end};
    if (e->key == end) return TL_OK;
    TL_TRY(child_of(l->index, e, end, &b.node, err));
    if (b.node->count && b.node->entries[b.node->count - 1].target != CHUNK)
        TL_TRY(tl_parallel_for(b.node->count, 2 * l->index->file->page_size, load_branch, &b, err));
    for (int64_t i = 0; i < b.node->count; i++)
        TL_TRY(list_below(l, &b.node->entries[i], end_of(&b, i), err));
    return TL_OK;
}

tl_code tl_hdf5_index_list(tl_hdf5_index *index, tl_hdf5_chunk_visitor visit, void *arg,
                           tl_error *err)
{
    const listing l = {.index = index, .visit = visit, .arg = arg};
    if (index->root.address < 0) return TL_OK;
    if (index->root.target != CHUNK) return list_below(&l, &index->root, INT64_MAX, err);
    for (int64_t key = 0; key < index->key_count; key++) {
        const entry computed = unindexed(index, key);
        TL_TRY(list_chunk(&l, &computed, err));
    }
    return TL_OK;
}
