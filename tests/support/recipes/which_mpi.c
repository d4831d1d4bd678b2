// Says which MPI library it has, by its own account and by the memory map. With an argument, it
// also runs an all-reduce, and prints the sum.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';

    unsigned long inode = 0;
    char line[1024];
    FILE* maps = fopen("/proc/self/maps", "r");
    while (inode == 0 && fgets(line, sizeof line, maps)) {
        if (strstr(line, "/libmpi.so") || strstr(line, "/libmpich.so")) {
            sscanf(line, "%*s %*s %*s %*s %lu", &inode);
        }
    }

    int sum = 0;
    if (argc > 1) {
        int rank = 0;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        ++rank;
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
        usleep(500000);  // Avoids the deadlock that examples/allreduce.c describes.
#endif
        MPI_Finalize();
    }
    printf("%s|%lu|%d\n", version, inode, sum);
    return 0;
}
