/* Reads the links of a group, in each of their three forms, and follows paths along them. */
#include <stdlib.h>

#include "formats/container.h"
#include "formats/hdf5/object.h"

enum { HAS_ORDER = 0x04, HAS_TYPE = 0x08, HAS_CHARACTER_SET = 0x10 };
enum { HARD_LINK = 0, SOFT_LINK = 1, EXTERNAL_LINK = 64 };
enum { CACHED_SOFT_LINK = 2, LINK_NAME_TREE = 5 };

/* For one path: its soft and external links, and its names, with those in the links. */
enum { MOST_JUMPS = 32, MOST_STEPS = 1024 };

typedef struct collector {
    tl_arena *keep;
    tl_builder links;
    tl_hdf5_cursor names; /* The local heap of a symbol table. */
    const tl_hdf5_fractal_heap *heap;
} collector;

/* Copies the link's text. */
static tl_code add_link(tl_hdf5_reader *r, collector *to, tl_hdf5_link link)
{
    if (!*link.name || strchr(link.name, '/') || tl_streq(link.name, "."))
        return tl_hdf5_damaged(r, "a link has an impossible name");
    const char **texts[] = {&link.name, &link.path, &link.file};
    for (size_t i = 0; i < TL_COUNT(texts); i++) {
        if (!*texts[i]) continue;
        TL_TRY(tl_hdf5_charge(r, (int64_t)(strlen(*texts[i]) + sizeof link)));
        *texts[i] = tl_arena_copy(to->keep, *texts[i]);
    }
    tl_builder_add(&to->links, &link, sizeof link);
    return to->links.failed ? tl_no_memory(r->err) : TL_OK;
}

static tl_code take_symbol(tl_hdf5_reader *r, void *arg, tl_hdf5_cursor c)
{
    collector *to = arg;
    tl_hdf5_link link = {0};
    TL_TRY(tl_hdf5_local_heap_text(r, to->names, tl_hdf5_length(&c), &link.name));
    link.address = tl_hdf5_address(&c);
    if (tl_hdf5_number(&c, 4) == CACHED_SOFT_LINK) {
        tl_hdf5_take(&c, 4);
        link.address = TL_HDF5_NOWHERE;
        TL_TRY(tl_hdf5_local_heap_text(r, to->names, tl_hdf5_number(&c, 4), &link.path));
    }
    return add_link(r, to, link);
}

static const char *take_counted(tl_hdf5_reader *r, tl_hdf5_cursor *c, int count_size)
{
    const tl_hdf5_cursor text = tl_hdf5_take(c, tl_hdf5_number(c, count_size));
    return tl_arena_text(r->arena, text.at, (size_t)text.left);
}

/* A link of a type that a program has defined gets neither an address nor a path. */
static tl_code take_link(tl_hdf5_reader *r, collector *to, tl_hdf5_cursor c)
{
    const int version = tl_hdf5_byte(&c), flags = tl_hdf5_byte(&c),
              type = flags & HAS_TYPE ? tl_hdf5_byte(&c) : HARD_LINK;
    tl_hdf5_link link = {.address = TL_HDF5_NOWHERE,
                         .order = flags & HAS_ORDER ? tl_hdf5_number(&c, 8) : 0};
    if (flags & HAS_CHARACTER_SET) tl_hdf5_take(&c, 1);
    link.name = take_counted(r, &c, 1 << (flags & 3));
    if (type == HARD_LINK) link.address = tl_hdf5_address(&c);
    if (type == SOFT_LINK) link.path = take_counted(r, &c, 2);
    if (type == EXTERNAL_LINK) {
        tl_hdf5_take(&c, 3);
        link.file = tl_hdf5_text(&c, false);
        link.path = tl_hdf5_text(&c, false);
    }
    return version != 1 || c.overran ? tl_hdf5_damaged(r, "a link is cut short")
                                     : add_link(r, to, link);
}

static tl_code take_record(tl_hdf5_reader *r, void *arg, tl_hdf5_cursor record)
{
    tl_hdf5_cursor link;
    tl_hdf5_take(&record, 4);
    TL_TRY(tl_hdf5_fractal_heap_get(r, ((collector *)arg)->heap, record, &link));
    return take_link(r, arg, link);
}

static tl_code take_message(tl_hdf5_reader *r, collector *to, const tl_hdf5_message *message)
{
    tl_hdf5_cursor c = message->body;
    const bool is_dense = message->type == TL_HDF5_LINK_INFO;
    if (message->type == TL_HDF5_LINK) return take_link(r, to, c);
    if (!is_dense && message->type != TL_HDF5_SYMBOL_TABLE) return TL_OK;
    if (is_dense) {
        tl_hdf5_take(&c, 1);
        tl_hdf5_take(&c, tl_hdf5_byte(&c) & 1 ? 8 : 0);
    }
    int64_t parts[2];
    for (int i = 0; i < 2; i++) parts[i] = tl_hdf5_address(&c);
    if (is_dense && parts[0] < 0) return TL_OK;
    TL_TRY(tl_hdf5_prefetch(r, parts, 2, sizeof *parts));
    if (is_dense) {
        TL_TRY(tl_hdf5_fractal_heap_read(r, parts[0], &to->heap));
        return tl_hdf5_btree2_walk(r, parts[1], LINK_NAME_TREE, take_record, to);
    }
    TL_TRY(tl_hdf5_local_heap_read(r, parts[1], &to->names));
    return tl_hdf5_symbols_walk(r, parts[0], take_symbol, to);
}

