/* The table of budgets, and the memory that they are shares of. */
#include "memory/budget.h"

#include "platform/checked.h"
#include "platform/memory.h"
#include "platform/os.h"
#include "platform/process.h"
#include "util/limits.h"

/* With less than this no work would get done. */
#define LEAST_MEMORY (32 * TL_MIB)

static const struct {
    int64_t usual, per_core; /* The larger counts. */
    int share_bits;          /* It may have one part in 2^share_bits. */
    bool is_address_space;
} budgets[] = {
    [TL_BUDGET_WORK] = {.usual = 256 * TL_MIB, .per_core = 64 * TL_MIB, .share_bits = 3},
    [TL_BUDGET_CORE_CACHES] = {.usual = 32 * TL_MIB, .per_core = 32 * TL_MIB, .share_bits = 4},
    [TL_BUDGET_RESULT_CACHE] = {.usual = TL_USUAL_RESULT_CACHE, .share_bits = 5},
    [TL_BUDGET_STORE_CACHE] = {.usual = 128 * TL_MIB, .share_bits = 5},
    [TL_BUDGET_INDEX_CACHE] = {.usual = 64 * TL_MIB, .share_bits = 5},
    [TL_BUDGET_BATCH] = {.usual = 64 * TL_MIB, .share_bits = 5},
    [TL_BUDGET_SNAPSHOTS] = {.usual = INT64_MAX, .share_bits = 2},
    [TL_BUDGET_MAPPINGS] = {.usual = TL_GIB, .share_bits = 7, .is_address_space = true},
    [TL_BUDGET_STACKS] = {.usual = INT64_MAX, .share_bits = 4, .is_address_space = true},
    [TL_BUDGET_THREADS] = {.usual = INT64_MAX, .share_bits = 2, .is_address_space = true},
};

_Atomic int tl_budget_cores;

/* Each is 0 until it is known. `address_room` is what was free when the limit was first seen. */
static _Atomic int64_t physical_memory, address_limit, address_room;

void tl_budget_refresh(void)
{
    if (!physical_memory) physical_memory = tl_max(tl_os_memory_size(), LEAST_MEMORY);
    const int64_t limit = tl_os_address_space_limit();
    if (address_room && limit == address_limit) return;
    const int64_t used = limit == INT64_MAX ? 0 : tl_os_address_space_used();
    address_room = tl_max(limit - used, LEAST_MEMORY);
    address_limit = limit;
}

int64_t tl_budget_bytes(tl_budget budget)
{
    if (!address_room) tl_budget_refresh();
    const int64_t memory =
        budgets[budget].is_address_space ? address_room : tl_min(address_room, physical_memory);
    int64_t wanted = tl_max(budgets[budget].usual, budgets[budget].per_core * tl_budget_cores);
    if (budget == TL_BUDGET_RESULT_CACHE) wanted = tl_limit_value(TL_LIMIT_RESULT_CACHE_BYTES);
    /* Threads and stacks leave little of a limited address space. */
    if (budget == TL_BUDGET_SNAPSHOTS) wanted = address_room / 32;
    /* A user who has asked for more than the usual may have half. */
    const bool is_raised = budget == TL_BUDGET_RESULT_CACHE && wanted > budgets[budget].usual;
    return tl_min(wanted, memory >> (is_raised ? 1 : budgets[budget].share_bits));
}

int64_t tl_budget_threads(void)
{
    return tl_max(tl_budget_bytes(TL_BUDGET_THREADS) / TL_THREAD_ADDRESS_SPACE, 2);
}
