/* Fails each allocation in turn. */
#include "model.h"

#include "faults.h"
#include "runtime/future.h"
#include "weights.h"

#define SHARDED V3("4,4,4", SHARD("2,2,2", "start", TRANSPOSE("2,0,1") "," BYTES "," ZSTD))
#define VERSION_2 V2("4,4,4", "'dtype':'>i4','compressor':{'id':'zlib','level':1}")

static const int64_t shape[] = {8, 7, 4}, chunk[] = {4, 4, 4};

static bool is_first_round;

/* Each allocation fails alone once. Every eighth round fails all that follow it too. */
static void arm(int round)
{
    is_first_round = round == 0;
    fault_arm((fault){AT_ALLOCATION, round - (round + 1) / 8, round % 8 == 7});
}

/* Checks the outcome, and returns whether an allocation failed. Some failures are harmless. */
static bool disarm(tl_code rc)
{
    const bool fired = fault_disarm();
    if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
    assert_true(fired || !is_first_round);
    assert_int_equal(count_files(".__lock"), 0);
    return fired;
}

static void creating(void)
{
    const char *spec = array_spec(on_disk("a"), test_variant, shape);
    for (int round = 0, fired = true; fired; round++) {
        remove_files("a");
        tl_array *array;
        arm(round);
        const tl_code rc = tl_array_open(spec, &(tl_open_options){.flags = TL_CREATE}, &array, ERR);
        fired = disarm(rc);
        assert_true(!array == !!rc);
        tl_array_release(array);
        /* Whatever was stored agrees with the spec. */
        const model m = model_from_spec(spec, shape);
        model_check(&m, whole_region(&m));
    }
}

static void opening(void)
{
    model m = model_create(on_disk("a"), test_variant, shape);
    model_write(&m, whole_region(&m));
    const char *path = text("%s/a", test_folder);
    for (int round = 0, fired = true; fired; round++) {
        arm(round);
        const tl_code rc = tl_array_open(path, NULL, &m.array, ERR);
        fired = disarm(rc);
        if (!rc) model_check(&m, whole_region(&m));
        tl_array_release(m.array);
    }
}

static void writing_and_copying(void)
{
    const region part = box_region(SHAPE(0, 0, 0), SHAPE(5, 5, 4));
    for (int variant = 0; variant < 4; variant++) {
        const bool disk = variant & 1, copy = variant & 2;
        model m = model_create(disk ? on_disk("a") : IN_MEMORY, test_variant, shape);
        const model other = model_create(IN_MEMORY, test_variant, part.count);
        const tl_array *view = region_view(m.array, part);
        for (int round = 0, fired = true; fired; round++) {
            model_write(&m, whole_region(&m));
            const int32_t *before = model_snapshot(&m);
            const tl_buffer source = model_change(&m, part);
            if (copy) OK(tl_array_write(other.array, &source, ERR));
            arm(round);
            const tl_code rc =
                copy ? tl_array_copy(view, other.array, ERR) : tl_array_write(view, &source, ERR);
            fired = disarm(rc);
            model_check_old_or_new(&m, rc ? before : m.values, chunk);
        }
    }
}

static void reading(void)
{
    model m = model_create(on_disk("a"), test_variant, shape);
    model_write(&m, whole_region(&m));
    for (int round = 0, fired = true; fired; round++) {
        arm(round);
        tl_future *future = tl_array_read_new_async(m.array, TL_ORDER_C);
        fired = disarm(tl_future_result(future, ERR));
        const tl_buffer *result = tl_future_value(future);
        if (result)
            assert_memory_equal(result->data, m.values, 4 * (size_t)region_size(whole_region(&m)));
        tl_future_release(future);
    }
}

static void gathering(void)
{
    model m = model_create(on_disk("a"), test_variant, shape);
    model_write(&m, whole_region(&m));
    const tl_array *views[] = {m.array, m.array};
    const size_t size = 4 * (size_t)region_size(whole_region(&m));
    for (int round = 0, fired = true; fired; round++) {
        arm(round);
        tl_future *future = tl_array_read_many_async(views, 2, NULL);
        fired = disarm(tl_future_result(future, ERR));
        const tl_buffer *both = tl_future_value(future);
        if (both) assert_memory_equal((char *)both->data + size, m.values, size);
        tl_future_release(future);
    }
}

