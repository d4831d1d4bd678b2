// Every rank adds its number, counted from 1, to a sum that all ranks then check and print.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int mine = rank + 1;
    int sum = 0;
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    char host[256] = "";
    gethostname(host, sizeof host - 1);
    printf("rank %d of %d on %s: sum %d\n", rank, size, host, sum);
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    // On UCX over TCP, these releases can deadlock if one rank finalises while another is still in
    // the reduction, with or without a container (MPICH's pull request 6596).
    usleep(500000);
#endif
    MPI_Finalize();
    return sum == size * (size + 1) / 2 ? 0 : 1;
}
