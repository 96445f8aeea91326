"""A worker's LD_PRELOAD keeps the site's own libraries, with the guard and without."""

from ucxdiag.cluster.preload import apply_change, check_guard_availability
from ucxdiag.model.settings import Change
from ucxdiag.native import library_path


def test_the_guard_goes_in_front():
    change = Change({"UCX_TLS": "all"}, guard=True)
    assert apply_change({"LD_PRELOAD": "own.so"}, change) == {
        "LD_PRELOAD": f"{library_path('guard')}:own.so",
        "UCX_TLS": "all",
    }


def test_the_sites_guard_is_found_behind_a_link_and_taken_out(tmp_path):
    (tmp_path / "link.so").symlink_to(library_path("guard"))
    site = {"LD_PRELOAD": f"a.so {tmp_path}/link.so:b.so"}
    assert (
        check_guard_availability(site).in_use
        and not check_guard_availability({"LD_PRELOAD": "a.so"}).in_use
    )
    assert apply_change(site, Change(guard=False)) == {"LD_PRELOAD": "a.so:b.so"}
