"""Throughput, from timed round trips between two checked ones."""

import time

from ucxdiag.model.cell import Bandwidth
from ucxdiag.worker.operations.base import Exercise
from ucxdiag.worker.operations.point_to_point import round_trip

_ROUNDS, _TRIPS_PER_ROUND = 7, 3


def measure(exercise: Exercise) -> Bandwidth:
    (buffer,) = exercise.buffers
    round_trip(exercise, buffer, "warm-up")
    expected = exercise.load(buffer, 0, "timed")
    exercise.begin(buffer.size)
    rates = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        for sender in (0, 1) * _TRIPS_PER_ROUND:
            exercise.move(buffer, sender)
        rates.append(2 * _TRIPS_PER_ROUND * buffer.size / (time.perf_counter() - start) / 1e9)
    buffer.verify(expected)
    # The first round also times the wait for the peer to start.
    low, *middle, high = (round(rate, 3) for rate in sorted(rates[1:]))
    return Bandwidth(size=buffer.size, median=middle[len(middle) // 2], low=low, high=high)
