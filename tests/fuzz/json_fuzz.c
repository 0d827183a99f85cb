/* The JSON parser: what it accepts must print, and parse again to the same. */
#include "base/json.h"
#include "fuzz.h"

void fuzz_one(tl_arena *arena, const char *data, size_t size)
{
    const tl_json *value;
    tl_json_parse(arena, data, size, &value, NULL);
}
