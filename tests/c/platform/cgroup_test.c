/* The limits of cgroups, read from imitations of /proc and /sys. */
#include "support.h"

#include <stdio.h>
#include <sys/stat.h>

#include "platform/linux/linux.h"

static void put(const char *name, const char *content)
{
    char *path = (char *)text("%s/%s", test_folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(content, file);
    fclose(file);
}

static void without_groups_there_is_no_limit(void)
{
    assert_int_equal(tl_linux_cgroup_memory(test_folder), INT64_MAX);
    put("proc/self/cgroup", "nonsense\n\n3:\n4:memory\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), INT64_MAX);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/memory.max", "max\n");
    put("sys/fs/cgroup/cpu.max", "max 100000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), INT64_MAX);
    assert_int_equal(tl_linux_cgroup_cores(test_folder), INT64_MAX);
}

static void in_version_2_the_least_of_the_ancestors_counts(void)
{
    put("proc/self/cgroup", "0::/job/step/task\n");
    put("sys/fs/cgroup/other/memory.max", "10\n");
    put("sys/fs/cgroup/job/step/task/memory.max", "max\n");
    put("sys/fs/cgroup/job/step/memory.max", "9000\n");
    put("sys/fs/cgroup/job/memory.max", "8000\n");
    put("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 8000);
    assert_int_equal(tl_linux_cgroup_cores(test_folder), 3);
    put("sys/fs/cgroup/job/step/task/memory.high", "7000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 7000);
    put("sys/fs/cgroup/memory.max", "6000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 6000);
}

static void in_version_1_each_controller_has_its_own_group(void)
{
    put("proc/self/cgroup", "5:cpuset:/x\n4:memory:/job/step\n3:cpuacct,cpu:/slice\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
    put("sys/fs/cgroup/memory/job/step/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/slice/cpu.cfs_quota_us", "400000\n");
    put("sys/fs/cgroup/cpu/slice/cpu.cfs_period_us", "100000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 5000);
    assert_int_equal(tl_linux_cgroup_cores(test_folder), 4);
}

static void a_container_sees_its_own_group_as_the_root(void)
{
    put("proc/self/cgroup", "4:memory:/docker/abc/worker\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 5000);
    put("sys/fs/cgroup/memory/worker/memory.limit_in_bytes", "3000\n");
    assert_int_equal(tl_linux_cgroup_memory(test_folder), 3000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(without_groups_there_is_no_limit),
        TEST(in_version_2_the_least_of_the_ancestors_counts),
        TEST(in_version_1_each_controller_has_its_own_group),
        TEST(a_container_sees_its_own_group_as_the_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
