"""The manager's decisions, and what it asks of a runtime."""

import itertools
import struct

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from gedump import (
    DeviceError,
    DumpConfig,
    HostRuntime,
    ModelDumpInfo,
    ModelDumpManager,
    Om2L0ArgSlotInfo,
    Om2L0TaskRawInfo,
    Om2TaskInfo,
    Om2TaskIoEntry,
    Om2Tensor,
    OpDescInfoId,
    Status,
    StatusError,
)
from gedump.formats.cann.op_mapping import OpMappingInfo

DATA, OVERFLOW, BRIEF = {"dump_list": [{}]}, {"dump_debug": "on"}, {"dump_scene": "aic_err_brief_dump"}
MODEL = ModelDumpInfo(1, "net", rt_model_handle=0xABC)
CALLS = (
    "malloc free write load_dump_info debug_register debug_unregister report_argument_sizes on_task_failure"
)


def config_of(settings, path="d"):
    return DumpConfig.from_dict({"dump": {"dump_path": str(path)} | settings}, check_paths=False)


class Watched(HostRuntime):
    """Logs each call, and fails the one with the number `failing`."""

    def __init__(self, failing=None):
        super().__init__()
        self.failing, self.calls, self.messages = failing, [], []
        for name in CALLS.split():
            setattr(self, name, self.watch(name, getattr(self, name)))

    def watch(self, name, method):
        def call(*arguments):
            self.calls.append((name, *arguments))
            if len(self.calls) - 1 == self.failing:
                raise DeviceError("planted", 507899)
            if name == "load_dump_info":
                self.messages.append(self.read(*arguments[:2]))
            return method(*arguments)

        return call

    def names(self):
        return [name for name, *_ in self.calls]

    def held(self):
        parts = self._memory, self._tasks, self._models, self._debug_tasks, self._subscribers._callbacks
        return sum(map(len, parts))


@pytest.fixture(autouse=True)
def process_wide_state():
    yield
    ModelDumpManager.disable_dump()
    ModelDumpManager.disable_profiling()


def test_the_message_is_byte_for_byte_the_documented_example():
    runtime, config = Watched(), config_of(DATA)
    output = Om2TaskIoEntry(Om2Tensor(0x9999, 12, 1, 2, [2, 3]), offset=8)
    with ModelDumpManager(0, config=config, runtime=runtime) as manager:
        manager.set_model_dump_info(ModelDumpInfo(0, "m", step_id_addr=0x1000))
        manager.add_om2_task_info(Om2TaskInfo("a", "Add", 5, 2, args_base=0x2000, outputs=[output]))
        manager.dispatch_dump_info()
    load, unload = runtime.messages
    rest = (
        "12016d 1800 208020 3801 421f 0805 1002 1a080a01611203416464 220f 0801 1002 1a040a020203 208840 480c"
    )
    assert load == b"\x0a\x13d/" + config._started.encode() + b"/0/" + bytes.fromhex(rest)
    assert unload == bytes.fromhex("1800 4204 0805 1002")


def test_overflow_registers_in_order_and_clear_unloads_before_it_frees():
    runtime = Watched()
    manager = ModelDumpManager(1, config=config_of(OVERFLOW), runtime=runtime)
    with pytest.raises(StatusError) as refusal:
        manager.set_model_dump_info(ModelDumpInfo(1))
    assert (refusal.value.status, runtime.calls) == (0x50100001, [])
    manager.set_model_dump_info(MODEL)
    first, second, (_, cell, pointer), registration = runtime.calls
    buffer = int.from_bytes(pointer, "little")
    assert [first, second] == [("malloc", 2048, 0), ("malloc", 8, 0x1000)]
    assert registration == ("debug_register", 0xABC, 3, buffer)
    manager.add_om2_task_info(
        Om2TaskInfo("a", inputs=[Om2Tensor(16, 4)], workspace_addrs=[32], workspace_sizes=[8])
    )
    manager.dispatch_dump_info()
    task, debug = OpMappingInfo.from_bytes(runtime.messages[0]).task
    assert (task.input[0].addr_type, task.space[0].size) == (2, 8)
    assert (debug.op.op_name, debug.output[0].address, debug.output[0].addr_type) == ("Node_OpDebug", cell, 0)
    runtime.calls.clear()
    del manager, refusal
    assert runtime.names() == ["write", "load_dump_info", "free", "free", "debug_unregister", "free", "free"]
    assert (runtime.calls[-2:], runtime.held()) == ([("free", buffer), ("free", cell)], 0)


