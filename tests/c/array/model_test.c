/* Checks arrays of many layouts against a model in memory. */
#include "model.h"

#include "dtype/dtype.h"
#include "runtime/future.h"

#define RAW V3("4,6,8", BYTES)
#define SWAPPED V3("4,6,8", TRANSPOSE("2,0,1") "," BIG_ENDIAN_BYTES)
#define CHAINED V3("5,3,7", BYTES "," GZIP "," CRC32C "," ZSTD)
#define INDEX_AT_END V3("8,6,8", SHARD("2,3,4", "end", BYTES "," ZSTD))
#define INDEX_AT_START V3("8,6,8", SHARD("2,3,4", "start", BYTES))
#define TURNED_SHARD                                                                               \
    V3("8,6,4",                                                                                    \
       TRANSPOSE("1,2,0") "," SHARD("3,2,4", "end", TRANSPOSE("2,1,0") "," BYTES "," CRC32C))
#define NESTED V3("8,12,8", SHARD("4,6,8", "start", SHARD("2,3,4", "start", BYTES "," BLOSC)))
#define V2_FORTRAN V2("4,6,8", "'dtype':'>i4','order':'F','compressor':{'id':'zlib','level':1}")
#define V2_FOLDERS                                                                                 \
    V2("7,9,5", "'dtype':'<i4','dimension_separator':'/','compressor':{'id':'bz2','level':1}")
#define EVERY_LAYOUT(f)                                                                            \
    TEST_WITH(f, RAW), TEST_WITH(f, SWAPPED), TEST_WITH(f, CHAINED), TEST_WITH(f, INDEX_AT_END),   \
        TEST_WITH(f, INDEX_AT_START), TEST_WITH(f, TURNED_SHARD), TEST_WITH(f, NESTED),            \
        TEST_WITH(f, V2_FORTRAN), TEST_WITH(f, V2_FOLDERS)

static const int64_t shape[] = {13, 17, 19};

static void write_fill(model *m, region r)
{
    int32_t fill = FILL;
    const tl_buffer scalar = tl_buffer_dense(&fill, tl_dtype_find("int32"), 0, shape, TL_ORDER_C);
    OK(tl_array_write(region_view(m->array, r), &scalar, ERR));
    for (int64_t i = 0; i < region_size(r); i++) *model_at(m, r, i) = FILL;
}

static void regions_round_trip(void)
{
    for (int disk = 0; disk < 2; disk++) {
        model m = model_create(disk ? on_disk("a") : IN_MEMORY, test_variant, shape);
        for (int round = 0; round < 20; round++) {
            model_check(&m, random_region(&m));
            (round % 4 == 3 ? write_fill : model_write)(&m, random_region(&m));
            model_check(&m, whole_region(&m));
        }
        if (!disk) continue;
        OK(tl_array_open(text("%s/a", test_folder), NULL, &m.array, ERR));
        keep_array(m.array);
        model_check(&m, whole_region(&m));
        write_fill(&m, whole_region(&m));
        assert_int_equal(count_files(""), 1); /* The metadata. */
    }
}

static tl_transaction *begin(unsigned flags)
{
    tl_transaction *transaction;
    OK(tl_transaction_create(flags, &transaction, ERR));
    return transaction;
}

/* The same array in the transaction, with a model of its own. */
static model within(const model *m, tl_transaction *transaction)
{
    model inside = *m;
    inside.values = model_snapshot(m);
    OK(tl_array_with_transaction(m->array, transaction, &inside.array, ERR));
    keep_array(inside.array);
    return inside;
}

