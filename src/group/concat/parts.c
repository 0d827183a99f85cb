/* Finds the parts of a joined group, and opens them. */
#include <errno.h>
#include <stdlib.h>

#include "group/concat/examine.h"
#include "spec/safe.h"

typedef struct finding {
    tl_joined *joined;
    tl_builder parts;
    /* Of the last layer: its origin, and the spec that has, without the path. */
    const tl_part_origin *origin;
    const tl_json *shared;
} finding;

static tl_json *with_path(tl_arena *arena, const tl_json *kvstore, const char *path)
{
    tl_json *moved = tl_json_edit(arena, kvstore);
    tl_json_set_str(arena, moved, "path", path);
    return moved;
}

/* The store is opened at `path`, to which safe mode confines it. */
static tl_code find_origin(finding *f, tl_arena *scratch, const tl_json *layer, const char *path,
                           tl_error *err)
{
    tl_arena *arena = &f->joined->arena;
    tl_json *shared = tl_json_edit(scratch, layer);
    tl_json_set(scratch, shared, "kvstore",
                with_path(scratch, tl_json_get(layer, "kvstore"), NULL));
    TL_TRY(tl_arena_check(scratch, TL_OK, err));
    if (f->origin && !f->origin->store->kv->safe && tl_json_equal(shared, f->shared)) return TL_OK;
    tl_part_origin *origin = tl_arena_zeroed(arena, sizeof *origin);
    tl_spec *spec;
    tl_kvstore *store;
    f->shared = tl_json_copy(arena, shared, false);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_spec_parse(arena, f->shared, &spec, err));
    TL_TRY(tl_context_of_spec(arena, spec->members, f->joined->context, &origin->context, err));
    tl_json_set(arena, spec->members, "context", NULL);
    TL_TRY(tl_open_store(arena, with_path(arena, tl_json_get(spec->members, "kvstore"), path),
                         origin->context, &store, err));
    origin->spec = spec;
    origin->store = store;
    f->origin = origin;
    f->joined->is_remote |= tl_kv_reaches_remote(store->kv);
    if (store->kv->safe) f->joined->flags |= TL_SAFE;
    return TL_OK;
}

static tl_code add_layer(finding *f, tl_arena *scratch, const tl_json *layer, bool expand,
                         tl_error *err)
{
    tl_joined *j = f->joined;
    const char *path = tl_json_get_str(tl_json_get(layer, "kvstore"), "path");
    if (!path) path = "";
    const ptrdiff_t start = expand ? tl_pattern_start(path) : -1;
    tl_key_list paths = {.count = 1, .keys = &path};
    TL_TRY(find_origin(f, scratch, layer,
                       start < 0 ? path : tl_arena_text(scratch, path, (size_t)start), err));
    const tl_kvstore *store = f->origin->store, *named;
    if (!j->store) TL_TRY(tl_kvstore_at(&j->arena, store, path, &j->store, err));
    if (start >= 0) TL_TRY(tl_expand_pattern(scratch, store, path, &paths, err));
    if (!paths.count) {
        TL_TRY(tl_kvstore_at(scratch, store, path, &named, err));
        tl_error_set(err, TL_NOT_FOUND, "Nothing matches %s", tl_kv_show(named, "").text);
        if (err) err->os_error = ENOENT;
        return TL_NOT_FOUND;
    }
    for (size_t i = 0; i < paths.count; i++) {
        tl_part part = {.origin = f->origin};
        TL_TRY(tl_kvstore_at(&j->arena, store, paths.keys[i], &part.store, err));
        tl_builder_add(&f->parts, &part, sizeof part);
    }
    return TL_OK;
}

tl_code tl_joined_find_parts(tl_joined *joined, const tl_json *layers, bool expand, tl_error *err)
{
    finding f = {.joined = joined};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < tl_json_count(layers); i++) {
        tl_arena scratch = {0};
        rc = tl_arena_finish(&scratch, add_layer(&f, &scratch, tl_json_at(layers, i), expand, err),
                             err);
    }
    joined->parts = (tl_part *)(void *)f.parts.data;
    joined->part_count = f.parts.length / sizeof *joined->parts;
    TL_TRY(tl_arena_adopt(&joined->arena, f.parts.data, free, err));
    return f.parts.failed ? tl_no_memory(err) : rc;
}

static tl_code open_group(tl_arena *arena, const tl_joined *joined, const tl_part *part,
                          const tl_format *likely, tl_group **out, tl_error *err)
{
    tl_spec spec = *part->origin->spec;
    spec.members = tl_json_edit(arena, spec.members);
    tl_json_set(arena, spec.members, "kvstore",
                with_path(arena, tl_json_get(spec.members, "kvstore"), part->store->path));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_group_open_at(arena, &spec, part->store, likely, part->origin->context, joined->flags,
                            out, err);
}

