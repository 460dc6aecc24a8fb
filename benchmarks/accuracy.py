"""Plants faults in real models, and prints how often gedump names the right layer or kernel. Needs torch."""

import argparse
import itertools
import random
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

import gedump
from models import MODELS, UNSEEN_MODELS, converted

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import check_accuracy
from synth.operators import step


class Setting(NamedTuple):
    dtype: torch.dtype
    golden: torch.dtype
    scale: float
    """The size of a wrong scale."""


SETTINGS = [
    Setting(torch.float32, torch.float64, 0.02),
    Setting(torch.float16, torch.float32, 0.05),
    Setting(torch.bfloat16, torch.float32, 0.25),
    Setting(torch.bfloat16, torch.bfloat16, 0.02),
]
NAN_FAULTS = ["NaN weight", "+Inf", "-Inf", "saturation"]
VALUE_FAULTS = ["scale", "epsilon", "permuted weight", "last row"]
WAYS = ["operator dumps", "watch"]
PRODUCTS = ("mm", "addmm", "convolution")
SPOILED = {"+Inf": float("inf"), "-Inf": float("-inf"), "saturation": 65504.0}


class Recorder(TorchDispatchMode):
    """Dumps the outputs of every operator that computes, as CANN does by default: no inputs, so no links."""

    def __init__(self, folder: Path | None, target: str, spoil: Callable[[Tensor], None] | None) -> None:
        """Without a folder, it only spoils."""
        super().__init__()
        self.step, self.modules, self.target, self.spoil = folder and step(folder), [""], target, spoil

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        output = result[0] if isinstance(result, tuple | list) else result
        if self.spoil and self.modules[-1] == self.target and name in PRODUCTS:
            self.spoil(output)
        if (
            self.step
            and isinstance(output, Tensor)
            and not op.is_view
            and name not in ("_to_copy", "_unsafe_view", "empty")
        ):
            values = output.contiguous()
            is_bfloat = values.dtype == torch.bfloat16
            array = values.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_bfloat else values.numpy()
            self.step.op(f"{self.modules[-1]}/{name}", array, op_type=name)
        return result


def record(
    way: str, model: nn.Module, inputs: dict[str, Any], folder: Path, target: str = "", spoil: Any = None
) -> Path:
    dtype, recorder = (
        next(model.parameters()).dtype,
        Recorder(None if way == "watch" else folder, target, spoil),
    )
    inputs = {name: value.to(dtype) if value.is_floating_point() else value for name, value in inputs.items()}
    with ExitStack() as stack:
        for path, module in model.named_modules():
            stack.enter_context(
                module.register_forward_pre_hook(lambda *_, path=path: recorder.modules.append(path))
            )
            stack.enter_context(module.register_forward_hook(lambda *_: recorder.modules.__delitem__(-1)))
        if way == "watch":
            stack.enter_context(gedump.watch(model, folder, tensors=True))
        with torch.no_grad(), recorder:
            model(**inputs)
    return folder


def _spoiler(fault: str, choose: random.Random) -> Callable[[Tensor], None] | None:
    if fault == "last row":
        return lambda output: output.select(-2, -1).zero_()
    if fault in SPOILED:
        return lambda output: output.__setitem__(tuple(map(choose.randrange, output.shape)), SPOILED[fault])
    return None


@contextmanager
def planted(
    fault: str, layer: Any, scale: float, choose: random.Random
) -> Iterator[Callable[[Tensor], None] | None]:
    weight = layer.weight.data.clone()
    name = "variance_epsilon" if hasattr(layer, "variance_epsilon") else "eps"
    with ExitStack() as undo:
        undo.callback(layer.weight.data.copy_, weight)
        if fault == "NaN weight":
            layer.weight.data[tuple(map(choose.randrange, weight.shape))] = float("nan")
        elif fault == "scale":
            layer.weight.data *= 1 + scale
        elif fault == "permuted weight":
            layer.weight.data.copy_(weight.roll(1, 0))
        elif fault == "epsilon":
            # Large enough to move the result as much as a wrong scale does.
            def raise_epsilon(module: Any, args: Any) -> None:
                with torch.utils._python_dispatch._disable_current_modes():
                    variance = getattr(module, "running_var", None)
                    variance = args[0].float().var(-1) if variance is None else variance
                    setattr(module, name, 3 * scale * float(variance.float().mean()))

            undo.callback(setattr, layer, name, getattr(layer, name))
            undo.enter_context(layer.register_forward_pre_hook(raise_epsilon))
        yield _spoiler(fault, choose)


