/* Reads B-trees of both versions. A walk goes level by level, so that a remote file gives the nodes
 * of each in one round trip. */
#include <stdlib.h>

#include "formats/hdf5/object.h"

enum { NODES_PER_FETCH = 64 };

/* The signature, version, type and checksum of a node of version 2. */
enum { NODE_OVERHEAD = 10 };

typedef struct walk {
    tl_hdf5_reader *r;
    tl_hdf5_record_visitor visit;
    void *arg;
    const tl_hdf5_btree2 *tree;
    int depth;       /* Of the nodes that are being read. */
    tl_builder next; /* The tl_hdf5_btree2_child of each node one level down. */
} walk;

static tl_code add_child(walk *w, tl_hdf5_btree2_child child)
{
    TL_TRY(tl_hdf5_charge(w->r, sizeof child));
    tl_builder_add(&w->next, &child, sizeof child);
    return w->next.failed ? tl_no_memory(w->r->err) : TL_OK;
}

static tl_code walk_levels(walk *w, tl_hdf5_btree2_child root,
                           tl_code (*take_node)(walk *w, tl_hdf5_btree2_child node))
{
    tl_table seen = {0};
    tl_code rc = add_child(w, root);
    for (; !rc && w->next.length; w->depth--) {
        tl_hdf5_btree2_child *nodes = (void *)w->next.data;
        const size_t count = w->next.length / sizeof *nodes;
        w->next = (tl_builder){0};
        for (size_t i = 0; !rc && i < count; i++) {
            if (i % NODES_PER_FETCH == 0)
                rc = tl_hdf5_prefetch(w->r, nodes + i, count - i, sizeof *nodes);
            if (!rc) rc = tl_hdf5_visit(w->r, &seen, nodes[i].address);
            if (!rc) rc = take_node(w, nodes[i]);
        }
        free(nodes);
    }
    free(w->next.data);
    tl_table_clear(&seen, NULL);
    return rc;
}

/* ---- Version 1 ---- */

tl_code tl_hdf5_btree1_read(tl_hdf5_reader *r, int64_t address, int type, int level,
                            int64_t key_size, tl_hdf5_btree1_node *out)
{
    const int64_t address_size = r->file->address_size, prefix = 8 + 2 * address_size;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(r, "TREE", address, prefix, &c));
    if (tl_hdf5_byte(&c) != type) return tl_hdf5_damaged(r, "a B-tree has the wrong type");
    out->level = tl_hdf5_byte(&c);
    out->count = tl_hdf5_number(&c, 2);
    if (level < 0 ? out->level > TL_HDF5_DEEPEST_BTREE : out->level != level)
        return tl_hdf5_damaged(r, "a B-tree has a cycle, or a node at the wrong level");
    return tl_hdf5_read(r, address + prefix, out->count * (key_size + address_size) + key_size,
                        &out->entries);
}

static tl_code take_symbols(walk *w, int64_t address)
{
    const int64_t entry_size = w->r->file->length_size + w->r->file->address_size + 24;
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_signed(w->r, "SNOD", address, 8, &c));
    tl_hdf5_take(&c, 2);
    TL_TRY(tl_hdf5_read(w->r, address + 8, tl_hdf5_number(&c, 2) * entry_size, &c));
    while (c.left) TL_TRY(w->visit(w->r, w->arg, tl_hdf5_take(&c, entry_size)));
    return TL_OK;
}

/* The root is told by its count of -1. Below the leaves lie the nodes of symbols. */
static tl_code take_group_node(walk *w, tl_hdf5_btree2_child at)
{
    const int key_size = w->r->file->length_size;
    tl_hdf5_btree1_node node;
    if (w->depth < 0) return take_symbols(w, at.address);
    TL_TRY(tl_hdf5_btree1_read(w->r, at.address, 0, at.count < 0 ? -1 : w->depth, key_size, &node));
    w->depth = node.level;
    for (int64_t i = 0; i < node.count; i++) {
        tl_hdf5_take(&node.entries, key_size);
        TL_TRY(add_child(w, (tl_hdf5_btree2_child){.address = tl_hdf5_address(&node.entries)}));
    }
    return TL_OK;
}

