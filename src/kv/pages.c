/* Turns a store's listing into the results of the public calls. */
#include "kv/pages.h"

#include <stdlib.h>

#include "tensorlith/blocking.h"
#include "util/options.h"

enum { DEFAULT_PAGE_SIZE = 1000 };

static void free_key_list(void *list)
{
    if (list) tl_arena_free(&((tl_owned_key_list *)list)->arena);
    free(list);
}

void tl_key_list_release(tl_key_list *list)
{
    free_key_list(list);
}

tl_owned_key_list *tl_key_list_deliver(tl_future *future)
{
    tl_owned_key_list *list = calloc(1, sizeof *list);
    if (list) tl_future_set_value(future, TL_RESULT_KEY_LIST, list, free_key_list);
    return list;
}

typedef struct pager {
    const tl_kvstore *store;
    const tl_list_options *options;
    tl_list_sink sink;
    void *user;
    int64_t listed_size; /* Of the key that is reported next, or -1. */
    tl_arena keys;       /* Of the current page, as is `entries`. */
    tl_builder entries;
    tl_error sink_error; /* Kept apart, so that no store rewords it. */
} pager;

static tl_code send_page(pager *self)
{
    tl_error err = {.message = "The listing was stopped by its sink"};
    tl_blocking_begin();
    err.code = self->sink(self->user, (void *)self->entries.data,
                          self->entries.length / sizeof(tl_list_entry), &err);
    tl_blocking_end();
    self->entries.length = 0;
    tl_arena_free(&self->keys);
    self->sink_error = err;
    return err.code;
}

/* Leaves `*size` at -1 if the key has been deleted. */
static tl_code measure(const tl_kvstore *store, const char *key, int64_t *size, tl_error *err)
{
    tl_object *object;
    TL_TRY(tl_kv_wrap(store, key, "reading",
                      tl_kv_open(store, key, TL_ACCESS_NOTHING, &object, err), err));
    if (object) *size = object->size;
    tl_object_release(object);
    return TL_OK;
}

static tl_code add_entry(void *arg, const char *key, tl_error *err)
{
    pager *self = arg;
    const tl_list_options *options = self->options;
    const bool is_folder =
        options->flags & TL_LIST_SHALLOW && strchr(key + strlen(options->prefix), '/');
    const bool has_size = !is_folder && !(options->flags & TL_LIST_KEYS_ONLY);
    tl_list_entry entry = {.size = has_size ? self->listed_size : -1};
    self->listed_size = -1;
    if (has_size && entry.size < 0) TL_TRY(measure(self->store, key, &entry.size, err));
    if (has_size && entry.size < 0) return TL_OK;

    entry.key = tl_arena_copy(&self->keys, key);
    tl_builder_add(&self->entries, &entry, sizeof entry);
    if (self->keys.failed || self->entries.failed) return tl_no_memory(err);
    const size_t page_size = options->page_size ? options->page_size : DEFAULT_PAGE_SIZE;
    if (self->entries.length / sizeof entry < page_size || !send_page(self)) return TL_OK;
    return tl_fail(err, TL_CANCELLED, "%s", self->sink_error.message);
}

tl_code tl_kv_list_pages(const tl_kvstore *store, const tl_list_options *options, tl_list_sink sink,
                         void *user, tl_error *err)
{
    TL_TRY(tl_check_options(options->flags, TL_LIST_KEYS_ONLY, options->reserved, err));
    if (!sink) return tl_invalid(err, "No sink was given");
    pager self = {
        .store = store, .options = options, .sink = sink, .user = user, .listed_size = -1};
    const tl_lister lister = {.found = add_entry,
                              .arg = &self,
                              .shallow = options->flags & TL_LIST_SHALLOW,
                              .size =
                                  options->flags & TL_LIST_KEYS_ONLY ? NULL : &self.listed_size};
    const tl_code rc = tl_kv_list(store, options->prefix, &lister, err);
    if (!rc && self.entries.length) send_page(&self);
    tl_arena_free(&self.keys);
    free(self.entries.data);
    if (!self.sink_error.code) return tl_kv_wrap(store, options->prefix, "listing", rc, err);
    *err = self.sink_error;
    return err->code;
}
