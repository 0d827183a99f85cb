/* Keeps the process's secrets, and swaps them with their stand-ins. */
#include "json/secret.h"

#include <inttypes.h>
#include <stdio.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "util/table.h"

#define PREFIX "hidden-"
enum { DIGITS = 32, LENGTH = sizeof PREFIX - 1 + DIGITS };

/* Under the lock. The value of an entry is its partner's key, and entries are never removed. */
static struct {
    tl_table by_secret, by_stand_in;
} kept;

static bool starts_with_stand_in(const char *text)
{
    return tl_starts_with(text, PREFIX) &&
           strspn(text + LENGTH - DIGITS, "0123456789abcdef") >= DIGITS;
}

const char *tl_secret_hide(tl_arena *arena, const char *secret, size_t length)
{
    if (!length || (length == LENGTH && starts_with_stand_in(secret)))
        return tl_arena_text(arena, secret, length);
    char fresh[LENGTH + 1];
    snprintf(fresh, sizeof fresh, PREFIX "%016" PRIx64 "%016" PRIx64, tl_os_random(),
             tl_os_random());
    tl_lock(&kept);
    tl_entry *entry = tl_table_insert(&kept.by_secret, secret, length);
    tl_entry *partner =
        entry && !entry->value ? tl_table_insert(&kept.by_stand_in, fresh, LENGTH) : NULL;
    if (partner) {
        partner->value = entry->key;
        entry->value = partner->key;
    }
    const char *stand_in = entry ? entry->value : NULL;
    tl_unlock(&kept);
    arena->failed |= !stand_in;
    return stand_in ? stand_in : "";
}

tl_code tl_secret_hide_members(tl_arena *arena, tl_json *spec, const char *const *names,
                               tl_error *err)
{
    for (; *names; names++) {
        if (!tl_json_get(spec, *names)) continue;
        const char *secret = tl_json_get_str(spec, *names);
        if (!secret) return tl_json_in(*names, tl_invalid(err, "Expected a string"), err);
        tl_json_set_str(arena, spec, *names, tl_secret_hide(arena, secret, strlen(secret)));
    }
    return TL_OK;
}

static void put_escaped(tl_builder *out, const char *text)
{
    for (; *text; text++)
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            tl_builder_printf(out, "\\u%04x", (unsigned)*text);
        else
            tl_builder_add(out, text, 1);
}

/* False if a stand-in is unknown. It is then copied. */
static bool substitute(const char *text, void (*put)(tl_builder *, const char *), tl_builder *out)
{
    bool known = true;
    for (const char *at; (at = strstr(text, PREFIX));) {
        const char *secret = NULL;
        if (starts_with_stand_in(at)) {
            tl_lock(&kept);
            const tl_entry *entry = tl_table_find(&kept.by_stand_in, at, LENGTH);
            secret = entry ? entry->value : NULL;
            tl_unlock(&kept);
            known &= secret != NULL;
        }
        tl_builder_add(out, text, (size_t)(at - text) + !secret);
        if (secret) put(out, secret);
        text = at + (secret ? LENGTH : 1);
    }
    tl_builder_put(out, text);
    return known;
}

tl_code tl_secret_reveal(tl_arena *arena, const char *text, const char **out, tl_error *err)
{
    *out = NULL;
    if (!text) return TL_OK;
    tl_builder revealed = {0};
    const bool known = substitute(text, tl_builder_put, &revealed);
    *out = tl_builder_keep(&revealed, arena);
    if (known) return TL_OK;
    return tl_invalid(err, "The spec has \"" PREFIX "...\" where another process left out a "
                           "password, key or token. Put that back, or pass a pickle");
}

tl_code tl_secrets_reveal(const char *json, char **out, tl_error *err)
{
    tl_builder revealed = {0};
    substitute(json, put_escaped, &revealed);
    return tl_builder_finish(&revealed, out, err);
}
