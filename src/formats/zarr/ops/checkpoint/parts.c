/* Saves in parts. Each process writes its pieces into shared arrays and then a receipt, whose key
 * is its number. Finalizing checks the receipts against each other, and publishes the arrays. */
#include <inttypes.h>

#include "formats/tree_nodes.h"
#include "formats/zarr/ops/checkpoint/layout.h"
#include "kv/later_sync.h"

enum { MOST_PARTS = 1 << 20 };

static tl_code find_staging(tl_saving *s, const char **staging, const tl_kvstore **folder,
                            tl_error *err)
{
    TL_TRY(tl_json_require(s->options, TL_NAMES("staging"), err));
    TL_TRY(tl_json_member_str(s->options, "staging", staging, err));
    return tl_subfolder(&s->base.arena, s->output->side, tl_staging_folder(s->output, *staging),
                        folder, err);
}

typedef struct summing {
    const tl_saving *saving;
    uint32_t *sums;
} summing;

static tl_code sum_tensor(void *arg, int64_t index, tl_error *err)
{
    const summing *self = arg;
    return tl_tensor_checksum(&self->saving->tensors[index], &self->sums[index], err);
}

/* The sums show whether parts that hold the same piece agree on it. A piece is of the tensor that
 * has its position in the outline, or else the one under "tensor". */
static tl_code describe_pieces(tl_saving *s, tl_json *pieces, tl_error *err)
{
    static const int64_t zeros[TL_MAX_RANK];
    tl_arena *arena = &s->base.arena;
    summing all = {s, tl_arena_zeroed(arena, (s->count + 1) * sizeof *all.sums)};
    if (!all.sums) return tl_no_memory(err);
    TL_TRY(tl_parallel_for((int64_t)s->count, TL_MIB, sum_tensor, &all, err));
    const tl_entry *named = s->outline->tensors.oldest;
    for (size_t i = 0, position = 0; i < s->count; i++) {
        const tl_named_tensor *t = &s->tensors[i];
        for (; named->value != s->folders[i]; position++) named = named->newer;
        const int rank = t->buffer.rank;
        tl_json *piece = tl_json_object(arena);
        if (position != i)
            tl_json_set(arena, piece, "tensor", tl_json_int(arena, (int64_t)position));
        tl_json_set(arena, piece, "of",
                    tl_json_ints(arena, rank, t->shape ? t->shape : t->buffer.shape));
        tl_json_set(arena, piece, "origin",
                    tl_json_ints(arena, rank, t->origin ? t->origin : zeros));
        tl_json_set(arena, piece, "shape", tl_json_ints(arena, rank, t->buffer.shape));
        tl_json_set(arena, piece, "crc32", tl_json_int(arena, all.sums[i]));
        tl_json_push(arena, pieces, piece);
    }
    return TL_OK;
}

/* Nothing counts before the receipt is finished, so local files are synced together. */
static tl_code write_pieces(tl_saving *s, const tl_kvstore *data, tl_error *err)
{
    tl_flush flush = {0};
    tl_scope scope;
    tl_scope_enter(&scope, &tl_syncing_later, s->output->ops->swaps ? &flush : NULL);
    const tl_code rc = tl_zarr_write_tensors(s, data, err);
    tl_scope_leave(&scope);
    if (!rc) tl_saving_let_go(s);
    return s->output->ops->swaps ? tl_kv_flush(data, &flush, rc, err) : rc;
}

tl_code tl_save_part(tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const char *staging = NULL;
    const tl_kvstore *data = s->output->store;
    const tl_json *record;
    int64_t part = 0;
    tl_receipt receipt = {0};
    TL_TRY(find_staging(s, &staging, &receipt.folder, err));
    TL_TRY(tl_json_require(s->options, TL_NAMES("part", "parts"), err));
    TL_TRY(tl_json_member_int(s->options, "parts", 1, MOST_PARTS, &s->parts, err));
    TL_TRY(tl_json_member_int(s->options, "part", 0, s->parts - 1, &part, err));
    if (!tl_output_is_in_place(s->output))
        TL_TRY(tl_subfolder(arena, receipt.folder, TL_DATA_FOLDER, &data, err));
    tl_json *pieces = tl_json_array(arena);
    TL_TRY(describe_pieces(s, pieces, err));
    TL_TRY(tl_staging_join(s->output, staging, &record, err));

    receipt.key = tl_arena_printf(arena, "%" PRId64, part);
    receipt.json = tl_json_edit(arena, record);
    tl_json_set(arena, receipt.json, "parts", tl_json_int(arena, s->parts));
    tl_json_set(arena, receipt.json, "tree", s->outline->tree);
    tl_json_set(arena, receipt.json, "attrs", s->attrs);
    tl_json_set(arena, receipt.json, "pieces", pieces);
    TL_TRY(tl_receipt_begin(arena, &receipt, err));
    TL_TRY(write_pieces(s, data, err));
    return tl_receipt_finish(arena, &receipt, err);
}

