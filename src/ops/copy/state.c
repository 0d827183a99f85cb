/* What lets a copy go on after an interruption.
 *
 * The claim's work has digests of the source and of the design, and the shapes that give the blocks
 * their numbers. Beside it, "done-ID" lists the blocks that are durable, and then perhaps how many
 * objects they have stored. A part that is copied alone leaves "part-ID-NUMBER", likewise with
 * "-OBJECTS". Where the source is not scanned, "read-ID-NUMBER" are the pieces of the log of its
 * reads, which is stored ahead of the blocks, and "done-ID" starts with their count.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "array/scan/scan.h"
#include "group/concat/concat.h"
#include "kv/read_log.h"
#include "ops/copy/copy.h"
#include "platform/lock.h"
#include "platform/os.h"

/* Seconds between records. They grow with the time that the copy has taken. On a service a record
 * takes two round trips and three more to delete, which the last blocks are not made to wait for.
 */
#define SHORTEST_PAUSE 0.02
#define SHORTEST_FINAL_PAUSE 1.0
#define LONGEST_PAUSE 10.0

/* The first range that ends at `number` or later. */
static size_t find_range(const tl_ranges *r, int64_t number)
{
    size_t low = 0;
    for (size_t high = r->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (r->list[middle].end < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool add_range(tl_ranges *r, int64_t first, int64_t end)
{
    if (r->count == r->capacity) {
        void *list = realloc(r->list, (2 * r->count + 8) * sizeof *r->list);
        if (!list) return false;
        r->list = list;
        r->capacity = 2 * r->count + 8;
    }
    const size_t at = find_range(r, first);
    size_t past = at;
    for (; past < r->count && r->list[past].first <= end; past++) {
        first = tl_min(first, r->list[past].first);
        end = tl_max(end, r->list[past].end);
    }
    memmove(&r->list[at + 1], &r->list[past], (r->count - past) * sizeof *r->list);
    r->count = r->count + 1 - (past - at);
    r->list[at].first = first;
    r->list[at].end = end;
    return true;
}

static bool remove_range(tl_ranges *r, int64_t first, int64_t end)
{
    tl_ranges rest = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < r->count; i++) {
        const int64_t low = r->list[i].first, high = r->list[i].end;
        ok = (low >= first || add_range(&rest, low, tl_min(high, first))) &&
             (high <= end || add_range(&rest, tl_max(low, end), high));
    }
    free(r->list);
    *r = rest;
    return ok;
}

static bool is_begun(const tl_copy *c, const tl_copy_pass *pass)
{
    const size_t at = find_range(&c->done, pass->first + 1);
    return pass->count && at < c->done.count && c->done.list[at].first < pass->first + pass->count;
}

bool tl_copy_is_done(tl_copy *c, int64_t first, int64_t count)
{
    tl_lock(c);
    const size_t at = find_range(&c->done, first + count);
    const bool done = !count || (at < c->done.count && c->done.list[at].first <= first);
    tl_unlock(c);
    return done;
}

typedef struct name {
    char text[96];
} name;

static name key_of(const tl_copy *c, const char *kind, const char *rest)
{
    name key;
    snprintf(key.text, sizeof key.text, TL_WORK_FOLDER "%s-%s%s", kind, c->id, rest);
    return key;
}

static name log_key(const tl_copy *c, int64_t number)
{
    char rest[24];
    snprintf(rest, sizeof rest, "-%" PRId64, number);
    return key_of(c, "read", rest);
}

static tl_code record_reads(tl_copy *c, tl_arena *arena, tl_json *header, tl_error *err)
{
    size_t size;
    const tl_json *log = tl_read_log_to_json(c->input.reads, arena, &size);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (size)
        TL_TRY(tl_kv_put_json(c->place.home, log_key(c, c->log_count).text, log, NULL,
                              &(tl_generation){0}, err));
    tl_read_log_trim(c->input.reads, size);
    c->log_count += size > 0;
    tl_json_set(arena, header, "logs", tl_json_int(arena, c->log_count));
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_copy_record(tl_copy *c, tl_error *err)
{
    tl_arena arena = {0};
    tl_json *list = tl_json_array(&arena), *header = tl_json_object(&arena);
    if (c->skips_scan) tl_json_push(&arena, list, header);
    tl_lock(c);
    const bool due = c->unrecorded && !c->recording && !c->place.is_atomic && !c->is_nested;
    for (size_t i = 0; due && i < c->done.count; i++)
        tl_json_push(
            &arena, list,
            tl_json_ints(&arena, 2, (int64_t[]){c->done.list[i].first, c->done.list[i].end}));
    if (c->objects >= 0) tl_json_push(&arena, list, tl_json_int(&arena, c->objects));
    c->recording |= due;
    c->unrecorded &= !due;
    tl_unlock(c);
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (due && !rc) rc = tl_output_save(&c->place.output, err);
    if (due && !rc && c->skips_scan) rc = record_reads(c, &arena, header, err);
    if (due && !rc)
        rc = tl_kv_put_json(c->place.home, key_of(c, "done", "").text, list, NULL,
                            &(tl_generation){0}, err);
    tl_lock(c);
    if (due) c->recorded = tl_os_monotonic();
    c->recording &= !due;
    c->unrecorded |= due && rc;
    tl_unlock(c);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_copy_note_done(tl_copy *c, int64_t number, int64_t objects, tl_error *err)
{
    const double now = tl_os_monotonic(), share = (now - c->started) / 200;
    tl_lock(c);
    const bool noted = add_range(&c->done, number, number + 1);
    if (noted && c->objects >= 0) c->objects = tl_add_saturated(c->objects, objects);
    const double pause = now - c->recorded;
    c->unrecorded = true;
    tl_unlock(c);
    if (!noted) return tl_no_memory(err);
    const double shortest =
        c->is_draining && tl_kv_is_service(c->place.home) ? SHORTEST_FINAL_PAUSE : SHORTEST_PAUSE;
    return pause > LONGEST_PAUSE || (pause > shortest && pause > share) ? tl_copy_record(c, err)
                                                                        : TL_OK;
}

/* A repeated part may end after the copy has. */
tl_code tl_copy_record_part(tl_copy *c, int64_t number, int64_t objects, tl_error *err)
{
    char rest[48];
    snprintf(rest, sizeof rest, "-%" PRId64 "-%" PRId64, number, objects);
    const tl_code rc = tl_output_save(&c->place.output, err);
    if (rc) return rc == TL_ABORTED ? TL_OK : rc;
    return tl_kv_put(c->place.home, key_of(c, "part", rest).text, "", 0, NULL, &(tl_generation){0},
                     err);
}

static tl_code damaged(const tl_copy *c, const char *key, tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS, "%s is damaged", tl_kv_show(c->place.home, key).text);
}

static tl_code note_part(void *arg, const char *key, tl_error *err)
{
    tl_copy *c = arg;
    char *end;
    const long long number = strtoll(key + strlen(key_of(c, "part", "-").text), &end, 10);
    const long long objects = *end == '-' ? strtoll(end + 1, &end, 10) : -1;
    if (*end || end[-1] == '-' || number < 0 || number >= TL_INF) return damaged(c, key, err);
    if (tl_copy_is_done(c, number, 1)) return TL_OK;
    c->objects = objects < 0 || c->objects < 0 ? -1 : tl_add_saturated(c->objects, objects);
    return add_range(&c->done, number, number + 1) ? TL_OK : tl_no_memory(err);
}

static tl_code read_records(tl_copy *c, tl_error *err)
{
    const tl_json *list;
    const name key = key_of(c, "done", "");
    TL_TRY(tl_kv_get_json(&c->base.arena, c->place.home, key.text, &list, NULL, err));
    size_t count = tl_json_count(list);
    if (count && !tl_json_need_int(tl_json_at(list, count - 1), 0, TL_INF, &c->objects, NULL))
        count--;
    else if (count)
        c->objects = -1;
    const tl_json *logs = count ? tl_json_get(tl_json_at(list, 0), "logs") : NULL;
    if (logs && tl_json_need_int(logs, 0, TL_INF, &c->log_count, NULL))
        return damaged(c, key.text, err);
    for (size_t i = logs != NULL; i < count; i++) {
        int64_t range[TL_MAX_RANK];
        if (tl_json_need_ints(tl_json_at(list, i), 0, TL_INF, &(int){2}, range, NULL) ||
            range[0] >= range[1])
            return damaged(c, key.text, err);
        if (!add_range(&c->done, range[0], range[1])) return tl_no_memory(err);
    }
    return tl_kv_list(c->place.home, key_of(c, "part", "-").text,
                      &(tl_lister){.found = note_part, .arg = c}, err);
}

static const char *hexadecimal(tl_arena *arena, uint64_t number)
{
    return tl_arena_printf(arena, "%016" PRIx64, number);
}

static uint64_t digest_of(tl_arena *arena, const tl_json *a, const tl_json *b)
{
    tl_builder text = {0};
    tl_json_print(&text, a ? a : &tl_json_null);
    tl_json_print(&text, b ? b : &tl_json_null);
    arena->failed |= text.failed;
    const uint64_t digest = tl_fingerprint(0, text.data, text.failed ? 0 : text.length);
    free(text.data);
    return digest;
}

static void add_inner_paths(tl_arena *arena, const tl_kvstore *store, tl_json *names)
{
    for (; store && tl_kvstore_base(store); store = tl_kvstore_base(store))
        tl_json_push(arena, names, tl_json_string(arena, store->path));
}

/* The arrays in one file or archive share its version and may have equal metadata, so only their
 * names tell them apart. */
static uint64_t digest_member(const tl_copy *c, tl_item *item)
{
    tl_arena *arena = &item->handles.arena;
    const tl_description *stored = item->original.stored;
    const tl_joined *joined = c->input.operand.joined;
    const tl_joined_node *node =
        tl_member_joined_node((tl_member){.array = (tl_array *)item->original.array});
    tl_json *names = tl_json_array(arena);
    add_inner_paths(arena, item->store, names);
    if (node) tl_json_push(arena, names, tl_json_string(arena, node->name));
    for (size_t i = 0; node && joined && i < joined->part_count; i++)
        add_inner_paths(arena, joined->parts[i].store, names);
    const char *member = stored && stored->format->container ? stored->format->url_member : NULL;
    return digest_of(arena, names, member ? tl_json_get(stored->spec, member) : NULL);
}

/* A stored source is known by its content, however its path is spelled. */
void tl_copy_digest(const tl_copy *c, tl_item *item)
{
    tl_arena *arena = &item->handles.arena;
    const tl_description *stored = item->original.stored;
    item->source_digest =
        stored ? digest_of(arena, stored->metadata, tl_json_get(stored->spec, "field"))
        : c->input.operand.joined
            ? digest_of(arena, item->original.attributes, NULL)
            : digest_of(arena, tl_json_string(arena, c->input.operand.spec), NULL);
    item->member_digest = digest_member(c, item);
    item->design_digest = digest_of(arena, item->target.description->metadata,
                                    tl_transform_to_json(arena, item->values->transform));
}

static tl_json *describe(tl_copy *c, const tl_item *item)
{
    tl_arena *arena = &c->base.arena;
    tl_json *entry = tl_json_object(arena);
    tl_json_set_str(arena, entry, "name", item->name);
    if (item->attributes) return entry;
    tl_json_set_str(arena, entry, "source", hexadecimal(arena, item->source_digest));
    tl_json_set_str(arena, entry, "member", hexadecimal(arena, item->member_digest));
    if (!item->is_unscanned)
        tl_json_set_str(arena, entry, "chunks", hexadecimal(arena, item->fingerprint));
    if (item->is_probed)
        tl_json_set_str(arena, entry, "probed", hexadecimal(arena, item->probed_fingerprint));
    tl_json_set_str(arena, entry, "design", hexadecimal(arena, item->design_digest));
    tl_json_set(arena, entry, "sparse", tl_json_bool(item->is_sparse));
    return entry;
}

const tl_json *tl_copy_work(tl_copy *c)
{
    tl_arena *arena = &c->base.arena;
    tl_json *work = tl_json_object(arena), *items = tl_json_array(arena);
    for (size_t i = 0; i < c->count; i++) {
        const tl_item *item = c->items[i];
        tl_json *entry = describe(c, item), *passes = tl_json_array(arena);
        for (int p = 0; p < item->pass_count; p++) {
            const int rank = tl_array_rank(item->values);
            tl_json *pass = tl_json_object(arena);
            tl_json_set(arena, pass, "block", tl_json_ints(arena, rank, item->passes[p].block));
            if (p < item->pass_count - 1)
                tl_json_set(arena, pass, "chunk", tl_json_ints(arena, rank, item->passes[p].chunk));
            tl_json_push(arena, passes, pass);
        }
        tl_json_set(arena, entry, "passes", passes);
        tl_json_push(arena, items, entry);
    }
    tl_json_set(arena, work, "lossy", tl_json_bool(c->wanted.lossy));
    if (!c->has_first_defaults) tl_json_set(arena, work, "defaults", tl_json_int(arena, 2));
    if (c->skips_scan) tl_json_set(arena, work, "logged", tl_json_bool(true));
    if (c->is_full) tl_json_set(arena, work, "full", tl_json_bool(true));
    /* Work that can never be resumed is not in the way of the next copy. */
    if (c->is_outdated || c->input.operand.is_transient)
        tl_json_set(arena, work, "outdated", tl_json_bool(true));
    tl_json_set(arena, work, "items", items);
    return work;
}

bool tl_copy_was_logged(const tl_json *work)
{
    return tl_json_is_true(tl_json_get(work, "logged"));
}

static tl_code read_passes(tl_copy *c, tl_item *item, const tl_json *passes, tl_error *err)
{
    const size_t count = tl_json_count(passes);
    int rank = tl_array_rank(item->values);
    if (!count || count > TL_MOST_PASSES) return damaged(c, TL_CLAIM_KEY, err);
    item->pass_count = (int)count;
    if (!(item->passes = tl_arena_zeroed(&item->arena, count * sizeof(tl_copy_pass))))
        return tl_no_memory(err);
    for (size_t p = 0; p < count; p++) {
        const tl_json *pass = tl_json_at(passes, p);
        item->passes[p].item = item;
        if (tl_json_need_ints(tl_json_get(pass, "block"), 1, TL_INF, &rank, item->passes[p].block,
                              NULL) ||
            (p < count - 1 && tl_json_need_ints(tl_json_get(pass, "chunk"), 1, TL_INF, &rank,
                                                item->passes[p].chunk, NULL)))
            return damaged(c, TL_CLAIM_KEY, err);
    }
    return TL_OK;
}

static bool differ(const tl_json *a, const tl_json *b, const char *key)
{
    return (tl_json_get(a, key) || tl_json_get(b, key)) &&
           !tl_json_equal(tl_json_get(a, key), tl_json_get(b, key));
}

/* Sets `*change` if the recorded work is not this copy's. A part knows only its own array, and has
 * not looked at that one's chunks. */
static tl_code compare_items(tl_copy *c, const tl_json *work, const char **change, tl_error *err)
{
    const tl_json *items = tl_json_get(work, "items");
    if ((c->part || c->step == TL_BEGIN) && tl_copy_was_logged(work))
        *change = "it was not begun in steps";
    if (!c->part && tl_json_count(items) != c->count) *change = "its source had other members";
    for (size_t i = 0; i < c->count && !*change; i++) {
        tl_item *item = c->items[i];
        const tl_json *now = describe(c, item), *then = c->part ? NULL : tl_json_at(items, i);
        for (size_t k = 0; c->part && k < tl_json_count(items) && !then; k++)
            if (!differ(now, tl_json_at(items, k), "name")) then = tl_json_at(items, k);
        /* Blocks keep the numbers that they had, and any array can be copied as a dense one. */
        if (!tl_json_is_true(tl_json_get(then, "sparse"))) {
            item->is_sparse = false;
            now = describe(c, item);
        }
        TL_TRY(tl_arena_check(&c->base.arena, TL_OK, err));
        c->meets_first_defaults =
            !c->has_first_defaults && !tl_json_get(work, "defaults") && differ(now, then, "design");
        if (differ(now, then, "name") || differ(now, then, "source"))
            *change = "its source had other metadata";
        else if (tl_json_get(then, "member") && differ(now, then, "member"))
            *change = "its source was another array";
        else if (differ(now, then, "design"))
            *change = "it had other options";
        else if (!c->part && (differ(now, then, "chunks") || differ(now, then, "sparse") ||
                              (tl_json_get(then, "probed") && differ(now, then, "probed"))))
            *change = "its source had other chunks";
        else if (!item->attributes)
            TL_TRY(read_passes(c, item, tl_json_get(then, "passes"), err));
    }
    return TL_OK;
}

static tl_code check_reads(tl_copy *c, const char **change, tl_error *err)
{
    if (!c->source_store) return damaged(c, TL_CLAIM_KEY, err);
    for (int64_t i = 0; i < c->log_count && !*change; i++) {
        tl_arena arena = {0};
        const name key = log_key(c, i);
        const tl_json *log;
        bool is_same = true;
        tl_code rc = tl_kv_get_json(&arena, c->place.home, key.text, &log, NULL, err);
        if (!rc) rc = tl_read_log_replay(c->input.reads, c->source_store, log, &is_same, err);
        if (rc == TL_DATA_LOSS) tl_kv_wrap(c->place.home, key.text, "checking", rc, err);
        TL_TRY(tl_arena_finish(&arena, rc, err));
        if (!is_same) *change = "its source had other chunks";
    }
    return TL_OK;
}

static tl_code check_temporaries(tl_copy *c, const char **change, tl_error *err)
{
    for (size_t i = 0; i < c->count; i++)
        for (int p = 0; p < c->items[i]->pass_count - 1; p++) {
            const tl_copy_pass *pass = &c->items[i]->passes[p];
            bool marked = true;
            if (tl_pass_is_needed(c, pass) && is_begun(c, pass))
                TL_TRY(tl_temporary_is_marked(c, pass, &marked, err));
            if (!marked) *change = "its temporary files are gone, or in another folder";
        }
    return TL_OK;
}

static const tl_copy_pass *begun_last_pass(const tl_copy *c, const tl_item *item)
{
    const tl_copy_pass *last = item->attributes ? NULL : &item->passes[item->pass_count - 1];
    return last && is_begun(c, last) ? last : NULL;
}

typedef struct object_count {
    tl_copy *copy;
    _Atomic int64_t objects;
} object_count;

static tl_code count_in_item(void *arg, int64_t index, tl_error *err)
{
    object_count *all = arg;
    tl_item *item = all->copy->items[index];
    int64_t count = 0;
    if (!begun_last_pass(all->copy, item)) return TL_OK;
    TL_TRY(tl_item_open(all->copy, item, err));
    const tl_code rc = tl_item_close(item, tl_copy_count_objects(all->copy, item, &count, err));
    all->objects += count;
    return rc;
}

static tl_code count_objects(tl_copy *c, int64_t *count, tl_error *err)
{
    object_count all = {.copy = c};
    const tl_code rc = tl_for_each_member(c->count, TL_MIB, count_in_item, &all, err);
    *count = all.objects;
    return rc;
}

/* Takes the lost blocks of the last pass out of those that are done, and says if there are any. */
static tl_code forget_blocks(tl_copy *c, const tl_copy_pass *last, bool *forgot, tl_error *err)
{
    bool *is_todo = tl_arena_zeroed(&last->item->arena, (size_t)last->count), any = false;
    if (!is_todo) return tl_no_memory(err);
    TL_TRY(tl_item_open(c, last->item, err));
    TL_TRY(tl_item_close(last->item, tl_copy_find_lost(c, last->item, is_todo, err)));
    for (int64_t i = 0; i < last->count; i++) {
        any |= is_todo[i];
        is_todo[i] |= !tl_copy_is_done(c, last->first + i, 1);
    }
    if (!any) return TL_OK;
    *forgot = true;
    /* The temporary arrays go once the last pass is done. */
    const tl_copy_pass *from = tl_pass_is_needed(c, last) ? last : last->item->passes;
    bool ok = remove_range(&c->done, from->first, last->first + last->count);
    for (int64_t i = 0; ok && i < last->count; i++)
        ok = is_todo[i] || add_range(&c->done, last->first + i, last->first + i + 1);
    return ok ? TL_OK : tl_no_memory(err);
}

/* A purge of old files, or a shell's wildcard, may take chunks and spare the records. */
static tl_code forget_deleted(tl_copy *c, bool *forgot, tl_error *err)
{
    int64_t count;
    const tl_code rc = count_objects(c, &count, err);
    if (rc) return tl_listing_was_refused(rc) ? TL_OK : rc;
    for (size_t i = 0; count != c->objects && i < c->count; i++) {
        const tl_copy_pass *last = begun_last_pass(c, c->items[i]);
        if (last) TL_TRY(forget_blocks(c, last, forgot, err));
    }
    c->objects = count;
    return *forgot ? count_objects(c, &c->objects, err) : TL_OK;
}

/* The records are corrected before any chunk is written that would make them look true. */
static tl_code check_target(tl_copy *c, tl_error *err)
{
    tl_output *output = &c->place.output;
    bool forgot = false;
    TL_TRY(forget_deleted(c, &forgot, err));
    if (!forgot) return TL_OK;
    c->unrecorded = true;
    c->is_full = false;
    TL_TRY(tl_copy_record(c, err));
    TL_TRY(tl_erase_all(c->place.home, key_of(c, "part", "-").text, err));
    return tl_claim_write(output, TL_WRITING, output->claim.nodes, tl_copy_work(c), err);
}

static tl_code compare(tl_copy *c, const tl_json *work, const char **change, tl_error *err)
{
    const tl_claim *claim = &c->place.output.claim;
    tl_probe found = {0};
    if (!claim->id) return damaged(c, TL_CLAIM_KEY, err);
    TL_TRY(tl_copy_identify(c, claim->id, err));
    if (tl_json_is_true(tl_json_get(work, "lossy")) && !c->wanted.lossy)
        *change = "it had other options";
    if (c->input.operand.is_transient) *change = "this source is in memory, or made of functions";
    if (!*change) TL_TRY(compare_items(c, work, change, err));
    c->is_full = !*change && tl_json_get(work, "full");
    if (*change || c->part) return TL_OK;
    TL_TRY(tl_copy_number(c, err));
    if (c->is_full) c->objects = -1;
    if (c->is_full) return add_range(&c->done, 0, TL_INF) ? TL_OK : tl_no_memory(err);
    if (!c->place.adds_scale && (claim->is_in_place || !c->wanted.overwrite))
        TL_TRY(tl_probe_path(c->place.store, tl_folder_formats, &found, err));
    if (found.format && !c->wanted.overwrite) TL_TRY(tl_destination_examine(&c->place, err));
    if (found.format) *change = "something else is there";
    TL_TRY(read_records(c, err));
    if (tl_copy_was_logged(work)) TL_TRY(check_reads(c, change, err));
    return check_temporaries(c, change, err);
}

tl_code tl_copy_resume(tl_copy *c, tl_error *err)
{
    tl_output *output = &c->place.output;
    const tl_json *work = output->claim.work;
    const char *change = NULL;
    const bool may_replace =
        tl_destination_may_discard(&c->place) && (c->step == TL_WHOLE || c->step == TL_BEGIN);
    const tl_code rc = compare(c, work, &change, err);
    if (rc && !(rc == TL_DATA_LOSS && may_replace)) return rc;
    c->resumed = !rc && !change;
    if (!c->resumed) c->done.count = 0;
    if (!c->resumed) c->objects = c->log_count = 0;
    /* The keys that have been checked are in the stored log already. */
    if (c->resumed && c->skips_scan) tl_read_log_trim(c->input.reads, SIZE_MAX);
    c->meets_first_defaults &= change && !may_replace;
    if (change && !may_replace)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The unfinished copy at %s cannot be resumed, because %s. Use \"overwrite\" "
                       "to start again",
                       tl_kv_show(c->place.store, "").text, change);
    if (!c->resumed) return TL_OK;
    /* What was copied exactly is as good for a copy that may lose values. */
    if (c->part && c->wanted.lossy && !tl_json_is_true(tl_json_get(work, "lossy")))
        return tl_invalid(err, "The copy was not begun as \"lossy\"");
    if (c->part) return tl_output_join(output, c->id, err);
    TL_TRY(tl_output_claim(output, c->id, tl_copy_work(c), err));
    return check_target(c, err);
}
