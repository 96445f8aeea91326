"""Turning a verified change into a recommendation, with the reason for each of its variables."""

from msgspec.structs import replace

from ucxdiag.fix.comparison import Effect, compare_columns
from ucxdiag.fix.suspects import add_gpu_transports, remove_setting, reset_setting
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.model.cell import name_allocators
from ucxdiag.model.settings import Change, Recommendation
from ucxdiag.model.stack import Setting

#: By a variable's name and value. None stands for any value.
_WHAT_IT_DOES: dict[tuple[str, str | None], str] = {
    ("OMPI_MCA_coll_hcoll_enable", "0"): "Leaves out Open MPI's HCOLL collectives",
    ("OMPI_MCA_coll_ucc_enable", "0"): "Leaves out Open MPI's UCC collectives",
    ("OMPI_MCA_btl", None): "Changes which of its own transports Open MPI loads",
    ("UCX_NET_DEVICES", None): "Changes which network devices UCX uses",
    ("UCX_TLS", None): "Changes which transports UCX uses",
    ("OMPI_MCA_opal_cuda_support", "true"): "Switches Open MPI's own GPU support on",
    ("UCX_MEMTYPE_CACHE", "n"): "Makes UCX ask the driver about each buffer",
    ("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"): "Lets UCX read a peer's GPU through CUDA IPC",
    ("UCX_RMA_PPLN_ENABLE", "y"): "Lets one-sided calls go through UCX's staging buffers",
    ("PYTORCH_ALLOC_CONF", None): "Makes PyTorch allocate with cudaMalloc",
    ("PYTORCH_CUDA_ALLOC_CONF", None): "Makes PyTorch allocate with cudaMalloc",
    ("UCX_MEM_EVENTS", "no"): "Turns UCX's memory hooks off, and its caches with them",
}


async def build_recommendation(cells: SiteCells, steps: list[Change]) -> Recommendation:
    """Return the recommendation for a verified change, crediting each step with its own cells."""
    site = cells.columns.suspects.settings
    change, reasons, edge_only = Change(), {}, []
    for step in steps:
        before = cells.without_known_failures(await cells.run(change))
        after_repair = not site.keys().isdisjoint(change.variables)
        change |= step
        effect = compare_columns(before, await cells.run(change))
        only_edges = effect.cured and all(cell.edge for cell in effect.cured + effect.sped_up)
        for name, value in step.variables.items():
            action = describe_action(name, value, site.get(name))
            if after_repair and name not in site:
                action = f"For what still fails after the repair. {action}"
            reasons[name] = f"{action}, which {describe_benefit(effect)}."
            # A repair of UCX_TLS is for every job, whichever cells happened to show the fault.
            if only_edges and not (name == "UCX_TLS" and name in site):
                edge_only.append(name)
    recommendation = await cells.recommend(change, reasons)
    return replace(recommendation, confirmation=cells.confirmation_of(change), edge_only=edge_only)


def describe_action(name: str, value: str | None, site: Setting | None) -> str:
    """Return what one variable of a fix does. `site` is the site's own setting of it, if any."""
    change = Change({name: value})
    if site and value is None and site.underneath is not None:
        return f"Removes {site.value}, and lets {site.underneath} from a ucx.conf apply"
    if site and value is None:
        return f"Removes the site's value {site.value}"
    if site and change in (remove_setting(site), reset_setting(site)):
        return f"Puts {value} in place of {site.value}, since no unset undoes a ucx.conf"
    if site and change == add_gpu_transports(site):
        return "Keeps the site's transports, and allows both cuda_copy and cuda_ipc"
    known = _WHAT_IT_DOES.get((name, value or "")) or _WHAT_IT_DOES.get((name, None))
    return known or "Was among the settings tried"


def describe_benefit(effect: Effect) -> str:
    """Return what a change did for some cells, as a clause that follows "which"."""
    cured, faster = effect.cured, effect.sped_up
    if not_starting := [cell for cell in cured if cell.ended_at_start_up]:
        return f"lets {not_starting[0].transport} start. Apply it and run the matrix again"
    if cured:
        operations = dict.fromkeys(cell.operation for cell in cured)
        where = "" if any(cell.plain for cell in cured) else f" in {', '.join(operations)}"
        return f"cures {name_allocators(cured)}{where}"
    if rerouted := [cell for cell in faster if cell.has_slow_route]:
        return f"takes {name_allocators(rerouted)} off the slow route"
    return "restores the bandwidth"
