/* The table of adjustable limits, and their values in this process. */
#include "util/limits.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/checked.h"
#include "platform/os.h"
#include "platform/process.h"
#include "tensorlith/limits.h"
#include "util/text.h"

static const struct {
    const char *name, *variable;
    int64_t usual;
} table[TL_LIMIT_COUNT] = {
    [TL_LIMIT_METADATA_BYTES] = {"metadata_bytes", "TENSORLITH_MAX_METADATA_BYTES", 256 * TL_MIB},
    [TL_LIMIT_CHUNK_BYTES] = {"chunk_bytes", "TENSORLITH_MAX_CHUNK_BYTES", 4 * TL_GIB},
    [TL_LIMIT_SHARD_INDEX_BYTES] = {"shard_index_bytes", "TENSORLITH_MAX_SHARD_INDEX_BYTES",
                                    256 * TL_MIB},
    [TL_LIMIT_STRING_BYTES] = {"string_bytes", "TENSORLITH_MAX_STRING_BYTES", 256 * TL_MIB},
    [TL_LIMIT_INFLATED_BYTES] = {"inflated_bytes", "TENSORLITH_MAX_INFLATED_BYTES", 512 * TL_MIB},
    [TL_LIMIT_ARCHIVE_ENTRIES] = {"zip_entries", "TENSORLITH_MAX_ZIP_ENTRIES", 10000000},
    [TL_LIMIT_REDIRECTS] = {"redirects", "TENSORLITH_MAX_REDIRECTS", 10},
    [TL_LIMIT_LISTING_PAGES] = {"listing_pages", "TENSORLITH_MAX_LISTING_PAGES", 100000},
    [TL_LIMIT_RESULT_CACHE_BYTES] = {"result_cache_bytes", "TENSORLITH_MAX_RESULT_CACHE_BYTES",
                                     TL_USUAL_RESULT_CACHE},
};

/* Each is one more than its limit, or one of these. */
enum { UNREAD = 0, MALFORMED = -1 };
static _Atomic int64_t states[TL_LIMIT_COUNT];

/* Digits, and perhaps K, M, G or T for a power of 1024. */
static int64_t state_of_text(const char *text)
{
    static const char units[] = "KMGT";
    int64_t value = 0;
    const char *p = text;
    for (; *p >= '0' && *p <= '9' && value <= TL_LARGEST_LIMIT; p++) value = value * 10 + *p - '0';
    if (p == text) return MALFORMED;
    const char *unit = *p ? strchr(units, *p) : NULL;
    if (unit) {
        value = tl_mul_saturated(value, (int64_t)1 << 10 * (unit - units + 1));
        p++;
    }
    return *p || value > TL_LARGEST_LIMIT ? MALFORMED : value + 1;
}

static int64_t state_of(tl_limit limit)
{
    int64_t state = atomic_load_explicit(&states[limit], memory_order_relaxed);
    if (state != UNREAD) return state;
    const char *text = getenv(table[limit].variable);
    int64_t first = text && *text ? state_of_text(text) : table[limit].usual + 1;
    return atomic_compare_exchange_strong(&states[limit], &state, first) ? first : state;
}

int64_t tl_limit_value(tl_limit limit)
{
    return tl_max(state_of(limit) - 1, 0);
}

static tl_code check_variable(tl_limit limit, tl_error *err)
{
    if (state_of(limit) != MALFORMED) return TL_OK;
    return tl_invalid(err, "%s must be a number such as 1000, 512M or 8G, and at most 1T",
                      table[limit].variable);
}

tl_code tl_limit_exceeded(tl_limit limit, tl_error *err, const char *subject, ...)
{
    TL_TRY(check_variable(limit, err));
    char text[256];
    va_list args;
    va_start(args, subject);
    vsnprintf(text, sizeof text, subject, args);
    va_end(args);
    return tl_fail(err, TL_RESOURCE_EXHAUSTED,
                   "%s exceeds the limit %s of %lld. If you trust the source, raise it with %s",
                   text, table[limit].name, (long long)tl_limit_value(limit),
                   table[limit].variable);
}

static tl_code find(const char *name, tl_limit *out, tl_error *err)
{
    tl_guess guess = {.typed = name ? name : ""};
    for (*out = 0; *out < TL_LIMIT_COUNT; ++*out) {
        if (tl_streq(name, table[*out].name)) return TL_OK;
        tl_guess_offer(&guess, table[*out].name);
    }
    return tl_invalid(err, "There is no limit \"%s\"%s", guess.typed, tl_guess_hint(&guess).text);
}

const char *tl_limit_name_at(size_t index)
{
    return index < TL_LIMIT_COUNT ? table[index].name : NULL;
}

tl_code tl_limit_get(const char *name, int64_t *out, tl_error *err)
{
    tl_limit limit;
    *out = 0;
    TL_TRY(find(name, &limit, err));
    *out = tl_limit_value(limit);
    return check_variable(limit, err);
}

tl_code tl_limit_set(const char *name, int64_t value, tl_error *err)
{
    tl_limit limit;
    TL_TRY(find(name, &limit, err));
    if (value < 0 || value > TL_LARGEST_LIMIT)
        return tl_invalid(err, "The limit %s must be from 0 to 2^40, not %lld", name,
                          (long long)value);
    states[limit] = value + 1;
    return TL_OK;
}

double tl_address_space_share(void)
{
    const int64_t limit = tl_os_address_space_limit();
    return limit == INT64_MAX ? 0 : (double)tl_os_address_space_used() / (double)limit;
}
