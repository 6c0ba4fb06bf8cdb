/* Each rank adds (its rank + 1) * SCALE. With HOLD it waits until that file exists, and adds up again. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void add_up(int rank, int size) {
    int own = (rank + 1) * atoi(getenv("SCALE")), sum = 0;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d: sum %d\n", rank, size, sum);
    fflush(stdout);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    add_up(rank, size);
    if (getenv("HOLD")) {
        while (access(getenv("HOLD"), F_OK)) usleep(100000);
        add_up(rank, size);
    }
    return MPI_Finalize();
}
