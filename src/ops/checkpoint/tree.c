/* Checks, prunes and merges trees, and gives their tensors names and folders. */
#include "ops/checkpoint/tree.h"

#include <errno.h>
#include <inttypes.h>

#include "formats/container.h"
#include "formats/tree_nodes.h"
#include "platform/os.h"
#include "spec/spec.h"
#include "util/limits.h"

/* Longer parts are cut and hashed. */
enum { VERSION = 2, LONGEST_PART = 180 };

/* A field takes more levels of JSON than other entries, and a manifest must stay readable. */
enum { MOST_FIELDS = 12 };

static const char TENSOR[] = "tensor";

const char *tl_escape_name(tl_arena *arena, const char *name)
{
    const bool reserved =
        *name == '.' || tl_starts_with(name, "__") || tl_streq(name, tl_default_format->group_key);
    const bool private = tl_ends_with(name, TL_PRIVATE_SUFFIX);
    tl_builder part = {0};
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a. */
    for (const char *at = name; *at; at++) {
        const bool plain = ((*at | 32) >= 'a' && (*at | 32) <= 'z') || (*at >= '0' && *at <= '9') ||
                           strchr("_.-", *at);
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
        if (part.length > LONGEST_PART) continue;
        if (plain && !(reserved && at == name) && !(private && !at[1]))
            tl_builder_add(&part, at, 1);
        else
            tl_builder_printf(&part, "%%%02X", (unsigned char)*at);
    }
    if (part.length > LONGEST_PART) tl_builder_printf(&part, "~%016" PRIx64, hash);
    if (!*name) tl_builder_put(&part, "~");
    return tl_builder_keep(&part, arena);
}

/* What is an error: an entry that is not rebuilt, and a spelled key. */
enum { NO_OBJECTS = 1, NO_SPELLED_KEYS = 2 };

typedef struct walk {
    tl_arena *arena;
    tl_outline *outline;
    tl_table keys; /* A value says that the key has chosen something. */
    int64_t text_left;
    unsigned refusals;
} walk;

typedef struct place {
    const char *name, *folder;
    int depth, fields; /* How many entries lead here, and how many of those are fields. */
    bool chosen;
} place;

static bool is_chosen(walk *w, const char *name)
{
    bool chosen = false;
    for (size_t end = 0; w->keys.count; end++) {
        end += strcspn(name + end, ".");
        tl_entry *key = tl_table_find(&w->keys, name, end);
        if (key) key->value = key;
        chosen |= key != NULL;
        if (!name[end]) break;
    }
    return chosen;
}

static tl_code add_tensor(walk *w, place at, tl_error *err)
{
    tl_entry *tensor = tl_table_insert(&w->outline->tensors, at.name, strlen(at.name));
    tl_entry *folder = tl_table_insert(&w->outline->folders, at.folder, strlen(at.folder));
    if (!tensor || !folder) return tl_no_memory(err);
    if (tensor->value || folder->value)
        return tl_invalid(err, "Two tensors have the name \"%s\"", at.name);
    tensor->value = folder->key;
    folder->value = tensor;
    return TL_OK;
}

static tl_code add_tie(walk *w, place at, const tl_json *stored, tl_error *err)
{
    tl_entry *tie = tl_table_insert(&w->outline->ties, at.name, strlen(at.name));
    if (!tie) return tl_no_memory(err);
    if (tie->value) return tl_invalid(err, "Two tensors have the name \"%s\"", at.name);
    tie->value = (void *)tl_tensor_name_from_json(w->arena, stored);
    return TL_OK;
}

static tl_code check_ties(const tl_outline *outline, tl_error *err)
{
    for (const tl_entry *tie = outline->ties.oldest; tie; tie = tie->newer) {
        if (tl_table_find(&outline->tensors, tie->key, tie->length))
            return tl_invalid(err, "Two tensors have the name \"%s\"", tie->key);
        if (!tl_table_find(&outline->tensors, tie->value, strlen(tie->value)))
            return tl_invalid(err, "\"%s\" is tied to \"%s\", which is no stored tensor", tie->key,
                              (const char *)tie->value);
    }
    return TL_OK;
}

