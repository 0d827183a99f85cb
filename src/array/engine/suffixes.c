/* Matches paths against the suffixes of formats. */
#include <strings.h>

#include "array/engine/format.h"

static bool ends_in(const tl_format *format, const char *path, size_t end, const char *suffix,
                    size_t length)
{
    return end >= length &&
           !(format->short_name ? strncmp : strncasecmp)(path + end - length, suffix, length);
}

static bool matches(const tl_format *format, const char *path, size_t end, const char *suffix)
{
    const char *star = strchr(suffix, '*'), *tail = star ? star + 1 : suffix;
    if (!ends_in(format, path, end, tail, strlen(tail))) return false;
    for (end -= strlen(tail); star && end && path[end - 1] != '/'; end--)
        if (ends_in(format, path, end, suffix, (size_t)(star - suffix))) return true;
    return !star;
}

bool tl_format_is_named(const tl_format *format, const char *path, size_t end)
{
    for (const char *const *suffix = format->suffixes; suffix && *suffix; suffix++)
        if (matches(format, path, end, *suffix)) return true;
    return false;
}
