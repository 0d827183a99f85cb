/* The ancestry, branches and tags of a repository, and going back to an old snapshot. */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

static tl_code resolve(tl_icechunk *db, tl_arena *arena, const tl_icechunk_repo **repo,
                       tl_icechunk_id *out, tl_error *err)
{
    bool found;
    TL_TRY(tl_icechunk_repo_load(db, arena, repo, err));
    TL_TRY(tl_icechunk_find_own(db, *repo, out, &found, err));
    if (found) return TL_OK;
    return tl_fail(err, TL_NOT_FOUND, "There is no Icechunk repository in %s",
                   tl_kv_show(db->base, "").text);
}

tl_code tl_icechunk_resolve(tl_kv *kv, tl_icechunk_id *out, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(
        &arena, resolve((tl_icechunk *)kv, &arena, &(const tl_icechunk_repo *){0}, out, err), err);
}

/* ---- Ancestry ---- */

typedef struct walk {
    tl_icechunk *db;
    tl_icechunk_version_visitor visit;
    void *arg;
    bool stop;
    tl_table seen;
} walk;

static tl_code visit_once(walk *w, const tl_icechunk_version *version, tl_error *err)
{
    const size_t known = w->seen.count;
    if (!tl_table_insert(&w->seen, &version->id, sizeof version->id)) return tl_no_memory(err);
    if (w->seen.count == known)
        return tl_icechunk_damaged(err, "In the Icechunk repository in %s, %s is its own ancestor",
                                   tl_kv_show(w->db->base, "").text,
                                   tl_icechunk_id_show(&version->id).text);
    TL_TRY(tl_work_check(err));
    return w->visit(w->arg, version, &w->stop, err);
}

/* In version 1 of the format each snapshot names its parent. */
static tl_code walk_files(walk *w, tl_icechunk_id id, tl_error *err)
{
    for (bool has_parent = true; has_parent && !w->stop;) {
        tl_icechunk_snapshot *snapshot;
        TL_TRY(tl_icechunk_snapshot_load(w->db, &id, &snapshot, err));
        const tl_code rc = visit_once(w, &snapshot->version, err);
        has_parent = snapshot->parent;
        if (has_parent) id = *snapshot->parent;
        tl_icechunk_snapshot_release(snapshot);
        TL_TRY(rc);
    }
    return TL_OK;
}

static tl_code walk_from_own(walk *w, tl_arena *arena, tl_error *err)
{
    const tl_icechunk_repo *repo;
    tl_icechunk_id id;
    TL_TRY(resolve(w->db, arena, &repo, &id, err));
    if (!repo) return walk_files(w, id, err);
    for (const tl_icechunk_commit_info *commit = tl_icechunk_repo_commit(repo, &id);
         commit && !w->stop; commit = commit->parent < 0 ? NULL : &repo->commits[commit->parent])
        TL_TRY(visit_once(w, &commit->version, err));
    return TL_OK;
}

tl_code tl_icechunk_walk_ancestry(tl_kv *kv, tl_icechunk_version_visitor visit, void *arg,
                                  tl_error *err)
{
    walk w = {.db = (tl_icechunk *)kv, .visit = visit, .arg = arg};
    tl_arena arena = {0};
    const tl_code rc = tl_arena_finish(&arena, walk_from_own(&w, &arena, err), err);
    tl_table_clear(&w.seen, NULL);
    return rc;
}

/* ---- Branches and tags ---- */

typedef struct old_labels {
    tl_arena *arena;
    const char *prefix;
    tl_json *names;
} old_labels;

static tl_code note_folder(void *arg, const char *key, tl_error *err)
{
    const old_labels *l = arg;
    const char *name = key + strlen(l->prefix);
    if (tl_ends_with(key, "/"))
        tl_json_push(l->arena, l->names,
                     tl_json_scalar(l->arena, TL_JSON_STRING, name, strlen(name) - 1));
    return TL_OK;
}

static tl_code list_old_labels(tl_icechunk *db, tl_icechunk_label_kind kind, tl_arena *arena,
                               const tl_icechunk_label **out, size_t *count, tl_error *err)
{
    old_labels l = {.arena = arena,
                    .prefix = tl_arena_printf(arena, "refs/%s.", tl_icechunk_label_nouns[kind]),
                    .names = tl_json_array(arena)};
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_kv_list(db->base, l.prefix,
                      &(tl_lister){.found = note_folder, .arg = &l, .shallow = true}, err));
    tl_icechunk_label *labels = tl_arena_array(arena, tl_json_count(l.names) + 1, sizeof *labels);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    for (size_t i = 0; i < tl_json_count(l.names); i++) {
        tl_icechunk_label *label = &labels[*count];
        bool found;
        label->name = tl_json_at(l.names, i)->text;
        TL_TRY(tl_icechunk_find_label(db, NULL, kind, label->name, &label->snapshot, &found, err));
        *count += found;
    }
    qsort(labels, *count, sizeof *labels, tl_compare_names);
    *out = labels;
    return TL_OK;
}

