/* Loads, converts and compares other programs' checkpoints, also while allocations fail. */
#include "faults.h"
#include "kv/archive.h"
#include "kv/kv.h"
#include "runtime/future.h"
#include "support.h"

#define BYTES(literal) literal, sizeof(literal) - 1

/* The pickle of a tensor of shape (2, 2): every other element of a storage of eight floats. */
#define TENSOR                                                                                     \
    "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\10tQ"      \
    "K\0K\2K\2\x86K\4K\2\x86\x89}tR"
#define TREE "\x80\2}(U\1m}U\1w" TENSOR "sU\4stepK\7u."
#define ONE "\0\0\x80\x3f"
#define TWO "\0\0\0\x40"
#define STORAGE ONE "...." TWO "...." TWO "...." ONE "...."
#define LEGACY(pickle) "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}." pickle
#define LEGACY_STORAGES "]U\0010a.\10\0\0\0\0\0\0\0" STORAGE

static const float expected[] = {1, 2, 2, 1};
static tl_context *context;

static const char *url_of(const char *name)
{
    return text("file://%s/%s", test_folder, name);
}

static tl_kvstore *open_store(const char *url)
{
    tl_kvstore *store;
    OK(tl_kvstore_open(url, context, &store, ERR));
    OK(tl_kvstore_keep(&test_arena, store, ERR));
    tl_kvstore_release(store);
    return store;
}

static void put_in(const tl_kvstore *store, const char *key, const char *data, size_t size)
{
    OK(tl_kv_put(store, key, data, size, NULL, &(tl_generation){0}, ERR));
}

static void put(const char *key, const char *data, size_t size)
{
    put_in(open_store(url_of("")), key, data, size);
}

static void put_text(const char *key, const char *content)
{
    put(key, content, strlen(content));
}

static void write_zipped(void)
{
    const tl_kvstore *store = open_store(url_of("zipped|zip:"));
    OK(store->kv->ops->archive->begin(store, false, ERR));
    put_in(store, "a/data.pkl", BYTES(TREE));
    put_in(store, "a/data/0", BYTES(STORAGE));
    OK(store->kv->ops->archive->finish(store, TL_OK, ERR));
}

static void write_npz(void)
{
    const tl_kvstore *store = open_store(url_of("npz|zip:"));
    OK(store->kv->ops->archive->begin(store, false, ERR));
    put_in(store, "m.w.npy",
           BYTES("\x93NUMPY\1\0\x33\0{'descr':'<f4','fortran_order':False,'shape':(2,2)}" ONE TWO
                     TWO ONE));
    OK(store->kv->ops->archive->finish(store, TL_OK, ERR));
}

static void write_legacy(void)
{
    put("legacy", BYTES(LEGACY(TREE) LEGACY_STORAGES));
}

#define OBJECT(name, state) "ctorch.distributed.checkpoint.metadata\n" name "\n)\x81}(" state "ub"
#define PLACE(file, size) OBJECT("Info", "U\15relative_pathU\1" file "U\6offsetK\0U\6lengthK" size)

static void write_dcp(void)
{
    static const char piece[0xc8] = LEGACY(TENSOR ".") LEGACY_STORAGES;
    static const char step[0x20] = LEGACY("K\7.") "].";
    put("dcp/w", piece, sizeof piece);
    put("dcp/s", step, sizeof step);
    /* clang-format off */
    put("dcp/.metadata", BYTES("\x80\2" OBJECT("Metadata",
        "U\23state_dict_metadata}(U\3m.w" OBJECT("TensorStorageMetadata",
            "U\12properties" OBJECT("Properties", "U\5dtypectorch\nfloat32\n") "U\4sizeK\2K\2\x86"
            "U\6chunks]" OBJECT("Chunk", "U\7offsetsK\0K\0\x86U\5sizesK\2K\2\x86") "a")
        "U\4step" OBJECT("BytesStorageMetadata", "") "u"
        "U\14planner_data}U\3m.wU\1mU\1w\x86s"
        "U\14storage_data}("
            OBJECT("Index", "U\3fqnU\3m.wU\6offsetK\0K\0\x86") PLACE("w", "\xc8")
            OBJECT("Index", "U\3fqnU\4step") PLACE("s", "\x20") "u") "."));
    /* clang-format on */
}

static void write_orbax(void)
{
    static const char array[] = "{'zarr_format':2,'shape':%s,'chunks':%s,'dtype':'%s','order':'C',"
                                "'compressor':null,'filters':null,'fill_value':null}";
    put_text(
        "orbax/_METADATA",
        text("{'tree_metadata':{'a':{'key_metadata':[{'key':'m'},{'key':'w'}],"
             "'value_metadata':{'value_type':'jax.Array'}},"
             "'b':{'key_metadata':[{'key':'step'}],'value_metadata':{'value_type':'scalar'}}}}"));
    put_text("orbax/m.w/.zarray", text(array, "[2,2]", "[2,2]", "<f4"));
    put("orbax/m.w/0.0", BYTES(ONE TWO TWO ONE));
    put_text("orbax/step/.zarray", text(array, "[]", "[]", "|i1"));
    put("orbax/step/0", BYTES("\7"));
}

#define COUNT(byte) byte "\0\0\0\0\0\0\0"

