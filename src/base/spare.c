/* The spare mappings. */
#include "base/spare.h"

#include "base/checked.h"
#include "base/lock.h"
#include "base/os.h"

enum { SLOTS = 4 };
#define MOST_KEPT ((size_t)TL_GIB)

typedef struct mapping {
    void *memory;
    size_t size;
} mapping;

static mapping spares[SLOTS]; /* Under their lock. */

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
        if (dropped[i].memory) tl_os_unmap_huge(dropped[i].memory, dropped[i].size);
    return NULL;
}

void *tl_spare_take(size_t size)
{
    void *memory = take_or_drop_all(rounded(size));
    return memory ? memory : tl_os_map_huge(rounded(size));
}

void tl_spare_trim(void)
{
    take_or_drop_all(0);
}

static bool keep(mapping given)
{
    mapping *vacant = NULL;
    size_t total = given.size;
    tl_lock(spares);
    for (int i = 0; i < SLOTS; i++) {
        total += spares[i].size;
        if (!spares[i].memory) vacant = &spares[i];
    }
    const bool kept = vacant && total <= MOST_KEPT;
    if (kept) *vacant = given;
    tl_unlock(spares);
    return kept;
}

void tl_spare_give(void *memory, size_t size)
{
    size = rounded(size);
    if (size > MOST_KEPT || !tl_os_abandon(memory, size) || !keep((mapping){memory, size}))
        tl_os_unmap_huge(memory, size);
}