static tl_code descend(walk *w, place at, const tl_json *key, tl_table *siblings, place *out,
                       tl_error *err)
{
    int64_t number;
    const char *text;
    if (tl_json_is(key, TL_JSON_STRING))
        text = tl_tensor_name_from_json(w->arena, key);
    else if (tl_json_to_int(key, &number))
        text = tl_arena_printf(w->arena, "%" PRId64, number);
    else
        return tl_json_expected(key, "a string or an integer as a key", err);
    const char *part = tl_escape_name(w->arena, text);
    *out = (place){.name = at.depth ? tl_arena_printf(w->arena, "%s.%s", at.name, text) : text,
                   .folder = tl_arena_printf(w->arena, "%s%s/", at.folder, part),
                   .depth = at.depth + 1};
    out->chosen = is_chosen(w, out->name) || at.chosen;
    w->text_left -= (int64_t)(strlen(out->name) + strlen(out->folder));
    if (w->text_left < 0)
        return tl_limit_exceeded(TL_LIMIT_METADATA_BYTES, err, "The length of all names");
    if (out->depth > TL_DEEPEST_TREE)
        return tl_invalid(err, "The tree is deeper than the limit of %d", TL_DEEPEST_TREE);
    TL_TRY(tl_arena_check(w->arena, TL_OK, err));
    const size_t before = siblings->count;
    if (!tl_table_insert(siblings, part, strlen(part))) return tl_no_memory(err);
    return siblings->count > before
               ? TL_OK
               : tl_invalid(err, "Two entries have the name \"%s\"", out->name);
}

static tl_code note_spelled_key(walk *w, place at, tl_error *err)
{
    w->outline->version = 2;
    if (!(w->refusals & NO_SPELLED_KEYS)) return TL_OK;
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "The entry %s has a key whose type was not saved. Load it into a dict with "
                   "such keys, or use \"keys\" to choose other entries",
                   tl_tensor_name_show(at.name).text);
}

static tl_code visit(walk *w, const tl_json *node, place at, const tl_json **kept, tl_error *err);

static tl_code visit_entries(walk *w, const tl_json *entries, bool keyed, place at, tl_json *pairs,
                             tl_error *err)
{
    tl_table siblings = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < entries->length && !rc; i++) {
        const tl_json *entry = tl_json_at(entries, i), *kept = NULL;
        const tl_json *key = keyed ? tl_json_at(entry, 0) : tl_json_int(w->arena, (int64_t)i);
        const tl_json *whole = keyed ? tl_json_at(entry, 1) : entry, *node = tl_tree_unwrap(whole);
        if (node != whole) w->outline->version = 2;
        place below;
        rc = keyed && (entry->kind != TL_JSON_ARRAY || entry->length != 2)
                 ? tl_json_expected(entry, "a key and a node", err)
                 : descend(w, at, tl_tree_bare_key(key), &siblings, &below, err);
        below.fields = at.fields + (node != whole);
        if (!rc && below.fields > MOST_FIELDS)
            rc = tl_invalid(err, "Named tuples nest deeper than the limit of %d", MOST_FIELDS);
        if (!rc) rc = visit(w, node, below, &kept, err);
        if (!rc && kept && tl_tree_bare_key(key) != key) rc = note_spelled_key(w, below, err);
        if (kept && !at.chosen)
            tl_json_push(w->arena, pairs,
                         tl_tree_pair(w->arena, key, tl_tree_rewrap(w->arena, whole, kept)));
    }
    tl_table_clear(&siblings, NULL);
    return rc;
}

