"""What the bad values of a step mean to the recorder: whether the step must stay, and whether to warn."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gedump.formats.msprobe.entries import EntryName, parse_entry_name
from gedump.recording.pytorch.described import Place
from gedump.recording.pytorch.guard import warn
from gedump.records.tensor import Tensor
from gedump.values.bad_values import Taint, is_a_fault_by_itself, taint_of
from gedump.values.operators import kind_of

_WORDS = {Taint.NAN: "NaN", Taint.SATURATED: "Saturation at the limit of float16"}


def _marks(tensor: Tensor) -> tuple[bool, ...]:
    """All that the diagnosis asks of statistics. A tensor whose largest value is 0 may be a mask."""
    stats = tensor.stats
    assert stats
    counts = stats.nan, stats.pos_inf, stats.neg_inf, stats.at_highest, stats.at_lowest
    return (True,) if stats.nan else (*map(bool, counts), stats.max == 0)


class Faults:
    def __init__(self, root: str) -> None:
        self._root = root
        self._bad: list[tuple[Place, Tensor]] = []
        self._kinds: set[Hashable] = set()
        self.worst_told: Taint | None = None
        self._may_scale_loss = False

    def add(self, place: Place, tensor: Tensor) -> None:
        self._bad.append((place, tensor))

    def is_new(self, kind: Hashable) -> bool:
        is_new = kind not in self._kinds
        self._kinds.add(kind)
        return is_new

    def judge(self, step: int, parents: Mapping[str, str | None]) -> bool:
        """Takes what was added since the last call. Returns whether it holds a new kind of bad value.

        A kind is a set of marks at one place of the model. Only `analyze` can tell whether it did harm, so
        masks count too. They are the same in each step, and so are new only once.
        """
        bad, self._bad = self._bad, []
        has_new_kind, to_tell = False, []
        for place, tensor in bad:
            name, parent = parse_entry_name(place.entry), parents.get(place.entry)
            module = parse_entry_name(parent).full_path if parent else name.full_path
            if taint_of(tensor, is_mask=False, is_bound=False):
                has_new_kind |= self.is_new((_marks(tensor), module, name.type, name.direction, place.label))
            if fault := self._fault(name, place, tensor):
                inside = f" in {parent}" if parent and name.path is None else ""
                to_tell.append((fault, f"{place.entry}{inside}"))
        self._tell(step, to_tell)
        return has_new_kind

    def _fault(self, name: EntryName, place: Place, tensor: Tensor) -> Taint | None:
        """Loss scaling overflows float16 gradients on purpose. If that does harm, a module shows it next."""
        is_module, is_forward = name.path is not None, name.direction == "forward"
        is_result = place.label.startswith("output") or name.direction == "parameters_grad"
        if not (taint := taint_of(tensor, is_mask=True, is_bound=False)):
            return None
        is_overflow = tensor.dtype == "FLOAT16" or taint is not Taint.NAN
        self._may_scale_loss |= not is_forward and is_overflow
        if not is_result or not is_a_fault_by_itself(taint, kind_of(name.type), is_module=is_module):
            return None
        return taint if not self._may_scale_loss or (is_forward and is_module) else None

    def tell_of_the_loss(self, step: int, loss: float) -> None:
        """Unless a module has shown where it began."""
        if not self.worst_told and self.is_new("loss"):
            warn(f"the loss is {loss} in step {step}. Run: gedump analyze {self._root}", RuntimeWarning)

    def _tell(self, step: int, faults: list[tuple[Taint, str]]) -> None:
        """Once, and again only for something worse."""
        if worse := [fault for fault in faults if not self.worst_told or fault[0] < self.worst_told]:
            self.worst_told = min(taint for taint, _ in worse)
            taint, where = worse[0]
            what = _WORDS.get(taint, "Inf")
            warn(f"{what} in step {step}, first in {where}. Run: gedump analyze {self._root}", RuntimeWarning)
