/* The `zip` store, which reads archives, and how to write a new one through it. */
#ifndef TL_STORES_ZIP_ZIP_H
#define TL_STORES_ZIP_ZIP_H

#include "kv/kv.h"

extern const tl_kv_ops tl_zip_store;

/* Starts a new archive. Until tl_zip_finish, this store and all that were made from it with another
 * path are empty at first and take writes, from any threads. Nothing shows outside them.
 *
 *     tl_spec_open(arena, "out.zip|zip:|zarr3:", ..., TL_DEFER_METADATA, &array, err);
 *     rc = tl_zip_begin(array->driver->kvstore, false, err);
 *     if (!rc) rc = write the chunks and the metadata;
 *     rc = tl_zip_finish(array->driver->kvstore, rc, err);
 *
 * Afterwards the store, and so the array, reads the new archive. For any other kind of store both
 * calls do nothing. If the file exists this is TL_ALREADY_EXISTS, unless `replace` is set; then
 * the end is TL_ABORTED if another writer has replaced it first. (To replace one that holds an
 * array at the same path, begin first and give the store to tl_chunked_open.)
 *
 * Values are stored as they are, since chunks have their own compression. They stream to the base
 * store, and a large one waits for its turn in a nameless file, so memory grows only with the
 * number of keys. The price is that of the values written, only JSON objects can be read back
 * before the end; for others that is TL_UNIMPLEMENTED. So write each chunk once, and whole. */
tl_code tl_zip_begin(const tl_kvstore *store, bool replace, tl_error *err);

/* Ends the work whose outcome so far is `code`, and returns the final outcome. After a success the
 * archive appears atomically and is durable. After a failure nothing is left of it. */
tl_code tl_zip_finish(const tl_kvstore *store, tl_code code, tl_error *err);

#endif
