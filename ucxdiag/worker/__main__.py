"""The worker's entry point: `python -m ucxdiag.worker CHANNEL_DESCRIPTOR SUPERVISOR_PID`."""

import os
import re
import sys

from ucxdiag.axes.cuda import CudaError
from ucxdiag.errors import Corrupt, MemoryHeld, Unavailable
from ucxdiag.model.cell import Verdict
from ucxdiag.model.worker_protocol import Outcome
from ucxdiag.native import load_native_library, preload
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.session import Session

_CUDA_ERROR_DEVICE_UNAVAILABLE = 46
_MAX_REASON_LENGTH = 500


def main(descriptor: int, supervisor_pid: int) -> None:
    """Run the work order that the supervisor sends, and report any exception as an outcome."""
    channel = Channel(descriptor)
    session = Session(channel.read_order(), channel)
    try:
        load_native_library("crash").ucxdiag_die_with_parent()
        if os.getppid() != supervisor_pid:  # The supervisor died before that call.
            return
        channel.install_crash_handler()
        preload("alloc_driver")
        preload("alloc_runtime")
        session.run()
    except Exception as error:
        outcome = Outcome(session.current_cell, *_classify_error(error))
        channel.send(outcome)
        if outcome.verdict == "error":
            sys.excepthook(type(error), error, error.__traceback__)
        # An orderly exit would wait for the peer, which is waiting for this side.
        os._exit(1)


def _classify_error(error: Exception) -> tuple[Verdict, str]:
    """Return the verdict that an exception means, and the reason to report with it."""
    text = " ".join(str(error).split())[:_MAX_REASON_LENGTH].encode(errors="replace").decode()
    if isinstance(error, Unavailable):
        return "skipped", text
    if isinstance(error, Corrupt):
        return "corrupt", text
    if isinstance(error, MemoryHeld):
        return "error", text
    reason = f"{type(error).__name__}: {text}"
    if isinstance(error, CudaError):
        gpu_is_taken, out_of_memory = error.code == _CUDA_ERROR_DEVICE_UNAVAILABLE, False
    else:
        # Each GPU package has its own exceptions, and its own spelling of CUDA's error names.
        letters = "".join(filter(str.isalpha, reason.lower()))
        gpu_is_taken = bool(re.search("devices?unavailable", letters))
        out_of_memory = isinstance(error, MemoryError) or "outofmemory" in letters
    if gpu_is_taken:
        return "skipped", "the GPU is in exclusive-process mode, and another process has it"
    return "out-of-memory" if out_of_memory else "error", reason


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
