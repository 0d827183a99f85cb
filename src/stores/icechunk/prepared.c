/* The edits of a commit as bytes, for another process to publish. The chunks are stored already.
 *
 * The bytes are records, which may be joined in any order. Each is a size and a CRC-32C of 4 bytes,
 * and then a FlatBuffer of our own.
 */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

/* The slots of a record, and of its entries. */
enum { ENTRIES };
enum { KEY, ACTION, CONDITION, REF };

/* With SAME_LAYOUT the key is a chunk's, and the condition stands for how its array encodes it. */
enum { REQUIRE, ERASE, PUT, SAME_LAYOUT };
enum { HEAD_BYTES = 8 };
#define IDENTIFIER "Tlp1"

/* Gives no value if the array does not exist. */
static tl_code layout_of(const tl_icechunk_snapshot *snapshot, const char *key, size_t path_length,
                         tl_generation *out, tl_error *err)
{
    const tl_icechunk_node *node =
        tl_icechunk_find_node(snapshot->nodes, snapshot->node_count, key, path_length);
    tl_arena arena = {0};
    const tl_json *json = NULL;
    *out = tl_no_value;
    if (!node) return TL_OK;
    const tl_code rc =
        tl_json_parse(&arena, node->metadata.data, (size_t)node->metadata.size, &json, err);
    tl_json *layout = tl_json_object(&arena);
    for (const char *const *name = TL_NAMES("data_type", "chunk_grid", "codecs", "fill_value");
         *name; name++)
        tl_json_set(&arena, layout, *name, tl_json_get(json, *name));
    const char *text = tl_json_spell(&arena, tl_json_copy(&arena, layout, true));
    *out = tl_icechunk_generation(&(tl_icechunk_ref){
        .kind = TL_ICECHUNK_INLINE, .size = (int64_t)strlen(text), .data = text});
    return tl_arena_finish(&arena, rc, err);
}

/* ---- Preparing ---- */

typedef struct preparing {
    tl_icechunk_ref_writer writer;
    tl_builder entries;
    tl_table arrays;
} preparing;

static void add_entry(preparing *p, const char *key, uint64_t action,
                      const tl_generation *condition, tl_fb_ref ref)
{
    tl_fb_builder *b = &p->writer.builder;
    const tl_fb_ref name = tl_fb_put_text(b, key),
                    bytes = tl_fb_put_vector(b, condition->bytes, condition->length, 1);
    tl_fb_list_add(&p->entries,
                   TL_FB_TABLE(b, [KEY] = {.ref = name}, [ACTION] = tl_fb_number(action, 1),
                               [CONDITION] = {.ref = bytes}, [REF] = {.ref = ref}));
}

static tl_code add_edit(preparing *p, const tl_icechunk_snapshot *snapshot,
                        const tl_icechunk_edit *edit, tl_error *err)
{
    const size_t known = p->arrays.count;
    tl_generation layout;
    add_entry(p, edit->key,
              edit->ref.kind     ? PUT
              : edit->is_written ? ERASE
                                 : REQUIRE,
              &edit->condition,
              edit->ref.kind ? tl_icechunk_ref_encode(&p->writer, NULL, 0, &edit->ref) : 0);
    if (!edit->is_chunk) return TL_OK;
    if (!tl_table_insert(&p->arrays, edit->key, edit->path_length)) return tl_no_memory(err);
    if (p->arrays.count == known) return TL_OK;
    TL_TRY(layout_of(snapshot, edit->key, edit->path_length, &layout, err));
    add_entry(p, edit->key, SAME_LAYOUT, &layout, 0);
    return TL_OK;
}

