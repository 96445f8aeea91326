import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucxdiag.model.tls import allow_transport, allows_cuda_copy


@pytest.mark.parametrize(
    "value", ["all", "^all", "cuda", "rc,cuda_copy", "sm,\\cuda_copy", "^cuda_ipc", "^cuda:aux"]
)
def test_values_that_allow_cuda_copy_need_no_repair(value):
    assert allows_cuda_copy(value)
    assert allow_transport(value, "cuda_copy") == value


@pytest.mark.parametrize(
    ("value", "repaired"),
    [
        ("sm,self", "sm,self,cuda_copy"),
        ("rc,cuda_ipc,gdr_copy,", "rc,cuda_ipc,gdr_copy,cuda_copy"),
        ("sm,cuda_copy:aux", "sm,cuda_copy:aux,cuda_copy"),
        ("sm,\\cuda", "sm,\\cuda,cuda_copy"),
        ("sm, cuda", "sm, cuda,cuda_copy"),
        ("sm,CUDA", "sm,CUDA,cuda_copy"),
        ("^cuda", "^cuda_ipc,gdr_copy"),
        ("^tcp,cuda,gdr_copy", "^tcp,gdr_copy,cuda_ipc"),
        ("^tcp,\\cuda_copy", "^tcp"),
        ("^cuda_copy", None),
        ("sm,all", None),
        ("", None),
    ],
)
def test_the_repair_keeps_the_site_s_other_choices(value, repaired):
    assert not allows_cuda_copy(value)
    assert allow_transport(value, "cuda_copy") == repaired


names = st.sampled_from(["sm", "cuda", "cuda_copy", "\\cuda_copy", "cuda:aux", "all", "", "^"])


@settings(derandomize=True, database=None)
@given(st.sampled_from(["", "^"]), st.lists(names, max_size=4))
def test_every_repair_allows_cuda_copy(sign, listed):
    repaired = allow_transport(sign + ",".join(listed), "cuda_copy")
    assert repaired is None or allows_cuda_copy(repaired)
