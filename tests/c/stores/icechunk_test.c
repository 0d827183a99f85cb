/* Icechunk over a store that fails, with files that are bent, and its history. */
#include "model.h"

#include "runtime/future.h"
#include "spy.h"
#include "stores/icechunk/parts.h"

static const int64_t shape[] = {8, 14, 12};
#define LAYOUT V3("4,7,12", BYTES)

static const char *repository(void)
{
    return text("{'driver':'icechunk','base':%s}", on_disk("repo"));
}

static tl_kv *kv_of(const model *m)
{
    return tl_array_kvstore(m->array)->kv;
}

static tl_icechunk_id latest(const model *m)
{
    tl_icechunk_id id;
    OK(tl_icechunk_resolve(kv_of(m), &id, ERR));
    return id;
}

static void a_failed_commit_leaves_the_branch_as_it_was(void)
{
    model m = model_create(repository(), LAYOUT, shape);
    const region part = box_region(SHAPE(1, 1, 0), SHAPE(6, 9, 4));
    const tl_array *view = region_view(m.array, part);
    spy_attach(tl_kvstore_base(tl_array_kvstore(m.array)));
    int failures = 0;
    for (bool fired = true; fired; failures += fired) {
        model_write(&m, whole_region(&m));
        const int32_t *before = model_snapshot(&m);
        const tl_buffer source = model_change(&m, part);
        const tl_icechunk_id old = latest(&m);
        spy_reset(failures);
        const tl_code rc = tl_array_write(view, &source, ERR);
        fired = spy.operations > failures;
        spy_reset(SPY_NEVER);
        if (rc) EXPECT(fired ? TL_UNAVAILABLE : TL_OK, rc);
        const tl_icechunk_id now = latest(&m);
        if (!tl_icechunk_id_compare(&old, &now)) {
            assert_int_not_equal(rc, TL_OK);
            memcpy(m.values, before, sizeof *before * (size_t)tl_product(3, shape, 1));
        }
        model_check(&m, whole_region(&m));
        assert_int_equal(count_files(".__lock"), 0);
    }
    assert_true(failures > 10);
}

/* Each byte of the file in turn has all its bits flipped. The variant is its folder. */
static void a_bent_file_is_refused_or_read(void)
{
    model m = model_create(text("{'driver':'icechunk','base':'memory://'}"), LAYOUT, shape);
    model_write(&m, whole_region(&m));
    tl_icechunk *db = (tl_icechunk *)kv_of(&m);
    const tl_icechunk_id id = latest(&m);
    const tl_icechunk_snapshot *snapshot;
    OK(tl_icechunk_snapshot_hold(db, &test_arena, &id, &snapshot, ERR));
    const tl_icechunk_file_kind kind = *test_variant == 'r'   ? TL_ICECHUNK_REPO_FILE
                                       : *test_variant == 's' ? TL_ICECHUNK_SNAPSHOT_FILE
                                                              : TL_ICECHUNK_MANIFEST_FILE;
    const tl_icechunk_id *file_id = *test_variant == 's' ? &id : &snapshot->nodes->splits->manifest;
    const char *path =
        *test_variant == 'r' ? "repo" : text("%s", tl_icechunk_path_of(kind, file_id).text);
    tl_fb fb;
    OK(tl_icechunk_read_file(db, &test_arena, kind, path, &fb, ERR));
    char *file = zeroed(39 + fb.size);
    memcpy(file,
           (char[39]){"ICE\xF0\x9F\xA7\x8A"
                      "CHUNK"},
           39);
    memcpy(file + 36, (char[]){2, (char)kind, 0}, 3);
    int refusals = 0;
    for (int64_t at = -1; at < fb.size; at++) {
        tl_kvstore *store;
        memcpy(file + 39, fb.data, (size_t)fb.size);
        if (at >= 0) file[39 + at] ^= -1;
        OK(tl_kv_put(db->base, path, file, 39 + (size_t)fb.size, NULL, &(tl_generation){0}, ERR));
        OK(tl_kvstore_create_over(db->kv.ops, db->kv.spec, db->kv.context, &db->base, 1, &store,
                                  ERR));
        tl_code rc = tl_future_consume(tl_kvstore_list_async(store, "", ""), ERR);
        if (!rc) rc = tl_future_consume(tl_kvstore_read_async(store, "c/1/1/0", 0, -1, NULL), ERR);
        if (!rc && *test_variant == 'r')
            rc = tl_icechunk_create_label(store->kv, TL_ICECHUNK_TAG, "t", &id, ERR);
        tl_kvstore_release(store);
        if (at < 0) OK(rc);
        if (rc != TL_OK && rc != TL_NOT_FOUND && rc != TL_UNIMPLEMENTED &&
            rc != TL_PERMISSION_DENIED)
            EXPECT(TL_DATA_LOSS, rc);
        refusals += rc != TL_OK;
    }
    assert_true(refusals > 50);
}

static tl_code add_message(void *messages, const tl_icechunk_version *version, bool *stop,
                           tl_error *err)
{
    *(const char **)messages = text("%s%s;", *(const char **)messages, version->message);
    return TL_OK;
}

