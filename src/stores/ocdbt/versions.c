/* OCDBT's tree of versions: searching it, adding to its end and cutting off its start.
 *
 * The numbers fix its shape. A node of height h holds those that agree, less one, in all but their
 * last (h + 1) * arity bits. The manifest has the latest versions, and one span of each height.
 */
#include <stdlib.h>

#include "platform/os.h"
#include "stores/ocdbt/parts.h"

static const tl_ocdbt_version *oldest(const tl_ocdbt_history *h)
{
    return h->span_count ? h->spans : h->versions;
}

static const tl_ocdbt_version *last(const tl_ocdbt_history *h)
{
    return h->version_count ? tl_ocdbt_newest(h) : &h->spans[h->span_count - 1];
}

uint64_t tl_ocdbt_count_versions(const tl_ocdbt_history *history)
{
    uint64_t count = history->version_count;
    for (size_t i = 0; i < history->span_count; i++) count += history->spans[i].count;
    return count;
}

/* Its versions must come after `previous`, so no node is reached twice. */
static tl_code load_span(const tl_ocdbt *db, const tl_ocdbt_config *config,
                         const tl_ocdbt_version *span, uint64_t previous, tl_arena *arena,
                         tl_ocdbt_history *out, tl_error *err)
{
    tl_scratch stored = {0};
    int arity, height;
    tl_code rc = tl_work_check(err);
    if (!rc) rc = tl_ocdbt_read_record(db->data, &span->location, &stored, err);
    if (!rc)
        rc = tl_ocdbt_decode_history(arena, (tl_bytes){stored.data, span->location.size},
                                     &span->location, &arity, &height, out, err);
    tl_scratch_release(&stored);
    if (!rc && (arity != config->arity || height != span->height ||
                last(out)->number != span->number || oldest(out)->number <= previous))
        rc = tl_ocdbt_damaged(err, "It is not the one that its parent describes");
    return rc ? tl_failure(tl_ocdbt_wrap_error(db->data, "version node", &span->location, rc, err))
              : TL_OK;
}

static tl_code review_after(const tl_ocdbt *db, const tl_ocdbt_config *config,
                            const tl_ocdbt_history *h, uint64_t previous,
                            tl_ocdbt_version_walk *walk, tl_error *err)
{
    for (size_t i = h->version_count; i-- > 0 && !walk->stop;)
        if (h->versions[i].number <= walk->limit.number && h->versions[i].time <= walk->limit.time)
            TL_TRY(walk->version(walk, &h->versions[i], err));
    for (size_t i = h->span_count; i-- > 0 && !walk->stop;) {
        const uint64_t before = i ? h->spans[i - 1].number : previous;
        if (before >= walk->limit.number || h->spans[i].time > walk->limit.time) continue;
        tl_arena arena = {0};
        tl_ocdbt_history inner;
        if (walk->span) TL_TRY(walk->span(walk, &h->spans[i], err));
        if (walk->stop) break;
        tl_code rc = load_span(db, config, &h->spans[i], before, &arena, &inner, err);
        if (!rc) rc = review_after(db, config, &inner, before, walk, err);
        TL_TRY(tl_arena_finish(&arena, rc, err));
    }
    return TL_OK;
}

tl_code tl_ocdbt_walk_versions(const tl_ocdbt *db, const tl_ocdbt_config *config,
                               const tl_ocdbt_history *history, tl_ocdbt_version_walk *walk,
                               tl_error *err)
{
    return review_after(db, config, history, 0, walk, err);
}

typedef struct search {
    tl_ocdbt_version_walk base;
    tl_arena *arena;
    tl_ocdbt_version *found;
} search;

static tl_code take_first(tl_ocdbt_version_walk *walk, const tl_ocdbt_version *version,
                          tl_error *err)
{
    const search *s = (search *)walk;
    const char *path = version->location.path;
    walk->stop = true;
    *s->found = *version;
    if (path) s->found->location.path = tl_arena_copy(s->arena, path);
    return tl_arena_check(s->arena, TL_OK, err);
}

tl_code tl_ocdbt_find_version(const tl_ocdbt *db, const tl_ocdbt_manifest *manifest,
                              tl_ocdbt_limit limit, tl_arena *arena, tl_ocdbt_version *out,
                              tl_error *err)
{
    search s = {.base = {limit, .version = take_first}, .arena = arena, .found = out};
    *out = (tl_ocdbt_version){0};
    if (!manifest) return TL_OK;
    return tl_ocdbt_walk_versions(db, &manifest->config, &manifest->history, &s.base, err);
}

/* ---- Changing it. Lists may be a manifest's, so they are copied first. ---- */

