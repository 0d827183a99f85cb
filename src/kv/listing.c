/* Tells a store that lists its keys from one that only seems to, as some mirrors and mounts do. */
#include "kv/kv.h"
#include "util/log.h"

typedef struct search {
    const char *witness;
    const tl_lister *lister;
    bool is_seen;
} search;

static tl_code stop_at_witness(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    s->is_seen = tl_streq(key, s->witness);
    return s->is_seen ? TL_ABORTED : TL_OK;
}

static tl_code watch_for_witness(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    s->is_seen |= tl_streq(key, s->witness);
    return s->lister->found(s->lister->arg, key, err);
}

static tl_code refuse_if_exists(const tl_kvstore *store, const char *witness, tl_error *err)
{
    bool exists;
    TL_TRY(tl_kv_exists(store, witness, &exists, err));
    if (exists)
        tl_log_info("A listing leaves out %s, so it is not used", tl_kv_show(store, witness).text);
    return exists ? tl_fail(err, TL_UNIMPLEMENTED,
                            "The store's listing is incomplete: it leaves out %s, which exists",
                            tl_kv_show(store, witness).text)
                  : TL_OK;
}

/* The scan of a local folder may miss a file that is replaced meanwhile. */
tl_code tl_kv_check_listing(const tl_kvstore *store, const char *witness, tl_error *err)
{
    search s = {.witness = witness};
    for (int left = tl_kv_is_service(store) ? 1 : 3; left--;) {
        const tl_code rc =
            tl_kv_list(store, witness,
                       &(tl_lister){.found = stop_at_witness, .arg = &s, .shallow = true}, err);
        if (rc || s.is_seen) return s.is_seen ? TL_OK : tl_kv_wrap(store, "", "listing", rc, err);
    }
    return refuse_if_exists(store, witness, err);
}

tl_code tl_kv_list_checked(const tl_kvstore *store, const char *prefix, const char *witness,
                           const tl_lister *lister, tl_error *err)
{
    const bool is_covered = tl_starts_with(witness, prefix) &&
                            !(lister->shallow && strchr(witness + strlen(prefix), '/'));
    search s = {.witness = witness, .lister = lister};
    tl_lister watching = *lister;
    watching.found = watch_for_witness;
    watching.arg = &s;
    if (!is_covered) TL_TRY(tl_kv_check_listing(store, witness, err));
    TL_TRY(tl_kv_list(store, prefix, &watching, err));
    if (!is_covered || s.is_seen) return TL_OK;
    return (tl_kv_is_service(store) ? refuse_if_exists : tl_kv_check_listing)(store, witness, err);
}
