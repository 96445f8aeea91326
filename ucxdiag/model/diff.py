"""What changed from one report to another."""

from msgspec import Struct

from ucxdiag.model.finding import Finding, Status


class Difference(Struct):
    """One fact on each side, in words; None where a side does not have it."""

    name: str
    old: str | None
    new: str | None


class BandwidthChange(Struct):
    """Median GB/s of a cell on each side."""

    cell: str
    old: float
    new: float


class Side(Struct, kw_only=True):
    """What one of the two reports says of itself."""

    status: Status
    complete: bool
    emulated: bool


class Diff(Struct, kw_only=True):
    """Lists of strings hold cell ids. A cell that is skipped has not run."""

    #: How bad the change is, which is not how healthy the new stack is.
    status: Status
    summary: str
    old: Side
    new: Side
    #: Passed and now fail; failed and now pass; fail on both sides, but differently.
    broken: list[str]
    fixed: list[str]
    changed: list[str]
    only_old: list[str]
    only_new: list[str]
    stack: list[Difference]
    settings: list[Difference]
    advice: list[Difference]
    bandwidth: list[BandwidthChange]
    #: Those of the new report that the old one lacks.
    findings: list[Finding]
