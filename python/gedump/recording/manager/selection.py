"""Which operators a data dump covers. Ranges make that depend on their order."""

from __future__ import annotations

from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.config.schema import OperatorRange


class OperatorChoice:
    def __init__(self) -> None:
        self._open: set[OperatorRange] = set()
        self._ended: set[OperatorRange] = set()
        self._in_range: dict[str, set[OperatorRange]] = {}
        """The ranges that held each operator seen so far."""

    def _ranges_with(self, op_name: str, ranges: list[OperatorRange]) -> set[OperatorRange]:
        if op_name in self._in_range:
            return self._in_range[op_name].intersection(ranges)
        return {
            span
            for span in ranges
            if span in self._open or (span.begin == op_name and span not in self._ended)
        }

    def selects(self, config: DumpConfig, model_name: str, op_name: str) -> bool:
        """For an operator that was seen, or for the next one."""
        if not config.data_enabled:
            return False
        entries = config.entries(model_name)
        return (
            config.selects(op_name, model_name)
            or any(entry.watcher_nodes and not entry.layer for entry in entries)
            or bool(self._ranges_with(op_name, [span for entry in entries for span in entry.opname_range]))
        )

    def advance(self, config: DumpConfig, model_name: str, op_name: str) -> None:
        if ranges := [span for entry in config.entries(model_name) for span in entry.opname_range]:
            self._in_range[op_name] = self._ranges_with(op_name, ranges)
            # An end before its begin disables the range.
            self._ended.update(span for span in ranges if span.end == op_name)
            self._open = (self._open | self._in_range[op_name]) - self._ended
