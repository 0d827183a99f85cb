/* What the search for credentials reads on this machine: variables, files and commands. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "net/auth/search.h"
#include "platform/file.h"
#include "platform/os.h"
#include "platform/pipe.h"
#include "platform/process.h"
#include "runtime/wait.h"

#define MAX_TEXT (16 * TL_MIB)

void tl_settings_from_environment(tl_arena *arena, tl_json *settings, const char *const *names)
{
    for (; *names; names++)
        tl_json_set_str(arena, settings, *names, tl_environment(TL_NAMES(*names)));
}

const char *tl_expand_home(tl_arena *arena, const char *path)
{
    const char *home = getenv("HOME");
    return home && tl_starts_with(path, "~/") ? tl_arena_printf(arena, "%s%s", home, path + 1)
                                              : path;
}

void tl_settings_add_file(tl_arena *arena, tl_json *settings, const char *name, const char *path)
{
    const char *given = tl_json_get_str(settings, name);
    path = tl_expand_home(arena, given && *given ? given : path);
    tl_json_set_str(arena, settings, name, path);
    tl_os_status state;
    if (tl_os_stat(path, &state)) return;
    const int64_t numbers[] = {(int64_t)state.inode, state.size, state.modified};
    tl_json_set(arena, settings, tl_arena_printf(arena, "state of %s", name),
                tl_json_ints(arena, 3, numbers));
}

/* Reads to the end and closes. Returns 0 or an errno value. */
static int drain(tl_arena *arena, int fd, double deadline, const char **out)
{
    tl_builder text = {0};
    int cause = 0;
    tl_blocking_begin();
    for (int64_t size = 1; size && !cause;) {
        char piece[4096];
        if (tl_work_check(NULL)) cause = ECANCELED;
        if (tl_os_monotonic() > deadline) cause = ETIMEDOUT;
        if (cause || !tl_os_poll(&(tl_os_watch){.fd = fd, .wanted = TL_OS_READABLE}, 1, 100))
            continue;
        cause = tl_os_read(fd, piece, sizeof piece, TL_OS_AT_POSITION, &size);
        if (size > 0) tl_builder_add(&text, piece, (size_t)size);
        if (text.length > MAX_TEXT) cause = EFBIG;
    }
    tl_blocking_end();
    tl_os_close(fd);
    while (text.length && (unsigned char)text.data[text.length - 1] <= ' ')
        text.data[--text.length] = 0;
    *out = tl_builder_keep(&text, arena);
    return cause;
}

tl_code tl_read_text_file(tl_arena *arena, const char *path, bool optional, const char **out,
                          tl_error *err)
{
    *out = NULL;
    int fd;
    int cause = tl_os_open(tl_expand_home(arena, path), TL_OS_READ, &fd);
    if (optional && (cause == ENOENT || cause == ENOTDIR || cause == EACCES)) return TL_OK;
    if (!cause) cause = drain(arena, fd, INFINITY, out);
    if (!cause) return TL_OK;
    TL_TRY(tl_work_check(err));
    tl_error_set_os(err, cause, "Cannot read \"%s\"", path);
    /* Or a missing file of credentials would pass for a missing array. */
    if (err) err->code = TL_PERMISSION_DENIED;
    if (err) err->os_error = 0;
    return TL_PERMISSION_DENIED;
}

const tl_json *tl_json_or_nothing(tl_arena *arena, const char *text)
{
    const tl_json *value;
    return text && !tl_json_parse(arena, text, strlen(text), &value, NULL) ? value : NULL;
}

const char *tl_shell_word(tl_arena *arena, const char *text)
{
    tl_builder word = {0};
    tl_builder_put(&word, "'");
    for (; *text; text++)
        tl_builder_add(&word, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    tl_builder_put(&word, "'");
    return tl_builder_keep(&word, arena);
}

/* The command is never quoted, since its arguments may be secret. */
tl_code tl_run_command(tl_arena *arena, const char *command, double seconds, const tl_json **out,
                       tl_error *err)
{
    const char *text;
    int output;
    int64_t child;
    int cause = tl_os_spawn_shell(command, &child, &output);
    if (cause) return tl_fail_os(err, cause, "Cannot run the command");
    cause = drain(arena, output, tl_os_monotonic() + seconds, &text);
    if (cause) tl_os_child_kill(child);
    tl_blocking_begin();
    const int status = tl_os_child_wait(child);
    tl_blocking_end();
    TL_TRY(tl_work_check(err));
    if (cause) return tl_fail_os(err, cause, "Cannot read the command's output");
    if (status) return tl_denied(err, "The command failed with status %d", status);
    *out = tl_json_or_nothing(arena, text);
    return *out ? TL_OK : tl_denied(err, "Its output is not JSON");
}
