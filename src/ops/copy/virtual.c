/* A copy whose chunks are references to the source's files, for a store that can keep those. */
#include <stdlib.h>

#include "ops/copy/copy.h"
#include "ops/history/history.h"
#include "ops/output/changeset.h"
#include "ops/refs/refs.h"
#include "stores/refs/refs.h"

#define EMBEDDED_PREFIX "base64:"

/* The chunks of one array. */
typedef struct referring {
    tl_copy *copy;
    tl_table *folders; /* Of the files that the target has admitted, for all arrays. */
    tl_refs_document document;
    tl_refs_files files;
    /* Where each run of references to one file starts in the document, and then its end. */
    size_t *runs;
} referring;

tl_code tl_copy_check_virtual(const tl_json *options, tl_error *err)
{
    for (const char *const *key = TL_NAMES("chunks", "shards", "codec", "dtype", "select", "step");
         *key; key++)
        if (tl_json_given(tl_json_get(options, *key)))
            return tl_invalid(err,
                              "A copy with \"virtual\" refers to whole chunks as they are stored, "
                              "so it takes no \"%s\"",
                              *key);
    return TL_OK;
}

static tl_code put_embedded(const tl_output *output, const char *key, const tl_json *text,
                            tl_error *err)
{
    const char *digits = text->text + strlen(EMBEDDED_PREFIX);
    const size_t size = strcspn(digits, "=") * 3 / 4;
    char *data = malloc(size + 1);
    if (!data) return tl_no_memory(err);
    const tl_code rc =
        tl_base64_decode(digits, data, size)
            ? tl_kv_put(output->store, key, data, size, NULL, &(tl_generation){0}, err)
            : tl_fail(err, TL_INTERNAL, "An embedded chunk is not in base64");
    free(data);
    return rc;
}

static tl_code put_range(const tl_output *output, const char *key, const tl_kvstore *store,
                         const tl_object *file, const tl_json *range, tl_error *err)
{
    const tl_kvstore *target = output->target;
    int64_t offset = 0, size = 0;
    tl_object *value;
    tl_json_to_int(tl_json_at(range, 1), &offset);
    tl_json_to_int(tl_json_at(range, 2), &size);
    TL_TRY(tl_history_of(target)->refer(target->kv, store, file, offset, size, &value, err));
    const tl_code rc = tl_changeset_put(output, key, value, err);
    tl_object_release(value);
    return tl_kv_wrap(target, key, "writing", rc, err);
}

static tl_code put_run(void *arg, int64_t index, tl_error *err)
{
    const referring *r = arg;
    const tl_json *refs = r->document.refs, *address = NULL;
    const tl_output *output = &r->copy->place.output;
    for (size_t i = r->runs[index]; i < r->runs[index + 1] && !address; i++)
        address = tl_json_at(tl_json_at(refs, i), 0);
    const tl_refs_file *listed =
        address ? tl_table_find(&r->files.addresses, address->text, address->length)->value : NULL;
    tl_object *file = NULL;
    tl_code rc = listed ? tl_kv_open(listed->store, "", TL_ACCESS_NOTHING, &file, err) : TL_OK;
    if (!rc && listed && !(file && tl_file_has_stamp(listed->store, file, listed->stamp, false)))
        rc = tl_fail(err, TL_ABORTED, "%s has changed meanwhile",
                     tl_kv_show(listed->store, "").text);
    for (size_t i = r->runs[index]; i < r->runs[index + 1] && !rc; i++) {
        const tl_json *value = tl_json_at(refs, i);
        rc = listed && tl_json_count(value)
                 ? put_range(output, tl_json_key(refs, i), listed->store, file, value, err)
                 : put_embedded(output, tl_json_key(refs, i), value, err);
        if (!rc) rc = tl_work_check(err);
    }
    tl_object_release(file);
    return rc;
}

