/* Jobs on arrays, views and groups that are already open. */
#ifndef TENSORLITH_OPERAND_H
#define TENSORLITH_OPERAND_H

#include "tensorlith/group.h"

/* Copies, comparisons, pyramids, statistics, inspections and references also take these options:
 *   "variable"  The member of a stored group that is the source in its place. The second source of
 *               a comparison may instead be that array itself.
 *   "exclude"   A list of members that are left out unopened: paths, or names at any depth. */

/* What a job reads. Set exactly one of the first four, and zero what you do not use.
 *
 * The job takes its own references, and leaves the handles as they are. It reads one version of the
 * stored arrays in a view, or fails. Memory and functions have no versions: keep them unchanged
 * until the job is done. A copy from them is never resumed, and has no "step". A handle in a
 * transaction is TL_INVALID_ARGUMENT, and one that was opened with TL_SAFE is read safely. */
typedef struct tl_operand {
    const char *spec; /* A path, a URL or a JSON spec. */
    const tl_array *array;
    const tl_group *group;
    /* A group that is assembled from these, and counts as memory does. Each has a `name` without
     * slashes, and an `array` or `members` of its own. */
    const struct tl_operand *members;
    size_t member_count;
    const char *name;
    /* The rest is optional. It counts for such a group and its members, and for an array that
     * involves memory or functions. */
    const char *attributes; /* A JSON object, which a job takes for the array's or the group's. */
    /* The path or URL of the file or folder that its values come from, which a target must not
     * overlap. Without it, functions cannot replace a target that is deleted before they are read,
     * as on a bucket. */
    const char *location;
    const void *reserved[4];
} tl_operand;

/* Each is the job of the same name without "from". Limits on memory and threads that `context`
 * leaves open are those of the operand. Only stored arrays can be verified. */
TL_API tl_future *tl_copy_from_async(const tl_operand *source, const char *target,
                                     const char *options, tl_context *context);
TL_API tl_future *tl_pyramid_from_async(const tl_operand *source, const char *target,
                                        const char *options, tl_context *context);
TL_API tl_future *tl_diff_from_async(const tl_operand *a, const tl_operand *b, const char *options,
                                     tl_context *context);
TL_API tl_future *tl_verify_from_async(const tl_operand *source, const char *options,
                                       tl_context *context);
TL_API tl_future *tl_show_from_async(const tl_operand *source, const char *target,
                                     const char *options, tl_context *context);

#endif
