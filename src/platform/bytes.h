/* What only GNU's C library has for bytes in memory. */
#ifndef TL_PLATFORM_BYTES_H
#define TL_PLATFORM_BYTES_H

#include <string.h>

/* memcpy, which returns the end of what it wrote. */
static inline void *tl_put_bytes(void *to, const void *from, size_t size)
{
    return (char *)memcpy(to, from, size) + size;
}

/* memchr, from the end. */
static inline const char *tl_find_last(const char *data, char byte, size_t size)
{
    while (size--)
        if (data[size] == byte) return data + size;
    return NULL;
}

#endif
