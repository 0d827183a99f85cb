/* Finds the chunks that are stored under an alternative key. */
#include "array/engine/alternatives.h"

#include "kv/read_set.h"
#include "kv/txn/transaction.h"
#include "platform/os.h"
#include "runtime/pool.h"

/* A whole listing gets KEYS_PER_SEARCH for each search so far, which is a fraction of a page. If
 * that is too few, the next comes after GROWTH times as many searches. So the listings never cost
 * much beside the searches that they are to end. */
enum { KEYS_PER_SEARCH = 256, GROWTH = 4, FEWEST_SEARCHES = 2, FIRST_ROW = 1 };
static const uint32_t PLAIN = (uint32_t)1 << 31; /* Beside the rows: the chunk's own key. */

static const char scope_key;

const tl_alternative *tl_alternative_of(const tl_alternative *list, const char *key)
{
    while (list->suffix && !tl_ends_with(key, list->suffix)) list++;
    return list->suffix ? list : NULL;
}

void tl_alternatives_enter(tl_alternatives_scope *scope, tl_alternatives *all, double staleness)
{
    scope->all = all;
    if (!all) return;
    const double now = tl_os_monotonic();
    scope->shares_listings = staleness < now;
    scope->since = scope->shares_listings ? staleness : now;
    scope->searches = 0;
    tl_scope_enter(&scope->scope, &scope_key, scope);
}

void tl_alternatives_leave(const tl_alternatives_scope *scope)
{
    if (scope->all) tl_scope_leave(&scope->scope);
}

tl_alternative_key tl_alternative_key_of(const tl_location *location,
                                         const tl_alternative *alternative)
{
    tl_alternative_key key;
    stpcpy(stpcpy(key.text, location->key), alternative ? alternative->suffix : "");
    return key;
}

/* For the alternatives of one chunk. */
typedef struct search {
    const tl_kvstore *store;
    const tl_location *location;
    tl_alternatives *all;
    tl_alternatives_scope *scope; /* NULL if no whole listing may answer. */
    tl_access access;
    uint32_t left; /* The rows, and PLAIN, under which the chunk may still be. */
    int64_t keys, most_keys;
    int rows[32];
    tl_object *objects[32];
} search;

/* A transaction's listing shows its own deletions, which hold for nobody else. */
static search search_for(const tl_kvstore *store, const tl_location *location, tl_access access)
{
    tl_alternatives_scope *scope = tl_scope_get(&scope_key);
    const bool is_scoped = scope && scope->all == location->alternatives &&
                           tl_kv_is_service(store) && !tl_txn_op_current();
    search s = {.store = store,
                .location = location,
                .all = location->alternatives,
                .scope = is_scoped ? scope : NULL,
                .access = access,
                .left = PLAIN};
    for (int row = 0; s.all->list[row].suffix; row++) s.left |= tl_bit(row);
    return s;
}

/* ---- Listings ---- */

static bool is_pinned(const tl_kv *kv)
{
    return kv->ops->is_pinned && kv->ops->is_pinned(kv);
}

/* Whether no chunk has a row that is not `seen`. */
static bool is_surveyed(const search *s)
{
    const double time = s->all->listed_at;
    return s->scope && time > 0 && (time >= s->scope->since || is_pinned(s->store->kv));
}

static tl_code note_refusal(tl_alternatives *all, tl_code code)
{
    if (code != TL_UNIMPLEMENTED && code != TL_PERMISSION_DENIED) return code;
    all->cannot_list = true;
    return TL_OK;
}

static tl_code note_any_chunk(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    const tl_description *description = s->all->description;
    const tl_alternative *found = tl_alternative_of(s->all->list, key);
    if (found && description->format->cell_of(description, key, (int64_t[TL_MAX_RANK]){0}))
        s->all->seen |= tl_bit((int)(found - s->all->list));
    return ++s->keys <= s->most_keys ? TL_OK : TL_ABORTED;
}

static tl_code survey_if_due(search *s, tl_error *err)
{
    tl_alternatives *all = s->all;
    if (!s->scope || all->cannot_list || is_surveyed(s)) return TL_OK;
    const int64_t searches = s->scope->shares_listings || is_pinned(s->store->kv)
                                 ? ++all->searches
                                 : ++s->scope->searches;
    if (searches < tl_max(all->searches_per_listing, FEWEST_SEARCHES)) return TL_OK;
    const double time = tl_os_monotonic();
    s->most_keys = tl_mul_saturated(searches, KEYS_PER_SEARCH);
    const tl_lister lister = {
        .found = note_any_chunk, .arg = s, .shallow = true, .is_search = true};
    const tl_code rc = tl_kv_list(s->store, all->description->prefix, &lister, err);
    const bool is_cut = s->keys > s->most_keys;
    if (rc && !is_cut) return note_refusal(all, rc);
    if (!is_cut) all->listed_at = time;
    all->searches_per_listing =
        is_cut ? tl_mul_saturated(searches, GROWTH) : tl_ceil_div(s->keys, KEYS_PER_SEARCH);
    return TL_OK;
}

/* Those that wait for a listing are not counted until it has left them to search. */
static tl_code prepare_listings(search *s, tl_error *err)
{
    tl_alternatives *all = s->all;
    if (all->cannot_list || (all->can_list && !s->scope) || is_surveyed(s)) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_latch_take(&all->listing, err));
    tl_code rc = TL_OK;
    if (!all->can_list && !all->cannot_list)
        rc = note_refusal(
            all, tl_kv_check_listing(s->store, all->description->format->metadata_key, err));
    if (!rc) all->can_list = !all->cannot_list;
    if (!rc) rc = survey_if_due(s, err);
    tl_latch_give(&all->listing);
    return rc;
}

