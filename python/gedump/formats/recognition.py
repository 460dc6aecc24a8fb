"""Which kind a file is of, going by its name and its first bytes. `logs/claims.py` does the same for logs.

It is apart from the readers, so that a reader is imported only if one of its files is there. Each pattern
stands behind a quick test, and is compiled on first use.
"""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from gedump import _core
from gedump.formats.folders import where_of_module_dump
from gedump.formats.names import (
    MC2_PREFIX,
    Kind,
    has_stamp,
    match_usual_name,
    name_before_copying,
    name_of,
    parse_name,
)
from gedump.formats.reader import Claim, Request
from gedump.storage.archives import ZIP_MAGIC
from gedump.storage.batch import Head
from gedump.storage.file import File

ProfileKind: TypeAlias = Literal["tasks", "steps", "calls", "links", "info", "metadata", "database"]

MC2_MAGIC = b"ZZZZ"
NPY_MAGIC = b"\x93NUMPY"
MAX_SAFETENSORS_HEADER = 100_000_000
STACK_ENDING = "_py_traceback"
KERNEL_DETAILS = "kernel_details.csv"

_CONTAINER_KINDS = ("data", "overflow", "exception")
_ARRAY_ENDINGS = (".npy", ".npz", ".safetensors", ".pt", ".pth")
_MODULE_DUMP = rb'(?s)\W{0,3}\s*\{\s*"(task|level|framework|dump_data_dir)"\s*:.*"data"\s*:'
_TRACE_NAME = r"(hccl|nccl|gloo|comm_lib)_(trace|times)_rank_\d+(\.json)?"
_STATUS_NAME = (
    r"torch_hccl_status-(?P<rank>\d{1,6})_(?P<master>.*)_\d+_(?P<size>\d{1,6})_\d+_(?P<start>\d{1,15})\.log"
)
_PICKLED_TRACE = rb"(?s)\x80[\x02-\x05].{0,20}version.{0,400}(pg_config|_version|nccl_comm_state)"
_JSON_TRACE = rb'(?s)\W{0,3}\s*\{.*?"(collective_seq_id|pg_config)"\s*:'
_PROFILE_NAMES: dict[str, ProfileKind] = {
    KERNEL_DETAILS: "tasks",
    "step_trace_time.csv": "steps",
    "profiler_info.json": "info",
    "profiler_metadata.json": "metadata",
    "ascend_pytorch_profiler.db": "database",
}
_BY_STEP = rb'(?s)\W{0,3}\s*\{\s*"step\d*":\s*\{\s*"(p2p|collective)".*?'
_PROFILE_CONTENTS: dict[ProfileKind, tuple[bytes, bytes]] = {
    "tasks": (b"Accelerator Core", rb"(?=[^\n]*Accelerator Core)[^\n]*Start Time\(us\)"),
    # The table of msprof-analyze, which has an index, is no profile.
    "steps": (b"Computing", rb"(?![^\n]*Index)[^\n]*Computing.Communication\(Not Overlapped\)"),
    "calls": (b"Communication Time Info", _BY_STEP + rb'"Communication Time Info"'),
    "links": (b"Transport Type", _BY_STEP + rb'"Transport Type"'),
    "database": (b"SQLite", rb"SQLite format 3\0"),
}
"""A word that the file must hold, and the pattern of its beginning."""


def dump_kind(name: str) -> Kind | None:
    parsed = parse_name(name)
    return parsed.kind if parsed else None


def _kind_before_copying(file: File) -> Kind | None:
    return dump_kind(name_before_copying(file.name)) if has_stamp(file.name) else None


def has_container_name(file: File) -> bool:
    name = file.name
    if name.endswith(".csv") or name.startswith(MC2_PREFIX):
        return False
    return bool(match_usual_name(name)) or dump_kind(name) in _CONTAINER_KINDS


def claim_container(file: File, head: Head, request: Request) -> Claim:
    # The version comes first, after the header's length or, in the old inline form, without one.
    if head.data[8:13] == b"\n\x032.0" or head.data[:5] == b"\n\x031.0":
        return Claim.CONTENT
    return Claim.ALTERED_NAME if _kind_before_copying(file) in _CONTAINER_KINDS else Claim.NO


def has_statistics_name(file: File) -> bool:
    name = file.name
    return name.endswith(".csv") and (bool(match_usual_name(name)) or dump_kind(name) == "statistics")


def claim_statistics(file: File, head: Head, request: Request) -> Claim:
    if _kind_before_copying(file) == "statistics":
        return Claim.ALTERED_NAME
    return Claim.MAYBE if b"input/output" in head.data.lower() and b"Data Size" in head.data else Claim.NO


def has_unsupported_name(file: File) -> bool:
    return file.name.endswith((".core", ".bin")) and dump_kind(file.name) in ("core image", "MoeEp region")


