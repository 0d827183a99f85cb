/* Writes the file `repo`. What an operation does not concern is copied, also if it is unknown. */
#include <stdio.h>
#include <stdlib.h>

#include "stores/icechunk/parts.h"

#define METADATA "T(bb)"
#define STATUS "t(18bt(18b))"

enum { USUAL_PAGE_SIZE = 1000, STATUS_TIME = 1 };

/* Of the detail of each kind of operation, from 1. */
static const char *const detail_layouts[] = {"",   "11", "",    "",  "b", "bi", "b",   "bi",
                                             "bi", "bi", "bii", "i", "",  "",   "211", STATUS};

typedef struct encoder {
    tl_fb_copier c;
    tl_fb_table root;
    const tl_icechunk_repo *old;
    const tl_icechunk_operation *operation;
    tl_icechunk_label_kind kind;     /* Of the operation's label. */
    const tl_icechunk_label *former; /* That label as it was, or NULL. */
    size_t added_at;                 /* Where a new snapshot goes among the old, or SIZE_MAX. */
} encoder;

uint64_t tl_icechunk_time_after(uint64_t earlier)
{
    const uint64_t now = (uint64_t)(1e6 * tl_os_time());
    return now > earlier ? now : earlier + 1;
}

static tl_fb_ref put_label(tl_fb_builder *b, const char *name, size_t position)
{
    return TL_FB_TABLE(b, [TL_LABEL_NAME] = {.ref = tl_fb_put_text(b, name)},
                       [TL_LABEL_SNAPSHOT] = tl_fb_number(position, 4));
}

static tl_fb_ref put_commit(tl_fb_builder *b, const tl_icechunk_version *version, int64_t parent)
{
    return TL_FB_TABLE(b, [TL_INFO_ID] = tl_fb_struct(&version->id, sizeof version->id),
                       [TL_INFO_PARENT] = tl_fb_number((uint64_t)parent, 4),
                       [TL_INFO_TIME] = tl_fb_number(version->time, 8),
                       [TL_INFO_MESSAGE] = {.ref = tl_fb_put_text(b, version->message)});
}

static tl_fb_ref put_operation(tl_fb_builder *b, tl_icechunk_operation_kind kind, tl_fb_ref detail,
                               uint64_t time)
{
    return TL_FB_TABLE(
        b, [TL_OPERATION_KIND] = tl_fb_number(kind, 1), [TL_OPERATION_DETAIL] = {.ref = detail},
        [TL_OPERATION_TIME] = tl_fb_number(time, 8));
}

static tl_fb_ref put_list_of(tl_fb_builder *b, tl_fb_ref only)
{
    tl_builder list = {0};
    if (only) tl_fb_list_add(&list, only);
    return tl_fb_put_list(b, &list);
}

tl_code tl_icechunk_repo_encode_first(const tl_icechunk_version *first, tl_room *out, tl_error *err)
{
    tl_fb_builder b = {0};
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {[TL_REPO_VERSION] = tl_fb_number(2, 1)};
    fields[TL_REPO_TAGS].ref = put_list_of(&b, 0);
    fields[TL_REPO_BRANCHES].ref = put_list_of(&b, put_label(&b, TL_ICECHUNK_MAIN, 0));
    fields[TL_REPO_DELETED_TAGS].ref = put_list_of(&b, 0);
    fields[TL_REPO_SNAPSHOTS].ref = put_list_of(&b, put_commit(&b, first, -1));
    fields[TL_REPO_STATUS].ref = TL_FB_TABLE(&b, [STATUS_TIME] = tl_fb_number(first->time, 8));
    fields[TL_REPO_METADATA].ref = put_list_of(&b, 0);
    fields[TL_REPO_UPDATES].ref = put_list_of(
        &b, put_operation(&b, TL_ICECHUNK_INITIALIZE, TL_FB_TABLE(&b, {0}), first->time));
    return tl_icechunk_wrap(&b, tl_fb_put_table(&b, fields), TL_ICECHUNK_REPO_FILE, out, err);
}

static int64_t shifted(const encoder *e, int64_t position)
{
    return position + (position >= 0 && (size_t)position >= e->added_at);
}

static size_t position_of(const encoder *e, const tl_icechunk_id *id)
{
    const tl_icechunk_commit_info *commit = tl_icechunk_repo_commit(e->old, id);
    return commit ? (size_t)shifted(e, commit - e->old->commits) : e->added_at;
}

