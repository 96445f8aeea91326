import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucxdiag.model.tls import (
    allow_gpu_transports,
    allows_cuda_copy,
    exclude_name,
    expand_local_aliases,
)


@pytest.mark.parametrize(
    "value", ["all", "^all", "cuda", "rc,cuda_copy,cuda_ipc", "cuda_ipc,\\cuda_copy", "^cuda:aux"]
)
def test_values_that_allow_both_cuda_transports_need_no_repair(value):
    assert allows_cuda_copy(value)
    assert allow_gpu_transports(value) == value


@pytest.mark.parametrize(
    ("value", "repaired"),
    [
        ("sm,self", "sm,self,cuda_copy,cuda_ipc"),
        ("rc,cuda_ipc,gdr_copy,", "rc,cuda_ipc,gdr_copy,cuda_copy"),
        ("sm,cuda_copy:aux", "sm,cuda_copy:aux,cuda_copy,cuda_ipc"),
        ("sm,\\cuda", "sm,\\cuda,cuda_copy,cuda_ipc"),
        ("sm, cuda", "sm, cuda,cuda_copy,cuda_ipc"),
        ("sm,CUDA", "sm,CUDA,cuda_copy,cuda_ipc"),
        ("^cuda", "^gdr_copy"),
        ("^tcp,cuda,gdr_copy", "^tcp,gdr_copy"),
        ("^tcp,\\cuda_copy", "^tcp"),
        ("^cuda_copy", None),
        ("sm,all", None),
        ("", None),
    ],
)
def test_the_repair_keeps_the_site_s_other_choices(value, repaired):
    assert not allows_cuda_copy(value)
    assert allow_gpu_transports(value) == repaired


names = st.sampled_from(["sm", "cuda", "cuda_copy", "\\cuda_copy", "cuda:aux", "all", "", "^"])


@settings(derandomize=True, database=None)
@given(st.sampled_from(["", "^"]), st.lists(names, max_size=4))
def test_every_repair_allows_cuda_copy(sign, listed):
    repaired = allow_gpu_transports(sign + ",".join(listed))
    assert repaired is None or allows_cuda_copy(repaired)


@pytest.mark.parametrize(
    ("value", "without_cma"),
    [
        ("all", "^cma"),
        ("^tcp", "^tcp,cma"),
        ("rc,sm,cuda", "rc,posix,cuda_copy"),
        ("rc,mm", None),
        ("^cma", None),
        ("cma", None),
    ],
)
def test_leaving_a_transport_out_keeps_the_site_s_other_choices(value, without_cma):
    spelt_out = expand_local_aliases(value, ["posix", "cma", "cuda_copy"])
    assert exclude_name(spelt_out, "cma") == without_cma
