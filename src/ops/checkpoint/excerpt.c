/* Takes from a checkpoint's tree the part that a job reads. */
#include "formats/tree_nodes.h"
#include "group/concat/concat.h"
#include "ops/checkpoint/contents.h"

typedef struct walk {
    tl_arena *arena;
    const tl_excerpt_request *request;
    const char *prefix; /* Of the names in the whole tree. */
    tl_excerpt *excerpt;
    tl_table *left_out; /* From the name of each excluded tensor to its member. */
} walk;

typedef struct place {
    const char *name, *path; /* NULL at the root. The path is the folder without its last slash. */
    bool is_left_out;
} place;

/* NULL unless the node is a dict, a list or a tuple. */
static const tl_json *entries_of(const tl_json *node)
{
    const tl_json *content = tl_json_is(node, TL_JSON_OBJECT) ? tl_json_at(node, 0) : NULL;
    return tl_json_is(content, TL_JSON_ARRAY) ? content : NULL;
}

static const tl_json *entry_at(tl_arena *arena, const tl_json *node, size_t index,
                               const tl_json **key)
{
    const tl_json *entry = tl_json_at(entries_of(node), index);
    const bool is_keyed = tl_json_get(node, "dict");
    *key = is_keyed ? tl_json_at(entry, 0) : tl_json_uint(arena, index);
    return is_keyed ? tl_json_at(entry, 1) : entry;
}

/* As `keys` chooses for a load, or as any group's member is excluded. */
static bool is_excluded(const tl_json *names, place at)
{
    for (size_t i = 0; i < tl_json_count(names); i++) {
        const tl_json *name = tl_json_at(names, i);
        if (tl_starts_with(at.name, name->text) && at.name[strlen(name->text)] == '.') return true;
    }
    return tl_is_excluded(names, at.name) || tl_is_excluded(names, at.path);
}

static place place_below(const walk *w, place at, const tl_json *key)
{
    const char *part = tl_escape_name(w->arena, tl_tree_name(w->arena, NULL, key));
    place below = {.name = tl_tree_name(w->arena, at.name, key),
                   .path = at.path ? tl_arena_printf(w->arena, "%s/%s", at.path, part) : part};
    below.is_left_out = at.is_left_out || is_excluded(w->request->excluded, below);
    return below;
}

static void note_member(const walk *w, place at)
{
    const char *member = w->request->is_container ? at.name : at.path;
    tl_entry *entry = tl_table_insert(&w->excerpt->members, member, strlen(member));
    w->arena->failed |= !entry;
    if (!entry) return;
    if (at.is_left_out) {
        tl_entry *name = tl_table_insert(w->left_out, at.name, strlen(at.name));
        w->arena->failed |= !name;
        if (name) name->value = entry->key;
        return;
    }
    entry->value = tl_json_array(w->arena);
    tl_json_push(w->arena, entry->value, tl_json_string(w->arena, at.name));
}

static const tl_json *refuse(const walk *w, place at, const char *what)
{
    if (!w->excerpt->unusable.code)
        tl_error_set(&w->excerpt->unusable, TL_UNIMPLEMENTED,
                     "The entry %s is %s. Use \"exclude\" to leave it out",
                     tl_tensor_name_show(at.name).text, what);
    return NULL;
}

/* The first name that is tied to an excluded tensor takes it over. Later ones are tied to that. */
static const tl_json *take_over(const walk *w, const char *member, place at)
{
    tl_entry *renamed = tl_table_insert(&w->excerpt->renamed, member, strlen(member));
    w->arena->failed |= !renamed;
    if (!renamed) return NULL;
    if (renamed->value)
        return tl_tree_node(w->arena, "tied", tl_tensor_name_to_json(w->arena, renamed->value));
    renamed->value = (void *)at.name;
    tl_json *names = tl_json_array(w->arena);
    tl_json_push(w->arena, names, tl_json_string(w->arena, at.name));
    tl_table_find(&w->excerpt->members, member, strlen(member))->value = names;
    return tl_tree_tensor(w->arena);
}

static const tl_json *take_leaf(const walk *w, const tl_json *node, place at)
{
    const char *what = tl_json_get_str(node, "object");
    const tl_json *tied = tl_json_get(node, "tied");
    if (at.is_left_out) return NULL;
    if (what) return refuse(w, at, tl_arena_printf(w->arena, "%s, which is not rebuilt", what));
    if (tl_json_get(node, "value") || tl_json_get(node, "float"))
        tl_json_append(w->arena, w->excerpt->values, tl_tensor_name_to_json(w->arena, at.name),
                       node);
    if (!tied) return node;
    const char *stored = tl_tensor_name_from_json(w->arena, tied);
    if (!tl_starts_with(stored, w->prefix))
        return refuse(w, at,
                      tl_arena_printf(w->arena, "tied to %s, which lies outside the source",
                                      tl_json_show(tied).text));
    const char *name = stored + strlen(w->prefix);
    const tl_entry *excluded = tl_table_find(w->left_out, name, strlen(name));
    if (excluded) return take_over(w, excluded->value, at);
    return tl_tree_node(w->arena, "tied", tl_tensor_name_to_json(w->arena, name));
}