static tl_fb_ref put_commits(encoder *e)
{
    const tl_fb_vector tables = tl_fb_get_vector(&e->c.from, e->root, TL_REPO_SNAPSHOTS, 4);
    tl_builder list = {0};
    for (uint32_t i = 0; !e->c.b.has_failed; i++) {
        if (i == e->added_at)
            tl_fb_list_add(&list, put_commit(&e->c.b, &e->operation->target,
                                             (int64_t)position_of(e, &e->former->snapshot)));
        if (i == tables.count) break;
        const tl_fb_field parent = tl_fb_number((uint64_t)shifted(e, e->old->commits[i].parent), 4);
        tl_fb_list_add(&list, tl_fb_copy_table(&e->c, tl_fb_table_at(&e->c.from, tables, i),
                                               "in8b" METADATA "I",
                                               TL_FB_CHANGES([TL_INFO_PARENT] = parent)));
    }
    return tl_fb_put_list(&e->c.b, &list);
}

static tl_fb_ref put_labels(encoder *e, tl_icechunk_label_kind kind, int slot)
{
    const tl_icechunk_operation *o = e->operation;
    const tl_fb_vector tables = tl_fb_get_vector(&e->c.from, e->root, slot, 4);
    const tl_icechunk_label *labels = e->old->labels[kind];
    const bool deletes = o->kind == TL_ICECHUNK_DELETE_TAG || o->kind == TL_ICECHUNK_DELETE_BRANCH;
    bool is_due = o->label && kind == e->kind && !deletes && !e->former;
    tl_builder list = {0};
    for (uint32_t i = 0; !e->c.b.has_failed; i++) {
        if (is_due && (i == tables.count || strcmp(labels[i].name, o->label) >= 0)) {
            tl_fb_list_add(&list, put_label(&e->c.b, o->label, position_of(e, &o->target.id)));
            is_due = false;
        }
        if (i == tables.count) break;
        const bool is_own = &labels[i] == e->former;
        if (is_own && deletes) continue;
        const size_t position = position_of(e, is_own ? &o->target.id : &labels[i].snapshot);
        tl_fb_list_add(&list, tl_fb_copy_table(
                                  &e->c, tl_fb_table_at(&e->c.from, tables, i), "bn",
                                  TL_FB_CHANGES([TL_LABEL_SNAPSHOT] = tl_fb_number(position, 4))));
    }
    return tl_fb_put_list(&e->c.b, &list);
}

static tl_fb_ref put_deleted_tags(encoder *e)
{
    const tl_fb_vector names = tl_fb_get_vector(&e->c.from, e->root, TL_REPO_DELETED_TAGS, 4);
    const char *added = e->operation->kind == TL_ICECHUNK_DELETE_TAG ? e->operation->label : NULL;
    tl_builder list = {0};
    for (uint32_t i = 0; i <= names.count && !e->c.b.has_failed; i++) {
        const char *name = i < names.count ? tl_fb_text_at(&e->c.from, names, i) : NULL;
        if (added && (!name || strcmp(name, added) > 0)) {
            tl_fb_list_add(&list, tl_fb_put_text(&e->c.b, added));
            added = NULL;
        }
        if (name) tl_fb_list_add(&list, tl_fb_put_text(&e->c.b, name));
    }
    return tl_fb_put_list(&e->c.b, &list);
}

/* Its detail is the label's name, and then the new snapshot of a commit or the label's former one.
 */
static tl_fb_ref put_own_operation(encoder *e, uint64_t earlier)
{
    const tl_icechunk_operation *o = e->operation;
    tl_fb_field detail[TL_FB_MOST_SLOTS] = {{.ref = tl_fb_put_text(&e->c.b, o->label)}};
    if (e->former)
        detail[1] =
            tl_fb_struct(o->kind == TL_ICECHUNK_COMMIT ? &o->target.id : &e->former->snapshot,
                         sizeof o->target.id);
    return put_operation(&e->c.b, o->kind, tl_fb_put_table(&e->c.b, detail),
                         tl_icechunk_time_after(earlier));
}

