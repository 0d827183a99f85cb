/* Reads the ".metadata" of a distributed checkpoint. */
#include "formats/dcp/dcp.h"
#include "formats/model.h"
#include "formats/tree_nodes.h"

typedef struct reader {
    tl_arena *arena;
    tl_table places; /* From a piece's id to the object that says where it lies. */
    tl_table paths;  /* From an entry's name to the keys above it. */
    int64_t left;    /* Of what the entries may take, as a pickle can repeat its values. */
} reader;

static tl_code malformed(const char *what, tl_error *err)
{
    return tl_undecodable(err, "Its %s is missing or invalid", what);
}

static tl_code spend(reader *r, size_t bytes, tl_error *err)
{
    r->left -= (int64_t)bytes;
    return r->left < 0 ? tl_undecodable(err, "It repeats its entries too often")
                       : tl_arena_check(r->arena, TL_OK, err);
}

typedef struct piece_id {
    size_t size;
    char bytes[TL_MAX_KEY + TL_MAX_RANK * sizeof(int64_t)];
} piece_id;

static tl_code identify(reader *r, const char *name, int rank, const int64_t *origin, piece_id *out,
                        tl_error *err)
{
    const size_t length = strlen(name) + 1, numbers = (size_t)rank * sizeof *origin;
    memcpy(out->bytes, name, length);
    if (rank) memcpy(out->bytes + length, origin, numbers);
    out->size = length + numbers;
    return spend(r, out->size, err);
}

static tl_code note_place(reader *r, const tl_pickled *index, const tl_pickled *place,
                          tl_error *err)
{
    const char *name = tl_pickled_string(tl_pickled_get(index, "fqn"));
    const tl_pickled *offset = tl_pickled_get(index, "offset");
    int64_t origin[TL_MAX_RANK];
    int rank = offset && offset->kind != TL_PICKLED_NONE ? -1 : 0;
    piece_id id;
    if (!name || (rank && !tl_pickled_counts(offset, &rank, origin)))
        return malformed("storage_data", err);
    TL_TRY(identify(r, name, rank, origin, &id, err));
    tl_entry *entry = tl_table_insert(&r->places, id.bytes, id.size);
    if (entry) entry->value = (void *)place;
    return entry ? TL_OK : tl_no_memory(err);
}

static tl_code find_place(reader *r, const tl_dcp_entry *entry, tl_dcp_piece *piece, tl_error *err)
{
    piece_id id;
    TL_TRY(identify(r, entry->name, entry->rank, piece->origin, &id, err));
    const tl_entry *found = tl_table_find(&r->places, id.bytes, id.size);
    const tl_pickled *place = found ? found->value : NULL,
                     *transform = tl_pickled_at(tl_pickled_get(place, "transform_descriptors"), 0);
    piece->file = tl_pickled_string(tl_pickled_get(place, "relative_path"));
    if (!piece->file || !tl_pickled_count(tl_pickled_get(place, "offset"), &piece->offset) ||
        !tl_pickled_count(tl_pickled_get(place, "length"), &piece->size))
        return malformed("place in the files", err);
    if (!tl_path_stays_inside(piece->file))
        return tl_undecodable(err, "Its file is %s, which is no name inside the folder",
                              tl_tensor_name_show(piece->file).text);
    if (transform)
        return tl_fail(
            err, TL_UNIMPLEMENTED, "It is stored through the extension %s, which is not supported",
            tl_tensor_name_show(tl_pickled_string(transform) ? transform->text : "").text);
    return spend(r, sizeof *piece + strlen(piece->file), err);
}

static tl_code read_counts(reader *r, const tl_pickled *object, const char *attribute, int *rank,
                           const int64_t **out, tl_error *err)
{
    int64_t numbers[TL_MAX_RANK];
    if (!tl_pickled_counts(tl_pickled_get(object, attribute), rank, numbers))
        return malformed(attribute, err);
    *out = tl_keep_extents(r->arena, *rank, numbers);
    return *out ? spend(r, (size_t)(*rank + 1) * sizeof *numbers, err) : tl_no_memory(err);
}

static tl_code read_tensor(reader *r, const tl_pickled *stored, tl_dcp_entry *entry, tl_error *err)
{
    const tl_pickled *properties = tl_pickled_get(stored, "properties"),
                     *chunks = tl_pickled_get(stored, "chunks"),
                     *type = tl_pickled_get(properties, "dtype");
    if (!type && tl_pickled_is(properties, TL_PICKLED_CALL))
        type = tl_pickled_at(properties->state, 0);
    if (!(entry->dtype = tl_torch_dtype(type))) {
        entry->obstacle =
            tl_arena_printf(r->arena, "a tensor of the type %s", tl_pickled_global(type));
        return spend(r, strlen(entry->obstacle), err);
    }
    entry->rank = -1;
    TL_TRY(read_counts(r, stored, "size", &entry->rank, &entry->shape, err));
    const size_t count = tl_pickled_length(chunks);
    TL_TRY(spend(r, count * sizeof *entry->pieces, err));
    if (!(entry->pieces = tl_arena_zeroed(r->arena, (count + 1) * sizeof *entry->pieces)))
        return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        tl_dcp_piece *piece = &entry->pieces[entry->count];
        TL_TRY(
            read_counts(r, tl_pickled_at(chunks, i), "offsets", &entry->rank, &piece->origin, err));
        TL_TRY(read_counts(r, tl_pickled_at(chunks, i), "sizes", &entry->rank, &piece->shape, err));
        if (!tl_product(entry->rank, piece->shape, 1)) continue;
        TL_TRY(find_place(r, entry, piece, err));
        entry->count++;
    }
    return TL_OK;
}