/* A tie may come before its tensor, so all tensors are noted first. */
static void note_members(const walk *w, const tl_json *node, place at)
{
    const tl_json *key;
    if (tl_json_str(node) || tl_json_get(node, "random_key")) note_member(w, at);
    for (size_t i = 0; i < tl_json_count(entries_of(node)) && !w->arena->failed; i++) {
        const tl_json *entry = tl_tree_unwrap(entry_at(w->arena, node, i, &key));
        note_members(w, entry, place_below(w, at, key));
    }
}

/* NULL if it is left out. A list of which only some entries stay becomes a dict. */
static const tl_json *take(const walk *w, const tl_json *node, place at)
{
    const tl_json *entries = entries_of(node), *key;
    if (!entries) return take_leaf(w, node, at);
    tl_json *pairs = tl_json_array(w->arena), *nodes = tl_json_array(w->arena);
    for (size_t i = 0; i < entries->length && !w->arena->failed; i++) {
        const tl_json *entry = entry_at(w->arena, node, i, &key);
        const tl_json *kept = tl_tree_rewrap(
            w->arena, entry, take(w, tl_tree_unwrap(entry), place_below(w, at, key)));
        if (kept) tl_json_push(w->arena, pairs, tl_tree_pair(w->arena, key, kept));
        tl_json_push(w->arena, nodes, kept);
    }
    if (at.is_left_out) return NULL;
    return tl_json_get(node, "dict") || tl_json_count(nodes) < entries->length
               ? tl_tree_node(w->arena, "dict", pairs)
               : tl_tree_node(w->arena, tl_json_key(node, 0), nodes);
}

/* The node in the request's folder, or NULL. Sets the prefix. */
static const tl_json *find_root(walk *w)
{
    const tl_json *node = w->request->tree;
    for (const char *rest = w->request->folder; node && *rest;) {
        const tl_json *above = node, *key;
        const size_t length = strcspn(rest, "/");
        node = NULL;
        for (size_t i = 0; !node && i < tl_json_count(entries_of(above)); i++) {
            const tl_json *entry = entry_at(w->arena, above, i, &key);
            const char *name = tl_tree_name(w->arena, NULL, key),
                       *part = tl_escape_name(w->arena, name);
            if (strlen(part) != length || !tl_starts_with(rest, part)) continue;
            node = tl_tree_unwrap(entry);
            w->prefix = tl_arena_printf(w->arena, "%s%s.", w->prefix, name);
        }
        rest += length + (rest[length] == '/');
    }
    return entries_of(node) ? node : NULL;
}

static void clear_members(void *excerpt)
{
    tl_table_clear(&((tl_excerpt *)excerpt)->members, NULL);
    tl_table_clear(&((tl_excerpt *)excerpt)->renamed, NULL);
}

/* Adds each tied name to those of its tensor. */
static tl_code name_ties(tl_arena *arena, const tl_excerpt *e, tl_error *err)
{
    tl_table by_name = {0};
    for (const tl_entry *member = e->members.oldest; member; member = member->newer) {
        const tl_json *stored = tl_json_at(member->value, 0);
        tl_entry *entry = stored ? tl_table_insert(&by_name, stored->text, stored->length) : NULL;
        if (entry) entry->value = member->value;
        arena->failed |= stored && !entry;
    }
    for (const tl_entry *tie = e->outline->ties.oldest; tie; tie = tie->newer) {
        const tl_entry *names = tl_table_find(&by_name, tie->value, strlen(tie->value));
        if (names) tl_json_push(arena, names->value, tl_json_string(arena, tie->key));
    }
    tl_table_clear(&by_name, NULL);
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_excerpt_create(tl_arena *arena, const tl_excerpt_request *request, tl_excerpt **out,
                          tl_error *err)
{
    tl_table left_out = {0};
    walk w = {.arena = arena, .request = request, .prefix = "", .left_out = &left_out};
    const tl_json *root = find_root(&w);
    tl_excerpt *e = w.excerpt = *out = root ? tl_arena_zeroed(arena, sizeof *e) : NULL;
    if (!e) return tl_arena_check(arena, TL_OK, err);
    e->is_container = request->is_container;
    e->values = tl_json_object(arena);
    TL_TRY(tl_arena_adopt(arena, e, clear_members, err));
    note_members(&w, root, (place){0});
    root = take(&w, root, (place){0});
    tl_table_clear(&left_out, NULL);
    TL_TRY(tl_outline_create(arena, root, NULL, &e->outline, err));
    return name_ties(arena, e, err);
}

static const tl_entry *find_member(const tl_excerpt *excerpt, const char *member)
{
    return excerpt ? tl_table_find(&excerpt->members, member, strlen(member)) : NULL;
}

const tl_json *tl_excerpt_names(const tl_excerpt *excerpt, const char *member)
{
    const tl_entry *entry = find_member(excerpt, member);
    return entry ? entry->value : NULL;
}

bool tl_excerpt_leaves_out(const tl_excerpt *excerpt, const char *member)
{
    const tl_entry *entry = find_member(excerpt, member);
    return entry && !entry->value;
}

const char *tl_excerpt_new_name(const tl_excerpt *excerpt, const char *member)
{
    const tl_entry *entry =
        excerpt ? tl_table_find(&excerpt->renamed, member, strlen(member)) : NULL;
    return entry ? entry->value : NULL;
}

tl_code tl_excerpt_require_whole(const tl_excerpt *excerpt, tl_error *err)
{
    if (!excerpt || !excerpt->unusable.code) return TL_OK;
    *err = excerpt->unusable;
    return err->code;
}
