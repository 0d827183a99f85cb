/* The `zip` store.
 *
 * A new archive has its values as they are, since chunks have their own compression. They stream to
 * the base store, and a large one waits for its turn in a nameless file, so memory grows only with
 * the number of keys. */
#ifndef TL_STORES_ZIP_ZIP_H
#define TL_STORES_ZIP_ZIP_H

#include "kv/kv.h"

extern const tl_kv_ops tl_zip_store;

#endif
