/* For native_zarrs.py: reads a 3-dimensional array in cubes, each into fresh memory, and prints how
 * many bytes that was. With a file of the values in C order, it compares each cube with those. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tensorlith/tensorlith.h>

enum { RANK = 3, MOST_THREADS = 64 };

static tl_array *array;
static int64_t side;
static const char *expected;
static _Atomic int64_t next_block, bytes_read;

static _Noreturn void fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    _Exit(1);
}

static void compare(const tl_buffer *block, const int64_t *corner)
{
    const int64_t *shape = tl_array_shape(array), size = block->strides[2];
    for (int64_t z = 0; z < block->shape[0]; z++)
        for (int64_t y = 0; y < block->shape[1]; y++) {
            const int64_t at = ((corner[0] + z) * shape[1] + corner[1] + y) * shape[2] + corner[2];
            if (memcmp((char *)block->data + z * block->strides[0] + y * block->strides[1],
                       expected + at * size, (size_t)block->strides[1]) != 0)
                fail("The values are wrong");
        }
}

static void *read_blocks(void *unused)
{
    const int64_t *shape = tl_array_shape(array);
    for (;;) {
        int64_t rest = next_block++, corner[RANK], extents[RANK];
        tl_term terms[RANK];
        for (int d = RANK; d-- > 0;) {
            const int64_t count = (shape[d] + side - 1) / side;
            corner[d] = rest % count * side;
            extents[d] = shape[d] - corner[d] < side ? shape[d] - corner[d] : side;
            terms[d] = tl_slice(corner[d], corner[d] + extents[d], 1);
            rest /= count;
        }
        if (rest) return unused;
        tl_error err;
        tl_array *view;
        tl_buffer *block;
        if (tl_array_index(array, terms, RANK, TL_INDEX_DEFAULT, &view, &err) ||
            tl_buffer_create(tl_array_dtype(array), RANK, extents, TL_ORDER_C, &block, &err) ||
            tl_array_read(view, block, &err))
            fail(err.message);
        if (expected) compare(block, corner);
        bytes_read += block->shape[0] * block->strides[0];
        tl_buffer_destroy(block);
        tl_array_release(view);
    }
}

int main(int argc, char **argv)
{
    if (argc < 4) fail("usage: read_blocks ARRAY SIDE THREADS [VALUES]");
    side = strtoll(argv[2], NULL, 10);
    const long count = strtol(argv[3], NULL, 10);
    tl_error err;
    if (tl_array_open(argv[1], NULL, &array, &err)) fail(err.message);
    if (tl_array_rank(array) != RANK || side < 1 || count < 1 || count > MOST_THREADS)
        fail("The rank, the side or the number of threads is out of range");
    if (argc > 4) {
        const int file = open(argv[4], O_RDONLY);
        expected = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
        if (expected == MAP_FAILED) fail("The values cannot be mapped");
    }
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, read_blocks, NULL)) fail("No thread can be started");
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%" PRId64 "\n", (int64_t)bytes_read);
    return 0;
}
