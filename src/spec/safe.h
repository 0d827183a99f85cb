/* Safe mode while opening: which drivers, stores and codecs a stranger's files may use. Each must
 * be allowed, so a new one is refused until it says otherwise. kv/safe.h has the rest. */
#ifndef TL_SPEC_SAFE_H
#define TL_SPEC_SAFE_H

#include "spec/spec.h"

/* With TL_SAFE, adds TL_READ to the flags, and fails if they ask for any change. */
tl_code tl_safe_restrict(unsigned *flags, tl_error *err);

/* What is opened within the scope is safe if the flags have TL_SAFE. */
void tl_safe_enter(tl_scope *scope, unsigned flags);

/* These two heed that scope. The second is otherwise tl_kv_spec_open. */
tl_code tl_safe_check_kind(const tl_kind *kind, tl_error *err);
tl_code tl_open_store(tl_arena *arena, const tl_json *normal, tl_context *context, tl_kvstore **out,
                      tl_error *err);

/* tl_chunked_open, which in a safe store refuses an array that would need decompressing. The arena
 * holds the array. */
struct tl_chunked_request;
tl_code tl_open_chunked(tl_arena *arena, const struct tl_chunked_request *request, tl_array **out,
                        tl_error *err);

#endif