static void transactions_show_only_to_themselves(void)
{
    for (unsigned variant = 0; variant < 4; variant++) {
        model m = model_create(variant & 1 ? on_disk(text("%u", variant)) : IN_MEMORY, test_variant,
                               shape);
        model_write(&m, random_region(&m));
        tl_transaction *transaction = begin(variant == 0   ? TL_ATOMIC
                                            : variant == 1 ? TL_REPEATABLE_READ
                                            : variant == 2 ? TL_BORROW_SOURCES
                                                           : 0);
        model inside = within(&m, transaction);
        for (int round = 0; round < 12; round++) {
            (round % 4 == 3 && variant != 2 ? write_fill : model_write)(
                &inside, round == 5 ? whole_region(&m) : random_region(&m));
            model_check(&inside, random_region(&m));
        }
        model_check(&inside, whole_region(&m));
        model_check(&m, whole_region(&m));
        if (variant == 3) tl_transaction_abort(transaction);
        EXPECT(variant == 3 ? TL_CANCELLED : TL_OK, tl_transaction_commit(transaction, ERR));
        tl_transaction_release(transaction);
        if (variant != 3) m.values = inside.values;
        model_check(&m, whole_region(&m));
    }
}

static void partial_writes_of_transactions_merge(void)
{
    model m = model_create(IN_MEMORY, test_variant, shape);
    tl_transaction *transactions[] = {begin(0), begin(TL_ATOMIC)};
    for (int64_t plane = 0; plane < shape[0]; plane++) {
        model inside = plane % 3 == 2 ? m : within(&m, transactions[plane % 3]);
        inside.values = m.values;
        model_write(&inside, box_region(SHAPE(plane, 0, 0), SHAPE(1, shape[1], shape[2])));
    }
    for (int i = 0; i < 2; i++) {
        OK(tl_transaction_commit(transactions[i], ERR));
        tl_transaction_release(transactions[i]);
    }
    model_check(&m, whole_region(&m));
}

/* The spec of a new array, with one more member. */
static const char *with_member(const char *kvstore, const char *member)
{
    return text("{%s,%s", member, array_spec(kvstore, test_variant, shape) + 1);
}

static void transactions_spill_past_the_budget(void)
{
    model m =
        model_from_spec(with_member(IN_MEMORY, "'memory_limit':{'total_bytes_limit':2000}"), shape);
    tl_transaction *transaction = begin(TL_ATOMIC);
    model inside = within(&m, transaction);
    for (int round = 0; round < 8; round++) {
        model_write(&inside, round == 2 ? whole_region(&m) : random_region(&m));
        model_check(&inside, whole_region(&m));
    }
    OK(tl_transaction_commit(transaction, ERR));
    tl_transaction_release(transaction);
    m.values = inside.values;
    model_check(&m, whole_region(&m));
}

static void a_commit_waits_for_all_of_an_append(void)
{
    for (int round = 0; round < 2; round++) {
        tl_transaction *transaction = begin(TL_ATOMIC);
        model arrays[3];
        tl_appendix parts[3];
        for (int i = 0; i < 3; i++) {
            arrays[i] = model_create(on_disk(text("%d/%d", round, i)), RAW, SHAPE(1, 2, 2));
            parts[i] = (tl_appendix){within(&arrays[i], transaction).array,
                                     region_buffer(whole_region(&arrays[i]), NULL), 0};
        }
        tl_future *append = tl_array_append_many_async(parts, 3);
        OK(tl_transaction_commit(transaction, ERR));
        OK(tl_future_consume(append, ERR));
        tl_transaction_release(transaction);
        for (int i = 0; i < 3; i++) {
            tl_array *grown;
            OK(tl_array_open(text("%s/%d/%d", test_folder, round, i), NULL, &grown, ERR));
            assert_int_equal(tl_array_shape(keep_array(grown))[0], 2);
        }
    }
}

static void the_cache_shows_every_write(void)
{
    const char *const members[] = {
        "'cache_pool':{'total_bytes_limit':1000000}", "'cache_pool':{'total_bytes_limit':6000}",
        "'recheck_cached_data':false,'cache_pool':{'total_bytes_limit':1000000}"};
    for (size_t i = 0; i < TL_COUNT(members); i++) {
        model m = model_from_spec(with_member(IN_MEMORY, members[i]), shape);
        for (int round = 0; round < 10; round++) {
            tl_transaction *transaction = begin(0);
            model inside = round % 2 ? within(&m, transaction) : m;
            inside.values = m.values;
            model_write(&inside, random_region(&m));
            OK(tl_transaction_commit(transaction, ERR));
            tl_transaction_release(transaction);
            model_check(&m, random_region(&m));
            model_check(&m, random_region(&m));
            model_check(&m, whole_region(&m));
        }
    }
}

