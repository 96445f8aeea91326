"""Whether a cell's two ranks could have had a faster route than the one that they took."""

from ucxdiag.axes import OPERATIONS
from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Cell
from ucxdiag.model.routes import RouteEnd, compare_with_possible
from ucxdiag.model.stack import Gpu


def judge_route(cell: Cell, surveys: list[Survey], gpus: list[Gpu]) -> None:
    """Note in a cell's route what else was possible, from each rank's survey and its GPU."""
    if cell.route:
        first, second = map(_describe_end, surveys, gpus)
        compare_with_possible(
            cell.route,
            (first, second),
            same_host=surveys[0].host.name == surveys[1].host.name,
            one_sided=OPERATIONS[cell.transfer].one_sided,
            suits_ipc=cell.plain_memory and (cell.plain or cell.operation == "bandwidth"),
        )


def _describe_end(survey: Survey, own: Gpu) -> RouteEnd:
    host = survey.host
    visible = {gpu.uuid: index in own.peers for index, gpu in enumerate(host.cuda.gpus)}
    return RouteEnd(host.node.has_rdma, own.uuid, own.is_mig, visible, survey.namespaces, own.links)