static uint64_t version_of(const tl_container *container)
{
    if (!container) return 0;
    const tl_generation lasting =
        tl_kv_lasting_generation(container->store, &container->generation);
    return tl_table_hash(lasting.bytes, lasting.length);
}

tl_code tl_part_open_first(tl_arena *arena, const tl_joined *joined, tl_part *part,
                           const tl_format *likely, tl_group **out, tl_error *err)
{
    TL_TRY(open_group(arena, joined, part, likely, out, err));
    const tl_catalog *catalog = (*out)->catalog;
    /* What lies in an archive has to be found again each time. */
    part->format = tl_kvstore_base(catalog->root) && catalog->root->kv != part->store->kv
                       ? NULL
                       : catalog->format;
    part->is_container = catalog->container;
    part->version = version_of(catalog->container);
    return TL_OK;
}

/* A group, or one of its arrays. */
typedef struct opened {
    tl_refs refs;
    tl_arena arena;
    tl_member member;
} opened;

void tl_opened_part_release(void *arg)
{
    opened *o = arg;
    if (!o || !tl_unref(&o->refs)) return;
    tl_arena_free(&o->arena);
    free(o);
}

static tl_code fail_changed(const tl_part *part, tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION, "%s has changed since the files were joined",
                   tl_kv_show(part->store, "").text);
}

static tl_code reopen_part(tl_arena *arena, const tl_joined *joined, const tl_part *part,
                           tl_group **out, tl_error *err)
{
    TL_TRY(open_group(arena, joined, part, part->format, out, err));
    return version_of((*out)->catalog->container) == part->version ? TL_OK
                                                                   : fail_changed(part, err);
}

static bool has_shape_of(const tl_array *array, const tl_joined_node *node, const tl_part *part)
{
    const int added = node->rank - tl_array_rank(array);
    bool same = !added || (added == 1 && !node->axis && part->length == 1);
    for (int d = added; same && d < node->rank; d++)
        same = array->shape[d - added] == (d == node->axis ? part->length : node->dims[d].upper);
    return same;
}

/* A folder has no version, so what matters of it is compared. */
static tl_code reopen_piece(tl_arena *arena, tl_arena *scratch, tl_joined *joined,
                            const tl_joined_node *node, size_t index, tl_array **out, tl_error *err)
{
    const tl_part *part = &joined->parts[index];
    const tl_cf_encoding *known = node->pieces[index].encoding;
    tl_group *group;
    tl_examined now = {.name = node->name};
    TL_TRY(tl_part_open(scratch, joined, index, &group, err));
    TL_TRY(tl_group_find_here(arena, group, node->name, &now.member, err));
    if (!(*out = now.member.array) || !has_shape_of(*out, node, part) ||
        (*out)->driver->dtype != known->dtype)
        return fail_changed(part, err);
    if (part->is_container) return TL_OK;
    TL_TRY(tl_examine_attributes(scratch, group, &now, err));
    TL_TRY(tl_examine_encoding(scratch, &now, now.attributes, err));
    if (!tl_json_get(now.attributes, "units")) {
        now.encoding.is_time = known->is_time;
        now.encoding.time = known->time;
    }
    return tl_cf_same_encoding(&now.encoding, known) ? TL_OK : fail_changed(part, err);
}

/* With a NULL `node`, the part's group. Threads that come at once may each open it. */
static tl_code open_member(tl_arena *arena, tl_joined *joined, const tl_joined_node *node,
                           size_t part, tl_member *out, tl_error *err)
{
    const uintptr_t key[] = {(uintptr_t)node, part};
    opened *o = tl_lru_get(&joined->open, key, sizeof key);
    const bool is_new = !o;
    if (is_new && !(o = calloc(1, sizeof *o))) return tl_no_memory(err);
    if (is_new) o->refs = 1;
    TL_TRY(tl_arena_adopt(arena, o, tl_opened_part_release, err));
    if (is_new) {
        tl_arena scratch = {0};
        const tl_code rc =
            node ? reopen_piece(&o->arena, &scratch, joined, node, part, &o->member.array, err)
                 : reopen_part(&o->arena, joined, &joined->parts[part], &o->member.group, err);
        TL_TRY(tl_arena_check(&o->arena, tl_arena_finish(&scratch, rc, err), err));
        tl_lru_put(&joined->open, key, sizeof key, o, 1);
    }
    *out = o->member;
    return TL_OK;
}

tl_code tl_part_open(tl_arena *arena, tl_joined *joined, size_t part, tl_group **out, tl_error *err)
{
    tl_member member;
    TL_TRY(open_member(arena, joined, NULL, part, &member, err));
    *out = member.group;
    return TL_OK;
}

tl_code tl_piece_open(tl_arena *arena, tl_joined *joined, const tl_joined_node *node, size_t part,
                      tl_array **out, tl_error *err)
{
    tl_member member;
    TL_TRY(open_member(arena, joined, node, part, &member, err));
    *out = member.array;
    return TL_OK;
}
