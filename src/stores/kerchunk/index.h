/* The references of a Kerchunk document, version 0 or 1, sorted by key. */
#ifndef TL_STORES_KERCHUNK_INDEX_H
#define TL_STORES_KERCHUNK_INDEX_H

#include "stores/refs/refs.h"
#include "util/table.h"

/* A file that references lead to. */
typedef struct tl_kerchunk_file {
    const char *address;
    const tl_json *stamp;                    /* From tl_file_stamp, or NULL. */
    struct tl_kerchunk_found *_Atomic found; /* Set when a reference is first followed. */
} tl_kerchunk_file;

typedef struct tl_kerchunk_entry {
    const char *key;        /* First, for tl_compare_names. */
    tl_kerchunk_file *file; /* NULL if the value is `data`. */
    union {
        const char *data;
        int64_t offset;
    };
    int64_t size;    /* TL_WHOLE_FILE for that. */
    size_t position; /* Of several with one key, the last counts. */
} tl_kerchunk_entry;

typedef struct tl_kerchunk_index {
    size_t count;
    tl_kerchunk_entry *entries;
    tl_table files; /* The tl_kerchunk_file of each address. */
} tl_kerchunk_index;

/* `out` starts zeroed, and lasts as long as the arena. It shares nothing with the document. */
tl_code tl_kerchunk_index_read(tl_arena *arena, const tl_json *document, tl_kerchunk_index *out,
                               tl_error *err);

#endif
