/* Makes a claimed stage one version of a store that keeps its versions.
 *
 * The stage is a *draft*: a commit that has not been published, whose values lie in the store's
 * data files. The claim and the records lie beside those files, so no version shows any of it. For
 * whoever resumes or finishes the job, the changes are saved in lists, "changes-ID-RUN-NUMBER". Of
 * two changes to a key, the one whose list has the later name counts.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/history/history.h"
#include "ops/output/changeset.h"
#include "platform/lock.h"

#define USUAL_LIST_BYTES (4 * TL_MIB)
/* A helper writes only whole objects, which are as good as any later ones. */
#define HELPER_RUN UINT64_MAX
enum { MOST_ATTEMPTS = 100 };

/* FNV-1a, since the name must stay the same from release to release. */
static uint64_t add_to_digest(uint64_t digest, const char *text)
{
    do digest = (digest ^ (unsigned char)*text) * 0x100000001b3;
    while (*text++);
    return digest;
}

tl_code tl_output_use_draft(tl_output *o, tl_error *err)
{
    const tl_kv *kv = o->target->kv;
    const tl_history_ops *history = tl_history_of(o->target);
    const uint64_t digest =
        add_to_digest(add_to_digest(0xcbf29ce484222325, history->branch ? history->branch(kv) : ""),
                      o->target->path);
    o->ops = &tl_draft_output;
    TL_TRY(tl_subfolder(o->arena, kv->bases[kv->base_count - 1],
                        tl_arena_printf(o->arena, "%016" PRIx64, digest), &o->home, err));
    return tl_subfolder(o->arena, o->home, TL_WORK_FOLDER, &o->work, err);
}

/* ---- Saving and loading ---- */

static tl_code add_to_list(tl_changeset *self, tl_changeset_key *key, tl_arena *arena,
                           tl_json *list, int64_t *bytes, tl_error *err)
{
    const char *name = key->change.key + strlen(self->store->path);
    tl_builder saved = {0};
    TL_TRY(tl_latch_take(&key->latch, err));
    const bool is_stored = key->state == TL_STORED;
    const tl_code rc =
        is_stored ? self->commit->ops->save(self->commit, &key->change, &saved, err) : TL_OK;
    tl_latch_give(&key->latch);
    arena->failed |= saved.failed;
    if (!rc && !saved.failed)
        tl_json_append(arena, list, tl_json_string(arena, name),
                       is_stored ? tl_json_scalar(arena, TL_JSON_STRING, saved.data, saved.length)
                                 : &tl_json_null);
    *bytes += (int64_t)(saved.length + strlen(name));
    free(saved.data);
    return tl_arena_check(arena, rc, err);
}

/* Saves some keys from `*next` on, and moves that past them. */
static tl_code save_list(const tl_output *o, tl_changeset_key *const **next,
                         tl_changeset_key *const *end, tl_arena *arena, tl_error *err)
{
    tl_changeset *self = o->own;
    tl_json *list = tl_json_object(arena);
    tl_changeset_key *const *key = *next;
    for (int64_t bytes = 0; key < end && bytes < USUAL_LIST_BYTES; key++)
        TL_TRY(add_to_list(self, *key, arena, list, &bytes, err));
    const char *name = tl_arena_printf(arena, "changes-%s-%016" PRIx64 "-%016" PRIx64, o->id,
                                       self->run, self->next_list++);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_kv_put_json(o->work, name, list, NULL, &(tl_generation){0}, err));
    *next = key;
    return TL_OK;
}

/* One thread calls it at a time. A key that changes meanwhile is saved again the next time. */
static tl_code save(const tl_output *o, tl_error *err)
{
    tl_changeset *self = o->own;
    tl_builder taken = {0};
    if (!self || self->view != TL_SHOWS_CHANGES) return TL_OK;
    tl_lock(self);
    for (tl_changeset_key *key; (key = self->unsaved); self->unsaved = key->next_unsaved) {
        tl_builder_add(&taken, (const void *)&key, sizeof(void *));
        if (taken.failed) break;
        key->is_unsaved = false;
    }
    tl_unlock(self);
    tl_code rc = taken.failed ? tl_no_memory(err) : TL_OK;
    if (!taken.data) return rc;
    tl_changeset_key *const *next = (tl_changeset_key *const *)taken.data, *const *end =
                                                                               next +
                                                                               taken.length /
                                                                                   sizeof(void *);
    while (!rc && next < end) {
        tl_arena arena = {0};
        rc = tl_arena_finish(&arena, save_list(o, &next, end, &arena, err), err);
    }
    for (; next < end; next++) tl_changeset_note_unsaved(self, *next);
    free(taken.data);
    return rc;
}

