/* The `ocdbt` store: opening one, and reading from one version of it. */
#include <inttypes.h>
#include <stdlib.h>

#include "platform/bytes.h"
#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

/* The version that the spec names. Where there is no database it is an empty one. */
static tl_code load_version(tl_ocdbt *db, tl_arena *arena, tl_ocdbt_version *out, tl_error *err)
{
    tl_ocdbt_manifest *manifest;
    TL_TRY(tl_ocdbt_manifest_load(db, &manifest, NULL, err));
    const tl_code rc = tl_ocdbt_find_version(db, manifest, db->version, arena, out, err);
    tl_ocdbt_manifest_release(manifest);
    const tl_json *wanted = tl_json_get(db->kv.spec, "version");
    if (rc || !wanted || (tl_json_str(wanted) ? out->number : out->number == db->version.number))
        return rc;
    return tl_fail(err, TL_NOT_FOUND, "The OCDBT database in %s has no version %s%s",
                   tl_kv_show(db->data, "").text, tl_json_str(wanted) ? "as old as " : "v",
                   wanted->text);
}

typedef struct kept_version {
    tl_kv_version base;
    tl_ocdbt_version version;
} kept_version;

static tl_code keep_version(tl_kv *kv, tl_kv_version **out, tl_error *err)
{
    kept_version *kept = calloc(1, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    kept->base.refs = 1;
    const tl_code rc = load_version((tl_ocdbt *)kv, &kept->base.arena, &kept->version, err);
    if (rc) tl_kv_version_release(&kept->base);
    *out = rc ? NULL : &kept->base;
    return rc;
}

tl_code tl_ocdbt_shown_version(tl_ocdbt *db, tl_arena *arena, tl_ocdbt_version *out, tl_error *err)
{
    tl_kv_version *chosen;
    TL_TRY(tl_versioned_choose(&db->versioned, &chosen, err));
    *out = ((kept_version *)chosen)->version;
    if (out->location.path) out->location.path = tl_arena_copy(arena, out->location.path);
    tl_kv_version_release(chosen);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_ocdbt *db = (tl_ocdbt *)kv;
    tl_kv_version *chosen;
    tl_ocdbt_node *leaf = NULL;
    const tl_ocdbt_entry *entry = NULL;
    TL_TRY(tl_versioned_choose(&db->versioned, &chosen, err));
    tl_code rc = tl_ocdbt_find(db, &((kept_version *)chosen)->version,
                               (tl_bytes){key, (int64_t)strlen(key)}, &leaf, &entry, err);
    if (!rc && entry) rc = tl_ocdbt_value_open(db, entry, out, err);
    tl_ocdbt_node_release(leaf);
    tl_kv_version_release(chosen);
    return rc;
}

typedef struct listing {
    tl_ocdbt_walk base;
    tl_bytes prefix;
    const tl_lister *lister;
    char folder[TL_MAX_KEY];
} listing;

static bool is_past(const listing *l, tl_bytes key)
{
    return tl_ocdbt_compare((tl_bytes){key.data, tl_min(key.size, l->prefix.size)}, l->prefix) > 0;
}

static tl_code list_node(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, bool *skip,
                         tl_error *err)
{
    walk->stop = is_past((listing *)walk, entry->key);
    return TL_OK;
}

static tl_code list_value(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, tl_error *err)
{
    listing *l = (listing *)walk;
    const tl_bytes key = entry->key;
    walk->stop = is_past(l, key);
    if (walk->stop) return TL_OK;
    const char *slash = l->lister->shallow ? strchr(key.data + l->prefix.size, '/') : NULL;
    const int64_t length = slash ? slash + 1 - key.data : key.size;
    if (length >= TL_MAX_KEY || memchr(key.data, 0, (size_t)length))
        return tl_fail(
            err, TL_UNIMPLEMENTED,
            "The OCDBT database has a key that cannot be listed, because it %s. It starts "
            "with %s",
            length >= TL_MAX_KEY ? "is too long" : "holds a zero byte",
            tl_json_show(&(tl_json){TL_JSON_STRING, .length = strlen(key.data), .text = key.data})
                .text);
    if (!slash) return tl_lister_report(l->lister, key.data, entry->location.size, err);
    *(char *)tl_put_bytes(l->folder, key.data, (size_t)length) = '\0';
    TL_TRY(l->lister->found(l->lister->arg, l->folder, err));
    l->folder[length - 1]++; /* The first key that is past the folder. */
    walk->first = (tl_bytes){l->folder, length};
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    const tl_bytes start = {prefix, (int64_t)strlen(prefix)};
    listing l = {.base = {start, .reads_ahead = true, .node = list_node, .value = list_value},
                 .prefix = start,
                 .lister = lister};
    tl_ocdbt *db = (tl_ocdbt *)kv;
    tl_kv_version *chosen;
    TL_TRY(tl_versioned_choose(&db->versioned, &chosen, err));
    const tl_code rc = tl_ocdbt_walk_tree(db, &((kept_version *)chosen)->version, &l.base, err);
    tl_kv_version_release(chosen);
    return rc;
}

/* A commit is several commits of a database below it, so each level multiplies the work. */
enum { MAX_NESTING = 4 };

static int nesting_of(const tl_kv *kv)
{
    int64_t below = 0;
    for (size_t i = 0; i < kv->base_count; i++) below = tl_max(below, nesting_of(kv->bases[i]->kv));
    return (int)below + (kv->ops == &tl_ocdbt_store);
}

/* A database is where its manifest is. Each old version is a domain of its own. */
static tl_code init(tl_kv *kv, tl_error *err)
{
    tl_ocdbt *db = (tl_ocdbt *)kv;
    tl_site site;
    if (nesting_of(kv) > MAX_NESTING)
        return tl_invalid(err, "OCDBT databases are nested deeper than the limit of %d",
                          MAX_NESTING);
    db->versioned.load = keep_version;
    db->data = kv->bases[0];
    db->manifests = kv->bases[kv->base_count - 1];
    TL_TRY(tl_ocdbt_configure(db, err));
    TL_TRY(tl_kv_locate(db->data, &kv->arena, &db->site, err));
    site = db->site;
    if (db->manifests != db->data) TL_TRY(tl_kv_locate(db->manifests, &kv->arena, &site, err));
    db->is_split = !tl_streq(site.domain, db->site.domain) || !tl_streq(site.path, db->site.path);
    db->versioned.domain = db->identity =
        tl_arena_printf(&kv->arena, "%s %s|ocdbt", site.domain, site.path);
    if (db->is_old)
        db->versioned.domain = tl_arena_printf(&kv->arena, "%s@%s", db->identity,
                                               tl_json_get(kv->spec, "version")->text);
    TL_TRY(tl_arena_check(&kv->arena, TL_OK, err));
    return tl_ocdbt_join(db, err);
}

static void destroy(tl_kv *kv)
{
    tl_ocdbt_leave(((tl_ocdbt *)kv)->shared);
}

static void describe(tl_kv *kv, tl_arena *arena, tl_json *spec)
{
    tl_ocdbt *db = (tl_ocdbt *)kv;
    tl_lock(db);
    const tl_ocdbt_config config = db->config;
    const bool known = db->knows_config;
    tl_unlock(db);
    if (!known) return;
    tl_json *json = tl_ocdbt_config_to_json(arena, &config);
    /* Without it the spec would assume the other kind. */
    if (db->assumes_config && config.numbered)
        tl_json_set_str(arena, json, "manifest_kind", "numbered");
    tl_json_set(arena, spec, "config", json);
}

/* Paths overlap whatever their versions, since a time that is yet to come means the latest. */
static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s:%s", ((tl_ocdbt *)kv)->identity, path);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_ocdbt_store = {
    .name = "ocdbt",
    .noun = "",
    .size = sizeof(tl_ocdbt),
    .resources = (const tl_resource_type *const[]){&tl_cache_pool, &tl_data_copy_concurrency,
                                                   &tl_ocdbt_coordinator, NULL},
    .defaults = "{\"assume_config\":false,\"btree_node_data_prefix\":\"d/\","
                "\"value_data_prefix\":\"d/\",\"version_tree_node_data_prefix\":\"d/\"}",
    .members = TL_NAMES("base", "manifest", "config", "version", "target_data_file_size",
                        "experimental_read_coalescing_threshold_bytes",
                        "experimental_read_coalescing_merged_bytes",
                        "experimental_read_coalescing_interval"),
    .normalize = tl_ocdbt_normalize,
    .schemes = TL_NAMES("ocdbt"),
    .from_url = tl_ocdbt_from_url,
    .to_url = tl_ocdbt_to_url,
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .describe = describe,
    .identify = identify,
    .open = open_value,
    .list = list,
    .begin_write = tl_ocdbt_begin_write,
    .locate = tl_versioned_locate,
    .begin_commit = tl_ocdbt_begin_commit,
    .isolate = tl_versioned_isolate,
    .is_pinned = tl_versioned_is_pinned,
    .prefers_commits = true,
    .shares_values = true,
    .markers = TL_NAMES(TL_OCDBT_MANIFEST),
};
