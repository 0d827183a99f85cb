/* A list of free blocks for each of four sizes in every doubling. */
#include "memory/block.h"

#include <stdlib.h>

#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/memory.h"
#include "platform/sanitizer.h"

_Atomic int tl_memory_cores;

enum { STEPS = 4, DOUBLINGS = 9, LISTS = STEPS * DOUBLINGS + 1, SMALLEST = 8 << 10 };
_Static_assert(SMALLEST << DOUBLINGS == TL_BLOCK_LIMIT, "The last list takes the largest block");

enum { MAPPED_FROM = 128 << 10 };

/* Lies just before the caller's memory. */
typedef struct block {
    struct block *next; /* While it is kept. */
    void *start;        /* Of what was allocated. */
    size_t mapped;      /* Its size, or 0 if it is from malloc. */
} block;

typedef struct list {
    block *first;
    size_t bytes;
    uint64_t wanted; /* When a block of its size was last asked for. */
} list;

/* Under its lock. */
static struct {
    size_t bytes, in_use;
    uint64_t clock;
    list lists[LISTS];
} kept;

/* The address sanitizer sees the use of a freed block only if it really is freed. */
static bool is_listed(size_t size)
{
    return !TL_SANITIZED && size >= SMALLEST;
}

static size_t capacity_of(int index)
{
    return (size_t)(STEPS + index % STEPS) * (SMALLEST / STEPS) << index / STEPS;
}

static int index_for(size_t size)
{
    const int doubling = 63 - __builtin_clzll(size / SMALLEST);
    const int64_t steps = tl_ceil_div((int64_t)size, (int64_t)(SMALLEST / STEPS) << doubling);
    return STEPS * doubling + (int)steps - STEPS;
}

/* Aligns by hand: with aligned_alloc, glibc before 2.38 cannot use a freed block for the next of
 * its size. */
static void *allocate(size_t size, bool map)
{
    size += sizeof(block) + TL_CACHE_LINE;
    char *start = map ? tl_os_map(size) : malloc(size);
    if (!start) return NULL;
    char *earliest = start + sizeof(block);
    block *after = (void *)(earliest + -(uintptr_t)earliest % TL_CACHE_LINE);
    after[-1] = (block){.next = NULL, .start = start, .mapped = map ? size : 0};
    return after;
}

static void deallocate(block header)
{
    if (header.mapped)
        tl_os_unmap(header.start, header.mapped);
    else
        free(header.start);
}

static void deallocate_all(block *first)
{
    for (block *next; first; first = next) {
        next = first->next;
        deallocate(*first);
    }
}

/* Large blocks are mapped, since they would leave holes in malloc's heaps. But a program that holds
 * more than could be kept would pay for fresh pages in each batch, and might run out of mappings,
 * so malloc serves the excess. */
void *tl_block_take(size_t size)
{
    if (!is_listed(size)) return allocate(size, false);
    const int index = index_for(size);
    const size_t capacity = capacity_of(index);
    list *own = &kept.lists[index];
    tl_lock(&kept);
    own->wanted = ++kept.clock;
    const size_t in_use = kept.in_use += capacity;
    block *taken = own->first;
    if (taken) {
        own->first = taken->next;
        own->bytes -= capacity;
        kept.bytes -= capacity;
    }
    tl_unlock(&kept);
    if (taken) return taken + 1;
    void *memory = allocate(capacity, capacity >= MAPPED_FROM && in_use <= tl_block_most_kept());
    if (memory) return memory;
    tl_lock(&kept);
    kept.in_use -= capacity;
    tl_unlock(&kept);
    return NULL;
}

/* Called with the lock. */
static list empty(list *l)
{
    const list taken = *l;
    kept.bytes -= l->bytes;
    *l = (list){.wanted = l->wanted};
    return taken;
}

/* Called with the lock. Empties the list that was longest unwanted, unless that is `own`. */
static block *make_room(const list *own)
{
    list *stalest = NULL;
    for (list *l = kept.lists; l < kept.lists + LISTS; l++)
        if (l->first && l->wanted < (stalest ? stalest : own)->wanted) stalest = l;
    return stalest ? empty(stalest).first : NULL;
}

size_t tl_block_most_kept(void)
{
    return (size_t)(tl_max(32, 8 * (int64_t)tl_memory_cores) * TL_MIB);
}

static bool keep(block *given, int index)
{
    const size_t capacity = capacity_of(index), most = tl_block_most_kept();
    list *own = &kept.lists[index];
    tl_lock(&kept);
    kept.in_use -= capacity;
    block *dropped = kept.bytes + capacity > most ? make_room(own) : NULL;
    const bool fits = kept.bytes + capacity <= most;
    if (fits) {
        given->next = own->first;
        own->first = given;
        own->bytes += capacity;
        kept.bytes += capacity;
    }
    tl_unlock(&kept);
    deallocate_all(dropped);
    return fits;
}

void tl_block_give(void *memory, size_t size)
{
    block *given = (block *)memory - 1;
    if (!is_listed(size) || !keep(given, index_for(size))) deallocate(*given);
}

size_t tl_block_trim(void)
{
    list dropped[LISTS];
    tl_lock(&kept);
    const size_t bytes = kept.bytes;
    for (int i = 0; i < LISTS; i++) dropped[i] = empty(&kept.lists[i]);
    tl_unlock(&kept);
    for (int i = 0; i < LISTS; i++) deallocate_all(dropped[i].first);
    return bytes;
}
