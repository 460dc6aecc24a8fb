"""The folder and the variables that switch on a job's evidence."""

from __future__ import annotations

import glob
import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

from gedump.storage.writing import naming

Tools = Mapping[str, Mapping[str, object]]
""""watch" and "check" if they are wanted, each with its arguments."""
# The user may have chosen a place or a size under another name.
_SYNONYMS = {
    "ASCEND_PROCESS_LOG_PATH": ["ASCEND_WORK_PATH"],
    "ASCEND_DUMP_PATH": ["ASCEND_WORK_PATH"],
    "TORCH_FR_BUFFER_SIZE": ["TORCH_NCCL_TRACE_BUFFER_SIZE"],
    "TORCH_FR_DUMP_TEMP_FILE": ["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"],
}
# What is evidence in a place that the user has chosen.
_EVIDENCE_IN = {
    "ASCEND_PROCESS_LOG_PATH": ["/**/*.log"],
    "ASCEND_WORK_PATH": ["/log/**/*.log", "/extra-info/data-dump/*/*exception_info*"],
    "ASCEND_DUMP_PATH": ["/extra-info/data-dump/*/*exception_info*"],
    "TORCH_HCCL_STATUS_SAVE_PATH": ["/torch_hccl_status-*.log"],
    "TORCH_HCCL_DEBUG_INFO_TEMP_FILE": ["[0-9]*"],
    "TORCH_FR_DUMP_TEMP_FILE": ["[0-9]*"],
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": ["[0-9]*"],
}


def claim_host_folder(root: str) -> str:
    """A new one, so that several hosts and runs can share `root`."""
    with naming(root):
        os.makedirs(root, exist_ok=True)
        for number in count(1):
            folder = os.path.join(
                os.path.abspath(root), socket.gethostname() + (f".{number}" if number > 1 else "")
            )
            try:
                os.mkdir(folder)
                return folder
            except FileExistsError:
                continue
    raise AssertionError


def evidence_settings(folder: str, status_folder: str | None, environ: Mapping[str, str]) -> dict[str, str]:
    """Without those that the user has set. torch_npu's monitor stays off, since it can end a job."""
    wanted = {
        "ASCEND_PROCESS_LOG_PATH": os.path.join(folder, "log"),
        "ASCEND_DUMP_PATH": folder,
        "ASCEND_WORK_PATH": folder,  # CANN before 9.0 knows no other place for dumps.
        "TORCH_HCCL_TRACE_BUFFER_SIZE": "2000",
        "TORCH_HCCL_DEBUG_INFO_TEMP_FILE": os.path.join(folder, "hccl_trace_rank_"),
        "TORCH_HCCL_STATUS_SAVE_ENABLE": status_folder and "1",
        "TORCH_HCCL_STATUS_SAVE_PATH": status_folder,
        "TORCH_FR_BUFFER_SIZE": "2000",
        "TORCH_FR_DUMP_TEMP_FILE": os.path.join(folder, "comm_lib_trace_rank_"),
        "PYTHONUNBUFFERED": "1",
    }
    return {
        name: value
        for name, value in wanted.items()
        if value and environ.keys().isdisjoint([name, *_SYNONYMS.get(name, [])])
    }


def files_in_users_places(environ: Mapping[str, str], since: float, folder: str) -> Iterator[str]:
    """Those outside `folder` that were written meanwhile. Older ones are of other jobs."""
    places = ((environ[name], endings) for name, endings in _EVIDENCE_IN.items() if environ.get(name))
    patterns = [glob.escape(place) + ending for place, endings in places for ending in endings]
    for path in sorted(
        {os.path.abspath(path) for item in patterns for path in glob.glob(item, recursive=True)}
    ):
        with suppress(OSError):
            # A file's time comes from a coarser clock.
            if not path.startswith(folder + os.sep) and os.path.getmtime(path) >= since - 0.05:
                yield path


def helper_settings(
    folder: str, local_folder: str | None, environ: Mapping[str, str], stall: float, tools: Tools
) -> dict[str, str]:
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, environ.get("PYTHONPATH")])),
        "GEDUMP_RUN_FOLDER": folder,
        "GEDUMP_RUN_STALL": str(stall),
        "GEDUMP_RUN_TOOLS": json.dumps(tools),
    } | ({"GEDUMP_RUN_LOCAL": local_folder} if local_folder else {})
