"""The list of `doctor`'s checks. A new check is one function and one entry in CHECKS.

A warning may drain a node. What is normal somewhere, or only might matter, is `info`.
"""

from ucxdiag.doctor import detection, installation, start_up, transports
from ucxdiag.findings.configuration import check_settings, check_skipped_sections
from ucxdiag.findings.gpu_sharing import check_gpus
from ucxdiag.findings.libraries import check_libraries

#: Each takes an Inventory and gives findings. Those of one severity are shown in this order.
CHECKS = (
    installation.check_missing_parts,
    detection.check_cuda_support,
    check_settings,
    start_up.check_start_up,
    detection.check_cuda_copy,
    detection.check_hooks,
    detection.check_risky_settings,
    installation.check_mixed_copies,
    installation.check_libucx_wheel,
    installation.check_copies_in_one_process,
    installation.check_launcher,
    installation.check_indirect_ucx,
    check_libraries,
    check_gpus,
    transports.check_network_devices,
    transports.check_rdma_ports,
    transports.check_rdma_access,
    transports.check_memlock,
    transports.check_gpudirect,
    transports.check_gdr_copy,
    transports.check_shared_memory,
    check_skipped_sections,
    detection.check_risky_release,
)
