/* Reads one entry of a zip archive. Nothing of its data is touched until it is asked for. */
#include <inttypes.h>
#include <stdlib.h>

#include "memory/scratch.h"
#include "platform/lock.h"
#include "stores/zip/methods.h"
#include "stores/zip/parts.h"

/* Up to these sizes a stored entry costs about the same whole as in part, and is read whole. */
#define SMALL_ENTRY (16 * TL_KIB)
#define SMALL_REMOTE_ENTRY (4 * TL_MIB)
/* The most that is decoded on a caller's thread. */
#define QUICK_ENTRY (256 * TL_KIB)

/* What the readers of an entry share. */
typedef struct content {
    tl_refs refs;
    tl_zip_tally tally;
    /* Under the lock: all its bytes, which one thread decodes, or checks, for all that want them.
     */
    char *data;
    bool claimed;
    unsigned epoch; /* Of the claim. */
} content;

typedef struct entry_object {
    tl_object base;
    tl_object *stored;
    tl_zip_directory *directory;
    tl_zip_entry *entry;
    content *_Atomic content;
    bool is_read_in_place;
    bool is_checked_first; /* All of it is checked before any part is read in place. */
} entry_object;

static void release_content(void *handle)
{
    content *self = handle;
    if (!self || !tl_unref(&self->refs)) return;
    free(self->tally.pieces.data);
    free(self->data);
    free(self);
}

tl_lru tl_zip_decoded_cache(void)
{
    return (tl_lru){.budget = TL_BUDGET_STORE_CACHE, .release = release_content};
}

static tl_code check_crc(const tl_zip_entry *entry, uint32_t crc, tl_error *err)
{
    if (crc == entry->crc) return TL_OK;
    return tl_zip_damaged(err, "The zip entry's CRC-32 is 0x%08x but its data gives 0x%08x",
                          entry->crc, crc);
}

