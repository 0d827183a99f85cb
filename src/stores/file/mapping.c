/* Reads files through mappings: kept ones for scattered reads, and passing ones for large spans. */
#include "stores/file/file.h"

#include <stdlib.h>

#include "memory/lru.h"
#include "platform/memory.h"
#include "runtime/future.h"
#include "runtime/guard.h"

/* Mappings are kept in several caches, so that threads seldom meet. Each mapping is charged at
 * least its share, so there are never more than 1,024. */
enum { CACHE_BITS = 3, CACHES = 1 << CACHE_BITS };
enum { MAPPINGS_PER_CACHE = 1024 / CACHES };
#define SMALLEST_KEPT (32 * TL_KIB)
#define SMALLEST_PASSING TL_MIB
#define LARGEST_CHECKED (8 * TL_MIB) /* Page by page, for being in memory. */

typedef struct mapped_file {
    tl_object base;
    const tl_file_kv *kv; /* The mapping may outlive it, and only compares it. */
    const char *data;
    atomic_bool seems_resident;
    _Atomic double known_until; /* That holds until this monotonic time. */
} mapped_file;

#define CACHE {.budget = TL_BUDGET_MAPPINGS, .release = tl_object_drop}
static tl_lru mappings[CACHES] = {CACHE, CACHE, CACHE, CACHE, CACHE, CACHE, CACHE, CACHE};

static tl_lru *cache_of(const char *path)
{
    return &mappings[tl_table_hash(path, strlen(path)) >> (64 - CACHE_BITS)];
}

typedef struct visit_call {
    tl_visitor visitor;
    void *arg;
    const char *data;
} visit_call;

static void call_visitor(void *arg)
{
    const visit_call *call = arg;
    call->visitor(call->arg, call->data);
}

/* ---- Kept mappings ---- */

/* A large file is judged by a sample of its pages. */
static bool is_mostly_resident(const mapped_file *file)
{
    enum { SAMPLES = 32 };
    const int64_t size = file->base.size, step = size / SAMPLES;
    if (size <= LARGEST_CHECKED) return tl_os_is_resident(file->data, (size_t)size);
    for (int64_t at = step / 2; at < size; at += step)
        if (!tl_os_is_resident(file->data + at, 1)) return false;
    return true;
}

/* Asking the system each time would cost more than a small read. If the answer is out of date, an
 * inline attempt waits for a few pages. */
static bool seems_resident(mapped_file *file)
{
    const double now = tl_os_monotonic(), trusted_seconds = 1;
    if (now >= file->known_until) {
        file->seems_resident = is_mostly_resident(file);
        file->known_until = now + trusted_seconds;
    }
    return file->seems_resident;
}

static tl_code visit(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor, void *arg,
                     tl_error *err)
{
    mapped_file *file = (mapped_file *)base;
    visit_call call = {.visitor = visitor, .arg = arg, .data = file->data + offset};
    if (!tl_work_may_wait() && !seems_resident(file) &&
        !(size <= LARGEST_CHECKED && tl_os_is_resident(call.data, (size_t)size))) {
        /* The pool reads around the gaps, which would then send every later read there too. */
        if (size <= TL_MIB) tl_os_prefetch(call.data, (size_t)size);
        return TL_WOULD_BLOCK;
    }
    tl_count_range(tl_file_store.metrics, size);
    return tl_os_guard_run(file->data, (size_t)base->size, call_visitor, &call)
               ? TL_OK
               : tl_file_shrank(err);
}

static void destroy(tl_object *base)
{
    tl_os_unmap((void *)((mapped_file *)base)->data, (size_t)base->size);
    free(base);
}

tl_object *tl_file_map(tl_file_kv *kv, const char *path, int fd, const tl_object *like)
{
    static const tl_object_ops ops = {
        .read = tl_object_read_by_visiting, .visit = visit, .destroy = destroy};
    const int64_t size = like->size, most = tl_budget_bytes(TL_BUDGET_MAPPINGS);
    if (!like->revision || size < SMALLEST_KEPT || size > most) return NULL;
    void *data;
    mapped_file *file = malloc(sizeof *file);
    if (!file || tl_os_map_file(fd, 0, (size_t)size, &data)) {
        free(file);
        return NULL;
    }
    *file = (mapped_file){.base = *like, .kv = kv, .data = data};
    file->base.ops = &ops;
    kv->has_mappings = true;
    tl_lru_put(cache_of(path), path, strlen(path), file, tl_max(size, most / MAPPINGS_PER_CACHE));
    return &file->base;
}

