"""JSON Schemas of the report and the plan, generated from their structs."""

from typing import Any

import msgspec

from ucxdiag.axes import AXES, PRESETS
from ucxdiag.files.plan_file import FAILURES
from ucxdiag.model.plan import MAX_CELLS, PLAN_VERSION, Plan
from ucxdiag.model.report import SCHEMA_VERSION, Report
from ucxdiag.names import VARIABLE


def report_schema() -> dict[str, Any]:
    schema = _generated(Report, SCHEMA_VERSION)
    schema["properties"]["cells"]["maxItems"] = MAX_CELLS
    # Later releases may add fields anywhere in a report, its copy of the plan included.
    for name in ("Plan", "KnownFailure"):
        del schema["$defs"][name]["additionalProperties"]
    schema["required"].insert(0, "schema_version")
    return schema


def plan_schema() -> dict[str, Any]:
    """The plain spelling of a plan, with the valid names, for an editor to complete and check."""
    schema = _generated(Plan, PLAN_VERSION)
    schema["description"] = "A ucxdiag plan file. An axis that is left out means the preset's."
    plan, known = schema["properties"], schema["$defs"]["KnownFailure"]["properties"]
    plan["preset"]["enum"] = list(PRESETS)
    plan["vary"]["propertyNames"] = {"pattern": f"^{VARIABLE}$"}
    plan["vary"]["additionalProperties"]["items"] = {"type": ["string", "integer"]}
    for axis, names in AXES.items():
        plan[f"{axis}s"]["items"]["enum"] = list(names)
        known[axis]["enum"] = [*names, None]
    known["verdict"]["enum"] = [*FAILURES, None]
    return schema


def _generated(struct: type[msgspec.Struct], version: int) -> dict[str, Any]:
    definitions = msgspec.json.schema(struct)["$defs"]
    top = definitions.pop(struct.__name__)
    top["properties"]["schema_version"]["const"] = version
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}
