/* What the parts of the `zip` store share. The format is that of PKWARE's APPNOTE. */
#ifndef TL_STORES_ZIP_PARTS_H
#define TL_STORES_ZIP_PARTS_H

#include "kv/adapter.h"
#include "memory/lru.h"
#include "stores/zip/zip.h"

/* Each record's signature, and the size of its fixed part. */
enum {
    TL_ZIP_LOCAL = 0x04034b50,
    TL_ZIP_LOCAL_SIZE = 30,
    TL_ZIP_CENTRAL = 0x02014b50,
    TL_ZIP_CENTRAL_SIZE = 46,
    TL_ZIP_END = 0x06054b50,
    TL_ZIP_END_SIZE = 22,
    TL_ZIP_END64 = 0x06064b50,
    TL_ZIP_END64_SIZE = 56,
    TL_ZIP_LOCATOR = 0x07064b50,
    TL_ZIP_LOCATOR_SIZE = 20,
    /* The end of the file in which the last three lie, however long the comment after them. */
    TL_ZIP_TAIL = TL_ZIP_END64_SIZE + TL_ZIP_LOCATOR_SIZE + TL_ZIP_END_SIZE + UINT16_MAX,
    TL_ZIP_WIDE_FIELD = 1, /* The extra field that has the numbers too large for 32 bits. */
    TL_ZIP_UNIX = 3        /* The system that wrote an entry. */
};

/* In the mode of an entry that Unix wrote. */
enum { TL_ZIP_KIND_BITS = 0170000, TL_ZIP_REGULAR = 0100000, TL_ZIP_LINK = 0120000 };

/* A little-endian number of up to 8 bytes. */
static inline uint64_t tl_zip_number(const char *from, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, from, width);
    return value;
}

#define tl_zip_damaged(err, ...) tl_fail(err, TL_DATA_LOSS, __VA_ARGS__)

/* ---- directory.c ---- */

typedef struct tl_zip_entry {
    const char *name;
    int64_t header, stored_size, size;
    _Atomic int64_t start; /* Of the data. 0 until the local header has been read. */
    _Atomic int64_t
        found_crc; /* Of a stored entry that was read in pieces. -1 until it is known. */
    uint32_t crc, name_crc;
    uint16_t method;
    bool encrypted, is_link;
} tl_zip_entry;

/* Of one generation of an archive. */
typedef struct tl_zip_directory {
    tl_refs refs;
    tl_generation generation;
    int64_t revision, archive_size;
    int64_t start; /* Of the directory, and so the end of all data. */
    size_t count;
    tl_zip_entry *entries; /* Sorted by name, each name once. */
    tl_lru decoded;        /* What is known of entries that were read in part. */
    tl_arena arena;
} tl_zip_directory;

tl_code tl_zip_directory_read(tl_object *archive, tl_zip_directory **out, tl_error *err);
void tl_zip_directory_release(tl_zip_directory *directory);

/* The position of the first entry whose name is not before `name`. */
size_t tl_zip_lower_bound(const tl_zip_directory *directory, const char *name);

/* NULL if there is none. */
tl_zip_entry *tl_zip_find(const tl_zip_directory *directory, const char *key);

/* False for the name of a folder, and for one that would lead outside the folder in which the
 * archive is unpacked. */
bool tl_zip_is_key(const char *name);

/* ---- entry.c ---- */

/* An empty cache for tl_zip_directory.decoded. */
tl_lru tl_zip_decoded_cache(void);

/* Which stored entries are read whole, once, to check their CRC before a part is handed out. Small
 * ones always are, and the others when nearly all of them has been read. */
typedef enum tl_zip_checking {
    TL_ZIP_CHECK_CHEAP, /* All but large ones on a remote store. */
    TL_ZIP_CHECK_ALL,
    TL_ZIP_CHECK_NO_PART,
    TL_ZIP_CHECK_NONE /* A stored entry is never checked, whatever is read of it. */
} tl_zip_checking;

