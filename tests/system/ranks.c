/* Each rank says where it runs, burns SECONDS of CPU, then waits for FILE. Usage: SECONDS FILE */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, sum;

    alarm(150);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    while (clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        ;
    printf("rank %d %s %d\n", rank, getenv("NOSTRAY_SOCKET"), (int)getpid());
    fflush(stdout);
    while (access(argv[2], F_OK) != 0)
        usleep(20000);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("sum %d\n", sum);
    MPI_Finalize();
    return 0;
}
