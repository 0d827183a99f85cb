/* The verify job: finds the arrays of a tree, has each checked, and reports. */
#include "tensorlith/verify.h"

#include <errno.h>
#include <stdlib.h>

#include "ops/output/output.h"
#include "ops/tree.h"
#include "ops/verify/verify.h"
#include "spec/spec.h"

typedef struct finder {
    tl_verification *job;
    tl_arena *arena;
    const tl_kvstore *store; /* Of the source. */
    const tl_format *format; /* Of a group. */
    bool is_file;            /* The root is then the folder around it. */
    tl_builder subjects;     /* Each is a tl_subject. */
    tl_builder folders;      /* Each is a tl_array_folder. */
    tl_table files;
    tl_table groups; /* Their folders. */
} finder;

static void release_store(void *store)
{
    tl_kvstore_release(store);
}

/* A view stands for all of the stored array behind it. */
static tl_code find_stored(tl_arena *arena, tl_array **array, tl_error *err)
{
    while ((*array)->driver->ops != &tl_chunked_ops) {
        const char *driver = tl_array_driver(*array);
        TL_TRY(tl_array_keep(arena, tl_array_base(*array, array, err), array, err));
        if (!*array)
            return tl_invalid(
                err, "Only a stored array can be verified, and this one has the \"%s\" driver",
                driver);
    }
    return TL_OK;
}

/* The keys that start with `prefix`. */
static tl_key_list keys_under(tl_key_list all, const char *prefix)
{
    if (!all.keys) return all;
    size_t low = 0, high = all.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(all.keys[middle], prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < all.count && tl_starts_with(all.keys[high], prefix)) high++;
    return (tl_key_list){high - low, all.keys + low};
}

static const char *path_of(const finder *s, const tl_kvstore *store)
{
    const char *root = s->job->records.root->path;
    return tl_arena_printf(s->arena, "%s",
                           store->path + (tl_starts_with(store->path, root) ? strlen(root) : 0));
}

static void add_subject(finder *s, tl_subject subject)
{
    if (!s->is_file)
        subject.keys =
            keys_under(s->job->records.keys, tl_arena_printf(s->arena, "%s%s", subject.path,
                                                             subject.description->prefix));
    tl_builder_add(&s->subjects, &subject, sizeof subject);
}

/* Every array of a collection, whichever was opened. */
static tl_code add_collection(finder *s, tl_subject subject, tl_error *err)
{
    const tl_format *format = subject.description->format;
    const tl_json *stored = subject.description->stored;
    const tl_schema any = tl_schema_empty();
    const char *name = subject.name;
    for (int64_t index = 0;; index++) {
        tl_json *spec = tl_json_object(s->arena);
        tl_description *description;
        bool absent = false;
        tl_json_set(s->arena, spec, format->collection->index_member, tl_json_int(s->arena, index));
        TL_TRY(tl_arena_check(s->arena, TL_OK, err));
        const tl_code chosen =
            format->collection->choose(s->arena, stored, &any, spec, &absent, err);
        if (chosen) return absent ? TL_OK : chosen;
        if ((err->code = tl_description_create(format, stored, spec, &description, err))) {
            TL_TRY(tl_note_damage(s->job, name, subject.path, format->metadata_key, NULL, err));
            continue;
        }
        TL_TRY(tl_arena_adopt(s->arena, description, tl_description_release, err));
        const int length = (int)strlen(description->prefix) - (*description->prefix != '\0');
        subject.description = description;
        subject.name = tl_arena_printf(s->arena, "%s%.*s", name, length, description->prefix);
        add_subject(s, subject);
    }
}

static tl_code add_array(finder *s, const char *name, const tl_array *given, tl_error *err)
{
    tl_array *array = tl_array_retain(given);
    TL_TRY(tl_array_keep(s->arena, TL_OK, &array, err));
    TL_TRY(find_stored(s->arena, &array, err));
    tl_chunked *driver = (tl_chunked *)array->driver;
    tl_description *description = tl_chunked_current(driver);
    TL_TRY(tl_arena_adopt(s->arena, description, tl_description_release, err));
    const tl_subject subject = {.job = s->job,
                                .name = tl_arena_copy(s->arena, name),
                                .driver = driver,
                                .description = description,
                                .path = path_of(s, driver->base.kvstore)};
    const tl_array_folder folder = {.path = subject.path,
                                    .keys = keys_under(s->job->records.keys, subject.path),
                                    .metadata_key = driver->metadata_key};
    if (s->is_file && !tl_table_insert(&s->files, subject.path, strlen(subject.path)))
        return tl_no_memory(err);
    tl_builder_add(&s->folders, &folder, sizeof folder);
    if (description->format->collection) return add_collection(s, subject, err);
    add_subject(s, subject);
    return TL_OK;
}

