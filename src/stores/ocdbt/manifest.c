/* Finds and reads the latest manifest of an OCDBT database. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/ocdbt/parts.h"

#define NUMBERED_PREFIX "manifest."
enum { NUMBERED_KEPT = 128 };

void tl_ocdbt_manifest_release(tl_ocdbt_manifest *manifest)
{
    if (!manifest || !tl_unref(&manifest->refs)) return;
    tl_arena_free(&manifest->arena);
    free(manifest);
}

const tl_ocdbt_version *tl_ocdbt_newest(const tl_ocdbt_history *history)
{
    static const tl_ocdbt_version none;
    return history->version_count ? &history->versions[history->version_count - 1] : &none;
}

tl_ocdbt_name tl_ocdbt_numbered_name(uint64_t number)
{
    tl_ocdbt_name name;
    snprintf(name.text, sizeof name.text, NUMBERED_PREFIX "%016" PRIx64, number);
    return name;
}

static tl_code note_number(void *numbers, const char *key, tl_error *err)
{
    const uint64_t number = strtoull(key + strlen(NUMBERED_PREFIX), NULL, 16);
    if (tl_streq(key, tl_ocdbt_numbered_name(number).text))
        tl_builder_add(numbers, &number, sizeof number);
    return ((tl_builder *)numbers)->failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_ocdbt_list_manifests(const tl_ocdbt *db, bool tidy, uint64_t *highest, tl_error *err)
{
    tl_builder found = {0};
    tl_generation ignored;
    tl_code rc =
        tl_kv_list(db->manifests, NUMBERED_PREFIX,
                   &(tl_lister){.found = note_number, .arg = &found, .shallow = true}, err);
    if (!rc && !found.length) rc = tl_kv_check_listing(db->manifests, TL_OCDBT_MANIFEST, err);
    const uint64_t *numbers = (void *)found.data;
    const size_t count = rc ? 0 : found.length / sizeof *numbers;
    *highest = 0;
    for (size_t i = 0; i < count; i++)
        if (numbers[i] > *highest) *highest = numbers[i];
    /* What cannot be deleted does no harm, and the next commit tries again. */
    for (size_t i = 0; tidy && i < count; i++)
        if (*highest - numbers[i] > NUMBERED_KEPT)
            tl_kv_put(db->manifests, tl_ocdbt_numbered_name(numbers[i]).text, NULL, 0, NULL,
                      &ignored, NULL);
    free(found.data);
    if (!rc || rc == TL_WOULD_BLOCK || rc == TL_CANCELLED) return rc;
    return tl_wrap(err, rc, "An OCDBT database with numbered manifests needs to list them");
}

/* `head` is manifest.ocdbt, if the object is a numbered file. */
static tl_code decode(tl_object *object, const tl_ocdbt_manifest *head, uint64_t number,
                      tl_ocdbt_manifest *m, tl_error *err)
{
    tl_scratch stored = {0};
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, object->size, "Its size", err));
    tl_code rc = tl_scratch_reserve(&stored, object->size + 1, 0, err);
    if (!rc) rc = tl_object_read(object, 0, object->size, stored.data, err);
    if (!rc)
        rc = tl_ocdbt_decode_manifest(&m->arena, (tl_bytes){stored.data, object->size}, &m->config,
                                      &m->history, err);
    tl_scratch_release(&stored);
    if (rc || !head) return rc;
    if (tl_ocdbt_newest(&m->history)->number != number ||
        memcmp(m->config.uuid, head->config.uuid, sizeof m->config.uuid) != 0)
        return tl_ocdbt_damaged(err, "It is of another version, or of another database");
    m->config.numbered = true;
    return TL_OK;
}

static tl_ocdbt_manifest *recall(tl_ocdbt_shared *shared, uint64_t number)
{
    tl_ocdbt_lock(shared);
    tl_ocdbt_manifest *m = shared->last_read[number > 0];
    if (m && (!m->revision || (number && tl_ocdbt_newest(&m->history)->number != number))) m = NULL;
    if (m) tl_ref(&m->refs);
    tl_unlock(shared);
    return m;
}

