/* Keeps apart names that a file system takes for one, as where it ignores case or normalisation.
 *
 * A name counts only if its folder lists exactly those bytes, which needs no knowledge of the file
 * system's rules. Most folders are known to be exact, or show that they mind case, and are never
 * listed.
 */
#include "stores/file/file.h"

#include <stdlib.h>
#include <strings.h>

#include "platform/bytes.h"

/* Nothing is remembered for longer, since a path may come to lead elsewhere. */
enum { PERIOD_SECONDS = 8, MOST_SCANS = 8 };

typedef enum habit { UNTRIED, IGNORES_CASE, MINDS_CASE, EXACT } habit;
enum { HABIT_BITS = 3 };
static _Atomic uint64_t habits[256]; /* A folder's stamp, with its habit. */

/* The names in a folder, as it was at `changed`. Under its own lock. */
typedef struct listing {
    uint64_t stamp;
    int64_t changed, revision;
    uint64_t *hashes; /* In order. */
    size_t count;
} listing;
static listing listings[32];

/* One name of a path. */
typedef struct part {
    tl_path path; /* Up to its end. */
    size_t start;
    bool is_ascii;
    uint64_t stamp;  /* Stands for its folder, in this period. */
    char other[256]; /* The folder's spelling, if only case differs. */
} part;

typedef enum verdict { LISTED, ABSENT, MISSPELT } verdict;

static bool is_letter(char c)
{
    return (unsigned)((c | 0x20) - 'a') < 26;
}

static _Atomic uint64_t *habit_slot(uint64_t stamp)
{
    return &habits[(stamp >> 32) % TL_COUNT(habits)];
}

static bool recall_habit(uint64_t stamp, habit *out)
{
    const uint64_t known = *habit_slot(stamp);
    *out = known & HABIT_BITS;
    return known - *out == stamp;
}

static bool is_safe(habit h, bool is_ascii)
{
    return h == EXACT || (h == MINDS_CASE && is_ascii);
}

static int compare_hashes(const void *a, const void *b)
{
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static const char *name_of(const part *p)
{
    return p->path.text + p->start;
}

static bool lists(const listing *l, const part *p)
{
    const uint64_t hash = tl_table_hash(name_of(p), strlen(name_of(p)));
    return l->count && bsearch(&hash, l->hashes, l->count, sizeof hash, compare_hashes);
}

static listing *listing_slot(const part *p)
{
    return &listings[(p->stamp >> 32) % TL_COUNT(listings)];
}

/* A listing holds while its folder is unchanged, and for any file that has not changed since. */
static bool was_listed(const part *p, int64_t folder_revision, int64_t file_changed)
{
    const listing *l = listing_slot(p);
    tl_lock(l);
    const bool found =
        l->stamp == p->stamp &&
        ((folder_revision && folder_revision == l->revision) || file_changed < l->changed) &&
        lists(l, p);
    tl_unlock(l);
    return found;
}

typedef struct scan {
    part *part;
    tl_builder hashes;
} scan;

static tl_code note_name(void *arg, const char *name, bool is_folder, tl_error *err)
{
    scan *s = arg;
    const size_t length = strlen(name);
    tl_builder_add(&s->hashes, &(uint64_t){tl_table_hash(name, length)}, sizeof(uint64_t));
    if (length < sizeof s->part->other && strcasecmp(name, name_of(s->part)) == 0)
        memcpy(s->part->other, name, length + 1);
    return s->hashes.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code list_afresh(part *p, const char *folder, bool *found, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_os_status status;
    tl_os_stat(folder, &status);
    listing fresh = {
        .stamp = p->stamp, .changed = status.changed, .revision = tl_file_revision(&status)};
    scan s = {.part = p};
    const tl_code rc = tl_file_scan(folder, note_name, &s, err);
    fresh.hashes = (uint64_t *)(void *)s.hashes.data;
    if (!rc) {
        fresh.count = s.hashes.length / sizeof(uint64_t);
        if (fresh.count) qsort(fresh.hashes, fresh.count, sizeof(uint64_t), compare_hashes);
        *found = lists(&fresh, p);
        listing *slot = listing_slot(p);
        tl_lock(slot);
        const listing old = *slot;
        *slot = fresh;
        tl_unlock(slot);
        fresh = old;
    }
    free(fresh.hashes);
    return rc;
}

static void swap_case(char *name)
{
    for (; *name; name++) *name ^= is_letter(*name) ? 0x20 : 0;
}

/* For a name that exists. */
static habit try_other_case(part *p)
{
    swap_case(p->path.text + p->start);
    const int cause = tl_os_lstat(p->path.text, &(tl_os_status){0});
    swap_case(p->path.text + p->start);
    const habit found = cause == ENOENT ? MINDS_CASE : IGNORES_CASE;
    *habit_slot(p->stamp) = p->stamp | found;
    return found;
}

/* A scan may miss a file that is being replaced, so it counts against one that stood still. A
 * folder that we may not list cannot be checked. */
static tl_code look_up(part *p, const char *folder, habit h, verdict *out, tl_error *err)
{
    tl_os_status status, later;
    *out = LISTED;
    if ((h != UNTRIED || !p->is_ascii) && !tl_os_stat(folder, &status) &&
        was_listed(p, tl_file_revision(&status), INT64_MAX))
        return TL_OK;
    int cause = tl_os_lstat(p->path.text, &status);
    if (!cause && h == UNTRIED && p->is_ascii && try_other_case(p) == MINDS_CASE) return TL_OK;
    if (!cause && was_listed(p, 0, status.changed)) return TL_OK;
    for (int scans = 1; !cause; scans++, status = later) {
        bool found = false;
        const tl_code rc = list_afresh(p, folder, &found, err);
        if (rc || found) return rc == TL_PERMISSION_DENIED ? TL_OK : rc;
        tl_os_revalidate_name(p->path.text);
        cause = tl_os_lstat(p->path.text, &later);
        *out = MISSPELT;
        if (!cause && (*p->other || later.changed == status.changed || scans == MOST_SCANS))
            return TL_OK;
        *out = LISTED;
    }
    *out = ABSENT;
    return tl_is_missing(cause) ? TL_OK
                                : tl_fail_os(err, cause, "Cannot examine \"%s\"", p->path.text);
}

static bool lies_in(const char *name, const void *folder)
{
    tl_path path;
    return !tl_os_check_exists(tl_path_beside(folder, name, &path));
}

/* The folders that lead to what the user has opened are no keys, unless they are a group's. */
static bool is_users_own(const tl_file_kv *kv, const part *p, const char *folder)
{
    const size_t end = strlen(p->path.text);
    return strncmp(kv->above, p->path.text, end) == 0 && kv->above[end] == '/' &&
           !tl_any_metadata_name(lies_in, folder);
}

static tl_code check_part(const tl_file_kv *kv, part *p, bool is_read, bool *absent, tl_error *err)
{
    tl_path folder;
    tl_path_beside(p->path.text, "", &folder);
    habit h;
    if (!recall_habit(p->stamp, &h)) {
        h = tl_os_has_exact_names(folder.text) ? EXACT : UNTRIED;
        *habit_slot(p->stamp) = p->stamp | h;
    }
    if (is_safe(h, p->is_ascii)) return TL_OK;
    verdict v;
    TL_TRY(look_up(p, folder.text, h, &v, err));
    /* The search for a format must not stumble over a file called INFO. */
    *absent = v == ABSENT || (v == MISSPELT && is_read && tl_is_metadata_name(name_of(p)));
    if (v != MISSPELT || *absent || is_users_own(kv, p, folder.text)) return TL_OK;
    if (*p->other)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The file system ignores case, and takes \"%s\" for \"%s\" in \"%s\"",
                       name_of(p), p->other, folder.text);
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The file system takes \"%s\" for a name in \"%s\" that differs in case or in "
                   "Unicode normalisation",
                   name_of(p), folder.text);
}

