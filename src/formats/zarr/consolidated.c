/* The two forms of consolidated metadata. Zarr v2 keeps it in a key of its own, with an entry for
 * each key. Zarr v3 keeps it in the group's metadata, with an entry for each node. */
#include "formats/zarr/consolidated.h"

#include <stdlib.h>

static const char inline_member[] = "consolidated_metadata";

static bool is_inline(const tl_format *format)
{
    return tl_streq(format->consolidated_key, format->group_key);
}

/* The copy of a group's metadata does not repeat that group's own copies. */
static const tl_json *bare(tl_arena *arena, const tl_json *value)
{
    if (!tl_json_get(value, inline_member)) return value;
    tl_json *stripped = tl_json_edit(arena, value);
    tl_json_set(arena, stripped, inline_member, NULL);
    return stripped;
}

static void add_copy(tl_arena *arena, tl_json *copies, const char *key, const tl_json *value)
{
    tl_json_append(arena, copies, tl_json_string(arena, key), value);
}

static tl_code unpack(tl_arena *arena, const tl_format *format, tl_consolidated *c, tl_error *err)
{
    const bool by_node = is_inline(format);
    const tl_json *holder = by_node ? tl_json_get(c->document, inline_member) : c->document;
    const tl_json *entries = tl_json_get(holder, "metadata");
    int64_t version;
    if (!tl_json_given(holder) || (by_node && !format->is_group(c->document))) return TL_OK;
    if (!tl_json_is(entries, TL_JSON_OBJECT))
        return tl_json_in("metadata", tl_json_expected(entries, "object", err), err);
    TL_TRY(by_node ? tl_json_member_choice(holder, "kind", TL_NAMES("inline"), &(int){0}, err)
                   : tl_json_member_int(holder, "zarr_consolidated_format", 1, 1, &version, err));
    c->copies = tl_json_object(arena);
    if (by_node) add_copy(arena, c->copies, format->group_key, bare(arena, c->document));
    for (size_t i = 0; i < entries->length; i++) {
        const char *key = tl_json_key(entries, i);
        const tl_json *value = tl_json_at(entries, i);
        if (by_node) key = tl_arena_printf(arena, "%s/%s", key, format->metadata_key);
        add_copy(arena, c->copies, key,
                 tl_ends_with(key, format->group_key) ? bare(arena, value) : value);
    }
    return tl_arena_check(arena, TL_OK, err);
}

static size_t depth_of(const char *key)
{
    size_t depth = 0;
    for (; *key; key++) depth += *key == '/';
    return depth;
}

/* zarr-python needs the members of one group next to each other. */
static int compare_entries(const void *a, const void *b)
{
    const char *x = ((const tl_json_item *)a)->key->text, *y = ((const tl_json_item *)b)->key->text;
    const size_t m = depth_of(x), n = depth_of(y);
    return m != n ? (m > n) - (m < n) : strcmp(x, y);
}

static tl_json *inline_holder(tl_arena *arena, const tl_json *entries)
{
    tl_json *holder = tl_json_edit(
        arena, tl_json_literal(arena, "{\"kind\":\"inline\",\"must_understand\":false}"));
    tl_json_set(arena, holder, "metadata", entries);
    return holder;
}

static const tl_json *pack(tl_arena *arena, const tl_format *format, const tl_json *old,
                           const tl_json *copies)
{
    tl_json *entries = tl_json_object(arena), *document = tl_json_edit(arena, old);
    for (size_t i = 0; i < tl_json_count(copies); i++) {
        const char *key = tl_json_key(copies, i), *slash = strrchr(key, '/');
        const tl_json *value = tl_json_at(copies, i);
        if (is_inline(format) && !slash) continue;
        if (is_inline(format)) key = tl_arena_text(arena, key, (size_t)(slash - key));
        if (is_inline(format) && format->is_group(value)) {
            tl_json *marked = tl_json_edit(arena, value);
            tl_json_set(arena, marked, inline_member, inline_holder(arena, tl_json_object(arena)));
            value = marked;
        }
        add_copy(arena, entries, key, value);
    }
    if (!arena->failed && entries->length)
        qsort(entries->items, entries->length, sizeof *entries->items, compare_entries);
    if (is_inline(format)) {
        tl_json_set(arena, document, inline_member, inline_holder(arena, entries));
    } else {
        tl_json_set(arena, document, "metadata", entries);
        tl_json_set(arena, document, "zarr_consolidated_format", tl_json_int(arena, 1));
    }
    return document;
}

const tl_consolidation_ops tl_zarr_consolidation = {
    .unpack = unpack, .pack = pack, .copy_of = bare};
