! Send this process a buffer that UCX's hooks miss. With an argument, tell UCX about it first.
! It is built with the module in examples/ucxdiag.f90.
program notify_then_send
  use, intrinsic :: iso_c_binding
  use ucxdiag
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
    integer(c_int) function allocate(address, bytes, stream) bind(c, name="cuMemAllocAsync_ptsz")
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
      type(c_ptr), value :: stream
    end function
    integer(c_int) function upload(address, source, bytes) bind(c, name="cuMemcpyHtoD_v2")
      import
      type(c_ptr), value :: address
      integer(c_int) :: source(*)
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function synchronise() bind(c, name="cuCtxSynchronize")
      import
    end function
  end interface

  integer, parameter :: count = 1024
  integer(c_size_t), parameter :: bytes = 4 * count
  integer(c_int) :: sent(count), received(count)
  integer(c_int), pointer, contiguous :: on_device(:)
  type(c_ptr) :: context, halo
  integer :: error, i

  sent = [(i, i = 1, count)]
  call MPI_Init(error)
  call to_self(sent)
  if (cuInit(0) /= 0) error stop "cuInit"
  if (retain(context, 0) /= 0) error stop "retain"
  if (make_current(context) /= 0) error stop "make_current"
  if (allocate(halo, bytes, c_null_ptr) /= 0) error stop "allocate"
  if (synchronise() /= 0) error stop "synchronise"
  if (upload(halo, sent, bytes) /= 0) error stop "upload"
  if (synchronise() /= 0) error stop "synchronise"
  if (command_argument_count() > 0) then
    if (notify_buffer(halo, bytes) /= 0) print *, "UCX was not told about the halo"
  end if
  call c_f_pointer(halo, on_device, [count])
  call to_self(on_device)
  if (all(received == sent)) print "(a)", "sent from the GPU"
  call MPI_Finalize(error)

contains

  subroutine to_self(source)
    integer(c_int) :: source(*)
    received = 0
    call MPI_Sendrecv(source, count, MPI_INTEGER, 0, 0, received, count, MPI_INTEGER, 0, 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  end subroutine
end program
