/* Reports the totals of every kind of store. */
#include "spec/spec.h"

tl_code tl_metrics(char **out, tl_error *err)
{
    static const char *const names[TL_METRIC_COUNT] = {[TL_READS] = "read",
                                                       [TL_RANGES_READ] = "batch_read",
                                                       [TL_BYTES_READ] = "bytes_read",
                                                       [TL_WRITES] = "write",
                                                       [TL_BYTES_WRITTEN] = "bytes_written",
                                                       [TL_LISTS] = "list",
                                                       [TL_RANGE_DELETIONS] = "delete_range"};
    tl_arena arena = {0};
    tl_json *totals = tl_json_object(&arena);
    const tl_kv_ops *store;
    for (size_t i = 0; (store = tl_store_at(i, true)); i++)
        for (int m = 0; m < TL_METRIC_COUNT; m++)
            tl_json_set(&arena, totals,
                        tl_arena_printf(&arena, "kvstore/%s/%s", store->name, names[m]),
                        tl_json_int(&arena, tl_metric_total(store->metrics, m)));
    return tl_json_deliver(&arena, TL_OK, totals, out, err);
}
