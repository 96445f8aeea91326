! Tells UCX about a GPU buffer from Fortran. With the device address in `halo`, a c_ptr:
!
!     if (notify_buffer(halo, bytes) /= 0) print *, "UCX was not told about the halo"
!
! Build it with your program:
!
!     mpifort ucxdiag.f90 app.f90 -ldl -Wl,-rpath,"$(dirname "$(ucxdiag guard --path)")"
module ucxdiag
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: notify_buffer
  interface
    type(c_ptr) function dlopen(name, flags) bind(c)
      import
      character(kind=c_char) :: name(*)
      integer(c_int), value :: flags
    end function
    type(c_funptr) function dlsym(library, name) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char) :: name(*)
    end function
  end interface
  abstract interface
    integer(c_int) function notifier(address, bytes) bind(c)
      import
      type(c_ptr), value :: address
      integer(c_size_t), value :: bytes
    end function
  end interface
contains
  integer function notify_buffer(address, bytes)
    type(c_ptr), intent(in) :: address
    integer(c_size_t), intent(in) :: bytes
    integer(c_int), parameter :: lazy_and_global = 257
    procedure(notifier), pointer :: notify
    type(c_ptr) :: library
    notify_buffer = 2
    library = dlopen("libguard.abi3.so" // c_null_char, lazy_and_global)
    if (.not. c_associated(library)) return
    call c_f_procpointer(dlsym(library, "ucxdiag_notify_buffer" // c_null_char), notify)
    notify_buffer = notify(address, bytes)
  end function
end module