static tl_code release_outdated(void *outdated, tl_future *future, tl_error *err)
{
    tl_blocking_begin();
    tl_object_release(outdated);
    tl_blocking_end();
    return TL_OK;
}

static void keep(void *outdated)
{
}

/* The last holder of a replaced file frees its pages and its blocks, which takes milliseconds. A
 * task does that in place of the reader, and only one at a time. */
static void retire(tl_object *outdated)
{
    static tl_semaphore one = {.limit = 1};
    tl_future *future = tl_future_create(release_outdated, keep, outdated);
    tl_task *task = tl_future_task(future);
    if (task) {
        task->work.limits.memory = &one;
        task->cost = 1;
        tl_future_release(tl_future_start(future));
    } else {
        tl_object_release(outdated);
    }
}

tl_object *tl_file_find_mapping(const char *path)
{
    tl_object *object = tl_lru_get(cache_of(path), path, strlen(path));
    if (!object) return NULL;
    tl_os_status status;
    if (tl_os_stat(path, &status) == 0 && status.size == object->size &&
        status.changed == object->revision) {
        const tl_generation generation = tl_file_generation(path, &status);
        if (tl_generation_equal(&generation, &object->generation)) return object;
    }
    tl_file_forget(path);
    retire(object);
    return NULL;
}

void tl_file_forget(const char *path)
{
    tl_lru_put(cache_of(path), path, strlen(path), NULL, 0);
}

static bool was_made_by(const void *object, const void *kv)
{
    return ((const mapped_file *)object)->kv == kv;
}

void tl_file_forget_all(const tl_file_kv *kv)
{
    for (int i = 0; i < CACHES; i++) tl_lru_drop(&mappings[i], was_made_by, kv);
}

/* ---- Passing mappings ---- */

/* Mapping pages costs next to nothing where the system caches files in large folios, and more than
 * copying them where it does not, or where many cores map at once. Only the clock tells which. */
static void judge_mapping(tl_file_kv *kv, int64_t size, double seconds)
{
    enum { SPANS_TO_SKIP = 32 };
    const double copied_bytes_a_second = 20e9;
    if (seconds * copied_bytes_a_second > (double)size) kv->spans_to_copy = SPANS_TO_SKIP;
}

/* A file that is cut short within its last page raises no fault, so its size is checked too. */
tl_code tl_file_try_visit(tl_file_kv *kv, int fd, tl_range range, tl_visitor visitor, void *arg,
                          bool *done, tl_error *err)
{
    *done = false;
    if (range.size < SMALLEST_PASSING || (kv->spans_to_copy > 0 && kv->spans_to_copy-- > 0) ||
        tl_os_is_uncached(fd, range.offset, range.size) || !tl_guard_ready())
        return TL_OK;
    const int64_t lead = range.offset % (int64_t)tl_os_page_size();
    const size_t size = (size_t)(lead + range.size);
    void *data;
    const double start = tl_os_monotonic();
    if (tl_os_map_file(fd, range.offset - lead, size, &data)) return TL_OK;
    *done = tl_os_populate_file(data, size);
    const double mapped = tl_os_monotonic();
    visit_call call = {.visitor = visitor, .arg = arg, .data = (char *)data + lead};
    bool is_whole = !*done || tl_os_guard_run(data, size, call_visitor, &call);
    const double visited = tl_os_monotonic();
    tl_os_unmap(data, size);
    judge_mapping(kv, *done ? range.size : 0, mapped - start + tl_os_monotonic() - visited);
    if (!*done) return TL_OK;
    tl_os_status status;
    is_whole &= !tl_os_fstat(fd, &status) && status.size >= range.offset + range.size;
    tl_count_range(tl_file_store.metrics, range.size);
    return is_whole ? TL_OK : tl_file_shrank(err);
}
