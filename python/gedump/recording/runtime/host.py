"""`HostRuntime`: a device made of host memory and Python callables."""

from __future__ import annotations

import itertools
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gedump.errors import ArgumentError, ConfigError, DeviceError, FormatError
from gedump.formats.cann.op_mapping import LOAD, UNLOAD, OpMappingInfo, Task
from gedump.formats.cann.overflow_record import FLOAT_OVERFLOW, RECORD_SIZE, encode_record
from gedump.recording.runtime.failures import Subscribers
from gedump.recording.runtime.host_dumper import LoadedMapping
from gedump.recording.runtime.host_kernels import overflows, within
from gedump.recording.runtime.host_memory import HostMemory
from gedump.recording.runtime.launch_records import ArgsContext, FuncContext, LaunchContext, OpMemInfo
from gedump.recording.runtime.launches import LaunchManager, remember_device
from gedump.recording.runtime.protocol import AI_CORE_EXCEPTION, AI_CORE_TIMEOUT, FailureCallback, TaskFailure
from gedump.recording.runtime.records import Om2TaskInfo, Om2TaskIoEntry, Om2Tensor
from gedump.records.dtypes import BY_NUMPY_NAME, dtype_name, dtype_named

_DEBUG_STREAM = 65534


class HostRuntime:
    """Writes what a device would, under the same names. Each thread has a current device of its own."""

    soc_name = "host"

    def __init__(self, device_id: int = 0) -> None:
        self._default_device = device_id
        self.output_names: dict[str, list[str]] = {}
        """By operator, for a model whose graph names its tensors."""
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._memory = HostMemory()
        self._subscribers = Subscribers()
        self._tasks: dict[tuple[int, int, int], list[tuple[LoadedMapping, Task]]] = {}
        """By device, stream and task id."""
        self._models: dict[tuple[int, int | None], list[LoadedMapping]] = {}
        self._debug_ids = itertools.count(1)
        self._debug_tasks: dict[tuple[int, int], int] = {}
        """By device and model handle."""
        self._debug_buffers: dict[int, int] = {}

    def get_device(self) -> int:
        return getattr(self._thread, "device_id", self._default_device)

    def set_device(self, device_id: int) -> None:
        if device_id < 0:
            raise DeviceError(f"there is no device {device_id}", 107001)
        self._thread.device_id = device_id
        remember_device(device_id)

    def malloc(self, size: int, policy: int = 0) -> int:
        return self._memory.allocate(size)

    def free(self, addr: int) -> None:
        self._memory.free(addr)

    def read(self, addr: int, size: int) -> bytes:
        return self._memory.view(addr, size).tobytes()

    def read_strided(self, addr: int, block_count: int, block_len: int, src_stride: int) -> NDArray[Any]:
        return self._memory.read_strided(addr, block_count, block_len, src_stride)

    def write(self, addr: int, data: Any) -> None:
        source = _as_bytes(data) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        target = self._memory.view(addr, source.size)
        if not target.flags.writeable:
            raise DeviceError(f"the memory at {addr:#x} is read-only")
        target[:] = source

    def tensor(self, values: ArrayLike, *, copy: bool = True) -> Om2Tensor:
        """Puts an array on the device until `free`. Without `copy`, a contiguous one is shared."""
        array = np.asarray(values)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        dtype = BY_NUMPY_NAME.get(array.dtype.name)
        if not dtype or dtype.bits < 8:
            raise ArgumentError(f"an array of {array.dtype} cannot be a device tensor")
        data, addr = _as_bytes(array), 0
        if data.size and copy:
            self.write(addr := self.malloc(data.size), data)
        elif data.size:
            addr = self._memory.share(data)
        return Om2Tensor(addr, data.size, dtype.number, shape_dims=array.shape)

    def array(self, tensor: Om2Tensor) -> NDArray[Any]:
        """A view of a tensor; flat uint8 if numpy has no such type or the shape is not known."""
        return self._array(tensor, tensor.device_address)

    def _array(self, tensor: Om2Tensor, addr: int) -> NDArray[Any]:
        data = self._memory.view(addr, tensor.size if addr else 0)
        dtype, shape = dtype_named(dtype_name(tensor.data_type)), tensor.shape_dims
        item = dtype.numpy()
        size = math.prod(shape) * item.itemsize
        if item.itemsize * 8 != dtype.bits or size > data.size or min(shape, default=0) < 0:
            return data
        return np.ndarray(shape, item, data)

    def load_dump_info(self, addr: int, size: int, statistics: Sequence[str] = ()) -> None:
        device = self.get_device()
        try:
            mapping = OpMappingInfo.from_bytes(self.read(addr, size))
            loaded = (
                LoadedMapping(mapping, self._memory, statistics, self.output_names)
                if mapping.flag == LOAD
                else None
            )
        except (FormatError, ConfigError) as error:
            raise DeviceError(str(error)) from None
        if not size or mapping.flag not in (LOAD, UNLOAD):
            raise DeviceError(
                f"an OpMappingInfo of {size} bytes with flag {mapping.flag} neither loads nor unloads"
            )
        with self._lock:
            if not loaded:
                self._unload(device, mapping)
                return
            self._models.setdefault((device, mapping.model_id), []).append(loaded)
            for task in mapping.task:
                if task is not loaded.debug_task:
                    self._tasks.setdefault((device, task.stream_id, task.task_id), []).append((loaded, task))

    def _unload(self, device: int, mapping: OpMappingInfo) -> None:
        """Another model's task with the same ids stays."""
        models = self._models.pop((device, mapping.model_id), [])
        for task in (task for loaded in models for task in loaded.mapping.task):
            key = device, task.stream_id, task.task_id
            if others := [entry for entry in self._tasks.pop(key, []) if entry[0] not in models]:
                self._tasks[key] = others

    def debug_register(self, model_handle: int, mode: int, addr: int) -> tuple[int, int]:
        self._memory.view(addr, RECORD_SIZE)
        key = self.get_device(), model_handle
        with self._lock:
            if not model_handle or key in self._debug_tasks:
                raise DeviceError(f"model {model_handle:#x} is null or already watched for overflow", 507029)
            task_id = self._debug_tasks[key] = next(self._debug_ids)
            self._debug_buffers[task_id] = addr
        return _DEBUG_STREAM, task_id

    def debug_unregister(self, model_handle: int) -> None:
        with self._lock:
            if not (task_id := self._debug_tasks.pop((self.get_device(), model_handle), None)):
                raise DeviceError(f"model {model_handle:#x} is not watched for overflow", 507030)
            del self._debug_buffers[task_id]

    def report_argument_sizes(self, words: Sequence[int]) -> None:
        """The manager writes the exception files from its own tasks, so nothing here needs them."""

    def on_task_failure(self, callback: FailureCallback) -> Callable[[], None]:
        return self._subscribers.add(callback)

    def launch(
        self,
        kernel: Callable[..., object],
        task: Om2TaskInfo,
        *,
        dump: bool | None = None,
        timeout: float | None = None,
    ) -> LaunchContext:
        """Calls `kernel` with views of the task's inputs, outputs and workspaces, then dumps the task.

        `dump` is the launch's flag from `is_data_dump_enabled`. Left out, it is on unless the model is
        watched for overflow. A kernel that raises or times out is announced, and then is a `DeviceError`.
        """
        device = self.get_device()
        addresses, arrays = self._arguments(task)
        context = self._record(task, addresses, arrays)
        loaded = self._tasks.get((device, task.stream_id, task.task_id), ())
        watched = [entry for entry in loaded if self._debug_buffer(entry[0])]

        def run() -> bool:
            if not watched:
                kernel(*arrays)
                return False
            inputs, outputs = len(task.inputs), len(task.outputs)
            return overflows(lambda: kernel(*arrays), arrays[:inputs], arrays[inputs : inputs + outputs])

        try:
            overflowed = run() if timeout is None else within(timeout, lambda: self._on_device(device, run))
        except Exception as error:
            raise self._announce(device, task, error) from error
        for mapping, saved in loaded:
            buffer = self._debug_buffer(mapping)
            if overflowed and buffer and mapping.debug_task:
                self.write(
                    buffer,
                    encode_record(
                        mapping.mapping.model_id or 0, task.stream_id, task.task_id, FLOAT_OVERFLOW
                    ),
                )
                mapping.dump(mapping.debug_task, named_after=saved)
                mapping.dump(saved)
            elif dump or (dump is None and not mapping.debug_task):
                mapping.dump(saved)
        return context

    def _on_device(self, device: int, run: Callable[[], bool]) -> bool:
        self.set_device(device)
        return run()

    def _debug_buffer(self, loaded: LoadedMapping) -> int | None:
        return self._debug_buffers.get(loaded.debug_task.task_id) if loaded.debug_task else None

    def _arguments(self, task: Om2TaskInfo) -> tuple[list[int], list[NDArray[Any]]]:
        addresses, arrays = [], []
        for item in (*task.inputs, *task.outputs):
            slot = None
            if isinstance(item, Om2TaskIoEntry):
                if not item.tensor:
                    raise ArgumentError(f"{task.op_name} has an entry without a tensor")
                slot, item = task.slot_address(item.offset), item.tensor
            addresses.append(self._memory.read_u64(slot) if slot else item.device_address)
            arrays.append(self._array(item, addresses[-1]))
        for addr, size in zip(task.workspace_addrs, task.workspace_sizes, strict=True):
            addresses.append(addr)
            arrays.append(self._memory.view(addr, size))
        return addresses, arrays

    def _record(self, task: Om2TaskInfo, addresses: list[int], arrays: list[NDArray[Any]]) -> LaunchContext:
        launches = LaunchManager.local(self)
        arguments = ArgsContext(struct.pack(f"<{len(addresses)}Q", *addresses))
        function = FuncContext(task.op_type or "")
        context = launches.create_context(function, task.block_dim, task.stream, None, arguments)
        assert context
        tensors = [(addr, array.nbytes) for addr, array in zip(addresses, arrays, strict=True)]
        launches.archive_mem_info(
            OpMemInfo(
                input_params_addr_infos=tensors,
                input_num=len(task.inputs),
                has_mc2_ctx=bool(task.mc2_region_addr),
            )
        )
        return context

    def _announce(self, device: int, task: Om2TaskInfo, error: Exception) -> DeviceError:
        code = AI_CORE_TIMEOUT if isinstance(error, TimeoutError) else AI_CORE_EXCEPTION
        message = f"{type(error).__name__}: {error}"
        failure = TaskFailure(
            device_id=device, stream_id=task.stream_id, task_id=task.task_id, error_code=code, message=message
        )
        lost = "".join(f"; its dump failed too: {problem}" for problem in self._subscribers.announce(failure))
        return DeviceError(
            f"{task.op_name} (device {device}, task {task.task_id}) failed with {message}{lost}", code
        )

    def __repr__(self) -> str:
        return f"<HostRuntime: {len(self._memory)} allocations, {len(self._models)} models loaded>"


def _as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
