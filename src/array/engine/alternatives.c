/* Finds the chunks that are stored under an alternative key. */
#include "array/engine/alternatives.h"

#include "runtime/pool.h"

/* A listing gets KEYS_PER_SEARCH for each search so far, which is less than a page where a search
 * takes several requests. If that is too few, the next comes after GROWTH times as many searches.
 * So the listings never cost much beside the searches that they are to end. */
enum { KEYS_PER_SEARCH = 256, GROWTH = 4, FIRST_ROW = 1 };

const tl_alternative *tl_alternative_of(const tl_alternative *list, const char *key)
{
    while (list->suffix && !tl_ends_with(key, list->suffix)) list++;
    return list->suffix ? list : NULL;
}

void tl_alternatives_rule_out(tl_alternatives *alternatives)
{
    if (alternatives) alternatives->ruled_out = ~(uint32_t)FIRST_ROW;
}

tl_alternative_key tl_alternative_key_of(const tl_location *location,
                                         const tl_alternative *alternative)
{
    tl_alternative_key key;
    stpcpy(stpcpy(key.text, location->key), alternative ? alternative->suffix : "");
    return key;
}

typedef struct survey {
    tl_alternatives *all;
    int64_t keys, most_keys;
} survey;

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    survey *s = arg;
    const tl_description *description = s->all->description;
    const tl_alternative *found = tl_alternative_of(s->all->list, key);
    if (found && description->format->cell_of(description, key, (int64_t[TL_MAX_RANK]){0}))
        s->all->seen |= tl_bit((int)(found - s->all->list));
    return ++s->keys <= s->most_keys ? TL_OK : TL_ABORTED;
}

static tl_code list_chunks(const tl_kvstore *store, tl_alternatives *all, int64_t searches,
                           tl_error *err)
{
    const tl_description *description = all->description;
    survey s = {.all = all, .most_keys = tl_mul_saturated(searches, KEYS_PER_SEARCH)};
    const tl_lister lister = {.found = note_key, .arg = &s, .shallow = true, .is_search = true};
    tl_code rc = tl_kv_list(store, description->prefix, &lister, err);
    if (!rc && !s.keys) rc = tl_kv_check_listing(store, description->format->metadata_key, err);
    const bool is_cut = s.keys > s.most_keys;
    if (rc && !is_cut && rc != TL_UNIMPLEMENTED && rc != TL_PERMISSION_DENIED) return rc;
    if (!rc) all->ruled_out = ~(all->seen | FIRST_ROW);
    all->next_listing = is_cut ? tl_mul_saturated(searches, GROWTH) : INT64_MAX;
    return TL_OK;
}

static tl_code list_if_due(const tl_kvstore *store, tl_alternatives *all, tl_error *err)
{
    if (all->ruled_out || all->next_listing == INT64_MAX) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    /* Those that wait for a listing are not counted until it has left them to search. */
    TL_TRY(tl_latch_take(&all->listing, err));
    const int64_t searches = ++all->searches;
    const tl_code rc =
        searches >= all->next_listing ? list_chunks(store, all, searches, err) : TL_OK;
    tl_latch_give(&all->listing);
    return rc;
}

/* For the alternatives of one chunk. */
typedef struct search {
    const tl_kvstore *store;
    const tl_location *location;
    tl_access access;
    int rows[32];
    tl_object *objects[32];
} search;

static tl_code open_row(void *arg, int64_t index, tl_error *err)
{
    search *s = arg;
    const tl_alternative *row = &s->location->alternatives->list[s->rows[index]];
    return tl_kv_open(s->store, tl_alternative_key_of(s->location, row).text, s->access,
                      &s->objects[index], err);
}

/* Opens the first alternative that exists. A service is asked in turn as far as the rows that the
 * array is known to use, and then for all the others at once. */
static tl_code open_alternative(const tl_kvstore *store, const tl_location *location,
                                tl_access access, tl_object **out,
                                const tl_alternative **alternative, tl_error *err)
{
    tl_alternatives *all = location->alternatives;
    const bool is_service = tl_kv_is_service(store);
    search s = {.store = store, .location = location, .access = access};
    int count = 0, waiting = 0;
    tl_code rc = TL_OK;
    for (int row = 0; all->list[row].suffix && !rc && !s.objects[0]; row++) {
        const bool is_in_turn = !waiting && (!is_service || (all->seen | FIRST_ROW) >> row);
        if (!is_in_turn && !waiting++) rc = list_if_due(store, all, err);
        if (rc || (is_service && all->ruled_out & tl_bit(row))) continue;
        s.rows[count] = row;
        if (is_in_turn)
            rc = open_row(&s, 0, err);
        else
            count++;
    }
    if (!rc && count) rc = tl_parallel_for(count, TL_KIB, open_row, &s, err);
    *out = NULL;
    for (int i = 0; i < tl_max(count, 1); i++) {
        if (rc || *out || !s.objects[i]) {
            tl_object_release(s.objects[i]);
            continue;
        }
        *out = s.objects[i];
        *alternative = &all->list[s.rows[i]];
        all->seen |= tl_bit(s.rows[i]);
    }
    return rc;
}

tl_code tl_location_open(const tl_kvstore *store, const tl_location *location, tl_access access,
                         tl_object **out, const tl_alternative **alternative, tl_error *err)
{
    *alternative = NULL;
    TL_TRY(tl_kv_open(store, location->key, access, out, err));
    if (*out || !location->alternatives) return TL_OK;
    TL_TRY(open_alternative(store, location, access.size ? TL_ACCESS_WHOLE : access, out,
                            alternative, err));
    /* A writer stores the plain chunk before it deletes the other, which may have come between. */
    return *out ? TL_OK : tl_kv_open(store, location->key, access, out, err);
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
    TL_TRY(open_alternative(store, location, TL_ACCESS_NOTHING, &object, out, err));
    tl_object_release(object);
    return TL_OK;
}
