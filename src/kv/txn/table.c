/* The keys that a transaction knows. Each has one entry, through whichever handle it is reached. */
#include <stdlib.h>

#include "kv/commit.h"
#include "kv/txn/parts.h"

static void free_root(void *arg)
{
    tl_root *root = arg;
    tl_kvstore_release(root->store);
    tl_arena_free(&root->arena);
    free(root);
}

static tl_code make_root(const tl_kvstore *store, tl_root **out, tl_error *err)
{
    tl_root *root = *out = calloc(1, sizeof *root);
    if (!root) return tl_no_memory(err);
    tl_scope outside;
    tl_txn_op_enter(&outside, NULL);
    tl_code rc = tl_kvstore_with_transaction(store, NULL, &root->store, err);
    if (!rc) rc = tl_kv_locate(store, &root->arena, &root->site, err);
    tl_scope_leave(&outside);
    if (!rc) {
        root->prefix =
            (char *)tl_arena_printf(&root->arena, "%s\n%s", root->site.domain, root->site.path);
        root->prefix_length = strlen(root->prefix);
        rc = tl_arena_check(&root->arena, TL_OK, err);
    }
    if (rc) free_root(root);
    return rc;
}

tl_code tl_root_of(tl_transaction *t, const tl_kvstore *store, tl_root **out, tl_error *err)
{
    char name[sizeof store->kv + TL_MAX_KEY];
    const size_t length = sizeof store->kv + strnlen(store->path, TL_MAX_KEY);
    memcpy(name, &store->kv, sizeof store->kv);
    memcpy(name + sizeof store->kv, store->path, length - sizeof store->kv);
    tl_lock(t);
    tl_entry *entry = tl_table_find(&t->roots, name, length);
    *out = entry ? entry->value : NULL;
    tl_unlock(t);
    if (*out) return TL_OK;

    tl_root *made;
    TL_TRY(make_root(store, &made, err));
    tl_lock(t);
    entry = tl_table_insert(&t->roots, name, length);
    if (entry && !entry->value) entry->value = made;
    *out = entry ? entry->value : NULL;
    tl_unlock(t);
    if (*out != made) free_root(made);
    return *out ? TL_OK : tl_no_memory(err);
}

/* The part of a name that follows the root's path, or NULL if it lies elsewhere. */
static const char *key_in_root(const tl_root *root, const char *name)
{
    return strncmp(name, root->prefix, root->prefix_length) ? NULL : name + root->prefix_length;
}

const char *tl_pending_key(const tl_pending *p)
{
    return p->name + p->root->prefix_length;
}

bool tl_file_erased_range(tl_transaction *t, tl_key_span *span)
{
    const char *name = tl_arena_printf(&span->arena, "%s%.*s", span->root->prefix,
                                       (int)tl_range_prefix(span->first, span->end), span->first);
    const char *slash = strrchr(name, '/');
    tl_entry *entry = span->arena.failed ? NULL
                                         : tl_table_insert(&t->erased_by_folder, name,
                                                           slash ? (size_t)(slash + 1 - name) : 0);
    if (!entry) return false;
    span->next_in_folder = entry->value;
    entry->value = span;
    return true;
}

static bool was_erased(const tl_transaction *t, const char *name)
{
    for (size_t length = 0; t->erased; length++) {
        const tl_entry *folder = tl_table_find(&t->erased_by_folder, name, length);
        for (const tl_key_span *span = folder ? folder->value : NULL; span;
             span = span->next_in_folder) {
            const char *key = key_in_root(span->root, name);
            if (key && tl_key_in_range(key, span->first, span->end)) return true;
        }
        length += strcspn(name + length, "/");
        if (!name[length]) break;
    }
    return false;
}

/* Called with the lock. */
static tl_code find(tl_transaction *t, tl_root *root, const tl_builder *name, bool create,
                    tl_pending **out, tl_error *err)
{
    tl_entry *entry = tl_table_find(&t->keys, name->data, name->length);
    *out = entry ? entry->value : NULL;
    const bool erased = !entry && was_erased(t, name->data);
    if (entry || !(create || erased)) return TL_OK;
    tl_pending *p = calloc(1, sizeof *p);
    entry = p ? tl_table_insert(&t->keys, name->data, name->length) : NULL;
    if (!entry) {
        free(p);
        return tl_no_memory(err);
    }
    entry->value = *out = p;
    p->name = entry->key;
    p->root = root;
    p->violation = TL_ABORTED;
    p->version = erased;
    p->is_erased = p->is_replaced = erased;
    return TL_OK;
}