def claim_kernel_description(file: File, head: Head, request: Request) -> Claim:
    has_keys = b'"binFileName"' in head.data or b'"kernelName"' in head.data
    return Claim.COMPANION if has_keys and file.name.endswith(".json") else Claim.NO


def has_mc2_name(file: File) -> bool:
    return file.name.startswith(MC2_PREFIX) and dump_kind(file.name) == "mc2"


def claim_mc2(file: File, head: Head, request: Request) -> Claim:
    if MC2_PREFIX in file.name and (name := name_of(file)) and name.kind == "mc2":
        return Claim.ALTERED_NAME
    if head.data.startswith(MC2_MAGIC) and b"\0" in head.data[:16]:
        return Claim.CONTENT
    # A window has no magic number, but its flags are far apart.
    is_sparse = 2 * head.data.count(0) > len(head.data)
    return Claim.MAYBE if head.file_size == _core.WINDOW_SIZE and is_sparse else Claim.NO


def claim_module_dump(file: File, head: Head, request: Request) -> Claim:
    if b'"data"' in head.data and re.match(_MODULE_DUMP, head.data):
        return Claim.CONTENT
    # A job that is killed as it rewrites the file can leave it empty.
    is_in_a_step = file.name == "dump.json" and where_of_module_dump(file.folder).step is not None
    return Claim.ALTERED_NAME if is_in_a_step else Claim.NO


def claim_module_table(file: File, head: Head, request: Request) -> Claim:
    is_table = file.name in ("construct.json", "stack.json") and not file.is_named
    return Claim.COMPANION if is_table else Claim.NO


def status_name(name: str) -> re.Match[str] | None:
    """That of a status file of torch_npu."""
    return re.fullmatch(_STATUS_NAME, name) if name.startswith("torch_hccl") else None


def has_collectives_name(file: File) -> bool:
    name = file.name
    if "_rank_" in name and re.fullmatch(_TRACE_NAME, name):
        return True
    return name.endswith(STACK_ENDING) or bool(status_name(name))


def claim_collectives(file: File, head: Head, request: Request) -> Claim:
    if head.data.startswith(b"\x80") and re.match(_PICKLED_TRACE, head.data):
        return Claim.CONTENT if b"pg_config" in head.data else Claim.MAYBE
    return Claim.CONTENT if b"{" in head.data and re.match(_JSON_TRACE, head.data) else Claim.NO


def numbered_profile_name(name: str) -> re.Match[str] | None:
    """Its groups are the stem, the rank and the ending."""
    pattern = r"(profiler_info|ascend_pytorch_profiler)_(\d{1,6})(\.json|\.db)"
    return re.fullmatch(pattern, name) if "profiler" in name else None


def profile_kind_by_name(name: str) -> ProfileKind | None:
    numbered = numbered_profile_name(name)
    return _PROFILE_NAMES.get(numbered[1] + numbered[3] if numbered else name)


def profile_kind_by_content(head: bytes) -> ProfileKind | None:
    kinds = _PROFILE_CONTENTS.items()
    return next((kind for kind, (word, pattern) in kinds if word in head and re.match(pattern, head)), None)


def claim_profile(file: File, head: Head, request: Request) -> Claim:
    if not (kind := profile_kind_by_content(head.data)):
        return Claim.NO
    is_raw_data = re.search(r"/PROF_\d+_\d+_\w+(/|$)", file.folder.location)
    if is_raw_data and not file.is_named:
        return Claim.NO
    return Claim.MAYBE if kind == "database" and file.name != "analysis.db" else Claim.CONTENT


def is_safetensors(head: bytes) -> bool:
    return head[8:10] == b'{"' and int.from_bytes(head[:8], "little") <= MAX_SAFETENSORS_HEADER


def is_torch_file(head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) and b"/data.pkl" in head[30:300]


def claim_arrays(file: File, head: Head, request: Request) -> Claim:
    name, data = file.name.lower(), head.data
    # msprobe's tensors are read through the dump.json that names them.
    is_of_msprobe = file.folder.location.endswith("/dump_tensor_data") and not file.is_named
    if is_of_msprobe and request.beside(file, "../dump.json"):
        return Claim.NO
    is_npz = data.startswith(ZIP_MAGIC) and b".npy" in data[30:300] and ".zip" not in name
    has_magic = data.startswith(NPY_MAGIC) or is_safetensors(data) or is_torch_file(data)
    is_raw = request.dtype is not None and (file.is_named or name.endswith((".bin", ".raw")))
    return Claim.GENERIC if name.endswith(_ARRAY_ENDINGS) or has_magic or is_npz or is_raw else Claim.NO


def is_of_a_process(ending: str, file: File) -> bool:
    """`watch`, `check` and `run` name a process's files after its rank, or else after its pid."""
    return file.name.endswith(ending) and bool(
        re.fullmatch(r"(rank|proc)\d+", file.name.removesuffix(ending))
    )
