/* Streams the values of an array as text. */
#include "ops/inspect/cat.h"

#include <inttypes.h>
#include <stdlib.h>

#include "array/transfer/planner.h"
#include "memory/buffer.h"
#include "ops/inspect/info.h"
#include "tensorlith/inspect.h"

/* Blocks grow, so that the first lines come soon. A string may be long, so it counts for much. */
enum { FIRST_BLOCK = 1 << 18, LARGEST_BLOCK = 32 << 20, STRING_BYTES = 1024, PIECE = 1 << 16 };

typedef struct job {
    tl_inspection base;
    tl_text_sink sink;
    void *user;
    const char *separator;
    bool as_json;
    int64_t limit, given;
    const tl_array *array;
    tl_box box;
    int64_t at[TL_MAX_RANK]; /* Of the next value, from the origin. */
    tl_builder text;
} job;

static tl_code flush(job *j, tl_error *err)
{
    if (j->text.failed) return tl_no_memory(err);
    if (!j->text.length) return TL_OK;
    j->text.length = 0;
    tl_blocking_begin();
    const tl_code rc = j->sink(j->user, j->text.data, err);
    tl_blocking_end();
    return rc ? rc : tl_work_check(err);
}

static void put_repeated(job *j, const char *text, int count)
{
    while (count-- > 0) tl_builder_put(&j->text, text);
}

/* What goes before the next value, which is the first along the last `starting` dimensions. */
static void put_lead(job *j, int starting)
{
    const int rank = j->box.rank;
    if (j->as_json) {
        if (j->given) put_repeated(j, "]", starting);
        if (j->given) tl_builder_put(&j->text, starting ? ",\n" : ",");
        put_repeated(j, "[", starting);
        return;
    }
    if (j->given) tl_builder_put(&j->text, starting || rank == 1 ? "\n" : j->separator);
    if (rank < 3 || starting < 2) return;
    tl_builder_put(&j->text, j->given ? "\n# [" : "# [");
    for (int d = 0; d < rank - 2; d++)
        tl_builder_printf(&j->text, "%" PRId64 ", ", j->box.origin[d] + j->at[d]);
    tl_builder_put(&j->text, ":, :]\n");
}

static tl_code put_values(job *j, const char *data, int64_t count, tl_error *err)
{
    const tl_dtype *dtype = tl_array_dtype(j->array);
    const int rank = j->box.rank;
    for (int64_t i = 0; i < count && j->given < j->limit; i++, j->given++) {
        int starting = 0;
        while (starting < rank && !j->at[rank - 1 - starting]) starting++;
        put_lead(j, starting);
        tl_put_element(&j->text, dtype, data + i * dtype->size, j->as_json);
        for (int d = rank - 1; d >= 0 && ++j->at[d] == j->box.shape[d]; d--) j->at[d] = 0;
        if (j->text.length >= PIECE) TL_TRY(flush(j, err));
    }
    tl_work_advance(count * dtype->size);
    return flush(j, err);
}

/* Puts at most `count` values. */
static tl_code put_block(job *j, int64_t count, tl_error *err)
{
    const tl_planner planner = {
        .domain = j->box, .position_bytes = 1, .usual = count, .limit = count};
    tl_grid reads;
    tl_box block;
    tl_term terms[TL_MAX_RANK];
    tl_grid_in_view(&j->array->driver->read_grid, j->array->transform, &reads);
    tl_plan_next_in_order(&planner, &reads, j->given, &block);
    for (int d = 0; d < block.rank; d++)
        terms[d] = tl_slice(block.origin[d], block.origin[d] + block.shape[d], 1);
    tl_array *view;
    tl_buffer *values = NULL;
    tl_code rc = tl_array_index(j->array, terms, block.rank, TL_INDEX_DEFAULT, &view, err);
    if (!rc)
        rc = tl_buffer_create(tl_array_dtype(view), block.rank, block.shape, TL_ORDER_C, &values,
                              err);
    if (!rc) rc = tl_future_join(tl_array_read_async(view, values), err);
    if (!rc) rc = put_values(j, values->data, tl_product(block.rank, block.shape, 1), err);
    if (values) tl_buffer_destroy(values);
    tl_array_release(view);
    return rc;
}

static tl_code put_all(job *j, tl_error *err)
{
    const tl_dtype *dtype = tl_array_dtype(j->array);
    const int64_t size = tl_dtype_is_text(dtype) ? STRING_BYTES : tl_max(dtype->size, 1);
    tl_work_expect(tl_mul_saturated(j->limit, dtype->size));
    for (int64_t bytes = FIRST_BLOCK; j->given < j->limit; bytes = tl_min(8 * bytes, LARGEST_BLOCK))
        TL_TRY(put_block(j, tl_clamp(bytes / size, 1, j->limit - j->given), err));
    if (j->as_json && !j->given) tl_builder_put(&j->text, "[]");
    if (j->as_json && j->given) put_repeated(j, "]", j->box.rank);
    if (j->as_json || j->given) tl_builder_put(&j->text, "\n");
    return flush(j, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    tl_arena *arena = &j->base.base.arena;

    if (!j->sink) return tl_invalid(err, "No sink was given");
    TL_TRY(tl_inspection_begin(
        &j->base, TL_NAMES("select", "limit", "separator", "json", "safe", TL_MEMBER_OPTIONS),
        err));
    TL_TRY(tl_json_member_int(j->base.options, "limit", 0, INT64_MAX, &j->limit, err));
    TL_TRY(tl_json_member_str(j->base.options, "separator", &j->separator, err));
    TL_TRY(tl_json_member_bool(j->base.options, "json", &j->as_json, err));
    tl_original part;
    TL_TRY(tl_inspection_select(&j->base, &part, err));
    j->array = part.array;
    tl_box_of_domain(j->array->transform, &j->box);
    const int64_t total = tl_product(j->box.rank, j->box.shape, 1);

    j->limit = tl_min(j->limit, total);
    const tl_code rc = put_all(j, err);
    free(j->text.data);
    if (rc) return rc;
    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "shape", tl_json_ints(arena, j->box.rank, j->box.shape));
    tl_json_set(arena, report, "values", tl_json_int(arena, j->given));
    tl_json_set(arena, report, "complete", tl_json_bool(j->given == total));
    return tl_job_report(&j->base.base, future, report, err);
}

tl_future *tl_cat_async(const char *source, const char *options, tl_text_sink sink, void *user,
                        tl_context *context)
{
    job *j = tl_inspection_create(sizeof *j, &(tl_operand){.spec = source}, options, context);
    if (!j) return tl_future_no_memory();
    j->sink = sink;
    j->user = user;
    j->separator = "\t";
    j->limit = INT64_MAX;
    return tl_inspection_start(&j->base, run);
}
