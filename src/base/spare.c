/* The spare results: a few large mappings, and lists of smaller blocks. */
#include "base/spare.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/pool.h"
#include "base/sanitizer.h"

enum { SLOTS = 32, LISTS = 4 };
#define MOST_LISTED (32 * (size_t)TL_MIB)

/* The address sanitizer sees the use of a freed result only if it really is freed. */
#define LISTED_FROM (TL_SANITIZED ? TL_MAPPED_FROM : 8 * (size_t)TL_KIB)

typedef struct mapping {
    void *memory;
    size_t size;
} mapping;

static mapping spares[SLOTS]; /* Under their lock. */

typedef struct block {
    struct block *next;
} block;

typedef struct list {
    size_t size, bytes;
    block *first;
} list;

static list lists[LISTS]; /* Under their lock, the latest size first. */

static void free_list(list dropped)
{
    for (block *b = dropped.first, *next; b; b = next) {
        next = b->next;
        free(b);
    }
}

/* A new size takes the place of the one that was longest unused. */
static void *take_listed(size_t size)
{
    list dropped = {0};
    int at = 0;
    tl_lock(lists);
    while (at < LISTS - 1 && lists[at].size != size) at++;
    list own = lists[at];
    if (own.size != size) {
        dropped = own;
        own = (list){size};
    }
    block *taken = own.first;
    if (taken) own = (list){size, own.bytes - size, taken->next};
    for (; at > 0; at--) lists[at] = lists[at - 1];
    lists[0] = own;
    tl_unlock(lists);
    free_list(dropped);
    return taken ? taken : malloc(size);
}

static void give_listed(block *given, size_t size)
{
    list *own = NULL;
    size_t total = size;
    tl_lock(lists);
    for (list *l = lists; l < lists + LISTS; l++) {
        total += l->bytes;
        if (l->size == size) own = l;
    }
    const bool kept = own && total <= MOST_LISTED;
    if (kept) {
        given->next = own->first;
        *own = (list){size, own->bytes + size, given};
    }
    tl_unlock(lists);
    if (!kept) free(given);
}

static void drop_lists(void)
{
    for (list *l = lists; l < lists + LISTS; l++) {
        tl_lock(lists);
        const list dropped = *l;
        *l = (list){0};
        tl_unlock(lists);
        free_list(dropped);
    }
}

enum { DEPOTS = 4 };
_Static_assert(TL_PAGES_FROM << DEPOTS == TL_HUGE_PAGE, "One for each power of two");
static list depots[DEPOTS]; /* Each under its own lock. */

static list *depot_of(size_t size)
{
    return &depots[__builtin_ctzll(size / TL_PAGES_FROM)];
}

static block *take_from_depot(size_t size)
{
    list *depot = depot_of(size);
    tl_lock(depot);
    block *taken = depot->first;
    if (taken) *depot = (list){size, depot->bytes - size, taken->next};
    tl_unlock(depot);
    return taken;
}

void *tl_spare_take_pages(size_t size)
{
    void *taken = take_from_depot(size);
    return taken ? taken : tl_os_map(size);
}

void tl_spare_give_pages(void *memory, size_t size)
{
    list *depot = depot_of(size);
    block *given = memory;
    const size_t most = (size_t)(tl_pool_cores() * 2 * TL_MIB);
    tl_lock(depot);
    const bool kept = depot->bytes < most;
    if (kept) {
        given->next = depot->first;
        *depot = (list){size, depot->bytes + size, given};
    }
    tl_unlock(depot);
    if (!kept) tl_os_unmap(memory, size);
}

static size_t rounded(size_t size)
{
    return size + -size % TL_HUGE_PAGE;
}

/* A result of another size ends the run, so spares never add to a peak. */
static void *take_or_drop_all(size_t size)
{
    mapping dropped[SLOTS];
    tl_lock(spares);
    for (int i = 0; i < SLOTS; i++) {
        void *memory = spares[i].memory;
        if (!memory || spares[i].size != size) continue;
        spares[i] = (mapping){0};
        tl_unlock(spares);
        return memory;
    }
    for (int i = 0; i < SLOTS; i++) {
        dropped[i] = spares[i];
        spares[i] = (mapping){0};
    }
    tl_unlock(spares);
    for (int i = 0; i < SLOTS; i++)
        if (dropped[i].memory) tl_os_unmap(dropped[i].memory, dropped[i].size);
    drop_lists();
    return NULL;
}

void *tl_spare_take(size_t size)
{
    if (size < TL_MAPPED_FROM) return size < LISTED_FROM ? malloc(size) : take_listed(size);
    void *memory = take_or_drop_all(rounded(size));
    return memory ? memory : tl_os_map_huge(rounded(size));
}

void tl_spare_trim(void)
{
    take_or_drop_all(0);
    for (size_t size = TL_PAGES_FROM; size < TL_HUGE_PAGE; size *= 2)
        for (block *b; (b = take_from_depot(size));) tl_os_unmap(b, size);
}

static bool keep(mapping given, size_t most)
{
    mapping *vacant = NULL;
    size_t total = given.size;
    tl_lock(spares);
    for (int i = 0; i < SLOTS; i++) {
        total += spares[i].size;
        if (!spares[i].memory) vacant = &spares[i];
    }
    const bool kept = vacant && total <= most;
    if (kept) *vacant = given;
    tl_unlock(spares);
    return kept;
}

static void give_mapped(mapping pages)
{
    const size_t most = (size_t)tl_max(TL_GIB, tl_os_memory_size() / 8);
    if (pages.size > most || !tl_os_abandon(pages.memory, pages.size) || !keep(pages, most))
        tl_os_unmap(pages.memory, pages.size);
}

void tl_spare_give(void *memory, size_t size)
{
    if (size < LISTED_FROM)
        free(memory);
    else if (size < TL_MAPPED_FROM)
        give_listed(memory, size);
    else
        give_mapped((mapping){memory, rounded(size)});
}
