/* An HDF5 or netCDF-4 file as a container, whose groups and datasets are read when they are asked
 * for. */
#include <stdlib.h>

#include "formats/hdf5/dataset.h"
#include "platform/lock.h"

/* Links can give a few groups countless paths. A file may be listed under this many paths, and so
 * many more for each of its groups. */
enum { SPARE_PATHS = 4096, PATHS_PER_GROUP = 64 };

enum { HEADERS_PER_FETCH = 64 };

typedef struct state {
    tl_hdf5_file *file;
    tl_table paths, groups; /* Those that have been listed. Under the state's lock. */
} state;

static void free_state(void *arg)
{
    tl_table_clear(&((state *)arg)->paths, NULL);
    tl_table_clear(&((state *)arg)->groups, NULL);
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    state *s = tl_arena_zeroed(&container->arena, sizeof *s);
    if (!s) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(&container->arena, s, free_state, err));
    TL_TRY(tl_hdf5_file_open(&container->arena, container->store, file, &s->file, err));
    container->state = s;
    return TL_OK;
}

/* One call on the container, and the member that it is about. */
typedef struct call {
    const tl_container *container;
    tl_arena scratch;
    tl_hdf5_reader r;
    const tl_hdf5_node *node; /* NULL if there is none. */
    tl_hdf5_object object;
    bool is_netcdf;
} call;

static bool is_member(const tl_hdf5_object *object)
{
    return tl_hdf5_is_group(&object->header) ||
           (tl_hdf5_is_dataset(&object->header) && object->role != TL_HDF5_BARE_DIMENSION);
}

static tl_code reach(call *c, const char *path)
{
    TL_TRY(tl_hdf5_reader_finish(&c->r, TL_OK));
    c->r.file = ((state *)c->container->state)->file;
    TL_TRY(tl_hdf5_resolve(&c->r, path, &c->node));
    if (c->node) TL_TRY(tl_hdf5_object_read(&c->r, c->node->address, &c->object));
    if (c->node && !is_member(&c->object)) c->node = NULL;
    return TL_OK;
}

static tl_code begin(call *c, const tl_container *container, const char *path, tl_error *err)
{
    *c = (call){.container = container, .r = {.arena = &c->scratch, .err = err}};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    TL_TRY(reach(c, path));
    if (!c->node)
        TL_TRY(reach(c, tl_arena_printf(&c->scratch, "%.*s" TL_HDF5_NON_COORDINATE "%s",
                                        (int)(name - path), path, name)));
    return c->node ? tl_hdf5_is_netcdf(&c->r, &c->is_netcdf) : TL_OK;
}

static tl_code finish(call *c, tl_code code)
{
    return tl_arena_finish(&c->scratch, tl_hdf5_reader_finish(&c->r, code), c->r.err);
}

/* The same, and has a failure name the file and the member. */
static tl_code finish_at(call *c, const char *path, tl_code code)
{
    code = finish(c, code);
    if (code && *path) code = tl_wrap(c->r.err, code, "In %s", tl_tensor_name_show(path).text);
    return tl_kv_wrap(c->container->store, "", "reading", code, c->r.err);
}

/* ---- Listing ---- */

/* What one link of a group leads to. */
typedef struct member {
    const char *name;
    int64_t order;
    const tl_hdf5_node *group;
    const tl_hdf5_link *link;
    tl_node_kind kind;
    bool is_unlimited; /* Of a dimension. */
} member;

static bool is_same(const tl_hdf5_node *a, const tl_hdf5_node *b)
{
    const tl_referenced_file *x = &a->file->stored, *y = &b->file->stored;
    return a->address == b->address && tl_streq(x->store->path, y->store->path) &&
           tl_generation_equal(&x->generation, &y->generation);
}