static void points_round_trip(void)
{
    enum { POINTS = 300 };
    model m = model_create(IN_MEMORY, test_variant, shape);
    model_write(&m, whole_region(&m));
    const int64_t count = POINTS;
    int64_t at[3][POINTS];
    int32_t values[POINTS], *elements[POINTS];
    tl_term terms[3];
    for (int d = 0; d < 3; d++) {
        for (int i = 0; i < POINTS; i++) at[d][i] = random_in(0, shape[d] - 1);
        terms[d] = (tl_term){.kind = TL_TERM_ARRAY, .rank = 1, .shape = &count, .data = at[d]};
    }
    tl_array *view;
    OK(tl_array_index(m.array, terms, 3, TL_INDEX_DEFAULT, &view, ERR));
    const tl_buffer buffer = tl_buffer_dense(values, tl_dtype_find("int32"), 1, &count, TL_ORDER_C);
    OK(tl_array_read(keep_array(view), &buffer, ERR));
    for (int i = 0; i < POINTS; i++) {
        elements[i] = &m.values[(at[0][i] * shape[1] + at[1][i]) * shape[2] + at[2][i]];
        assert_int_equal(values[i], *elements[i]);
    }
    for (int i = 0; i < POINTS; i++) *elements[i] = values[i] = -i;
    OK(tl_array_write(view, &buffer, ERR));
    model_check(&m, whole_region(&m));
}

static void resizing_forgets_what_is_cut(void)
{
    model m = model_create(IN_MEMORY, test_variant, shape);
    for (int round = 0; round < 5; round++) {
        model_write(&m, whole_region(&m));
        int64_t smaller[3];
        for (int d = 0; d < 3; d++) smaller[d] = random_in(round ? 1 : 0, shape[d]);
        tl_array *shrunk;
        OK(tl_array_await(tl_array_resize_async(m.array, NULL, smaller, 0), &shrunk, ERR));
        assert_memory_equal(tl_array_shape(keep_array(shrunk)), smaller, sizeof smaller);
        OK(tl_array_await(tl_array_resize_async(shrunk, NULL, shape, 0), &m.array, ERR));
        keep_array(m.array);
        for (int64_t i = 0; i < region_size(whole_region(&m)); i++)
            if (i / shape[2] / shape[1] >= smaller[0] || i / shape[2] % shape[1] >= smaller[1] ||
                i % shape[2] >= smaller[2])
                m.values[i] = FILL;
        model_check(&m, whole_region(&m));
    }
}

static void copy_region(model *to, region into, const model *from, region out_of)
{
    model before = *from;
    before.values = model_snapshot(from);
    OK(tl_array_copy(region_view(to->array, into), region_view(from->array, out_of), ERR));
    for (int64_t i = 0; i < region_size(into); i++)
        *model_at(to, into, i) = *model_at(&before, out_of, i);
    model_check(to, whole_region(to));
}

static model with_budget(const char *layout, const int64_t *extents, int bytes)
{
    return model_from_spec(text("{'context':{'memory_limit':{'total_bytes_limit':%d}},%s", bytes,
                                array_spec(IN_MEMORY, layout, extents) + 1),
                           extents);
}

static void copies_between_views(void)
{
    model source = model_create(IN_MEMORY, CHAINED, shape);
    model_write(&source, whole_region(&source));
    for (int budget = 1 << 10; budget <= 1 << 26; budget <<= 4) {
        model target = with_budget(test_variant, shape, budget);
        copy_region(&target, whole_region(&target), &source, whole_region(&source));
        for (int round = 0; round < 3; round++) {
            const region strided = random_region(&target);
            const region corner = box_region(SHAPE(0, 0, 0), strided.count);
            copy_region(&target, strided, &source, corner);
            copy_region(&target, corner, &target, strided);
        }
    }
}

