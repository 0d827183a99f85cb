/* Store handles, and the calls that join a key to the store's path. */
#include "kv/kv.h"

#include <stdio.h>
#include <stdlib.h>

#include "kv/batch.h"
#include "kv/bulk.h"
#include "kv/commit.h"
#include "kv/read_set.h"
#include "kv/safe.h"
#include "kv/staleness.h"
#include "kv/txn/transaction.h"
#include "platform/lock.h"
#include "util/log.h"

static const char digits[] = "0123456789abcdef";

const tl_generation tl_no_value = {1, {2}};
const char tl_bulk_reads_key;
const char tl_staleness_key;

tl_generation tl_generation_of(const uint64_t *numbers, int count)
{
    tl_generation generation = {.length = (uint8_t)(1 + 8 * count)};
    memcpy(generation.bytes + 1, numbers, 8 * (size_t)count);
    return generation;
}

tl_code tl_generation_check_condition(const tl_generation *generation, tl_error *err)
{
    if (!tl_generation_may_recur(generation)) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "Its file system cannot tell whether a value of this size has changed since it "
                   "was read. For a mounted bucket, use the bucket's URL");
}

void tl_object_release(tl_object *object)
{
    if (object && tl_unref(&object->refs)) object->ops->destroy(object);
}

void tl_object_drop(void *object)
{
    tl_object_release(object);
}

static void copy_range(void *arg, const char *data)
{
    const tl_range *range = arg;
    memcpy(range->to, data, (size_t)range->size);
}

tl_code tl_object_read_by_visiting(tl_object *object, const tl_range *ranges, int count,
                                   tl_error *err)
{
    for (const tl_range *range = ranges; range < ranges + count; range++)
        if (range->size)
            TL_TRY(object->ops->visit(object, range->offset, range->size, copy_range, (void *)range,
                                      err));
    return TL_OK;
}

static void release_kv(tl_kv *kv)
{
    if (!tl_unref(&kv->refs)) return;
    if (kv->ops->destroy) kv->ops->destroy(kv);
    tl_arena_free(&kv->arena);
    free(kv);
}

static tl_code at_path(tl_kv *kv, const char *path, tl_transaction *transaction, tl_kvstore **out,
                       tl_error *err)
{
    size_t size = strlen(path) + 1;
    tl_kvstore *store = *out = malloc(sizeof *store + size);
    if (!store) return tl_no_memory(err);
    tl_ref(&kv->refs);
    store->refs = 1;
    store->kv = kv;
    store->transaction = tl_transaction_retain(transaction);
    memcpy(store->path, path, size);
    return TL_OK;
}

void tl_key_of_bytes(const void *bytes, size_t size, char *key)
{
    for (const unsigned char *at = bytes; size; size--, at++) {
        *key++ = digits[*at >> 4];
        *key++ = digits[*at & 15];
    }
    *key = '\0';
}

bool tl_key_to_bytes(const char *key, void *bytes, size_t size)
{
    if (strlen(key) != 2 * size || key[strspn(key, digits)]) return false;
    for (unsigned char *at = bytes; *key; key += 2)
        *at++ = (unsigned char)(tl_hex_digit(key[0]) * 16 + tl_hex_digit(key[1]));
    return true;
}

static const char *path_of_spec(tl_kv *kv, const tl_json *spec)
{
    const tl_json *path = tl_json_get(spec, "path");
    if (!tl_json_is(path, TL_JSON_STRING)) return "";
    if (!kv->ops->binary_keys) return path->text;
    char *key = tl_arena_array(&kv->arena, path->length + 1, 2);
    if (key) tl_key_of_bytes(path->text, path->length, key);
    return key ? key : "";
}

static tl_code keep_bases(tl_kv *kv, const tl_kvstore *const *bases, size_t count, tl_error *err)
{
    if (!count) return TL_OK;
    const tl_kvstore **kept = tl_arena_array(&kv->arena, count, sizeof(tl_kvstore *));
    if (!kept) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        TL_TRY(tl_kvstore_keep(&kv->arena, kept[i] = bases[i], err));
        kv->has_disk_cache |= bases[i]->kv->has_disk_cache;
    }
    kv->bases = kept;
    kv->base_count = count;
    return TL_OK;
}

tl_code tl_kvstore_create(const tl_kv_ops *ops, const tl_json *spec, tl_context *context,
                          tl_kvstore **out, tl_error *err)
{
    return tl_kvstore_create_over(ops, spec, context, NULL, 0, out, err);
}

