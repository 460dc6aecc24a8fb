"""`gedump.capture`: each node of an ONNX model becomes a task that the manager dumps."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gedump.errors import ArgumentError, ConfigError, GedumpError
from gedump.formats.cann.mapping import MAPPING_FILE
from gedump.formats.cann.writer import claim_run_folder
from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.config.rules import local_path
from gedump.recording.manager.facade import ModelDumpManager
from gedump.recording.manager.load_order import load_model
from gedump.recording.manager.process import ConfigSource, as_config
from gedump.recording.manager.selection import OperatorChoice
from gedump.recording.onnx.inputs import Feeder, Given, Shapes, load_arrays
from gedump.recording.runtime.host import HostRuntime
from gedump.recording.runtime.records import ModelDumpInfo, Om2TaskInfo, Om2Tensor
from gedump.storage.batch import Progress
from gedump.storage.writing import AnyPath, naming

if TYPE_CHECKING:
    from gedump.recording.onnx.graph import GraphNode, OnnxModel

_MODEL_ID = 1
_CONSTANTS = ("Constant", "ConstantOfShape")


class Captured(msgspec.Struct, kw_only=True):
    folder: str
    """This run's folder, which exists if anything was written."""
    files: list[str]
    steps: list[int]
    """Those that were run. A step that the config leaves out is not."""
    notices: list[str]

    def __repr__(self) -> str:
        return f"<Captured {len(self.files)} files in {self.folder}>"


def capture(
    model: AnyPath,
    inputs: Given | AnyPath | Sequence[Given | AnyPath] = (),
    *,
    output: AnyPath | None = None,
    config: ConfigSource | None = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    steps: int | None = None,
    model_name: str | None = None,
    progress: Progress | None = None,
) -> Captured:
    """Runs an ONNX model on the CPU, and dumps all outputs to `output`, or what `config` asks for.

    `inputs` maps names to arrays or files, or is a `.npz` file; a list has one of these per step. Without
    any, the inputs are random, with `shapes` for the dynamic axes.
    """
    if (output is None) == (config is None):
        raise ArgumentError("give either an output folder or a config")
    given = _inputs_of_steps(inputs, steps)
    if seed < 0:
        raise ArgumentError("the seed cannot be negative")
    graph = _open(os.fspath(model))
    notices: list[str] = []
    feeder = Feeder(graph.inputs, shapes or {}, seed, notices)
    # A slip in the inputs shows before any folder is made.
    feeder.feeds(given[0], 0)
    chosen = as_config(config) if config is not None else _all_outputs(output or ".")
    recorder = _Recorder(graph, chosen, model_name or _model_name(graph, chosen, notices), notices)
    count = steps or len(given)
    dumped = [step for step in range(count) if chosen.dumps_step(step)]
    if not dumped:
        raise ConfigError(f"dump_step names no step below {count}; run more steps (--steps)")
    if progress:
        progress(0, len(dumped) * len(graph.nodes))
    parent = local_path(chosen.settings.dump_path)
    started = claim_run_folder(parent)
    folder = os.path.normpath(os.path.join(parent, started))
    try:
        recorder.config = chosen.for_run(started)
        for done, step in enumerate(dumped):
            values = graph.run(feeder.feeds(given[step % len(given)], step))
            recorder.dump(step, values, progress, done, len(dumped))
            del values
    except BaseException:
        # Part of a run would pass for a whole one.
        shutil.rmtree(folder, ignore_errors=True)
        raise
    if not os.listdir(folder):
        os.rmdir(folder)
    files = sorted(str(path) for path in Path(folder).glob("*/*/*/*/*") if path.name != MAPPING_FILE)
    return Captured(folder=folder, files=files, steps=dumped, notices=list(dict.fromkeys(notices)))


def _inputs_of_steps(inputs: Any, steps: int | None) -> list[Given]:
    is_one_step = isinstance(inputs, Mapping | str | os.PathLike)
    given = list(map(_named_inputs, [inputs] if is_one_step else inputs)) or [{}]
    if steps is not None and (steps < 1 or len(given) not in (1, steps)):
        raise ArgumentError(f"steps must be at least 1 and match the {len(given)} sets of inputs")
    return given


def _named_inputs(inputs: Any) -> Given:
    loaded = load_arrays(inputs) if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(loaded, Mapping):
        raise ArgumentError("inputs need names: give a mapping, or the path of a .npz file")
    return loaded


def _open(path: str) -> OnnxModel:
    try:
        from gedump.recording.onnx.graph import OnnxModel
    except ImportError as error:
        raise GedumpError(
            f"capture needs onnx and onnxruntime: pip install onnx onnxruntime ({error})"
        ) from None
    return OnnxModel(path)