tl_code tl_icechunk_list_labels(tl_kv *kv, tl_icechunk_label_kind kind, tl_arena *arena,
                                const tl_icechunk_label **out, size_t *count, tl_error *err)
{
    const tl_icechunk_repo *repo;
    *count = 0;
    TL_TRY(resolve((tl_icechunk *)kv, arena, &repo, &(tl_icechunk_id){{0}}, err));
    if (!repo) return list_old_labels((tl_icechunk *)kv, kind, arena, out, count, err);
    *out = repo->labels[kind];
    *count = repo->label_counts[kind];
    return TL_OK;
}

typedef struct relabelling {
    tl_icechunk_operation_kind operation;
    tl_icechunk_label_kind kind;
    tl_icechunk_flag flag;
    const char *name;
    const tl_icechunk_id *snapshot; /* NULL for a deletion. */
} relabelling;

static tl_code propose_label(void *arg, tl_icechunk_proposal *p, tl_error *err)
{
    const relabelling *r = arg;
    const bool creates =
        r->operation == TL_ICECHUNK_CREATE_TAG || r->operation == TL_ICECHUNK_CREATE_BRANCH;
    const tl_icechunk_label *label = tl_icechunk_repo_label(p->repo, r->kind, r->name);
    const tl_json_text shown = tl_json_show(tl_json_string(p->arena, r->name));
    if (creates && label)
        return tl_fail(err, TL_ALREADY_EXISTS, "The %s %s exists already",
                       tl_icechunk_label_nouns[r->kind], shown.text);
    if (creates && r->kind == TL_ICECHUNK_TAG && tl_icechunk_repo_had_tag(p->repo, r->name))
        return tl_fail(err, TL_ALREADY_EXISTS,
                       "The tag %s was deleted, and its name cannot be used again", shown.text);
    if (!creates && !label) return tl_icechunk_fail_no_label(p->db, r->kind, r->name, err);
    if (r->snapshot && !tl_icechunk_repo_commit(p->repo, r->snapshot))
        return tl_icechunk_fail_no_snapshot(p->db, r->snapshot, err);
    p->operation = (tl_icechunk_operation){.kind = r->operation, .label = r->name};
    if (r->snapshot) p->operation.target.id = *r->snapshot;
    p->flags = tl_bit((int)r->flag);
    return TL_OK;
}

static tl_code relabel(tl_kv *kv, relabelling r, tl_error *err)
{
    return tl_icechunk_update((tl_icechunk *)kv, propose_label, &r, &(bool){0}, err);
}

tl_code tl_icechunk_create_label(tl_kv *kv, tl_icechunk_label_kind kind, const char *name,
                                 const tl_icechunk_id *snapshot, tl_error *err)
{
    const bool is_tag = kind == TL_ICECHUNK_TAG;
    if (!*name) return tl_invalid(err, "A %s needs a name", tl_icechunk_label_nouns[kind]);
    TL_TRY(tl_icechunk_check_text(name, "the name of a branch or a tag", err));
    return relabel(
        kv,
        (relabelling){.operation = is_tag ? TL_ICECHUNK_CREATE_TAG : TL_ICECHUNK_CREATE_BRANCH,
                      .kind = kind,
                      .flag = is_tag ? TL_ICECHUNK_MAY_CREATE_TAG : TL_ICECHUNK_MAY_CREATE_BRANCH,
                      .name = name,
                      .snapshot = snapshot},
        err);
}

tl_code tl_icechunk_delete_label(tl_kv *kv, tl_icechunk_label_kind kind, const char *name,
                                 tl_error *err)
{
    const bool is_tag = kind == TL_ICECHUNK_TAG;
    if (!is_tag && tl_streq(name, TL_ICECHUNK_MAIN))
        return tl_invalid(err, "The branch \"" TL_ICECHUNK_MAIN "\" cannot be deleted");
    return relabel(
        kv,
        (relabelling){.operation = is_tag ? TL_ICECHUNK_DELETE_TAG : TL_ICECHUNK_DELETE_BRANCH,
                      .kind = kind,
                      .flag = is_tag ? TL_ICECHUNK_MAY_DELETE_TAG : TL_ICECHUNK_MAY_DELETE_BRANCH,
                      .name = name},
        err);
}

