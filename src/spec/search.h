/* What the files share that find out what lies at a path. */
#ifndef TL_SPEC_SEARCH_H
#define TL_SPEC_SEARCH_H

#include "array/engine/chunked.h"
#include "spec/safe.h"
#include "spec/spec.h"

/* A search, and the place that it has reached. */
typedef struct tl_search {
    tl_arena *arena;
    tl_context *context;
    const tl_json *spec;
    tl_kvstore *store;
    tl_probe found;
    bool wants_folder, is_file, creating;
    bool unchosen;        /* The place is an archive's top, or all that the top holds. */
    bool wants_container; /* A folder of no other format is searched for a container. */
    const char *member;   /* What the path names within the container that was found, or NULL. */
    const struct tl_marker *markers; /* Those that were last asked for, the nearest first. */
    const char *impostor;            /* What was met instead of an array. */
    const tl_format *archived; /* The container that the archive last examined is too, or NULL. */
} tl_search;

static inline bool tl_could_be_file(const char *path)
{
    return *path && !tl_ends_with(path, "/");
}

/* ---- search.c ---- */

tl_code tl_search_move(tl_search *s, const char *path, tl_error *err);
tl_code tl_search_move_to_folder(tl_search *s, tl_error *err);

/* Goes to `path` inside the file or the database at which the search is. */
tl_code tl_search_enter(tl_search *s, const tl_kv_ops *adapter, const char *path, tl_error *err);

/* Whether the first `end` bytes of the path end in a dot and the adapter's name. */
bool tl_is_named_after(const tl_kv_ops *adapter, const char *path, size_t end);

/* ---- databases.c ---- */

/* Goes to the place as a folder if that is a database, and sets `*adapter`. */
tl_code tl_search_examine_folder(tl_search *s, const tl_kv_ops **adapter, tl_error *err);

/* After that: follows a path that leads into a database. If something is to be created, it fails
 * for a path that only passes through one. */
tl_code tl_search_databases_above(tl_search *s, bool *moved, tl_error *err);

#endif
