/* Lets concurrent writers of an OCDBT database share commits.
 *
 * One thread at a time commits all the requests that have gathered, in one version. Each request
 * sees those before it, and stands or falls by its own conditions.
 */
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

typedef struct tl_ocdbt_request {
    struct tl_ocdbt_request *next; /* Under the lock, as are the next two. */
    bool is_taken, is_answered;
    tl_ocdbt_edit *edits;
    const tl_commit *commit; /* May be NULL. */
    bool done;
    tl_code code;
    tl_error *err;
} request;

tl_ocdbt_edit *tl_ocdbt_edit_create(tl_ocdbt_action action, const tl_ocdbt_entry *entry,
                                    const tl_generation *condition)
{
    const char *path = entry->location.path, *content = path ? path : entry->data;
    const size_t key_size = (size_t)entry->key.size + 1,
                 size = path ? strlen(path) + 1 : (size_t)entry->location.size;
    tl_ocdbt_edit *edit = malloc(sizeof *edit + key_size + size);
    if (!edit) return NULL;
    *edit = (tl_ocdbt_edit){
        .next = NULL, .action = action, .is_conditional = condition, .entry = *entry};
    if (condition) edit->condition = *condition;
    edit->entry.key.data = memcpy(edit->text, entry->key.data, key_size);
    if (size) memcpy(edit->text + key_size, content, size);
    *(path ? &edit->entry.location.path : &edit->entry.data) = edit->text + key_size;
    return edit;
}

void tl_ocdbt_edits_free(tl_ocdbt_edit *edits)
{
    for (tl_ocdbt_edit *next; edits; edits = next) {
        next = edits->next;
        tl_ocdbt_file_release(edits->file);
        free(edits);
    }
}

/* `accepted` has the last edit of each key that earlier requests change. */
static tl_code check_condition(tl_ocdbt_proposal *proposal, const tl_table *accepted,
                               tl_ocdbt_edit *edit, tl_error *err)
{
    const tl_bytes key = edit->entry.key;
    const tl_entry *found = tl_table_find(accepted, key.data, (size_t)key.size);
    const tl_ocdbt_edit *earlier = found ? found->value : NULL;
    const tl_ocdbt_entry *current = NULL;
    tl_ocdbt_node *leaf = NULL;
    tl_code rc = TL_OK;
    if (!earlier || earlier->action == TL_OCDBT_REWRITE)
        rc = tl_ocdbt_find(proposal->db, tl_ocdbt_newest(&proposal->history), key, &leaf, &current,
                           err);
    else if (earlier->action == TL_OCDBT_PUT)
        current = &earlier->entry;
    const tl_generation generation = tl_ocdbt_generation(current);
    edit->conflicted = !tl_generation_equal(&generation, &edit->condition);
    tl_ocdbt_node_release(leaf);
    return rc;
}

static tl_code consider(tl_ocdbt_proposal *proposal, tl_table *accepted, request *r, tl_error *err)
{
    r->done = !r->commit || !r->commit->guard || r->commit->guard(r->commit->guard_arg);
    for (tl_ocdbt_edit *edit = r->edits; edit; edit = edit->next) {
        if (edit->is_conditional) TL_TRY(check_condition(proposal, accepted, edit, err));
        r->done &= !edit->conflicted;
    }
    for (tl_ocdbt_edit *edit = r->edits; edit && r->done; edit = edit->next) {
        if (edit->action == TL_OCDBT_REQUIRE) continue;
        tl_entry *entry =
            tl_table_insert(accepted, edit->entry.key.data, (size_t)edit->entry.key.size);
        if (!entry) return tl_no_memory(err);
        if (!entry->value || edit->action != TL_OCDBT_REWRITE) entry->value = edit;
    }
    return TL_OK;
}

static int by_key(const void *a, const void *b)
{
    return tl_ocdbt_compare((*(tl_ocdbt_edit *const *)a)->entry.key,
                            (*(tl_ocdbt_edit *const *)b)->entry.key);
}

