/* The frame around each input, and the checks that hold for any outcome. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/checked.h"
#include "base/text.h"

enum { MOST_SECONDS = 5, WINDOW_BYTES = 16 << 10 };

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

static void lower_limits(void)
{
    const char *name;
    for (size_t i = 0; (name = tl_limit_name_at(i)); i++)
        if (tl_ends_with(name, "_bytes")) REQUIRE(tl_limit_set(name, 4 * TL_MIB, NULL) == TL_OK);
    REQUIRE(tl_limit_set("listing_pages", 20, NULL) == TL_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    lower_limits();
    const clock_t start = clock();
    tl_arena arena = {0};
    fuzz_one(&arena, (const char *)data, size);
    tl_arena_free(&arena);
    REQUIRE(clock() - start < MOST_SECONDS * CLOCKS_PER_SEC);
    return 0;
}

static void release_future(void *future)
{
    tl_future_release(future);
}

void *fuzz_await(tl_arena *arena, tl_future *future)
{
    tl_error err = {0};
    const tl_code code = tl_future_result(future, &err);
    if (code && getenv("TENSORLITH_FUZZ_VERBOSE")) fprintf(stderr, "%s\n", err.message);
    REQUIRE(!code || (err.message[0] && err.code == code));
    REQUIRE(code != TL_INTERNAL && code != TL_UNKNOWN && code <= TL_DATA_LOSS);
    REQUIRE(tl_arena_adopt(arena, future, release_future, NULL) == TL_OK);
    return tl_future_value(future);
}

tl_array *fuzz_open(tl_arena *arena, const char *spec, unsigned flags, tl_context *context)
{
    const tl_open_options options = {.flags = flags, .context = context};
    return fuzz_await(arena, tl_array_open_async(spec, &options));
}

static void require_json(char *text)
{
    tl_report *report;
    const tl_code code = tl_report_parse(text, &report, NULL);
    REQUIRE(code == TL_OK || code == TL_RESOURCE_EXHAUSTED);
    tl_report_release(report);
    tl_free(text);
}

static void read_window(tl_arena *arena, const tl_array *array, bool at_end)
{
    const tl_dim *dims = tl_transform_dims(tl_array_transform(array));
    const int rank = tl_array_rank(array);
    int64_t room = tl_max(WINDOW_BYTES / (int64_t)tl_dtype_size(tl_array_dtype(array)), 1);
    tl_term terms[TL_MAX_RANK];
    for (int d = rank - 1; d >= 0; d--) {
        const int64_t extent = tl_min(dims[d].upper - dims[d].lower, tl_min(room, 24));
        const int64_t start = at_end ? dims[d].upper - extent : dims[d].lower;
        terms[d] = tl_slice(start, start + extent, 1);
        room /= tl_max(extent, 1);
    }
    tl_array *window;
    if (tl_array_index(array, terms, rank, TL_INDEX_DEFAULT, &window, NULL)) return;
    fuzz_await(arena, tl_array_read_new_async(window, at_end ? TL_ORDER_F : TL_ORDER_C));
    tl_array_release(window);
}

void fuzz_read_array(tl_arena *arena, const tl_array *array)
{
    char *text;
    if (!tl_array_schema(array, &text, NULL)) require_json(text);
    if (!tl_array_summary(array, &text, NULL)) require_json(text);
    if (!tl_array_spec(array, 0, &text, NULL, NULL)) require_json(text);
    read_window(arena, array, false);
    read_window(arena, array, true);
}
