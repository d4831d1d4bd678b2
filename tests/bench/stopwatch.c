// stopwatch REPORT COMMAND...: writes the command's seconds, CPU seconds and peak KiB to REPORT.
// A command forked from Python would be charged for Python's fork time and memory.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char** argv) {
    FILE* report = argc > 2 ? fopen(argv[1], "we") : NULL;
    if (!report) {
        fputs("stopwatch: needs a writable report and a command\n", stderr);
        return 2;
    }
    double start = now();
    pid_t child = vfork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status = 0;
    struct rusage used;
    if (child < 0 || wait4(child, &status, 0, &used) < 0) {
        perror("stopwatch");
        return 2;
    }
    double cpu = used.ru_utime.tv_sec + used.ru_stime.tv_sec +
                 (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
    fprintf(report, "%.9f %.6f %ld\n", now() - start, cpu, used.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