tl_code tl_kvstore_create_over(const tl_kv_ops *ops, const tl_json *spec, tl_context *context,
                               const tl_kvstore *const *bases, size_t base_count, tl_kvstore **out,
                               tl_error *err)
{
    *out = NULL;
    tl_kv *kv = calloc(1, ops->size);
    if (!kv) return tl_no_memory(err);
    tl_json *own = tl_json_edit(&kv->arena, tl_json_copy(&kv->arena, spec, false));
    tl_json_set(&kv->arena, own, "path", NULL);
    tl_json_set(&kv->arena, own, "context", NULL);
    kv->refs = 1;
    kv->ops = ops;
    kv->spec = own;
    kv->context = context;
    const char *path = kv->opened_at = path_of_spec(kv, spec);
    tl_code rc = tl_arena_check(&kv->arena, tl_context_keep(&kv->arena, context, err), err);
    if (!rc) rc = keep_bases(kv, bases, base_count, err);
    if (!rc) rc = tl_arena_check(&kv->arena, ops->init(kv, err), err);
    if (!rc) rc = at_path(kv, path, NULL, out, err);
    release_kv(kv);
    return rc;
}

tl_code tl_kvstore_with_path(const tl_kvstore *store, const char *path, tl_kvstore **out,
                             tl_error *err)
{
    return at_path(store->kv, path, store->transaction, out, err);
}

tl_code tl_kv_handle(tl_kv *kv, const char *path, tl_kvstore **out, tl_error *err)
{
    return at_path(kv, path, NULL, out, err);
}

tl_code tl_kvstore_with_transaction(const tl_kvstore *store, tl_transaction *transaction,
                                    tl_kvstore **out, tl_error *err)
{
    return at_path(store->kv, store->path, transaction, out, err);
}

tl_transaction *tl_kvstore_transaction(const tl_kvstore *store)
{
    return store->transaction;
}

tl_kvstore *tl_kvstore_retain(const tl_kvstore *store)
{
    tl_kvstore *shared = (tl_kvstore *)store;
    tl_ref(&shared->refs);
    return shared;
}

void tl_kvstore_release(tl_kvstore *store)
{
    if (!store || !tl_unref(&store->refs)) return;
    tl_transaction_release(store->transaction);
    release_kv(store->kv);
    free(store);
}

static void release_kept(void *store)
{
    tl_kvstore_release(store);
}

tl_code tl_kvstore_keep(tl_arena *arena, const tl_kvstore *store, tl_error *err)
{
    return tl_arena_adopt(arena, tl_kvstore_retain(store), release_kept, err);
}

const char *tl_kvstore_path(const tl_kvstore *store)
{
    return store->path;
}

const tl_kvstore *tl_kvstore_base(const tl_kvstore *store)
{
    return tl_json_get(store->kv->spec, "base") ? store->kv->bases[0] : NULL;
}

const tl_kvstore *tl_kvstore_innermost(const tl_kvstore *store)
{
    while (tl_kvstore_base(store)) store = tl_kvstore_base(store);
    return store;
}

bool tl_kv_reaches_remote(const tl_kv *kv)
{
    for (size_t i = 0; i < kv->base_count; i++)
        if (tl_kv_reaches_remote(kv->bases[i]->kv)) return true;
    return kv->ops->assume;
}

bool tl_kvstore_has_binary_keys(const tl_kvstore *store)
{
    return store->kv->ops->binary_keys;
}

tl_code tl_kvstore_at(tl_arena *arena, const tl_kvstore *store, const char *path,
                      const tl_kvstore **out, tl_error *err)
{
    tl_kvstore *moved;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_kvstore_with_path(store, path, &moved, err));
    const tl_code rc = tl_kvstore_keep(arena, *out = moved, err);
    tl_kvstore_release(moved);
    return rc;
}

tl_json *tl_kvstore_to_json(tl_arena *arena, const tl_kvstore *store)
{
    tl_json *json = tl_json_edit(arena, store->kv->spec);
    if (store->kv->ops->describe) store->kv->ops->describe(store->kv, arena, json);
    if (!*store->path) return json;
    const size_t size = strlen(store->path) / 2;
    char *bytes = store->kv->ops->binary_keys ? tl_arena_zeroed(arena, size + 1) : NULL;
    if (bytes && tl_key_to_bytes(store->path, bytes, size))
        tl_json_set(arena, json, "path", tl_json_scalar(arena, TL_JSON_STRING, bytes, size));
    else
        tl_json_set_str(arena, json, "path", store->path);
    return json;
}

