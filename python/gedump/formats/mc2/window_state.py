"""What one rank of Dispatch and Combine is doing, judged from its own window alone."""

from __future__ import annotations

from gedump.records.mc2 import Operator, Window, WindowState

_A2_END = 2
_A2_WAIT = {"DISPATCH": 4, "COMBINE": 3}
_DISPATCH_WAIT = 1
_FULL_MESH_TOKEN_WAIT = 3


def read_window_state(window: Window) -> WindowState:
    operator = window.operator
    if operator.late_cores:
        return WindowState(activity="working", cores=operator.late_cores)
    if operator.a2_form:
        return _a2_state(operator, window.stage or "")
    if window.stage == "DISPATCH":
        return _dispatch_state(operator)
    # A position counts the tokens that have arrived. A smaller or masked batch looks like a wait.
    tokens = sum(operator.positions) - len(operator.positions)
    is_over = tokens >= operator.global_batch // operator.world_size
    return WindowState(activity="past its wait" if is_over else "waiting")


def _missing_peers(operator: Operator) -> list[int]:
    return [rank for rank in operator.missing if rank != operator.rank]


def _a2_state(operator: Operator, stage: str) -> WindowState:
    if all(position == _A2_END for position in operator.positions):
        return WindowState(activity="past its wait")
    if operator.layered:
        return WindowState(activity="waiting")
    # Marks are left over from earlier launches unless the rank is in the wait itself.
    if _A2_WAIT.get(stage) in operator.positions:
        return WindowState(activity="waiting", missing=_missing_peers(operator))
    order = [float("inf") if position == _A2_END else position for position in operator.positions]
    front = max(order)
    return WindowState(activity="working", cores=[core for core, at in enumerate(order) if at < front])


def _dispatch_state(operator: Operator) -> WindowState:
    positions = operator.positions
    if max(positions) >= _FULL_MESH_TOKEN_WAIT:
        # The counts have come, so a core that is not yet at the tokens waits for no peer.
        if cores := [core for core, position in enumerate(positions) if position < _FULL_MESH_TOKEN_WAIT]:
            return WindowState(activity="working", cores=cores)
        return WindowState(activity="waiting" if _FULL_MESH_TOKEN_WAIT in positions else "past its wait")
    if min(positions) > _DISPATCH_WAIT:
        return WindowState(activity="past its wait")
    return WindowState(
        activity="waiting", missing=_missing_peers(operator), slots_per_core=operator.slots_per_core
    )
