"""What a value of UCX_TLS does to cuda_copy, the one transport that recognises GPU memory."""

#: What the alias `cuda` stands for, besides cuda_copy.
_REST_OF_CUDA = ("cuda_ipc", "gdr_copy")
#: A backslash says that a name is a transport and not an alias.
_CUDA_COPY = ("cuda", "cuda_copy", "\\cuda_copy")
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
    names = _names(value)
    if names == ["all"]:
        return True
    return any(name in _CUDA_COPY for name in names) != value.startswith("^")


def with_cuda_copy(value: str) -> str | None:
    """The nearest value that allows cuda_copy and changes no other transport. None: unset it."""
    names = _names(value)
    if allows_cuda_copy(value):
        return value
    if not value.startswith("^"):
        # `all` is valid only on its own.
        return ",".join([*names, "cuda_copy"]) if names and "all" not in names else None
    kept = [name for name in names if name not in _CUDA_COPY]
    if "cuda" in names:
        kept += [name for name in _REST_OF_CUDA if name not in kept]
    return f"^{','.join(kept)}" if kept else None


def bare_names(value: str) -> list[str]:
    """The transports and aliases that a value mentions, without their marks."""
    return [name.removeprefix("\\").removesuffix(_AUXILIARY) for name in _names(value)]


def _names(value: str) -> list[str]:
    return [name for name in value.removeprefix("^").split(",") if name]
