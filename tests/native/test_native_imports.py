"""Finding loaded objects, and rewriting their import tables."""

import pytest
from native_support import CHECKOUT, HERE, gcc, list_cases, run_build_step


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


def test_exports_are_found_through_the_classic_hash_table_too(build, fakes):
    importer = fakes.importer("-Wl,--hash-style=sysv")
    build.run("imports", "exports_and_dependencies_are_read_without_the_loader", importer)


def test_objects_are_found_with_a_glibc_that_has_no_dl_find_object(fakes, tmp_path):
    sources = [HERE / "programs/imports.c", *(CHECKOUT / "ucxdiag/native/linking").glob("*.c")]
    # With the symbol under another name, the weak reference stays NULL.
    for source in sources[1:]:
        (tmp_path / source.name).write_text(
            source.read_text().replace('"_dl_find_object"', '"absent"')
        )
    includes = [f"-I{CHECKOUT}/ucxdiag/native", f"-I{CHECKOUT}/ucxdiag/native/linking"]
    program = tmp_path / "imports"
    gcc(
        "-rdynamic",
        "-pthread",
        "-fPIE",
        "-pie",
        *includes,
        sources[0],
        *tmp_path.glob("*.c"),
        "-ldl",
        "-o",
        program,
    )
    for case in list_cases("imports"):
        run_build_step(program, case, fakes.importer("-Wl,-z,lazy"))
