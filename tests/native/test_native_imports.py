"""Finding loaded objects, and rewriting their import tables."""

import pytest
from native_support import list_cases


@pytest.mark.parametrize("case", list_cases("imports"))
def test_imports(build, fakes, case):
    build.run("imports", case, fakes.importer("-Wl,-z,lazy"))


@pytest.mark.parametrize(
    ("options", "slot"),
    [
        (["-Wl,-z,lazy"], "unbound writable"),
        (["-Wl,-z,relro,-z,now"], "bound read-only"),
        (["-Wl,-z,relro", "-fno-plt"], "bound read-only"),
    ],
    ids=["lazy", "relro-now", "no-plt"],
)
def test_an_import_of_a_library_that_was_opened_late_is_redirected(build, fakes, options, slot):
    assert build.run("imports", "redirect_getppid", fakes.importer(*options)).stdout.strip() == slot
