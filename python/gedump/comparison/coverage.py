"""Whether enough of two runs was compared for an all-clear."""

from __future__ import annotations

from dataclasses import dataclass, field

from gedump.comparison.tensor_pairs import Pairing
from gedump.comparison.tensors import ComparedTensor
from gedump.records.facts import Fact


@dataclass
class Coverage:
    """Of one pair of devices, over all steps in order."""

    golden_is_paired: bytearray = field(default_factory=bytearray)
    is_fused: bool = False
    last_paired: str = ""
    last_uncompared: str | None = None
    """The last operator of mine, unless all its results were compared."""

    def add(self, pairing: Pairing, compared: list[ComparedTensor]) -> None:
        self.is_fused |= bool(pairing.mine.fused)
        for execution in pairing.golden.executions:
            self.golden_is_paired.append(bool(execution.paired))
            if execution.paired:
                self.last_paired = execution.op_name
        role = "output" if "output" in pairing.mine.roles else "input"
        done = {(item.position, item.index) for item in compared if item.role == role}
        for execution in reversed(pairing.mine.executions):
            tensors = [item for item in execution.fetch().tensors if item.role == role and item.size]
            if any((execution.position, tensor.index) not in done for tensor in tensors):
                self.last_uncompared = execution.op_name
                return
            # Any loose array may be the last.
            if tensors and not execution.step.is_loose:
                self.last_uncompared = None
                return

    def gap(self) -> Fact | None:
        if self.last_uncompared:
            return Fact("compare.last_not_compared", operator=self.last_uncompared)
        begun = self.golden_is_paired.rstrip(b"\0")
        # Chosen layers leave gaps. So does fusion, but it keeps most operators.
        is_beginning = 2 * sum(begun) > len(begun) if self.is_fused else all(begun)
        if begun and is_beginning and (rest := len(self.golden_is_paired) - len(begun)):
            return Fact("compare.ends_early", operator=self.last_paired, count=rest)
        return None
