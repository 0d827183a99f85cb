/* Turns a store's listing into the results of the public calls. */
#include "kv/pages.h"

#include <stdlib.h>

#include "kv/txn/transaction.h"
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
    size_t page_size;
    tl_txn_op *op;       /* In a transaction all pages are gathered before the first is sent. */
    int64_t listed_size; /* Of the key that is reported next, or -1. */
    tl_arena keys;       /* Of the pages to send, as is `entries`. */
    tl_builder entries;
    tl_error sink_error; /* Kept apart, so that no store rewords it. */
} pager;

/* The sink may wait for a commit, so the listing must not hold one up meanwhile. */
static void let_commits_pass(const tl_kv *kv)
{
    if (kv->ops->yield) kv->ops->yield();
    for (size_t i = 0; i < kv->base_count; i++) let_commits_pass(kv->bases[i]->kv);
}

/* Gives the sink all entries that have gathered. */
static tl_code send_pages(pager *self)
{
    const tl_list_entry *entries = (void *)self->entries.data;
    const size_t count = self->entries.length / sizeof *entries;
    tl_error *err = &self->sink_error;
    tl_blocking_begin();
    for (size_t sent = 0, size; sent < count && !err->code; sent += size) {
        size = count - sent < self->page_size ? count - sent : self->page_size;
        *err = (tl_error){.message = "The listing was stopped by its sink"};
        err->code = tl_work_check(err);
        if (!err->code) err->code = self->sink(self->user, entries + sent, size, err);
    }
    tl_blocking_end();
    self->entries.length = 0;
    tl_arena_free(&self->keys);
    return err->code;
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
    if (self->op || self->entries.length / sizeof entry < self->page_size) return TL_OK;
    let_commits_pass(self->store->kv);
    return send_pages(self) ? tl_fail(err, TL_CANCELLED, "%s", self->sink_error.message) : TL_OK;
}

tl_code tl_kv_list_pages(const tl_kvstore *store, const tl_list_options *options, tl_list_sink sink,
                         void *user, tl_error *err)
{
    TL_TRY(tl_check_options(options->flags, TL_LIST_KEYS_ONLY, options->reserved, err));
    if (!sink) return tl_invalid(err, "No sink was given");
    pager self = {.store = store,
                  .options = options,
                  .sink = sink,
                  .user = user,
                  .page_size = options->page_size ? options->page_size : DEFAULT_PAGE_SIZE,
                  .op = store->transaction ? tl_txn_op_current() : NULL,
                  .listed_size = -1};
    const tl_lister lister = {.found = add_entry,
                              .arg = &self,
                              .shallow = options->flags & TL_LIST_SHALLOW,
                              .with_reserved = !(options->flags & TL_LIST_SHALLOW),
                              .size =
                                  options->flags & TL_LIST_KEYS_ONLY ? NULL : &self.listed_size};
    const tl_code rc = tl_kv_list(store, options->prefix, &lister, err);
    tl_scope outside;
    tl_txn_op_enter(&outside, NULL);
    if (self.op) tl_txn_op_leave(self.op);
    if (!rc) send_pages(&self);
    tl_scope_leave(&outside);
    tl_arena_free(&self.keys);
    free(self.entries.data);
    if (!self.sink_error.code) return tl_kv_wrap(store, options->prefix, "listing", rc, err);
    *err = self.sink_error;
    return err->code;
}