tl_code tl_icechunk_prepare(tl_commit *commit, tl_builder *out, tl_error *err)
{
    tl_icechunk_commit *c = (tl_icechunk_commit *)commit;
    tl_kv_version *version;
    TL_TRY(tl_icechunk_commit_seal(c, NULL, false, err));
    TL_TRY(tl_versioned_choose(&c->db->versioned, &version, err));
    preparing p = {0};
    tl_fb_builder *b = &p.writer.builder;
    tl_bytes record;
    tl_code rc = TL_OK;
    for (const tl_entry *entry = c->edits.oldest; entry && !rc; entry = entry->newer)
        rc = add_edit(&p, (tl_icechunk_snapshot *)version, entry->value, err);
    const tl_fb_ref root = TL_FB_TABLE(b, [ENTRIES] = {.ref = tl_fb_put_list(b, &p.entries)});
    if (!rc) rc = tl_fb_finish(b, root, IDENTIFIER, &record, err);
    if (!rc) {
        tl_builder_add(out, (uint32_t[]){(uint32_t)record.size, tl_crc32c.checksum(record)},
                       HEAD_BYTES);
        tl_builder_add(out, record.data, (size_t)record.size);
        rc = out->failed ? tl_no_memory(err) : TL_OK;
    }
    c->keeps_files = !rc;
    free(b->data);
    tl_table_clear(&p.arrays, NULL);
    tl_kv_version_release(version);
    return rc;
}

/* ---- Merging ---- */

typedef struct merging {
    tl_icechunk *db;
    const tl_icechunk_snapshot *snapshot;
    tl_prepared_taker take;
    void *arg;
    tl_table files;
    tl_builder paths; /* Of those. */
} merging;

static tl_code malformed(tl_error *err)
{
    return tl_invalid(err, "These are not the changes of a prepared transaction");
}

static tl_code check_layout(const merging *m, const char *key, const tl_generation *then,
                            tl_error *err)
{
    tl_icechunk_key parsed;
    tl_generation now;
    if (!tl_icechunk_key_parse(key, &parsed)) return malformed(err);
    TL_TRY(layout_of(m->snapshot, key, parsed.path_length, &now, err));
    if (tl_generation_equal(&now, then)) return TL_OK;
    const tl_json name = {.kind = TL_JSON_STRING, .length = strlen(key), .text = key};
    return tl_fail(err, TL_ABORTED, "The array of %s was replaced after that chunk was prepared",
                   tl_json_show(&name).text);
}

static tl_code note_file(merging *m, const tl_icechunk_id *file, tl_error *err)
{
    const size_t known = m->files.count;
    if (!tl_table_insert(&m->files, file, sizeof *file)) return tl_no_memory(err);
    if (m->files.count == known) return TL_OK;
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_CHUNK_FILE, file);
    tl_builder_add(&m->paths, &path, sizeof path);
    return m->paths.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code merge_entry(merging *m, tl_fb *fb, tl_fb_table entry, tl_error *err)
{
    const uint64_t action = tl_fb_get_number(fb, entry, ACTION, 1);
    const tl_bytes condition = tl_fb_get_bytes(fb, entry, CONDITION);
    const tl_icechunk_ref ref = action == PUT
                                    ? tl_icechunk_ref_decode(fb, tl_fb_get_table(fb, entry, REF))
                                    : (tl_icechunk_ref){0};
    tl_prepared_change change = {.key = tl_fb_get_text(fb, entry, KEY),
                                 .is_written = action != REQUIRE};
    if (fb->is_damaged || !change.key || action > SAME_LAYOUT || !condition.data ||
        condition.size > (int64_t)sizeof change.condition.bytes ||
        (ref.kind == TL_ICECHUNK_VIRTUAL && !ref.location))
        return malformed(err);
    change.condition.length = (uint8_t)condition.size;
    memcpy(change.condition.bytes, condition.data, change.condition.length);
    if (action == SAME_LAYOUT) return check_layout(m, change.key, &change.condition, err);
    if (ref.kind == TL_ICECHUNK_NATIVE) TL_TRY(note_file(m, &ref.file, err));
    TL_TRY(tl_icechunk_value_open(m->db, &ref, &change.value, err));
    const tl_code rc = m->take(m->arg, &change, err);
    tl_object_release(change.value);
    return rc;
}