tl_code tl_hdf5_symbols_walk(tl_hdf5_reader *r, int64_t root, tl_hdf5_record_visitor visit,
                             void *arg)
{
    return walk_levels(&(walk){.r = r, .visit = visit, .arg = arg},
                       (tl_hdf5_btree2_child){.address = root, .count = -1}, take_group_node);
}

/* ---- Version 2 ---- */

static int64_t pointer_size(const tl_hdf5_file *file, const tl_hdf5_btree2 *tree, int depth)
{
    return depth ? file->address_size + tree->count_size + tree->total_sizes[depth - 1] : 0;
}

tl_code tl_hdf5_btree2_open(tl_hdf5_reader *r, int64_t address, int type, tl_hdf5_btree2 *out)
{
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_checked(r, "BTHD", address,
                                18 + r->file->address_size + r->file->length_size, &c));
    tl_hdf5_take(&c, 1);
    *out = (tl_hdf5_btree2){.type = tl_hdf5_byte(&c)};
    const int64_t room = tl_hdf5_number(&c, 4) - NODE_OVERHEAD;
    out->record_size = tl_hdf5_number(&c, 2);
    out->depth = (int)tl_hdf5_number(&c, 2);
    tl_hdf5_take(&c, 2);
    out->root.address = tl_hdf5_address(&c);
    out->root.count = tl_hdf5_number(&c, 2);
    if (out->type != type || !out->record_size || room < out->record_size ||
        out->depth > TL_HDF5_DEEPEST_BTREE)
        return tl_hdf5_damaged(r, "a B-tree has an impossible header");
    /* Each count is just wide enough for a full node, or a full subtree. */
    int64_t most_below = room / out->record_size;
    out->count_size = tl_hdf5_width_of(most_below);
    for (int depth = 1; depth <= out->depth; depth++) {
        const int64_t pointer = pointer_size(r->file, out, depth),
                      most = tl_max(room - pointer, 0) / (out->record_size + pointer);
        most_below = tl_add_saturated(tl_mul_saturated(most + 1, most_below), most);
        out->total_sizes[depth] = tl_hdf5_width_of(most_below);
    }
    return TL_OK;
}

tl_code tl_hdf5_btree2_read(tl_hdf5_reader *r, const tl_hdf5_btree2 *tree, int depth,
                            tl_hdf5_btree2_child node, tl_hdf5_cursor *records,
                            tl_hdf5_btree2_child **children)
{
    const int64_t size = node.count * tree->record_size,
                  pointer = pointer_size(r->file, tree, depth);
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_read_checked(r, depth ? "BTIN" : "BTLF", node.address,
                                6 + size + (node.count + 1) * pointer, &c));
    tl_hdf5_take(&c, 1);
    if (tl_hdf5_byte(&c) != tree->type) return tl_hdf5_damaged(r, "a B-tree has the wrong type");
    *records = tl_hdf5_take(&c, size);
    *children = NULL;
    if (depth) TL_TRY(tl_hdf5_allocate(r, node.count + 1, sizeof **children, (void *)children));
    for (int64_t i = 0; depth && i <= node.count; i++) {
        tl_hdf5_cursor entry = tl_hdf5_take(&c, pointer);
        (*children)[i].address = tl_hdf5_address(&entry);
        (*children)[i].count = tl_hdf5_number(&entry, tree->count_size);
    }
    return TL_OK;
}

static tl_code take_record_node(walk *w, tl_hdf5_btree2_child node)
{
    tl_hdf5_cursor records;
    tl_hdf5_btree2_child *children;
    TL_TRY(tl_hdf5_btree2_read(w->r, w->tree, w->depth, node, &records, &children));
    for (int64_t i = 0; children && i <= node.count; i++) TL_TRY(add_child(w, children[i]));
    while (records.left)
        TL_TRY(w->visit(w->r, w->arg, tl_hdf5_take(&records, w->tree->record_size)));
    return TL_OK;
}

tl_code tl_hdf5_btree2_walk(tl_hdf5_reader *r, int64_t address, int type,
                            tl_hdf5_record_visitor visit, void *arg)
{
    tl_hdf5_btree2 tree;
    TL_TRY(tl_hdf5_btree2_open(r, address, type, &tree));
    walk w = {.r = r, .visit = visit, .arg = arg, .tree = &tree, .depth = tree.depth};
    return tree.root.address < 0 ? TL_OK : walk_levels(&w, tree.root, take_record_node);
}
