"""JSON Schemas of the report and the plan, generated from their structs."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ucxdiag.axes import AXES, PRESETS
from ucxdiag.files.plan_file import FAILING_VERDICTS
from ucxdiag.model.plan import MAX_CELLS, PLAN_VERSION, Plan
from ucxdiag.model.report import SCHEMA_VERSION, Report
from ucxdiag.names import VARIABLE

#: A field of a struct, with the comment above it.
_DOCUMENTED_FIELD = re.compile(r"((?:^    #:.*\n)+)    (\w+):", re.MULTILINE)


def report_schema() -> dict[str, Any]:
    """Return the schema of a report. It allows unknown keys, which later releases may add."""
    schema = _generate_schema(Report, SCHEMA_VERSION)
    schema["properties"]["cells"]["maxItems"] = MAX_CELLS
    schema["required"].insert(0, "schema_version")
    return schema


def plan_schema() -> dict[str, Any]:
    """Return the schema of a plan in its plain spelling, with the valid names, for editors."""
    schema = _generate_schema(Plan, PLAN_VERSION)
    schema["description"] = "A ucxdiag plan file. An axis that is left out means the preset's."
    known_failure = schema["$defs"]["KnownFailure"]
    schema["additionalProperties"] = known_failure["additionalProperties"] = False
    plan, known = schema["properties"], known_failure["properties"]
    plan["preset"]["enum"] = list(PRESETS)
    plan["vary"]["propertyNames"] = {"pattern": f"^{VARIABLE}$"}
    plan["vary"]["additionalProperties"]["items"] = {"type": ["string", "integer"]}
    for axis, names in AXES.items():
        plan[f"{axis}s"]["items"]["enum"] = list(names)
        known[axis]["enum"] = [*names, None]
    known["verdict"]["enum"] = [*FAILING_VERDICTS, None]
    return schema


def _generate_schema(struct: type[msgspec.Struct], version: int) -> dict[str, Any]:
    definitions = msgspec.json.schema(struct)["$defs"]
    for model in _list_subclasses(msgspec.Struct):
        if model.__module__.startswith("ucxdiag.model.") and model.__name__ in definitions:
            _describe_fields(model, definitions[model.__name__]["properties"])
    top = definitions.pop(struct.__name__)
    top["properties"]["schema_version"]["const"] = version
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}


def _list_subclasses(base: type[object]) -> Iterator[type[object]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _list_subclasses(subclass)


def _describe_fields(model: type, properties: dict[str, Any]) -> None:
    """Give each property the `#:` comment of its field, so that the schema is the reference."""
    for owner in model.__mro__[: model.__mro__.index(msgspec.Struct)]:
        for comment, name in _DOCUMENTED_FIELD.findall(inspect.getsource(owner)):
            properties[name]["description"] = " ".join(comment.replace("#:", "").split())
