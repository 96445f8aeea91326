"""ucxdiag/native/abi/ucx.h, against the headers of each real UCX build."""

import re
import subprocess

import pytest
from rig.cache import CHECKOUT, require
from rig.names import UCX_BUILDS

HEADER = CHECKOUT / "ucxdiag/native/abi/ucx.h"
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
