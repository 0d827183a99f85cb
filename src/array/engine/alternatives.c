/* Finds the chunks that are stored under an alternative key. */
#include "array/engine/alternatives.h"

/* Fewer keys than a page of any store's listing. */
enum { SAMPLED_CHUNKS = 256, FIRST_ROW = 1 };

const tl_alternative *tl_alternative_of(const tl_alternative *list, const char *key)
{
    while (list->suffix && !tl_ends_with(key, list->suffix)) list++;
    return list->suffix ? list : NULL;
}

void tl_alternatives_rule_out(tl_alternatives *alternatives)
{
    if (alternatives) alternatives->in_use = FIRST_ROW;
}

tl_alternative_key tl_alternative_key_of(const tl_location *location,
                                         const tl_alternative *alternative)
{
    tl_alternative_key key;
    stpcpy(stpcpy(key.text, location->key), alternative ? alternative->suffix : "");
    return key;
}

typedef struct sample {
    const tl_alternatives *all;
    uint32_t in_use;
    int count;
} sample;

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    sample *s = arg;
    const tl_description *description = s->all->description;
    if (!description->format->cell_of(description, key, (int64_t[TL_MAX_RANK]){0})) return TL_OK;
    const tl_alternative *found = tl_alternative_of(s->all->list, key);
    if (found) s->in_use |= tl_bit((int)(found - s->all->list));
    return ++s->count < SAMPLED_CHUNKS ? TL_OK : TL_ABORTED;
}

/* Makes sure that `in_use` is set. */
static tl_code sample_keys(const tl_kvstore *store, tl_alternatives *all, tl_error *err)
{
    if (all->in_use) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_latch_take(&all->listing, err));
    sample s = {.all = all, .in_use = FIRST_ROW};
    const tl_lister lister = {.found = note_key, .arg = &s, .shallow = true, .is_search = true};
    tl_code rc = all->in_use ? TL_OK : tl_kv_list(store, all->description->prefix, &lister, err);
    if (s.count == SAMPLED_CHUNKS || rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED)
        rc = TL_OK;
    if (!rc) all->in_use |= s.in_use;
    tl_latch_give(&all->listing);
    return rc;
}

tl_code tl_location_open(const tl_kvstore *store, const tl_location *location, tl_access access,
                         tl_object **out, const tl_alternative **alternative, tl_error *err)
{
    tl_alternatives *all = location->alternatives;
    *alternative = NULL;
    TL_TRY(tl_kv_open(store, location->key, access, out, err));
    if (*out || !all) return TL_OK;
    for (int i = 0; all->list[i].suffix; i++) {
        if (i) TL_TRY(sample_keys(store, all, err));
        if (i && !(all->in_use & tl_bit(i))) continue;
        TL_TRY(tl_kv_open(store, tl_alternative_key_of(location, &all->list[i]).text,
                          access.size ? TL_ACCESS_WHOLE : access, out, err));
        if (!*out) continue;
        *alternative = &all->list[i];
        return TL_OK;
    }
    /* A writer stores the plain chunk before it deletes the other, which may have come between. */
    return tl_kv_open(store, location->key, access, out, err);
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
    tl_alternatives *all = location->alternatives;
    bool exists;
    *out = NULL;
    if (!all) return TL_OK;
    TL_TRY(sample_keys(store, all, err));
    if (all->in_use != FIRST_ROW)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The array's chunks are \"%s\" files, which can only be read; copy it first",
                       all->list[__builtin_ctz(all->in_use - FIRST_ROW)].suffix);
    TL_TRY(tl_kv_exists(store, tl_alternative_key_of(location, all->list).text, &exists, err));
    if (exists) *out = all->list;
    return TL_OK;
}
