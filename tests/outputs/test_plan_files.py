import time

import pytest

from ucxdiag.errors import UserError
from ucxdiag.files.plan_file import read_plan
from ucxdiag.model.plan import KnownFailure, Plan

CLEAN = """\
preset = "quick"
allocators = ["driver-dlsym"]
timeout = 30

[vary]
UCX_RNDV_THRESH = ["8192"]
OMPI_MCA_pml = ["ucx"]

[[known_failures]]
cell = "mpi/pitched/*"
verdict = "segfault"
reason = "Never used here"
"""
PLAN = Plan(
    preset="quick",
    allocators=["driver-dlsym"],
    timeout=30.0,
    vary={"UCX_RNDV_THRESH": ["8192"], "OMPI_MCA_pml": ["ucx"]},
    known_failures=[
        KnownFailure(cell="mpi/pitched/*", verdict="segfault", reason="Never used here")
    ],
)


def read(folder, text, encoding="utf-8"):
    (folder / "site.toml").write_bytes(text.encode(encoding))
    return read_plan(folder / "site.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_make_no_difference(encoding, newline, tmp_path):
    assert read(tmp_path, CLEAN.replace("\n", newline), encoding) == PLAN


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('preset = "quick"', 'Preset = "QUICK"'),
        ('allocators = ["driver-dlsym"]', 'allocator = "Driver-DLSYM"'),
        ('["driver-dlsym"]', '["driver-dlsym", "DRIVER-dlsym"]'),
        ('UCX_RNDV_THRESH = ["8192"]', "ucx_rndv_thresh = 8192"),
        ("[vary]", "[Settings]"),
        ("[[known_failures]]", "[Known-Failure]"),
        ("mpi/pitched", "MPI/Pitched"),
        ('verdict = "segfault"', 'Verdict = "SEGFAULT"'),
    ],
)
def test_other_spellings_give_the_same_plan(old, new, tmp_path):
    assert old in CLEAN
    assert read(tmp_path, CLEAN.replace(old, new)) == PLAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_short_plan_keeps_a_value_that_is_not_ascii(encoding, tmp_path):
    assert read(tmp_path, 'vary.A = "é"', encoding).vary == {"A": ["é"]}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_other_unicode_forms_are_refused_with_the_remedy(encoding, tmp_path):
    with pytest.raises(UserError, match="save it as UTF-8"):
        read(tmp_path, CLEAN, encoding)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_legacy_code_page_is_refused_with_its_line(mark, tmp_path):
    (tmp_path / "site.toml").write_bytes(mark + b'[vary]\nA = "\xe9"\n')
    with pytest.raises(UserError, match="line 2: byte 0xe9 is not UTF-8 text"):
        read_plan(tmp_path / "site.toml")


def test_the_guard_is_asked_for_with_a_bare_true(tmp_path):
    assert read(tmp_path, "guard = true").guard
    with pytest.raises(UserError, match=r"Expected `bool`, got `str` - at `\$.guard`"):
        read(tmp_path, 'guard = "false"')


def test_values_keep_their_case_and_commas(tmp_path):
    plan = read(tmp_path, 'vary = ["UCX_TLS=sm,Self", "ucx_tls=a=b"]')
    assert plan.vary == {"UCX_TLS": ["sm,Self", "a=b"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('alocators = ["host"]', "unknown key 'alocators' (did you mean allocators?)"),
        ('\norders = ["first"]', "unknown order 'first'"),
        ('order = "init-first"\norders = []', "'order' and 'orders' mean the same"),
        ('preset = "quick"\npreset = "full"', "Cannot overwrite a value (at line 2, column 16)"),
        ("\n", "the file is empty"),
        ("preset = 1", "Expected `str`, got `int` - at `$.preset`"),
        ("preset = “quick”", "straight quotes"),
        ("schema_version = 2\nnovelty = 1", "schema_version: 2 is newer"),
        ("timeout = 0", "> 0.0 - at `$.timeout`"),
        ("timeout = nan", "> 0.0 - at `$.timeout`"),
        ("timeout = true", "got `bool` - at `$.timeout`"),
        ('allocators = ["host",', "at end of document"),
        ("[vary]\nUCX_MEM_EVENTS = no", "(at line 2, column 18); a string needs"),
        ("[vary]\nUCX_MEM_EVENTS = [yes, no]", "(at line 2, column 19); a string needs"),
        ("[vary]\nUCX_MEM_EVENTS = false", "vary.UCX_MEM_EVENTS: a bare false"),
        ("[vary]\nUCX_RNDV_THRESH = inf", "expected a string in quotes"),
        ("[vary]\nUCX_RNDV_THRESH = 8k", "needs straight quotes"),
        ("[vary]\nUCX_TLS = []", "empty"),
        ('[vary]\nUCX_TLS = "a"\nucx_tls = "b"', "mean the same"),
        ('[vary]\n"A B" = "x"', "not the name of an environment variable"),
        ('[vary]\nUCX_TLS = "\\u0000"', "NUL"),
        ('[vary]\npreset = "quick"', "move it above the first [table]"),
        ("[vary]\n" + "".join(f"A{n} = [1, 2]\n" for n in range(40)), "100,000 cells"),
        ('[[known_failures]]\nallocator = "vmm"', "field `reason` - at `$.known_failures[0]`"),
        ('[[known_failures]]\nreason = "x"', "every cell"),
        ('[[known_failures]]\nreason = "x"\nverdict = "pass"', "unknown failing verdict 'pass'"),
        ('[[known_failures]]\nreason = "x"\ncell = "mpi/vm/*"', "unknown allocator 'vm'"),
        ('[[known_failures]]\nreason = "x"\ncell = "mpi/vmm"', "is no cell id"),
        (
            '[[known_failures]]\nreason = "x"\nalloc = "vmm"',
            "unknown key of a known failure 'alloc'",
        ),
        ('[[known_failures]]\nreason = " "\norder = "init-first"', "say why"),
        ('[[known_failures]]\nreason = "x"\norder = "x"', "traffic - at `$.known_failures[0]`"),
    ],
)
def test_mistakes_name_the_place_and_the_cause(text, message, tmp_path):
    with pytest.raises(UserError, match=r"site\.toml: ") as caught:
        read(tmp_path, text)
    assert message in str(caught.value)


def test_the_limit_is_one_mebibyte(tmp_path):
    padded = CLEAN + "#" * ((1 << 20) - len(CLEAN))
    assert read(tmp_path, padded) == PLAN
    with pytest.raises(UserError, match="larger than 1 MiB"):
        read(tmp_path, padded + "#")


@pytest.mark.parametrize(
    "text",
    [
        "a." * 400_000 + "a = 1",
        "[" + "'a'." * 200_000 + "a]",
        "a = " + "[" * 900_000,
        "a = " + "1" * 900_000,
        "timeout = 0x" + "f" * 900_000,
        "vary.A = 0x" + "f" * 900_000,
        "a" * 900_000 + " = 1",
        "a = '" + '."' * 400_000,
    ],
    ids=lambda text: text[:12],
)
def test_pathological_plans_are_refused_quickly_and_briefly(text, tmp_path):
    started = time.process_time()
    with pytest.raises(UserError) as caught:
        read(tmp_path, text)
    assert time.process_time() - started < 5
    assert len(str(caught.value)) < 500