static tl_code note_own_name(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    const char *rest = key + strlen(s->location->key);
    const tl_alternative *found = tl_alternative_of(s->all->list, rest);
    if (found && tl_streq(found->suffix, rest)) s->left |= tl_bit((int)(found - s->all->list));
    if (!*rest) s->left |= PLAIN;
    return TL_OK;
}

/* Takes out of `left` what a listing rules out. The Hub lists only whole folders, and a read set
 * knows only of the keys that were opened. */
static tl_code narrow(search *s, tl_error *err)
{
    TL_TRY(prepare_listings(s, err));
    if (is_surveyed(s)) {
        s->left &= s->all->seen | PLAIN;
        return TL_OK;
    }
    const tl_kv *kv = s->store->kv;
    if (s->all->cannot_list || kv->ops->is_pinned || (!s->scope && tl_read_set_of(kv)))
        return TL_OK;
    const uint32_t before = s->left;
    const tl_lister lister = {.found = note_own_name, .arg = s, .shallow = true, .is_search = true};
    s->left = 0;
    const tl_code rc = tl_kv_list(s->store, s->location->key, &lister, err);
    s->left = rc ? before : s->left ? s->left | PLAIN : 0;
    return note_refusal(s->all, rc);
}

/* ---- Opening ---- */

static tl_code open_row(void *arg, int64_t index, tl_error *err)
{
    search *s = arg;
    const tl_alternative *row = &s->all->list[s->rows[index]];
    return tl_kv_open(s->store, tl_alternative_key_of(s->location, row).text, s->access,
                      &s->objects[index], err);
}

/* Asks at once for those of the rows that are left, and keeps the first that exists. */
static tl_code open_rows(search *s, uint32_t rows, tl_object **out,
                         const tl_alternative **alternative, tl_error *err)
{
    int count = 0;
    for (int row = 0; s->all->list[row].suffix; row++)
        if (rows & s->left & tl_bit(row)) s->rows[count++] = row;
    s->left &= ~rows | PLAIN;
    const tl_code rc = tl_parallel_for(count, TL_KIB, open_row, s, err);
    for (int i = 0; i < count; i++) {
        if (rc || *out || !s->objects[i]) {
            tl_object_release(s->objects[i]);
            continue;
        }
        *out = s->objects[i];
        *alternative = &s->all->list[s->rows[i]];
        s->all->seen |= tl_bit(s->rows[i]);
    }
    return rc;
}

/* Opens the first alternative that exists. A service is asked in turn as far as the rows that the
 * array is likely to use, and then for all the others at once. */
static tl_code open_alternative(search *s, tl_object **out, const tl_alternative **alternative,
                                tl_error *err)
{
    tl_alternatives *all = s->all;
    const uint32_t likely = !tl_kv_is_service(s->store)        ? ~PLAIN
                            : s->store->kv->ops->lacks_listing ? all->seen | FIRST_ROW
                                                               : all->seen;
    *out = NULL;
    if (is_surveyed(s)) s->left &= all->seen | PLAIN;
    for (int row = 0; all->list[row].suffix && likely >> row && !*out; row++)
        TL_TRY(open_rows(s, tl_bit(row), out, alternative, err));
    if (*out || s->left == PLAIN) return TL_OK;
    TL_TRY(narrow(s, err));
    return open_rows(s, UINT32_MAX, out, alternative, err);
}

tl_code tl_location_open(const tl_kvstore *store, const tl_location *location, tl_access access,
                         tl_object **out, const tl_alternative **alternative, tl_error *err)
{
    *alternative = NULL;
    if (!location->alternatives) return tl_kv_open(store, location->key, access, out, err);
    search s = search_for(store, location, access.size ? TL_ACCESS_WHOLE : access);
    const bool has_none = is_surveyed(&s) && !s.all->seen;
    TL_TRY(tl_kv_open(store, location->key, access, out, err));
    if (*out || has_none) return TL_OK;
    TL_TRY(open_alternative(&s, out, alternative, err));
    /* A writer stores the plain chunk before it deletes the other, which may have come between. */
    return *out || !s.left ? TL_OK : tl_kv_open(store, location->key, access, out, err);
}

tl_code tl_alternative_decode(const tl_alternatives *all, const tl_alternative *alternative,
                              tl_stored *stored, tl_scratch *space, tl_error *err)
{
    const tl_code rc = alternative->compressor
                           ? tl_stored_decompress(stored, alternative->compressor, all->limit,
                                                  TL_LIMIT_CHUNK_BYTES, space, err)
                           : tl_fail(err, TL_UNIMPLEMENTED, "This build lacks its compressor");
    return rc ? tl_wrap(err, rc, "In its \"%s\" file", alternative->suffix) : TL_OK;
}

tl_code tl_alternative_to_replace(const tl_kvstore *store, const tl_location *location,
                                  const tl_alternative **out, tl_error *err)
{
    tl_object *object;
    *out = NULL;
    if (!location->alternatives) return TL_OK;
    search s = search_for(store, location, TL_ACCESS_NOTHING);
    TL_TRY(open_alternative(&s, &object, out, err));
    tl_object_release(object);
    return TL_OK;
}
