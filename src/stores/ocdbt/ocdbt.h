/* The `ocdbt` store: a versioned B+tree in a folder of another store. */
#ifndef TL_STORES_OCDBT_OCDBT_H
#define TL_STORES_OCDBT_OCDBT_H

#include "kv/kv.h"

#define TL_OCDBT_MANIFEST "manifest.ocdbt"

extern const tl_kv_ops tl_ocdbt_store;
extern const tl_resource_type tl_ocdbt_coordinator;

#endif
