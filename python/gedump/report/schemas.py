"""The JSON Schema of each command's `--json`, generated from the structs that it prints."""

from __future__ import annotations

from typing import Any

import msgspec

from gedump.report.comparison.results import Comparison
from gedump.report.results import Findings
from gedump.report.show.overview import Overview
from gedump.report.show.views import Unreadable, View
from gedump.report.wording import sources

_OUTPUTS: dict[str, Any] = {
    "analyze": Findings,
    "compare": Comparison,
    "ls": Overview,
    "show": View | Unreadable,
}


def output_schema(command: str) -> dict[str, Any]:
    schema = msgspec.json.schema(_OUTPUTS[command])
    # msgspec describes what it would accept, but every key is always printed.
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition["required"] = list(definition["properties"])
    if failure := schema["$defs"].get("Failure"):
        failure["properties"]["source"] = {"enum": sources()}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": f"gedump {command} --json", **schema}
