/* The `icechunk` store: its specs and URLs, and opening a key of the version that they name. */
#include "kv/adapter.h"
#include "platform/lock.h"
#include "stores/icechunk/parts.h"
#include "stores/refs/refs.h"

/* ---- Specs and URLs ---- */

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const char *branch = NULL, *tag = NULL, *snapshot = NULL;
    TL_TRY(tl_json_member_str(spec, "branch", &branch, err));
    TL_TRY(tl_json_member_str(spec, "tag", &tag, err));
    TL_TRY(tl_json_member_str(spec, "snapshot", &snapshot, err));
    if (!!branch + !!tag + !!snapshot > 1)
        return tl_invalid(err, "Give at most one of \"branch\", \"tag\" and \"snapshot\"");
    if (snapshot && !tl_icechunk_id_parse(snapshot, &(tl_icechunk_id){{0}}))
        return tl_invalid(err,
                          "Invalid Icechunk version %s: write @branch.NAME, @tag.NAME, or the 20 "
                          "characters of a snapshot's id",
                          tl_json_show(tl_json_get(spec, "snapshot")).text);
    if (tl_streq(branch, TL_ICECHUNK_MAIN)) tl_json_set(arena, spec, "branch", NULL);
    return TL_OK;
}

static tl_code from_url(tl_arena *arena, const char *step, tl_json *spec, tl_error *err)
{
    const char *version;
    TL_TRY(tl_versioned_from_url(arena, step, spec, &version, err));
    if (!version) return TL_OK;
    const char *member = tl_starts_with(version, "branch.") ? "branch"
                         : tl_starts_with(version, "tag.")  ? "tag"
                                                            : NULL;
    tl_json_set_str(arena, spec, member ? member : "snapshot",
                    member ? version + strlen(member) + 1 : version);
    return TL_OK;
}

/* A slash would end the name. */
static void append_name(tl_builder *url, const char *name)
{
    for (; *name; name++)
        if (*name == '/')
            tl_builder_put(url, "%2F");
        else
            tl_url_append(url, (char[]){*name, '\0'});
}

static void append_version(tl_builder *url, const tl_json *spec)
{
    for (const char *const *member = TL_NAMES("branch", "tag", "snapshot"); *member; member++) {
        const char *name = tl_json_get_str(spec, *member);
        if (!name) continue;
        tl_builder_put(url, "@");
        if (member[1]) tl_builder_printf(url, "%s.", *member);
        append_name(url, name);
        tl_builder_put(url, "/");
    }
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const char *path = tl_json_get_str(spec, "path");
    tl_builder_put(url, "icechunk:");
    append_version(url, spec);
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

/* ---- Reading ---- */

/* A tag never moves, so only a branch needs a look at the repository each time. */
static tl_code load_version(tl_kv *kv, tl_kv_version **out, tl_error *err)
{
    tl_icechunk *db = (tl_icechunk *)kv;
    tl_lock(db);
    tl_icechunk_id id = db->resolved_id;
    bool found = db->is_resolved;
    tl_unlock(db);
    if (!found) {
        tl_arena arena = {0};
        const tl_icechunk_repo *repo;
        tl_code rc = tl_icechunk_repo_load(db, &arena, &repo, err);
        if (!rc) rc = tl_icechunk_find_own(db, repo, &id, &found, err);
        TL_TRY(tl_arena_finish(&arena, rc, err));
        tl_lock(db);
        db->resolved_id = id;
        db->is_resolved = !db->label || db->label_kind == TL_ICECHUNK_TAG;
        tl_unlock(db);
    }
    tl_icechunk_snapshot *snapshot;
    TL_TRY(tl_icechunk_snapshot_load(db, found ? &id : NULL, &snapshot, err));
    *out = &snapshot->base;
    return TL_OK;
}

typedef struct opening {
    tl_icechunk *db;
    tl_object **out;
} opening;

static tl_code open_ref(void *arg, const tl_icechunk_ref *ref, tl_error *err)
{
    const opening *o = arg;
    return tl_icechunk_value_open(o->db, ref, o->out, err);
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_icechunk *db = (tl_icechunk *)kv;
    tl_kv_version *version;
    if (!tl_icechunk_key_parse(key, &(tl_icechunk_key){0})) return TL_OK;
    TL_TRY(tl_versioned_choose(&db->versioned, &version, err));
    const tl_code rc = tl_icechunk_look_up(db, (tl_icechunk_snapshot *)version, key, open_ref,
                                           &(opening){.db = db, .out = out}, err);
    tl_kv_version_release(version);
    return rc;
}

/* Each branch, tag and snapshot is a domain of its own. */
static tl_code init(tl_kv *kv, tl_error *err)
{
    tl_icechunk *db = (tl_icechunk *)kv;
    const char *branch = tl_json_get_str(kv->spec, "branch"),
               *tag = tl_json_get_str(kv->spec, "tag"),
               *snapshot = tl_json_get_str(kv->spec, "snapshot");
    tl_site site;
    tl_builder domain = {0};
    db->base = kv->bases[0];
    db->label_kind = tag ? TL_ICECHUNK_TAG : TL_ICECHUNK_BRANCH;
    if (snapshot)
        tl_icechunk_id_parse(snapshot, &db->snapshot_id);
    else
        db->label = tag ? tag : branch ? branch : TL_ICECHUNK_MAIN;
    TL_TRY(tl_kv_locate(db->base, &kv->arena, &site, err));
    db->identity = tl_arena_printf(&kv->arena, "%s %s|icechunk", site.domain, site.path);
    tl_builder_put(&domain, db->identity);
    append_version(&domain, kv->spec);
    db->versioned.domain = tl_builder_keep(&domain, &kv->arena);
    db->versioned.load = load_version;
    return tl_arena_check(&kv->arena, TL_OK, err);
}

static void destroy(tl_kv *kv)
{
    tl_icechunk *db = (tl_icechunk *)kv;
    tl_icechunk_forget_manifest(db, NULL);
    tl_icechunk_snapshot_release(db->last_snapshot);
    tl_kv_version_release((tl_kv_version *)db->last_repo);
    tl_table_clear(&db->followed, NULL);
    tl_arena_free(&db->followed_arena);
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s:%s", ((tl_icechunk *)kv)->versioned.domain, path);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_icechunk_store = {
    .name = "icechunk",
    .noun = "",
    .size = sizeof(tl_icechunk),
    .resources = tl_reference_resources,
    .defaults = "{}",
    .members = TL_NAMES("base", "branch", "tag", "snapshot"),
    .normalize = normalize,
    .schemes = TL_NAMES("icechunk"),
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .identify = identify,
    .open = open_value,
    .list = tl_icechunk_list,
    .begin_write = tl_icechunk_begin_write,
    .locate = tl_versioned_locate,
    .begin_commit = tl_icechunk_begin_commit,
    .read_prepared = tl_icechunk_read_prepared,
    .isolate = tl_versioned_isolate,
    .is_pinned = tl_versioned_is_pinned,
    .prefers_commits = true,
    .shares_values = true,
    .markers = TL_NAMES(TL_ICECHUNK_REPO, "refs/branch." TL_ICECHUNK_MAIN "/ref.json"),
    .owns_folder = true,
};
