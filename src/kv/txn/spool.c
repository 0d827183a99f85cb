/* Bytes are handed out from slabs, and a slab is freed with the last extent in it. Large slabs are
 * huge pages, which cost a fraction of the page faults.
 *
 * The file is handed out in regions whose sizes are powers of two, and a region that is given back
 * is used again. What is never written takes no room on the disk.
 */
#include "kv/txn/spool.h"

#include <stdlib.h>

#include "kv/adapter.h"
#include "memory/block.h"
#include "memory/spill.h"
#include "platform/file.h"
#include "platform/lock.h"

#define SMALLEST_SLAB (16 * TL_KIB)
#define LARGEST_SLAB (16 * TL_MIB)

enum { ORDERS = 63 };

struct tl_spool {
    tl_refs refs;
    _Atomic int64_t in_memory;
    /* Under the lock, as is the slabs' `used`. */
    struct tl_slab *current, *file;
    tl_builder vacant[ORDERS]; /* The offsets of free regions in the file, by their order. */
};

typedef struct tl_slab {
    tl_refs refs;
    tl_spool *spool;
    char *data; /* NULL for the file. */
    int fd;
    int64_t capacity, used;
} slab;

static void release_spool(tl_spool *spool)
{
    if (!tl_unref(&spool->refs)) return;
    for (int i = 0; i < ORDERS; i++) free(spool->vacant[i].data);
    free(spool);
}

static void release_slab(slab *s)
{
    if (!s || !tl_unref(&s->refs)) return;
    tl_os_close(s->fd);
    if (s->data) s->spool->in_memory -= s->capacity;
    if (s->data) tl_block_give(s->data, (size_t)s->capacity);
    release_spool(s->spool);
    free(s);
}

tl_spool *tl_spool_create(void)
{
    tl_spool *spool = calloc(1, sizeof *spool);
    if (spool) spool->refs = 1;
    return spool;
}

void tl_spool_close(tl_spool *spool)
{
    if (!spool) return;
    release_slab(spool->current);
    release_slab(spool->file);
    release_spool(spool);
}

/* A `capacity` of 0 makes the file. */
static tl_code add_slab(tl_spool *spool, int64_t capacity, tl_error *err)
{
    slab *made = malloc(sizeof *made);
    if (!made) return tl_no_memory(err);
    tl_ref(&spool->refs);
    *made = (slab){.refs = 1,
                   .spool = spool,
                   .data = NULL,
                   .fd = -1,
                   .capacity = capacity ? capacity : INT64_MAX,
                   .used = 0};
    if (capacity) made->data = tl_block_take((size_t)capacity);
    if (made->data) spool->in_memory += capacity;
    const tl_code rc = !capacity    ? tl_spill_open(NULL, &made->fd, err)
                       : made->data ? TL_OK
                                    : tl_no_memory(err);
    tl_lock(spool);
    slab **slot = capacity ? &spool->current : &spool->file;
    if (!rc && (capacity || !*slot)) {
        slab *old = *slot;
        *slot = made;
        made = old;
    }
    tl_unlock(spool);
    release_slab(made);
    return rc;
}

static int order_of(int64_t size)
{
    int order = 4;
    while (order < ORDERS - 1 && (int64_t)1 << order < size) order++;
    return order;
}

/* Called with the lock. */
static int64_t allocate_in_file(tl_spool *spool, int64_t size)
{
    const int order = order_of(size);
    tl_builder *vacant = &spool->vacant[order];
    int64_t offset = spool->file->used;
    if (vacant->length)
        memcpy(&offset, vacant->data + (vacant->length -= sizeof offset), sizeof offset);
    else
        spool->file->used += (int64_t)1 << order;
    return offset;
}

static bool take(tl_spool *spool, slab *const *from, int64_t size, tl_extent *out)
{
    tl_lock(spool);
    slab *s = *from;
    const bool fits = s && size <= s->capacity - s->used;
    if (fits) {
        tl_ref(&s->refs);
        *out = (tl_extent){
            .slab = s, .offset = s->data ? s->used : allocate_in_file(spool, size), .size = size};
        if (s->data) s->used += (size + 15) & ~(int64_t)15;
    }
    tl_unlock(spool);
    return fits;
}

static tl_code store(tl_extent extent, const char *data, int64_t size, tl_error *err)
{
    if (!extent.slab->data) return tl_spill_write(extent.slab->fd, extent.offset, data, size, err);
    memcpy(extent.slab->data + extent.offset, data, (size_t)size);
    return TL_OK;
}

tl_code tl_spool_put(tl_spool *spool, const char *data, int64_t size, tl_extent *out, tl_error *err)
{
    *out = (tl_extent){0};
    while (!take(spool, &spool->current, size, out)) {
        const int64_t held = spool->in_memory, room = tl_pool_budget() - held;
        const int64_t capacity =
            tl_max(size, tl_min(tl_clamp(held, SMALLEST_SLAB, LARGEST_SLAB), room));
        const bool spills = capacity > room;
        if (spills && take(spool, &spool->file, size, out)) break;
        TL_TRY(add_slab(spool, spills ? 0 : tl_max(capacity, 1), err));
    }
    const tl_code rc = store(*out, data, size, err);
    if (!rc) return TL_OK;
    tl_extent_release(*out);
    *out = (tl_extent){0};
    return rc;
}

