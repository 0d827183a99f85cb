/* What the parts of jobs on Icechunk repositories share. */
#ifndef TL_STORES_ICECHUNK_OPS_JOBS_H
#define TL_STORES_ICECHUNK_OPS_JOBS_H

#include "ops/history/history.h"
#include "stores/icechunk/parts.h"

/* The member `compare` of tl_history_ops. */
tl_code tl_icechunk_compare_stores(const tl_kvstore *from, const tl_kvstore *to,
                                   tl_change_visitor visit, void *arg, tl_error *err);

#endif
