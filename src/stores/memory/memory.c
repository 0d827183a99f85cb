/* The `memory` store: values live in a resource of the context. */
#include "stores/memory/memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "kv/adapter.h"
#include "kv/commit.h"
#include "kv/isolation.h"
#include "platform/lock.h"
#include "platform/os.h"

typedef struct contents {
    /* Under the lock. */
    tl_table values;
    tl_key_index index;
    int64_t commits;
    int holds; /* Readers that lost a race against a commit keep the next ones waiting. */
    unsigned epoch;
} contents;

typedef struct memory_store {
    tl_kv base;
    contents *contents;
} memory_store;

typedef struct value {
    tl_object base;
    char *data;
} value;

static tl_kv_metrics metrics;

static tl_code configure(void *state, const tl_json *spec, tl_error *err)
{
    return tl_json_check_members(spec, (const char *const[]){NULL}, err);
}

static void destroy_contents(void *state)
{
    tl_key_index_clear(&((contents *)state)->index);
    tl_table_clear(&((contents *)state)->values, tl_object_drop);
}

const tl_resource_type tl_memory_key_value_store = {.name = "memory_key_value_store",
                                                    .defaults = "{}",
                                                    .state_size = sizeof(contents),
                                                    .configure = configure,
                                                    .destroy = destroy_contents,
                                                    .holds_data = true};

static tl_code init(tl_kv *kv, tl_error *err)
{
    void *state;
    TL_TRY(tl_context_state(&kv->arena, kv->context, &tl_memory_key_value_store, kv->spec, &state,
                            err));
    ((memory_store *)kv)->contents = state;
    return TL_OK;
}

static tl_code visit(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor, void *arg,
                     tl_error *err)
{
    tl_count_range(&metrics, size);
    visitor(arg, ((value *)object)->data + offset);
    return TL_OK;
}

static void destroy_value(tl_object *object)
{
    free(((value *)object)->data);
    free(object);
}

static const tl_object_ops value_ops = {
    .read = tl_object_read_by_visiting, .visit = visit, .destroy = destroy_value};

static tl_code hold_contents(tl_isolation *isolation, contents *c, tl_error *err);

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    contents *c = ((memory_store *)kv)->contents;
    tl_isolation *isolation = tl_isolation_current();
    if (isolation) TL_TRY(hold_contents(isolation, c, err));
    *out = tl_values_get(c, &c->values, key);
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    contents *c = ((memory_store *)kv)->contents;
    return tl_values_list(c, &c->values, &c->index, prefix, lister, err);
}

static tl_code seal(tl_held_writer *self, tl_object **out, tl_error *err)
{
    static _Atomic uint64_t last_generation;
    value *made = malloc(sizeof *made);
    if (!made) return tl_no_memory(err);
    const uint64_t number = ++last_generation;
    *made = (value){{.refs = 1,
                     .ops = &value_ops,
                     .size = (int64_t)self->value.length,
                     .generation = tl_generation_of(&number, 1),
                     .revision = 1},
                    NULL};
    made->base.modified = tl_os_time();
    *out = &made->base;
    return tl_builder_finish(&self->value, &made->data, err);
}

/* Swaps `*object` with the key's value if the condition holds. Called with the lock. */
static tl_code exchange(tl_held_writer *self, tl_object **object, const tl_generation *if_equal,
                        tl_generation *result, tl_error *err)
{
    contents *c = ((memory_store *)self->kv)->contents;
    tl_table *values = &c->values;
    tl_entry *entry = tl_table_find(values, self->key, strlen(self->key));
    tl_object *old = entry ? entry->value : NULL;
    if (if_equal && !tl_generation_equal(if_equal, tl_generation_in(old))) return TL_OK;
    if (*object) {
        entry = tl_table_insert(values, self->key, strlen(self->key));
        if (!entry) return tl_no_memory(err);
        entry->value = *object;
    } else if (entry) {
        tl_key_index_detach(&c->index, values, entry);
        free(entry);
    }
    *result = *tl_generation_in(*object);
    *object = old;
    return TL_OK;
}

/* One change of an atomic commit. */
typedef struct staged {
    struct staged *next;
    tl_change *change;
    bool writes;
    tl_object *object;
    tl_generation condition;
} staged;

static tl_code commit(tl_held_writer *self, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    contents *c = ((memory_store *)self->kv)->contents;
    tl_object *object = NULL;
    result->length = 0;
    tl_code rc = tl_work_check(err);
    if (!rc && !erase) rc = seal(self, &object, err);
    if (!rc && self->change) {
        staged *s = self->change->staged;
        tl_object_release(s->object);
        *s = (staged){.next = s->next,
                      .change = s->change,
                      .writes = true,
                      .object = object,
                      .condition = if_equal ? *if_equal : (tl_generation){0}};
        *result = *tl_generation_in(object);
        return TL_OK;
    }
    tl_lock(c);
    if (!rc) rc = exchange(self, &object, if_equal, result, err);
    tl_unlock(c);
    tl_object_release(object);
    return rc;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    return tl_held_writer_create(kv, key, options, commit, out, err);
}

typedef struct memory_commit {
    tl_commit base;
    tl_kv *kv;
    staged *changes; /* Under the lock. */
} memory_commit;

static tl_code enlist(memory_commit *self, tl_change *change, tl_error *err)
{
    if (change->staged) return TL_OK;
    staged *s = change->staged = calloc(1, sizeof *s);
    if (!s) return tl_no_memory(err);
    s->change = change;
    tl_lock(self);
    s->next = self->changes;
    self->changes = s;
    tl_unlock(self);
    return TL_OK;
}

