/* Creates a sharded array in the given folder, writes a region and reads a strided slice back. */
#include <stdio.h>

#include <tensorlith/tensorlith.h>

enum { ROWS = 200, COLUMNS = 300, TOP = 1000, LEFT = 2000, STEP = 10 };

int main(int argc, char **argv)
{
    static uint16_t written[ROWS][COLUMNS], read[ROWS / STEP][COLUMNS / STEP];
    if (argc != 2) {
        fprintf(stderr, "usage: %s NEW_FOLDER\n", argv[0]);
        return 2;
    }
    for (int y = 0; y < ROWS; y++)
        for (int x = 0; x < COLUMNS; x++) written[y][x] = (uint16_t)(y * COLUMNS + x);

    const tl_dtype *uint16 = tl_dtype_find("uint16");
    const tl_open_options options = {
        .flags = TL_CREATE,
        .dtype = uint16,
        .rank = 2,
        .shape = (int64_t[]){1000000, 1000000},
        .schema = "{\"chunk_layout\": {\"write_chunk\": {\"shape\": [1024, 1024]},"
                  "                    \"read_chunk\": {\"shape\": [64, 64]}}}",
    };
    const tl_term whole[] = {tl_slice(TOP, TOP + ROWS, 1), tl_slice(LEFT, LEFT + COLUMNS, 1)};
    const tl_term sparse[] = {tl_slice(TOP, TOP + ROWS, STEP),
                              tl_slice(LEFT, LEFT + COLUMNS, STEP)};
    const tl_buffer source =
        tl_buffer_dense(written, uint16, 2, (int64_t[]){ROWS, COLUMNS}, TL_ORDER_C);
    const tl_buffer target =
        tl_buffer_dense(read, uint16, 2, (int64_t[]){ROWS / STEP, COLUMNS / STEP}, TL_ORDER_C);

    tl_error err;
    tl_array *array = NULL, *region = NULL, *slice = NULL;
    tl_code rc = tl_array_open(argv[1], &options, &array, &err);
    if (!rc) rc = tl_array_index(array, whole, 2, TL_INDEX_DEFAULT, &region, &err);
    if (!rc) rc = tl_array_write(region, &source, &err);
    if (!rc) rc = tl_array_index(array, sparse, 2, TL_INDEX_DEFAULT, &slice, &err);
    if (!rc) rc = tl_array_read(slice, &target, &err);
    tl_array_release(slice);
    tl_array_release(region);
    tl_array_release(array);
    if (rc) {
        fprintf(stderr, "%s: %s\n", tl_code_name(rc), err.message);
        return 1;
    }

    int wrong = 0;
    for (int y = 0; y < ROWS; y += STEP)
        for (int x = 0; x < COLUMNS; x += STEP) wrong += read[y / STEP][x / STEP] != written[y][x];
    printf("Wrote %d x %d values and read every %dth back: %d wrong\n", ROWS, COLUMNS, STEP, wrong);
    return wrong != 0;
}