def layers(model: nn.Module, fault: str) -> list[tuple[str, nn.Module]]:
    """Without the output layer, whose weight the embedding shares."""
    wanted = ("Norm", "Norm2d") if fault == "epsilon" else ("Linear", "Conv1D", "Conv1d", "Conv2d")
    named = model.named_modules()
    return [
        (path, item)
        for path, item in named
        if type(item).__name__.endswith(wanted) and "head" not in path and path != "proj_out"
    ]


def blamed(mine: Path, golden: Path | None) -> str | None:
    if golden:
        found = gedump.compare(mine, golden).first_divergence
        return found and ("drift" if found.cause == "drift" else found.op_name)
    verdict = gedump.analyze(mine).verdict
    return verdict and verdict.op_name


def trials(
    way: str, name: str, setting: Setting, rounds: int, seed: int, root: Path
) -> Iterator[tuple[str, str, str | None]]:
    """Yields the fault, the layer that has it, and the operator that was blamed."""
    load, choose = (MODELS | UNSEEN_MODELS)[name], random.Random(f"{seed} {name} {setting}")
    exact, inputs = load("eager")
    model, fused = (converted(item, setting.dtype) for item in (exact, load("sdpa")[0]))
    # The golden run rounds differently, since bit-identical runs would flatter the rule.
    is_one_dtype = setting.golden == setting.dtype
    golden = record(way, fused if is_one_dtype else converted(exact, setting.golden), inputs, root / "golden")
    for form, sound in [("healthy", model)] if is_one_dtype else [("healthy", model), ("fused", fused)]:
        run = record(way, sound, inputs, root / form)
        yield from ((form, "", blamed(run, other)) for other in (None, golden))
    # The NaN diagnosis needs no golden run, so one setting of each dtype is enough for it.
    for fault in (VALUE_FAULTS if is_one_dtype else NAN_FAULTS + VALUE_FAULTS) * rounds:
        path, layer = choose.choice(layers(model, fault))
        if fault == "saturation" and layer.weight.dtype != torch.float16:
            continue
        with tempfile.TemporaryDirectory() as folder, planted(fault, layer, setting.scale, choose) as spoil:
            run = record(way, model, inputs, Path(folder), path, spoil)
            yield fault, path, blamed(run, golden if fault in VALUE_FAULTS else None)


def scored(way: str, names: list[str], rounds: int, seed: int) -> bool:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, setting in itertools.product(names, SETTINGS):
        with tempfile.TemporaryDirectory() as root:
            for fault, layer, named in trials(way, name, setting, rounds, seed, Path(root)):
                is_right = (
                    (named or "").startswith((f"{layer}/", f"Module.{layer}.")) if layer else named is None
                )
                counts[name]["faults" if layer else "sound"] += 1
                counts[name]["right" if layer else "alarms"] += is_right == bool(layer)
                if not is_right:
                    print(f"{name}, {setting}, {fault} in {layer or 'no layer'}: {named}", file=sys.stderr)
    counts["all"] = total = sum(counts.values(), Counter())
    print(f"| Model, with {way} | Faults placed right | False alarms |\n|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count['right']} of {count['faults']} | {count['alarms']} of {count['sound']} |")
    return total["right"] >= 0.97 * total["faults"] and not total["alarms"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS | UNSEEN_MODELS))
    parser.add_argument("--rounds", type=int, default=2, help="how often each fault is planted in each dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--way", choices=[*WAYS, "check"], help="how the runs are recorded; by default, in all ways"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "gedump")
    results = []
    for way in [options.way] if options.way else [*WAYS, "check"]:
        if way == "check":
            results.append(check_accuracy.scored(options.models or list(UNSEEN_MODELS), options.seed))
        else:
            results.append(scored(way, options.models or list(MODELS), options.rounds, options.seed))
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
