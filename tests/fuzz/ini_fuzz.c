/* AWS's config and credentials files. */
#include "fuzz.h"
#include "net/auth/auth.h"

static void check_section(const tl_json *entries)
{
    for (size_t i = 0; i < tl_json_count(entries); i++) {
        const char *value = tl_json_str(tl_json_at(entries, i));
        /* A line break in a value could add a header to a request, or a command to a shell's. */
        REQUIRE(value && !strpbrk(value, "\r\n"));
        /* Names in capitals are kept for the members that tl_aws_profile adds. */
        const char *name = tl_json_key(entries, i);
        REQUIRE(strcspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") >= strcspn(name, "."));
    }
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    const char *text = tl_arena_text(arena, data, size);
    check_section(tl_ini_section(arena, text, NULL, "default"));
    check_section(tl_ini_section(arena, text, "profile", "default"));
    check_section(tl_ini_section(arena, text, "services", "a b"));
}

const struct fuzzer fuzzer = {.run = run};
