from __future__ import annotations

import os
import re
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

import gedump
from gedump.cli.common import lang_option, progress_bar, warn
from gedump.translation import N_, tr

_MAX_NOTICES = 20


def _shapes(items: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for item in items:
        if not (match := re.fullmatch(r"(.+)[=:]\s*[(\[]?([0-9x, ]*)[)\]]?", item)):
            raise click.BadParameter(f"{item!r} is not like input_ids=1,128", param_hint="--shape")
        shapes[match[1]] = [int(size) for size in re.findall("[0-9]+", match[2])]
    return shapes


def _inputs(items: tuple[str, ...]) -> list[dict[str, Any]]:
    """The inputs of each step. An input that is given once serves every step."""
    from gedump.recording.onnx.inputs import load_arrays

    values: dict[str, list[Any]] = defaultdict(list)
    for item in items:
        name, _, path = item.partition("=")
        if path and not os.path.isfile(item):
            # The shell expands no ~ after an equals sign.
            values[name].append(os.path.expanduser(path))
        elif isinstance(arrays := load_arrays(item), dict):
            for name, array in arrays.items():
                values[name].append(array)
        else:
            raise click.BadParameter(f"say which input {item!r} is: NAME={item}", param_hint="--input")
    steps = max(map(len, values.values()), default=0)
    if short := [name for name, given in values.items() if len(given) not in (1, steps)]:
        raise click.BadParameter(
            f"give {short[0]} once, or once for each of {steps} steps", param_hint="--input"
        )
    return [{name: given[step % len(given)] for name, given in values.items()} for step in range(steps)]


@contextmanager
def _progress_once_loaded() -> Iterator[Callable[[int, int], None]]:
    """onnxruntime holds the GIL while it loads a model. No file exists by then, so a signal may just kill."""
    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
                stack.callback(signal.signal, number, handler)
        bar = None

        def progress(done: int, total: int) -> None:
            nonlocal bar
            if done == 0:
                stack.close()
                bar = stack.enter_context(progress_bar(tr("Dumping")))
            if bar:
                bar(done, total)

        yield progress


@click.command()
@click.argument("model", metavar="MODEL.onnx")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=F.npy|F.npz",
    help="An input, or a file of them. Repeat it for further steps. Without any, inputs are random.",
)
@click.option("-o", "--output", metavar="DIR", help="Dump every node's outputs here.")
@click.option("--config", metavar="FILE", help="Dump what this acl.json asks for.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,128",
    help="A random input's shape, or an axis's size.",
)
@click.option("--seed", default=0, show_default=True, help="For random inputs.")
@click.option("--steps", type=int, help="How many times to run the model.")
@click.option("--model-name", metavar="NAME", help="The name that the config and the dump's folder use.")
@lang_option
def capture(
    model: str,
    inputs: tuple[str, ...],
    output: str | None,
    config: str | None,
    shapes: tuple[str, ...],
    seed: int,
    steps: int | None,
    model_name: str | None,
) -> None:
    """Run an ONNX model on the CPU, and dump it as an NPU would.

    \b
      gedump capture model.onnx --input x=x.npy -o cpu/
      gedump capture model.onnx --shape x=1,3,224,224 --config acl.json
    """
    from gedump.report.terminal import printable
    from gedump.report.wording import abridged, phrase

    if (output is None) == (config is None):
        raise click.UsageError("give either -o DIR or --config FILE")
    with _progress_once_loaded() as progress:
        result = gedump.capture(
            model,
            _inputs(inputs),
            output=output,
            config=config,
            shapes=_shapes(shapes),
            seed=seed,
            steps=steps,
            model_name=model_name,
            progress=progress,
        )
    for notice in abridged(result.notices, _MAX_NOTICES):
        warn(notice)
    written = phrase("{count:count file} to {folder}", count=len(result.files), folder=result.folder)
    sentence = N_("Ran {steps:count step} and wrote {written:or no files}")
    click.echo(
        printable(phrase(sentence, steps=len(result.steps), written=written if result.files else None))
    )
