/* Finds the groups that enclose changed nodes, and keeps their copies of the metadata true. */
#include <stdlib.h>

#include "array/engine/consolidated.h"
#include "kv/txn/transaction.h"
#include "platform/file.h"
#include "runtime/latch.h"

#define READ_COST (64 * TL_KIB)

/* A folder that may be a group with a copy. Paths are whole, and "" or end in a slash. */
typedef struct folder {
    const tl_kvstore *store;
    const tl_format *format;
    const char *realm; /* The same for the folders whose paths can be compared. */
    size_t depth;
    tl_json *nodes; /* The paths of the changed nodes at or below it. */
    bool is_group;
} folder;

/* The folders to look at, by realm and path. Each is rewritten once, however many nodes changed. */
typedef struct plan {
    tl_arena arena;
    tl_table folders;
    size_t depth; /* Of the deepest. */
} plan;

static void clear_plan(plan *p)
{
    tl_table_clear(&p->folders, NULL);
    tl_arena_free(&p->arena);
    p->depth = 0;
}

/* ---- One group ---- */

/* A folder on the way from a group to its changed nodes, and what is stored there now. */
typedef struct stop {
    const folder *group;
    const char *path; /* From the group. */
    bool is_changed;
    const tl_json *own; /* If this is the group and its metadata holds the copy: that, as read. */
    tl_arena arena;
    tl_json *copies;
} stop;

static void free_stop(void *arg)
{
    if (arg) tl_arena_free(&((stop *)arg)->arena);
    free(arg);
}

static tl_code add_stops(const folder *group, const char *path, tl_table *stops, tl_error *err)
{
    for (size_t length = 0;; length += strcspn(path + length, "/") + 1) {
        tl_entry *entry = tl_table_insert(stops, path, length);
        if (entry && !entry->value) entry->value = calloc(1, sizeof(stop));
        stop *s = entry ? entry->value : NULL;
        if (!s) return tl_no_memory(err);
        *s = (stop){
            .group = group, .path = entry->key, .is_changed = s->is_changed || !path[length]};
        if (!path[length]) return TL_OK;
    }
}

static tl_code read_stop(void *stops, int64_t index, tl_error *err)
{
    stop *s = ((stop **)stops)[index];
    tl_arena_free(&s->arena);
    s->copies = tl_json_object(&s->arena);
    const tl_format *format = s->group->format;
    tl_json_set(&s->arena, s->copies, format->group_key, s->own);
    const tl_code rc =
        s->own ? TL_OK
               : tl_consolidated_add(&s->arena, s->group->store, format, s->path, s->copies, err);
    return tl_arena_check(&s->arena, rc, err);
}

/* Adds what all stops hold to `fresh`, whose values last until they are read again. */
static tl_code read_stops(const tl_table *stops, tl_arena *arena, tl_json *fresh, tl_error *err)
{
    stop **all = tl_arena_array(arena, stops->count, sizeof(stop *));
    int64_t count = 0;
    if (!all) return tl_no_memory(err);
    for (const tl_entry *entry = stops->oldest; entry; entry = entry->newer)
        all[count++] = entry->value;
    TL_TRY(tl_parallel_for(count, READ_COST, read_stop, all, err));
    for (int64_t i = 0; i < count; i++)
        for (size_t k = 0; k < all[i]->copies->length; k++)
            tl_json_append(arena, fresh, all[i]->copies->items[k].key,
                           tl_json_at(all[i]->copies, k));
    return TL_OK;
}

static bool is_no_longer_a_group(const stop *s)
{
    if (!s->is_changed || !*s->path) return false;
    for (size_t i = 0; i < s->copies->length; i++)
        if (tl_streq(tl_json_key(s->copies, i) + strlen(s->path), s->group->format->group_key))
            return false;
    return true;
}

/* Whether the key lies in a stop, or below a group that has gone and so takes its members along. */
static bool is_concerned(const tl_table *stops, const char *key)
{
    for (size_t length = 0;; length += strcspn(key + length, "/") + 1) {
        const tl_entry *entry = tl_table_find(stops, key, length);
        if (!entry || !strchr(key + length, '/') || is_no_longer_a_group(entry->value))
            return entry;
    }
}

