/* The `kerchunk` store: the keys of a JSON document, whose values lie in it or in other files. */
#include <errno.h>
#include <stdlib.h>

#include "stores/kerchunk/index.h"
#include "stores/refs/places.h"

typedef struct document {
    const tl_places *places;
    tl_kerchunk_index index;
} document;

typedef struct tl_kerchunk_found {
    tl_referenced_file base;
    tl_arena arena;
    const tl_json *stamp;
    bool is_moved;
    tl_validator *_Atomic first; /* The file as it was first read. */
} found_file;

static void free_found(found_file *found)
{
    if (!found) return;
    tl_arena_free(&found->arena);
    free(found->first);
    free(found);
}

static void forget_files(void *arg)
{
    for (const tl_entry *e = ((document *)arg)->index.files.oldest; e; e = e->newer)
        free_found(((tl_kerchunk_file *)e->value)->found);
}

static tl_code read_index(tl_arena *arena, const tl_kvstore *base, tl_kerchunk_index *out,
                          tl_error *err)
{
    tl_arena parsed = {0};
    const tl_json *json;
    tl_code rc = tl_kv_get_json(&parsed, base, "", &json, NULL, err);
    if (!rc && !json) {
        rc = tl_fail(err, TL_NOT_FOUND, "There are no references at %s", tl_kv_show(base, "").text);
        if (err) err->os_error = ENOENT;
    } else if (!rc) {
        rc = tl_kv_wrap(base, "", "reading", tl_kerchunk_index_read(arena, json, out, err), err);
    }
    return tl_arena_finish(&parsed, rc, err);
}

static tl_code open_document(tl_arena *arena, const tl_kvstore *base, const tl_json *spec,
                             void **state, tl_error *err)
{
    document *self = *state = tl_arena_zeroed(arena, sizeof *self);
    if (!self) return tl_no_memory(err);
    TL_TRY(read_index(arena, base, &self->index, err));
    TL_TRY(tl_arena_adopt(arena, self, forget_files, err));
    return tl_places_open(arena, base, spec, &self->places, err);
}

static tl_code check_file(const tl_referenced_file *base, const tl_object *file, tl_error *err)
{
    found_file *self = (found_file *)base;
    if (!self->first) {
        if (!tl_file_has_stamp(base->store, file, self->stamp, self->is_moved))
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "%s has changed since its references were written; write them again",
                           tl_kv_show(base->store, "").text);
        tl_validator *seen = malloc(sizeof *seen), *none = NULL;
        if (!seen) return tl_no_memory(err);
        *seen = tl_validator_of(file);
        if (!atomic_compare_exchange_strong(&self->first, &none, seen)) free(seen);
    }
    const tl_validator *first = self->first;
    return tl_file_check_unchanged(base->store, file, &first->generation, first->size, err);
}

/* Threads that come at once each follow the address, and the first to finish has its result kept.
 */
static tl_code follow(const document *self, tl_kerchunk_file *file, tl_error *err)
{
    if (file->found) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    found_file *made = calloc(1, sizeof *made), *none = NULL;
    if (!made) return tl_no_memory(err);
    made->base.check = check_file;
    made->stamp = file->stamp;
    const tl_code rc = tl_arena_check(&made->arena,
                                      tl_places_find(self->places, &made->arena, file->address,
                                                     &made->base.store, &made->is_moved, err),
                                      err);
    if (rc || !atomic_compare_exchange_strong(&file->found, &none, made)) free_found(made);
    return rc;
}

/* The first entry whose key is not less, or the end. */
static const tl_kerchunk_entry *seek(const tl_kerchunk_index *index, const char *key)
{
    size_t low = 0;
    for (size_t end = index->count; low < end;) {
        const size_t middle = low + (end - low) / 2;
        if (strcmp(index->entries[middle].key, key) < 0)
            low = middle + 1;
        else
            end = middle;
    }
    return low < index->count ? &index->entries[low] : NULL;
}

static tl_code find(void *state, tl_arena *arena, const char *key, tl_reference *out, tl_error *err)
{
    const document *self = state;
    const tl_kerchunk_entry *e = seek(&self->index, key);
    if (!e || !tl_streq(e->key, key)) return TL_OK;
    if (e->file) TL_TRY(follow(self, e->file, err));
    *out = e->file ? (tl_reference){.file = &atomic_load(&e->file->found)->base,
                                    .offset = e->offset,
                                    .size = e->size}
                   : (tl_reference){.data = {e->data, e->size}};
    return TL_OK;
}

static tl_code list(void *state, const char *prefix, bool shallow, tl_key_taker take, void *arg,
                    tl_error *err)
{
    const tl_kerchunk_index *index = &((const document *)state)->index;
    for (const tl_kerchunk_entry *e = seek(index, prefix);
         e && e < index->entries + index->count && tl_starts_with(e->key, prefix); e++)
        TL_TRY(take(arg, e->key, err));
    return TL_OK;
}

static const char *skip(const char *text, char token)
{
    if (!text) return NULL;
    text += strspn(text, " \t\r\n");
    return *text == token ? text + 1 : NULL;
}

/* By the first key, or the one after "version": one of version 1's, of metadata or of a chunk. */
static bool recognizes(const char *head, size_t size)
{
    char text[512] = {0};
    memcpy(text, head, (size_t)tl_min((int64_t)size, sizeof text - 1));
    const char *key = skip(skip(text, '{'), '"');
    if (key && tl_starts_with(key, "version\"")) key = skip(skip(strchr(key, ','), ','), '"');
    char *end = key ? strchr(key, '"') : NULL;
    if (!end) return false;
    *end = '\0';
    const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
    return tl_name_index(TL_NAMES("refs", "templates", "gen", TL_STAMPS_MEMBER), key) >= 0 ||
           (slash && *name >= '0' && *name <= '9') || tl_starts_with(name, ".z") ||
           (strchr(name, '.') && tl_is_metadata_name(name));
}

const tl_reference_provider tl_kerchunk_store = {
    .ops = {TL_REFERENCE_STORE("kerchunk"), .recognizes = recognizes, .is_safe = true},
    .suffix = ".json",
    .open = open_document,
    .find = find,
    .list = list,
};
