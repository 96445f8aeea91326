"""Whether a cell's two ranks could have had a faster route than the one that they took."""

from ucxdiag.axes import OPERATIONS
from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Cell
from ucxdiag.model.routes import RouteEnd, compare_with_possible


def judge_route(cell: Cell, surveys: list[Survey], devices: list[int]) -> None:
    """Note in a cell's route what else was possible.

    `surveys` and `devices` have each rank's survey, and the index of the GPU that it used.
    """
    if cell.route:
        first, second = map(_describe_end, surveys, devices)
        compare_with_possible(
            cell.route,
            (first, second),
            same_host=surveys[0].host.name == surveys[1].host.name,
            one_sided=OPERATIONS[cell.transfer].one_sided,
            suits_ipc=cell.plain_memory and (cell.plain or cell.operation == "bandwidth"),
        )


def _describe_end(survey: Survey, device: int) -> RouteEnd:
    gpus, has_rdma = survey.host.cuda.gpus, survey.host.node.has_rdma
    if not 0 <= device < len(gpus):
        return RouteEnd(has_rdma)
    own = gpus[device]
    visible = {gpu.uuid: index in own.peers for index, gpu in enumerate(gpus)}
    return RouteEnd(has_rdma, own.uuid, own.is_mig, visible, survey.namespaces)
