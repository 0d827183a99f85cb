/* A run of checkpoints: a folder that has the checkpoint of each saved step as "step-N".
 *
 * `path` is a path, a URL or the JSON spec of a store. `options` is a JSON object; it and `context`
 * may be NULL. To save a step, give tl_save_async the path of the run and the option "step", and
 * for a save in parts give it to tl_finalize_async too. Once the step is published, they prune the
 * run by these options, and never delete that step:
 *
 *   "keep_last"   Keeps so many of the highest steps, at least 1. By default all are kept.
 *   "keep_every"  Also keeps each step that is a multiple of this.
 */
#ifndef TENSORLITH_MANAGER_H
#define TENSORLITH_MANAGER_H

#include "tensorlith/array.h"

/* Finds the steps that are complete. A run that does not exist has none. There are no options yet.
 * The future's value is the text of a JSON report:
 *   "steps"  In ascending order. Each has its "step", and the "name" of its folder, to load from.
 */
TL_API tl_future *tl_manager_steps_async(const char *path, const char *options,
                                         tl_context *context);

/* Deletes the steps that are not kept, with all in their folders, and what killed saves have left.
 * A step is complete or gone at every moment. Saves that are under way are left alone, except those
 * in parts, which show no sign of life. The report is the same, of the steps that remain. */
TL_API tl_future *tl_manager_prune_async(const char *path, const char *options,
                                         tl_context *context);

#endif
