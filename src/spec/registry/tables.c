/* Finds drivers and stores by name, and registers stores. */
#include "kv/archive.h"
#include "spec/spec.h"
#include "stores/plugin/plugin.h"

static tl_plugin_list registered_stores;

static const tl_kind *const kinds[] = {&tl_auto_kind,       &tl_array_kind,    &tl_cast_kind,
                                       &tl_downsample_kind, &tl_document_kind, &tl_stack_kind,
                                       &tl_concat_kind,     &tl_slices_kind,   NULL};

bool tl_any_metadata_name(bool (*test)(const char *name, const void *arg), const void *arg)
{
    for (tl_formats f = tl_folder_formats; *f; f++) {
        const char *array = (*f)->metadata_key, *group = (*f)->group_key;
        if (test(array, arg) || (group && !tl_streq(group, array) && test(group, arg))) return true;
    }
    return false;
}

static bool equals(const char *name, const void *other)
{
    return tl_streq(name, other);
}

/* Most names that are asked about are those of chunks, which start with a digit. */
bool tl_is_metadata_name(const char *name)
{
    return (*name < '0' || *name > '9') && tl_any_metadata_name(equals, name);
}

const tl_kv_ops *tl_archive_of_path(const char *path, size_t *length)
{
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops; ops++) {
        if (!(*ops)->archive) continue;
        for (const char *const *extension = (*ops)->archive->extensions; *extension; extension++) {
            const size_t size = strlen(*extension);
            if (*length < size || !tl_starts_with(path + *length - size, *extension)) continue;
            *length -= size;
            return *ops;
        }
    }
    return NULL;
}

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

const tl_kv_ops *tl_store_at(size_t index, bool with_adapters)
{
    for (const tl_kv_ops *const *store = tl_root_stores; *store; store++)
        if (!index--) return *store;
    for (const tl_kv_ops *const *store = tl_adapter_stores; with_adapters && *store; store++)
        if (!index--) return *store;
    for (const tl_plugin *plugin = registered_stores; plugin; plugin = plugin->next)
        if (!index--) return &((const tl_plugin_store *)plugin)->ops;
    return NULL;
}

bool tl_store_is_registered(const char *driver)
{
    return tl_plugin_find(&registered_stores, driver);
}

tl_code tl_register_store(const tl_store_plugin *plugin, tl_error *err)
{
    tl_plugin *made;
    const tl_kv_ops *other;
    TL_TRY(tl_plugin_store_create(plugin, &made, err));
    const bool is_taken = !tl_find_store(made->name, &other, NULL) ||
                          !tl_find_store_of_scheme(made->name, &other, NULL) ||
                          tl_find_adapter_of_scheme(made->name);
    return tl_plugin_add(&registered_stores, made, is_taken, err);
}

tl_code tl_find_store(const char *driver, const tl_kv_ops **out, tl_error *err)
{
    tl_guess guess = {.typed = driver ? driver : ""};
    for (size_t i = 0; (*out = tl_store_at(i, true)); i++) {
        if (tl_streq((*out)->name, driver)) return TL_OK;
        tl_guess_offer(&guess, (*out)->name);
    }
    return tl_invalid(err, "The kvstore driver \"%s\" is not registered%s", guess.typed,
                      tl_guess_hint(&guess).text);
}

tl_code tl_find_store_of_scheme(const char *scheme, const tl_kv_ops **out, tl_error *err)
{
    tl_guess guess = {.typed = scheme};
    for (size_t i = 0; (*out = tl_store_at(i, false)); i++) {
        const char *const own[] = {(*out)->name, NULL};
        for (const char *const *name = (*out)->schemes ? (*out)->schemes : own; *name; name++) {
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