static tl_code decode(const entry_object *self, char *to, tl_error *err)
{
    const tl_zip_entry *entry = self->entry;
    if (!entry->method) return tl_object_read(self->stored, 0, entry->size, to, err);
    if (entry->size > QUICK_ENTRY && !tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_scratch space = {0};
    tl_room room = {to, entry->size};
    tl_code rc = tl_scratch_reserve(&space, entry->stored_size, 0, err);
    if (!rc) rc = tl_object_read(self->stored, 0, entry->stored_size, space.data, err);
    if (!rc)
        rc = tl_zip_method_of(entry->method)
                 ->ops->decode((tl_bytes){space.data, entry->stored_size}, &room, err);
    tl_scratch_release(&space);
    if (rc || room.size == entry->size) return rc;
    return tl_zip_damaged(err, "The zip entry holds %" PRId64 " bytes, but should hold %" PRId64,
                          room.size, entry->size);
}

static tl_code read_whole(const entry_object *self, char *to, tl_error *err)
{
    TL_TRY(decode(self, to, err));
    return check_crc(self->entry, tl_crc32_continue(0, to, self->entry->size), err);
}

/* Finds or adds it, so that threads that start together share one. The cache keeps one
 * entry of any size, since an array that is a single file opens it again for each piece. */
static content *share_content(const entry_object *self)
{
    tl_zip_directory *directory = self->directory;
    const tl_zip_entry *entry = self->entry;
    tl_lru *cache = &directory->decoded;
    const ptrdiff_t key = entry - directory->entries;
    const int64_t cost =
        tl_min(entry->size + 256,
               self->is_read_in_place ? TL_ZIP_TALLY_BYTES : tl_budget_bytes(cache->budget));
    for (;;) {
        content *found = tl_lru_get(cache, &key, sizeof key);
        if (found || !(found = calloc(1, sizeof *found))) return found;
        found->refs = 1;
        if (tl_lru_swap(cache, &key, sizeof key, NULL, found, cost)) return found;
        free(found);
    }
}

/* Borrowed from the object. */
static content *content_of(entry_object *self)
{
    content *own = self->content;
    if (own) return own;
    content *found = share_content(self);
    if (atomic_compare_exchange_strong(&self->content, &own, found)) return found;
    release_content(found);
    return own;
}

/* Waits until the entry's bytes or its CRC are known, or else sets `*claimed`: then it is for this
 * thread to find them, and to call end_claim. */
static tl_code claim(entry_object *self, content **shared, bool *claimed, tl_error *err)
{
    content *c = *shared = content_of(self);
    if (!c) return tl_no_memory(err);
    for (;;) {
        tl_lock(c);
        const bool known = self->is_read_in_place ? self->entry->found_crc >= 0 : c->data != NULL;
        *claimed = !known && !(c->claimed && c->epoch == tl_process_epoch());
        c->claimed |= *claimed;
        c->epoch = tl_process_epoch();
        tl_unlock(c);
        if (known || *claimed) return TL_OK;
        TL_TRY(tl_work_may_wait() ? tl_work_sleep(200e-6, err) : TL_WOULD_BLOCK);
    }
}

static void end_claim(content *shared, char *data)
{
    tl_lock(shared);
    shared->data = data;
    shared->claimed = false;
    tl_unlock(shared);
}

static tl_code load(entry_object *self, const char **out, tl_error *err)
{
    content *shared;
    bool claimed;
    TL_TRY(claim(self, &shared, &claimed, err));
    if (claimed) {
        char *data = malloc((size_t)self->entry->size);
        const tl_code rc = data ? read_whole(self, data, err) : tl_no_memory(err);
        if (rc) free(data);
        end_claim(shared, rc ? NULL : data);
        if (rc) return rc;
    }
    *out = shared->data;
    return TL_OK;
}

static tl_code find_crc(entry_object *self, tl_error *err)
{
    if (self->entry->found_crc >= 0) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    content *shared;
    bool claimed;
    TL_TRY(claim(self, &shared, &claimed, err));
    if (!claimed) return TL_OK;
    uint32_t crc;
    const tl_code rc = tl_zip_crc_of(self->stored, &crc, err);
    if (!rc) self->entry->found_crc = crc;
    end_claim(shared, NULL);
    return rc;
}

static tl_code read_in_place(entry_object *self, const tl_range *ranges, int count, tl_error *err)
{
    if (self->is_checked_first) TL_TRY(find_crc(self, err));
    int64_t crc = self->entry->found_crc;
    TL_TRY(self->stored->ops->read(self->stored, ranges, count, err));
    if (crc < 0) {
        content *shared = content_of(self);
        if (!shared) return tl_no_memory(err);
        TL_TRY(tl_zip_tally_add(&shared->tally, self->stored, ranges, count, &crc, err));
        if (crc < 0) return TL_OK;
        self->entry->found_crc = crc;
    }
    return check_crc(self->entry, (uint32_t)crc, err);
}

static tl_code read_entry(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    entry_object *self = (entry_object *)base;
    for (int i = 0; i < count; i++) tl_count_range(tl_zip_store.metrics, ranges[i].size);
    if (!base->size) return TL_OK;
    if (count == 1 && ranges->size == base->size) {
        TL_TRY(read_whole(self, ranges->to, err));
        self->entry->found_crc = self->entry->crc;
        return TL_OK;
    }
    if (self->is_read_in_place) return read_in_place(self, ranges, count, err);
    const char *data;
    TL_TRY(load(self, &data, err));
    for (int i = 0; i < count; i++)
        if (ranges[i].size) memcpy(ranges[i].to, data + ranges[i].offset, (size_t)ranges[i].size);
    return TL_OK;
}

static void destroy_entry(tl_object *base)
{
    entry_object *self = (entry_object *)base;
    tl_object_release(self->stored);
    release_content(self->content);
    tl_zip_directory_release(self->directory);
    free(self);
}

tl_code tl_zip_entry_check(const tl_zip_directory *directory, const tl_zip_entry *entry,
                           tl_error *err)
{
    const tl_zip_method *method = tl_zip_method_of(entry->method);
    if (entry->encrypted)
        return tl_fail(err, TL_UNIMPLEMENTED, "The zip entry is encrypted, which is not supported");
    if (entry->is_link)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The zip entry is a symbolic link, and those are not followed");
    if (entry->method && (!method || !method->ops))
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "The zip entry has compression method %d (%s), which is not supported",
                       entry->method, method ? method->name : "unknown");
    if (method ? entry->size > tl_mul_saturated(entry->stored_size, method->ops->best_ratio)
               : entry->size != entry->stored_size)
        return tl_zip_damaged(err,
                              "The zip entry claims %" PRId64 " bytes, which its %" PRId64
                              " stored bytes cannot hold",
                              entry->size, entry->stored_size);
    if (entry->stored_size > directory->start)
        return tl_zip_damaged(err, "The zip entry reaches outside the archive");
    if (!entry->size) return check_crc(entry, 0, err);
    return method ? tl_limit_check(TL_LIMIT_CHUNK_BYTES, entry->size, "The zip entry's size", err)
                  : TL_OK;
}