/* Opening need not have read them. */
static tl_code check_attributes(const finder *s, const char *name, const char *folder,
                                tl_error *err)
{
    if (!s->format->attributes_key) return TL_OK;
    tl_arena arena = {0};
    const tl_json *value;
    const char *key = tl_arena_printf(&arena, "%s%s", folder, s->format->attributes_key);
    err->code = tl_arena_finish(
        &arena, tl_kv_get_json(&arena, s->job->records.root, key, &value, NULL, err), err);
    if (!err->code || err->code == TL_PERMISSION_DENIED) return TL_OK;
    return tl_note_damage(s->job, name, folder, s->format->attributes_key, NULL, err);
}

static tl_code check_metadata(void *arg, tl_node *node, tl_error *err)
{
    const finder *s = arg;
    const char *folder = tl_arena_printf(node->arena, "%s%s", node->name, node->depth ? "/" : "");
    if (s->is_file) return TL_OK;
    TL_TRY(tl_arena_check(node->arena, check_attributes(s, node->name, folder, err), err));
    return node->member.group
               ? tl_check_consolidated(s->job, node->name, folder,
                                       tl_group_kvstore(node->member.group), s->format, err)
               : TL_OK;
}

static tl_code add_node(void *arg, tl_node *node, tl_error *err)
{
    finder *s = arg;
    const char *folder = tl_arena_printf(s->arena, "%s%s", node->name, node->depth ? "/" : "");
    if (node->failure) {
        *err = *node->failure;
        /* A member that is listed but not there, as when a model lacks one of its files. */
        if (err->code == TL_NOT_FOUND) {
            err->code = TL_DATA_LOSS;
            err->os_error = 0;
        }
        const char *key = s->is_file ? path_of(s, s->store) : s->format->metadata_key;
        return tl_note_damage(s->job, node->name, s->is_file ? "" : folder, key, NULL, err)
                   ? tl_node_check(node, err)
                   : TL_OK;
    }
    if (node->member.array) return add_array(s, node->name, node->member.array, err);
    return s->is_file || tl_table_insert(&s->groups, folder, strlen(folder)) ? TL_OK
                                                                             : tl_no_memory(err);
}

static tl_code open_manifest(finder *s, const char *named, tl_error *err)
{
    tl_records *records = &s->job->records;
    tl_kvstore *file;
    if (!named) return tl_manifest_beside(s->arena, s->store, &records->file, err);
    TL_TRY(tl_json_in("manifest", tl_kvstore_open(named, s->job->base.context, &file, err), err));
    records->file = file;
    return tl_arena_adopt(s->arena, file, release_store, err);
}

/* What a job has staged may come and go beside the data that it is to replace. */
static bool is_staged(const char *key)
{
    for (const char *name = key; name; name = strchr(name, '/')) {
        name += *name == '/';
        if (tl_starts_with(name, TL_WORK_FOLDER) ||
            tl_starts_with(name, TL_SIDE_FOLDER TL_PARTS_PREFIX))
            return true;
    }
    return false;
}

static bool is_data(const void *arg, const char *key)
{
    return !tl_ends_with(key, TL_PRIVATE_SUFFIX) && !strstr(key, TL_PRIVATE_SUFFIX "/") &&
           !tl_is_manifest_key(key) && !is_staged(key);
}

typedef struct listing {
    tl_arena *arena;
    const char *manifest; /* The key of one that the caller put among the data, or NULL. */
    tl_builder keys;      /* Pointers. */
} listing;

static tl_code note_key(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    if (tl_ends_with(key, TL_PRIVATE_SUFFIX) || tl_ends_with(key, "/") ||
        tl_streq(key, l->manifest) || is_staged(key))
        return TL_OK;
    key = tl_arena_copy(l->arena, key);
    tl_builder_add(&l->keys, (const void *)&key, sizeof key);
    return l->keys.failed || l->arena->failed ? tl_no_memory(err) : TL_OK;
}

