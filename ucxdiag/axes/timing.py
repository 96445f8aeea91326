"""Timing transfers of one large buffer, in several rounds."""

import time
from collections.abc import Callable

from ucxdiag.axes.exercise import Exercise

_ROUNDS, _MESSAGES_PER_ROUND = 7, 6
#: Where one message takes this long, a few single messages give as good a figure.
_SLOW_MESSAGE_SECONDS, _SLOW_ROUNDS = 0.05, 3


def time_plain_transfers(exercise: Exercise) -> list[float]:
    """Time sends, or gets where the transport cannot send GPU memory."""
    return time_sends(exercise) if exercise.transport.sends_gpu_memory else time_gets(exercise)


def time_sends(exercise: Exercise) -> list[float]:
    """Time sends in alternating directions, and return each round's seconds per message."""
    (buffer,) = exercise.buffers
    exercise.round_trip(buffer, "warm-up")
    return _time_and_verify(
        exercise, lambda number: exercise.transport.transfer(buffer, number % 2)
    )


def time_puts(exercise: Exercise) -> list[float]:
    """Time puts, and return each round's seconds per message."""
    return _time_window(exercise, use_put=True)


def time_gets(exercise: Exercise) -> list[float]:
    """Time gets, and return each round's seconds per message."""
    return _time_window(exercise, use_put=False)


def _time_window(exercise: Exercise, *, use_put: bool) -> list[float]:
    # The data goes one way only. If two processes took turns on one GPU, the result would be the
    # time that the GPU takes to switch between them.
    window = exercise.transport.expose(exercise.buffers[0])
    seconds = _time_and_verify(exercise, lambda _: window.copy(0, use_put=use_put))
    window.close()
    return seconds


def _time_and_verify(exercise: Exercise, transfer: Callable[[int], object]) -> list[float]:
    (buffer,) = exercise.buffers
    expected = exercise.prepare_buffer(buffer, 0, "timed")
    exercise.begin_message(buffer.size)
    seconds = time_rounds(exercise, transfer)
    buffer.verify(expected)
    return seconds


def time_rounds(exercise: Exercise, transfer: Callable[[int], object]) -> list[float]:
    """Wait for idle hosts, time a transfer, and return each round's seconds per message."""

    def time_messages(numbers: range) -> float:
        start = time.perf_counter()
        for number in numbers:
            transfer(number)
        return (time.perf_counter() - start) / len(numbers)

    exercise.pause_for_timing()
    trial = time_messages(range(1))
    if min(trial, float(exercise.transport.channel.swap(b"%f" % trial))) > _SLOW_MESSAGE_SECONDS:
        seconds = [time_messages(range(number, number + 1)) for number in range(_SLOW_ROUNDS)]
    else:
        # The first round includes the wait for the other side to start.
        seconds = [time_messages(range(_MESSAGES_PER_ROUND)) for _ in range(_ROUNDS)][1:]
    exercise.pause_for_timing()
    return seconds