const char *tl_extent_data(tl_extent extent)
{
    return extent.slab->data ? extent.slab->data + extent.offset : NULL;
}

tl_code tl_extent_read(tl_extent extent, int64_t offset, int64_t size, char *to, tl_error *err)
{
    const char *data = tl_extent_data(extent);
    if (!data) return tl_spill_read(extent.slab->fd, extent.offset + offset, to, size, err);
    memcpy(to, data + offset, (size_t)size);
    return TL_OK;
}

void tl_extent_release(tl_extent extent)
{
    if (extent.slab && !extent.slab->data) {
        tl_spool *spool = extent.slab->spool;
        tl_lock(spool);
        tl_builder_add(&spool->vacant[order_of(extent.size)], &extent.offset, sizeof extent.offset);
        tl_unlock(spool);
    }
    release_slab(extent.slab);
}

/* ---- Values ---- */

typedef struct part {
    int64_t start; /* In the value. */
    tl_extent bytes;
} part;

typedef struct value {
    tl_object base;
    tl_builder parts;
} value;

static part *parts_of(const tl_builder *parts, size_t *count)
{
    *count = parts->length / sizeof(part);
    return (part *)(void *)parts->data;
}

static void free_parts(const tl_builder *parts)
{
    size_t count;
    const part *list = parts_of(parts, &count);
    for (size_t i = 0; i < count; i++) tl_extent_release(list[i].bytes);
    free(parts->data);
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_spool_writer *self = (tl_spool_writer *)base;
    for (int64_t step; size; data += step, size -= step) {
        part added = {self->size};
        step = tl_min(size, LARGEST_SLAB / 8);
        TL_TRY(tl_spool_put(self->spool, data, step, &added.bytes, err));
        tl_builder_add(&self->parts, &added, sizeof added);
        if (self->parts.failed) {
            tl_extent_release(added.bytes);
            return tl_no_memory(err);
        }
        self->size += step;
    }
    return TL_OK;
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    size_t count;
    const part *list = parts_of(&((tl_spool_writer *)base)->parts, &count);
    for (const part *p = list; p < list + count && p->start < size; p++)
        TL_TRY(store(p->bytes, data + p->start, tl_min(p->bytes.size, size - p->start), err));
    return TL_OK;
}

static void destroy_writer(tl_writer *base)
{
    free_parts(&((tl_spool_writer *)base)->parts);
    free(base);
}

void *tl_spool_writer_create(tl_spool *spool, size_t size)
{
    tl_spool_writer *self = calloc(1, size);
    if (!self) return NULL;
    self->ops = (tl_writer_ops){.append = append,
                                .append_stored = tl_append_by_reading,
                                .patch_start = patch_start,
                                .commit = NULL,
                                .destroy = destroy_writer};
    self->base.ops = &self->ops;
    self->spool = spool;
    return self;
}

static tl_code read_range(const value *self, tl_range range, tl_error *err)
{
    size_t count, low = 0;
    const part *list = parts_of(&self->parts, &count);
    for (size_t high = count; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        *(list[middle].start <= range.offset ? &low : &high) = middle;
    }
    for (size_t i = low; range.size; i++) {
        const int64_t skipped = range.offset - list[i].start;
        const int64_t size = tl_min(range.size, list[i].bytes.size - skipped);
        TL_TRY(tl_extent_read(list[i].bytes, skipped, size, range.to, err));
        range = (tl_range){
            .offset = range.offset + size, .size = range.size - size, .to = range.to + size};
    }
    return TL_OK;
}

static tl_code read_ranges(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    for (int i = 0; i < count; i++) TL_TRY(read_range((value *)base, ranges[i], err));
    return TL_OK;
}

static void destroy_value(tl_object *base)
{
    free_parts(&((value *)base)->parts);
    free(base);
}

static const tl_object_ops value_ops = {
    .read = read_ranges, .visit = NULL, .destroy = destroy_value};

tl_generation tl_pending_generation(void)
{
    static _Atomic uint64_t last;
    tl_generation generation = tl_generation_of(&(uint64_t){++last}, 1);
    generation.bytes[0] = 4; /* Those of stores start with less. */
    return generation;
}

tl_code tl_spool_seal(tl_spool_writer *writer, tl_object **out, tl_error *err)
{
    value *made = malloc(sizeof *made);
    *out = (tl_object *)made;
    if (!made) return tl_no_memory(err);
    *made = (value){{.refs = 1,
                     .ops = &value_ops,
                     .size = writer->size,
                     .generation = tl_pending_generation(),
                     .revision = 1},
                    writer->parts};
    writer->parts = (tl_builder){0};
    writer->size = 0;
    return TL_OK;
}

tl_code tl_spool_copy(tl_object *object, tl_writer *writer, tl_error *err)
{
    size_t count = 0;
    const part *list =
        object->ops == &value_ops ? parts_of(&((value *)object)->parts, &count) : NULL;
    if (!list) return writer->ops->append_stored(writer, object, 0, object->size, err);
    for (const part *p = list; p < list + count; p++) {
        const char *data = tl_extent_data(p->bytes);
        TL_TRY(data ? writer->ops->append(writer, data, p->bytes.size, err)
                    : writer->ops->append_stored(writer, object, p->start, p->bytes.size, err));
    }
    return TL_OK;
}