static tl_code append(tl_arena *arena, tl_ocdbt_version **list, size_t *count,
                      const tl_ocdbt_version *item, tl_error *err)
{
    tl_ocdbt_version *longer = tl_arena_array(arena, *count + 1, sizeof *longer);
    if (!longer) return tl_no_memory(err);
    if (*count) memcpy(longer, *list, *count * sizeof *longer);
    longer[(*count)++] = *item;
    *list = longer;
    return TL_OK;
}

static tl_code store_span(tl_ocdbt_proposal *proposal, int height, const tl_ocdbt_history *content,
                          tl_ocdbt_version *out, tl_error *err)
{
    tl_builder record = {0};
    *out = (tl_ocdbt_version){.number = last(content)->number,
                              .time = oldest(content)->time,
                              .height = height,
                              .count = tl_ocdbt_count_versions(content)};
    tl_code rc = tl_ocdbt_encode_history(&proposal->config, height, content, &record, err);
    if (!rc) rc = tl_ocdbt_proposal_store(proposal, TL_OCDBT_HISTORY, &record, &out->location, err);
    free(record.data);
    return rc;
}

static bool share_node(const tl_ocdbt_proposal *proposal, int height, uint64_t a, uint64_t b)
{
    const int64_t bits = (height + 1) * proposal->config.arity;
    return bits >= 64 || (a - 1) >> bits == (b - 1) >> bits;
}

/* Puts a finished span into the manifest's span of the next height. If that one is finished too, it
 * moves up first. */
static tl_code add_span(tl_ocdbt_proposal *proposal, const tl_ocdbt_version *span, tl_error *err)
{
    tl_ocdbt_history *top = &proposal->history, content = {0};
    tl_ocdbt_version parent;
    const int height = span->height + 1;
    if (top->span_count && top->spans[top->span_count - 1].height == height) {
        parent = top->spans[--top->span_count];
        TL_TRY(share_node(proposal, height, parent.number, span->number)
                   ? load_span(proposal->db, &proposal->config, &parent, 0, &proposal->arena,
                               &content, err)
                   : add_span(proposal, &parent, err));
    }
    TL_TRY(append(&proposal->arena, &content.spans, &content.span_count, span, err));
    TL_TRY(store_span(proposal, height, &content, &parent, err));
    return append(&proposal->arena, &top->spans, &top->span_count, &parent, err);
}

tl_code tl_ocdbt_add_version(tl_ocdbt_proposal *proposal, tl_ocdbt_version root, tl_error *err)
{
    tl_ocdbt_history *top = &proposal->history;
    const tl_ocdbt_version previous = *tl_ocdbt_newest(top);
    if (previous.number >= INT64_MAX || previous.time == UINT64_MAX)
        return tl_fail(err, TL_FAILED_PRECONDITION, "The OCDBT database can take no more versions");
    root.number = previous.number + 1;
    root.time = (uint64_t)(tl_os_time() * 1e9);
    if (root.time <= previous.time) root.time = previous.time + 1;
    if (previous.number && !share_node(proposal, 0, previous.number, root.number)) {
        const tl_ocdbt_history full = {.versions = top->versions,
                                       .version_count = top->version_count};
        tl_ocdbt_version leaf;
        TL_TRY(store_span(proposal, 0, &full, &leaf, err));
        TL_TRY(add_span(proposal, &leaf, err));
        top->version_count = 0;
    }
    proposal->changed = true;
    return append(&proposal->arena, &top->versions, &top->version_count, &root, err);
}

static tl_code drop_from(tl_ocdbt_proposal *proposal, tl_ocdbt_history *h, uint64_t first,
                         bool *changed, tl_error *err)
{
    for (; h->version_count > 1 && h->versions->number < first; h->version_count--, h->versions++)
        *changed = true;
    for (; h->span_count && h->spans->number < first; h->span_count--, h->spans++) *changed = true;
    if (!h->span_count) return TL_OK;
    tl_ocdbt_history inner;
    bool is_cut = false;
    TL_TRY(load_span(proposal->db, &proposal->config, h->spans, 0, &proposal->arena, &inner, err));
    TL_TRY(drop_from(proposal, &inner, first, &is_cut, err));
    if (!is_cut) return TL_OK;
    tl_ocdbt_version *spans = tl_arena_array(&proposal->arena, h->span_count, sizeof *spans);
    if (!spans) return tl_no_memory(err);
    h->spans = memcpy(spans, h->spans, h->span_count * sizeof *spans);
    *changed = true;
    return store_span(proposal, spans->height, &inner, spans, err);
}

tl_code tl_ocdbt_drop_versions(tl_ocdbt_proposal *proposal, uint64_t first, tl_error *err)
{
    return drop_from(proposal, &proposal->history, first, &proposal->changed, err);
}
