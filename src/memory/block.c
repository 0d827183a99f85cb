/* Lists of free blocks for each of four sizes in every doubling. */
#include "memory/block.h"

#include <stdlib.h>

#include "platform/checked.h"
#include "platform/lock.h"
#include "platform/memory.h"
#include "platform/os.h"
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

/* Each size has several lists. A core gives to its own, and takes from that first. */
enum { SHARDS = 8 };

typedef struct list {
    _Alignas(TL_CACHE_LINE) block *_Atomic first; /* Changed under the list's lock. */
    _Atomic uint64_t wanted;                      /* When its cores last asked for this size. */
} list;

static list lists[LISTS][SHARDS];
static _Atomic size_t kept_bytes, used_bytes;
static _Atomic uint64_t requests;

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

static block *pop(list *l)
{
    if (!l->first) return NULL;
    tl_lock(l);
    block *taken = l->first;
    if (taken) l->first = taken->next;
    tl_unlock(l);
    return taken;
}

/* Large blocks are mapped, since they would leave holes in malloc's heaps. But a program that holds
 * more than could be kept would pay for fresh pages in each batch, and might run out of mappings,
 * so malloc serves the excess. */
void *tl_block_take(size_t size)
{
    if (!is_listed(size)) return allocate(size, false);
    const int index = index_for(size);
    const size_t capacity = capacity_of(index);
    const int core = tl_os_current_core();
    lists[index][core % SHARDS].wanted = ++requests;
    const size_t used = used_bytes += capacity;
    for (int i = 0; i < SHARDS; i++) {
        block *taken = pop(&lists[index][(core + i) % SHARDS]);
        if (!taken) continue;
        kept_bytes -= capacity;
        return taken + 1;
    }
    void *memory = allocate(capacity, capacity >= MAPPED_FROM && used <= tl_block_most_kept());
    if (!memory) used_bytes -= capacity;
    return memory;
}

/* Frees the kept blocks of one size, and returns their bytes. */
static size_t empty(int index)
{
    size_t bytes = 0;
    for (list *l = lists[index]; l < lists[index] + SHARDS; l++)
        for (block *b; (b = pop(l)); bytes += capacity_of(index)) deallocate(*b);
    kept_bytes -= bytes;
    return bytes;
}

static uint64_t last_wanted(int index, bool *has_any)
{
    uint64_t wanted = 0;
    *has_any = false;
    for (const list *l = lists[index]; l < lists[index] + SHARDS; l++) {
        if (l->wanted > wanted) wanted = l->wanted;
        if (l->first) *has_any = true;
    }
    return wanted;
}

/* Empties the size that was longest unwanted, unless that is `own`. */
static void make_room(int own)
{
    bool has_any;
    int stalest = own;
    uint64_t earliest = last_wanted(own, &has_any);
    for (int index = 0; index < LISTS; index++) {
        const uint64_t wanted = last_wanted(index, &has_any);
        if (!has_any || wanted >= earliest) continue;
        stalest = index;
        earliest = wanted;
    }
    if (stalest != own) empty(stalest);
}

size_t tl_block_most_kept(void)
{
    return (size_t)(tl_max(32, 8 * (int64_t)tl_memory_cores) * TL_MIB);
}

static bool keep(block *given, int index)
{
    const size_t capacity = capacity_of(index), most = tl_block_most_kept();
    used_bytes -= capacity;
    if (kept_bytes + capacity > most) make_room(index);
    if ((kept_bytes += capacity) > most) {
        kept_bytes -= capacity;
        return false;
    }
    list *own = &lists[index][tl_os_current_core() % SHARDS];
    tl_lock(own);
    given->next = own->first;
    own->first = given;
    tl_unlock(own);
    return true;
}

void tl_block_give(void *memory, size_t size)
{
    block *given = (block *)memory - 1;
    if (!is_listed(size) || !keep(given, index_for(size))) deallocate(*given);
}

size_t tl_block_trim(void)
{
    size_t bytes = 0;
    for (int index = 0; index < LISTS; index++) bytes += empty(index);
    return bytes;
}
