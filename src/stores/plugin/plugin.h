/* Stores that a program has registered, behind the interface of the built-in ones. */
#ifndef TL_STORES_PLUGIN_PLUGIN_H
#define TL_STORES_PLUGIN_PLUGIN_H

#include "kv/kv.h"
#include "util/plugin.h"

typedef struct tl_plugin_store {
    tl_plugin base;
    tl_store_plugin calls;
    tl_kv_ops ops;
    tl_kv_metrics metrics;
} tl_plugin_store;

/* The result is for tl_plugin_add. */
tl_code tl_plugin_store_create(const tl_store_plugin *calls, tl_plugin **out, tl_error *err);

#endif
