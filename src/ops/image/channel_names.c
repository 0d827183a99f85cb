/* Keeps the attribute "channel_names", which has an entry for each position of "c", true of a
 * choice of channels. */
#include "ops/image/source.h"

#define NAMES "channel_names"

static void follow_selection(tl_arena *arena, tl_json *attributes, const char *dimension,
                             int64_t start, int64_t step, int64_t count)
{
    const tl_json *old = tl_json_get(attributes, NAMES);
    if (!tl_json_is(old, TL_JSON_ARRAY) || !tl_streq(dimension, "c")) return;
    tl_json *names = tl_json_array(arena);
    for (int64_t i = 0; i < tl_min(count, (int64_t)old->length); i++)
        tl_json_push(arena, names, tl_json_at(old, (size_t)(start + i * step)));
    const bool is_known = count && tl_json_count(names) == (size_t)count;
    tl_json_set(arena, attributes, NAMES, is_known ? names : NULL);
}

const tl_convention tl_channel_names_convention = {.select = follow_selection};
