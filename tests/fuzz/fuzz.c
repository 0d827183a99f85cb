/* The frame around each input, and the checks that hold for any outcome. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "platform/checked.h"
#include "stores/file/file.h"
#include "util/text.h"

enum { MOST_SECONDS = 5 };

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
    fuzzer.run(&arena, (const char *)data, size);
    tl_arena_free(&arena);
    REQUIRE(clock() - start < MOST_SECONDS * CLOCKS_PER_SEC);
    return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(tl_kvstore_create_over) __real_tl_kvstore_create_over, __wrap_tl_kvstore_create_over;

tl_code __wrap_tl_kvstore_create_over(const tl_kv_ops *ops, const tl_json *spec,
                                      tl_context *context, const tl_kvstore *const *bases,
                                      size_t base_count, tl_kvstore **out, tl_error *err)
{
    *out = NULL;
    if ((ops == &tl_file_store && !fuzzer.uses_files) || (ops->assume && !fuzzer.uses_network))
        return tl_fail(err, TL_PERMISSION_DENIED, "This fuzzer stays out of \"%s\"", ops->name);
    return __real_tl_kvstore_create_over(ops, spec, context, bases, base_count, out, err);
}
/* NOLINTEND(bugprone-reserved-identifier) */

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
    REQUIRE(code != TL_INTERNAL && (code != TL_UNKNOWN || fuzzer.uses_network) &&
            code <= TL_DATA_LOSS);
    REQUIRE(tl_arena_adopt(arena, future, release_future, NULL) == TL_OK);
    return tl_future_value(future);
}