static void resizing(void)
{
    const int64_t smaller[] = {3, 6, 4};
    for (int round = 0, fired = true; fired; round++) {
        remove_files("a");
        model m = model_create(on_disk("a"), test_variant, shape);
        model_write(&m, whole_region(&m));
        tl_array *resized;
        arm(round);
        const tl_code rc =
            tl_array_await(tl_array_resize_async(m.array, NULL, smaller, 0), &resized, ERR);
        fired = disarm(rc);
        tl_array_release(resized);
        OK(tl_array_open(text("%s/a", test_folder), NULL, &m.array, ERR));
        const int64_t *stored = tl_array_shape(keep_array(m.array));
        assert_memory_equal(stored, rc && stored[0] == shape[0] ? shape : smaller, sizeof shape);
        model_check(&m, box_region(SHAPE(0, 0, 0), smaller));
    }
}

static tl_code describe(const tl_array *array, int how, char **out)
{
    if (how == 0) return tl_array_schema(array, out, ERR);
    if (how == 1) return tl_array_spec(array, TL_SPEC_WITH_CONTEXT, out, NULL, ERR);
    return tl_array_summary(array, out, ERR);
}

static void describing(void)
{
    const model m = model_create(IN_MEMORY, test_variant, shape);
    const tl_array *view = region_view(m.array, (region){{6, 1, 0}, {3, 5, 4}, {-2, 1, 1}});
    for (int how = 0; how < 3; how++) {
        char *expected, *got;
        OK(describe(view, how, &expected));
        for (int round = 0, fired = true; fired; round++) {
            arm(round);
            const tl_code rc = describe(view, how, &got);
            fired = disarm(rc);
            if (rc) continue;
            assert_string_equal(got, expected);
            tl_free(got);
        }
        tl_free(expected);
    }
}

/* Builds a consolidated group, and gives the extent that its array has there. */
static tl_code build_group(const char *url, int64_t *extent)
{
    int8_t value = 1;
    const tl_open_options options = {.dtype = tl_dtype_find("int8"), .shape = shape, .rank = 1};
    tl_group *group;
    TL_TRY(tl_group_open(url, &(tl_open_options){.flags = TL_CREATE}, &group, ERR));
    tl_future *made = tl_group_create_array_async(group, "b/c", NULL, &options);
    tl_code rc = tl_future_result(made, ERR);
    const tl_member *member = tl_future_value(made);
    if (!rc) rc = tl_future_consume(tl_group_consolidate_async(group), ERR);
    if (!rc)
        rc = tl_future_consume(
            tl_array_append_async(member->array, &(tl_buffer){&value, options.dtype}, 0), ERR);
    if (!rc)
        rc = tl_future_consume(tl_group_update_attributes_async(group, "{\"k\":1}", NULL), ERR);
    tl_future_release(made);
    made = rc ? NULL : tl_group_find_async(group, "b/c");
    if (made) rc = tl_future_result(made, ERR);
    if (!rc) *extent = *tl_array_shape(((tl_member *)tl_future_value(made))->array);
    tl_future_release(made);
    tl_group_release(group);
    return rc;
}

/* There are thousands of allocations, so this takes a seeded share of them. */
static void grouping(void)
{
    const char *url = text("memory://|%s", test_variant);
    for (int round = 0, fired = true; fired; round += (int)random_in(1, 5)) {
        int64_t extent = 0;
        arm(round);
        const tl_code rc = build_group(url, &extent);
        fired = disarm(rc);
        assert_int_equal(extent, rc ? 0 : shape[0] + 1);
    }
}

static tl_code change_in(tl_transaction *transaction, const model *m, region part,
                         const tl_buffer *values)
{
    tl_array *bound, *view = NULL;
    const tl_term terms[] = {tl_slice(0, part.count[0], 1), tl_slice(0, part.count[1], 1)};
    TL_TRY(tl_array_with_transaction(m->array, transaction, &bound, ERR));
    tl_code rc = tl_array_index(bound, terms, 2, TL_INDEX_DEFAULT, &view, ERR);
    for (int i = 0; i < 2 && !rc; i++) rc = tl_array_write(view, values, ERR);
    if (!rc) rc = tl_future_consume(tl_array_read_new_async(view, TL_ORDER_C), ERR);
    if (!rc)
        rc = tl_future_consume(tl_array_update_attributes_async(bound, "{\"k\":1}", NULL), ERR);
    tl_array_release(view);
    tl_array_release(bound);
    return rc ? rc : tl_transaction_commit(transaction, ERR);
}

