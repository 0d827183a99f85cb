/* Safe mode for stores. A safe store refuses compressed values, and follows nothing that leads away
 * from the place at which it was opened. */
#ifndef TL_KV_SAFE_H
#define TL_KV_SAFE_H

#include "kv/kv.h"

/* The format must be a literal. */
#define tl_unsafe(err, ...) tl_fail(err, TL_PERMISSION_DENIED, "Refused in safe mode: " __VA_ARGS__)

/* For a store that has not been used or shared yet. Its bases become safe too. */
tl_code tl_kv_make_safe(const tl_kvstore *store, tl_error *err);

/* Fails if links lead the key, which includes the path, out of the store's fence. */
tl_code tl_kv_check_fence(const tl_kv *kv, const char *key, tl_error *err);

#endif
