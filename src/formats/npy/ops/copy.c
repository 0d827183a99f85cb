/* Streams the array of a copy into a .npy file. */
#include "formats/npy/npy.h"
#include "ops/copy/file.h"

typedef struct file {
    const tl_copy *copy;
    tl_sink *sink;
} file;

static tl_code check_dtype(tl_arena *arena, const tl_dtype *dtype, tl_error *err)
{
    return tl_npy_make_header(arena, dtype, 0, NULL, &(tl_bytes){0}, err);
}

static tl_code append(void *arg, tl_bytes run, tl_error *err)
{
    const file *f = arg;
    return tl_copy_writing(f->copy, tl_sink_append(f->sink, run.data, run.size, err), err);
}

static tl_code write_array(tl_copy *copy, tl_sink *sink, tl_error *err)
{
    const tl_array *values = copy->items[0]->values;
    file f = {.copy = copy, .sink = sink};
    tl_bytes header;
    TL_TRY(tl_npy_make_header(&copy->base.arena, tl_array_dtype(values), tl_array_rank(values),
                              values->shape, &header, err));
    TL_TRY(append(&f, header, err));
    return tl_array_stream(values, append, &f, err);
}

const tl_file_writer tl_npy_writer = {
    .format = &tl_npy_format, .check_dtype = check_dtype, .write = write_array};