/* The planner records the keys of a nested dict that it has flattened. Keys that do not give the
 * entry's name are passed over. */
static tl_code find_path(reader *r, tl_dcp_entry *entry, tl_error *err)
{
    const tl_entry *found = tl_table_find(&r->paths, entry->name, strlen(entry->name));
    const tl_pickled *keys = found ? found->value : NULL;
    tl_json *path = tl_json_array(r->arena);
    const char *name = NULL;
    for (size_t i = 0; keys && i < tl_pickled_length(keys) && i < TL_DEEPEST_TREE; i++) {
        const tl_pickled *key = keys->items[i];
        const char *text = tl_pickled_string(key);
        if (text ? !tl_is_utf8(text, key->count) : key->kind != TL_PICKLED_INT) break;
        tl_json_push(r->arena, path,
                     text ? tl_tree_spelled_key(r->arena, tl_json_string(r->arena, text))
                          : tl_json_int(r->arena, key->integer));
        name = tl_tree_name(r->arena, name, tl_json_at(path, i));
        TL_TRY(spend(r, strlen(name), err));
    }
    if (!tl_streq(name, entry->name)) {
        path = tl_json_array(r->arena);
        tl_json_push(r->arena, path, tl_json_string(r->arena, entry->name));
    }
    entry->path = path;
    return spend(r, strlen(entry->name), err);
}

static tl_code read_entry(reader *r, const tl_pickled *stored, tl_dcp_entry *entry, tl_error *err)
{
    TL_TRY(find_path(r, entry, err));
    if (tl_ends_with(tl_pickled_maker(stored), ".TensorStorageMetadata"))
        return read_tensor(r, stored, entry, err);
    if (!(entry->pieces = tl_arena_zeroed(r->arena, sizeof *entry->pieces)))
        return tl_no_memory(err);
    entry->count = 1;
    return find_place(r, entry, entry->pieces, err);
}

static tl_code read_all(reader *r, const tl_pickled *root, tl_dcp_entry **out, size_t *count,
                        tl_error *err)
{
    const tl_pickled *stored = tl_pickled_get(root, "state_dict_metadata"),
                     *places = tl_pickled_get(root, "storage_data"),
                     *paths = tl_pickled_get(root, "planner_data");
    if (!tl_pickled_is(stored, TL_PICKLED_DICT)) return malformed("state_dict_metadata", err);
    if (!tl_pickled_is(places, TL_PICKLED_DICT)) return malformed("storage_data", err);
    for (size_t i = 0; i < places->count; i += 2)
        TL_TRY(note_place(r, places->items[i], places->items[i + 1], err));
    for (size_t i = 0; tl_pickled_is(paths, TL_PICKLED_DICT) && i < paths->count; i += 2) {
        const char *name = tl_pickled_string(paths->items[i]);
        tl_entry *path = name ? tl_table_insert(&r->paths, name, strlen(name)) : NULL;
        if (name && !path) return tl_no_memory(err);
        if (path) path->value = paths->items[i + 1];
    }
    *count = stored->count / 2;
    if (!(*out = tl_arena_zeroed(r->arena, (*count + 1) * sizeof **out))) return tl_no_memory(err);
    for (size_t i = 0; i < *count; i++) {
        const char *name = (*out)[i].name = tl_pickled_string(stored->items[2 * i]);
        if (!name || !tl_is_utf8(name, strlen(name))) return malformed("name of an entry", err);
        const tl_code rc = read_entry(r, stored->items[2 * i + 1], &(*out)[i], err);
        if (rc) return tl_wrap(err, rc, "In the entry %s", tl_tensor_name_show(name).text);
    }
    return TL_OK;
}

tl_code tl_dcp_read_metadata(tl_arena *arena, tl_object *file, tl_dcp_entry **entries,
                             size_t *count, tl_error *err)
{
    tl_cursor cursor = {.file = file};
    const tl_pickled *root;
    tl_code rc = tl_pickle_read(arena, &cursor, &root, NULL, err);
    reader r = {.arena = arena, .left = tl_torch_unfolded_limit(cursor.taken)};
    if (!rc) rc = read_all(&r, root, entries, count, err);
    tl_table_clear(&r.places, NULL);
    tl_table_clear(&r.paths, NULL);
    tl_cursor_release(&cursor);
    return tl_arena_check(arena, rc, err);
}
