/* Keeps numbered ranges as runs. */
#include "stores/refs/refs.h"

/* The ranges from the number `first` up to that of the next run. */
typedef struct run {
    int64_t first, offset, size;
} run;

static tl_reference range_in(const run *r, int64_t index)
{
    return (tl_reference){
        .offset = tl_add_saturated(r->offset, tl_mul_saturated(index - r->first, r->size)),
        .size = r->size};
}

tl_code tl_reference_table_add(tl_reference_table *table, int64_t offset, int64_t size,
                               tl_error *err)
{
    const run next = {.first = table->count++, .offset = offset, .size = size};
    if (next.first) {
        const run *last = (const run *)(table->runs.data + table->runs.length) - 1;
        if (last->size == size && range_in(last, next.first).offset == offset) return TL_OK;
    }
    tl_builder_add(&table->runs, &next, sizeof next);
    return table->runs.failed ? tl_no_memory(err) : TL_OK;
}

tl_reference tl_reference_table_at(const tl_reference_table *table, int64_t index)
{
    const run *runs = (const run *)table->runs.data;
    size_t low = 0;
    for (size_t end = table->runs.length / sizeof *runs; end - low > 1;) {
        const size_t middle = low + (end - low) / 2;
        *(runs[middle].first <= index ? &low : &end) = middle;
    }
    return range_in(&runs[low], index);
}
