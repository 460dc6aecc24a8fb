"""Flight Recorder dumps of HCCL, NCCL and gloo, in the words of the job model."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from gedump import _core
from gedump.formats.folders import LIBRARY_FOLDERS, place_of
from gedump.records.collectives import Call, CallTrace, FinalTrace, GroupConfig, TimedKind
from gedump.records.where import MAX_RANK, Moment
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File
from gedump.translation import tr

_RANK = re.compile(r"(?P<series>.*?)(?P<rank>\d{1,18})\D*", re.DOTALL)
_OP = re.compile(
    r"_*(all_?reduce_barrier|all_?reduce|all_?gather|reduce_scatter|all_?to_?all|broadcast|barrier|reduce|gather"
    r"|scatter|batch_isend_irecv|i?send|i?recv)"
)
_SPELLINGS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "all_reduce_barrier": "barrier",
    "isend": "send",
    "irecv": "recv",
}
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,9})")
_ONE_TENSOR = re.compile("_base|_tensor")
_OF_AN_END = re.compile(r"(gloo|nccl|hccl)_times(\.\d+)?_rank_")
_EARLY_TORCH_NPU = ("2.1", "2.4")


class _Entry(msgspec.Struct, gc=False):
    group: str
    description: str
    number: int
    name: str
    function: str
    site: str
    state: str
    is_retired: bool
    is_p2p: bool
    created_ns: int
    elements: int
    dtype: str


class _Times(msgspec.Struct, gc=False):
    kinds: list[tuple[str, str, bool]]
    rows: bytes


class _Recording(msgspec.Struct, gc=False):
    version: str
    groups: list[tuple[str, str, str]]
    entries: int
    first_record: int
    has_completed: bool
    has_retired: bool
    calls: list[_Entry]
    times: _Times


@lru_cache(maxsize=1024)
def op_named(name: str) -> str:
    found = _OP.match(name.rpartition(":")[2].lower())
    return _SPELLINGS.get(found[1], found[1]) if found else ""


def rank_in(name: str) -> tuple[str, int] | None:
    """A file's name is the only record of its rank. Returns what stands before the rank too."""
    found = _RANK.fullmatch(re.sub(r" \(\d+\)", "", name))
    return (found["series"], int(found["rank"])) if found and int(found["rank"]) < MAX_RANK else None


@lru_cache(maxsize=256)
def listed_ranks(text: str) -> tuple[int, ...]:
    return tuple(rank for rank in map(int, re.findall(r"\d{1,9}", text)) if rank < MAX_RANK)


def is_final(file: File) -> bool:
    return bool(_OF_AN_END.match(file.name))


def read_recordings(files: Sequence[File], is_json: Sequence[bool]) -> Iterator[CallTrace | ReadError]:
    items = [(file.span, is_final(file)) for file in files]
    recordings = call_core(_core.read_flight_records, items, _Recording, LIBRARY_FOLDERS)
    for file, recording, json in zip(files, recordings, is_json, strict=True):
        named = rank_in(file.name)
        if isinstance(recording, ReadError):
            yield recording
        elif named is None:
            yield ReadError("corrupt", tr("a Flight Recorder dump needs its rank at the end of its name"))
        else:
            yield _trace(file, recording, *named, is_json=json)


def _trace(file: File, recording: _Recording, series: str, rank: int, *, is_json: bool) -> CallTrace:
    # Every rank lists the whole job, so the text is shared.
    groups = {
        name: GroupConfig(about, sys.intern(ranks.strip("[] "))) for name, about, ranks in recording.groups
    }
    used = {entry.group: entry.description for entry in recording.calls}
    # Older gloo lists one group without a name.
    unnamed = groups.pop("", GroupConfig())
    for name in used.keys() - groups.keys():
        groups[name] = GroupConfig(used[name], unnamed.ranks if len(used) == 1 else "")
    recording.calls = _of_latest_groups(recording.calls)
    calls = [_call(entry, recording) for entry in recording.calls]
    is_wrapped = recording.first_record > 0
    # torch_npu lists a group when its first call begins, and makes the entry after the set-up.
    is_early_torch_npu = recording.version in _EARLY_TORCH_NPU and not is_wrapped
    unused = [name for name in groups if name not in used and name.startswith("group_name_")]
    trace = (FinalTrace if is_final(file) else CallTrace)(
        file,
        place_of(file, rank),
        Moment(max((call.at.micros for call in calls), default=0)),
        source="json" if is_json else "pickle",
        series=series,
        groups=groups,
        calls=calls,
        total=recording.entries,
        is_wrapped=is_wrapped,
        has_only_open=not (recording.has_completed or recording.has_retired),
        joining=tuple(unused) if is_early_torch_npu else (),
        has_batches=any(
            call.is_p2p > entry.is_p2p for call, entry in zip(calls, recording.calls, strict=True)
        ),
    )
    _add_times(trace, recording.times)
    return trace


def _add_times(trace: CallTrace, times: _Times) -> None:
    if times.kinds:
        trace.timed_kinds, trace.timed = [_kind(*kind) for kind in times.kinds], times.rows
        if (backend := times.kinds[0][1].partition(":")[0]) in ("gloo", "nccl"):
            trace.backend = backend


@lru_cache(maxsize=4096)
def _kind(group: str, name: str, is_p2p: bool) -> TimedKind:
    op, peer = op_named(name), _PEER.search(name) if is_p2p else None
    is_p2p = is_p2p or op in ("send", "recv", "batch_isend_irecv")
    return TimedKind(sys.intern(group), op, is_p2p, int(peer[1]) if peer else None)


def _of_latest_groups(entries: list[_Entry]) -> list[_Entry]:
    """A group that is destroyed and made again has the same name, and counts from 1 again."""
    numbers: dict[str, int] = {}
    begins: dict[str, int] = {}
    for at, entry in enumerate(entries):
        if entry.is_p2p:
            continue
        if entry.number < numbers.get(entry.group, 0):
            begins[entry.group] = at
        numbers[entry.group] = entry.number
    return [entry for at, entry in enumerate(entries) if at >= begins.get(entry.group, 0)]


def _call(entry: _Entry, recording: _Recording) -> Call:
    # torch_npu 2 leaves the name empty, and the innermost frame is then the function that was called.
    spelled = entry.name or entry.function
    kind = _kind(entry.group, spelled, entry.is_p2p)
    op = kind.op
    call = Call(
        group=kind.group,
        number=entry.number,
        op=op,
        state="started" if entry.state == "started" else "queued",
        is_p2p=kind.is_p2p,
        peer=kind.peer,
        site=sys.intern(entry.site),
        at=Moment(entry.created_ns // 1000),
    )
    if entry.state == "completed":
        call.state = "finished"
    elif entry.is_retired:
        call.state = "failed" if recording.has_completed else "ended"
    is_even_gather = op in ("all_gather", "reduce_scatter") and _ONE_TENSOR.search(spelled)
    if op in ("all_reduce", "broadcast", "reduce") or is_even_gather or spelled == "gloo:all_gather":
        call.payload = sys.intern(f"{entry.elements:,} x {entry.dtype}")
    return call
