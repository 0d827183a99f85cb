/* Safetensors files for tests. */
#ifndef TL_TESTS_WEIGHTS_H
#define TL_TESTS_WEIGHTS_H

#include <stdio.h>

#include "compress/compress.h"
#include "support.h"

/* `header` goes through `text`. */
static inline tl_bytes weights_bytes(const char *header, const void *data, int64_t size)
{
    const char *json = text("%s", header);
    const uint64_t length = strlen(json);
    char *bytes = zeroed(8 + (int64_t)length + size);
    memcpy(mempcpy(mempcpy(bytes, &length, 8), json, length), data, (size_t)size);
    return (tl_bytes){bytes, 8 + (int64_t)length + size};
}

/* Returns the file's path, in the test's folder. */
static inline const char *write_file(const char *name, tl_bytes bytes)
{
    const char *path = text("%s/%s", test_folder, name);
    remove(path);
    FILE *file = fopen(path, "wb");
    assert_int_equal(fwrite(bytes.data, 1, (size_t)bytes.size, file), bytes.size);
    fclose(file);
    return path;
}

static inline const char *write_text(const char *name, const char *content)
{
    return write_file(name, (tl_bytes){text("%s", content), (int64_t)strlen(content)});
}

/* "a/b" is {1, 2, 3, 4} in 2 by 2 bytes. "z", and a zero after that, is 4 packed floats. */
static inline void write_sharded_model(void)
{
    write_file("one.safetensors",
               weights_bytes("{'__metadata__':{'format':'c'},"
                             "'a/b':{'dtype':'U8','shape':[2,2],'data_offsets':[0,4]}}",
                             "\1\2\3\4", 4));
    write_file("two.safetensors",
               weights_bytes("{'z\\u0000':{'dtype':'F4','shape':[4],'data_offsets':[0,2]}}",
                             "\x21\x43", 2));
    write_text("x.safetensors.index.json",
               "{'metadata':{'total_size':6,'format':0},"
               "'weight_map':{'z\\u0000':'two.safetensors','a/b':'one.safetensors'}}");
}

#endif
