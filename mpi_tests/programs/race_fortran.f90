! Races in Fortran, whose calls reach MPI's C functions through its own bindings.
program race_fortran
  use, intrinsic :: iso_c_binding
  implicit none
  include "mpif.h"

  interface
    integer(c_int) function cuInit(flags) bind(c, name="cuInit")
      import
      integer(c_int), value :: flags
    end function
    integer(c_int) function retain(context, device) bind(c, name="cuDevicePrimaryCtxRetain")
      import
      type(c_ptr) :: context
      integer(c_int), value :: device
    end function
    integer(c_int) function make_current(context) bind(c, name="cuCtxSetCurrent")
      import
      type(c_ptr), value :: context
    end function
    integer(c_int) function allocate(address, bytes) bind(c, name="cuMemAlloc_v2")
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function fill(buffer, word, count, stream) bind(c, name="cuMemsetD32Async")
      import
      integer(c_int) :: buffer(*)
      integer(c_int), value :: word
      integer(c_size_t), value :: count
      type(c_ptr), value :: stream
    end function
    integer(c_int) function synchronise() bind(c, name="cuCtxSynchronize")
      import
    end function
  end interface

  integer, parameter :: count = 256, world = MPI_COMM_WORLD
  integer(c_size_t), parameter :: words = count
  integer(c_int), pointer, contiguous :: early(:), busy(:), correct(:), inbox(:)
  type(c_ptr) :: context
  integer :: error, rank, peer, round, receive, send

  if (cuInit(0) /= 0) error stop "cuInit"
  if (retain(context, 0) /= 0) error stop "retain"
  if (make_current(context) /= 0) error stop "make_current"
  call MPI_Init(error)
  call MPI_Comm_rank(world, rank, error)
  peer = 1 - rank
  early => on_gpu()
  busy => on_gpu()
  correct => on_gpu()
  allocate(inbox(count))

  do round = 1, 4
    call MPI_Irecv(inbox, count, MPI_INTEGER, peer, 0, world, receive, error)
    error = fill(early, round, words, c_null_ptr) ! work
    call MPI_Send(early, count, MPI_INTEGER, peer, 0, world, error) ! sent-early, proved
    call end_exchange()
  end do
  do round = 1, 4
    call MPI_Irecv(inbox, count, MPI_INTEGER, peer, 0, world, receive, error)
    call MPI_Isend(busy, count, MPI_INTEGER, peer, 0, world, send, error) ! used-in-flight, proved
    error = fill(busy, round, words, c_null_ptr) ! work
    call MPI_Wait(send, MPI_STATUS_IGNORE, error)
    call end_exchange()
  end do
  do round = 1, 4
    call MPI_Irecv(inbox, count, MPI_INTEGER, peer, 0, world, receive, error)
    error = fill(correct, round, words, c_null_ptr)
    if (synchronise() /= 0) error stop "synchronise"
    call MPI_Isend(correct, count, MPI_INTEGER, peer, 0, world, send, error)
    call MPI_Wait(send, MPI_STATUS_IGNORE, error)
    call end_exchange()
    if (any(inbox /= round)) error stop "wrong data"
  end do
  call MPI_Finalize(error)

contains

  function on_gpu() result(array)
    integer(c_int), pointer, contiguous :: array(:)
    type(c_ptr) :: address
    if (allocate(address, 4 * words) /= 0) error stop "allocate"
    call c_f_pointer(address, array, [count])
  end function

  subroutine end_exchange()
    call MPI_Wait(receive, MPI_STATUS_IGNORE, error)
    if (synchronise() /= 0) error stop "synchronise"
  end subroutine
end program