/* Names in an archive are a stranger's text, and messages go to terminals. */
static void hide_controls(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f) *text = '?';
}

tl_key_text tl_kv_show(const tl_kvstore *store, const char *key)
{
    tl_key_text out = {""};
    for (size_t used = 0; store && used < sizeof out.text - 1; used = strlen(out.text)) {
        const tl_kvstore *base = tl_kvstore_base(store);
        const size_t length = strlen(store->path), most = base ? 100 : 300;
        const size_t skipped = length > most ? length - most : 0;
        const char *shown = store->kv->shown ? store->kv->shown : "";
        const bool bare_host = strstr(shown, "://") && !tl_ends_with(shown, "/") &&
                               *(length ? store->path : key) != '/';
        snprintf(out.text + used, sizeof out.text - used, "%s\"%.200s%s%s%s%.150s\"%s",
                 store->kv->ops->noun, shown, bare_host ? "/" : "", skipped ? "..." : "",
                 store->path + skipped, key, base ? " in " : "");
        store = base;
        key = "";
    }
    hide_controls(out.text);
    return out;
}

tl_code tl_kv_wrap(const tl_kvstore *store, const char *key, const char *doing, tl_code code,
                   tl_error *err)
{
    if (!code || code == TL_WOULD_BLOCK || code == TL_CANCELLED) return code;
    return tl_wrap(err, code, "Error %s %s", doing, tl_kv_show(store, key).text);
}

size_t tl_range_prefix(const char *first, const char *end)
{
    size_t length = 0;
    while (first[length] && first[length] == end[length]) length++;
    return length + (first[length] &&
                     (unsigned char)end[length] == (unsigned char)first[length] + 1 &&
                     !end[length + 1]);
}

static tl_code join(const tl_kvstore *store, const char *key, char *full, tl_error *err)
{
    size_t path_length = strlen(store->path), key_length = strlen(key);
    if (path_length + key_length >= TL_MAX_KEY)
        return tl_invalid(err, "The key is longer than the limit of %d bytes", TL_MAX_KEY - 1);
    memcpy(full, store->path, path_length);
    memcpy(full + path_length, key, key_length + 1);
    return TL_OK;
}

/* The path is the user's own choice, so only the components that the key touches are checked. */
static tl_code join_checked(const tl_kvstore *store, const char *key, char *full, tl_error *err)
{
    TL_TRY(join(store, key, full, err));
    TL_TRY(tl_kv_check_fence(store->kv, full, err));
    if (!store->kv->ops->check_key) return TL_OK;
    const char *slash = strrchr(store->path, '/');
    const char *first = slash ? full + (slash - store->path) + 1 : full + (*full == '/');
    return store->kv->ops->check_key(first, err);
}

tl_code tl_kv_check_key(const tl_kvstore *store, const char *key, tl_error *err)
{
    char full[TL_MAX_KEY];
    return join_checked(store, key, full, err);
}

tl_code tl_kv_open(const tl_kvstore *store, const char *key, tl_access access, tl_object **out,
                   tl_error *err)
{
    *out = NULL;
    char full[TL_MAX_KEY];
    TL_TRY(join_checked(store, key, full, err));
    tl_txn_op *op = tl_txn_op_over(store);
    if (op) return tl_txn_op_open(op, store, key, access, out, err);
    tl_count(store->kv->ops->metrics, TL_READS, 1);
    tl_read_set *set = tl_read_set_of(store->kv);
    *out = set ? tl_read_set_shared(set, store->kv, full, access) : NULL;
    if (*out) return TL_OK;
    const tl_work *work = tl_kv_is_service(store) ? tl_work_current() : NULL;
    TL_TRY((work && work->batch ? tl_batch_open : store->kv->ops->open)(store->kv, full, access,
                                                                        out, err));
    const tl_code rc = set ? tl_read_set_add(set, store->kv, full, access, *out, err) : TL_OK;
    if (!rc) return TL_OK;
    tl_object_release(*out);
    *out = NULL;
    return rc;
}

