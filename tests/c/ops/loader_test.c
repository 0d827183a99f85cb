/* The data loader: what its batches hold, how they are shared out, and how it fails. */
#include "model.h"

#include <inttypes.h>

#include "faults.h"
#include "spy.h"

enum { ROWS = 203, BATCH = 7 };
static const int64_t shape[] = {ROWS, 6, 4};

static model make_model(const char *layout)
{
    model m = model_create(IN_MEMORY, layout, shape);
    model_write(&m, whole_region(&m));
    return m;
}

static tl_loader *open_loader(const model *models, size_t count, const char *more)
{
    const tl_array *arrays[] = {models[0].array, models[count - 1].array};
    tl_loader *loader;
    OK(tl_loader_create(arrays, count, text("{'batch_size':%d,'indices':true,%s}", BATCH, more),
                        &loader, ERR));
    return loader;
}

/* Checks the rows of one batch, and appends their numbers. False at the end of the epoch. */
static bool take_rows(tl_loader *loader, const model *models, int64_t *rows, int64_t *count)
{
    tl_buffer *batch[3];
    const size_t last = tl_loader_width(loader) - 1;
    OK(tl_loader_next(loader, batch, ERR));
    if (!*batch) return false;
    for (int64_t i = 0; i < batch[last]->shape[0]; i++) {
        const int64_t row = rows[(*count)++] = ((int64_t *)batch[last]->data)[i];
        for (size_t a = 0; a < last; a++)
            assert_memory_equal((int32_t *)batch[a]->data + i * 24, models[a].values + row * 24,
                                96);
    }
    for (size_t a = 0; a <= last; a++) tl_loader_recycle(batch[a]);
    return true;
}

static void ranks_and_workers_share_an_epoch(void)
{
    const model models[] = {make_model(V3("8,6,4", BYTES "," ZSTD)), make_model(test_variant)};
    int64_t rows[2 * ROWS], count = 0, seen[ROWS] = {0};
    for (int rank = 0; rank < 4; rank++) {
        tl_loader *loader = open_loader(
            models, 2, text("'rank':%d,'world_size':4,'workers':3,'buffer_size':30000", rank));
        int64_t batches = 0;
        for (int worker = 0; worker < 3; worker++) {
            OK(tl_loader_seek(loader, 5, worker, ERR));
            while (take_rows(loader, models, rows, &count)) batches++;
        }
        assert_int_equal(batches, 8);
        assert_int_equal(tl_loader_length(loader), 8);
        tl_loader_release(loader);
    }
    assert_int_equal(count, ROWS + 1);
    for (int64_t i = 0; i < count; i++) seen[rows[i]]++;
    for (int row = 0; row < ROWS; row++) assert_in_range(seen[row], 1, 2);
}

static void every_position_resumes(void)
{
    const model m = make_model(V3("8,6,4", BYTES));
    tl_loader *loader = open_loader(&m, 1, "'buffer_size':12000,'seed':3");
    int64_t whole[ROWS], rest[ROWS], count = 0;
    while (take_rows(loader, &m, whole, &count)) continue;
    for (int64_t batch = 0; batch <= ROWS / BATCH; batch++) {
        OK(tl_loader_seek(loader, 1, 0, ERR));
        tl_future_release(tl_loader_pending(loader)); /* It is abandoned while it reads. */
        OK(tl_loader_seek(loader, 0, batch, ERR));
        for (count = 0; take_rows(loader, &m, rest, &count);) continue;
        assert_int_equal(count, ROWS - batch * BATCH);
        assert_memory_equal(rest, whole + batch * BATCH, (size_t)count * sizeof *rest);
    }
    tl_loader_release(loader);
}

