"""The words that make a line deep in a long log worth parsing. Every error has one.

Only the first four characters of each count, in any letter case, and anything that is not a letter
counts as a space. That lets a whole block be searched for all of them in one pass.
"""

import string

_WORDS = """
    error fail fatal fault abort assert exception traceback panic critical signal sigsegv sigbus
    sigabrt sigkill sigterm sigill sigfpe sigint kill dumped exit termination cancelled timeout
    timed hang hung stuck stall deadlock denied found such cannot could unable invalid illegal
    unreachable refused reset restart corrupt mismatch wrong incorrect differ expected stale
    undefined unused unsupported incompatible available usable selected support match protection
    memory memlock locked mpool pool space alloc register context shutting destroyed version
    configured transport backtrace frozen caught bad_ oom_ free used sync stream finished complete
    done success passed sanitizer warn quota ulimit permitted fifo aware linked components
    ucx_ ucp_ uct_ ucs_ ucxx cuda gpu_ gpus device mpi_ mpirun mpiexec mpich ompi pml_ rank gdr_
    ibv_ ipc_ shm_ rmm_ cupy cudf cuarray cuipc cumem cuctx torch dask julia java vram managed
    hook rcache dmabuf readv hctr hugectr xgboost thrust module kokkos gtl_ nixl leak stop halo
    misaligned return rkey remote empty progress watchdog equal checksum tensor openfabrics help
    zero segmentation interrupt keyboard severe smashing what crashed garbage
"""
#: A byte table that lowers letters and turns everything else into a space.
FOLD = bytes(ord(chr(n).lower()) if chr(n) in string.ascii_letters else 32 for n in range(256))
KEYWORDS = tuple(sorted({word[:4].encode().translate(FOLD) for word in _WORDS.split()}))