static tl_code read_anew(tl_ocdbt_shared *shared, tl_object *object, const tl_ocdbt_manifest *head,
                         uint64_t number, tl_ocdbt_manifest **out, tl_error *err)
{
    tl_ocdbt_manifest *m = malloc(sizeof *m), *unneeded = m;
    if (!m) return tl_no_memory(err);
    *m = (tl_ocdbt_manifest){
        .refs = 1, .generation = object->generation, .revision = object->revision};
    const tl_code rc = decode(object, head, number, m, err);
    if (!rc) {
        tl_ref(&m->refs);
        tl_ocdbt_lock(shared);
        unneeded = shared->last_read[number > 0];
        *out = shared->last_read[number > 0] = m;
        tl_unlock(shared);
    }
    tl_ocdbt_manifest_release(unneeded);
    return rc;
}

/* Number 0 is manifest.ocdbt. `*out` is NULL if the file is absent. */
static tl_code read_file(const tl_ocdbt *db, const tl_ocdbt_manifest *head, uint64_t number,
                         tl_ocdbt_manifest **out, tl_object **held, tl_error *err)
{
    const tl_ocdbt_name name =
        number ? tl_ocdbt_numbered_name(number) : (tl_ocdbt_name){TL_OCDBT_MANIFEST};
    tl_ocdbt_manifest *known = recall(db->shared, number);
    tl_object *object;
    *out = NULL;
    tl_code rc = tl_kv_revalidate(db->manifests, name.text, TL_ACCESS_WHOLE,
                                  known ? &known->generation : &(tl_generation){0}, &object, err);
    if (object && known && tl_generation_equal(&object->generation, &known->generation) &&
        (object->revision == known->revision || db->manifests->kv->ops->revalidate)) {
        *out = known;
        known = NULL;
    } else if (object) {
        rc = read_anew(db->shared, object, head, number, out, err);
    }
    tl_ocdbt_manifest_release(known);
    if (held && !rc)
        *held = object;
    else
        tl_object_release(object);
    return tl_kv_wrap(db->manifests, name.text, "reading the OCDBT manifest", rc, err);
}

/* A file that was listed may be deleted before it is read, but only if a later one has come. */
static tl_code read_numbered(const tl_ocdbt *db, tl_ocdbt_manifest **manifest, tl_error *err)
{
    tl_ocdbt_manifest *latest = NULL;
    for (uint64_t number = 0, missed = 0; !latest; missed = number) {
        TL_TRY(tl_ocdbt_list_manifests(db, false, &number, err));
        if (!number && !missed) return TL_OK;
        if (number <= missed)
            return tl_ocdbt_damaged(
                err, "The OCDBT manifest %s is listed, but missing",
                tl_kv_show(db->manifests, tl_ocdbt_numbered_name(missed).text).text);
        TL_TRY(read_file(db, *manifest, number, &latest, NULL, err));
    }
    tl_ocdbt_manifest_release(*manifest);
    *manifest = latest;
    return TL_OK;
}

tl_code tl_ocdbt_manifest_load(tl_ocdbt *db, tl_ocdbt_manifest **out, tl_object **held,
                               tl_error *err)
{
    const tl_scope *scope = tl_scope_switch(NULL);
    if (held) *held = NULL;
    tl_code rc = read_file(db, NULL, 0, out, held, err);
    if (*out) rc = tl_ocdbt_accept_config(db, &(*out)->config, err);
    if (!rc && *out && (*out)->config.numbered) rc = read_numbered(db, out, err);
    tl_scope_switch(scope);
    if (!rc) return TL_OK;
    tl_ocdbt_manifest_release(*out);
    *out = NULL;
    if (held) tl_object_release(*held);
    if (held) *held = NULL;
    return rc;
}
