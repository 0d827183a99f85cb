/* Collects the holds of one read, and repeats the read until all stay intact. */
#include "kv/isolation.h"

#include "platform/lock.h"
#include "util/log.h"

struct tl_isolation {
    int attempt;
    atomic_bool has_yielded;
    tl_table by_name; /* Under the lock, as is `holds`. */
    tl_hold *holds;
};

static const char isolation_key;

tl_isolation *tl_isolation_current(void)
{
    tl_isolation *self = tl_scope_get(&isolation_key);
    return self && !self->has_yielded ? self : NULL;
}

int tl_isolation_attempt(const tl_isolation *self)
{
    return self->attempt;
}

tl_hold *tl_isolation_find(tl_isolation *self, const char *name)
{
    tl_lock(self);
    const tl_entry *entry = tl_table_find(&self->by_name, name, strlen(name));
    tl_hold *hold = entry ? entry->value : NULL;
    tl_unlock(self);
    return hold;
}

tl_code tl_isolation_add(tl_isolation *self, const char *name, tl_hold **hold, tl_error *err)
{
    tl_hold *own = *hold;
    tl_lock(self);
    tl_entry *entry =
        self->has_yielded ? NULL : tl_table_insert(&self->by_name, name, strlen(name));
    if (entry && !entry->value) entry->value = own;
    if (entry) *hold = entry->value;
    const bool too_late = self->has_yielded;
    own->next = self->holds;
    self->holds = own;
    tl_unlock(self);
    if (too_late && own->yield) own->yield(own);
    return entry || too_late ? TL_OK : tl_no_memory(err);
}

void tl_isolation_yield(void)
{
    tl_isolation *self = tl_isolation_current();
    if (!self) return;
    tl_lock(self);
    self->has_yielded = true;
    tl_hold *hold = self->holds;
    tl_unlock(self);
    for (; hold; hold = hold->next)
        if (hold->yield) hold->yield(hold);
}

/* A failure counts only if the holds are intact, since half a commit may be its cause. */
tl_code tl_isolate_all(tl_step reads, void *arg, tl_error *err)
{
    if (tl_scope_get(&isolation_key)) return reads(arg, err);
    for (int attempt = 0;; attempt += attempt < TL_MAX_RESTARTS) {
        tl_isolation self = {.attempt = attempt};
        tl_scope scope;
        tl_scope_enter(&scope, &isolation_key, &self);
        const tl_code rc = reads(arg, err);
        tl_scope_leave(&scope);
        bool intact = !self.has_yielded;
        tl_code checked = TL_OK;
        for (tl_hold *hold = self.holds, *next; hold; hold = next) {
            next = hold->next;
            const tl_code ended = hold->end(hold, &intact, checked || rc ? NULL : err);
            if (!checked) checked = ended;
        }
        tl_table_clear(&self.by_name, NULL);
        if (intact || checked || rc == TL_WOULD_BLOCK || rc == TL_CANCELLED)
            return rc ? rc : checked;
        tl_log_debug("A read overlapped an atomic commit, and starts again");
        TL_TRY(tl_work_check(err));
    }
}
