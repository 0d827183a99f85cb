/* Shows a view's elements where they lie in a local file, through a private mapping. */
#include "array/engine/mapped.h"

#include <stdlib.h>

#include "array/engine/chunked.h"
#include "codec/flat.h"
#include "codec/shard/shard.h"
#include "platform/file.h"
#include "platform/memory.h"

#define refuse(err, ...)                                                                           \
    tl_fail(err, TL_FAILED_PRECONDITION, "Cannot read without a copy: " __VA_ARGS__)

typedef struct mapping {
    tl_buffer buffer;
    void *start;
    size_t size;
} mapping;

typedef struct search {
    tl_chunked *driver;
    const tl_description *description;
    const tl_transform *t;
    tl_location location;
    tl_box box; /* All that the view reaches, counted from the start of the chunk in hand. */
    int64_t first[TL_MAX_RANK]; /* The view's first element, counted from the start of `box`. */
    mapping *result;
    tl_mapped_files *files; /* NULL, or whole files that views share. */
} search;

static void unmap(mapping *self)
{
    if (self->start) tl_os_unmap(self->start, self->size);
    self->start = NULL;
}

static void release_mapping(void *self)
{
    if (self) unmap(self);
    free(self);
}

static tl_code check_codec(const tl_codec *codec, tl_error *err)
{
    while (codec->ops->read == tl_shard_read) codec = codec->inner;
    const tl_flat *flat = tl_flat_of(codec);
    const tl_dense *dense = flat ? flat->slab : tl_dense_of(codec);
    if (flat && flat->bits) return refuse(err, "its elements are packed, in %d bits", flat->bits);
    if (dense ? dense->pipeline.count && tl_pipeline_is_fixed(&dense->pipeline)
              : codec->has_checksum)
        return refuse(err, "its chunks have a checksum, which would go unchecked");
    if (!dense) return refuse(err, "its elements are not stored as they lie in memory");
    if (dense->pipeline.count)
        return refuse(err, "its chunks are compressed or encoded, by %s",
                      dense->pipeline.stages[0].ops->name);
    if (dense->byte_order.big_endian && dense->op.run && codec->dtype->size > 1)
        return refuse(err, "its elements are big-endian");
    if (codec->dtype->kind == TL_KIND_FLOAT && codec->dtype->bits < 8)
        return refuse(err, "the unused bits of its elements must be cleared");
    return TL_OK;
}

/* Finds the one cell that holds the box, which then counts from that cell's start. */
static tl_code enter_cell(tl_box *box, const tl_grid *grid, int64_t *cell, tl_error *err)
{
    for (int d = 0; d < box->rank; d++) {
        const tl_grid_dim *dim = &grid->dims[d];
        cell[d] = tl_grid_cell_of(dim, box->origin[d]);
        if (cell[d] != tl_grid_cell_of(dim, box->origin[d] + box->shape[d] - 1))
            return refuse(err, "it spans several chunks along stored dimension %d", d);
        box->origin[d] -= tl_grid_cell_start(dim, cell[d]);
    }
    return TL_OK;
}

static tl_code not_stored(tl_error *err)
{
    return refuse(err, "its chunk is not stored");
}

static tl_code enter_shard(const search *s, const tl_shard *shard, tl_box *box, tl_stored *stored,
                           tl_error *err)
{
    const tl_chunk_options options = {.key = s->location.key,
                                      .index_cache = &s->driver->index_cache};
    int64_t cell[TL_MAX_RANK];
    const tl_shard_file file = {.layout = shard, .options = &options, .stored = *stored};
    tl_inner_chunk chunk;
    TL_TRY(enter_cell(box, &shard->grid, cell, err));
    TL_TRY(tl_shard_find(&file, tl_shard_id_of(shard, cell), &chunk, err));
    if (chunk.size < 0) return not_stored(err);
    *stored = tl_inner_stored(*stored, chunk);
    return TL_OK;
}

/* The mapping is private and writable, so that code which ignores that the view is read-only
 * neither crashes nor changes the file. */
static tl_code map_range(mapping *m, int fd, int64_t offset, int64_t size, tl_error *err)
{
    void *start;
    const int cause = tl_os_map_file_private(fd, offset, (size_t)size, &start);
    if (cause) return tl_fail_os(err, cause, "Cannot map");
    m->start = start;
    m->size = (size_t)size;
    return TL_OK;
}

