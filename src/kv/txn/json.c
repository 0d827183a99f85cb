/* Changes to JSON documents, which merge with those of other writers member by member. */
#include <stdlib.h>

#include "kv/txn/parts.h"

typedef struct rewrite {
    tl_mutation base;
    tl_arena arena;
    tl_generation generation;
    const tl_json *before, *after; /* `before` is NULL if there was no value. */
} rewrite;

const tl_generation *tl_mutation_base_generation(const tl_mutation *mutation)
{
    return &((const rewrite *)mutation)->generation;
}

static tl_code merge(tl_arena *arena, const tl_json *before, const tl_json *ours,
                     const tl_json *theirs, const char *name, const tl_json **out, tl_error *err)
{
    *out = tl_json_equal(before, theirs) ? ours : theirs;
    if (tl_json_equal(before, theirs) || tl_json_equal(before, ours) || tl_json_equal(ours, theirs))
        return TL_OK;
    if (!tl_json_is(ours, TL_JSON_OBJECT) || !tl_json_is(theirs, TL_JSON_OBJECT) ||
        (before && before->kind != TL_JSON_OBJECT))
        return tl_fail(err, TL_ABORTED,
                       "Generation mismatch: another writer has changed %s%s%s meanwhile",
                       name ? "\"" : "", name ? name : "it", name ? "\"" : "");
    tl_json *merged = tl_json_object(arena);
    tl_json_index in_before = {.of = before}, in_ours = {.of = ours}, in_theirs = {.of = theirs};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < theirs->length + ours->length && !rc; i++) {
        const bool is_ours = i >= theirs->length;
        const tl_json *key = is_ours ? ours->items[i - theirs->length].key : theirs->items[i].key;
        const tl_json *value, *their_value = tl_json_lookup(&in_theirs, key);
        if (is_ours && their_value) continue;
        rc = merge(arena, tl_json_lookup(&in_before, key), tl_json_lookup(&in_ours, key),
                   their_value, key->text, &value, err);
        tl_json_append(arena, merged, key, value);
    }
    tl_json_index_clear(&in_before);
    tl_json_index_clear(&in_ours);
    tl_json_index_clear(&in_theirs);
    *out = merged;
    return rc;
}

static tl_code apply(tl_mutation *base, tl_object *old, tl_writer *out, bool *erase, tl_error *err)
{
    const rewrite *self = (rewrite *)base;
    const tl_json *value = self->after, *theirs = NULL;
    tl_arena arena = {0};
    tl_code rc = TL_OK;
    char *text;
    if (!tl_generation_equal(tl_generation_in(old), &self->generation)) {
        if (old) rc = tl_object_parse_json(&arena, old, &theirs, err);
        if (!rc) rc = merge(&arena, self->before, self->after, theirs, NULL, &value, err);
    }
    *erase = !value;
    if (*erase) return tl_arena_finish(&arena, rc, err);
    TL_TRY(tl_json_deliver(&arena, rc, value, &text, err));
    rc = out->ops->append(out, text, (int64_t)strlen(text), err);
    free(text);
    return rc;
}

static void destroy(tl_mutation *base)
{
    tl_arena_free(&((rewrite *)base)->arena);
    free(base);
}

static const tl_mutation_ops ops = {.apply = apply, .destroy = destroy, .is_metadata = true};

/* The new document holds all earlier changes, so it takes their place. */
static tl_code rewrite_over(tl_txn_op *op, tl_pending *p, tl_root *root, tl_object *base,
                            const tl_json *value, tl_error *err)
{
    rewrite *self = calloc(1, sizeof *self);
    if (!self) return tl_no_memory(err);
    self->base.ops = &ops;
    self->generation = *tl_generation_in(base);
    self->after = tl_json_copy(&self->arena, value, false);
    tl_code rc = base ? tl_object_parse_json(&self->arena, base, &self->before, err) : TL_OK;
    /* The transaction has replaced what is not JSON, as far as it knows. */
    rc = tl_arena_check(&self->arena, rc == TL_DATA_LOSS ? TL_OK : rc, err);
    if (!rc) rc = tl_pending_touch(op, p, root, err);
    if (rc) {
        destroy(&self->base);
        return rc;
    }
    tl_pending_drop_mutations(p);
    tl_pending_add(p, &self->base);
    return TL_OK;
}

tl_code tl_txn_op_put_json(tl_txn_op *op, const tl_kvstore *store, const char *key,
                           const tl_json *value, const tl_generation *if_equal,
                           tl_generation *result, tl_error *err)
{
    tl_root *root;
    tl_pending *p;
    tl_key_view view;
    result->length = 0;
    TL_TRY(tl_pending_take(op, store, key, &root, &p, err));
    tl_code rc = tl_pending_read(op->transaction, p, store, key, TL_ACCESS_WHOLE, &view, err);
    if (!rc && tl_generation_equal(if_equal, tl_generation_in(view.merged))) {
        rc = rewrite_over(op, p, root, view.base, value, err);
        if (!rc) *result = tl_pending_generation();
    }
    tl_latch_give(&p->latch);
    tl_key_view_release(&view);
    return rc;
}
