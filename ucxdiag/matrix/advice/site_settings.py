"""The audit of the settings that a site already has: the runs that judge each of them."""

from collections.abc import Iterable

from ucxdiag.findings.coverage import find_significant_skips, is_narrowed
from ucxdiag.fix import audit
from ucxdiag.fix.comparison import compare_columns
from ucxdiag.fix.suspects import remove_setting
from ucxdiag.matrix.advice.default_path import DefaultPath, breaks_a_default_path
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import CACHE_OFF, Change, Recommendation, Standing, Workaround
from ucxdiag.model.stack import Setting


class SiteSettings:
    """The site's settings that could break or slow a transfer, on the hosts that run cells."""

    def __init__(self, plan: Plan, columns: ColumnRunner) -> None:
        self._plan, self._columns, self._surveys = plan, columns, columns.surveys
        self._on_any_host = [
            setting
            for survey in self._surveys
            for setting in survey.host.ucx.settings
            if audit.is_audited(setting) and not setting.shipped
        ]
        by_name = {setting.name: setting for setting in self._on_any_host}
        self._effective = [setting for setting in by_name.values() if setting.has_effect]
        self._ignored = [setting for setting in by_name.values() if not setting.has_effect]

    def may_try(self, cells: Iterable[Cell], change: Change) -> bool:
        """Whether these cells exercised enough of the network for a change to be offered."""
        return audit.may_try(change, self._effective, self.coverage_of(cells))

    def coverage_of(self, cells: Iterable[Cell]) -> audit.Coverage:
        """Return the kinds of GPU traffic that these cells exercised."""
        tested = {cell.pair for cell in cells if cell.on_gpu and cell.tested}
        pairs = list(map(self._columns.context.hosts_of, tested))
        across = [(first, second) for first, second in pairs if first.name != second.name]
        site = self._columns.results.site_column.values()
        cut_short = is_narrowed(self._plan) or self._columns.lost_a_rank
        return audit.Coverage(
            within_host=len(across) < len(pairs),
            across_hosts=bool(across),
            rdma=any(all(host.node.has_rdma for host in pair) for pair in across),
            usual_cells=not (cut_short or find_significant_skips(self._plan, site)),
        )

    def judge_ignored(self) -> list[Workaround]:
        """Judge the settings that UCX does not act on."""
        absent = {name for survey in self._surveys for name in survey.absent_modules}
        return [
            audit.judge_ignored_setting(setting, module_absent=setting.name in absent)
            for setting in self._ignored
        ]

    def judge_replaced(self, fix: Recommendation) -> list[Workaround]:
        """Judge the settings that a verified fix changes, whatever they are called."""
        standing: Standing = "harmful"
        reason = "The verified fix has to change it."
        if fix.scope == "affected-jobs":
            standing, reason = "untested", "The fix replaces it, but only for the affected jobs."
        return [
            audit.make_judgement(setting, standing, reason)
            for name, setting in self._columns.suspects.settings.items()
            if name in fix.variables and setting not in self._ignored
        ]

    async def judge_by_removal(
        self, cells: SiteCells, fix: Change, paths: list[DefaultPath]
    ) -> list[Workaround]:
        """Judge each other setting that UCX acts on, by running the cells without it."""
        judgements, obsolete = [], Change()
        # Of two settings that do the same job, the one judged last stays. That should be the
        # cache switch, which has the fewest side effects.
        in_order = sorted(self._effective, key=lambda setting: setting.name in CACHE_OFF.variables)
        for setting in in_order:
            if setting.name not in fix.variables:
                judgements.append(await self._judge(setting, cells, obsolete, fix, paths))
                if judgements[-1].standing == "obsolete":
                    obsolete |= remove_setting(setting)
        return judgements

    async def _judge(
        self,
        setting: Setting,
        cells: SiteCells,
        obsolete: Change,
        fix: Change,
        paths: list[DefaultPath],
    ) -> Workaround:
        """Judge one setting. `obsolete` removes those that have been found obsolete so far.

        An admin may remove it alone or with those, and may apply the fix or not. It is needed if
        any of the four cases suffers. Otherwise the case with the fix decides, because a fault
        that is not fixed can hide what the setting is for.
        """
        removal = remove_setting(setting)
        for base in dict.fromkeys([Change(), obsolete, fix, obsolete | fix]):
            before = await cells.run(base, "drop")
            after = await cells.run(base | removal, "drop")
            effect = compare_columns(cells.without_known_failures(before), after)
            coverage = self.coverage_of([*effect.unchanged, *effect.cured, *effect.sped_up])
            judgement = audit.judge_setting(setting, effect, coverage)
            if judgement.standing == "needed":
                return judgement
        if judgement.standing != "obsolete":
            return judgement
        variants = {
            (other.value, other.from_file, other.underneath)
            for other in self._on_any_host
            if other.name == setting.name
        }
        if len(variants) > 1:
            return audit.make_judgement(setting, "untested", "The hosts set it in different ways.")
        if await breaks_a_default_path(obsolete | removal, paths):
            return audit.make_judgement(setting, "needed", "Without it, MPI's default path fails.")
        return judgement
