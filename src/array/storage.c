/* Asks whether the chunks of a view are stored. */
#include <stdlib.h>

#include "array/driver.h"

typedef struct query {
    tl_array *array;
    unsigned holds;
} query;

static tl_code answer(query *q, tl_arena *arena, tl_error *err)
{
    tl_driver *driver = q->array->driver;
    tl_transform *t;
    tl_selection selection;
    TL_TRY(tl_array_resolve_for_io(q->array, arena, &t, err));
    if (!q->holds || tl_transform_is_empty(t)) return TL_OK;
    TL_TRY(tl_selection_of_transform(t, (int64_t[TL_MAX_RANK]){0}, arena, &selection, err));
    return tl_driver_storage(driver, &selection, &q->holds, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    query *q = arg;
    tl_arena arena = {0};
    TL_TRY(tl_arena_finish(&arena, answer(q, &arena, err), err));
    unsigned *holds = malloc(sizeof *holds);
    if (!holds) return tl_no_memory(err);
    *holds = q->holds;
    tl_future_set_value(future, TL_RESULT_FLAGS, holds, free);
    return TL_OK;
}

static void free_query(void *arg)
{
    tl_array_release(((query *)arg)->array);
    free(arg);
}

tl_future *tl_array_storage_async(const tl_array *array, unsigned asked)
{
    query *q = malloc(sizeof *q);
    if (!q) return tl_future_no_memory();
    *q = (query){tl_array_retain(array), asked & (TL_NOT_STORED | TL_FULLY_STORED)};
    return tl_future_start(tl_array_future(array, run, free_query, q));
}