def _all_outputs(folder: AnyPath) -> DumpConfig:
    with naming(folder):
        os.makedirs(folder, exist_ok=True)
    return DumpConfig.from_dict(
        {"dump": {"dump_path": os.path.abspath(folder), "dump_list": [{}]}}, environ={}
    )


def _model_name(graph: OnnxModel, config: DumpConfig, notices: list[str]) -> str:
    """A config that was written for the NPU has the compiled model's name, which the ONNX file lacks."""
    stem = Path(graph.path).stem
    named = {entry.model_name or stem for entry in config.settings.dump_list}
    if len(named) != 1 or stem in named:
        return stem
    notices.append(f"the model is called {min(named)}, as in the config")
    return min(named)


class _Recorder:
    """What the config selects of a graph, and the launches that dump it."""

    def __init__(self, graph: OnnxModel, config: DumpConfig, model_name: str, notices: list[str]) -> None:
        self.nodes, self.config, self.model_name, self.notices = graph.nodes, config, model_name, notices
        if not (config.data_enabled or config.overflow_enabled):
            raise ConfigError("neither data dump nor overflow dump is on; gedump config says why")
        names, unknown = self._selected_tensors(), self._unknown_nodes()
        notices += [f"the model has no node {name}" for name in unknown]
        if not names:
            hint = f"; it has no node {unknown[0]}" if unknown else ""
            raise ConfigError(f"the config selects nothing of model {model_name}{hint}")
        graph.expose(names)

    def _selected_tensors(self) -> set[str]:
        config, entries = self.config, self.config.entries(self.model_name)
        watched = {name for entry in entries for name in entry.watcher_nodes}
        choice, mode = OperatorChoice(), config.settings.dump_mode
        names: set[str] = set()
        for node in self.nodes:
            is_selected = choice.selects(config, self.model_name, node.name)
            choice.advance(config, self.model_name, node.name)
            if config.overflow_enabled:
                names.update(node.inputs, node.outputs)
            elif config.settings.dump_scene == "watcher" and entries:
                names.update(node.outputs if node.name in watched else ())
            elif is_selected:
                names.update(node.inputs if mode != "output" else (), node.outputs if mode != "input" else ())
            if is_selected and node.has_subgraph:
                self.notices.append(f"{node.name} is dumped as one operator, without the nodes inside it")
        return names - {""}

    def _unknown_nodes(self) -> list[str]:
        asked: set[str] = set()
        for entry in self.config.entries(self.model_name):
            asked.update(entry.layers, entry.watcher_nodes)
            asked.update(name for span in entry.opname_range for name in (span.begin, span.end))
        return sorted(asked - {node.name for node in self.nodes})

    def dump(
        self,
        step: int,
        values: dict[str, NDArray[Any] | str],
        progress: Progress | None,
        done: int,
        steps: int,
    ) -> None:
        """Shapes may change from step to step, so each step loads the model afresh."""
        runtime = HostRuntime()
        runtime.output_names = {node.name: node.outputs for node in self.nodes}
        tensors = {}
        for name, value in values.items():
            if isinstance(value, str):
                self.notices.append(f"{name} is skipped: a dump cannot hold a {value}")
            else:
                tensors[name] = runtime.tensor(value, copy=False)
        if any(not isinstance(value, str) and value.dtype == np.float16 for value in values.values()):
            self.notices.append(
                "onnxruntime may pass float16 values on as float32, so an overflow may not spread"
            )
        # It keeps the place of a value that is not dumped, so that the others keep their indexes.
        nothing = runtime.tensor(np.empty(0, np.float32))
        tasks = [_task(number, node, tensors, nothing) for number, node in enumerate(self.nodes)]
        step_cell = runtime.tensor(np.uint64(step)).device_address
        info = ModelDumpInfo(_MODEL_ID, self.model_name, rt_model_handle=1, step_id_addr=step_cell)
        with ModelDumpManager(_MODEL_ID, config=self.config, runtime=runtime) as manager:
            for task, flag in zip(tasks, load_model(manager, info, tasks), strict=True):
                # A constant is no kernel, so its infinities are no overflow.
                if flag or (self.config.overflow_enabled and task.op_type not in _CONSTANTS):
                    runtime.launch(_already_computed, task, dump=flag)
                if progress:
                    progress(done * len(tasks) + task.task_id + 1, steps * len(tasks))


def _task(number: int, node: GraphNode, tensors: dict[str, Om2Tensor], nothing: Om2Tensor) -> Om2TaskInfo:
    inputs, outputs = (
        [tensors.get(name, nothing) for name in names] for names in (node.inputs, node.outputs)
    )
    return Om2TaskInfo(node.name, node.op_type, task_id=number, inputs=inputs, outputs=outputs)


def _already_computed(*arrays: object) -> None:
    """The kernel of every task: onnxruntime has filled the outputs."""