static tl_code apply(tl_ocdbt_proposal *proposal, const tl_table *accepted, tl_error *err)
{
    tl_ocdbt_edit **edits = tl_arena_array(&proposal->arena, accepted->count, sizeof(void *));
    size_t count = 0;
    if (!edits) return tl_no_memory(err);
    for (const tl_entry *entry = accepted->oldest; entry; entry = entry->newer) {
        tl_ocdbt_edit *edit = edits[count++] = entry->value;
        if (edit->file) TL_TRY(tl_ocdbt_proposal_use(proposal, edit->file, err));
    }
    qsort(edits, count, sizeof(void *), by_key);
    return tl_ocdbt_update(proposal, edits, count, err);
}

static tl_code propose_requests(void *requests, tl_ocdbt_proposal *proposal, tl_error *err)
{
    tl_table accepted = {0};
    tl_code rc = TL_OK;
    for (request *r = requests; r && !rc; r = r->next) rc = consider(proposal, &accepted, r, err);
    if (!rc) rc = apply(proposal, &accepted, err);
    tl_table_clear(&accepted, NULL);
    return rc;
}

typedef struct group {
    request *first;
    bool is_unreadable;
} group;

static tl_code propose_group(void *arg, tl_ocdbt_proposal *proposal, tl_error *err)
{
    group *g = arg;
    const tl_code rc = propose_requests(g->first, proposal, err);
    g->is_unreadable = rc == TL_DATA_LOSS;
    return rc;
}

/* A damaged node is the concern only of the requests that need it. */
static void commit_group(tl_ocdbt *db, request *first)
{
    group g = {.first = first, .is_unreadable = false};
    tl_error failure;
    const tl_code rc = tl_ocdbt_publish(db, propose_group, &g, &failure);
    for (request *r = first, *next; r; r = next) {
        next = r->next;
        if (rc && g.is_unreadable && first->next) {
            r->next = NULL;
            r->code = tl_ocdbt_publish(db, propose_requests, r, r->err);
            r->next = next;
        } else {
            r->code = rc;
            if (rc && r->err) *r->err = failure;
        }
    }
}

/* Called with the lock. Only a thread that commits for itself alone can be cancelled. */
static void lead(tl_ocdbt *db)
{
    tl_ocdbt_shared *shared = db->shared;
    request *first = NULL;
    for (request *r; (r = shared->requests); first = r) {
        shared->requests = r->next;
        r->next = first;
        r->is_taken = true;
    }
    shared->is_committing = true;
    tl_unlock(shared);
    tl_detached detached;
    const bool for_others = first && first->next;
    if (for_others) tl_work_detach(&detached);
    commit_group(db, first);
    if (for_others) tl_work_reattach(&detached);
    tl_ocdbt_lock(shared);
    for (request *r = first; r; r = r->next) r->is_answered = true;
    shared->is_committing = false;
}

static void withdraw(tl_ocdbt_shared *shared, request *r)
{
    request **link = &shared->requests;
    while (*link != r) link = &(*link)->next;
    *link = r->next;
    r->is_answered = true;
}

tl_code tl_ocdbt_submit(tl_ocdbt *db, tl_ocdbt_edit *edits, bool *done, tl_error *err)
{
    return tl_ocdbt_submit_guarded(db, edits, NULL, done, err);
}

tl_code tl_ocdbt_submit_guarded(tl_ocdbt *db, tl_ocdbt_edit *edits, const tl_commit *commit,
                                bool *done, tl_error *err)
{
    tl_ocdbt_shared *shared = db->shared;
    request own = {.edits = edits, .commit = commit, .err = err};
    bool has_led = false;
    tl_versioned_unpin(&db->versioned);
    tl_ocdbt_lock(shared);
    own.next = shared->requests;
    shared->requests = &own;
    while (!own.is_answered) {
        if (!own.is_taken && (own.code = tl_work_check(err))) {
            withdraw(shared, &own);
        } else if (shared->is_committing) {
            tl_ocdbt_await(shared);
        } else {
            lead(db);
            has_led = true;
        }
    }
    tl_unlock(shared);
    if (has_led) tl_ocdbt_announce(shared);
    *done = !own.code && own.done;
    return own.code;
}
