"""Start-ups that are known to fail, so that the cells behind them need not find out one by one."""

from ucxdiag.model.cell import CellSpec


class DeadEnds:
    def __init__(self) -> None:
        self._reasons: dict[tuple[str, str, str], str] = {}
        #: By transport.
        self._under_site: dict[str, str] = {}

    def add(self, spec: CellSpec, reason: str) -> None:
        self._reasons[spec.transport, spec.order, spec.column] = reason
        if spec.site:
            self._under_site[spec.transport] = reason

    def reason_for(self, spec: CellSpec) -> str | None:
        reason = self._reasons.get((spec.transport, spec.order, spec.column))
        if reason or spec.purpose not in ("combination", "control"):
            return reason
        # Without MPI the run has no answer, and should say so soon.
        return self._under_site.get(spec.transport) or self._under_site.get("mpi")
