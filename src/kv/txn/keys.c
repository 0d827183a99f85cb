/* Reads and changes single keys in a transaction. */
#include "kv/txn/parts.h"

static const char untracked_key, overlaid_key;

void tl_untracked_enter(tl_scope *scope)
{
    tl_scope_enter(scope, &untracked_key, scope);
}

bool tl_transaction_tracks(const tl_transaction *t)
{
    return (t->flags & TL_REPEATABLE_READ) && !tl_scope_get(&untracked_key);
}

static tl_code open_stored(const tl_kvstore *store, const char *key, tl_access access,
                           tl_object **out, tl_error *err)
{
    tl_scope outside;
    tl_txn_op_enter(&outside, NULL);
    const tl_code rc = tl_kv_open(store, key, access, out, err);
    tl_scope_leave(&outside);
    return rc;
}

/* A transaction that can no longer be committed ends at once. */
static tl_code open_base(tl_transaction *t, tl_pending *p, const tl_kvstore *store, const char *key,
                         tl_access access, tl_object **out, tl_error *err)
{
    if (p->is_replaced) {
        *out = tl_object_retain(p->value);
        return TL_OK;
    }
    TL_TRY(open_stored(store, key, access, out, err));
    if (!p->required.length && tl_transaction_tracks(t)) p->required = *tl_generation_in(*out);
    if (!p->required.length || tl_generation_equal(&p->required, tl_generation_in(*out)))
        return TL_OK;
    tl_error conflict;
    tl_object_release(*out);
    *out = NULL;
    tl_transaction_fail(t, tl_pending_violated(p, &conflict), &conflict);
    return tl_fail(err, p->violation, "Generation mismatch: it has changed during the transaction");
}

static tl_code apply_to_spool(tl_transaction *t, tl_mutation *mutation, tl_object **value,
                              tl_error *err)
{
    tl_spool_writer *writer = tl_spool_writer_create(t->spool, sizeof *writer);
    if (!writer) return tl_no_memory(err);
    bool erase = false;
    tl_code rc = mutation->ops->apply(mutation, *value, &writer->base, &erase, err);
    tl_object_release(*value);
    *value = NULL;
    if (!rc && !erase) rc = tl_spool_seal(writer, value, err);
    writer->base.ops->destroy(&writer->base);
    return rc;
}

/* What the mutations before `end` make of `old`. */
static tl_code apply_mutations_before(tl_transaction *t, const tl_pending *p,
                                      const tl_mutation *end, tl_object *old, tl_object **out,
                                      tl_error *err)
{
    tl_scope outside;
    tl_code rc = TL_OK;
    *out = tl_object_retain(old);
    tl_txn_op_enter(&outside, NULL);
    for (tl_mutation *a = p->first; a != end && !rc; a = a->next)
        rc = apply_to_spool(t, a, out, err);
    tl_scope_leave(&outside);
    return rc;
}

tl_code tl_pending_apply(tl_transaction *t, tl_pending *p, tl_object *old, tl_writer *out,
                         bool *erase, tl_error *err)
{
    tl_object *before;
    tl_code rc = apply_mutations_before(t, p, p->last, old, &before, err);
    if (!rc) rc = p->last->ops->apply(p->last, before, out, erase, err);
    tl_object_release(before);
    return rc;
}

tl_code tl_pending_read(tl_transaction *t, tl_pending *p, const tl_kvstore *store, const char *key,
                        tl_access access, tl_key_view *out, tl_error *err)
{
    *out = (tl_key_view){0};
    TL_TRY(open_base(t, p, store, key, p->first ? TL_ACCESS_WHOLE : access, &out->base, err));
    const tl_generation *generation = tl_generation_in(out->base);
    if (p->first && !tl_generation_equal(&p->merged_from, generation)) {
        tl_object_release(p->merged);
        p->merged_from.length = 0;
        TL_TRY(apply_mutations_before(t, p, NULL, out->base, &p->merged, err));
        p->merged_from = *generation;
    }
    out->merged = tl_object_retain(p->first ? p->merged : out->base);
    return TL_OK;
}

void tl_key_view_release(tl_key_view *view)
{
    tl_object_release(view->base);
    tl_object_release(view->merged);
}

static tl_code find_for_reading(tl_txn_op *op, const tl_kvstore *store, const char *key,
                                bool create, tl_pending **out, tl_error *err)
{
    tl_root *root;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_transaction_check(op->transaction, err));
    TL_TRY(tl_root_of(op->transaction, store, &root, err));
    return tl_pending_find(op->transaction, root, key, create, out, err);
}

tl_code tl_txn_op_open(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_access access,
                       tl_object **out, tl_error *err)
{
    tl_transaction *t = op->transaction;
    tl_pending *p;
    TL_TRY(find_for_reading(op, store, key, tl_transaction_tracks(t), &p, err));
    if (!p) return open_stored(store, key, access, out, err);
    if (tl_scope_get(&overlaid_key) == p) return open_base(t, p, store, key, access, out, err);
    TL_TRY(tl_latch_take(&p->latch, err));
    tl_key_view view;
    const tl_code rc = tl_pending_read(t, p, store, key, access, &view, err);
    tl_latch_give(&p->latch);
    *out = tl_object_retain(view.merged);
    tl_key_view_release(&view);
    return rc;
}

