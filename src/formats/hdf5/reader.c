/* Reads an HDF5 file's metadata through a cache of pages. */
#include "formats/hdf5/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "platform/lock.h"
#include "util/order.h"

/* A file keeps this many pages, and one read asks for at most half of them. */
enum { MOST_PAGES = 256, BATCH_PAGES = MOST_PAGES / 2 };

/* What a prefetch takes for the size of a structure. */
#define USUAL_STRUCTURE_BYTES (4 * TL_KIB)

typedef struct page {
    tl_refs refs;
    tl_latch latch; /* Held by the call that fills it. */
    atomic_bool is_ready;
    char data[];
} page;

typedef struct memo {
    tl_latch latch;
    tl_arena arena;
    const void *_Atomic value;
} memo;

static void release_page(void *arg)
{
    page *p = arg;
    if (p && tl_unref(&p->refs)) free(p);
}

static void free_memo(void *arg)
{
    if (arg) tl_arena_free(&((memo *)arg)->arena);
    free(arg);
}

void tl_hdf5_file_release(void *arg)
{
    tl_hdf5_file *file = arg;
    if (!tl_unref(&file->refs)) return;
    tl_table_clear(&file->pages, release_page);
    tl_table_clear(&file->memos, free_memo);
    tl_arena_free(&file->arena);
    free(file);
}

tl_code tl_hdf5_reader_finish(tl_hdf5_reader *r, tl_code code)
{
    tl_object_release(r->object);
    r->object = NULL;
    tl_table_clear(&r->collections, free);
    r->collection_bytes = 0;
    return tl_arena_check(r->arena, code, r->err);
}

tl_code tl_hdf5_charge(tl_hdf5_reader *r, int64_t size)
{
    r->held = tl_add_saturated(r->held, size);
    return tl_limit_check(TL_LIMIT_METADATA_BYTES, r->held, "The size of an object's metadata",
                          r->err);
}

tl_code tl_hdf5_allocate(tl_hdf5_reader *r, int64_t count, size_t size, void *pointer)
{
    TL_TRY(tl_hdf5_charge(r, tl_mul_saturated(count, (int64_t)size)));
    void *memory = tl_arena_zeroed(r->arena, (size_t)count * size);
    memcpy(pointer, (const void *)&memory, sizeof memory);
    return memory ? TL_OK : tl_no_memory(r->err);
}

tl_code tl_hdf5_briefly(tl_hdf5_reader *r, tl_hdf5_step step, void *arg)
{
    tl_arena scratch = {0}, *own = r->arena;
    const int64_t held = r->held;
    r->arena = &scratch;
    r->held = 0;
    const tl_code rc = step(r, arg);
    r->arena = own;
    r->held = held;
    return tl_arena_finish(&scratch, rc, r->err);
}

/* ---- Pages ---- */

/* A service checks the generation in each reply, so opening there needs no request. */
static tl_code read_ranges(tl_hdf5_reader *r, const tl_range *ranges, int count)
{
    const tl_referenced_file *file = &r->file->stored;
    if (!r->object && tl_kv_is_service(file->store))
        TL_TRY(tl_kv_assume(file->store, "",
                            &(tl_object){.size = file->size, .generation = file->generation},
                            &r->object, r->err));
    const tl_reference whole = {.file = file, .size = file->size};
    const tl_access access = {.offset = ranges->offset, .size = ranges->size};
    if (!r->object) TL_TRY(tl_reference_open(&whole, access, &r->object, r->err));
    const tl_code rc = r->object->ops->read(r->object, ranges, count, r->err);
    if (rc != TL_ABORTED) return rc;
    /* The generation may only be spelled otherwise, which opening the file tells. */
    tl_object_release(r->object);
    TL_TRY(tl_reference_open(&whole, access, &r->object, r->err));
    return r->object->ops->read(r->object, ranges, count, r->err);
}

static tl_code fetch(tl_hdf5_reader *r, const tl_range *ranges, int count)
{
    const tl_code rc = read_ranges(r, ranges, count);
    r->has_failed_read |= rc != TL_OK;
    return rc;
}

