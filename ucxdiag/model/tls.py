"""What a value of UCX_TLS allows. cuda_copy is the one transport that recognises GPU memory."""

from collections.abc import Collection
from itertools import chain

#: What the alias `cuda` stands for.
_CUDA = ("cuda_copy", "cuda_ipc", "gdr_copy")
_MAPPED = ("posix", "sysv", "xpmem")
_SHARED_MEMORY = (*_MAPPED, "knem", "cma")
_ALIASES = {"cuda": _CUDA, "mm": _MAPPED, "sm": _SHARED_MEMORY, "shm": _SHARED_MEMORY}
#: The first words of the transports that need an RDMA device, and of those that stay on the host.
_VERBS = ("ib", "rc", "dc", "ud", "gga", "srd")
_RDMA = (*_VERBS, "rdmacm", "cm", "gdr")
_LOCAL = ("self", "sm", "shm", "mm", "posix", "sysv", "xpmem", "knem", "cma", "cuda", "gdr")
_AUXILIARY = ":aux"

#: Every transport and alias that we know of. Others may exist: this is for spotting typos.
KNOWN_NAMES = (
    *("all", "self", "tcp", "sm", "shm", "mm", "posix", "sysv", "xpmem", "knem", "cma"),
    *("ib", "rc", "rc_v", "rc_x", "rc_verbs", "rc_mlx5", "rc_gda", "dc", "dc_x", "dc_mlx5"),
    *("ud", "ud_v", "ud_x", "ud_verbs", "ud_mlx5", "gga", "gga_mlx5", "srd", "cm", "rdmacm"),
    *("sockcm", "ugni", "ugni_smsg", "ugni_udt", "ugni_rdma", "cuda", "cuda_copy", "cuda_ipc"),
    *("gdr_copy", "rocm", "rocm_copy", "rocm_ipc", "rocm_gdr", "ze", "ze_copy", "ze_ipc"),
    *("ze_gdr", "gaudi", "gaudi_gdr"),
)


def allows_cuda_copy(value: str) -> bool:
    """Whether cuda_copy may carry data. As `cuda_copy:aux` it may only help to connect."""
    return _allows(value, "cuda_copy")


def allow_gpu_transports(value: str) -> str | None:
    """Return the value, changed to allow cuda_copy and cuda_ipc, or None to unset UCX_TLS.

    With cuda_copy alone, GPU messages would arrive, but would be copied through the host.
    """
    with_copy = _allow_transport(value, "cuda_copy")
    return with_copy and _allow_transport(with_copy, "cuda_ipc")


def _allow_transport(value: str, transport: str) -> str | None:
    """Return the value, changed to allow one CUDA transport and to leave the others as they are.

    None means that UCX_TLS should be unset, which allows every transport.
    """
    names = _split_names(value)
    if _allows(value, transport):
        return value
    if not value.startswith("^"):
        # `all` is valid only on its own.
        return ",".join([*names, transport]) if names and "all" not in names else None
    kept = [name for name in names if name not in _spellings(transport)]
    if "cuda" in names:
        kept += [name for name in _CUDA if name not in (*kept, transport)]
    return f"^{','.join(kept)}" if kept else None


def list_allows(value: str, name: str) -> bool:
    """Whether a list such as UCX_NET_DEVICES, which may be `all` or begin with ^, allows a name."""
    names = _split_names(value)
    return names == ["all"] or (name in names) != value.startswith("^")


def exclude_name(value: str, name: str) -> str | None:
    """Return such a list, changed to leave a name out. None if it does, or nothing would remain."""
    if not list_allows(value, name):
        return None
    if value == "all":
        return f"^{name}"
    if value.startswith("^"):
        return f"{value},{name}"
    return ",".join(other for other in _split_names(value) if other != name) or None


def expand_local_aliases(value: str, available: Collection[str]) -> str:
    """Return the value with `sm`, `cuda` and the like spelt out as the available transports."""
    names = (
        [member for member in _ALIASES[name] if member in available] if name in _ALIASES else [name]
        for name in _split_names(value)
    )
    return value if value.startswith("^") else ",".join(chain.from_iterable(names))


def mentions_rdma(value: str) -> bool:
    """Whether the value allows or excludes a transport that needs an RDMA device."""
    return any(name.partition("_")[0] in _RDMA for name in bare_names(value))


def keep_only_rdma(value: str) -> str | None:
    """Return a value with only those transports of this one that go through an RDMA adapter.

    It also has cuda_copy, without which UCX cannot touch GPU memory. None if there are none.
    """
    if value.startswith("^"):
        if "ib" in _split_names(value):
            return None
        kept = _allow_transport(value, "cuda_copy") or "^"
        return f"^{','.join(dict.fromkeys([*_split_names(kept), 'sm', 'tcp', 'cuda_ipc']))}"
    names = ["ib"] if value == "all" else _split_names(value)
    verbs = [name for name in names if bare_names(name)[0].partition("_")[0] in _VERBS]
    # Unlike their aliases, these come without a transport by which to connect.
    if verbs and set(bare_names(",".join(verbs))) <= {"rc_verbs", "rc_mlx5", "dc_mlx5"}:
        verbs.append(f"ud{_AUXILIARY}")
    return ",".join([*verbs, "cuda_copy"]) if verbs else None


def selects_same_network(first: str, second: str) -> bool:
    """Whether two values differ only in transports that never leave the host."""

    def network_choice(value: str) -> tuple[bool, set[str]]:
        names = {name for name in bare_names(value) if name.partition("_")[0] not in _LOCAL}
        allows_unlisted = value.startswith("^") or "all" in names
        return allows_unlisted, names - {"all"}

    return network_choice(first) == network_choice(second)


def _allows(value: str, transport: str) -> bool:
    names = _split_names(value)
    listed = any(name in _spellings(transport) for name in names)
    return names == ["all"] or listed != value.startswith("^")


def _spellings(transport: str) -> tuple[str, ...]:
    """Return the names that select a CUDA transport. After a backslash, a name is not an alias."""
    return "cuda", transport, f"\\{transport}"


def bare_names(value: str) -> list[str]:
    """Return the transports and aliases in a value, without ^, a backslash or `:aux`."""
    return [name.removeprefix("\\").removesuffix(_AUXILIARY) for name in _split_names(value)]


def _split_names(value: str) -> list[str]:
    return [name for name in value.removeprefix("^").split(",") if name]
