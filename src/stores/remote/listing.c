/* Lists a remote store page by page, and a long listing in several ranges of keys at once.
 *
 * Each page names the next, so one range takes a round trip for each thousand keys or so. Where the
 * server lists in order from any key, a range that goes on is split at keys that are guessed from
 * its latest page. A bad guess costs one request. One caller reads all pages, as they arrive.
 */
#include "stores/remote/remote.h"

enum { KEYS_BEFORE_SPLITTING = 1500, MAX_RANGES = 64, FIRST_SPLITS = 16 };

/* The keys above `page.after`, up to and with `last`. NULL is no bound. */
typedef struct range {
    tl_page page;
    tl_link link;
    struct listing *listing;
    const char *last;
    tl_table tokens;
    /* Of the page that is being read. */
    const char *first_key, *last_key;
    bool is_past_end;
} range;

typedef struct listing {
    tl_remote *remote;
    const char *prefix;
    const tl_lister *lister;
    tl_arena arena; /* For the bounds. */
    tl_exchange exchange;
    tl_list ranges;
    int64_t range_count, splits, pages, keys;
    bool is_unordered;
} listing;

static tl_code ask(listing *l, range *r, tl_error *err)
{
    tl_request_release(&r->page.request);
    r->page = (tl_page){
        .prefix = l->prefix, .lister = l->lister, .after = r->page.after, .token = r->page.token};
    r->page.size = -1;
    r->first_key = r->last_key = NULL;
    l->remote->service->ask_for_page(l->remote, &r->page);
    return tl_exchange_add(&l->exchange, &r->page.request, err);
}

static tl_code add_range(listing *l, const char *after, const char *last, tl_error *err)
{
    range *r = calloc(1, sizeof *r);
    if (!r) return tl_no_memory(err);
    r->listing = l;
    r->page.after = after;
    r->last = last;
    tl_list_append(&l->ranges, &r->link);
    l->range_count++;
    return ask(l, r, err);
}

static void free_range(listing *l, range *r)
{
    tl_list_remove(&l->ranges, &r->link);
    l->range_count--;
    tl_request_release(&r->page.request);
    tl_table_clear(&r->tokens, NULL);
    free(r);
}

tl_code tl_page_found(tl_page *page, const char *name, bool is_folder, tl_error *err)
{
    range *r = (range *)page;
    listing *l = r->listing;
    TL_TRY(tl_arena_check(&page->request.arena, TL_OK, err));
    if (!name) return tl_fail(err, TL_UNAVAILABLE, "An entry of the listing has no name");
    if (!tl_starts_with(name, page->prefix) || (is_folder && !page->lister->shallow)) return TL_OK;
    l->is_unordered |= r->last_key && strcmp(name, r->last_key) < 0;
    if (l->is_unordered && l->splits)
        return tl_fail(err, TL_UNAVAILABLE, "The listing of \"%s%s\" is out of order",
                       l->remote->kv.shown, l->prefix);
    if (!r->first_key) r->first_key = name;
    r->last_key = name;
    r->is_past_end = r->last && strcmp(name, r->last) > 0;
    if (r->is_past_end || (page->after && strcmp(name, page->after) <= 0)) return TL_OK;
    l->keys++;
    /* Consoles and mounts keep a folder as an empty object whose name ends with a slash. */
    const bool is_marker = !is_folder && page->size <= 0 && tl_ends_with(name, "/");
    if (is_marker && (page->lister->shallow || !page->lister->with_reserved)) return TL_OK;
    return tl_lister_report(page->lister, name, page->size, err);
}

/* Gives the range's keys above `bound` to a new range, if it has any such. Half of the requests at
 * most are spent on guesses. */
static tl_code split_at(listing *l, range *r, const char *bound, tl_error *err)
{
    if (l->range_count >= MAX_RANGES || l->splits >= FIRST_SPLITS + l->pages - l->splits ||
        (r->last && strcmp(bound, r->last) >= 0))
        return TL_OK;
    TL_TRY(tl_arena_check(&l->arena, TL_OK, err));
    const char *last = r->last;
    r->last = bound;
    l->splits++;
    return add_range(l, bound, last, err);
}

/* What all keys of a page start with has at least a page of keys, and probably so have its like:
 * after "c/1/40" come "c/2" to "c/9" and "d". The highest bound goes first. */
static tl_code split(listing *l, range *r, tl_error *err)
{
    const char *key = r->last_key;
    const size_t start = strlen(l->prefix);
    for (size_t at = start; key[at] && key[at] == r->first_key[at]; at++) {
        const bool is_digit = key[at] >= '0' && key[at] <= '9',
                   is_letter = (key[at] | 32) >= 'a' && (key[at] | 32) <= 'z';
        if (!is_digit && !(is_letter && (at == start || key[at - 1] == '/'))) continue;
        for (int c = is_digit ? '9' : key[at] + 1; c > key[at]; c--)
            TL_TRY(split_at(l, r, tl_arena_printf(&l->arena, "%.*s%c", (int)at, key, c), err));
    }
    return TL_OK;
}

static tl_code take_page(listing *l, range *r, tl_error *err)
{
    tl_page *page = &r->page;
    const char *shown = l->remote->kv.shown;
    TL_TRY(tl_arena_check(&page->request.arena, l->remote->service->read_page(l->remote, page, err),
                          err));
    l->pages++;
    if (r->is_past_end || !page->next || !*page->next) {
        free_range(l, r);
        return TL_OK;
    }
    const size_t before = r->tokens.count;
    const tl_entry *token = tl_table_insert(&r->tokens, page->next, strlen(page->next));
    if (!token) return tl_no_memory(err);
    if (r->tokens.count == before)
        return tl_fail(err, TL_UNAVAILABLE, "The listing of \"%s%s\" goes round in a circle", shown,
                       l->prefix);
    if (l->pages - l->splits >= tl_limit_value(TL_LIMIT_LISTING_PAGES))
        return tl_limit_exceeded(TL_LIMIT_LISTING_PAGES, err, "The listing of \"%s%s\"", shown,
                                 l->prefix);
    if (page->is_seekable && !l->lister->shallow && !l->is_unordered && r->last_key &&
        l->keys >= KEYS_BEFORE_SPLITTING &&
        (!page->after || strcmp(r->first_key, page->after) >= 0))
        TL_TRY(split(l, r, err));
    page->token = token->key;
    return ask(l, r, err);
}

tl_code tl_remote_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    listing l = {
        .remote = remote, .prefix = prefix, .lister = lister, .exchange.client = &remote->client};
    tl_code rc = add_range(&l, NULL, NULL, err);
    for (tl_request *request; l.ranges.first && !rc;) {
        rc = tl_exchange_next(&l.exchange, true, &request, err);
        if (!rc) rc = take_page(&l, TL_CONTAINER_OF(request, range, page.request), err);
    }
    tl_exchange_end(&l.exchange);
    while (l.ranges.first) free_range(&l, TL_CONTAINER_OF(l.ranges.first, range, link));
    tl_arena_free(&l.arena);
    return rc;
}