/* `*kept` is what is chosen of the node, or NULL. */
static tl_code visit(walk *w, const tl_json *node, place at, const tl_json **kept, tl_error *err)
{
    const bool is_typed = tl_json_is(node, TL_JSON_OBJECT) && node->length == 1;
    const char *kind = is_typed ? tl_json_key(node, 0) : "";
    const tl_json *content = tl_json_at(node, 0);
    *kept = at.chosen ? node : NULL;
    if (at.depth && tl_streq(tl_json_str(node), TENSOR))
        return at.chosen ? add_tensor(w, at, err) : TL_OK;
    const bool is_tie = tl_streq(kind, "tied");
    if (at.depth && (is_tie || tl_streq(kind, "random_key")) && content->kind == TL_JSON_STRING) {
        w->outline->version = 2;
        return !at.chosen ? TL_OK : is_tie ? add_tie(w, at, content, err) : add_tensor(w, at, err);
    }
    if (at.depth && tl_streq(kind, "value") && content->kind < TL_JSON_ARRAY) return TL_OK;
    if (at.depth && tl_streq(kind, "object") && tl_json_str(content))
        return at.chosen && w->refusals & NO_OBJECTS
                   ? tl_fail(err, TL_UNIMPLEMENTED,
                             "The entry %s is %s, which is not rebuilt. Use \"keys\" to "
                             "choose other entries",
                             tl_tensor_name_show(at.name).text, content->text)
                   : TL_OK;
    if (at.depth && tl_streq(kind, "float"))
        return tl_json_member_choice(node, kind, TL_NAMES("nan", "inf", "-inf"), &(int){0}, err);
    if (tl_name_index(TL_NAMES("dict", "list", "tuple"), kind) < 0 ||
        content->kind != TL_JSON_ARRAY)
        return tl_json_expected(node, at.depth ? "a node of a tree" : "a dict, a list or a tuple",
                                err);
    const size_t before = w->outline->tensors.count;
    tl_json *pairs = at.chosen ? NULL : tl_json_array(w->arena);
    TL_TRY(visit_entries(w, content, tl_streq(kind, "dict"), at, pairs, err));
    if (!at.chosen && (tl_json_count(pairs) || !at.depth))
        *kept = tl_tree_node(w->arena, "dict", pairs);
    if (at.depth && w->outline->tensors.count > before &&
        !tl_table_insert(&w->outline->folders, at.folder, strlen(at.folder)))
        return tl_no_memory(err);
    return TL_OK;
}

static tl_code trace(walk *w, const tl_json *tree, const tl_json *keys, tl_error *err)
{
    if (keys && keys->kind != TL_JSON_ARRAY) return tl_json_expected(keys, "a list of keys", err);
    for (size_t i = 0; i < tl_json_count(keys); i++) {
        const tl_json *key = tl_json_at(keys, i);
        if (key->kind != TL_JSON_STRING) return tl_json_expected(key, "a name as a key", err);
        const char *name = tl_tensor_name_from_json(w->arena, key);
        if (!tl_table_insert(&w->keys, name, strlen(name))) return tl_no_memory(err);
    }
    TL_TRY(visit(w, tree, (place){.name = "", .folder = "", .depth = 0, .chosen = !keys},
                 &w->outline->tree, err));
    for (const tl_entry *key = w->keys.oldest; key; key = key->newer)
        if (!key->value) {
            tl_error_set(err, TL_NOT_FOUND, "It has nothing called \"%s\"", key->key);
            err->os_error = ENOENT;
            return TL_NOT_FOUND;
        }
    TL_TRY(tl_arena_check(w->arena, TL_OK, err));
    return keys ? TL_OK : check_ties(w->outline, err);
}

static void clear_outline(void *outline)
{
    tl_table_clear(&((tl_outline *)outline)->tensors, NULL);
    tl_table_clear(&((tl_outline *)outline)->folders, NULL);
    tl_table_clear(&((tl_outline *)outline)->ties, NULL);
}

