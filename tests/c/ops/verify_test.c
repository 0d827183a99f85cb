/* Finding damaged chunks, and keys that differ from a manifest. */
#include "reports.h"

#include <isa-l/crc64.h>
#include <stdio.h>

#define CHECKED "{'name':'zstd','configuration':{'level':1,'checksum':true}}"
#define PLAIN V3("4,4,4", BYTES "," CHECKED)
#define SHARDED V3("8,8,4", SHARD("4,4,4", "end", TRANSPOSE("2,0,1") "," BYTES "," CHECKED))
#define NESTED V3("8,8,8", SHARD("8,8,4", "start", SHARD("4,4,4", "end", BYTES "," CRC32C)))
#define RAW V3("4,4,4", BYTES)
#define RECORD "{'record':true}"

static const int64_t shape[] = {8, 7, 4};

static const tl_json *verify(const char *name, const char *options)
{
    return report_of(tl_verify_async(in_folder(name), text("%s", options), NULL));
}

static tl_code attempt(const char *name, const char *options)
{
    return tl_future_consume(tl_verify_async(in_folder(name), text("%s", options), NULL), ERR);
}

static model filled(const char *name, const char *layout)
{
    model m = model_create(on_disk(name), layout, shape);
    model_write(&m, whole_region(&m));
    return m;
}