static tl_code merge_records(merging *m, const char *data, int64_t size, tl_error *err)
{
    while (size) {
        if (size < 2L * HEAD_BYTES) return malformed(err);
        tl_fb fb = {.data = data + HEAD_BYTES, .size = tl_load_le32(data)};
        if (fb.size > size - HEAD_BYTES || memcmp(fb.data + 4, IDENTIFIER, 4) != 0 ||
            tl_crc32c.checksum((tl_bytes){fb.data, fb.size}) != tl_load_le32(data + 4))
            return malformed(err);
        const tl_fb_vector entries = tl_fb_get_vector(&fb, tl_fb_root(&fb), ENTRIES, 4);
        if (!entries.at) return malformed(err);
        for (uint32_t i = 0; i < entries.count; i++)
            TL_TRY(merge_entry(m, &fb, tl_fb_table_at(&fb, entries, i), err));
        data += HEAD_BYTES + fb.size;
        size -= HEAD_BYTES + fb.size;
    }
    return TL_OK;
}

static tl_code check_file(void *arg, int64_t index, tl_error *err)
{
    const merging *m = arg;
    const char *path = ((const tl_icechunk_path *)m->paths.data)[index].text;
    tl_object *file;
    const tl_code rc = tl_icechunk_open_file(m->db, path, TL_ACCESS_NOTHING, &file, err);
    tl_object_release(file);
    if (rc != TL_DATA_LOSS) return tl_kv_wrap(m->db->base, path, "reading", rc, err);
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The changes need %s. They were prepared for another repository, or garbage "
                   "collection has deleted it",
                   tl_kv_show(m->db->base, path).text);
}

tl_code tl_icechunk_read_prepared(tl_kv *kv, const char *data, size_t size, tl_prepared_taker take,
                                  void *arg, tl_error *err)
{
    merging m = {.db = (tl_icechunk *)kv, .take = take, .arg = arg};
    tl_kv_version *version;
    TL_TRY(tl_versioned_choose(&m.db->versioned, &version, err));
    m.snapshot = (tl_icechunk_snapshot *)version;
    tl_code rc = merge_records(&m, data, (int64_t)size, err);
    if (!rc) rc = tl_parallel_for((int64_t)m.files.count, 0, check_file, &m, err);
    tl_table_clear(&m.files, NULL);
    free(m.paths.data);
    tl_kv_version_release(version);
    return rc;
}

/* ---- One value, as the base64 of its reference ---- */

tl_code tl_icechunk_save_change(tl_commit *commit, tl_change *change, tl_builder *out,
                                tl_error *err)
{
    tl_icechunk_edit *edit = change->staged;
    tl_icechunk_ref_writer writer = {0};
    tl_bytes record;
    TL_TRY(tl_icechunk_commit_seal((tl_icechunk_commit *)commit, &edit->ref.file, true, err));
    edit->owns_file = false;
    const tl_fb_ref root = tl_icechunk_ref_encode(&writer, NULL, 0, &edit->ref);
    const tl_code rc = tl_fb_finish(&writer.builder, root, IDENTIFIER, &record, err);
    if (!rc) tl_base64_encode(out, record.data, (size_t)record.size);
    free(writer.builder.data);
    return rc;
}

static tl_code stage_saved(tl_icechunk_commit *c, tl_change *change, tl_fb fb, tl_error *err)
{
    const tl_icechunk_edit edit = {.key = change->key,
                                   .is_written = true,
                                   .ref = tl_icechunk_ref_decode(&fb, tl_fb_root(&fb)),
                                   .change = change};
    tl_fb_expect(&fb, edit.ref.kind != TL_ICECHUNK_VIRTUAL || edit.ref.location);
    TL_TRY(tl_fb_check(&fb, err));
    TL_TRY(tl_icechunk_key_check(change->key, err));
    if (edit.ref.kind == TL_ICECHUNK_NATIVE)
        TL_TRY(tl_icechunk_commit_adopt(c, &edit.ref.file, err));
    return tl_icechunk_commit_stage(c, &edit, NULL, err);
}

tl_code tl_icechunk_load_change(tl_commit *commit, tl_change *change, tl_bytes saved, tl_error *err)
{
    /* A FlatBuffer of ours has a multiple of 8 bytes. */
    const int64_t size = saved.size / 4 * 3 / 8 * 8;
    char *record = malloc((size_t)size + 1);
    if (!record) return tl_no_memory(err);
    const tl_fb fb = {.data = record,
                      .size = tl_base64_decode(saved.data, record, (size_t)size) ? size : 0};
    const tl_code rc = stage_saved((tl_icechunk_commit *)commit, change, fb, err);
    free(record);
    return rc;
}
