/* An open HDF5 file, and the reading of its structures. */
#ifndef TL_FORMATS_HDF5_READER_H
#define TL_FORMATS_HDF5_READER_H

#include "runtime/latch.h"
#include "stores/refs/refs.h"

/* The undefined address. Other addresses, and lengths, are cut to TL_HDF5_HUGE, so that a few of
 * them can be added. */
#define TL_HDF5_NOWHERE ((int64_t)-1)
#define TL_HDF5_HUGE ((int64_t)1 << 60)

/* What the request that opens a remote file asks for. Most files have their headers there. */
#define TL_HDF5_HEAD_BYTES (128 * TL_KIB)

enum { TL_HDF5_CHECKSUM = 4 };

/* One generation of a file. Threads share it, and it holds no descriptor. */
typedef struct tl_hdf5_file {
    tl_refs refs;
    tl_arena arena;
    tl_referenced_file stored;
    int64_t base; /* The offset of address 0, which is the size of the user block. */
    int address_size, length_size;
    int64_t root, extension; /* Object headers. The second may be nowhere. */
    int64_t page_size;
    tl_table pages, memos; /* Under the file's lock. */
} tl_hdf5_file;

/* One call's use of a file. Set `file`, `arena` and `err`, and end with tl_hdf5_reader_finish. */
typedef struct tl_hdf5_reader {
    tl_hdf5_file *file;
    tl_arena *arena; /* Holds what is read. */
    tl_error *err;
    int64_t held;      /* Bytes that count against the limit on metadata. */
    tl_object *object; /* Opened when the first page is missed. */
    bool has_failed_read;
    /* Collections of the global heap, by address. */
    tl_table collections;
    int64_t collection_bytes;
} tl_hdf5_reader;

/* Takes numbers off the front of some bytes. Past their end it gives zeros, and remembers that. */
typedef struct tl_hdf5_cursor {
    const tl_hdf5_file *file;
    const char *at;
    int64_t left;
    bool overran;
} tl_hdf5_cursor;

/* ---- superblock.c ---- */

bool tl_hdf5_recognizes(tl_bytes head);

/* `object` is the value at the store's path. The arena holds a reference to the result. */
tl_code tl_hdf5_file_open(tl_arena *arena, const tl_kvstore *store, tl_object *object,
                          tl_hdf5_file **out, tl_error *err);

/* Opens a file that the file `own` names, which must lie in an allowed place. The arena holds
 * `out`, and the caller releases the object. */
tl_code tl_hdf5_open_beside(const tl_kvstore *own, tl_arena *arena, const char *name,
                            tl_access access, tl_referenced_file *out, tl_object **object,
                            tl_error *err);

/* ---- checksum.c ---- */

/* Compares a structure's bytes with its checksum. */
tl_code tl_hdf5_verify(const tl_hdf5_reader *r, int64_t address, tl_bytes bytes, uint32_t checksum);

/* ---- reader.c ---- */

void tl_hdf5_file_release(void *file);

/* Closes what the reader has opened, so that it may move to another file. Returns `code`, unless an
 * allocation has failed. */
tl_code tl_hdf5_reader_finish(tl_hdf5_reader *r, tl_code code);

#define tl_hdf5_damaged(r, what) tl_undecodable((r)->err, "It is damaged: %s", what)
#define tl_hdf5_unsupported(r, what)                                                               \
    tl_fail((r)->err, TL_UNIMPLEMENTED, "It uses %s, which tensorlith does not read", what)

/* Counts bytes against the limit on metadata. The second also takes them, zeroed, from the arena.
 */
tl_code tl_hdf5_charge(tl_hdf5_reader *r, int64_t size);
tl_code tl_hdf5_allocate(tl_hdf5_reader *r, int64_t count, size_t size, void *pointer);

/* Calls `step` with an arena and a share of that limit that are given back afterwards. */
typedef tl_code (*tl_hdf5_step)(tl_hdf5_reader *r, void *arg);
tl_code tl_hdf5_briefly(tl_hdf5_reader *r, tl_hdf5_step step, void *arg);

/* Whether a failure is the fault of one object in the file, rather than of the store. */
static inline bool tl_hdf5_is_local_fault(const tl_hdf5_reader *r, tl_code code)
{
    return (code == TL_FAILED_PRECONDITION || code == TL_DATA_LOSS || code == TL_UNIMPLEMENTED) &&
           !r->has_failed_read;
}

/* Fails unless the file has these bytes. */
tl_code tl_hdf5_check_range(const tl_hdf5_reader *r, int64_t address, int64_t size);

