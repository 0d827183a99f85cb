/* Every store that is made of other stores. A new one is a row here. */
#include "open/spec.h"

const tl_kv_ops *const tl_adapter_stores[] = {NULL};
