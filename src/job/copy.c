/* Copies a whole array to a new place. */
#include "format/file_formats.h"
#include "job/job.h"
#include "job/target.h"
#include "job/tree.h"
#include "tensorlith/job.h"

typedef struct job {
    tl_job base;
    const char *source, *target;
} job;

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_arena *arena = &j->base.arena;
    const tl_wanted wanted = {0};
    tl_member root;
    tl_original original;
    tl_destination place;
    tl_target target;
    TL_TRY(tl_tree_open(arena, j->source, j->base.context, 0, &root, err));
    if (!root.array) return tl_invalid(err, "The source is a group");
    TL_TRY(tl_original_of(arena, root.array, &original, err));
    TL_TRY(tl_destination_open(arena, j->target, &wanted,
                               original.stored ? original.stored->format : NULL, j->base.context,
                               &place, err));
    TL_TRY(tl_destination_survey(&place, err));
    TL_TRY(tl_destination_avoid(&place, "", root.array->driver->kvstore, err));
    if (place.format->create) {
        TL_TRY(tl_target_design(arena, &place, "", &original, &wanted, &target, err));
        tl_destination_expect(&place, "", target.metadata);
    }
    TL_TRY(tl_destination_claim(&place, NULL, err));
    tl_code rc = place.format->create
                     ? tl_future_join(tl_array_copy_async(target.array, target.source.array), err)
                     : tl_npy_write(root.array, place.store, false, err);
    if (!rc && place.format->create) rc = tl_target_publish(&place, "", &target, err);
    TL_TRY(tl_destination_finish(&place, rc, err));
    return tl_job_report(&j->base, future, tl_json_object(arena), err);
}

tl_future *tl_copy_async(const char *source, const char *target, const char *options,
                         tl_context *context)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    j->source = tl_job_text(&j->base, source);
    j->target = tl_job_text(&j->base, target);
    return tl_job_start(&j->base, run);
}
