/* Each core has a cache of freed blocks, under a lock that other cores seldom take. What is too old
 * or too large for it moves to the result cache, which they share, and from there to the system. */
#include "memory/block.h"

#include <stdlib.h>

#include "memory/budget.h"
#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/memory.h"
#include "platform/os.h"
#include "platform/sanitizer.h"
#include "util/list.h"

/* Each doubling has four capacities, with a list each. All from LARGE on share the last list. */
enum { SMALLEST = 4 << 10, STEPS = 4, DOUBLINGS = 11, LISTS = STEPS * DOUBLINGS + 1 };
enum { LARGE = SMALLEST << DOUBLINGS, MAPPED_FROM = 128 << 10, MOST_CORE_CACHES = 256 };
_Static_assert(LARGE / STEPS == TL_HUGE_PAGE, "Large blocks are whole huge pages");

/* Lies at the start of a block while that is in a cache. */
typedef struct kept {
    tl_link by_age, by_size;
    size_t capacity;
} kept;

typedef struct cache {
    _Alignas(
        TL_CACHE_LINE) _Atomic uint64_t filled; /* A bit for each list; read without the lock. */
    size_t bytes;
    tl_list by_age, by_size[LISTS]; /* The oldest is first. */
} cache;

static cache core_caches[MOST_CORE_CACHES], result_cache;

/* ---- Memory from the system ---- */

/* Lies just before a block that is not of huge pages. */
typedef struct origin {
    void *start;
    size_t mapped; /* The size of its mapping, or 0 if it is from malloc. */
} origin;

static _Atomic int64_t mapped_bytes; /* Of such blocks. */

/* The address sanitizer watches only what comes from malloc, but aborts if that is too much. */
static bool is_huge(size_t capacity)
{
    return capacity >= (size_t)(TL_SANITIZED ? TL_GIB : TL_HUGE_PAGE);
}

/* Larger blocks are mapped, since they would leave holes in malloc's heaps. But a program that
 * holds more than could be cached would pay for fresh pages in each batch, and might run out of
 * mappings, so malloc serves the excess. */
static bool is_worth_mapping(size_t capacity)
{
    return !TL_SANITIZED && capacity >= MAPPED_FROM &&
           mapped_bytes <
               tl_budget_bytes(TL_BUDGET_CORE_CACHES) + tl_budget_bytes(TL_BUDGET_RESULT_CACHE);
}

/* Aligns by hand: with aligned_alloc, glibc before 2.38 cannot use a freed block for the next of
 * its size. */
static void *allocate(size_t capacity)
{
    if (is_huge(capacity)) return tl_os_map_huge(capacity);
    const size_t size = capacity + sizeof(origin) + TL_CACHE_LINE;
    const bool maps = is_worth_mapping(capacity);
    char *start = maps ? tl_os_map(size) : malloc(size);
    if (!start) return NULL;
    if (maps) mapped_bytes += (int64_t)size;
    char *block = start + sizeof(origin);
    block += -(uintptr_t)block % TL_CACHE_LINE;
    ((origin *)(void *)block)[-1] = (origin){.start = start, .mapped = maps ? size : 0};
    tl_forbid(block + capacity, (size_t)(start + size - block) - capacity);
    return block;
}

static void deallocate(void *block, size_t capacity)
{
    const origin *from = (origin *)block - 1;
    if (is_huge(capacity)) {
        tl_os_unmap(block, capacity);
    } else if (from->mapped) {
        mapped_bytes -= (int64_t)from->mapped;
        tl_os_unmap(from->start, from->mapped);
    } else {
        free(from->start);
    }
}

/* ---- One cache ---- */

static int doubling_of(size_t size)
{
    return 63 - __builtin_clzll(size / SMALLEST);
}

static size_t capacity_for(size_t size)
{
    const size_t step = size < LARGE ? (size_t)SMALLEST / STEPS << doubling_of(size) : TL_HUGE_PAGE;
    return (size + step - 1) & ~(step - 1);
}

static int list_for(size_t capacity)
{
    if (capacity >= LARGE) return LISTS - 1;
    const int doubling = doubling_of(capacity);
    return STEPS * doubling + (int)((capacity >> doubling) / (SMALLEST / STEPS)) - STEPS;
}

/* Called with the lock. */
static void note_filled(cache *c, int list)
{
    const uint64_t bit = (uint64_t)1 << list, filled = c->filled;
    atomic_store_explicit(&c->filled, c->by_size[list].first ? filled | bit : filled & ~bit,
                          memory_order_relaxed);
}

/* Called with the lock. */
static void detach(cache *c, kept *block)
{
    const int list = list_for(block->capacity);
    tl_list_remove(&c->by_age, &block->by_age);
    tl_list_remove(&c->by_size[list], &block->by_size);
    c->bytes -= block->capacity;
    note_filled(c, list);
}

