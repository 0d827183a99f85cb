/* Per-thread lists of free buffers. */
#include "memory/scratch.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "memory/block.h"
#include "memory/result_cache.h"
#include "platform/checked.h"
#include "platform/memory.h"
#include "platform/sanitizer.h"
#include "platform/thread.h"
#include "util/limits.h"

enum { KEPT_BUFFERS = 12, SMALLEST = 4096 };
/* Enough for the batches and windows that we choose ourselves. */
#define MODEST_BYTES (96 * TL_MIB)

static const bool reuse = !TL_SANITIZED;

typedef struct store {
    int count;
    tl_scratch buffers[KEPT_BUFFERS];
} store;

static tl_os_thread_key exit_key;
static _Thread_local store *own;

/* Bytes of large buffers that all threads together keep unused. Small ones are not counted, which
 * keeps this shared word off the path of small chunks. */
static _Atomic int64_t idle_bytes;

static bool is_large(int64_t capacity)
{
    return reuse && capacity > TL_HUGE_PAGE / 2;
}

static int64_t most_idle_bytes(void)
{
    return tl_max(3, tl_memory_cores) * 32 * TL_MIB;
}

/* A buffer that no thread could keep goes to the result cache, which the system may reclaim. */
static void destroy_buffer(tl_scratch buffer)
{
    if (is_large(buffer.capacity) && buffer.capacity > most_idle_bytes())
        tl_result_cache_give(buffer.data, (size_t)buffer.capacity);
    else if (is_large(buffer.capacity))
        tl_os_unmap(buffer.data, (size_t)buffer.capacity);
    else if (reuse)
        tl_block_give(buffer.data, (size_t)buffer.capacity);
    else
        free(buffer.data);
}

static tl_scratch take(store *self, int index)
{
    tl_scratch buffer = self->buffers[index];
    self->count--;
    memmove(&self->buffers[index], &self->buffers[index + 1],
            (size_t)(self->count - index) * sizeof buffer);
    if (is_large(buffer.capacity)) idle_bytes -= buffer.capacity;
    return buffer;
}

static void destroy_store(void *memory)
{
    store *self = memory;
    while (self->count) destroy_buffer(take(self, self->count - 1));
    free(self);
    own = NULL;
}

static void create_exit_key(void)
{
    tl_os_thread_key_init(&exit_key, destroy_store);
}

static store *own_store(void)
{
    static tl_os_once once = TL_OS_ONCE_INIT;
    if (own) return own;
    tl_os_call_once(&once, create_exit_key);
    own = calloc(1, sizeof *own);
    tl_os_thread_key_set(&exit_key, own);
    return own;
}

void tl_scratch_share(void)
{
    for (int i = own ? own->count : 0; i-- > 0;)
        if (!is_large(own->buffers[i].capacity)) destroy_buffer(take(own, i));
}

void tl_scratch_trim(void)
{
    if (!own) return;
    tl_os_thread_key_set(&exit_key, NULL);
    destroy_store(own);
}

static tl_scratch acquire(int64_t size)
{
    if (!reuse) return (tl_scratch){malloc((size_t)tl_max(size, 1)), size};
    int64_t capacity = SMALLEST;
    while (capacity < size && capacity < TL_HUGE_PAGE) capacity *= 2;
    if (capacity < size) capacity = tl_ceil_div(size, TL_HUGE_PAGE) * TL_HUGE_PAGE;
    /* The buffer released last is the likeliest to be in the processor's cache. */
    for (int i = own ? own->count : 0; i-- > 0;)
        if (own->buffers[i].capacity >= capacity && own->buffers[i].capacity < 2 * capacity)
            return take(own, i);
    if (capacity > most_idle_bytes())
        return (tl_scratch){tl_result_cache_take((size_t)capacity), capacity};
    if (is_large(capacity)) return (tl_scratch){tl_os_map_huge((size_t)capacity), capacity};
    return (tl_scratch){tl_block_take((size_t)capacity), capacity};
}

tl_code tl_scratch_reserve(tl_scratch *scratch, int64_t size, int64_t keep, tl_error *err)
{
    if (scratch->data && size <= scratch->capacity) return TL_OK;
    if (size > MODEST_BYTES && (size - MODEST_BYTES) / 2 > tl_limit_value(TL_LIMIT_CHUNK_BYTES))
        return tl_limit_check(TL_LIMIT_CHUNK_BYTES, size, "The memory for one chunk", err);
    tl_scratch larger = acquire(keep ? tl_max(size, scratch->capacity * 2) : size);
    if (!larger.data) return tl_no_memory(err);
    if (keep && scratch->data) memcpy(larger.data, scratch->data, (size_t)keep);
    tl_scratch_release(scratch);
    *scratch = larger;
    return TL_OK;
}

tl_code tl_scratch_reserve_chunk(tl_scratch *scratch, int64_t size, tl_error *err)
{
    TL_TRY(tl_chunk_check(size, err));
    return tl_scratch_reserve(scratch, size, 0, err);
}

static bool may_keep(int64_t capacity)
{
    if (!is_large(capacity)) return reuse;
    if (atomic_fetch_add(&idle_bytes, capacity) + capacity <= most_idle_bytes()) return true;
    idle_bytes -= capacity;
    return false;
}

void tl_scratch_release(tl_scratch *scratch)
{
    if (!scratch->data) return;
    store *self = own_store();
    if (self && self->count == KEPT_BUFFERS) destroy_buffer(take(self, 0));
    if (self && may_keep(scratch->capacity))
        self->buffers[self->count++] = *scratch;
    else
        destroy_buffer(*scratch);
    *scratch = (tl_scratch){0};
}
