// Creates an array in the given folder, fills it in one atomic commit and reads a row back.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

#include <tensorlith/tensorlith.hpp>

static bool write_and_read(const char *folder)
{
    const int64_t shape[] = {100, 200};
    std::vector<float> values(100 * 200);
    std::iota(values.begin(), values.end(), 0.0F);

    tl::transaction transaction;
    tl::check(tl_transaction_create(TL_ATOMIC, transaction.out(), tl::err()));
    tl_open_options options = {};
    options.flags = TL_CREATE;
    options.dtype = tl_dtype_find("float32");
    options.rank = 2;
    options.shape = shape;
    options.transaction = transaction;

    tl::array array;
    tl::check(tl_array_open(folder, &options, array.out(), tl::err()));
    const tl_buffer source = tl_buffer_dense(values.data(), options.dtype, 2, shape, TL_ORDER_C);
    tl::check(tl_array_write(array, &source, tl::err()));
    tl::check(tl_transaction_commit(transaction, tl::err()));
    tl::check(tl_array_with_transaction(array, nullptr, array.out(), tl::err()));

    tl::array row = array; // Another reference.
    const tl_term seventh = tl_index(7);
    tl::check(tl_array_index(row, &seventh, 1, TL_INDEX_DEFAULT, row.out(), tl::err()));
    const tl::future reading(tl_array_read_new_async(row, TL_ORDER_C));
    const auto *read = static_cast<const float *>(tl::await<tl_buffer>(reading).data);

    tl::text schema;
    tl::check(tl_array_schema(row, schema.out(), tl::err()));
    std::cout << schema.get() << '\n';
    return std::equal(read, read + shape[1], values.begin() + 7 * shape[1]);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        std::cerr << "usage: " << argv[0] << " NEW_FOLDER\n";
        return 2;
    }
    try {
        return write_and_read(argv[1]) ? 0 : 1;
    } catch (const tl::error &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
