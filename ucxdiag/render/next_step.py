"""A report's next step as a command to paste. findings/action.py decides which step it is."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from ucxdiag.files.last_report import get_last_report_path
from ucxdiag.findings.culprits import describe_repair, list_left_by_draining
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import NextStep, Report
from ucxdiag.render.advice import fill_placeholders, sort_advice
from ucxdiag.render.document import Code
from ucxdiag.text import format_hostlist, join_names

#: Stands for a report that is in no file, or whose file's name must not be shown.
_UNNAMED = "report.json"


class Commands:
    """Writes the commands that act on one report."""

    def __init__(self, report: Report, path: Path | None) -> None:
        """`path` is the file that holds the report, if there is one."""
        self._report, self._path = report, path
        self._is_last = path == get_last_report_path()
        #: The report's file, as an argument for a shell.
        self.file = quote_path(path) if path else _UNNAMED

    def read(self, command: str, options: str = "") -> str:
        """Return a call of `recommend` or `report`, which need no name for the last report."""
        return " ".join(
            filter(None, ["ucxdiag", command, "" if self._is_last else self.file, options])
        )

    def run_matrix(self, options: str) -> str:
        """Return a call of `matrix`, on as many ranks as the report's run had."""
        stack, launcher = self._report.stack, ""
        ranks = max(2, sum(len(host.ranks) for host in stack.hosts))
        if self._report.srun:
            launcher = f"srun -n {ranks} "
        elif stack.mpi.mpiexec and (self._report.plan.includes_mpi or len(stack.hosts) > 1):
            launcher = f"mpiexec -n {ranks} "
        return f"{launcher}ucxdiag matrix {options}"

    def fill_in(self, finding: Finding) -> Finding:
        """Return a finding whose advice names this report's file and the finding's first cell."""
        values = {"REPORT": self.file}
        if finding.cells:
            values["CELL"] = shlex.quote(finding.cells[0])
        advice = finding.next_step.replace("`ucxdiag matrix --", f"`{self.run_matrix('--')}")
        return replace(finding, next_step=fill_placeholders(advice, values))

    def describe_next_step(self) -> list[str | Code]:
        """Return the command of the report's next step, after any words that it needs."""
        if (step := self._report.next_step) is None:
            return []
        parts = self._describe(step)
        if self._path is None and any(_UNNAMED in str(part) for part in parts):
            parts.insert(0, f"Save the report as {_UNNAMED} first.")
        return parts

    def _describe(self, step: NextStep) -> list[str | Code]:
        report = self._report
        match step.kind:
            case "drain-hosts":
                hosts = shlex.quote(format_hostlist(name.partition(".")[0] for name in step.hosts))
                command = f"scontrol update nodename={hosts} state=drain reason=ucxdiag"
                advice = [describe_repair(report, step.hosts), *list_draining_limits(report)]
                return [" ".join([*advice, "Under Slurm:"]), Code([command])]
            case "follow-finding":
                assert step.finding_index is not None
                return self._follow(self.fill_in(report.findings[step.finding_index]))
            case "preload-guard" if step.via == "guard-command":
                return ["Put this in front of each rank's program:", Code(["ucxdiag guard --"])]
            case "preload-guard" | "apply-fix":
                form = "dockerfile" if step.via == "environment" else "lmod"
                guard = "--guard " if step.kind == "preload-guard" else ""
                return [Code([self.read("recommend", f"{guard}--format {form}")])]
            case "resume":
                return ["To finish the run:", Code([self.run_matrix(f"--resume {self.file}")])]
            case "compare-with-baseline":
                assert report.baseline
                old = "baseline.json" if report.redacted else quote_path(Path(report.baseline.path))
                return ["To see what has changed:", Code([f"ucxdiag diff {old} {self.file}"])]
            case "keep-report":
                return self._keep_as_baseline("To compare later runs with this one")
            case "run-doctor":
                return ["To see what loads here and what is missing:", Code(["ucxdiag doctor"])]

    def _follow(self, finding: Finding) -> list[str | Code]:
        if next_step := sort_advice(finding.next_step).next_step:
            return next_step
        if self._report.status == "warning" and not self._report.baseline:
            return self._keep_as_baseline("To accept this, and fail only on what gets worse")
        return ["To see the evidence:", Code([self.read("report")])]

    def _keep_as_baseline(self, purpose: str) -> list[str | Code]:
        if self._is_last:
            command = self.read("report", "--format json -o baseline.json")
            return [f"{purpose}, save a file for --baseline:", Code([command])]
        return [f"{purpose}:", Code([self.run_matrix(f"--baseline {self.file}")])]


def quote_path(path: Path) -> str:
    """Return a path as a shell argument that cannot be taken for an option."""
    home = Path(os.path.expanduser("~"))
    if len(home.parts) > 1 and path.is_relative_to(home):
        return f"~/{shlex.quote(str(path.relative_to(home)))}"
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def list_draining_limits(report: Report) -> list[str]:
    """Return a sentence about any critical findings that draining may not cure."""
    left = list_left_by_draining(report)
    return [f"Draining may leave {join_names(left)} on the other hosts."] if left else []