/* One block of Q8_0 with the scale 0.5. */
static void write_gguf(void)
{
    put("gguf",
        BYTES("GGUF\3\0\0\0" COUNT("\1") COUNT("\1")
                  COUNT("\21") "general.alignment\4\0\0\0\1\0\0\0" COUNT("\3") "m.w\1\0\0\0" COUNT(
                      "\40") "\10\0\0\0" COUNT("\0") "\0\x38\2\4\4\2"
                                                     "\0\0\0\0" COUNT("\0") COUNT("\0")
                                                         COUNT("\0")));
}

static const struct {
    const char *name;
    void (*write)(void);
    bool is_flat;
} kinds[] = {{"zipped", write_zipped}, {"legacy", write_legacy}, {"dcp", write_dcp},
             {"orbax", write_orbax},   {"npz", write_npz, true}, {"gguf", write_gguf, true}};

/* Whatever succeeds must be right. */
static tl_code load_and_check(const char *url, bool is_flat)
{
    tl_future *future = tl_load_async(url, NULL, context);
    const tl_code rc = tl_future_consume(tl_future_retain(future), ERR);
    const tl_checkpoint *loaded = tl_future_value(future);
    if (!rc) {
        assert_int_equal(loaded->count, 1);
        assert_string_equal(*loaded->names, "m.w");
        assert_memory_equal(loaded->buffers->data, expected, sizeof expected);
        assert_true(is_flat == !strstr(loaded->tree, "[\"step\",{\"value\":7}]"));
    }
    tl_future_release(future);
    return rc;
}

static tl_code diff_and_check(const char *a, const char *b)
{
    tl_future *future = tl_diff_async(a, b, NULL, context);
    const tl_code rc = tl_future_consume(tl_future_retain(future), ERR);
    if (!rc)
        assert_ptr_equal(strstr(tl_future_value(future), "{\"equal\":true"),
                         tl_future_value(future));
    tl_future_release(future);
    return rc;
}

static void allocations_fail(void)
{
    size_t k = 0;
    while (strcmp(kinds[k].name, test_variant) != 0) k++;
    OK(tl_context_create("{\"file_io_sync\":false}", NULL, &context, ERR));
    kinds[k].write();
    const char *source = url_of(test_variant), *folder = url_of("copy"),
               *model = url_of("m.safetensors");
    bool was_reached = true;
    for (int64_t moment = 0; was_reached; moment += random_in(1, 2 + moment / 8)) {
        fault_arm((fault){.sites = AT_ALLOCATION, .after = moment});
        tl_code rc = load_and_check(source, kinds[k].is_flat);
        if (!rc)
            rc = tl_future_consume(tl_copy_async(source, model,
                                                 "{\"max_shard_size\":\"1KB\",\"overwrite\":true}",
                                                 context),
                                   ERR);
        if (!rc) rc = diff_and_check(source, model);
        was_reached = fault_disarm();
        if (!was_reached || rc != TL_RESOURCE_EXHAUSTED) OK(rc);
    }
    OK(tl_future_consume(tl_copy_async(source, folder, NULL, context), ERR));
    OK(load_and_check(folder, kinds[k].is_flat));
    OK(load_and_check(model, kinds[k].is_flat));
    tl_context_release(context);
    context = NULL;
}

static void objects_stay_in_the_tree_on_request(void)
{
    put("odd", BYTES(LEGACY("\x80\2}(U\1w" TENSOR "U\4argscargparse\nNamespace\n)\x81u.")
                         LEGACY_STORAGES));
    assert_int_equal(tl_future_consume(tl_load_async(url_of("odd"), NULL, NULL), NULL),
                     TL_UNIMPLEMENTED);
    tl_future *future = tl_load_async(url_of("odd"), "{\"objects\":true}", NULL);
    OK(tl_future_consume(tl_future_retain(future), ERR));
    const tl_checkpoint *loaded = tl_future_value(future);
    assert_non_null(strstr(loaded->tree, "[\"args\",{\"object\":"));
    assert_memory_equal(loaded->buffers->data, expected, sizeof expected);
    tl_future_release(future);
}

static void keys_of_unknown_type_stay_in_the_tree_on_request(void)
{
    put_text("keys/_METADATA",
             text("{'tree_metadata':{'a':{'key_metadata':[{'key':'seen'},{'key':'3'}],"
                  "'value_metadata':{'value_type':'None'}}}}"));
    assert_int_equal(tl_future_consume(tl_load_async(url_of("keys"), NULL, NULL), NULL),
                     TL_UNIMPLEMENTED);
    tl_future *future = tl_load_async(url_of("keys"), "{\"objects\":true}", NULL);
    OK(tl_future_consume(tl_future_retain(future), ERR));
    const tl_checkpoint *loaded = tl_future_value(future);
    assert_non_null(strstr(loaded->tree, "[\"seen\",{\"dict\":[[{\"spelled\":\"3\"},"));
    tl_future_release(future);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(allocations_fail, "zipped"),
        TEST_WITH(allocations_fail, "legacy"),
        TEST_WITH(allocations_fail, "dcp"),
        TEST_WITH(allocations_fail, "orbax"),
        TEST_WITH(allocations_fail, "npz"),
        TEST_WITH(allocations_fail, "gguf"),
        TEST(objects_stay_in_the_tree_on_request),
        TEST(keys_of_unknown_type_stay_in_the_tree_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
