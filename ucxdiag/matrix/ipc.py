"""Whether CUDA IPC should carry a cell's messages, and what can be seen to be in its way."""

from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Cell
from ucxdiag.model.stack import Gpu


def note_unused_ipc(cell: Cell, surveys: list[Survey], devices: list[int]) -> None:
    """Mark a cell's route as slow if cuda_ipc could carry its plain GPU memory, and does not.

    `surveys` and `devices` have each rank's survey, and the index of the GPU that it used.
    """
    route, (first, second) = cell.route, surveys
    ordinary = cell.plain_memory and (cell.plain or cell.operation == "bandwidth")
    if not (route and ordinary) or first.host.name != second.host.name:
        return
    # Where UCX cannot map the peer's buffer, it may still use cuda_ipc for staging buffers.
    if route.uses_ipc and route.kind == "zero-copy":
        return
    gpus = [survey.host.cuda.gpus[device] for survey, device in zip(surveys, devices, strict=True)]
    if _hardware_allows_ipc(first, *gpus):
        route.direct_possible = True
        route.ipc_obstacle = _find_obstacle(surveys, gpus)


def _hardware_allows_ipc(survey: Survey, own: Gpu, peer: Gpu) -> bool:
    """A peer's GPU that this rank cannot see is taken to allow it, as a server's GPUs do."""
    if own.uuid == peer.uuid:
        return True
    if own.is_mig or peer.is_mig:
        return False
    visible = [gpu.uuid for gpu in survey.host.cuda.gpus]
    return peer.uuid not in visible or visible.index(peer.uuid) in own.peers


def _find_obstacle(surveys: list[Survey], gpus: list[Gpu]) -> str:
    first, second = surveys
    obstacles = [
        f"the ranks are in separate {kind} namespaces"
        for kind, identity in first.namespaces.items()
        if second.namespaces.get(kind, identity) != identity
    ]
    if any(
        peer.uuid not in (gpu.uuid for gpu in survey.host.cuda.gpus)
        for survey, peer in zip(surveys, reversed(gpus), strict=True)
    ):
        obstacles.append("a rank cannot see its peer's GPU")
    return ", and ".join(obstacles)
