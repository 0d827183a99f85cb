/* What the containers of pages and of series share: members that are named by their numbers. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/tiff/stack.h"
#include "runtime/pool.h"

int64_t tl_tiff_member_number(const char *name)
{
    const size_t digits = strspn(name, "0123456789");
    return digits && !name[digits] && (*name != '0' || digits == 1) ? strtoll(name, NULL, 10) : -1;
}

tl_code tl_tiff_list_numbers(tl_arena *arena, int64_t count, tl_key_list *out, tl_error *err)
{
    const char **names = tl_arena_array(arena, (size_t)count, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (int64_t i = 0; i < count; i++) names[i] = tl_arena_printf(arena, "%" PRId64, i);
    qsort((void *)names, (size_t)count, sizeof *names, tl_compare_names);
    *out = (tl_key_list){.count = (size_t)count, .keys = names};
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_tiff_normalize_number(tl_arena *arena, tl_json *spec, const char *key, tl_error *err)
{
    const char *name = tl_json_get_str(spec, key);
    if (name && tl_tiff_member_number(name) >= 0)
        tl_plain_set_int(arena, spec, key, tl_tiff_member_number(name));
    return tl_json_member_int(spec, key, 0, INT32_MAX, &(int64_t){0}, err);
}

tl_code tl_tiff_reopen(const tl_container *container, int64_t size, tl_object **out, tl_error *err)
{
    const tl_referenced_file file = {
        .store = container->store, .generation = container->generation, .size = size};
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    return tl_reference_open(&(tl_reference){.file = &file, .size = TL_WHOLE_FILE},
                             (tl_access){.size = TL_HEAD_BYTES}, out, err);
}
