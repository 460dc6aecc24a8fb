"""Histories as `watch` writes them, without torch."""

import json
import math


def _figure(value):
    return value if value is None or math.isfinite(value) else str(value)


def write_history(root, rank, ranks, steps, *, weights=(), sums=None, **quantities):
    """Each quantity is a function of the rank and the step. `sums` also takes a weight's number.

    `weights` are names, each with the ranks that hold it. Each step has the checksums of the next eight.
    """
    groups = list(dict.fromkeys(tuple(holders) for _, holders in weights))
    lines = [
        {"format": 3, "rank": rank, "world_size": ranks},
        {
            "weights": [[name, 256, groups.index(tuple(holders))] for name, holders in weights],
            "groups": groups,
        },
    ]
    for step in range(steps):
        line = {"step": step} | {name: _figure(at(rank, step)) for name, at in quantities.items()}
        if weights:
            first = step % math.ceil(len(weights) / 8) * 8
            own = [sums(rank, step, number) for number in range(len(weights))[first : first + 8]]
            line |= {"round": step, "first_weight": first, "checksums": "".join(map("{:016x}".format, own))}
        lines.append(line)
    (root / "records").mkdir(exist_ok=True, parents=True)
    path = root / "records" / f"rank{rank}.history.jsonl"
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def write_histories(root, ranks, steps, **content):
    return [write_history(root, rank, ranks, steps, **content) for rank in range(ranks)]


def in_step(rank, step, number):
    return 7 * step + number


def write_setup(root, rank, host, training=None, **software):
    state = {
        "format": 3,
        "host": host,
        "rank": rank,
        "written": 0,
        "software": software,
        "training": training or {},
    }
    (root / "records").mkdir(exist_ok=True, parents=True)
    (root / "records" / f"rank{rank}.setup.json").write_text(json.dumps(state))
