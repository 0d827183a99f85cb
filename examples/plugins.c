/* Adds a store and a codec, and keeps a Zarr v2 and a Zarr v3 array with both. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tensorlith/tensorlith.h>

/* ---- The store "shelf": a list in memory ---- */

typedef struct item {
    struct item *next;
    char generation[24];
    char *key; /* It follows the value in `bytes`. */
    size_t size;
    char bytes[];
} item;

typedef struct shelf {
    pthread_mutex_t mutex;
    item *items;
    unsigned long writes;
} shelf;

static item **find(shelf *s, const char *key)
{
    item **at = &s->items;
    while (*at && strcmp((*at)->key, key) != 0) at = &(*at)->next;
    return at;
}

static tl_code shelf_get(void *data, tl_store_get *get, tl_error *err)
{
    shelf *s = data;
    pthread_mutex_lock(&s->mutex);
    const item *it = *find(s, get->key);
    tl_code rc = it ? tl_store_get_found(get, it->generation, (int64_t)it->size, err) : TL_OK;
    if (it && !rc) rc = tl_store_get_append(get, it->bytes + get->offset, (size_t)get->size, err);
    pthread_mutex_unlock(&s->mutex);
    return rc;
}

/* Gives the key a new item, or none, if the condition holds. */
static void replace(shelf *s, const char *key, item *new_item, const char *if_generation,
                    tl_store_outcome *outcome)
{
    pthread_mutex_lock(&s->mutex);
    item **at = find(s, key), *old = *at;
    outcome->condition_failed =
        if_generation && strcmp(if_generation, old ? old->generation : "") != 0;
    if (!outcome->condition_failed) *at = old ? old->next : NULL;
    if (!outcome->condition_failed && new_item) {
        snprintf(new_item->generation, sizeof new_item->generation, "%lu", ++s->writes);
        snprintf(outcome->generation, sizeof outcome->generation, "%s", new_item->generation);
        new_item->next = *at;
        *at = new_item;
    }
    free(outcome->condition_failed ? new_item : old);
    pthread_mutex_unlock(&s->mutex);
}

static tl_code shelf_put(void *data, const char *key, const void *value, size_t size,
                         const char *if_generation, tl_store_outcome *outcome, tl_error *err)
{
    item *it = malloc(sizeof *it + size + strlen(key) + 1);
    if (!it) return TL_RESOURCE_EXHAUSTED;
    it->size = size;
    memcpy(it->bytes, value, size);
    it->key = memcpy(it->bytes + size, key, strlen(key) + 1);
    replace(data, key, it, if_generation, outcome);
    return TL_OK;
}

static tl_code shelf_erase(void *data, const char *key, const char *if_generation,
                           tl_store_outcome *outcome, tl_error *err)
{
    replace(data, key, NULL, if_generation, outcome);
    return TL_OK;
}

static tl_code shelf_list(void *data, const char *prefix, bool shallow, tl_store_found found,
                          void *arg, tl_error *err)
{
    shelf *s = data;
    tl_code rc = TL_OK;
    pthread_mutex_lock(&s->mutex);
    for (const item *it = s->items; it && !rc; it = it->next)
        if (strncmp(it->key, prefix, strlen(prefix)) == 0)
            rc = found(arg, it->key, (int64_t)it->size);
    pthread_mutex_unlock(&s->mutex);
    return rc;
}

/* ---- The codec "example.runs": pairs of a count and a byte ---- */

static size_t runs_bound(void *data, size_t size)
{
    return 2 * size;
}

static tl_code runs_encode(void *data, const char *options, const void *in, size_t in_size,
                           void *out, size_t *out_size, tl_error *err)
{
    const unsigned char *from = in;
    unsigned char *to = out;
    *out_size = 0;
    for (size_t i = 0, run; i < in_size; i += run) {
        for (run = 1; run < 255 && i + run < in_size && from[i + run] == from[i];) run++;
        to[(*out_size)++] = (unsigned char)run;
        to[(*out_size)++] = from[i];
    }
    return TL_OK;
}

static tl_code runs_decode(void *data, const char *options, const void *in, size_t in_size,
                           void *out, size_t *out_size, tl_error *err)
{
    const unsigned char *from = in;
    size_t used = 0;
    if (in_size % 2) {
        snprintf(err->message, sizeof err->message, "A run is cut short");
        return TL_DATA_LOSS;
    }
    for (size_t i = 0; i < in_size; used += from[i], i += 2) {
        if (from[i] > *out_size - used) return TL_OUT_OF_RANGE;
        memset((char *)out + used, from[i + 1], from[i]);
    }
    *out_size = used;
    return TL_OK;
}

/* ---- Using them ---- */

enum { LENGTH = 10000 };

static tl_code round_trip(const char *spec, const char *url, int *wrong, tl_error *err)
{
    static uint8_t written[LENGTH], read[LENGTH];
    for (int i = 0; i < LENGTH; i++) written[i] = (uint8_t)(i / 100);
    memset(read, 0, sizeof read);
    const tl_dtype *uint8 = tl_dtype_find("uint8");
    const int64_t shape[] = {LENGTH};
    const tl_open_options options = {.flags = TL_CREATE, .dtype = uint8, .rank = 1, .shape = shape};
    const tl_buffer source = tl_buffer_dense(written, uint8, 1, shape, TL_ORDER_C),
                    target = tl_buffer_dense(read, uint8, 1, shape, TL_ORDER_C);
    tl_array *created = NULL, *opened = NULL;
    tl_code rc = tl_array_open(spec, &options, &created, err);
    if (!rc) rc = tl_array_write(created, &source, err);
    if (!rc) rc = tl_array_open(url, NULL, &opened, err);
    if (!rc) rc = tl_array_read(opened, &target, err);
    tl_array_release(opened);
    tl_array_release(created);
    for (int i = 0; i < LENGTH; i++) *wrong += read[i] != written[i];
    return rc;
}

int main(void)
{
    static shelf the_shelf = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    const tl_store_plugin store = {.abi = TL_PLUGIN_ABI,
                                   .name = "shelf",
                                   .data = &the_shelf,
                                   .get = shelf_get,
                                   .put = shelf_put,
                                   .erase = shelf_erase,
                                   .list = shelf_list};
    const tl_codec_plugin codec = {.abi = TL_PLUGIN_ABI,
                                   .name = "example.runs",
                                   .bound = runs_bound,
                                   .encode = runs_encode,
                                   .decode = runs_decode};
    tl_error err;
    int wrong = 0;
    tl_code rc = tl_register_store(&store, &err);
    if (!rc) rc = tl_register_codec(&codec, &err);
    if (!rc)
        rc = round_trip("{\"driver\": \"zarr3\", \"kvstore\": \"shelf://v3\","
                        " \"metadata\": {\"codecs\": [\"example.runs\"]}}",
                        "shelf://v3", &wrong, &err);
    if (!rc)
        rc = round_trip("{\"driver\": \"zarr\", \"kvstore\": \"shelf://v2\","
                        " \"metadata\": {\"compressor\": {\"id\": \"example.runs\"}}}",
                        "shelf://v2", &wrong, &err);
    if (rc) {
        fprintf(stderr, "%s: %s\n", tl_code_name(rc), err.message);
        return 1;
    }
    for (const item *it = the_shelf.items; it; it = it->next)
        printf("%-14s %zu bytes\n", it->key, it->size);
    printf("%d of %d values are wrong\n", wrong, 2 * LENGTH);
    return wrong != 0;
}
