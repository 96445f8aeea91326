"""`check_buffer` in a process that has neither CUDA nor UCX."""

from types import SimpleNamespace

import numpy
import pytest

from ucxdiag import check_buffer


def device_array(**fields):
    return SimpleNamespace(
        __cuda_array_interface__={"data": (4096, False), "typestr": "<f8"} | fields
    )


@pytest.mark.parametrize(
    ("arguments", "extent"),
    [
        ([device_array(shape=(3, 4))], (4096, 96)),
        ([device_array(shape=(3,), strides=(-16,))], (4064, 40)),
        ([device_array(shape=(0, 4), data=(0, False))], (0, 0)),
        ([8, 16], (8, 16)),
        ([numpy.uint64(8), 16], (8, 16)),
        ([(8, 16)], (8, 16)),
    ],
)
def test_the_extent_is_found_without_reading_it(arguments, extent):
    answer = check_buffer(*arguments)
    assert (answer.address, answer.size) == extent
    assert (answer.ucx, answer.agree) == (None, None) and "No UCX is loaded" in str(answer)


def test_a_host_array_is_not_copied():
    array = numpy.zeros(10)[2:]
    answer = check_buffer(array)
    assert (answer.address, answer.size, answer.driver) == (array.ctypes.data, 64, "host")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [([4096], TypeError), (["text"], TypeError), ([-1, 8], ValueError), ([8, -1], ValueError)],
)
def test_what_is_no_buffer_is_refused(arguments, error):
    with pytest.raises(error):
        check_buffer(*arguments)
