/* The `memory` store. */
#ifndef TL_STORES_MEMORY_MEMORY_H
#define TL_STORES_MEMORY_MEMORY_H

#include "kv/kv.h"

extern const tl_kv_ops tl_memory_store;
extern const tl_resource_type tl_memory_key_value_store;

#endif
