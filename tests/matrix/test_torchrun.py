"""Which variables decide a rank's place, where several launchers have set theirs."""

import pytest

from ucxdiag.cluster.torchrun import read_rank_info_with_torchrun
from ucxdiag.errors import UserError

POD = {
    "RANK": "1",
    "WORLD_SIZE": "2",
    "MASTER_ADDR": "pod-0",
    "MASTER_PORT": "29500",
    "UCXDIAG_TOKEN": "shared",
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"UCXDIAG_TOKEN": ""}, "UCXDIAG_TOKEN is not set"),
        ({"MASTER_ADDR": ""}, "MASTER_ADDR is not set"),
        ({"RANK": "2"}, "from 0 to 1"),
        ({"MASTER_PORT": "tcp://10.0.0.1:80"}, "MASTER_PORT is"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE is"),
        ({"UCXDIAG_JOIN_SECONDS": "0"}, "UCXDIAG_JOIN_SECONDS is"),
    ],
)
def test_a_bad_variable_is_named(change, cause):
    with pytest.raises(UserError, match=cause):
        read_rank_info_with_torchrun(POD | change)


def test_mpiexec_inside_a_pod_keeps_its_own_ranks():
    place = read_rank_info_with_torchrun(
        POD | {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
    )
    assert (place.rank, place.size, place.master) == (3, 4, None)


def test_a_single_pod_needs_no_token():
    assert read_rank_info_with_torchrun({"RANK": "0", "WORLD_SIZE": "1"}).size == 1
