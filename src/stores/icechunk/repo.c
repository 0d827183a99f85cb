/* Reads the file `repo`, and finds branches and tags there or where version 1 keeps them. */
#include <errno.h>
#include <stdlib.h>

#include "kv/adapter.h"
#include "platform/lock.h"
#include "stores/icechunk/parts.h"

const char *const tl_icechunk_label_nouns[2] = {"branch", "tag"};

static void read_commits(tl_arena *arena, tl_fb_table root, tl_icechunk_repo *repo)
{
    tl_fb *fb = &repo->fb;
    const tl_fb_vector tables = tl_fb_get_vector(fb, root, TL_REPO_SNAPSHOTS, 4);
    if (!tl_fb_expect(fb, tables.count && tables.count < fb->size / 16)) return;
    repo->commits = tl_arena_array(arena, tables.count, sizeof *repo->commits);
    for (uint32_t i = 0; repo->commits && i < tables.count && !fb->is_damaged; i++) {
        const tl_fb_table table = tl_fb_table_at(fb, tables, i);
        const tl_bytes message = tl_fb_get_bytes(fb, table, TL_INFO_MESSAGE);
        tl_icechunk_commit_info *commit = &repo->commits[repo->commit_count++];
        tl_fb_need_struct(fb, table, TL_INFO_ID, &commit->version.id, sizeof commit->version.id);
        commit->parent = (int32_t)tl_fb_get_number(fb, table, TL_INFO_PARENT, 4);
        commit->version.time = tl_fb_get_number(fb, table, TL_INFO_TIME, 8);
        commit->version.message = message.data;
        /* A message may hold zeros, so only its terminator is checked. */
        tl_fb_expect(fb, message.data && message.data + message.size < fb->data + fb->size &&
                             !message.data[message.size]);
        tl_fb_expect(fb, commit->parent >= -1 && commit->parent < (int64_t)tables.count &&
                             (!i || tl_icechunk_by_id(commit - 1, commit) < 0));
    }
}

static void read_labels(tl_arena *arena, tl_fb_table root, tl_icechunk_label_kind kind,
                        tl_icechunk_repo *repo)
{
    tl_fb *fb = &repo->fb;
    const tl_fb_vector tables =
        tl_fb_get_vector(fb, root, kind == TL_ICECHUNK_TAG ? TL_REPO_TAGS : TL_REPO_BRANCHES, 4);
    if (!tl_fb_expect(fb, tables.at && tables.count < fb->size / 16)) return;
    tl_icechunk_label *labels = tl_arena_array(arena, tables.count + 1ul, sizeof *labels);
    for (uint32_t i = 0; labels && i < tables.count; i++) {
        const tl_fb_table table = tl_fb_table_at(fb, tables, i);
        const char *name = tl_fb_get_text(fb, table, TL_LABEL_NAME);
        const uint64_t position = tl_fb_get_number(fb, table, TL_LABEL_SNAPSHOT, 4);
        if (!name || position >= repo->commit_count ||
            (i && strcmp(labels[i - 1].name, name) >= 0)) {
            fb->is_damaged = true;
            return;
        }
        labels[i] =
            (tl_icechunk_label){.name = name, .snapshot = repo->commits[position].version.id};
    }
    repo->labels[kind] = labels;
    repo->label_counts[kind] = tables.count;
}

tl_code tl_icechunk_repo_parse(tl_arena *arena, tl_bytes file, tl_icechunk_repo *out, tl_error *err)
{
    out->file = file;
    TL_TRY(tl_icechunk_unwrap(arena, TL_ICECHUNK_REPO_FILE, file, &out->fb, err));
    const tl_fb_table root = tl_fb_root(&out->fb);
    const int version = (int)tl_fb_get_number(&out->fb, root, TL_REPO_VERSION, 1);
    TL_TRY(tl_fb_check(&out->fb, err));
    if (version != 2)
        return tl_fail(err, TL_UNIMPLEMENTED, "Version %d of Icechunk's format is not supported",
                       version);
    read_commits(arena, root, out);
    read_labels(arena, root, TL_ICECHUNK_BRANCH, out);
    read_labels(arena, root, TL_ICECHUNK_TAG, out);
    return tl_arena_check(arena, tl_fb_check(&out->fb, err), err);
}

