/* Deletes what an output in place replaces: the metadata from the top down, and then the chunks. */
#include "array/engine/metadata.h"
#include "ops/output/output.h"

typedef struct clearing {
    tl_output *output;
    bool is_declared;  /* The claim names the old nodes. */
    bool is_announced; /* The groups around the target have been told. */
} clearing;

static tl_code declare(clearing *c, tl_error *err)
{
    if (c->is_declared) return TL_OK;
    c->is_declared = true;
    return tl_claim_write(c->output, TL_DELETING, c->output->old_nodes, NULL, err);
}

/* All metadata is listed before the first batch, so the change to the claim confirms it for all. */
static tl_code delete_metadata(void *arg, tl_node_keys batch, tl_error *err)
{
    clearing *c = arg;
    TL_TRY(declare(c, err));
    return tl_in_place_delete(c->output, batch, true, err);
}

/* No copy of an array's metadata may outlast one of its chunks. */
static tl_code delete_chunks(void *arg, tl_node_keys batch, tl_error *err)
{
    clearing *c = arg;
    const bool is_first = !c->is_announced;
    if (is_first) TL_TRY(tl_output_announce_and_confirm(c->output, c->output->old_nodes, err));
    c->is_announced = true;
    return tl_in_place_delete(c->output, batch, is_first, err);
}

tl_code tl_output_clear(tl_output *o, const tl_json *work, tl_error *err)
{
    clearing c = {.output = o};
    if (!tl_json_count(o->old_nodes)) return TL_OK;
    TL_TRY(
        tl_nodes_visit_metadata(o->target, o->old_nodes, TL_CLAIM_KEY, delete_metadata, &c, err));
    TL_TRY(declare(&c, err));
    tl_metadata_note_cut();
    const tl_code rc = tl_nodes_visit(o->target, o->old_nodes, false, delete_chunks, &c, err);
    const tl_code announced =
        c.is_announced ? TL_OK
                       : tl_nodes_announce(o->target, o->old_nodes, rc ? &(tl_error){0} : err);
    if (rc || announced) return rc ? rc : announced;
    o->old_nodes = NULL;
    return tl_claim_write(o, TL_WRITING, o->new_nodes, work, err);
}
