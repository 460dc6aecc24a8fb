"""Writes a `TimedJob` as torch_npu's profiler does, or as Flight Recorder dumps."""

import csv
import json
import math
import pickle
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

_OPS = {"allReduce": "all_reduce", "send": "send", "receive": "recv"}


def hash_of(group):
    high, low = (
        sum(ord(letter) * base**power for power, letter in enumerate(reversed(group))) % 2**32
        for base in (29, 131)
    )
    return high << 32 | low


def _name(task, year=2025):
    if not task.group:
        return task.name
    return f"hcom_{task.name}__{hash_of(task.group) % 1000:03}_{task.number - 1}" + "_1" * (year > 2023)


def _sums(tasks):
    """For each step its number, and its computing, waiting and free time."""
    steps, before = defaultdict(lambda: [0, 0, 0]), tasks[0].start
    for task in tasks:
        steps[task.step][bool(task.group)] += task.end - task.start
        steps[task.step][2] += max(task.start - before, 0)
        before = task.end
    return [(step, *sums) for step, sums in steps.items()]


def _write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_kernel_details(path, tasks, *, level=1, year=2025, device=0):
    header = ["Step Id", "Device_id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)"]
    header += ["Wait Time(us)", "Input Shapes"][: 1 + level]
    rows = [
        [
            task.step,
            device,
            _name(task, year),
            task.name if level else "N/A",
            ("COMMUNICATION" if year > 2025 else "HCCL") if task.group else "AI_CORE",
            f"{task.start:.3f}\t" if year > 2023 else task.start,
            f"{task.end - task.start:.3f}",
            0,
            f'"{task.shapes}"' if task.shapes else "N/A",
        ][: len(header)]
        for task in tasks
    ]
    for row in [header, *rows] if year <= 2025 else ():
        del row[1]
    _write_table(path, header, rows)


def _write_sums(output, tasks, *, with_calls):
    header = ["Step", "Computing", "Communication(Not Overlapped)", "Free"]
    _write_table(output / "step_trace_time.csv", header, _sums(tasks))
    calls, links = (defaultdict(lambda: {"p2p": {}, "collective": {}}) for _ in range(2))
    for task in (task for task in tasks if task.group and with_calls):
        section, group = "collective" if task.peer is None else "p2p", hash_of(task.group)
        times = {"Start Timestamp(us)": task.start, "Elapse Time(ms)": (task.end - task.start) / 1000}
        calls[f"step{task.step}"][section][f"{_name(task)}@{group}"] = {"Communication Time Info": times}
        calls[f"step{task.step}"][section]["Total Op Info"] = {
            "Communication Time Info": {"Elapse Time(ms)": 9}
        }
        links[f"step{task.step}"][section][f"{task.name.lower()}-top1@{group}"] = {
            "0-0": {"Transport Type": "LOCAL", "Transit Size(MB)": 8, "Bandwidth(GB/s)": 500},
            "0-1": {
                "Transport Type": "HCCS",
                "Transit Size(MB)": task.elements / 1e6,
                "Bandwidth(GB/s)": 19.5,
            },
        }
    if with_calls:
        (output / "communication.json").write_text(json.dumps(calls))
        (output / "communication_matrix.json").write_text(json.dumps(links))


def write_database(path, rank, tasks, megahertz=1800):
    ids = defaultdict(lambda: len(ids))
    tables = defaultdict(list)
    for at, task in enumerate(tasks):
        times = round(task.start * 4) * 250, round(task.end * 4) * 250
        if task.group:
            tables["COMMUNICATION_OP(opName, startNs, endNs, groupName)"].append(
                (ids[_name(task)], *times, ids[task.group])
            )
        else:
            tables["TASK(startNs, endNs, globalTaskId)"].append((*times, at))
            tables["COMPUTE_TASK_INFO(name, globalTaskId INTEGER PRIMARY KEY, inputShapes)"].append(
                (ids[task.name], at, ids[task.shapes])
            )
        if at == 0 or task.step != tasks[at - 1].step:
            tables["STEP_TIME(id, startNs)"].append((task.step, times[0]))
    tables["STRING_IDS(id INTEGER PRIMARY KEY, value)"] = [(number, text) for text, number in ids.items()]
    tables["RANK_DEVICE_MAP(rankId, deviceId)"] = [(rank, rank % 8)]
    tables["HOST_INFO(hostName)"] = [(f"node{rank // 8}",)]
    tables["AICORE_FREQ(freq)"] = [(megahertz,)]
    _write_tables(path, tables)


