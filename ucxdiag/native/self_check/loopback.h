/* Transfers from a worker to itself, through UCP's public interface alone. */
#pragma once

#include "checks.h"

#pragma GCC visibility push(hidden)

enum { BUFFER_SIZE = 64 << 10 };
/* Every transfer goes from the first to the second, and fails the check unless it arrives. */
extern char source[BUFFER_SIZE], target[BUFFER_SIZE];

/* Creates the worker and its endpoint. Returns false if UCX lacks the transports that are set. */
bool connect_to_self(void);
void send_to_self(size_t size);
void send_synchronously_to_self(size_t size);
void put_to_self(size_t size);
void get_from_self(size_t size);
/* Returns the address of BUFFER_SIZE bytes from ucp_mem_map. */
void *allocate_through_ucx(void);
/* Maps one of the two buffers as memory of this type, and returns its packed remote key. */
const uint8_t *pack_remote_key(void *buffer, ucs_memory_type_t type);

#pragma GCC visibility pop