/* ---- Restoring ---- */

typedef struct restoring {
    const char *folder, *message;
    const tl_icechunk_id *snapshot;
    tl_icechunk_id expected, found, made;
} restoring;

static bool lies_in(const tl_icechunk_node *node, const char *folder)
{
    const size_t length = strlen(folder);
    return !length || (strncmp(node->path, folder, length - 1) == 0 &&
                       (!node->path[length - 1] || node->path[length - 1] == '/'));
}

/* A group on the way to the folder, which the branch has lost since. */
static bool is_lost_ancestor(const tl_icechunk_node *node, const char *folder,
                             const tl_icechunk_snapshot *tip)
{
    const size_t length = strlen(node->path);
    return (!length || (tl_starts_with(folder, node->path) && folder[length] == '/')) &&
           !tl_icechunk_find_node(tip->nodes, tip->node_count, node->path, length);
}

/* The nodes in the folder are the old snapshot's, and the rest the branch's. */
static tl_code gather_nodes(const restoring *r, tl_icechunk_proposal *p,
                            const tl_icechunk_snapshot *old, tl_icechunk_draft *draft,
                            tl_error *err)
{
    const tl_icechunk_snapshot *tip = draft->parent;
    const tl_icechunk_node **latest =
        tl_icechunk_index_nodes(p->arena, tip->nodes, tip->node_count);
    draft->nodes =
        tl_arena_array(p->arena, old->node_count + tip->node_count + 1, sizeof *old->nodes);
    if (!latest || !draft->nodes) return tl_no_memory(err);
    for (size_t i = 0; i < tip->node_count; i++)
        if (!lies_in(&tip->nodes[i], r->folder)) draft->nodes[draft->node_count++] = tip->nodes[i];
    for (size_t i = 0; i < old->node_count; i++) {
        if (!lies_in(&old->nodes[i], r->folder) &&
            !is_lost_ancestor(&old->nodes[i], r->folder, tip))
            continue;
        tl_icechunk_node *node = &draft->nodes[draft->node_count++];
        *node = old->nodes[i];
        const tl_icechunk_node *same = tl_icechunk_same_node(latest, tip->node_count, node);
        if (same && !lies_in(same, r->folder))
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "%s has been moved to %s since. Restore a group that holds both",
                           tl_json_show(tl_json_string(p->arena, node->path)).text,
                           tl_json_show(tl_json_string(p->arena, same->path)).text);
        TL_TRY(tl_icechunk_compare_splits(p->db, p->arena, same, node, err));
    }
    qsort(draft->nodes, draft->node_count, sizeof *draft->nodes, tl_icechunk_by_path);
    return TL_OK;
}

static tl_code propose_restore(void *arg, tl_icechunk_proposal *p, tl_error *err)
{
    restoring *r = arg;
    const tl_icechunk_snapshot *old;
    tl_icechunk_draft draft;
    if (p->is_new || !tl_icechunk_repo_commit(p->repo, r->snapshot))
        return tl_icechunk_fail_no_snapshot(p->db, r->snapshot, err);
    TL_TRY(tl_icechunk_draft_begin(p, &draft, err));
    r->made = r->found = draft.parent->version.id;
    if (tl_icechunk_by_id(&r->found, &r->expected)) return TL_OK;
    TL_TRY(tl_icechunk_snapshot_hold(p->db, p->arena, r->snapshot, &old, err));
    TL_TRY(gather_nodes(r, p, old, &draft, err));
    TL_TRY(tl_icechunk_draft_finish(p, &draft, r->message, err));
    if (p->operation.kind) r->made = p->operation.target.id;
    return TL_OK;
}

tl_code tl_icechunk_restore(const tl_kvstore *store, const tl_icechunk_id *snapshot,
                            const char *message, tl_icechunk_id *tip, tl_error *err)
{
    tl_icechunk *db = (tl_icechunk *)store->kv;
    restoring r = {
        .folder = store->path, .message = message, .snapshot = snapshot, .expected = *tip};
    TL_TRY(tl_icechunk_check_writable(db, err));
    TL_TRY(tl_icechunk_update(db, propose_restore, &r, &(bool){0}, err));
    if (tl_icechunk_by_id(&r.found, &r.expected))
        return tl_fail(err, TL_ABORTED, "The newest version is %s, not %s",
                       tl_icechunk_id_show(&r.found).text, tl_icechunk_id_show(tip).text);
    *tip = r.made;
    return TL_OK;
}