/* The cache is on, so the reads that follow are swept too. */
static void committing(void)
{
    const region part = box_region(SHAPE(0, 0, 0), SHAPE(5, 5, 4));
    const char *pool = "'cache_pool':{'total_bytes_limit':100000}";
    model m = model_from_spec(text("{%s,%s", pool, array_spec(IN_MEMORY, test_variant, shape) + 1),
                              shape);
    for (int round = 0, fired = true; fired; round++) {
        int32_t *before = model_snapshot(&m);
        const tl_buffer values = model_change(&m, part);
        tl_transaction *transaction;
        arm(round);
        const tl_code rc = tl_transaction_create(TL_ATOMIC | (round % 2 ? TL_REPEATABLE_READ : 0u),
                                                 &transaction, ERR);
        const tl_code committed = rc ? rc : change_in(transaction, &m, part, &values);
        tl_transaction_release(transaction);
        fired = disarm(committed
                           ? committed
                           : tl_future_consume(tl_array_read_new_async(m.array, TL_ORDER_C), ERR));
        if (committed) m.values = before;
        model_check(&m, whole_region(&m));
    }
}

static tl_code use_model(const char *url, const char *virtual_url)
{
    tl_group *group;
    TL_TRY(tl_group_open(url, &(tl_open_options){.flags = TL_SAFE}, &group, ERR));
    tl_future *found = tl_group_find_async(group, "a/b");
    tl_code rc = tl_future_result(found, ERR);
    const tl_member *member = tl_future_value(found);
    if (!rc) rc = tl_future_consume(tl_array_read_new_async(member->array, TL_ORDER_C), ERR);
    if (!rc) rc = tl_future_consume(tl_array_map_async(member->array), ERR);
    if (!rc) rc = tl_future_consume(tl_group_list_async(group), ERR);
    if (!rc) rc = tl_future_consume(tl_refs_async(url, NULL, NULL), ERR);
    if (!rc) rc = tl_future_consume(tl_array_open_async(virtual_url, NULL), ERR);
    tl_future_release(found);
    tl_group_release(group);
    return rc;
}

static void weighing(void)
{
    write_sharded_model();
    const char *url = text("%s/x.safetensors.index.json", test_folder),
               *virtual_url = text("%s|virtual_zarr:z%%2500|zarr3", test_folder);
    for (int round = 0, fired = true; fired; round++) {
        arm(round);
        fired = disarm(use_model(url, virtual_url));
    }
}

/* A copy fails or is right, and the same call again finishes what a failed one has left. */
static void converting(void)
{
    model m = model_create(on_disk("a/x"), VERSION_2, shape);
    model_write(&m, box_region(SHAPE(0, 0, 0), SHAPE(4, 7, 4)));
    tl_group *group;
    tl_context *context;
    const char *source = text("%s/a", test_folder),
               *target = text("%s/%s", test_folder, test_variant),
               *options = text("{'overwrite':true,'dtype':'int64'}");
    OK(tl_context_create(text("{'file_io_sync':false}"), NULL, &context, ERR));
    OK(tl_group_open(text("%s|zarr2", source), &(tl_open_options){.flags = TL_CREATE}, &group,
                     ERR));
    tl_group_release(group);
    for (int round = 0, fired = true; fired; round += (int)random_in(1, 40)) {
        arm(round);
        const tl_code rc = tl_future_consume(tl_copy_async(source, target, options, context), ERR);
        fired = disarm(rc);
        if (rc) OK(tl_future_consume(tl_copy_async(source, target, options, context), ERR));
        tl_future *diff = tl_diff_async(source, target, NULL, context);
        OK(tl_future_result(diff, ERR));
        assert_non_null(strstr(tl_future_value(diff), "\"different\":0"));
        tl_future_release(diff);
        assert_int_equal(count_files("claim.json"), 0);
    }
    tl_context_release(context);
}

#define BOTH_FORMATS(f) TEST_WITH(f, SHARDED), TEST_WITH(f, VERSION_2)

static tl_code discard(void *user, const char *piece, tl_error *err)
{
    return TL_OK;
}