L0 = Om2L0TaskRawInfo(need_assert_or_printf=1, args=[Om2L0ArgSlotInfo(6)])


@pytest.mark.parametrize("mode", [DATA, OVERFLOW, BRIEF], ids=["data", "overflow", "exception"])
def test_whichever_call_fails_nothing_leaks(mode):
    task = Om2TaskInfo("a", outputs=[Om2Tensor(16, 4)], l0_exception_dump_info=L0)
    for failing in itertools.count():
        runtime = Watched(failing)
        with ModelDumpManager(1, config=config_of(mode), runtime=runtime) as manager:
            status = None
            try:
                manager.set_model_dump_info(MODEL)
                manager.preprocess_om2_task_info(task)
                manager.add_om2_task_info(task)
                manager.dispatch_dump_info()
                manager.next_step()
                manager.dispatch_dump_info()
            except StatusError as error:
                status = error.status
        manager.clear()
        if failing >= len(runtime.calls):
            break
        failed = runtime.calls[failing][0]
        assert status in ((507899,) if failed == "report_argument_sizes" else (Status.RT_FAILED, None))
        assert runtime.held() == 0, (failing, failed)
    assert (failing > 1, runtime.held()) == (True, 0)


def test_any_order_of_calls_keeps_the_device_consistent(tmp_path):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.runtime = Watched()
            self.manager = ModelDumpManager(1, runtime=self.runtime)
            self.tensor = self.runtime.tensor(np.float16([300]))
            self.tasks = []
            ModelDumpManager.disable_dump()

        @rule(mode=st.sampled_from([DATA, OVERFLOW, DATA | OVERFLOW, BRIEF, None]))
        def switch(self, mode):
            ModelDumpManager.enable_dump(
                config_of(mode, tmp_path)
            ) if mode else ModelDumpManager.disable_dump()

        @rule(model_id=st.integers(1, 2))
        def describe(self, model_id):
            self.manager.set_model_dump_info(ModelDumpInfo(model_id, "net", rt_model_handle=model_id))

        @rule()
        def add(self):
            self.tasks.append(Om2TaskInfo("a", "A", len(self.tasks), outputs=[self.tensor]))
            self.manager.add_om2_task_info(self.tasks[-1])

        @rule(method=st.sampled_from(["dispatch_dump_info", "next_step", "report_model_load_end"]))
        def call(self, method):
            getattr(self.manager, method)()

        @rule()
        def run(self):
            # A message that pointed to freed memory would fail here.
            for task in self.tasks[-1:]:
                self.runtime.launch(lambda out: out.fill(np.inf), task, dump=True)

        @rule()
        def clear(self):
            self.manager.clear()
            self.tasks.clear()
            assert self.runtime.held() == 1

        @invariant()
        def nothing_is_doubled(self):
            assert all(len(entries) == 1 for entries in self.runtime._tasks.values())
            assert len(self.runtime._memory) <= 5
            assert all(self.manager.get_op_desc_info(OpDescInfoId(task.task_id)) for task in self.tasks)

        def teardown(self):
            self.clear()

    run_state_machine_as_test(Machine, settings=settings(max_examples=60, stateful_step_count=25))


def test_an_exception_scene_sends_nothing_and_flags_nothing():
    runtime = Watched()
    with ModelDumpManager(1, config=config_of(DATA | BRIEF), runtime=runtime) as manager:
        manager.set_model_dump_info(MODEL)
        manager.add_om2_task_info(Om2TaskInfo("a"))
        manager.dispatch_dump_info()
        assert (manager.is_data_dump_enabled("a"), runtime.names()) == (False, ["on_task_failure"])


def test_lookup_gives_the_earliest_match_on_the_models_device():
    manager, dims = ModelDumpManager(1, runtime=HostRuntime()), [2]
    manager.set_model_dump_info(ModelDumpInfo(1, device_id=3))
    for name, task_id, thread_id in (("a", 1, 10), ("b", 2, 10), ("c", 2, 11)):
        manager.add_om2_task_info(
            Om2TaskInfo(name, "T", task_id, thread_id=thread_id, inputs=[Om2Tensor(shape_dims=dims)])
        )
    dims.clear()
    queries = [(2, 0, 0, 11, 3), (2, 0, 0, 2**32 - 1, 3), (2**32 - 1, 0, 0, 10, 3), (2, 0, 0, 11, 0)]
    found = [manager.get_op_desc_info(OpDescInfoId(*query)) for query in queries]
    assert [info and (info.op_name, info.input_shape) for info in found] == [
        ("c", [[2]]),
        ("b", [[2]]),
        ("a", [[2]]),
        None,
    ]


