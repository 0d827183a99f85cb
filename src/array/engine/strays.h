/* Stray chunks: those that a writer stored ahead of the array's shape, and never showed.
 *
 * Such a writer gives the array an attribute until it has finished. A resize that finds it erases
 * the strays before the array grows over them.
 */
#ifndef TL_ARRAY_ENGINE_STRAYS_H
#define TL_ARRAY_ENGINE_STRAYS_H

#include "array/engine/chunked.h"

#define TL_STRAYS_ATTRIBUTE "unfinished_recording"

/* Whether the array, as it was just loaded, has the attribute. */
tl_code tl_strays_possible(tl_arena *arena, const tl_chunked *driver, const tl_description *now,
                           bool *out, tl_error *err);

/* Removes the attribute. */
tl_code tl_strays_rule_out(const tl_chunked *driver, tl_error *err);

/* Erases them, and then removes the attribute. If another writer changes the metadata meanwhile,
 * it leaves the rest and the attribute, and succeeds. */
tl_code tl_strays_erase(tl_chunked *driver, tl_error *err);

#endif