tl_code tl_kv_revalidate(const tl_kvstore *store, const char *key, tl_access access,
                         const tl_generation *known, tl_object **out, tl_error *err)
{
    if (!store->kv->ops->revalidate || !known->length || tl_txn_op_current() ||
        tl_read_set_of(store->kv))
        return tl_kv_open(store, key, access, out, err);
    *out = NULL;
    char full[TL_MAX_KEY];
    TL_TRY(join_checked(store, key, full, err));
    tl_count(store->kv->ops->metrics, TL_READS, 1);
    return store->kv->ops->revalidate(store->kv, full, access, known, out, err);
}

tl_code tl_kv_assume(const tl_kvstore *store, const char *key, const tl_object *like,
                     tl_object **out, tl_error *err)
{
    *out = NULL;
    char full[TL_MAX_KEY];
    TL_TRY(join_checked(store, key, full, err));
    return store->kv->ops->assume(store->kv, full, &like->generation, like->size, like->revision,
                                  out, err);
}

bool tl_kv_is_unchanged(const tl_kvstore *store, const char *key, const tl_object *object,
                        const tl_generation *then)
{
    if (!object) return false;
    if (tl_generation_equal(&object->generation, then)) return true;
    char full[TL_MAX_KEY];
    if (!store->kv->ops->stabilize || join(store, key, full, NULL)) return false;
    tl_generation both[] = {object->generation, *then};
    for (int i = 0; i < 2; i++) store->kv->ops->stabilize(store->kv, full, &both[i]);
    return tl_generation_equal(&both[0], &both[1]);
}

/* An adapter's value may have the generation of the object that holds it. */
tl_generation tl_kv_lasting_generation(const tl_kvstore *store, const tl_generation *generation)
{
    tl_generation lasting = *generation;
    store = tl_kvstore_innermost(store);
    if (store->kv->ops->make_lasting) store->kv->ops->make_lasting(&lasting);
    return lasting;
}

bool tl_kv_erase_may_race(const tl_kvstore *store, const char *key)
{
    char full[TL_MAX_KEY];
    return store->kv->ops->erase_may_race && !join(store, key, full, NULL) &&
           store->kv->ops->erase_may_race(store->kv, full);
}

tl_code tl_kv_check_conditions(const tl_kvstore *store, const char *key, tl_error *err)
{
    if (!store->kv->ops->check_conditions) return TL_OK;
    char full[TL_MAX_KEY];
    TL_TRY(join_checked(store, key, full, err));
    return store->kv->ops->check_conditions(store->kv, full, err);
}

typedef struct relative_lister {
    const tl_lister *lister;
    size_t path_length;
    const tl_kv *kv;
} relative_lister;

static tl_code found_relative(void *arg, const char *key, tl_error *err)
{
    const relative_lister *self = arg;
    TL_TRY(tl_work_check(err));
    if (!self->lister->shallow) TL_TRY(tl_kv_check_fence(self->kv, key, err));
    return self->lister->found(self->lister->arg, key + self->path_length, err);
}

tl_code tl_kv_list(const tl_kvstore *store, const char *prefix, const tl_lister *lister,
                   tl_error *err)
{
    char full[TL_MAX_KEY];
    TL_TRY(join(store, prefix, full, err));
    tl_txn_op *op = tl_txn_op_over(store);
    if (op) return tl_txn_op_list(op, store, prefix, lister, err);
    TL_TRY(tl_kv_check_fence(store->kv, full, err));
    tl_count(store->kv->ops->metrics, TL_LISTS, 1);
    relative_lister relative = {
        .lister = lister, .path_length = strlen(store->path), .kv = store->kv};
    tl_lister inner = *lister;
    inner.found = found_relative;
    inner.arg = &relative;
    const tl_code rc = store->kv->ops->list(store->kv, full, &inner, err);
    if (rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED)
        tl_log_info("The keys at %s cannot be listed (%s)", tl_kv_show(store, prefix).text,
                    tl_code_name(rc));
    return rc;
}

tl_code tl_kv_begin_write(const tl_kvstore *store, const char *key, tl_write_options options,
                          tl_writer **out, tl_error *err)
{
    *out = NULL;
    char full[TL_MAX_KEY];
    TL_TRY(join_checked(store, key, full, err));
    tl_txn_op *op = tl_txn_op_over(store);
    if (op) return tl_txn_op_begin_write(op, store, key, out, err);
    options.root_length = strlen(store->path);
    tl_count(store->kv->ops->metrics, TL_WRITES, 1);
    return store->kv->ops->begin_write(store->kv, full, &options, out, err);
}