/* Copies bytes of the file to the arena. */
tl_code tl_hdf5_read(tl_hdf5_reader *r, int64_t address, int64_t size, tl_hdf5_cursor *out);

/* The same for a structure that starts with a signature, which is skipped. It may be "". The second
 * is for one whose `size` bytes are followed by their checksum. */
tl_code tl_hdf5_read_signed(tl_hdf5_reader *r, const char *signature, int64_t address, int64_t size,
                            tl_hdf5_cursor *out);
tl_code tl_hdf5_read_checked(tl_hdf5_reader *r, const char *signature, int64_t address,
                             int64_t size, tl_hdf5_cursor *out);

/* In a remote file, fetches in one round trip the small structures at these addresses, each of
 * which starts an item of `stride` bytes. Addresses outside the file are passed over. */
tl_code tl_hdf5_prefetch(tl_hdf5_reader *r, const void *items, size_t count, size_t stride);

/* Adds an address to a table. A structure that is reached twice is damage. */
tl_code tl_hdf5_visit(const tl_hdf5_reader *r, tl_table *seen, int64_t address);

/* Works something out once for the file, and keeps it under a name and an address. What `make`
 * gives must lie in `keep`. It may use other memos, but none that could need this one. */
typedef tl_code (*tl_hdf5_maker)(tl_hdf5_reader *r, const void *arg, tl_arena *keep,
                                 const void **out);
tl_code tl_hdf5_memo(tl_hdf5_reader *r, const char *name, int64_t address, tl_hdf5_maker make,
                     const void *arg, const void **out);

static inline tl_hdf5_cursor tl_hdf5_cursor_of(const tl_hdf5_file *file, const char *data,
                                               int64_t size)
{
    return (tl_hdf5_cursor){.file = file, .at = data, .left = size};
}

/* The next bytes as a cursor of their own. */
static inline tl_hdf5_cursor tl_hdf5_take(tl_hdf5_cursor *c, int64_t size)
{
    c->overran |= size < 0 || size > c->left;
    tl_hdf5_cursor part = *c;
    part.left = c->overran ? 0 : size;
    c->at += part.left;
    c->left = c->overran ? 0 : c->left - size;
    return part;
}

/* A number of up to 8 bytes. */
static inline uint64_t tl_hdf5_bits(tl_hdf5_cursor *c, int size)
{
    const tl_hdf5_cursor part = tl_hdf5_take(c, size <= 8 ? size : -1);
    uint64_t value = 0;
    if (part.left) memcpy(&value, part.at, (size_t)part.left);
    return value;
}

static inline int64_t tl_hdf5_number(tl_hdf5_cursor *c, int size)
{
    const uint64_t value = tl_hdf5_bits(c, size);
    return value < TL_HDF5_HUGE ? (int64_t)value : TL_HDF5_HUGE;
}

static inline int tl_hdf5_byte(tl_hdf5_cursor *c)
{
    return (int)tl_hdf5_bits(c, 1);
}

/* TL_HDF5_NOWHERE if all its bits are set. */
static inline int64_t tl_hdf5_optional(tl_hdf5_cursor *c, int size)
{
    const bool is_undefined = c->left >= size && !memcmp(c->at, &(int64_t){-1}, (size_t)size);
    const int64_t value = tl_hdf5_number(c, size);
    return is_undefined ? TL_HDF5_NOWHERE : value;
}

static inline int64_t tl_hdf5_address(tl_hdf5_cursor *c)
{
    return tl_hdf5_optional(c, c->file->address_size);
}

static inline int64_t tl_hdf5_length(tl_hdf5_cursor *c)
{
    return tl_hdf5_number(c, c->file->length_size);
}

static inline int64_t tl_hdf5_padded(int64_t size)
{
    return (size + 7) / 8 * 8;
}

/* Terminated text where it lies, perhaps padded to a multiple of 8 bytes. */
static inline const char *tl_hdf5_text(tl_hdf5_cursor *c, bool is_padded)
{
    const int64_t size = c->left ? (int64_t)strnlen(c->at, (size_t)c->left) + 1 : 1;
    const tl_hdf5_cursor part = tl_hdf5_take(c, is_padded ? tl_hdf5_padded(size) : size);
    return part.left ? part.at : "";
}

/* The position of a number's highest bit, and the bytes that numbers up to it take. */
static inline int tl_hdf5_log2(int64_t value)
{
    return 63 - __builtin_clzll((uint64_t)value | 1);
}

static inline int tl_hdf5_width_of(int64_t most)
{
    return tl_hdf5_log2(most) / 8 + 1;
}

static inline bool tl_hdf5_is_power_of_two(int64_t value)
{
    return value > 0 && !(value & (value - 1));
}

#endif
