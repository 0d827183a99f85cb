/* Makes room for a new array, by deleting an old one's keys and nothing else.
 *
 * The metadata goes first, so that a crash leaves no array rather than one with holes. Chunks have
 * names such as "0" and "2024", which a user's files have too. So a tombstone with the old metadata
 * stands until its last chunk has gone, and the next creation there finishes what a crash left.
 */
#include "array/engine/chunked.h"
#include "kv/txn/transaction.h"

static const char tombstone_key[] = ".tensorlith-deleting";
enum { TOMBSTONE_VERSION = 1 };

/* Tells the chunks of an array that is to go. */
typedef struct old_array {
    const tl_format *format;
    const char *key;
    const tl_json *stored;       /* NULL if it is damaged. */
    tl_description *description; /* NULL for a collection, or if it cannot be understood. */
    struct old_array *next;
} old_array;

typedef struct room {
    const tl_chunked_request *request;
    const tl_description *new;
    tl_arena *arena;
    old_array *olds;
} room;

static bool is_chunk_of(void *arg, const char *key)
{
    const old_array *old = arg;
    const tl_collection_ops *collection = old->format->collection;
    int64_t cell[TL_MAX_RANK];
    if (collection && collection->recognizes(old->stored))
        return collection->owns_key(old->stored, key);
    return old->description ? old->format->cell_of(old->description, key, cell)
                            : old->format->is_chunk_key(key);
}

static tl_code add_old(room *r, const tl_format *format, const char *key, const tl_json *stored,
                       tl_error *err)
{
    old_array *old = tl_arena_zeroed(r->arena, sizeof *old);
    if (!old) return tl_no_memory(err);
    *old = (old_array){.format = format, .key = key, .stored = stored, .next = r->olds};
    r->olds = old;
    if (!stored || format->collection) return TL_OK;
    const tl_code rc = tl_description_create(format, stored, NULL, &old->description, err);
    if (!rc) return tl_arena_adopt(r->arena, old->description, tl_description_release, err);
    return rc == TL_RESOURCE_EXHAUSTED ? rc : TL_OK;
}

/* Refuses a group, and another format's array unless it is to be deleted. */
static tl_code examine_format(room *r, const tl_format *format, const char *key, tl_error *err)
{
    const tl_chunked_request *request = r->request;
    const bool is_own = format == request->format, deletes = request->flags & TL_DELETE_EXISTING;
    tl_probe found;
    tl_code rc =
        tl_probe_path(request->kvstore, (const tl_format *const[]){format, NULL}, &found, err);
    /* A collection's metadata has a common name, which a folder or file of the user's may have. */
    if (format->collection && !is_own && (rc == TL_FAILED_PRECONDITION || (!rc && !found.format)))
        return TL_OK;
    TL_TRY(rc);
    if (found.is_group)
        return tl_fail_group(request->kvstore, request->formats, TL_ALREADY_EXISTS, err);
    if (found.format && !is_own && !deletes)
        return tl_fail(err, TL_ALREADY_EXISTS, "%s holds an array for the \"%s\" driver",
                       tl_kv_show(request->kvstore, "").text, found.format->name);
    if (!deletes || (!found.format && !is_own)) return TL_OK;
    const tl_json *stored;
    if (!is_own) key = format->metadata_key;
    rc = tl_kv_get_json(r->arena, request->kvstore, key, &stored, NULL, err);
    if (rc ? rc != TL_DATA_LOSS : !stored) return rc;
    return add_old(r, format, key, stored, err);
}

static tl_code erase_chunks(const room *r, old_array *old, tl_error *err)
{
    const tl_kvstore *store = r->request->kvstore;
    const tl_format *format = old->format;
    tl_generation result;
    if (format->attributes_key)
        TL_TRY(tl_metadata_put(store, format, format->attributes_key, NULL, NULL, &result, err));
    TL_TRY(tl_kv_erase_if(store, old->description ? old->description->prefix : "", is_chunk_of, old,
                          true, err));
    return tl_kv_put(store, tombstone_key, NULL, 0, NULL, &result, err);
}

