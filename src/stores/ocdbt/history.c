/* OCDBT's manifests and the nodes of its version tree, from bytes and to bytes. */
#include <stdlib.h>

#include "stores/ocdbt/format.h"

static const char manifest_magic[] = "\x0c\xdb\x3a\x2a", node_magic[] = "\x0c\xdb\x12\x34";

typedef enum field {
    END,
    NUMBER,
    HEIGHT,
    FILE_ID,
    OFFSET,
    SIZE,
    KEYS,
    TREE_BYTES,
    VALUE_BYTES,
    COUNT,
    TIME,
    FIELDS
} field;

static const int widths[FIELDS] = {[HEIGHT] = 1, [TIME] = 8};

/* The columns of the three kinds of list. */
static const field of_versions[] = {NUMBER, HEIGHT,     FILE_ID,     OFFSET, SIZE,
                                    KEYS,   TREE_BYTES, VALUE_BYTES, TIME,   END},
                   of_spans[] = {NUMBER, FILE_ID, OFFSET, SIZE, COUNT, TIME, END},
                   of_top_spans[] = {NUMBER, FILE_ID, OFFSET, SIZE, COUNT, TIME, HEIGHT, END};

typedef struct decoder {
    tl_arena *arena;
    tl_ocdbt_cursor in;
    tl_ocdbt_paths paths;
    int64_t memory;
} decoder;

/* `height` is for lists that do not store it. */
static tl_code take_list(decoder *d, const field *fields, int height, tl_ocdbt_version **out,
                         size_t *count, tl_error *err)
{
    tl_ocdbt_cursor columns[FIELDS];
    *count = tl_ocdbt_take(&d->in, TL_VARINT);
    for (const field *f = fields; *f; f++)
        columns[*f] = tl_ocdbt_column(&d->in, *count, widths[*f]);
    if (d->in.failed) return tl_ocdbt_expect_end(&d->in, err);
    TL_TRY(tl_ocdbt_charge(&d->memory, *count, sizeof **out, err));
    *out = tl_arena_array(d->arena, *count, sizeof **out);
    if (!*out) return tl_no_memory(err);
    for (tl_ocdbt_version *v = *out; v < *out + *count; v++) {
        uint64_t row[FIELDS] = {[HEIGHT] = (uint64_t)height, [COUNT] = 1};
        for (const field *f = fields; *f; f++) row[*f] = tl_ocdbt_take(&columns[*f], widths[*f]);
        *v = (tl_ocdbt_version){.number = row[NUMBER],
                                .time = row[TIME],
                                .height = (int)row[HEIGHT],
                                .totals = {row[KEYS], row[TREE_BYTES], row[VALUE_BYTES]},
                                .count = row[COUNT]};
        if (v->number <= (v == *out ? 0 : v[-1].number))
            return tl_ocdbt_damaged(err, "Its versions are out of order");
        if (v->height > TL_OCDBT_MAX_HEIGHT)
            return tl_ocdbt_damaged(err, "It refers to a tree that is %d levels deep", v->height);
        if (fields == of_versions && row[OFFSET] == UINT64_MAX && row[SIZE] == UINT64_MAX &&
            !v->height)
            continue;
        TL_TRY(tl_ocdbt_make_location(&d->paths, row[FILE_ID], row[OFFSET], row[SIZE], &v->location,
                                      err));
    }
    return TL_OK;
}

static void put_list(tl_builder *body, const field *fields, const tl_ocdbt_paths *paths,
                     const tl_ocdbt_version *list, size_t count)
{
    tl_ocdbt_put(body, count, TL_VARINT);
    for (const field *f = fields; *f; f++) {
        for (size_t i = 0; i < count; i++) {
            const tl_ocdbt_version *v = &list[i];
            const uint64_t row[FIELDS] = {
                [NUMBER] = v->number,
                [HEIGHT] = (uint64_t)v->height,
                [FILE_ID] = *f == FILE_ID ? tl_ocdbt_path_id(paths, &v->location) : 0,
                [OFFSET] = v->location.path ? (uint64_t)v->location.offset : UINT64_MAX,
                [SIZE] = v->location.path ? (uint64_t)v->location.size : UINT64_MAX,
                [KEYS] = v->totals.keys,
                [TREE_BYTES] = v->totals.tree_bytes,
                [VALUE_BYTES] = v->totals.value_bytes,
                [COUNT] = v->count,
                [TIME] = v->time};
            tl_ocdbt_put(body, row[*f], widths[*f]);
        }
    }
}

/* Either kind of list may be NULL, and is left out then. */
static void put_history(tl_builder *body, const tl_ocdbt_history *h, const field *versions,
                        const field *spans)
{
    tl_ocdbt_paths paths = {0, calloc(h->version_count + h->span_count + 1, sizeof *paths.items)};
    body->failed |= !paths.items;
    if (!paths.items) return;
    for (size_t i = 0; i < h->version_count; i++)
        paths.items[paths.count++] = h->versions[i].location;
    for (size_t i = 0; i < h->span_count; i++) paths.items[paths.count++] = h->spans[i].location;
    tl_ocdbt_put_paths(body, &paths);
    if (versions) put_list(body, versions, &paths, h->versions, h->version_count);
    if (spans) put_list(body, spans, &paths, h->spans, h->span_count);
    free(paths.items);
}

