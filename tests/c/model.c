/* Keeps an array and its model in step, by the most naive means. */
#include "model.h"

const char *on_disk(const char *name)
{
    return text("{'driver':'file','path':'%s/%s/','file_io_sync':false}", test_folder, name);
}

const char *array_spec(const char *kvstore, const char *layout, const int64_t *shape)
{
    return text("{'driver':'%s','kvstore':%s,'metadata':{'shape':[%d,%d,%d],'fill_value':%d,%s}}",
                strstr(layout, "chunk_grid") ? "zarr3" : "zarr", kvstore, (int)shape[0],
                (int)shape[1], (int)shape[2], FILL, layout);
}

static void release_array(void *array)
{
    tl_array_release(array);
}

tl_array *keep_array(tl_array *array)
{
    OK(tl_arena_adopt(&test_arena, array, release_array, ERR));
    return array;
}

model model_from_spec(const char *spec, const int64_t *shape)
{
    const int64_t count = shape[0] * shape[1] * shape[2];
    model m = {NULL, {shape[0], shape[1], shape[2]}, zeroed(4 * count)};
    for (int64_t i = 0; i < count; i++) m.values[i] = FILL;
    OK(tl_array_open(spec, &(tl_open_options){.flags = TL_OPEN | TL_CREATE}, &m.array, ERR));
    keep_array(m.array);
    return m;
}

model model_create(const char *kvstore, const char *layout, const int64_t *shape)
{
    return model_from_spec(array_spec(kvstore, layout, shape), shape);
}

region box_region(const int64_t *start, const int64_t *count)
{
    return (region){{start[0], start[1], start[2]}, {count[0], count[1], count[2]}, {1, 1, 1}};
}

region whole_region(const model *m)
{
    return box_region(SHAPE(0, 0, 0), m->shape);
}

region random_region(const model *m)
{
    region r = whole_region(m);
    for (int d = 0; d < 3; d++) {
        if (random_in(0, 2)) {
            const int64_t a = random_in(0, m->shape[d] - 1), b = random_in(0, m->shape[d] - 1);
            r.step[d] = random_in(0, 1) ? 1 : random_in(2, 9);
            r.start[d] = tl_min(a, b);
            r.count[d] = tl_abs(a - b) / r.step[d] + 1;
        }
        if (random_in(0, 3)) continue;
        r.start[d] += (r.count[d] - 1) * r.step[d];
        r.step[d] = -r.step[d];
    }
    return r;
}

int64_t region_size(region r)
{
    return r.count[0] * r.count[1] * r.count[2];
}

tl_array *region_view(const tl_array *array, region r)
{
    tl_term terms[3];
    for (int d = 0; d < 3; d++) {
        const int64_t last = r.start[d] + (r.count[d] - 1) * r.step[d];
        terms[d] = tl_slice(r.start[d], r.step[d] > 0 ? last + 1 : last - 1, r.step[d]);
    }
    tl_array *view;
    OK(tl_array_index(array, terms, 3, TL_INDEX_DEFAULT, &view, ERR));
    return keep_array(view);
}

tl_buffer region_buffer(region r, int32_t *values)
{
    return tl_buffer_dense(values ? values : zeroed(4 * region_size(r)), tl_dtype_find("int32"), 3,
                           r.count, TL_ORDER_C);
}

int32_t *model_at(const model *m, region r, int64_t i)
{
    const int64_t z = r.start[0] + i / r.count[2] / r.count[1] * r.step[0];
    const int64_t y = r.start[1] + i / r.count[2] % r.count[1] * r.step[1];
    const int64_t x = r.start[2] + i % r.count[2] * r.step[2];
    return &m->values[(z * m->shape[1] + y) * m->shape[2] + x];
}

tl_buffer model_change(model *m, region r)
{
    const tl_buffer buffer = region_buffer(r, NULL);
    int32_t *values = buffer.data;
    for (int64_t i = 0; i < region_size(r); i++)
        *model_at(m, r, i) = values[i] = (int32_t)random_in(FILL + 1, 1 << 20);
    return buffer;
}

void model_write(model *m, region r)
{
    const tl_buffer source = model_change(m, r);
    OK(tl_array_write(region_view(m->array, r), &source, ERR));
}

void model_check(const model *m, region r)
{
    const tl_buffer target = region_buffer(r, NULL);
    OK(tl_array_read(region_view(m->array, r), &target, ERR));
    const int32_t *values = target.data;
    for (int64_t i = 0; i < region_size(r); i++)
        if (values[i] != *model_at(m, r, i))
            fail_msg("Element %d is %d, not %d", (int)i, values[i], *model_at(m, r, i));
}

int32_t *model_snapshot(const model *m)
{
    const int64_t size = 4 * region_size(whole_region(m));
    return memcpy(zeroed(size), m->values, (size_t)size);
}

void model_check_old_or_new(const model *m, const int32_t *before, const int64_t *chunk)
{
    enum { NOT_OLD = 1, NOT_NEW = 2 };
    const region all = whole_region(m);
    const tl_buffer target = region_buffer(all, NULL);
    OK(tl_array_read(region_view(m->array, all), &target, ERR));
    const int32_t *values = target.data;
    int *seen = zeroed(region_size(all) * (int64_t)sizeof *seen);
    for (int64_t i = 0; i < region_size(all); i++) {
        const int64_t z = i / m->shape[2] / m->shape[1], y = i / m->shape[2] % m->shape[1];
        int *cell = &seen[(z / chunk[0] * m->shape[1] + y / chunk[1]) * m->shape[2] +
                          i % m->shape[2] / chunk[2]];
        *cell |= (values[i] != before[i] ? NOT_OLD : 0) | (values[i] != m->values[i] ? NOT_NEW : 0);
        assert_int_not_equal(*cell, NOT_OLD | NOT_NEW);
    }
}
