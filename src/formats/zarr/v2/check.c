/* Notices Zarr v2 chunks that lie under other keys than the metadata says. Older writers nested
 * them in folders without recording that, and such an array would otherwise read as all fill. */
#include "formats/zarr/zarr.h"

static tl_code note_separator(void *found, const char *key, tl_error *err)
{
    const size_t digits = strspn(key, "0123456789");
    const bool nested = digits && key[digits] == '/';
    if (!nested && !(digits && key[digits] == '.' && tl_zarr_is_chunk_key(key))) return TL_OK;
    *(char *)found = key[digits];
    return TL_ABORTED; /* One chunk tells. */
}

/* Where keys cannot be listed, the first chunk is the best witness. */
static tl_code probe(const tl_kvstore *store, size_t rank, char separator, char *found,
                     tl_error *err)
{
    char key[2 * TL_MAX_RANK] = "0";
    bool exists;
    for (size_t d = 1; d < rank; d++) memcpy(key + 2 * d - 1, (char[]){separator, '0', 0}, 3);
    TL_TRY(tl_kv_exists(store, key, &exists, err));
    if (exists) *found = separator;
    return TL_OK;
}

tl_code tl_zarr2_check_store(const tl_description *description, const tl_kvstore *store,
                             tl_error *err)
{
    const size_t rank = tl_json_count(tl_json_get(description->stored, "shape"));
    const char other = description->separator == '.' ? '/' : '.';
    char found = 0;
    if (rank < 2) return TL_OK;
    tl_code rc = tl_kv_list_checked(
        store, "", description->format->metadata_key,
        &(tl_lister){.found = note_separator, .arg = &found, .shallow = true, .is_search = true},
        err);
    if (rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED)
        rc = probe(store, rank, other, &found, err);
    if (rc == TL_PERMISSION_DENIED) rc = TL_OK; /* As a bucket says of the keys that it lacks. */
    if (found != other) return found ? TL_OK : tl_kv_wrap(store, "", "listing", rc, err);
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The chunks of %s are %s, but its metadata does not say so; set "
                   "\"dimension_separator\" to \"%c\" there",
                   tl_kv_show(store, "").text, other == '/' ? "nested in folders" : "not nested",
                   other);
}
