"""The exception part: remembers each operator, and dumps the one whose task fails."""

from __future__ import annotations

from collections.abc import Callable

from gedump.errors import Status, StatusError
from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.config.rules import NORM
from gedump.recording.manager.calls import device_calls, only_logged
from gedump.recording.manager.exception_files import write_exception_files
from gedump.recording.manager.size_words import size_words
from gedump.recording.manager.tasks import SavedTask
from gedump.recording.runtime.protocol import Runtime, TaskFailure
from gedump.recording.runtime.records import ANY_ID, Om2L0TaskRawInfo, OpDescInfo, OpDescInfoId


class ExceptionRecords:
    def __init__(self, runtime: Runtime, config: Callable[[], DumpConfig]) -> None:
        self._runtime, self._config = runtime, config
        self.device_id = 0
        self._records: list[tuple[OpDescInfoId, SavedTask]] = []
        self._by_task: dict[int, dict[int, list[tuple[OpDescInfoId, SavedTask]]]] = {}
        """By stream and task id."""
        self._unsubscribe: Callable[[], None] | None = None

    def report_sizes(self, task: SavedTask, info: Om2L0TaskRawInfo) -> None:
        is_brief = self._config().exception_scene not in (None, NORM)
        if (is_brief or info.need_assert_or_printf) and (words := size_words(task, info)):
            try:
                self._runtime.report_argument_sizes(words)
            except Exception as error:
                status = getattr(error, "code", Status.RT_FAILED)
                raise StatusError(
                    f"cannot report the argument sizes of {task.name!r}: {error}", status
                ) from error

    def subscribe(self) -> None:
        """Whatever the config says now, since exception dump can be switched on later."""
        if not self._unsubscribe:
            with device_calls("subscribe to failed tasks"):
                self._unsubscribe = self._runtime.on_task_failure(self._on_failure)

    def save(self, task: SavedTask) -> None:
        info = task.info
        record = (
            OpDescInfoId(info.task_id, info.stream_id, info.context_id, info.thread_id, self.device_id),
            task,
        )
        self._records.append(record)
        self._by_task.setdefault(info.stream_id, {}).setdefault(info.task_id, []).append(record)

    def _find(self, query: OpDescInfoId) -> tuple[OpDescInfoId, SavedTask] | None:
        candidates = self._records
        if ANY_ID not in (query.task_id, query.stream_id):
            candidates = self._by_task.get(query.stream_id, {}).get(query.task_id, [])
        for ids, task in candidates:
            if (
                query.device_id == ids.device_id
                and query.task_id in (ids.task_id, ANY_ID)
                and query.stream_id in (ids.stream_id, ANY_ID)
                and query.context_id in (ids.context_id, ANY_ID)
                and query.thread_id in (ids.thread_id, ANY_ID)
            ):
                return ids, task
        return None

    def describe(self, query: OpDescInfoId) -> OpDescInfo | None:
        if not (found := self._find(query)):
            return None
        ids, task = found
        inputs, outputs = ([item.tensor for item in items] for items in (task.inputs, task.outputs))
        return OpDescInfo(
            op_name=task.name,
            op_type=task.type,
            id=ids,
            block_dim=task.info.block_dim,
            args=task.info.args_base,
            args_size=task.info.args_size,
            space_addrs=[addr for addr, _ in task.workspaces],
            workspace_bytes=[size for _, size in task.workspaces],
            input_format=[tensor.format for tensor in inputs],
            input_shape=[list(tensor.shape_dims) for tensor in inputs],
            input_data_type=[tensor.data_type for tensor in inputs],
            input_addrs=[tensor.device_address for tensor in inputs],
            input_size=[tensor.size for tensor in inputs],
            output_format=[tensor.format for tensor in outputs],
            output_shape=[list(tensor.shape_dims) for tensor in outputs],
            output_data_type=[tensor.data_type for tensor in outputs],
            output_addrs=[tensor.device_address for tensor in outputs],
            output_size=[tensor.size for tensor in outputs],
        )

    def _on_failure(self, failure: TaskFailure) -> None:
        config = self._config()
        # A fault of the whole device has these ids, and no operator is to blame for it.
        if not config.exception_enabled or ANY_ID in (failure.task_id, failure.stream_id):
            return
        if found := self._find(OpDescInfoId(failure.task_id, failure.stream_id, device_id=failure.device_id)):
            write_exception_files(config.exception_path, self._runtime, found[1], failure)

    def clear(self) -> None:
        self._records, self._by_task = [], {}
        if self._unsubscribe:
            with only_logged("unsubscribe from failed tasks"):
                self._unsubscribe()
                self._unsubscribe = None
