/* Lets the handles of one OCDBT database share their work.
 *
 * Programs such as Orbax open the store anew for each of thousands of arrays. Without sharing, each
 * would read the same nodes and race the others for the manifest.
 */
#include <stdlib.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "stores/ocdbt/parts.h"

static const double MOMENT_SECONDS = 0.05;

static tl_table registry;

/* The spec and the context hold all that makes one handle's writes differ from another's. */
tl_code tl_ocdbt_join(tl_ocdbt *db, tl_error *err)
{
    tl_builder name = {0};
    tl_builder_put(&name, db->versioned.domain);
    tl_json_print(&name, db->kv.spec);
    tl_json_print(&name, tl_context_spec(db->kv.context));
    tl_ocdbt_shared *fresh = name.failed ? NULL : calloc(1, sizeof *fresh);
    tl_lock(&registry);
    tl_entry *entry = fresh ? tl_table_insert(&registry, name.data, name.length) : NULL;
    if (entry && !entry->value) {
        fresh->registration = entry;
        entry->value = fresh;
        fresh = NULL;
    }
    db->shared = entry ? entry->value : NULL;
    if (entry) db->shared->users++;
    if (!registry.count) tl_table_clear(&registry, NULL);
    tl_unlock(&registry);
    free(fresh);
    free(name.data);
    return entry ? TL_OK : tl_no_memory(err);
}

void tl_ocdbt_leave(tl_ocdbt_shared *shared)
{
    if (!shared) return;
    tl_lock(&registry);
    const bool last = --shared->users == 0;
    if (last) tl_table_detach(&registry, shared->registration);
    if (!registry.count) tl_table_clear(&registry, NULL);
    tl_unlock(&registry);
    if (!last) return;
    tl_ocdbt_forget_nodes(shared);
    for (size_t i = 0; i < TL_COUNT(shared->last_read); i++)
        tl_ocdbt_manifest_release(shared->last_read[i]);
    tl_table_clear(&shared->loading, NULL);
    free(shared->registration);
    free(shared);
}

void tl_ocdbt_lock(tl_ocdbt_shared *shared)
{
    tl_lock(shared);
    if (shared->epoch == tl_process_epoch()) return;
    shared->epoch = tl_process_epoch();
    tl_table_clear(&shared->loading, NULL);
    shared->idle_files = NULL;
    shared->requests = NULL;
    shared->is_committing = false;
}

void tl_ocdbt_await(tl_ocdbt_shared *shared)
{
    const uint32_t seen = shared->events;
    tl_unlock(shared);
    tl_wait(&shared->events, seen, MOMENT_SECONDS);
    tl_ocdbt_lock(shared);
}

void tl_ocdbt_announce(tl_ocdbt_shared *shared)
{
    shared->events++;
    tl_wake_all(&shared->events);
}