/* Only the local header tells its own length. Its sizes and CRC are ignored: they are missing when
 * a data descriptor follows, and the directory always has them. */
static tl_code find_start(tl_object *archive, int64_t end, tl_zip_entry *entry, tl_error *err)
{
    char header[TL_ZIP_LOCAL_SIZE + TL_MAX_KEY];
    /* The stored name may be longer than the key by a prefix. */
    int64_t size = tl_min(end - entry->header, TL_ZIP_LOCAL_SIZE + (int64_t)strlen(entry->name));
    if (size < TL_ZIP_LOCAL_SIZE)
        return tl_zip_damaged(err, "The zip entry lies outside the archive");
    TL_TRY(tl_object_read(archive, entry->header, size, header, err));
    const int64_t name_length = (int64_t)tl_zip_number(header + 26, 2),
                  with_name = TL_ZIP_LOCAL_SIZE + name_length,
                  start = entry->header + with_name + (int64_t)tl_zip_number(header + 28, 2);
    const bool sound =
        tl_load_le32(header) == TL_ZIP_LOCAL && name_length < TL_MAX_KEY && start <= end;
    if (sound && with_name > size)
        TL_TRY(tl_object_read(archive, entry->header, with_name, header, err));
    if (!sound || tl_crc32_continue(0, header + TL_ZIP_LOCAL_SIZE, name_length) != entry->name_crc)
        return tl_zip_damaged(err, "The zip entry's header does not match the archive's directory");
    if (entry->stored_size > end - start)
        return tl_zip_damaged(err, "The zip entry reaches outside the archive");
    entry->start = start;
    return TL_OK;
}

tl_code tl_zip_entry_open(tl_object *archive, tl_zip_directory *directory, tl_zip_entry *entry,
                          tl_zip_checking checking, tl_object **out, tl_error *err)
{
    static const tl_object_ops ops = {.read = read_entry, .visit = NULL, .destroy = destroy_entry};
    tl_object *stored;
    TL_TRY(tl_zip_entry_check(directory, entry, err));
    if (!entry->start) TL_TRY(find_start(archive, directory->start, entry, err));
    TL_TRY(tl_object_slice(archive, entry->start, entry->stored_size, &stored, err));
    if (checking == TL_ZIP_CHECK_NONE && !entry->method) {
        *out = stored;
        return TL_OK;
    }
    entry_object *self = malloc(sizeof *self);
    if (!self) {
        tl_object_release(stored);
        return tl_no_memory(err);
    }
    const bool is_remote = archive->is_remote && checking != TL_ZIP_CHECK_NO_PART;
    tl_ref(&directory->refs);
    *self = (entry_object){.base = {.refs = 1,
                                    .ops = &ops,
                                    .size = entry->size,
                                    .generation = archive->generation,
                                    .revision = archive->revision,
                                    .is_remote = archive->is_remote,
                                    .takes_one_range = archive->takes_one_range},
                           .stored = stored,
                           .directory = directory,
                           .entry = entry,
                           .is_read_in_place =
                               !entry->method &&
                               entry->size > (is_remote ? SMALL_REMOTE_ENTRY : SMALL_ENTRY),
                           .is_checked_first = checking == TL_ZIP_CHECK_ALL ||
                                               (checking == TL_ZIP_CHECK_CHEAP && !is_remote)};
    *out = &self->base;
    return TL_OK;
}