/* The mapping of the whole file, which must have `size` bytes. */
static tl_code map_file(tl_mapped_files *files, int fd, int64_t size, const mapping **out,
                        tl_error *err)
{
    tl_os_status status;
    const int cause = tl_os_fstat(fd, &status);
    if (cause) return tl_fail_os(err, cause, "Cannot map");
    const uint64_t identity[] = {status.device, status.inode};
    tl_entry *entry = tl_table_insert(&files->mappings, identity, sizeof identity);
    if (entry && !entry->value) entry->value = calloc(1, sizeof(mapping));
    if (!entry || !entry->value) return tl_no_memory(err);
    *out = entry->value;
    if (!(*out)->start) {
        TL_TRY(map_range(entry->value, fd, 0, status.size, err));
        tl_os_prefer_huge((*out)->start, (*out)->size);
    }
    return (size_t)size <= (*out)->size ? TL_OK : tl_undecodable(err, "It has been cut short");
}

/* `offset` is that of the box in the file. */
static tl_code map_box(const search *s, int fd, int64_t offset, const int64_t *strides,
                       tl_error *err)
{
    mapping *m = s->result;
    tl_buffer *view = &m->buffer;
    const int64_t lead = offset % (int64_t)tl_os_page_size();
    int64_t size = lead + view->dtype->size, first = lead;
    memset(view->strides, 0, sizeof view->strides);
    for (int d = 0; d < s->box.rank; d++) {
        const tl_map *map = &s->t->maps[d];
        size += (s->box.shape[d] - 1) * strides[d];
        first += s->first[d] * strides[d];
        if (map->kind == TL_MAP_STRIDED && view->shape[map->input_dim] > 1)
            view->strides[map->input_dim] += map->stride * strides[d];
    }
    const mapping *holder = m;
    offset -= lead;
    TL_TRY(s->files ? map_file(s->files, fd, offset + size, &holder, err)
                    : map_range(m, fd, offset, size, err));
    view->data = (char *)holder->start + (s->files ? offset : 0) + first;
    return TL_OK;
}

static tl_code map_object(const search *s, tl_object *object, tl_error *err)
{
    const tl_location *location = &s->location;
    if (location->is_range &&
        !(object &&
          tl_kv_is_unchanged(tl_location_store(location, s->driver->base.kvstore), location->key,
                             object, tl_location_generation(location, s->description)) &&
          location->size <= object->size - location->offset))
        return tl_undecodable(err, "It has changed since it was opened; open it again");
    if (!object) return not_stored(err);
    const int fd = tl_object_descriptor(object);
    if (fd < 0) return refuse(err, "it is not a local file of its own");
    tl_stored stored = {.object = object,
                        .offset = location->is_range ? location->offset : 0,
                        .size = location->is_range ? location->size : object->size};
    const tl_codec *codec = location->codec;
    tl_box box = s->box;
    for (; codec->inner; codec = codec->inner)
        TL_TRY(enter_shard(s, (const tl_shard *)codec, &box, &stored, err));
    const tl_dense *dense = tl_dense_of(codec);
    const int64_t *strides = dense ? dense->strides : tl_flat_of(codec)->strides;
    if (dense) TL_TRY(tl_dense_check_size(dense, stored.size, err));
    int64_t offset = stored.offset + (dense ? dense->offset : 0);
    for (int d = 0; d < box.rank; d++) offset += box.origin[d] * strides[d];
    return map_box(s, fd, offset, strides, err);
}

void tl_mapped_files_close(tl_mapped_files *files)
{
    tl_object_release(files->object);
    free(files->key);
    *files = (tl_mapped_files){.mappings = files->mappings};
}

static tl_code keep_open(tl_mapped_files *files, const tl_kvstore *store, const char *key,
                         tl_error *err)
{
    if (files->object && files->store->kv == store->kv &&
        tl_streq(files->store->path, store->path) && tl_streq(files->key, key))
        return TL_OK;
    tl_mapped_files_close(files);
    files->store = store;
    files->key = strdup(key);
    return files->key ? tl_kv_open(store, key, TL_ACCESS_NOTHING, &files->object, err)
                      : tl_no_memory(err);
}