/* A reference to the page, which may be yet to be filled. NULL when memory runs out. */
static page *hold_page(tl_hdf5_file *file, int64_t number)
{
    tl_lock(file);
    tl_entry *entry = tl_table_insert(&file->pages, &number, sizeof number);
    page *p = entry ? entry->value : NULL;
    if (entry && !p && (p = entry->value = malloc(sizeof *p + (size_t)file->page_size)))
        *p = (page){.refs = 1};
    if (p) tl_ref(&p->refs);
    if (p) tl_table_touch(&file->pages, entry);
    if (file->pages.count > MOST_PAGES) {
        tl_entry *oldest = file->pages.oldest;
        tl_table_detach(&file->pages, oldest);
        release_page(oldest->value);
        free(oldest);
    }
    tl_unlock(file);
    return p;
}

/* Fills those that are not ready with one read. The numbers ascend, so that calls which want the
 * same pages take their latches in the same order. */
static tl_code fill_pages(tl_hdf5_reader *r, const int64_t *numbers, page **pages, int count)
{
    const tl_hdf5_file *file = r->file;
    tl_range ranges[BATCH_PAGES];
    page *taken[BATCH_PAGES];
    int missing = 0;
    tl_code rc = TL_OK;
    for (int i = 0; i < count && !rc; i++) {
        if (pages[i]->is_ready) continue;
        rc = tl_work_may_wait() ? tl_latch_take(&pages[i]->latch, r->err) : TL_WOULD_BLOCK;
        if (rc) break;
        if (pages[i]->is_ready) {
            tl_latch_give(&pages[i]->latch);
            continue;
        }
        const int64_t offset = numbers[i] * file->page_size;
        taken[missing] = pages[i];
        ranges[missing++] = (tl_range){.offset = offset,
                                       .size = tl_min(file->page_size, file->stored.size - offset),
                                       .to = pages[i]->data};
    }
    if (!rc && missing) rc = fetch(r, ranges, missing);
    for (int i = 0; i < missing; i++) {
        taken[i]->is_ready = !rc;
        tl_latch_give(&taken[i]->latch);
    }
    return rc;
}

/* Brings the pages into the cache, and copies from them to `range`, which may be empty. */
static tl_code use_pages(tl_hdf5_reader *r, const int64_t *numbers, int count, tl_range range)
{
    page *pages[BATCH_PAGES];
    int held = 0;
    while (held < count && (pages[held] = hold_page(r->file, numbers[held]))) held++;
    const tl_code rc = held < count ? tl_no_memory(r->err) : fill_pages(r, numbers, pages, count);
    for (int i = 0; i < held; i++) {
        const int64_t start = numbers[i] * r->file->page_size, first = tl_max(start, range.offset),
                      end = tl_min(start + r->file->page_size, range.offset + range.size);
        if (!rc && first < end)
            memcpy(range.to + (first - range.offset), pages[i]->data + (first - start),
                   (size_t)(end - first));
        release_page(pages[i]);
    }
    return rc;
}

tl_code tl_hdf5_prefetch(tl_hdf5_reader *r, const void *items, size_t count, size_t stride)
{
    const tl_hdf5_file *file = r->file;
    int64_t numbers[BATCH_PAGES];
    int found = 0;
    if (count < 2 || !tl_kv_reaches_remote(file->stored.store->kv)) return TL_OK;
    for (size_t i = 0; i < count && found < BATCH_PAGES - 1; i++) {
        const int64_t address = *(const int64_t *)(const void *)((const char *)items + i * stride),
                      offset = file->base + address,
                      end = tl_min(offset + USUAL_STRUCTURE_BYTES, file->stored.size);
        if (address < 0 || offset >= end) continue;
        for (int64_t number = offset / file->page_size; number * file->page_size < end; number++) {
            int at = found;
            while (at && numbers[at - 1] != number) at--;
            if (!at) numbers[found++] = number;
        }
    }
    qsort(numbers, (size_t)found, sizeof *numbers, tl_compare_int64);
    return use_pages(r, numbers, found, (tl_range){0});
}

/* ---- Structures ---- */

