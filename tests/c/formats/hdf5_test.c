/* Reads the HDF5 samples that tests/fuzz/seeds/hdf5.py writes: whole, damaged, and short of memory.
 */
#include "support.h"

#include <stdio.h>

#include "faults.h"
#include "runtime/future.h"

typedef struct sample {
    char *data;
    int64_t size;
} sample;

static sample load(void)
{
    enum { ROOM = 1 << 17 };
    FILE *file = fopen(text("%s/sample-%s", SAMPLES, test_variant), "rb");
    sample s = {.data = zeroed(ROOM)};
    assert_non_null(file);
    s.size = (int64_t)fread(s.data, 1, ROOM, file);
    assert_int_equal(fclose(file), 0);
    return s;
}

static const char *store(sample s)
{
    const char *path = text("%s/a.h5", test_folder);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(s.data, 1, (size_t)s.size, file), s.size);
    assert_int_equal(fclose(file), 0);
    return path;
}

/* Reads a dataset of 4 by 6 int16 elements. */
static tl_code read_values(const char *url, int16_t *values)
{
    tl_array *array;
    TL_TRY(tl_array_open(url, NULL, &array, ERR));
    const tl_buffer all =
        tl_buffer_dense(values, tl_dtype_find("int16"), 2, (int64_t[]){4, 6}, TL_ORDER_C);
    const tl_code rc = tl_array_read(array, &all, ERR);
    tl_array_release(array);
    return rc;
}

static void each_layout_gives_the_values(void)
{
    const char *path = store(load());
    for (const char *const *name = TL_NAMES("fixed", "growing", "tree", "single", "link0/link7");
         *name; name++) {
        int16_t values[24];
        OK(read_values(text("%s|hdf5:%s", path, *name), values));
        for (int i = 0; i < 24; i++) assert_int_equal(values[i], i);
    }
}

static void a_short_variable_is_padded(void)
{
    int16_t values[24];
    OK(read_values(text("%s|hdf5:x", store(load())), values));
    for (int i = 0; i < 24; i++) assert_int_equal(values[i], i < 12 ? 1 : -32767);
}

static tl_code wait_for(tl_future *future)
{
    return tl_future_consume(future, ERR);
}

/* Lists the root, and reads a few attributes and datasets. */
static tl_code use(const char *const *urls)
{
    tl_group *root;
    TL_TRY(tl_group_open(*urls, NULL, &root, ERR));
    tl_code rc = wait_for(tl_group_list_async(root));
    if (!rc) rc = wait_for(tl_group_attributes_async(root, ""));
    tl_group_release(root);
    while (!rc && *++urls) {
        tl_array *array;
        TL_TRY(tl_array_open(*urls, NULL, &array, ERR));
        rc = wait_for(tl_array_read_new_async(array, TL_ORDER_C));
        tl_array_release(array);
    }
    return rc;
}

static void running_out_of_memory_is_reported(void)
{
    const char *root = text("%s|hdf5:", store(load()));
    const bool is_netcdf = tl_streq(test_variant, "netcdf");
    const char *urls[] = {root,
                          text("%sx", root),
                          is_netcdf ? NULL : text("%stext", root),
                          text("%srecords", root),
                          text("%stree", root),
                          text("%soutside", root),
                          NULL};
    for (int round = 0, fired = true; fired; round += 1 + round / 100) {
        fault_arm((fault){.sites = AT_ALLOCATION, .after = round, .for_good = round % 2});
        const tl_code rc = use(urls);
        fired = fault_disarm();
        if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
    }
}

static tl_code read_level(const char *url, int16_t *values)
{
    tl_array *array;
    TL_TRY(tl_array_open(url, NULL, &array, ERR));
    const tl_buffer all =
        tl_buffer_dense(values, tl_array_dtype(array), 5, (int64_t[]){1, 1, 2, 3, 4}, TL_ORDER_C);
    const tl_code rc = tl_array_read(array, &all, ERR);
    tl_array_release(array);
    return rc;
}

static void stacks_are_read_or_run_out_of_memory(void)
{
    const char *xml = text("%s/a.xml", test_folder);
    test_variant = "bdv";
    assert_int_equal(rename(store(load()), xml), 0);
    test_variant = "stacks";
    const char *urls[] = {text("%s|imaris:0", store(load())), text("%s|bdv:0/0", xml)};
    for (size_t i = 0; i < TL_COUNT(urls); i++)
        for (int round = 0, fired = true; fired; round++) {
            int16_t values[24];
            fault_arm((fault){.sites = AT_ALLOCATION, .after = round});
            const tl_code rc = read_level(urls[i], values);
            fired = fault_disarm();
            if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
            for (int k = 0; !rc && k < 24; k++) assert_int_equal(values[k], k);
        }
}

static void truncation_is_reported(void)
{
    sample s = load();
    for (s.size--; s.size > 8; s.size = s.size * 3 / 4) {
        EXPECT(TL_FAILED_PRECONDITION, use(TL_NAMES(store(s))));
        expect_message("truncated");
    }
}

/* The chunks of "single" have a checksum too, so any byte that matters is covered. */
static void checksums_let_no_damage_through(void)
{
    const sample s = load();
    int failures = 0;
    for (int64_t at = 0; at < s.size; at += random_in(1, 40)) {
        const char bit = (char)(1 << random_in(0, 7));
        int16_t values[24];
        s.data[at] = (char)(s.data[at] ^ bit);
        const tl_code rc = read_values(text("%s|hdf5:single", store(s)), values);
        s.data[at] = (char)(s.data[at] ^ bit);
        failures += rc != TL_OK;
        for (int i = 0; !rc && i < 24; i++) assert_int_equal(values[i], i);
    }
    assert_true(failures > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_WITH(each_layout_gives_the_values, "earliest"),
        TEST_WITH(each_layout_gives_the_values, "latest"),
        TEST_WITH(a_short_variable_is_padded, "netcdf"),
        TEST_WITH(running_out_of_memory_is_reported, "earliest"),
        TEST_WITH(running_out_of_memory_is_reported, "latest"),
        TEST_WITH(running_out_of_memory_is_reported, "netcdf"),
        TEST(stacks_are_read_or_run_out_of_memory),
        TEST_WITH(truncation_is_reported, "earliest"),
        TEST_WITH(truncation_is_reported, "latest"),
        TEST_WITH(checksums_let_no_damage_through, "latest"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
