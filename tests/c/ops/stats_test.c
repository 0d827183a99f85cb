/* Statistics against plain loops, for every layout of a block. */
#include "ops/reports.h"

#include <math.h>

#include "index/split.h"
#include "kernel/convert.h"

enum { RANK = 3, BINS = 5 };

static tl_code keep_result(void *user, const char *array, const char *measure, tl_buffer *values,
                           tl_error *err)
{
    tl_buffer **slot = user;
    while (*slot) slot++;
    *slot = values;
    return TL_OK;
}

static double value_at(const tl_buffer *b, int64_t index)
{
    double value;
    OK(tl_buffer_convert(
        &(tl_buffer){.data = &value, .dtype = tl_dtype_find("float64")},
        &(tl_buffer){.data = (char *)b->data + index * b->dtype->size, .dtype = b->dtype}, ERR));
    return value;
}

typedef struct cell {
    double count, min, max, sum, squares, bins[BINS];
} cell;

/* Every value is a whole number below 100, and 13 is missing if `is_marked`. */
static cell *expected_cells(const int64_t *shape, const double *values, unsigned reduced,
                            bool is_marked, int64_t *count)
{
    int64_t strides[RANK], at[RANK] = {0};
    *count = 1;
    for (int d = RANK; d-- > 0;) {
        strides[d] = reduced >> d & 1 ? 0 : *count;
        if (strides[d]) *count *= shape[d];
    }
    cell *cells = zeroed(*count * (int64_t)sizeof *cells);
    do {
        cell *c = cells + at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
        const double x = *values++;
        if (is_marked && x == 13) continue;
        c->min = c->count > 0 ? fmin(c->min, x) : x;
        c->max = fmax(c->max, x);
        c->count++;
        c->sum += x;
        c->squares += x * x;
        c->bins[(int)x / 20]++;
    } while (tl_next_position(RANK, SHAPE(0, 0, 0), shape, at));
    return cells;
}

static void expect_cell(tl_buffer *const *got, int64_t i, const cell *c)
{
    assert_true(value_at(got[0], i) == c->count);
    for (int b = 0; b < BINS; b++) assert_true(value_at(got[5], i * BINS + b) == c->bins[b]);
    if (c->count == 0) return;
    const double mean = c->sum / c->count, variance = c->squares / c->count - mean * mean;
    assert_true(value_at(got[1], i) == c->min && value_at(got[2], i) == c->max);
    assert_true(fabs(value_at(got[3], i) - mean) < 1e-10);
    assert_true(fabs(pow(value_at(got[4], i), 2) - variance) < 1e-8);
}

static void reductions_agree_with_plain_loops(void)
{
    static const char *const along[] = {NULL, "0", "1", "0,1", "2", "0,2", "1,2", "0,1,2"};
    const int64_t shape[RANK] = {5, 3, 1501}, total = tl_product(RANK, shape, 1);
    double *values = zeroed(8 * total);
    for (int64_t i = 0; i < total; i++) values[i] = (double)random_in(0, 99);
    const tl_buffer given = tl_buffer_dense(values, tl_dtype_find("float64"), RANK, shape, 0);
    for (unsigned reduced = 1; reduced < 8; reduced++) {
        const bool is_marked = random_in(0, 1);
        tl_buffer *typed, *got[7] = {0};
        tl_array *array;
        int64_t count;
        OK(tl_buffer_create(tl_dtype_find(test_variant), RANK, shape, (tl_order)random_in(0, 1),
                            &typed, ERR));
        OK(tl_buffer_convert(typed, &given, ERR));
        OK(tl_array_from_buffer(typed, TL_READ, tl_buffer_destroy, typed, NULL, &array, ERR));
        const tl_operand source = {.array = keep_array(array),
                                   .attributes = is_marked ? "{\"_FillValue\":13}" : NULL};
        report_of(tl_stats_from_async(
            &source, text("{'along':'%s','range':[0,100],'bins':5,'memory':'1M'}", along[reduced]),
            keep_result, got, NULL));
        const cell *cells = expected_cells(shape, values, reduced, is_marked, &count);
        for (int64_t i = 0; i < count; i++) expect_cell(got, i, &cells[i]);
        for (int m = 0; got[m]; m++) tl_buffer_destroy(got[m]);
    }
}

static tl_array *create_sparse(void)
{
    tl_array *array = create_array("a", "zarr3",
                                   "'metadata':{'data_type':'uint8','shape':[2,3000,3000],"
                                   "'fill_value':4,'chunk_grid':{'name':'regular',"
                                   "'configuration':{'chunk_shape':[1,200,200]}}}");
    write_box(array, SHAPE(1, 2999, 0), SHAPE(1, 1, 2), (uint8_t[]){0, 200});
    return array;
}

static void chunks_that_are_not_stored_count(void)
{
    create_sparse();
    expect_json(report_of(tl_stats_async(in_folder("a"), "{\"bins\":4}", NULL)),
                "{'count':18000000,'min':0,'max':200,'histogram':[17999999,0,0,1],"
                "'edges':[0,64,128,192,256]}");
    expect_json(report_of(tl_stats_async(in_folder("a"), "{\"along\":[1,-1]}", NULL)),
                "{'shape':[2],'elements':9000000,'min':[4,0],'max':[4,200]}");
}

static void a_projection_larger_than_the_budget_is_written(void)
{
    create_sparse();
    const char *options = text("{'along':0,'measures':'max','select':':,2600:','memory':'1M',"
                               "'output':'%s'}",
                               in_folder("top"));
    expect_json(report_of(tl_stats_async(in_folder("a"), options, NULL)),
                "{'shape':[400,3000],'output':{'finished':true}}");
    expect_json(report_of(tl_stats_async(in_folder("top"), NULL, NULL)),
                "{'count':1200000,'min':4,'max':200}");
}

static tl_code refuse(void *user, const char *array, const char *measure, tl_buffer *values,
                      tl_error *err)
{
    tl_buffer_destroy(values);
    return tl_fail(err, TL_UNKNOWN, "No room for the %s", measure);
}

static void a_sink_can_end_the_job(void)
{
    const tl_operand source = {.array = create_sparse()};
    EXPECT(TL_UNKNOWN, tl_await(tl_stats_from_async(&source, NULL, refuse, NULL, NULL), ERR));
    expect_message("No room for the count");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(reductions_agree_with_plain_loops, "uint8"),
        TEST_WITH(reductions_agree_with_plain_loops, "int64"),
        TEST_WITH(reductions_agree_with_plain_loops, "float16"),
        TEST_WITH(reductions_agree_with_plain_loops, "float32"),
        TEST(chunks_that_are_not_stored_count),
        TEST(a_projection_larger_than_the_budget_is_written),
        TEST(a_sink_can_end_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
