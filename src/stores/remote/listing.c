/* Lists a remote store page by page, and a long listing in several ranges of keys at once.
 *
 * Each page names the next, so one range takes a round trip for each thousand keys or so. Where the
 * server lists in order from any key, a range that goes on is split at keys that are guessed from
 * its latest page. A bad guess costs one request. Where it cannot start at a key, a range whose
 * first page shows large folders waits for a *probe*, which lists the folders beside those, and
 * each of them becomes a range. One caller reads all pages, as they arrive.
 */
#include "stores/remote/remote.h"

enum { KEYS_BEFORE_SPLITTING = 1500, MAX_RANGES = 64, FIRST_SPLITS = 16 };
enum { LARGE_FOLDER_KEYS = 500, MAX_PROBED_ENTRIES = 1000 };

/* The keys above `page.after`, up to and with `last`. NULL is no bound. */
typedef struct range {
    tl_page page;
    tl_link link;
    struct listing *listing;
    const char *last;
    const char *within; /* Optional. The folder at whose end the range ends. */
    tl_table tokens;
    tl_builder first_page; /* Pointers to its keys, while it may be probed. */
    /* Of a probe: the range that waits for it, and the entries which that has reached. */
    struct range *probed;
    tl_table reached;
    /* Of the page that is being read. */
    const char *first_key, *last_key;
    bool is_past_end;
} range;

typedef struct listing {
    tl_remote *remote;
    const char *prefix;
    const tl_lister *lister;
    tl_lister shallow_lister;
    tl_builder folders; /* Pointers to those that wait to become ranges. */
    tl_arena arena;     /* For the bounds. */
    tl_exchange exchange;
    tl_list ranges;
    int64_t range_count, splits, pages, keys;
    bool is_unordered;
} listing;

static tl_code ask(listing *l, range *r, tl_error *err)
{
    tl_request_release(&r->page.request);
    r->page = (tl_page){.prefix = r->page.prefix,
                        .lister = r->probed ? &l->shallow_lister : l->lister,
                        .after = r->page.after,
                        .token = r->page.token,
                        .most_entries = r->probed ? MAX_PROBED_ENTRIES : 0,
                        .size = -1};
    r->first_key = r->last_key = NULL;
    l->remote->service->ask_for_page(l->remote, &r->page);
    return tl_exchange_add(&l->exchange, &r->page.request, err);
}

static tl_code add_range(listing *l, range start, tl_error *err)
{
    range *r = malloc(sizeof *r);
    if (!r) {
        tl_table_clear(&start.reached, NULL);
        return tl_no_memory(err);
    }
    *r = start;
    r->listing = l;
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
    tl_table_clear(&r->reached, NULL);
    free(r->first_page.data);
    free(r);
}

static bool has_next(const tl_page *page)
{
    return page->next && *page->next;
}

/* Consoles and mounts keep a folder as an empty object whose name ends with a slash. */
static tl_code report(const listing *l, const tl_page *page, const char *name, bool is_folder,
                      tl_error *err)
{
    const bool is_marker = !is_folder && page->size <= 0 && tl_ends_with(name, "/");
    if (is_marker && (l->lister->shallow || !l->lister->with_reserved)) return TL_OK;
    return tl_lister_report(l->lister, name, page->size, err);
}

/* A probe counts only if it fits one page, since each small folder would cost a request. */
static tl_code take_probed(listing *l, const range *probe, const char *name, bool is_folder,
                           tl_error *err)
{
    if (has_next(&probe->page) || tl_table_find(&probe->reached, name, strlen(name))) return TL_OK;
    if (!is_folder) return report(l, &probe->page, name, false, err);
    if (strlen(name) == strlen(probe->page.prefix)) return TL_OK;
    const char *folder = tl_arena_copy(&l->arena, name);
    tl_builder_add(&l->folders, (const void *)&folder, sizeof folder);
    return l->folders.failed ? tl_no_memory(err) : tl_arena_check(&l->arena, TL_OK, err);
}