static tl_code stage_write(tl_commit *base, tl_change *change, tl_writer **out, tl_error *err)
{
    memory_commit *self = (memory_commit *)base;
    TL_TRY(enlist(self, change, err));
    TL_TRY(begin_write(self->kv, change->key, &(tl_write_options){0}, out, err));
    tl_count(&metrics, TL_WRITES, 1);
    ((tl_held_writer *)*out)->change = change;
    return TL_OK;
}

static tl_code require(tl_commit *base, tl_change *change, const tl_generation *generation,
                       tl_error *err)
{
    TL_TRY(enlist((memory_commit *)base, change, err));
    staged *s = change->staged;
    s->writes = false;
    s->condition = *generation;
    return TL_OK;
}

static tl_entry *entry_of(contents *c, const staged *s, bool add)
{
    return (add ? tl_table_insert(&c->values, s->change->key, strlen(s->change->key))
                : tl_table_find(&c->values, s->change->key, strlen(s->change->key)));
}

/* Called with the lock. All entries are made before any changes, since that can fail. */
static tl_code exchange_all(contents *c, staged *changes, bool *done, tl_error *err)
{
    bool holds = true, has_room = true;
    for (staged *s = changes; s; s = s->next) {
        const tl_entry *entry = entry_of(c, s, false);
        s->change->conflicted =
            s->condition.length &&
            !tl_generation_equal(&s->condition, tl_generation_in(entry ? entry->value : NULL));
        holds &= !s->change->conflicted;
    }
    if (!holds) return TL_OK;
    for (staged *s = changes; s && has_room; s = s->next)
        has_room = !s->writes || entry_of(c, s, true);
    for (staged *s = changes; s; s = s->next) {
        tl_entry *entry = s->writes ? entry_of(c, s, false) : NULL;
        if (entry && has_room) {
            tl_object *old = entry->value;
            entry->value = s->object;
            s->object = old;
        }
        if (!entry || entry->value) continue;
        tl_key_index_detach(&c->index, &c->values, entry);
        free(entry);
    }
    c->commits += *done = has_room;
    return has_room ? TL_OK : tl_no_memory(err);
}

static void lock_contents(contents *c)
{
    tl_lock(c);
    if (c->epoch != tl_process_epoch()) c->holds = 0;
    c->epoch = tl_process_epoch();
}

static tl_code publish(tl_commit *base, bool *done, tl_error *err)
{
    memory_commit *self = (memory_commit *)base;
    contents *c = ((memory_store *)self->kv)->contents;
    *done = false;
    for (lock_contents(c); c->holds; lock_contents(c)) {
        tl_unlock(c);
        tl_isolation_yield();
        TL_TRY(tl_work_sleep(100e-6, err));
    }
    const tl_code rc = exchange_all(c, self->changes, done, err);
    tl_unlock(c);
    return rc;
}

static void destroy_commit(tl_commit *base)
{
    for (staged *s = ((memory_commit *)base)->changes, *next; s; s = next) {
        next = s->next;
        tl_object_release(s->object);
        free(s);
    }
    free(base);
}

static tl_code begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                            tl_error *err)
{
    static const tl_commit_ops ops = {.begin_write = stage_write,
                                      .require = require,
                                      .publish = publish,
                                      .destroy = destroy_commit};
    memory_commit *self = malloc(sizeof *self);
    *out = (tl_commit *)self;
    if (!self) return tl_no_memory(err);
    *self = (memory_commit){.base = {&ops}, .kv = stores[0]->kv, .changes = NULL};
    return TL_OK;
}

static int64_t count_commits(contents *c, int hold)
{
    lock_contents(c);
    c->holds += hold;
    const int64_t commits = c->commits;
    tl_unlock(c);
    return commits;
}

typedef struct held_contents {
    tl_hold base;
    contents *contents;
    int64_t commits;
    atomic_bool keeps_out;
} held_contents;

static void yield_hold(tl_hold *base)
{
    held_contents *self = (held_contents *)base;
    if (atomic_exchange(&self->keeps_out, false)) count_commits(self->contents, -1);
}

static tl_code end_hold(tl_hold *base, bool *intact, tl_error *err)
{
    held_contents *self = (held_contents *)base;
    *intact &= count_commits(self->contents, 0) == self->commits;
    yield_hold(base);
    free(self);
    return TL_OK;
}

static tl_code hold_contents(tl_isolation *isolation, contents *c, tl_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "memory %p", (void *)c);
    if (tl_isolation_find(isolation, name)) return TL_OK;
    held_contents *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    const bool keeps_out = tl_isolation_attempt(isolation) > 0;
    *self = (held_contents){.base = {.end = end_hold, .yield = yield_hold},
                            .contents = c,
                            .commits = count_commits(c, keeps_out),
                            .keeps_out = keeps_out};
    return tl_isolation_add(isolation, name, &(tl_hold *){&self->base}, err);
}

static tl_code isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads, void *arg,
                       tl_error *err)
{
    contents *c = ((memory_store *)kv)->contents;
    const int64_t before = count_commits(c, 0);
    tl_code rc = reads(arg, err);
    if (count_commits(c, 0) == before) return rc;
    count_commits(c, 1);
    rc = reads(arg, err);
    count_commits(c, -1);
    return rc;
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "memory:%p:%s", (void *)((memory_store *)kv)->contents, path);
}

const tl_kv_ops tl_memory_store = {
    .name = "memory",
    .noun = "",
    .size = sizeof(memory_store),
    .resources = (const tl_resource_type *const[]){&tl_memory_key_value_store, NULL},
    .defaults = "{\"atomic\":true}",
    .metrics = &metrics,
    .identify = identify,
    .init = init,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
    .begin_commit = begin_commit,
    .isolate = isolate,
    .is_volatile = true,
};