tl_code tl_file_check_spelling(tl_file_kv *kv, const char *path, bool *is_absent, tl_error *err)
{
    const bool is_below = strncmp(path, kv->above, kv->above_length) == 0;
    const size_t first = is_below && kv->has_checked_above ? kv->above_length : 1;
    const uint64_t period = (uint64_t)(tl_os_monotonic() / PERIOD_SECONDS);
    bool absent = false;
    for (size_t start = first, end; path[start - 1] && !absent; start = end + 1) {
        if (is_below && start == kv->above_length && first < start) kv->has_checked_above = true;
        bool has_letter = false, is_ascii = true;
        for (end = start; path[end] && path[end] != '/'; end++) {
            has_letter |= is_letter(path[end]);
            is_ascii &= !(path[end] & 0x80);
        }
        if (is_ascii && !has_letter) continue;
        const uint64_t stamp =
            (tl_table_hash(path, start) + period * 0x9e3779b97f4a7c15u) & ~(uint64_t)HABIT_BITS;
        habit h;
        if (recall_habit(stamp, &h) && is_safe(h, is_ascii)) continue;
        part p;
        *(char *)tl_put_bytes(p.path.text, path, end) = *p.other = '\0';
        p.start = start;
        p.is_ascii = is_ascii;
        p.stamp = stamp;
        TL_TRY(check_part(kv, &p, is_absent && !path[end], &absent, err));
    }
    if (is_absent) *is_absent = absent;
    return TL_OK;
}

tl_code tl_file_check_unreserved(const char *path, tl_error *err)
{
    const char *name = strrchr(path, '/') + 1;
    const size_t length = strlen(name), suffix = strlen(TL_PRIVATE_SUFFIX);
    if ((length < suffix || strcasecmp(name + length - suffix, TL_PRIVATE_SUFFIX) != 0) &&
        strcasecmp(name, TL_MARK_STEM) != 0)
        return TL_OK;
    tl_path folder;
    tl_path_beside(path, "", &folder);
    while (tl_os_check_exists(folder.text) && tl_path_up(&folder)) continue;
    return tl_os_has_exact_names(folder.text)
               ? TL_OK
               : tl_invalid(err, "The name \"%s\" is reserved where case may be ignored", name);
}

void tl_file_note_root(tl_file_kv *kv, const char *key)
{
    tl_path path;
    if (tl_file_path(kv, key, &path, NULL) || !tl_path_up(&path)) stpcpy(path.text, "/");
    kv->above = tl_arena_copy(&kv->base.arena, path.text);
    kv->above_length = strlen(kv->above);
}