static void chunks_are_read_once(void)
{
    const model models[] = {make_model(V3("8,6,2", BYTES "," ZSTD)), make_model(test_variant)};
    int64_t rows[ROWS], count = 0;
    spy_attach(tl_array_kvstore(models[0].array));
    spy_attach(tl_array_kvstore(models[1].array));
    spy_reset(SPY_NEVER);
    for (int a = 0; a < 2; a++) model_check(&models[a], whole_region(&models[a]));
    const int64_t stored = spy.bytes_read;
    assert_true(stored > (int64_t)ROWS * 96);
    tl_loader *loader = open_loader(models, 2, "'buffer_size':'1M'");
    spy_reset(SPY_NEVER);
    while (take_rows(loader, models, rows, &count)) continue;
    assert_int_equal(spy.bytes_read, stored);
    tl_loader_release(loader);
}

static void crops_hold_their_elements(void)
{
    const model m = make_model(V3("8,2,4", BYTES "," ZSTD));
    tl_loader *loader = open_loader(
        &m, 1, text("'crop':[5,null,3],'buffer_size':20000,'samples':%s", test_variant));
    int64_t count = 0;
    for (tl_buffer *batch[2]; OK(tl_loader_next(loader, batch, ERR)), *batch;) {
        for (int64_t i = 0; i < batch[0]->shape[0]; i++, count++) {
            const region r = box_region((int64_t *)batch[1]->data + 3 * i, SHAPE(5, 6, 3));
            for (int j = 0; j < 90; j++)
                assert_int_equal(((int32_t *)batch[0]->data)[i * 90 + j], *model_at(&m, r, j));
        }
        for (int a = 0; a < 2; a++) tl_loader_recycle(batch[a]);
    }
    assert_string_equal(text("%" PRId64, count), test_variant);
    tl_loader_release(loader);
}

static void a_batch_outlives_its_loader(void)
{
    const model m = make_model(V3("8,6,4", BYTES));
    tl_loader *loader = open_loader(&m, 1, "'shuffle':false,'buffer_size':9000");
    tl_buffer *batch[2];
    OK(tl_loader_next(loader, batch, ERR));
    tl_loader_release(loader);
    assert_memory_equal(batch[0]->data, m.values, (size_t)BATCH * 96);
    for (int a = 0; a < 2; a++) tl_loader_recycle(batch[a]);
}

static void a_failed_batch_is_read_again(void)
{
    const model models[] = {make_model(V3("8,6,4", BYTES)), make_model(V3("50,6,4", BYTES))};
    const tl_array *arrays[] = {models[0].array, models[1].array};
    const char *options = text("{'batch_size':150,'indices':true,'buffer_size':40000}");
    int64_t expected[ROWS], rows[ROWS], count = 0;
    tl_loader *loader;
    OK(tl_loader_create(arrays, 2, options, &loader, ERR));
    take_rows(loader, models, expected, &count);
    tl_loader_release(loader);
    bool fired = true;
    for (int64_t after = 0; fired; after += 1 + after / 30) {
        tl_buffer *batch[3] = {0};
        fault_arm((fault){.sites = AT_ALLOCATION, .after = after});
        tl_code rc = tl_loader_create(arrays, 2, options, &loader, ERR);
        if (!rc) rc = tl_loader_next(loader, batch, ERR);
        fired = fault_disarm();
        if (rc) EXPECT(TL_RESOURCE_EXHAUSTED, rc);
        count = 0;
        if (rc && loader) take_rows(loader, models, rows, &count);
        if (loader) assert_memory_equal(rc ? rows : batch[2]->data, expected, 150 * sizeof *rows);
        for (int a = 0; a < 3; a++) tl_loader_recycle(batch[a]);
        tl_loader_release(loader);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(ranks_and_workers_share_an_epoch, V3("4,3,4", BYTES)),
        TEST_WITH(ranks_and_workers_share_an_epoch, V3("30,6,4", BYTES "," ZSTD)),
        TEST(every_position_resumes),
        TEST_WITH(chunks_are_read_once, V3("4,6,4", BYTES "," ZSTD)),
        TEST_WITH(chunks_are_read_once, V3("75,6,4", BYTES "," ZSTD)),
        TEST_WITH(crops_hold_their_elements, "9"),
        TEST_WITH(crops_hold_their_elements, "900"),
        TEST(a_batch_outlives_its_loader),
        TEST(a_failed_batch_is_read_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
