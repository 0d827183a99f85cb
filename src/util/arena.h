/* Memory and handles that are all released together. A zeroed arena is ready for use. */
#ifndef TL_UTIL_ARENA_H
#define TL_UTIL_ARENA_H

#include "util/error.h"

typedef struct tl_arena {
    struct tl_arena_block *blocks;
    struct tl_arena_cleanup *cleanups;
    char *next;
    size_t left;
    /* Set for good once an allocation has failed, so a run of them needs one check at its end. */
    bool failed;
} tl_arena;

/* Uninitialised memory for `count` items, or NULL. */
void *tl_arena_array(tl_arena *arena, size_t count, size_t size);

/* Zeroed memory, or NULL. */
void *tl_arena_zeroed(tl_arena *arena, size_t size);

/* Terminated text. When memory runs out these return "" and mark the arena. */
const char *tl_arena_text(tl_arena *arena, const char *text, size_t length);
const char *tl_arena_copy(tl_arena *arena, const char *text);
const char *tl_arena_join(tl_arena *arena, const char *first, const char *second,
                          const char *third);
const char *tl_arena_printf(tl_arena *arena, const char *format, ...) TL_PRINTF(2);

/* Has the arena call `release(handle)` when it is freed. On failure that happens at once. */
tl_code tl_arena_adopt(tl_arena *arena, void *handle, void (*release)(void *), tl_error *err);

/* Returns `code`, unless an allocation has failed: then what was built, or the error that followed,
 * is not to be trusted. */
static inline tl_code tl_arena_check(const tl_arena *arena, tl_code code, tl_error *err)
{
    return arena->failed ? tl_no_memory(err) : code;
}

void tl_arena_free(tl_arena *arena);

/* tl_arena_check, then tl_arena_free. */
static inline tl_code tl_arena_finish(tl_arena *arena, tl_code code, tl_error *err)
{
    code = tl_arena_check(arena, code, err);
    tl_arena_free(arena);
    return code;
}

#endif
