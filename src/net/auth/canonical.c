/* Puts headers and query parameters in the order that signatures need. */
#include <stdlib.h>
#include <strings.h>

#include "net/auth/auth.h"

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct tl_header *)a)->name, ((const struct tl_header *)b)->name);
}

static void sort(tl_headers *pairs)
{
    pairs->count = (int)tl_min(pairs->count, TL_MAX_HEADERS);
    qsort(pairs->items, (size_t)pairs->count, sizeof *pairs->items, by_name);
}

void tl_canonical_headers(tl_arena *arena, const tl_headers *headers, const char *prefix,
                          tl_headers *out)
{
    out->count = 0;
    for (int i = 0; i < tl_min(headers->count, TL_MAX_HEADERS); i++) {
        const char *name = headers->items[i].name;
        if (strncasecmp(name, prefix, strlen(prefix)) != 0) continue;
        char *lower = tl_arena_zeroed(arena, strlen(name) + 1);
        for (size_t k = 0; lower && name[k]; k++)
            lower[k] = (char)(name[k] >= 'A' && name[k] <= 'Z' ? name[k] | 32 : name[k]);
        if (lower) tl_headers_add(out, lower, headers->items[i].value);
    }
    sort(out);
}

const char *tl_canonical_query(tl_arena *arena, const char *url, tl_headers *out)
{
    const char *path = url + tl_origin_length(url), *query = path + strcspn(path, "?");
    out->count = 0;
    for (const char *at = query; *at++;) {
        const size_t length = strcspn(at, "&"), name = strcspn(at, "&="),
                     value = name + (name < length);
        if (length)
            tl_headers_add(out, tl_arena_text(arena, at, name),
                           tl_arena_text(arena, at + value, length - value));
        at += length;
    }
    sort(out);
    return path == query ? "/" : tl_arena_text(arena, path, (size_t)(query - path));
}