static void overlapping_writes_keep_their_order(void)
{
    enum { WRITES = 40 };
    model m = model_create(IN_MEMORY, test_variant, shape);
    tl_future *futures[WRITES];
    tl_array *views[WRITES];
    tl_buffer sources[WRITES];
    for (int i = 0; i < WRITES; i++) {
        const region r = random_region(&m);
        sources[i] = model_change(&m, r);
        views[i] = region_view(m.array, r);
    }
    for (int i = 0; i < WRITES; i++) futures[i] = tl_array_write_async(views[i], &sources[i], NULL);
    for (int i = 0; i < WRITES; i++) OK(tl_future_consume(futures[i], ERR));
    model_check(&m, whole_region(&m));
}

static void copies_into_a_shard_over_the_budget(void)
{
    const int64_t large[] = {70, 64, 60};
    model source = model_create(IN_MEMORY, V3("10,20,30", BYTES), large);
    model target =
        with_budget(V3("64,64,64", SHARD("8,16,16", "start", BYTES "," ZSTD)), large, 1 << 18);
    model_write(&source, whole_region(&source));
    copy_region(&target, whole_region(&target), &source, whole_region(&source));
    copy_region(&target, (region){{66, 3, 5}, {60, 50, 40}, {-1, 1, 1}}, &source,
                box_region(SHAPE(1, 2, 3), SHAPE(60, 50, 40)));
}

static void separate_handles_lose_no_write(void)
{
    enum { HANDLES = 4, WRITES = 32 };
    const int64_t small[] = {1, 4, 8};
    model handles[HANDLES];
    tl_future *futures[WRITES];
    for (int h = 0; h < HANDLES; h++) handles[h] = model_create(on_disk("a"), test_variant, small);
    for (int i = 0; i < WRITES; i++) {
        const region r = box_region(SHAPE(0, i / 8, i % 8), SHAPE(1, 1, 1));
        const tl_buffer source = model_change(&handles[0], r);
        futures[i] =
            tl_array_write_async(region_view(handles[i % HANDLES].array, r), &source, NULL);
    }
    for (int i = 0; i < WRITES; i++) OK(tl_future_consume(futures[i], ERR));
    model_check(&handles[0], whole_region(&handles[0]));
    assert_int_equal(count_files(".__lock"), 0);
}

/* The bound that looks unchanged to an older handle is the one that cuts the pending write off. */
static void a_resize_through_an_old_handle_waits_for_earlier_writes(void)
{
    const char *store = text("{'file_io_locking':{'mode':'lockfile'},%s", on_disk("a") + 1);
    const model old = model_create(store, V2("2,2,2", "'dtype':'<i4'"), SHAPE(2, 4, 2));
    const int64_t larger[] = {4, 4, 2};
    tl_array *grown, *cut;
    OK(tl_array_await(tl_array_resize_async(old.array, NULL, larger, 0), &grown, ERR));
    const region beyond = box_region(SHAPE(2, 0, 0), SHAPE(2, 2, 2));
    const tl_buffer zeros = region_buffer(beyond, NULL);
    set_file_size("a/1.0.0.__lock", 0); /* Holds the write up just before its commit. */
    const int held = count_files(".__lock");
    tl_future *write = tl_array_write_async(region_view(keep_array(grown), beyond), &zeros, NULL);
    while (count_files(".__lock") == held) assert_false(tl_future_wait(write, 0.001));
    tl_future *resize = tl_array_resize_async(old.array, NULL, SHAPE(2, 2, 2), 0);
    tl_future_wait(resize, 0.1);
    remove_files("a/1.0.0.__lock");
    OK(tl_future_consume(write, ERR));
    OK(tl_array_await(resize, &cut, ERR));
    OK(tl_array_await(tl_array_resize_async(keep_array(cut), NULL, larger, 0), &grown, ERR));
    const tl_buffer target = region_buffer(beyond, NULL);
    OK(tl_array_read(region_view(keep_array(grown), beyond), &target, ERR));
    for (int i = 0; i < region_size(beyond); i++)
        assert_int_equal(((int32_t *)target.data)[i], FILL);
}