/* The different pieces of one tensor, as a list. */
typedef struct piece {
    const struct piece *next;
    const tl_json *json;
    int64_t part, missing; /* Elements that this piece and those after it leave uncovered. */
    int rank;
    int64_t extents[]; /* The origin, then the shape. */
} piece;

typedef struct tally {
    tl_arena *arena;
    tl_table tensors; /* From names to pieces. */
    const tl_json *tree;
    tl_json *attrs, *receipts;
} tally;

static tl_code parse_piece(tl_arena *arena, const tl_json *json, piece **out, int64_t *total,
                           tl_error *err)
{
    int rank = -1;
    int64_t of[TL_MAX_RANK];
    TL_TRY(tl_json_need_ints(tl_json_get(json, "of"), 0, TL_INF, &rank, of, err));
    piece *p = *out = tl_arena_zeroed(arena, sizeof *p + 2 * (size_t)rank * sizeof *of);
    if (!p) return tl_no_memory(err);
    p->json = json;
    p->rank = rank;
    *total = tl_product(rank, of, 1);
    TL_TRY(tl_json_need_ints(tl_json_get(json, "origin"), 0, TL_INF, &rank, p->extents, err));
    TL_TRY(tl_json_need_ints(tl_json_get(json, "shape"), 0, TL_INF, &rank, p->extents + rank, err));
    for (int d = 0; d < rank; d++)
        if (p->extents[d] + p->extents[rank + d] > of[d])
            return tl_json_expected(json, "a piece within its tensor", err);
    return TL_OK;
}

static bool overlap(const piece *a, const piece *b)
{
    for (int d = 0, rank = a->rank; d < rank; d++)
        if (tl_max(a->extents[d], b->extents[d]) >=
            tl_min(a->extents[d] + a->extents[rank + d], b->extents[d] + b->extents[rank + d]))
            return false;
    return true;
}

/* `tensor` is an entry of the outline. */
typedef tl_code (*piece_visitor)(void *arg, const tl_entry *tensor, const tl_json *json,
                                 tl_error *err);

static tl_code visit_pieces(const tl_outline *outline, const tl_json *receipt, piece_visitor visit,
                            void *arg, tl_error *err)
{
    const tl_json *pieces = tl_json_get(receipt, "pieces");
    const tl_entry *tensor = outline->tensors.oldest;
    for (int64_t i = 0, position = 0; i < (int64_t)tl_json_count(pieces); i++) {
        const tl_json *json = tl_json_at(pieces, (size_t)i);
        int64_t wanted = i;
        tl_json_to_int(tl_json_get(json, "tensor"), &wanted);
        for (; tensor && position < wanted; position++) tensor = tensor->newer;
        if (!tensor || position != wanted)
            return tl_json_expected(json, "a piece of the next tensor", err);
        const tl_code rc = visit(arg, tensor, json, err);
        if (rc) return tl_wrap(err, rc, "In tensor \"%s\"", tensor->key);
    }
    return TL_OK;
}

static tl_code add_piece(void *arg, const tl_entry *name, const tl_json *json, tl_error *err)
{
    tally *t = arg;
    piece *p;
    int64_t total;
    TL_TRY(parse_piece(t->arena, json, &p, &total, err));
    tl_entry *entry = tl_table_insert(&t->tensors, name->key, name->length);
    if (!entry) return tl_no_memory(err);
    p->next = entry->value;
    p->part = (int64_t)tl_json_count(t->receipts);
    if (p->next && !tl_json_equal(tl_json_get(json, "of"), tl_json_get(p->next->json, "of")))
        return tl_invalid(err, "Its shape differs from that in part %" PRId64, p->next->part);
    for (const piece *other = p->next; other; other = other->next) {
        if (!overlap(p, other)) continue;
        if (tl_json_equal(json, other->json)) return TL_OK;
        const bool same = !memcmp(p->extents, other->extents, 2 * (size_t)p->rank * sizeof total);
        return tl_invalid(err, "Its %s part %" PRId64,
                          same ? "values differ from those in" : "piece overlaps that of",
                          other->part);
    }
    p->missing =
        (p->next ? p->next->missing : total) - tl_product(p->rank, p->extents + p->rank, 1);
    entry->value = p;
    return TL_OK;
}

