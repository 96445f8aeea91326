"""The files that this process has mapped."""

import re


def mapped_files() -> list[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = (line[line.index("/") :].rstrip("\n") for line in maps if "/" in line)
        return [path for path in dict.fromkeys(paths) if not path.endswith(" (deleted)")]


def mapped_libraries(name: str) -> list[str]:
    """Each copy of lib<name>.so, also where a wheel has renamed it. `name` is a pattern."""
    library = re.compile(rf"/lib{name}(-[0-9a-f]+)?\.so[.\d]*$")
    return [path for path in mapped_files() if library.search(path)]
