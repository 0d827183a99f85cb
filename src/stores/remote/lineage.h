/* Lineages: the ids of the writes that led to a remote object, kept in its metadata.
 *
 * A request may reach the server twice, and then fails the condition that it has just met. Neither
 * the content nor the generation tells who wrote an object, since two writers may store the same
 * bytes. So a write carries a random id, and a conditional one also hands on the ids that it found.
 * A writer that was refused looks for its id there, even if others have written since.
 */
#ifndef TL_STORES_REMOTE_LINEAGE_H
#define TL_STORES_REMOTE_LINEAGE_H

#include "kv/kv.h"

/* The name in an object's metadata. */
#define TL_LINEAGE_NAME "tensorlithwrite"

enum { TL_LINEAGE_IDS = 32 };

/* Newest first, and empty for a key with no value. An id is odd if its write created the key. */
typedef struct tl_lineage {
    int count;
    uint64_t ids[TL_LINEAGE_IDS];
} tl_lineage;

/* `text` is NULL, or anything else, if another program wrote the object. The lineage then starts
 * with an id made from the generation. */
tl_lineage tl_lineage_parse(const char *text, const tl_generation *generation);
const char *tl_lineage_text(tl_arena *arena, const tl_lineage *lineage);

/* The lineage of a new write. `replaced` is NULL if that has no condition. The lowest bit of `id`
 * is ignored. */
tl_lineage tl_lineage_extend(const tl_lineage *replaced, uint64_t id);

bool tl_lineage_contains(const tl_lineage *lineage, uint64_t id);

/* Whether `later` reaches back to `earlier`, and so names each unconfirmed write since then. */
bool tl_lineage_descends(const tl_lineage *later, const tl_lineage *earlier);

/* The process caches the lineages of objects that it has read or written lately, which spares a
 * conditional write a request. `store` is the remote store's identity.
 *
 * `is_own` confirms that the newest id is of a write of ours that has learnt its outcome. Nobody
 * will look for that id, so a lookup leaves it out: one busy writer cannot crowd out the others. */
void tl_lineage_cache(const char *store, const char *key, const tl_generation *generation,
                      const tl_lineage *lineage, bool is_own);
bool tl_lineage_lookup(const char *store, const char *key, const tl_generation *generation,
                       tl_lineage *out);

#endif
