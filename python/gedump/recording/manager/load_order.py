"""The order in which the graph engine calls the manager when it loads a model."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.recording.manager.facade import ModelDumpManager
from gedump.recording.runtime.records import ModelDumpInfo, Om2TaskInfo


def load_model(manager: ModelDumpManager, model: ModelDumpInfo, tasks: Sequence[Om2TaskInfo]) -> list[bool]:
    """Returns each task's dump flag."""
    manager.set_model_dump_info(model)
    manager.report_model_load_begin()
    flags = []
    for task in tasks:
        flags.append(manager.is_data_dump_enabled(task.op_name))
        manager.preprocess_om2_task_info(task)
        manager.add_om2_task_info(task)
    manager.report_model_load_end()
    manager.dispatch_dump_info()
    return flags
