import pytest

from ucxdiag.inventory.ucx_conf import installed_files, personal_files, read_lines

MILAN = {"CPU vendor": "AMD", "CPU model": "Milan", "Product name": "Rack 9"}


@pytest.fixture
def lines(tmp_path):
    def read(data, hardware=MILAN):
        (tmp_path / "ucx.conf").write_bytes(data)
        return list(read_lines(tmp_path / "ucx.conf", hardware))

    return read


def test_a_filter_covers_the_rest_of_its_section(lines):
    text = (
        b"[a]\nA=1\nCPU model=Grace\nB=2\nCPU vendor=AMD\nC=3\n[b]\nCPU model=mil*\nD=4\n[c]\nE=5"
    )
    assert [line.name for line in lines(text) if line.applies] == ["A", "D", "E"]
    assert [line.name for line in lines(text, {}) if line.applies] == list("ABCDE")


def test_a_long_line_is_cut_as_ucx_cuts_it(lines):
    whole, cut = lines(b"A=" + b"x" * 197 + b"\nB=" + b"x" * 300 + b"\n")
    assert (len(whole.value), whole.note) == (197, "")
    assert len(cut.value) == 197
    assert "199 bytes" in cut.note


def test_junk_is_passed_over(lines):
    assert [line[:2] for line in lines(b"\xff\xfe\0\n[open\nwords\n=\nA = b;c ;d\n")][-1] == (
        "A",
        "b;c",
    )


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ((1, 10, 1), []),
        ((1, 11, 2), ["/etc/ucx"]),
        ((1, 12, 1), ["/etc/ucx", "/h", "/c", "."]),
        ((1, 16, 0), ["/etc/ucx", "/u/lib/../etc", "/h", "/c", "."]),
        ((1, 17, 0), ["/etc/ucx", "/u/lib/../etc/ucx", "/h", "/c", "."]),
    ],
)
def test_each_release_has_its_own_search_order(release, expected):
    files = installed_files(release, ["/etc/ucx"], "/u/lib/libucs.so.0")
    files += personal_files(release, {"HOME": "/h", "UCX_CONFIG_DIR": "/c"})
    assert files == [f"{directory}/ucx.conf" for directory in expected]
