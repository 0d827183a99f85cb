/* Refuses options of a later version, which would otherwise be ignored in silence. */
#ifndef TL_UTIL_OPTIONS_H
#define TL_UTIL_OPTIONS_H

#include "tensorlith/array.h"
#include "util/error.h"

/* `last_flag` is the highest bit that this version knows. */
static inline tl_code tl_check_options(unsigned flags, unsigned last_flag, void *const reserved[4],
                                       tl_error *err)
{
    if (flags < 2 * last_flag && !reserved[0] && !reserved[1] && !reserved[2] && !reserved[3])
        return TL_OK;
    return tl_invalid(err,
                      "The options have a flag or a member that tensorlith %s does not know. "
                      "Start them from {0}, or use a later library",
                      TL_VERSION);
}

static inline tl_code tl_check_open_options(const tl_open_options *options, tl_error *err)
{
    return tl_check_options(options->flags, TL_SAFE, options->reserved, err);
}

#endif
