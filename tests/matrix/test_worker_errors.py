"""The verdict that a worker draws from an exception."""

from unittest.mock import Mock

import pytest

from ucxdiag.axes import cuda
from ucxdiag.worker.__main__ import _classify_error


@pytest.mark.parametrize(
    ("call", "code", "verdict"),
    [("cuDevicePrimaryCtxRetain", 46, "skipped"), ("the test of out of memory", 1, "error")],
)
def test_the_drivers_error_is_judged_by_its_code_and_not_its_text(monkeypatch, call, code, verdict):
    monkeypatch.setattr(cuda, "libcuda", Mock())
    assert _classify_error(cuda.CudaError(call, code))[0] == verdict


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("cudaErrorDevicesUnavailable", "skipped"),
        ("CUDA out of memory", "out-of-memory"),
        ("invalid argument", "error"),
    ],
)
def test_a_gpu_packages_error_is_judged_by_its_text(text, verdict):
    assert _classify_error(RuntimeError(text))[0] == verdict
