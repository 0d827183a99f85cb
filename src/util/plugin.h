/* What all kinds of plug-ins share: their names, the lists they join, and their errors. */
#ifndef TL_UTIL_PLUGIN_H
#define TL_UTIL_PLUGIN_H

#include <stdatomic.h>

#include "tensorlith/plugin.h"
#include "util/error.h"

enum { TL_PLUGIN_NAME_SIZE = 64 };

/* The first member of a registered thing, which is never freed. */
typedef struct tl_plugin {
    struct tl_plugin *_Atomic next;
    const char *kind; /* "store" or "codec". */
    char name[TL_PLUGIN_NAME_SIZE];
} tl_plugin;

/* A list only grows, at its end, so it is read without a lock. */
typedef tl_plugin *_Atomic tl_plugin_list;

/* Checks a caller's version and name, and allocates `size` zeroed bytes for the plug-in. */
tl_code tl_plugin_create(const char *kind, int abi, const char *name, size_t size, tl_plugin **out,
                         tl_error *err);

/* Takes over a complete plug-in. Fails if its name `is_built_in`, or is in the list. */
tl_code tl_plugin_add(tl_plugin_list *list, tl_plugin *plugin, bool is_built_in, tl_error *err);

const tl_plugin *tl_plugin_find(tl_plugin_list *list, const char *name);

/* Turns what a function of the plug-in returned, and the error that it was given, into ours. */
tl_code tl_plugin_result(const tl_plugin *plugin, tl_code code, const tl_error *own, tl_error *err);

/* Fails because the plug-in has broken its contract, as in "gave no generation". */
tl_code tl_plugin_fault(const tl_plugin *plugin, const char *what, tl_error *err);

#endif
