/* Limits, child processes and the state of others on POSIX. */
#include "platform/process.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/pipe.h"
#include "platform/posix/posix.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

void tl_os_host_name(char *name, size_t size)
{
    memset(name, 0, size);
    gethostname(name, size - 1);
}

/* glibc has a type of its own for the resource. */
static int64_t limit_on(uint8_t resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) || limit.rlim_cur > INT64_MAX ? INT64_MAX
                                                                     : (int64_t)limit.rlim_cur;
}

uint32_t tl_os_user(void)
{
    return geteuid();
}

int64_t tl_os_descriptor_limit(void)
{
    return limit_on(RLIMIT_NOFILE);
}

int64_t tl_os_address_space_limit(void)
{
    return limit_on(RLIMIT_AS);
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

int tl_os_spawn_shell(const char *command, int64_t *child, int *output)
{
    int ends[2];
    pid_t id = 0;
    int cause = tl_os_pipe(ends, true);
    if (cause) return cause;
    cause = spawn(command, ends[1], &id);
    close(ends[1]);
    if (cause) close(ends[0]);
    *child = id;
    *output = cause ? -1 : ends[0];
    return cause;
}

void tl_os_child_kill(int64_t child)
{
    kill((pid_t)child, SIGKILL);
}

int tl_os_child_wait(int64_t child)
{
    int status = 0;
    while (waitpid((pid_t)child, &status, 0) < 0 && errno == EINTR) continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

tl_os_process_state tl_os_process_state_of(const tl_os_process *process)
{
    tl_os_process self;
    tl_system_process now;
    tl_os_this_process(&self);
    if (!*self.space || strcmp(self.space, process->space) != 0 || process->id <= 0 ||
        process->id > INT32_MAX)
        return TL_PROCESS_UNKNOWN;
    if (!tl_system_examine_process(process->id, &now))
        return kill((pid_t)process->id, 0) && errno == ESRCH ? TL_PROCESS_ENDED
                                                             : TL_PROCESS_UNKNOWN;
    if (now.start != process->start || now.has_ended) return TL_PROCESS_ENDED;
    if (process->id == self.id) return TL_PROCESS_SELF;
    return now.is_stopped ? TL_PROCESS_STOPPED : TL_PROCESS_RUNNING;
}
