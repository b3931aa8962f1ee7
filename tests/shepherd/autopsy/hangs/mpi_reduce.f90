program step
  use mpi
  integer :: rank, error, own, total
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 1) call MPI_Bcast(own, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error) ! CAUSE
  call MPI_Allreduce(own, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! ALSO
  call MPI_Finalize(error)
end program
! NAMES: rank 1 is in MPI_Bcast | ranks 0,2 are in MPI_Allreduce
