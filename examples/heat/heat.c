// Heat spreads along a rod, which is cut into one piece for each rank. The left end is held at 100
// degrees, the right at 0. The result does not depend on the number of ranks.
#include <mpi.h>
#include <stdio.h>

enum { CELLS = 240, STEPS = 200 };

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    const int right = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;
    const int cells = CELLS * (rank + 1) / size - CELLS * rank / size;

    // The first and last entries are the neighbours' cells, or the ends of the rod.
    double rod[CELLS + 2] = {rank == 0 ? 100 : 0};
    for (int cell = 1; cell <= cells; ++cell) {
        rod[cell] = (CELLS * rank / size + cell) % 50;
    }
    for (int step = 0; step < STEPS; ++step) {
        MPI_Sendrecv(&rod[1], 1, MPI_DOUBLE, left, 0, &rod[cells + 1], 1, MPI_DOUBLE, right, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(&rod[cells], 1, MPI_DOUBLE, right, 0, &rod[0], 1, MPI_DOUBLE, left, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double before = rod[0];
        for (int cell = 1; cell <= cells; ++cell) {
            const double here = rod[cell];
            rod[cell] += 0.25 * (before - 2 * here + rod[cell + 1]);
            before = here;
        }
    }

    double squares = 0;
    for (int cell = 1; cell <= cells; ++cell) {
        squares += rod[cell] * rod[cell];
    }
    double total = 0;
    MPI_Reduce(&squares, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks: the mean square temperature is %.3f\n", size, total / CELLS);
    }
    MPI_Finalize();
    return 0;
}