static tl_code replace_copies(const folder *f, tl_update *update, const tl_consolidated *old,
                              tl_table *stops, tl_error *err)
{
    tl_arena *arena = &update->arena;
    tl_json *fresh = tl_json_object(arena), *known = tl_json_object(arena),
            *all = tl_json_object(arena);
    for (size_t i = 0; i < f->nodes->length; i++)
        TL_TRY(add_stops(f, tl_json_at(f->nodes, i)->text + strlen(f->store->path), stops, err));
    if (tl_streq(f->format->consolidated_key, f->format->group_key))
        ((stop *)stops->oldest->value)->own = tl_json_get(old->copies, f->format->group_key);
    TL_TRY(read_stops(stops, arena, fresh, err));
    for (const tl_json_item *item = old->copies->items;
         item < old->copies->items + old->copies->length; item++)
        tl_json_append(arena, is_concerned(stops, item->key->text) ? known : all, item->key,
                       item->value);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (tl_json_equal(fresh, known)) return TL_OK;
    for (size_t i = 0; i < fresh->length; i++)
        tl_json_append(arena, all, fresh->items[i].key, fresh->items[i].value);
    TL_TRY(tl_consolidated_commit(update, f->format, old, all, err));
    if (!update->result.length) return TL_OK;
    const tl_json *written = tl_json_copy(arena, fresh, false);
    tl_json *latest = tl_json_object(arena);
    TL_TRY(tl_arena_check(arena, read_stops(stops, arena, latest, err), err));
    update->again = !tl_json_equal(latest, written);
    return TL_OK;
}

/* The stored metadata is read after the copy, and again after each write, until the two agree. So
 * whoever writes last has seen the latest. */
static tl_code try_refresh(void *arg, tl_update *update, tl_error *err)
{
    folder *f = arg;
    const tl_format *format = f->format;
    tl_consolidated old;
    TL_TRY(tl_consolidated_read(&update->arena, f->store, format, &old, err));
    f->is_group = old.copies || (old.document && format->is_group(old.document));
    if (!f->is_group && !tl_streq(format->consolidated_key, format->group_key))
        return tl_kv_exists(f->store, format->group_key, &f->is_group, err);
    if (!old.copies) return TL_OK;
    tl_table stops = {0};
    const tl_code rc = replace_copies(f, update, &old, &stops, err);
    tl_table_clear(&stops, free_stop);
    return rc;
}

static tl_code refresh_folder(void *folders, int64_t index, tl_error *err)
{
    folder *f = ((folder **)folders)[index];
    tl_update update = {
        .store = f->store, .key = f->format->consolidated_key, .is_repeatable = true};
    tl_code rc = f->nodes->length ? tl_kv_update(&update, try_refresh, f, err) : TL_OK;
    for (size_t i = 0; !rc && f->is_group && f->format->track_member && i < f->nodes->length; i++) {
        const char *name = tl_json_at(f->nodes, i)->text + strlen(f->store->path);
        const char *slash = strchr(name, '/');
        if (slash && !slash[1]) rc = f->format->track_member(f->store, name, err);
    }
    /* A folder that we may not read, or whose metadata nobody can, has no copy that could mislead.
     */
    const bool unreadable =
        rc == TL_PERMISSION_DENIED || rc == TL_DATA_LOSS || rc == TL_INVALID_ARGUMENT;
    if (unreadable && !f->is_group) rc = TL_OK;
    const tl_code noted = tl_consolidated_note_change(f->store, rc ? NULL : err);
    return rc ? rc : noted;
}

/* ---- Climbing ---- */