static tl_future *inspect(int how, const char *path, const char *array, const char *picture)
{
    if (how == 0) return tl_info_async(path, NULL, NULL);
    if (how == 1) return tl_ls_async(path, "{\"stored\": true}", NULL);
    if (how == 2) return tl_info_async(array, NULL, NULL);
    if (how == 3) return tl_cat_async(array, "{\"select\": \"1:,0\"}", discard, NULL, NULL);
    if (how == 4) return tl_stats_async(path, NULL, NULL);
    if (how == 5) return tl_stats_async(array, "{\"along\": 1}", NULL);
    return tl_show_async(array, picture, NULL, NULL);
}

static void inspecting(void)
{
    const char *array = text("%s/a", test_folder), *picture = text("%s/a.png", test_folder);
    tl_group *group;
    OK(tl_group_open(test_folder, &(tl_open_options){TL_CREATE}, &group, ERR));
    tl_group_release(group);
    model m = model_create(on_disk("a"), SHARDED, shape);
    model_write(&m, (region){{0, 0, 0}, {2, 2, 2}, {1, 1, 1}});
    for (int how = 0; how < 7; how++) {
        tl_future *expected = inspect(how, test_folder, array, picture);
        const tl_code usual = tl_future_result(expected, ERR);
        if (usual != TL_UNIMPLEMENTED) OK(usual);
        for (int round = 0, fired = !usual; fired; round++) {
            arm(round);
            tl_future *job = inspect(how, test_folder, array, picture);
            const tl_code rc = tl_future_result(job, ERR);
            fired = disarm(rc);
            if (!rc) assert_string_equal(tl_future_value(job), tl_future_value(expected));
            tl_future_release(job);
        }
        tl_future_release(expected);
    }
}

/* In OCDBT a write is one commit, and gc must never take a failure for a file being unused. */
static void versioning(void)
{
    const char *database = text("{'driver':'ocdbt','base':%s,'config':{'version_tree_arity_log2':1,"
                                "'max_decoded_node_bytes':500,'max_inline_value_bytes':0}}",
                                on_disk("db")),
               *options = text("{'keep':1,'grace':0,'check_parents':false}");
    const region part = box_region(SHAPE(0, 0, 0), SHAPE(5, 3, 4));
    for (int collects = 0; collects < 2; collects++) {
        for (int round = 0, fired = true; fired; round++) {
            remove_files("db");
            model m = model_create(database, VERSION_2, shape);
            model_write(&m, whole_region(&m));
            const tl_array *view = region_view(m.array, part);
            const int32_t *before = model_snapshot(&m);
            const tl_buffer source = model_change(&m, part);
            if (collects) OK(tl_array_write(view, &source, ERR));
            arm(round);
            const tl_code rc =
                collects ? tl_future_consume(tl_ocdbt_gc_async(database, options, NULL), ERR)
                         : tl_array_write(view, &source, ERR);
            fired = disarm(rc);
            model_check_old_or_new(&m, rc && !collects ? before : m.values, shape);
        }
    }
}

static void spelling_fill_values(void)
{
    static const char *const cases[][2] = {
        {"string", "[{\"base64\":\"/w==\"},\"a\"]"}, {"complex64", "[1.0,NaN]"}, {"U2", "\"ab\""}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const tl_dtype *dtype = tl_dtype_find(cases[i][0]);
        for (int round = 0, fired = true; fired; round++) {
            tl_buffer *values;
            char *spelled = NULL;
            arm(round);
            tl_code rc = tl_fill_value_parse(cases[i][1], dtype, &values, ERR);
            if (!rc) rc = tl_fill_value_json(values, &spelled, ERR);
            fired = disarm(rc);
            if (!rc) assert_string_equal(spelled, cases[i][1]);
            tl_free(spelled);
            tl_buffer_destroy(values);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_FORMATS(creating),
        BOTH_FORMATS(opening),
        BOTH_FORMATS(writing_and_copying),
        BOTH_FORMATS(reading),
        BOTH_FORMATS(gathering),
        BOTH_FORMATS(resizing),
        BOTH_FORMATS(committing),
        BOTH_FORMATS(describing),
        TEST_WITH(grouping, "zarr2"),
        TEST_WITH(grouping, "zarr3"),
        TEST(spelling_fill_values),
        TEST(weighing),
        TEST(versioning),
        TEST(inspecting),
        TEST_WITH(converting, "b.n5"),
        TEST_WITH(converting, "b.zip"),
        TEST_WITH(converting, "b|zarr3"),
        TEST_WITH(converting, "b.safetensors"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
