/* Damages N5 blocks and precomputed chunks and shards at every byte. */
#include "formats/n5/lz4_stream.h"
#include "kv/kv.h"
#include "spy.h"
#include "support.h"

#define N5(compression) "'n5','metadata':{'blockSize':[5,4,3,2],'compression':" compression "}"
#define VOLUME(more) "'neuroglancer_precomputed','scale_metadata':{'key':'s'," more "}"
#define BLOCKS "'encoding':'compressed_segmentation','compressed_segmentation_block_size':[3,3,2]"
#define SHARDED(hash, encoding)                                                                    \
    "'chunk_size':[3,3,2],'sharding':{'@type':'neuroglancer_uint64_sharded_v1','hash':'" hash      \
    "','preshift_bits':1,'minishard_bits':1,'shard_bits':0,'data_encoding':'" encoding             \
    "','minishard_index_encoding':'" encoding "'}"

/* The key of the one object, then the spec. */
#define RAW_BLOCK "0/0/0/0 " N5("{'type':'raw'}")
#define LZ4_BLOCK "0/0/0/0 " N5("{'type':'lz4','blockSize':256}")
#define SEGMENTATION "s/0-5_0-4_0-3 " VOLUME(BLOCKS)
#define RAW_SHARD "s/0.shard " VOLUME(BLOCKS "," SHARDED("identity", "raw"))
#define GZIP_SHARD "s/0.shard " VOLUME(SHARDED("murmurhash3_x86_128", "gzip"))

static const int64_t shape[] = {5, 4, 3, 2};
enum { COUNT = 5 * 4 * 3 * 2 };

static void release_array(void *array)
{
    tl_array_release(array);
}

static tl_buffer buffer_of(uint64_t *values)
{
    return tl_buffer_dense(values, tl_dtype_find("uint64"), 4, shape, TL_ORDER_C);
}

static tl_array *filled(uint64_t *values)
{
    tl_array *array;
    for (int i = 0; i < COUNT; i++) values[i] = (uint64_t)random_in(0, 2) << 33;
    const tl_buffer source = buffer_of(values);
    const tl_open_options options = {
        .flags = TL_CREATE, .dtype = source.dtype, .rank = 4, .shape = shape};
    OK(tl_array_open(text("{'kvstore':'memory://','driver':%s}", strchr(test_variant, ' ')),
                     &options, &array, ERR));
    OK(tl_arena_adopt(&test_arena, array, release_array, ERR));
    OK(tl_array_write(array, &source, ERR));
    return array;
}

static const char *the_key(void)
{
    return text("%.*s", (int)strcspn(test_variant, " "), test_variant);
}

static char *stored_bytes(const tl_array *array, int64_t *size)
{
    tl_object *object;
    OK(tl_kv_open(tl_array_kvstore(array), the_key(), TL_ACCESS_WHOLE, &object, ERR));
    char *bytes = zeroed(*size = object->size);
    OK(tl_object_read(object, 0, *size, bytes, ERR));
    tl_object_release(object);
    return bytes;
}

static tl_code read_as(tl_array *array, const char *bytes, int64_t size, uint64_t *values)
{
    tl_generation written;
    OK(tl_kv_put(tl_array_kvstore(array), the_key(), bytes, (size_t)size, NULL, &written, ERR));
    const tl_buffer target = buffer_of(values);
    const tl_code rc = tl_array_read(array, &target, ERR);
    assert_true(!rc || rc == TL_FAILED_PRECONDITION || rc == TL_DATA_LOSS);
    if (rc) expect_message(the_key());
    return rc;
}

/* Writes the first element. */
static tl_code edit_corner(tl_array *array, uint64_t *values)
{
    const tl_dim dims[] = {{0, 1, .label = ""}};
    const tl_map maps[4] = {{.kind = TL_MAP_CONSTANT},
                            {.kind = TL_MAP_CONSTANT},
                            {.kind = TL_MAP_CONSTANT},
                            {.kind = TL_MAP_CONSTANT}};
    tl_transform *t;
    tl_array *view;
    OK(tl_transform_create(1, dims, 4, maps, &t, ERR));
    OK(tl_array_with_transform(array, t, &view, ERR));
    const tl_buffer source =
        tl_buffer_dense(values, tl_array_dtype(array), 1, (int64_t[]){1}, TL_ORDER_C);
    const tl_code rc = tl_array_write(view, &source, ERR);
    tl_array_release(view);
    tl_transform_release(t);
    return rc;
}

static void damage_is_an_error_that_names_the_key(void)
{
    uint64_t values[COUNT], found[COUNT];
    tl_array *array = filled(values);
    int64_t size, refused = 0;
    char *bytes = stored_bytes(array, &size);
    for (int64_t at = 0; at < size; at++) {
        if (!read_as(array, bytes, at, found)) assert_memory_equal(found, values, sizeof values);
        const char original = bytes[at];
        bytes[at] = (char)(original ^ (at % 3 ? 1 << random_in(0, 7) : 0xff));
        const tl_code rc = read_as(array, bytes, size, found);
        refused += rc != TL_OK;
        if (edit_corner(array, values)) assert_int_not_equal(rc, TL_OK);
        bytes[at] = original;
    }
    assert_true(refused >= 16);
    OK(read_as(array, bytes, size, found));
    assert_memory_equal(found, values, sizeof values);
}

static void a_failed_write_leaves_the_old_values(void)
{
    uint64_t values[COUNT], found[COUNT], corner = 77;
    tl_array *array = filled(values);
    const tl_buffer target = buffer_of(found);
    spy_attach(tl_array_kvstore(array));
    for (int64_t n = 0; values[0] != corner; n++) {
        spy_reset(n);
        const tl_code rc = edit_corner(array, &corner);
        spy_reset(SPY_NEVER);
        OK(tl_array_read(array, &target, ERR));
        /* Only the flush comes after the commit. */
        if (!rc || found[0] == corner) values[0] = corner;
        assert_memory_equal(found, values, sizeof values);
    }
}

/* The checksum is that of the reference xxHash library. */
static void lz4_has_javas_checksum(void)
{
    char in[39], out[128];
    for (size_t i = 0; i < sizeof in; i++) in[i] = (char)(i + 1);
    tl_pipeline pipeline = {0};
    tl_room room = {out, sizeof out};
    OK(tl_pipeline_add(&pipeline, &tl_lz4_stream, NULL, 1, ERR));
    OK(tl_pipeline_encode(&pipeline, (tl_bytes){in, sizeof in}, &room, ERR));
    assert_memory_equal(out, "LZ4Block\x16\x27\0\0\0\x27\0\0\0\xe2\xad\x6f\x0c", 21);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(damage_is_an_error_that_names_the_key, RAW_BLOCK),
        TEST_WITH(damage_is_an_error_that_names_the_key, LZ4_BLOCK),
        TEST_WITH(damage_is_an_error_that_names_the_key, SEGMENTATION),
        TEST_WITH(damage_is_an_error_that_names_the_key, RAW_SHARD),
        TEST_WITH(damage_is_an_error_that_names_the_key, GZIP_SHARD),
        TEST_WITH(a_failed_write_leaves_the_old_values, LZ4_BLOCK),
        TEST_WITH(a_failed_write_leaves_the_old_values, RAW_SHARD),
        TEST_WITH(a_failed_write_leaves_the_old_values, GZIP_SHARD),
        TEST(lz4_has_javas_checksum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