tl_code tl_pending_find(tl_transaction *t, tl_root *root, const char *key, bool create,
                        tl_pending **out, tl_error *err)
{
    tl_builder name = {0};
    *out = NULL;
    tl_builder_printf(&name, "%s%s", root->prefix, key);
    tl_lock(t);
    const tl_code rc = name.failed ? tl_no_memory(err) : find(t, root, &name, create, out, err);
    tl_unlock(t);
    free(name.data);
    return rc;
}

tl_code tl_pending_take(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_root **root,
                        tl_pending **out, tl_error *err)
{
    TL_TRY(tl_transaction_check(op->transaction, err));
    TL_TRY(tl_kv_check_key(store, key, err));
    TL_TRY(tl_root_of(op->transaction, store, root, err));
    TL_TRY(tl_pending_find(op->transaction, *root, key, true, out, err));
    return tl_latch_take(&(*out)->latch, err);
}

static tl_code check_atomic(tl_transaction *t, const tl_pending *p, const tl_root *root,
                            tl_error *err)
{
    tl_lock(t);
    if (!t->first_changed) {
        t->first_changed = p;
        t->first_root = root;
    }
    const tl_pending *first = t->first_changed;
    const tl_root *first_root = t->first_root;
    tl_unlock(t);
    const bool same_domain = tl_streq(root->site.domain, first_root->site.domain);
    if (first == p || (same_domain && root->store->kv->ops->begin_commit)) return TL_OK;
    tl_error refusal;
    tl_error_set(&refusal, TL_INVALID_ARGUMENT,
                 "Cannot write %.300s and %.300s as single atomic transaction: %s%s",
                 tl_kv_show(first_root->store, key_in_root(first_root, first->name)).text,
                 tl_kv_show(root->store, key_in_root(root, p->name)).text,
                 same_domain
                     ? "this store changes one key at a time. For atomic commits, "
                     : "they must lie on one file system, or in one database or memory store",
                 same_domain ? tl_atomic_store_advice : "");
    if (err) *err = refusal;
    return tl_transaction_fail(t, TL_INVALID_ARGUMENT, &refusal);
}

tl_code tl_pending_touch(tl_txn_op *op, tl_pending *p, tl_root *root, tl_error *err)
{
    if (op->transaction->flags & TL_ATOMIC) TL_TRY(check_atomic(op->transaction, p, root, err));
    /* The deepest root is the likeliest to be the folder of the key's array. */
    if (!p->version || root->prefix_length > p->root->prefix_length) p->root = root;
    op->has_written = true;
    p->version++;
    tl_object_release(p->merged);
    p->merged = NULL;
    p->merged_from.length = 0;
    return TL_OK;
}

void tl_pending_drop_mutations(tl_pending *p)
{
    for (tl_mutation *next; p->first; p->first = next) {
        next = p->first->next;
        p->first->ops->destroy(p->first);
    }
    p->last = NULL;
}

void tl_pending_replace(tl_pending *p, tl_object *value)
{
    tl_pending_drop_mutations(p);
    tl_object_release(p->value);
    p->value = value;
    p->is_replaced = true;
    p->is_erased = !value;
}

void tl_pending_add(tl_pending *p, tl_mutation *mutation)
{
    mutation->next = NULL;
    *(p->last ? &p->last->next : &p->first) = mutation;
    p->last = mutation;
    p->is_erased = false;
}

tl_code tl_pending_violated(const tl_pending *p, tl_error *err)
{
    return tl_fail(err, p->violation, "Error %s %s: %s", p->version ? "writing" : "reading",
                   tl_kv_show(p->root->store, tl_pending_key(p)).text,
                   p->violation == TL_ALREADY_EXISTS
                       ? "Another writer has created it meanwhile"
                       : "Generation mismatch: it has changed since the transaction read it");
}

static void free_pending(void *arg)
{
    tl_pending *p = arg;
    tl_pending_replace(p, NULL);
    tl_object_release(p->merged);
    free(p);
}

static void free_spans(tl_key_span **list)
{
    for (tl_key_span *next; *list; *list = next) {
        next = (*list)->next;
        tl_table_clear(&(*list)->listed, NULL);
        tl_arena_free(&(*list)->arena);
        free(*list);
    }
}

void tl_transaction_clear(tl_transaction *t)
{
    free_spans(&t->erased);
    free_spans(&t->listings);
    tl_table_clear(&t->erased_by_folder, NULL);
    tl_key_index_clear(&t->key_index);
    tl_table_clear(&t->keys, free_pending);
    tl_table_clear(&t->roots, free_root);
    tl_spool_close(t->spool);
    t->spool = NULL;
}
