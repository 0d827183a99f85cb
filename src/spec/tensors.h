/* Opens the tensors of a safetensors model as arrays. */
#ifndef TL_SPEC_TENSORS_H
#define TL_SPEC_TENSORS_H

#include "array/engine/chunked.h"
#include "formats/safetensors/model.h"

/* `request` needs no format and no store. Its spec's "tensor" is that of `weight`. The arena holds
 * the array. */
tl_code tl_open_weight(tl_arena *arena, tl_model *model, const tl_weight *weight,
                       tl_chunked_request request, tl_array **out, tl_error *err);

/* Opens the "tensor" of a request whose store is that of a file, an index or a folder. */
tl_code tl_open_tensor(tl_arena *arena, const tl_chunked_request *request, tl_array **out,
                       tl_error *err);

#endif
