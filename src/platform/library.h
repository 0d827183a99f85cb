/* Shared libraries that are loaded at run time, and never unloaded. */
#ifndef TL_PLATFORM_LIBRARY_H
#define TL_PLATFORM_LIBRARY_H

#include <stddef.h>

/* A wheel has libraries of its own, with this prefix to their names and to their symbols. */
#ifndef TL_BUNDLED
#define TL_BUNDLED ""
#endif

/* The file name of a library, from two strings. */
#ifdef __APPLE__
#define TL_OS_LIBRARY_NAME(stem, version) "lib" stem "." version ".dylib"
#else
#define TL_OS_LIBRARY_NAME(stem, version) "lib" stem ".so." version
#endif

typedef struct tl_os_symbol {
    const char *name;
    void *slot; /* The address of a pointer to a function. */
} tl_os_symbol;

/* Fills every slot. Returns NULL, or why it cannot, which lasts until the thread's next call. */
const char *tl_os_library_load(const char *name, const tl_os_symbol *symbols, size_t count);

#endif
