/* Every store that stands on its own, and every resource. A new one is a row here. */
#include "open/spec.h"

const tl_kv_ops *const tl_root_stores[] = {&tl_file_store, &tl_memory_store, NULL};

const tl_resource_type *const tl_all_resources[] = {&tl_cache_pool,
                                                    &tl_data_copy_concurrency,
                                                    &tl_memory_limit,
                                                    &tl_file_io_concurrency,
                                                    &tl_file_io_locking,
                                                    &tl_file_io_mode,
                                                    &tl_file_io_retries,
                                                    &tl_file_io_sync,
                                                    &tl_memory_key_value_store,
                                                    NULL};