def _write_tables(path, tables):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table}")
            places = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table.partition('(')[0]} VALUES ({places})", rows)


def _write_analysis(path, tasks):
    calls = [
        (
            f"step{task.step}",
            _name(task),
            str(hash_of(task.group)),
            task.start,
            (task.end - task.start) / 1000,
        )
        for task in tasks
        if task.group
    ]
    _write_tables(
        path,
        {
            "StepTraceTime(step TEXT, computing, communication_not_overlapped, free)": _sums(tasks),
            "CommAnalyzerTime(step, hccl_op_name, group_name, start_timestamp, elapse_time)": calls,
        },
    )


def _skewed(tasks, skew):
    return [task._replace(start=task.start + skew, end=task.end + skew) for task in tasks]


FORMS = ("level1", "level0", "2023", "8.3", "database", "sums", "analysis.db")


def write_profiles(job, folder, form="level1", *, metadata=False, without=(), megahertz=None, skew=0):
    """The clock of each host of 8 ranks is `skew` microseconds ahead of the one before."""
    for rank in sorted(set(range(job.size)) - set(without)):
        own = folder / f"node{rank // 8}_{4000 + rank}_20261017094900123_ascend_pt"
        (output := own / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
        (own / f"profiler_info_{rank}.json").write_text(
            json.dumps({"rank_id": str(rank) if rank % 2 else rank})
        )
        tasks, speed = _skewed(job.tasks[rank], rank // 8 * skew), (megahertz or {}).get(rank, 1800)
        if metadata:
            groups = {
                name: {
                    "group_name": role,
                    "group_rank": job.members[name].index(rank),
                    "global_ranks": job.members[name],
                }
                for role, name in job.groups_of[rank].items()
            }
            (own / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": groups}))
        if form == "database":
            write_database(output / f"ascend_pytorch_profiler_{rank}.db", rank, tasks, speed)
        elif form == "analysis.db":
            _write_analysis(output / form, tasks)
        else:
            _write_sums(output, tasks, with_calls=form != "level0")
        if form in FORMS[:4]:
            year = {"2023": 2023, "8.3": 2026}.get(form, 2025)
            table = output / "kernel_details.csv"
            write_kernel_details(table, tasks, level=int(form != "level0"), year=year, device=rank % 8)
            reading = {"name": "AI Core Freq", "ts": "1", "args": {"MHz": speed}, "ph": "C"}
            (output / "trace_view.json").write_text(json.dumps([reading]))
    return folder


def write_dumps(job, folder, *, skew=0, look=0, kept=2000, without=(), name="gloo_times_rank_{}"):
    """With `look`, the ends are seen only every so many microseconds, as NCCL's watchdog sees them."""
    folder.mkdir(parents=True, exist_ok=True)
    for rank in sorted(set(range(job.size)) - set(without)):
        entries, numbers, phase = [], Counter(), look * (rank * 0.37 % 1)
        for task in _skewed([task for task in job.tasks[rank] if task.group], rank // 8 * skew):
            numbers[task.group] += task.peer is None
            peer = "" if task.peer is None else f" {job.stage_of(rank)}->{task.peer}"
            seen = math.ceil((task.end - phase) / look) * look + phase if look else task.end
            entries.append(
                {
                    "record_id": len(entries),
                    "process_group": (task.group, ""),
                    "collective_seq_id": numbers[task.group],
                    "profiling_name": f"{'nccl' if look else 'gloo'}:{_OPS[task.name]}{peer}",
                    "time_created_ns": round(task.start * 4) * 250,
                    "time_discovered_completed_ns": round(seen * 4) * 250,
                    "input_sizes": [[task.elements]],
                    "state": "completed",
                    "retired": True,
                    "is_p2p": task.peer is not None,
                }
            )
        groups = {group: {"ranks": str(list(job.members[group]))} for group in job.groups_of[rank].values()}
        dump = {"version": "2.10", "pg_config": groups, "entries": entries[-kept:]}
        (folder / name.format(rank)).write_bytes(pickle.dumps(dump, 2))
    return folder