/* The block that was freed last is the likeliest to be in the processor's cache. */
static void *take_from(cache *c, size_t capacity)
{
    const int list = list_for(capacity);
    if (!(c->filled >> list & 1)) return NULL;
    tl_lock(c);
    tl_link *link = c->by_size[list].last;
    while (link && TL_CONTAINER_OF(link, kept, by_size)->capacity != capacity)
        link = link->previous;
    kept *block = link ? TL_CONTAINER_OF(link, kept, by_size) : NULL;
    if (block) detach(c, block);
    tl_unlock(c);
    return block;
}

/* Adds `block` unless it is NULL. Then hands the oldest to `evict` until `limit` is kept, and
 * returns their bytes. */
static size_t add_to(cache *c, kept *block, size_t limit, void (*evict)(void *, size_t))
{
    tl_list evicted = {0};
    tl_lock(c);
    if (block) {
        const int list = list_for(block->capacity);
        tl_list_append(&c->by_age, &block->by_age);
        tl_list_append(&c->by_size[list], &block->by_size);
        c->bytes += block->capacity;
        note_filled(c, list);
    }
    while (c->by_age.first && c->bytes > limit) {
        kept *oldest = TL_CONTAINER_OF(c->by_age.first, kept, by_age);
        detach(c, oldest);
        tl_list_append(&evicted, &oldest->by_age);
    }
    tl_unlock(c);
    size_t bytes = 0;
    for (tl_link *link; (link = tl_list_pop(&evicted));) {
        kept *oldest = TL_CONTAINER_OF(link, kept, by_age);
        bytes += oldest->capacity;
        evict(oldest, oldest->capacity);
    }
    return bytes;
}

static size_t empty(cache *c)
{
    return c->filled ? add_to(c, NULL, 0, deallocate) : 0;
}

/* ---- All caches ---- */

/* The address sanitizer sees the use of a freed block only if it really is freed. */
static bool is_cached(size_t size)
{
    return !TL_SANITIZED && size >= SMALLEST && size <= SIZE_MAX / 2;
}

static unsigned core_cache_count(void)
{
    return (unsigned)tl_clamp(tl_budget_cores, 1, MOST_CORE_CACHES);
}

static size_t core_cache_limit(void)
{
    return (size_t)tl_budget_bytes(TL_BUDGET_CORE_CACHES) / core_cache_count();
}

void *tl_block_take(size_t size)
{
    if (!is_cached(size)) return allocate(size);
    const size_t capacity = capacity_for(size);
    const unsigned count = core_cache_count(), core = (unsigned)tl_os_current_core();
    void *block = take_from(&core_caches[core % count], capacity);
    if (!block) block = take_from(&result_cache, capacity);
    for (unsigned i = 1; !block && i < count; i++)
        block = take_from(&core_caches[(core + i) % count], capacity);
    if (block) return block;
    if (capacity >= MAPPED_FROM) tl_budget_refresh();
    /* Results of another size must not add to the peak of a large one. */
    if (capacity > core_cache_limit()) empty(&result_cache);
    block = allocate(capacity);
    return block || !tl_block_trim() ? block : allocate(capacity);
}

/* The system may reclaim most of a very large block whenever it needs the memory. */
static void give_to_result_cache(void *block, size_t capacity)
{
    const size_t limit = (size_t)tl_budget_bytes(TL_BUDGET_RESULT_CACHE);
    if (capacity > limit) {
        deallocate(block, capacity);
        add_to(&result_cache, NULL, limit, deallocate); /* The limit may have been lowered. */
        return;
    }
    if (capacity > 4 * (size_t)LARGE)
        tl_os_abandon((char *)block + TL_HUGE_PAGE, capacity - TL_HUGE_PAGE);
    ((kept *)block)->capacity = capacity;
    add_to(&result_cache, block, limit, deallocate);
}

void tl_block_give(void *memory, size_t size)
{
    if (!is_cached(size)) {
        deallocate(memory, size);
        return;
    }
    const size_t capacity = capacity_for(size), limit = core_cache_limit();
    if (capacity > limit) {
        give_to_result_cache(memory, capacity);
        return;
    }
    ((kept *)memory)->capacity = capacity;
    add_to(&core_caches[(unsigned)tl_os_current_core() % core_cache_count()], memory, limit,
           give_to_result_cache);
}

size_t tl_block_trim_cores(void)
{
    size_t bytes = 0;
    for (int i = 0; i < MOST_CORE_CACHES; i++) bytes += empty(&core_caches[i]);
    return bytes;
}

size_t tl_block_trim(void)
{
    return tl_block_trim_cores() + empty(&result_cache);
}
