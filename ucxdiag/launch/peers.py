"""Abstract Unix sockets leave no file behind, but have no permissions either."""

import os
import socket
import struct

_CREDENTIALS = struct.Struct("iII")


def same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.getuid())
