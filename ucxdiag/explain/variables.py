"""The settings that a line shows, in any of the forms in which jobs print them."""

import re

_VARIABLE = r"\b((?:UCX|OMPI_MCA|MPICH|MPIR_CVAR|MV2)_\w{1,60})"
_VALUE = r"([\w,^:.\\/-]*)"
_FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"{_VARIABLE}['\"]?(?:=|(?::|\]? =>?) ?(?=['\"]))['\"]?{_VALUE}",  # shells, dictionaries
        # A table or YAML. Prose has more words after the name.
        rf"{_VARIABLE}(?: =>? | ?: )(?=\S+$){_VALUE}$",
        rf"\b(?:set|push)env[ (]['\"]?{_VARIABLE}['\"]?[ ,]+['\"]?{_VALUE}",  # csh, `module show`
    )
]
_MCA_OPTION = re.compile(r"-mca (\w{1,60}) ['\"]?([\w,^]+)")
_ADVICE = re.compile(r"(?i)^# ?(?:export|setenv)|\b(?:try|please|consider|suppress|e\.g\.)[ ,]")
_UNSET = re.compile(r"None|(?i:unset|undefined|null|nothing|default|n/a)")


def parse_settings(text: str) -> dict[str, str]:
    """Return the variables that a line shows as set, and not as advice to set them.

    A value is empty where the line says that the variable has none.
    """
    if not ("_" in text or "-mca" in text):
        return {}
    found = [setting for form in _FORMS for setting in form.findall(text)]
    found += [(f"OMPI_MCA_{name}", value) for name, value in _MCA_OPTION.findall(text)]
    if not found or _ADVICE.search(text):
        return {}
    return {name: "" if _UNSET.fullmatch(value) else value.rstrip(",.:") for name, value in found}
