"""What `import ucxdiag` gives a program."""

import ctypes
import dataclasses
import inspect
import subprocess
import sys
from types import SimpleNamespace

import numpy
import pytest

import ucxdiag
from ucxdiag import BufferCheck, check_buffer, notify_buffer

FIELDS = {
    "address": 4096,
    "size": 8,
    "driver": "cuda",
    "ucx": "host",
    "agree": False,
    "explanation": "why",
}


def test_exports():
    assert {"BufferCheck", "check_buffer", "notify_buffer"} <= set(ucxdiag.__all__)
    assert isinstance(ucxdiag.__version__, str)


@pytest.mark.parametrize("function", [check_buffer, notify_buffer])
def test_signature(function):
    obj, size, *added = inspect.signature(function).parameters.values()
    assert (obj.name, obj.default, size.name, size.default) == ("obj", obj.empty, "size", None)
    assert obj.kind == size.kind == obj.POSITIONAL_OR_KEYWORD
    assert all(one.default is not one.empty for one in added)


def test_the_result_is_a_frozen_dataclass():
    result = BufferCheck(**FIELDS)
    assert result == BufferCheck(*FIELDS.values())
    assert FIELDS.items() <= dataclasses.asdict(result).items()
    assert all(word in str(result) for word in ("0x1000", "cuda", "host", "why"))
    with pytest.raises(AttributeError):
        result.agree = True


def test_a_host_array_with_no_ucx_loaded():
    array = numpy.zeros(4)
    result = check_buffer(array)
    assert isinstance(result, BufferCheck)
    assert (result.address, result.size) == (array.ctypes.data, 32)
    assert (result.driver, result.ucx, result.agree) == ("host", None, None)
    assert isinstance(result.explanation, str)
    assert check_buffer(array, size=8).size == 8
    assert check_buffer(bytearray(5)).size == 5


def test_ways_to_name_a_buffer():
    interface = {"data": (4096, False), "shape": (2,), "typestr": "<f4", "version": 3}
    array = SimpleNamespace(__cuda_array_interface__=interface)
    for arguments in [(4096, 8), ((4096, 8),), (ctypes.c_void_p(4096), 8), (array,)]:
        result = check_buffer(*arguments)
        assert (result.address, result.size) == (4096, 8)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((4096,), TypeError),
        (("text",), TypeError),
        ((4096, 1.5), TypeError),
        ((ctypes.byref(ctypes.c_void_p(4096)), 8), TypeError),
        ((4096, -1), ValueError),
        ((-1, 8), ValueError),
        ((1 << 64, 8), ValueError),
    ],
)
@pytest.mark.parametrize("function", [check_buffer, notify_buffer])
def test_errors(function, arguments, error):
    with pytest.raises(error):
        function(*arguments)


@pytest.mark.parametrize("agree", [True, False, None])
def test_the_result_is_true_only_where_both_are_known_to_agree(agree):
    assert bool(BufferCheck(**FIELDS | {"agree": agree})) is (agree is True)


def test_notify_buffer_warns_where_no_ucx_has_started():
    # It loads a library for good, so it gets a process of its own.
    program = "import ucxdiag; print(ucxdiag.notify_buffer(bytearray(8)))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "False\n")
    assert "RuntimeWarning" in done.stderr
