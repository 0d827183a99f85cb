/* The `kvstack` store, which routes ranges of keys to other stores. */
#ifndef TL_STORES_KVSTACK_KVSTACK_H
#define TL_STORES_KVSTACK_KVSTACK_H

#include "kv/kv.h"

extern const tl_kv_ops tl_kvstack_store;

#endif
