/* Finds drivers and stores by name. */
#include "spec/spec.h"

static const tl_kind *const kinds[] = {
    &tl_auto_kind,     &tl_array_kind, &tl_cast_kind, &tl_downsample_kind,
    &tl_document_kind, &tl_stack_kind, NULL};

tl_code tl_find_kind(const char *driver, const tl_kind **kind, const tl_format **format,
                     tl_error *err)
{
    const tl_formats tables[] = {tl_folder_formats, tl_file_formats};
    tl_guess guess = {.typed = driver ? driver : ""};
    *kind = &tl_stored_kind;
    for (size_t i = 0; i < TL_COUNT(tables); i++)
        for (tl_formats f = tables[i]; (*format = *f); f++) {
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
    const tl_kv_ops *const *const tables[] = {tl_root_stores, tl_adapter_stores};
    tl_guess guess = {.typed = driver ? driver : ""};
    for (size_t i = 0; i < TL_COUNT(tables); i++)
        for (const tl_kv_ops *const *store = tables[i]; (*out = *store); store++) {
            if (tl_streq((*store)->name, driver)) return TL_OK;
            tl_guess_offer(&guess, (*store)->name);
        }
    return tl_invalid(err, "The kvstore driver \"%s\" is not registered%s", guess.typed,
                      tl_guess_hint(&guess).text);
}

tl_code tl_find_store_of_scheme(const char *scheme, const tl_kv_ops **out, tl_error *err)
{
    tl_guess guess = {.typed = scheme};
    for (const tl_kv_ops *const *store = tl_root_stores; (*out = *store); store++) {
        const char *const own[] = {(*store)->name, NULL};
        for (const char *const *name = (*store)->schemes ? (*store)->schemes : own; *name; name++) {
            if (tl_streq(*name, scheme)) return TL_OK;
            tl_guess_offer(&guess, *name);
        }
    }
    if (tl_find_adapter_of_scheme(scheme))
        return tl_invalid(err, "\"%s\" must follow another URL, as in \"file:///path|%s:\"", scheme,
                          scheme);
    return tl_invalid(err, "The URL scheme \"%s\" is not registered%s", scheme,
                      tl_guess_hint(&guess).text);
}

const tl_kv_ops *tl_find_adapter_of_scheme(const char *scheme)
{
    const tl_kv_ops *const *store = tl_adapter_stores;
    while (*store && !((*store)->schemes && tl_name_index((*store)->schemes, scheme) >= 0)) store++;
    return *store;
}