tl_code tl_hdf5_check_range(const tl_hdf5_reader *r, int64_t address, int64_t size)
{
    const int64_t room = r->file->stored.size - r->file->base;
    return address < 0 || size < 0 || address > room || size > room - address
               ? tl_hdf5_damaged(r, "an address or a size leads outside the file")
               : TL_OK;
}

tl_code tl_hdf5_read(tl_hdf5_reader *r, int64_t address, int64_t size, tl_hdf5_cursor *out)
{
    *out = tl_hdf5_cursor_of(r->file, "", 0);
    TL_TRY(tl_hdf5_check_range(r, address, size));
    TL_TRY(tl_work_check(r->err));
    TL_TRY(tl_hdf5_charge(r, size));
    const tl_range range = {.offset = r->file->base + address,
                            .size = size,
                            .to = tl_arena_array(r->arena, (size_t)size, 1)};
    if (!range.to) return tl_no_memory(r->err);
    *out = tl_hdf5_cursor_of(r->file, range.to, size);
    int64_t numbers[BATCH_PAGES];
    const int64_t first = range.offset / r->file->page_size,
                  count = tl_ceil_div(range.offset + size, r->file->page_size) - first;
    if (count > BATCH_PAGES) return tl_work_may_wait() ? fetch(r, &range, 1) : TL_WOULD_BLOCK;
    for (int64_t i = 0; i < count; i++) numbers[i] = first + i;
    return use_pages(r, numbers, (int)count, range);
}

tl_code tl_hdf5_read_signed(tl_hdf5_reader *r, const char *signature, int64_t address, int64_t size,
                            tl_hdf5_cursor *out)
{
    TL_TRY(tl_hdf5_read(r, address, size, out));
    const tl_hdf5_cursor found = tl_hdf5_take(out, (int64_t)strlen(signature));
    if (!found.overran && memcmp(found.at, signature, (size_t)found.left) == 0) return TL_OK;
    return tl_undecodable(r->err, "It is damaged: the signature %s is not at byte %" PRId64,
                          signature, r->file->base + address);
}

tl_code tl_hdf5_read_checked(tl_hdf5_reader *r, const char *signature, int64_t address,
                             int64_t size, tl_hdf5_cursor *out)
{
    const int64_t skipped = (int64_t)strlen(signature);
    if (size < skipped) return tl_hdf5_damaged(r, "a block is shorter than its signature");
    TL_TRY(
        tl_hdf5_read_signed(r, signature, address, tl_add_saturated(size, TL_HDF5_CHECKSUM), out));
    out->left -= TL_HDF5_CHECKSUM;
    return tl_hdf5_verify(r, address, (tl_bytes){out->at - skipped, size},
                          tl_load_le32(out->at + out->left));
}

tl_code tl_hdf5_visit(const tl_hdf5_reader *r, tl_table *seen, int64_t address)
{
    const size_t before = seen->count;
    if (!tl_table_insert(seen, &address, sizeof address)) return tl_no_memory(r->err);
    return seen->count > before ? TL_OK : tl_hdf5_damaged(r, "its structures form a cycle");
}

tl_code tl_hdf5_memo(tl_hdf5_reader *r, const char *name, int64_t address, tl_hdf5_maker make,
                     const void *arg, const void **out)
{
    const char *key = tl_arena_printf(r->arena, "%" PRId64 " %s", address, name);
    TL_TRY(tl_arena_check(r->arena, TL_OK, r->err));
    tl_lock(r->file);
    tl_entry *entry = tl_table_insert(&r->file->memos, key, strlen(key));
    if (entry && !entry->value) entry->value = calloc(1, sizeof(memo));
    memo *m = entry ? entry->value : NULL;
    tl_unlock(r->file);
    if (!m) return tl_no_memory(r->err);
    if ((*out = m->value)) return TL_OK;
    TL_TRY(tl_latch_take(&m->latch, r->err));
    tl_code rc = TL_OK;
    if (!(*out = m->value)) {
        tl_arena keep = {0};
        rc = make(r, arg, &keep, out);
        rc = tl_arena_check(&keep, tl_arena_check(r->arena, rc, r->err), r->err);
        if (rc) {
            tl_arena_free(&keep);
        } else {
            m->arena = keep;
            m->value = *out;
        }
    }
    tl_latch_give(&m->latch);
    return rc;
}
