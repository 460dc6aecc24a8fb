"""Module dumps, as msprobe writes them."""

import json
import math


def tensor(high, low=-1.0, **more):
    figures = {"Max": high, "Min": low, "Mean": 0.01, "Norm": 9.0}
    figures = dict.fromkeys(figures, math.nan) if math.isnan(high) else figures
    return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2, 3], **figures, **more}


def call(given, result, **more):
    return {"input_args": [given], "input_kwargs": {}, "output": [result], **more}


def write_step(root, entries, process="proc7", number=0, **more):
    path = root / f"step{number}" / process / "dump.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"task": "statistics", "level": "mix", "data": entries, **more}, indent=1))
    return path


def write_record(root, name="rank0", began=0, updated=10, **more):
    """The times are seconds after a fixed moment."""
    state = {"format": 3, "tool": "run" if name == "run" else "watch", "host": "node", "pid": 7}
    state |= {"began": 1_792_201_740 + began, "updated": 1_792_201_740 + updated, "ending": "finished"}
    if name.startswith("rank"):
        state |= {"rank": int(name[4:]), "world_size": 2, "pid": 100 * began + int(name[4:])}
    path = root / ("" if name == "run" else "records") / f"{name}.record.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(state | more))