/* A link back to a group on the way here is no member, or a walk would never end. */
static tl_code classify(tl_hdf5_reader *r, void *arg)
{
    member *m = arg;
    const tl_hdf5_node *node;
    tl_hdf5_object object;
    tl_hdf5_space space;
    TL_TRY(tl_hdf5_follow(r, m->group, m->link, &node));
    for (const tl_hdf5_node *above = m->group; node && above; above = above->above)
        if (is_same(above, node)) node = NULL;
    if (!node) return TL_OK;
    TL_TRY(tl_hdf5_header_read(r, node->address, &object.header));
    if (tl_hdf5_is_group(&object.header)) m->kind = TL_GROUP_NODE;
    if (!tl_hdf5_is_dataset(&object.header)) return TL_OK;
    TL_TRY(tl_hdf5_attributes_read(r, &object.header, &object.attributes));
    TL_TRY(tl_hdf5_role_of(r, object.attributes, &object.role));
    if (is_member(&object)) m->kind = TL_ARRAY_NODE;
    if (!object.role) return TL_OK;
    TL_TRY(tl_hdf5_space_of(r, &object.header, &space));
    m->is_unlimited = space.rank && space.most[0] < 0;
    return TL_OK;
}

/* A member that cannot be read is taken for an array, and opening that tells why. */
static tl_code read_members(call *c, member **out, size_t *count)
{
    tl_hdf5_reader *r = &c->r;
    const tl_hdf5_links *group;
    TL_TRY(tl_hdf5_links_of(r, c->node->address, &group));
    TL_TRY(tl_hdf5_allocate(r, (int64_t)group->count, sizeof **out, (void *)out));
    *count = group->count;
    for (size_t i = 0; i < group->count; i++) {
        const tl_hdf5_link *link = &group->links[i];
        member *m = &(*out)[i];
        *m = (member){.name = link->name, .order = link->order, .group = c->node, .link = link};
        if (c->is_netcdf && tl_starts_with(m->name, TL_HDF5_NON_COORDINATE))
            m->name += strlen(TL_HDF5_NON_COORDINATE);
        if (r->file != c->node->file) TL_TRY(tl_hdf5_reader_finish(r, TL_OK));
        r->file = c->node->file;
        if (i % HEADERS_PER_FETCH == 0)
            TL_TRY(tl_hdf5_prefetch(r, &link->address, group->count - i, sizeof *link));
        const tl_code rc = tl_hdf5_briefly(r, classify, m);
        const bool leads_away = link->path && (rc == TL_NOT_FOUND || rc == TL_PERMISSION_DENIED);
        if (rc && !leads_away && !tl_hdf5_is_local_fault(r, rc)) return rc;
        if (rc) m->kind = TL_ARRAY_NODE;
    }
    return TL_OK;
}

static tl_code count_path(const call *c, const char *folder)
{
    state *s = c->container->state;
    const uint64_t path = tl_table_hash(folder, strlen(folder)),
                   file_path = tl_table_hash(c->node->file->stored.store->path,
                                             strlen(c->node->file->stored.store->path));
    const uint64_t group[] = {file_path, (uint64_t)c->node->address};
    tl_lock(s);
    const bool is_counted = tl_table_insert(&s->paths, &path, sizeof path) &&
                            tl_table_insert(&s->groups, group, sizeof group),
               is_tangled = s->paths.count > SPARE_PATHS + PATHS_PER_GROUP * s->groups.count;
    tl_unlock(s);
    if (!is_counted) return tl_no_memory(c->r.err);
    return is_tangled ? tl_undecodable(c->r.err, "Links lead to its groups by too many paths")
                      : TL_OK;
}

static tl_code list_members(call *c, tl_arena *arena, const char *folder, tl_key_list *out)
{
    member *members;
    size_t count, kept = 0;
    TL_TRY(count_path(c, folder));
    TL_TRY(read_members(c, &members, &count));
    const char **names = tl_arena_array(arena, count, sizeof *names);
    if (!names) return tl_no_memory(c->r.err);
    for (const member *m = members; m < members + count; m++)
        if (m->kind)
            names[kept++] =
                tl_arena_printf(arena, "%s%s", m->name, m->kind == TL_GROUP_NODE ? "/" : "");
    qsort((void *)names, kept, sizeof *names, tl_compare_names);
    *out = (tl_key_list){.count = kept, .keys = names};
    return tl_arena_check(arena, TL_OK, c->r.err);
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    call c;
    *out = (tl_key_list){0};
    tl_code rc = begin(&c, container, folder, err);
    if (!rc && c.node) rc = list_members(&c, arena, folder, out);
    return finish_at(&c, folder, rc);
}

