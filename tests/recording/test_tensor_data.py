import copy
import gc
import json
import sys
from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from gedump import GedumpError, Placement, TensorData, TensorOperation


class RefusedError(Exception):
    pass


def replay(steps):  # noqa: C901 (a case for each operation)
    calls, status, slots = [], [0, 0, 0], [None] * 4

    def make_manager(number):
        def manager(handle, operation):
            calls.append([number, handle, operation])
            if status[operation]:
                raise RefusedError(status[operation])
            return handle + 256 * number

        return manager

    managers = [None, make_manager(1), make_manager(2)]

    def apply(op, slot, other=0, addr=0, manager=0, size=0, placement=4, **_):
        match op:
            case "new":
                slots[slot] = TensorData(addr, managers[manager], size, placement)
            case "move_new":
                slots[slot] = slots[other].take()
            case "move_assign":
                slots[slot].assign(slots[other])
            case "destroy":
                slots[slot] = None
            case "set_size":
                slots[slot].size = size
            case "set_placement":
                slots[slot].placement = placement
            case "release":
                handle, owner = slots[slot].release()
                return [handle, managers.index(owner)]
            case "set_addr":
                return slots[slot].set_addr(addr, managers[manager]) or 0
            case "is_shared_with" | "share_from":
                return getattr(slots[slot], op)(slots[other]) or 0
            case _:
                return getattr(slots[slot], op)() or 0
        return None

    for step in steps:
        calls.clear()
        status[:] = step.get("status", [0, 0, 0])
        try:
            result = apply(**step)
        except RefusedError as error:
            result = 0 if step["op"] == "get_addr" else error.args[0]
        state = [
            item and [item.handle, managers.index(item.manager), item.size, item.placement] for item in slots
        ]
        assert (result, calls, state) == (step["ret"], step["calls"], step["slots"]), step


def test_every_recorded_sequence_agrees(data, monkeypatch):
    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", lambda failure: ignored.append(failure.exc_type))
    for line in (data / "tensor-data.jsonl").read_text().splitlines():
        replay(json.loads(line)["steps"])
    assert set(ignored) == {RefusedError}


class Shares(RuleBasedStateMachine):
    slot = st.integers(0, 3)

    def __init__(self):
        super().__init__()
        self.slots = [TensorData() for _ in range(4)]
        self.shares, self.freed = Counter(), []

    def manage(self, handle, operation):
        assert self.shares[handle] > 0
        self.shares[handle] += {TensorOperation.FREE_TENSOR: -1, TensorOperation.PLUS_SHARE_COUNT: 1}[
            operation
        ]
        if not self.shares[handle]:
            self.freed.append(handle)

    @rule(slot=slot, replace=st.booleans())
    def allocate(self, slot, replace):
        handle = len(self.shares) + 1
        self.shares[handle] = 1
        if replace:
            self.slots[slot] = TensorData(handle, self.manage, 8)
        else:
            self.slots[slot].size = 8
            self.slots[slot].set_addr(handle, self.manage)

    @rule(slot=slot, other=slot, method=st.sampled_from(["share_from", "assign"]))
    def combine(self, slot, other, method):
        getattr(self.slots[slot], method)(self.slots[other])

    @rule(slot=slot, other=slot)
    def move(self, slot, other):
        self.slots[slot] = self.slots[other].take()

    @rule(slot=slot)
    def free(self, slot):
        self.slots[slot].free()

    @invariant()
    def shares_equal_holders(self):
        assert +self.shares == Counter(item.handle for item in self.slots if item.manager)

    def teardown(self):
        self.slots.clear()
        assert sorted(self.freed) == sorted(self.shares)


TestEachBufferIsFreedOnce = Shares.TestCase


def test_placement_predicates():
    expected = {
        "is_on_device": [0, 3],
        "is_on_host": [1, 2],
        "is_on_host_following": [2],
        "is_on_host_not_following": [1],
        "is_on_device_hbm": [0],
        "is_on_device_p2p": [3],
    }
    assert {name: [item for item in Placement if getattr(item, name)()] for name in expected} == expected


def test_a_view_shares_the_buffer_and_keeps_it_alive():
    with TensorData.allocate(1 << 20) as owner, TensorData() as sharer:
        sharer.share_from(owner)
        view, handle, manager = owner.numpy(), owner.handle, owner.manager
        sharer.numpy()[:] = 7
        assert view.ctypes.data == owner.get_addr()
    assert view.sum() == 7 << 20
    with pytest.raises(GedumpError, match="no live host buffer"):
        manager(handle, TensorOperation.GET_TENSOR_ADDRESS)
    with pytest.raises(GedumpError):
        owner.numpy()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_it_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(TensorData(1))


@pytest.mark.parametrize("reentry", ["free", "release", "take", "__repr__"])
def test_a_manager_that_re_enters_frees_once(reentry):
    freed = []

    def manager(handle, operation):
        freed.append(handle)
        getattr(tensor, reentry)()

    tensor = TensorData(5, manager)
    tensor.free()
    assert (freed, tensor.handle, tensor.manager) == ([5], 0, None)


def test_a_cycle_through_the_manager_is_collected_and_freed():
    freed = []

    class Owner:
        def __init__(self):
            self.tensor, self.log = TensorData(5, self.manage), freed

        def manage(self, handle, operation):
            self.log.append(handle)

    Owner()
    gc.collect()
    assert freed == [5]
