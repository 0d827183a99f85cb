/* The resources that every array driver has. */
#include <math.h>

#include "memory/lru.h"
#include "platform/checked.h"
#include "runtime/context.h"

static tl_code configure_limit(tl_semaphore *semaphore, const tl_json *value, const char *key,
                               tl_error *err)
{
    TL_TRY(tl_json_check_members(value, TL_NAMES(key), err));
    if (tl_streq(tl_json_get_str(value, key), "shared")) return TL_OK;
    return tl_json_member_int(value, key, 1, INT64_MAX, &semaphore->limit, err);
}

tl_code tl_configure_concurrency(void *semaphore, const tl_json *value, tl_error *err)
{
    return configure_limit(semaphore, value, "limit", err);
}

tl_code tl_configure_requests(void *semaphore, const tl_json *value, tl_error *err)
{
    TL_TRY(tl_configure_concurrency(semaphore, value, err));
    tl_pool_expect_requests(((tl_semaphore *)semaphore)->limit);
    return TL_OK;
}

static tl_code configure_memory(void *semaphore, const tl_json *value, tl_error *err)
{
    return configure_limit(semaphore, value, "total_bytes_limit", err);
}

void tl_cached_release(void *value)
{
    tl_cached *cached = value;
    if (cached && tl_unref(&cached->refs)) cached->destroy(cached);
}

static tl_code configure_cache(void *state, const tl_json *value, tl_error *err)
{
    tl_lru *pool = state;
    pool->release = tl_cached_release;
    TL_TRY(tl_json_check_members(value, TL_NAMES("total_bytes_limit"), err));
    return tl_json_member_int(value, "total_bytes_limit", 0, INT64_MAX, &pool->limit, err);
}

static void empty_cache(void *pool)
{
    tl_lru_drop(pool, NULL, NULL);
}

const tl_resource_type tl_memory_limit = {.name = "memory_limit",
                                          .defaults = "{\"total_bytes_limit\":\"shared\"}",
                                          .state_size = sizeof(tl_semaphore),
                                          .configure = configure_memory,
                                          .ours = true};

const tl_resource_type tl_data_copy_concurrency = {.name = "data_copy_concurrency",
                                                   .defaults = "{\"limit\":\"shared\"}",
                                                   .state_size = sizeof(tl_semaphore),
                                                   .configure = tl_configure_concurrency};

const tl_resource_type tl_cache_pool = {.name = "cache_pool",
                                        .defaults = "{\"total_bytes_limit\":0}",
                                        .state_size = sizeof(tl_lru),
                                        .configure = configure_cache,
                                        .destroy = empty_cache};

tl_code tl_context_limits(tl_arena *arena, tl_context *context, const tl_json *spec, tl_limits *out,
                          tl_error *err)
{
    void *memory, *compute;
    TL_TRY(tl_context_state(arena, context, &tl_memory_limit, spec, &memory, err));
    TL_TRY(tl_context_state(arena, context, &tl_data_copy_concurrency, spec, &compute, err));
    out->memory = ((tl_semaphore *)memory)->limit ? memory : NULL;
    out->compute = ((tl_semaphore *)compute)->limit ? compute : NULL;
    return TL_OK;
}

static bool parse_duration(const char *text, double *seconds)
{
    static const struct {
        const char *suffix;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    *seconds = tl_streq(text, "inf") ? INFINITY : 0;
    if (tl_streq(text, "inf") || tl_streq(text, "0")) return true;
    do {
        char *end;
        double amount = tl_parse_double(text, &end);
        size_t u = 0;
        while (u < TL_COUNT(units) && !tl_starts_with(end, units[u].suffix)) u++;
        if (end == text || !(amount >= 0) || u == TL_COUNT(units)) return false;
        *seconds += amount * units[u].seconds;
        text = end + strlen(units[u].suffix);
    } while (*text);
    return true;
}

tl_code tl_json_member_duration(const tl_json *object, const char *key, double *out, tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    if (!value || (tl_json_str(value) && parse_duration(value->text, out))) return TL_OK;
    return tl_json_in(key, tl_json_expected(value, "a duration such as \"1.5s\"", err), err);
}
