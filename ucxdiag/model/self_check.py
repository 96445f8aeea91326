"""The parts of UCX's private code that the self-check admits one by one."""

from enum import IntEnum


class Interface(IntEnum):
    """One such part, numbered as in native/self_check/request.h."""

    #: The memory type cache, for the guard, `watch`, `notify_buffer` and `check_buffer`.
    CACHE = 0
    #: The transports' functions and UCP's headers, for the routes that `watch` shows.
    TRANSPORTS = 1
    #: The function with which libucp asks the driver, for the cost that `try` shows.
    DETECTION = 2
