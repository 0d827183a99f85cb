/* Every format, driver, store and resource. A new one is a row here. */
#include "format/formats.h"
#include "open/spec.h"

/* Tools that convert v2 to v3 leave both in place, and then the newer counts. */
const tl_format *const tl_all_formats[] = {&tl_zarr3, &tl_zarr2, NULL};

static const tl_kind *const kinds[] = {
    &tl_auto_kind,     &tl_array_kind, &tl_cast_kind, &tl_downsample_kind,
    &tl_document_kind, &tl_stack_kind, NULL};

const tl_kv_ops *const tl_all_stores[] = {&tl_file_store, &tl_memory_store, NULL};

const tl_resource_type *const tl_all_resources[] = {&tl_cache_pool,
                                                    &tl_data_copy_concurrency,
                                                    &tl_memory_limit,
                                                    &tl_file_io_concurrency,
                                                    &tl_file_io_locking,
                                                    &tl_file_io_mode,
                                                    &tl_file_io_retries,
                                                    &tl_file_io_sync,
                                                    &tl_memory_key_value_store,
                                                    NULL};

tl_code tl_find_kind(const char *driver, const tl_kind **kind, const tl_format **format,
                     tl_error *err)
{
    tl_guess guess = {.typed = driver ? driver : ""};
    *kind = &tl_stored_kind;
    for (tl_formats f = tl_all_formats; (*format = *f); f++) {
        if (tl_streq((*f)->name, driver) || tl_streq((*f)->scheme, driver)) return TL_OK;
        tl_guess_offer(&guess, (*f)->name);
    }
    for (const tl_kind *const *k = kinds; (*kind = *k); k++) {
        if (tl_streq((*k)->name, driver)) return TL_OK;
        tl_guess_offer(&guess, (*k)->name);
    }
    return tl_invalid(err, "The driver \"%s\" is not registered%s", guess.typed,
                      tl_guess_hint(&guess).text);
}

tl_code tl_find_store(const char *driver, const tl_kv_ops **out, tl_error *err)
{
    tl_guess guess = {.typed = driver ? driver : ""};
    for (const tl_kv_ops *const *store = tl_all_stores; (*out = *store); store++) {
        if (tl_streq((*store)->name, driver)) return TL_OK;
        tl_guess_offer(&guess, (*store)->name);
    }
    return tl_invalid(err, "The kvstore driver \"%s\" is not registered%s", guess.typed,
                      tl_guess_hint(&guess).text);
}
