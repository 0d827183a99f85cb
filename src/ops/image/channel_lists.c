/* Keeps attributes that have an entry for each channel or band true of a choice of those. */
#include "ops/image/source.h"

static const struct {
    const char *dimension, *name;
} lists[] = {{"c", "channel_names"}, {"band", "scales"}, {"band", "offsets"}};

static void follow_selection(tl_arena *arena, tl_json *attributes, const char *dimension,
                             int64_t start, int64_t step, int64_t count)
{
    for (size_t k = 0; k < TL_COUNT(lists); k++) {
        const tl_json *old = tl_json_get(attributes, lists[k].name);
        if (!tl_json_is(old, TL_JSON_ARRAY) || !tl_streq(dimension, lists[k].dimension)) continue;
        tl_json *chosen = tl_json_array(arena);
        for (int64_t i = 0; i < tl_min(count, (int64_t)old->length); i++)
            tl_json_push(arena, chosen, tl_json_at(old, (size_t)(start + i * step)));
        const bool is_known = count && tl_json_count(chosen) == (size_t)count;
        tl_json_set(arena, attributes, lists[k].name, is_known ? chosen : NULL);
    }
}

const tl_convention tl_channel_lists_convention = {.select = follow_selection};
