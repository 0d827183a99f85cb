/* Models whose files are safetensors. */
#ifndef TL_FORMATS_SAFETENSORS_MODEL_H
#define TL_FORMATS_SAFETENSORS_MODEL_H

#include "formats/safetensors/safetensors.h"

extern const tl_model_ops tl_safetensors_model;

/* tl_model_locate, with the tensor itself. */
tl_code tl_model_tensor(tl_model *model, const tl_weight *weight, const tl_referenced_file **file,
                        const tl_tensor **out, tl_error *err);

#endif
