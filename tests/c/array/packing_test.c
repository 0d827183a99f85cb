/* The CF attributes for packing and missing values. */
#include "array/cf/packing.h"

#include <math.h>

#include "support.h"

static tl_code read_packing(const char *type, const char *attributes, const void *fill,
                            tl_cf_packing *out)
{
    return tl_cf_packing_read(&test_arena, tl_dtype_find(type),
                              tl_json_literal(&test_arena, text("%s", attributes)), fill, out, ERR);
}

static void expect_values(const char *type, const char *attributes, const void *fill,
                          const void *elements, const double *expected)
{
    tl_cf_packing packing;
    double values[4];
    OK(read_packing(type, attributes, fill, &packing));
    assert_false(tl_cf_is_plain(&packing, tl_dtype_find(type)));
    tl_cf_unpack(&packing, elements, 4, values);
    for (int i = 0; i < 4; i++)
        assert_true(isnan(expected[i]) ? isnan(values[i]) : values[i] == expected[i]);
}

static void markers_and_packing(void)
{
    expect_values("int16",
                  "{'scale_factor':0.5,'add_offset':[10],'_FillValue':-1,'missing_value':[7,1e9]}",
                  NULL, (int16_t[]){-1, 7, 4, -2}, (double[]){NAN, NAN, 12, 9});
    expect_values("float32", "{'missing_value':1e20,'_FillValue':'AAAAAAAA8D8='}", &(float){3},
                  (float[]){1e20f, 1, 2, 3}, (double[]){NAN, NAN, 2, NAN});
    expect_values("int64", "{'_FillValue':-9223372036854775806}", NULL,
                  (int64_t[]){INT64_MIN + 2, INT64_MIN + 3, 0, 1}, (double[]){NAN, -0x1p63, 0, 1});
}

static void the_stated_sign(void)
{
    expect_values("int8", "{'_Unsigned':'true','_FillValue':-1,'missing_value':254}", NULL,
                  (int8_t[]){-1, -2, -3, 1}, (double[]){NAN, NAN, 253, 1});
    expect_values("uint8", "{'_Unsigned':'false'}", NULL, (uint8_t[]){255, 128, 0, 1},
                  (double[]){-1, -128, 0, 1});
}

static void valid_ranges(void)
{
    const int16_t elements[] = {0, 2, 4, 6};
    expect_values("int16", "{'scale_factor':2,'valid_range':[2,4]}", NULL, elements,
                  (double[]){NAN, 4, 8, NAN});
    expect_values("int16", "{'scale_factor':2,'valid_max':4.0}", NULL, elements,
                  (double[]){0, 4, NAN, NAN});
}

static void plain_and_bad_attributes(void)
{
    tl_cf_packing packing;
    OK(read_packing("float32", "{'_FillValue':'NaN','units':'K'}", NULL, &packing));
    assert_true(tl_cf_is_plain(&packing, tl_dtype_find("float32")));
    EXPECT(TL_FAILED_PRECONDITION, read_packing("int16", "{'scale_factor':'2'}", NULL, &packing));
    expect_message("scale_factor");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(markers_and_packing), TEST(the_stated_sign),
                                       TEST(valid_ranges), TEST(plain_and_bad_attributes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
