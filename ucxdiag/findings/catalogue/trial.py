"""Found by running the user's own program or imports."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "library-version-mix",
        "Two builds of a GPU or MPI library are loaded in one process",
        "warning",
        "application",
        cause="Each keeps its own state, so an object made by one may be misread or freed by the "
        "other. It is often harmless.",
        next_step="Install packages that were built against the same version of it.",
    ),
    Entry(
        "cured-by-setting",
        "A change of settings cures the failure",
        "critical",
        "",
        cause="The program fails as it is and passes with the change, but its output does not say "
        "why.",
        next_step="Make the change before the launch, on every host.",
    ),
    Entry(
        "inconclusive",
        "A pass may have been luck",
        "warning",
        "",
        cause="The failure comes too seldom for so few runs to tell a cure from chance.",
        next_step="Run again with a larger `--repeat`.",
    ),
    Entry(
        "setting-overridden",
        "A script may override a setting that was tried",
        "warning",
        "configuration",
        cause="A variable that a script sets just before it starts the program wins over the "
        "trial's, so that setting may not have been tested.",
        next_step="Take the variable out of the script, export it in your shell, and try again.",
    ),
    Entry(
        "cure-bypasses-ucx",
        "The cure works by making Open MPI leave UCX",
        "warning",
        "configuration",
        cause="Where UCX cannot start or offers no suitable transport, Open MPI silently takes "
        "another path, which may be much slower.",
        next_step="Try again after `export OMPI_MCA_pml=ucx`, so that only cures which keep UCX "
        "can pass.",
    ),
)