tl_code tl_kv_erase_batch(const tl_kvstore *store, const char *const *keys, int count, bool *done,
                          tl_error *err)
{
    *done = false;
    if (tl_txn_op_over(store)) return TL_OK;
    tl_arena arena = {0};
    const char **joined = tl_arena_array(&arena, (size_t)count, sizeof *joined);
    int valid = 0;
    for (char full[TL_MAX_KEY];
         joined && valid < count && !join_checked(store, keys[valid], full, NULL);)
        joined[valid++] = tl_arena_copy(&arena, full);
    const tl_code rc = valid == count && !arena.failed
                           ? store->kv->ops->erase_batch(store->kv, joined, count, done, err)
                           : TL_OK;
    for (int i = 0; i < valid && !arena.failed && store->kv->ops->forget; i++)
        store->kv->ops->forget(store->kv, joined[i]);
    if (*done) tl_count(store->kv->ops->metrics, TL_WRITES, count);
    return tl_arena_finish(&arena, rc, err);
}

/* The store's own reads, such as that of a manifest, are in no transaction. */
typedef struct isolated {
    tl_step reads;
    void *arg;
    tl_txn_op *op;
} isolated;

static tl_code read_in_transaction(void *arg, tl_error *err)
{
    const isolated *self = arg;
    tl_scope inside;
    tl_txn_op_enter(&inside, self->op);
    const tl_code rc = self->reads(self->arg, err);
    tl_scope_leave(&inside);
    return rc;
}

tl_code tl_kv_isolate(const tl_kvstore *store, _Atomic int64_t *seen, tl_step reads, void *arg,
                      tl_error *err)
{
    const tl_kv_ops *ops = store->kv->ops;
    isolated self = {.reads = reads, .arg = arg, .op = tl_txn_op_current()};
    if (!ops->isolate) return reads(arg, err);
    if (!self.op) return ops->isolate(store->kv, store->path, seen, reads, arg, err);
    tl_scope outside;
    tl_txn_op_enter(&outside, NULL);
    const tl_code rc = ops->isolate(store->kv, store->path, seen, read_in_transaction, &self, err);
    tl_scope_leave(&outside);
    return rc;
}

tl_code tl_kv_locate(const tl_kvstore *store, tl_arena *arena, tl_site *out, tl_error *err)
{
    tl_kv *kv = store->kv;
    const tl_kvstore *base = tl_kvstore_base(store);
    if (kv->ops->locate)
        return tl_arena_check(arena, kv->ops->locate(kv, store->path, arena, out, err), err);
    if (base) {
        TL_TRY(tl_kv_locate(base, arena, out, err));
        out->domain = tl_arena_printf(arena, "%s %s|%s", out->domain, out->path, kv->ops->name);
    } else {
        out->domain = kv->base_count ? NULL : kv->ops->identify(kv, "", arena);
        if (!out->domain) out->domain = tl_arena_printf(arena, "%s %p", kv->ops->name, (void *)kv);
    }
    out->path = tl_arena_copy(arena, store->path);
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_flush_join(tl_flush *flush, tl_kv *kv,
                      tl_code (*begin)(tl_kv *kv, tl_commit **out, tl_error *err), tl_commit **out,
                      tl_error *err)
{
    tl_lock(flush);
    tl_commit **link = &flush->commits;
    while (*link && (*link)->flushed != kv) link = &(*link)->next;
    const tl_code rc = *link ? TL_OK : begin(kv, link, err);
    if (!rc) (*link)->flushed = kv;
    *out = *link;
    tl_unlock(flush);
    return rc;
}

tl_code tl_kv_flush(const tl_kvstore *store, tl_flush *flush, tl_code code, tl_error *err)
{
    if (!code && store->kv->ops->flush && !tl_txn_op_over(store))
        code = store->kv->ops->flush(store->kv, flush, err);
    tl_table_clear(&flush->pending, NULL);
    for (tl_commit *commit; (commit = flush->commits);) {
        bool done = true;
        if (!code) code = commit->ops->publish(commit, &done, err);
        if (!code && !done) code = tl_fail(err, TL_ABORTED, "Another writer came between");
        flush->commits = commit->next;
        commit->ops->destroy(commit);
    }
    return code;
}