/* One listing serves all arrays of the tree, and its manifests. */
static tl_code list_root(finder *s, tl_member source, tl_error *err)
{
    tl_records *records = &s->job->records;
    tl_site root, file = {.domain = "", .path = ""};
    listing l = {.arena = s->arena};
    TL_TRY(tl_kv_locate(records->root, s->arena, &root, err));
    if (records->file) TL_TRY(tl_kv_locate(records->file, s->arena, &file, err));
    if (tl_streq(root.domain, file.domain) && tl_starts_with(file.path, root.path))
        l.manifest = file.path + strlen(root.path);
    if (l.manifest && *l.manifest == '/') l.manifest++;
    const char *witness =
        source.array ? ((tl_chunked *)source.array->driver)->metadata_key : s->format->group_key;
    const tl_code rc =
        tl_read_set_list(records->root, "", witness, (tl_key_filter){.accepts = is_data},
                         &(tl_lister){.found = note_key, .arg = &l}, err);
    /* The end mark makes even an empty list differ from an unknown one. */
    tl_builder_add(&l.keys, (const void *)&(const char *){NULL}, sizeof(char *));
    TL_TRY(tl_arena_adopt(s->arena, l.keys.data, free, err));
    if (l.keys.failed) return tl_no_memory(err);
    /* A bucket may let anyone read, but not list. */
    if (rc && rc != TL_UNIMPLEMENTED &&
        (rc != TL_PERMISSION_DENIED || !tl_kv_is_service(records->root)))
        return tl_kv_wrap(records->root, "", "listing", rc, err);
    if (rc && s->job->record)
        return tl_fail(err, TL_FAILED_PRECONDITION, "%s cannot be listed, so it cannot be recorded",
                       tl_kv_show(records->root, "").text);
    if (rc) return TL_OK;
    const size_t count = l.keys.length / sizeof(char *) - 1;
    qsort(l.keys.data, count, sizeof(char *), tl_compare_names);
    records->keys = (tl_key_list){.count = count, .keys = (const char **)(void *)l.keys.data};
    return TL_OK;
}

static tl_code list_files(finder *s, tl_error *err)
{
    const char *own = path_of(s, s->store);
    if (!tl_table_insert(&s->files, own, strlen(own))) return tl_no_memory(err);
    const char **keys = tl_arena_array(s->arena, s->files.count, sizeof *keys);
    if (!keys) return tl_no_memory(err);
    tl_key_list *out = &s->job->records.keys;
    *out = (tl_key_list){0, keys};
    for (const tl_entry *entry = s->files.oldest; entry; entry = entry->newer)
        keys[out->count++] = entry->key;
    return TL_OK;
}

static tl_code find_root(finder *s, tl_member *source, tl_error *err)
{
    const tl_kind *kind;
    if (source->group && tl_group_is_assembled(source->group))
        return tl_invalid(err, "Only a stored group can be verified");
    if (source->array) TL_TRY(find_stored(s->arena, &source->array, err));
    s->store = source->array ? tl_array_kvstore(source->array) : tl_group_kvstore(source->group);
    TL_TRY(tl_find_kind(source->array ? tl_array_driver(source->array)
                                      : tl_group_driver(source->group),
                        &kind, &s->format, err));
    const char *path = s->store->path, *slash = strrchr(path, '/');
    const size_t length = slash ? (size_t)(slash + 1 - path) : 0;
    s->is_file = s->format->load;
    return tl_kvstore_at(s->arena, s->store,
                         s->is_file ? tl_arena_text(s->arena, path, length) : path,
                         &s->job->records.root, err);
}

static tl_code find_subjects(finder *s, const char *manifest, tl_error *err)
{
    tl_verification *job = s->job;
    tl_member source;
    tl_job_operand *operand = &job->input.operand;
    if (operand->is_safe)
        return tl_invalid(err, "verify has no safe mode: give it the path if you trust the data");
    TL_TRY(tl_operand_open(operand, job->input.reads, TL_IGNORE_CONSOLIDATED, &source, err));
    TL_TRY(find_root(s, &source, err));
    if (job->record && s->format->container && s->format->container->open_array)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "A %s cannot be recorded. Record a copy of it instead",
                       s->format->container->noun);
    job->input.wants_checkpoint = !s->is_file; /* In a container, members have those names. */
    TL_TRY(open_manifest(s, manifest, err));
    if (!s->is_file) TL_TRY(list_root(s, source, err));
    /* Only the consolidated metadata can then name the members. */
    if (source.group && !s->is_file && !job->records.keys.keys)
        TL_TRY(tl_operand_open(operand, job->input.reads, 0, &source, err));
    TL_TRY(tl_job_source_walk(
        &job->input, source,
        &(tl_tree_visitor){.prepare = check_metadata, .visit = add_node, .arg = s}, err));
    if (s->is_file) TL_TRY(list_files(s, err));
    if (source.group && !s->is_file) TL_TRY(tl_find_orphans(job, s->format, &s->groups, err));
    job->records.arrays = (const void *)s->folders.data;
    job->records.array_count = s->folders.length / sizeof(tl_array_folder);
    s->arena->failed |= s->subjects.failed || s->folders.failed;
    return tl_arena_check(s->arena, TL_OK, err);
}

static tl_code check_subject(void *subjects, int64_t index, tl_error *err)
{
    return tl_subject_check((tl_subject *)subjects + index, err);
}

