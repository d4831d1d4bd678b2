// Two ranks on one node print what they can read of each other's memory and open files, as MPI's
// single-copy transfers do, and the first word of Slurm's answer on PMI_FD.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

// Publishes `text`, and replaces it with the other rank's.
static void exchange(const char* topic, int rank, char text[static 100]) {
    char path[100];
    sprintf(path, "/tmp/%s%d", topic, rank);
    symlink(text, path);
    sprintf(path, "/tmp/%s%d", topic, 1 - rank);
    memset(text, 0, 100);
    while (readlink(path, text, 99) < 0) {
        usleep(10000);
    }
}

int main(void) {
    const int rank = atoi(getenv("SLURM_PROCID"));
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    char secret[8];
    sprintf(secret, "memory%d", rank % 2);
    int file = memfd_create("shared", 0);
    dprintf(file, "file%d", rank);

    char text[100];
    sprintf(text, "%d %p %d", getpid(), (void*)secret, file);
    exchange("place", rank, text);
    int pid = 0;
    char memory[8] = "";
    char contents[8] = "";
    struct iovec here = {memory, 7};
    struct iovec there = {NULL, 7};
    sscanf(text, "%d %p %d", &pid, &there.iov_base, &file);
    process_vm_readv(pid, &here, 1, &there, 1, 0);
    sprintf(text, "/proc/%d/fd/%d", pid, file);
    read(open(text, O_RDONLY), contents, 7);

    const int pmi = atoi(getenv("PMI_FD"));
    char answer[200] = "";
    dprintf(pmi, "cmd=init pmi_version=1 pmi_subversion=1\n");
    read(pmi, answer, sizeof answer - 1);
    printf("%s %s %s\n", memory, contents, strtok(answer, " "));
    exchange("done", rank, text);
    return 0;
}
