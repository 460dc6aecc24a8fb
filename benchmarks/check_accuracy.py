"""Plants faults in the kernels under real models, and counts how often `gedump.check` names the operator."""

import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import gedump
from models import MODELS, UNSEEN_MODELS, converted, with_few_layers

# torch allows one kind of accelerator in a process. Faults can be planted only in the test device.
DEVICE = "cuda" if torch.cuda.is_available() else "npu"
if DEVICE == "npu":
    from synth.device import KERNELS, usage
    from synth.right_kernels import RIGHT_KERNELS
    from synth.wrong_kernels import FAULTS, first, planted

DTYPES = torch.float32, torch.float16, torch.bfloat16
LAYERS = 2
Step = Callable[[], None]


def training_step(name: str, dtype: torch.dtype, attention: str) -> tuple[torch.nn.Module, Step]:
    exact, inputs = (MODELS | UNSEEN_MODELS)[name](attention)
    model = converted(with_few_layers(exact, LAYERS), dtype).to(DEVICE)
    inputs = {
        key: (value.to(dtype) if value.is_floating_point() else value).to(DEVICE)
        for key, value in inputs.items()
    }

    def step() -> None:
        model.zero_grad()
        rows = model(**inputs)[0].flatten(0, -2)
        torch.nn.functional.cross_entropy(
            rows, torch.arange(len(rows), device=DEVICE) % rows.shape[1]
        ).backward()

    return model, step


def checked(model: torch.nn.Module, step: Step, **options: Any) -> gedump.Findings:
    with tempfile.TemporaryDirectory() as folder:
        with gedump.check(model, folder, **options):
            step()
        return gedump.analyze(folder)


def until_it_fails(step: Step) -> None:
    """A wrong value may become an index."""
    with suppress(IndexError):
        step()


def bites(operator: str, kernel: Callable[..., Any], step: Step) -> bool:
    """Whether the fault changes any bit. An ignored stride needs a strided input, for example."""
    has_bitten = False

    def both(right: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal has_bitten
        if not has_bitten:
            effects = [_effects(run, args, kwargs) for run in (right, partial(kernel, right))]
            has_bitten = not all(map(torch.equal, *effects))
        return right(*args, **kwargs)

    with planted(operator, both):
        step()
    return has_bitten


def _effects(run: Callable[..., Any], args: Any, kwargs: Any) -> list[torch.Tensor]:
    """The first output and the memory of the inputs, after a run on copies."""
    copies = tree_map_only(torch.Tensor, _with_its_storage, args)
    return [first(run(*copies, **kwargs)), *map(_storage, filter(torch.is_tensor, tree_leaves(copies)))]


def _storage(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _with_its_storage(tensor: torch.Tensor) -> torch.Tensor:
    return (
        _storage(tensor)
        .clone()
        .view(tensor.dtype)
        .as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    )


def healthy_runs(name: str, dtype: torch.dtype) -> Iterator[gedump.Findings]:
    """Every call, with plain and fused attention. The test device has the CPU's kernels, and then others."""
    for attention in "eager", "sdpa":
        model, step = training_step(name, dtype, attention)
        yield checked(model, step, calls="all")
        if DEVICE == "npu":
            with mock.patch.dict(KERNELS, RIGHT_KERNELS):
                yield checked(model, step, calls="all")


def faulty_runs(name: str, dtype: torch.dtype, seed: int) -> Iterator[tuple[str, str, gedump.Findings]]:
    """With the default settings. Each fault goes into one of the operators that it fits."""
    model, step = training_step(name, dtype, "sdpa")
    weights = {key: value.cpu() for key, value in model.state_dict().items()}
    choose = random.Random(f"{seed} {name} {dtype}")
    with mock.patch.dict(KERNELS, RIGHT_KERNELS):
        usage.reset()
        step()
        used = {launched.removeprefix("aten::") for launched, _ in usage.launches}
        for label, fault in FAULTS.items():
            operators = [
                operator
                for operator in choose.sample(fault.operators, len(fault.operators))
                if operator in used
            ]
            if operator := next((item for item in operators if bites(item, fault.kernel, step)), None):
                with planted(operator, fault.kernel):
                    yield label, f"aten::{operator}", checked(model, partial(until_it_fails, step))
                model.load_state_dict(weights)  # A fault may have written to them.


def scored(names: list[str], seed: int) -> bool:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, dtype in ((name, dtype) for name in names for dtype in DTYPES):
        count = counts[name]
        for findings in healthy_runs(name, dtype):
            count.update(healthy=1, alarms=bool(findings.exit_status))
            for told in [item.conclusion for item in findings.failures] or filter(
                None, [findings.conclusion]
            ):
                print(f"{name}, {dtype}, healthy: {told.headline}: {told.evidence[0].text}", file=sys.stderr)
        for label, operator, findings in faulty_runs(name, dtype, seed) if DEVICE == "npu" else ():
            named = [item.conclusion.op_name for item in findings.failures]
            count.update(faults=1, right=named[:1] == [operator], bystanders=len(set(named) - {operator}))
            if named != [operator]:
                print(f"{name}, {dtype}, {label} in {operator}: {named}", file=sys.stderr)
    counts["all"] = total = sum(counts.values(), Counter())
    print(f"| Model, with check on {DEVICE} | Faults found | Other operators blamed | False alarms |")
    print("|---|---|---|---|")
    for name, count in counts.items():
        found, alarms = f"{count['right']} of {count['faults']}", f"{count['alarms']} of {count['healthy']}"
        print(f"| {name} | {found} | {count['bystanders']} | {alarms} |")
    return total["right"] >= 0.95 * total["faults"] and not total["alarms"] + total["bystanders"]