static tl_code add_receipt(tally *t, const tl_json *receipt, tl_error *err)
{
    const tl_json *attrs = tl_json_get(receipt, "attrs");
    tl_outline *outline;
    TL_TRY(tl_outline_create(t->arena, tl_json_get(receipt, "tree"), NULL, &outline, err));
    TL_TRY(
        tl_tree_merge(t->arena, t->tree ? t->tree : outline->tree, outline->tree, &t->tree, err));
    if (tl_json_is(attrs, TL_JSON_OBJECT)) TL_TRY(tl_json_merge(t->arena, t->attrs, attrs, err));
    TL_TRY(visit_pieces(outline, receipt, add_piece, t, err));
    for (const tl_entry *name = outline->tensors.oldest; name; name = name->newer)
        if (!tl_table_insert(&t->tensors, name->key, name->length)) return tl_no_memory(err);
    return TL_OK;
}

static tl_code check_parts(tally *t, const tl_kvstore *folder, const tl_json *record, tl_error *err)
{
    TL_TRY(tl_manifest_check(record, err));
    for (int64_t part = 0, parts = 1, said = 0; part < parts; part++, parts = said) {
        const char *key = tl_arena_printf(t->arena, "%" PRId64, part);
        const tl_json *receipt;
        TL_TRY(tl_arena_check(t->arena, TL_OK, err));
        TL_TRY(tl_read_json(t->arena, folder, key, &receipt, NULL, err));
        if (!receipt || !tl_json_equal(tl_json_get(receipt, "id"), tl_json_get(record, "id")))
            return tl_invalid(err, "Part %" PRId64 " has not been saved", part);
        tl_code rc = tl_json_in("parts",
                                tl_json_need_int(tl_json_get(receipt, "parts"), part ? parts : 1,
                                                 part ? parts : MOST_PARTS, &said, err),
                                err);
        if (!rc) rc = add_receipt(t, receipt, err);
        if (rc) return tl_wrap(err, rc, "In part %" PRId64, part);
        tl_json_push(t->arena, t->receipts, receipt);
    }
    TL_TRY(tl_arena_check(t->arena, TL_OK, err));
    for (const tl_entry *entry = t->tensors.oldest; entry; entry = entry->newer) {
        const piece *last = entry->value;
        if (!last) return tl_invalid(err, "No part has tensor \"%s\"", entry->key);
        if (last->missing)
            return tl_invalid(err, "No part has %" PRId64 " of the elements of tensor \"%s\"",
                              last->missing, entry->key);
    }
    return tl_receipts_check_run(t->receipts, err);
}

/* A part replaces its receipt before it writes. So if the receipts are still those that were
 * checked, the data that has been taken is theirs. */
static tl_code check_unchanged(tl_arena *arena, const tl_kvstore *folder, const tl_json *receipts,
                               tl_error *err)
{
    for (size_t part = 0; part < receipts->length; part++) {
        const char *key = tl_arena_printf(arena, "%zu", part);
        const tl_json *now;
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(tl_read_json(arena, folder, key, &now, NULL, err));
        if (!now || !tl_json_equal(now, tl_json_at(receipts, part)))
            return tl_fail(err, TL_ABORTED, "Part %zu is being saved again", part);
    }
    return TL_OK;
}

typedef struct checking {
    tl_arena *arena;
    const tl_kvstore *data;
} checking;

static tl_code check_piece(void *arg, const tl_entry *tensor, const tl_json *json, tl_error *err)
{
    tl_arena *arena = ((checking *)arg)->arena;
    const tl_kvstore *folder;
    tl_array *array, *view;
    tl_term terms[TL_MAX_RANK];
    piece *p;
    uint32_t sum = 0;
    TL_TRY(parse_piece(arena, json, &p, &(int64_t){0}, err));
    TL_TRY(tl_subfolder(arena, ((checking *)arg)->data, tensor->value, &folder, err));
    TL_TRY(tl_zarr_checkpoints.open_tensor(arena, folder, &array, err));
    for (int d = 0; d < p->rank; d++)
        terms[d] = tl_slice(p->extents[d], p->extents[d] + p->extents[p->rank + d], 1);
    TL_TRY(tl_array_keep(arena, tl_array_index(array, terms, p->rank, TL_INDEX_DEFAULT, &view, err),
                         &view, err));
    TL_TRY(tl_array_stream(view, tl_add_to_checksum, &sum, err));
    int64_t expected;
    return tl_json_to_int(tl_json_get(json, "crc32"), &expected) && expected == sum
               ? TL_OK
               : tl_fail(err, TL_FAILED_PRECONDITION,
                         "An earlier attempt has overwritten it; save the part again");
}

