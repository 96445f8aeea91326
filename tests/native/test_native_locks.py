"""The hooks wait for no lock that another thread of a correct program may hold."""

import ctypes

import pytest
from native_support import NEWEST, NEXT, OLDEST

CURE = {"UCXDIAG_WATCH_CURE": "1"}
#: An older glibc cannot find the object at an address without holding its list still.
needs_new_glibc = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "_dl_find_object"), reason="needs glibc 2.35"
)


@pytest.mark.parametrize("ucx", [OLDEST, NEWEST, NEXT])
@pytest.mark.parametrize("names", [["guard"], ["watch"], ["guard", "watch"]], ids="-".join)
@pytest.mark.parametrize(
    "scene",
    [
        "send_during_a_constructor",
        pytest.param("send_during_a_walk_of_the_list", marks=needs_new_glibc),
    ],
)
def test_a_send_does_not_wait_for_the_loader(watch, build, fakes, scene, names, ucx):
    preload = [build.library(name) for name in names]
    # Timing a guard from libwatch, which is not linked to UCX, has to search the list for it.
    env = CURE if "list" in scene and len(names) == 2 else CURE | {"UCXDIAG_WATCH_TIME": "1"}
    done = watch(
        scene,
        fakes.plugin(),
        fakes.cuda_module(ucx),
        program="locks",
        preload=preload,
        ucx=ucx,
        env=env,
    )
    assert done.stdout == "1\n"
    if names == ["watch"]:
        missed = next(record for record in done.records if record["type"] == "missed")
        assert "main" in missed.list_functions()
