/* The header Range of a request to the server. */
#include "fuzz.h"
#include "ops/serve/http.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    static const char whole[100];
    tl_body part = {whole, sizeof whole};
    const int status = tl_apply_range(tl_arena_text(arena, size ? data : "", size), &part);
    REQUIRE(part.size > 0 && part.data >= whole && part.data + part.size <= whole + sizeof whole);
    REQUIRE(status == 206 || part.size == sizeof whole);
}

const struct fuzzer fuzzer = {.run = run};