static tl_code make_links(tl_hdf5_reader *r, const void *address, tl_arena *keep, const void **out)
{
    tl_hdf5_header header;
    collector c = {.keep = keep};
    tl_hdf5_links *made = tl_arena_zeroed(keep, sizeof *made);
    if (!made) return tl_no_memory(r->err);
    tl_code rc = tl_hdf5_header_read(r, *(const int64_t *)address, &header);
    for (size_t i = 0; !rc && i < header.count; i++) rc = take_message(r, &c, &header.messages[i]);
    tl_hdf5_link *links = (void *)c.links.data;
    TL_TRY(tl_arena_adopt(keep, links, free, r->err));
    if (rc) return rc;
    *made = (tl_hdf5_links){.count = c.links.length / sizeof *links, .links = links};
    if (links) qsort(links, made->count, sizeof *links, tl_compare_names);
    for (size_t i = 1; links && i < made->count; i++)
        if (tl_streq(links[i - 1].name, links[i].name))
            return tl_hdf5_damaged(r, "a group has two links of one name");
    *out = made;
    return TL_OK;
}

tl_code tl_hdf5_links_of(tl_hdf5_reader *r, int64_t address, const tl_hdf5_links **out)
{
    return tl_hdf5_memo(r, "links", address, make_links, &address, (const void **)out);
}

/* ---- Paths ---- */

typedef struct resolver {
    tl_hdf5_reader *r;
    int jumps, steps;
} resolver;

static tl_code follow(resolver *s, const tl_hdf5_node *group, const tl_hdf5_link *link,
                      const tl_hdf5_node **out);

/* Moves the reader to the node's file, and gives a copy of the node. */
static tl_code arrive(tl_hdf5_reader *r, tl_hdf5_node node, const tl_hdf5_node **out)
{
    tl_hdf5_node *copy;
    if (r->file != node.file) TL_TRY(tl_hdf5_reader_finish(r, TL_OK));
    r->file = node.file;
    TL_TRY(tl_hdf5_allocate(r, 1, sizeof node, (void *)&copy));
    *copy = node;
    *out = copy;
    return TL_OK;
}

static tl_hdf5_node root_of(tl_hdf5_file *file)
{
    return (tl_hdf5_node){.file = file, .address = file->root, .path = ""};
}

static tl_code walk(resolver *s, tl_hdf5_node start, const char *path, const tl_hdf5_node **out)
{
    tl_hdf5_reader *r = s->r;
    TL_TRY(arrive(r, *path == '/' ? root_of(start.file) : start, out));
    while (*out && *(path += strspn(path, "/"))) {
        const size_t length = strcspn(path, "/");
        const char *name = tl_arena_text(r->arena, path, length);
        const tl_hdf5_links *group;
        path += length;
        if (tl_streq(name, ".")) continue;
        TL_TRY(tl_hdf5_links_of(r, (*out)->address, &group));
        const tl_hdf5_link *link = group->count
                                       ? bsearch((const void *)&name, group->links, group->count,
                                                 sizeof *link, tl_compare_names)
                                       : NULL;
        if (link) TL_TRY(follow(s, *out, link, out));
        if (!link) *out = NULL;
    }
    return TL_OK;
}

static tl_code make_file(tl_hdf5_reader *r, const void *name, tl_arena *keep, const void **out)
{
    tl_arena scratch = {0};
    tl_referenced_file stored;
    tl_object *object = NULL;
    tl_hdf5_file *file = NULL;
    tl_code rc =
        tl_hdf5_open_beside(r->file->stored.store, &scratch, name,
                            (tl_access){.size = TL_HDF5_HEAD_BYTES}, &stored, &object, r->err);
    if (!rc)
        rc = tl_kv_wrap(stored.store, "", "reading",
                        tl_hdf5_file_open(keep, stored.store, object, &file, r->err), r->err);
    tl_object_release(object);
    *out = file;
    return tl_arena_finish(&scratch, rc, r->err);
}

static tl_code follow(resolver *s, const tl_hdf5_node *group, const tl_hdf5_link *link,
                      const tl_hdf5_node **out)
{
    tl_hdf5_reader *r = s->r;
    if (++s->steps > MOST_STEPS || (link->path && ++s->jumps > MOST_JUMPS))
        return tl_undecodable(r->err, "Its links form a loop, or lead too deep");
    tl_hdf5_node node = *group;
    TL_TRY(arrive(r, node, out));
    if (link->file) {
        const void *file;
        TL_TRY(tl_hdf5_memo(r, link->file, TL_HDF5_NOWHERE, make_file, link->file, &file));
        node = root_of((tl_hdf5_file *)file);
    }
    if (link->path) {
        TL_TRY(walk(s, node, link->path, out));
        if (!*out && link->file)
            return tl_fail(r->err, TL_NOT_FOUND, "It refers to %s in %s, which does not exist",
                           tl_tensor_name_show(link->path).text,
                           tl_kv_show(node.file->stored.store, "").text);
        if (!*out) return TL_OK;
        node = **out;
    } else {
        if (link->address < 0) return tl_hdf5_unsupported(r, "a link of a user-defined type");
        TL_TRY(tl_hdf5_charge(r, (int64_t)(strlen(group->path) + strlen(link->name))));
        node.address = link->address;
        node.path =
            tl_arena_printf(r->arena, "%s%s%s", group->path, *group->path ? "/" : "", link->name);
        node.parent = group;
    }
    node.above = group;
    return arrive(r, node, out);
}

tl_code tl_hdf5_resolve(tl_hdf5_reader *r, const char *path, const tl_hdf5_node **out)
{
    return walk(&(resolver){.r = r}, root_of(r->file), path, out);
}

tl_code tl_hdf5_follow(tl_hdf5_reader *r, const tl_hdf5_node *group, const tl_hdf5_link *link,
                       const tl_hdf5_node **out)
{
    return follow(&(resolver){.r = r}, group, link, out);
}
