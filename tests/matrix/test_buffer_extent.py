"""`check_buffer` in a process that has neither CUDA nor UCX."""

import ctypes
import weakref
from types import SimpleNamespace

import numpy
import pytest

from ucxdiag import BufferCheck, check_buffer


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
        ([ctypes.c_uint64(4096), 16], (4096, 16)),
        ([ctypes.c_ssize_t(4096), ctypes.c_size_t(16)], (4096, 16)),
        ([ctypes.cast(4096, ctypes.POINTER(ctypes.c_double)), 16], (4096, 16)),
        ([(ctypes.c_char_p(4096), 16)], (4096, 16)),
        ([ctypes.POINTER(ctypes.c_int)(), 0], (0, 0)),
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


@pytest.mark.parametrize("value", [ctypes.c_int(7), ctypes.c_double(), (ctypes.c_uint64 * 1)(7)])
def test_ctypes_data_that_is_no_pointer_is_a_buffer(value):
    answer = check_buffer(value)
    assert (answer.address, answer.size) == (ctypes.addressof(value), ctypes.sizeof(value))


def test_a_ctypes_pointer_needs_a_size_and_no_byref():
    pointer = ctypes.c_uint64(4096)
    with pytest.raises(TypeError, match="needs a size"):
        check_buffer(pointer)
    with pytest.raises(TypeError, match="pass x itself"):
        check_buffer(ctypes.byref(pointer), 8)


class Tensor:
    """It offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldTensor(Tensor):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [Tensor, OldTensor, numpy.ndarray.__dlpack__])
@pytest.mark.parametrize("part", [..., numpy.s_[1:, ::-2], numpy.s_[2, 3, ...]])
def test_a_dlpack_tensor_is_found_and_not_kept(wrap, part):
    array = numpy.zeros((4, 6), "f4")[part]
    assert check_buffer(wrap(array)) == check_buffer(array)
    alive = weakref.ref(array)
    del array
    assert alive() is None


def test_a_capsule_is_not_consumed():
    array = numpy.arange(3)
    tensor, capsule = Tensor(array), array.__dlpack__()
    tensor.__dlpack__ = lambda **_: capsule
    check_buffer(capsule)
    assert list(numpy.from_dlpack(tensor)) == [0, 1, 2]
    with pytest.raises(TypeError, match="has been consumed"):
        check_buffer(capsule)


@pytest.mark.parametrize(("agree", "truth"), [(True, True), (False, False), (None, False)])
def test_only_agreement_is_true(agree, truth):
    assert bool(BufferCheck(4096, 8, "cuda", None, agree, "")) is truth