static void an_old_state_comes_back_without_a_copy(void)
{
    model m = model_create(repository(), LAYOUT, shape);
    model_write(&m, whole_region(&m));
    const int32_t *good = model_snapshot(&m);
    const tl_icechunk_id old = latest(&m);
    tl_transaction *transaction;
    tl_kvstore *bound;
    OK(tl_transaction_create(0, &transaction, ERR));
    OK(tl_transaction_set_message(transaction, "Mistake", ERR));
    OK(tl_kvstore_with_transaction(tl_array_kvstore(m.array), transaction, &bound, ERR));
    OK(tl_future_consume(tl_kvstore_delete_range_async(bound, "c/1", "c/2"), ERR));
    OK(tl_transaction_commit(transaction, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_transaction_set_message(transaction, "Late", ERR));
    tl_kvstore_release(bound);
    tl_transaction_release(transaction);

    const int files = count_files("");
    tl_icechunk_id restored, again, stale = old;
    OK(tl_icechunk_resolve(kv_of(&m), &restored, ERR));
    const char *messages = "";
    const tl_kvstore *store = tl_array_kvstore(m.array);
    EXPECT(TL_ABORTED, tl_icechunk_restore(store, &old, "Late", &stale, ERR));
    OK(tl_icechunk_restore(store, &old, "Back", &restored, ERR));
    again = restored;
    OK(tl_icechunk_restore(store, &old, "Again", &again, ERR));
    assert_memory_equal(&restored, &again, sizeof again);
    assert_int_equal(count_files(""), files + 3); /* The snapshot, its log and a backup. */
    model_check_old_or_new(&m, good, shape);
    OK(tl_icechunk_walk_ancestry(kv_of(&m), add_message, &messages, ERR));
    assert_string_equal(messages, "Back;Mistake;Write to /;Create /;Repository initialized;");
}

static void branches_are_sorted_and_tags_do_not_return(void)
{
    const model m = model_create(repository(), LAYOUT, shape);
    const tl_icechunk_id id = latest(&m), unknown = {{1}};
    const tl_icechunk_label *labels;
    tl_kv *kv = kv_of(&m);
    size_t count;
    for (const char *const *name = TL_NAMES("a", "n"); *name; name++)
        OK(tl_icechunk_create_label(kv, TL_ICECHUNK_BRANCH, *name, &id, ERR));
    EXPECT(TL_ALREADY_EXISTS, tl_icechunk_create_label(kv, TL_ICECHUNK_BRANCH, "a", &id, ERR));
    EXPECT(TL_NOT_FOUND, tl_icechunk_create_label(kv, TL_ICECHUNK_BRANCH, "z", &unknown, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_icechunk_delete_label(kv, TL_ICECHUNK_BRANCH, "main", ERR));
    OK(tl_icechunk_create_label(kv, TL_ICECHUNK_BRANCH, "z", &tl_icechunk_first_snapshot, ERR));
    OK(tl_icechunk_delete_label(kv, TL_ICECHUNK_BRANCH, "n", ERR));
    OK(tl_icechunk_list_labels(kv, TL_ICECHUNK_BRANCH, &test_arena, &labels, &count, ERR));
    assert_int_equal(count, 3);
    assert_string_equal(labels[0].name, "a");
    assert_string_equal(tl_icechunk_id_show(&labels[2].snapshot).text, "1CECHNKREP0F1RSTCMT0");

    OK(tl_icechunk_create_label(kv, TL_ICECHUNK_TAG, "a", &id, ERR));
    OK(tl_icechunk_delete_label(kv, TL_ICECHUNK_TAG, "a", ERR));
    EXPECT(TL_ALREADY_EXISTS, tl_icechunk_create_label(kv, TL_ICECHUNK_TAG, "a", &id, ERR));
}

/* The variant is the value's size: inline, in a shared file, or in one of its own. */
static void a_saved_value_outlasts_its_commit(void)
{
    const model m = model_create(repository(), LAYOUT, shape);
    const tl_kvstore *store = tl_array_kvstore(m.array);
    const int64_t size = strtol(test_variant, NULL, 10);
    char *bytes = random_bytes(size), *got = zeroed(size);
    tl_change change = {.store = store, .key = "c/0/1/0"};
    tl_builder saved = {0};
    tl_commit *commit;
    tl_writer *writer;
    tl_object *value;
    bool done;
    OK(tl_icechunk_begin_commit(&store, 1, &commit, ERR));
    OK(commit->ops->begin_write(commit, &change, &writer, ERR));
    OK(writer->ops->append(writer, bytes, size, ERR));
    OK(writer->ops->commit(writer, false, NULL, &(tl_generation){0}, ERR));
    writer->ops->destroy(writer);
    OK(commit->ops->open(commit, &change, &value, ERR));
    OK(tl_object_read(value, 0, size, got, ERR));
    assert_memory_equal(got, bytes, (size_t)size);
    tl_object_release(value);
    OK(commit->ops->save(commit, &change, &saved, ERR));
    commit->ops->destroy(commit);

    OK(tl_icechunk_begin_commit(&store, 1, &commit, ERR));
    EXPECT(TL_DATA_LOSS, commit->ops->load(commit, &change, (tl_bytes){"junk", 4}, ERR));
    OK(commit->ops->load(commit, &change, (tl_bytes){saved.data, (int64_t)saved.length}, ERR));
    OK(commit->ops->publish(commit, &done, ERR));
    commit->ops->destroy(commit);
    free(saved.data);
    OK(tl_kv_open(store, change.key, TL_ACCESS_WHOLE, &value, ERR));
    OK(tl_object_read(value, 0, size, memset(got, 0, (size_t)size), ERR));
    assert_memory_equal(got, bytes, (size_t)size);
    tl_object_release(value);
}

static void each_folder_of_virtual_chunks_is_declared_once(void)
{
    const model m = model_create(repository(), LAYOUT, shape);
    const tl_icechunk_repo *repo;
    for (const char *const *name = TL_NAMES("b/1.nc", "a b/1.nc", "b/2.nc", "b/c/1.nc"); *name;
         name++) {
        tl_kvstore *file;
        OK(tl_kvstore_open(text("%s/%s", test_folder, *name), NULL, &file, ERR));
        OK(tl_icechunk_declare_container(kv_of(&m), file, ERR));
        tl_kvstore_release(file);
    }
    OK(tl_icechunk_repo_load((tl_icechunk *)kv_of(&m), &test_arena, &repo, ERR));
    const tl_flex containers = tl_flex_get(tl_icechunk_repo_config(repo), TL_ICECHUNK_CONTAINERS);
    assert_int_equal(tl_flex_count(containers), 2);
    const tl_flex store =
        tl_flex_get(tl_flex_get(containers, text("file://%s/a b/", test_folder)), "store");
    assert_string_equal(tl_flex_text(tl_flex_get(store, "local_file_system")),
                        text("%s/a b/", test_folder));
}

/* The root and its three items have a number, and then a text that the layouts lack. The first
 * item's number starts as 0, and so is absent. */
static void unknown_fields_outlast_copies_of_copies(void)
{
    tl_fb_copier c = {0};
    tl_builder list = {0};
    tl_bytes built;
    for (unsigned i = 0; i < 3; i++)
        tl_fb_list_add(&list, TL_FB_TABLE(&c.b, tl_fb_number(i, 4),
                                          {.ref = tl_fb_put_text(&c.b, text("item %u", i))}));
    const tl_fb_ref items = tl_fb_put_list(&c.b, &list);
    tl_fb_ref root = TL_FB_TABLE(&c.b, {.ref = items}, {.ref = tl_fb_put_text(&c.b, "root")},
                                 tl_fb_number(8, 8));
    int64_t sizes[6];
    for (unsigned round = 0; round < TL_COUNT(sizes); round++) {
        OK(tl_fb_finish(&c.b, root, "Test", &built, ERR));
        const tl_fb fb = {.data = memcpy(zeroed(built.size), built.data, (size_t)built.size),
                          .size = sizes[round] = built.size};
        free(c.b.data);
        tl_fb_copier_begin(&c, fb);
        const tl_fb_table old = tl_fb_root(&c.from);
        const tl_fb_vector tables = tl_fb_get_vector(&c.from, old, 0, 4);
        assert_string_equal(tl_fb_get_text(&c.from, old, 1), "root");
        assert_int_equal(tl_fb_get_number(&c.from, old, 2, 8), 8);
        assert_int_equal(tables.count, 3);
        for (unsigned i = 0; i < 3; i++) {
            const tl_fb_table item = tl_fb_table_at(&c.from, tables, i);
            assert_int_equal(tl_fb_get_number(&c.from, item, 0, 4), i + round);
            assert_string_equal(tl_fb_get_text(&c.from, item, 1), text("item %u", i));
            tl_fb_list_add(&list, tl_fb_copy_table(&c, item, "n",
                                                   TL_FB_CHANGES(tl_fb_number(i + round + 1, 4))));
        }
        root = tl_fb_copy_table(&c, old, "-", TL_FB_CHANGES({.ref = tl_fb_put_list(&c.b, &list)}));
        tl_fb_copier_end(&c);
        assert_false(c.cannot_keep || c.from.is_damaged);
    }
    free(c.b.data);
    assert_int_equal(sizes[5], sizes[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_failed_commit_leaves_the_branch_as_it_was),
        TEST_WITH(a_bent_file_is_refused_or_read, "repo"),
        TEST_WITH(a_bent_file_is_refused_or_read, "snapshots"),
        TEST_WITH(a_bent_file_is_refused_or_read, "manifests"),
        TEST(unknown_fields_outlast_copies_of_copies),
        TEST(an_old_state_comes_back_without_a_copy),
        TEST_WITH(a_saved_value_outlasts_its_commit, "7"),
        TEST_WITH(a_saved_value_outlasts_its_commit, "1000"),
        TEST_WITH(a_saved_value_outlasts_its_commit, "300000"),
        TEST(each_folder_of_virtual_chunks_is_declared_once),
        TEST(branches_are_sorted_and_tags_do_not_return),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
