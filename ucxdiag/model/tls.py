"""What a value of UCX_TLS allows. cuda_copy is the one transport that recognises GPU memory."""

#: What the alias `cuda` stands for.
_CUDA = ("cuda_copy", "cuda_ipc", "gdr_copy")
_RDMA = ("ib", "rc", "dc", "ud", "gga", "srd", "rdmacm", "cm", "gdr")
_LOCAL = ("self", "sm", "shm", "mm", "posix", "sysv", "xpmem", "knem", "cma", "cuda", "gdr")
_AUXILIARY = ":aux"

#: Transports and aliases from UCX 1.9 to 1.22. Others may exist: this is for spotting typos.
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


def allowing(value: str, transport: str) -> str | None:
    """The nearest value that allows a CUDA transport and changes no other. None: allow all."""
    names = _names(value)
    if _allows(value, transport):
        return value
    if not value.startswith("^"):
        # `all` is valid only on its own.
        return ",".join([*names, transport]) if names and "all" not in names else None
    kept = [name for name in names if name not in _spellings(transport)]
    if "cuda" in names:
        kept += [name for name in _CUDA if name not in (*kept, transport)]
    return f"^{','.join(kept)}" if kept else None


def names_rdma(value: str) -> bool:
    """Whether it allows or excludes a transport that needs an RDMA device."""
    return any(name.partition("_")[0] in _RDMA for name in bare_names(value))


def same_network(one: str, other: str) -> bool:
    """Whether two values differ only in transports that never leave the host."""

    def network(value: str) -> tuple[bool, set[str]]:
        names = {name for name in bare_names(value) if name.partition("_")[0] not in _LOCAL}
        return value.startswith("^") or "all" in names, names - {"all"}

    return network(one) == network(other)


def _allows(value: str, transport: str) -> bool:
    names = _names(value)
    listed = any(name in _spellings(transport) for name in names)
    return names == ["all"] or listed != value.startswith("^")


def _spellings(transport: str) -> tuple[str, ...]:
    """A backslash says that a name is a transport and not an alias."""
    return "cuda", transport, f"\\{transport}"


def bare_names(value: str) -> list[str]:
    """The transports and aliases that a value mentions, without their marks."""
    return [name.removeprefix("\\").removesuffix(_AUXILIARY) for name in _names(value)]


def _names(value: str) -> list[str]:
    return [name for name in value.removeprefix("^").split(",") if name]
