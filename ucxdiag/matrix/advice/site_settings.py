"""The settings that a site already has: which of them a run can judge, and how each stands."""

from collections.abc import Iterable, Mapping

from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.coverage import is_narrowed, skips_that_matter
from ucxdiag.fix import audit
from ucxdiag.fix.candidates import (
    bears_on_transfers,
    dropped,
    is_read,
)
from ucxdiag.fix.comparison import compare
from ucxdiag.matrix.advice.default_path import UsersPaths
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import SITE
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import (
    CACHE_OFF,
    Variables,
    Workaround,
)
from ucxdiag.model.stack import Setting


class SiteSettings:
    def __init__(
        self, plan: Plan, columns: Columns, users: UsersPaths, surveys: Mapping[int, Survey]
    ) -> None:
        self._plan, self._columns, self._users, self._surveys = plan, columns, users, surveys
        self._members = [surveys[rank] for pair in columns.pairs for rank in pair]
        settings = {one.name: one for member in self._members for one in member.host.ucx.settings}
        self._settings = [
            one for one in settings.values() if bears_on_transfers(one) and not one.shipped
        ]
        #: Those that UCX acts on.
        self.read = [one for one in self._settings if is_read(one)]

    def reach(self, cells: Iterable[Cell]) -> audit.Reach:
        """What these cells exercised."""
        tested = {cell.key[0] for cell in cells if cell.on_gpu and cell.tested}
        pairs = [[self._surveys[rank].host for rank in pair] for pair in tested]
        across = [pair for pair in pairs if pair[0].name != pair[1].name]
        site = self._columns.results.column(SITE.name).values()
        cut_short = is_narrowed(self._plan) or self._columns.lost_a_rank
        return audit.Reach(
            within_host=len(across) < len(pairs),
            across_hosts=bool(across),
            rdma=any(all(host.node.has_rdma for host in pair) for pair in across),
            whole=not (cut_short or skips_that_matter(self._plan, site)),
        )

    async def audit(
        self, cells: SiteCells, fix: Variables | None, *, opt_in: bool
    ) -> list[Workaround]:
        """`fix` is None where none was looked for. Only what needs no run is judged then."""
        absent = {name for member in self._members for name in member.absent_modules}
        judgements = [
            audit.unread(one, module_absent=one.name in absent)
            for one in self._settings
            if one not in self.read
        ]
        if fix is None:
            return judgements
        gone: Variables = {}
        # Of two that stand in for each other, the mildest comes last, and so stays.
        for setting in sorted(self.read, key=lambda one: one.name in CACHE_OFF):
            if setting.name not in fix:
                judgement = await self._judge(setting, cells, gone, fix)
            elif opt_in:
                why = "The fix replaces it, but only for the affected jobs."
                judgement = audit.judged(setting, "untested", why)
            else:
                judgement = audit.judged(setting, "harmful", "The verified fix has to change it.")
            if judgement.standing == "obsolete":
                gone |= dropped(setting)
            judgements.append(judgement)
        return judgements

    async def _judge(
        self, setting: Setting, cells: SiteCells, gone: Variables, fix: Variables
    ) -> Workaround:
        """An admin may remove it alone or with the other obsolete ones, with the fix or without.

        It is needed if any of these suffers. Otherwise the last decides, as a fault can hide a use.
        """
        for base in {tuple(one.items()): one for one in ({}, gone, fix, {**gone, **fix})}.values():
            before = await cells.under(base, "drop")
            after = await cells.under({**base, **dropped(setting)}, "drop")
            effect = compare(cells.counting(before), after)
            reach = self.reach([*effect.unchanged, *effect.cured, *effect.sped_up])
            judgement = audit.judge(setting, effect, reach)
            if judgement.standing == "needed":
                return judgement
        kinds = {
            (one.value, one.from_file, one.underneath)
            for member in self._members
            for one in member.host.ucx.settings
            if one.name == setting.name
        }
        if judgement.standing != "obsolete":
            return judgement
        if len(kinds) > 1:
            return audit.judged(setting, "untested", "The hosts set it in different ways.")
        if await self._users.harmed_by({**gone, **dropped(setting)}):
            return audit.judged(setting, "needed", "Without it, MPI as users get it fails.")
        return judgement
