"""Turning a verified change into a recommendation, with the reason for each of its variables."""

from msgspec.structs import replace

from ucxdiag.fix.candidates import add_transport, list_repairs, remove_setting, reset_to_default
from ucxdiag.fix.comparison import compare_columns
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.model.cell import Cell, name_allocators
from ucxdiag.model.settings import CACHE_OFF, Change, Recommendation
from ucxdiag.model.stack import Setting

_WHAT_IT_DOES = {
    ("OMPI_MCA_opal_cuda_support", "true"): "Switches Open MPI's own GPU support on",
    ("UCX_MEMTYPE_CACHE", "n"): "Makes UCX ask the driver about each buffer",
    ("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"): "Lets UCX read a peer's GPU through CUDA IPC",
    ("UCX_RMA_PPLN_ENABLE", "y"): "Lets one-sided calls go through UCX's staging buffers",
    ("UCX_MEM_EVENTS", "no"): "Turns UCX's memory hooks off, and its caches with them",
}


async def build_recommendation(
    cells: SiteCells, change: Change, site: list[Setting], *, is_double: bool
) -> Recommendation:
    """Return the recommendation for a verified change, crediting each variable with its own cells.

    `is_double` says that the change is the cure for misdetection plus the cure for a slow route,
    and that each is known to do nothing for the other's fault.
    """
    after, effect = await cells.run(change), await cells.effect(change)
    repaired = _find_repaired_settings(change, site)
    repair = Change({name: change.variables[name] for name in repaired})
    reasons, edge_only = {}, []
    for name, value in cells.columns.without_site_values(change).variables.items():
        if name in repaired:
            cured, faster = (await cells.effect(repair)).cured or effect.cured, effect.sped_up
        elif is_double:
            cures_crashes = name in CACHE_OFF.variables
            cured, faster = (effect.cured, []) if cures_crashes else ([], effect.sped_up)
        else:
            own = compare_columns(await cells.run(change.without(name)), after)
            keys = {cell.key for cell in own.cured}
            cured, faster = [cell for cell in effect.cured if cell.key in keys], own.sped_up
        # A repair of UCX_TLS is for every job, whichever cells happened to show the fault.
        for_every_job = name == "UCX_TLS" and name in repaired
        if cured and all(cell.edge for cell in cured + faster) and not for_every_job:
            edge_only.append(name)
        if name in repaired:
            action = _describe_repair(repaired[name], value)
        else:
            action = _WHAT_IT_DOES.get((name, value or ""), "Was among the settings tried")
            action = f"For what still fails after the repair. {action}" if repaired else action
        reasons[name] = f"{action}, which {_describe_benefit(cells, cured, faster)}."
    recommendation = await cells.recommend(change, reasons)
    return replace(recommendation, confirmation=cells.confirmation_of(change), edge_only=edge_only)


def _find_repaired_settings(change: Change, site: list[Setting]) -> dict[str, Setting]:
    """Return, by name, the site's settings that a change corrects or removes."""
    by_name = {setting.name: setting for setting in site}
    return {
        name: setting
        for name, value in change.variables.items()
        if (setting := by_name.get(name))
        if Change({name: value}) in [*list_repairs([setting]), add_transport(setting, "cuda_ipc")]
    }


def _describe_repair(setting: Setting, value: str | None) -> str:
    if value is None and setting.underneath is not None:
        return f"Removes {setting.value}, and lets {setting.underneath} from a ucx.conf apply"
    if value is None:
        return f"Removes the site's value {setting.value}"
    if Change({setting.name: value}) in (remove_setting(setting), reset_to_default(setting)):
        return f"Puts {value} in place of {setting.value}, since no unset undoes a ucx.conf"
    added = "cuda_copy" if add_transport(setting) else "cuda_ipc"
    return f"Keeps the site's transports and adds {added}"


def _describe_benefit(cells: SiteCells, cured: list[Cell], faster: list[Cell]) -> str:
    if cells.start_up_case:
        return "lets UCX start. Apply it and run the matrix again"
    if cured:
        operations = dict.fromkeys(cell.operation for cell in cured)
        where = "" if any(cell.plain for cell in cured) else f" in {', '.join(operations)}"
        return f"cures {name_allocators(cured)}{where}"
    if rerouted := [cell for cell in faster if cell.has_slow_route]:
        return f"takes {name_allocators(rerouted)} off the software route"
    return "restores the bandwidth"
