"""The `schema_version` that reports and plans carry."""

from ucxdiag.errors import InvalidValueError
from ucxdiag.text import quote_value


def check_version(version: object, newest: int) -> None:
    """Refuse a version that this release cannot read.

    Call it before any other check, because a newer file may differ in any other way.
    """
    if type(version) is not int or version < 1:
        raise InvalidValueError(
            f"schema_version: expected a whole number such as {newest}, got {quote_value(version)}"
        )
    if version > newest:
        raise InvalidValueError(
            f"schema_version: {quote_value(version)} is newer than this ucxdiag reads ({newest}); "
            "upgrade ucxdiag"
        )
