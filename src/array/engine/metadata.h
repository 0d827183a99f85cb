/* Stored metadata: reading it, and writing it so that copies in enclosing groups stay true. */
#ifndef TL_ARRAY_ENGINE_METADATA_H
#define TL_ARRAY_ENGINE_METADATA_H

#include "array/engine/format.h"
#include "kv/update.h"

/* Describes the file at the store's path, for a format that has `load`. `*out` is NULL if there is
 * none. The arena holds it. */
tl_code tl_description_load(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                            const tl_json *spec, tl_description **out, tl_error *err);

/* As tl_kv_put_json, for any key that holds metadata or attributes. A NULL `value` deletes. */
tl_code tl_metadata_put(const tl_kvstore *store, const tl_format *format, const char *key,
                        const tl_json *value, const tl_generation *if_equal, tl_generation *result,
                        tl_error *err);

/* The same for the commit of an update's attempt. */
tl_code tl_metadata_commit(tl_update *update, const tl_format *format, const tl_json *value,
                           const tl_generation *if_equal, tl_error *err);

/* Counts the changes that took something away, by deleting or shrinking an array. After one, this
 * process's handles look at remote metadata without waiting for the second to pass. */
uint64_t tl_metadata_cuts(void);
void tl_metadata_note_cut(void);

#endif
