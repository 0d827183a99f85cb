/* The `icechunk` store: the Zarr v3 keys of one branch, tag or snapshot of an Icechunk repository.
 */
#ifndef TL_STORES_ICECHUNK_ICECHUNK_H
#define TL_STORES_ICECHUNK_ICECHUNK_H

#include "kv/kv.h"

extern const tl_kv_ops tl_icechunk_store;

#endif
