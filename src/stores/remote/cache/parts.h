/* What the parts of the disk cache share.
 *
 * A value is cut into segments, and each segment is a sparse file:
 *
 *     FOLDER/tensorlith-VERSION-USER/ab/cdef...-SEGMENT
 *     header | a check of 8 bytes for each block | the blocks
 *
 * The name is a SHA-256 of the key and of what reaches it. A block's check covers its bytes, its
 * position and its value's generation. So files are written in place, with no lock and no sync: a
 * block that is absent, torn, damaged or of another generation just fails its check. The header of
 * segment 0 has the key's record.
 */
#ifndef TL_STORES_REMOTE_CACHE_PARTS_H
#define TL_STORES_REMOTE_CACHE_PARTS_H

#include "kv/kv.h"
#include "platform/file.h"

#define TL_CACHE_VERSION "1"
#define TL_CACHE_BLOCK (8 * TL_KIB)
#define TL_CACHE_SEGMENT (8 * TL_MIB)
enum { TL_CACHE_NAME_DIGITS = 64, TL_CACHE_MAX_ROOT = 1024, TL_CACHE_HEADER = 176 };

/* ---- folder.c ---- */

/* The state of the resource. */
typedef struct tl_cache_folder {
    char root[TL_CACHE_MAX_ROOT]; /* Our own folder within the user's. Empty if the cache is off. */
    int64_t limit;
    _Atomic int64_t unreported;  /* Bytes written that the folder's total does not have yet. */
    _Atomic double paused_until; /* Monotonic. Nothing is written before then. */
    atomic_bool has_complained;
} tl_cache_folder;

typedef struct tl_cache_path {
    char text[TL_CACHE_MAX_ROOT + TL_CACHE_NAME_DIGITS + 32];
} tl_cache_path;

tl_cache_path tl_cache_path_of(const tl_cache_folder *folder, const char *name, int64_t segment);

/* A descriptor, or -1. For writing it creates the file, unless the cache has no room now. */
int tl_cache_open_file(tl_cache_folder *folder, const char *name, int64_t segment, bool writing);

/* Logs the first failure to write. A full disk is left alone for a while. */
void tl_cache_complain(tl_cache_folder *folder, int os_error);

/* Adds to the folder's total, and deletes the files used longest ago if that exceeds the limit. */
void tl_cache_charge(tl_cache_folder *folder, int64_t bytes);

/* ---- entry.c ---- */

/* What the server last said of a key. */
typedef struct tl_cache_record {
    int64_t size; /* -1 if it has no value. */
    tl_generation generation;
    double modified, confirmed; /* Unix times. The second is from before the request. */
    uint32_t layout;            /* See tl_staleness. */
} tl_cache_record;

/* One caller's access to a key's files. Set `folder` and `name`, and `fd` to -1. */
typedef struct tl_cache_entry {
    tl_cache_folder *folder;
    char name[TL_CACHE_NAME_DIGITS + 1];
    /* For blocks: the value's size, and a hash of that, the name and the generation. */
    int64_t size;
    uint64_t version;

    int fd;
    int64_t segment, written;
    bool is_writing;
} tl_cache_entry;

/* `header` has TL_CACHE_HEADER bytes. False if they are no record for this name. */
bool tl_cache_decode_record(const char *name, const char *header, tl_cache_record *out);
void tl_cache_encode_record(const char *name, const tl_cache_record *record, char *header);

/* Both say whether they succeeded. */
bool tl_cache_load_record(tl_cache_entry *entry, tl_cache_record *out);
bool tl_cache_store_record(tl_cache_entry *entry, const tl_cache_record *record);

/* Deletes the record, and with it the first segment. */
void tl_cache_drop_record(tl_cache_entry *entry);

/* A run is a range of whole blocks in one segment; a value's last block may be short. Loading one
 * returns the part from its first missing block to its last, which is empty if none is missing. */
tl_range tl_cache_load_run(tl_cache_entry *entry, tl_range run);
void tl_cache_store_run(tl_cache_entry *entry, tl_range run);

/* Closes the open file, and accounts for what was written. The entry may be used again. */
void tl_cache_close(tl_cache_entry *entry);

#endif
