/* Shared libraries on POSIX. */
#include "platform/library.h"

#include <dlfcn.h>
#include <string.h>

const char *tl_os_library_load(const char *name, const tl_os_symbol *symbols, size_t count)
{
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return dlerror();
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return dlerror();
        memcpy(symbols[i].slot, (const void *)&address, sizeof address);
    }
    return NULL;
}
