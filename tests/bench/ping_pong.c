// Two ranks print the median one-way time, in seconds, of 8 bytes and of 4 MiB.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { batches = 21, large = 4 << 20 };

static int by_value(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double one_way(int rank, char* buffer, int size, int trips) {
    double times[batches];
    for (int batch = 0; batch < batches; ++batch) {
        const double start = MPI_Wtime();
        for (int leg = 0; leg < 2 * trips; ++leg) {
            if (leg % 2 == rank) {
                MPI_Send(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        }
        times[batch] = (MPI_Wtime() - start) / (2 * trips);
    }
    qsort(times, batches, sizeof *times, by_value);
    return times[batches / 2];
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char* buffer = calloc(large, 1);
    const double latency = one_way(rank, buffer, 8, atoi(argv[1]));
    const double transfer = one_way(rank, buffer, large, 5);
    if (rank == 0) {
        printf("%.6g %.6g\n", latency, transfer);
    }
    MPI_Finalize();
    return 0;
}
