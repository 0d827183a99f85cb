/* What all kinds of plug-ins share. */
#include "util/plugin.h"

#include <stdlib.h>

#include "util/text.h"

tl_code tl_plugin_create(const char *kind, int abi, const char *name, size_t size, tl_plugin **out,
                         tl_error *err)
{
    if (abi < 1 || abi > TL_PLUGIN_ABI)
        return tl_invalid(err, "The %s has ABI version %d, and this library takes 1 to %d", kind,
                          abi, TL_PLUGIN_ABI);
    const size_t length = name ? strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-+.") : 0;
    if (!length || name[length] || *name < 'a' || length >= TL_PLUGIN_NAME_SIZE)
        return tl_invalid(err,
                          "The name of a %s is a lower-case letter and up to 62 lower-case "
                          "letters, digits and \"_-+.\"",
                          kind);
    *out = calloc(1, size);
    if (!*out) return tl_no_memory(err);
    (*out)->kind = kind;
    memcpy((*out)->name, name, length);
    return TL_OK;
}

tl_code tl_plugin_add(tl_plugin_list *list, tl_plugin *plugin, bool is_built_in, tl_error *err)
{
    for (bool is_taken = is_built_in; !is_taken;) {
        tl_plugin *there = NULL;
        if (atomic_compare_exchange_strong(list, &there, plugin)) return TL_OK;
        is_taken = tl_streq(there->name, plugin->name);
        list = &there->next;
    }
    tl_error_set(err, TL_ALREADY_EXISTS, "The %s name \"%s\" is taken", plugin->kind, plugin->name);
    free(plugin);
    return TL_ALREADY_EXISTS;
}

const tl_plugin *tl_plugin_find(tl_plugin_list *list, const char *name)
{
    const tl_plugin *plugin = *list;
    while (plugin && !tl_streq(plugin->name, name)) plugin = plugin->next;
    return plugin;
}

tl_code tl_plugin_result(const tl_plugin *plugin, tl_code code, const tl_error *own, tl_error *err)
{
    if (!code) return TL_OK;
    /* The library would act on these two: it would try again, or take a key for absent. */
    if ((unsigned)code > TL_DATA_LOSS || code == TL_ABORTED || code == TL_NOT_FOUND)
        code = TL_UNKNOWN;
    tl_error_set(err, code, "The \"%s\" %s failed: %.*s", plugin->name, plugin->kind,
                 (int)sizeof own->message, *own->message ? own->message : tl_code_name(code));
    if (err) {
        err->os_error = own->os_error;
        err->tag = own->tag;
    }
    return code;
}

tl_code tl_plugin_fault(const tl_plugin *plugin, const char *what, tl_error *err)
{
    return tl_fail(err, TL_INTERNAL, "The \"%s\" %s %s", plugin->name, plugin->kind, what);
}