/* A value whose file has been collected counts as never written, and the job finds that it is lost.
 */
static tl_code load_change(tl_changeset *self, tl_arena *arena, const tl_json_item *item,
                           tl_error *err)
{
    const char *name = tl_json_str(item->key);
    const tl_json *saved = item->value;
    if (!name || tl_kv_check_key(self->output->target, name, NULL) ||
        (saved->kind != TL_JSON_STRING && saved->kind != TL_JSON_NULL))
        return tl_fail(err, TL_DATA_LOSS, "It is damaged");
    const char *full = tl_arena_printf(arena, "%s%s", self->store->path, name);
    tl_changeset_key *key = arena->failed ? NULL : tl_changeset_find(self, full);
    if (!key) return tl_no_memory(err);
    if (key->serial) return TL_OK;
    key->serial = ++self->serial;
    if (saved->kind == TL_JSON_NULL) return TL_OK;
    const tl_code rc = self->commit->ops->load(
        self->commit, &key->change, (tl_bytes){saved->text, (int64_t)saved->length}, err);
    if (!rc) key->state = TL_STORED;
    return rc == TL_NOT_FOUND ? TL_OK : rc;
}

static tl_code load_list(const tl_output *o, const char *name, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *list;
    TL_TRY(tl_work_check(err));
    const tl_code read = tl_read_json(&arena, o->work, name, &list, NULL, err);
    tl_code rc = read || tl_json_is(list, TL_JSON_OBJECT)
                     ? read
                     : tl_fail(err, TL_DATA_LOSS, "It is missing or damaged");
    for (size_t i = 0; !rc && i < list->length; i++)
        rc = load_change(o->own, &arena, &list->items[i], err);
    return tl_arena_finish(&arena, read ? read : tl_kv_wrap(o->work, name, "reading", rc, err),
                           err);
}

/* The latest list comes first, so each key is staged once. */
static tl_code load(tl_output *o, const char *prefix, tl_error *err)
{
    tl_changeset *self = o->own;
    tl_table found = {0};
    size_t count = 0;
    tl_code rc = tl_list_into(o->work, prefix, false, &found, err);
    const char **names = tl_arena_array(o->arena, found.count + 1, sizeof *names);
    rc = tl_arena_check(o->arena, rc, err);
    for (const tl_entry *name = found.oldest; name && !rc; name = name->newer) {
        const uint64_t run = strtoull(name->key + strlen(prefix), NULL, 16);
        if (run != HELPER_RUN && run >= self->run) self->run = run + 1;
        names[count++] = name->key;
    }
    if (count) qsort((void *)names, count, sizeof *names, tl_compare_names);
    while (!rc && count) rc = load_list(o, names[--count], err);
    tl_table_clear(&found, NULL);
    return rc;
}

static void end(tl_output *o)
{
    o->draft = NULL;
    tl_changeset_end(o);
}

/* Without one of the lists the others may be out of date, so all go, and their chunks are lost. */
static tl_code begin(tl_output *o, bool resumes, tl_error *err)
{
    TL_TRY(tl_changeset_begin(o, TL_SHOWS_CHANGES, err));
    tl_changeset *self = o->own;
    o->draft = &self->base;
    if (o->role == TL_HELPER) {
        self->run = HELPER_RUN;
        self->next_list = tl_os_random();
    }
    if (o->role == TL_HELPER || !resumes) return TL_OK;
    const char *prefix = tl_arena_printf(o->arena, "changes-%s-", o->id);
    const tl_code rc = load(o, prefix, err);
    if (rc != TL_DATA_LOSS) return rc;
    end(o);
    TL_TRY(tl_erase_all(o->work, prefix, err));
    return begin(o, false, err);
}

/* ---- Publishing ---- */

/* The last changes are not saved, so the work is never recorded as complete. */
static tl_code seal(tl_output *o, const tl_json *work, tl_error *err)
{
    return TL_OK;
}

/* One look at the keys that the draft replaces. */
typedef struct survey {
    tl_output *output;
    const tl_json *version; /* The newest before they were listed. NULL if there was none. */
    bool only_checks;
} survey;