/* Fails if the directory shows that the entry cannot be read. */
tl_code tl_zip_entry_check(const tl_zip_directory *directory, const tl_zip_entry *entry,
                           tl_error *err);

/* The object holds the archive and the directory. */
tl_code tl_zip_entry_open(tl_object *archive, tl_zip_directory *directory, tl_zip_entry *entry,
                          tl_zip_checking checking, tl_object **out, tl_error *err);

/* ---- tally.c ---- */

/* What has been read of a stored entry. It starts zeroed, and is under its own lock. */
typedef struct tl_zip_tally {
    tl_builder pieces; /* Up to TL_ZIP_TALLY_BYTES. */
    int64_t total;
} tl_zip_tally;
enum { TL_ZIP_TALLY_BYTES = 256 << 10 };

/* Reads all of an object. */
tl_code tl_zip_crc_of(tl_object *stored, uint32_t *crc, tl_error *err);

/* Notes ranges that were just read. Once they come to nearly the entry's size, it reads the rest
 * and sets `*crc` to that of the whole. */
tl_code tl_zip_tally_add(tl_zip_tally *tally, tl_object *stored, const tl_range *ranges, int count,
                         int64_t *crc, tl_error *err);

/* ---- builder.c: an archive that is being written ---- */

typedef struct tl_zip_builder tl_zip_builder; /* Begins with its tl_refs. */

tl_code tl_zip_builder_create(const tl_kvstore *file, bool replace, tl_zip_builder **out,
                              tl_error *err);
void tl_zip_builder_release(tl_zip_builder *builder);

/* As the calls of a store. */
tl_code tl_zip_builder_open(tl_zip_builder *builder, const char *key, tl_object **out,
                            tl_error *err);
tl_code tl_zip_builder_list(tl_zip_builder *builder, const char *prefix, const tl_lister *lister,
                            tl_error *err);

/* As `annotate` and `finish` of tl_archive_ops. */
void tl_zip_builder_annotate(tl_zip_builder *builder, const char *comment);
tl_code tl_zip_builder_finish(tl_zip_builder *builder, tl_code code, tl_error *err);

/* ---- value.c: a value on its way into a builder ---- */

/* A value waits until its commit, in memory or in `spool`. But where the archive's writer can patch
 * the header afterwards, a large one takes the archive for itself and is *streamed* into it. */
typedef struct tl_zip_value {
    tl_writer base;
    tl_zip_builder *builder;
    const tl_kvstore *file; /* The archive. */
    int64_t size;
    tl_builder held; /* The bytes, unless they have moved to `spool`. If streamed, the head. */
    int spool;
    bool may_stream, is_streaming;
    int64_t head_size;              /* Of the start that may be patched. */
    struct tl_zip_member *streamed; /* Its CRC is of what follows the head, until it is complete. */
    char key[];
} tl_zip_value;

tl_code tl_zip_value_create(tl_zip_builder *builder, const tl_kvstore *file, const char *key,
                            const tl_write_options *options, tl_writer **out, tl_error *err);

/* Hands all of a value that is not streamed to `take`, in order. */
tl_code tl_zip_value_replay(const tl_zip_value *value,
                            tl_code (*take)(void *arg, const char *data, int64_t size,
                                            tl_error *err),
                            void *arg, tl_error *err);

/* ---- builder.c, for such a writer ---- */

bool tl_zip_builder_takes_streams(const tl_zip_builder *builder);

/* Sends the bytes, which follow the head. The first call waits for the archive. */
tl_code tl_zip_builder_stream(tl_zip_value *value, const char *data, int64_t size, tl_error *err);

/* Lets go of the archive, and of a streamed entry that was not committed. */
void tl_zip_builder_abandon(tl_zip_value *value);

tl_code tl_zip_builder_commit(tl_writer *value, bool erase, const tl_generation *if_equal,
                              tl_generation *result, tl_error *err);

#endif
