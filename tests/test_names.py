import pytest

from ucxdiag.errors import UserError
from ucxdiag.names import choose, choose_all, is_variable, parse_vary

VALID = dict.fromkeys(["host", "driver"])


def test_names_have_any_case_and_count_once():
    assert choose_all("allocator", [" Driver", "host", "DRIVER"], VALID) == ["driver", "host"]
    assert choose_all("allocator", None, VALID) == []


def test_an_unknown_name_gets_a_guess_and_the_choices():
    with pytest.raises(UserError, match=r"'drivr' \(did you mean driver\?\); choose from host, dr"):
        choose("allocator", "drivr", VALID)


@pytest.mark.parametrize("name", ["", "1A", "A B", "A\n", "É"])
def test_what_no_shell_takes_is_no_variable(name):
    assert not is_variable(name)


def test_only_ucx_variables_are_upper_cased():
    vary = parse_vary(["ucx_tls=Sm", "UCX_TLS=Sm", "OMPI_MCA_pml="])
    assert vary == {"UCX_TLS": ["Sm"], "OMPI_MCA_pml": [""]}


@pytest.mark.parametrize("assignment", ["A", "=1", "A B=1", "A=\0", "A=\udce9"])
def test_bad_assignments_are_refused(assignment):
    with pytest.raises(UserError):
        parse_vary([assignment])
