/* Shared libraries on POSIX. */
#include "platform/library.h"

#include <dlfcn.h>

void *tl_os_library_open(const char *name, const char **reason)
{
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!library) *reason = dlerror();
    return library;
}

void *tl_os_library_find(void *library, const char *symbol)
{
    return dlsym(library, symbol);
}
