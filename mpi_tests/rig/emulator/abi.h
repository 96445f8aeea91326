/* The part of CUDA's binary interface that the driver and the runtime share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Name, code and message. The runtime API uses the same codes. */
#define CUDA_ERRORS(X)                                                         \
    X(INVALID_VALUE, 1, "invalid argument")                                    \
    X(OUT_OF_MEMORY, 2, "out of memory")                                       \
    X(NOT_INITIALIZED, 3, "initialization error")                              \
    X(DEVICE_UNAVAILABLE, 46, "CUDA-capable device(s) is/are busy or unavailable") \
    X(NO_DEVICE, 100, "no CUDA-capable device is detected")                    \
    X(INVALID_DEVICE, 101, "invalid device ordinal")                           \
    X(INVALID_CONTEXT, 201, "invalid device context")                          \
    X(ECC_UNCORRECTABLE, 214, "uncorrectable ECC error encountered")           \
    X(PEER_ACCESS_UNSUPPORTED, 217, "peer access is not supported between these two devices") \
    X(INVALID_HANDLE, 400, "invalid resource handle")                          \
    X(ILLEGAL_STATE, 401, "the operation cannot be performed in the present state") \
    X(NOT_FOUND, 500, "named symbol not found")                                \
    X(NOT_READY, 600, "device not ready")                                      \
    X(CONTEXT_IS_DESTROYED, 709, "context is destroyed")                       \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712,                                     \
      "part or all of the requested memory range is already mapped")           \
    X(HOST_MEMORY_NOT_REGISTERED, 713,                                         \
      "pointer does not correspond to a registered memory region")             \
    X(NOT_SUPPORTED, 801, "operation not supported")                           \
    X(STREAM_CAPTURE_UNSUPPORTED, 900,                                         \
      "operation not permitted when stream is capturing")                      \
    X(STREAM_CAPTURE_INVALIDATED, 901,                                         \
      "operation failed due to a previous error during capture")               \
    X(STREAM_CAPTURE_MERGE, 902,                                               \
      "operation would result in a merge of separate capture sequences")       \
    X(STREAM_CAPTURE_UNMATCHED, 903,                                           \
      "capture was not ended in the same stream as it began")                  \
    X(STREAM_CAPTURE_IMPLICIT, 906,                                            \
      "operation would make the legacy stream depend on a capturing blocking stream") \
    X(CAPTURED_EVENT, 907,                                                     \
      "operation not permitted on an event last recorded in a capturing stream") \
    X(STREAM_CAPTURE_WRONG_THREAD, 908,                                        \
      "attempt to terminate a thread-local capture sequence from another thread")

typedef enum {
    CUDA_SUCCESS = 0,
#define X(name, code, message) CUDA_ERROR_##name = code,
    CUDA_ERRORS(X)
#undef X
} CUresult;

typedef uintptr_t CUdeviceptr;

enum memory_type { MEMORY_HOST = 1, MEMORY_DEVICE = 2, MEMORY_UNIFIED = 4 };

enum pointer_attribute {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_DEVICE_POINTER = 3,
    POINTER_HOST_POINTER = 4,
    POINTER_SYNC_MEMOPS = 6,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_DEVICE_ORDINAL = 9,
    POINTER_IS_LEGACY_IPC_CAPABLE = 10,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12,
    POINTER_MAPPED = 13,
    POINTER_ALLOWED_HANDLE_TYPES = 14,
    POINTER_IS_RDMA_CAPABLE = 15,
    POINTER_ACCESS_FLAGS = 16,
    POINTER_MEMPOOL_HANDLE = 17,
    POINTER_MAPPING_SIZE = 18,
    POINTER_MAPPING_BASE = 19,
    POINTER_MEMORY_BLOCK_ID = 20,
};

/* CUDA_MEMCPY2D */
struct copy_2d {
    struct copy_side {
        size_t x, y;
        enum memory_type type;
        CUdeviceptr host, device;
        void *array;
        size_t pitch;
    } source, target;
    size_t width, height;
};