static tl_code map_location(void *arg, tl_error *err)
{
    const search *s = arg;
    const tl_kvstore *store = tl_location_store(&s->location, s->driver->base.kvstore);
    tl_object *object = NULL;
    unmap(s->result);
    tl_code rc = s->files ? keep_open(s->files, store, s->location.key, err)
                          : tl_kv_open(store, s->location.key, TL_ACCESS_NOTHING, &object, err);
    if (!rc) rc = map_object(s, s->files ? s->files->object : object, err);
    tl_object_release(object);
    return tl_kv_wrap(store, s->location.key, "reading", rc, err);
}

static tl_code find_box(search *s, const tl_box *domain, tl_error *err)
{
    for (int d = 0; d < s->t->output_rank; d++) {
        if (s->t->maps[d].kind == TL_MAP_ARRAY) return refuse(err, "it is indexed by an array");
        TL_TRY(tl_map_apply(s->t, &s->t->maps[d], domain->origin, &s->first[d], err));
    }
    tl_transform_reach(s->t, &s->box);
    for (int d = 0; d < s->box.rank; d++) s->first[d] -= s->box.origin[d];
    return TL_OK;
}

static tl_code map_view(tl_arena *arena, const tl_array *array, tl_mapped_files *files,
                        mapping *result, tl_error *err)
{
    tl_chunked *driver = (tl_chunked *)array->driver;
    tl_transform *t;
    tl_box domain;
    TL_TRY(tl_array_require(array, TL_READ, err));
    if (array->driver->ops != &tl_chunked_ops)
        return refuse(err, "the \"%s\" driver does not keep its elements in a file",
                      array->driver->name);
    if (array->transaction) return refuse(err, "it is bound to a transaction");
    TL_TRY(tl_array_resolve_for_io(array, arena, &t, err));
    tl_description *description = tl_chunked_current(driver);
    TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
    TL_TRY(check_codec(description->codec, err));
    tl_box_of_domain(t, &domain);
    result->buffer =
        (tl_buffer){.data = result, .dtype = array->driver->dtype, .rank = domain.rank};
    memcpy(result->buffer.shape, domain.shape, (size_t)domain.rank * sizeof *domain.shape);
    if (tl_transform_is_empty(t)) return TL_OK;
    search s = {
        .driver = driver, .description = description, .t = t, .result = result, .files = files};
    int64_t cell[TL_MAX_RANK];
    TL_TRY(find_box(&s, &domain, err));
    TL_TRY(enter_cell(&s.box, &description->grid, cell, err));
    tl_code rc = tl_location_of(description, cell, &s.location, err);
    if (!rc && s.location.is_range && !s.location.size) rc = not_stored(err);
    if (!rc) rc = check_codec(s.location.codec, err);
    if (!rc) rc = tl_recheck_reads(driver, NULL, map_location, &s, err);
    tl_arena_free(&s.location.arena);
    return rc;
}

static tl_code run_map(void *array, tl_future *future, tl_error *err)
{
    mapping *result = calloc(1, sizeof *result);
    if (!result) return tl_no_memory(err);
    tl_future_set_value(future, TL_RESULT_BUFFER, result, release_mapping);
    tl_arena arena = {0};
    return tl_arena_finish(&arena, map_view(&arena, array, NULL, result, err), err);
}

tl_code tl_array_map_among(const tl_array *array, tl_mapped_files *files, tl_buffer *out,
                           tl_error *err)
{
    tl_arena arena = {0};
    mapping view = {0};
    TL_TRY(tl_arena_finish(&arena, map_view(&arena, array, files, &view, err), err));
    *out = view.buffer;
    if (out->data == &view) out->data = files; /* An empty buffer needs a lasting address. */
    return TL_OK;
}

void tl_unmap_files(tl_mapped_files *files)
{
    tl_mapped_files_close(files);
    tl_table_clear(&files->mappings, release_mapping);
}

static void release_array(void *array)
{
    tl_array_release(array);
}

tl_future *tl_array_map_async(const tl_array *array)
{
    return tl_future_start_here(
        tl_driver_future(array->driver, run_map, release_array, tl_array_retain(array)));
}
