/* What many jobs do with a store. */
#ifndef TL_OPS_STORES_H
#define TL_OPS_STORES_H

#include "kv/kv.h"

/* The store of a folder in it, which is "" or ends in a slash. The arena holds it. */
tl_code tl_subfolder(tl_arena *arena, const tl_kvstore *store, const char *folder,
                     const tl_kvstore **out, tl_error *err);

/* The store's URL for a report. It is NULL if the store has none, or is NULL itself. */
const tl_json *tl_url_to_json(tl_arena *arena, const tl_kvstore *store);

/* Whether any key starts with `prefix`, outside TL_WORK_FOLDER. False for a bucket that we may not
 * list, since it may still take writes. */
tl_code tl_has_keys(const tl_kvstore *store, const char *prefix, bool *out, tl_error *err);

/* Adds the keys that start with `prefix` to a table. */
tl_code tl_list_into(const tl_kvstore *store, const char *prefix, bool shallow, tl_table *keys,
                     tl_error *err);

/* Like tl_kv_get_json, but keeps no file open: there may be thousands, and NFS cannot remove one
 * that is. */
tl_code tl_read_json(tl_arena *arena, const tl_kvstore *store, const char *key, const tl_json **out,
                     tl_generation *generation, tl_error *err);

/* Deletes every key that starts with `prefix`, and the folders that this leaves empty. */
tl_code tl_erase_all(const tl_kvstore *store, const char *prefix, tl_error *err);

/* Removes the half-written files that killed processes left in a local folder, as far as it can. */
void tl_sweep_folder(const tl_kvstore *store, const char *folder);

/* The same for those that lie beside a local file. */
void tl_sweep_beside_file(const tl_kvstore *file);

#endif