static tl_code delete_old(const room *r, old_array *old, tl_error *err)
{
    const tl_kvstore *store = r->request->kvstore;
    tl_json *tombstone = tl_json_object(r->arena);
    tl_generation result;
    tl_json_set(r->arena, tombstone, "version", tl_json_int(r->arena, TOMBSTONE_VERSION));
    tl_json_set_str(r->arena, tombstone, "driver", old->format->name);
    tl_json_set_str(r->arena, tombstone, "key", old->key);
    tl_json_set(r->arena, tombstone, "metadata", old->stored);
    TL_TRY(tl_arena_check(r->arena, TL_OK, err));
    /* A full disk or quota must not stop the deletion that would relieve it. The tombstone then
     * takes the room of the metadata, or is done without. */
    tl_code rc = tl_kv_put_json(store, tombstone_key, tombstone, NULL, &result, err);
    if (rc && rc != TL_RESOURCE_EXHAUSTED) return rc;
    TL_TRY(tl_metadata_put(store, old->format, old->key, NULL, NULL, &result, err));
    if (rc) rc = tl_kv_put_json(store, tombstone_key, tombstone, NULL, &result, err);
    if (rc && rc != TL_RESOURCE_EXHAUSTED) return rc;
    return erase_chunks(r, old, err);
}

/* If the metadata is there, the deletion never began, or another program has made a new array. */
static tl_code finish_deletion(room r, tl_error *err)
{
    const tl_kvstore *store = r.request->kvstore;
    const tl_json *tombstone;
    TL_TRY(tl_kv_get_json(r.arena, store, tombstone_key, &tombstone, NULL, err));
    if (!tombstone) return TL_OK;
    const char *key = tl_json_get_str(tombstone, "key");
    tl_formats format = r.request->formats;
    while (*format && !tl_streq((*format)->name, tl_json_get_str(tombstone, "driver"))) format++;
    int64_t version;
    if (!*format || !key || !tl_json_to_int(tl_json_get(tombstone, "version"), &version) ||
        version != TOMBSTONE_VERSION)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s records a deletion that this version of tensorlith cannot finish",
                       tl_kv_show(store, tombstone_key).text);
    bool exists;
    tl_probe found;
    tl_generation result;
    TL_TRY(tl_kv_exists(store, key, &exists, err));
    TL_TRY(tl_probe_path(store, r.request->formats, &found, err));
    if (exists || found.format) return tl_kv_put(store, tombstone_key, NULL, 0, NULL, &result, err);
    TL_TRY(add_old(&r, *format, key, tl_json_get(tombstone, "metadata"), err));
    return erase_chunks(&r, r.olds, err);
}

static tl_code refuse_stray(void *arg, const char *key, tl_error *err)
{
    const room *r = arg;
    int64_t cell[TL_MAX_RANK];
    if (!r->new->format->cell_of(r->new, key, cell)) return TL_OK;
    for (old_array *old = r->olds; old; old = old->next)
        if (is_chunk_of(old, key)) return TL_OK;
    return tl_fail(err, TL_ALREADY_EXISTS,
                   "%s belongs to no array, but has the name of a chunk of the new one. Move it "
                   "away or delete it, or choose another path",
                   tl_kv_show(r->request->kvstore, key).text);
}

static tl_code delete_olds(void *arg, tl_error *err)
{
    const room *r = arg;
    for (old_array *old = r->olds; old; old = old->next) TL_TRY(delete_old(r, old, err));
    return TL_OK;
}

tl_code tl_chunked_make_room(const tl_chunked_request *request, const char *key,
                             const tl_description *new, tl_arena *arena, tl_error *err)
{
    room r = {.request = request, .new = new, .arena = arena};
    TL_TRY(finish_deletion(r, err));
    for (tl_formats format = request->formats; *format; format++)
        TL_TRY(examine_format(&r, *format, key, err));
    if (!(request->flags & TL_DELETE_EXISTING)) return TL_OK;
    if (r.olds) TL_TRY(tl_kv_check_listing(request->kvstore, r.olds->key, err));
    TL_TRY(tl_kv_list(request->kvstore, new->prefix, &(tl_lister){.found = refuse_stray, .arg = &r},
                      err));
    /* In one commit, no version has the tombstone or half of the chunks. */
    const tl_kv_ops *ops = request->kvstore->kv->ops;
    return ops->prefers_commits && ops->begin_commit && !tl_txn_op_current()
               ? tl_transaction_run(0, delete_olds, &r, err)
               : delete_olds(&r, err);
}
