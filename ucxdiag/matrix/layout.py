"""The rows and columns of the matrix that a plan asks for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple

from ucxdiag.axes import ALLOCATORS, OPERATIONS, ORDERS, PRESETS, TRANSPORTS
from ucxdiag.axes.presets import MOST_REVEALING_ORDER
from ucxdiag.axes.records import Record
from ucxdiag.errors import UserError
from ucxdiag.model.cell import (
    BARE_COLUMN,
    EXPLORATORY_PURPOSES,
    SITE_COLUMN,
    CellSpec,
    Purpose,
    cell_id,
    column_name,
)
from ucxdiag.model.plan import MAX_CELLS, Plan, count_vary_combinations, list_vary_combinations
from ucxdiag.model.settings import COMBINATIONS, CONTROL, Change


class Case(NamedTuple):
    """A row of the matrix: everything about a cell except its settings."""

    transport: str
    allocator: str
    peer: str | None
    order: str
    operation: str
    #: Whether it is worth running under the combinations and the control.
    explored: bool = True

    @property
    def is_timed(self) -> bool:
        """Whether its bandwidth is measured."""
        return OPERATIONS[self.operation].measures == "bandwidth"

    @property
    def shows_speed(self) -> bool:
        """Whether it is timed, or is an ordinary transfer of a core allocator's GPU memory."""
        allocator = ALLOCATORS[self.allocator]
        is_plain = self.operation in TRANSPORTS[self.transport].plain_operations
        return allocator.on_gpu and not allocator.edge and (is_plain or self.is_timed)

    @property
    def name(self) -> str:
        """The prefix that the ids of this case's cells share."""
        return cell_id(*self[:5], SITE_COLUMN).rpartition("/")[0]


class Column(NamedTuple):
    """A column of the matrix: a change to the site's settings, and why it is run."""

    change: Change
    purpose: Purpose

    @property
    def name(self) -> str:
        """The last part of its cells' ids."""
        return BARE_COLUMN if self.purpose == "bare" else column_name(self.change.as_settings())


SITE = Column(Change(), "site")


class Layout(NamedTuple):
    """The cases and columns of a plan."""

    cases: list[Case]
    #: The site's column comes first. The bare one, the audit's and the fixes' are added later.
    columns: list[Column]
    #: What the preset leaves out here, a sentence each.
    left_out: list[str]

    def cases_for(self, column: Column) -> list[Case]:
        """Return the cases to run in a column. The exploratory columns get only some."""
        return [
            case
            for case in self.cases
            if case.explored or column.purpose not in EXPLORATORY_PURPOSES
        ]


def is_installed(module: str) -> bool:
    """Whether a Python module could be imported. It is not imported."""
    try:
        return find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def lay_out(
    plan: Plan,
    installed: Callable[[str], bool] = is_installed,
    instead_of_mpi: Sequence[str] = ("mpi",),
) -> Layout:
    """Return the cases and columns of a plan. A preset leaves out packages that are not installed.

    On a host that has no MPI, `instead_of_mpi` names the transports that take its place.
    """
    absent: list[str] = []

    def select_from(records: Mapping[str, Record], only: Sequence[str] = ()) -> list[str]:
        wanted = [
            record
            for record in records.values()
            if (record.name in only if only else plan.preset in record.presets)
        ]
        absent.extend(
            record.name
            for record in wanted
            if record.required_module
            and not any(map(installed, [record.required_module, *record.alternative_modules]))
        )
        return [record.name for record in wanted if record.name not in absent]

    transports = plan.transports or [
        *instead_of_mpi,
        *(name for name in select_from(TRANSPORTS) if name != "mpi"),
    ]
    cases: list[Case] = []
    for name in transports:
        only = TRANSPORTS[name].quick_allocators if plan.preset == "quick" else ()
        cases += _cases(plan, name, plan.allocators or select_from(ALLOCATORS, only))
    if not cases:
        raise UserError("the plan has no cells")

    columns = [SITE]
    if PRESETS[plan.preset].runs_combinations:
        columns += [
            *(Column(change, "combination") for change in COMBINATIONS),
            Column(CONTROL, "control"),
        ]
    layout = Layout(cases, columns, [f"{name}: not installed." for name in dict.fromkeys(absent)])
    fixed = sum(len(layout.cases_for(column)) for column in columns)
    if fixed + len(cases) * count_vary_combinations(plan.vary) > MAX_CELLS:
        raise UserError(
            f"the plan has more than {MAX_CELLS:,} cells, which is the limit; "
            "vary fewer settings or name fewer allocators"
        )
    names = {column.name for column in columns}
    varied = (
        Column(Change.from_settings(settings), "vary")
        for settings in list_vary_combinations(plan.vary)
    )
    columns += [column for column in varied if column.name not in names]
    if any(column.change.guard for column in columns):
        raise UserError("the guard is no setting to vary; use --guard")
    return layout


