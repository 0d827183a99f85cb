/* The limits of the process's control groups, in both versions of their interface. */
#include "platform/linux/linux.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform/checked.h"
#include "platform/file.h"

enum { LONGEST_PATH = 2048 };

/* The limit that a group's folder sets, or INT64_MAX. */
typedef int64_t (*limit_reader)(const char *folder);

/* The file's first or second number. INT64_MAX if there is none above 0, as with "max" and "-1". */
static int64_t number_in(const char *folder, const char *name, bool second)
{
    char path[LONGEST_PATH + 32], text[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!tl_linux_read_text(path, text, sizeof text)) return INT64_MAX;
    const int64_t number = strtoll(text + (second ? strcspn(text, " ") : 0), NULL, 10);
    return number > 0 ? number : INT64_MAX;
}

/* In lines such as "4:cpu,cpuacct:/a/b", the path of the group that has this controller. Version 2
 * has one group for all, and names none. */
static char *find_group(char *lines, const char *controller)
{
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *names = strsep(&line, ":");
        for (const char *name; line && (name = strsep(&names, ","));)
            if (!strcmp(name, controller)) return line;
    }
    return NULL;
}

/* The limit of every group between ours and the root applies. */
static int64_t least_limit(const char *root, const char *controller, limit_reader limit_of)
{
    char lines[4096], folder[LONGEST_PATH];
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    tl_linux_read_text(folder, lines, sizeof lines);
    const char *group = find_group(lines, controller);
    if (!group) {
        tl_linux_read_text(folder, lines, sizeof lines);
        controller = "";
        group = find_group(lines, controller);
    }
    const int mount = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, controller);
    if (!group || mount >= LONGEST_PATH) return INT64_MAX;
    /* A container may have its own group mounted as the root, and still be told the whole path. */
    for (tl_os_status status;; group += 1 + strcspn(group + 1, "/")) {
        snprintf(folder + mount, sizeof folder - (size_t)mount, "%s", group);
        if (!*group || !tl_os_stat(folder, &status)) break;
    }
    int64_t least = INT64_MAX;
    for (char *end = strchr(folder + mount, '\0'); end; end = strrchr(folder + mount, '/')) {
        *end = '\0';
        if (end == folder + mount || end[-1] != '/') least = tl_min(least, limit_of(folder));
    }
    return least;
}

static int64_t cores_of(const char *folder)
{
    int64_t quota = number_in(folder, "cpu.max", false);
    if (quota < INT64_MAX) return tl_ceil_div(quota, number_in(folder, "cpu.max", true));
    quota = number_in(folder, "cpu.cfs_quota_us", false);
    if (quota < INT64_MAX) return tl_ceil_div(quota, number_in(folder, "cpu.cfs_period_us", false));
    return INT64_MAX;
}

/* Above memory.high a process is not killed, but it is slowed to a crawl. */
static int64_t memory_of(const char *folder)
{
    return tl_min(
        tl_min(number_in(folder, "memory.max", false), number_in(folder, "memory.high", false)),
        number_in(folder, "memory.limit_in_bytes", false));
}

int64_t tl_linux_cgroup_cores(const char *root)
{
    return least_limit(root, "cpu", cores_of);
}

int64_t tl_linux_cgroup_memory(const char *root)
{
    return least_limit(root, "memory", memory_of);
}
