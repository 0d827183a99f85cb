/* What an HDF5 object is made of: a header of messages, and the heaps and trees that they name. */
#ifndef TL_FORMATS_HDF5_OBJECT_H
#define TL_FORMATS_HDF5_OBJECT_H

#include "formats/hdf5/reader.h"

/* ---- Object headers (header.c) ---- */

typedef enum tl_hdf5_message_type {
    TL_HDF5_DATASPACE = 0x01,
    TL_HDF5_LINK_INFO = 0x02,
    TL_HDF5_DATATYPE = 0x03,
    TL_HDF5_OLD_FILL_VALUE = 0x04,
    TL_HDF5_FILL_VALUE = 0x05,
    TL_HDF5_LINK = 0x06,
    TL_HDF5_EXTERNAL_FILES = 0x07,
    TL_HDF5_LAYOUT = 0x08,
    TL_HDF5_FILTERS = 0x0b,
    TL_HDF5_ATTRIBUTE = 0x0c,
    TL_HDF5_SHARED_TABLE = 0x0f,
    TL_HDF5_CONTINUATION = 0x10,
    TL_HDF5_SYMBOL_TABLE = 0x11,
    TL_HDF5_ATTRIBUTE_INFO = 0x15,
    TL_HDF5_CACHE_IMAGE = 0x18,
} tl_hdf5_message_type;

typedef struct tl_hdf5_message {
    tl_hdf5_message_type type;
    bool is_shared;  /* The body only says where the message is. */
    int64_t order;   /* Of an attribute's creation, if that is tracked. */
    int64_t address; /* Of the body. */
    tl_hdf5_cursor body;
} tl_hdf5_message;

typedef struct tl_hdf5_header {
    int64_t address;
    bool tracks_order; /* Of attributes. */
    size_t count;
    const tl_hdf5_message *messages;
} tl_hdf5_header;

tl_code tl_hdf5_header_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_header *out);

/* The first message of a type, or NULL. */
const tl_hdf5_message *tl_hdf5_header_find(const tl_hdf5_header *header, tl_hdf5_message_type type);

/* A message's body, from wherever it is shared. It is empty if `message` is NULL. */
tl_code tl_hdf5_message_body(tl_hdf5_reader *r, const tl_hdf5_message *message,
                             tl_hdf5_cursor *out);

/* The body of a message in the file's heap of shared ones. */
tl_code tl_hdf5_shared_get(tl_hdf5_reader *r, tl_hdf5_message_type type, tl_hdf5_cursor id,
                           tl_hdf5_cursor *out);

static inline bool tl_hdf5_is_group(const tl_hdf5_header *header)
{
    return tl_hdf5_header_find(header, TL_HDF5_SYMBOL_TABLE) ||
           tl_hdf5_header_find(header, TL_HDF5_LINK_INFO);
}

static inline bool tl_hdf5_is_dataset(const tl_hdf5_header *header)
{
    return !tl_hdf5_is_group(header) && tl_hdf5_header_find(header, TL_HDF5_LAYOUT);
}

/* ---- B-trees (btree.c) ---- */

/* Gets one record, or one entry of a symbol table. */
typedef tl_code (*tl_hdf5_record_visitor)(tl_hdf5_reader *r, void *arg, tl_hdf5_cursor record);

/* A node of version 1. `entries` has a key before each child's address, and one after the last. */
typedef struct tl_hdf5_btree1_node {
    int level;
    int64_t count;
    tl_hdf5_cursor entries;
} tl_hdf5_btree1_node;

/* `level` is the one that the node must have, or -1 for a root. */
tl_code tl_hdf5_btree1_read(tl_hdf5_reader *r, int64_t address, int type, int level,
                            int64_t key_size, tl_hdf5_btree1_node *out);

/* Visits each entry of the symbol table under the root of a group's tree. */
tl_code tl_hdf5_symbols_walk(tl_hdf5_reader *r, int64_t root, tl_hdf5_record_visitor visit,
                             void *arg);