static void argument_errors_write_nothing(void)
{
    model m = model_create(on_disk("a"), RAW, shape);
    const region outside = box_region(SHAPE(10, 0, 0), SHAPE(4, 2, 2));
    tl_buffer source = region_buffer(outside, NULL);
    EXPECT(TL_OUT_OF_RANGE, tl_array_write(region_view(m.array, outside), &source, ERR));
    EXPECT(TL_INVALID_ARGUMENT, tl_array_write(m.array, &source, ERR));
    source.dtype = tl_dtype_find("float32");
    EXPECT(TL_INVALID_ARGUMENT,
           tl_array_write(region_view(m.array, box_region(SHAPE(0, 0, 0), outside.count)), &source,
                          ERR));
    assert_int_equal(count_files(""), 1);
}

static void every_type_at_the_extreme_ranks(void)
{
    int64_t extents[TL_MAX_RANK];
    for (int d = 0; d < TL_MAX_RANK; d++) extents[d] = d % 10 == 1 ? 3 : 1;
    const tl_dtype *type;
    for (size_t t = 0; (type = number_type_at(t)); t++) {
        for (int rank = 0; rank <= TL_MAX_RANK; rank += TL_MAX_RANK) {
            const int64_t size = tl_product(rank, extents, type->size);
            uint8_t *values = random_bytes(size);
            for (int64_t i = 0; type->bits < 8 && i < size; i++)
                values[i] = (uint8_t)(values[i] % (1 << type->bits));
            const tl_open_options options = {TL_CREATE, .dtype = type, .shape = extents,
                                             .rank = rank};
            const tl_buffer source = tl_buffer_dense(values, type, rank, extents, TL_ORDER_F);
            const tl_buffer target = tl_buffer_dense(zeroed(size), type, rank, extents, TL_ORDER_F);
            tl_array *array;
            OK(tl_array_open("memory://", &options, &array, ERR));
            OK(tl_array_write(keep_array(array), &source, ERR));
            OK(tl_array_read(array, &target, ERR));
            assert_memory_equal(target.data, values, (size_t)size);
        }
    }
}

/* Their sizes must not overflow on the way to the fill value. */
static void enormous_chunks_read_as_absent(void)
{
    tl_array *array, *view;
    OK(tl_array_open(
        text("{'driver':'zarr','kvstore':'memory://','create':true,'metadata':{"
             "'shape':[2000000000000000000],'chunks':[100000000000000000],'dtype':'<i8',"
             "'fill_value':7,'compressor':{'id':'zlib','level':1}}}"),
        NULL, &array, ERR));
    const tl_term term = tl_slice(0, 2000000000000000000, 100000000000000000);
    OK(tl_array_index(keep_array(array), &term, 1, TL_INDEX_DEFAULT, &view, ERR));
    int64_t values[20];
    const tl_buffer target =
        tl_buffer_dense(values, tl_dtype_find("int64"), 1, SHAPE(20), TL_ORDER_C);
    OK(tl_array_read(keep_array(view), &target, ERR));
    for (int i = 0; i < 20; i++) assert_int_equal(values[i], 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVERY_LAYOUT(regions_round_trip),
        EVERY_LAYOUT(points_round_trip),
        EVERY_LAYOUT(transactions_show_only_to_themselves),
        EVERY_LAYOUT(partial_writes_of_transactions_merge),
        TEST_WITH(transactions_spill_past_the_budget, RAW),
        TEST_WITH(transactions_spill_past_the_budget, NESTED),
        TEST(a_commit_waits_for_all_of_an_append),
        EVERY_LAYOUT(the_cache_shows_every_write),
        EVERY_LAYOUT(resizing_forgets_what_is_cut),
        EVERY_LAYOUT(copies_between_views),
        TEST_WITH(overlapping_writes_keep_their_order, RAW),
        TEST_WITH(overlapping_writes_keep_their_order, NESTED),
        TEST(copies_into_a_shard_over_the_budget),
        TEST_WITH(separate_handles_lose_no_write, RAW),
        TEST_WITH(separate_handles_lose_no_write, INDEX_AT_END),
        TEST(every_type_at_the_extreme_ranks),
        TEST(a_resize_through_an_old_handle_waits_for_earlier_writes),
        TEST(argument_errors_write_nothing),
        TEST(enormous_chunks_read_as_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
