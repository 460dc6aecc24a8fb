"""What a kernel was given when it failed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec.structs import replace

from gedump.analysis.findings import Argument, ExceptionReport, Incident
from gedump.analysis.hang.summary import Snapshot
from gedump.formats.container import TILING_INPUT
from gedump.formats.names import Place, natural_key, parse_place
from gedump.formats.operator_dump import read_operator_dumps
from gedump.formats.tree import Dump, Problem

_MAX_MESSAGE = 16384


def summarize_exceptions(
    dumps: Sequence[Dump], problems: list[Problem]
) -> list[tuple[Place, ExceptionReport]]:
    summaries = []
    for dump, opened in read_operator_dumps(dumps, problems):
        place = parse_place(dump.folder, device_only=True)
        # Only a kernel with argument metadata has indexes; elsewhere they are all 0.
        is_indexed = any(tensor.arg_index or tensor.input_type for tensor in opened.tensors)
        arguments = [
            Argument(
                arg_index=tensor.arg_index if is_indexed else None,
                kind=tensor.kind,
                dtype=None if tensor.dtype == "UNDEFINED" else tensor.dtype,
                shape=list(tensor.shape) if tensor.role in ("input", "output") else [],
                size=tensor.size,
            )
            for tensor in opened.tensors
        ]
        tiling = [tensor.size for tensor in opened.inputs if tensor.input_type == TILING_INPUT]
        report = ExceptionReport(
            file=dump.path,
            host=os.path.basename(place.root),
            device=place.device,
            stream_id=opened.stream_id,
            task_id=opened.task_id,
            op_name=opened.op_name or None,
            op_type=opened.op_type or None,
            arguments=sorted(arguments, key=lambda argument: argument.arg_index or 0),
            tiling_size=sum(tiling) if tiling else None,
            dfx_message=opened.dfx_message[:_MAX_MESSAGE],
        )
        summaries.append((place, report))
    return summaries


def link_exceptions(
    summaries: Sequence[tuple[Place, ExceptionReport]],
    snapshots: Sequence[Snapshot],
    incidents: Sequence[Incident],
) -> list[ExceptionReport]:
    """Points each report to the incident that holds an MC2 file of the same task."""
    incident_of = {rank.file: index for index, incident in enumerate(incidents) for rank in incident.ranks}
    by_task: dict[tuple[object, ...], int] = {}
    for snapshot in snapshots:
        if snapshot.file in incident_of:
            # One form of exception file has no stream in its name.
            for stream in snapshot.name.stream_id, None:
                key = snapshot.host, snapshot.device, stream, snapshot.name.task_id
                by_task.setdefault(key, incident_of[snapshot.file])
    reports = [
        replace(report, incident=by_task.get((place.root, place.device, report.stream_id, report.task_id)))
        for place, report in summaries
    ]
    return sorted(reports, key=lambda report: natural_key(report.file))