@pytest.mark.parametrize(
    "fields", [{"inputs": [Om2TaskIoEntry(None)]}, {"workspace_addrs": [1]}, {"task_id": -1}]
)
def test_an_invalid_task_is_refused_and_not_stored(fields):
    runtime = Watched()
    manager = ModelDumpManager(1, config=config_of(DATA), runtime=runtime)
    with pytest.raises(StatusError) as refusal:
        manager.add_om2_task_info(Om2TaskInfo("a", **fields))
    manager.dispatch_dump_info()
    assert (refusal.value.status, runtime.messages) == (Status.PARAM_INVALID, [])


@pytest.mark.parametrize(
    "scene", ["aic_err_brief_dump", "lite_exception", "aic_err_detail_dump", "aic_err_norm_dump"]
)
@pytest.mark.parametrize("prints", [0, 1])
def test_size_words(scene, prints):
    slots = [(0, 0, 8), (1, 0, 16), (2,), (2,), (3, 0, 0, 64), (4, 0, 0, 2), (9,)]
    task = Om2TaskInfo(
        inputs=[Om2TaskIoEntry(Om2Tensor(size=11), 8)],
        outputs=[Om2TaskIoEntry(Om2Tensor(size=12), 16)],
        workspace_addrs=[1],
        workspace_sizes=[13],
        l0_exception_dump_info=Om2L0TaskRawInfo(1, prints, [Om2L0ArgSlotInfo(*slot) for slot in slots]),
    )
    runtime = Watched()
    ModelDumpManager(1, config=config_of({"dump_scene": scene}), runtime=runtime).preprocess_om2_task_info(
        task
    )
    words = [11, 12, prints * 4 << 56 | 13, 13, 4 << 56 | 64, 3 << 56 | 2, 0]
    assert runtime.calls == ([("report_argument_sizes", words)] if prints or "norm" not in scene else [])


def test_the_process_wide_config_is_read_afresh_and_outlives_a_reset():
    ModelDumpManager.global_init()
    manager, states = ModelDumpManager(1), []
    for action in (
        lambda: ModelDumpManager.enable_dump(config_of(DATA)),
        lambda: ModelDumpManager.enable_dump(config_of({})),
        ModelDumpManager.global_init,
        lambda: ModelDumpManager.enable_dump(switch=0x8),
        lambda: ModelDumpManager.enable_dump(config_of(DATA)),
        ModelDumpManager.disable_dump,
    ):
        action()
        states.append(manager.is_data_dump_enabled("a"))
    assert states == [True, True, True, False, True, False]
    with pytest.raises(StatusError) as refusal:
        ModelDumpManager.global_init("absent.json")
    assert refusal.value.status == Status.PARAM_INVALID


def test_profiling_reports_loads_and_tasks_and_its_failure_is_only_logged(caplog):
    manager, records = ModelDumpManager(1, runtime=HostRuntime()), []
    fused = Om2TaskInfo(
        "a", inputs=[Om2Tensor()] * 6, original_op_names=";".join("abcdefghi"), launch_begin=1
    )
    ModelDumpManager.enable_profiling(records.append)
    manager.report_model_load_begin()
    manager.add_om2_task_info(fused)
    manager.add_om2_task_info(Om2TaskInfo("event", task_type=1))
    manager.report_model_load_end()
    ModelDumpManager.disable_profiling()
    manager.report_model_load_end()
    tasks = [(10000, number) for number in (0, 1, 1, 2, 2, 5)]
    assert [(record.level, record.type) for record in records] == [(15000, 2), *tasks, (15000, 0), (15000, 2)]
    ModelDumpManager.enable_profiling(lambda record: 1 / 0)
    manager.add_om2_task_info(fused)
    assert "cannot report to the profiler: division by zero" in caplog.text


def test_an_unmapped_address_is_an_error():
    runtime = HostRuntime()
    addr, freed = runtime.malloc(16), runtime.malloc(16)
    runtime.write(addr + 8, struct.pack("<Q", 7))
    runtime.free(freed)
    assert runtime.read(addr + 8, 1) == b"\7"
    for start, size in ((0, 1), (addr - 1, 1), (addr + 8, 9), (freed, 1), (addr, -1)):
        with pytest.raises(DeviceError, match="not mapped"):
            runtime.read(start, size)
