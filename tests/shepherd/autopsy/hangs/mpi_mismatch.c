#include <mpi.h>
#include <unistd.h>
int main(int c, char **v) { int r, x = 0; alarm(170); MPI_Init(&c, &v); MPI_Comm_rank(MPI_COMM_WORLD, &r);
  if (r) MPI_Send(&x, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
  else MPI_Recv(&x, 1, MPI_INT, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* CAUSE */
  MPI_Finalize(); }
// NAMES: rank 0 is in MPI_Recv | ranks 1-2 are in MPI_Finalize
