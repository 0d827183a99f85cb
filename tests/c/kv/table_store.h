/* A store to register, which keeps its values in a table. */
#ifndef TL_TESTS_KV_TABLE_STORE_H
#define TL_TESTS_KV_TABLE_STORE_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensorlith/plugin.h"
#include "util/table.h"
#include "util/text.h"

typedef struct table_value {
    char generation[24];
    size_t size;
    char bytes[];
} table_value;

static pthread_mutex_t table_mutex = PTHREAD_MUTEX_INITIALIZER;
static tl_table table_values;

static tl_code table_get(void *data, tl_store_get *get, tl_error *err)
{
    pthread_mutex_lock(&table_mutex);
    const tl_entry *entry = tl_table_find(data, get->key, strlen(get->key));
    const table_value *v = entry ? entry->value : NULL;
    tl_code rc = v ? tl_store_get_found(get, v->generation, (int64_t)v->size, err) : TL_OK;
    const size_t half = (size_t)get->size / 2, rest = (size_t)get->size - half;
    if (v && !rc) rc = tl_store_get_append(get, v->bytes + get->offset, half, err);
    if (v && !rc) rc = tl_store_get_append(get, v->bytes + get->offset + half, rest, err);
    pthread_mutex_unlock(&table_mutex);
    return rc;
}

/* NULL `bytes` deletes. */
static tl_code table_put(void *data, const char *key, const void *bytes, size_t size,
                         const char *if_generation, tl_store_outcome *outcome, tl_error *err)
{
    static int writes;
    pthread_mutex_lock(&table_mutex);
    tl_entry *entry = tl_table_insert(data, key, strlen(key));
    table_value *v = entry->value;
    outcome->condition_failed = if_generation && !tl_streq(if_generation, v ? v->generation : "");
    if (!outcome->condition_failed) {
        free(v);
        entry->value = v = bytes ? malloc(sizeof *v + size) : NULL;
    }
    if (v && !outcome->condition_failed) {
        snprintf(v->generation, sizeof v->generation, "%d", ++writes);
        memcpy(outcome->generation, v->generation, sizeof v->generation);
        memcpy(v->bytes, bytes, v->size = size);
    }
    pthread_mutex_unlock(&table_mutex);
    return TL_OK;
}

static tl_code table_erase(void *data, const char *key, const char *if_generation,
                           tl_store_outcome *outcome, tl_error *err)
{
    return table_put(data, key, NULL, 0, if_generation, outcome, err);
}

static tl_code table_list(void *data, const char *prefix, bool shallow, tl_store_found found,
                          void *arg, tl_error *err)
{
    tl_code rc = TL_OK;
    pthread_mutex_lock(&table_mutex);
    for (const tl_entry *e = ((tl_table *)data)->oldest; e && !rc; e = e->newer)
        if (e->value && tl_starts_with(e->key, prefix))
            rc = found(arg, e->key, (int64_t)((table_value *)e->value)->size);
    pthread_mutex_unlock(&table_mutex);
    return rc;
}

static const tl_store_plugin table_store = {.abi = TL_PLUGIN_ABI,
                                            .name = "table",
                                            .data = &table_values,
                                            .get = table_get,
                                            .put = table_put,
                                            .erase = table_erase,
                                            .list = table_list};

#endif
