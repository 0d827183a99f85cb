/* The typed getters of a future's value. */
#include "tensorlith/result.h"

#include "runtime/future.h"

static void *lend(tl_future *future, tl_result_type type, tl_error *err)
{
    return tl_future_expect(future, type, err) ? NULL : tl_future_value(future);
}

tl_array *tl_future_array(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_ARRAY, err);
}

tl_group *tl_future_group(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_GROUP, err);
}

const tl_buffer *tl_future_buffer(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_BUFFER, err);
}

const tl_checkpoint *tl_future_checkpoint(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_CHECKPOINT, err);
}

const tl_key_list *tl_future_key_list(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_KEY_LIST, err);
}

const tl_member *tl_future_member(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_MEMBER, err);
}

const tl_value *tl_future_kv_value(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_KV_VALUE, err);
}

const char *tl_future_text(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_TEXT, err);
}

const unsigned *tl_future_flags(tl_future *future, tl_error *err)
{
    return lend(future, TL_RESULT_FLAGS, err);
}