static tl_code delete_old_keys(void *arg, tl_node_keys batch, tl_error *err)
{
    const survey *s = arg;
    const tl_output *o = s->output;
    for (int64_t i = 0; i < batch.count; i++) {
        char full[2 * TL_MAX_KEY];
        snprintf(full, sizeof full, "%s%s", o->target->path, batch.keys[i]);
        const tl_changeset_key *key = tl_changeset_find(o->own, full);
        if (!key) return tl_no_memory(err);
        if (key->state != TL_UNCHANGED) continue;
        TL_TRY(s->only_checks ? tl_fail(err, TL_ABORTED, "A key has been added")
                              : tl_changeset_put(o, batch.keys[i], NULL, err));
    }
    return TL_OK;
}

static tl_code visit_old_keys(void *arg, tl_error *err)
{
    const tl_output *o = ((survey *)arg)->output;
    return tl_nodes_visit_all(o->target, o->old_nodes, delete_old_keys, arg, err);
}

/* Fails unless the claim holds, and the draft has a change for each old key. */
static tl_code take_survey(survey *s, tl_error *err)
{
    _Atomic int64_t seen = 0;
    TL_TRY(tl_kv_isolate(s->output->target, &seen, visit_old_keys, s, err));
    return tl_output_check(s->output, err);
}

static tl_code newest_version(const tl_output *o, tl_arena *arena, const tl_json **out,
                              tl_error *err)
{
    const tl_code rc = tl_history_of(o->target)->current(o->target->kv, arena, out, err);
    if (rc) *out = NULL;
    return tl_arena_check(arena, rc == TL_NOT_FOUND ? TL_OK : rc, err);
}

/* The fence: the commit follows no version in which the survey does not hold. A failure comes up
 * again when the survey is repeated. */
static bool guard(void *arg)
{
    survey again = *(survey *)arg;
    tl_arena arena = {0};
    tl_error err;
    const tl_json *now;
    again.only_checks = true;
    const bool holds = !newest_version(again.output, &arena, &now, &err) &&
                       (tl_json_equal(tl_json_or_null(now), tl_json_or_null(again.version)) ||
                        !take_survey(&again, &err));
    tl_arena_free(&arena);
    return holds;
}

/* Takes back the change to a key of a group around the target, which another writer has changed. */
static tl_code withdraw(tl_changeset *self, tl_changeset_key *key, tl_error *err)
{
    tl_kv *kv = self->output->target->kv;
    tl_object *value = NULL;
    TL_TRY(kv->ops->open(kv, key->change.key, TL_ACCESS_NOTHING, &value, err));
    const tl_code rc =
        self->commit->ops->require(self->commit, &key->change, tl_generation_in(value), err);
    tl_object_release(value);
    key->state = TL_UNCHANGED;
    return rc;
}

/* The same commit brings the consolidated metadata around the target up to date. */
static tl_code publish(tl_output *o, tl_error *err)
{
    tl_changeset *self = o->own;
    const tl_json *changed = tl_nodes_join(o->arena, o->new_nodes, o->old_nodes);
    survey s = {.output = o};
    self->commit->guard = guard;
    self->commit->guard_arg = &s;
    self->view = TL_SHOWS_RESULT;
    bool done = false, may_retry = true;
    for (int attempt = 0; may_retry && attempt < MOST_ATTEMPTS; attempt++) {
        TL_TRY(newest_version(o, o->arena, &s.version, err));
        TL_TRY(take_survey(&s, err));
        TL_TRY(tl_nodes_announce(self->store, changed, err));
        TL_TRY(self->commit->ops->publish(self->commit, &done, err));
        if (done) return TL_OK;
        for (const tl_entry *entry = self->keys.oldest; entry && may_retry; entry = entry->newer) {
            tl_changeset_key *key = entry->value;
            if (!key || !key->change.conflicted) continue;
            may_retry = !tl_starts_with(entry->key, o->target->path);
            if (may_retry) TL_TRY(withdraw(self, key, err));
        }
    }
    return tl_fail(err, TL_ABORTED, "Another writer has changed %s meanwhile",
                   tl_kv_show(o->target, o->root).text);
}

const tl_output_ops tl_draft_output = {.is_outside_target = true,
                                       .is_final = true,
                                       .begin = begin,
                                       .save = save,
                                       .seal = seal,
                                       .publish = publish,
                                       .end = end};
