/* Lists and deletes ranges of keys in a transaction. */
#include <stdlib.h>

#include "kv/txn/parts.h"

static tl_code list_stored(const tl_kvstore *store, const char *prefix, const tl_lister *lister,
                           tl_error *err)
{
    tl_scope outside;
    tl_txn_op_enter(&outside, NULL);
    const tl_code rc = tl_kv_list(store, prefix, lister, err);
    tl_scope_leave(&outside);
    return rc;
}

/* In these tables of keys, the cost of an entry is the size of its value, or -1. One that the
 * transaction has changed has its tl_pending as its value instead. */
static bool insert_key(tl_table *table, const char *key, size_t length, int64_t size)
{
    tl_entry *entry = tl_table_insert(table, key, length);
    if (entry) entry->cost = size;
    return entry;
}

static tl_code collect(void *table, const char *key, tl_error *err)
{
    return insert_key(table, key, strlen(key), -1) ? TL_OK : tl_no_memory(err);
}

/* Takes over `listed` if it succeeds. */
static tl_code add_span(tl_transaction *t, tl_key_span **list, const tl_key_span *like,
                        tl_error *err)
{
    tl_key_span *span = malloc(sizeof *span);
    if (!span) return tl_no_memory(err);
    *span = *like;
    span->first = tl_arena_copy(&span->arena, like->first);
    span->end = tl_arena_copy(&span->arena, like->end);
    tl_lock(t);
    const bool is_added =
        !span->arena.failed && (list != &t->erased || tl_file_erased_range(t, span));
    if (is_added) {
        span->next = *list;
        *list = span;
    }
    tl_unlock(t);
    if (is_added) return TL_OK;
    tl_arena_free(&span->arena);
    free(span);
    return tl_no_memory(err);
}

static bool is_written(const void *pending)
{
    const tl_pending *p = pending;
    return p->version && !p->is_erased;
}

/* The keys under the prefix that the transaction has written; with `any`, all that it knows. */
static tl_code collect_changed(tl_transaction *t, const tl_root *root, const char *prefix,
                               bool shallow, bool any, tl_table *out, tl_error *err)
{
    tl_builder name = {0};
    tl_builder_printf(&name, "%s%s", root->prefix, prefix);
    const tl_key_query query = {.prefix = name.data,
                                .skipped = root->prefix_length,
                                .shallow = shallow,
                                .accepts = any ? NULL : is_written};
    tl_lock(t);
    const bool complete = !name.failed && tl_key_index_search(&t->key_index, &t->keys, query, out);
    tl_unlock(t);
    free(name.data);
    return complete ? TL_OK : tl_no_memory(err);
}

typedef struct listing {
    tl_transaction *transaction;
    tl_root *root;
    tl_table *shown, *stored;
    const tl_lister *lister;
    int64_t size; /* Of the stored key that is reported next, or -1. */
} listing;

static tl_code collect_stored(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    const int64_t size = l->size;
    l->size = -1;
    return insert_key(l->stored, key, strlen(key), size) ? TL_OK : tl_no_memory(err);
}

static tl_code stop_at_first(void *found, const char *key, tl_error *err)
{
    *(bool *)found = true;
    return TL_ABORTED;
}

static tl_code show_unless_erased(const listing *l, const tl_entry *stored, tl_error *err)
{
    tl_pending *p;
    TL_TRY(tl_pending_find(l->transaction, l->root, stored->key, false, &p, err));
    if (p && p->is_erased) return TL_OK;
    return insert_key(l->shown, stored->key, stored->length, p ? -1 : stored->cost)
               ? TL_OK
               : tl_no_memory(err);
}

/* A stored folder shows unless the transaction has deleted all that it holds. */
static tl_code show_folder(tl_txn_op *op, const listing *l, const char *folder, tl_error *err)
{
    tl_table known = {0};
    tl_code rc = collect_changed(l->transaction, l->root, folder, true, true, &known, err);
    bool found = !known.count;
    tl_table_clear(&known, NULL);
    if (!rc && !found)
        rc = tl_txn_op_list(op, l->root->store, folder,
                            &(tl_lister){.found = stop_at_first, .arg = &found}, err);
    return found ? collect(l->shown, folder, err) : rc;
}

