/* Specs, URLs and their parts. A spec's one spelling must itself be a spec. */
#include "fuzz.h"
#include "util/text.h"

static void discard(tl_code code, char *const *text)
{
    if (!code) tl_free(*text);
}

static bool check_spec(const char *spec, unsigned flags)
{
    char *normal, *text;
    if (tl_spec_normalize(spec, flags, &normal, NULL)) return false;
    REQUIRE(tl_spec_normalize(normal, flags | TL_SPEC_WITH_DEFAULTS, &text, NULL) == TL_OK);
    tl_free(text);
    discard(tl_spec_url(normal, flags, &text, NULL), &text);
    discard(tl_spec_bind(normal, flags | TL_SPEC_WITH_CONTEXT, NULL, &text, NULL, NULL), &text);
    discard(tl_secrets_reveal(normal, &text, NULL), &text);
    tl_free(normal);
    return true;
}

static void check_transform(const char *json)
{
    tl_transform *transform, *again;
    char *text;
    if (tl_transform_parse(json, &transform, NULL) && tl_domain_parse(json, &transform, NULL))
        return;
    REQUIRE(tl_transform_json(transform, &text, NULL) == TL_OK);
    REQUIRE(tl_transform_parse(text, &again, NULL) == TL_OK);
    tl_free(text);
    tl_transform_release(again);
    tl_transform_compose(transform, transform, &again, NULL);
    tl_transform_release(again);
    tl_transform_release(transform);
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    const char *spec = tl_arena_text(arena, data, size),
               *list = tl_arena_printf(arena, "[%s]", spec);
    char *text;
    check_transform(spec);
    discard(tl_schema_combine(list, &text, NULL), &text);
    discard(tl_layout_combine(list, &text, NULL), &text);
    discard(tl_codec_normalize(spec, &text, NULL), &text);
    discard(tl_unit_normalize(spec, &text, NULL), &text);
    discard(tl_context_normalize_spec(spec, TL_SPEC_WITH_DEFAULTS, &text, NULL), &text);

    const tl_kvstore *store =
        check_spec(spec, TL_SPEC_OF_KVSTORE) ? fuzz_kvstore(arena, spec, NULL) : NULL;
    if (store) fuzz_await(arena, tl_kvstore_write_async(store, "00", "value", 5, NULL));
    if (store) fuzz_read_keys(arena, store);

    if (!check_spec(spec, 0)) return;
    discard(tl_spec_schema(spec, &text, NULL), &text);
    const tl_array *array = fuzz_open(arena, spec, 0, NULL);
    if (!array) return;
    fuzz_write_array(arena, array);
    /* A downsampled element may stand for any number of others, and that is the caller's wish. */
    if (!strstr(spec, "downsample_factors") || !strstr(spec, "kvstore"))
        fuzz_read_array(arena, array);
}

const struct fuzzer fuzzer = {run};
