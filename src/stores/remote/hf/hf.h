/* What the parts of the "hf" store share. */
#ifndef TL_STORES_REMOTE_HF_HF_H
#define TL_STORES_REMOTE_HF_HF_H

#include "memory/lru.h"
#include "runtime/latch.h"
#include "stores/remote/remote.h"

enum { TL_COMMIT_DIGITS = 40, TL_BLOB_DIGITS = 64 };

/* The repository's part of the cache that huggingface_hub keeps. It is only read. */
typedef struct tl_hf_cache {
    const char *folder; /* NULL if there is none. */
    bool is_offline;
    /* The pinned commit's files, if the cache has a list of them. The latch guards the loading. */
    tl_latch loading;
    atomic_bool has_looked_for_tree;
    bool has_tree;
    tl_table tree; /* For tl_values_list: each value is a tl_object that has only a size. */
    tl_key_index index;
} tl_hf_cache;

typedef struct tl_hf {
    tl_remote remote;
    const char *type, *repo, *revision, *authorization;
    const char *withheld; /* Says why the user's token is not sent, or is NULL. */
    /* The first reply names the commit, and every request is for that one from then on. */
    atomic_bool pinned;
    char commit[TL_COMMIT_DIGITS + 1];
    atomic_bool names_commits; /* With files. A mirror may do so only with listings. */
    tl_lru files;              /* By key: what the Hub has said about each. See resolve.c. */
    tl_hf_cache cache;
} tl_hf;

static inline bool tl_hf_is_hash(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Whether the commit is known, and is the generation of every file. */
static inline bool tl_hf_is_pinned(const tl_hf *self)
{
    return self->pinned && self->names_commits;
}

/* The hash and the size of a large file's content. The hash is "" if they are unknown. */
typedef struct tl_hf_blob {
    char hash[TL_BLOB_DIGITS + 1];
    int64_t size;
} tl_hf_blob;

/* ---- resolve.c ---- */

void tl_hf_init_files(tl_hf *self);

/* These two are the members of tl_service. */
tl_code tl_hf_route(tl_remote *remote, tl_route *route, tl_request *request, int sends,
                    tl_error *err);
bool tl_hf_read_local(const tl_remote_object *object, const tl_range *ranges, int count);

/* ---- cache.c ---- */

/* What HF_HOME stands for. It may start with "~/". */
const char *tl_hf_home(tl_arena *arena);

/* Whether the first of the variables that is set says yes. */
bool tl_hf_flag(const char *const *names);

/* Finds the repository's folder, unless the store is not for the user's `usual` Hub. Pins the store
 * if the cache settles the commit. In offline mode it must. */
tl_code tl_hf_cache_attach(tl_hf *self, const char *revision, bool is_usual, tl_error *err);

/* The size of the key's cached file, or -1. */
int64_t tl_hf_cache_size(const tl_hf *self, const char *key, const tl_hf_blob *blob);

/* False unless the cached file has that size, and gives all the ranges. */
bool tl_hf_cache_read(const tl_hf *self, const char *key, const tl_hf_blob *blob, int64_t size,
                      const tl_range *ranges, int count);

/* Sets `*is_absent` if the cache shows that the commit has no such file. */
tl_code tl_hf_cache_rules_out(tl_hf *self, const char *key, bool *is_absent, tl_error *err);

/* Lists the commit and sets `*is_done`, if the cache has its list. In offline mode it must. */
tl_code tl_hf_cache_list(tl_hf *self, const char *prefix, const tl_lister *lister, bool *is_done,
                         tl_error *err);

#endif
