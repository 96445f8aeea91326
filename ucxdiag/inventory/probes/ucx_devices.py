"""The transports and network devices that UCX can open, whatever the settings choose of them."""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char, c_int, c_int8, c_uint, c_uint8, c_uint64, c_void_p

from ucxdiag.model.stack import Ucx

#: UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT and UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES.
_COUNT_FIELD, _DOMAINS_FIELD = 2, 4
#: UCT_DEVICE_TYPE_NET.
_NETWORK_DEVICE = 0
_DomainName = c_char * 16


class _ComponentAttributes(ctypes.Structure):
    _fields_ = (
        ("field_mask", c_uint64),
        ("name", c_char * 16),
        ("domain_count", c_uint),
        ("domains", c_void_p),
        ("flags", c_uint64),
    )


class _Resource(ctypes.Structure):
    """UCX's uct_tl_resource_desc_t: one transport on one device."""

    _fields_ = (
        ("transport", c_char * 10),
        ("device", c_char * 32),
        ("device_type", c_int),
        ("system_device", c_uint8),
    )


def list_devices(library: ctypes.CDLL, ucx: Ucx) -> None:
    """Fill in `ucx.transports` and `ucx.net_devices`, as `ucx_info -d` would list them."""
    resources = list(_query_resources(library))
    ucx.transports = list(dict.fromkeys(resource.transport.decode() for resource in resources))
    on_network = (resource for resource in resources if resource.device_type == _NETWORK_DEVICE)
    ucx.net_devices = sorted({resource.device.decode(errors="replace") for resource in on_network})


def _query_resources(library: ctypes.CDLL) -> Iterator[_Resource]:
    """Open each memory domain and yield its resources. The process ends soon, so none is freed."""

    def succeeds(name: str, *arguments: object) -> bool:
        return c_int8(library[name](*arguments)).value == 0

    components, count = POINTER(c_void_p)(), c_uint()
    succeeds("uct_query_components", byref(components), byref(count))
    for component in map(c_void_p, components[: count.value]):
        attributes, config = _ComponentAttributes(_COUNT_FIELD), c_void_p()
        succeeds("uct_component_query", component, byref(attributes))
        names = (_DomainName * attributes.domain_count)()
        attributes.field_mask, attributes.domains = _DOMAINS_FIELD, ctypes.addressof(names)
        succeeds("uct_component_query", component, byref(attributes))
        if not succeeds("uct_md_config_read", component, None, None, byref(config)):
            continue
        for name in names:
            domain, resources, found = c_void_p(), POINTER(_Resource)(), c_uint()
            if succeeds("uct_md_open", component, name, config, byref(domain)):
                succeeds("uct_md_query_tl_resources", domain, byref(resources), byref(found))
                yield from resources[: found.value]