tl_code tl_txn_op_overlay(tl_txn_op *op, const tl_kvstore *store, const char *key,
                          const tl_overlay *overlay, tl_error *err)
{
    tl_pending *p;
    TL_TRY(find_for_reading(op, store, key, false, &p, err));
    if (!p) return overlay->read(overlay->arg, NULL, err);
    TL_TRY(tl_latch_take(&p->latch, err));
    const bool accepted = p->first && !p->first->next && overlay->accepts(overlay->arg, p->first);
    tl_scope scope;
    tl_scope_enter(&scope, &overlaid_key, p);
    const tl_code rc = accepted ? overlay->read(overlay->arg, p->first, err) : TL_OK;
    tl_scope_leave(&scope);
    tl_latch_give(&p->latch);
    return accepted ? rc : overlay->read(overlay->arg, NULL, err);
}

tl_code tl_txn_op_state(tl_txn_op *op, const tl_kvstore *store, const char *key, tl_key_state *out,
                        tl_error *err)
{
    tl_pending *p;
    *out = (tl_key_state){0};
    TL_TRY(find_for_reading(op, store, key, false, &p, err));
    if (!p) return TL_OK;
    TL_TRY(tl_latch_take(&p->latch, err));
    *out = (tl_key_state){.version = p->version,
                          .is_replaced = p->is_replaced,
                          .must_not_change = p->required.length};
    tl_latch_give(&p->latch);
    return TL_OK;
}

tl_code tl_kv_require_unchanged(const tl_kvstore *store, const char *key, tl_code code,
                                tl_error *err)
{
    tl_txn_op *op = tl_txn_op_over(store);
    tl_root *root;
    tl_pending *p;
    if (!op) return TL_OK;
    TL_TRY(tl_pending_take(op, store, key, &root, &p, err));
    if (!p->is_replaced && p->first && p->first->ops->is_metadata) {
        if (!p->required.length) p->required = *tl_mutation_base_generation(p->first);
        if (p->violation == TL_ABORTED) p->violation = code;
    }
    tl_latch_give(&p->latch);
    return TL_OK;
}

tl_code tl_txn_op_update_mutation(tl_txn_op *op, const tl_kvstore *store, const char *key,
                                  bool afresh, tl_mutation_updater update, void *arg, tl_error *err)
{
    tl_root *root;
    tl_pending *p;
    tl_mutation *added = NULL;
    TL_TRY(tl_pending_take(op, store, key, &root, &p, err));
    tl_code rc = tl_pending_touch(op, p, root, err);
    if (!rc && afresh) tl_pending_replace(p, NULL);
    if (!rc) rc = update(arg, p->last, &added, err);
    if (added) tl_pending_add(p, added);
    tl_latch_give(&p->latch);
    return rc;
}

/* A condition that holds now must go on holding until the commit. */
tl_code tl_txn_op_replace_if(tl_txn_op *op, const tl_kvstore *store, const char *key,
                             tl_object *value, const tl_generation *if_equal, tl_generation *result,
                             tl_error *err)
{
    tl_root *root;
    tl_pending *p;
    tl_key_view view = {0};
    result->length = 0;
    TL_TRY(tl_pending_take(op, store, key, &root, &p, err));
    tl_code rc =
        if_equal ? tl_pending_read(op->transaction, p, store, key, TL_ACCESS_NOTHING, &view, err)
                 : TL_OK;
    const bool holds = !if_equal || tl_generation_equal(if_equal, tl_generation_in(view.merged));
    if (!rc && holds) rc = tl_pending_touch(op, p, root, err);
    if (!rc && holds) {
        if (if_equal && !p->is_replaced) p->required = *tl_generation_in(view.base);
        tl_pending_replace(p, tl_object_retain(value));
        *result = *tl_generation_in(value);
    }
    tl_latch_give(&p->latch);
    tl_key_view_release(&view);
    return rc;
}

tl_code tl_txn_op_put_object(tl_txn_op *op, const tl_kvstore *store, const char *key,
                             tl_object *object, tl_error *err)
{
    return tl_txn_op_replace_if(op, store, key, object, NULL, &(tl_generation){0}, err);
}

typedef struct writer {
    tl_spool_writer base;
    tl_txn_op *op;
    const tl_kvstore *store;
    char key[];
} writer;

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    writer *self = (writer *)base;
    tl_object *value = NULL;
    result->length = 0;
    TL_TRY(tl_work_check(err));
    if (!erase) TL_TRY(tl_spool_seal(&self->base, &value, err));
    const tl_code rc =
        tl_txn_op_replace_if(self->op, self->store, self->key, value, if_equal, result, err);
    tl_object_release(value);
    return rc;
}

tl_code tl_txn_op_begin_write(tl_txn_op *op, const tl_kvstore *store, const char *key,
                              tl_writer **out, tl_error *err)
{
    tl_root *root;
    TL_TRY(tl_transaction_check(op->transaction, err));
    TL_TRY(tl_root_of(op->transaction, store, &root, err));
    op->has_written = true;
    const size_t size = strlen(key) + 1;
    writer *self = tl_spool_writer_create(op->transaction->spool, sizeof *self + size);
    if (!self) return tl_no_memory(err);
    self->base.ops.commit = commit;
    self->op = op;
    self->store = root->store;
    memcpy(self->key, key, size);
    *out = &self->base.base;
    return TL_OK;
}
