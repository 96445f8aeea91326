"""ucx.h and uct.h in ucxdiag/native/abi, against the headers of each real UCX build."""

import re
import subprocess

import pytest
from rig.cache import CHECKOUT, require
from rig.names import UCX_BUILDS

HEADER = CHECKOUT / "ucxdiag/native/abi/ucx.h"
UCT_HEADER = HEADER.with_name("uct.h")
REAL_HEADERS = """
#include <stddef.h>
#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <uct/api/uct.h>
"""


def compile_c(source, *options):
    command = [require("gcc", "to read UCX's headers"), "-xc", "-", *options]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def our_values(tmp_path_factory):
    """The value of each constant and field offset in our header, by its C expression."""
    text = HEADER.read_text()
    expressions = ["sizeof(ucs_status_t)", *sorted(set(re.findall(r"\bUC[SP]_[A-Z_]+\b", text)))]
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        expressions += [f"offsetof({struct}, {field})" for field in re.findall(r"(\w+);", body)]
    prints = "".join(f'printf("%ld ", (long){expression});' for expression in expressions)
    program = tmp_path_factory.mktemp("abi") / "print"
    compile_c(f'#include "{HEADER}"\nint main(void) {{ {prints} }}', "-o", program)
    return dict(zip(expressions, subprocess.check_output([program]).decode().split(), strict=True))


@pytest.mark.parametrize("version", UCX_BUILDS)
def test_signatures_constants_and_offsets_are_ucxs(stack, our_values, version):
    include = f"-I{stack.ucx_prefix(f'ucx{version}')}/include"
    real_text = compile_c(REAL_HEADERS, include, "-E")
    real_names = set(re.findall(r"\w+", real_text))
    # An older release lacks some of what the newest has.
    struct_fields = {
        f"offsetof({struct}, {field})"
        for body, struct in re.findall(r"\{((?:[^{}]|\{[^{}]*\})*)\} (\w+);", real_text)
        for field in re.findall(r"(\w+);", body)
    }
    known = {"sizeof(ucs_status_t)", *real_names, *struct_fields}
    is_newest = version == list(UCX_BUILDS)[-1]

    # A second declaration is an error unless it agrees with the first.
    prototypes = re.findall(r"^(\w+ (\w+)\([^)]*\);)", HEADER.read_text(), re.MULTILINE)
    lines = [prototype for prototype, name in prototypes if name in real_names]
    assert len(lines) > 30
    lines += [
        f'_Static_assert({expression} == {value}, "{expression}");'
        for expression, value in our_values.items()
        if is_newest or expression in known
    ]
    compile_c(REAL_HEADERS + "\n".join(lines), include, "-fsyntax-only")


def list_uct_expressions(text):
    """Return C expressions for the layout of the public part of our uct.h."""
    operations = re.findall(r"\(\*(ep_\w+)\)", text)
    assert len(operations) >= 10
    fields = {
        "uct_iface_ops_t": operations,
        "uct_iface_params_t": [
            *("field_mask", "cpu_mask", "open_mode"),
            *("mode.device.tl_name", "mode.device.dev_name"),
        ],
        "uct_iov_t": ["buffer", "length"],
        "uct_allocated_memory_t": ["address", "length"],
        "struct uct_ep": ["iface"],
        "struct uct_iface": ["ops"],
    }
    offsets = [f"offsetof({struct}, {field})" for struct in fields for field in fields[struct]]
    return ["sizeof(uct_rkey_t)", *sorted(set(re.findall(r"\bUCT_[A-Z_]+\b", text))), *offsets]


@pytest.mark.parametrize("version", [version for version in UCX_BUILDS if version != "1.9"])
def test_the_transport_layers_offsets_and_signatures_are_ucxs(stack, version, tmp_path):
    text = UCT_HEADER.read_text()
    expressions = list_uct_expressions(text)
    prints = "".join(f'printf("%ld ", (long){expression});' for expression in expressions)
    source = f'#include <stdio.h>\n#include "{UCT_HEADER}"\nint main(void) {{ {prints} }}'
    compile_c(source, "-o", tmp_path / "print")
    values = subprocess.check_output([tmp_path / "print"], text=True).split()
    lines = [
        f'_Static_assert({expression} == {value}, "{expression}");'
        for expression, value in zip(expressions, values, strict=True)
    ]
    # A second typedef is an error unless it agrees with the first.
    lines += re.findall(r"typedef \w+ \(\*uct_\w+\)\([^)]*\);", text)
    lines += [
        f"typedef __typeof__(((uct_iface_ops_t *)0)->{name}) {name}; typedef {declaration}"
        for declaration, name in re.findall(r"(\w+ \(\*(ep_\w+)\)\([^)]*\);)", text)
    ]
    include = f"-I{stack.ucx_prefix(f'ucx{version}')}/include"
    compile_c(REAL_HEADERS + "\n".join(lines), include, "-fsyntax-only")