static tl_code read_anew(tl_icechunk *db, tl_arena *arena, tl_object *object,
                         const tl_icechunk_repo **out, tl_error *err)
{
    tl_icechunk_repo *repo = calloc(1, sizeof *repo);
    tl_bytes file;
    if (!repo) return tl_no_memory(err);
    repo->base.refs = 1;
    repo->validator = tl_validator_of(object);
    TL_TRY(tl_arena_adopt(arena, repo, tl_kv_version_drop, err));
    TL_TRY(tl_icechunk_read_object(&repo->base.arena, object, &file, err));
    TL_TRY(tl_icechunk_repo_parse(&repo->base.arena, file, repo, err));
    tl_ref(&repo->base.refs);
    tl_lock(db);
    tl_icechunk_repo *former = db->last_repo;
    *out = db->last_repo = repo;
    tl_unlock(db);
    tl_kv_version_release((tl_kv_version *)former);
    return TL_OK;
}

static tl_code load(tl_icechunk *db, tl_arena *arena, const tl_icechunk_repo **out, tl_error *err)
{
    tl_object *object;
    tl_lock(db);
    tl_icechunk_repo *last =
        db->last_repo && db->last_repo->validator.revision ? db->last_repo : NULL;
    if (last) tl_ref(&last->base.refs);
    tl_unlock(db);
    if (last) TL_TRY(tl_arena_adopt(arena, last, tl_kv_version_drop, err));
    TL_TRY(tl_kv_revalidate(db->base, TL_ICECHUNK_REPO, TL_ACCESS_WHOLE,
                            last ? &last->validator.generation : &(tl_generation){0}, &object,
                            err));
    if (!object) return TL_OK;
    TL_TRY(tl_arena_adopt(arena, object, tl_object_drop, err));
    const bool is_same =
        last && (tl_kv_is_service(db->base)
                     ? tl_generation_equal(&object->generation, &last->validator.generation)
                     : tl_validator_matches(object, &last->validator));
    if (!is_same) return read_anew(db, arena, object, out, err);
    *out = last;
    return TL_OK;
}

tl_code tl_icechunk_repo_load(tl_icechunk *db, tl_arena *arena, const tl_icechunk_repo **out,
                              tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_code rc = TL_ABORTED;
    *out = NULL;
    for (int i = 0; rc == TL_ABORTED && i < TL_MAX_RESTARTS; i++) rc = load(db, arena, out, err);
    tl_scope_switch(scope);
    return tl_kv_wrap(db->base, TL_ICECHUNK_REPO, "reading", rc, err);
}

tl_flex tl_icechunk_repo_config(const tl_icechunk_repo *repo)
{
    tl_fb fb = repo->fb;
    return tl_flex_root(tl_fb_get_bytes(&fb, tl_fb_root(&fb), TL_REPO_CONFIG));
}

bool tl_icechunk_repo_had_tag(const tl_icechunk_repo *repo, const char *name)
{
    tl_fb fb = repo->fb;
    const tl_fb_vector names = tl_fb_get_vector(&fb, tl_fb_root(&fb), TL_REPO_DELETED_TAGS, 4);
    for (uint32_t i = 0; i < names.count; i++)
        if (tl_streq(tl_fb_text_at(&fb, names, i), name)) return true;
    return false;
}

const tl_icechunk_label *tl_icechunk_repo_label(const tl_icechunk_repo *repo,
                                                tl_icechunk_label_kind kind, const char *name)
{
    return bsearch(&name, repo->labels[kind], repo->label_counts[kind], sizeof(tl_icechunk_label),
                   tl_compare_names);
}

const tl_icechunk_commit_info *tl_icechunk_repo_commit(const tl_icechunk_repo *repo,
                                                       const tl_icechunk_id *id)
{
    return bsearch(id, repo->commits, repo->commit_count, sizeof *repo->commits, tl_icechunk_by_id);
}

