"""Which bytes a buffer has, and which of them have changed."""

import pytest
from native_support import list_cases


@pytest.mark.parametrize("case", list_cases("layouts"))
def test_layouts(build, case):
    build.run("layouts", case)
