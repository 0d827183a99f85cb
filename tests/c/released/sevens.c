/* The program in the first release's page on C, which must keep working. */
#include <stdio.h>
#include <tensorlith/tensorlith.h>

int main(void)
{
    const tl_open_options options = {.flags = TL_CREATE,
                                     .dtype = tl_dtype_find("int32"),
                                     .rank = 1,
                                     .shape = (int64_t[]){3},
                                     .fill_value = &(int32_t){7}};
    tl_array *array;
    tl_error err;
    if (tl_array_open("sevens.zarr", &options, &array, &err)) return puts(err.message), 1;

    tl_future *reading = tl_array_read_new_async(array, TL_ORDER_C);
    tl_array_release(array); /* The read holds a reference of its own. */
    if (tl_future_result(reading, &err)) return puts(err.message), 1;
    const tl_buffer *values = tl_future_value(reading);
    printf("%d\n", ((const int32_t *)values->data)[2]);
    tl_future_release(reading);
}