static tl_code create(tl_arena *arena, const tl_json *tree, const tl_json *keys, unsigned refusals,
                      tl_outline **out, tl_error *err)
{
    walk w = {.arena = arena,
              .refusals = refusals,
              .outline = *out = tl_arena_zeroed(arena, sizeof **out),
              .text_left = tl_limit_value(TL_LIMIT_METADATA_BYTES)};
    if (arena->failed || !w.outline) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, w.outline, clear_outline, err));
    w.outline->version = 1;
    const tl_code rc = trace(&w, tree, keys, err);
    tl_table_clear(&w.keys, NULL);
    return tl_arena_check(arena, rc, err);
}

tl_code tl_outline_create(tl_arena *arena, const tl_json *tree, const tl_json *keys,
                          tl_outline **out, tl_error *err)
{
    return create(arena, tree, keys, NO_OBJECTS, out, err);
}

/* `json` is any part of a tree that has been checked. */
static const tl_json *untie(tl_arena *arena, const tl_json *json)
{
    if (tl_json_get(json, "tied")) return tl_tree_tensor(arena);
    if (json->kind == TL_JSON_OBJECT)
        return tl_tree_node(arena, tl_json_key(json, 0), untie(arena, tl_json_at(json, 0)));
    if (json->kind != TL_JSON_ARRAY) return json;
    tl_json *list = tl_json_array(arena);
    for (size_t i = 0; i < json->length; i++)
        tl_json_push(arena, list, untie(arena, tl_json_at(json, i)));
    return list;
}

tl_code tl_outline_create_untied(tl_arena *arena, const tl_json *tree, const tl_json *keys,
                                 bool keeps_objects, tl_outline **out, tl_error *err)
{
    const unsigned refusals = keeps_objects ? 0 : NO_OBJECTS | NO_SPELLED_KEYS;
    TL_TRY(create(arena, tree, keys, refusals, out, err));
    tl_outline *whole = *out;
    if (!whole->ties.count) return TL_OK;
    if (keys) TL_TRY(create(arena, tree, NULL, 0, &whole, err));
    TL_TRY(create(arena, untie(arena, tree), keys, refusals, out, err));
    for (tl_entry *name = (*out)->tensors.oldest; name; name = name->newer) {
        const char *stored = tl_outline_stored_name(whole, name->key);
        if (stored == name->key) continue;
        tl_entry *tie = tl_table_insert(&(*out)->ties, name->key, name->length);
        if (!tie) return tl_no_memory(err);
        tie->value = (void *)stored;
        name->value = tl_table_find(&whole->tensors, stored, strlen(stored))->value;
    }
    return TL_OK;
}

const char *tl_outline_stored_name(const tl_outline *outline, const char *name)
{
    const tl_entry *tie = tl_table_find(&outline->ties, name, strlen(name));
    return tie ? tie->value : name;
}

const tl_json *tl_tree_empty(tl_arena *arena)
{
    return tl_tree_node(arena, "dict", tl_json_array(arena));
}

void tl_tree_add_tensor(tl_arena *arena, tl_json **tree, const char *name)
{
    if (!*tree) *tree = tl_tree_node(arena, "dict", tl_json_array(arena));
    tl_json_push(arena, (tl_json *)tl_json_at(*tree, 0),
                 tl_tree_pair(arena, tl_tensor_name_to_json(arena, name), tl_tree_tensor(arena)));
}

bool tl_tree_is_flat(const tl_json *tree)
{
    const tl_json *pairs = tl_json_get(tree, "dict");
    for (size_t i = 0; i < tl_json_count(pairs); i++)
        if (!tl_json_is(tl_json_at(tl_json_at(pairs, i), 0), TL_JSON_STRING) ||
            !tl_json_is(tl_json_at(tl_json_at(pairs, i), 1), TL_JSON_STRING))
            return false;
    return pairs;
}