def _cases(plan: Plan, transport: str, allocators: list[str]) -> Iterator[Case]:
    preset, plain = PRESETS[plan.preset], TRANSPORTS[transport].plain_operations

    def offers(operation: str) -> bool:
        # An operation that was asked for by name is shown as skipped, and not left out.
        named = plan.transports and plan.operations
        return OPERATIONS[operation].runs_over(transport) or bool(named)

    usual_orders = [name for name, record in ORDERS.items() if plan.preset in record.presets]
    revealing_orders = (
        [MOST_REVEALING_ORDER]
        if MOST_REVEALING_ORDER in plan.orders or not plan.orders
        else plan.orders[-1:]
    )
    for operation in filter(offers, plan.operations or plain):
        # These run one at a time, and the start-up order does not affect them.
        slow = OPERATIONS[operation].exclusive or OPERATIONS[operation].measures
        orders = plan.orders or (revealing_orders if slow else usual_orders)
        for order, allocator in product(orders, _allocators_for(operation, allocators)):
            # Detection is the same for each of a transport's plain operations.
            explored = not slow and (bool(plan.operations) or operation == plain[0])
            yield Case(transport, allocator, None, order, operation, explored)
    if plain[0] in (plan.operations or plain):
        peers = [name for name in preset.peers if name in allocators]
        mixed = [name for name in allocators if ALLOCATORS[name].on_gpu]
        for order, peer, allocator in product(revealing_orders, peers, mixed):
            if allocator != peer:
                yield Case(transport, allocator, peer, order, plain[0], explored=False)
    if not plan.operations:
        side_allocators = plan.allocators or preset.other_operation_allocators
        others = [name for name, record in OPERATIONS.items() if plan.preset in record.presets]
        others = [name for name in others if name not in plain]
        for operation, order in product(filter(offers, others), revealing_orders):
            on_all = operation == "bandwidth" and preset.times_several_allocators
            only_plain = OPERATIONS[operation].plain_memory_only and not on_all
            chosen = _choose_plain_allocator(side_allocators) if only_plain else side_allocators
            for allocator in _allocators_for(operation, chosen):
                yield Case(transport, allocator, None, order, operation, explored=False)


def _choose_plain_allocator(allocators: Sequence[str]) -> list[str]:
    """Return one of the allocators that gives plain GPU memory, or none if none does."""
    plain = (name for name in allocators if ALLOCATORS[name].plain_memory)
    return sorted(plain, key=lambda name: name != "driver")[:1]


def _allocators_for(operation: str, allocators: Sequence[str]) -> Sequence[str]:
    own = OPERATIONS[operation].allocator
    return [own] if own else allocators


def make_spec(case: Case, column: Column, change: Change) -> CellSpec:
    """Return the cell where a case and a column meet.

    `change` is what the cell really changes. It leaves out values that the site has set already.
    """
    return CellSpec(
        id=f"{case.name}/{column.name}",
        transport=case.transport,
        allocator=case.allocator,
        peer_allocator=case.peer,
        order=case.order,
        operation=case.operation,
        site=column.name == SITE_COLUMN,
        settings=change.as_settings(),
        column=column.name,
        purpose=column.purpose,
    )