static tl_code take_config(tl_ocdbt_cursor *in, tl_ocdbt_config *config, tl_error *err)
{
    for (size_t i = 0; i < sizeof config->uuid; i++)
        config->uuid[i] = (unsigned char)tl_ocdbt_take(in, 1);
    const uint64_t kind = tl_ocdbt_take(in, TL_VARINT), max_inline = tl_ocdbt_take(in, TL_VARINT),
                   max_node = tl_ocdbt_take(in, TL_VARINT), arity = tl_ocdbt_take(in, 1),
                   method = tl_ocdbt_take(in, TL_VARINT);
    config->level = method == 1 ? (int32_t)tl_ocdbt_take(in, 4) : 0;
    if (in->failed) return tl_ocdbt_expect_end(in, err);
    if (kind > 1 || method > 1)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its kind of %s is too new to be read",
                       kind > 1 ? "manifest" : "compression");
    if (max_inline > TL_OCDBT_MAX_INLINE || max_node > UINT32_MAX || arity < 1 || arity > 16)
        return tl_ocdbt_damaged(err, "Its configuration is out of range");
    config->numbered = kind;
    config->compressed = method;
    config->max_inline = (int64_t)max_inline;
    config->max_node = (int64_t)max_node;
    config->arity = (int64_t)arity;
    return TL_OK;
}

static tl_code take_manifest(decoder *d, tl_ocdbt_config *config, tl_ocdbt_history *h,
                             tl_error *err)
{
    TL_TRY(take_config(&d->in, config, err));
    if (config->numbered) return tl_ocdbt_expect_end(&d->in, err);
    TL_TRY(tl_ocdbt_take_paths(d->arena, &d->in, &(tl_ocdbt_location){.path = ""}, &d->paths,
                               &d->memory, err));
    TL_TRY(take_list(d, of_versions, 0, &h->versions, &h->version_count, err));
    TL_TRY(take_list(d, of_top_spans, 0, &h->spans, &h->span_count, err));
    if (!h->version_count) return tl_ocdbt_damaged(err, "It has no versions");
    for (size_t i = 0; i < h->span_count; i++) {
        const tl_ocdbt_version *span = &h->spans[i];
        if (span->number >= h->versions->number || span->height < 1 ||
            (span->height + 1) * config->arity >= 64 || (i && span->height >= span[-1].height))
            return tl_ocdbt_damaged(err, "Its version tree is out of order or too deep");
    }
    return tl_ocdbt_expect_end(&d->in, err);
}

tl_code tl_ocdbt_decode_manifest(tl_arena *arena, tl_bytes stored, tl_ocdbt_config *config,
                                 tl_ocdbt_history *out, tl_error *err)
{
    tl_scratch space = {0};
    decoder d = {.arena = arena};
    *out = (tl_ocdbt_history){0};
    tl_code rc = tl_ocdbt_unwrap(stored, manifest_magic, &space, &d.in, err);
    if (!rc) rc = take_manifest(&d, config, out, err);
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_ocdbt_encode_manifest(const tl_ocdbt_config *config, const tl_ocdbt_history *history,
                                 tl_builder *out, tl_error *err)
{
    tl_builder body = {0};
    tl_builder_add(&body, config->uuid, sizeof config->uuid);
    tl_ocdbt_put(&body, config->numbered, TL_VARINT);
    tl_ocdbt_put(&body, (uint64_t)config->max_inline, TL_VARINT);
    tl_ocdbt_put(&body, (uint64_t)config->max_node, TL_VARINT);
    tl_ocdbt_put(&body, (uint64_t)config->arity, 1);
    tl_ocdbt_put(&body, config->compressed, TL_VARINT);
    if (config->compressed) tl_ocdbt_put(&body, (uint64_t)config->level, 4);
    if (!config->numbered) put_history(&body, history, of_versions, of_top_spans);
    return tl_ocdbt_wrap(config, manifest_magic, &body, out, err);
}

static tl_code take_node(decoder *d, const tl_ocdbt_location *from, int *arity, int *height,
                         tl_ocdbt_history *h, tl_error *err)
{
    *arity = (int)tl_ocdbt_take(&d->in, 1);
    *height = (int)tl_ocdbt_take(&d->in, 1);
    TL_TRY(tl_ocdbt_take_paths(d->arena, &d->in, from, &d->paths, &d->memory, err));
    TL_TRY(*height ? take_list(d, of_spans, *height - 1, &h->spans, &h->span_count, err)
                   : take_list(d, of_versions, 0, &h->versions, &h->version_count, err));
    if (!h->span_count && !h->version_count) return tl_ocdbt_damaged(err, "It has no entries");
    return tl_ocdbt_expect_end(&d->in, err);
}

tl_code tl_ocdbt_decode_history(tl_arena *arena, tl_bytes stored, const tl_ocdbt_location *from,
                                int *arity, int *height, tl_ocdbt_history *out, tl_error *err)
{
    tl_scratch space = {0};
    decoder d = {.arena = arena};
    *out = (tl_ocdbt_history){0};
    tl_code rc = tl_ocdbt_unwrap(stored, node_magic, &space, &d.in, err);
    if (!rc) rc = take_node(&d, from, arity, height, out, err);
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_ocdbt_encode_history(const tl_ocdbt_config *config, int height,
                                const tl_ocdbt_history *history, tl_builder *out, tl_error *err)
{
    tl_builder body = {0};
    tl_ocdbt_put(&body, (uint64_t)config->arity, 1);
    tl_ocdbt_put(&body, (uint64_t)height, 1);
    put_history(&body, history, height ? NULL : of_versions, height ? of_spans : NULL);
    return tl_ocdbt_wrap(config, node_magic, &body, out, err);
}