static tl_code merge_pairs(tl_arena *arena, const tl_json *from, tl_table *known, tl_json *into,
                           tl_error *err)
{
    for (size_t i = 0; i < from->length; i++) {
        const tl_json *key = tl_json_at(tl_json_at(from, i), 0);
        const tl_json *node = tl_json_at(tl_json_at(from, i), 1);
        const tl_json *bare = tl_tree_bare_key(key);
        tl_entry *entry = tl_table_insert(known, bare->text, bare->length);
        if (!entry) return tl_no_memory(err);
        if (!entry->value) {
            entry->value = (void *)tl_tree_pair(arena, key, node);
            tl_json_push(arena, into, entry->value);
            TL_TRY(tl_arena_check(arena, TL_OK, err));
            continue;
        }
        const tl_json **own = &((tl_json *)entry->value)->items[1].value;
        const tl_code rc = tl_tree_merge(arena, *own, node, own, err);
        if (rc) return tl_wrap(err, rc, "In %s", tl_json_show(bare).text);
    }
    return TL_OK;
}

tl_code tl_tree_merge(tl_arena *arena, const tl_json *a, const tl_json *b, const tl_json **out,
                      tl_error *err)
{
    *out = a;
    if (tl_json_equal(a, b)) return TL_OK;
    const char *kind = a->kind == TL_JSON_OBJECT ? tl_json_key(a, 0) : "";
    const tl_json *x = tl_json_get(a, kind), *y = tl_json_get(b, kind);
    const bool keyed = tl_streq(kind, "dict");
    if (!tl_json_is(y, TL_JSON_ARRAY) || (!keyed && x->length != y->length))
        return tl_invalid(err, "One part has %s, and another %s", tl_json_show(a).text,
                          tl_json_show(b).text);
    tl_json *merged = tl_json_array(arena);
    tl_table known = {0};
    tl_code rc = keyed ? merge_pairs(arena, x, &known, merged, err) : TL_OK;
    if (keyed && !rc) rc = merge_pairs(arena, y, &known, merged, err);
    tl_table_clear(&known, NULL);
    for (size_t i = 0; !keyed && !rc && i < x->length; i++) {
        rc = tl_tree_merge(arena, tl_json_at(x, i), tl_json_at(y, i), out, err);
        tl_json_push(arena, merged, *out);
    }
    *out = tl_tree_node(arena, kind, merged);
    return tl_arena_check(arena, rc, err);
}

tl_json *tl_manifest_create(tl_arena *arena)
{
    tl_json *manifest = tl_json_object(arena);
    tl_json_set(arena, manifest, "version", tl_json_int(arena, 1));
    tl_json_set_str(arena, manifest, "id", tl_arena_printf(arena, "%016" PRIx64, tl_os_random()));
    return manifest;
}

void tl_manifest_set_tree(tl_arena *arena, tl_json *manifest, const tl_outline *outline)
{
    tl_json_set(arena, manifest, "version", tl_json_int(arena, outline->version));
    tl_json_set(arena, manifest, "tree", outline->tree);
}

tl_code tl_manifest_check(const tl_json *manifest, tl_error *err)
{
    int64_t version;
    TL_TRY(tl_json_in(
        "version", tl_json_need_int(tl_json_get(manifest, "version"), 1, INT64_MAX, &version, err),
        err));
    if (version <= VERSION) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "It has version %" PRId64 " of the checkpoint layout, but this tensorlith knows "
                   "none after %d; upgrade it",
                   version, VERSION);
}

tl_code tl_manifest_read(tl_arena *arena, const tl_json **manifest, tl_outline **outline,
                         tl_error *err)
{
    *outline = NULL;
    if (!*manifest) return TL_OK;
    const char *text = tl_json_str(*manifest);
    tl_code rc = text ? tl_json_parse_strict(arena, text, manifest, err) : TL_OK;
    if (!rc) rc = tl_manifest_check(*manifest, err);
    if (!rc) rc = tl_outline_create(arena, tl_json_get(*manifest, "tree"), NULL, outline, err);
    if (rc) *outline = NULL;
    return rc == TL_RESOURCE_EXHAUSTED ? rc : TL_OK;
}
