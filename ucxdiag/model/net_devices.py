"""Which devices a value of UCX_NET_DEVICES selects. Its syntax depends on the release."""

import re
from collections.abc import Iterable

from ucxdiag.model import releases
from ucxdiag.model.stack import Ucx

_RANGE = re.compile(r"([^[]*)\[(\d{1,3})-(\d{1,3})\](.*)")


def list_wanted_devices(ucx: Ucx) -> list[str]:
    """Return the names that the site asks for. A list that only excludes asks for none."""
    names, excludes = _read_setting(ucx)
    return [] if excludes else names


def allows_device(ucx: Ucx, device: str) -> bool:
    """Whether the site's settings let UCX use a device, such as `mlx5_0:1` or `eth0`."""
    names, excludes = _read_setting(ucx)
    return any(names_device(ucx, name, device) for name in names) != excludes


def names_device(ucx: Ucx, name: str, device: str) -> bool:
    """Whether this UCX takes one name in the list to mean the device."""
    without_port = releases.NetDeviceWithoutPort.holds_for(ucx.release)
    return name == device or (without_port and name == device.partition(":")[0])


def list_rdma_ports(lanes: Iterable[str]) -> set[str]:
    """Return the RDMA ports among a route's lanes, such as the `mlx5_0:1` of `rc_mlx5/mlx5_0:1`."""
    parts = (lane.partition("/") for lane in lanes)
    return {device for transport, _, device in parts if ":" in device and transport != "tcp"}


def _read_setting(ucx: Ucx) -> tuple[list[str], bool]:
    """Return the names in the list, and whether they are the devices to leave out."""
    setting = ucx.effective_setting("UCX_NET_DEVICES")
    value = setting.value if setting else "all"
    excludes = value.startswith("^") and releases.NetDeviceExclusion.holds_for(ucx.release)
    names = [name for name in value[excludes:].split(",") if name]
    if "all" in names:
        return [], True
    if releases.NetDeviceRanges.holds_for(ucx.release):
        names = [device for name in names for device in _expand_range(name)]
    return names, excludes


def _expand_range(name: str) -> list[str]:
    """Return the devices in `mlx5_[0-3]:1`, or the name itself if it holds no valid range."""
    if not (match := _RANGE.fullmatch(name)):
        return [name]
    prefix, first, last, suffix = match.groups()
    return [f"{prefix}{number}{suffix}" for number in range(int(first), int(last) + 1)] or [name]