static void put_file(const char *name, const char *content)
{
    FILE *file = fopen(in_folder(name), "wb");
    assert_non_null(file);
    assert_true(fputs(content, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

/* Flips a bit, counted round the file, or from its end if negative. Returns the file's bits. */
static int64_t flip(const char *name, int64_t bit)
{
    FILE *file = fopen(in_folder(name), "r+b");
    assert_non_null(file);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    const int64_t bits = 8 * ftell(file);
    bit = (bit + bits) % bits;
    assert_int_equal(fseek(file, bit / 8, SEEK_SET), 0);
    const int byte = fgetc(file) ^ (1 << bit % 8);
    assert_int_equal(fseek(file, bit / 8, SEEK_SET), 0);
    assert_int_equal(fputc(byte, file), byte);
    assert_int_equal(fclose(file), 0);
    return bits;
}

static void sound_data(void)
{
    filled("a", test_variant);
    expect_json(verify("a", ""), "{'ok':true,'arrays':1,'chunks':4,'damaged':[],'compared':false,"
                                 "'recorded':false,'without_checksum':[],'missing':[]}");
    assert_int_equal(count_files("manifest"), 0);
}

static void no_checksum(void)
{
    filled("a", test_variant);
    expect_json(verify("a", RECORD), "{'ok':true,'without_checksum':[''],'recorded':true}");
    expect_json(verify("a", ""), "{'ok':true,'without_checksum':[],'compared':true}");
}

static void every_damaged_chunk_is_listed(void)
{
    filled("a", PLAIN);
    flip("a/c/1/1/0", 400);
    set_file_size("a/c/0/0/0", 9);
    set_file_size("a/c/1/0/0", 0);
    expect_json(verify("a", RECORD),
                "{'ok':false,'recorded':false,'chunks':4,'damaged':["
                "{'array':'','key':'c/0/0/0','region':[[0,4],[0,4],[0,4]]},{'key':'c/1/0/0'},"
                "{'key':'c/1/1/0','region':[[4,8],[4,7],[0,4]]}]}");
    assert_int_equal(count_files("manifest"), 0);
}

static void chunks_of_a_shard_fail_alone(void)
{
    filled("a", V3("8,8,4", SHARD("4,4,4", "end", BYTES "," CRC32C)));
    flip("a/c/0/0/0", 8);
    flip("a/c/0/0/0", -8 * 80);
    expect_json(verify("a", ""), "{'chunks':4,'damaged':[{'region':[[0,4],[0,4],[0,4]]},"
                                 "{'key':'c/0/0/0','region':[[4,8],[4,7],[0,4]]}]}");
    flip("a/c/0/0/0", -1);
    expect_json(verify("a", ""), "{'chunks':0,'damaged':[{'region':[[0,8],[0,7],[0,4]]}]}");
}

static void large_objects_are_read_in_pieces(void)
{
    const int64_t size = 18 * TL_MIB;
    const int chunks[] = {4096, (int)size};
    for (size_t i = 0; i < TL_COUNT(chunks); i++) {
        remove_files("a");
        const tl_array *array = create_array(
            "a", "zarr3",
            text("'dtype':'uint8','schema':{'domain':{'shape':[%d]},'fill_value':1,'chunk_layout':"
                 "{'read_chunk':{'shape':[%d]},'write_chunk':{'shape':[%d]}}}",
                 (int)size, chunks[i], (int)size));
        write_box(array, SHAPE(0), &size, zeroed(size));
        expect_json(verify("a", RECORD), text("{'ok':true,'chunks':%d}", i ? 1 : 4608));
        flip("a/c/0", 17 * TL_MIB * 8);
        expect_json(verify("a", ""), "{'ok':false,'altered':['c/0']}");
    }
}

static void cost_follows_what_is_stored(void)
{
    model m =
        model_from_spec(array_spec(on_disk("a"), test_variant, SHAPE(1 << 30, 1 << 30, 4)), shape);
    write_box(m.array, SHAPE(1 << 29, 4, 0), SHAPE(1, 1, 1), &(int32_t){1});
    expect_json(verify("a", ""), "{'ok':true,'chunks':1}");
}

static void hashed_shards(void)
{
    const tl_array *array = create_array(
        "v", "neuroglancer_precomputed",
        text("'dtype':'uint8','multiscale_metadata':{'num_channels':1},'scale_metadata':{'key':'s',"
             "'size':[4000000,4000000,7],'voxel_offset':[-3,0,0],'chunk_size':[4,4,4],'sharding':{"
             "'@type':'neuroglancer_uint64_sharded_v1','hash':'murmurhash3_x86_128',"
             "'preshift_bits':0,'minishard_bits':1,'shard_bits':0,'data_encoding':'gzip'}}"));
    write_box(array, SHAPE(5, 8, 4, 0), SHAPE(4, 4, 3, 1), random_bytes(48));
    write_box(create_array("v", "neuroglancer_precomputed",
                           "'scale_metadata':{'key':'t','size':[5,2,2],'chunk_size':[4,4,4]}"),
              SHAPE(0, 0, 0, 0), SHAPE(5, 2, 2, 1), "abcdefghijklmnopqrst");
    expect_json(verify("v", ""), "{'ok':true,'arrays':2,'chunks':3,'without_checksum':['t']}");
    flip("v/s/0.shard", 8 * 60);
    set_file_size("v/t/4-5_0-2_0-2", 3);
    expect_json(verify("v", ""),
                "{'damaged':[{'array':'s','key':'s/0.shard','region':[[5,9],[8,12],[4,7],[0,1]]},"
                "{'array':'t','region':[[4,5],[0,2],[0,2],[0,1]]}]}");
    /* The chunk's id, in its minishard's index. */
    flip("v/s/0.shard", -8 * 17);
    const tl_json *cause =
        tl_json_get(tl_json_at(tl_json_get(verify("v", ""), "damaged"), 0), "cause");
    assert_non_null(strstr(cause->text, "cannot lie there"));
    set_file_size("v/s/0.shard", 5);
    expect_json(verify("v", ""), "{'chunks':2,'damaged':[{'key':'s/0.shard'},{'array':'t'}]}");
}

static void changes_since_a_record(void)
{
    filled("a", RAW);
    put_file("a/odd name%\n", "x");
    expect_json(verify("a", RECORD), "{'ok':true,'compared':false,'recorded':true}");
    expect_json(verify("a", ""), "{'ok':true,'compared':true}");
    remove_files("a/c/0/1/0");
    flip("a/c/1/0/0", 5);
    put_file("a/notes", "new");
    put_file("a/odd name%\n", "y");
    const char *changes =
        "'damaged':[],'missing':['c/0/1/0'],'altered':['c/1/0/0','odd name%\\n'],'added':['notes']";
    expect_json(verify("a", ""), text("{'ok':false,%s}", changes));
    expect_json(verify("a", RECORD), text("{'ok':true,%s}", changes));
    expect_json(verify("a", ""), "{'ok':true,'missing':[]}");
}

static void make_tree(void)
{
    filled("g/a", RAW);
    filled("g/m/n", PLAIN);
    filled("g/z", SHARDED);
    put_file("g/zarr.json", text("{'zarr_format':3,'node_type':'group'}"));
    put_file("g/m/zarr.json", text("{'zarr_format':3,'node_type':'group'}"));
}

static void groups(void)
{
    make_tree();
    expect_json(verify("g", RECORD), "{'ok':true,'arrays':3,'chunks':12,'without_checksum':['a']}");
    assert_int_equal(count_files("manifest"), 3);
    assert_int_equal(count_files("manifest-1"), 2);
    expect_json(verify("g/z", ""), "{'ok':true,'compared':true}");
    expect_json(verify("g/m", ""), "{'ok':true,'compared':true}");

    /* An array that is recorded by itself speaks for its own keys. */
    remove_files("g/z/c");
    expect_json(verify("g", ""), "{'ok':false,'missing':['z/c/0/0/0']}");
    verify("g/z", RECORD);
    expect_json(verify("g", ""), "{'ok':true}");

    remove_files("g/a");
    remove_files("g/m/n/zarr.json");
    put_file("g/zarr.json", text("{'zarr_format':3,'node_type':'group','attributes':{}}"));
    expect_json(verify("g", ""), "{'ok':false,'missing':['a/zarr.json','m/n/zarr.json'],"
                                 "'altered':['zarr.json'],'added':[]}");
    expect_json(verify("g", RECORD), "{'recorded':false,'damaged':[{'array':'m/n','key':'m/n/'}]}");
    remove_files("g/m/n");
    verify("g", RECORD);
    assert_int_equal(count_files("manifest"), 1);
    expect_json(verify("g", ""), "{'ok':true}");
    remove_files("g/z");
    EXPECT(TL_FAILED_PRECONDITION, attempt("g", RECORD));
    expect_message("no array");
}

static void damaged_metadata(void)
{
    make_tree();
    put_file("g/m/n/zarr.json", "{");
    expect_json(verify("g", RECORD), "{'ok':false,'recorded':false,'arrays':2,'damaged':"
                                     "[{'array':'m/n','key':'m/n/zarr.json','region':null}]}");
    EXPECT(TL_DATA_LOSS, attempt("g/m/n", ""));
    filled("old", V2("4,4,4", "'dtype':'<i4','compressor':null"));
    put_file("old/.zattrs", "{");
    expect_json(verify("old", ""), "{'ok':false,'damaged':[{'key':'.zattrs'}]}");
}

static void damaged_manifests(void)
{
    const char *name = "a/.tensorlith-manifest";
    filled("a", RAW);
    verify("a", RECORD);
    for (int64_t bit = 0, bits = 1; bit < bits; bit += 7) {
        bits = flip(name, bit);
        const tl_code rc = attempt("a", "");
        /* A digit of the last line may only change its case. */
        assert_true(rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION ||
                    (bit > bits - 8 * 17 && bit % 8 == 5));
        flip(name, bit);
    }
    for (const char *const *line = TL_NAMES("1 x a", "1 1 a?", "11111111111111111 1 a"); *line;
         line++) {
        const char *body = text("tensorlith manifest 1\n%s\n", *line);
        put_file(name, text("%s%016lx\n", body,
                            crc64_ecma_refl(0, (const unsigned char *)body, strlen(body))));
        EXPECT(TL_DATA_LOSS, attempt("a", ""));
        assert_null(strstr(test_error.message, "own hash"));
    }
    for (int size = 0; size < 40; size += 11) {
        set_file_size(name, size);
        EXPECT(TL_DATA_LOSS, attempt("a", ""));
        expect_json(verify("a", RECORD), "{'recorded':true,'compared':false}");
    }
    put_file(name, "tensorlith manifest 2\n");
    EXPECT(TL_FAILED_PRECONDITION, attempt("a", RECORD));
    expect_message("version 2");
}

static void a_manifest_elsewhere(void)
{
    make_tree();
    const char *named = text("'manifest':'%s'", in_folder(test_variant));
    EXPECT(TL_NOT_FOUND, attempt("g", text("{%s}", named)));
    put_file(test_variant, "someone's notes");
    EXPECT(TL_DATA_LOSS, attempt("g", text("{%s,'record':true}", named)));
    remove_files(test_variant);
    for (int i = 0; i < 2; i++) verify("g", text("{%s,'record':true}", named));
    assert_int_equal(count_files("manifest"), 0);
    remove_files("g/z");
    expect_json(verify("g", text("{%s}", named)),
                "{'missing':['z/c/0/0/0','z/zarr.json'],'altered':[],'added':[]}");
}

static void files_and_archives(void)
{
    filled("a", PLAIN);
    OK(tl_future_consume(tl_copy_async(in_folder("a"), in_folder("b.npy"), NULL, NULL), ERR));
    OK(tl_future_consume(tl_copy_async(in_folder("a"), in_folder("b.zarr.zip"), NULL, NULL), ERR));
    expect_json(verify("b.npy", RECORD), "{'ok':true,'bytes':896,'without_checksum':['']}");
    expect_json(verify("b.zarr.zip", RECORD), "{'ok':true,'chunks':4}");
    assert_int_equal(count_files("b.npy.tensorlith-manifest"), 1);
    assert_int_equal(count_files("b.zarr.zip.tensorlith-manifest"), 1);
    expect_json(verify("b.zarr.zip", ""), "{'ok':true,'compared':true}");
    flip("b.npy", -1);
    expect_json(verify("b.npy", ""), "{'ok':false,'altered':['b.npy']}");
}

static void bad_requests(void)
{
    filled("a", PLAIN);
    EXPECT(TL_INVALID_ARGUMENT, attempt("a", "{'recrod':true}"));
    expect_message("\"record\"");
    EXPECT(TL_INVALID_ARGUMENT, attempt("a", "{'record':1}"));
    EXPECT(TL_FAILED_PRECONDITION, attempt("nothing", ""));
    const char *in_memory = text("{'driver':'array','array':[1],'dtype':'int8'}");
    EXPECT(TL_INVALID_ARGUMENT, tl_future_consume(tl_verify_async(in_memory, NULL, NULL), ERR));
    const char *cast = text("{'driver':'cast','dtype':'int64','base':'file://%s'}", in_folder("a"));
    expect_json(report_of(tl_verify_async(cast, NULL, NULL)), "{'ok':true,'chunks':4}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(sound_data, PLAIN),
        TEST_WITH(sound_data, SHARDED),
        TEST_WITH(sound_data, NESTED),
        TEST_WITH(sound_data, V2("4,4,4", "'dtype':'>i4','compressor':{'id':'zlib'}")),
        TEST_WITH(no_checksum, RAW),
        TEST_WITH(no_checksum, V3("8,8,4", SHARD("4,4,4", "end", BYTES "," ZSTD))),
        TEST_WITH(no_checksum, V3("4,4,4", BYTES "," BLOSC)),
        TEST(every_damaged_chunk_is_listed),
        TEST(chunks_of_a_shard_fail_alone),
        TEST(large_objects_are_read_in_pieces),
        TEST_WITH(cost_follows_what_is_stored, PLAIN),
        TEST_WITH(cost_follows_what_is_stored, SHARDED),
        TEST(hashed_shards),
        TEST(changes_since_a_record),
        TEST(groups),
        TEST(damaged_metadata),
        TEST(damaged_manifests),
        TEST_WITH(a_manifest_elsewhere, "sums"),
        TEST_WITH(a_manifest_elsewhere, "g/a/sums"),
        TEST(files_and_archives),
        TEST(bad_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