static tl_code gather(tl_txn_op *op, listing *l, const char *prefix, tl_error *err)
{
    const bool shallow = l->lister->shallow;
    const tl_lister collector = {.found = collect_stored,
                                 .arg = l,
                                 .shallow = shallow,
                                 .size = l->lister->size ? &l->size : NULL};
    TL_TRY(list_stored(l->root->store, prefix, &collector, err));
    for (const tl_entry *entry = l->stored->oldest; entry; entry = entry->newer)
        TL_TRY(shallow && tl_ends_with(entry->key, "/") ? show_folder(op, l, entry->key, err)
                                                        : show_unless_erased(l, entry, err));
    return collect_changed(l->transaction, l->root, prefix, shallow, false, l->shown, err);
}

tl_code tl_txn_op_list(tl_txn_op *op, const tl_kvstore *store, const char *prefix,
                       const tl_lister *lister, tl_error *err)
{
    tl_transaction *t = op->transaction;
    tl_table shown = {0};
    tl_key_span span = {.first = prefix, .end = "", .shallow = lister->shallow};
    TL_TRY(tl_transaction_check(t, err));
    TL_TRY(tl_root_of(t, store, &span.root, err));
    listing l = {.transaction = t,
                 .root = span.root,
                 .shown = &shown,
                 .stored = &span.listed,
                 .lister = lister,
                 .size = -1};
    tl_code rc = gather(op, &l, prefix, err);
    const bool tracked = !rc && tl_transaction_tracks(t);
    if (tracked) rc = add_span(t, &t->listings, &span, err);
    if (rc || !tracked) tl_table_clear(&span.listed, NULL);
    for (const tl_entry *entry = shown.oldest; entry && !rc; entry = entry->newer)
        rc = tl_lister_report(lister, entry->key, entry->value ? -1 : entry->cost, err);
    tl_table_clear(&shown, NULL);
    return rc;
}

/* Deletes the keys of the span that are stored, and with `known` also those that are not yet. */
static tl_code erase_listed(tl_txn_op *op, const tl_key_span *span, bool known, tl_error *err)
{
    tl_transaction *t = op->transaction;
    const tl_kvstore *store = span->root->store;
    tl_arena arena = {0};
    tl_table keys = {0};
    const char *prefix =
        tl_arena_text(&arena, span->first, tl_range_prefix(span->first, span->end));
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc) rc = list_stored(store, prefix, &(tl_lister){.found = collect, .arg = &keys}, err);
    if (!rc && known) rc = collect_changed(t, span->root, prefix, false, true, &keys, err);
    for (const tl_entry *entry = keys.oldest; entry && !rc; entry = entry->newer) {
        tl_pending *p = NULL;
        if (!tl_key_in_range(entry->key, span->first, span->end)) continue;
        if (!known) rc = tl_pending_find(t, span->root, entry->key, false, &p, err);
        if (!rc && (known || (p && p->is_erased)))
            rc = tl_txn_op_put_object(op, store, entry->key, NULL, err);
    }
    tl_table_clear(&keys, NULL);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_txn_op_erase_range(tl_txn_op *op, const tl_kvstore *store, const char *first,
                              const char *end, tl_error *err)
{
    tl_key_span span = {.first = first, .end = end};
    TL_TRY(tl_root_of(op->transaction, store, &span.root, err));
    TL_TRY(erase_listed(op, &span, true, err));
    return add_span(op->transaction, &op->transaction->erased, &span, err);
}

static tl_code check_listing(const tl_key_span *span, tl_error *err)
{
    tl_table now = {0};
    const tl_kvstore *store = span->root->store;
    tl_code rc =
        tl_kv_list(store, span->first,
                   &(tl_lister){.found = collect, .arg = &now, .shallow = span->shallow}, err);
    bool same = now.count == span->listed.count;
    for (const tl_entry *entry = now.oldest; entry && same; entry = entry->newer)
        same = tl_table_find(&span->listed, entry->key, entry->length);
    tl_table_clear(&now, NULL);
    if (rc || same) return rc;
    return tl_fail(err, TL_ABORTED,
                   "Generation mismatch: the keys under %s have changed since they were listed",
                   tl_kv_show(store, span->first).text);
}

tl_code tl_transaction_settle_ranges(tl_transaction *t, tl_error *err)
{
    for (const tl_key_span *span = t->listings; span; span = span->next)
        TL_TRY(check_listing(span, err));
    for (const tl_key_span *span = t->erased; span; span = span->next)
        TL_TRY(erase_listed(&(tl_txn_op){.transaction = t}, span, false, err));
    return TL_OK;
}