/* Past a page of them, the log goes on in the backup that the first one left out names. */
static void put_operations(encoder *e, const char *backup, tl_fb_field *root_fields)
{
    tl_fb *fb = &e->c.from;
    const tl_fb_vector tables = tl_fb_get_vector(fb, e->root, TL_REPO_UPDATES, 4);
    const uint64_t configured = tl_flex_unsigned(
        tl_flex_get(tl_icechunk_repo_config(e->old), "num_updates_per_repo_info_file"));
    const tl_fb_table newest = tables.count ? tl_fb_table_at(fb, tables, 0) : (tl_fb_table){0};
    tl_builder list = {0};
    tl_fb_list_add(&list, put_own_operation(e, tl_fb_get_number(fb, newest, TL_OPERATION_TIME, 8)));
    for (uint32_t i = 0; i < tables.count && !e->c.b.has_failed; i++) {
        const tl_fb_table table = tl_fb_table_at(fb, tables, i);
        const uint64_t kind = tl_fb_get_number(fb, table, TL_OPERATION_KIND, 1);
        const char *name = i ? tl_fb_get_text(fb, table, TL_OPERATION_BACKUP) : backup;
        char layout[32];
        if (name && i + 1 >= (configured ? configured : USUAL_PAGE_SIZE)) {
            root_fields[TL_REPO_EARLIER_UPDATES].ref = tl_fb_put_text(&e->c.b, name);
            break;
        }
        if (!tl_fb_expect(fb, kind)) break;
        snprintf(layout, sizeof layout, "1t(%s)8b",
                 kind <= TL_COUNT(detail_layouts) ? detail_layouts[kind - 1] : "");
        const tl_fb_ref new_name = i ? 0 : tl_fb_put_text(&e->c.b, name);
        tl_fb_list_add(&list,
                       tl_fb_copy_table(&e->c, table, layout,
                                        TL_FB_CHANGES([TL_OPERATION_BACKUP] = {.ref = new_name})));
    }
    root_fields[TL_REPO_UPDATES].ref = tl_fb_put_list(&e->c.b, &list);
}

tl_code tl_icechunk_repo_encode_next(const tl_icechunk_repo *old,
                                     const tl_icechunk_operation *operation, const char *backup,
                                     tl_room *out, tl_error *err)
{
    const bool is_of_tag =
        operation->kind == TL_ICECHUNK_CREATE_TAG || operation->kind == TL_ICECHUNK_DELETE_TAG;
    encoder e = {.old = old,
                 .operation = operation,
                 .kind = is_of_tag ? TL_ICECHUNK_TAG : TL_ICECHUNK_BRANCH,
                 .added_at = operation->kind == TL_ICECHUNK_COMMIT ? 0 : SIZE_MAX};
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {0};
    tl_fb_copier_begin(&e.c, old->fb);
    e.root = tl_fb_root(&e.c.from);
    if (operation->label) e.former = tl_icechunk_repo_label(old, e.kind, operation->label);
    while (e.added_at < old->commit_count &&
           tl_icechunk_by_id(&old->commits[e.added_at], &operation->target) < 0)
        e.added_at++;
    fields[TL_REPO_TAGS].ref = put_labels(&e, TL_ICECHUNK_TAG, TL_REPO_TAGS);
    fields[TL_REPO_BRANCHES].ref = put_labels(&e, TL_ICECHUNK_BRANCH, TL_REPO_BRANCHES);
    fields[TL_REPO_DELETED_TAGS].ref = put_deleted_tags(&e);
    fields[TL_REPO_SNAPSHOTS].ref = put_commits(&e);
    if (operation->config.data)
        fields[TL_REPO_CONFIG].ref = tl_fb_put_bytes(&e.c.b, operation->config);
    put_operations(&e, backup, fields);
    const tl_fb_ref root =
        tl_fb_copy_table(&e.c, e.root, "1----" STATUS METADATA "-bbHHbB", fields);
    tl_fb_copier_end(&e.c);
    const tl_code rc = e.c.cannot_keep && !e.c.from.is_damaged
                           ? tl_fail(err, TL_UNIMPLEMENTED,
                                     "It has fields of a later version of Icechunk's format, which "
                                     "this change would lose")
                           : tl_fb_check(&e.c.from, err);
    if (!rc) return tl_icechunk_wrap(&e.c.b, root, TL_ICECHUNK_REPO_FILE, out, err);
    free(e.c.b.data);
    *out = (tl_room){0};
    return rc;
}
