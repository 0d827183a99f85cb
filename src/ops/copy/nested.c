/* A copy that is one step of another job. */
#include <stdlib.h>

#include "ops/copy/copy.h"

typedef struct step {
    tl_copy *copy;
    tl_copy_pass *pass;
} step;

static tl_code run_step(void *arg, tl_error *err)
{
    const step *s = arg;
    tl_copy_expect(s->copy, s->pass, false);
    return tl_copy_run_pass(s->copy, s->pass, err);
}

/* Shows the caller what the last pass would read, at the source's positions. */
static tl_code offer(const tl_nested_copy *n, const tl_copy_pass *last, bool *is_done,
                     tl_error *err)
{
    tl_arena *arena = &last->item->arena;
    const tl_dim *dims = n->source->array->transform->dims;
    const int rank = tl_array_rank(last->from);
    tl_map maps[TL_MAX_RANK];
    tl_transform *t;
    tl_array *view;
    for (int d = 0; d < rank; d++) maps[d] = tl_map_strided(d, -dims[d].lower, 1);
    TL_TRY(tl_transform_keep(arena, tl_transform_build(rank, dims, rank, maps, &t, err), &t, err));
    TL_TRY(tl_array_keep(arena, tl_array_with_transform(last->from, t, &view, err), &view, err));
    return n->take_over(n->arg, view, is_done, err);
}

static tl_code copy_item(const tl_nested_copy *n, tl_copy *c, tl_item *item, tl_error *err)
{
    TL_TRY(tl_copy_identify(c, NULL, err));
    TL_TRY(tl_copy_scan_view(item, err));
    TL_TRY(tl_copy_plan(c, item, err));
    TL_TRY(tl_copy_number(c, err));
    tl_copy_pass *first = item->passes, *last = first + item->pass_count - 1;
    const int64_t cost = c->base.memory.limit / 4;
    bool is_done = false;
    first->from = item->values;
    last->to = item->target.array;
    for (tl_copy_pass *pass = first; pass <= last; pass++) {
        if (pass == last && pass != first) TL_TRY(offer(n, last, &is_done, err));
        if (is_done) break;
        TL_TRY(tl_job_run_in_budget(n->job, cost, run_step, &(step){.copy = c, .pass = pass}, err));
    }
    return last != first ? tl_temporary_erase(c, NULL, err) : TL_OK;
}

tl_code tl_copy_nested(const tl_nested_copy *n, tl_error *err)
{
    tl_item item = {
        .name = "", .original = *n->source, .target = *n->target, .values = n->source->array};
    item.target.source = *n->source;
    item.target.can_move = false;
    tl_copy c = {
        .base.memory.limit = n->job->memory.limit,
        .step = TL_WHOLE,
        .is_nested = true,
        .reads_once = n->reads_once,
        .count = 1,
        .items = (tl_item *[]){&item},
        .place = {.store = n->place->store, .home = n->place->home, .context = n->place->context}};
    const tl_code rc = copy_item(n, &c, &item, err);
    free(c.done.list);
    free(item.boxes.data);
    return tl_arena_finish(&c.base.arena, tl_arena_finish(&item.arena, rc, err), err);
}
