/* NumPy's .npz files: zip archives of .npy files. */
#include "formats/container.h"
#include "formats/npy/npy.h"
#include "formats/zipped/zipped.h"
#include "stores/refs/refs.h"

static const char suffix[] = ".npy";
enum { SUFFIX_BYTES = sizeof suffix - 1 };

typedef struct member {
    const char *name;
    tl_zip_entry *entry;
} member;

typedef struct contents {
    tl_zipped archive;
    size_t count;
    member *members;
} contents;

static bool recognizes(tl_bytes head)
{
    const tl_bytes name = tl_zipped_first_name(head);
    return name.size >= SUFFIX_BYTES &&
           tl_bytes_have(name, name.size - SUFFIX_BYTES, suffix, SUFFIX_BYTES);
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_arena *arena = &container->arena;
    contents *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    c->archive.is_safe = container->store->kv->safe;
    TL_TRY(tl_zipped_open(arena, file, &c->archive, err));
    const tl_zip_directory *directory = c->archive.directory;
    if (!(c->members = tl_arena_array(arena, directory->count + 1, sizeof *c->members)))
        return tl_no_memory(err);
    for (tl_zip_entry *e = directory->entries; e < directory->entries + directory->count; e++)
        if (tl_ends_with(e->name, suffix))
            c->members[c->count++] =
                (member){tl_arena_text(arena, e->name, strlen(e->name) - SUFFIX_BYTES), e};
    TL_TRY(tl_arena_check(arena, tl_sort_named(c->members, c->count, sizeof(member), err), err));
    container->state = c;
    return TL_OK;
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const contents *c = container->state;
    return tl_list_named(arena, c->members, c->count, sizeof(member), out, err);
}

/* The header is checked later, with the elements. */
static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const contents *c = container->state;
    const member *m = tl_find_named(c->members, c->count, sizeof *m, path);
    if (!m) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    const tl_referenced_file known = {.store = container->store,
                                      .generation = container->generation,
                                      .size = c->archive.directory->archive_size};
    tl_object *file, *entry = NULL;
    out->kind = TL_ARRAY_NODE;
    TL_TRY(tl_reference_open(&(tl_reference){.file = &known, .size = TL_WHOLE_FILE},
                             (tl_access){.offset = m->entry->header, .size = TL_HEAD_BYTES}, &file,
                             err));
    tl_code rc = tl_zipped_entry(&c->archive, file, m->entry, TL_ZIP_CHECK_NONE, &entry, err);
    if (!rc) rc = tl_npy_format.load(out->description, entry, err);
    tl_object_release(entry);
    tl_object_release(file);
    return rc ? rc : tl_zipped_derive(out->description, &c->archive, m->entry, err);
}

static const tl_container_ops container = {.noun = ".npz file",
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .tree = tl_container_flat_tree};

const tl_format tl_npz_format = {
    TL_CONTAINER_FORMAT("npz", "array", &container),
    .suffixes = TL_NAMES(".npz"),
    .is_safe = true,
    .recognizes = recognizes,
    .load = tl_container_load,
    .locate = tl_plain_locate_flat,
};
