/* The JSON parser: what it accepts must print, and parse again to the same. */
#include "fuzz.h"
#include "json/json.h"

static const char *printed(tl_arena *arena, const tl_json *value)
{
    tl_builder text = {0};
    tl_json_print(&text, value);
    return tl_builder_keep(&text, arena);
}

static void convert_numbers(const tl_json *value)
{
    int64_t integer;
    double real;
    tl_json_to_uint(value, &(uint64_t){0});
    if (tl_json_to_double(value, &real) && tl_json_to_int(value, &integer))
        REQUIRE((double)integer == real);
    for (size_t i = 0; i < tl_json_count(value); i++) convert_numbers(tl_json_at(value, i));
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    const tl_json *value, *again;
    if (tl_json_parse(arena, data, size, &value, NULL)) return;
    const char *text = printed(arena, value);
    REQUIRE(tl_json_parse(arena, text, strlen(text), &again, NULL) == TL_OK);
    REQUIRE(tl_streq(text, printed(arena, again)));
    convert_numbers(value);
    tl_json_show(value);
    if (!tl_json_reject_duplicates(value, NULL, NULL))
        REQUIRE(tl_json_equal(value, tl_json_copy(arena, again, true)));
}

const struct fuzzer fuzzer = {run};