/* A deleted tag keeps its file, and gets another beside it. */
static tl_code find_old_label(tl_icechunk *db, tl_arena *arena, tl_icechunk_label_kind kind,
                              const char *name, tl_icechunk_id *out, bool *found, tl_error *err)
{
    const char *key =
        tl_arena_printf(arena, "refs/%s.%s/ref.json", tl_icechunk_label_nouns[kind], name);
    const tl_json *json;
    bool is_deleted = false;
    if (tl_kv_refuse_dots(key, NULL)) return TL_OK;
    TL_TRY(tl_kv_get_json(arena, db->base, key, &json, NULL, err));
    if (json && kind == TL_ICECHUNK_TAG)
        TL_TRY(tl_kv_exists(db->base, tl_arena_printf(arena, "%s.deleted", key), &is_deleted, err));
    if (!json || is_deleted) return TL_OK;
    const char *id = tl_json_get_str(json, "snapshot");
    if ((*found = id && tl_icechunk_id_parse(id, out))) return TL_OK;
    return tl_kv_wrap(db->base, key, "reading", tl_icechunk_damaged(err, "It names no snapshot"),
                      err);
}

tl_code tl_icechunk_find_label(tl_icechunk *db, const tl_icechunk_repo *repo,
                               tl_icechunk_label_kind kind, const char *name, tl_icechunk_id *out,
                               bool *found, tl_error *err)
{
    const tl_icechunk_label *label = repo ? tl_icechunk_repo_label(repo, kind, name) : NULL;
    *found = label;
    if (label) *out = label->snapshot;
    if (repo) return TL_OK;
    tl_arena arena = {0};
    const tl_scope *scope = tl_scope_switch(NULL);
    const tl_code rc = find_old_label(db, &arena, kind, name, out, found, err);
    tl_scope_switch(scope);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_icechunk_fail_no_label(const tl_icechunk *db, tl_icechunk_label_kind kind,
                                  const char *name, tl_error *err)
{
    const tl_json text = {.kind = TL_JSON_STRING, .length = strlen(name), .text = name};
    return tl_fail(err, TL_NOT_FOUND, "The Icechunk repository in %s has no %s %s",
                   tl_kv_show(db->base, "").text, tl_icechunk_label_nouns[kind],
                   tl_json_show(&text).text);
}

tl_code tl_icechunk_fail_no_snapshot(const tl_icechunk *db, const tl_icechunk_id *id, tl_error *err)
{
    return tl_fail(err, TL_NOT_FOUND, "The Icechunk repository in %s has no snapshot %s",
                   tl_kv_show(db->base, "").text, tl_icechunk_id_show(id).text);
}

static tl_code find_snapshot(tl_icechunk *db, const tl_icechunk_repo *repo, bool *found,
                             tl_error *err)
{
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_SNAPSHOT_FILE, &db->snapshot_id);
    const tl_scope *scope = tl_scope_switch(NULL);
    *found = repo && tl_icechunk_repo_commit(repo, &db->snapshot_id);
    const tl_code rc = repo ? TL_OK : tl_kv_exists(db->base, path.text, found, err);
    tl_scope_switch(scope);
    return rc || *found ? rc : tl_icechunk_fail_no_snapshot(db, &db->snapshot_id, err);
}

tl_code tl_icechunk_find_own(tl_icechunk *db, const tl_icechunk_repo *repo, tl_icechunk_id *out,
                             bool *found, tl_error *err)
{
    *out = db->snapshot_id;
    if (!db->label) return find_snapshot(db, repo, found, err);
    TL_TRY(tl_icechunk_find_label(db, repo, db->label_kind, db->label, out, found, err));
    if (*found ||
        (!repo && db->label_kind == TL_ICECHUNK_BRANCH && tl_streq(db->label, TL_ICECHUNK_MAIN)))
        return TL_OK;
    return tl_icechunk_fail_no_label(db, db->label_kind, db->label, err);
}
