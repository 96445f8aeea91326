"""What may be to blame for a fault at a site, and the change that takes each suspect away.

Every one of the site's settings is a suspect, whatever it is called. So are the parts of UCX and
MPI that can be left out.
"""

from collections.abc import Iterable, Iterator, Sequence

from ucxdiag.cluster.launchers import selects_ucx
from ucxdiag.model import tls
from ucxdiag.model.releases import TlsExclusion
from ucxdiag.model.settings import Change, Variables
from ucxdiag.model.stack import Host, Setting
from ucxdiag.model.variables import chooses_interface, locates_software

#: UCX cannot move GPU memory without these.
_ESSENTIAL_TRANSPORTS = ("self", "cuda_copy")
#: The transports to leave out where UCX could not be asked which it has.
_USUAL_TRANSPORTS = ("cma", "gdr_copy", "cuda_ipc")


class Suspects:
    """The suspects on some hosts. The variables that only make MPI use UCX are not among them."""

    def __init__(self, settings: Iterable[Setting], hosts: Sequence[Host]) -> None:
        #: The site's settings by name, without those that UCX does not have.
        self.settings = {
            setting.name: setting
            for setting in settings
            if setting.state != "unknown" and not selects_ucx(setting.name, setting.value)
        }
        self._hosts = hosts

    def bare(self, *, keep_network: bool = True) -> Change:
        """Return the change that leaves a bare stack, which has none of the site's settings.

        What makes the software findable stays, and so does the tuning that UCX itself ships.
        """
        variables: Variables = {}
        for name, setting in self.settings.items():
            if not (locates_software(name) or (keep_network and chooses_interface(name))):
                variables |= reset_setting(setting).variables
        return Change(variables)

    def list_repairs(self, names: Iterable[str]) -> list[Change]:
        """Return each way to correct or remove each of these settings, the mildest way first."""
        repairs = (
            repair(self.settings[name])
            for name in sorted(names, key=lambda name: not name.startswith("UCX_"))
            for repair in (add_gpu_transports, remove_setting, reset_setting)
        )
        return list(filter(None, dict.fromkeys(repairs)))

    def leave_out_mpi_components(self) -> Iterator[Change]:
        """Yield a change for each of Open MPI's components that uses UCX beside its PML."""
        if self._hosts[0].mpi.vendor != "Open MPI":
            return
        yield Change({"OMPI_MCA_coll_hcoll_enable": "0"})
        yield Change({"OMPI_MCA_coll_ucc_enable": "0"})
        btls = self._get_value("OMPI_MCA_btl")
        if without_uct := tls.exclude_name(btls, "uct"):
            yield Change({"OMPI_MCA_btl": without_uct})

    def leave_out_ucx_parts(self) -> Iterator[Change]:
        """Yield a change for each network device and each transport that UCX could do without."""
        ucx = self._hosts[0].ucx
        chosen = self._get_value("UCX_NET_DEVICES")
        devices = [name for name in ucx.net_devices or [] if tls.list_allows(chosen, name)]
        for device in devices if len(devices) > 1 else []:
            others = (other for other in devices if other != device)
            yield Change({"UCX_NET_DEVICES": ",".join(others)})
        available = ucx.transports or _USUAL_TRANSPORTS
        allowed = tls.expand_local_aliases(self._get_value("UCX_TLS"), available)
        # Leaving out cuda_ipc costs the most, so it comes last.
        for transport in sorted(available, key=lambda name: name == "cuda_ipc"):
            value = tls.exclude_name(allowed, transport)
            if value and transport not in _ESSENTIAL_TRANSPORTS:
                too_old = ucx.release and not TlsExclusion.holds_for(ucx.release)
                if not (too_old and value.startswith("^")):
                    yield Change({"UCX_TLS": value})

    def _get_value(self, name: str) -> str:
        return self.settings[name].value if name in self.settings else "all"


def remove_setting(setting: Setting) -> Change:
    """Return the change that has the effect of deleting a setting, and no other.

    Unsetting a variable cannot undo a line of a ucx.conf, so the variable is instead given the
    value that it would have without that line.
    """
    if not setting.from_file:
        return Change({setting.name: None})
    value = setting.default if setting.underneath is None else setting.underneath
    return Change({setting.name: value})


def reset_setting(setting: Setting) -> Change:
    """Return the change that gives a setting the value which UCX itself would give it."""
    value = setting.default if setting.shipped_value is None else setting.shipped_value
    if setting.underneath in (None, value):
        return remove_setting(setting)
    return Change({setting.name: value})


def add_gpu_transports(setting: Setting) -> Change:
    """Return the change that adds the CUDA transports to a UCX_TLS. It is empty if none lacks."""
    if setting.name != "UCX_TLS":
        return Change()
    value = tls.allow_gpu_transports(setting.value)
    if value is None:
        return Change({setting.name: "all" if setting.in_file else None})
    return Change() if value == setting.value else Change({setting.name: value})
