"""The JSON Schema of each command's `--json`, generated from the structs that it prints."""

from __future__ import annotations

from typing import Any

import msgspec

from gedump.comparison.results import Comparison
from gedump.diagnosis.findings import Findings
from gedump.inspection.file import Unreadable, View
from gedump.inspection.overview import Overview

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
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": f"gedump {command} --json", **schema}
