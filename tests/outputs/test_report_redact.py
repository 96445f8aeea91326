import msgspec
import pytest
from made_up import cell, report, saying, with_fix

from ucxdiag.cli.report import FORMATS
from ucxdiag.files.report_file import read_report
from ucxdiag.files.schemas import report_schema
from ucxdiag.model.report import HostResult, Pair
from ucxdiag.model.stack import Host, Nixl, Ucx
from ucxdiag.render.redact import _is_our_field, redact_report


def at_site(
    made, user="alice", home="/gpfs/staff/a1", hosts=("tiger07.hpc.example.edu", "tiger08")
):
    made.user, made.home = user, home
    made.stack.hosts = [Host(name=name) for name in hosts]
    return made


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "hosts"])
def test_no_format_keeps_a_name(name, cli):
    made = at_site(saying("alice@tiger07.hpc.example.edu:/gpfs/staff/a1/x /home/bob/y"))
    made.pairs = [Pair(ranks=(0, 1), hosts=("tiger08", "lion"), cells=list(made.cells))]
    wheel = "/home/bob/venv/nixl_cu12.libs/libucp-1.so"
    made.stack.hosts[0].python_ucx = {wheel: "nixl_cu12.libs"}
    made.stack.hosts[0].nixl = Nixl(ucx=Ucx(path=wheel))
    made.without_mpi = [cell("vmm", "error", transport="ucp", log="on tiger08")]
    made.host_results = [HostResult(name="lion", status="ok")]
    assert "alice" in cli("report", made, "-f", name).out
    text = cli("report", made, "-f", name, "--redact").out
    assert [
        word for word in ("alice", "bob", "tiger", "lion", "example", "gpfs") if word in text
    ] == []


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("[tiger08:123:0] TIGER07 tiger08-ib0", "[host2:123:0] host1 host2-ib0"),
        ("tiger[07-08] and tiger99", "host[...] and host3"),
        ("[stranger:4321] from stranger", "[host1:4321] from host1"),
        ("[cuda_copy_md.c:182] failed", "[cuda_copy_md.c:182] failed"),
        ("/scratch/alice/alice_env, malice", "/scratch/user1/user1_env, malice"),
        ("/gpfs/staff/a1/lib /gpfs/staff/a10", "~user1/lib /gpfs/staff/a10"),
        ("/home/bob/x (bob) /users/c/carol", "~user2/x (user2) ~user3"),
        ("\x1b[1malice\x1b[0m\\ntiger08", "\x1b[1muser1\x1b[0m\\nhost2"),
        ("10.1.2.3:99 libucp.so.0.0.0.1 580.65.06", "host3:99 libucp.so.0.0.0.1 580.65.06"),
    ],
)
def test_names_go_and_the_rest_stays(text, left):
    assert redact_report(at_site(report(summary=text))).summary == left


def test_a_path_in_an_id_goes_and_references_to_it_still_hold(cli, tmp_path):
    cells = [cell("vmm", "hang", {"UCX_DIR": path}) for path in ("/home/bob", "/gpfs/staff/a1/x")]
    made = at_site(report(*cells, known_failures={cells[0].id: "why"}))
    cli("report", made, "-f", "json", "--redact", "-o", tmp_path / "shared.json")
    shared = read_report(tmp_path / "shared.json")
    assert [one.id.partition("=")[2] for one in shared.cells] == ["~user2", "~user1%2Fx"]
    assert list(shared.known_failures) == [shared.cells[0].id]


def test_names_that_are_also_our_words_do_not_change_the_results():
    made = at_site(with_fix(), user="driver", home="/", hosts=("h100", "mpi", "pass"))
    shared = redact_report(made)
    assert shared.cells == made.cells
    assert shared.stack.cuda == made.stack.cuda
    assert shared.recommendation == made.recommendation
    assert [host.name for host in shared.stack.hosts] == ["host1", "host2", "host3"]


def test_no_field_with_fixed_values_is_redacted():
    """Otherwise a user called "site" would get a file that cannot be read back."""
    schema = report_schema()
    fields = {
        name
        for struct in [schema, *schema["$defs"].values()]
        for name, field in struct["properties"].items()
        if any("enum" in form for form in field.get("anyOf", [field]))
    }
    assert "scope" in fields
    assert [name for name in fields if not _is_our_field(name)] == []


def test_a_one_word_domain_goes_only_with_its_host():
    made = at_site(report(summary="n1.local in /usr/local"), hosts=["n1.local"])
    assert redact_report(made).summary == "host1 in /usr/local"


def test_stand_ins_never_look_like_the_real_names():
    made = at_site(report(summary="user1 on host2"), user="user1", hosts=["host1", "host2"])
    assert redact_report(made).summary == "person1 on node2"


def test_the_original_is_untouched():
    made = at_site(saying("alice"))
    before = msgspec.json.encode(made)
    assert redact_report(made).redacted
    assert msgspec.json.encode(made) == before
