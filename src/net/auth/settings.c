/* What the search for credentials reads on this machine: variables, files and commands. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/auth/auth.h"

#define MAX_TEXT (16 * TL_MIB)

void tl_settings_from_environment(tl_arena *arena, tl_json *settings, const char *const *names)
{
    for (; *names; names++)
        tl_json_set_str(arena, settings, *names, tl_environment(TL_NAMES(*names)));
}

static const char *expand_home(tl_arena *arena, const char *path)
{
    const char *home = getenv("HOME");
    return home && tl_starts_with(path, "~/") ? tl_arena_printf(arena, "%s%s", home, path + 1)
                                              : path;
}

void tl_settings_add_file(tl_arena *arena, tl_json *settings, const char *name, const char *path)
{
    const char *given = tl_json_get_str(settings, name);
    path = expand_home(arena, given && *given ? given : path);
    tl_json_set_str(arena, settings, name, path);
    struct stat state;
    if (stat(path, &state)) return;
    const int64_t numbers[] = {(int64_t)state.st_ino, state.st_size, state.st_mtim.tv_sec,
                               state.st_mtim.tv_nsec};
    tl_json_set(arena, settings, tl_arena_printf(arena, "state of %s", name),
                tl_json_ints(arena, 4, numbers));
}

/* Reads to the end and closes. Returns 0 or an errno value. */
static int drain(tl_arena *arena, int fd, const char **out)
{
    tl_builder text = {0};
    int cause = 0;
    tl_blocking_begin();
    for (ssize_t size = 1; size && !cause;) {
        char piece[4096];
        if (tl_work_check(NULL)) cause = ECANCELED;
        if (cause || poll(&(struct pollfd){fd, POLLIN}, 1, 100) <= 0) continue;
        size = read(fd, piece, sizeof piece);
        if (size < 0 && errno != EINTR) cause = errno;
        if (size > 0) tl_builder_add(&text, piece, (size_t)size);
        if (text.length > MAX_TEXT) cause = EFBIG;
    }
    tl_blocking_end();
    close(fd);
    while (text.length && (unsigned char)text.data[text.length - 1] <= ' ')
        text.data[--text.length] = 0;
    *out = tl_builder_keep(&text, arena);
    return cause;
}

tl_code tl_read_text_file(tl_arena *arena, const char *path, bool optional, const char **out,
                          tl_error *err)
{
    *out = NULL;
    const int fd = open(expand_home(arena, path), O_RDONLY | O_CLOEXEC);
    if (fd < 0 && optional && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
        return TL_OK;
    const int cause = fd < 0 ? errno : drain(arena, fd, out);
    if (!cause) return TL_OK;
    TL_TRY(tl_work_check(err));
    tl_error_set_os(err, cause, "Cannot read \"%s\"", path);
    /* Or a missing file of credentials would pass for a missing array. */
    if (err) err->code = TL_PERMISSION_DENIED;
    if (err) err->os_error = 0;
    return TL_PERMISSION_DENIED;
}

static int spawn(const char *command, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    if (!cause) cause = posix_spawn(child, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

/* The command is never quoted, since its arguments may be secret. */
tl_code tl_run_command(tl_arena *arena, const char *command, const char **out, tl_error *err)
{
    int ends[2], status = 0;
    pid_t child = 0;
    if (pipe2(ends, O_CLOEXEC)) return tl_fail_os(err, errno, "Cannot run the command");
    const int refusal = spawn(command, ends[1], &child);
    close(ends[1]);
    const int cause = drain(arena, ends[0], out);
    if (refusal) return tl_fail_os(err, refusal, "Cannot run the command");
    if (cause) kill(child, SIGKILL);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    TL_TRY(tl_work_check(err));
    if (cause) return tl_fail_os(err, cause, "Cannot read the command's output");
    if (!status) return TL_OK;
    return tl_fail(err, TL_PERMISSION_DENIED, "The command failed with status %d",
                   WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}
