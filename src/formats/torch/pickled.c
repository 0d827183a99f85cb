/* Looks into the values that a pickle gave. */
#include "formats/torch/pickle.h"

size_t tl_pickled_length(const tl_pickled *sequence)
{
    return tl_pickled_is(sequence, TL_PICKLED_TUPLE) || tl_pickled_is(sequence, TL_PICKLED_LIST)
               ? sequence->count
               : 0;
}

const tl_pickled *tl_pickled_at(const tl_pickled *sequence, size_t index)
{
    return index < tl_pickled_length(sequence) ? sequence->items[index] : NULL;
}

const char *tl_pickled_string(const tl_pickled *value)
{
    /* The length is bounded, so that a long string that is met often costs no more than its use. */
    return tl_pickled_is(value, TL_PICKLED_STRING) && value->count < TL_MAX_KEY &&
                   strlen(value->text) == value->count
               ? value->text
               : NULL;
}

const char *tl_pickled_global(const tl_pickled *value)
{
    return tl_pickled_is(value, TL_PICKLED_GLOBAL) ? value->text : "";
}

const char *tl_pickled_maker(const tl_pickled *object)
{
    return tl_pickled_is(object, TL_PICKLED_CALL) ? tl_pickled_global(object->callable) : "";
}

const tl_pickled *tl_pickled_arg(const tl_pickled *object, size_t index)
{
    return tl_pickled_is(object, TL_PICKLED_CALL) ? tl_pickled_at(object->args, index) : NULL;
}

const tl_pickled *tl_pickled_get(const tl_pickled *value, const char *name)
{
    enum { MOST_ATTRIBUTES = 64 };
    if (tl_pickled_is(value, TL_PICKLED_CALL)) value = value->state;
    if (!tl_pickled_is(value, TL_PICKLED_DICT)) return NULL;
    for (size_t i = 0; i + 1 < value->count && i / 2 < MOST_ATTRIBUTES; i += 2)
        if (tl_streq(tl_pickled_string(value->items[i]), name)) return value->items[i + 1];
    return NULL;
}

bool tl_pickled_count(const tl_pickled *value, int64_t *out)
{
    *out = tl_pickled_is(value, TL_PICKLED_INT) ? value->integer : -1;
    return *out >= 0 && *out < TL_INF;
}

bool tl_pickled_counts(const tl_pickled *value, int *rank, int64_t *out)
{
    if (tl_streq(tl_pickled_maker(value), "torch.Size")) value = tl_pickled_arg(value, 0);
    if (!tl_pickled_is(value, TL_PICKLED_TUPLE) && !tl_pickled_is(value, TL_PICKLED_LIST))
        return false;
    if (value->count > TL_MAX_RANK || (*rank >= 0 && value->count != (size_t)*rank)) return false;
    *rank = (int)value->count;
    for (size_t d = 0; d < value->count; d++)
        if (!tl_pickled_count(value->items[d], &out[d])) return false;
    return true;
}