static tl_code check_subjects(void *arg, tl_error *err)
{
    const tl_builder *subjects = arg;
    return tl_for_each_member(subjects->length / sizeof(tl_subject), 4 * TL_MIB, check_subject,
                              subjects->data, err);
}

/* The manifests lie in the source, which is not held to a version while they change. */
static tl_code store_records(tl_verification *job, tl_error *err)
{
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = tl_records_store(&job->records, err);
    tl_scope_leave(&scope);
    return rc;
}

static tl_code check(finder *s, tl_json *report, tl_error *err)
{
    tl_verification *job = s->job;
    tl_arena *arena = s->arena;
    tl_subject *subjects = (void *)s->subjects.data;
    const size_t count = s->subjects.length / sizeof *subjects;
    for (size_t i = 0; i < count; i++) tl_subject_expect(&subjects[i]);
    int64_t cost = 0;
    for (size_t i = 0; i < count; i++) cost = tl_max(cost, subjects[i].driver->base.working_set);
    tl_job_choose_budget(&job->base, (tl_limits){0}, false, 0);
    TL_TRY(tl_job_run_in_budget(&job->base, cost, check_subjects, &s->subjects, err));
    bool same;
    TL_TRY(tl_compare_keys(job, report, &same, err));
    TL_TRY(tl_job_source_validate(&job->input, TL_OK, err));
    tl_sort_damage(job);
    const bool sound = !tl_json_count(job->damaged);
    if (job->record && sound) TL_TRY(store_records(job, err));
    tl_json *unprotected = tl_json_array(arena);
    for (const tl_subject *subject = subjects; subject < subjects + count; subject++)
        if (subject->lacks_checksum && !tl_records_cover(&job->records, subject->path))
            tl_json_push(arena, unprotected,
                         tl_json_string(arena, tl_reported_name(job, subject->name)));
    tl_json_set(arena, report, "ok", tl_json_bool(sound && (same || job->record)));
    tl_json_set(arena, report, "arrays", tl_json_uint(arena, count));
    tl_json_set(arena, report, "chunks", tl_json_int(arena, job->chunks));
    tl_json_set(arena, report, "bytes", tl_json_int(arena, job->bytes));
    tl_json_set(arena, report, "damaged", job->damaged);
    tl_json_set(arena, report, "without_checksum", unprotected);
    tl_json_set(arena, report, "compared", tl_json_bool(job->records.covered.count));
    tl_json_set(arena, report, "recorded", tl_json_bool(job->record && sound));
    return TL_OK;
}

static tl_code verify(finder *s, tl_future *future, tl_error *err)
{
    tl_verification *job = s->job;
    const tl_json *options;
    const char *manifest = NULL;
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("record", "manifest"), &options, err));
    if (tl_json_given(tl_json_get(options, "record")))
        TL_TRY(tl_json_member_bool(options, "record", &job->record, err));
    if (tl_json_given(tl_json_get(options, "manifest")))
        TL_TRY(tl_json_member_str(options, "manifest", &manifest, err));
    TL_TRY(find_subjects(s, manifest, err));
    TL_TRY(tl_records_load(&job->records, job->record, err));
    if (manifest && !job->record && !job->records.covered.count)
        return tl_fail_os(err, ENOENT, "There is no manifest at %s",
                          tl_kv_show(job->records.file, "").text);
    tl_json *report = tl_json_object(s->arena);
    tl_json_set(s->arena, report, "ok", &tl_json_null);
    tl_json_set(s->arena, report, "url", tl_json_or_null(tl_url_to_json(s->arena, s->store)));
    TL_TRY(check(s, report, err));
    return tl_job_report(&job->base, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_verification *job = arg;
    finder s = {.job = job, .arena = &job->base.arena};
    job->records.arena = s.arena;
    job->damaged = tl_json_array(&job->findings);
    const tl_code rc = job->damaged
                           ? tl_job_source_explain(&job->input, verify(&s, future, err), err)
                           : tl_no_memory(err);
    free(s.subjects.data);
    free(s.folders.data);
    tl_table_clear(&s.files, NULL);
    tl_table_clear(&s.groups, NULL);
    tl_records_clear(&job->records);
    tl_arena_free(&job->findings);
    return tl_arena_check(s.arena, rc, err);
}

tl_future *tl_verify_from_async(const tl_operand *source, const char *options, tl_context *context)
{
    tl_verification *job = tl_job_create(sizeof *job, context);
    if (!job) return tl_future_no_memory();
    tl_job_source_init(&job->base, source, &job->input);
    job->options = tl_job_text(&job->base, options);
    return tl_job_start(&job->base, run);
}

tl_future *tl_verify_async(const char *source, const char *options, tl_context *context)
{
    return tl_verify_from_async(&(tl_operand){.spec = source ? source : ""}, options, context);
}