/* The plan's folder at the first `length` bytes of `path`, in the store and the realm of `like`. */
static tl_code find_folder(plan *p, const folder *like, const char *path, size_t length,
                           folder **out, tl_error *err)
{
    const char *name = tl_arena_printf(&p->arena, "%s%.*s", like->realm, (int)length, path);
    tl_entry *entry = p->arena.failed ? NULL : tl_table_insert(&p->folders, name, strlen(name));
    if (!entry) return tl_no_memory(err);
    if ((*out = entry->value)) return TL_OK;
    folder *f = *out = tl_arena_zeroed(&p->arena, sizeof *f);
    if (!f) return tl_no_memory(err);
    *f = (folder){.format = like->format, .realm = like->realm, .nodes = tl_json_array(&p->arena)};
    for (size_t i = 0; i < length; i++) f->depth += path[i] == '/';
    if (f->depth > p->depth) p->depth = f->depth;
    TL_TRY(tl_kvstore_at(&p->arena, like->store, name + strlen(like->realm), &f->store, err));
    entry->value = f;
    return TL_OK;
}

/* Leaves `*out` NULL at the top. */
static tl_code find_parent(plan *p, const folder *f, folder **out, tl_error *err)
{
    const char *path = f->store->path;
    size_t length = strlen(path);
    *out = NULL;
    if (length <= (*path == '/')) return TL_OK;
    do length--;
    while (length && path[length - 1] != '/');
    return find_folder(p, f, path, length, out, err);
}

/* A node's own folder can have a copy of its metadata only if that lies in another key. */
static tl_code add_path(plan *p, const folder *like, const char *path, tl_error *err)
{
    if (*path && !tl_ends_with(path, "/")) return TL_OK;
    folder *own, *parent;
    TL_TRY(find_folder(p, like, path, strlen(path), &own, err));
    TL_TRY(find_parent(p, own, &parent, err));
    const tl_json *node = tl_json_string(&p->arena, path);
    if (!tl_streq(like->format->consolidated_key, like->format->group_key))
        tl_json_push(&p->arena, own->nodes, node);
    if (parent) tl_json_push(&p->arena, parent->nodes, node);
    return tl_arena_check(&p->arena, TL_OK, err);
}

/* A folder that is no group ends the search, since what lies below it is no member. */
static tl_code climb(plan *p, const folder *f, tl_error *err)
{
    folder *parent = NULL;
    if (f->is_group) TL_TRY(find_parent(p, f, &parent, err));
    for (size_t i = 0; parent && i < f->nodes->length; i++)
        if (!tl_streq(tl_json_at(f->nodes, i)->text, f->store->path))
            tl_json_push(&p->arena, parent->nodes, tl_json_at(f->nodes, i));
    return tl_arena_check(&p->arena, TL_OK, err);
}

static tl_code refresh_level(plan *p, size_t depth, tl_error *err)
{
    folder **level = tl_arena_array(&p->arena, p->folders.count + 1, sizeof(folder *));
    int64_t count = 0;
    if (!level) return tl_no_memory(err);
    for (const tl_entry *entry = p->folders.oldest; entry; entry = entry->newer)
        if (entry->value && ((folder *)entry->value)->depth == depth) level[count++] = entry->value;
    TL_TRY(tl_parallel_for(count, READ_COST, refresh_folder, level, err));
    for (int64_t i = 0; i < count; i++) TL_TRY(climb(p, level[i], err));
    return TL_OK;
}

/* Clears the plan, whose making had the outcome `code`. */
static tl_code run_plan(plan *p, tl_code code, tl_error *err)
{
    code = tl_arena_check(&p->arena, code, err);
    for (size_t depth = p->depth + 1; !code && depth-- > 0;) code = refresh_level(p, depth, err);
    /* The folders that were not reached may be groups that hold the nodes. */
    if (code) tl_consolidated_note_change(NULL, NULL);
    clear_plan(p);
    return code;
}

/* ---- The paths of a node ---- */

/* Drops empty and "." components. False if there is a "..", which only the system can resolve. */
static bool tidy(char *path)
{
    char *to = path;
    for (const char *at = path; *at;) {
        const size_t length = strcspn(at, "/"), step = length + (at[length] == '/');
        if (length == 2 && tl_starts_with(at, "..")) return false;
        if (at == path || length > 1 || (length == 1 && *at != '.'))
            to = (char *)memmove(to, at, step) + step;
        at += step;
    }
    *to = '\0';
    return true;
}