/* ---- Members ---- */

static tl_code describe(call *c, tl_container_member *out)
{
    tl_description *description = out->description;
    const tl_hdf5_file *file = c->node->file;
    if (file != ((state *)c->container->state)->file) {
        out->file = file->stored.store;
        out->path = tl_arena_copy(&description->arena, c->node->path);
        description->generation = file->stored.generation;
    }
    TL_TRY(tl_hdf5_describe(&c->r, c->node, &c->object, description));
    return tl_hdf5_attributes_json(&c->r, c->object.attributes, c->is_netcdf, &description->arena,
                                   NULL, &description->attributes);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    call c;
    const tl_code rc = begin(&c, container, path, err);
    if (rc || !c.node) return finish_at(&c, path, rc);
    out->kind = tl_hdf5_is_group(&c.object.header) ? TL_GROUP_NODE : TL_ARRAY_NODE;
    return finish(&c, out->kind == TL_ARRAY_NODE ? describe(&c, out) : TL_OK);
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    call c;
    tl_code rc = begin(&c, container, path, err);
    if (!rc && c.node)
        rc = tl_hdf5_attributes_json(&c.r, c.object.attributes, c.is_netcdf, arena, NULL, out);
    return finish_at(&c, path, rc);
}

static int compare_members(const void *a, const void *b)
{
    const int64_t x = ((const member *)a)->order, y = ((const member *)b)->order;
    return x == y ? tl_compare_names(a, b) : x < y ? -1 : 1;
}

static tl_code add_group_details(call *c, tl_arena *arena, tl_json *out)
{
    tl_json *order = tl_json_array(arena), *unlimited = tl_json_array(arena);
    member *members;
    size_t count;
    TL_TRY(read_members(c, &members, &count));
    qsort(members, count, sizeof *members, compare_members);
    for (const member *m = members; m < members + count; m++) {
        if (m->kind == TL_ARRAY_NODE) tl_json_push(arena, order, tl_json_string(arena, m->name));
        if (m->is_unlimited) tl_json_push(arena, unlimited, tl_json_string(arena, m->name));
    }
    tl_json_set(arena, out, "order", order);
    tl_json_set(arena, out, "unlimited", unlimited);
    return TL_OK;
}

static tl_code details(const tl_container *container, tl_arena *arena, const char *path,
                       tl_json *out, tl_error *err)
{
    call c;
    const tl_json *values;
    tl_code rc = begin(&c, container, path, err);
    if (!rc && c.node)
        rc = tl_hdf5_attributes_json(&c.r, c.object.attributes, c.is_netcdf, arena, out, &values);
    if (!rc && c.node)
        rc = tl_hdf5_is_group(&c.object.header)
                 ? add_group_details(&c, arena, out)
                 : tl_hdf5_add_details(&c.r, c.node, &c.object, arena, out);
    return finish_at(&c, path, rc);
}

tl_code tl_hdf5_constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    return TL_OK;
}

static const tl_container_ops container = {.noun = "HDF5 file",
                                           .has_groups = true,
                                           .head_bytes = TL_HDF5_HEAD_BYTES,
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .attributes = attributes,
                                           .details = details,
                                           .list_chunks = tl_hdf5_list_chunks};

const tl_format tl_hdf5_format = {
    TL_FILE_FORMAT("hdf5"),
    .url_member = "dataset",
    .members = TL_NAMES("dataset"),
    .defaults = "{}",
    .container = &container,
    .is_safe = true,
    .recognizes = tl_hdf5_recognizes,
    .load = tl_container_load,
    .constrain = tl_hdf5_constrain,
    .locate = tl_hdf5_locate,
    .suffixes = TL_NAMES(".h5", ".hdf5", ".he5", ".nc", ".nc4", ".mat"),
};
