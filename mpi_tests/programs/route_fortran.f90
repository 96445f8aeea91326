! Two lines send, through MPI's Fortran bindings.
program route_fortran
  implicit none
  include "mpif.h"

  integer, parameter :: world = MPI_COMM_WORLD
  integer, save :: words(100000) = 0
  integer :: error, rank, round

  call MPI_Init(error)
  call MPI_Comm_rank(world, rank, error)
  do round = 1, 3
    if (rank == 0) then
      call MPI_Send(words, 25, MPI_INTEGER, 1, 0, world, error) ! small
      call MPI_Send(words, 100000, MPI_INTEGER, 1, 0, world, error) ! large
    else
      call MPI_Recv(words, 25, MPI_INTEGER, 0, 0, world, MPI_STATUS_IGNORE, error)
      call MPI_Recv(words, 100000, MPI_INTEGER, 0, 0, world, MPI_STATUS_IGNORE, error)
    end if
  end do
  call MPI_Finalize(error)
end program