/* NULL if the folder cannot be found. */
static char *resolve_folder(tl_arena *arena, const char *path)
{
    char resolved[TL_OS_MAX_PATH];
    if (tl_os_realpath(path, resolved)) return NULL;
    return (char *)tl_arena_printf(arena, "%s%s", resolved, resolved[1] ? "/" : "");
}

/* Through a symbolic link a local folder has two parents. */
static tl_code add_node(plan *p, const folder *node, tl_error *err)
{
    const tl_kv *kv = node->store->kv;
    const char *path = node->store->path,
               *base = kv->ops->base_of ? kv->ops->base_of(kv, &path) : "";
    char *given = (char *)tl_arena_printf(&p->arena, "%s%s", base, path);
    TL_TRY(tl_arena_check(&p->arena, TL_OK, err));
    if (!kv->ops->base_of) return add_path(p, node, given, err);
    const char *real = resolve_folder(&p->arena, given);
    TL_TRY(tl_arena_check(&p->arena, TL_OK, err));
    if (real) TL_TRY(add_path(p, node, real, err));
    return tidy(given) && !tl_streq(given, real) ? add_path(p, node, given, err) : TL_OK;
}

/* ---- In a transaction ---- */

typedef struct deferred_plan {
    tl_participant base;
    tl_latch latch;
    plan plan;
} deferred_plan;

/* A format's `track_member` changes metadata, and so adds to the next plan. */
static tl_code run_deferred(tl_participant *base, tl_error *err)
{
    deferred_plan *self = (deferred_plan *)base;
    while (self->plan.folders.count) {
        plan due = self->plan;
        self->plan = (plan){0};
        TL_TRY(run_plan(&due, TL_OK, err));
    }
    return TL_OK;
}

static void destroy_deferred(tl_participant *base)
{
    clear_plan(&((deferred_plan *)base)->plan);
    free(base);
}

/* Handles that were opened apart share their folders, if they reach the same store the same way. */
static tl_code add_deferred(plan *p, folder *node, tl_error *err)
{
    tl_site site;
    tl_kvstore *unbound; /* The transaction must not hold a reference to itself. */
    TL_TRY(tl_kv_locate(node->store, &p->arena, &site, err));
    node->realm = tl_arena_printf(&p->arena, "%s %s %s\n", node->format->name, site.domain,
                                  tl_json_spell(&p->arena, node->store->kv->spec));
    TL_TRY(tl_kv_handle(node->store->kv, node->store->path, &unbound, err));
    node->store = unbound;
    const tl_code rc = add_node(p, node, err);
    tl_kvstore_release(unbound);
    return rc;
}

static tl_code defer(tl_transaction *transaction, folder *node, tl_error *err)
{
    static const tl_participant_ops ops = {.check = run_deferred, .destroy = destroy_deferred};
    if (!tl_transaction_participant(transaction, &ops)) {
        deferred_plan *made = calloc(1, sizeof *made);
        if (!made) return tl_no_memory(err);
        made->base.ops = &ops;
        TL_TRY(tl_transaction_register(transaction, &ops, &made->base, err));
    }
    deferred_plan *self = (deferred_plan *)tl_transaction_participant(transaction, &ops);
    TL_TRY(tl_latch_take(&self->latch, err));
    const tl_code rc = add_deferred(&self->plan, node, err);
    tl_latch_give(&self->latch);
    return rc;
}

tl_code tl_consolidated_refresh(const tl_kvstore *const *nodes, size_t count,
                                const tl_format *format, tl_error *err)
{
    if (!format->consolidated_key) return TL_OK;
    const tl_txn_op *op = tl_txn_op_current();
    plan p = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < count && !rc; i++) {
        folder node = {.store = nodes[i], .format = format, .realm = ""};
        rc = op ? defer(op->transaction, &node, err) : add_node(&p, &node, err);
    }
    if (op) return rc;
    rc = run_plan(&p, rc, err);
    return rc ? tl_wrap(err, rc, "The metadata was stored, but a group's copy of it is out of date")
              : TL_OK;
}
