/* The result cache keeps a few large mappings. Smaller results are blocks. */
#include "memory/result_cache.h"

#include "memory/block.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/memory.h"
#include "platform/os.h"

enum { SLOTS = 32 };

typedef struct mapping {
    void *memory;
    size_t size;
} mapping;

static mapping cached[SLOTS]; /* Locked by its address. */

static size_t rounded(size_t size)
{
    return size + -size % TL_HUGE_PAGE;
}

/* A result of another size empties the cache, so that it never adds to peak memory. */
static void *take_or_drop_all(size_t size)
{
    mapping dropped[SLOTS];
    tl_lock(cached);
    for (int i = 0; i < SLOTS; i++) {
        void *memory = cached[i].memory;
        if (!memory || cached[i].size != size) continue;
        cached[i] = (mapping){0};
        tl_unlock(cached);
        return memory;
    }
    for (int i = 0; i < SLOTS; i++) {
        dropped[i] = cached[i];
        cached[i] = (mapping){0};
    }
    tl_unlock(cached);
    for (int i = 0; i < SLOTS; i++)
        if (dropped[i].memory) tl_os_unmap(dropped[i].memory, dropped[i].size);
    return NULL;
}

void *tl_result_cache_take(size_t size)
{
    if (size < TL_BLOCK_LIMIT) return tl_block_take(size);
    void *memory = take_or_drop_all(rounded(size));
    if (memory) return memory;
    if (size >= tl_block_most_kept()) tl_block_trim();
    return tl_os_map_huge(rounded(size));
}

void tl_result_cache_trim(void)
{
    take_or_drop_all(0);
    tl_block_trim();
}

static bool keep(mapping given, size_t most)
{
    mapping *vacant = NULL;
    size_t total = given.size;
    tl_lock(cached);
    for (int i = 0; i < SLOTS; i++) {
        total += cached[i].size;
        if (!cached[i].memory) vacant = &cached[i];
    }
    const bool kept = vacant && total <= most;
    if (kept) *vacant = given;
    tl_unlock(cached);
    return kept;
}

static void give_mapped(mapping pages)
{
    const size_t most = (size_t)tl_max(TL_GIB, tl_os_memory_size() / 8);
    if (pages.size > most || !tl_os_abandon(pages.memory, pages.size) || !keep(pages, most))
        tl_os_unmap(pages.memory, pages.size);
}

void tl_result_cache_give(void *memory, size_t size)
{
    if (size < TL_BLOCK_LIMIT)
        tl_block_give(memory, size);
    else
        give_mapped((mapping){memory, rounded(size)});
}
