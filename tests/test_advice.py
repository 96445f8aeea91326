"""Advice is fitted to the stack, and its command still works after it has been laid out."""

import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucxdiag.findings.advice import split_sentences, tailor_advice
from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.render.advice import fill_placeholders, sort_advice
from ucxdiag.render.document import Code
from ucxdiag.render.shell import fold_command

VARIABLES_OF = {
    "Open MPI": "OMPI_MCA_",
    "MPICH": "MPIR_CVAR_",
    "Intel MPI": "I_MPI_",
    "MVAPICH": "MV2_",
}
#: These are about one MPI whichever is loaded.
ABOUT_ONE_MPI = ("pml-ucx-not-selected", "cure-bypasses-ucx")


@pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)
def test_no_entry_advises_another_mpis_variables_or_loses_words(entry):
    assert " ".join(split_sentences(entry.next_step)) == " ".join(entry.next_step.split())
    for mpi in VARIABLES_OF if entry.id not in ABOUT_ONE_MPI else ():
        advice = tailor_advice(entry.next_step, [mpi], {})
        assert not [
            other for other, prefix in VARIABLES_OF.items() if other != mpi and prefix in advice
        ]


@pytest.mark.parametrize(("value", "is_advised"), [("n", False), ("NO", False), ("y", True)])
def test_what_is_set_already_is_not_advised_nor_is_its_cost(value, is_advised):
    advice = tailor_advice(
        CATALOGUE["memtype-misdetect"].next_step, [], {"UCX_MEMTYPE_CACHE": value}
    )
    assert ("UCX_MEMTYPE_CACHE" in advice, "Cost" in advice) == (is_advised, is_advised)
    assert "cudaMalloc buffer" in advice


def test_only_a_command_without_a_placeholder_is_the_next_step():
    advice = "Look at it. To test it: `ucxdiag try -- COMMAND`."
    assert sort_advice(advice).next_step == []
    filled = sort_advice(fill_placeholders(advice, {"COMMAND": "./app 'a. b'"}))
    assert filled.fix == "Look at it."
    assert filled.next_step == ["To test it:", Code(["ucxdiag try -- ./app 'a. b'"])]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from([*"a '\"\\$", "b" * 37]), max_size=12).map("".join), max_size=5
    )
)
def test_a_folded_command_gives_a_shell_the_same_words(words):
    lines = fold_command(shlex.join(["printf", "<%s>", "first", *words]), " " * 10)
    assert max(map(len, lines)) <= 80
    done = subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True)
    assert done.stdout == "".join(f"<{word}>" for word in ["first", *words])