static tl_code admit_files(const referring *r, tl_error *err)
{
    const tl_kvstore *target = r->copy->place.store;
    for (const tl_entry *address = r->files.addresses.oldest; address; address = address->newer) {
        const char *slash = strrchr(address->key, '/');
        const size_t known = r->folders->count;
        if (!tl_table_insert(r->folders, address->key, slash ? (size_t)(slash - address->key) : 0))
            return tl_no_memory(err);
        if (r->folders->count > known)
            TL_TRY(tl_history_of(target)->admit_file(
                target->kv, ((const tl_refs_file *)address->value)->store, err));
    }
    return TL_OK;
}

static tl_code put_all(referring *r, tl_error *err)
{
    const tl_json *refs = r->document.refs, *last = NULL;
    size_t count = 0;
    if (!(r->runs = tl_arena_array(r->document.arena, refs->length + 1, sizeof *r->runs)))
        return tl_no_memory(err);
    for (size_t i = 0; i < refs->length; i++) {
        const tl_json *address = tl_json_at(tl_json_at(refs, i), 0);
        if (!i || (address && last && address != last)) r->runs[count++] = i;
        if (address) last = address;
    }
    r->runs[count] = refs->length;
    return tl_for_each_member(count, 64 * TL_KIB, put_run, r, err);
}

static tl_code refer_to(referring *r, tl_item *item, tl_error *err)
{
    tl_copy *c = r->copy;
    tl_arena *arena = r->document.arena;
    tl_array *array = (tl_array *)item->original.array;
    const tl_description *stored = item->original.stored;
    tl_virtual_design design;
    if (!tl_transform_is_identity(array->transform) ||
        !(stored ? stored->format->load != NULL : c->input.operand.joined != NULL))
        return tl_invalid(err, "A copy with \"virtual\" refers to whole arrays that lie within "
                               "files, and to no views or folders of chunks");
    r->document.like = item->target.metadata;
    TL_TRY(tl_refs_add_chunks(&r->document, &r->files, arena, item->folder, array, NULL, &design,
                              err));
    item->virtual_metadata = tl_json_copy(&item->arena, design.metadata, false);
    item->virtual_chunks =
        tl_json_ints(&c->base.arena, tl_array_rank(array), design.chunking.shape);
    TL_TRY(tl_arena_check(&item->arena, tl_arena_check(arena, TL_OK, err), err));
    if (design.has_ranges) TL_TRY(admit_files(r, err));
    TL_TRY(put_all(r, err));
    const int64_t bytes = tl_item_bytes(item, NULL);
    *(design.has_ranges ? &c->bytes_referenced : &c->bytes_converted) += bytes;
    tl_work_advance(bytes);
    return TL_OK;
}

static tl_code refer_to_item(tl_copy *c, tl_item *item, tl_table *folders, tl_error *err)
{
    tl_arena arena = {0};
    referring r = {.copy = c,
                   .folders = folders,
                   .document = {.arena = &arena,
                                .format = c->place.jobs->virtual_format,
                                .refs = tl_json_object(&arena),
                                .stamps = tl_json_object(&arena)},
                   .files.folder = ""};
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc) rc = tl_item_open(c, item, err);
    if (!rc) rc = tl_item_wrap(item, tl_item_close(item, refer_to(&r, item, err)), err);
    tl_table_clear(&r.files.addresses, NULL);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_copy_check_virtual_target(const tl_copy *c, tl_error *err)
{
    const tl_history_ops *history = tl_history_of(c->place.store);
    if (history && history->refer && c->place.jobs->virtual_format) return TL_OK;
    return tl_invalid(err,
                      "A copy with \"virtual\" needs a target that can keep references, such as a "
                      "repository, but %s cannot",
                      tl_kv_show(c->place.store, "").text);
}

tl_code tl_copy_references(tl_copy *c, tl_error *err)
{
    for (size_t i = 0; i < c->count; i++)
        if (!c->items[i]->attributes)
            tl_work_expect(tl_min(tl_item_bytes(c->items[i], NULL), INT64_MAX / 1024));
    tl_table folders = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < c->count && !rc; i++)
        if (!c->items[i]->attributes) rc = refer_to_item(c, c->items[i], &folders, err);
    tl_table_clear(&folders, NULL);
    return rc;
}
