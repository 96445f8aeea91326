"""A user's own test file, run by test_pytest_fixture.py."""

import os

import ucxdiag
from ucxdiag.axes import cuda

if "CUDA_ON_IMPORT" in os.environ:
    cuda.Context(0)


def test_without_the_fixture():
    cuda.Context(0)


def test_hooked(ucx_after_traffic):
    assert ucxdiag.check_buffer(cuda.call_for_result("cuMemAlloc_v2", 4096), 4096)


def test_missed(ucx_after_traffic):
    assert ucxdiag.check_buffer(cuda.call_for_result("cuMemAllocAsync_ptsz", 4096, None), 4096)
