/* HDF5 and netCDF-4 files. Checksums pass, so that changes reach what lies behind them. */
#include "formats/hdf5/reader.h"
#include "fuzz.h"

enum { MOST_MEMBERS = 24 };

// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*): the linker chooses the name.
__typeof__(tl_hdf5_verify) __wrap_tl_hdf5_verify;

// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*)
tl_code __wrap_tl_hdf5_verify(const tl_hdf5_reader *r, int64_t address, tl_bytes bytes,
                              uint32_t checksum)
{
    return TL_OK;
}

static void read_members(tl_arena *arena, const tl_group *group, int *left)
{
    fuzz_job(arena, tl_group_attributes_async(group, ""));
    fuzz_job(arena, tl_group_details_async(group, ""));
    const tl_key_list *names = fuzz_await(arena, tl_group_list_async(group));
    for (size_t i = 0; names && i < names->count && (*left)-- > 0; i++) {
        const tl_member *member = fuzz_await(arena, tl_group_find_async(group, names->keys[i]));
        if (member && member->group) read_members(arena, member->group, left);
        if (!member || !member->array) continue;
        fuzz_job(arena, tl_group_details_async(group, names->keys[i]));
        fuzz_read_array(arena, member->array);
    }
}

/* A bundle has a.h5, which is read as an Imaris file, and BigDataViewer's a.xml. */
static void read_stacks(tl_arena *arena, const fuzz_bundle *bundle)
{
    const tl_open_options options = {.context = fuzz_store(arena, bundle)};
    const char *const urls[] = {"memory://a.h5|imaris:", "memory://a.xml|bdv:"};
    for (size_t i = 0; i < TL_COUNT(urls); i++) {
        const tl_group *root = fuzz_await(arena, tl_group_open_async(urls[i], &options));
        if (root) read_members(arena, root, &(int){MOST_MEMBERS});
    }
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle several = fuzz_unbundle(arena, data, size);
    if (several.count) read_stacks(arena, &several);
    const fuzz_bundle bundle = {.files = {{.name = "a.h5", .data = data, .size = size}},
                                .count = 1};
    const tl_open_options options = {.context = fuzz_store(arena, &bundle)};
    const tl_group *root = fuzz_await(arena, tl_group_open_async("memory://a.h5|hdf5:", &options));
    if (!root) return;
    read_members(arena, root, &(int){MOST_MEMBERS});
    if (size % 4 == 0)
        fuzz_job(arena, tl_refs_async("memory://a.h5", "{\"url\":\"x\"}", options.context));
}

const struct fuzzer fuzzer = {run};
