/* Damages the chunks and the metadata of Zarr arrays that have strings, structs, filters and uneven
 * grids. A read may give other values or an error, but stays within its memory. */
#include "support.h"

#include <stdio.h>

enum { COUNT = 12, MOST_BYTES = 4096 };

static tl_code open_array(const char *members, tl_array **out)
{
    return tl_array_open(text("{'kvstore':{'driver':'file','path':'%s/'},"
                              "'context':{'file_io_sync':false},%s}",
                              test_folder, members),
                         NULL, out, ERR);
}

static tl_buffer *buffer_for(const tl_array *array)
{
    tl_buffer *buffer;
    OK(tl_buffer_create(tl_array_dtype(array), tl_array_rank(array), tl_array_shape(array),
                        TL_ORDER_C, &buffer, ERR));
    OK(tl_arena_adopt(&test_arena, buffer, tl_buffer_destroy, ERR));
    return buffer;
}

/* Creates the variant's array, and checks that it holds what is written to it, and then rewritten.
 */
static tl_array *create_filled(void)
{
    tl_array *array;
    OK(open_array(text("'create':true,'schema':{'domain':{'shape':[%d]}},%s", COUNT, test_variant),
                  &array));
    const tl_buffer *data = buffer_for(array), *back = buffer_for(array);
    const size_t size = tl_dtype_size(data->dtype);
    const bool has_strings = tl_dtype_holds_strings(data->dtype);
    tl_string **strings = data->data, **found = back->data;
    for (size_t i = 0; i < COUNT; i++) {
        if (has_strings)
            strings[i] = tl_string_create("abcdefghijkl", i);
        else
            *(char *)memset((char *)data->data + i * size, 0, size) = (char)(i % 3 > 0);
    }
    OK(tl_array_write(array, data, ERR));
    OK(tl_array_write(array, data, ERR));
    OK(tl_array_read(array, back, ERR));
    for (size_t i = 0; has_strings && i < COUNT; i++)
        assert_string_equal(tl_string_data(found[i]), tl_string_data(strings[i]));
    if (!has_strings) assert_memory_equal(back->data, data->data, COUNT * size);
    return array;
}

static size_t load(const char *name, char *content)
{
    FILE *file = fopen(text("%s/%s", test_folder, name), "rb");
    assert_non_null(file);
    const size_t size = fread(content, 1, MOST_BYTES, file);
    fclose(file);
    return size;
}

static void save(const char *name, const char *content, size_t size)
{
    remove_files(name);
    FILE *file = fopen(text("%s/%s", test_folder, name), "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(content, 1, size, file), size);
    fclose(file);
}

static bool is_version_3(void)
{
    return strstr(test_variant, "zarr3");
}

static void damaged_chunks(void)
{
    tl_array *array = create_filled();
    const tl_buffer *back = buffer_for(array);
    const char *key = is_version_3() ? "c/0" : "0";
    char content[MOST_BYTES];
    const size_t size = load(key, content);
    for (size_t i = 0; i < size; i++) {
        save(key, content, i);
        assert_int_not_equal(tl_array_read(array, back, ERR), TL_OK);
        expect_message(test_folder);
        const char intact = content[i];
        content[i] = (char)random_in(0, 255);
        save(key, content, size);
        const tl_code rc = tl_array_read(array, back, ERR);
        if (rc && rc != TL_DATA_LOSS) EXPECT(TL_FAILED_PRECONDITION, rc);
        content[i] = intact;
    }
    tl_array_release(array);
}

static void damaged_metadata(void)
{
    tl_array_release(create_filled());
    const char *key = is_version_3() ? "zarr.json" : ".zarray";
    char content[MOST_BYTES];
    const size_t size = load(key, content);
    int refused = 0;
    for (size_t i = 0; i < size; i++) {
        const char intact = content[i];
        if (strchr("\"{}[]:,", intact)) continue;
        content[i] = (char)random_in('0', '9');
        save(key, content, size);
        tl_array *array;
        refused +=
            open_array("'driver':'auto'", &array) || tl_array_read(array, buffer_for(array), ERR);
        tl_array_release(array);
        content[i] = intact;
    }
    assert_true(refused > 0);
}

#define V2(dtype, more) "'driver':'zarr','metadata':{'chunks':[8],'dtype':" dtype "," more "}"
#define V3(dtype, grid, codecs)                                                                    \
    "'driver':'zarr3','dtype':" dtype ",'metadata':{'chunk_grid':" grid ",'codecs':[" codecs "]}"
#define EVEN "{'name':'regular','configuration':{'chunk_shape':[8]}}"
#define UNEVEN                                                                                     \
    "{'name':'rectilinear','configuration':{'kind':'inline','chunk_shapes':[[[2,2],4,6]]}}"
#define SHARD "{'id':'sharding_indexed','chunk_shape':[2],'index_codecs':[]}"
#define BOTH(name, variant)                                                                        \
    NAMED_TEST("damaged_chunks " name, damaged_chunks, variant),                                   \
        NAMED_TEST("damaged_metadata " name, damaged_metadata, variant)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH("strings", V2("'|O'", "'filters':[{'id':'vlen-utf8'}],'compressor':null")),
        BOTH("bits", V2("'|b1'", "'filters':[{'id':'packbits'}],'compressor':null")),
        BOTH("delta", V2("'>i8'", "'filters':[{'id':'delta','astype':'>i2'},{'id':'shuffle'}],"
                                  "'compressor':{'id':'lzma','format':3,'filters':[{'id':33}]}")),
        BOTH("struct", V2("[['a','>u2',[2]],['b','>U1']]",
                          "'fill_value':'AAAAAQAAAEE=','compressor':{'id':'lz4'}")),
        BOTH("enclosed", V3("'string'", EVEN, SHARD ",'lz4'")),
        BOTH("uneven", V3("[['t','M8[s]'],['s','S3']]", UNEVEN, SHARD)),
        BOTH("cast",
             V3("'int16'", UNEVEN,
                "{'id':'scale_offset','offset':-1,'scale':3},"
                "{'id':'cast_value','data_type':'float32','scalar_map':{'decode':[['NaN',3]]}}")),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
