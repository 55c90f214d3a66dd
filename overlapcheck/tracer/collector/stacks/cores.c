#include "stacks/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/spool.h"

enum { MOST_CORES = 4096 };

/* Reads up to two numbers. They stay as they are where the file is absent, or says "max". */
static void read_numbers(const char *group, const char *name, long *first, long *second) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file, "%ld", first) == 1 && second && fscanf(file, "%ld", second) != 1) *second = 0;
    fclose(file);
}

static long within(long cores, long quota_us, long period_us) {
    long allowed = quota_us > 0 && period_us > 0 ? (quota_us + period_us - 1) / period_us : cores;
    return allowed < cores ? allowed : cores;
}

/* Version 2: any group from the process's own up to the root may set a quota. */
static long within_groups(long cores) {
    char line[PATH_MAX] = "", *group = line + strlen("0::");
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups) && strncmp(line, "0::", 3) != 0) {}
    if (groups) fclose(groups);
    if (strncmp(line, "0::", 3) != 0) return cores;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        long quota_us = 0, period_us = 0;
        *end = 0;
        read_numbers(group, "cpu.max", &quota_us, &period_us);
        cores = within(cores, quota_us, period_us);
    }
    return cores;
}

void cores_note(void) {
    cpu_set_t allowed[MOST_CORES / CPU_SETSIZE];
    if (sched_getaffinity(getpid(), sizeof allowed, allowed) != 0) return;
    long quota_us = 0, period_us = 0; /* version 1, as a container sees it */
    read_numbers("/cpu", "cpu.cfs_quota_us", &quota_us, NULL);
    read_numbers("/cpu", "cpu.cfs_period_us", &period_us, NULL);
    spool_note("cores", NULL, within(within_groups(CPU_COUNT_S(sizeof allowed, allowed)), quota_us, period_us));
}