static tl_code check_values(const tl_kvstore *data, const tl_json *receipt, tl_arena *arena,
                            tl_error *err)
{
    tl_outline *outline;
    TL_TRY(tl_outline_create(arena, tl_json_get(receipt, "tree"), NULL, &outline, err));
    return visit_pieces(outline, receipt, check_piece, &(checking){arena, data}, err);
}

static bool is_in_outline(const void *arg, const char *key)
{
    const tl_outline *outline = arg;
    return tl_ends_with(key, "/") ? tl_table_find(&outline->folders, key, strlen(key)) != NULL
                                  : tl_outline_owns(outline, key);
}

/* Puts the data out of the parts' reach, and makes sure that it is what they have vouched for. */
static tl_code take_parts(tl_saving *s, const char *staging, const tl_kvstore *folder,
                          const tl_json *receipts, tl_error *err)
{
    tl_output *output = s->output;
    const tl_kvstore *data = output->store;
    if (tl_output_is_in_place(output)) {
        output->new_nodes = tl_checkpoint_nodes(output->arena, &s->outline->folders);
        TL_TRY(tl_staging_seal(output, staging, err));
    } else {
        TL_TRY(tl_zarr_inspect(output, err));
        TL_TRY(output->ops->adopt(output, tl_staging_folder(output, staging), is_in_outline,
                                  s->outline, &folder, err));
        TL_TRY(tl_subfolder(output->arena, folder, TL_DATA_FOLDER, &data, err));
    }
    const bool is_contested = tl_receipts_are_contested(receipts);
    for (size_t part = 0; is_contested && part < receipts->length; part++) {
        tl_arena arena = {0};
        const tl_code rc = tl_arena_finish(
            &arena, check_values(data, tl_json_at(receipts, part), &arena, err), err);
        if (rc) return tl_wrap(err, rc, "Cannot finalize: In part %zu", part);
    }
    return check_unchanged(output->arena, folder, receipts, err);
}

static tl_code let_parts_in(void *arg, tl_error *err)
{
    tl_output *output = arg;
    return tl_claim_write(output, TL_WRITING, output->claim.nodes, output->claim.work, err);
}

tl_code tl_finalize_parts(tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const char *staging = NULL;
    const tl_kvstore *folder;
    const tl_json *record;
    TL_TRY(find_staging(s, &staging, &folder, err));
    TL_TRY(tl_saving_begin_stage(s, err));
    TL_TRY(tl_read_json(arena, folder, TL_STAGING_RECORD, &record, NULL, err));
    if (!tl_streq(tl_json_get_str(record, "staging"), staging))
        return tl_fail(err, TL_FAILED_PRECONDITION, "No parts are staged as \"%s\"", staging);
    tl_json_to_double(tl_json_get(record, "time"), &s->started);

    tally t = {.arena = arena, .attrs = tl_json_object(arena), .receipts = tl_json_array(arena)};
    tl_code rc = check_parts(&t, folder, record, err);
    tl_table_clear(&t.tensors, NULL);
    if (!rc) t.tree = tl_json_copy(arena, t.tree, false); /* The receipts share its nodes. */
    if (!rc) rc = tl_tree_restore_keys(arena, t.tree, err);
    if (!rc) rc = tl_outline_create(arena, t.tree, NULL, &s->outline, err);
    if (rc == TL_INVALID_ARGUMENT) return tl_wrap(err, TL_FAILED_PRECONDITION, "Cannot finalize");
    if (rc) return rc;
    s->attrs = t.attrs;
    rc = take_parts(s, staging, folder, t.receipts, err);
    if (rc && s->output->role == TL_OWNER && s->output->claim.json)
        tl_run_steadily(let_parts_in, s->output, &(tl_error){0});
    if (!rc) rc = tl_zarr_write_groups(s, err);
    return rc ? rc : tl_zarr_publish(s, err);
}
