"""The folder and the variables that switch on a job's evidence."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from itertools import count

from gedump.storage.writing import naming

STALL_REQUESTS = ".stalls"
STALL_FOLDER = "stall"
# The user may have chosen a place or a size under another name.
_SYNONYMS = {
    "ASCEND_PROCESS_LOG_PATH": ["ASCEND_WORK_PATH"],
    "ASCEND_DUMP_PATH": ["ASCEND_WORK_PATH"],
    "TORCH_FR_BUFFER_SIZE": ["TORCH_NCCL_TRACE_BUFFER_SIZE"],
    "TORCH_FR_DUMP_TEMP_FILE": ["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"],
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


def evidence_settings(folder: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Without those that the user has set. torch_npu's monitor stays off, since it can end a job."""
    wanted = {
        "ASCEND_PROCESS_LOG_PATH": os.path.join(folder, "log"),
        "ASCEND_DUMP_PATH": folder,
        "TORCH_HCCL_TRACE_BUFFER_SIZE": "2000",
        "TORCH_HCCL_DEBUG_INFO_TEMP_FILE": os.path.join(folder, "hccl_trace_rank_"),
        "TORCH_HCCL_STATUS_SAVE_ENABLE": "1",
        "TORCH_HCCL_STATUS_SAVE_PATH": folder,
        "TORCH_FR_BUFFER_SIZE": "2000",
        "TORCH_FR_DUMP_TEMP_FILE": os.path.join(folder, "comm_lib_trace_rank_"),
        "PYTHONUNBUFFERED": "1",
    }
    return {
        name: value
        for name, value in wanted.items()
        if environ.keys().isdisjoint([name, *_SYNONYMS.get(name, [])])
    }


def helper_settings(folder: str, environ: Mapping[str, str], stall: float, *, watch: bool) -> dict[str, str]:
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, environ.get("PYTHONPATH")])),
        "GEDUMP_RUN_FOLDER": folder,
        "GEDUMP_RUN_REQUEST": os.path.join(os.path.dirname(folder), STALL_REQUESTS),
        "GEDUMP_RUN_STALL": str(stall),
        "GEDUMP_RUN_WATCH": "1" * watch,
    }
