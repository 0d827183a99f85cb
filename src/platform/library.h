/* Shared libraries that are loaded at run time, and never unloaded. */
#ifndef TL_PLATFORM_LIBRARY_H
#define TL_PLATFORM_LIBRARY_H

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

/* NULL on failure, and then `*reason` lasts until the thread's next call. */
void *tl_os_library_open(const char *name, const char **reason);

/* NULL if the library has no such symbol. */
void *tl_os_library_find(void *library, const char *symbol);

#endif
