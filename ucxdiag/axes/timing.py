"""Timing one large buffer. Each function returns the seconds a message of several rounds."""

import time
from collections.abc import Callable

from ucxdiag.axes.exercise import Exercise

_ROUNDS, _MESSAGES_PER_ROUND = 7, 6


def time_sends(exercise: Exercise) -> list[float]:
    (buffer,) = exercise.buffers
    exercise.round_trip(buffer, "warm-up")
    return _time_rounds(exercise, lambda number: exercise.transport.move(buffer, number % 2))


def time_puts(exercise: Exercise) -> list[float]:
    return _time_window(exercise, pushed=True)


def time_gets(exercise: Exercise) -> list[float]:
    return _time_window(exercise, pushed=False)


def _time_window(exercise: Exercise, *, pushed: bool) -> list[float]:
    """One way only: two processes that take turns on one GPU would time its switching."""
    window = exercise.transport.expose(exercise.buffers[0])
    seconds = _time_rounds(exercise, lambda _: window.copy(0, pushed=pushed))
    window.close()
    return seconds


def _time_rounds(exercise: Exercise, move: Callable[[int], object]) -> list[float]:
    """The first round also times the wait for the peer to start, so it is left out."""
    (buffer,) = exercise.buffers
    expected = exercise.load(buffer, 0, "timed")
    exercise.begin(buffer.size)
    seconds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        for number in range(_MESSAGES_PER_ROUND):
            move(number)
        seconds.append((time.perf_counter() - start) / _MESSAGES_PER_ROUND)
    buffer.verify(expected)
    return seconds[1:]
