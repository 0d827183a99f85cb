/* Follows references, and shows those of a provider as a store. */
#include "stores/refs/refs.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "stores/refs/places.h"

const tl_resource_type *const tl_reference_resources[] = {&tl_cache_pool, &tl_data_copy_concurrency,
                                                          &tl_referenced_places, NULL};

typedef struct inline_value {
    tl_object base;
    char data[];
} inline_value;

static tl_code visit_inline(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor,
                            void *arg, tl_error *err)
{
    visitor(arg, ((inline_value *)object)->data + offset);
    return TL_OK;
}

static void destroy_inline(tl_object *object)
{
    free(object);
}

static tl_code open_inline(tl_bytes data, tl_object **out, tl_error *err)
{
    static const tl_object_ops ops = {
        .read = tl_object_read_by_visiting, .visit = visit_inline, .destroy = destroy_inline};
    inline_value *self = malloc(sizeof *self + (size_t)data.size);
    if (!self) return tl_no_memory(err);
    const uint64_t content[] = {(uint64_t)data.size, tl_crc32c.checksum(data)};
    self->base = (tl_object){
        .refs = 1, .ops = &ops, .size = data.size, .generation = tl_generation_of(content, 2)};
    memcpy(self->data, data.data, (size_t)data.size);
    *out = &self->base;
    return TL_OK;
}

static tl_code check_file(const tl_referenced_file *expected, const tl_object *file, tl_error *err)
{
    if (!expected->check)
        return tl_file_check_unchanged(expected->store, file, &expected->generation, expected->size,
                                       err);
    if (file) return expected->check(expected, file, err);
    tl_error_set(err, TL_NOT_FOUND, "It refers to %s, which does not exist",
                 tl_kv_show(expected->store, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

static tl_code open_range(const tl_reference *range, tl_object *file, tl_object **out,
                          tl_error *err)
{
    if (range->size > file->size - range->offset)
        return tl_undecodable(err, "It refers to bytes past the end of %s, which has %" PRId64,
                              tl_kv_show(range->file->store, "").text, file->size);
    TL_TRY(tl_object_slice(file, range->offset, range->size, out, err));
    /* Other references may lead the same key to another range, which no cache must take for this.
     */
    if (file->revision) (*out)->revision ^= range->offset;
    return TL_OK;
}

tl_code tl_reference_open(const tl_reference *reference, tl_access access, tl_object **out,
                          tl_error *err)
{
    const tl_referenced_file *expected = reference->file;
    const int64_t size = reference->size;
    *out = NULL;
    if (!expected) return reference->data.data ? open_inline(reference->data, out, err) : TL_OK;
    if (size != TL_WHOLE_FILE) {
        const int64_t skipped = tl_clamp(access.offset + (access.offset < 0 ? size : 0), 0, size);
        access.offset = reference->offset + skipped;
        access.size = tl_min(access.size, size - skipped);
    }
    tl_object *file;
    TL_TRY(tl_kv_open(expected->store, "", access, &file, err));
    tl_code rc = check_file(expected, file, err);
    if (!rc && size == TL_WHOLE_FILE)
        *out = tl_object_retain(file);
    else if (!rc)
        rc = open_range(reference, file, out, err);
    tl_object_release(file);
    return rc;
}

typedef struct tl_provided {
    tl_arena arena;
    void *state;
} tl_provided;

static void free_provided(tl_provided *provided)
{
    if (provided) tl_arena_free(&provided->arena);
    free(provided);
}

/* Threads that come at once each open the provider, and the first to finish has its state kept. */
static tl_code state_of(tl_kv *kv, void **out, tl_error *err)
{
    tl_reference_kv *self = (tl_reference_kv *)kv;
    if (!self->provided) {
        if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
        tl_provided *made = calloc(1, sizeof *made), *none = NULL;
        if (!made) return tl_no_memory(err);
        tl_code rc =
            tl_provider_of(kv->ops)->open(&made->arena, kv->bases[0], kv->spec, &made->state, err);
        rc = tl_arena_check(&made->arena, rc, err);
        if (rc || !atomic_compare_exchange_strong(&self->provided, &none, made))
            free_provided(made);
        TL_TRY(rc);
    }
    *out = atomic_load(&self->provided)->state;
    return TL_OK;
}

tl_code tl_reference_kv_init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

void tl_reference_kv_destroy(tl_kv *kv)
{
    free_provided(((tl_reference_kv *)kv)->provided);
}

tl_code tl_reference_kv_open(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                             tl_error *err)
{
    tl_arena arena = {0};
    tl_reference reference = {0};
    void *state;
    TL_TRY(state_of(kv, &state, err));
    tl_code rc = tl_provider_of(kv->ops)->find(state, &arena, key, &reference, err);
    rc = tl_arena_check(&arena, rc, err);
    if (!rc) rc = tl_reference_open(&reference, access, out, err);
    if (!rc && reference.data.data) tl_count_range(kv->ops->metrics, reference.data.size);
    tl_arena_free(&arena);
    return rc;
}

typedef struct listing {
    const char *prefix;
    const tl_lister *lister;
    size_t last_length;
    char last[TL_MAX_KEY]; /* What was reported last. */
} listing;

static tl_code report(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    TL_TRY(tl_work_check(err));
    if (!tl_starts_with(key, l->prefix)) return TL_OK;
    const char *slash = l->lister->shallow ? strchr(key + strlen(l->prefix), '/') : NULL;
    const size_t length = slash ? (size_t)(slash + 1 - key) : strlen(key);
    if (length >= TL_MAX_KEY) return tl_undecodable(err, "A name in it is too long for a key");
    if (length == l->last_length && memcmp(key, l->last, length) == 0) return TL_OK;
    memcpy(l->last, key, l->last_length = length);
    l->last[length] = '\0';
    return l->lister->found(l->lister->arg, l->last, err);
}

tl_code tl_reference_kv_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    void *state;
    TL_TRY(state_of(kv, &state, err));
    return tl_provider_of(kv->ops)->list(state, prefix, lister->shallow, report,
                                         &(listing){.prefix = prefix, .lister = lister}, err);
}

tl_code tl_reference_kv_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                    tl_writer **out, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store only reads", kv->ops->name);
}
