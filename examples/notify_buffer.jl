# Tells UCX about a GPU buffer from Julia. Call notify_buffer once for each allocation.
using Libdl

const guard = dlopen(readchomp(`ucxdiag guard --path`), RTLD_GLOBAL)

function notify_buffer(array)
    status = ccall(dlsym(guard, :ucxdiag_notify_buffer), Cint, (UInt, Csize_t), UInt(pointer(array)), sizeof(array))
    status == 0 || @warn "UCX was not told about the buffer" status
end