tl_code tl_page_found(tl_page *page, const char *name, bool is_folder, tl_error *err)
{
    range *r = (range *)page;
    listing *l = r->listing;
    TL_TRY(tl_arena_check(&page->request.arena, TL_OK, err));
    if (!name) return tl_fail(err, TL_UNAVAILABLE, "An entry of the listing has no name");
    if (!tl_starts_with(name, page->prefix) || (is_folder && !page->lister->shallow)) return TL_OK;
    if (r->probed) return take_probed(l, r, name, is_folder, err);
    if (page->keeps_folders_together && !page->token && has_next(page))
        tl_builder_add(&r->first_page, (const void *)&name, sizeof name);
    l->is_unordered |= r->last_key && strcmp(name, r->last_key) < 0;
    if (l->is_unordered && l->splits)
        return tl_fail(err, TL_UNAVAILABLE, "The listing of \"%s%s\" is out of order",
                       l->remote->kv.shown, l->prefix);
    if (!r->first_key) r->first_key = name;
    r->last_key = name;
    r->is_past_end =
        r->within ? !tl_starts_with(name, r->within) : r->last && strcmp(name, r->last) > 0;
    if (r->is_past_end || (page->after && strcmp(name, page->after) <= 0)) return TL_OK;
    l->keys++;
    return report(l, page, name, is_folder, err);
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
    return add_range(l, (range){.page = {.prefix = l->prefix, .after = bound}, .last = last}, err);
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

/* The length of the key, or of its folder, as a shallow listing of `prefix` gives it. */
static size_t entry_length(const char *prefix, const char *key)
{
    const char *slash = strchr(key + strlen(prefix), '/');
    return slash ? (size_t)(slash + 1 - key) : strlen(key);
}

/* Whether the first page ends in a folder below the probe's, and those that it has are large. */
static bool is_worth_probing(const range *r, range *probe)
{
    const char *prefix = probe->page.prefix, *const *keys = (const char *const *)r->first_page.data;
    const tl_entry *entry = NULL;
    size_t count = 0;
    for (size_t i = 0; i < r->first_page.length / sizeof *keys; i++) {
        if (!tl_starts_with(keys[i], prefix)) continue;
        entry = tl_table_insert(&probe->reached, keys[i], entry_length(prefix, keys[i]));
        if (!entry || entry != probe->reached.newest) return false;
        count++;
    }
    return entry && !r->first_page.failed && strchr(r->last_key + strlen(prefix), '/') &&
           count >= LARGE_FOLDER_KEYS * probe->reached.count;
}

static tl_code probe_or_go_on(listing *l, range *r, bool may_probe, tl_error *err)
{
    range probe = {.page.prefix = r->within ? r->within : r->page.prefix, .probed = r};
    if (may_probe && is_worth_probing(r, &probe)) return add_range(l, probe, err);
    tl_table_clear(&probe.reached, NULL);
    free(r->first_page.data);
    r->first_page = (tl_builder){0};
    return ask(l, r, err);
}

/* The probed range keeps only the folder that it is in, and may be probed again inside that. */
static tl_code end_probe(listing *l, range *probe, tl_error *err)
{
    range *r = probe->probed;
    const bool is_split = !has_next(&probe->page);
    if (is_split)
        r->within =
            tl_arena_text(&l->arena, r->last_key, entry_length(probe->page.prefix, r->last_key));
    free_range(l, probe);
    TL_TRY(tl_arena_check(&l->arena, TL_OK, err));
    return probe_or_go_on(l, r, is_split, err);
}

static tl_code start_folders(listing *l, tl_error *err)
{
    while (l->folders.length && l->range_count < MAX_RANGES) {
        l->folders.length -= sizeof(char *);
        const char *folder = ((const char **)l->folders.data)[l->folders.length / sizeof(char *)];
        TL_TRY(add_range(l, (range){.page.prefix = folder}, err));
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
    if (r->probed) return end_probe(l, r, err);
    if (r->is_past_end || !has_next(page)) {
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
    return probe_or_go_on(l, r, !l->lister->shallow, err);
}

tl_code tl_remote_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    listing l = {
        .remote = remote, .prefix = prefix, .lister = lister, .exchange.client = &remote->client};
    l.shallow_lister = *lister;
    l.shallow_lister.shallow = true;
    tl_code rc = add_range(&l, (range){.page.prefix = prefix}, err);
    for (tl_request *request; l.ranges.first && !rc;) {
        rc = tl_exchange_next(&l.exchange, true, &request, err);
        if (!rc) rc = take_page(&l, TL_CONTAINER_OF(request, range, page.request), err);
        if (!rc) rc = start_folders(&l, err);
    }
    tl_exchange_end(&l.exchange);
    while (l.ranges.first) free_range(&l, TL_CONTAINER_OF(l.ranges.first, range, link));
    free(l.folders.data);
    tl_arena_free(&l.arena);
    return rc;
}