enum { TL_HDF5_DEEPEST_BTREE = 32 };

/* A pointer to a node of version 2. */
typedef struct tl_hdf5_btree2_child {
    int64_t address, count;
} tl_hdf5_btree2_child;

typedef struct tl_hdf5_btree2 {
    int type, depth;
    int64_t record_size;
    tl_hdf5_btree2_child root;
    /* The bytes that count the records in a child, and at each depth those in and below one. */
    int count_size, total_sizes[TL_HDF5_DEEPEST_BTREE + 1];
} tl_hdf5_btree2;

tl_code tl_hdf5_btree2_open(tl_hdf5_reader *r, int64_t address, int type, tl_hdf5_btree2 *out);

/* Gives a node's records, and unless it is a leaf, one child more than that. */
tl_code tl_hdf5_btree2_read(tl_hdf5_reader *r, const tl_hdf5_btree2 *tree, int depth,
                            tl_hdf5_btree2_child node, tl_hdf5_cursor *records,
                            tl_hdf5_btree2_child **children);

/* Visits each record, in no order. */
tl_code tl_hdf5_btree2_walk(tl_hdf5_reader *r, int64_t address, int type,
                            tl_hdf5_record_visitor visit, void *arg);

/* ---- Heaps (heap.c, fractal_heap.c) ---- */

/* The data of a local heap, and the text at an offset in it. */
tl_code tl_hdf5_local_heap_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_cursor *out);
tl_code tl_hdf5_local_heap_text(const tl_hdf5_reader *r, tl_hdf5_cursor heap, int64_t offset,
                                const char **out);

/* The bytes of the variable-length value that `element` refers to, whose items have `item_size`
 * bytes. They last until the reader's next such call. */
tl_code tl_hdf5_global_heap_get(tl_hdf5_reader *r, tl_hdf5_cursor element, int64_t item_size,
                                tl_bytes *out);

/* A whole fractal heap, read to the arena. */
typedef struct tl_hdf5_fractal_heap tl_hdf5_fractal_heap;
tl_code tl_hdf5_fractal_heap_read(tl_hdf5_reader *r, int64_t address,
                                  const tl_hdf5_fractal_heap **out);
tl_code tl_hdf5_fractal_heap_get(tl_hdf5_reader *r, const tl_hdf5_fractal_heap *heap,
                                 tl_hdf5_cursor id, tl_hdf5_cursor *out);

/* ---- Groups (links.c) ---- */

typedef struct tl_hdf5_link {
    const char *name; /* First, for tl_compare_names. */
    int64_t address;  /* Nowhere, unless it is a hard link. */
    int64_t order;    /* Of its creation, or 0. */
    /* A soft link has a path, and an external one a file too. */
    const char *path, *file;
} tl_hdf5_link;

typedef struct tl_hdf5_links {
    size_t count;
    const tl_hdf5_link *links; /* Sorted by name. */
} tl_hdf5_links;

/* The links of the object at `address`, which last as long as the file. Only a group has any. */
tl_code tl_hdf5_links_of(tl_hdf5_reader *r, int64_t address, const tl_hdf5_links **out);

/* An object, and the way by which it was reached. Its file lasts as long as that of the root. */
typedef struct tl_hdf5_node {
    tl_hdf5_file *file;
    int64_t address;
    const char *path; /* In that file, with no soft link. */
    /* The group that has a hard link to it, and the one in which its name was looked up. They
     * differ after another kind of link. */
    const struct tl_hdf5_node *parent, *above;
} tl_hdf5_node;

/* These two set `*out` to NULL if there is no such object, and otherwise move the reader to its
 * file. The first starts at the root of the reader's. */
tl_code tl_hdf5_resolve(tl_hdf5_reader *r, const char *path, const tl_hdf5_node **out);
tl_code tl_hdf5_follow(tl_hdf5_reader *r, const tl_hdf5_node *group, const tl_hdf5_link *link,
                       const tl_hdf5_node **out);

#endif
